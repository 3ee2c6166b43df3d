"""The register tile of a contraction on a CPU.

One operand is read as whole vectors, from a packed copy unless it is used too few times to repay one.
The other is read where it lies, one element to a broadcast.
A tile of the output stays in registers for the whole sum.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from primscript.backend.autoschedule import notes
from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.nest import Nest
from primscript.backend.targets.cpu import LINE_BYTES, Machine
from primscript.backend.targets.instructions import Instruction, match
from primscript.ir.analysis.access import Access
from primscript.ir.arith.ranges import fits, value_range
from primscript.ir.core import E, walk
from primscript.ir.core.dtype import dtype_of
from primscript.ir.schedule import BlockRV, Schedule

_LEAST_REUSE = 3  # with fewer rows than this, packing costs more than it saves
_MOST_ROWS = 8  # rows a power of two apart share a cache set, which has about this many ways
_IN_FLIGHT = 8  # independent sums that keep two multiply-add units busy
_LOAD_CYCLES = 0.75  # two loads start in a cycle, unless they fall in one bank, as aligned rows do
_ACROSS_LANES = 12  # cycles to sum one vector
_UNPACKED = 1.12  # how much slower the sum is over vectors that are neither aligned nor in order
_UNCACHED = 6  # how much slower a copy is when it leaves the second cache
_LONG_ROW_BYTES = 1024  # which the hardware prefetches well, and of which a ragged tile wastes little
_TUNED_TILES = 6


class Dot(NamedTuple):
    """`row.k` neighbours along the summed `axis` lie together in the copies, which have these dtypes."""

    row: Instruction
    axis: E.Var
    dtypes: tuple[str, ...]


@dataclass(frozen=True)
class Tile:
    """`rows` by `width` outputs, along the axes `m` and `n`. Factor `wide` is the one that has `n`."""

    wide: int
    m: E.Var
    n: E.Var
    rows: int
    width: int
    packs: bool
    is_in_order: bool  # whether that factor lies along `n`
    dot: Dot | None = None

    def name(self, nest: Nest) -> str:
        """As a tuning record stores it, with the positions of its axes."""
        positions = {axis: at for at, axis in enumerate(nest.extents)}
        how = "packed" if self.packs else "in place"
        return f"{self.rows}x{self.width} on axes {positions[self.m]},{positions[self.n]} {how}"


class Factor(NamedTuple):
    """The operands on one side of a contraction."""

    numbers: range  # as `stage_factor` counts them
    loads: list[Access]
    axes: list[E.Var]  # that they depend on
    own: list[E.Var]  # the spatial ones that the other side does not depend on
    is_plain: bool  # each is just a load, at evenly spaced places

    @property
    def is_window(self) -> bool:
        """Whether neighbouring outputs read some of the same elements, so that packing would repeat them."""
        return self.is_plain and any(len(index.vars) > 1 for load in self.loads for index in load.polys or ())

    def stage(self, nest: Nest, dtype: str = "") -> list[BlockRV]:
        return [nest.sch.stage_factor(nest.handle, number, True, dtype) for number in self.numbers]


def factors_of(nest: Nest) -> list[Factor]:
    """The two sides of a contraction, or else none."""
    factors: list[Factor] = []
    for operands, own in nest.contraction.sides if nest.contraction and nest.reduce else ():
        first, loads = factors[0].numbers.stop if factors else 0, nest.loads_in(operands)
        even = not any(index.height or index.volatile for load in loads for index in load.polys or ())
        is_plain = even and all(isinstance(operand, E.BufferLoad) for operand in operands)
        own = [axis for axis in nest.spatial if axis in set(own)]
        numbers = range(first, first + len(operands))
        factors.append(Factor(numbers, loads, nest.axes_in(operands), own, is_plain))
    return factors


def is_contraction(nest: Nest) -> bool:
    return min((nest.points(factor.own) for factor in factors_of(nest)), default=0) >= _LEAST_REUSE


def join_rows(nest: Nest) -> bool:
    """Make one axis of short rows that follow each other in memory, as in a 1 x 1 convolution."""
    *_, outer, inner = nest.spatial
    length = nest.fixed_size(inner)
    if not length or not nest.fixed_size(outer) or length * nest.itemsize >= _LONG_ROW_BYTES:
        return False
    strides = {(nest.stride(access, outer), nest.stride(access, inner)) for access in nest.accesses}
    if not strides <= {(0, 0), (length, 1)} or any(load.context.guards for load in nest.loads):
        return False
    nest.sch._fuse_axes(nest.handle, outer, inner)
    nest.sch.reindex(nest.handle, ("write", 0))
    return True


def _dot_for(nest: Nest, rows: tuple[Instruction, ...]) -> Dot | None:
    """The instruction for a 32-bit sum of the product of two operands that fit in 16 bits."""
    assert nest.contraction is not None and nest.reduction is not None
    term, operands = nest.contraction.term, nest.contraction.operands
    between = set(walk(term, lambda part: part not in set(operands))).difference(operands)
    is_product = all(isinstance(part, E.Mul | E.Cast) and part.dtype.is_int for part in between)
    is_sum = isinstance(nest.reduction.results[0], E.Add) and term.dtype.is_int and term.dtype.bits == 32
    if not (is_sum and is_product and len(operands) == 2 and all(x.dtype.is_int for x in operands)):
        return None
    values = map(value_range, operands)
    dtypes = [next((d for d in ("int8", "uint8", "int16") if fits(own, d)), "int32") for own in values]
    ranges = [dtype_of(dtype).int_range for dtype in dtypes]
    # An offset takes a correction of every accumulator at every step, so a shallower row does better.
    direct = [row for row in rows if (own := match([row], *ranges)) and not any(own.offsets)]
    found = match(direct or rows, *ranges)
    axis = max(reversed(nest.reduce), key=nest.size)
    is_shared = all(axis in set(nest.axes_in(x)) for x in operands)
    if found is None or not is_shared or nest.size(axis) < 2 * found.row.k:
        return None
    return Dot(found.row, axis, tuple(dtypes) if any(found.offsets) else found.dtypes)


def choose_tile(nest: Nest, machine: Machine, choices: Choices, rows: tuple[Instruction, ...]) -> Tile | None:
    costs = _Costs(nest, machine, _dot_for(nest, rows))
    ranked = sorted(costs.tiles(), key=costs.cycles)
    if not ranked or costs.cycles(ranked[0]) > costs.dot_products():
        notes.refused(nest.block, "no register tile: at these sizes, vectors along the reduction are faster")
        return None
    # A single strip of rows reads each element of the other operand once, so a large one is best streamed.
    small, large = sorted(costs.pair, key=lambda factor: nest.points(factor.own))
    streams = nest.points(small.own) <= _MOST_ROWS and nest.bytes_of(large.axes) > machine.caches[1]
    is_one_panel = nest.points(large.own) <= ranked[0].width
    if streams and not is_one_panel and (ranked[0].packs or not large.is_window):
        notes.refused(nest.block, f"no register tile: {nest.label(*small.own)} is too short to repay packing")
        return None
    named = {tile.name(nest): tile for tile in ranked}
    # Tuning tries the best few, but a recorded tile holds wherever it is still possible.
    key = f"{nest.name}.registers"
    options = [*list(named)[:_TUNED_TILES], *named.keys() & {choices.values.get(key)}]
    return named[choices.pick(key, options[0], options)]


class _Costs:
    """The tiles that the registers can hold, and about how long each would take."""

    def __init__(self, nest: Nest, machine: Machine, dot: Dot | None) -> None:
        self.nest, self.pair, self.machine, self.dot = nest, factors_of(nest), machine, dot
        self.lanes = machine.vector_bits // 8 // max(nest.stores[0].buffer.dtype.itemsize, 4)

    def tiles(self) -> Iterator[Tile]:
        for wide in (1, 0):
            for n, m in itertools.product(self.pair[wide].own, reversed(self.pair[1 - wide].own)):
                ways = (True, False) if not self.dot and self.is_near(self.pair[wide], n) else (True,)
                in_order = all(abs(self.nest.stride(load, n)) <= 1 for load in self.pair[wide].loads)
                for packs, vectors in itertools.product(ways, (2, 3, 4, 1)):
                    spare = vectors * len(self.pair[wide].numbers) + len(self.pair[1 - wide].numbers)
                    # For the products or their correction, or for a part of a longer term.
                    spare += bool(self.dot) or sum(len(factor.numbers) for factor in self.pair) > 2
                    spare += self.pair[1 - wide].is_window  # LLVM carries a broadcast from step to step
                    most = min((self.machine.vector_registers - spare) // vectors, _MOST_ROWS)
                    most = min(most, self.nest.size(m))
                    for rows in range(most, most // 2, -1):
                        yield Tile(wide, m, n, rows, vectors * self.lanes, packs, in_order, self.dot)

    def is_near(self, factor: Factor, n: E.Var) -> bool:
        """Whether a panel of the factor is whole vectors as it lies, and would stay in the second cache."""
        nest = self.nest
        if not factor.is_plain or len(factor.loads) > 1 or not nest.fixed_size(n):
            return False
        if nest.stride(load := factor.loads[0], n) != 1:
            return False
        if not factor.is_window and nest.bytes_of([n, *nest.reduce]) > self.machine.caches[2] // 2:
            return False  # the sum would wait for memory at each step
        far = [axis for axis in nest.reduce if abs(nest.stride(load, axis)) > self.lanes]
        step = abs(nest.stride(load, max(far, key=nest.size))) * load.buffer.dtype.itemsize if far else 1
        # Rows a multiple of a large power of two apart can use only some of the cache's sets.
        return nest.points(far) * max(step & -step, 4 * LINE_BYTES) <= self.machine.caches[1]

    def cycles(self, tile: Tile) -> float:
        nest, vectors = self.nest, tile.width // self.lanes
        panels, rest = divmod(nest.size(tile.n), tile.width)
        # A packed operand is padded. Otherwise the last panel takes ever narrower vectors.
        last = vectors if rest and tile.packs else rest // self.lanes + (rest % self.lanes).bit_count()
        others = nest.points(axis for axis in nest.spatial if axis is not tile.m and axis is not tile.n)
        computing = others * (panels * self.panel(tile, vectors) + self.panel(tile, last))
        wide, narrow = self.pair[tile.wide], self.pair[1 - tile.wide]
        if wide.is_window and nest.fixed_size(tile.n) is None:
            computing *= 1.25  # an image's rows are usually shorter than the estimate, and so more ragged
        staging = self.copy(narrow, nest.reduce) if _needs_staging(nest, narrow, self.dot) else 0
        if nest.bytes_of(narrow.axes) > self.machine.caches[1]:
            staging *= _UNCACHED  # it is staged whole, whereas panels are packed a few at a time
        return staging + (computing + self.copy(wide, [tile.n]) if tile.packs else computing * _UNPACKED)

    def dot_products(self) -> float:
        """About how long it takes with no tile. Each output then ends with a sum across lanes."""
        nest, plain = self.nest, self.nest.points() * 0.5
        if self.dot or len(nest.reduce) > 1 or any(nest.stride(x, nest.reduce[0]) != 1 for x in nest.loads):
            return plain
        return min(nest.points() * 0.7 / self.lanes + nest.points(nest.spatial) * _ACROSS_LANES, plain)

    def panel(self, tile: Tile, vectors: int) -> float:
        def step(rows: int) -> float:
            busiest = max(rows * vectors / 2, _IN_FLIGHT / 2, (rows + vectors) * _LOAD_CYCLES)
            return busiest + (rows + 2 * vectors) / 12 if rows * vectors else 0

        nest = self.nest
        whole, ragged = divmod(nest.size(tile.m), tile.rows)
        along_n, along_m = (nest.stride(nest.stores[0], axis) == 1 for axis in (tile.n, tile.m))
        storing = nest.size(tile.m) * vectors * (2 if along_n else (2 if along_m else 6) * self.lanes)
        steps = nest.points(nest.reduce) / (self.dot.row.k if self.dot else 1)
        return steps * (whole * step(tile.rows) + step(ragged)) + storing

    def copy(self, factor: Factor, along: list[E.Var]) -> float:
        """To lay a factor out with one of the axes `along` last."""
        smooth = any(all(abs(self.nest.stride(load, axis)) <= 1 for load in factor.loads) for axis in along)
        elements = self.nest.points(factor.axes)
        if smooth:
            return elements * 0.5
        # Gathering from far outside the second cache waits for memory.
        return elements * (1.2 if elements * self.nest.itemsize <= 8 * self.machine.caches[1] else 2.4)


def turn_small_factor(nest: Nest) -> bool:
    """For dot products: if only the larger factor lies along the sum, copy the other so that it does too."""
    pair = factors_of(nest)
    for small, large in zip(pair, reversed(pair), strict=True):
        if small.is_plain and large.is_plain and nest.points(large.own) >= 8 * nest.points(small.own):
            own, other = (nest.stride(factor.loads[0], nest.reduce[-1]) for factor in (small, large))
            if other == 1 and own > 1 and nest.size(nest.reduce[-1]) >= 32:
                return bool(small.stage(nest))
    return False


def prepare(nest: Nest, tile: Tile) -> list[BlockRV]:
    """Give the contraction packed operands, padded to whole tiles. Returns the blocks that pack."""
    sch, pair = nest.sch, factors_of(nest)
    dtypes, multiples = tile.dot.dtypes if tile.dot else ("", ""), {tile.n: tile.width}
    copies = []
    if tile.dot:
        multiples[tile.dot.axis] = tile.dot.row.k
    if _needs_staging(nest, pair[1 - tile.wide], tile.dot):
        copies = pair[1 - tile.wide].stage(nest, dtypes[1 - tile.wide])
    packs = pair[tile.wide].stage(nest, dtypes[tile.wide]) if tile.packs else []
    if packs and any((nest.fixed_size(axis) or 1) % multiple for axis, multiple in multiples.items()):
        sch.pad_einsum(nest.handle, [multiples.get(axis, 1) for axis in nest.extents])
        copies, packs = ([_with_padding(nest, copy) for copy in side] for side in (copies, packs))
    if tile.dot and copies:
        (copy,), loads = copies, Nest(sch, nest.handle).loads
        load = next(load for load in loads if load.buffer is sch.get(copy).update.buffer)
        _move_last(sch, copy, load, tile.dot.axis)
    return packs


def _with_padding(nest: Nest, copy: BlockRV) -> BlockRV:
    """The one block that does the work of a copy and of the block that pads it, if there is one."""
    (reader,) = nest.sch.get_consumers(copy)
    if reader.key is nest.handle.key:
        return copy
    nest.sch.compute_inline(copy)
    return reader


def _needs_staging(nest: Nest, factor: Factor, dot: Dot | None) -> bool:
    """Whether the broadcast operand is worth computing first: it takes work, or lies across the sum."""
    if dot:  # a copy of a window would be many times its size
        is_whole = (nest.fixed_size(dot.axis) or 1) % dot.row.k == 0
        return not (factor.is_window and is_whole and nest.stride(factor.loads[0], dot.axis) == 1)
    across = any(min(abs(nest.stride(load, axis)) for axis in nest.reduce) > 16 for load in factor.loads)
    return not factor.is_plain or (across and nest.points(nest.reduce) > 64)


def lay_out_lanes(summed: Nest, lanes: E.Var) -> None:
    """Store a reduction's accumulators with the vector axis last, so that they can be registers."""
    _move_last(summed.sch, summed.handle, summed.stores[0], lanes)


def _move_last(sch: Schedule, writer: BlockRV, access: Access, axis: E.Var) -> None:
    indices = access.polys or []
    at = next(at for at, index in enumerate(indices) if axis in index.vars)
    if at != len(indices) - 1:
        sch.transform_layout(writer, ("write", 0), lambda *i: (*i[:at], *i[at + 1 :], i[at]))
