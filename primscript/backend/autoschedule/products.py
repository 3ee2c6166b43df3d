"""Contractions: sums of products in which each operand is reused along an axis that the other has.

One operand is packed, so that a tile of the output reads it as whole vectors in order. The other
is read where it lies, one element to a broadcast. The tile stays in registers for the whole sum.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.stage import Stage
from primscript.backend.llvm.machine import Machine
from primscript.ir.core import expr as E
from primscript.ir.core.node import find
from primscript.ir.schedule import BlockRV, LoopRV, Schedule
from primscript.ir.schedule.caching import factors

_LEAST_REUSE = 3  # with fewer rows than this, packing costs more than it saves
_MOST_ROWS = 8  # rows a power of two apart share a cache set, which has about this many ways
_IN_FLIGHT = 8  # independent sums that keep two multiply-add units busy
_TUNED_TILES = 6


@dataclass(frozen=True)
class Tile:
    """`rows` by `width` outputs, along the axes `m` and `n`. Factor `packed` is the one that has `n`."""

    packed: int
    m: E.Var
    n: E.Var
    rows: int
    width: int


def _own_axes(stage: Stage) -> tuple[list[E.Var], list[E.Var]] | None:
    """For each factor, the spatial axes that the other does not use."""
    pair = (
        factors(stage.block) if stage.is_regular and stage.block.init is not None and stage.reduce else None
    )
    if pair is None:
        return None
    a, b = (set(find(factor, E.Var)) for factor in pair)
    own = [axis for axis in stage.spatial if axis in a - b], [axis for axis in stage.spatial if axis in b - a]
    return own if min(map(stage.points, own)) >= _LEAST_REUSE else None


def is_contraction(stage: Stage) -> bool:
    return _own_axes(stage) is not None


def choose_tile(stage: Stage, machine: Machine, choices: Choices) -> Tile | None:
    lanes = machine.vector_bits // 8 // max(stage.stores[0].buffer.dtype.itemsize, 4)
    ranked = sorted(_tiles(stage, machine, lanes), key=lambda tile: _cycles(stage, tile, lanes))
    # Where both extents are tiny, dot products along the reduction beat a mostly empty tile.
    if not ranked or _cycles(stage, ranked[0], lanes) > stage.points() * 0.5:
        return None
    # A single strip of rows would read each packed element once, so a large operand is best streamed.
    few = min(map(stage.points, _own_axes(stage) or ())) <= _MOST_ROWS
    if (
        few
        and max(map(stage.points, _own_axes(stage) or ())) * stage.points(stage.reduce) * 4
        > machine.caches[1]
    ):
        return None
    return ranked[choices.pick(f"{stage.name}.tile", 0, range(min(len(ranked), _TUNED_TILES)))]


def _tiles(stage: Stage, machine: Machine, lanes: int) -> Iterator[Tile]:
    own = _own_axes(stage) or ([], [])
    for packed in (1, 0):
        for n in own[packed]:
            for m in reversed(own[1 - packed]):
                for vectors in (2, 3, 4, 1):
                    most = min((machine.vector_registers - vectors - 1) // vectors, _MOST_ROWS, stage.size(m))
                    yield from (
                        Tile(packed, m, n, rows, vectors * lanes) for rows in range(most, most // 2, -1)
                    )


def _cycles(stage: Stage, tile: Tile, lanes: int) -> float:
    vectors, depth = tile.width // lanes, stage.points(stage.reduce)
    columns = -(-stage.size(tile.n) // tile.width)
    whole, ragged = divmod(stage.size(tile.m), tile.rows)
    others = stage.points(axis for axis in stage.spatial if axis is not tile.m and axis is not tile.n)

    def step(rows: int) -> float:
        return max(rows * vectors, _IN_FLIGHT) / 2 + (rows + 2 * vectors) / 12 if rows else 0

    in_order = stage.stride(stage.stores[0], tile.n) == 1
    writing = stage.size(tile.m) * vectors * (2 if in_order else 2 * lanes)
    copying = _copy_cycles(stage, tile.packed, [tile.n])
    if _needs_staging(stage, 1 - tile.packed):
        copying += _copy_cycles(stage, 1 - tile.packed, stage.reduce)
    return others * columns * (depth * (whole * step(tile.rows) + step(ragged)) + writing) + copying


def _copy_cycles(stage: Stage, index: int, along: list[E.Var]) -> float:
    """To lay a factor out with one of the axes `along` last."""
    factor = (factors(stage.block) or ())[index]
    loads, used = set(find(factor, E.BufferLoad)), set(find(factor, E.Var))
    own = [load for load in stage.loads if load.node in loads]
    smooth = any(all(abs(stage.stride(load, axis)) <= 1 for load in own) for axis in along)
    return stage.points(axis for axis in stage.extents if axis in used) * (0.5 if smooth else 1.2)


def prepare(stage: Stage, tile: Tile) -> BlockRV:
    """Give the contraction a packed operand, padded to whole tiles. Returns the block that packs."""
    sch, handle = stage.sch, stage.handle
    if _needs_staging(stage, 1 - tile.packed):
        sch.stage_factor(handle, 1 - tile.packed)
    pack = sch.stage_factor(handle, tile.packed)
    if (stage.fixed_size(tile.n) or 1) % tile.width:
        sch.pad_einsum(handle, [tile.width if axis.var is tile.n else 1 for axis in stage.block.axes])
        (padded,) = sch.get_consumers(pack)
        sch.compute_inline(pack)
        return padded
    return pack


def _needs_staging(stage: Stage, index: int) -> bool:
    """Whether the broadcast operand is worth computing first: it takes work, or lies across the sum."""
    factor = (factors(stage.block) or ())[index]
    load = next((load for load in stage.loads if load.node is factor), None)
    if load is None or any(index.height or index.volatile for index in load.polys or ()):
        return True
    return (
        min(abs(stage.stride(load, axis)) for axis in stage.reduce) > 16 and stage.points(stage.reduce) > 64
    )


def lay_out_panels(sch: Schedule, pack: BlockRV, dimension: int, summed: list[int], width: int) -> None:
    """Store the packed operand as panels of `width` columns, each in the order that the sum reads it."""

    def panels(*indices: E.PrimExpr) -> list[E.PrimExpr]:
        batch = [index for at, index in enumerate(indices) if at != dimension and at not in summed]
        return [
            *batch,
            indices[dimension] // width,
            *(indices[at] for at in summed),
            indices[dimension] % width,
        ]

    sch.transform_layout(pack, ("write", 0), panels)


def lay_out_lanes(summed: Stage, lanes: E.Var) -> None:
    """Store a reduction's accumulators with the vector axis last, so that they can be registers."""
    indices = summed.stores[0].polys or []
    at = next(at for at, index in enumerate(indices) if lanes in index.vars)
    if at != len(indices) - 1:
        summed.sch.transform_layout(summed.handle, ("write", 0), lambda *i: (*i[:at], *i[at + 1 :], i[at]))


def schedule_packing(pack: Stage, n: E.Var, width: int, lanes: int) -> list[LoopRV]:
    """Copy in the order that suits the source. Returns the outer loops."""
    sch, loops = pack.sch, pack.loops()
    others = [loop for axis, loop in loops.items() if axis is not n]
    if all(abs(pack.stride(load, n)) <= 1 for load in pack.loads):
        outer, inner = sch.split(loops[n], [None, width])
        order = [*others, outer]
    else:
        outer, inner = sch.split(loops[n], [None, lanes])
        order = [outer, *others]
    sch.reorder(*order, inner)
    sch.vectorize(inner)
    return order
