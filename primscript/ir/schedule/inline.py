"""Folding an elementwise block into the blocks that read it, or into the one that it reads."""

from collections.abc import Callable, Sequence
from typing import Any

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.reduction import plain_stores
from primscript.ir.analysis.regions import with_regions
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.invert import guess
from primscript.ir.arith.region import extent_of, with_ranges
from primscript.ir.core import Buffer, E, Node, S, find, ops, replace, rewrite, substitute, walk
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import ScheduleError
from primscript.ir.schedule import placement
from primscript.ir.schedule.dataflow import Dataflow, covers_axes, require_pure, uses
from primscript.ir.schedule.legality import still_concurrent
from primscript.ir.schedule.site import Kernel, Site, common_site, edit, position

Indices = Sequence[E.PrimExpr]
Solution = Callable[[E.PrimExpr, Indices], E.PrimExpr]


def rewrite_accesses(stmt: S.Stmt, buffer: Buffer, rule: Callable[[Any], Node]) -> S.Stmt:
    """Rewrite each access to the buffer, and infer again the regions of the blocks that change."""
    old = {block.token: block.body for block in S.find_statements(stmt, S.Block)}

    def apply(item: Any) -> Node | None:
        if isinstance(item, S.Block) and item.body is not old[item.token]:
            return with_regions(item)
        return rule(item) if hasattr(item, "indices") and getattr(item, "buffer", None) is buffer else None

    return rewrite(stmt, apply)


def _only_store(block: Site[S.Block]) -> S.BufferStore:
    if block.parent is None:
        raise ScheduleError("the root block cannot be inlined")
    if any(axis.kind != "spatial" for axis in block.stmt.axes):
        raise ScheduleError(f"{block} is a reduction, and only an elementwise block can be inlined")
    stores = plain_stores(block.stmt.body)
    if stores is None or len(stores) != 1 or stores[0].value.dtype.lanes != stores[0].buffer.dtype.lanes:
        raise ScheduleError(f"the body of {block} is not a single store")
    require_pure(block)
    return stores[0]


def _axes_at(block: Site[S.Block], indices: Indices) -> Solution:
    """A function that evaluates an expression of the axes where `indices` name a given element."""
    element = [E.Var("element", index.dtype) for index in indices]
    axes = _solved(block, indices, element)

    def at(expr: E.PrimExpr, given: Indices) -> E.PrimExpr:
        values = {var: ops.cast(index, var.dtype) for var, index in zip(element, given, strict=True)}
        return substitute(expr, {var: substitute(value, values) for var, value in axes.items()})

    return at


def _solved(block: Site[S.Block], indices: Indices, element: list[E.Var]) -> dict[E.Var, E.PrimExpr]:
    """The values of the axes at which `indices` equal `element`."""
    direct = {index: var for index, var in zip(indices, element, strict=True) if isinstance(index, E.Var)}
    known = block.scope.inside
    spans = {axis.var: extent_of(known, axis) for axis in block.stmt.axes}
    if all(var in direct or span.size == 1 for var, span in spans.items()):
        return {axis.var: direct.get(axis.var, axis.start) for axis in block.stmt.axes}
    inside = with_ranges(known, block.stmt.axes)
    polys = [inside.poly(index) for index in indices]
    fresh = {var: E.Var(var.name, var.dtype) for var in spans}
    renamed = [inside.substitute(poly, {old: Poly.of(new) for old, new in fresh.items()}) for poly in polys]
    unknown = {fresh[var]: span for var, span in spans.items()}
    # Solve for any element, then prove that solving the block's own index gives its own axes back.
    values = guess(Analyzer(element), renamed, [Poly.of(var) for var in element], unknown)
    own = dict(zip(element, polys, strict=True))
    gaps = (inside.substitute(values[new], own) - Poly.of(old) for old, new in fresh.items())
    if not all(map(inside.is_zero, gaps)):
        raise ScheduleError(f"cannot tell the axes of {block} from the indices {list(indices)}")
    return {old: values[new].to_expr(old.dtype) for old, new in fresh.items()}


def _reaches(block: S.Block, at: Solution, own: Indices, element: Indices) -> list[E.PrimExpr]:
    """The conditions on which some point of the block has the element at its indices `own`."""
    inside = (test for axis in block.axes for test in (axis.start <= axis.var, axis.var < axis.stop))
    same = (ops.eq(at(index, element), wanted) for index, wanted in zip(own, element, strict=True))
    return [*(at(test, element) for test in inside), *same]


