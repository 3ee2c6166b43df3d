"""Powers and `hypot`."""

import math

from primscript.ir.core.expr import PrimExpr, Var
from primscript.ir.core.intrinsics import call
from primscript.ir.core.ops import select
from primscript.ir.passes.fast_math.builder import Builder, copysign, fma, sqrt
from primscript.ir.passes.fast_math.exponential import exp_of_product
from primscript.ir.passes.fast_math.logarithm import double_word_log, with_limits

# The exponents for which `constant_power` stays within 4 ulp.
CHEAP_EXPONENTS = frozenset(n / 2 for n in range(-6, 13)) - {5.5}


def power(let: Builder, x: Var, y: Var) -> PrimExpr:
    base = let("base", abs(x))
    head, tail = double_word_log(let, base)
    size = exp_of_product(let, y, head, tail, with_limits(base, head + tail))
    is_one = (y == 0) | (x == 1) | ((base == 1) & (abs(y) > 0))
    size = let("size", select(is_one, 1.0, size))
    even = select(2 * call("floor", y * 0.5) == y, size, copysign(size, x))
    return select(call("floor", y) == y, even, select((x < 0) & (x > -math.inf), math.nan, size))


def constant_power(exponent: float, let: Builder, x: Var) -> PrimExpr:
    """By multiplication and a square root. No step overflows or underflows unless the result does."""
    whole, has_root = int(abs(exponent)), exponent % 1 != 0
    if has_root:  # unlike sqrt, pow takes -0 and -inf as positive
        x = let("x", select((x == 0) | (x == -math.inf), abs(x), x))
    if exponent >= 0:
        if has_root:
            return _whole_power(let, x, whole) * sqrt(x) if whole else sqrt(x)
        return _whole_power(let, x, whole)
    if has_root:
        return _whole_power(let, let("inverse", 1 / x), whole) / sqrt(x)
    return _whole_power(let, let("inverse", 1 / x), whole - 1) / x


def _whole_power(let: Builder, x: Var, exponent: int) -> PrimExpr:
    if exponent < 2:
        return x if exponent else let.constant(1.0)
    if exponent % 2:
        return _whole_power(let, x, exponent - 1) * x
    root = let("root", _whole_power(let, x, exponent // 2))
    return root * root


def hypot(let: Builder, x: Var, y: Var) -> PrimExpr:
    # Very large and very small arguments are scaled by a power of two, so that their squares are normal.
    total = let("total", abs(x) + abs(y))
    limit, factor = 2.0 ** (let.bias * 2 // 5), 2.0 ** (let.bias * 7 // 10)
    magnified = select(total < 1 / limit, let.constant(factor), 1.0)
    scale = let("scale", select(total > limit, 1 / factor, magnified))
    a, b = let("a", x * scale), let("b", y * scale)
    result = sqrt(fma(a, a, b * b)) * let.from_bits(2 * let.bits_of(1.0) - let.bits(scale))
    return select((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, result)
