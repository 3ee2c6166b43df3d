"""Bring a kernel to the few statements that can be reversed: lets, stores, serial loops and branches."""

import functools

from primscript.ir.analysis.symbols import header, is_shared
from primscript.ir.core import E, Node, PrimFunc, S, replace, rewrite, substitute, walk
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.intrinsics import is_effect
from primscript.ir.core.node import map_children
from primscript.ir.core.span import Span
from primscript.ir.passes.exits import with_result_parameter, without_returns
from primscript.ir.passes.lower_blocks import lower_blocks
from primscript.ir.passes.place_buffers import place_buffers
from primscript.ir.passes.private_locals import with_private_local
from primscript.ir.passes.remove_continue import remove_continue

_ATOMICS = {"add": E.Add, "min": E.Min, "max": E.Max}


def cannot(what: str, span: Span | None) -> ProgramError:
    return ProgramError(f"`grad` cannot differentiate {what}", span)


def as_plain_loops(func: PrimFunc) -> PrimFunc:
    func = with_result_parameter(func)
    func = lower_blocks(func.with_body(S.map_statements(func.body, _in_order)))
    body = S.map_statements(remove_continue(without_returns(func.body)), _plain)
    scalars = [stmt.buffer for stmt in S.find_statements(body, S.Allocate) if stmt.buffer.is_scalar]
    return place_buffers(func.with_body(functools.reduce(with_private_local, scalars, body)))


def _in_order(stmt: S.Stmt) -> S.Stmt | None:
    """The gradient gets a schedule of its own."""
    if isinstance(stmt, S.Allocate) and is_shared(stmt.buffer):
        raise cannot("a GPU's shared memory; give it the kernel before its schedule", stmt.span)
    if isinstance(stmt, S.For):
        return replace(stmt, kind=S.ForKind.SERIAL, thread="", annotations={})
    return stmt.body if isinstance(stmt, S.AttrStmt) else None


def _plain(stmt: S.Stmt) -> S.Stmt:
    if isinstance(stmt, S.Evaluate) and isinstance(update := stmt.value, E.Atomic):
        combined = _ATOMICS[update.op](update.buffer[update.indices], update.value)
        stmt = S.BufferStore(update.buffer, combined, update.indices, span=stmt.span)
    if isinstance(stmt, S.Evaluate) and getattr(stmt.value, "op", "") in ("print", "assume", "breakpoint"):
        return S.seq()
    for item in walk(header(stmt)):
        if isinstance(item, E.FuncCall):
            raise cannot(f"a call of `{item.callee}` alone; give it the whole module", stmt.span)
        if isinstance(item, E.Address) or (is_effect(item) and getattr(item, "op", "") != "check_index"):
            raise cannot(f"`{item}`, whose effects it cannot follow", stmt.span)
        if isinstance(item, E.PrimExpr) and item.dtype.lanes > 1:
            raise cannot("vectors; write a loop over their lanes", stmt.span)
    return replace(map_children(stmt, _with_own_loads), comments=None)


def _with_own_loads(part: Node) -> Node:
    """No load is shared between statements, so that each stands for one place in the program."""
    if isinstance(part, S.Branch):
        return S.Branch(rewrite(part.condition, _renewed), part.body)
    return rewrite(part, _renewed) if isinstance(part, E.PrimExpr) else part


def _renewed(item: Node) -> Node | None:
    if isinstance(item, E.Let):
        return substitute(item.body, {item.var: item.value})
    return replace(item) if isinstance(item, E.BufferLoad) else None
