"""Loops whose iterations must run in order: take out the work that need not, or overlap several rows.

for i in range(n):                    for each strip of i:
    s = 0.9 * s + exp(X[i])     ->        for i in T.vectorized(strip): term[i] = exp(X[i])
                                          for i in strip: s = 0.9 * s + term[i]
"""

from collections.abc import Iterator

from primscript.backend.autoschedule import costs, notes
from primscript.backend.autoschedule.privatize import accumulators
from primscript.backend.autoschedule.row_tiles import with_lets_written_out
from primscript.backend.autoschedule.scope import Scope
from primscript.backend.autoschedule.threads import strip_mined
from primscript.ir.analysis.dependence import reverses
from primscript.ir.analysis.symbols import definitions, fresh_copy, header, jumps_out, stored, symbols
from primscript.ir.core import Buffer, E, S, find, ops, replace, rewrite, substitute, walk
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.passes.vectorize.values import has_loops

_STRIP = 256  # iterations, whose staged values stay in the first cache
_GAIN = 0.8
_ROWS, _LAG = 4, 4  # of a wavefront; the lag gives a row's stores time to reach the next row's loads
_SHORT_BODY = 16  # cycles; the processor overlaps enough of a longer one by itself


def staged(loop: S.For, scope: Scope) -> S.Stmt | None:
    """With the values that no iteration waits for computed ahead, in vectors, if that is cheaper."""
    if scope.iterations(loop).obstacle or jumps_out(loop.body) or has_effects(loop):
        return None
    if S.find_statements(loop, S.AssertStmt):  # it may be what keeps a later load in bounds
        return None
    body = _with_free_lets_written_out(loop)
    parts = list(_free_parts(body, loop))
    if not parts:
        return None
    strips, share = strip_mined(loop, _STRIP, scope)
    at = (loop.loop_var - share.start,)
    places = [Buffer("staged", (ops.index(_STRIP),), part.dtype)[at] for part in parts]

    def rule(item: object) -> E.PrimExpr | None:
        held = (place for part, place in zip(parts, places, strict=True) if structural_equal(item, part))
        return next(held, None)

    stores = (S.BufferStore(place.buffer, part, at) for part, place in zip(parts, places, strict=True))
    ahead, rest = fresh_copy(replace(share, body=S.seq(*stores))), replace(share, body=rewrite(body, rule))
    inside = scope.enter(strips)
    each = (costs.cycles(ahead, inside) + costs.cycles(rest, inside)) / max(inside.trips(share), 1)
    if not costs.plan(ahead, inside).vectorizes:
        return None
    if each * scope.trips(loop) >= _GAIN * costs.cycles(loop, scope):
        return None
    name = loop.loop_var.name
    notes.chose(loop, f"loop `{name}` runs in order, but part of its work is done ahead in vectors")
    buffers, ahead = (S.Allocate(place.buffer) for place in places), replace(ahead, kind=S.ForKind.VECTORIZED)
    return replace(strips, kind=S.ForKind.SERIAL, body=S.seq(*buffers, ahead, rest))


def _with_free_lets_written_out(loop: S.For) -> S.Stmt:
    bound = definitions(loop.body) | stored(loop)
    return with_lets_written_out(loop.body, lambda let, value: bound.isdisjoint(symbols(value)))


def _free_parts(body: S.Stmt, loop: S.For) -> Iterator[E.PrimExpr]:
    """The largest computed values that every iteration needs, and that no iteration can change."""
    bound = definitions(body) | stored(loop)
    seen: list[E.PrimExpr] = []

    def is_free(item: object) -> bool:
        return isinstance(item, E.PrimExpr) and bound.isdisjoint(symbols(item))

    def is_open(item: object) -> bool:
        return not is_free(item) and not isinstance(item, E.Select | E.And | E.Or)

    always = tuple(header(stmt)[:1] if S.bodies(stmt) else header(stmt) for stmt in S.statements(body))
    for item in filter(is_free, walk(always, is_open)):
        assert isinstance(item, E.PrimExpr)
        is_data = item.dtype.is_float or find(item, E.BufferLoad)
        is_computed = not isinstance(item, E.BufferLoad | E.Var) and item.dtype.lanes == 1
        is_new = loop.loop_var in symbols(item) and not any(structural_equal(item, x) for x in seen)
        if is_data and is_computed and is_new:
            seen.append(item)
            yield item


def in_wavefront(rows: S.For, scope: Scope) -> S.Stmt | None:
    """A few rows at a time, each some steps behind the one above, so that their chains overlap.

    This suits a table in which an entry needs its left and upper neighbours, as in an edit distance.
    """
    steps, inside = _with_free_lets_written_out(rows), scope.enter(rows)
    if isinstance(steps, S.IfThenElse) and len(S.bodies(steps)) == 1:
        inner = steps.then_case
        if not isinstance(inner, S.For) or not stored(rows).isdisjoint(symbols(steps.condition)):
            return None
        steps = replace(inner, body=S.when(steps.condition, inner.body))
    if not isinstance(steps, S.For) or steps.kind or has_loops(steps.body):
        return None
    found, var, row = inside.iterations(steps), steps.loop_var, E.Var("row", rows.loop_var.dtype)
    if found.obstacle or jumps_out(steps.body) or accumulators(found) is not None:
        return None
    if rows.loop_var in symbols(header(steps)) or "uint" in (var.dtype.kind, row.dtype.kind):
        return None
    is_long = inside.trips(steps) >= 8 * _ROWS * _LAG and scope.trips(rows) >= _ROWS
    if not is_long or costs.cycles(steps, inside) > _SHORT_BODY * inside.trips(steps):
        return None
    strips, _ = strip_mined(rows, _ROWS, scope)
    whole = scope.known.simplify(scope.known.iterations(rows) // _ROWS)
    strips = replace(strips, stop=whole, kind=S.ForKind.SERIAL)
    time = S.For(E.Var(var.name, var.dtype), steps.start, steps.stop + (_ROWS - 1) * _LAG, S.seq())
    place = time.loop_var - ops.cast(row, var.dtype) * _LAG
    body = substitute(steps.body, {rows.loop_var: rows.start + strips.loop_var * _ROWS + row, var: place})
    together = S.loop(row, _ROWS, S.when(ops.all_of(steps.start <= place, place < steps.stop), body))
    by_rows = scope.enter(strips).iterations(replace(together, body=replace(time, body=together.body)))
    if any(reverses(each, [row, time.loop_var], [time.loop_var, row]) for each in by_rows.dependences()):
        return None
    notes.chose(rows, f"loop `{rows.loop_var.name}` runs {_ROWS} rows at a time, as a wavefront")
    tiles = S.nest([strips, replace(time, span=steps.span)], replace(together, kind=S.ForKind.UNROLLED))
    return S.seq(tiles, fresh_copy(replace(rows, start=rows.start + whole * _ROWS)))
