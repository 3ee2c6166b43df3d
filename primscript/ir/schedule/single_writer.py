"""Make each nest of a body the only writer of its buffer, as far as that is possible."""

from collections.abc import Sequence

from primscript.ir.analysis.access import Access, footprint
from primscript.ir.analysis.aliasing import determined_loops
from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.coverage import covers, first_unwritten
from primscript.ir.analysis.dependence import pairs
from primscript.ir.analysis.reduction import is_accumulation, plain_stores, reduction_of
from primscript.ir.analysis.regions import with_regions
from primscript.ir.analysis.symbols import fresh_copy, loaded, perfect_nest
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, Node, S, find, ops, replace, rewrite, substitute
from primscript.ir.schedule.dataflow import is_axis_of, uses


def single_writers(parts: list[S.Stmt], known: Analyzer) -> list[S.Stmt]:
    return _single_assignments(_merged_inits(parts, known), known)


def standard_nest(stmt: S.Stmt) -> S.Block | None:
    """The block of a nest in which each loop is exactly one axis, in order."""
    loops = perfect_nest(stmt)
    block = loops[-1].body if loops else stmt
    if not isinstance(block, S.Block) or block.predicate is not None or len(loops) != len(block.axes):
        return None
    for axis, loop in zip(block.axes, loops, strict=True):
        is_plain = loop.kind == S.ForKind.SERIAL and E.int_value(loop.start) == 0
        if not (is_plain and is_axis_of(axis, loop) and axis.kind in ("spatial", "reduce")):
            return None
    used = find((block.body, *(loop.stop for loop in loops)), E.Var)
    is_closed = {loop.loop_var for loop in loops}.isdisjoint(used)
    return block if is_closed and plain_stores(block.update) else None


def _touches(stmt: S.Stmt, buffer: Buffer, writing_only: bool = False) -> bool:
    groups = [uses(inner) for inner in S.walk_statements(stmt) if not isinstance(inner, S.SeqStmt | S.Block)]
    return any(buffer in group.writes or (buffer in group.reads and not writing_only) for group in groups)


def _merged_inits(parts: list[S.Stmt], known: Analyzer) -> list[S.Stmt]:
    """Give each reduction that has no init the stores that came before it, or else a buffer of its own."""
    done: list[S.Stmt] = []
    for stmt in parts:
        block = standard_nest(stmt)
        is_open = block is not None and block.init is None and block.axes_of("reduce")
        if block is None or not (is_open and is_accumulation(block)):
            done.append(stmt)
        elif (merged := _take_init(block, done)) is not None:
            done.append(substitute(stmt, {block: merged}))
        else:
            done += _accumulated_apart(stmt, block, known)
    return done


def _take_init(block: S.Block, earlier: list[S.Stmt]) -> S.Block | None:
    if not isinstance(update := block.body, S.BufferStore):
        return None
    at = next((n for n in reversed(range(len(earlier))) if _touches(earlier[n], update.buffer)), None)
    if at is None or (first := standard_nest(earlier[at])) is None:
        return None
    if not isinstance(start := first.body, S.BufferStore) or start.buffer is not update.buffer:
        return None
    spatial = block.axes_of("spatial")
    passed = S.seq(*earlier[at:])
    stale = any(_touches(passed, source, writing_only=True) for source in uses(first).reads)
    if len(spatial) != len(first.axes) or stale or S.find_statements(passed, S.Return):
        return None
    first_axes, own_axes = _in_index_order(first.axes, start), _in_index_order(spatial, update)
    matched = zip(first_axes, own_axes, strict=True)
    renamed = substitute(start, {old.var: ops.cast(new.var, old.var.dtype) for old, new in matched})
    ours = (*update.indices, *(axis.stop for axis in own_axes))
    theirs = (*renamed.indices, *(axis.stop for axis in first_axes))
    if not all(map(Analyzer().equal, ours, theirs)):
        return None
    del earlier[at]
    return with_regions(replace(block, body=S.seq(S.Init(replace(renamed, indices=update.indices)), update)))


def _in_index_order(axes: Sequence[S.Axis], store: S.BufferStore) -> list[S.Axis]:
    places = {var: at for at, var in enumerate(find(store.indices, E.Var))}
    return sorted(axes, key=lambda axis: places.get(axis.var, -1))


