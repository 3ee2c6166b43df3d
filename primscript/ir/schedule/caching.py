"""Steps that put a copy between a block and a buffer."""

from collections.abc import Sequence
from typing import Any

from primscript.ir.analysis.access import Access, footprint, hull
from primscript.ir.analysis.contraction import contraction_of, narrow
from primscript.ir.analysis.coverage import first_unwritten
from primscript.ir.analysis.reduction import Reduction, reduction_of
from primscript.ir.analysis.regions import with_regions
from primscript.ir.analysis.symbols import defined, loaded, symbols
from primscript.ir.arith import Analyzer
from primscript.ir.arith.ranges import fits, value_range
from primscript.ir.arith.region import Extent, with_ranges
from primscript.ir.core import Buffer, E, S, find, ops, replace, rewrite, substitute, walk
from primscript.ir.core.dtype import dtype_of
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import ScheduleError
from primscript.ir.core.expr import PrimExpr, Var
from primscript.ir.schedule.dataflow import Dataflow, covers_axes, is_axis_of, require_pure, uses
from primscript.ir.schedule.inline import rewrite_accesses
from primscript.ir.schedule.legality import still_concurrent
from primscript.ir.schedule.placement import Spans, accesses_in, nest_over
from primscript.ir.schedule.site import Kernel, Site, common_site, edit, insert, key_of, position

Staged = tuple[Kernel, S.Block]
Blocks = Sequence[Site[S.Block]]
_DECLARATIONS = (S.Allocate, S.MatchBuffer, S.DeclBuffer)


def new_axes(extents: Sequence[PrimExpr], prefix: str = "v") -> list[S.Axis]:
    """Spatial axes over a shape. `nest_over` gives them their values."""
    zero = ops.index(0)
    return [S.Axis(Var(f"{prefix}{n}", e.dtype), "spatial", zero, e, e) for n, e in enumerate(extents)]


def stage(name: str, axes: Sequence[S.Axis], target: E.BufferLoad, value: PrimExpr) -> S.Block:
    """A block that stores one value at each point."""
    return with_regions(S.Block(name, tuple(axes), None, S.BufferStore(target.buffer, value, target.indices)))


def copy_stage(name: str, target: Buffer, source: Buffer, extents: Sequence[PrimExpr]) -> S.Block:
    axes = new_axes(extents)
    point = tuple(axis.var for axis in axes)
    return stage(name, axes, target[point], source[point])


def allocate(scope: Site[S.Block], *buffers: Buffer) -> Kernel:
    """The kernel with new buffers declared after the scope's own."""
    needed = set(find(buffers, Var))
    after_lets = (n + 1 for n, part in enumerate(scope.parts) if defined(part.stmt) in needed)
    at = max([_leading(scope, _DECLARATIONS), *after_lets])
    return insert(scope, at, S.seq(*map(S.Allocate, buffers)))


def _leading(holder: Site[S.Stmt], kinds: tuple[type, ...]) -> int:
    """How many statements of these kinds its body starts with."""
    parts = holder.parts
    return next((n for n, part in enumerate(parts) if not isinstance(part.stmt, kinds)), len(parts))


def _cache_of(buffer: Buffer, scope: str) -> Buffer:
    return Buffer(f"{buffer.name}_{scope}", buffer.shape, buffer.dtype, scope)


def _region(block: S.Block, known: Analyzer, accesses: Sequence[Access]) -> Spans:
    return dict(zip(block.bindings, hull(known, (access.box() for access in accesses)), strict=True))


def _holder(block: Site[S.Block], others: Sequence[Site[S.Stmt]]) -> Site[S.Stmt]:
    """Where the copy goes: in the innermost loop that the block shares with any of `others`."""
    shared = [common_site([block, other]) for other in others if other is not block]
    return max([block.scope, *shared], key=lambda site: len(site.path))


def _shared_guards(holder: Site[S.Stmt], blocks: Sequence[Site[Any]]) -> list[PrimExpr]:
    """The tests by which the blocks all skip a whole run of the holder's body. Their copy skips it too."""
    inner = {loop.loop_var for loop in S.find_statements(holder.children[0].stmt, S.For)}
    inner |= {let.var for let in S.find_statements(holder.stmt, S.Bind)}
    first, *others = (ops.conjuncts(block.stmt.predicate) for block in blocks)
    outer = [test for test in first if inner.isdisjoint(symbols(test)) and not loaded(test)]
    return [test for test in outer if all(any(structural_equal(test, t) for t in own) for own in others)]


