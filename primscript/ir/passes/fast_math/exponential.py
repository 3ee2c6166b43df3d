"""The exponential, and the functions that are built on it."""

import math
from collections.abc import Sequence
from fractions import Fraction

from primscript.ir.core.expr import PrimExpr, Var
from primscript.ir.core.ops import select
from primscript.ir.passes.fast_math import coefficients as C
from primscript.ir.passes.fast_math.builder import Builder, copysign, fma


def ln2_parts(let: Builder, factor: Fraction = C.LN2) -> list[float]:
    """log(2) as two floats, of which the first has an exact product with any exponent."""
    return let.split(factor, let.fraction_bits - let.bias.bit_length() - 1)


def _limit(let: Builder) -> float:
    """An argument of exp at which `_scale` has factors of 0, so that no slow subnormal arises."""
    return 2 * let.bias * math.log(2)


def _scale(let: Builder, value: PrimExpr, count: Var) -> PrimExpr:
    """`value * 2 ** (count - 2 * bias)`. No single factor reaches from the subnormals to infinity."""
    half = let("half", count >> 1)
    return _rounded(value * let.power_of_two(half), let.power_of_two(count - half))


def _rounded(a: PrimExpr, b: PrimExpr | float) -> PrimExpr:
    """A positive product. A plain one could be fused with the user's next add, and so never overflow."""
    return fma(a, b, 0.0)


def _exp_reduced(let: Builder, r: Var) -> PrimExpr:
    return fma(fma(let.polynomial(r, C.EXP), r, 1.0), r, 1.0)


def exp(let: Builder, x: PrimExpr) -> PrimExpr:
    count, r = let.reduce(let.clamp(x, -_limit(let), _limit(let)), ln2_parts(let), 2 * let.bias)
    return _scale(let, _exp_reduced(let, r), count)


def exp2(let: Builder, x: Var) -> PrimExpr:
    x = let.clamp(x, -2 * let.bias, 2 * let.bias)
    n, count = let.round(x, 1.0, 2 * let.bias)
    return _scale(let, _exp_reduced(let, let("r", (x - n) * math.log(2))), count)


def exp_of_product(let: Builder, y: Var, head: Var | float, tail: Var | float, whole: PrimExpr) -> PrimExpr:
    """`exp(y * (head + tail))` in double-word arithmetic, so that a result that is a float is exact.

    `whole` is the sum, rounded. It alone counts where the result overflows, underflows or is NaN.
    """
    product, y_head = let.clamp(y * whole, -_limit(let), _limit(let)), let.head(y)
    n, count = let.round(product, 1 / math.log(2), 2 * let.bias)
    ln2_head, ln2_tail = ln2_parts(let)
    high = let("high", fma(n, -ln2_head, y_head * head))
    low = let("low", fma(n, -ln2_tail, fma(y - y_head, head, y * tail)))
    r = let("r", high + low)
    result = 1 + (high + fma(r * r, let.polynomial(r, C.EXP), low))
    return _scale(let, select(abs(product) < _limit(let), result, abs(product)), count)


