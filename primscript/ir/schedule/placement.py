"""Moving a block under another's loop, to compute just the part that one iteration needs or makes."""

import itertools
from collections.abc import Sequence
from typing import Any

from primscript.ir.analysis.access import Access, Box, Footprint, footprint, hull
from primscript.ir.analysis.aliasing import determined_loops
from primscript.ir.analysis.coverage import covers, first_unwritten
from primscript.ir.analysis.dependence import carried
from primscript.ir.analysis.reduction import reduction_of
from primscript.ir.analysis.symbols import defined, loaded, shares, symbols
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.invert import guess
from primscript.ir.arith.poly import leaf
from primscript.ir.arith.region import Extent, extent_of, join, sweep, with_ranges
from primscript.ir.core import Buffer, E, S, ops, replace
from primscript.ir.core.dtype import INT64
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import ScheduleError
from primscript.ir.passes.lower_init import loop_variables, visits_once, why_init_must_stay
from primscript.ir.schedule.dataflow import Dataflow, covers_axes, require_pure, uses, why_impure
from primscript.ir.schedule.legality import still_concurrent
from primscript.ir.schedule.site import Kernel, Site, common_site, insert, only_loops, position

Spans = dict[E.Var, Extent]
Sites = Sequence[Site[S.Stmt]]


def compute_at(block: Site[S.Block], loop: Site[S.For], keep_unit_loops: bool, index: int) -> Kernel:
    flow = _checked_flow(block, loop)
    require_pure(block)
    outputs = uses(block.stmt).writes
    consumers = _only_consumers(flow, block, loop)
    if not covers_axes(block, [axis for axis in block.stmt.axes if axis.kind == "reduce"]):
        raise ScheduleError(f"the loops of {block} do not run over its whole reduction")
    require_inputs_stay(flow, block, loop)
    needed: Spans = {}
    inside = _footprint_of_whole_tiles(loop) if keep_unit_loops else loop.children[0].footprint
    for buffer in outputs:
        if reads := inside.by_buffer.get(buffer):
            box = hull(loop.inside, (access.box(_sharing_threads(loop, buffer)) for access in reads))
            spans = _axis_spans(block, loop.inside, _own_accesses(block, buffer, True)[0], box)
            needed = {var: join(loop.inside, span, needed.get(var, span)) for var, span in spans.items()}
    at = _place(loop, [], consumers, index)
    kernel = _move(block, loop, at, needed, keep_unit_loops)
    if not all(_is_aligned(access) for buffer in outputs for access in _own_accesses(block, buffer, True)):
        _require_made(kernel.loop(loop.stmt), block, outputs)
    return still_concurrent(kernel, [*loop.above(S.For), loop], outputs)


def compute_locations(block: Site[S.Block]) -> list[Site[S.For]]:
    """The loops around all of a block's consumers, down to the first that reduces."""
    consumers = Dataflow(block.scope).consumers(block)
    if not consumers:
        return []
    first = consumers[0].stmt
    reducing = loop_variables(first, reduce=True) if isinstance(first, S.Block) else set()
    loops = [loop for loop in consumers[0].loops if all(other.is_under(loop) for other in consumers)]
    stop = next((at for at, loop in enumerate(loops) if loop.stmt.loop_var in reducing), len(loops))
    return loops[: stop + 1]


def _footprint_of_whole_tiles(loop: Site[S.For]) -> Footprint:
    """What the loop's body touches. A ragged tile counts as whole even if it is the only one."""
    around = [site.stmt for site in (*loop.loops, loop)]
    is_ragged = any(block.stmt.predicate is not None for block in loop.blocks)
    if not is_ragged or all(E.int_value(header.extent) != 1 for header in around):
        return loop.children[0].footprint
    return footprint(loop.stmt.body, with_ranges(loop.scope.inside, around), loop.views)


