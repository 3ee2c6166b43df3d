"""Bring the many spellings of a loop nest to the few that scheduling knows.

for i, j in T.grid(n, Length[0]):          stop = Length[0]
    if Keep[i] and j <= i:                 for i in range(n):
        if X[i, j] > 0:               ->       if Keep[i]:
            S[i] += X[i, j]                        for j in range(min(stop, i + 1)):
                                                       S[i] = S[i] + X[i, j] if X[i, j] > 0 else S[i]

Loaded bounds get names. Guards move out as far as they can, or into the bounds. A conditional update
becomes a choice of values, and a sum into an element whose neighbours are read is kept in a local.
"""

import itertools
import math

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.dependence import Dependence, carried
from primscript.ir.analysis.reduction import reduction_in
from primscript.ir.analysis.symbols import (
    definitions,
    fresh_copy,
    is_invariant,
    jumps_out,
    loaded,
    perfect_nest,
    stored,
    symbols,
)
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import SCALAR, Buffer, E, S, find, ops, replace, substitute, walk
from primscript.ir.core.dtype import INT32, INT64
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.intrinsics import has_effects, is_volatile
from primscript.ir.passes.gather import flattened, gathered
from primscript.ir.passes.interchange import is_computable
from primscript.ir.passes.remove_continue import remove_continue
from primscript.ir.passes.simplify import Simplifier
from primscript.ir.passes.walker import map_branches

_WINDOW = 16  # a loop up to this long keeps its guards, which lowering removes away from the borders
_LONGEST_STRIP = 1 << 24
_ENDLESS = 1 << 62  # iterations, which no run finishes; a greater count would wrap when it is rounded up
_MOST_COPIED = 40  # statements, when a loop is repeated for each arm of an `if`


def normalize(body: S.Stmt, known: Analyzer) -> S.Stmt:
    return _body(remove_continue(body), known)


def _body(body: S.Stmt, known: Analyzer) -> S.Stmt:
    parts = []
    for stmt in S.statements(body):
        if isinstance(stmt, S.Bind):
            known.bind(stmt.var, stmt.value)
        elif isinstance(stmt, S.For) and stmt.kind in (S.ForKind.SERIAL, S.ForKind.PARALLEL):
            stmt = _loop(stmt, known)
        elif isinstance(stmt, S.IfThenElse):
            stmt = _branches(stmt, known)
        elif isinstance(stmt, S.While):
            stmt = replace(stmt, body=_body(stmt.body, known))
        parts.append(stmt)
    return S.seq(*parts)


def _is_safe(expr: object, known: Analyzer) -> bool:
    """Whether it may be evaluated where the program would not have."""
    return all(is_inside(known, load) for load in find(expr, E.BufferLoad))


def _loop(loop: S.For, known: Analyzer) -> S.Stmt:
    if is_volatile((loop.start, loop.stop)):
        bounds = {"start": loop.start, "stop": loop.stop}
        names = {key: E.Var(key, bound.dtype) for key, bound in bounds.items() if is_volatile(bound)}
        lets = (S.Bind(names[key], bounds[key]) for key in names)
        named = replace(loop, **names)
        is_small = all(known.fits(known.exact(bound) * 4, bound.dtype) for bound in bounds.values())
        return _body(S.seq(*lets, named if is_small else widened(named)), known)
    if loop.kind == S.ForKind.PARALLEL and relies_on_guards(loop, known):
        return loop
    if loop.loop_var.dtype == INT32 and _count_may_wrap(loop, known):
        loop = widened(loop)
    stop, is_from_zero = known.poly(loop.stop), E.int_value(loop.start) in range(_WINDOW)
    if is_from_zero and not stop.height and _ENDLESS < known.interval(stop)[1] < math.inf:
        loop = replace(loop, stop=ops.minimum(loop.stop, _ENDLESS))
    if (changed := _peeled(loop, known) or gathered(loop, known)) is not None:
        return _body(changed, known)
    if (split := _as_digits(loop, known)) is not None:
        return _loop(split, known)
    loop = _as_window(loop, known) or loop
    if isinstance(whole := _with_guards_innermost(loop, known), S.For):
        loop = whole
    return _moved_out(replace(loop, body=_body(loop.body, known.enter(loop))), known)


