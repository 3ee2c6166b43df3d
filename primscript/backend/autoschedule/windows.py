"""Reductions over a sliding window, whose neighbouring outputs share all but one of their columns.

for j in range(n):                         for j in range(n + 2):
    for di in range(3):                        column[j] = the sum over di of f(X[i + di, j])
        for dj in range(3):          ->    for j in range(n):
            s += f(X[i + di, j + dj])          for dj in range(3): s += column[j + dj]
"""

import math

from primscript.backend.autoschedule import costs, notes
from primscript.backend.autoschedule.scope import Scope
from primscript.ir.analysis.reduction import Reduction, plain_stores, reduction_in
from primscript.ir.analysis.symbols import definitions, fresh_copy, jumps_out, perfect_nest, stored, symbols
from primscript.ir.arith import Poly
from primscript.ir.arith.ranges import fits, value_range
from primscript.ir.core import SCALAR, Buffer, E, S, ops, replace, substitute, walk
from primscript.ir.core.dtype import DType, dtype_of
from primscript.ir.core.intrinsics import has_effects

_ROW_LENGTHS = range(64, 16384)  # long beside a window, and short enough to stay cached
_GAIN = 0.7  # of the estimated cycles, which leave out that loads often bound both forms alike
_STORE = 0.5  # cycles to keep a column's result, or to load it again


def with_shared_columns(row: S.For, scope: Scope) -> S.Stmt | None:
    """The loops that reduce the columns and then the loop over a row, if it has windows that gain."""
    if not scope.depth or row.kind or row.loop_var.dtype.kind != "int":
        return None
    if scope.trips(row) not in _ROW_LENGTHS or jumps_out(row.body) or has_effects(row):
        return None
    # An assertion may be what keeps a later load in bounds.
    if any(isinstance(stmt, S.Return | S.AssertStmt) for stmt in S.walk_statements(row)):
        return None
    ahead, parts = [], list(S.statements(row.body))
    for at, part in enumerate(parts):
        if isinstance(part, S.For) and (found := _by_columns(row, perfect_nest(part), scope)):
            columns, parts[at] = found
            ahead.append(columns)
    if not ahead:
        return None
    notes.chose(row, f"the windows along `{row.loop_var.name}` share the results of their columns")
    loops = S.seq(*ahead, replace(row, body=S.seq(*parts)))
    return S.when(scope.known.simplify(row.start < row.stop), loops)


def _by_columns(row: S.For, window: list[S.For], scope: Scope) -> tuple[S.Stmt, S.Stmt] | None:
    """The loop that reduces each column, and what is left of the window's loops."""
    reductions, known = _reductions(window[-1].body), scope.known.enter_all([row, *window])
    counts = [(known.poly(loop.stop) - known.poly(loop.start)).constant or 0 for loop in window]
    terms = tuple(reduction.values[0] for reduction in reductions)
    ours = {loop.loop_var for loop in window}
    changing = (definitions(row) | stored(row)) - ours - {row.loop_var}
    bounds = tuple((loop.start, loop.stop) for loop in window)
    places = tuple(reduction.places[0].indices for reduction in reductions)
    if min(counts) < 1 or not terms or not changing.isdisjoint(symbols((terms, bounds))):
        return None
    if not ours.isdisjoint(symbols((places, bounds))) or row.loop_var in symbols(bounds):
        return None
    slide = next((loop for loop in window if _moves_with(terms, row, loop, scope)), None)
    if slide is None or row.loop_var not in symbols(terms):
        return None
    width, each = counts[window.index(slide)], costs.arithmetic(terms) + _STORE * len(terms)
    height = math.prod(counts) // width
    if height * each + (width + 1) * 2 * _STORE * len(terms) > _GAIN * height * width * each:
        return None
    at = E.Var(row.loop_var.name, row.loop_var.dtype)
    length = scope.known.simplify(row.stop - row.start + (width - 1))
    columns = [Buffer("column", (length,), _narrowest(each, height * width)) for each in reductions]
    moved = {row.loop_var: row.start + at, slide.loop_var: slide.start}
    values = [ops.cast(substitute(term, moved), c.dtype) for term, c in zip(terms, columns, strict=True)]
    down, totals = _reduced(reductions, [loop for loop in window if loop is not slide], values)
    kept = S.seq(*(S.BufferStore(c, total, (at,)) for c, total in zip(columns, totals, strict=True)))
    ahead = fresh_copy(replace(S.loop(at, length, S.seq(down, kept)), span=row.span))
    place = row.loop_var - row.start + slide.loop_var - slide.start
    across, totals = _reduced(reductions, [slide], [column[place] for column in columns])
    pairs = zip(reductions, totals, strict=True)
    ends = (each.update(each.places, [ops.cast(total, each.values[0].dtype)]) for each, total in pairs)
    return S.seq(*map(S.Allocate, columns), ahead), S.seq(across, *ends)


def _reduced(
    reductions: list[Reduction], loops: list[S.For], values: list[E.PrimExpr]
) -> tuple[S.Stmt, list[E.BufferLoad]]:
    """Loops that reduce each value into a new local of its own dtype, and those locals."""
    totals = [Buffer("total", (), value.dtype, SCALAR)[()] for value in values]
    starts: list[S.Stmt] = []
    steps: list[S.Stmt] = []
    for reduction, total, value in zip(reductions, totals, values, strict=True):
        identity = ops.cast(reduction.identities[0], total.dtype)
        starts += S.Allocate(total.buffer), S.BufferStore(total.buffer, identity, ())
        if total.dtype == reduction.values[0].dtype:
            steps.append(reduction.update([total], [value]))
        else:
            steps.append(S.BufferStore(total.buffer, total + value, ()))
    return S.seq(*starts, S.nest(loops, S.seq(*steps))), totals


def _reductions(body: S.Stmt) -> list[Reduction]:
    """If the body is lets and then updates, each of its own accumulator and in any order, those."""
    stores = plain_stores(body) or []
    found = [r for r in map(reduction_in, stores) if r and r.exact and r.values[0].dtype.bits >= 8]
    return found if len(stored(body)) == len(stores) == len(found) else []


def _moves_with(terms: tuple[E.PrimExpr, ...], row: S.For, slide: S.For, scope: Scope) -> bool:
    """Whether the terms depend on the two loops' variables only through their sum."""
    known, pair = scope.known.enter(row).enter(slide), (row.loop_var, slide.loop_var)

    def is_sum(item: object) -> bool:
        if not isinstance(item, E.Add | E.Sub) or not item.dtype.is_int:
            return False
        rest = known.exact(item) - Poly.of(pair[0]) - Poly.of(pair[1])
        return rest.vars.isdisjoint(pair) and not rest.volatile

    return not any(item is var for item in walk(terms, lambda item: not is_sum(item)) for var in pair)


def _narrowest(reduction: Reduction, count: int) -> DType:
    """A dtype that holds the result of so many terms."""
    (term,), (result,) = reduction.values, reduction.results
    if not (term.dtype.is_int and isinstance(result, E.Add)):
        return term.dtype
    low, high = value_range(term)
    is_small = term.dtype.bits > 16 and fits((low * count, high * count), "int16")
    return dtype_of("int16") if is_small else term.dtype
