"""Sums along rows of narrow or packed operands, as in a quantised matrix-vector product.

Each lane takes a group of neighbouring terms: as many as a dot-product instruction adds, times as many as
share a byte. Lowering turns the group into those instructions, and into whole-vector shifts and masks.

for k in range(K):                for outer, lane, inner in T.grid(K // 64, 8, 8):     # lane is vectorised
    s += X[k] * nibble(k)    ->       partial[lane] += X[...] * nibble(outer * 64 + lane * 8 + inner)
"""

import itertools
import math
from typing import NamedTuple

from primscript.backend.autoschedule import notes
from primscript.backend.autoschedule.nest import Nest
from primscript.backend.autoschedule.tiling import Loops, Tiler
from primscript.backend.autoschedule.units import Unit
from primscript.backend.targets.dot_terms import dot_terms
from primscript.backend.targets.instructions import Instruction
from primscript.ir.analysis.access import Access
from primscript.ir.arith import Poly
from primscript.ir.core import E, find
from primscript.ir.schedule import LoopRV

_ROWS = 4  # that share each load of the other operand
_SHORT_SUM = 64  # terms: up to this, each lane takes a whole sum
_WORD_FIELDS = 8  # from this many values to an element, a broadcast of it fills a vector
_UNROLLED = 4  # vectors that share one scale


class Layout(NamedTuple):
    """The summed axis as the digits (outer, unrolled, lanes, group)."""

    axis: E.Var
    unrolled: int
    lanes: int
    group: int
    row: Instruction | None


def layout_of(tiler: Tiler, nest: Nest) -> Layout | None:
    """For a sum along the rows of its largest operand, if that is packed or has an instruction."""
    found = nest.reduction if nest.is_regular and nest.reduce else None
    integers = [load for load in nest.loads if load.buffer.dtype.is_int]
    if found is None or len(found.places) > 1 or not isinstance(found.results[0], E.Add) or not integers:
        return None
    large = max(integers, key=lambda load: _rank(nest, load))
    along = [axis for axis in nest.reduce if 0 < _distance(nest, large, axis) <= _SHORT_SUM]
    if not along or any(nest.stride(large, axis) == 1 for axis in nest.spatial):
        return None
    axis = max(along, key=nest.size)
    layout = _for_instructions(tiler, nest, large, axis) or _for_unpacking(tiler, nest, large, axis)
    is_long = layout is not None and nest.size(axis) >= layout.lanes * layout.group
    return layout if is_long or (layout is not None and is_short(nest, layout)) else None


def _rank(nest: Nest, load: Access) -> tuple[int, bool]:
    """The weights are the operand with the most axes, and of equals the packed one."""
    divisors = (divisor for axis in nest.reduce for divisor in _divisors([load], axis))
    return nest.points(nest.axes_in(load.indices)), any(d <= 2 * _WORD_FIELDS for d in divisors)


