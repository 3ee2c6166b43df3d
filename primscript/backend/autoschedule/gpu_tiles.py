"""GPU schedules that stage tiles in shared memory: contractions and transposes."""

import math
from typing import NamedTuple

from primscript.backend.autoschedule import gpu_nests, notes
from primscript.backend.autoschedule.gpu_nests import LANES, UNROLL, WARP, Planner, bind_all, loops_of
from primscript.backend.autoschedule.nest import Nest
from primscript.backend.autoschedule.steps import succeeds
from primscript.ir.analysis.access import Access
from primscript.ir.core import E, find
from primscript.ir.passes.gpu.prefetch import PREFETCH
from primscript.ir.schedule import BlockRV, LoopRV

_SIDE = 16  # threads along each side of a block
_STEP = 16  # of the sum, for each tile
_TILE_BYTES = 14 << 10  # for each operand, so that both fit any GPU's shared memory
_ENOUGH_TILES = 200  # of 64 by 64, to fill a large GPU


class Tiling(NamedTuple):
    """The axes along which a contraction is cut into tiles."""

    nest: Nest
    rows: E.Var
    columns: E.Var
    depth: E.Var
    loads: list[Access]  # that the operands make at each step

    @property
    def window(self) -> list[E.Var]:
        """The short loops of the sum, such as those over a filter, which a tile holds whole."""
        others = (axis for axis in self.nest.axes("reduce") if axis is not self.depth)
        return [axis for axis in others if 1 < (self.nest.fixed_size(axis) or 0) <= 7]

    def count(self, side: int) -> int:
        """How many square tiles cover the results."""
        size, sides = self.nest.size, {self.rows, self.columns}
        return math.prod(-(-size(a) // side) if a in sides else size(a) for a in self.nest.spatial)


def choose_axes(nest: Nest) -> Tiling | None:
    """None if the nest is no contraction, or one that shared memory would not help."""
    if nest.contraction is None or nest.points(nest.reduce) < 8:
        return None
    summed, nearest, size = set(nest.reduce), set(nest.innermost(nest.stores[0])), nest.size
    sides = sorted((side.own for side in nest.contraction.sides), key=lambda own: not nearest.isdisjoint(own))
    rows, columns = (max(own, key=lambda a: (a in nearest and size(a) >= _SIDE, size(a))) for own in sides)
    loads = [x for x in nest.loads_in(nest.contraction.operands) if summed & set(nest.axes_in(x.indices))]
    # Several tiles for one side must have the same shape, and a single step would not repay them.
    even = not any(index.height for load in loads for index in load.polys or ())
    fits = len(loads) == 2 or (even and nest.points(nest.reduce) > _STEP)
    if not (loads and fits) or min(size(rows), size(columns)) < LANES:
        return None
    return Tiling(nest, rows, columns, max(nest.axes("reduce"), key=nest.size), loads)


def schedule_contraction(planner: Planner, nest: Nest) -> bool:
    found = choose_axes(nest)
    if found and nest.contraction and len({load.buffer for load in found.loads}) < len(found.loads):
        for index in range(len(nest.contraction.operands)):  # each tile needs a buffer of its own
            nest.sch.stage_factor(nest.handle, index, operand=True)
        found = choose_axes(Nest(nest.sch, nest.handle, gpu_nests.NOMINAL))
    if found is None:
        return False
    return succeeds(nest.sch, _split_depth, planner, found) or _tile_padded(planner, found)


def _side(planner: Planner, found: Tiling, axis: E.Var, name: str) -> list[int]:
    """How a block's tile divides along one side: into copies, threads and lanes.

    Eight by eight results for each thread are fastest, wherever that leaves enough threads.
    """
    nest, size = found.nest, found.nest.size(axis)
    is_symbolic = nest.fixed_size(found.rows) is None and nest.fixed_size(found.columns) is None
    if found.count(128) >= _ENOUGH_TILES // 2 or is_symbolic:
        copies, threads = 2 if size >= 128 else 1, _SIDE
    elif found.count(64) >= _ENOUGH_TILES and not found.window:
        copies, threads = 2, _SIDE // 2
    else:
        copies, threads = 1, _SIDE
    copies = planner.pick(nest, f"{name}.copies", copies, (1, 2))
    threads = planner.pick(nest, f"{name}.threads", threads, (8, 16))
    # A window cannot be padded, so there a smaller tile that divides the side beats a ragged one.
    for lanes in (LANES, 2) if found.window and nest.fixed_size(axis) else ():
        for fewer in range(threads, threads // 3, -1):
            if size % (copies * fewer * lanes) == 0:
                return [copies, fewer, lanes]
    return [copies, min(threads, -(-size // (copies * LANES))), LANES]


def _split_depth(planner: Planner, found: Tiling) -> bool:
    """If there are too few tiles to fill a GPU, let several blocks share the sum for each."""
    nest, depth = found.nest, found.depth
    if None in map(nest.fixed_size, (*nest.spatial, depth)):
        return False
    options = [n for n in (2, 4, 8, 16, 32) if nest.size(depth) % (n * _STEP) == 0]
    most = min(2 * _ENOUGH_TILES // found.count(64), nest.points(nest.reduce) // (2 * _STEP))
    useful = [n for n in options if n <= most]
    if (parts := planner.pick(nest, "parts", max(useful, default=1), [1, *options])) == 1:
        return False
    part, _ = nest.sch.split(nest.own_loops[depth], [parts, None])
    notes.chose(nest.block, f"{parts} thread blocks share each sum, and a second launch adds their parts")
    again = choose_axes(Nest(nest.sch, nest.sch.rfactor(part, 0), gpu_nests.NOMINAL))
    return again is not None and _tile_padded(planner, again)


def _tile_padded(planner: Planner, found: Tiling) -> bool:
    """A block keeps a tile of each input in shared memory, and a thread a tile of results in registers."""
    nest = found.nest
    shapes = [_side(planner, found, found.rows, "rows"), _side(planner, found, found.columns, "columns")]
    itemsize = max(load.buffer.dtype.itemsize for load in found.loads) * -(-len(found.loads) // 2)
    room = _TILE_BYTES // (max(map(math.prod, shapes)) * nest.points(found.window) * itemsize)
    wanted = planner.pick(nest, "step", _STEP, (8, 32))
    step = min(wanted, nest.size(found.depth), 1 << max(room.bit_length() - 1, 0))
    tiles = {found.rows: math.prod(shapes[0]), found.columns: math.prod(shapes[1]), found.depth: step}
    is_ragged = any(nest.fixed_size(axis) is None or nest.size(axis) % tile for axis, tile in tiles.items())
    multiples = [tiles.get(axis, 1) for axis in nest.extents]
    sizes = " x ".join(map(str, tiles.values()))
    notes.chose(nest.block, f"tiles of {sizes} over {nest.label(*tiles)}, in shared memory")

    def padded() -> bool:
        """With the tiles filled up with zeros, the innermost loops need no guard."""
        nest.sch.pad_einsum(nest.handle, multiples)
        return _tile(planner, found, shapes, step)

    return (is_ragged and succeeds(nest.sch, padded)) or _tile(planner, found, shapes, step)


def _tile(planner: Planner, found: Tiling, shapes: list[list[int]], step: int) -> bool:
    nest, sides = found.nest, (found.rows, found.columns)
    sch = nest.sch
    bi, vi, ti, i = sch.split(nest.own_loops[found.rows], [None, *shapes[0]])
    bj, vj, tj, j = sch.split(nest.own_loops[found.columns], [None, *shapes[1]])
    steps, k = sch.split(nest.own_loops[found.depth], [None, step])
    others = loops_of(nest, (axis for axis in nest.axes("spatial") if axis not in set(sides)))
    outer = loops_of(nest, (axis for axis in nest.axes("reduce") if axis not in {found.depth, *found.window}))
    sch.reorder(*others, bi, bj, vi, vj, ti, tj, *outer, steps, k, *loops_of(nest, found.window), i, j)
    grid = sch.fuse(*others, bi, bj)
    succeeds(sch, sch.vectorize, sch.get_loops(gpu_nests.keep_in_registers(nest, tj))[-1])
    bind_all(sch, {"blockIdx.x": grid, "vthread.y": vi, "vthread.x": vj})
    bind_all(sch, {"threadIdx.y": ti, "threadIdx.x": tj})
    loads = Nest(sch, nest.handle).loads
    tiles = [(side, x) for side in sides for x in loads if {side, found.depth} <= set(find(x.indices, E.Var))]
    if len({side for side, _ in tiles}) < 2:
        return False
    threads = [shape[1] for shape in shapes]
    if not all(_fetch(planner, nest, load, side, steps, threads) for side, load in tiles):
        return False
    sch.decompose_reduction(nest.handle, (*outer, steps)[0])
    sch.vectorize(j)
    sch.unroll(i)
    sch.annotate(k, UNROLL, 1024)
    if planner.pick(nest, "prefetch", 1, (0,)):
        sch.annotate(steps, PREFETCH, 1)
    return True


def _fetch(planner: Planner, nest: Nest, load: Access, side: E.Var, at: LoopRV, threads: list[int]) -> bool:
    """Have all threads copy the tile of an input, with the axis `side` along its rows."""
    sch, rank = nest.sch, len(load.buffer.shape)
    copy = sch.cache_read(nest.handle, load.buffer, "shared", [nest.handle])
    along = max(d for d, index in enumerate(load.indices or ()) if side in set(find(index, E.Var)))
    if along != rank - 1:
        sch.transform_layout(copy, ("write", 0), lambda *at: (*at[:along], *at[along + 1 :], at[along]))
    sch.compute_at(copy, at, preserve_unit_loops=True)
    while succeeds(sch, _absorb_producer, planner, copy):
        pass
    loops = sch.get_loops(copy)[-rank:]
    extents = [E.int_value(sch.get(loop).extent) or math.inf for loop in loops]
    if math.prod(extents) * load.buffer.dtype.itemsize > _TILE_BYTES:
        return False
    if along != rank - 1 and extents[along] % WARP == 0:
        sch.storage_align(copy, 0, rank - 2, WARP, LANES)  # the transposing stores then use different banks
    sources = find(sch.get(copy).body, E.BufferLoad)
    rows = [E.int_value(source.buffer.shape[-1]) for source in sources if source.indices]
    aligned = all(row and row % LANES == 0 for row in (*rows, extents[-1]))
    lanes = LANES if aligned and math.prod(extents) >= math.prod(threads) * LANES else 1
    turns, ty, tx, vector = sch.split(gpu_nests.fused(sch, loops, copy), [None, *threads, lanes])
    bind_all(sch, {"threadIdx.y": ty, "threadIdx.x": tx})
    sch.vectorize(vector)
    sch.annotate(turns, UNROLL, 32)
    return True


def _absorb_producer(planner: Planner, copy: BlockRV) -> bool:
    """Pad, cast or reshape an operand while its tile is fetched."""
    producers = planner.sch.get_producers(copy)
    nest = planner.nest(producers[0]) if len(producers) == 1 else None
    if nest is None or nest.axes("reduce") or len(nest.loads) != 1 or not gpu_nests.is_cheap(nest):
        return False
    if len(planner.sch.get_consumers(nest.handle)) > 1:
        return False
    planner.sch.compute_inline(nest.handle)
    return True


def tile_transpose(nest: Nest) -> bool:
    """Pass an input through shared memory if it runs across the output, so that both are walked along."""
    if len(nest.stores) != 1 or len(columns := nest.innermost(nest.stores[0])) != 1:
        return False
    for load in nest.loads:
        rows, plain = nest.innermost(load), all(isinstance(index, E.Var) for index in load.indices or ())
        once = sum(other.buffer is load.buffer for other in nest.loads) == 1
        runs_across = len(rows) == 1 and rows[0] is not columns[0] and columns[0] in set(load.indices or ())
        if plain and once and runs_across:
            return min(map(nest.size, rows + columns)) >= WARP and _transpose(nest, load, rows[0], columns[0])
    return False


def _transpose(nest: Nest, load: Access, rows: E.Var, columns: E.Var) -> bool:
    sch = nest.sch
    bi, i, ty = sch.split(nest.own_loops[rows], [None, 4, WARP // 4])
    bj, tx = sch.split(nest.own_loops[columns], [None, WARP])
    others = loops_of(nest, (axis for axis in nest.axes("spatial") if axis not in {rows, columns}))
    sch.reorder(*others, bi, bj, ty, tx, i)
    copy = sch.cache_read(nest.handle, load.buffer.name, "shared", [nest.handle])
    sch.compute_at(copy, bj)
    sch.storage_align(copy, 0, list(map(id, load.indices or ())).index(id(columns)), WARP, 1)
    turns, fy, fx = sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, WARP // 4, WARP])
    bind_all(sch, {"threadIdx.y": fy, "threadIdx.x": fx})
    sch.annotate(turns, UNROLL, 16)
    bind_all(sch, {"threadIdx.y": ty, "threadIdx.x": tx, "blockIdx.x": sch.fuse(*others, bi, bj)})
    notes.chose(nest.block, f"`{load.buffer.name}` is transposed in shared memory")
    return True
