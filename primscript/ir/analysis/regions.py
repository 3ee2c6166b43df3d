"""The `T.reads` and `T.writes` of a block, worked out from its body."""

from primscript.ir.analysis.access import Access, Footprint, footprint, hull
from primscript.ir.arith import Analyzer
from primscript.ir.arith.region import Extent, with_ranges
from primscript.ir.core import BufferRegion, E, Range, S, find, ops, replace
from primscript.ir.core.dtype import INT32


def with_regions(block: S.Block) -> S.Block:
    """The block with `reads` and `writes` that match its body."""
    known = with_ranges(Analyzer(find(tuple(axis.stop for axis in block.axes), E.Var)), block.axes)
    found = footprint(block.body, known)
    accesses = [a for a in found.accesses if a.buffer in found.by_buffer and not a.buffer.is_scalar]
    # A reduction sets its output before it reads it, so it does not depend on the old value.
    initialised = {a.buffer for a in accesses if a.is_write and a.context.in_init}
    reads = [a for a in accesses if not a.is_write and a.buffer not in initialised]
    writes = [a for a in accesses if a.is_write]
    return replace(block, reads=_regions(known, reads), writes=_regions(known, writes))


def _regions(known: Analyzer, accesses: list[Access]) -> tuple[BufferRegion, ...]:
    regions = []
    for buffer, group in Footprint(accesses).by_buffer.items():
        box = hull(known, (access.box() for access in group))
        regions.append(BufferRegion(buffer, tuple(_part(known, group[0], d, e) for d, e in enumerate(box))))
    return tuple(regions)


def _part(known: Analyzer, access: Access, dimension: int, extent: Extent) -> E.PrimExpr | Range:
    size = access.buffer.shape[dimension]
    index = access.indices[dimension] if access.indices else size
    dtype = ops.promote(ops.promote(size.dtype, index.dtype.scalar), INT32)
    if extent.size == 1:
        inner = {*access.moving, *access.locals}
        as_written = access.polys and index.dtype.lanes == 1 and inner.isdisjoint(find(index, E.Var))
        return index if as_written else extent.low.to_expr(dtype)
    if known.nonnegative(extent.size - known.poly(size)):
        return Range(ops.const(0, dtype), ops.cast(size, dtype))
    return Range(extent.low.to_expr(dtype), (extent.high + 1).to_expr(dtype))