def _read_point(flow: Dataflow, block: Site[S.Block], buffer: Buffer) -> tuple[Site[S.Stmt], int, int]:
    """Where a copy of the buffer can be made for the block, and up to where it stays right."""
    writers = flow.writers(buffer)
    if block in writers:
        raise ScheduleError(f"{block} also writes `{buffer.name}`; use `cache_write`")
    sources = [*writers, *filter(None, [flow.allocation(buffer)])]
    holder = _holder(block, sources)
    here = position(holder, block)
    changes = [position(holder, site) for site in sources if site is not holder and site.is_under(holder)]
    if here in changes:
        raise ScheduleError(f"`{buffer.name}` is written in the same statement that holds {block}")
    start = max([_leading(holder, (*_DECLARATIONS, S.Init)), *(at + 1 for at in changes if at < here)])
    return holder, min(start, here), min((at for at in changes if at > here), default=len(holder.parts))


def _finish(kernel: Kernel, block: Site[S.Block], cache: Buffer, touched: Sequence[Buffer]) -> Kernel:
    kernel = allocate(kernel.block(block.scope.stmt), cache)
    return still_concurrent(kernel, block.above(S.For), [cache, *touched])


def _staged(kernel: Kernel, holder: Site[S.Stmt], at: int, nest: S.Stmt) -> Kernel:
    return insert(kernel.sites[key_of(holder.stmt)], at, nest)


def cache_read(block: Site[S.Block], buffer: Buffer, scope: str, consumers: Blocks) -> Staged:
    flow = Dataflow(block.scope)
    holder, start, stop = _read_point(flow, block, buffer)
    readers = (site for site in flow.readers(buffer) if site is not holder and site.is_under(holder))
    valid = [site for site in readers if start <= position(holder, site) < stop]
    for consumer in consumers:
        if consumer not in valid:
            raise ScheduleError(f"{consumer} does not read the same `{buffer.name}` as {block}")
    chosen: Sequence[Site[S.Stmt]] = consumers or [site for site in valid if isinstance(site.stmt, S.Block)]
    cache = _cache_of(buffer, scope)
    copy = copy_stage(cache.name, cache, buffer, buffer.shape)
    region = _region(copy, holder.inside, accesses_in(holder, buffer, chosen))
    nest = nest_over(copy, holder.inside, region, guards=_shared_guards(holder, chosen))
    kernel = edit(block.kernel, {site: substitute(site.stmt, {buffer: cache}) for site in chosen})
    return _finish(_staged(kernel, holder, start, nest), block, cache, []), copy


def _write_point(flow: Dataflow, block: Site[S.Block], buffer: Buffer) -> tuple[Site[S.Stmt], int]:
    """The body and the statement in it, after which the block's result is copied out."""
    others = [*flow.readers(buffer), *flow.writers(buffer), *filter(None, [flow.allocation(buffer)])]
    holder = _holder(block, others)
    here = position(holder, block)
    if any(init.is_under(holder) for init in block.above(S.Init)):
        raise ScheduleError(f"{block} is inside a T.init(); use `decompose_reduction` first")
    for other in others:
        if other is not block and other.is_under(holder.parts[here]):
            raise ScheduleError(f"{other} uses `{buffer.name}` in the same statement that holds {block}")
    return holder, here


def cache_write(block: Site[S.Block], buffer: Buffer, scope: str, consumers: Blocks) -> Staged:
    flow = Dataflow(block.scope)
    holder, here = _write_point(flow, block, buffer)
    cache = _cache_of(buffer, scope)
    copy = copy_stage(cache.name, buffer, cache, buffer.shape)
    known, accesses = holder.inside, accesses_in(holder, buffer, [block])
    written = _region(copy, known, [access for access in accesses if access.is_write])
    if holder is block.scope:
        # The copy's axes are all that it runs over, which lets it move like any other block.
        copy = replace(copy, axes=tuple(_narrowed(axis, known, written[axis.var]) for axis in copy.axes))
    out = nest_over(copy, known, written, guards=_shared_guards(holder, [block]))
    later = [site for site in consumers if site is not block]
    if later and (holder is not block.scope or len(flow.writers(buffer)) > 1):
        raise ScheduleError(
            f"other blocks can read the cache only if {block} alone writes `{buffer.name}`, before them"
        )
    kernel = edit(block.kernel, {site: substitute(site.stmt, {buffer: cache}) for site in (block, *later)})
    kernel = _staged(kernel, holder, here + 1, out)
    if first_unwritten(accesses_in(kernel.sites[key_of(holder.stmt)], cache)):
        # The block adds to what is there, or leaves gaps, so the cache must start as a copy.
        load = copy_stage(f"{cache.name}_load", cache, buffer, buffer.shape)
        region = {} if later else _region(load, known, accesses)
        kernel = _staged(kernel, holder, here, nest_over(load, known, region))
    return _finish(kernel, block, cache, [buffer]), copy


