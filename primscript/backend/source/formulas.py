"""The intrinsics that a language lacks, in terms of those that all have.

B[i] = T.sigmoid(A[i])    ->    B[i] = 1 / (1 + T.exp(-A[i]))

`expand_arithmetic` has run, so a formula must not use `min`, `max` or integer division.
`fast_math` will not do for GPUs: it rounds by adding and subtracting a constant, which drivers cancel.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from typing import TypeGuard

from primscript.ir.core import expr as E
from primscript.ir.core import ops
from primscript.ir.core.dtype import FLOAT32
from primscript.ir.core.expr import PrimExpr
from primscript.ir.core.intrinsics import call, reinterpret
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import Node, rewrite
from primscript.ir.passes.expand_arithmetic import let

_SIGN = 1 << 31
_copysign = functools.partial(call, "copysign")


def expand_missing(func: PrimFunc, functions: Collection[str]) -> PrimFunc:
    """Expand each call that has a formula and is not among `functions`."""

    def lacks(item: Node, formulas: Collection[str]) -> TypeGuard[E.Call]:
        return isinstance(item, E.Call) and item.op in formulas and item.op not in functions

    def identity(item: Node) -> PrimExpr | None:
        return _IDENTITIES[item.op](*item.args) if lacks(item, _IDENTITIES) else None

    def approximation(item: Node) -> PrimExpr | None:
        if lacks(item, _APPROXIMATIONS) and item.dtype.scalar == FLOAT32:
            return let(_APPROXIMATIONS[item.op], *item.args)
        return None

    return func.with_body(rewrite(rewrite(func.body, identity), approximation))


def _bits(x: PrimExpr) -> PrimExpr:
    return reinterpret(ops.const(0, "uint32").dtype.with_lanes(x.dtype.lanes), x)


def _series(x: PrimExpr, coefficients: list[float]) -> PrimExpr:
    """`x * (c[0] + x * (c[1] + ...))`."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * (total + coefficient)
    return total


def _expm1(x: PrimExpr) -> PrimExpr:
    return ops.select(
        abs(x) < 0.5, _series(x, [1 / math.factorial(n) for n in range(1, 9)]), call("exp", x) - 1
    )


def _log1p(x: PrimExpr) -> PrimExpr:
    return ops.select(abs(x) < 0.25, _series(x, [(-1) ** n / (n + 1) for n in range(12)]), call("log", x + 1))


def _hypot(x: PrimExpr, y: PrimExpr) -> PrimExpr:
    def scaled(large: PrimExpr, small: PrimExpr) -> PrimExpr:
        ratio = ops.select(ops.eq(large, small), 1.0, small / large)
        return let(lambda r: large * call("sqrt", 1 + r * r), ratio)

    a, b = abs(x), abs(y)
    return let(scaled, ops.select(a > b, a, b), ops.select(a > b, b, a))


def _pow(x: PrimExpr, y: PrimExpr) -> PrimExpr:
    """The language's own is defined only for a positive base."""
    size = ops.select(ops.eq(y, 0) | ops.eq(abs(x), 1), 1.0, call("exp2", y * call("log2", abs(x))))
    whole, odd = ops.eq(call("floor", y), y), ops.eq(y - 2 * call("floor", y * 0.5), 1)
    return let(lambda s: ops.select(odd, _copysign(s, x), ops.select((x < 0) & ~whole, math.nan, s)), size)


def _nextafter(x: PrimExpr, y: PrimExpr) -> PrimExpr:
    stepped = ops.select(ops.eq(x < y, x > 0), _bits(x) + 1, _bits(x) - 1)
    moved = reinterpret(x.dtype, ops.select(ops.eq(x, 0), _bits(y) & _SIGN | 1, stepped))
    return ops.select((x < y) | (x > y), moved, ops.select(ops.eq(x, y), y, math.nan))


def _leg(x: PrimExpr) -> PrimExpr:
    return call("sqrt", (1 - x) * (1 + x))


def _sinh(x: PrimExpr) -> PrimExpr:
    return let(lambda e: _copysign(0.5 * (e + 1 / (1 + 1 / e)), x), let(_expm1, abs(x)))


def _tanh(x: PrimExpr) -> PrimExpr:
    size = ops.select(abs(x) > 10, 10.0, abs(x))
    return let(lambda e: _copysign(e / (e + 2), x), let(_expm1, 2 * size))


def _erf(x: PrimExpr) -> PrimExpr:
    """Taylor's series near 0, and beyond it formula 7.1.26 of Abramowitz and Stegun."""
    terms = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(1, 7)]
    near = x * (2 / math.sqrt(math.pi)) * (1 + let(lambda square: _series(square, terms), x * x))
    fitted = [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
    tail = let(lambda t: _series(t, fitted), 1 / (1 + 0.3275911 * abs(x))) * call("exp", -(x * x))
    return ops.select(abs(x) < 0.5, near, _copysign(1 - tail, x))


def _asinh(x: PrimExpr) -> PrimExpr:
    near = let(_log1p, abs(x) + x * x / (1 + call("sqrt", 1 + x * x)))
    return _copysign(ops.select(abs(x) > 4096, call("log", abs(x)) + math.log(2), near), x)


_IDENTITIES: dict[str, Callable[..., PrimExpr]] = {
    "likely": lambda x: x,
    "sigmoid": lambda x: 1 / (1 + call("exp", -x)),
    "rsqrt": lambda x: 1 / call("sqrt", x),
    "exp10": lambda x: call("pow", ops.const(10, x.dtype), x),
    "ldexp": lambda x, y: x * call("exp2", y),
    "nearbyint": lambda x: call("round", x),
    "fma": lambda x, y, z: x * y + z,
    "isnan": lambda x: E.Not(E.EQ(x, x)),
    "isinf": lambda x: ops.eq(call("abs", x), math.inf),
    "isfinite": lambda x: ops.lt(call("abs", x), math.inf),
}
# These are accurate enough only for float32.
_APPROXIMATIONS: dict[str, Callable[..., PrimExpr]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "log10": lambda x: call("log2", x) * math.log10(2),
    "hypot": _hypot,
    "pow": _pow,
    "nextafter": _nextafter,
    "asin": lambda x: call("atan2", x, _leg(x)),
    "acos": lambda x: call("atan2", _leg(x), x),
    "sinh": _sinh,
    "tanh": _tanh,
    "erf": _erf,
    "asinh": _asinh,
    "atanh": lambda x: _copysign(0.5 * let(_log1p, 2 * abs(x) / (1 - abs(x))), x),
}