def relies_on_guards(loop: S.For, known: Analyzer) -> bool:
    """Whether only an `if` may keep two iterations from updating one element.

    A choice of values would write the old one back, and so could undo another thread's update.
    """
    updated: set[Buffer] = set()

    def unguarded(stmt: S.Stmt) -> S.Stmt | None:
        if not isinstance(stmt, S.IfThenElse) or len(S.bodies(stmt)) > 1 or S.find_statements(stmt, S.For):
            return None
        updated.update(stored(stmt) & loaded(stmt))
        return stmt.then_case

    bare = replace(loop, body=S.map_statements(loop.body, unguarded))
    groups = footprint(bare, known).by_buffer if (shared := updated - definitions(loop)) else {}
    return any(carried(known, bare, groups.get(buffer, ())) for buffer in shared)


def _count_may_wrap(loop: S.For, known: Analyzer) -> bool:
    """Up to an int32 parameter there may be more iterations than an int32 holds, with a last strip."""
    counts = (read(loop.stop) - read(loop.start) for read in (known.poly, known.exact))
    ends = (known.apply("max", count, Poly.of(0)) + _LONGEST_STRIP for count in counts)
    return not any(known.fits(end, INT32) for end in ends)


def widened(loop: S.For) -> S.For:
    """Counting in int64. Where a bound may be any int32, cutting the range into strips could wrap."""
    narrow, wide = loop.loop_var, E.Var(loop.loop_var.name, INT64)
    if narrow.dtype.bits == 64:
        return loop
    start, stop = ops.cast(loop.start, INT64), ops.cast(loop.stop, INT64)
    body = substitute(loop.body, {narrow: ops.cast(wide, narrow.dtype)})
    return replace(loop, loop_var=wide, start=start, stop=stop, body=body)


def _peeled(loop: S.For, known: Analyzer) -> S.Stmt | None:
    """A body's opening `if k == 0: total = 0`, done ahead of the loop."""
    first, *rest = S.statements(loop.body) or (None,)
    if loop.kind or not rest or not isinstance(first, S.IfThenElse) or len(S.bodies(first)) > 1:
        return None
    test, opening = first.condition, substitute(first.then_case, {loop.loop_var: loop.start})
    if not isinstance(test, E.EQ) or test.a is not loop.loop_var:
        return None
    if known.exact(test.b) != known.exact(loop.start) or jumps_out(opening):
        return None
    return S.seq(S.when(known.simplify(loop.start < loop.stop), opening), replace(loop, body=S.seq(*rest)))


def _as_window(loop: S.For, known: Analyzer) -> S.For | None:
    """`range(max(j - 2, 0), min(j + 3, n))` as five steps under a guard, which suits lanes along `j`."""
    starts = (loop.start.a, loop.start.b) if isinstance(loop.start, E.Max) else (loop.start,)
    stops = (loop.stop.a, loop.stop.b) if isinstance(loop.stop, E.Min) else (loop.stop,)
    is_clipped = len(starts) == len(stops) == 2
    for start, stop in itertools.product(starts, stops) if len(starts + stops) > 2 else ():
        length = (known.exact(stop) - known.exact(start)).constant
        if length and 0 < length <= _WINDOW and (is_clipped or E.int_value(start) is None) and not loop.kind:
            step = E.Var(loop.loop_var.name, loop.loop_var.dtype)
            index = start + step
            tests = [index >= x for x in starts if x is not start]
            tests += [index < x for x in stops if x is not stop]
            body = S.when(ops.all_of(*tests), substitute(loop.body, {loop.loop_var: index}))
            return replace(S.loop(step, length, body), span=loop.span)
    return None


def _with_guards_innermost(loop: S.For, known: Analyzer) -> S.Stmt | None:
    """A window of a convolution whose border is tested loop by loop, as one nest that a tile can take."""
    if not 1 < (E.int_value(loop.extent) or 0) <= _WINDOW:
        return None
    windows = S.map_statements(loop, lambda s: _as_window(s, known) if isinstance(s, S.For) else None)
    if (nest := flattened(windows)) is None or len(nest.loops) == len(perfect_nest(windows)):
        return None
    if not all(E.int_value(each.extent) for each in nest.loops) or is_volatile((*nest.tests, *nest.loops)):
        return None
    is_window = all(each.loop_var not in symbols(nest.store.indices) for each in nest.loops[:2])
    is_product = len(loaded(nest.store.value) - {nest.store.buffer}) > 1 and reduction_in(nest.store)
    return nest.statement() if nest.tests and is_window and is_product else None