def _for_instructions(tiler: Tiler, nest: Nest, large: Access, axis: E.Var) -> Layout | None:
    found, itemsize = nest.reduction, large.buffer.dtype.itemsize
    assert found is not None
    (term,), packed = found.values, min(_divisors([large], axis), default=1)
    if isinstance(term, E.Select) and not find(term.condition, E.BufferLoad):  # the guard of a ragged part
        term = term.true_value
    products = dot_terms(term, nest.reduce, tiler.instructions)
    if not products or not 1 / 8 <= itemsize / packed <= 2:
        return None
    row = max((product.match.row for product in products), key=lambda row: row.k)
    return Layout(axis, 1, row.n, max(row.k * packed // itemsize, row.k), row)


def _for_unpacking(tiler: Tiler, nest: Nest, large: Access, axis: E.Var) -> Layout | None:
    """No vector may straddle a place where a quotient of the axis changes, unless a group ends there."""
    if not (divisors := _divisors(nest.loads, axis)):
        return None
    packed = min(_divisors([large], axis), default=1)
    group = packed if packed < _WORD_FIELDS else 1
    lanes = math.gcd(tiler.machine.vector_bits // 32, *(d // group for d in divisors if d > group))
    unrolled = math.gcd(max(divisors) // (group * lanes) or 1, _UNROLLED)
    return Layout(axis, unrolled, lanes, group, None) if lanes >= 4 else None


def _distance(nest: Nest, load: Access, axis: E.Var) -> int:
    """How many elements the load moves over the first `_SHORT_SUM` values of the axis."""
    known, strides = nest.known, load.buffer.element_strides()
    offset = sum((i * known.poly(s) for i, s in zip(load.polys or (), strides, strict=True)), Poly.of(0))
    first, last = (known.substitute(offset, {axis: Poly.of(at)}) for at in (0, _SHORT_SUM))
    return (last - first).constant or 0


def _divisors(loads: list[Access], axis: E.Var) -> set[int]:
    atoms = (atom for load in loads for index in load.polys or () for atom in index.atoms)
    return {atom.b.offset for atom in atoms if atom.op == "div" and axis in atom.vars and atom.b.constant}


def schedule_narrow_sum(tiler: Tiler, unit: Unit, loops: Loops) -> bool:
    nest, layout = unit.nest, layout_of(tiler, unit.nest)
    if layout is None:
        return False
    if is_short(nest, layout) and nest.spatial[-1] in loops:
        _sum_in_each_lane(tiler, unit, loops, layout)
    else:
        _sum_across_lanes(tiler, unit, loops, layout)
    if layout.row is None:
        notes.chose(nest.block, f"unpacks {layout.lanes * layout.group} values at a time")
    else:
        notes.chose(nest.block, f"sums with the dot-product instruction {layout.row.intrinsic}")
    return True


def is_short(nest: Nest, layout: Layout) -> bool:
    """Whether the sums are those of blocks, with enough of them side by side to fill a vector."""
    count = math.prod(nest.fixed_size(axis) or 0 for axis in nest.reduce)
    is_whole = layout.row is not None and count <= _SHORT_SUM and nest.size(layout.axis) % 8 == 0
    return is_whole and count > 0 and any(nest.size(axis) >= layout.lanes for axis in nest.spatial[-1:])


def _jam_rows(tiler: Tiler, nest: Nest, loops: Loops, axis: E.Var) -> tuple[list[LoopRV], list[LoopRV]]:
    """The loops of the other spatial axes, and then perhaps one over a few rows that share loads."""
    jammed = tiler.jammed_axis(nest, {a: loop for a, loop in loops.items() if tiler.size(loop) > 1}, axis)
    outer = tiler.arranged(nest, loops, axis, jammed)
    if jammed is None:
        return outer, []
    strips, row, _ = tiler.jam(loops[jammed], nest.name, _ROWS)
    return [*outer, strips], [row]


def _sum_in_each_lane(tiler: Tiler, unit: Unit, loops: Loops, layout: Layout) -> None:
    sch, nest, axis = tiler.sch, unit.nest, unit.nest.spatial[-1]
    outer, rows = _jam_rows(tiler, nest, loops, axis)
    strip, lane = sch.split(loops[axis], [None, layout.lanes])
    sch.reorder(*outer, strip, *rows, lane, *(loops[summed] for summed in nest.reduce))
    sch.vectorize(lane)
    for row in rows:
        sch.unroll(row)
    tiler.share([*outer, strip], unit.work)


def _sum_across_lanes(tiler: Tiler, unit: Unit, loops: Loops, layout: Layout) -> None:
    sch, nest, axis = tiler.sch, unit.nest, layout.axis
    outer, rows = _jam_rows(tiler, nest, loops, axis)
    sch.reorder(*outer, *rows, *(loops[other] for other in nest.reduce if other is not axis), loops[axis])
    depth = [loop.key for loop in sch.get_loops(nest.handle)].index(loops[axis].key)
    depth -= len(rows) + len(nest.reduce) - 1  # of the loops that stay around the partial sums
    digits = [layout.unrolled, layout.lanes, layout.group]
    if not rows and layout.unrolled == 1 and layout.row and nest.size(axis) >= 16 * math.prod(digits):
        digits[1] *= _ROWS  # with no rows to interleave, several registers hide the instruction's latency
    whole_steps = sch.get(loops[axis]).extent // math.prod(digits)
    rest = sch.split(loops[axis], [None, *digits])[2]
    before = itertools.takewhile(lambda other: other.var is not axis, nest.block.axes)
    at = sum(other.kind == "reduce" for other in before)
    _vectorize_partial_sums(tiler.partial_sums(rest, outer), depth, at, whole_steps)
    sch.unroll(rest if digits[1] == layout.lanes else tiler.spread(rest, layout.lanes, outer, ()))
    tiler.share(outer, unit.work)


def _vectorize_partial_sums(partial: Nest, depth: int, at: int, whole_steps: E.PrimExpr) -> None:
    """The block is under `depth` shared loops, and its digits start `at` a position among the summed axes.

    A ragged last step gets a scalar loop of its own, which leaves the others their sums in registers.
    """
    sch, loops = partial.sch, partial.loops()
    lane, summed = partial.block.axes[0], [axis.var for axis in partial.block.axes_of("reduce")]
    step, unrolled, group = (loops[digit] for digit in summed[at : at + 3])
    steps = [*(loops[axis] for axis in summed[:at] + summed[at + 3 :] if axis in loops), step]
    taken = {loop.key for loop in (*sch.get_loops(partial.handle)[:depth], loops[lane.var])}
    rows = [loops[axis] for axis in partial.spatial if loops[axis].key not in taken]
    sch.reorder(*steps, unrolled, *rows, loops[lane.var], group)
    inner = [unrolled, *rows, loops[lane.var]]
    if not partial.known.equal(whole_steps, sch.get(steps[-1]).extent):
        sch.vectorize(sch.get_loops(sch.decompose_reduction(partial.handle, steps[0]))[-1])
        whole, _ = sch.loop_partition(steps[-1], [whole_steps, None])
        inner = sch.get_loops(*sch.get_child_blocks(whole))[-len(inner) - 1 : -1]
    sch.vectorize(inner[-1])
    for loop in inner[:-1]:
        sch.unroll(loop)
