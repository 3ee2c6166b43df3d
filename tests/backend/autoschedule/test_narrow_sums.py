"""Quantised products get the target's dot-product instructions, and stay exact."""

import re

import numpy as np
import pytest

import primscript
from tests.support.native import kernel, needs, output_of

N, K = 6, 512  # a row's blocks of 32 fill the widest vector
NIBBLE = "((int(W[n, k // 2]) >> (k % 2 * 4)) & 15)"
FIELD = "T.int32((W[n, k // 8] >> (k % 8 * 4)) & 15)"
NEON = "llvm -mtriple=aarch64-linux-gnu -mattr=+dotprod"


def rows(term, start="0", depth=K):
    return f"for n in range({N}):\n    s = {start}\n    for k in range({depth}):\n        s += {term}\n    Y[n] = s"


def blocks(count, *steps):
    return f"""
    for n in range({N}):
        s = 0.0
        for b in range(S.shape[1]):
            t = 0
            for j in range({count}):
                k = b * 32 + j
                {"; ".join(steps)}
            s += T.float32(t) * S[n, b]
        Y[n] = s
    """


def pair(x, w, term="int(X[k]) * int(W[n, k])", depth=K, packed=1, y="int32", **more):
    arrays = {"X": (x, depth), "W": (w, N, depth // packed), **more, "Y": (y, N)}
    return rows(term, f"T.{y}(0)", depth), arrays


def columns(k, n):
    body = rows("int(X[k]) * int(W[k, n])", depth=k).replace(f"range({N})", f"range({n})")
    return body, {"X": ("int8", k), "W": ("int8", k, n), "Y": ("int32", n)}


def in_blocks(w, packed, count, *steps):
    arrays = {"X": ("int8", K), "W": (w, N, K // packed), "S": ("float32", N, K // 32), "Y": ("float32", N)}
    return blocks(count, *steps), arrays


def weights_only(w, packed, value):
    term = f"X[k] * (T.float32({value} - 8) * S[n, k // 32])"
    return pair("float32", w, term, packed=packed, y="float32", S=("float32", N, K // 32))


def matrices(a, b, term, m=13, n=19, k=37, turned=False):
    body = (
        f"for m, n in T.grid({m}, {n}):\n    Y[m, n] = 0\n    for k in range({k}):\n        Y[m, n] += {term}"
    )
    return body, {"A": (a, m, k), "B": (b, n, k) if turned else (b, k, n), "Y": ("int32", m, n)}


CONVOLUTION = """
for y, x, o in T.grid(2, 6, 16):
    Y[y, x, o] = 0
    for p, q, c in T.grid(2, 3, 8):
        Y[y, x, o] += int(A[y + p, x + q, c]) * int(B[p, q, c, o])
"""
TILES = {
    "tile": matrices("int8", "int8", "int(T.int16(A[m, k]) * T.int16(B[k, n]))", 12, 16, 32),
    "ragged tile": matrices("uint8", "int8", "int(B[n, k]) * int(A[m, k])", turned=True),
    "tile with zero points": matrices("uint8", "int8", "(int(A[m, k]) - 3) * (int(B[k, n]) + 128)"),
    "convolution": (
        CONVOLUTION,
        {"A": ("uint8", 3, 8, 8), "B": ("int8", 2, 3, 8, 16), "Y": ("int32", 2, 6, 16)},
    ),
}
BYTES = {
    "signed": pair("int8", "int8"),
    "unsigned": pair("uint8", "uint8"),
    "mixed, ragged": pair("uint8", "int8", "int(W[n, k]) * int(X[k])", depth=203),
    "columns": columns(40, 150),
    "widened late": pair("int8", "int8", "int(T.int16(X[k]) * T.int16(W[n, k]))"),
    "into int64": pair("int8", "uint8", y="int64"),
    "zero points": pair("uint8", "uint8", "(int(X[k]) - 128) * (int(W[n, k]) - Z[n])", Z=("int32", N)),
    "nibbles": pair("int8", "uint8", f"int(X[k]) * ({NIBBLE} - 8)", packed=2),
    "words": pair("uint8", "uint32", f"({FIELD} - 8) * int(X[k])", packed=8),
    "blocks of bytes": in_blocks("int8", 1, 32, "t += int(W[n, k]) * int(X[k])"),
    "blocks of nibbles": in_blocks("uint8", 2, 32, f"t += ({NIBBLE} - 8) * int(X[k])"),
    "blocks of words": in_blocks("int32", 8, 32, f"t += ({FIELD} - 8) * int(X[k])"),
    "blocks in halves": in_blocks(
        "uint8",
        2,
        16,
        "w = int(W[n, b * 16 + j])",
        "t += ((w & 15) - 8) * int(X[k])",
        "t += ((w >> 4) - 8) * int(X[k + 16])",
    ),
}
SHORTS = {
    "shorts": pair("int16", "int16"),
    "unsigned shorts": pair("uint16", "int16"),
    "differences": pair("uint8", "uint8", "(int(X[k]) - int(W[n, k])) * (int(X[k]) - int(W[n, k]))"),
}
OTHERS = {
    "wrapping product": pair("int8", "int8", "int(T.int8(X[k] * W[n, k]))"),
    "too large for int32": pair("int16", "int16", y="int64"),
    "float bytes": weights_only("int8", 1, "int(W[n, k])"),
    "float nibbles": weights_only("uint8", 2, NIBBLE),
    "float nibbles, chosen": weights_only(
        "uint8", 2, "int(W[n, k // 2] >> 4 if k % 2 == 1 else W[n, k // 2] & 15)"
    ),
    "float words": weights_only("uint32", 8, FIELD),
}
CASES = TILES | BYTES | SHORTS | OTHERS


def arguments(shapes, seed):
    """Half of the integers are extremes, in stretches. Floats are small and whole, so their sums are exact."""
    rng, arrays = np.random.default_rng(seed), {}
    for name, (dtype, *shape) in shapes.items():
        if "float" in dtype:
            arrays[name] = rng.integers(-2, 3, shape).astype(dtype)
            continue
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = rng.integers(low, high, shape, dtype, endpoint=True)
        stretch = rng.integers(0, 4, values.size // 8 + 1).repeat(8)[: values.size].reshape(shape)
        arrays[name] = np.where(stretch == 0, low, np.where(stretch == 1, high, values)).astype(dtype)
    return arrays


def expected(func, arrays):
    copies = [array.copy() for array in arrays.values()]
    primscript.interpret(func)(*copies)
    return copies[-1]


def compiled(func, target="llvm"):
    return primscript.compile(primscript.autoschedule(func, target), target)


def assembly(name, target):
    body, shapes = CASES[name]
    return compiled(kernel(body, **arguments(shapes, 0)), target).get_source("asm")


@pytest.mark.parametrize("name", CASES)
def test_results_are_exact(name):
    body, shapes = CASES[name]
    arrays = arguments(shapes, 1)
    func = kernel(body, **arrays)
    wanted, built = expected(func, arrays), compiled(func)
    built(*arrays.values())
    np.testing.assert_array_equal(arrays["Y"], wanted)


@pytest.mark.parametrize("cpu", ["haswell", "cascadelake"])
@pytest.mark.parametrize("name", [name for name in CASES if name not in OTHERS])
def test_integer_products_get_an_instruction(name, cpu):
    body, shapes = CASES[name]
    if (name, cpu) == ("columns", "cascadelake"):  # with wider vectors, only a larger one repays packing
        body, shapes = columns(1024, 1000)
    built = compiled(kernel(body, **arguments(shapes, 0)), f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}")
    assert re.search("pmadd|vpdp", built.get_source("tir"))


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("blocks")])
def test_eight_blocks_are_exact_and_enough_for_avx2(name):
    body, shapes = CASES[name]
    halved = {key: (*shape[:-1], shape[-1] // 2) for key, shape in shapes.items() if key != "Y"}
    arrays = arguments(shapes | halved, 1)
    func = kernel(body, **arrays)
    wanted = expected(func, arrays)
    compiled(func)(*arrays.values())
    np.testing.assert_array_equal(arrays["Y"], wanted)
    assert "pmadd" in compiled(func, "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell").get_source("tir")


def test_a_factor_is_not_kept_in_a_dtype_that_is_too_narrow():
    body, shapes = TILES["tile with zero points"]
    sch = primscript.tir.Schedule(kernel(body, **arguments(shapes, 0)))
    sch.infer_blocks()
    (block,) = sch.get_child_blocks("root")
    with pytest.raises(primscript.Error, match="uint8 may not hold"):
        sch.stage_factor(block, 0, dtype="uint8")
    assert sch.get(sch.stage_factor(block, 1, dtype="uint8")).update.buffer.dtype == "uint8"


def test_the_c_target_is_not_scheduled_for_instructions_that_it_lacks():
    body, shapes = TILES["tile"]
    func = kernel(body, **arguments(shapes, 0))
    for target, is_widened in (("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", True), ("c", False)):
        assert (', "int16")' in primscript.autoschedule(func, target).script()) == is_widened


def test_symbolic_sizes():
    body = rows("int(X[k]) * int(W[n, k])", depth="X.shape[0]").replace(f"range({N})", "range(Y.shape[0])")
    shapes = {"X": '("K",), "int8"', "W": '("N", "K"), "int8"', "Y": '("N",), "int32"'}
    built = compiled(kernel(body, **{name: f"T.Buffer({shape})" for name, shape in shapes.items()}))
    for n, k in [(0, 5), (3, 0), (1, 1), (5, 16), (9, 131)]:
        x, w, y = arguments({"X": ("int8", k), "W": ("int8", n, k), "Y": ("int32", n)}, n).values()
        built(x, w, y)
        np.testing.assert_array_equal(y, w.astype("int32") @ x.astype("int32"))


@pytest.mark.parametrize(
    ("name", "target", "present", "absent"),
    [
        ("mixed, ragged", "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", "vpmaddwd", "vpmaddubsw"),
        ("blocks in halves", "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", "vpmaddubsw", "vpinsrb"),
        ("float nibbles", "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", "vpmovzxbd", "vpinsrb"),
        ("nibbles", "llvm -mtriple=x86_64-linux-gnu -mcpu=nehalem", "pmaddubsw", "pinsrb"),
        ("nibbles", "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", "vpmaddubsw.*zmm", "vpinsrb"),
        ("signed", "llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake", "vpdpbusd.*zmm", "vpmaddwd"),
        ("words", "llvm -mtriple=x86_64-linux-gnu -mcpu=alderlake", "vpdpbusd.*ymm", "vpinsrb"),
        ("ragged tile", "llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake", "vpdpbusd.*zmm", "vpmulld"),
        ("shorts", "llvm -mtriple=x86_64-linux-gnu -mcpu=alderlake", "vpdpwssd|vpmaddwd", "vpmulld"),
        ("mixed, ragged", NEON + ",+i8mm", "usdot", r"\bsdot"),
    ],
)
def test_each_processor_gets_its_instruction(name, target, present, absent):
    code = assembly(name, target)
    assert re.search(present, code)
    assert not re.search(absent, code)


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_neon_is_exact_under_qemu(tmp_path):
    names = [
        "signed",
        "unsigned",
        "mixed, ragged",
        "zero points",
        "words",
        "blocks in halves",
        "tile",
        "ragged tile",
    ]
    includes, checks = [], []
    for number, (body, shapes) in enumerate(CASES[name] for name in names):
        arrays = arguments(shapes, 2)
        func = kernel(body, **arrays)
        built = compiled(func, NEON)
        assert re.search("[su]dot", built.get_source("asm"))
        built.export_library(tmp_path / f"k{number}.o")
        includes.append(f'#include "k{number}.h"')
        for name, array in (arrays | {"wanted": expected(func, arrays)}).items():
            includes.append(f"_Alignas(8) char {name}{number}[] = {{{str(list(array.tobytes()))[1:-1]}}};")
        checks.append(f"k{number}_main({''.join(f'(void *){name}{number}, ' for name in arrays)}0);")
        checks.append(f'printf("%d", !memcmp(Y{number}, wanted{number}, sizeof Y{number}));')
    source = "\n".join(["#include <stdio.h>\n#include <string.h>", *includes, "int main() {", *checks, "}"])
    flags = "-static", "-I", tmp_path, "-o", tmp_path / "main", *tmp_path.glob("*.o")
    output_of("aarch64-linux-gnu-gcc", *flags, "-xc", "-", source=source)
    assert output_of("qemu-aarch64", "-cpu", "max", tmp_path / "main") == "1" * len(names)
