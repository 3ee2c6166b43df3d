"""Take a nest of plain loops apart into perfect nests, each around one store.

for i in range(n):                 for i in range(n): acc[i] = 0
    acc = 0.0                      for i, k in T.grid(n, m): acc[i] += A[i, k]
    for k in range(m):        ->   for i in range(n): B[i] = acc[i]
        acc += A[i, k]
    B[i] = acc
"""

from __future__ import annotations

import collections
import itertools
from typing import Any, NamedTuple

from primscript.ir.analysis.dependence import accesses_by_part, runs_backward
from primscript.ir.analysis.reduction import reduction_in
from primscript.ir.analysis.symbols import loaded
from primscript.ir.arith import Analyzer
from primscript.ir.core import expr as E
from primscript.ir.core import ops
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.node import Node, find, replace, rewrite, substitute, tree_size
from primscript.ir.schedule.dataflow import uses

_MOST_STATEMENTS = 48  # the analysis of a nest is quadratic in them
_MOST_NODES = 4000  # of a store with its lets written out; each let in a chain may double them


class Irregular(Exception):
    """The nest cannot be taken apart."""


class Piece(NamedTuple):
    loops: tuple[S.For, ...]
    store: S.BufferStore

    def nest(self) -> S.Stmt:
        return S.nest(self.loops, self.store)


def distribute(stmt: S.Stmt, known: Analyzer) -> tuple[list[Buffer], list[Piece]]:
    """The buffers that take the place of the nest's locals, and its pieces in order."""
    is_long = len(list(S.walk_statements(stmt))) > _MOST_STATEMENTS
    if is_long or has_effects(stmt) or find(stmt, E.Address):
        raise Irregular
    return _pieces(stmt, known)


def _pieces(body: S.Stmt, known: Analyzer) -> tuple[list[Buffer], list[Piece]]:
    buffers: list[Buffer] = []
    pieces: list[Piece] = []
    pending = collections.deque(S.statements(body))
    while pending:
        stmt = pending.popleft()
        if isinstance(stmt, S.Bind):
            pending = collections.deque(S.statements(_without_let(stmt, S.seq(*pending))))
        elif isinstance(stmt, S.Allocate) and stmt.values is None and not stmt.buffer.strides:
            buffers.append(stmt.buffer)
        elif isinstance(stmt, S.For):
            own, inner = _loop_pieces(stmt, known)
            buffers, pieces = buffers + own, pieces + inner
        elif pieces and (both := _merged(pieces[-1], _as_store(stmt))):
            pieces[-1] = Piece((), both)
        else:
            pieces.append(Piece((), _as_store(stmt)))
    return buffers, pieces


def _merged(before: Piece, store: S.BufferStore) -> S.BufferStore | None:
    """`t += a; t += b` as `t = t + a + b`."""
    if before.loops or store.indices or before.store.buffer is not store.buffer:
        return None
    reads = {load: before.store.value for load in find(store, E.BufferLoad) if load.buffer is store.buffer}
    both = substitute(store, reads)
    return both if reduction_in(before.store) and reduction_in(both) else None


def _without_let(let: S.Bind, rest: S.Stmt) -> S.Stmt:
    stores = S.find_statements(rest, S.BufferStore)
    stale = not loaded(let.value).isdisjoint(store.buffer for store in stores)
    # A costly value that several statements use is worth keeping.
    users = sum(let.var in set(find(store, E.Var)) for store in stores)
    if not stale and (users < 2 or not (let.var.dtype.is_float and find(let.value, E.Call))):
        return substitute(rest, {let.var: let.value})
    cell = Buffer(let.var.name, (), let.var.dtype)
    return S.seq(S.Allocate(cell), S.BufferStore(cell, let.value, ()), substitute(rest, {let.var: cell[()]}))


def _as_store(stmt: S.Stmt) -> S.BufferStore:
    """A store, or an `if` whose arms all store into one element."""
    while isinstance(stmt, S.SeqStmt) and stmt.seq and isinstance(stmt.seq[0], S.Bind):
        stmt = substitute(S.seq(*stmt.seq[1:]), {stmt.seq[0].var: stmt.seq[0].value})
    if tree_size(stmt) > _MOST_NODES:
        raise Irregular
    if isinstance(stmt, S.BufferStore) and stmt.predicate is None and stmt.value.dtype.lanes == 1:
        return stmt
    if not isinstance(stmt, S.IfThenElse):
        raise Irregular
    arms = [_as_store(body) for body in S.bodies(stmt)]
    first = arms[0]
    if not all(arm.buffer is first.buffer and structural_equal(arm.indices, first.indices) for arm in arms):
        raise Irregular
    # With no `else`, storing the old value back is safe only where the index cannot be out of bounds.
    if stmt.else_case is None and first.indices:
        raise Irregular
    value = first.buffer[()] if stmt.else_case is None else arms[-1].value
    for branch, arm in reversed(list(zip(stmt.branches, arms, strict=False))):
        value = ops.if_then_else(branch.condition, arm.value, value)
    return replace(first, value=value)


def _loop_pieces(loop: S.For, known: Analyzer) -> tuple[list[Buffer], list[Piece]]:
    if loop.kind != S.ForKind.SERIAL or loop.annotations or uses(loop).reads:
        raise Irregular
    var = loop.loop_var
    if E.int_value(loop.start) != 0:
        body = substitute(loop.body, {var: var + loop.start})
        loop = S.loop(var, known.iterations(loop), body)
    locals_, inner = _pieces(loop.body, known.enter(loop))
    stops = [header.stop for piece in inner for header in piece.loops]
    if var in set(find((*stops, *(buffer.shape for buffer in locals_)), E.Var)):
        raise Irregular
    count = known.simplify(ops.maximum(loop.stop, 0))
    wider = {old: Buffer(old.name, (count, *old.shape), old.dtype) for old in locals_}

    def expand(item: Any) -> Node | None:
        if isinstance(item, E.BufferLoad | S.BufferStore) and item.buffer in wider:
            return replace(item, buffer=wider[item.buffer], indices=(var, *item.indices))
        return None

    inner = [Piece(piece.loops, rewrite(piece.store, expand)) for piece in inner]
    if any(len(buffer.shape) > 1 and _is_a_table_of_pairs(buffer, inner) for buffer in wider.values()):
        raise Irregular
    _require_separable(loop, inner, known)
    return list(wider.values()), [Piece((loop, *piece.loops), piece.store) for piece in inner]


def _is_a_table_of_pairs(local: Buffer, pieces: list[Piece]) -> bool:
    """Whether a local would outgrow every array, as the distances between n bodies would.

    With several readers it would not fold back into one of them, and so take all that memory.
    """
    stores = tuple(piece.store for piece in pieces)
    writers = [store for store in stores if store.buffer is local]
    if len(writers) != 1 or sum(local in uses(store).reads for store in stores) < 2:
        return False
    axes = set(find(writers[0].indices, E.Var))
    accesses: list[E.BufferLoad | S.BufferStore] = [*stores, *find(stores, E.BufferLoad)]
    return not any(axes <= set(find(other.indices, E.Var)) for other in accesses if other.buffer is not local)


def _require_separable(loop: S.For, pieces: list[Piece], known: Analyzer) -> None:
    """Each piece may have the loop to itself, if no dependence leads from a later one to an earlier."""
    if len(pieces) < 2:
        return
    accesses = accesses_by_part(known, loop, [piece.nest() for piece in pieces])
    if any(runs_backward(known, loop, *pair) for pair in itertools.combinations(accesses, 2)):
        raise Irregular