def exp10(let: Builder, x: Var) -> PrimExpr:
    head, tail = let.split(C.LN10, (let.fraction_bits + 1) // 2)
    return exp_of_product(let, x, head, tail, let.constant(math.log(10)))


def _is_tiny(let: Builder, x: Var) -> PrimExpr:
    """Whether `x * x` is lost in a sum with x."""
    return abs(x) < 2.0 ** -(let.fraction_bits + 2)


def _expm1(let: Builder, x: Var) -> PrimExpr:
    """For an x that is clamped. Half of the result is computed, since 2 ** n may overflow before it does."""
    count, r = let.reduce(x, ln2_parts(let), let.bias - 1)
    half = let("half", let.power_of_two(count))
    return 2 * fma(half, fma(r * r, let.polynomial(r, C.EXP), r), half - 0.5)


def expm1(let: Builder, x: Var) -> PrimExpr:
    clamped = let.clamp(x, -let.fraction_bits, (let.bias + 1.25) * math.log(2))
    return select(_is_tiny(let, x), x, _expm1(let, clamped))


def _hyperbolic(let: Builder, x: Var, sign: int) -> PrimExpr:
    """`(exp(|x|) + sign * exp(-|x|)) / 2`, by the addition formulas for `n * log(2) + r`."""
    size = let.clamp(abs(x), None, (let.bias + 2.25) * math.log(2))
    count, r = let.reduce(size, ln2_parts(let), let.bias - 2)
    square, terms = let("square", r * r), C.EXP[let.width]
    cosh_less_one = square * let.polynomial(square, terms[::2])
    sinh = fma(r * square, let.polynomial(square, terms[1::2]), r)
    up = let("up", let.power_of_two(count))  # 2 ** n / 4, which is finite wherever the result is
    down = let("down", sign / 16 / up)
    same = let("same", up + down)
    return _rounded(same + fma(up - down, sinh, same * cosh_less_one), 2.0)


def sinh(let: Builder, x: Var) -> PrimExpr:
    return select(_is_tiny(let, x), x, copysign(_hyperbolic(let, x, -1), x))


def cosh(let: Builder, x: Var) -> PrimExpr:
    return _hyperbolic(let, x, 1)


def logistic(x: PrimExpr, decay: PrimExpr) -> PrimExpr:
    """sigmoid(x), given exp(-|x|), which cannot overflow."""
    return select(x < 0, decay, 1.0) / (1 + decay)


# In float32 the next three are activation functions, and each has a cheaper form of its own.


def _rational(let: Builder, r: Var, coefficients: Sequence[float]) -> tuple[Var, Var]:
    a, b, c = coefficients
    even = let("even", fma(r, r, a))
    return even, let("odd", fma(even, c, b))


def sigmoid(let: Builder, x: Var) -> PrimExpr:
    if let.width == 64:
        return logistic(x, let("decay", exp(let, -abs(x))))
    # exp(x) / (1 + exp(x)), where exp(r) = (even + r * odd) / (even - r * odd) shares the division.
    count, r = let.reduce(let.clamp(x, -_limit(let), 20.0), ln2_parts(let, 2 * C.LN2), let.bias)
    scale, (even, odd) = let("scale", let.power_of_two(count)), _rational(let, r, C.HALF_TANH)
    above = let("above", fma(r, odd, even) * scale * scale)
    return above / (above + fma(-r, odd, even))


def tanh(let: Builder, x: Var) -> PrimExpr:
    if let.width == 64:
        grown = let("grown", _expm1(let, let.clamp(2 * abs(x), None, 40.0)))
        return copysign(grown / (grown + 2), x)
    # (exp(2x) - 1) / (exp(2x) + 1), arranged so that nothing cancels near 0. The error of a period
    # in one part grows with x, but the slope of tanh falls much faster.
    count, r = let.reduce(let.clamp(abs(x), None, 10.0), [math.log(2) / 2], let.bias)
    even, odd = _rational(let, r, C.TANH)
    small = let("small", r * odd)
    total, weight = let("total", even + small), let("weight", fma(let.power_of_two(count), 0.5, -0.5))
    return copysign(fma(weight, total, small) / fma(weight, total, even), x)


def erf(let: Builder, x: Var) -> PrimExpr:
    if let.width == 64:
        size = let.clamp(abs(x), None, 6.0)
        exponent = let("exponent", -size * let.polynomial(size, C.LOG_ERFC))
        return copysign(select(_is_tiny(let, x), exponent, _expm1(let, exponent)), x)
    # `step` is flat where it passes 1, so a short polynomial is enough there, and its rounding errors
    # vanish. Beyond the fitted interval both polynomials only grow.
    v = let("v", x * let.polynomial(let("square", x * x), C.ERF))
    return let.clamp(v * let.polynomial(let("square", v * v), C.STEP), -1.0, 1.0)
