"""Schedules for the Hexagon DSP: `vrmpy` for sums of products of bytes, HVX for other integers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.inlining import inline_elementwise
from primscript.backend.autoschedule.memory import takes_too_much_memory
from primscript.backend.autoschedule.nest import Nest, free_nests
from primscript.backend.autoschedule.products import is_contraction
from primscript.backend.autoschedule.steps import attempt, kernel_of
from primscript.backend.autoschedule.vrmpy import BYTES, DEPTH, LANES, vrmpy
from primscript.backend.targets import Record
from primscript.backend.targets.hexagon import HVX_BYTES
from primscript.ir.core import expr as E
from primscript.ir.core import stmt as S
from primscript.ir.core.dtype import INT32
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import ScheduleError
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import find
from primscript.ir.schedule import BlockRV, IndexMap, LoopRV, Schedule

_ROWS = 4  # of a contraction, which share each load of the packed operand
_CHUNK = 8192  # elements: less work than this is not worth waking threads for


def schedule_hexagon(func: PrimFunc, record: Record, choices: Choices) -> PrimFunc:
    sch = Schedule(func)
    with attempt(sch):
        sch.infer_blocks()
    root = sch.get_sblock("root")
    if len(free_nests(sch, root)) == len(sch.get_child_blocks(root)):
        inline_elementwise(sch, root, is_contraction)
    for nest in free_nests(sch, root):
        if _dot_product(nest.block):
            with attempt(sch):
                _tensorize(sch, nest.handle)
    for nest in free_nests(sch, root):
        _spread(sch, nest)
    return func if takes_too_much_memory(func, kernel_of(sch)) else kernel_of(sch)


def _spread(sch: Schedule, nest: Nest) -> None:
    """Vectorise the output's last axis, inside any reduction, and share the others among threads."""
    loops, large = nest.loops(), nest.points() > _CHUNK
    spatial, reduced = ([loops[axis] for axis in axes] for axes in (nest.spatial, nest.reduce))
    if spatial and nest.is_regular and all(nest.stride(a, nest.spatial[-1]) in (0, 1) for a in nest.accesses):
        with attempt(sch):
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
    return all(
        nest.stride(access, outer) == nest.stride(access, inner) * nest.size(inner)
        for outer, inner in itertools.pairwise(nest.spatial)
        for access in nest.accesses
    )


def _parallel(sch: Schedule, loops: Sequence[LoopRV]) -> None:
    """The first loop that has work for several threads. Fusing would cost divisions, which are slow."""
    if loops:
        with attempt(sch):
            sch.parallel(max(loops, key=lambda loop: min(E.int_value(sch.get(loop).extent) or 4, 4)))


# Contractions of bytes


class _Dot(NamedTuple):
    """`result += narrow * wide`. Only `wide` depends on `lanes`, and both do on `depth`."""

    result: E.BufferLoad
    narrow: E.BufferLoad
    wide: E.BufferLoad
    lanes: S.Axis
    depth: S.Axis
    wide_first: bool


def _size(axes: Sequence[S.Axis]) -> float:
    return math.prod(math.inf if (n := E.int_value(axis.extent)) is None else n for axis in axes)


def _dot_product(block: S.Block) -> _Dot | None:
    match block.update:
        case S.BufferStore(
            value=E.Add(
                a=E.BufferLoad() as result,
                b=E.Mul(a=E.Cast(value=E.BufferLoad() as x), b=E.Cast(value=E.BufferLoad() as y)),
            )
        ) if result.dtype == INT32 and x.dtype in BYTES and y.dtype in BYTES and block.init is not None:
            in_x, in_y = (set(find(load.indices, E.Var)) for load in (x, y))
        case _:
            return None
    depths = [a for a in block.axes if a.kind == "reduce" and a.var in in_x & in_y]
    lanes = [a for a in block.axes if a.kind == "spatial" and a.var in in_x ^ in_y]
    if not depths or not lanes:
        return None
    # Packing pays only if other axes reuse the packed operand. Of equals, the last axis is best.
    reused = [a for a in lanes if _size([b for b in lanes if (b.var in in_x) != (a.var in in_x)]) >= _ROWS]
    if not reused:
        return None
    lane = max(reversed(reused), key=lambda axis: min(_size([axis]), LANES))
    depth = max(reversed(depths), key=lambda axis: min(_size([axis]), 4 * DEPTH))
    first = lane.var in in_x
    return _Dot(result, y if first else x, x if first else y, lane, depth, first)


def _dot(sch: Schedule, block: BlockRV) -> _Dot:
    found = _dot_product(sch.get(block))
    assert found is not None
    return found


def _tensorize(sch: Schedule, block: BlockRV) -> None:
    copy_out = _stage(sch, block)
    dot, axes, loop_of = _dot(sch, block), sch.get(block).axes, Nest(sch, block).loops()
    others = [a for a in axes if a.var is not dot.lanes.var and a.var is not dot.depth.var]
    outer = [loop_of[a.var] for a in others if a.kind == "spatial"]
    tile, lanes = sch.split(loop_of[dot.lanes.var], [None, LANES])
    step, depth = sch.split(loop_of[dot.depth.var], [None, DEPTH])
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
    sch.tensorize(lanes, vrmpy(dot.narrow.dtype, dot.wide.dtype, dot.wide_first))


def _stage(sch: Schedule, block: BlockRV) -> BlockRV:
    """Give the block padded buffers in the instruction's layout. Gives the block that copies out."""
    dot = _dot(sch, block)
    if dot.narrow.buffer is dot.wide.buffer:
        raise ScheduleError("the two operands need layouts of their own")
    # Even in the right order a copy pays, since only then are four bytes known to be one aligned word.
    copies = [sch.reindex(block, load.buffer) for load in (dot.wide, dot.narrow)]
    copy_out = sch.reindex(block, ("write", 0))
    multiples = {dot.lanes.var: LANES, dot.depth.var: DEPTH}
    sch.pad_einsum(block, [multiples.get(axis.var, 1) for axis in sch.get(block).axes])
    # Padding copies again, and once is enough.
    for copy in copies:
        if copy.key not in {producer.key for producer in sch.get_producers(block)}:
            sch.compute_inline(copy)
    if copy_out.key is not sch.get_consumers(block)[0].key:
        sch.reverse_compute_inline(copy_out)
    dot = _dot(sch, block)
    n, k = dot.lanes.var, dot.depth.var
    (packing,) = (p for p in sch.get_producers(block) if sch.get(p).update.buffer is dot.wide.buffer)
    _move_last(sch, block, dot.wide, n // LANES, k // DEPTH, n % LANES * DEPTH + k % DEPTH)
    position = {index: at for at, index in enumerate(dot.wide.indices)}
    _pack(sch, packing, position[n], position[k])
    _move_last(sch, block, dot.narrow, k)
    _move_last(sch, block, dot.result, n)
    return sch.get_consumers(block)[0]


def _pack(sch: Schedule, copy: BlockRV, lanes: int, depth: int) -> None:
    """Write the packed operand a word at a time. `lanes` and `depth` are positions of its loops."""
    loops = sch.get_loops(copy)
    tile, lane = sch.split(loops[lanes], [None, LANES])
    step, byte = sch.split(loops[depth], [None, DEPTH])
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
