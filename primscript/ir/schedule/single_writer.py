"""Make each nest of a body the only writer of its buffer, as far as that is possible."""

from __future__ import annotations

from primscript.ir.analysis.access import Access, footprint
from primscript.ir.analysis.aliasing import determined_loops
from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.coverage import covers, first_unwritten
from primscript.ir.analysis.dependence import pairs
from primscript.ir.analysis.reduction import is_accumulation, plain_stores, reduction_of
from primscript.ir.analysis.regions import with_regions
from primscript.ir.arith import Analyzer
from primscript.ir.core import expr as E
from primscript.ir.core import ops
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.node import Node, find, replace, rewrite, substitute
from primscript.ir.schedule.dataflow import uses
from primscript.ir.schedule.site import renewed


def single_writers(parts: list[S.Stmt], known: Analyzer) -> list[S.Stmt]:
    return _single_assignments(_merged_inits(parts, known), known)


def standard_nest(stmt: S.Stmt) -> S.Block | None:
    """The block of a nest in which each loop is exactly one axis, in order."""
    loops = []
    while isinstance(stmt, S.For) and stmt.kind == S.ForKind.SERIAL and E.int_value(stmt.start) == 0:
        loops.append(stmt)
        stmt = stmt.body
    if not isinstance(stmt, S.Block) or stmt.predicate is not None or len(loops) != len(stmt.axes):
        return None
    same = all(
        axis.value is loop.loop_var and structural_equal((axis.start, axis.stop), (loop.start, loop.stop))
        for loop, axis in zip(loops, stmt.axes, strict=True)
    )
    variables = {header.loop_var for header in loops}
    regular = same and variables.isdisjoint(find((stmt.body, *(header.stop for header in loops)), E.Var))
    stores = plain_stores(stmt.update)
    return (
        stmt if regular and stores and all(axis.kind in ("spatial", "reduce") for axis in stmt.axes) else None
    )


def _touches(stmt: S.Stmt, buffer: Buffer, writing_only: bool = False) -> bool:
    groups = [uses(inner) for inner in S.walk_statements(stmt) if not isinstance(inner, S.SeqStmt | S.Block)]
    return any(buffer in group.writes or (buffer in group.reads and not writing_only) for group in groups)


def _merged_inits(parts: list[S.Stmt], known: Analyzer) -> list[S.Stmt]:
    """Give each reduction that has no init the stores that came before it, or else a buffer of its own."""
    done: list[S.Stmt] = []
    for stmt in parts:
        block = standard_nest(stmt)
        reduces = block is not None and any(axis.kind == "reduce" for axis in block.axes)
        if block is None or block.init is not None or not (reduces and is_accumulation(block)):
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
    first = None if at is None else standard_nest(earlier[at])
    if (
        at is None
        or first is None
        or not isinstance(start := first.body, S.BufferStore)
        or start.buffer is not update.buffer
    ):
        return None
    spatial = [axis for axis in block.axes if axis.kind == "spatial"]
    passed = S.seq(*earlier[at:])
    stale = any(_touches(passed, source, writing_only=True) for source in uses(first).reads)
    if len(spatial) != len(first.axes) or stale or S.find_statements(passed, S.Return):
        return None
    first_axes, own_axes = (
        sorted(axes, key=lambda a: _first_use(a, store))
        for axes, store in ((first.axes, start), (spatial, update))
    )
    renamed = substitute(
        start, {a.var: ops.cast(b.var, a.var.dtype) for a, b in zip(first_axes, own_axes, strict=True)}
    )
    ours, theirs = (
        (*store.indices, *(axis.stop for axis in axes))
        for store, axes in ((update, own_axes), (renamed, first_axes))
    )
    if not all(map(Analyzer().equal, ours, theirs)):
        return None
    del earlier[at]
    return with_regions(replace(block, body=S.seq(S.Init(replace(renamed, indices=update.indices)), update)))


def _first_use(axis: S.Axis, store: S.BufferStore) -> int:
    return next((at for at, var in enumerate(find(store.indices, E.Var)) if var is axis.var), -1)