def reverse_compute_at(block: Site[S.Block], loop: Site[S.For], keep_unit_loops: bool, index: int) -> Kernel:
    flow = _checked_flow(block, loop)
    in_place = why_impure(block) is not None
    if in_place:
        require_pure(block, in_place)
    inputs = uses(block.stmt).inputs
    producers = [site for site in flow.producers(block) if site.is_under(loop)]
    if not producers:
        raise ScheduleError(f"nothing under {loop} writes what {block} reads")
    require_can_run_earlier(flow, block, loop)
    _require_finished(flow, block, loop, inputs)
    if not covers_axes(block, block.stmt.axes):
        raise ScheduleError(f"the loops of {block} do not run over all of its axes")
    made = [buffer for buffer in inputs if buffer in loop.footprint.writes]
    writes = [access for access in loop.children[0].footprint.by_buffer[made[0]] if access.is_write]
    box = hull(loop.inside, (access.box() for access in writes))
    spans = _axis_spans(block, loop.inside, _own_accesses(block, made[0], False)[0], box)
    kernel = _move(block, loop, _place(loop, producers, [], index), spans, keep_unit_loops)
    moved, holder = kernel.block(block.stmt), kernel.loop(loop.stmt)
    _require_complete(moved, holder, made)
    if in_place and not (_visits_once(block) and _visits_once(moved)):
        raise ScheduleError(f"{block} updates its output in place, and a point of it might run twice")
    require_same_flow(flow, block, loop, kernel)
    _require_whole_reduction(moved, holder)
    return still_concurrent(kernel, [*loop.above(S.For), loop], (*made, *uses(block.stmt).writes))


def _visits_once(block: Site[S.Block]) -> bool:
    return visits_once(block.known, block.stmt, {loop.stmt.loop_var for loop in block.loops})


def _is_aligned(write: Access) -> bool:
    """Whether each index is an axis of its own, so that a box of elements is plainly a box of points."""
    atoms = [index.atom for index in write.polys or () if index.constant is None]
    return write.polys is not None and not write.moving and all(atom and atom.op == "var" for atom in atoms)


def _require_made(loop: Site[S.For], block: Site[S.Block], outputs: Sequence[Buffer]) -> None:
    for buffer in outputs:
        if first_unwritten(loop.children[0].footprint.by_buffer[buffer]):
            raise ScheduleError(
                f"cannot tell which points of {block} make the part of `{buffer.name}` that is read"
            )


def _checked_flow(block: Site[S.Block], loop: Site[S.For]) -> Dataflow:
    if block.parent is None or block.scope is not loop.scope:
        raise ScheduleError(f"{block} and {loop} are not directly inside the same block")
    if block.is_under(loop):
        raise ScheduleError(f"{block} is already under {loop}")
    if not only_loops(loop.path[len(loop.scope.path) :]):
        raise ScheduleError(f"{loop} stands under an `if` or a `while`")
    return Dataflow(block.scope)


def require_intermediate(flow: Dataflow, block: Site[S.Block], buffer: Buffer) -> Site[S.Stmt]:
    """Its allocation, if the block alone makes the buffer, for this scope alone, before anything reads it."""
    if (allocation := flow.allocation(buffer)) is None:
        raise ScheduleError(f"{block} writes `{buffer.name}`, which is an output; use `cache_write` first")
    for other in (*flow.writers(buffer), *(r for r in flow.readers(buffer) if flow.is_before(r, block))):
        if other is not block:
            raise ScheduleError(f"{other} also writes `{buffer.name}`, or reads it before {block} runs")
    return allocation


def _only_consumers(flow: Dataflow, block: Site[S.Block], loop: Site[S.For]) -> list[Site[S.Stmt]]:
    for buffer in uses(block.stmt).writes:
        require_intermediate(flow, block, buffer)
    consumers = flow.consumers(block)
    if not consumers:
        raise ScheduleError(f"nothing reads what {block} writes")
    for consumer in consumers:
        if consumer is loop or not consumer.is_under(loop):
            raise ScheduleError(f"{consumer} depends on {block}, but is not under {loop}")
    return consumers


