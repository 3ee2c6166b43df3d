"""Make a derived kernel read, and schedule, as a written one would."""

from typing import Any

from primscript.ir.analysis.symbols import header, stored, symbols
from primscript.ir.core import Buffer, E, Node, S, replace, rewrite
from primscript.ir.core.equality import structural_equal


def tidied(body: S.Stmt, wanted: set[Any]) -> S.Stmt:
    return without_dead_code(with_lets(without_dead_code(body, wanted)), wanted)


def subject(stmt: S.Stmt) -> Any:
    """The variable or buffer that a statement gives a value or memory, or else the statement."""
    return stmt.var if isinstance(stmt, S.Bind) else getattr(stmt, "buffer", stmt)


def without_dead_code(body: S.Stmt, wanted: set[Any]) -> S.Stmt:
    """Only what the `wanted` buffers and statements depend on."""
    needed = set(wanted)

    def prune(stmt: S.Stmt, loop: S.Stmt | None) -> S.Stmt:
        if isinstance(stmt, S.SeqStmt):
            return S.seq(*reversed([prune(part, loop) for part in reversed(stmt.seq)]))
        inner = stmt if isinstance(stmt, S.For | S.While) else loop
        kept = S.map_bodies(stmt, lambda part: prune(part, inner))
        if S.bodies(stmt):
            is_live = not all(map(S.is_empty, S.bodies(kept)))
        else:
            is_live = (loop if isinstance(stmt, S.Break | S.Continue) else subject(stmt)) in needed
        if not is_live:
            return S.seq()
        needed.update(symbols(header(stmt)), [stmt])
        return kept

    while True:
        count, pruned = len(needed), prune(body, None)
        if len(needed) == count:
            return pruned


def with_lets(body: S.Stmt) -> S.Stmt:
    """A local that only its own sequence stores to becomes lets, and a sum that starts from 0 loses the 0."""
    parts = S.statements(body)
    straight = {part.buffer for part in parts if isinstance(part, S.Allocate) and part.buffer.is_scalar}
    straight -= stored(tuple(part for part in parts if S.bodies(part)))
    values: dict[Any, E.PrimExpr] = {}

    def current(item: Node) -> Node | None:
        if isinstance(item, E.Add) and _is_zero(item.a):
            return item.b
        return values.get(item.buffer if isinstance(item, E.BufferLoad) else item)

    done: list[S.Stmt] = []
    for original in parts:
        stmt: Any = rewrite(original, current)
        if isinstance(stmt, S.Allocate) and stmt.buffer in straight:
            continue
        if isinstance(stmt, S.Bind) or (isinstance(stmt, S.BufferStore) and stmt.buffer in straight):
            symbol = subject(stmt)
            if isinstance(stmt.value, E.Var | E.IntImm | E.FloatImm):
                values[symbol] = stmt.value
                continue
            if isinstance(symbol, Buffer):
                values[symbol] = var = E.Var(symbol.name, symbol.dtype)
                stmt = S.Bind(var, stmt.value, span=stmt.span)
        stmt = _from_zero(stmt, done) if isinstance(stmt, S.BufferStore) else S.map_bodies(stmt, with_lets)
        done.append(stmt)
    return S.seq(*done)


def _is_zero(value: E.PrimExpr) -> bool:
    return isinstance(value, E.FloatImm) and value.value == 0


def _from_zero(store: S.BufferStore, done: list[S.Stmt]) -> S.Stmt:
    """`B[i] = 0; B[i] += x` as `B[i] = x`, which takes the first out of `done`."""
    last = done[-1] if done else None
    if not (isinstance(last, S.BufferStore) and _is_zero(last.value) and isinstance(store.value, E.Add)):
        return store
    own = store.buffer[store.indices]
    is_same_place = structural_equal((last.buffer[last.indices], store.value.a), (own, own))
    if not is_same_place or store.buffer in symbols(store.value.b):
        return store
    done.pop()
    return replace(store, value=store.value.b)