def _narrowed(axis: S.Axis, known: Analyzer, span: Extent) -> S.Axis:
    if not (known.nonnegative(span.low) and known.positive(known.poly(axis.stop) - span.high)):
        return axis
    return replace(axis, start=span.low.to_expr(axis.var.dtype), stop=(span.high + 1).to_expr(axis.var.dtype))


def reindex(block: Site[S.Block], buffer: Buffer, writing: bool) -> Staged:
    """Stage the buffer with one dimension for each axis that its index uses."""
    require_pure(block)
    flow, stmt = Dataflow(block.scope), block.stmt
    accesses = block.axes_footprint.by_buffer[buffer]
    indices = accesses[0].indices
    same = all(structural_equal(a.indices, indices) and not a.moving for a in accesses)
    if indices is None or not same or any(a.context.guards or not a.context.certain for a in accesses):
        raise ScheduleError(f"{block} must use just one element of `{buffer.name}` at each point, always")
    holder, at = _write_point(flow, block, buffer) if writing else _read_point(flow, block, buffer)[:2]
    changes = any(flow.writers(source) for source in symbols(indices) if isinstance(source, Buffer))
    if holder is not block.scope or not covers_axes(block, stmt.axes) or changes:
        raise ScheduleError(f"{block} must run over all of its axes, in a nest of its own")
    old = [axis for axis in stmt.axes if axis.var in set(find(indices, Var))]
    axes = [replace(axis, var=Var(f"v{n}", axis.var.dtype), kind="spatial") for n, axis in enumerate(old)]
    shape = block.scope.inside.extents([axis.stop for axis in old])
    cache = Buffer(f"{buffer.name}_reindex", shape, buffer.dtype, buffer.storage_scope)
    theirs = substitute(buffer[indices], {a.var: b.var for a, b in zip(old, axes, strict=True)})
    ours = cache[tuple(axis.var for axis in axes)]
    copy = stage(cache.name, axes, *((theirs, ours) if writing else (ours, theirs)))
    point = tuple(axis.var for axis in old)
    changed = rewrite_accesses(stmt, buffer, lambda item: replace(item, buffer=cache, indices=point))
    kernel = _staged(block.replace(changed), holder, at + writing, nest_over(copy, holder.inside, {}))
    return _finish(kernel, block, cache, [buffer]), copy


def _factors(block: Site[S.Block], operands: bool) -> tuple[PrimExpr, Sequence[PrimExpr]]:
    """The term of a reduction, and the parts of it that `stage_factor` counts."""
    if operands:
        if (contraction := contraction_of(block.stmt)) is None:
            raise ScheduleError(f"{block} is not a contraction")
        return contraction.term, contraction.operands
    match reduction_of(block.stmt):
        case Reduction(results=(E.Add(),), values=(E.Mul() as term,)):
            return term, [narrow(term.a), narrow(term.b)]
    raise ScheduleError(f"{block} is not a sum of products of two factors, 0 and 1")