def _accumulated_apart(stmt: S.Stmt, block: S.Block, known: Analyzer) -> list[S.Stmt]:
    """`C += sum` as `total = sum`, from the identity, and then `C += total`."""
    found = reduction_of(block)
    if found is None or len(found.places) > 1:
        return [stmt]
    spatial = [axis for axis in block.axes if axis.kind == "spatial"]
    place = found.places[0]
    shape = tuple(ops.maximum(axis.stop, 0) for axis in spatial)
    total = Buffer(f"{place.buffer.name}_total", shape, place.dtype)[tuple(axis.var for axis in spatial)]
    start = S.Init(S.BufferStore(total.buffer, found.identities[0], total.indices))
    inner = replace(
        block, name_hint=total.buffer.name, body=S.seq(start, found.update([total], found.values))
    )
    outer = replace(block, axes=tuple(spatial), body=found.update([place], [total]))
    loops = [
        header
        for header in S.find_statements(stmt, S.For)
        if any(a.value is header.loop_var for a in spatial)
    ]
    if not is_inside(known.enter_all(loops), substitute(place, outer.bindings)):
        # With no terms the loops never touch the place, which then need not exist.
        some = known.simplify(ops.all_of(*(axis.stop > 0 for axis in block.axes if axis.kind == "reduce")))
        outer = outer if E.int_value(some) else replace(outer, predicate=some)
    return [
        S.Allocate(total.buffer),
        substitute(stmt, {block: with_regions(inner)}),
        renewed(S.nest(loops, with_regions(outer))),
    ]


def _single_assignments(parts: list[S.Stmt], known: Analyzer) -> list[S.Stmt]:
    """A nest whose result a later one wholly overwrites gets a buffer of its own."""
    fresh: list[S.Allocate] = []
    for first in range(len(parts)):
        block = standard_nest(parts[first])
        if block is None or len(uses(block).writes) != 1:
            continue
        (buffer,) = uses(block).writes
        last = next(
            (n for n in range(first + 1, len(parts)) if _touches(parts[n], buffer, writing_only=True)), None
        )
        if last is not None and _is_replaced(parts[first : last + 1], buffer, known):
            version = Buffer(f"{buffer.name}_{len(fresh)}", buffer.shape, buffer.dtype)
            fresh.append(S.Allocate(version))
            for at in range(first, last + 1):
                parts[at] = _renamed(
                    parts[at],
                    buffer,
                    version,
                    stores=at == first,
                    loads=at != first or block.init is not None,
                )
    for allocate in fresh:
        parts.insert(next(at for at, stmt in enumerate(parts) if _touches(stmt, allocate.buffer)), allocate)
    return parts


def _is_replaced(parts: list[S.Stmt], buffer: Buffer, known: Analyzer) -> bool:
    """Whether the first nest's result is read only up to the last, which overwrites all of it."""
    first, last = standard_nest(parts[0]), standard_nest(parts[-1])
    if (
        first is None
        or last is None
        or any(find(part, E.Address) or S.find_statements(part, S.Return) for part in parts)
    ):
        return False
    if not all(standard_nest(part) or isinstance(part, S.Allocate | S.Bind) for part in parts):
        return False
    if any(axis.kind != "spatial" for axis in last.axes) or not isinstance(last.body, S.BufferStore):
        return False
    if first.init is not None and any(load.buffer is buffer for load in find(first.init, E.BufferLoad)):
        return False
    if first.init is None and any(axis.kind != "spatial" for axis in first.axes):
        return False
    accesses = footprint(S.seq(*parts), known).by_buffer[buffer]
    of_first, of_last = ([a for a in accesses if a.context.block is block] for block in (first, last))
    if _sees_own_stores(of_last, known) or (first.init is None and _sees_own_stores(of_first, known)):
        return False
    stores = [access for access in of_first if access.is_write]
    # Without an init, the first nest goes on reading the old buffer.
    reads = [a for a in accesses if not a.is_write and (first.init is not None or a not in of_first)]
    return (
        all(access.polys == of_last[-1].polys for access in of_last)
        and first_unwritten([*stores, *reads]) is None
        and all(covers(of_last[-1], store) for store in stores)
    )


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
