"""What is scheduled as one nest, and which nests share a loop over rows."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field

from primscript.backend.autoschedule.nest import Nest
from primscript.backend.autoschedule.products import Tile
from primscript.backend.autoschedule.steps import kernel_of
from primscript.ir.arith import Poly
from primscript.ir.core.expr import Var
from primscript.ir.schedule import BlockRV

_OVERLAPPING_ROWS = 32  # to a tile, where neighbouring tiles both compute the rows at their edge
_TILES_OF_ROWS = 8  # register tiles that share one pass over a packed operand


@dataclass(eq=False)
class Unit:
    """A block, and perhaps a reduction that is done in registers just ahead of each of its tiles."""

    nest: Nest
    summed: Nest | None = None
    tile: Tile | None = None
    packs: list[BlockRV] = field(default_factory=list)
    axes: dict[Var, Var] = field(default_factory=dict)  # the block's axis for each of the reduction's

    @property
    def nests(self) -> list[Nest]:
        return [self.nest] if self.summed is None else [self.nest, self.summed]

    @property
    def vector_axis(self) -> Var | None:
        if self.summed is None:
            return self.nest.vector_axis
        own = self.tile.n if self.tile else self.summed.vector_axis
        return None if own is None else self.axes[own]

    @property
    def work(self) -> int:
        """About how many instructions it takes, on single elements."""
        return sum(nest.points() * nest.operations for nest in self.nests)


def plain_axes(consumer: Nest, producer: Nest, exact: bool = True) -> dict[Var, Var]:
    """For each axis of the consumer that always picks the same axis of the producer, that axis.

    If not `exact`, it may be off by a little, as in a stencil.
    """
    found: list[dict[Var, Var]] = []
    for store, load in itertools.product(producer.stores, consumer.accesses):
        if load.buffer is not store.buffer or load.is_write:
            continue
        found.append({})
        for read, written in zip(load.polys or (), store.polys or (), strict=False):
            ours = [axis for axis in consumer.spatial if axis in read.vars]
            theirs = [axis for axis in producer.spatial if _is_variable(written) and axis in written.vars]
            taps = read.partition(ours)[1].vars & set(consumer.reduce)
            is_near = not (exact or read.height or read.volatile) and consumer.points(taps) <= 8
            if len(ours) == len(theirs) == 1 and (_is_variable(read) or is_near):
                found[-1][ours[0]] = theirs[0]
    return _common(found)


def _is_variable(index: Poly) -> bool:
    return index.atom is not None and index.atom.op == "var"


def _common(maps: list[dict[Var, Var]]) -> dict[Var, Var]:
    """The entries that all of them have."""
    return {a: b for a, b in maps[0].items() if all(other.get(a) is b for other in maps)} if maps else {}


def group_by_rows(units: list[Unit], tasks: int, cache: int) -> list[Group]:
    """Last first. Fusing must leave `tasks` to share out, and a packed operand that fits in `cache`."""
    groups, left = [], list(units)
    while left:
        groups.append(group := Group(left.pop(), tasks, cache))
        left = [unit for unit in reversed(left) if not group.takes(unit)][::-1]
        if len(group.units) > 1:
            group.choose_tile()
    return groups


class Group:
    """Units that run row by row: for each tile of the root's `rows`, the others make what it needs."""

    def __init__(self, root: Unit, tasks: int, cache: int) -> None:
        self.root, self.tasks, self.cache = root, tasks, cache
        self.units = [root]  # last first
        self.rows = [axis for axis in root.nest.spatial if axis is not root.vector_axis]
        self.tile = 1  # of the last of the rows
        # That row's axis, for the units that gain nothing from a tile and so take its rows one by one.
        self.row_axes: dict[Unit, Var] = {}
        self.overlapping: set[Var] = set()
        # For each block in the group, its axis for each of the root's.
        self.maps: dict[object, tuple[Nest, dict[Var, Var]]] = {}
        self.note(root, {axis: axis for axis in self.rows})

    def note(self, unit: Unit, mapping: dict[Var, Var]) -> None:
        self.maps[unit.nest.block.token] = unit.nest, mapping
        if unit.summed is not None:
            inner = {outer: own for own, outer in unit.axes.items()}
            summed = {row: inner[axis] for row, axis in mapping.items() if axis in inner}
            self.maps[unit.summed.block.token] = unit.summed, summed

    def fits(self, unit: Unit) -> bool:
        if unit.summed is None or unit.tile is None:
            return unit.nest.is_regular
        return unit.summed.bytes_of([unit.tile.n, *unit.summed.reduce]) <= self.cache

    def aligned(self, unit: Unit, exact: bool) -> dict[Var, Var]:
        sch = unit.nest.sch
        readers = [self.maps.get(sch.get(reader).token) for reader in sch.get_consumers(unit.nest.handle)]
        found = []
        for reader in readers:
            own = {} if reader is None else plain_axes(reader[0], unit.nest, exact)
            found.append({row: own[axis] for row, axis in reader[1].items() if axis in own} if reader else {})
        return {row: axis for row, axis in _common(found).items() if axis is not unit.vector_axis}

    def takes(self, unit: Unit) -> bool:
        outputs = {store.buffer for store in unit.nest.stores}
        is_output = not outputs.isdisjoint(kernel_of(unit.nest.sch).buffers)
        if not (self.fits(unit) and self.fits(self.root)) or is_output:
            return False
        exact = self.aligned(unit, exact=True)
        tiled = any(member.tile for member in (*self.units, unit))
        for mapping in [exact] if tiled else [exact, self.aligned(unit, exact=False)]:
            rows = list(itertools.takewhile(mapping.__contains__, self.rows))
            loose = [row for row in rows if row not in exact]
            count = self.root.nest.points(rows) // (_OVERLAPPING_ROWS if loose else 1)
            enough = max(min(self.tasks, self.root.nest.points(self.rows)), self.tasks // 2)
            if rows and count >= enough and len(loose) < 2:
                end = next(at for at, row in enumerate(rows) if row is loose[0]) + 1 if loose else None
                self.rows = rows[:end]
                self.overlapping.update(loose)
                self.units.append(unit)
                self.note(unit, mapping)
                return True
        return False

    def heights(self, row: Var) -> list[int]:
        """Of the register tiles whose rows run along it."""
        tiled = [(unit.tile, unit.summed.block) for unit in self.units if unit.tile and unit.summed]
        return [tile.rows for tile, block in tiled if self.maps[block.token][1].get(row) is tile.m]

    def choose_tile(self) -> None:
        # Only the last of the rows is tiled, so a register tile's own axis must be that one.
        tiled = [row for row in self.rows if self.heights(row)]
        self.rows = [row for row in self.rows if row not in set(tiled)] + tiled[-1:]
        last = self.rows[-1]
        heights = self.heights(last)
        self.tile = _OVERLAPPING_ROWS if last in self.overlapping else 1
        if heights:
            step = math.lcm(*heights)
            wanted = min(max(heights) * _TILES_OF_ROWS, self.root.nest.points(self.rows) // self.tasks)
            self.tile = step * max(min(wanted, self.root.nest.size(last)) // step, 1)
        if self.tile > 1 and not self.overlapping:
            plain = (unit for unit in self.units if unit.summed is None)
            self.row_axes = {unit: self.maps[unit.nest.block.token][1][last] for unit in plain}
