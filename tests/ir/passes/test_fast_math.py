import functools
import math
import platform

import ml_dtypes
import numpy as np
import pytest

import primscript
from primscript.ir import assert_structural_equal
from primscript.ir.core.expr import Call
from primscript.ir.core.node import find
from primscript.ir.core.vectors import VectorUnit
from primscript.ir.passes.fast_math import EXPANSIONS, expand_math
from primscript.ir.passes.fast_math.power import CHEAP_EXPONENTS
from primscript.ir.passes.vectorize import vectorize
from primscript.script import from_source
from primscript.script import tir as T
from tests.support.accuracy import BOUNDS, arguments, call_text, exact, kernel, worst_error
from tests.support.scripts import parse

each_function = pytest.mark.parametrize("name", EXPANSIONS)
each_precision = pytest.mark.parametrize("dtype", ["float32", "float64"])


@functools.cache
def compiled(text, dtype, loop="T.vectorized(n)", target="llvm"):
    return primscript.compile(kernel(text, dtype, loop), target)


def run(text, x, y=None, **options):
    result = np.empty_like(x)
    compiled(text, x.dtype.name, **options)(x, x if y is None else y, result)
    return result


@each_function
@each_precision
def test_error_of_vectors(name, dtype):
    x, y = arguments(name, dtype)
    assert worst_error(run(call_text(name), x, y), exact(name, x, y)) < BOUNDS[name]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a CPU on which FMA is optional")
@each_function
@each_precision
def test_error_without_a_fused_multiply_add(name, dtype):
    x, y = arguments(name, dtype)
    found = run(call_text(name), x, y, target="llvm -mcpu=x86-64-v2")
    assert worst_error(found, exact(name, x, y)) < BOUNDS[name] + 1


@each_precision
def test_lgamma_of_negative_numbers(dtype):
    x = np.random.default_rng(0).uniform(-40, 0, 4000).astype(dtype)
    slack = 5 * np.finfo(dtype).eps
    np.testing.assert_allclose(run("T.lgamma(x)", x), exact("lgamma", x, x), slack, slack)
    assert run("T.lgamma(x)", np.array([-1, -2, -np.inf], dtype)).tolist() == [np.inf] * 3


@each_function
def test_error_of_single_values(name):
    x, y = arguments(name, "float64", 500)
    found = run(call_text(name), x, y, loop="range(n)")
    assert worst_error(found, exact(name, x, y)) < max(BOUNDS[name], 2.5)


@pytest.mark.parametrize("name", ["exp", "log", "pow", "erf"])
def test_the_scalar_tail_of_a_loop_agrees_with_its_vectors(name):
    for value in np.random.default_rng(0).uniform(0, 3, 200):
        found = run(call_text(name), np.full(5, value), loop="T.vectorized(5)")
        assert found[4] == found[0]


@each_precision
def test_results_that_are_floats_are_exact(dtype):
    whole = np.arange(11, dtype=dtype)
    tens = np.array([10**n for n in range(11)], dtype)
    np.testing.assert_array_equal(run("T.exp10(x)", whole), tens)
    np.testing.assert_array_equal(run("T.log10(x)", tens), whole)
    exponents = np.arange(-149, 128)
    twos = np.ldexp(1.0, exponents).astype(dtype)
    np.testing.assert_array_equal(run("T.exp2(x)", exponents.astype(dtype)), twos)
    np.testing.assert_array_equal(run("T.log2(x)", twos), exponents)
    powers = [(a, b, a**b) for a in range(-300, 300) for b in range(24) if abs(a**b) < 1 << 24]
    x, y, wanted = np.array(powers, dtype).T.copy()
    np.testing.assert_array_equal(run("T.pow(x, y)", x, y), wanted)


@each_precision
@pytest.mark.parametrize("name", ["tanh", "sigmoid", "erf", "sin", "cos"])
def test_bounded_functions_never_pass_one(name, dtype):
    assert np.nanmax(abs(run(call_text(name), *arguments(name, dtype)))) == 1


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sigmoid", "erf", "sin", "atanh"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_float(name, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(getattr(ml_dtypes, dtype, dtype))
    assert worst_error(run(call_text(name), x), exact(name, x, x)) < 0.501


@pytest.mark.parametrize("exponent", sorted(CHEAP_EXPONENTS))
def test_a_constant_power_is_cheap_and_keeps_the_special_cases(exponent):
    calls = {call.op for call in find(expand_math(kernel(f"x ** {exponent}", "float64")), Call)}
    assert calls <= {"sqrt", "abs", "bitwise_or"}
    x, _ = arguments("log", "float64")
    assert worst_error(run(f"x ** {exponent}", x), exact("pow", x, np.full_like(x, exponent))) < 4


def test_gelu_of_a_large_negative_number_is_zero():
    @T.prim_func
    def gelu(x: T.float32) -> T.float32:
        return x * (1 + T.erf(x))

    built = primscript.compile(gelu)
    assert [built(x) for x in (-5.0, -1e6, -1e30, -math.ldexp(1, 127))] == [0, 0, 0, 0]


def test_only_single_values_call_the_c_library():
    def calls(func):
        return {call.op for call in find(expand_math(func), Call)} & EXPANSIONS.keys()

    func = kernel("T.pow(x, y) + T.tanh(x)", "float64", "T.vectorized(5)")
    assert calls(func) == {"pow"}
    assert calls(vectorize(func, VectorUnit())) == set()


@pytest.mark.parametrize("name", ["exp", "sin", "log1p", "erf", "pow"])
@each_precision
def test_an_expansion_prints_and_parses(name, dtype):
    expanded = expand_math(vectorize(kernel(call_text(name), dtype, "T.vectorized(4)"), VectorUnit()))
    assert_structural_equal(from_source(expanded.script()), expanded)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "past"), [("exp", 0.1), ("expm1", 0.1), ("cosh", 0.8), ("sinh", 0.8)])
def test_a_result_overflows_before_the_next_operation(dtype, name, past):
    params = f"X: T.Buffer((64,), '{dtype}'), Y: T.Buffer((64,), '{dtype}')"
    func = parse(f"for i in range(64):\n    Y[i] = T.{name}(X[i]) - Y[i]", params)
    y = np.full(64, np.finfo(dtype).max, dtype)
    func(np.log(y) + past, y)
    assert (y == np.inf).all()
