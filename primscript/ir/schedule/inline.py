"""Folding an elementwise block into the blocks that read it, or into the one that it reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.reduction import plain_stores
from primscript.ir.analysis.regions import with_regions
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.invert import guess
from primscript.ir.core import expr as E
from primscript.ir.core import ops
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import ScheduleError
from primscript.ir.core.expr import PrimExpr, Var
from primscript.ir.core.node import Node, find, replace, rewrite, substitute, walk
from primscript.ir.schedule.dataflow import Dataflow, covers_axes, extent_of, require_pure, uses, with_ranges
from primscript.ir.schedule.legality import still_concurrent
from primscript.ir.schedule.placement import (
    require_can_run_earlier,
    require_in_scope,
    require_inputs_stay,
    require_intermediate,
    require_same_flow,
)
from primscript.ir.schedule.site import Kernel, Site, common_site, edit, position


def rewrite_accesses(stmt: S.Stmt, rule: Callable[[Any], Node | None]) -> S.Stmt:
    """Rewrite a statement's nodes, and work out again the regions of the blocks that change."""
    old = {block.token: block.body for block in S.find_statements(stmt, S.Block)}

    def apply(item: Node) -> Node | None:
        return (
            with_regions(item)
            if isinstance(item, S.Block) and item.body is not old[item.token]
            else rule(item)
        )

    return rewrite(stmt, apply)


def _only_store(block: Site[S.Block]) -> S.BufferStore:
    if block.parent is None:
        raise ScheduleError("the root block cannot be inlined")
    if any(axis.kind != "spatial" for axis in block.stmt.axes):
        raise ScheduleError(f"{block.name} is a reduction, and only an elementwise block can be inlined")
    stores = plain_stores(block.stmt.body)
    if stores is None or len(stores) != 1 or stores[0].value.dtype.lanes != stores[0].buffer.dtype.lanes:
        raise ScheduleError(f"the body of {block.name} is not a single store")
    require_pure(block)
    return stores[0]


def axes_at(block: Site[S.Block], indices: Sequence[PrimExpr]) -> tuple[list[Var], dict[Var, PrimExpr]]:
    """Variables that stand for an element, and the values of the axes at which `indices` name it."""
    element = [Var("element", index.dtype) for index in indices]
    direct = {index: var for index, var in zip(indices, element, strict=True) if isinstance(index, Var)}
    known = block.scope.inside
    spans = {axis.var: extent_of(known, axis) for axis in block.stmt.axes}
    if all(var in direct or span.size == 1 for var, span in spans.items()):
        return element, {axis.var: direct.get(axis.var, axis.start) for axis in block.stmt.axes}
    inside = with_ranges(known, block.stmt.axes)
    polys = [inside.poly(index) for index in indices]
    fresh = {var: Var(var.name, var.dtype) for var in spans}
    renamed = [inside.substitute(poly, {old: Poly.of(new) for old, new in fresh.items()}) for poly in polys]
    unknown = {fresh[var]: span for var, span in spans.items()}
    # Solve for any element, then prove that solving the block's own index gives its own axes back.
    values = guess(Analyzer(element), renamed, [Poly.of(var) for var in element], unknown)
    own = dict(zip(element, polys, strict=True))
    if not all(
        inside.is_zero(inside.substitute(values[new], own) - Poly.of(old)) for old, new in fresh.items()
    ):
        raise ScheduleError(f"cannot tell the axes of {block.name} from the indices {list(indices)}")
    return element, {old: values[new].to_expr(old.dtype) for old, new in fresh.items()}


def _at(
    expr: PrimExpr, solved: tuple[list[Var], dict[Var, PrimExpr]], indices: Sequence[PrimExpr]
) -> PrimExpr:
    element = {var: ops.cast(index, var.dtype) for var, index in zip(solved[0], indices, strict=True)}
    return substitute(expr, {var: substitute(value, element) for var, value in solved[1].items()})


def _require_only_loaded(sites: Sequence[Site[S.Stmt]], buffer: Buffer) -> None:
    for site in sites:
        for item in walk(site.stmt):
            viewed = isinstance(item, S.MatchBuffer) and item.source.buffer is buffer
            odd = isinstance(item, E.Address) or (
                isinstance(item, E.BufferLoad) and item.dtype != buffer.dtype
            )
            if viewed or (odd and getattr(item, "buffer", None) is buffer):
                raise ScheduleError(f"{site.name} takes a pointer, a view or a vector of `{buffer.name}`")


