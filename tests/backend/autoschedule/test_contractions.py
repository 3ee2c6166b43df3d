"""A contraction gets its tiles on every target, however its term is spelled."""

import re

import ml_dtypes
import numpy as np
import pytest

import primscript
from benchmarks import kernels
from primscript.backend.autoschedule import notes
from primscript.backend.autoschedule.sizes import TYPICAL_SIZES
from primscript.ir.core.expr import Mul
from primscript.ir.core.node import find
from primscript.ir.core.ops import size_symbol
from primscript.ir.core.stmt import Allocate, find_statements
from tests.support.gpu import assert_same, open_gpu, run_on
from tests.support.native import needs, output_of
from tests.support.scripts import parse

M, N, K = 37, 37, 40
I, J, P = np.ogrid[:M, :N, :K]

# Each update, and its result from `a`, which is A[i, k], `b`, which is B[j, k], and the whole arrays.
UPDATES = {
    "C[i, j] += A[i, k] * B[j, k] * 1.5": lambda a, b, A, B: (a * b * 1.5).sum(2),
    "C[i, j] -= A[i, k] * B[j, k]": lambda a, b, A, B: -(a * b).sum(2),
    "C[i, j] += A[i, k] * A[j, k]": lambda a, b, A, B: A @ A.T,
    "C[i, j] += (A[i, k] - B[i, 0]) * (A[j, k] - B[j, 0])": lambda a, b, A, B: (
        (A - B[:, :1]) @ (A - B[:, :1]).T
    ),
    "C[i, j] += A[i, k] * B[j, k] + B[i, k] * A[j, k]": lambda a, b, A, B: A @ B.T + B @ A.T,
    "C[i, j] += abs(A[i, k] - B[j, k])": lambda a, b, A, B: abs(a - b).sum(2),
    "C[i, j] += (A[i, k] - B[j, k]) ** 2": lambda a, b, A, B: ((a - b) ** 2).sum(2),
    "C[i, j] = min(C[i, j], A[i, k] + B[j, k])": lambda a, b, A, B: (a + b).min(2, initial=0),
    "C[i, j] += T.float32(T.int32(A[i, k]) * T.int32(B[j, k]))": lambda a, b, A, B: A @ B.T,
    "C[i, j] += A[i, k] * B[j, k] if k <= i + j else 0.0": lambda a, b, A, B: (a * b * (P <= I + J)).sum(2),
}


def contraction(update, dtype="float32"):
    body = f"for i, j in T.grid({M}, {N}):\n    C[i, j] = 0.0\n    for k in range({K}):\n        {update}"
    return parse(
        body,
        f"A: T.Buffer(({M}, {K}), {dtype!r}), B: T.Buffer(({N}, {K}), {dtype!r}), C: T.Buffer(({M}, {N}))",
    )


def whole_numbers(*shapes, dtype="float32"):
    """Their sums are exact in any order."""
    draw = np.random.default_rng(0)
    return [draw.integers(-4, 5, shape).astype(dtype) for shape in shapes]


def explained(func, target="llvm"):
    with notes.listening() as taken:
        scheduled = primscript.autoschedule(func, target)
    return scheduled, "\n".join(note.text for note in taken)


@pytest.mark.parametrize("update", UPDATES)
def test_a_register_tile(update):
    scheduled, said = explained(contraction(update))
    assert "register tile of" in said and "`i`" in said and "`j`" in said
    A, B, C = whole_numbers((M, K), (N, K), (M, N))
    primscript.compile(scheduled)(A, B, C)
    np.testing.assert_array_equal(C, UPDATES[update](A[:, None], B[None], A, B))


@pytest.mark.parametrize("update", UPDATES)
def test_tiles_in_shared_memory(update):
    assert "over `i` and `j` and `k`, in shared memory" in explained(contraction(update), "cuda")[1]


