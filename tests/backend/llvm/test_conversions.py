"""Casts between floats and integers, on vectors that are all small, all large and mixed."""

import math
import re

import numpy as np
import pytest

import primscript
from primscript.script import from_source
from tests.support.scripts import parse

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
LANES = 8


def casts(source, dtypes):
    """Writes each cast twice: by a scalar loop, and by vectors."""
    outputs = ", ".join(f'{dtype}: T.Buffer((2, "n", {LANES}), "{dtype}")' for dtype in dtypes)
    loops = "".join(
        f"\n        for j in {loop}({LANES}):\n            {dtype}[{row}, i, j] = T.{dtype}(X[i, j])"
        for dtype in dtypes
        for row, loop in enumerate(("range", "T.vectorized"))
    )
    return from_source(
        f'@T.prim_func\ndef f(X: T.Buffer(("n", {LANES}), "{source}"), {outputs}):\n'
        f"    for i in range(X.shape[0]):{loops}"
    )


def run(values, dtypes, target):
    """Each value fills a vector, then stands among zeros."""
    x = np.concatenate(
        [np.repeat(values[:, None], LANES, 1), np.pad(values[:, None], ((0, 0), (3, LANES - 4)))]
    )
    results = [np.zeros((2, *x.shape), dtype) for dtype in dtypes]
    primscript.compile(casts(x.dtype.name, dtypes), target)(x, *results)
    return x, results


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_floats_truncate_and_saturate(source, target):
    edges = np.array([2.0**bits for bits in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64, 100)], source)
    sizes = [edges, edges - 1, edges - 0.5, edges + 1, np.nextafter(edges, 0), np.nextafter(edges, math.inf)]
    sizes = np.concatenate([*sizes, [math.inf, math.nan]], dtype=source)
    x, results = run(np.concatenate([sizes, -sizes]), INTEGERS, target)
    for found in results:
        info = np.iinfo(found.dtype)
        wanted = [0 if math.isnan(v) else int(min(max(v, info.min), info.max)) for v in x.ravel().tolist()]
        assert found[0].ravel().tolist() == found[1].ravel().tolist() == wanted, found.dtype


def test_int64_rounds_once():
    sizes = [2**bits + step for bits in (0, 24, 31, 32, 53, 62) for step in (-1, 0, 1)] + [2**62 + 2**38 + 1]
    x, results = run(np.array([*sizes, *(-size for size in sizes), -(2**63)]), ["float32", "float64"], "llvm")
    for found in results:
        np.testing.assert_array_equal(found, [x.astype(found.dtype)] * 2)


@pytest.mark.parametrize(
    ("options", "instruction"),
    [
        ("-mtriple=x86_64-linux-gnu -mcpu=haswell", r"vcvttps2dq\s.*ymm"),
        ("-mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", r"vcvttps2qq\s.*zmm"),
        ("-mtriple=aarch64-linux-gnu", r"fcvtzs\s+v\d+\.2d"),
    ],
)
def test_a_vector_becomes_int64_without_being_taken_apart(options, instruction):
    built = primscript.compile(casts("float32", ["int64"]), f"llvm {options}")
    assert re.search(instruction, built.inspect_source("asm"))


@pytest.mark.parametrize("loop", ["range", "T.vectorized"])
@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        ("max(x, 0.0)", "T.uint32(t)", 0),
        ("max(x, 2.0)", "t if t > 2.0 else 2.0", 2),
        ("min(x, 2.0)", "t if 2.0 >= t else 2.0", 2),
        ("c if x < c else x", "t if t > c else c", 3),
    ],
)
def test_a_nan_that_one_clamp_keeps_is_dropped_by_the_next(loop, first, second, wanted):
    body = f"c = 3.0\nfor i in {loop}(8):\n    x = X[i]\n    t = {first}\n    X[i] = {second}"
    x = np.full(8, math.nan, "float32")
    primscript.compile(parse(body, "X: T.Buffer((8,))"))(x)
    assert (x == wanted).all()


@pytest.mark.parametrize("value", ["T.sqrt(X[i]) * 0.0", "T.min(abs(X[i]), 9.0)", "T.sin(X[i])"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_remainder_of_a_bounded_nan_is_nan(value, dtype):
    x = np.full(2, math.nan, dtype)
    func = parse(f"for i in range(2):\n    X[i] = {value} % 5", f"X: T.Buffer((2,), {dtype!r})")
    primscript.compile(func)(x)
    assert np.isnan(x).all()


def test_code_that_llvm_breaks_while_optimising_is_compiled_again():
    body = """for i in range(15, -1, -1):
    Y[i] = 1
    for k in range(19):
        Y[i] = Y[i] + A[i, k] * X[k]"""
    shapes = {"A": (16, 19), "X": (19,), "Y": (16,)}
    func = parse(body, ", ".join(f'{name}: T.Buffer({shape}, "float64")' for name, shape in shapes.items()))
    target = "llvm -mtriple=x86_64-linux-gnu -mcpu=znver5"
    assert "zmm" in primscript.compile(primscript.autoschedule(func, target), target).get_source("asm")