def _as_digits(loop: S.For, known: Analyzer) -> S.For | None:
    """A loop over flat positions, which indices take apart with `// n` and `% n`, as two loops."""
    var, count = loop.loop_var, E.int_value(loop.stop)
    indices = tuple(item.indices for item in walk(loop) if isinstance(item, E.BufferLoad | S.BufferStore))
    parts = walk((indices, *S.find_statements(loop, S.Bind)))
    digits = [item for item in parts if isinstance(item, E.FloorDiv | E.FloorMod) and item.a is var]
    if S.find_statements(loop.body, S.For):  # a quotient alone may just pick a block's scale
        digits = [digit for digit in digits if isinstance(digit, E.FloorMod)]
    base = min((size for digit in digits if (size := E.int_value(digit.b) or 0) >= _WINDOW), default=0)
    if not (base and count and count > base and count % base == 0 and E.int_value(loop.start) == 0):
        return None
    own = definitions(loop)
    stores = [store for store in S.find_statements(loop, S.BufferStore) if store.buffer not in own]
    if jumps_out(loop.body) or not all(var in symbols(store.indices) for store in stores):
        return None
    high, low = E.Var(var.name, var.dtype), E.Var(var.name, var.dtype)
    inner = replace(S.loop(low, base, substitute(loop.body, {var: high * base + low})), span=loop.span)
    outer = replace(loop, loop_var=high, stop=ops.const(count // base, var.dtype))
    return replace(outer, body=Simplifier().statement(inner, known.enter(outer)))


def _moved_out(loop: S.For, known: Analyzer) -> S.Stmt:
    """The loop, whose body is normal already, with what does not vary taken out of it."""
    parts, changing = S.statements(loop.body), definitions(loop) | stored(loop)

    def can_move(value: E.PrimExpr) -> bool:
        is_fixed = value.dtype.is_int and changing.isdisjoint(symbols(value)) and not has_effects(value)
        return is_fixed and value.dtype.lanes == 1 and is_volatile(value) and _is_safe(value, known)

    # With a name, an integer that is loaded is one that the analysis can reason about.
    let = next((part for part in parts if isinstance(part, S.Bind) and can_move(part.value)), None)
    if let is not None:
        rest = replace(loop, body=S.seq(*(part for part in parts if part is not let)))
    elif (load := next(filter(can_move, _steering_loads(loop.body)), None)) is not None:
        let = S.Bind(E.Var(load.buffer.name.lower(), load.dtype), load)
        copies = (other for other in find(loop, E.BufferLoad) if structural_equal(other, load))
        rest = substitute(loop, dict.fromkeys(copies, let.var))
    if let is not None:
        known.bind(let.var, let.value)
        return S.seq(let, _moved_out(rest, known))
    is_long = (E.int_value(loop.extent) or _WINDOW + 1) > _WINDOW
    if is_long and (changed := _unguarded(loop, known) or _unswitched(loop, known)):
        return changed
    return with_accumulator(loop, known)


def _steering_loads(body: S.Stmt) -> list[E.BufferLoad]:
    """The loads in indices and in comparisons of integers."""
    places = [item.indices for item in walk(body) if isinstance(item, E.BufferLoad | S.BufferStore)]
    tests = [test for test in find(body, E.Compare) if test.a.dtype.is_int and find(test, E.Var)]
    return find((*places, *tests), E.BufferLoad)


def _unguarded(loop: S.For, known: Analyzer) -> S.Stmt | None:
    """A guard of the whole body, as a guard of the loop or as its bounds."""
    guard = loop.body
    if not isinstance(guard, S.IfThenElse) or len(S.bodies(guard)) > 1:
        return None
    kept: list[E.PrimExpr] = []
    outside, bounded = [], loop
    for test in ops.conjuncts(guard.condition):
        if is_invariant(test, loop) and _is_safe(test, known):
            outside.append(test)
        elif not has_effects(tuple(kept)) and (narrower := _narrowed(bounded, test, known)) is not None:
            bounded = narrower
        else:
            kept.append(test)
    if not outside and bounded is loop:
        return None
    test, body = ops.all_of(*outside), S.when(ops.all_of(*kept), guard.then_case)
    return S.when(test, _loop(replace(bounded, body=body), known.assume(test)))


def _narrowed(loop: S.For, test: E.PrimExpr, known: Analyzer) -> S.For | None:
    """The loop over just the iterations that pass the test, if those are a range."""
    var, (facts, complete) = loop.loop_var, known.enter(loop).implied(test)
    start, stop = known.exact(loop.start), known.exact(loop.stop)
    for fact in facts:
        step = fact.stride(var)
        if not complete or fact.volatile or step is None or step.constant not in (1, -1):
            return None
        rest = fact - step * Poly.of(var)
        if step == 1:
            start = known.apply("max", start, -rest)
        else:
            stop = known.apply("min", stop, rest + 1)
    if not facts or not is_computable(known, var.dtype, start, stop):
        return None
    return replace(loop, start=start.to_expr(var.dtype), stop=stop.to_expr(var.dtype))


def _unswitched(loop: S.For, known: Analyzer) -> S.Stmt | None:
    """A loop for each outcome of a condition that does not vary, if that decides about inner loops."""
    if sum(1 for _ in S.walk_statements(loop)) > _MOST_COPIED:
        return None
    for part in S.statements(loop.body):
        if not isinstance(part, S.IfThenElse) or len(part.branches) > 1 or not S.find_statements(part, S.For):
            continue
        test = part.condition
        if is_invariant(test, loop) and _is_safe(test, known):
            taken, other = (substitute(loop, {part: S.seq(arm)}) for arm in (part.then_case, part.else_case))
            return S.when(test, taken, fresh_copy(other))
    return None


def _branches(stmt: S.IfThenElse, known: Analyzer) -> S.Stmt:
    stmt = map_branches(stmt, known, Analyzer.assume, _body)
    if len(S.bodies(stmt)) > 1:
        return _as_one_store(stmt) or stmt
    if isinstance(inner := stmt.then_case, S.IfThenElse) and len(S.bodies(inner)) == 1:
        return S.when(ops.logical_and(stmt.condition, inner.condition), inner.then_case)
    return _as_choices(stmt, known) or stmt


def _as_one_store(stmt: S.IfThenElse) -> S.Stmt | None:
    """Arms that each store to the same element, as one store of a choice, which needs no mask."""
    *arms, last = S.bodies(stmt)
    stores = [arm for arm in (*arms, last) if isinstance(arm, S.BufferStore) and arm.predicate is None]
    if stmt.else_case is None or len(stores) <= len(arms) or len(arms) > _WINDOW:
        return None
    result = stores.pop()
    for branch, store in zip(reversed(stmt.branches), reversed(stores), strict=True):
        if store.buffer is not result.buffer or not structural_equal(store.indices, result.indices):
            return None
        result = replace(store, value=ops.if_then_else(branch.condition, store.value, result.value))
    return None if has_effects(stmt) or result.value.dtype.lanes > 1 else result


def _as_choices(stmt: S.IfThenElse, known: Analyzer) -> S.Stmt | None:
    """`if c: s += x` as `s = s + x if c else s`, where each statement is then a reduction."""
    test, stores = stmt.condition, []
    for part in S.statements(stmt.then_case):
        if not isinstance(part, S.BufferStore) or part.predicate is not None:
            return None
        place = E.BufferLoad(part.buffer, part.indices, span=part.span)
        stores.append(replace(part, value=ops.if_then_else(test, part.value, place)))
        if place.dtype.lanes > 1 or not _is_safe(place, known) or reduction_in(stores[-1]) is None:
            return None
    # Each store tests again, so none but the last may change the outcome.
    return S.seq(*stores) if stores and loaded(test).isdisjoint(stored(tuple(stores[:-1]))) else None


def with_accumulator(loop: S.For, known: Analyzer, always: bool = False) -> S.Stmt:
    """`for k: A[i] -= A[k] * x` on a local, if `A[k]` is never `A[i]`. It is then a plain reduction.

    Unless `always`, a sum that reads no other element of its buffer is left in place.
    """
    store = loop.body
    if isinstance(guard := store, S.IfThenElse) and len(S.bodies(guard)) == 1:
        store = guard.then_case
        if isinstance(store, S.BufferStore) and _is_safe(kept := store.buffer[store.indices], known):
            store = replace(store, value=ops.if_then_else(guard.condition, store.value, kept))
            result = with_accumulator(choosing := replace(loop, body=store), known, always)
            return loop if result is choosing else result
        return loop
    if not isinstance(store, S.BufferStore) or store.buffer.is_scalar or store.predicate is not None:
        return loop
    place = E.BufferLoad(store.buffer, store.indices, span=store.span)
    loads = [load for load in find(store.value, E.BufferLoad) if load.buffer is store.buffer]
    own = [load for load in loads if structural_equal(load, place)]
    if not own or (len(own) == len(loads) and not always):
        return loop
    if not is_invariant(store.indices, loop) or has_effects(store):
        return loop
    *reads, write = footprint(loop, known).by_buffer[store.buffer]
    others = (read for read in reads if read.node not in set(own))
    if any(Dependence(known, write, read).allows({}) for read in others):
        return loop
    total = Buffer(store.buffer.name, (), store.value.dtype, SCALAR)
    value = substitute(store.value, dict.fromkeys(own, total[()]))
    summing = replace(loop, body=replace(store, buffer=total, indices=(), value=value))
    body = S.seq(S.Allocate(total), S.BufferStore(total, place, ()), summing, replace(store, value=total[()]))
    return body if _is_safe(place, known) else S.when(loop.start < loop.stop, body)