@pytest.mark.parametrize("update", [*UPDATES][2:5] + [*UPDATES][7:8])
def test_results_on_a_gpu(update, monkeypatch):
    device, (A, B, C) = open_gpu("opencl", monkeypatch), whole_numbers((M, K), (N, K), (M, N))
    got = run_on(device, primscript.compile(contraction(update), "opencl"), [A, B, C])
    assert_same(got, (None, [A, B, UPDATES[update](A[:, None], B[None], A, B)]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_operands_are_widened_before_their_product(dtype):
    scheduled, said = explained(contraction("C[i, j] += A[i, k] * B[j, k]", np.dtype(dtype).name))
    assert "register tile of" in said and all(product.dtype.bits > 16 for product in find(scheduled, Mul))
    A, B = whole_numbers((M, K), (N, K), dtype=dtype)
    primscript.compile(scheduled)(A, B, C := np.empty((M, N), "float32"))
    np.testing.assert_array_equal(C, A.astype("f4") @ B.astype("f4").T)


def test_a_staged_operand_does_not_read_where_its_guard_forbade():
    scheduled, said = explained(contraction("C[i, j] += A[i, k - 3] * B[j, k - 3] if k >= 3 else 0.0"))
    A, B, C = whole_numbers((M, K), (N, K), (M, N))
    primscript.compile(scheduled, checked=True)(A, B, C)
    assert "is packed" in said
    np.testing.assert_array_equal(C, A[:, :-3] @ B[:, :-3].T)


@pytest.mark.parametrize("rows", [f"reversed(range({M}))", f"range({M - 1}, 4, -1)", f"range(5, {M})"])
@pytest.mark.parametrize("columns", [1, N])
def test_results_that_are_stored_backwards_or_at_an_offset(rows, columns):
    body = f"""
    for i in {rows}:
        for j in range({columns}):
            C[i, j] = 0.0
            for k in range({K}):
                C[i, j] += A[k, i] * B[j, k]
    """
    func = parse(body, f"A: T.Buffer(({K}, {M})), B: T.Buffer(({N}, {K})), C: T.Buffer(({M}, {N}))")
    scheduled, said = explained(func)
    A, B, C = whole_numbers((K, M), (N, K), (M, N))
    primscript.compile(scheduled)(A, B, C)
    np.testing.assert_array_equal(C[5:, :columns], (A.T @ B.T)[5:, :columns])
    assert columns == 1 or "register tile of" in said


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_a_reduction_whose_order_decides_ties_is_not_regrouped(target):
    def combine(x, y):
        return tuple(primscript.tir.Select(x[1] >= y[1], a, b) for a, b in zip(x, y, strict=True))

    te = primscript.te
    argmax = te.comm_reducer(combine, lambda at, key: (primscript.tir.const(-1, at), te.min_value(key)))
    X, k = te.placeholder((2, 100_000), name="X"), te.reduce_axis((0, 100_000), name="k")
    at, key = te.compute((2,), lambda i: argmax((k.var, X[i, k]), axis=k), name="best")
    assert (
        "for k in range(100000)"
        in primscript.autoschedule(te.create_prim_func([X, at, key]), target).script()
    )


@pytest.mark.parametrize("depth", [100, "k"])
@pytest.mark.parametrize("rows", [2, 3, 8])
def test_a_few_rows_share_the_loads_of_their_dot_products(rows, depth):
    func = kernels.matmul_transposed(rows, size_symbol(depth) if depth == "k" else depth, 1400)
    A, B, C = whole_numbers((rows, 100), (1400, 100), (rows, 1400))
    primscript.compile(primscript.autoschedule(func))(A, B, C)
    np.testing.assert_array_equal(C, A @ B.T)


def test_a_product_of_some_rows_in_place():
    body = "for i, j, p in T.grid(min(48, m - first), n, k): C[first + i, j] += A[first + i, p] * B[p, j]"
    params = 'A: T.Buffer(("m", "k")), B: T.Buffer(("k", "n")), C: T.Buffer(("m", "n")), first: T.int32'
    scheduled, said = explained(parse(body, params))
    assert "register tile of" in said and "is packed" in said
    built = primscript.compile(scheduled)
    for m, k, n, first in [(70, 33, 50, 5), (70, 1, 1, 59), (3, 0, 7, 0), (3, 5, 7, 3)]:
        A, B, C = whole_numbers((m, k), (k, n), (m, n))
        wanted = C.copy()
        wanted[first : first + 48] += A[first : first + 48] @ B
        built(A, B, C, first)
        np.testing.assert_array_equal(C, wanted)


def test_a_long_symbolic_sum_is_packed_in_chunks():
    func = kernels.matmul(*map(size_symbol, "mkn"))
    scheduled = primscript.autoschedule(func.with_attr(TYPICAL_SIZES, {"m": 100, "k": 100_000, "n": 100}))
    allocated = find_statements(primscript.lower(scheduled)["kernel"].body, Allocate)
    assert any("staged" in a.buffer.name and int(a.buffer.size) < 1 << 20 for a in allocated)
    built = primscript.compile(scheduled)
    for m, k, n in [(13, 1100, 35), (1, 1, 1), (2, 0, 3)]:
        built(*(arrays := whole_numbers((m, k), (k, n), (m, n))))
        np.testing.assert_array_equal(arrays[2], arrays[0] @ arrays[1])


def test_the_rows_of_a_1x1_convolution_are_one_axis():
    body = """
    for f, y, x in T.grid(20, 9, 11):
        total = 0.0
        for c in range(12):
            total += X[c, y, x] * W[f, c]
        Y[f, y, x] = max(total + W[f, 0] + x, 0.0)
    """
    scheduled, said = explained(
        parse(body, "X: T.Buffer((12, 9, 11)), W: T.Buffer((20, 12)), Y: T.Buffer((20, 9, 11))")
    )
    X, W, Y = whole_numbers((12, 9, 11), (20, 12), (20, 9, 11))
    primscript.compile(scheduled)(X, W, Y)
    assert "`y_x`" in said
    np.testing.assert_array_equal(Y, np.maximum(np.tensordot(W, X, 1) + W[:, :1, None] + np.arange(11), 0))


@pytest.mark.parametrize(("taps", "dtype"), [(53, "float32"), ("t", "float64")])
def test_a_long_filter(taps, dtype):
    body = (
        f"for i in range(n):\n    Y[i] = 0\n    for k in range({taps}): Y[i] += H[k] * X[i + {taps} - 1 - k]"
    )
    params = (
        f'X: T.Buffer(("m",), {dtype!r}), H: T.Buffer(({taps!r},), {dtype!r}), Y: T.Buffer(("n",), {dtype!r})'
    )
    X, H, Y = whole_numbers(252, 53, 200, dtype=dtype)
    primscript.compile(primscript.autoschedule(parse(body, params)))(X, H, Y)
    np.testing.assert_array_equal(Y, np.convolve(X, H, "valid"))


@pytest.mark.parametrize(
    ("target", "multiply_add", "stack"),
    [
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", r"vfmadd\w+p[sd].*ymm", "%rsp"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", r"vfmadd\w+p[sd].*zmm", "%rsp"),
        ("llvm -mtriple=aarch64-linux-gnu", r"fmla\s+v\d+\.(?:4s|2d)", r"\[sp"),
    ],
)
@pytest.mark.parametrize("name", ["convolution", "float64"])
def test_the_inner_loop_does_not_spill(name, target, multiply_add, stack):
    body = "for i, j, k in T.grid(96, 96, 256): C[i, j] += A[i, k] * A[j, k]"
    syrk = parse(body, 'A: T.Buffer((96, 256), "float64"), C: T.Buffer((96, 96), "float64")')
    scheduled = primscript.autoschedule(
        syrk if name == "float64" else kernels.conv2d(96, 28, 28, 128), target
    )
    pieces = re.split(r"^\.LBB.*$", primscript.compile(scheduled, target).inspect_source("asm"), flags=re.M)
    loops = [re.split(r"\n\s+(?:jne|b\.ne|cbnz)\s", piece)[0] for piece in pieces]
    inner = max(loops, key=lambda loop: len(re.findall(multiply_add, loop)))
    assert len(re.findall(multiply_add, inner)) >= 12 and not re.search(stack, inner)


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_a_neon_tile_under_qemu(tmp_path):
    target, update = "llvm -mtriple=aarch64-linux-gnu -num-cores=1", "C[i, j] -= A[i, k] * B[j, k]"
    built = primscript.compile(primscript.autoschedule(contraction(update), target), target)
    assert "fmls" in built.inspect_source("asm")
    built.export_library(tmp_path / "tile.o")
    A, B = whole_numbers((M, K), (N, K))
    source = f"""
    #include <stdio.h>
    #include "tile.h"
    float A[] = {{{str(A.ravel().tolist())[1:-1]}}}, B[] = {{{str(B.ravel().tolist())[1:-1]}}}, C[{M * N}];
    int main() {{
        tile_main(A, B, C, 0);
        for (int at = 0; at < {M * N}; at++) printf("%g ", C[at]);
    }}
    """
    flags = "-static", "-I", tmp_path, "-o", tmp_path / "main", tmp_path / "tile.o"
    output_of("aarch64-linux-gnu-gcc", *flags, "-xc", "-", source=source)
    printed = np.array(output_of("qemu-aarch64", tmp_path / "main").split(), "float32")
    np.testing.assert_array_equal(printed.reshape(M, N), -A @ B.T)
