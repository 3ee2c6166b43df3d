"""Schedules for the Hexagon DSP: `vrmpy` for sums of products of bytes, HVX for other integers."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from primscript.backend.autoschedule import notes
from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.inlining import inline_elementwise
from primscript.backend.autoschedule.memory import scratch_excess
from primscript.backend.autoschedule.nest import Nest, free_nests
from primscript.backend.autoschedule.steps import attempt, kernel_of
from primscript.backend.autoschedule.vrmpy import register, row_for
from primscript.backend.targets import Record
from primscript.backend.targets.hexagon import HVX_BYTES
from primscript.backend.targets.instructions import Instruction
from primscript.ir.core import E, PrimFunc, S, find
from primscript.ir.core.dtype import INT32
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import ScheduleError
from primscript.ir.schedule import BlockRV, IndexMap, LoopRV, Schedule

_ROWS = 4  # of a contraction, which share each load of the packed operand
_CHUNK = 8192  # elements: less work than this is not worth waking threads for


def schedule_hexagon(func: PrimFunc, record: Record, choices: Choices) -> PrimFunc:
    sch = Schedule(func)
    with attempt(sch):
        sch.infer_blocks()
    root = sch.get_sblock("root")
    inline_elementwise(sch, root)
    for nest in free_nests(sch, root):
        if _choose_axes(nest, record.instructions):
            with attempt(sch, nest.block, "`vrmpy`"):
                _tensorize(sch, nest.handle, record.instructions)
        elif nest.contraction:
            reason = f"it sums products of bytes in int32, for {_ROWS} rows or more"
            notes.refused(nest.block, f"no `vrmpy`: {reason}")
    for nest in free_nests(sch, root):
        _spread(sch, nest)
    return func if scratch_excess(func, kernel_of(sch)) else kernel_of(sch)


def _spread(sch: Schedule, nest: Nest) -> None:
    """Vectorise the output's last axis, inside any reduction, and share the others among threads."""
    loops, large = nest.loops(), nest.points() > _CHUNK
    spatial, reduced = ([loops[axis] for axis in axes] for axes in (nest.spatial, nest.reduce))
    if spatial and nest.is_regular and all(nest.stride(a, nest.spatial[-1]) in (0, 1) for a in nest.accesses):
        with attempt(sch, nest.block, "vectors"):
            notes.chose(nest.block, f"vectors along {nest.label(nest.spatial[-1])}")
            *outer, inner = spatial
            sch.reorder(*outer, *reduced, inner)
            if not reduced and _is_dense(nest):
                whole = sch.fuse(*spatial)
                # Of wider elements this is several vectors at once, which the DSP issues together.
                *outer, inner = sch.split(whole, [None, 8, HVX_BYTES]) if large else [whole]
            sch.vectorize(inner)
            spatial = outer
    if large:
        _parallel(sch, spatial)


def _is_dense(nest: Nest) -> bool:
    """Whether each access runs on from the end of one row into the next."""
    steps = itertools.product(itertools.pairwise(nest.spatial), nest.accesses)
    return all(nest.stride(x, row) == nest.stride(x, along) * nest.size(along) for (row, along), x in steps)


def _parallel(sch: Schedule, loops: Sequence[LoopRV]) -> None:
    """The first loop that has work for several threads. Fusing would cost divisions, which are slow."""
    if loops:
        loop = max(loops, key=lambda loop: min(E.int_value(sch.get(loop).extent) or 4, 4))
        with attempt(sch, sch.get(loop), "threads"):
            sch.parallel(loop)
            notes.chose(sch.get(loop), f"threads share `{notes.in_user_names(sch.get(loop).loop_var.name)}`")


# Contractions of bytes


class _Dot(NamedTuple):
    """`result += narrow * wide`. Only `wide` depends on `lanes`, and both do on `depth`."""

    result: E.BufferLoad
    narrow: E.BufferLoad
    wide: E.BufferLoad
    lanes: E.Var
    depth: E.Var
    wide_first: bool
    row: Instruction


def _choose_axes(nest: Nest, rows: Sequence[Instruction]) -> _Dot | None:
    """None unless the nest is a contraction that `vrmpy` can do."""
    match nest.contraction and nest.block.update:
        case S.BufferStore(
            value=E.Add(
                a=E.BufferLoad() as result,
                b=E.Mul(a=E.Cast(value=E.BufferLoad() as x), b=E.Cast(value=E.BufferLoad() as y)),
            )
        ) if result.dtype == INT32 and (row := row_for(rows, x.dtype, y.dtype)) and nest.contraction:
            first, second = (side.own for side in nest.contraction.sides)
        case _:
            return None
    in_both = set(find(x, E.Var)).intersection(find(y, E.Var))
    depths = [axis for axis in nest.axes("reduce") if axis in in_both]
    # Packing pays only if other axes reuse the packed operand. Of equals, the last axis is best.
    pairs = (first, second), (second, first)
    reused = {axis for own, other in pairs if nest.points(other) >= _ROWS for axis in own}
    if not depths or not reused:
        return None
    lanes = max((a for a in reversed(nest.extents) if a in reused), key=lambda a: min(nest.size(a), row.n))
    depth = max(reversed(depths), key=lambda axis: min(nest.size(axis), 4 * row.k))
    narrow, wide = (y, x) if lanes in set(first) else (x, y)
    chosen = row_for(rows, narrow.dtype, wide.dtype)
    return chosen and _Dot(result, narrow, wide, lanes, depth, wide is x, chosen)