def _branch(holder: Site[S.Stmt], site: Site[S.Stmt]) -> Site[S.Stmt]:
    return holder.parts[position(holder, site)]


def require_inputs_stay(flow: Dataflow, block: Site[S.Block], until: Site[S.Stmt]) -> None:
    """Refuse unless the block would read the same values anywhere up to the end of `until`."""
    holder, own = common_site([block, until]), uses(block.stmt)
    crossed = flow.between(_branch(holder, block), _branch(holder, until))
    for buffer in own.inputs:
        writers = [w for w in flow.writers(buffer) if w in crossed or any(map(w.is_under, block.loops))]
        if not writers or flow.is_invariant(buffer, block):
            continue
        reads = accesses_in(holder, buffer, [block])
        writes = [a for a in accesses_in(holder, buffer, crossed) if a.is_write]
        pairs = itertools.product(writes, reads)
        overlap = any(determined_loops(holder.inside, pair) is not None for pair in pairs)
        # What an earlier iteration made cannot be made again, as its inputs have moved on.
        if overlap or any(first_unwritten(accesses_in(holder, output)) for output in own.writes):
            raise ScheduleError(f"{block} depends on `{buffer.name}`, which {writers[-1]} would change first")


def accesses_in(holder: Site[S.Stmt], buffer: Buffer, sites: Sites | None = None) -> list[Access]:
    """What one run of the holder's body does to the buffer, or just what some sites in it do."""
    accesses = [a for a in holder.children[0].footprint.accesses if a.buffer is buffer]
    users = (site.stmt for site in sites or () if buffer in sum(uses(site.stmt), ()))
    if sites is None or not all(isinstance(user, S.Block) for user in users):
        return accesses
    blocks = {id(stmt) for site in sites for stmt in S.find_statements(site.stmt, S.Block)}
    return [a for a in accesses if id(a.context.block) in blocks]


def require_can_run_earlier(flow: Dataflow, block: Site[S.Block], target: Site[S.Stmt]) -> None:
    """Refuse unless nothing from `target` on minds the block's outputs being written there."""
    holder = common_site([block, target])
    if not flow.is_before(target, block):
        raise ScheduleError(f"{target} comes after {block}")
    for stage in flow.between(_branch(holder, target), _branch(holder, block)):
        for buffer in uses(block.stmt).writes if stage is not block else ():
            reads, writes = uses(stage.stmt)
            if buffer in writes or (buffer in reads and flow.is_before(stage, block)):
                raise ScheduleError(f"{stage} depends on `{buffer.name}`, which {block} would change first")


def require_same_flow(flow: Dataflow, block: Site[S.Block], target: Site[S.Stmt], after: Kernel) -> None:
    """A block that runs at `target` may take its points in other iterations of the loops around both.

    So a buffer that it shares with another stage in such a loop must be made afresh in each iteration.
    """
    own = uses(block.stmt)
    for buffer in dict.fromkeys((*own.reads, *own.writes)):
        for other in (*flow.writers(buffer), *(flow.readers(buffer) if buffer in own.writes else ())):
            holder: Any = common_site([block, other, target])
            if other is block or not isinstance(holder.stmt, S.For):
                continue
            if any(first_unwritten(accesses_in(site, buffer)) for site in (holder, after.loop(holder.stmt))):
                raise ScheduleError(
                    f"{block} and {other} would depend on each other through `{buffer.name}`, "
                    f"across iterations of {holder}"
                )
            is_writer = other in flow.writers(buffer)
            if is_writer and (buffer in own.writes or not flow.is_invariant(buffer, block)):
                _require_written_once([*holder.loops, holder], buffer)