def compute_inline(block: Site[S.Block]) -> Kernel:
    store = _only_store(block)
    flow, buffer = Dataflow(block.scope), store.buffer
    require_intermediate(flow, block, buffer)
    consumers = flow.consumers(block)
    _require_only_loaded(consumers, buffer)
    if consumers:
        require_inputs_stay(flow, block, consumers[-1])
    solved = axes_at(block, store.indices)

    def inline(item: Node) -> Node | None:
        return (
            _at(store.value, solved, item.indices)
            if isinstance(item, E.BufferLoad) and item.buffer is buffer
            else None
        )

    outermost = [
        site
        for site in consumers
        if not any(site.is_under(other) for other in consumers if other is not site)
    ]
    changes = {site: rewrite_accesses(site.stmt, inline) for site in outermost}
    allocation = flow.allocation(buffer)
    assert allocation is not None
    kernel = edit(block.kernel, {**changes, block: S.seq(), allocation: S.seq()})
    return still_concurrent(kernel, block.loops, uses(block.stmt).reads)


def reverse_compute_inline(block: Site[S.Block]) -> Kernel:
    store = _only_store(block)
    flow = Dataflow(block.scope)
    producers = flow.producers(block)
    if not producers or not isinstance(producers[-1].stmt, S.Block):
        raise ScheduleError(f"{block.name} has no producer block")
    producer: Any = producers[-1]
    made = _only_store(producer)
    buffer = made.buffer
    require_intermediate(flow, producer, buffer)
    _require_only_loaded([block], buffer)
    _require_sole_pair(flow, producer, block)
    require_in_scope(block, producer)
    loads = [load for load in find(store, E.BufferLoad) if load.buffer is buffer]
    if not all(structural_equal(load, loads[0]) for load in loads):
        raise ScheduleError(f"{block.name} reads several elements of `{buffer.name}`")
    _require_all_reached(producer, made, block, loads[0])
    solved = axes_at(block, loads[0].indices)
    known = with_ranges(block.scope.inside, producer.stmt.axes)
    reached = [
        _at(test, solved, made.indices)
        for axis in block.stmt.axes
        for test in (axis.start <= axis.var, axis.var < axis.stop)
    ]
    reached += [
        ops.eq(_at(index, solved, made.indices), own)
        for index, own in zip(loads[0].indices, made.indices, strict=True)
    ]
    guard = substitute(known.simplify(ops.all_of(*reached)), producer.stmt.bindings)
    marker = Var("made", made.value.dtype)
    value = substitute(
        _at(substitute(store.value, dict.fromkeys(loads, marker)), solved, made.indices), {marker: made.value}
    )
    indices = tuple(
        known.simplify(_at(substitute(index, dict.fromkeys(loads, made.value)), solved, made.indices))
        for index in store.indices
    )
    predicate = producer.known.simplify(ops.all_of(*ops.conjuncts(producer.stmt.predicate), guard))
    fused = with_regions(
        replace(producer.stmt, body=replace(store, value=value, indices=indices), predicate=predicate)
    )
    allocation = flow.allocation(buffer)
    assert allocation is not None
    kernel = edit(block.kernel, {producer: fused, block: S.seq(), allocation: S.seq()})
    require_same_flow(flow, block, producer, kernel)
    return still_concurrent(kernel, producer.loops, [store.buffer])


def _require_all_reached(
    producer: Site[S.Block], made: S.BufferStore, block: Site[S.Block], load: E.BufferLoad
) -> None:
    """Each point of the block will run where its element is made, even one that skips the read."""
    known = with_ranges(block.scope.inside, block.stmt.axes)
    reads = footprint(block.stmt.body, known).by_buffer[made.buffer]
    if any(read.context.certain and not read.context.guards for read in reads):
        return
    tests = [test for axis in producer.stmt.axes for test in (axis.start <= axis.var, axis.var < axis.stop)]
    solved = axes_at(producer, made.indices)
    needed = [_at(test, solved, load.indices) for test in tests]
    needed += [
        ops.eq(_at(own, solved, load.indices), index)
        for own, index in zip(made.indices, load.indices, strict=True)
    ]
    if not (covers_axes(producer, producer.stmt.axes) and all(map(known.proves, needed))):
        raise ScheduleError(f"{block.name} has points that read nothing that {producer.name} makes")


def _require_sole_pair(flow: Dataflow, producer: Site[S.Block], block: Site[S.Block]) -> None:
    """Refuse unless the block alone reads the producer, and could run in its place."""
    if others := [site for site in flow.consumers(producer) if site is not block]:
        raise ScheduleError(f"{others[0].name} also depends on {producer.name}")
    if not covers_axes(block, block.stmt.axes):
        raise ScheduleError(f"the loops of {block.name} do not run over all of its axes")
    require_can_run_earlier(flow, block, producer)
    holder = common_site([producer, block])
    start = holder.parts[position(holder, producer)]
    for other in flow.producers(block)[:-1]:
        if not flow.is_before(other, start):
            raise ScheduleError(f"{block.name} also depends on {other.name}, which may not have finished")