def stage_factor(block: Site[S.Block], index: int, operand: bool, dtype: str) -> Staged:
    require_pure(block)
    stmt, found = block.stmt, reduction_of(block.stmt)
    term, factors = _factors(block, operand)
    if found is None or index not in range(len(factors)):
        raise ScheduleError(f"the factors of {block} are numbered from 0 to {len(factors) - 1}")
    factor, loops = factors[index], _own_loops(block)
    kept = dtype_of(dtype or factor.dtype)
    both_int = all(kind.is_int and kind.lanes == 1 for kind in (kept, factor.dtype))
    if kept != factor.dtype and not (both_int and fits(value_range(factor), kept)):
        raise ScheduleError(f"{kept} may not hold every value of `{factor}`")
    old = [axis for axis in stmt.axes if axis.var in set(find(factor, Var))]
    axes = new_axes([axis.stop for axis in old])
    source = next((load.buffer.name for load in find(factor, E.BufferLoad)), stmt.name_hint)
    cache = Buffer(f"{source}_staged", block.scope.inside.extents([axis.stop for axis in old]), kept)
    outside = set(walk(term, lambda item: item not in set(factors))) - set(factors)
    is_guarded = any(isinstance(item, E.Select | E.And | E.Or) for item in outside)
    value = _in_bounds(factor, with_ranges(block.scope.inside, stmt.axes)) if is_guarded else factor
    value = substitute(value, {a.var: b.var for a, b in zip(old, axes, strict=True)})
    copy = stage(cache.name, axes, cache[tuple(axis.var for axis in axes)], ops.cast(value, kept))
    staged = cache[tuple(axis.var for axis in old)]
    same = (x for x in find(term, PrimExpr) if any(structural_equal(y, factor) for y in (x, narrow(x))))
    uses_of_it = {item: ops.cast(staged, item.dtype) for item in same}
    term = substitute(term, {other: other for other in factors} | uses_of_it)
    update = found.update(found.places, [term])
    if isinstance(term, E.Add) and isinstance(found.results[0], E.Add):  # so that both are multiply-adds
        update = replace(update, value=E.Add(E.Add(found.places[0], term.a), term.b))
    body = S.seq(None if stmt.init is None else S.Init(stmt.init), update)
    nest = S.nest([loop.stmt for loop in loops], with_regions(replace(stmt, body=body)))
    kernel = loops[0].replace(S.seq(nest_over(copy, block.scope.inside, {}), nest))
    return allocate(kernel.block(block.scope.stmt), cache), copy


def _in_bounds(expr: PrimExpr, known: Analyzer) -> PrimExpr:
    """For an expression that leaves its guard behind: a load outside its buffer gives zero."""

    def guarded(item: object) -> PrimExpr | None:
        if not isinstance(item, E.BufferLoad):
            return None
        dimensions = zip(item.indices, item.buffer.shape, strict=True)
        inside = ops.all_of(*(ops.all_of(at >= 0, at < size) for at, size in dimensions))
        return ops.if_then_else(known.simplify(inside), item, ops.const(0, item.dtype))

    return rewrite(expr, guarded)


def pad_einsum(block: Site[S.Block], padding: Sequence[int]) -> Kernel:
    """Round each axis up to a multiple, with padded copies of the buffers that it indexes."""
    require_pure(block)
    flow, stmt, known = Dataflow(block.scope), block.stmt, block.scope.inside
    if len(padding) != len(stmt.axes) or any(multiple < 1 for multiple in padding):
        raise ScheduleError(f"give one positive number for each of the {len(stmt.axes)} axes of {block}")
    multiples = zip(stmt.axes, padding, strict=True)
    rounded = {axis.var: known.simplify(ops.ceildiv(axis.stop, m) * m) for axis, m in multiples}
    grown = {a.var: a for a in stmt.axes if not known.equal(rounded[a.var], a.stop)}
    if not grown:
        return block.kernel
    loops = _own_loops(block)
    _require_zero_is_harmless(block, grown)
    before, after, pads = [], [], {}
    for buffer, accesses in block.axes_footprint.by_buffer.items():
        sizes = _indexed_by(buffer, accesses, grown)
        if sizes:
            padded = [rounded[sizes[d].var] if d in sizes else size for d, size in enumerate(buffer.shape)]
            shape = known.extents(padded)
            real = [sizes[d].stop if d in sizes else size for d, size in enumerate(buffer.shape)]
            pad = pads[buffer] = Buffer(f"{buffer.name}_pad", shape, buffer.dtype, buffer.storage_scope)
            if buffer in uses(stmt).writes:
                _write_point(flow, block, buffer)
                ends: dict[PrimExpr, PrimExpr] = {axis.var: axis.stop for axis in stmt.axes}
                real = [ends.get(at, size) for at, size in zip(accesses[0].indices or (), real, strict=True)]
                after.append(nest_over(copy_stage(pad.name, buffer, pad, real), known, {}))
            else:
                before.append(nest_over(_zero_padded(pad, buffer, real, sizes), known, {}))
    axes = tuple(replace(axis, stop=rounded[axis.var]) if axis.var in grown else axis for axis in stmt.axes)
    stops = {axis.value: axis.stop for axis in axes}
    headers = [replace(loop.stmt, stop=stops[loop.stmt.loop_var]) for loop in loops]
    body = S.seq(*before, S.nest(headers, replace(substitute(stmt, pads), axes=axes)), *after)
    if any(first_unwritten(footprint(body, known).by_buffer[pad]) for pad in pads.values()):
        raise ScheduleError(f"{block} does not write the whole of its output")
    return allocate(loops[0].replace(body).block(block.scope.stmt), *pads.values())


