"""Whether a register tile can use a dot-product instruction, and how its operands are then copied."""

from __future__ import annotations

from typing import NamedTuple

from primscript.backend.autoschedule.nest import Nest
from primscript.backend.targets.instructions import Instruction, match
from primscript.ir.arith.ranges import fits, value_range
from primscript.ir.core import expr as E
from primscript.ir.core.dtype import dtype_of
from primscript.ir.core.node import walk


class Dot(NamedTuple):
    """`row.k` neighbours along the summed `axis` lie together in the copies, which have these dtypes."""

    row: Instruction
    axis: E.Var
    dtypes: tuple[str, ...]


def dot_for(nest: Nest, rows: tuple[Instruction, ...]) -> Dot | None:
    """For a 32-bit sum of the product of two operands that fit in 16 bits."""
    assert nest.contraction is not None
    assert nest.reduction is not None
    term, operands = nest.contraction.term, nest.contraction.operands
    parts = walk(term, lambda part: part not in set(operands))
    is_product = all(
        part in set(operands) or (isinstance(part, E.Mul | E.Cast) and part.dtype.is_int) for part in parts
    )
    is_sum = isinstance(nest.reduction.results[0], E.Add) and term.dtype.is_int and term.dtype.bits == 32
    if not (is_sum and is_product and len(operands) == 2 and all(x.dtype.is_int for x in operands)):
        return None
    dtypes = [
        next((d for d in ("int8", "uint8", "int16") if fits(value_range(x), d)), "int32") for x in operands
    ]
    ranges = [dtype_of(dtype).int_range for dtype in dtypes]
    # An offset takes a correction of every accumulator at every step, so a shallower row does better.
    direct = [row for row in rows if (own := match([row], *ranges)) and not any(own.offsets)]
    found = match(direct or rows, *ranges)
    axis = max(reversed(nest.reduce), key=nest.size)
    is_shared = all(axis in set(nest.axes_in(x)) for x in operands)
    if found is None or not is_shared or nest.size(axis) < 2 * found.row.k:
        return None
    return Dot(found.row, axis, tuple(dtypes) if any(found.offsets) else found.dtypes)
