"""Operators that work on each element, with NumPy's broadcasting."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from primscript.ir.core import E, intrinsics, ops
from primscript.ir.core.dtype import DType
from primscript.ir.te.ops.shapes import broadcast_indices, broadcast_shape, stage
from primscript.ir.te.tensor import Tensor

# The graph operators are made from these too.
BINARY: dict[str, Callable[[Any, Any], Any]] = {}
UNARY: dict[str, Callable[[Any], Any]] = {}


def map_elements(name: str, formula: Callable[..., Any], *operands: Any, index: str = "ax") -> Any:
    """`formula` of the operands' elements. With no tensor among them, it is an expression."""
    shapes = [operand.shape for operand in operands if isinstance(operand, Tensor)]
    if not shapes:
        return formula(*operands)
    shape = broadcast_shape(*shapes)

    def element(*at: E.PrimExpr) -> Any:
        values = (x(*broadcast_indices(x.shape, at, shape)) if isinstance(x, Tensor) else x for x in operands)
        return formula(*values)

    return stage(name, shape, element, index)


def _binary(name: str, formula: Callable[[Any, Any], E.PrimExpr], summary: str) -> Callable[[Any, Any], Any]:
    def function(lhs: Any, rhs: Any) -> Any:
        return map_elements(f"T_{name}", formula, lhs, rhs)

    BINARY[name] = function
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary}."
    return function


def _unary(name: str, formula: Callable[[Any], Any] | None = None, summary: str = "") -> Callable[[Any], Any]:
    """With only a name, it applies that intrinsic."""

    def function(x: Any) -> Any:
        return map_elements("compute", formula or _call(name), x, index="i")

    UNARY[name] = function
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary or intrinsics.INTRINSICS[name].summary}."
    return function


def _call(name: str) -> Callable[..., E.PrimExpr]:
    return functools.partial(intrinsics.call, name)


def _power(a: Any, b: Any) -> E.PrimExpr:
    base, exponent = ops.unify(a, b)
    if base.dtype.is_float or (type(b) is int and 0 <= b <= 64):
        return ops.power(base, b)
    # By squaring, so that it is exact. A greater exponent overflows unless the base is -1, 0 or 1.
    result = ops.const(1, base.dtype)
    small = ops.select(exponent > 63, 62 + exponent % 2, exponent)
    for bit in range(6):
        result, base = result * ops.select((small >> bit) % 2 == 1, base, 1), base * base
    return ops.select(ops.all_of(exponent < 0, ops.absolute(ops.as_expr(a)) != 1), 0, result)


def _sign(x: E.PrimExpr) -> E.PrimExpr:
    return ops.select(x > 0, 1, x if x.dtype.kind == "uint" else ops.select(x < 0, -1, x))


def _log_add_exp(a: Any, b: Any) -> E.PrimExpr:
    gap = ops.select(ops.eq(a, b), 0, ops.absolute(ops.sub(a, b)))  # equal infinities have no difference
    return ops.maximum(a, b) + intrinsics.call("log1p", intrinsics.call("exp", -gap))


