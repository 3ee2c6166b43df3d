"""Arguments for the math functions, their values in a wider type, and errors in ulp."""

import ctypes
import ctypes.util
import functools
import math

import ml_dtypes
import numpy as np
import pytest

from primscript.ir.core.intrinsics import INTRINSICS
from primscript.script import from_source

# In ulp, as docs/language.md states them.
BOUNDS = {
    name: bound
    for bound, names in {
        1: "exp exp2 exp10 cbrt",
        1.5: "log pow hypot acos",
        2.5: "expm1 log2 log10 log1p sinh cosh asinh acosh atanh asin atan atan2",
        3.5: "sin cos tan tanh sigmoid erf",
        6: "erfc lgamma",
    }.items()
    for name in names.split()
}


def call_text(name):
    return f"T.{name}({', '.join('xy'[: INTRINSICS[name].arity])})"


def kernel(text, dtype, loop="T.vectorized(n)"):
    params = ", ".join(f'{name}: T.Buffer(("n",), "{dtype}")' for name in "XYZ")
    return from_source(f"""
@T.prim_func
def apply({params}):
    T.func_attr({{"tir.noalias": True}})
    n = X.shape[0]
    for i in {loop}:
        x, y = X[i], Y[i]
        Z[i] = {text}
""")


def arguments(name, dtype, count=4000):
    """Every pair of special values, then random ones."""
    x, y = _pairs(dtype, count)
    if name == "lgamma":  # whose error is absolute near its negative zeros
        return np.where(x < -0.5, -x, x), y
    if name != "pow":
        return x, y
    # Exponents that bring the results anywhere from underflow to overflow.
    logs = np.random.default_rng(1).uniform(-1.2, 1.1, x.size) * np.log(np.finfo(dtype).max)
    with np.errstate(all="ignore"):
        return np.concatenate([x, abs(x)]), np.concatenate([y, logs / np.log(abs(x))], dtype=dtype)


@functools.cache
def _pairs(dtype, count):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.array(
        [0, 0.5, 1, 2, 2.5, 3, 1e9, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan]
    )

    def column(special):
        signs = random.choice([-1, 1], (2, count))
        parts = [
            special.ravel(),
            random.integers(0, 256, count * info.bits // 8, np.uint8).view(dtype),
            random.uniform(-2, 2, count),
            signs[0] * np.exp2(random.uniform(-8, 10, count)),
            signs[0] * np.exp2(random.uniform(-60, 21, count)),
            signs[0] * (1 + signs[1] * np.exp2(random.uniform(-info.nmant, 0, count))),
            random.integers(0, 10 ** random.integers(1, 7, count)) * (np.pi / 2),
            random.uniform(-1.2, 1.1, count) * np.log(info.max),
            signs[0] * np.log(info.max) + random.uniform(-1, 1, count),
        ]
        return np.concatenate(parts, dtype=dtype)

    return tuple(map(column, np.meshgrid([*sizes, *-sizes], [*sizes, *-sizes])))


def _erf(x):
    """By the series whose terms all have one sign."""
    x = np.clip(x, -6.5, 6.5)
    total = x
    for n in range(301, 1, -2):
        total = x + total * (2 * x * x / n)
    return total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1)))


def _long(symbol):
    """A function of the C library on long doubles. With a subclass, ctypes keeps all of their digits."""

    class Long(ctypes.c_longdouble): ...

    function = ctypes.CFUNCTYPE(Long, ctypes.c_longdouble)(
        (symbol, ctypes.CDLL(ctypes.util.find_library("m")))
    )
    return lambda x: np.frombuffer(b"".join(bytes(function(float(v))) for v in x), np.longdouble).astype(
        x.dtype
    )


def exact(name, x, y):
    wider = np.longdouble if x.dtype == np.float64 else np.float64
    if np.finfo(wider).eps >= ml_dtypes.finfo(x.dtype).eps:
        pytest.skip("needs a long double that is wider than float64")
    meaning = {"erf": _erf, "erfc": _long("erfcl"), "lgamma": _long("lgammal")}.get(
        name, INTRINSICS[name].meaning
    )
    with np.errstate(all="ignore"):
        return meaning(*[x.astype(wider), y.astype(wider)][: INTRINSICS[name].arity])


def worst_error(found, wanted):
    """In units of the last place of `found`. A wrong sign, even of zero, is an infinite error."""
    info = ml_dtypes.finfo(found.dtype)
    with np.errstate(all="ignore"):
        rounded, found = wanted.astype(found.dtype).astype(wanted.dtype), found.astype(wanted.dtype)
        exponent = np.frexp(np.maximum(abs(wanted), float(info.smallest_normal)))[1]
        error = abs(found - wanted) / np.ldexp(wanted.dtype.type(info.eps), exponent - 1)
    error[found == rounded] = 0
    error[np.isnan(error) | (np.signbit(found) != np.signbit(wanted))] = math.inf
    error[np.isnan(found) & np.isnan(wanted)] = 0
    return float(error.max())