def _accumulated_apart(stmt: S.Stmt, block: S.Block, known: Analyzer) -> list[S.Stmt]:
    """`C += sum` as `total = sum`, from the identity, and then `C += total`."""
    found = reduction_of(block)
    if found is None or len(found.places) > 1:
        return [stmt]
    spatial, place = block.axes_of("spatial"), found.places[0]
    shape = tuple(ops.maximum(axis.stop, 0) for axis in spatial)
    total = Buffer(f"{place.buffer.name}_total", shape, place.dtype)[tuple(axis.var for axis in spatial)]
    start = S.Init(S.BufferStore(total.buffer, found.identities[0], total.indices))
    body = S.seq(start, found.update([total], found.values))
    inner = replace(block, name_hint=total.buffer.name, body=body)
    outer = replace(block, axes=tuple(spatial), body=found.update([place], [total]))
    loops = [loop for loop in perfect_nest(stmt) if any(axis.value is loop.loop_var for axis in spatial)]
    if not is_inside(known.enter_all(loops), substitute(place, outer.bindings)):
        # With no terms the loops never touch the place, which then need not exist.
        some = known.simplify(ops.all_of(*(axis.stop > 0 for axis in block.axes if axis.kind == "reduce")))
        outer = outer if E.int_value(some) else replace(outer, predicate=some)
    summing = substitute(stmt, {block: with_regions(inner)})
    return [S.Allocate(total.buffer), summing, fresh_copy(S.nest(loops, with_regions(outer)))]


def _single_assignments(parts: list[S.Stmt], known: Analyzer) -> list[S.Stmt]:
    """A nest whose result a later one wholly overwrites gets a buffer of its own."""
    fresh: list[S.Allocate] = []
    for first in range(len(parts)):
        block = standard_nest(parts[first])
        if block is None or len(uses(block).writes) != 1:
            continue
        (buffer,) = uses(block).writes
        writers = (n for n in range(first + 1, len(parts)) if _touches(parts[n], buffer, writing_only=True))
        last = next(writers, None)
        if last is not None and _is_replaced(parts[first : last + 1], buffer, known):
            version = Buffer(f"{buffer.name}_{len(fresh)}", buffer.shape, buffer.dtype)
            fresh.append(S.Allocate(version))
            for at in range(first, last + 1):
                loads = at != first or block.init is not None
                parts[at] = _renamed(parts[at], buffer, version, stores=at == first, loads=loads)
    for allocate in fresh:
        parts.insert(next(at for at, stmt in enumerate(parts) if _touches(stmt, allocate.buffer)), allocate)
    return parts


def _is_replaced(parts: list[S.Stmt], buffer: Buffer, known: Analyzer) -> bool:
    """Whether the first nest's result is read only up to the last, which overwrites all of it."""
    first, last = standard_nest(parts[0]), standard_nest(parts[-1])
    whole = S.seq(*parts)
    if first is None or last is None or find(whole, E.Address) or S.find_statements(whole, S.Return):
        return False
    if not all(standard_nest(part) or isinstance(part, S.Allocate | S.Bind) for part in parts):
        return False
    if last.axes_of("reduce") or not isinstance(last.body, S.BufferStore):
        return False
    if buffer in loaded(first.init) or (first.init is None and first.axes_of("reduce")):
        return False
    accesses = footprint(whole, known).by_buffer[buffer]
    of_first, of_last = ([a for a in accesses if a.context.block is block] for block in (first, last))
    if _sees_own_stores(of_last, known) or (first.init is None and _sees_own_stores(of_first, known)):
        return False
    stores = [access for access in of_first if access.is_write]
    # Without an init, the first nest goes on reading the old buffer.
    reads = [a for a in accesses if not a.is_write and (first.init is not None or a not in of_first)]
    is_aligned = all(access.polys == of_last[-1].polys for access in of_last)
    if not is_aligned or first_unwritten([*stores, *reads]):
        return False
    return all(covers(of_last[-1], store) for store in stores)


def _sees_own_stores(accesses: list[Access], known: Analyzer) -> bool:
    """Whether a nest may read what it has stored itself, whatever its axes claim."""
    stores = sum(access.is_write for access in accesses)
    if stores == len(accesses):
        return False
    loops = {loop.loop_var for loop in accesses[0].context.loops}
    return stores > 1 or any(determined_loops(known, pair) not in (None, loops) for pair in pairs(accesses))


def _renamed(stmt: S.Stmt, old: Buffer, new: Buffer, stores: bool, loads: bool) -> S.Stmt:
    def rename(item: Node) -> Node | None:
        if isinstance(item, S.Block):
            return with_regions(replace(item, name_hint=new.name if stores else item.name_hint))
        chosen = (stores and isinstance(item, S.BufferStore)) or (loads and isinstance(item, E.BufferLoad))
        return replace(item, buffer=new) if chosen and getattr(item, "buffer", None) is old else None

    return rewrite(stmt, rename)
