"""Bring a kernel into the form that TE gives: perfect nests of one block, each the only writer of its buffer.

A loop that cannot be taken apart keeps its body in one block, within which the same is tried again.
A plain `x += ...` over a loop becomes a reduction, so later steps may add its terms in another order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.contraction import unrounded_product
from primscript.ir.analysis.dependence import carried
from primscript.ir.analysis.reduction import reduction_in
from primscript.ir.analysis.symbols import fresh_copy, jumps_out
from primscript.ir.arith import Analyzer
from primscript.ir.core import expr as E
from primscript.ir.core import stmt as S
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import find, replace, rewrite
from primscript.ir.passes.lower_init import lower_init
from primscript.ir.passes.place_buffers import place_buffers
from primscript.ir.passes.remove_blocks import remove_blocks
from primscript.ir.schedule.dataflow import uses
from primscript.ir.schedule.distribute import Irregular, Piece, distribute
from primscript.ir.schedule.single_writer import single_writers, standard_nest
from primscript.ir.schedule.site import Kernel
from primscript.ir.schedule.tensorize import block_over

_MOST_SCOPES = 4  # one inside another
_MOST_NESTS = 200  # in one body; each step's analysis is linear in them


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
    while (
        isinstance(inner := loops[-1].body, S.For)
        and not (jumps_out(inner.body) or uses(inner).reads)
        and as_nests(inner, known.enter_all(loops)) is None
    ):
        loops.append(inner)
    inside = _scope(loops[-1].body, known.enter_all(loops), depth + 1)
    return _wrapped(f"{stmt.loop_var.name}_body", loops, ["opaque"] * len(loops), inside)


def as_nests(stmt: S.Stmt, known: Analyzer) -> S.Stmt | None:
    """Plain loops as perfect nests of one block each, after the buffers that replace their locals."""
    try:
        buffers, pieces = distribute(stmt, known)
        return S.seq(*map(S.Allocate, buffers), *(_as_nest(piece, known) for piece in pieces))
    except Irregular:
        return None


def _wrapped(name: str, loops: Sequence[S.For], kinds: Sequence[str], body: S.Stmt) -> S.Stmt:
    return fresh_copy(S.nest(loops, block_over(name, loops, kinds, body)))


def _as_nest(piece: Piece, known: Analyzer) -> S.Stmt:
    """The piece as a block, whose loops are spatial if independent and else must be a reduction's."""
    store = piece.store
    indexed = set(find(store.indices, E.Var))
    ordered = sorted(
        piece.loops, key=lambda header: header.loop_var not in indexed and E.int_value(header.stop) != 1
    )
    kinds = ["spatial" if h.loop_var in indexed or E.int_value(h.stop) == 1 else "reduce" for h in ordered]
    if "reduce" in kinds and not _is_reduction(store, known.enter_all(ordered)):
        raise Irregular
    nest: Any = S.nest(ordered, store)
    inner, outside = nest, known
    for _ in range(kinds.count("spatial")):
        if carried(outside, inner, footprint(inner, outside).by_buffer[store.buffer]):
            raise Irregular
        inner, outside = inner.body, outside.enter(inner)
    return _wrapped(store.buffer.name, ordered, kinds, store)


def _is_reduction(store: S.BufferStore, known: Analyzer) -> bool:
    if reduction_in(store) is None:
        return False
    # In `same = same and A[i] == B[i]`, the accumulator may be all that keeps the loads in bounds.
    guarded = find(store.value, E.BufferLoad) if isinstance(store.value, E.And | E.Or) else []
    return all(is_inside(known, load) for load in guarded)