def _require_only_loaded(sites: Sequence[Site[S.Stmt]], buffer: Buffer) -> None:
    for site in sites:
        for item in walk(site.stmt):
            viewed = isinstance(item, S.MatchBuffer) and item.source.buffer is buffer
            is_vector = isinstance(item, E.BufferLoad) and item.dtype != buffer.dtype
            odd = is_vector or isinstance(item, E.Address)
            if viewed or (odd and getattr(item, "buffer", None) is buffer):
                raise ScheduleError(f"{site} takes a pointer, a view or a vector of `{buffer.name}`")


def compute_inline(block: Site[S.Block]) -> Kernel:
    store = _only_store(block)
    flow, buffer = Dataflow(block.scope), store.buffer
    allocation = placement.require_intermediate(flow, block, buffer)
    consumers = flow.consumers(block)
    _require_only_loaded(consumers, buffer)
    if consumers:
        placement.require_inputs_stay(flow, block, consumers[-1])
    at = _axes_at(block, store.indices)
    outermost = [site for site in consumers if not any(above in consumers for above in site.path[:-1])]
    changes = {s: rewrite_accesses(s.stmt, buffer, lambda x: at(store.value, x.indices)) for s in outermost}
    kernel = edit(block.kernel, {**changes, block: S.seq(), allocation: S.seq()})
    return still_concurrent(kernel, block.loops, uses(block.stmt).reads)


def reverse_compute_inline(block: Site[S.Block]) -> Kernel:
    store = _only_store(block)
    flow = Dataflow(block.scope)
    producers = flow.producers(block)
    if not producers or not isinstance(producers[-1].stmt, S.Block):
        raise ScheduleError(f"{block} has no producer block")
    producer: Any = producers[-1]
    made = _only_store(producer)
    buffer = made.buffer
    allocation = placement.require_intermediate(flow, producer, buffer)
    _require_only_loaded([block], buffer)
    _require_sole_pair(flow, producer, block)
    placement.require_in_scope(block, producer)
    loads = [load for load in find(store, E.BufferLoad) if load.buffer is buffer]
    if not all(structural_equal(load, loads[0]) for load in loads):
        raise ScheduleError(f"{block} reads several elements of `{buffer.name}`")
    _require_all_reached(producer, made, block, loads[0])
    at = _axes_at(block, loads[0].indices)
    known = with_ranges(block.scope.inside, producer.stmt.axes)
    reached = ops.all_of(*_reaches(block.stmt, at, loads[0].indices, made.indices))
    guard = substitute(known.simplify(reached), producer.stmt.bindings)

    def moved(expr: E.PrimExpr) -> E.PrimExpr:
        marker = E.Var("made", made.value.dtype)  # keeps the producer's value out of the change of axes
        marked = substitute(expr, dict.fromkeys(loads, marker))
        return substitute(at(marked, made.indices), {marker: made.value})

    indices = tuple(known.simplify(moved(index)) for index in store.indices)
    body = replace(store, value=moved(store.value), indices=indices)
    predicate = producer.known.simplify(ops.all_of(*ops.conjuncts(producer.stmt.predicate), guard))
    fused = with_regions(replace(producer.stmt, body=body, predicate=predicate))
    kernel = edit(block.kernel, {producer: fused, block: S.seq(), allocation: S.seq()})
    placement.require_same_flow(flow, block, producer, kernel)
    return still_concurrent(kernel, producer.loops, [store.buffer])


def _require_all_reached(
    producer: Site[S.Block], made: S.BufferStore, block: Site[S.Block], load: E.BufferLoad
) -> None:
    """Each point of the block will run where its element is made, even one that skips the read."""
    known = with_ranges(block.scope.inside, block.stmt.axes)
    reads = footprint(block.stmt.body, known).by_buffer[made.buffer]
    if any(read.context.certain and not read.context.guards for read in reads):
        return
    needed = _reaches(producer.stmt, _axes_at(producer, made.indices), made.indices, load.indices)
    if not (covers_axes(producer, producer.stmt.axes) and all(map(known.proves, needed))):
        raise ScheduleError(f"{block} has points that read nothing that {producer} makes")


def _require_sole_pair(flow: Dataflow, producer: Site[S.Block], block: Site[S.Block]) -> None:
    """Refuse unless the block alone reads the producer, and could run in its place."""
    if others := [site for site in flow.consumers(producer) if site is not block]:
        raise ScheduleError(f"{others[0]} also depends on {producer}")
    if not covers_axes(block, block.stmt.axes):
        raise ScheduleError(f"the loops of {block} do not run over all of its axes")
    placement.require_can_run_earlier(flow, block, producer)
    holder = common_site([producer, block])
    start = holder.parts[position(holder, producer)]
    for other in flow.producers(block)[:-1]:
        if not flow.is_before(other, start):
            raise ScheduleError(f"{block} also depends on {other}, which may not have finished")
