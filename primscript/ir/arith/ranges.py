"""The range of a stored integer value, from the dtypes of what it is computed from.

`(T.int32(W[k]) >> 4) - 8` lies in -8 to 7 if W is uint8. What may wrap has the whole range of its dtype.
"""

from collections.abc import Mapping
from typing import Any

from primscript.ir.core import E, Node, ops
from primscript.ir.core.dtype import dtype_of
from primscript.ir.core.node import children, post_order

Range = tuple[int, int]  # both ends included
Held = Mapping[object, Range]  # by some locals and lets

_MONOTONIC = (E.Add, E.Sub, E.Mul, E.Min, E.Max)  # these take their extremes where their operands do


def fits(values: Range, dtype: str) -> bool:
    return all(map(dtype_of(dtype).holds, values))


def value_range(expr: E.PrimExpr, held: Held | None = None) -> Range:
    unwrapped = unwrapped_range(expr, held)
    return unwrapped if fits(unwrapped, expr.dtype) else expr.dtype.int_range


def unwrapped_range(expr: E.PrimExpr, held: Held | None = None) -> Range:
    """The range of the last operation's result before it wraps to its dtype."""
    done: dict[Node, Range] = {}
    items: list[Any] = post_order(expr, lambda item: not isinstance(item, E.BufferLoad))
    for item in items:
        if isinstance(item, E.PrimExpr) and item.dtype.is_int:
            operands = [done.get(child) for child in children(item)]
            last = (held or {}).get(getattr(item, "buffer", item)) or _range(item, operands)
            done[item] = last if fits(last, item.dtype) else item.dtype.int_range
    return last


def _range(expr: E.PrimExpr, operands: list[Any]) -> Range:
    op = E.operation_of(expr)
    if isinstance(expr, E.IntImm):
        return expr.value, expr.value
    if isinstance(expr, E.Select):
        ends = [*operands[-2], *operands[-1]]
    elif None in operands or not operands:
        return expr.dtype.int_range
    elif op is E.Cast:
        ends = operands[0]
    elif isinstance(expr, _MONOTONIC):
        ends = [ops.MEANINGS[type(expr)](a, b) for a in operands[0] for b in operands[1]]
    elif op == "shift_right" and operands[1][0] >= 0:
        ends = [a >> b for a in operands[0] for b in operands[1]]
    elif op == "bitwise_and" and (masks := [high for low, high in operands if low >= 0]):
        ends = [0, min(masks)]
    elif op == "abs":
        ends = [0, *map(abs, operands[0])]
    elif op is E.FloorDiv and operands[1][0] > 0:
        ends = [a // b for a in operands[0] for b in operands[1]]
    elif op is E.FloorMod and operands[1][0] > 0:
        ends = [0, operands[1][1] - 1]
    else:
        return expr.dtype.int_range
    return min(ends), max(ends)
