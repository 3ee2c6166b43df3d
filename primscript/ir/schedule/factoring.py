"""Steps that take a reduction apart: its init from its update, or into partial results."""

from collections.abc import Sequence

from primscript.ir.analysis.reduction import Reduction, reduction_of
from primscript.ir.analysis.regions import with_regions
from primscript.ir.analysis.symbols import fresh_copy
from primscript.ir.core import Buffer, E, S, find, ops, replace, substitute
from primscript.ir.core.errors import ScheduleError
from primscript.ir.passes import lower_init
from primscript.ir.passes.lower_init import loop_variables, split_predicate, why_init_must_stay
from primscript.ir.schedule.caching import Staged, allocate
from primscript.ir.schedule.legality import still_concurrent
from primscript.ir.schedule.site import Site


def separate_init(block: S.Block, loops: Sequence[S.For], top: Site[S.For]) -> S.Stmt:
    """The block's init as a nest of its own, to run ahead of `loops`, of which `top` is the first."""
    if reason := why_init_must_stay(top.known, loops, block):
        raise ScheduleError(f"the init of block `{block.name_hint}` cannot move above {top}: {reason}")
    nest = fresh_copy(lower_init.init_nest(block, loops, f"{block.name_hint}_init", "_init"))
    return S.map_statements(nest, lambda stmt: with_regions(stmt) if isinstance(stmt, S.Block) else None)


def decompose_reduction(block: Site[S.Block], loop: Site[S.For]) -> Staged:
    stmt = block.stmt
    if stmt.init is None:
        raise ScheduleError(f"{block} has no T.init()")
    if loop not in block.loops:
        raise ScheduleError(f"{loop} is not one of the loops around {block}")
    if not all(isinstance(step.stmt, S.For | S.SeqStmt) for step in block.path[len(loop.path) : -1]):
        raise ScheduleError(f"{block} stands under an `if` or a `while`")
    loops = [site for site in block.loops if site.is_under(loop)]
    nest = separate_init(stmt, [site.stmt for site in loops], loop)
    update = with_regions(replace(lower_init.without_init(stmt), name_hint=f"{stmt.name_hint}_update"))
    moved = block.replace(update).loop(loop.stmt)
    kernel = moved.replace(S.seq(nest, moved.stmt))
    written = [region.buffer for region in update.writes]
    return still_concurrent(kernel, loops, written), S.find_statements(nest, S.Block)[0]


def rfactor(loop: Site[S.For], factor_axis: int) -> Staged:
    """Give each iteration of a reduce loop its own accumulator, and combine those afterwards."""
    block, nest, found = _factorable(loop)
    stmt, var = block.stmt, loop.stmt.loop_var
    rank = len(found.places[0].indices)
    if not -rank - 1 <= factor_axis <= rank or any(len(place.indices) != rank for place in found.places):
        raise ScheduleError(f"factor_axis must be from {-rank - 1} to {rank}, not {factor_axis}")
    at, (count,) = factor_axis % (rank + 1), block.scope.inside.extents([loop.stmt.stop])
    olds = (place.buffer for place in found.places)
    buffers = [Buffer(f"{b.name}_rf", _inserted(b.shape, at, count), b.dtype, b.storage_scope) for b in olds]

    def parts(index: E.Var) -> list[E.BufferLoad]:
        return [b[_inserted(p.indices, at, index)] for b, p in zip(buffers, found.places, strict=True)]

    lane = S.axis_over(loop.stmt, "spatial")
    partial = fresh_copy(S.nest(nest, _partial_block(stmt, nest, lane, found, parts(lane.var))))
    reducing = loop_variables(stmt, reduce=True)
    lane = S.axis_over(loop.stmt, "reduce")
    _, tests = split_predicate(stmt, reducing)
    init = None if stmt.init is None else S.Init(stmt.init)
    body = S.seq(init, found.update(found.places, parts(lane.var)))
    axes = (lane, *(axis for axis in stmt.axes if axis.kind != "reduce"))
    notes = {key: value for key, value in stmt.annotations.items() if not key.startswith("pragma_")}
    final = with_regions(replace(stmt, axes=axes, predicate=ops.all_of(*tests), body=body, annotations=notes))
    kept = [header for header in nest if header.loop_var is var or header.loop_var not in reducing]
    kernel = block.kernel.loop(nest[0]).replace(S.seq(partial, S.nest(kept, final)))
    kernel = allocate(kernel.block(block.scope.stmt), *buffers)
    kernel = still_concurrent(kernel, block.above(S.For)[: -len(nest)], buffers)
    return kernel, S.find_statements(partial, S.Block)[0]


