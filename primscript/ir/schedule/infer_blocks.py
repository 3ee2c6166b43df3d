"""Bring a kernel into the form that TE gives: perfect nests of one block, each the only writer of its buffer.

A loop that cannot be taken apart keeps its body in one block, within which the same is tried again.
A plain `x += ...` over a loop becomes a reduction, so later steps may add its terms in another order.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.contraction import unrounded_product
from primscript.ir.analysis.dependence import accesses_by_part, carried, runs_backward
from primscript.ir.analysis.reduction import reduction_in
from primscript.ir.analysis.symbols import fresh_copy, jumps_out, loaded
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, find, ops, replace, rewrite, substitute
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.node import tree_size
from primscript.ir.passes.lower_init import lower_init
from primscript.ir.passes.place_buffers import place_buffers
from primscript.ir.passes.remove_blocks import remove_blocks
from primscript.ir.schedule.dataflow import uses
from primscript.ir.schedule.single_writer import single_writers, standard_nest
from primscript.ir.schedule.site import Kernel
from primscript.ir.schedule.tensorize import block_over

_MOST_SCOPES = 4  # one inside another
_MOST_NESTS = 200  # in one body; each step's analysis is linear in them
_MOST_STATEMENTS = 48  # the analysis of a nest is quadratic in them
_MOST_NODES = 4000  # of a store with its lets written out; each let in a chain may double them


def infer_blocks(kernel: Kernel, serial: bool) -> Kernel:
    root = kernel.root
    opaque = any(isinstance(stmt, S.MatchBuffer | S.DeclBuffer) for stmt in S.walk_statements(root))
    if opaque or root.axes or root.init is not None:
        return kernel
    body = S.map_statements(root.body, _as_serial) if serial else root.body
    body = S.seq(*(_as_plain(kernel.header, part) for part in S.statements(rewrite(body, unrounded_product))))
    if not all(standard_nest(part) or not S.bodies(part) for part in S.statements(body)):
        body = _with_private_locals(kernel.header, body)
    return kernel.top.replace(replace(root, body=_scope(body, Analyzer.of(kernel.header), 0)))


def _as_serial(stmt: S.Stmt) -> S.Stmt | None:
    return replace(stmt, kind=S.ForKind.SERIAL) if isinstance(stmt, S.For) and not stmt.thread else None


def _is_scheduled(stmt: S.Stmt) -> bool:
    return any(loop.kind != S.ForKind.SERIAL or loop.annotations for loop in S.find_statements(stmt, S.For))


def _as_plain(header: PrimFunc, stmt: S.Stmt) -> S.Stmt:
    """Blocks in any other form are first turned back into loops."""
    return stmt if standard_nest(stmt) or _is_scheduled(stmt) else without_blocks(header, stmt)


def without_blocks(header: PrimFunc, stmt: S.Stmt) -> S.Stmt:
    """As plain loops, unless a block holds a pragma."""
    blocks = S.find_statements(stmt, S.Block)
    if not blocks or any(key.startswith("pragma") for block in blocks for key in block.annotations):
        return stmt
    return S.map_statements(remove_blocks(lower_init(header.with_body(stmt))).body, _without_note)


def _without_note(stmt: S.Stmt) -> S.Stmt | None:
    return stmt.body if isinstance(stmt, S.AttrStmt) and not stmt.attr_key.startswith("pragma_auto") else None


def _with_private_locals(header: PrimFunc, body: S.Stmt) -> S.Stmt:
    """Move scratch buffers into the loops that use them, where they do not tie iterations together."""
    if S.find_statements(body, S.Block):
        return body
    return place_buffers(header.with_body(body)).body


def _scope(body: S.Stmt, known: Analyzer, depth: int) -> S.Stmt:
    parts: list[S.Stmt] = []
    if len(S.statements(body)) > _MOST_NESTS:
        return body
    for stmt in S.statements(body):
        if isinstance(stmt, S.Bind):
            known.bind(stmt.var, stmt.value)
        parts += S.statements(_statement(stmt, known, depth))
    return S.seq(*single_writers(parts, known))


def _statement(stmt: S.Stmt, known: Analyzer, depth: int) -> S.Stmt:
    if standard_nest(stmt) or _is_scheduled(stmt) or not isinstance(stmt, S.For | S.BufferStore):
        return stmt
    if (nests := as_nests(stmt, known)) is not None:
        return nests
    if not isinstance(stmt, S.For) or depth >= _MOST_SCOPES:
        return stmt
    exits = jumps_out(stmt.body) or bool(S.find_statements(stmt, S.Return))
    if exits or uses(stmt).reads or find((stmt.start, stmt.stop), E.Call):
        return stmt
    loops = [stmt]
    while isinstance(inner := loops[-1].body, S.For):
        if jumps_out(inner.body) or uses(inner).reads or as_nests(inner, known.enter_all(loops)) is not None:
            break
        loops.append(inner)
    inside = _scope(loops[-1].body, known.enter_all(loops), depth + 1)
    return _wrapped(f"{stmt.loop_var.name}_body", loops, ["opaque"] * len(loops), inside)


def as_nests(stmt: S.Stmt, known: Analyzer) -> S.Stmt | None:
    """Plain loops as perfect nests of one block each, after the buffers that replace their locals."""
    try:
        buffers, pieces = _distribute(stmt, known)
        return S.seq(*map(S.Allocate, buffers), *(_as_nest(piece, known) for piece in pieces))
    except _Irregular:
        return None


def _wrapped(name: str, loops: Sequence[S.For], kinds: Sequence[str], body: S.Stmt) -> S.Stmt:
    return fresh_copy(S.nest(loops, block_over(name, loops, kinds, body)))


def _as_nest(piece: _Piece, known: Analyzer) -> S.Stmt:
    """The piece as a block, whose loops are spatial if independent and else must be a reduction's."""
    store = piece.store
    indexed = set(find(store.indices, E.Var))
    spatial = [loop for loop in piece.loops if loop.loop_var in indexed or E.int_value(loop.stop) == 1]
    ordered = [*spatial, *(loop for loop in piece.loops if loop not in spatial)]
    kinds = ["spatial" if loop in spatial else "reduce" for loop in ordered]
    if "reduce" in kinds and not _is_reduction(store, known.enter_all(ordered)):
        raise _Irregular
    nest: Any = S.nest(ordered, store)
    inner, outside = nest, known
    for _ in spatial:
        if carried(outside, inner, footprint(inner, outside).by_buffer[store.buffer]):
            raise _Irregular
        inner, outside = inner.body, outside.enter(inner)
    return _wrapped(store.buffer.name, ordered, kinds, store)


