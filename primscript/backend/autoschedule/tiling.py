"""Shaping one unit's loops for threads, caches, registers and vectors."""

import math
from collections.abc import Reversible
from dataclasses import dataclass

from primscript.backend.autoschedule import products
from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.nest import Nest
from primscript.backend.autoschedule.sizes import SYMBOLIC_SIZE, estimate, is_supposed
from primscript.backend.autoschedule.steps import attempt
from primscript.backend.autoschedule.units import Unit
from primscript.backend.targets.cpu import LINE_BYTES, Machine
from primscript.backend.targets.instructions import Instruction
from primscript.ir.analysis.access import Access
from primscript.ir.arith import Analyzer
from primscript.ir.core import E, find
from primscript.ir.schedule import LoopRV, Schedule

Loops = dict[E.Var, LoopRV]

_THREAD_WORK = 120_000  # instructions on single elements: a few microseconds, which waking threads costs
_CHUNK = 8192  # elements of one long row that make a task
_UNROLLED_STEPS = 9  # of a window
_SHARED_TAPS = 3  # of a long filter, which each hold a register
_SERIAL_LANES = 16  # are summed one by one; more are first folded into one vector
_CLASS_SPREAD = 8  # how far below its typical value a size may be
_BAND_TILES = 64  # of a transpose, whose half-written lines then stay cached