def _inserted(items: Sequence[E.PrimExpr], at: int, new: E.PrimExpr) -> tuple[E.PrimExpr, ...]:
    return (*items[:at], new, *items[at:])


def _factorable(loop: Site[S.For]) -> tuple[Site[S.Block], list[S.For], Reduction]:
    """The one block under the loop, the loops that hold only that block, and its reduction."""
    blocks = loop.blocks
    if len(blocks) != 1:
        raise ScheduleError(f"{loop} must hold exactly one block, but it holds {len(blocks)}")
    block, stmt = blocks[0], blocks[0].stmt
    found = reduction_of(stmt)
    if found is None:
        raise ScheduleError(f"{block} is not a reduction whose combiner is proved associative")
    nest: list[S.For] = []
    for site in reversed(block.loops):
        if site.stmt.body is not (nest[0] if nest else stmt):
            break
        nest.insert(0, site.stmt)
    spatial, reducing = loop_variables(stmt, reduce=False), loop_variables(stmt, reduce=True)
    around = {site.stmt.loop_var for site in block.loops}
    if loop.stmt.loop_var not in reducing or spatial & reducing & around:
        raise ScheduleError(f"{loop} must run over reduce axes of {block}, and no loop over both kinds")
    if reducing & around - {header.loop_var for header in nest}:
        raise ScheduleError(f"the reduce loops of {block} hold other statements too")
    if E.int_value(loop.stmt.start) != 0 or not around.isdisjoint(find((loop.stmt.stop, stmt.body), E.Var)):
        raise ScheduleError(f"{loop} must start at 0 with a fixed extent, and {block} use only its axes")
    started = stmt if stmt.init is not None else replace(stmt, body=S.seq(S.Init(S.seq()), stmt.body))
    if reason := why_init_must_stay(block.kernel.loop(nest[0]).known, nest, started):
        raise ScheduleError(f"{block} cannot be regrouped: {reason}")
    return block, nest, found


def _partial_block(
    block: S.Block, nest: list[S.For], lane: S.Axis, found: Reduction, places: list[E.BufferLoad]
) -> S.Block:
    """The block that reduces into the partial results. Axes that used the factored loop fall apart."""
    axes, by_loop, values = [lane], {lane.value: lane.var}, {}
    for axis in block.axes:
        used = set(find(axis.value, E.Var))
        if lane.value not in used:
            axes.append(axis)
            continue
        for header in nest:
            if header.loop_var in used and header.loop_var not in by_loop:
                axes.append(S.axis_over(header, "reduce"))
                by_loop[header.loop_var] = axes[-1].var
        values[axis.var] = substitute(axis.value, by_loop)
    ragged, others = split_predicate(block, by_loop)
    inside = substitute(ops.all_of(*ragged), by_loop)
    if any(header.loop_var in set(find(inside, E.Var)) for header in nest):
        raise ScheduleError(
            f"the predicate of block `{block.name_hint}` mixes the factored loop with other axes"
        )
    terms = [substitute(value, values) for value in found.values]
    # Past a ragged end a step adds the identity, so that every partial result is still started.
    if ragged:
        terms = [ops.if_then_else(inside, *pair) for pair in zip(terms, found.identities, strict=True)]
    starts = zip(places, found.identities, strict=True)
    init = S.Init(S.seq(*(S.BufferStore(place.buffer, start, place.indices) for place, start in starts)))
    body = S.seq(init, found.update(places, terms))
    partial = S.Block(f"{block.name_hint}_rf", tuple(axes), ops.all_of(*others), body)
    return with_regions(replace(partial, annotations=block.annotations))