def _require_finished(flow: Dataflow, block: Site[S.Block], loop: Site[S.For], inputs: list[Buffer]) -> None:
    """Refuse unless each input has its last value by the end of an iteration of `loop`."""
    holder = common_site([block, loop])
    crossed = flow.between(_branch(holder, loop), _branch(holder, block))
    around = [site for site in (*loop.loops, loop) if site.is_under(_branch(holder, loop))]
    for buffer in inputs:
        for writer in (site for site in flow.writers(buffer) if site in crossed):
            if not writer.is_under(loop):
                raise ScheduleError(f"{block} also depends on {writer}, which is not under {loop}")
            reducing = loop_variables(writer.stmt, reduce=True) if isinstance(writer.stmt, S.Block) else set()
            rounds = [site for site in around if site.stmt.loop_var in reducing]
            for site in rounds:
                if site.known.poly(site.stmt.extent) != 1 and not _may_repeat(block, site):
                    raise ScheduleError(f"{block} depends on {writer}, whose reduction goes on over {site}")
            if not flow.is_invariant(buffer, block):
                _require_written_once([site for site in around if site not in rounds], buffer)


def _may_repeat(block: Site[S.Block], loop: Site[S.For]) -> bool:
    """Whether it is a copy that may run in each iteration, since only what it writes last is seen."""
    store = block.stmt.body
    if not isinstance(store, S.BufferStore) or not isinstance(store.value, E.BufferLoad):
        return False
    is_seen = store.buffer in loop.footprint.by_buffer or loop.stmt.is_concurrent
    is_plain = structural_equal(store.indices, store.value.indices) and not loaded(store.indices)
    return is_plain and not is_seen and loop.known.proves(loop.stmt.extent > 0)


def _require_written_once(loops: Sequence[Site[S.For]], buffer: Buffer) -> None:
    for site in loops:
        writes = [access for access in site.footprint.by_buffer[buffer] if access.is_write]
        if conflict := carried(site.known, site.stmt, writes):
            raise ScheduleError(f"`{buffer.name}` is not final until {site} ends: {conflict.describe()}")


def _require_complete(block: Site[S.Block], loop: Site[S.For], made: Sequence[Buffer]) -> None:
    """After the move: each iteration makes what the block reads, and together they reach all its points."""
    own = {id(stmt) for stmt in S.walk_statements(block.stmt)}
    for buffer in made:
        accesses = loop.children[0].footprint.by_buffer[buffer]
        writes = [access for access in accesses if access.is_write]
        for read in (access for access in accesses if id(access.context.block) in own):
            if not any(covers(write, read) for write in writes):
                raise ScheduleError(
                    f"{block} depends on elements of `{buffer.name}` "
                    f"that one iteration of {loop} may not make"
                )
    if not covers_axes(block, block.stmt.axes):
        raise ScheduleError(f"the iterations of {loop} may not reach every point of {block}")


def _require_whole_reduction(block: Site[S.Block], loop: Site[S.For]) -> None:
    """After the move: a reduction that now goes on over outer loops still takes each step once."""
    reducing = loop_variables(block.stmt, reduce=True)
    nest = list(itertools.dropwhile(lambda site: site.stmt.loop_var not in reducing, block.loops))
    if nest and loop.is_under(nest[0]):
        reason = why_init_must_stay(nest[0].known, [site.stmt for site in nest], block.stmt)
        if reason or reduction_of(block.stmt) is None:
            reason = reason or "its steps depend on their order"
            raise ScheduleError(f"the reduction of {block} cannot go on over {nest[0]}: {reason}")


def _sharing_threads(loop: Site[S.For], buffer: Buffer) -> list[E.Var]:
    return [site.stmt.loop_var for site in (*loop.above(S.For), loop) if shares(site.stmt, buffer)]


def _own_accesses(block: Site[S.Block], buffer: Buffer, writing: bool) -> list[Access]:
    """The block's reads or writes of a buffer, in terms of its axes."""
    return [access for access in block.axes_footprint.by_buffer[buffer] if access.is_write == writing]


