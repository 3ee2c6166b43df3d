"""Compute ahead, as a table, a costly value that only inner loops change.

for i in range(m):                         for j in range(n): table[j] = cos(j * step)
    for j in range(n):               ->    for i in range(m):
        Y[i, j] = X[i, j] * cos(j * step)      for j in range(n): Y[i, j] = X[i, j] * table[j]
"""

import math
from dataclasses import dataclass, field

from primscript.backend.autoschedule import costs, notes, sizes
from primscript.backend.autoschedule.scope import Scope
from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.symbols import definitions, fresh_copy, stored, symbols
from primscript.ir.arith import Poly
from primscript.ir.core import Buffer, E, S, find, replace, substitute, walk
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.intrinsics import has_effects

_LEAST_REUSE = 8
_LEAST_CYCLES = 2.0  # of a value, beside which loading it is cheap
_MOST_NODES = 400  # of a statement, each of whose parts is looked at whole
_ENTRIES = range(8, 16385)  # fewer are unrolled, and more would not stay cached


def with_tables(loop: S.For, scope: Scope) -> S.Stmt | None:
    """The tables and then the loop, if it needs any."""
    if scope.trips(loop) < _LEAST_REUSE or not S.find_statements(loop.body, S.For) or has_effects(loop):
        return None
    extents = (extent for each in symbols(loop) if isinstance(each, Buffer) for extent in each.shape)
    limits = {Poly.of(_ENTRIES.stop), *map(scope.known.poly, extents)}
    finder = _Finder(scope, definitions(loop) | stored(loop), limits)
    body = finder.statement(loop.body, ())
    if not finder.ahead:
        return None
    notes.chose(loop, f"costly values that `{loop.loop_var.name}` does not change are kept in tables")
    return S.seq(*finder.ahead, replace(loop, body=body))


@dataclass
class _Finder:
    scope: Scope
    changing: set[E.Var | Buffer]
    limits: set[Poly]  # of a table's extents
    lets: dict[E.Var, E.PrimExpr] = field(default_factory=dict)
    tabled: list[tuple[E.PrimExpr, E.BufferLoad]] = field(default_factory=list)
    ahead: list[S.Stmt] = field(default_factory=list)

    def statement(self, stmt: S.Stmt, loops: tuple[S.For, ...]) -> S.Stmt:
        """`loops` are those around it whose bounds do not change."""
        if isinstance(stmt, S.For) and self.changing.isdisjoint(symbols((stmt.start, stmt.stop))):
            loops = (*loops, stmt)
        if isinstance(stmt, S.Block):
            return stmt
        if not isinstance(stmt, S.Bind | S.BufferStore):
            return S.map_bodies(stmt, lambda body: self.statement(body, loops))
        found: dict[E.PrimExpr, E.PrimExpr] = {}

        def enter(item: object) -> bool:
            if not isinstance(item, E.PrimExpr) or costs.arithmetic(item) < _LEAST_CYCLES:
                return False
            if (entry := self.entry(substitute(item, self.lets), loops)) is not None:
                found[item] = entry
            return entry is None and not isinstance(item, E.Let)

        parts = list(walk(stmt.value)) if loops else []
        if len(parts) <= _MOST_NODES and any(map(costs.is_slow, parts)):
            list(walk(stmt.value, enter))
        if isinstance(stmt, S.Bind):
            self.lets[stmt.var] = substitute(stmt.value, self.lets)
        return replace(stmt, value=substitute(stmt.value, found)) if found else stmt

    def is_bounded(self, count: E.PrimExpr) -> bool:
        """A loop may have a huge bound and yet end early, or never start. Its table would still be filled."""
        known = self.scope.known
        return any(known.nonnegative(limit - known.exact(count)) for limit in self.limits)

    def entry(self, value: E.PrimExpr, loops: tuple[S.For, ...]) -> E.BufferLoad | None:
        """The load that stands for a value, if that can have a table."""
        used = symbols(value)
        axes = [loop for loop in loops if loop.loop_var in used]
        if not (self.changing - {axis.loop_var for axis in axes}).isdisjoint(used) or value.dtype.lanes > 1:
            return None
        known = self.scope.known
        counts = [known.iterations(axis) for axis in axes]
        is_told = all(sizes.is_supposed(known.poly(count)) for count in counts)
        if not is_told or math.prod(map(self.scope.trips, axes)) not in _ENTRIES:
            return None
        if not any(map(costs.is_slow, walk(value))) or not all(map(self.is_bounded, counts)):
            return None
        if not all(is_inside(known.enter_all(axes), load) for load in find(value, E.BufferLoad)):
            return None
        for seen, load in self.tabled:
            if structural_equal(seen, value):
                return load
        table = Buffer("table", tuple(counts), value.dtype)
        load = E.BufferLoad(table, tuple(known.simplify(axis.loop_var - axis.start) for axis in axes))
        headers = (replace(axis, kind=S.ForKind.SERIAL, annotations={}) for axis in axes)
        fill = S.nest(headers, S.BufferStore(table, value, load.indices))
        self.ahead += S.Allocate(table), fresh_copy(fill)
        self.tabled.append((value, load))
        return load