def fuse_axes(block: Site[S.Block], outer: Var, inner: Var) -> Kernel:
    """One spatial axis, and one loop, in the place of two."""
    require_pure(block)
    stmt, loops = block.stmt, [loop.stmt for loop in _own_loops(block)]
    first, second = (next(axis for axis in stmt.axes if axis.var is var) for var in (outer, inner))
    stop = first.stop * second.stop
    loop_var = Var(f"{first.value}_{second.value}", stop.dtype)
    both = replace(first, var=Var(f"v{loop_var}", stop.dtype), stop=stop, value=loop_var)
    parts = {outer: both.var // second.stop, inner: both.var % second.stop}
    body = substitute(stmt.body, {var: ops.cast(value, var.dtype) for var, value in parts.items()})
    axes = tuple(both if axis is first else axis for axis in stmt.axes if axis is not second)
    others = [loop for loop in loops if loop.loop_var is not second.value]
    kept = [S.loop(loop_var, stop, S.seq()) if loop.loop_var is first.value else loop for loop in others]
    return block.loops[0].replace(S.nest(kept, with_regions(replace(stmt, axes=axes, body=body))))


def _own_loops(block: Site[S.Block]) -> list[Site[S.For]]:
    loops, axes = block.loops, {axis.value: axis for axis in block.stmt.axes}
    plain = len(loops) == len(axes) == len(block.stmt.axes) and block.stmt.predicate is None
    plain = plain and all(len(loop.parts) == 1 and E.int_value(loop.stmt.start) == 0 for loop in loops)
    if not plain or not all(is_axis_of(axes.get(loop.stmt.loop_var), loop.stmt) for loop in loops):
        raise ScheduleError(
            f"each axis of {block} must still have a loop of its own, with nothing else under it"
        )
    return loops


def _indexed_by(buffer: Buffer, accesses: Sequence[Access], grown: dict[Var, S.Axis]) -> dict[int, S.Axis]:
    """The dimensions of a buffer that padded axes index."""
    rows = [access.indices or () for access in accesses]
    found = [{d: grown[i] for d, i in enumerate(row) if isinstance(i, Var) and i in grown} for row in rows]
    compound = tuple(i for row in rows for i in row if not isinstance(i, Var))
    mixed = not grown.keys().isdisjoint(symbols(compound))
    if mixed or any(other != found[0] for other in found) or any(a.indices is None for a in accesses):
        raise ScheduleError(
            f"a padded axis must be a whole index of `{buffer.name}`, the same in each of its uses"
        )
    return found[0]


def _require_zero_is_harmless(block: Site[S.Block], grown: dict[Var, S.Axis]) -> None:
    """Extra steps of a reduction must add zero, so it must be a sum of products of padded loads."""
    for var in (var for var, axis in grown.items() if axis.kind == "reduce"):
        found = reduction_of(block.stmt)
        sums = found is not None and all(isinstance(result, E.Add) for result in found.results)
        factors = walk(found.values, lambda item: isinstance(item, E.Mul | E.Cast)) if found else ()
        leaves = [item for item in factors if not isinstance(item, E.Mul | E.Cast)]
        padded = all(isinstance(item, E.BufferLoad) and var in set(item.indices) for item in leaves)
        if not sums or not padded:
            raise ScheduleError(
                f"padding `{var.name}` would change {block}, which is not a sum of products over it"
            )


def _zero_padded(pad: Buffer, source: Buffer, real: Sequence[PrimExpr], grown: dict[int, S.Axis]) -> S.Block:
    axes = new_axes(pad.shape)
    point = tuple(axis.var for axis in axes)
    inside = ops.all_of(*(point[d] < real[d] for d in grown))
    return stage(pad.name, axes, pad[point], ops.if_then_else(inside, source[point], ops.const(0, pad.dtype)))