@dataclass(frozen=True)
class Tiler:
    sch: Schedule
    machine: Machine
    choices: Choices
    threads: int
    instructions: tuple[Instruction, ...]  # the target's dot products
    beside_products: bool = False  # then sums are a small part of the work, and plainer code will do

    def is_worth_threads(self, work: int) -> bool:
        return self.threads > 1 and work >= _THREAD_WORK

    def lanes(self, nest: Nest) -> int:
        return max(self.machine.vector_bits // 8 // nest.itemsize, 2)

    def extent(self, loop: LoopRV) -> int | None:
        return E.int_value(self.sch.get(loop).extent)

    def size(self, loop: LoopRV) -> int:
        typical = estimate(Analyzer().poly(self.sch.get(loop).extent))
        return typical if typical > 0 else 1 if self.extent(loop) is not None else SYMBOLIC_SIZE

    def share(self, loops: list[LoopRV], work: int) -> None:
        """Hand the leading loops to the threads, as many as make enough tasks."""
        if not self.is_worth_threads(work):
            return
        enough = (n for n in range(1, len(loops)) if self.count(loops[:n]) >= 8 * self.threads)
        count = next(enough, len(loops))
        if any(self.extent(loop) not in (0, 1) for loop in loops[:count]):
            self.sch.parallel(self.sch.fuse(*loops[:count]) if count > 1 else loops[0])

    def count(self, loops: list[LoopRV]) -> int:
        """How many iterations can be relied on: a size that the call does not tell may be just one."""

        def least(loop: LoopRV) -> int:
            is_told = is_supposed(Analyzer().poly(self.sch.get(loop).extent))
            return self.extent(loop) or max(self.size(loop) // _CLASS_SPREAD * is_told, 1)

        return math.prod(map(least, loops))

    def arranged(self, nest: Nest, loops: Loops, *last: E.Var | None) -> list[LoopRV]:
        """The loops of the axes that are not reduced, in the output's order, without the `last` ones."""
        known = {*nest.spatial, *nest.reduce}
        axes = [*(axis for axis in loops if axis not in known), *nest.spatial]
        return [loops[axis] for axis in axes if axis in loops and axis not in set(last)]

    # Elementwise blocks

    def elementwise(self, unit: Unit, loops: Loops) -> None:
        sch, nest, axis = self.sch, unit.nest, unit.vector_axis
        if axis is None or axis not in loops:
            return
        across = self.transposed_axis(nest, loops, axis)
        if across is not None:
            self.transpose(unit, loops, axis, across)
            return
        outer, inner = self.arranged(nest, loops, axis), loops[axis]
        sch.reorder(*outer, inner)
        length, has_choices = nest.size(axis), find(nest.block, E.Select)
        # Short rows that follow each other in memory are one long row.
        for before in reversed([other for other in nest.spatial if other is not axis and other in loops]):
            joined = all(nest.stride(a, before) == nest.stride(a, axis) * length for a in nest.accesses)
            if length >= 8 * self.lanes(nest) or not joined or not self.extent(inner) or has_choices:
                break
            inner, length = sch.fuse(outer.pop(), inner), length * nest.size(before)
        extent = self.extent(inner)
        wants_threads = self.is_worth_threads(unit.work if extent else _THREAD_WORK)
        if wants_threads and self.count(outer) < 4 * self.threads:
            chunk = _CHUNK if extent is None else min(_CHUNK, -(-length // (256 * self.threads)) * 64)
            if (extent is None and not outer) or (length >= 2 * chunk and extent):
                chunks, inner = sch.split(inner, [None, chunk])
                outer.append(chunks)
        guarded = any(axis in guard.vars for load in nest.loads for guard in load.context.guards)
        if guarded and self.size(inner) > 16 * self.lanes(nest):
            # Lowering can then give the strips that are wholly on one side of a border unguarded code.
            inner = sch.split(inner, [None, 4 * self.lanes(nest)])[1]
        sch.vectorize(inner)
        self.share(outer, unit.work if all(map(self.extent, outer)) else max(unit.work, _THREAD_WORK))

    def transposed_axis(self, nest: Nest, loops: Loops, axis: E.Var) -> E.Var | None:
        """The axis along which a load is in order, if it jumps along the vector axis."""
        for load in nest.loads:
            for other in nest.spatial if abs(nest.stride(load, axis)) > 4 else ():
                is_in_order = other in loops and nest.stride(load, other) == 1
                if is_in_order and min(self.size(loops[other]), nest.size(axis)) >= 8:
                    return other
        return None

    def transpose(self, unit: Unit, loops: Loops, axis: E.Var, across: E.Var) -> None:
        """Read a few rows from end to end, and turn small tiles of them in registers into whole lines."""
        sch, nest = self.sch, unit.nest
        line = min(max(LINE_BYTES // nest.itemsize, 8), 16)
        # A task owns a band of the output, so that threads do not share the lines at its tiles' edges.
        tiles = -(-self.size(loops[across]) // 8)
        count = -(-tiles // (_BAND_TILES * self.threads)) * self.threads
        bands, rows, row = sch.split(loops[across], [None, -(-tiles // count), 8])
        width = self.choices.pick(f"{nest.name}.tile", line, (8, 16, 32))
        columns, column = sch.split(loops[axis], [None, width])
        outer = [*self.arranged(nest, loops, axis, across), bands]
        sch.reorder(*outer, columns, rows, row, column)
        sch.vectorize(column)
        load = next(x for x in nest.loads if nest.stride(x, across) == 1 and abs(nest.stride(x, axis)) > 4)
        alone = all(other.polys == load.polys for other in nest.loads if other.buffer is load.buffer)
        if alone and not load.context.guards and self.extent(bands) and self.extent(columns):
            with attempt(sch):
                copy = sch.cache_read(nest.handle, load.buffer, "local", [nest.handle])
                sch.compute_at(copy, rows)
                *lines, lane = sch.get_loops(copy)[len(sch.get_loops(nest.handle)) - 2 :]
                sch.vectorize(lane)
                for loop in (*lines[-1:], row) if nest.operations <= _UNROLLED_STEPS else lines[-1:]:
                    sch.unroll(loop)
        self.share(outer, 4 * unit.work)

    # Reductions

    def jammed_axis(self, nest: Nest, loops: Loops, vector: E.Var | None) -> E.Var | None:
        """A spatial axis whose neighbouring values share loads, so that a few are best done together."""
        shared: dict[E.Var, int] = {}
        for load in nest.loads:
            size = estimate(nest.known.poly(load.buffer.size))
            for axis in nest.spatial if vector is not None and nest.stride(load, vector) else ():
                window = self.overlaps(nest, load, axis)
                if axis in loops and axis is not vector and (window or not nest.stride(load, axis)):
                    shared[axis] = max(shared.get(axis, 0), size)
        return max(shared, key=shared.__getitem__, default=None)

    def overlaps(self, nest: Nest, load: Access, axis: E.Var) -> bool:
        """Whether the windows that neighbouring values of the axis reduce over have elements in common."""
        steps = ((index.stride(axis), index.vars & set(nest.reduce)) for index in load.polys or ())
        return any(step is not None and 0 < abs(estimate(step)) < nest.points(taps) for step, taps in steps)

    def jammed_axes(self, nest: Nest, loops: Loops, vector: E.Var) -> dict[E.Var, int]:
        """How many neighbouring results to sum together along each axis. A contraction has two such axes."""
        first = self.jammed_axis(nest, loops, vector)
        others = [f.own[-1] for f in products.factors_of(nest) if f.own and first not in set(f.own)]
        if first is None or len(others) != 1 or others[0] not in loops:
            return {} if first is None else {first: 4}
        # Each sum takes a register, and so does each vector of one operand.
        rows = -(-nest.size(first) // -(-nest.size(first) // 4))
        spare = 1 if nest.fixed_size(vector) else 4  # a masked tail takes more
        return {others[0]: min((self.machine.vector_registers - spare) // (rows + 1), 4), first: 4}

    def jam(self, loop: LoopRV, name: str, most: int) -> tuple[LoopRV, LoopRV, int]:
        """Split off a few iterations, as evenly as they go, and say how many."""
        size = self.size(loop)
        count = self.choices.pick(f"{name}.jam", -(-size // -(-size // most)), (1, 2, 4))
        outer, inner = self.sch.split(loop, [None, count])
        return outer, inner, count

    def row_reduction(self, unit: Unit, loops: Loops) -> None:
        """Sum along the vectors, into several at once, and then across their lanes."""
        sch, nest, axis = self.sch, unit.nest, unit.vector_axis
        lanes = self.lanes(nest)
        # Lanes would change which of two equal candidates a reduction such as argmax keeps.
        regroups = nest.may_regroup and len(nest.stores) == 1
        if axis is None or axis not in set(nest.reduce) or not regroups or not self.fills(nest, axis):
            self.share(self.arranged(nest, loops), unit.work)
            return
        # Short rows that come from memory stream best one after another, as the prefetcher expects.
        streams = nest.size(axis) < 256 and nest.bytes_of() > self.machine.caches[2]
        jammed = {} if streams else self.jammed_axes(nest, loops, axis)
        outer, count = self.arranged(nest, loops, *jammed), 1
        rows: list[LoopRV] = []
        for at, (other, most) in enumerate(jammed.items(), 1 - len(jammed)):
            strips, row, height = self.jam(loops[other], nest.name + ".outer" * -at, most)
            outer, rows, count = [*outer, strips], [*rows, row], count * height
        sch.reorder(*outer, *rows, *(loops[other] for other in nest.reduce if other is not axis), loops[axis])
        most = 2 if self.beside_products else 8
        vectors = next((n for n in (4, 2) if nest.size(axis) >= 4 * n * lanes and n * count <= most), 1)
        vectors = self.choices.pick(f"{nest.name}.accumulators", vectors, (1, 2, 4, 8))
        rest = self.spread(loops[axis], vectors * lanes, outer, jammed)
        if vectors > 1 and vectors * lanes > _SERIAL_LANES:
            rest = self.spread(rest, lanes, outer, ())
        sch.unroll(rest)
        self.share(outer, unit.work)

    def fills(self, nest: Nest, axis: E.Var) -> bool:
        """Whether a reduction is long enough for vectors to repay the sum across their lanes."""
        size, lanes = nest.size(axis), self.lanes(nest)
        return size >= 2 * lanes or (size >= lanes and nest.points(nest.reduce) >= 4 * lanes)

    def partial_sums(self, lanes: LoopRV, outer: list[LoopRV]) -> Nest:
        """A block with a sum for each iteration of `lanes`, inside the `outer` loops."""
        partial = Nest(self.sch, self.sch.rfactor(lanes, -1))
        if outer and not any(loop.key is outer[-1].key for loop in self.sch.get_loops(partial.handle)):
            self.sch.compute_at(partial.handle, outer[-1], preserve_unit_loops=True)
        return partial

    def spread(self, loop: LoopRV, width: int, outer: list[LoopRV], jammed: Reversible[E.Var]) -> LoopRV:
        """Sum into `width` lanes first. Returns the loop that is left, which runs over them."""
        sch, steps = self.sch, self.extent(loop)
        rest = sch.split(loop, [None, width])[1]
        partial = self.partial_sums(rest, outer)
        loops = partial.loops()
        lane = loops[partial.block.axes[0].var]
        summed = [loops[axis] for axis in partial.reduce]
        rows = [loops[own] for other in reversed(jammed) for own in partial.spatial if own.name == other.name]
        sch.reorder(*summed, *rows, lane)
        sch.vectorize(lane)
        for short in [*rows, *(summed[-1:] if steps is not None and steps <= 4 * width else ())]:
            sch.unroll(short)
        return rest

    def window(self, unit: Unit, loops: Loops) -> None:
        """Sum across the vectors, with a strip of the output as the accumulators."""
        sch, nest, summed, axis = self.sch, unit.nest, unit.summed, unit.vector_axis
        assert summed is not None and axis is not None
        own = {theirs: ours for ours, theirs in unit.axes.items()}
        # Far-apart rows stream best when each is read whole, into accumulators that stay in the first cache.
        slides = any(self.overlaps(summed, load, own[axis]) for load in summed.loads)
        lanes = self.lanes(summed)
        is_long = summed.points(summed.reduce) > 32 and nest.size(axis) > 16 * lanes
        streams = is_long and self.streams_rows(summed) and not slides
        jammed = self.jammed_axis(summed, {own[a]: loop for a, loop in loops.items() if a in own}, own[axis])
        outer, rows, count = self.arranged(nest, loops, axis, unit.axes.get(jammed)), [], 1  # type: ignore[arg-type]
        if jammed is not None:
            strips, row, count = self.jam(loops[unit.axes[jammed]], nest.name, 8 if streams else 2)
            outer, rows = [*outer, strips], [row]
        strip, lane = sch.split(loops[axis], [None, self.strip_width(unit, streams, count)])
        sch.reorder(*outer, strip, *rows, lane)
        sch.vectorize(lane)
        inner = self.attach(summed, strip)
        steps, lane = [inner[ours] for ours in summed.reduce], inner[own[axis]]
        together = [] if jammed is None else [inner[jammed]]
        if streams:
            steps[-1], few = sch.split(steps[-1], [None, 4])
            sch.reorder(*steps, lane, *together, few)
            unrolled = [*together, few]
        elif slides and summed.may_regroup and self.size(steps[-1]) >= _SHARED_TAPS * lanes:
            # Taps a whole vector apart read the same vectors, each for the next accumulator.
            steps[-1], few, phase = sch.split(steps[-1], [None, _SHARED_TAPS, lanes])
            sch.reorder(*steps, phase, few, *together, lane)
            unrolled = [*rows, few, *together]
        else:
            sch.reorder(*steps, *together, lane)
            self.unroll_window(steps)
            unrolled = [*rows, *together]
        for loop in unrolled:
            sch.unroll(loop)
        sch.vectorize(lane)
        products.lay_out_lanes(summed, own[axis])
        self.share([*outer, strip], unit.work)

    def strip_width(self, unit: Unit, streams: bool, rows: int) -> int:
        """As many columns as the registers, or else the first cache, can accumulate."""
        nest, axis, summed = unit.nest, unit.vector_axis, unit.summed
        assert summed is not None and axis is not None and summed.vector_axis is not None
        lanes, length = self.lanes(summed), nest.size(axis)
        most = self.machine.caches[0] // 2 // summed.itemsize if streams else min(8 * lanes, 128)
        if any(abs(summed.stride(load, summed.vector_axis)) > 4 for load in summed.loads):
            most = 2 * lanes  # lanes are loaded one by one, which more accumulators would not hide
        most = max(most // rows // lanes, 1) * lanes
        strips = -(-length // most)
        if streams and nest.points() // length // rows < self.threads:
            strips += -strips % self.threads
        width = length if strips == 1 else -(-length // (strips * lanes)) * lanes
        if not nest.fixed_size(axis):
            width = min(most, 512 if streams else (8 if length >= 32 * lanes else 4) * lanes)
        return self.choices.pick(f"{nest.name}.width", width, (n * lanes for n in (2, 4, 8)))

    def attach(self, summed: Nest, loop: LoopRV) -> Loops:
        self.sch.compute_at(summed.handle, loop, preserve_unit_loops=True)
        return summed.loops()

    def unroll_window(self, steps: list[LoopRV], most: int = _UNROLLED_STEPS) -> None:
        for at in reversed(range(len(steps))):
            if math.prod(self.extent(step) or most + 1 for step in steps[at:]) <= most:
                self.sch.unroll(steps[at])

    def streams_rows(self, nest: Nest) -> bool:
        """Whether each step of a reduction across the vectors reads a new row of some array."""
        axis = nest.vector_axis
        moving = (load for load in nest.loads if axis is not None and nest.stride(load, axis))
        return any(abs(nest.stride(load, step)) > 1 for load in moving for step in nest.reduce)
