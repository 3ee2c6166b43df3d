"""Float32 math functions as straight-line arithmetic, which vectorises where a call to libm cannot.

B[i] = T.exp(A[i])   ->   B[i] = T.Let(y * y, where={x: A[i], ..., y: polynomial * scale})

Those that a CPU inlines are within 4 ulp for every float32, whether or not the target fuses `fma`.

The coefficients minimise the greatest relative error of the whole formula over the interval named
beside them. They come from Lawson's iteration (least squares, reweighted by the last residuals) on
600 Chebyshev points. Each was rounded to float32 in turn, and the later ones were then fitted again.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence

from primscript.ir.core import expr as E
from primscript.ir.core import ops
from primscript.ir.core.dtype import FLOAT32, INT32
from primscript.ir.core.expr import PrimExpr
from primscript.ir.core.intrinsics import call, reinterpret
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import Node, rewrite

# exp(r / 2) = 1 + r * P(r) for |r| <= log(2), to 3e-9.
_EXP = (0.5, 0.124999985, 0.020833151, 0.0026042676, 0.00026152158, 2.1592985e-05)
# (a, b, c) in the fraction r * odd / even, where even = a + r * r and odd = b + c * even. The first is
# tanh(r) for |r| <= log(2) / 4, to 8e-9. The second is tanh(r / 2) for |r| <= log(2), to 4e-8.
_TANH = (2.5005386, 2.084229, 0.16648798)
_HALF_TANH = (10.010233, 4.175097, 0.08291704)
# log(1 + f) = f + f * f * P(f) for 1 + f from sqrt(1/2) to sqrt(2), to 3e-8.
_LOG = (-0.4999999, 0.33333948, -0.25001785, 0.19962157, -0.16570032, 0.14916766, -0.14309852, 0.08740501)
# erf(x) = step(x * P(x * x)) for |x| <= 3.9, to 5e-8, where step(v) = (15 v - 10 v^3 + 3 v^5) / 8.
_ERF = (0.60180223, -0.055299003, 0.0043374626, -0.0002516342, 1.0751577e-05, -3.1716993e-07, 4.8707074e-09)
_STEP = (15 / 8, -10 / 8, 3 / 8)
# sin(r) = r * P(r * r) and cos(r) = Q(r * r) for |r| <= pi / 4, to 4e-9 and 4e-8.
_SIN = (1.0, -0.16666654, 0.008332106, -0.00019507846)
_COS = (1.0, -0.49999884, 0.041655708, -0.001359086)

# Periods as sums of parts. All but the last are so short that their multiples are exact.
_LOG_4 = (float.fromhex("0x1.62e4p0"), 2.8572135e-06)
_HALF_PI = (*map(float.fromhex, ("0x1.92p0", "0x1.fb4p-12", "0x1.444p-24")), 2.563344e-12)
# Up to here a multiple of pi / 2 has 12 bits, as the parts have.
_LARGEST_ANGLE = 6400.0
# A float of this size has no fraction, and its last bits are those of what is added to it.
_ROUNDER = 1.5 * 2**23
_FRACTION_BITS, _EXPONENT_BIAS = 23, 127
_SQRT_HALF_BITS = 0x3F3504F3


class _Bindings:
    """The values that a formula uses more than once."""

    def __init__(self, reassociates: bool) -> None:
        self.reassociates = reassociates  # whether the compiler may cancel `x + c - c`, as GPU drivers do
        self.values: dict[E.Var, PrimExpr] = {}

    def __call__(self, name: str, value: PrimExpr) -> E.Var:
        var = E.Var(name, value.dtype)
        self.values[var] = value
        return var

    def around(self, body: PrimExpr) -> PrimExpr:
        for var, value in reversed(self.values.items()):
            body = E.Let(var, value, body)
        return body


_fma = functools.partial(call, "fma")


def _bits(x: PrimExpr) -> PrimExpr:
    return reinterpret(INT32.with_lanes(x.dtype.lanes), x)


def _from_bits(bits: PrimExpr) -> PrimExpr:
    return reinterpret(FLOAT32.with_lanes(bits.dtype.lanes), bits)


def _polynomial(x: E.Var, coefficients: Sequence[float]) -> PrimExpr:
    *lower, highest = coefficients
    total = ops.const(highest, x.dtype)
    for coefficient in reversed(lower):
        total = _fma(total, x, coefficient)
    return total


def _clamp(let: _Bindings, x: E.Var, low: float | None, high: float) -> E.Var:
    """NaN passes through. Each select is one `min` or `max` instruction on x86."""
    if low is not None:
        x = let("x", ops.select(x < low, low, x))
    return let("x", ops.select(x > high, high, x))


def _reduce(let: _Bindings, x: E.Var, period: Sequence[float], bias: int = 0) -> tuple[PrimExpr, E.Var]:
    """Split x into `n * period + r`. Gives an integer whose low bits are `n + bias`, and r."""
    shifted = let("shifted", _fma(x, 1 / sum(period), _ROUNDER + bias))
    n = let("n", call("round", x * (1 / sum(period))) if let.reassociates else shifted - (_ROUNDER + bias))
    rest: PrimExpr = x
    for part in period:
        rest = _fma(n, -part, rest)
    return _bits(n + (_ROUNDER + bias) if let.reassociates else shifted), let("r", rest)


def _split_power(let: _Bindings, x: E.Var, period: Sequence[float]) -> tuple[E.Var, E.Var]:
    """Split x into `n * period + r`. Gives `2 ** n`, which is 0 at n = -127 and infinite at 128, and r."""
    exponent, r = _reduce(let, x, period, _EXPONENT_BIAS)
    return let("scale", _from_bits(exponent << _FRACTION_BITS)), r


def _fraction(let: _Bindings, r: E.Var, coefficients: Sequence[float]) -> tuple[E.Var, E.Var]:
    a, b, c = coefficients
    even = let("even", _fma(r, r, a))
    return even, let("odd", _fma(even, c, b))


def _exp(let: _Bindings, x: E.Var) -> PrimExpr:
    # exp(x / 2) squared, since no one power of two reaches from the subnormals to infinity. At the
    # lower limit the scale is exactly 0, so that exp(-inf) meets no slow subnormal arithmetic.
    scale, r = _split_power(let, _clamp(let, x, -176.0, 177.0), _LOG_4)
    root = let("root", _polynomial(r, (1.0, *_EXP)) * scale)
    return root * root


def _sigmoid(let: _Bindings, x: E.Var) -> PrimExpr:
    # exp(x) / (1 + exp(x)), where exp(r) = (even + r * odd) / (even - r * odd) shares the division.
    scale, r = _split_power(let, _clamp(let, x, -176.0, 20.0), _LOG_4)
    even, odd = _fraction(let, r, _HALF_TANH)
    above = let("above", _fma(r, odd, even) * scale * scale)
    return above / (above + _fma(-r, odd, even))


def _tanh(let: _Bindings, x: E.Var) -> PrimExpr:
    # (exp(2x) - 1) / (exp(2x) + 1), arranged so that nothing cancels near 0. The error of a period
    # in one part grows with x, but the slope of tanh falls much faster.
    scale, r = _split_power(let, _clamp(let, let("size", abs(x)), None, 10.0), [math.log(2) / 2])
    even, odd = _fraction(let, r, _TANH)
    small = let("small", r * odd)
    total, weight = let("total", even + small), let("weight", _fma(scale, 0.5, -0.5))
    return call("copysign", _fma(weight, total, small) / _fma(weight, total, even), x)


def _erf(let: _Bindings, x: E.Var) -> PrimExpr:
    # `step` is flat where it passes 1, so a short polynomial is enough there, and its rounding errors
    # vanish. Beyond the fitted interval both polynomials only grow.
    v = let("v", x * _polynomial(let("square", x * x), _ERF))
    return _clamp(let, let("step", v * _polynomial(let("square", v * v), _STEP)), -1.0, 1.0)


def _log(let: _Bindings, x: E.Var) -> PrimExpr:
    # x = (1 + f) * 2 ** n. A subnormal is scaled up, and the scale is then taken off its exponent.
    normal = ops.select(x < 2.0**-126, _bits(x * 2.0**23) - (23 << _FRACTION_BITS), _bits(x))
    bits = let("bits", normal - _SQRT_HALF_BITS)
    f = let("f", _from_bits((bits & (1 << _FRACTION_BITS) - 1) + _SQRT_HALF_BITS) - 1.0)
    n = ops.cast(bits >> _FRACTION_BITS, FLOAT32)
    result = _fma(n, math.log(2), _fma(f * f, _polynomial(f, _LOG), f))
    return ops.select(x > 0, ops.select(x < math.inf, result, x), ops.select(x == 0, -math.inf, math.nan))


def _wave(name: str, quarter_turns: int, let: _Bindings, x: E.Var) -> PrimExpr:
    """The sine of x plus some quarter turns. Large angles go to libm, which has enough digits of pi."""
    count, r = _reduce(let, x, _HALF_PI, quarter_turns)
    square = let("square", r * r)
    size = ops.select((count & 1) == 0, r * _polynomial(square, _SIN), _polynomial(square, _COS))
    result = let("result", _from_bits(_bits(size) ^ (count & 2) << 30))
    return ops.if_then_else(abs(x) > _LARGEST_ANGLE, call(name, x), result)


def _expm1(let: _Bindings, x: E.Var) -> PrimExpr:
    series = x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 9)])
    return ops.select(abs(x) < 0.5, series, call("exp", x) - 1)


def _log1p(let: _Bindings, x: E.Var) -> PrimExpr:
    series = x * _polynomial(x, [(-1) ** n / (n + 1) for n in range(12)])
    return ops.select(abs(x) < 0.25, series, call("log", x + 1))


def _hypot(let: _Bindings, x: E.Var, y: E.Var) -> PrimExpr:
    a, b = abs(x), abs(y)
    large, small = let("large", ops.select(a > b, a, b)), ops.select(a > b, b, a)
    ratio = let("ratio", ops.select(ops.eq(a, b), 1.0, small / large))
    return large * call("sqrt", 1 + ratio * ratio)


def _pow(let: _Bindings, x: E.Var, y: E.Var) -> PrimExpr:
    size = let("size", ops.select((y == 0) | (abs(x) == 1), 1.0, call("exp2", y * call("log2", abs(x)))))
    whole, odd = call("floor", y) == y, y - 2 * call("floor", y * 0.5) == 1
    return ops.select(odd, call("copysign", size, x), ops.select((x < 0) & ~whole, math.nan, size))


def _nextafter(let: _Bindings, x: E.Var, y: E.Var) -> PrimExpr:
    stepped = _from_bits(ops.select((x < y) == (x > 0), _bits(x) + 1, _bits(x) - 1))
    moved = ops.select(x == 0, call("copysign", _from_bits(ops.const(1)), y), stepped)
    return ops.select((x < y) | (x > y), moved, ops.select(x == y, y, math.nan))


def _sinh(let: _Bindings, x: E.Var) -> PrimExpr:
    grown = let("grown", _expm1(let, let("size", abs(x))))
    return call("copysign", 0.5 * (grown + 1 / (1 + 1 / grown)), x)


def _asinh(let: _Bindings, x: E.Var) -> PrimExpr:
    near = _log1p(let, let("near", abs(x) + x * x / (1 + call("sqrt", 1 + x * x))))
    return call("copysign", ops.select(abs(x) > 4096, call("log", abs(x)) + math.log(2), near), x)


def _atanh(let: _Bindings, x: E.Var) -> PrimExpr:
    return call("copysign", 0.5 * _log1p(let, let("ratio", 2 * abs(x) / (1 - abs(x)))), x)


# Each function in terms of others, for a target that lacks it.
IDENTITIES: dict[str, Callable[..., PrimExpr]] = {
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
# On float32.
FORMULAS: dict[str, Callable[..., PrimExpr]] = {
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "erf": _erf,
    "sin": functools.partial(_wave, "sin", 0),
    "cos": functools.partial(_wave, "cos", 1),
    "expm1": _expm1,
    "log1p": _log1p,
    "log10": lambda _, x: call("log2", x) * math.log10(2),
    "hypot": _hypot,
    "pow": _pow,
    "nextafter": _nextafter,
    "asin": lambda _, x: call("atan2", x, call("sqrt", (1 - x) * (1 + x))),
    "acos": lambda _, x: call("atan2", call("sqrt", (1 - x) * (1 + x)), x),
    "sinh": _sinh,
    "asinh": _asinh,
    "atanh": _atanh,
}
EXPANSIONS = ("exp", "log", "tanh", "sigmoid", "erf", "sin", "cos")  # those that a CPU inlines


def _expand(item: E.Call, reassociates: bool = False) -> PrimExpr:
    let = _Bindings(reassociates)
    args = [let("x", ops.cast(arg, FLOAT32)) for arg in item.args]
    return ops.cast(let.around(FORMULAS[item.op](let, *args)), item.dtype)


def expand_math(func: PrimFunc, names: Collection[str] = EXPANSIONS) -> PrimFunc:
    """Expand the calls of the named functions. Those on float64 stay calls."""

    def rule(item: Node) -> Node | None:
        if isinstance(item, E.Call) and item.op in names and item.dtype.bits <= 32:
            return _expand(item)
        return None

    return rewrite(func, rule)


def expand_missing(func: PrimFunc, functions: Collection[str]) -> PrimFunc:
    """Expand each call that is not among a language's `functions`."""

    def rule(item: Node) -> Node | None:
        if not isinstance(item, E.Call) or item.op in functions:
            return None
        if item.op in IDENTITIES:
            return rewrite(IDENTITIES[item.op](*item.args), rule)
        if item.op in FORMULAS and item.dtype.scalar == FLOAT32:
            return _expand(item, reassociates=True)
        return None

    return func.with_body(rewrite(func.body, rule))