def _dot(sch: Schedule, block: BlockRV, instructions: Sequence[Instruction]) -> _Dot:
    found = _choose_axes(Nest(sch, block), instructions)
    assert found is not None
    return found


def _tensorize(sch: Schedule, block: BlockRV, instructions: Sequence[Instruction]) -> None:
    copy_out = _stage(sch, block, instructions)
    dot, nest = _dot(sch, block, instructions), Nest(sch, block)
    axes, loop_of = nest.block.axes, nest.own_loops
    notes.chose(nest.block, f"`vrmpy` over {nest.label(dot.lanes, dot.depth)}; both operands are packed")
    others = [a for a in axes if a.var is not dot.lanes and a.var is not dot.depth]
    outer = [loop_of[a.var] for a in others if a.kind == "spatial"]
    tile, lanes = sch.split(loop_of[dot.lanes], [None, dot.row.n])
    step, depth = sch.split(loop_of[dot.depth], [None, dot.row.k])
    steps, rows = [*(loop_of[a.var] for a in others if a.kind != "spatial"), step], []
    if outer and (E.int_value(sch.get(outer[-1]).extent) or 1) % _ROWS == 0:
        outer[-1], *rows = sch.split(outer[-1], [None, _ROWS])
    sch.reorder(*outer, tile, *steps, *rows, lanes, depth)
    with attempt(sch):  # then the sums are one tile, which stays in registers
        sch.reverse_compute_at(copy_out, tile, preserve_unit_loops=True)
        sch.vectorize(sch.get_loops(copy_out)[-1])
    _parallel(sch, [*outer, tile])
    sch.vectorize(sch.get_loops(sch.decompose_reduction(block, steps[0]))[-1])
    for row in rows:
        sch.unroll(row)
    sch.tensorize(lanes, register(dot.row, dot.wide_first))


def _stage(sch: Schedule, block: BlockRV, instructions: Sequence[Instruction]) -> BlockRV:
    """Give the block padded buffers in the instruction's layout. Gives the block that copies out."""
    dot = _dot(sch, block, instructions)
    if dot.narrow.buffer is dot.wide.buffer:
        raise ScheduleError("the two operands need layouts of their own")
    # Even in the right order a copy pays, since only then are four bytes known to be one aligned word.
    copies = [sch.reindex(block, load.buffer) for load in (dot.wide, dot.narrow)]
    copy_out = sch.reindex(block, ("write", 0))
    multiples = {dot.lanes: dot.row.n, dot.depth: dot.row.k}
    sch.pad_einsum(block, [multiples.get(axis.var, 1) for axis in sch.get(block).axes])
    # Padding copies again, and once is enough.
    for copy in copies:
        if copy.key not in {producer.key for producer in sch.get_producers(block)}:
            sch.compute_inline(copy)
    if copy_out.key is not sch.get_consumers(block)[0].key:
        sch.reverse_compute_inline(copy_out)
    dot = _dot(sch, block, instructions)
    n, k, row = dot.lanes, dot.depth, dot.row
    (packing,) = (p for p in sch.get_producers(block) if sch.get(p).update.buffer is dot.wide.buffer)
    _move_last(sch, block, dot.wide, n // row.n, k // row.k, n % row.n * row.k + k % row.k)
    position = {index: at for at, index in enumerate(dot.wide.indices)}
    _pack(sch, packing, position[n], position[k], row)
    _move_last(sch, block, dot.narrow, k)
    _move_last(sch, block, dot.result, n)
    return sch.get_consumers(block)[0]


def _pack(sch: Schedule, copy: BlockRV, lanes: int, depth: int, row: Instruction) -> None:
    """Write the packed operand a word at a time. `lanes` and `depth` are positions of its loops."""
    loops = sch.get_loops(copy)
    tile, lane = sch.split(loops[lanes], [None, row.n])
    step, byte = sch.split(loops[depth], [None, row.k])
    others = [loop for at, loop in enumerate(loops) if at not in (lanes, depth)]
    sch.reorder(*others, tile, step, lane, byte)
    sch.vectorize(byte)
    _parallel(sch, [*others, tile, step])


def _move_last(sch: Schedule, block: BlockRV, load: E.BufferLoad, *last: E.PrimExpr) -> None:
    """Lay the buffer out with `last` in place of the axes that it mentions."""
    indices: Any = load.indices
    final = (*(index for index in indices if index not in set(find(last, E.Var))), *last)
    if not structural_equal(final, indices):
        sch.transform_layout(block, load.buffer, IndexMap(indices, final))