def _is_reduction(store: S.BufferStore, known: Analyzer) -> bool:
    if reduction_in(store) is None:
        return False
    # In `same = same and A[i] == B[i]`, the accumulator may be all that keeps the loads in bounds.
    guarded = find(store.value, E.BufferLoad) if isinstance(store.value, E.And | E.Or) else []
    return all(is_inside(known, load) for load in guarded)


# Loop distribution


class _Irregular(Exception):
    """The nest cannot be taken apart."""


class _Piece(NamedTuple):
    loops: tuple[S.For, ...]
    store: S.BufferStore

    def nest(self) -> S.Stmt:
        return S.nest(self.loops, self.store)


def _distribute(stmt: S.Stmt, known: Analyzer) -> tuple[list[Buffer], list[_Piece]]:
    """Take plain loops apart into perfect nests, each around one store, and buffers to replace their locals.

    for i in range(n):                 for i in range(n): acc[i] = 0
        acc = 0.0                      for i, k in T.grid(n, m): acc[i] += A[i, k]
        for k in range(m):        ->   for i in range(n): B[i] = acc[i]
            acc += A[i, k]
        B[i] = acc
    """
    is_long = len(list(S.walk_statements(stmt))) > _MOST_STATEMENTS
    if is_long or has_effects(stmt) or find(stmt, E.Address):
        raise _Irregular
    return _pieces(stmt, known)


def _pieces(body: S.Stmt, known: Analyzer) -> tuple[list[Buffer], list[_Piece]]:
    buffers: list[Buffer] = []
    pieces: list[_Piece] = []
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
            pieces[-1] = _Piece((), both)
        else:
            pieces.append(_Piece((), _as_store(stmt)))
    return buffers, pieces


def _merged(before: _Piece, store: S.BufferStore) -> S.BufferStore | None:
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
        raise _Irregular
    if isinstance(stmt, S.BufferStore) and stmt.predicate is None and stmt.value.dtype.lanes == 1:
        return stmt
    if not isinstance(stmt, S.IfThenElse):
        raise _Irregular
    arms = [_as_store(body) for body in S.bodies(stmt)]
    first = arms[0]
    if not all(arm.buffer is first.buffer and structural_equal(arm.indices, first.indices) for arm in arms):
        raise _Irregular
    # With no `else`, storing the old value back is safe only where the index cannot be out of bounds.
    if stmt.else_case is None and first.indices:
        raise _Irregular
    value = first.buffer[()] if stmt.else_case is None else arms[-1].value
    for branch, arm in reversed(list(zip(stmt.branches, arms, strict=False))):
        value = ops.if_then_else(branch.condition, arm.value, value)
    return replace(first, value=value)


def _loop_pieces(loop: S.For, known: Analyzer) -> tuple[list[Buffer], list[_Piece]]:
    if loop.kind != S.ForKind.SERIAL or loop.annotations or uses(loop).reads:
        raise _Irregular
    var = loop.loop_var
    if E.int_value(loop.start) != 0:
        body = substitute(loop.body, {var: var + loop.start})
        loop = S.loop(var, known.iterations(loop), body)
    locals_, inner = _pieces(loop.body, known.enter(loop))
    stops = [header.stop for piece in inner for header in piece.loops]
    if var in set(find((*stops, *(buffer.shape for buffer in locals_)), E.Var)):
        raise _Irregular
    count = known.simplify(ops.maximum(loop.stop, 0))
    wider = {old: Buffer(old.name, (count, *old.shape), old.dtype) for old in locals_}

    def expand(item: Any) -> Node | None:
        if isinstance(item, E.BufferLoad | S.BufferStore) and item.buffer in wider:
            return replace(item, buffer=wider[item.buffer], indices=(var, *item.indices))
        return None

    inner = [_Piece(piece.loops, rewrite(piece.store, expand)) for piece in inner]
    if any(len(buffer.shape) > 1 and _is_a_table_of_pairs(buffer, inner) for buffer in wider.values()):
        raise _Irregular
    _require_separable(loop, inner, known)
    return list(wider.values()), [_Piece((loop, *piece.loops), piece.store) for piece in inner]


def _is_a_table_of_pairs(local: Buffer, pieces: list[_Piece]) -> bool:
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


def _require_separable(loop: S.For, pieces: list[_Piece], known: Analyzer) -> None:
    """Each piece may have the loop to itself, if no dependence leads from a later one to an earlier."""
    if len(pieces) < 2:
        return
    accesses = accesses_by_part(known, loop, [piece.nest() for piece in pieces])
    if any(runs_backward(known, loop, *pair) for pair in itertools.combinations(accesses, 2)):
        raise _Irregular
