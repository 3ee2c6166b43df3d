"""Operators that work on each element, with NumPy's broadcasting."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from primscript.ir.core import intrinsics, ops
from primscript.ir.core.dtype import DType
from primscript.ir.core.expr import PrimExpr
from primscript.ir.te.ops.shapes import broadcast_indices, broadcast_shape, stage
from primscript.ir.te.tensor import Tensor


def elementwise(name: str, formula: Callable[..., Any], *operands: Any, index: str = "ax") -> Any:
    """`formula` of the operands' elements. With no tensor among them, it is an expression."""
    shapes = [operand.shape for operand in operands if isinstance(operand, Tensor)]
    if not shapes:
        return formula(*operands)
    shape = broadcast_shape(*shapes)

    def element(*at: PrimExpr) -> Any:
        return formula(
            *(x(*broadcast_indices(x.shape, at, shape)) if isinstance(x, Tensor) else x for x in operands)
        )

    return stage(name, shape, element, index)


def _binary(name: str, formula: Callable[[Any, Any], PrimExpr]) -> Callable[[Any, Any], Any]:
    def function(lhs: Any, rhs: Any) -> Any:
        return elementwise(f"T_{name}", formula, lhs, rhs)

    function.__name__ = function.__qualname__ = name
    return function


def _unary(name: str, formula: Callable[[Any], PrimExpr] | None = None) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        return elementwise("compute", formula or _call(name), x, index="i")

    function.__name__ = function.__qualname__ = name
    return function


def _call(name: str) -> Callable[..., PrimExpr]:
    return functools.partial(intrinsics.call, name)


def _power(a: Any, b: Any) -> PrimExpr:
    base, exponent = ops.unify(a, b)
    if base.dtype.is_float or (type(b) is int and 0 <= b <= 64):
        return ops.power(base, b)
    # By squaring, so that it is exact. A greater exponent overflows unless the base is -1, 0 or 1.
    result = ops.const(1, base.dtype)
    small = ops.select(exponent > 63, 62 + exponent % 2, exponent)
    for bit in range(6):
        result, base = result * ops.select((small >> bit) % 2 == 1, base, 1), base * base
    return ops.select(ops.all_of(exponent < 0, ops.absolute(ops.as_expr(a)) != 1), 0, result)


def _sign(x: PrimExpr) -> PrimExpr:
    return ops.select(x > 0, 1, x if x.dtype.kind == "uint" else ops.select(x < 0, -1, x))


def _log_add_exp(a: Any, b: Any) -> PrimExpr:
    gap = ops.select(ops.eq(a, b), 0, ops.absolute(ops.sub(a, b)))  # equal infinities have no difference
    return ops.maximum(a, b) + intrinsics.call("log1p", intrinsics.call("exp", -gap))


add = _binary("add", ops.add)
subtract = _binary("subtract", ops.sub)
multiply = _binary("multiply", ops.mul)
divide = _binary("divide", ops.truncdiv)
floor_divide = _binary("floor_divide", ops.floordiv)
mod = _binary("mod", ops.truncmod)
floor_mod = _binary("floor_mod", ops.floormod)
power = _binary("power", _power)
maximum = _binary("maximum", ops.maximum)
minimum = _binary("minimum", ops.minimum)
atan2 = _binary("atan2", _call("atan2"))
log_add_exp = _binary("log_add_exp", _log_add_exp)
left_shift = _binary("left_shift", ops.shift_left)
right_shift = _binary("right_shift", ops.shift_right)
bitwise_and = _binary("bitwise_and", ops.bitwise_and)
bitwise_or = _binary("bitwise_or", ops.bitwise_or)
bitwise_xor = _binary("bitwise_xor", ops.bitwise_xor)
logical_and = _binary("logical_and", ops.logical_and)
logical_or = _binary("logical_or", ops.logical_or)
logical_xor = _binary("logical_xor", lambda a, b: ops.ne(ops.truth(a), ops.truth(b)))
equal = _binary("equal", ops.eq)
not_equal = _binary("not_equal", ops.ne)
less = _binary("less", ops.lt)
less_equal = _binary("less_equal", ops.le)
greater = _binary("greater", ops.gt)
greater_equal = _binary("greater_equal", ops.ge)

identity = _unary("identity", ops.as_expr)
negative = _unary("negative", ops.negate)
sign = _unary("sign", _sign)
logical_not = _unary("logical_not", ops.logical_not)
abs, bitwise_not = map(_unary, ("abs", "bitwise_not"))
exp, log, log2, log10, sqrt, rsqrt = map(_unary, ("exp", "log", "log2", "log10", "sqrt", "rsqrt"))
sigmoid, erf, sin, cos, tan = map(_unary, ("sigmoid", "erf", "sin", "cos", "tan"))
asin, acos, atan, sinh, cosh, tanh = map(_unary, ("asin", "acos", "atan", "sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_unary, ("asinh", "acosh", "atanh"))
floor, ceil, trunc, round = map(_unary, ("floor", "ceil", "trunc", "round"))
isnan, isinf, isfinite = map(_unary, ("isnan", "isinf", "isfinite"))


def cast(x: Any, dtype: object) -> Any:
    """Each element converted to `dtype`."""
    return elementwise("compute", lambda value: ops.cast(value, dtype), x, index="i")


def reinterpret(x: Any, dtype: object) -> Any:
    """The bits of each element, read as `dtype`."""
    return elementwise("tensor", lambda value: intrinsics.reinterpret(dtype, value), x)


def clip(x: Any, a_min: Any, a_max: Any) -> Any:
    """Each element, brought within the bounds."""

    def formula(value: PrimExpr, low: Any, high: Any) -> PrimExpr:
        return ops.minimum(ops.maximum(value, _nearest(low, value.dtype)), _nearest(high, value.dtype))

    return elementwise("compute", formula, x, a_min, a_max, index="i")


def _nearest(bound: Any, dtype: DType) -> PrimExpr:
    """The bound as a `dtype`. An integer that is out of its range must not wrap into it."""
    value = ops.as_expr(bound, dtype)
    if value.dtype.is_int and dtype.is_int:
        low, high = dtype.int_range
        value = ops.maximum(value, low) if value.dtype.holds(low - 1) else value
        value = ops.minimum(value, high) if value.dtype.holds(high + 1) else value
    return ops.cast(value, dtype)


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where the condition holds, and `y` elsewhere."""
    return elementwise("T_where", ops.select, condition, x, y)


def elemwise_sum(xs: Sequence[Tensor]) -> Any:
    """The sum of several tensors."""
    return elementwise("T_elemwise_sum", lambda *values: functools.reduce(ops.add, values), *xs)
