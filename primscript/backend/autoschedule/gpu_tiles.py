"""GPU schedules that stage tiles in shared memory: contractions and transposes."""

from __future__ import annotations

import math
from typing import NamedTuple

from primscript.backend.autoschedule.gpu_nests import (
    LANES,
    UNROLL,
    WARP,
    Dim,
    Nest,
    Planner,
    bind_all,
    fused,
    keep_in_registers,
    loops_of,
    volume,
)
from primscript.backend.autoschedule.steps import succeeds
from primscript.ir.core import expr as E
from primscript.ir.core.node import find
from primscript.ir.passes.gpu.prefetch import PREFETCH
from primscript.ir.schedule import BlockRV, LoopRV

_SIDE = 16  # threads along each side of a block
_STEP = 16  # of the sum, for each tile
_TILE_BYTES = 14 << 10  # for each operand, so that both fit any GPU's shared memory
_ENOUGH_TILES = 200  # of 64 by 64, to fill a large GPU


class Contraction(NamedTuple):
    """A reduction in which `rows` reuse one input and `columns` another."""

    nest: Nest
    rows: Dim
    columns: Dim
    depth: Dim
    operands: tuple[E.BufferLoad, E.BufferLoad]  # the one that `rows` index, and the one that `columns` do

    @property
    def window(self) -> list[Dim]:
        """The short loops of the sum, such as those over a filter, which a tile holds whole."""
        return [dim for dim in self.nest.reduce if dim is not self.depth and 1 < (dim.extent or 0) <= 7]

    def count(self, side: int) -> int:
        """How many square tiles cover the results."""
        sides = (self.rows, self.columns)
        return math.prod(-(-dim.size // side) if dim in sides else dim.size for dim in self.nest.spatial)


def find_contraction(nest: Nest) -> Contraction | None:
    loads = [load for load in nest.inputs if any(dim in nest.reduce for dim in nest.dims_in(load.indices))]
    if (
        len(loads) != 2
        or len(nest.stores) != 1
        or loads[0].buffer is loads[1].buffer
        or nest.stmt.init is None
    ):
        return None
    first, second = (nest.dims_in(load.indices) for load in loads)
    sides = [
        [dim for dim in nest.spatial if dim in own and dim not in other]
        for own, other in ((first, second), (second, first))
    ]
    if not all(sides):
        return None
    nearest = nest.innermost(nest.stores[0])
    if any(dim in nearest for dim in sides[0]):
        loads, sides = loads[::-1], sides[::-1]
    rows, columns = (
        max(side, key=lambda dim: (dim in nearest and dim.size >= _SIDE, dim.size)) for side in sides
    )
    if min(rows.size, columns.size) < LANES or volume(nest.reduce) < 8:
        return None
    return Contraction(nest, rows, columns, max(nest.reduce, key=lambda dim: dim.size), (loads[0], loads[1]))


def _side(found: Contraction, dim: Dim, name: str) -> list[int]:
    """How a block's tile divides along one side: into copies, threads and lanes.

    Eight by eight results for each thread are fastest, wherever that leaves enough threads.
    """
    nest, is_symbolic = found.nest, found.rows.extent is None and found.columns.extent is None
    if found.count(128) >= _ENOUGH_TILES // 2 or is_symbolic:
        copies, threads = 2 if dim.size >= 128 else 1, _SIDE
    elif found.count(64) >= _ENOUGH_TILES and not found.window:
        copies, threads = 2, _SIDE // 2
    else:
        copies, threads = 1, _SIDE
    copies, threads = (
        nest.pick(f"{name}.copies", copies, (1, 2)),
        nest.pick(f"{name}.threads", threads, (8, 16)),
    )
    # A window cannot be padded, so there a smaller tile that divides the side beats a ragged one.
    for lanes in (LANES, 2) if found.window and dim.extent else ():
        for fewer in range(threads, threads // 3, -1):
            if dim.size % (copies * fewer * lanes) == 0:
                return [copies, fewer, lanes]
    return [copies, min(threads, -(-dim.size // (copies * LANES))), LANES]


def split_depth(found: Contraction) -> bool:
    """If there are too few tiles to fill a GPU, let several blocks share the sum for each."""
    nest, depth = found.nest, found.depth
    if any(dim.extent is None for dim in (*nest.spatial, depth)):
        return False
    options = [n for n in (2, 4, 8, 16, 32) if depth.size % (n * _STEP) == 0]
    useful = [
        n
        for n in options
        if n * found.count(64) <= 2 * _ENOUGH_TILES and volume(nest.reduce) >= n * 2 * _STEP
    ]
    if (parts := nest.pick("parts", max(useful, default=1), [1, *options])) == 1:
        return False
    part, _ = nest.sch.split(depth.loop, [parts, None])
    partial = nest.planner.nest(nest.sch.rfactor(part, 0))
    again = None if partial is None else find_contraction(partial)
    return again is not None and tile_contraction(again)


def tile_contraction(found: Contraction) -> bool:
    """A block keeps a tile of each input in shared memory, and a thread a tile of results in registers."""
    nest = found.nest
    shapes = [_side(found, found.rows, "rows"), _side(found, found.columns, "columns")]
    itemsize = max(load.dtype.itemsize for load in found.operands)
    room = _TILE_BYTES // (max(map(math.prod, shapes)) * volume(found.window) * itemsize)
    step = min(nest.pick("step", _STEP, (8, 32)), found.depth.size, 1 << max(room.bit_length() - 1, 0))
    tiles = {found.rows: math.prod(shapes[0]), found.columns: math.prod(shapes[1]), found.depth: step}
    is_ragged = any(dim.extent is None or dim.extent % tile for dim, tile in tiles.items())
    multiples = [
        next((n for dim, n in tiles.items() if dim.axis.var is axis.var), 1) for axis in nest.stmt.axes
    ]

    def padded() -> bool:
        """With the tiles filled up with zeros, the innermost loops need no guard."""
        nest.sch.pad_einsum(nest.block, multiples)
        return _tile(found, shapes, step)

    return (is_ragged and succeeds(nest.sch, padded)) or _tile(found, shapes, step)


def _tile(found: Contraction, shapes: list[list[int]], step: int) -> bool:
    nest, sides = found.nest, (found.rows, found.columns)
    sch = nest.sch
    (bi, vi, ti, i), (bj, vj, tj, j) = (
        sch.split(dim.loop, [None, *shape]) for dim, shape in zip(sides, shapes, strict=True)
    )
    steps, k = sch.split(found.depth.loop, [None, step])
    others = loops_of(dim for dim in nest.spatial if dim not in sides)
    outer = loops_of(dim for dim in nest.reduce if dim is not found.depth and dim not in found.window)
    sch.reorder(*others, bi, bj, vi, vj, ti, tj, *outer, steps, k, *loops_of(found.window), i, j)
    grid = sch.fuse(*others, bi, bj)
    succeeds(sch, sch.vectorize, sch.get_loops(keep_in_registers(nest, tj))[-1])
    bind_all(
        sch, {"blockIdx.x": grid, "vthread.y": vi, "vthread.x": vj, "threadIdx.y": ti, "threadIdx.x": tj}
    )
    if not all(_fetch(found, side, steps, [shape[1] for shape in shapes]) for side in sides):
        return False
    sch.decompose_reduction(nest.block, (*outer, steps)[0])
    sch.vectorize(j)
    sch.unroll(i)
    sch.annotate(k, UNROLL, 1024)
    if nest.pick("prefetch", 1, (0,)):
        sch.annotate(steps, PREFETCH, 1)
    return True


def _fetch(found: Contraction, side: Dim, at: LoopRV, threads: list[int]) -> bool:
    """Have all threads copy the tile of the input that `side` indexes, with `side` along its rows."""
    sch, block, axes = found.nest.sch, found.nest.block, {side.axis.var, found.depth.axis.var}
    loads = find(sch.get(block).update, E.BufferLoad)
    load = next((each for each in loads if axes <= set(find(each.indices, E.Var))), None)
    if load is None:
        return False
    copy = sch.cache_read(block, load.buffer.name, "shared", [block])
    rank = len(load.indices)
    along = max(d for d, index in enumerate(load.indices) if side.axis.var in set(find(index, E.Var)))
    if along != rank - 1:
        sch.transform_layout(copy, ("write", 0), lambda *at: (*at[:along], *at[along + 1 :], at[along]))
    sch.compute_at(copy, at, preserve_unit_loops=True)
    while succeeds(sch, _absorb_producer, found.nest.planner, copy):
        pass
    loops = sch.get_loops(copy)[-rank:]
    extents = [E.int_value(sch.get(loop).extent) or math.inf for loop in loops]
    if math.prod(extents) * load.dtype.itemsize > _TILE_BYTES:
        return False
    if along != rank - 1 and extents[along] % WARP == 0:
        sch.storage_align(copy, 0, rank - 2, WARP, LANES)  # the transposing stores then use different banks
    rows = [
        E.int_value(source.buffer.shape[-1])
        for source in find(sch.get(copy).body, E.BufferLoad)
        if source.indices
    ]
    aligned = all(row and row % LANES == 0 for row in (*rows, extents[-1]))
    lanes = LANES if aligned and math.prod(extents) >= math.prod(threads) * LANES else 1
    turns, ty, tx, vector = sch.split(fused(sch, loops, copy), [None, *threads, lanes])
    bind_all(sch, {"threadIdx.y": ty, "threadIdx.x": tx})
    sch.vectorize(vector)
    sch.annotate(turns, UNROLL, 32)
    return True


def _absorb_producer(planner: Planner, copy: BlockRV) -> bool:
    """Pad, cast or reshape an operand while its tile is fetched."""
    producers = planner.sch.get_producers(copy)
    nest = planner.nest(producers[0]) if len(producers) == 1 else None
    if nest is None or nest.reduce or len(nest.inputs) != 1 or not nest.is_cheap:
        return False
    if len(planner.sch.get_consumers(nest.block)) > 1:
        return False
    planner.sch.compute_inline(nest.block)
    return True


def tile_transpose(nest: Nest) -> bool:
    """Pass an input through shared memory if it runs across the output, so that both are walked along."""
    if len(nest.stores) != 1 or len(columns := nest.innermost(nest.stores[0])) != 1:
        return False
    for load in nest.inputs:
        rows, plain = nest.innermost(load), all(isinstance(index, E.Var) for index in load.indices)
        once = sum(other.buffer is load.buffer for other in nest.inputs) == 1
        if plain and once and len(rows) == 1 and rows != columns and columns[0] in nest.dims_in(load.indices):
            return min(rows[0].size, columns[0].size) >= WARP and _transpose(nest, load, rows[0], columns[0])
    return False


def _transpose(nest: Nest, load: E.BufferLoad, rows: Dim, columns: Dim) -> bool:
    sch = nest.sch
    bi, i, ty = sch.split(rows.loop, [None, 4, WARP // 4])
    bj, tx = sch.split(columns.loop, [None, WARP])
    others = loops_of(dim for dim in nest.spatial if dim not in (rows, columns))
    sch.reorder(*others, bi, bj, ty, tx, i)
    copy = sch.cache_read(nest.block, load.buffer.name, "shared", [nest.block])
    sch.compute_at(copy, bj)
    sch.storage_align(copy, 0, list(map(id, load.indices)).index(id(columns.axis.var)), WARP, 1)
    turns, fy, fx = sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, WARP // 4, WARP])
    bind_all(sch, {"threadIdx.y": fy, "threadIdx.x": fx})
    sch.annotate(turns, UNROLL, 16)
    bind_all(sch, {"threadIdx.y": ty, "threadIdx.x": tx, "blockIdx.x": sch.fuse(*others, bi, bj)})
    return True
