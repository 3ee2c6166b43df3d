"""Interleaved fields, such as RGB or complex pairs, as whole vectors and shuffles.

B[T.Ramp(2 * i, 2, 4)] = re
B[T.Ramp(2 * i + 1, 2, 4)] = im    ->    B[T.Ramp(2 * i, 1, 8)] = T.Shuffle([re, im], [0, 4, 1, 5, ...])
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import Buffer, E, Node, S, find, ops, replace, rewrite, substitute, walk
from primscript.ir.core.dtype import INT64
from primscript.ir.core.intrinsics import has_effects

_MOST_FIELDS = 4


class _Records(NamedTuple):
    """Consecutive records of a buffer, one for each lane."""

    buffer: Buffer
    start: Poly
    fields: int
    lanes: int

    def indices(self) -> tuple[E.PrimExpr]:
        return (ops.ramp(self.start.to_expr(INT64), 1, self.fields * self.lanes),)


def interleave(body: S.Stmt, separate: bool) -> S.Stmt:
    """If the buffers are `separate`, a store to one cannot change another."""
    if not any(map(_field_of, walk(body))):
        return body
    body = S.map_statements(body, _unrolled)
    body = S.map_statements(body, lambda s: _merged(s.seq, separate) if isinstance(s, S.SeqStmt) else None)
    return rewrite(body, _whole_load)


def _field_of(access: Any) -> tuple[_Records, int] | None:
    if not isinstance(access, E.BufferLoad | S.BufferStore) or access.predicate is not None:
        return None
    index = access.indices[0] if access.indices else None
    if not isinstance(index, E.Ramp) or not 2 <= (fields := E.int_value(index.stride) or 0) <= _MOST_FIELDS:
        return None
    base = Analyzer().poly(index.base)
    field = base.offset % fields
    return None if base.volatile else (_Records(access.buffer, base - field, fields, index.lanes), field)


def _unrolled(loop: S.Stmt) -> S.Stmt | None:
    """A loop over the fields of a record, as one store for each."""
    if not (isinstance(loop, S.For) and isinstance(loop.body, S.BufferStore)):
        return None
    found, first = _field_of(loop.body), E.int_value(loop.start)
    if found is None or first is None or E.int_value(loop.extent) != found[0].fields:
        return None
    values = (ops.const(first + at, loop.loop_var.dtype) for at in range(found[0].fields))
    return S.seq(*(substitute(loop.body, {loop.loop_var: value}) for value in values))


def _merged(stmts: Sequence[S.Stmt], separate: bool) -> S.Stmt:
    """Once every field of some records has a value, one store writes them all."""
    done: list[S.Stmt] = []
    waiting: dict[int, int] = {}  # for each field of `records`, where its store is in `done`
    records: _Records | None = None
    for stmt in stmts:
        found = _field_of(stmt)
        if records and not _may_overtake(stmt, records, set(waiting), separate):
            records = None
        done.append(stmt)
        if found is None:
            continue
        if found[0] != records:
            records, waiting = found[0], {}
        waiting[found[1]] = len(done) - 1
        if len(waiting) == records.fields:
            done.append(_whole_store(done, [waiting[field] for field in range(records.fields)], records))
            records = None
    return S.seq(*done)


def _may_overtake(stmt: S.Stmt, records: _Records, fields: set[int], separate: bool) -> bool:
    """Whether a statement may run ahead of the stores to some fields."""
    if not isinstance(stmt, S.BufferStore | S.Bind | S.Allocate) or has_effects(stmt):
        return False

    def is_apart(access: Any) -> bool:
        if access.buffer is not records.buffer:
            return separate or access.buffer.is_scalar
        found = _field_of(access)
        return found is not None and found[0] == records and found[1] not in fields

    return all(map(is_apart, [*find(stmt, E.BufferLoad), *find(stmt, S.BufferStore)]))


def _whole_store(stmts: list[S.Stmt], places: list[int], records: _Records) -> S.Stmt:
    """The store that does for those at some places, which become lets of their values."""
    values = []
    for place in places:
        store = stmts[place]
        assert isinstance(store, S.BufferStore)
        values.append(E.Var("field", store.value.dtype))
        stmts[place] = S.Bind(values[-1], store.value, span=store.span)
    order = (field * records.lanes + lane for lane in range(records.lanes) for field in range(len(places)))
    return S.BufferStore(records.buffer, E.Shuffle(tuple(values), tuple(order)), records.indices())


def _whole_load(load: Node) -> E.PrimExpr | None:
    """Where a buffer is made of whole records, the other fields are in bounds too. They share one load."""
    if not isinstance(load, E.BufferLoad) or (found := _field_of(load)) is None:
        return None
    records, field = found
    if any(part.content % records.fields for part in (records.start, Analyzer().poly(load.buffer.size))):
        return None
    whole = replace(load, indices=records.indices())
    return E.Shuffle((whole,), tuple(range(field, whole.dtype.lanes, records.fields)))
