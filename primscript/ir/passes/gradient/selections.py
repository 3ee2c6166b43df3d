"""Maxima and minima over a loop. The gradient goes to the iteration that won, so the search records it.

for j in range(N):               for j in range(N):
    m = max(m, X[j])       ->        if X[j] > m: m = X[j]; winner = 1; winner_j = j
"""

import dataclasses
from typing import Any

from primscript.ir.analysis.symbols import loaded, stored, symbols
from primscript.ir.core import Buffer, E, S, ops, replace, substitute, walk
from primscript.ir.core.dtype import INT32
from primscript.ir.core.equality import structural_equal
from primscript.ir.passes.gradient.buffers import filled


@dataclasses.dataclass
class Selections:
    tests: dict[S.Stmt, E.PrimExpr] = dataclasses.field(default_factory=dict)  # whether each `if` won here
    searches: dict[Buffer, E.Var] = dataclasses.field(default_factory=dict)  # each `winner`'s outermost loop
    records: dict[Buffer, list[Buffer]] = dataclasses.field(default_factory=dict)  # by what is selected

    def in_body(self, body: S.Stmt) -> S.Stmt:
        """The body with the searches rewritten, and their records declared beside what they select."""
        parts = [self.in_statement(part) for part in S.statements(body)]
        for at, stmt in reversed(list(enumerate(parts))):
            for record in self.records.pop(stmt.buffer, ()) if isinstance(stmt, S.Allocate) else ():
                parts.insert(at + 1, S.seq(S.Allocate(record), filled(record)))
        return body if parts == list(S.statements(body)) else S.seq(*parts)

    def in_statement(self, stmt: S.Stmt) -> S.Stmt:
        if isinstance(stmt, S.For):
            for buffer in symbols(stmt):
                if isinstance(buffer, Buffer) and buffer.dtype.is_float:
                    stmt = self.recording(stmt, buffer)
        return S.map_bodies(stmt, self.in_body)

    def recording(self, loop: S.For, buffer: Buffer) -> S.For:
        """If the loop does nothing to the buffer but select."""
        sites = {stmt: site for stmt in S.walk_statements(loop) if (site := _as_selection(stmt, buffer))}
        sites = {stmt: site for stmt, site in sites.items() if stmt not in self.tests}
        chosen = stored(tuple(sites.values()))
        if not sites or not chosen.isdisjoint(symbols(substitute(loop, dict.fromkeys(sites, S.seq())))):
            return loop
        winner = replace(buffer, name="winner", dtype=INT32)
        records, mapping = [winner], {}
        for number, (stmt, site) in enumerate(sites.items(), 1):
            at = S.find_statements(site, S.BufferStore)[0].indices
            around = [each.loop_var for each in S.find_statements(loop, S.For) if stmt in set(walk(each))]
            place = {
                replace(winner, name=f"winner_{v.name}", dtype=v.dtype): v for v in around if v not in set(at)
            }
            if not place:  # each element is met once
                return loop
            records += place
            values = {winner: ops.index(number), **place}
            notes = [S.BufferStore(record, value, at) for record, value in values.items()]
            mapping[stmt] = replace(site, branches=(S.Branch(site.condition, S.seq(site.then_case, *notes)),))
            self.tests[mapping[stmt]] = ops.all_of(*(ops.eq(record[at], v) for record, v in values.items()))
        self.records.setdefault(buffer, []).extend(records)
        self.searches[winner] = loop.loop_var
        return substitute(loop, mapping)


def _as_selection(stmt: S.Stmt, buffer: Buffer) -> S.IfThenElse | None:
    """As `if test: B[i] = value`, where the test reads that element and nothing else does."""
    if isinstance(stmt, S.BufferStore) and stmt.buffer is buffer:
        stmt = _as_branch(stmt) or stmt
    if not isinstance(stmt, S.IfThenElse) or len(S.bodies(stmt)) > 1 or buffer not in loaded(stmt.condition):
        return None
    parts = S.statements(stmt.then_case)
    stores = [part for part in parts if isinstance(part, S.BufferStore)]
    if buffer not in stored(parts) or not all(isinstance(part, S.BufferStore | S.Bind) for part in parts):
        return None
    is_one_place = all(structural_equal(store.indices, stores[0].indices) for store in stores)
    return stmt if is_one_place and stored(parts).isdisjoint(loaded(parts)) else None


def _as_branch(store: S.BufferStore) -> S.Stmt | None:
    value: Any = store.value
    own = store.buffer[store.indices]
    if isinstance(value, E.Select):
        for kept, other, test in (
            (value.false_value, value.true_value, value.condition),
            (value.true_value, value.false_value, E.Not(value.condition)),
        ):
            if structural_equal(kept, own):
                return replace(S.when(test, replace(store, value=other)), span=store.span)
    if not isinstance(value, E.Max | E.Min):
        return None
    kind = type(value)
    operands = [
        item for item in walk(value, lambda item: isinstance(item, kind)) if not isinstance(item, kind)
    ]
    others = [item for item in operands if not structural_equal(item, own)]
    if len(others) == len(operands) or not others:
        return None
    candidate: Any = others[0]
    for other in others[1:]:
        candidate = kind(candidate, other)  # type: ignore[arg-type]
    test = candidate > own if kind is E.Max else candidate < own
    return replace(S.when(test, replace(store, value=candidate)), span=store.span)