add = _binary("add", ops.add, "x1 + x2")
subtract = _binary("subtract", ops.sub, "x1 - x2")
multiply = _binary("multiply", ops.mul, "x1 * x2")
divide = _binary("divide", ops.truncdiv, "x1 / x2, which for integers rounds towards zero")
floor_divide = _binary("floor_divide", ops.floordiv, "x1 // x2")
mod = _binary("mod", ops.truncmod, "The remainder of x1 / x2, with the sign of x1")
floor_mod = _binary("floor_mod", ops.floormod, "x1 % x2, with the sign of x2")
power = _binary("power", _power, "x1 to the power of x2")
maximum = _binary("maximum", ops.maximum, "The greater of x1 and x2, or NaN if either is")
minimum = _binary("minimum", ops.minimum, "The lesser of x1 and x2, or NaN if either is")
atan2 = _binary("atan2", _call("atan2"), "The angle whose tangent is x1 / x2")
log_add_exp = _binary("log_add_exp", _log_add_exp, "log(exp(x1) + exp(x2)), without overflow")
left_shift = _binary("left_shift", ops.shift_left, "x1 << x2")
right_shift = _binary("right_shift", ops.shift_right, "x1 >> x2")
bitwise_and = _binary("bitwise_and", ops.bitwise_and, "x1 & x2")
bitwise_or = _binary("bitwise_or", ops.bitwise_or, "x1 | x2")
bitwise_xor = _binary("bitwise_xor", ops.bitwise_xor, "x1 ^ x2")
logical_and = _binary("logical_and", ops.logical_and, "Whether both hold")
logical_or = _binary("logical_or", ops.logical_or, "Whether either holds")
logical_xor = _binary("logical_xor", lambda a, b: ops.ne(*map(ops.truth, (a, b))), "Whether just one holds")
equal = _binary("equal", ops.eq, "x1 == x2")
not_equal = _binary("not_equal", ops.ne, "x1 != x2")
less = _binary("less", ops.lt, "x1 < x2")
less_equal = _binary("less_equal", ops.le, "x1 <= x2")
greater = _binary("greater", ops.gt, "x1 > x2")
greater_equal = _binary("greater_equal", ops.ge, "x1 >= x2")

negative = _unary("negative", ops.negate, "-x")
sign = _unary("sign", _sign, "-1, 0 or 1")
logical_not = _unary("logical_not", ops.logical_not, "Whether x is 0")
abs, bitwise_not = map(_unary, ("abs", "bitwise_not"))
exp, log, log2, log10, sqrt, rsqrt = map(_unary, ("exp", "log", "log2", "log10", "sqrt", "rsqrt"))
sigmoid, erf, sin, cos, tan = map(_unary, ("sigmoid", "erf", "sin", "cos", "tan"))
asin, acos, atan, sinh, cosh, tanh = map(_unary, ("asin", "acos", "atan", "sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_unary, ("asinh", "acosh", "atanh"))
floor, ceil, trunc, round = map(_unary, ("floor", "ceil", "trunc", "round"))
isnan, isinf, isfinite = map(_unary, ("isnan", "isinf", "isfinite"))


def identity(x: Any) -> Any:
    """A copy."""
    return map_elements("compute", ops.as_expr, x, index="i")


def cast(x: Any, dtype: object) -> Any:
    """Each element converted to `dtype`."""
    return map_elements("compute", lambda value: ops.cast(value, dtype), x, index="i")


def reinterpret(x: Any, dtype: object) -> Any:
    """The bits of each element, read as `dtype`."""
    return map_elements("tensor", lambda value: intrinsics.reinterpret(dtype, value), x)


def clip(x: Any, a_min: Any, a_max: Any) -> Any:
    """Each element, brought within the bounds."""

    def formula(value: E.PrimExpr, low: Any, high: Any) -> E.PrimExpr:
        return ops.minimum(ops.maximum(value, _nearest(low, value.dtype)), _nearest(high, value.dtype))

    return map_elements("compute", formula, x, a_min, a_max, index="i")


def _nearest(bound: Any, dtype: DType) -> E.PrimExpr:
    """The bound as a `dtype`. An integer that is out of its range must not wrap into it."""
    value = ops.as_expr(bound, dtype)
    if value.dtype.is_int and dtype.is_int:
        low, high = dtype.int_range
        value = ops.maximum(value, low) if value.dtype.holds(low - 1) else value
        value = ops.minimum(value, high) if value.dtype.holds(high + 1) else value
    return ops.cast(value, dtype)


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where the condition holds, and `y` elsewhere."""
    return map_elements("T_where", ops.select, condition, x, y)


def elemwise_sum(xs: Sequence[Tensor]) -> Any:
    """The sum of several tensors."""
    return map_elements("T_elemwise_sum", lambda *values: functools.reduce(ops.add, values), *xs)
