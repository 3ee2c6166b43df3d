"""The logarithm, and the functions that are built on it."""

import math
from fractions import Fraction

from primscript.ir.core.expr import PrimExpr, Var
from primscript.ir.core.ops import cast, select
from primscript.ir.passes.fast_math import coefficients as C
from primscript.ir.passes.fast_math.builder import Builder, copysign, fma, sqrt
from primscript.ir.passes.fast_math.exponential import ln2_parts


def _exponent(let: Builder, bits: PrimExpr) -> tuple[Var, Var]:
    """The n for which a float over 2 ** n is from sqrt(1/2) to sqrt(2): as a float, and in place as bits."""
    # The offset keeps the field positive for a subnormal, whose exponent is below the normal range.
    offset = 2 * let.bias + 2
    moved = bits + ((1 << let.width - 1) - let.bits_of(math.sqrt(0.5)))
    field = let("field", moved >> let.fraction_bits)
    if let.width == 32:
        n = cast(cast(field, "int32") - offset, let.dtype)
    else:  # AVX2 converts no 64-bit integer
        n = let.from_bits(field | let.bits_of(let.rounder)) - (let.rounder + offset)
    return let("n", n), let("shift", (field - offset) << let.fraction_bits)


def _decompose(let: Builder, x: Var) -> tuple[Var, Var]:
    """The n and f for which a positive, finite x is `2 ** n * (1 + f)`."""
    digits = let.fraction_bits
    scaled = let.bits(x * 2.0**digits) - (digits << digits)
    bits = let("bits", select(x < 2.0 ** (1 - let.bias), scaled, let.bits(x)))
    n, shift = _exponent(let, bits)
    return n, let("f", let.from_bits(bits - shift) - 1.0)


def with_limits(x: Var, result: PrimExpr) -> PrimExpr:
    """The logarithm of any x, given that of a positive, finite one."""
    return select(x > 0, select(x < math.inf, result, x), select(x == 0, -math.inf, math.nan))


def _combine(let: Builder, n: Var, f: Var, log_of_base: Fraction = Fraction(1)) -> PrimExpr:
    """The logarithm of `2 ** n * (1 + f)`. It is accurate enough to be exact for the powers of the base."""
    factor, (head, tail) = float(1 / log_of_base), ln2_parts(let, C.LN2 / log_of_base)
    polynomial = let.polynomial(f, [factor * term for term in C.LOG[let.width]])
    small = fma(f * f, polynomial, n * tail) if tail else f * f * polynomial
    return fma(n, head, fma(f, factor, small))


def log(let: Builder, x: Var, log_of_base: Fraction = Fraction(1)) -> PrimExpr:
    return with_limits(x, _combine(let, *_decompose(let, x), log_of_base))


def double_word_log(let: Builder, x: Var) -> tuple[Var, Var]:
    """log(x) as a `Builder.head` and the rest, with about as many more bits as an exponent has.

    log(1 + f) = 2 * (s + s^3 / 3 + s^5 / 5 + ...) for s = f / (2 + f). The head of s has an exact cube.
    """
    n, f = _decompose(let, x)
    inverse = let("inverse", 1 / (2 + f))
    high, f_head = let.head(f * inverse, parts=3), let.head(f)
    low = let("low", fma(-high, f - f_head, fma(-high, f_head, fma(high, -2.0, f))) * inverse)
    s, cube = let("s", high + low), let("cube", high * high * high)
    third, square = let.head(cube * (1 / 3)), let("square", s * s)
    rest = fma(fma(third, -3.0, cube), 1 / 3, low * fma(low * low, 1 / 3, high * s))
    rest = fma(square * square * s, let.polynomial(square, C.ATANH), rest)
    ln2_head, ln2_tail = ln2_parts(let, C.LN2 / 2)
    whole, small = let("whole", n * ln2_head), let("small", fma(n, ln2_tail, low + rest))
    head = let.head(whole + high + third + small)
    return let("head", 2 * head), let("tail", 2 * (whole - head + high + third + small))


def _log1p(let: Builder, x: Var) -> PrimExpr:
    """For a finite x above -1. f is `x / 2 ** n + (1 / 2 ** n - 1)`, in which `1 + x` is never rounded."""
    n, shift = _exponent(let, let.bits(1 + x))
    twice_scale = let.from_bits(let.bits_of(2.0) - shift)
    return _combine(let, n, let("f", let.from_bits(let.bits(x) - shift) + fma(twice_scale, 0.5, -1.0)))


def log1p(let: Builder, x: PrimExpr) -> PrimExpr:
    x = let("x", x)
    result = select((x < math.inf) & (x != 0), _log1p(let, x), x)
    return select(x > -1, result, select(x == -1, -math.inf, math.nan))


def _area(let: Builder, size: Var, less_one: PrimExpr) -> PrimExpr:
    """`log1p(less_one)`, or `log(2 * size)` where the two agree and the first could overflow."""
    is_large = let("is_large", size > 2.0 ** (let.fraction_bits + 2))
    result = _log1p(let, let("x", select(is_large, size, less_one)))
    result += select(is_large, let.constant(math.log(2)), 0.0)
    return select(size < math.inf, result, size)


def asinh(let: Builder, x: Var) -> PrimExpr:
    size, square = let("size", abs(x)), let("square", x * x)
    return copysign(_area(let, size, size + square / (1 + sqrt(1 + square))), x)


def acosh(let: Builder, x: Var) -> PrimExpr:
    above = let("above", x - 1)
    return select(x < 1, math.nan, _area(let, x, above + sqrt(fma(above, above, 2 * above))))


def atanh(let: Builder, x: Var) -> PrimExpr:
    size = let("size", abs(x))
    return copysign(0.5 * log1p(let, 2 * size / (1 - size)), x)