def _axis_spans(block: Site[S.Block], known: Analyzer, access: Access, box: Box) -> Spans:
    """The values of the block's axes for which the access falls in the box. An axis left out takes all."""
    axes = {axis.var: extent_of(known, axis) for axis in block.stmt.axes}
    indices, points = [], []
    for own, span in zip(access.box(), box, strict=True):
        if not own.low.vars.isdisjoint(axes) and not own.low.volatile:
            points.append(E.Var("point", INT64))
            known = known.with_range(leaf(points[-1]), span.low, span.high)
            indices.append(own.low)
    used = {var: span for var, span in axes.items() if any(var in index.vars for index in indices)}
    solved = guess(known, indices, [Poly.of(point) for point in points], used)
    return {var: reach for var, value in solved.items() if (reach := sweep(known, value, points))}


def _place(loop: Site[S.For], producers: Sites, consumers: Sites, index: int) -> int:
    """Where in the loop's body the block goes: -1 is as late as it can, and -2 as early."""
    first = max((position(loop, site) + 1 for site in producers), default=0)
    last = min((position(loop, site) for site in consumers), default=len(loop.parts))
    if index not in (-1, -2) and not first <= index <= last:
        raise ScheduleError(f"index must be -1, -2 or from {first} to {last}, not {index}")
    return last if index == -1 else first if index == -2 else index


def nest_over(
    block: S.Block, known: Analyzer, spans: Spans, unit_loops: bool = True, guards: Sequence[E.PrimExpr] = ()
) -> S.Stmt:
    """The block under new loops, which run each axis over its span, or else over its whole range."""
    loops: list[S.For] = []
    axes, tests = [], list(guards)
    for axis in block.axes:
        whole, dtype = extent_of(known, axis), axis.var.dtype
        span = spans.get(axis.var, whole)
        most = known.greatest(span.size)
        size = span.size if most is None or span is whole else Poly.of(most)
        low, size = (whole.low, whole.size) if known.nonnegative(size - whole.size) else (span.low, size)
        value = low.to_expr(dtype)
        if size != 1 or unit_loops:
            loops.append(S.loop(E.Var(f"ax{len(loops)}", dtype), size.to_expr(dtype), S.seq()))
            known = known.enter_range(loops[-1].loop_var, loops[-1].start, loops[-1].stop)
            value = (low + Poly.of(loops[-1].loop_var)).to_expr(dtype)
        axes.append(replace(axis, value=value))
        tests += [known.simplify(axis.start <= value), known.simplify(value < axis.stop)]
    return S.nest(loops, replace(block, axes=tuple(axes), predicate=ops.all_of(*tests)))


def _move(block: Site[S.Block], loop: Site[S.For], at: int, spans: Spans, keep_unit_loops: bool) -> Kernel:
    nest = nest_over(block.stmt, loop.inside, spans, keep_unit_loops)
    require_in_scope(block, loop, at)
    return insert(block.replace(S.seq()).loop(loop.stmt), at, nest)


def require_in_scope(block: Site[S.Block], place: Site[S.Stmt], at: int = 0) -> None:
    """Refuse if the block uses a let or a buffer that is declared only where the new place cannot see it."""
    hidden = _defined_before(block) - _defined_before(place) - {defined(p.stmt) for p in place.parts[:at]}
    for symbol in symbols(block.stmt) if hidden else ():
        if symbol in hidden:
            raise ScheduleError(f"{block} uses `{symbol}`, which is not in scope under {place}")


def _defined_before(site: Site[S.Stmt]) -> set[E.Var | Buffer | None]:
    steps = (step for step in itertools.pairwise(site.path) if isinstance(step[0].stmt, S.SeqStmt))
    earlier = (part for outer, inner in steps for part in outer.children[: outer.children.index(inner)])
    return {defined(part.stmt) for part in earlier} - {None}
