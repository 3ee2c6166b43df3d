"""Maxima and minima over a loop. The gradient goes to the iteration that won, so the search records it.

for j in range(N):               for j in range(N):
    m = max(m, X[j])       ->        if X[j] > m: m = X[j]; winner = 1; winner_j = j
"""

import functools
from typing import Any

from primscript.ir.analysis.symbols import defined, loaded, stored, symbols
from primscript.ir.core import Buffer, E, S, ops, replace, substitute, walk
from primscript.ir.core.dtype import INT32
from primscript.ir.core.equality import structural_equal
from primscript.ir.passes.gradient.buffers import filled


class Selections:
    def __init__(self) -> None:
        self.tests: dict[S.Stmt, E.PrimExpr] = {}  # for each `if` that selects, whether it won here
        self.searches: dict[Buffer, E.Var] = {}  # each `winner`'s outermost loop
        self.records: dict[Any, list[Buffer]] = {}  # by the buffer that is selected into

    def in_body(self, body: S.Stmt) -> S.Stmt:
        """The body with the searches rewritten, and their records declared beside what they select."""
        parts: list[S.Stmt] = []
        for stmt in list(map(self.in_statement, S.statements(body))):
            records = self.records.pop(defined(stmt), ())
            parts += stmt, *(S.seq(S.Allocate(record), filled(record, {})) for record in records)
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
        if any(stored(site) != chosen for site in sites.values()):  # the last winner would not set them all
            return loop
        winner = replace(buffer, name="winner", dtype=INT32)
        records, mapping = [winner], {}
        for number, (stmt, site) in enumerate(sites.items(), 1):
            at = S.find_statements(site, S.BufferStore)[0].indices
            around = [each.loop_var for each in S.find_statements(loop, S.For) if stmt in set(walk(each))]
            moving = (var for var in around if var not in set(at))
            place = {replace(winner, name=f"winner_{var.name}", dtype=var.dtype): var for var in moving}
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
    if len(stored(parts)) < len(stores):
        return None
    if buffer not in stored(parts) or not all(isinstance(part, S.BufferStore | S.Bind) for part in parts):
        return None
    is_one_place = all(structural_equal(store.indices, stores[0].indices) for store in stores)
    return stmt if is_one_place and stored(parts).isdisjoint(loaded(parts)) else None


def _as_branch(store: S.BufferStore) -> S.Stmt | None:
    value: Any = store.value
    own = store.buffer[store.indices]
    if isinstance(value, E.Select) and structural_equal(value.false_value, own):
        test, candidate = value.condition, value.true_value
    elif isinstance(value, E.Select) and structural_equal(value.true_value, own):
        test, candidate = E.Not(value.condition), value.false_value
    elif (kind := type(value)) in (E.Max, E.Min):
        operands = [item for item in walk(value, lambda item: type(item) is kind) if type(item) is not kind]
        others: list[Any] = [item for item in operands if not structural_equal(item, own)]
        if len(others) in (0, len(operands)):
            return None
        candidate = functools.reduce(kind, others)
        test = candidate > own if kind is E.Max else candidate < own
    else:
        return None
    return replace(S.when(test, replace(store, value=candidate)), span=store.span)
