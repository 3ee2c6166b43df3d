"""Generated code agrees with the interpreter on the values where machines and languages differ."""

import itertools
import math

import numpy as np
import pytest

import primscript
from primscript.backend.llvm.codegen import calls, emit_module
from primscript.backend.targets.cpu import machine_for
from primscript.ir.core.dtype import SCALARS, dtype_of
from primscript.ir.core.intrinsics import INTRINSICS
from primscript.ir.passes.fast_math import EXPANSIONS
from primscript.script import from_source

NUMBERS = [name for name in SCALARS if dtype_of(name).is_number]


def awkward(dtype):
    kind = dtype_of(dtype)
    if kind.is_float:
        values = [0.0, -0.0, 0.5, -1.5, 2.5, 7.0, -3.0, 300.0, 6e4, math.inf, -math.inf, math.nan]
    else:
        low, high = kind.int_range
        values = sorted({kind.wrap(v) for v in (0, 1, -1, 2, 7, -7, 8, 31, 64, low, high, low + 1)})
    return np.array(values, kind.numpy())


def compare(dtype, expressions, result=None, rtol=0):
    a, b = map(np.array, zip(*itertools.product(awkward(dtype), repeat=2), strict=True))
    count, result = len(a), result or dtype
    loops = "".join(
        f"    for i in {kind}({count}):\n"
        + "".join(f"        C[{row}, {n}, i] = {text}\n" for n, text in enumerate(expressions))
        for row, kind in enumerate(("range", "T.vectorized"))
    )
    shape = (2, len(expressions), count)
    func = from_source(
        f'@T.prim_func\ndef f(A: T.Buffer({count}, "{dtype}"), B: T.Buffer({count}, "{dtype}"), C: T.Buffer({shape}, "{result}")):\n{loops}'
    )
    got, wanted = np.zeros((2, *shape), dtype_of(result).numpy())
    primscript.compile(func)(a, b, got)
    primscript.interpret(func)(a, b, wanted)
    for n, text in enumerate(expressions):
        if dtype_of(result).is_float:
            np.testing.assert_allclose(got[:, n].astype("f8"), wanted[:, n].astype("f8"), rtol, err_msg=text)
        else:
            np.testing.assert_array_equal(got[:, n], wanted[:, n], text)


def test_every_intrinsic_has_a_spelling():
    assert not set(INTRINSICS) - {
        *calls.NATIVE,
        *calls.LIBM,
        *calls.INSTRUCTIONS,
        *calls.FORMULAS,
        *calls.METHODS,
        *EXPANSIONS,
    }


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64"])
def test_integer_arithmetic(dtype):
    binary = [f"A[i] {op} B[i]" for op in ("+", "*", "//", "%", "<<", ">>", "^")]
    named = [f"T.{name}(A[i], B[i])" for name in ("truncdiv", "truncmod", "ceildiv", "min")]
    compare(
        dtype,
        [*binary, *named, "A[i] // 8", "A[i] % 7", "~A[i]", "abs(A[i])", "T.clz(A[i])", "T.popcount(A[i])"],
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_float_arithmetic(dtype):
    exact = ["A[i] - B[i]", "A[i] / B[i]", "A[i] % B[i]", "A[i] * 0", "T.max(A[i], B[i])", "T.min(A[i], 1.0)"]
    compare(dtype, [*exact, "T.round(A[i])", "T.nextafter(A[i], B[i])", "A[i] != B[i]", "T.isinf(A[i])"])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_products_of_widened_integers(dtype):
    compare(dtype, ["T.int32(A[i]) * T.int32(B[i])", "T.int32(A[1]) * T.int32(B[i])"], "int32")


def test_every_float_function():
    floats = {
        name: entry for name, entry in INTRINSICS.items() if entry.takes in ("float", "rounding", "test")
    }
    operands = ["A[i]", "B[i]", "A[i]"]
    del floats["ldexp"]  # whose exponent must be whole
    compare(
        "float32", [f"T.{name}({', '.join(operands[: e.arity])})" for name, e in floats.items()], rtol=1e-6
    )


@pytest.mark.parametrize("source", ["bool", "int8", "uint64", "bfloat16", "float32", "float64"])
def test_casts(source):
    compare(source, [f'T.float64(T.Cast("{dtype}", A[i]))' for dtype in NUMBERS], "float64")


def test_heap_memory_is_freed_on_every_way_out():
    func = from_source("""
@T.prim_func
def f(A: T.Buffer((4,), "int32"), n: T.int64):
    for i in range(4):
        scratch = T.alloc_buffer((n,), "int32")
        for j in range(n):
            scratch[j] = A[i]
        if scratch[A[0]] == 1:
            continue
        if scratch[A[1]] == 2:
            break
        if scratch[A[2]] == 3:
            return
""")
    text = emit_module(primscript.lower(func, checked=False), machine_for("llvm")).text
    assert (text.count('call ptr @"ps_alloc"'), text.count('call void @"ps_free"')) == (1, 4)


@pytest.mark.parametrize("offset", [0, 1, 4])
def test_outputs_larger_than_the_cache_at_any_alignment(offset):
    func = from_source("""
@T.prim_func
def f(A: T.Buffer(("n",)), B: T.Buffer(("n",))):
    for i in range(n):
        B[i] = A[i] + 1
""")
    count = machine_for("llvm").caches[2] // 4 + 37
    a, b = np.arange(count, dtype="float32"), np.zeros(count + offset, "float32")[offset:]
    func(a, b)
    np.testing.assert_array_equal(b, a + 1)
