"""The trigonometric functions and their inverses."""

import math

from primscript.ir.core.expr import PrimExpr, Var
from primscript.ir.core.intrinsics import call
from primscript.ir.core.ops import if_then_else, select
from primscript.ir.passes.fast_math import coefficients as C
from primscript.ir.passes.fast_math.builder import Builder, copysign, fma, sqrt

# Beyond these angles the C library is called, since it has enough digits of pi.
_LARGEST_ANGLE = {32: 6400.0, 64: 1.6e6}


def _quadrant(let: Builder, x: Var, offset: int = 0) -> tuple[Var, Var, Var]:
    """The count of quarter turns in x plus `offset`, the angle that is left, and its square."""
    count_bits = int(_LARGEST_ANGLE[let.width] / (math.pi / 2)).bit_length()
    count, r = let.reduce(x, let.split(C.HALF_PI, let.fraction_bits + 1 - count_bits, count=4), offset)
    return count, r, let("square", r * r)


def _unless_large(let: Builder, name: str, x: Var, result: PrimExpr) -> PrimExpr:
    return if_then_else(abs(x) > _LARGEST_ANGLE[let.width], call(name, x), let("result", result))


def wave(name: str, quarter_turns: int, let: Builder, x: Var) -> PrimExpr:
    """The sine of x plus some quarter turns."""
    count, r, square = _quadrant(let, x, quarter_turns)
    size = select((count & 1) == 0, r * let.polynomial(square, C.SIN), let.polynomial(square, C.COS))
    return _unless_large(let, name, x, let.from_bits(let.bits(size) ^ (count & 2) << let.width - 2))


def tan(let: Builder, x: Var) -> PrimExpr:
    count, r, square = _quadrant(let, x)
    tangent = let("tangent", fma(r * square, let.polynomial(square, C.TAN), r))
    return _unless_large(let, "tan", x, select((count & 1) == 0, tangent, -1 / tangent))


def _acute_angle(let: Builder, rise: Var, run: Var) -> PrimExpr:
    is_steep = let("is_steep", rise > run)
    ratio = select(is_steep, run, rise) / select(is_steep, rise, run)
    slope = let("slope", select(rise == run, select(rise == 0, rise, 1.0), ratio))  # for 0 / 0 and inf / inf
    square = let("square", slope * slope)
    angle = let("angle", fma(slope * square, let.polynomial(square, C.ATAN), slope))
    return select(is_steep, math.pi / 2 - angle, angle)


def atan(let: Builder, x: Var) -> PrimExpr:
    return copysign(_acute_angle(let, let("rise", abs(x)), let("run", let.constant(1.0))), x)


def atan2(let: Builder, y: Var, x: Var) -> PrimExpr:
    angle = let("angle", _acute_angle(let, let("rise", abs(y)), let("run", abs(x))))
    return copysign(select(copysign(1.0, x) < 0, math.pi - angle, angle), y)


def _small_arcsine(let: Builder, x: Var) -> tuple[Var, Var]:
    """Whether |x| is above 1/2. If so, half of acos(|x|), and otherwise asin(|x|)."""
    is_large = let("is_large", abs(x) > 0.5)
    square = let("square", select(is_large, fma(abs(x), -0.5, 0.5), x * x))
    sine = let("sine", select(is_large, sqrt(square), abs(x)))
    return is_large, let("angle", fma(sine * square, let.polynomial(square, C.ASIN), sine))


def asin(let: Builder, x: Var) -> PrimExpr:
    is_large, angle = _small_arcsine(let, x)
    return copysign(select(is_large, fma(angle, -2.0, math.pi / 2), angle), x)


def acos(let: Builder, x: Var) -> PrimExpr:
    is_large, angle = _small_arcsine(let, x)
    near_ends = select(x < 0, fma(angle, -2.0, math.pi), 2 * angle)
    return select(is_large, near_ends, math.pi / 2 - copysign(angle, x))
