"""Turn early exits into a flag, for code that cannot jump: a GPU thread must reach every barrier.

if c: continue      ->    running = True
B[i] = 0                  if c: running = False
                          if running: B[i] = 0
"""

from __future__ import annotations

from collections.abc import Callable

from primscript.ir.analysis.symbols import jumps_out
from primscript.ir.core import ops
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import SCALAR, Buffer
from primscript.ir.core.dtype import BOOL
from primscript.ir.core.node import replace, substitute, walk


def jumps_of(loop: S.For | S.While) -> list[S.Stmt]:
    """The loop's own `break` and `continue` statements."""
    inside = walk(loop.body, lambda item: not isinstance(item, S.For | S.While))
    return [item for item in inside if isinstance(item, S.Break | S.Continue)]


def without_jumps(loop: S.For | S.While) -> S.Stmt | None:
    """The loop with no jump: after a `break` it idles to its end. None for a `while`, which has no end."""
    breaks = [jump for jump in jumps_of(loop) if isinstance(jump, S.Break)]
    if not breaks:
        return replace(loop, body=without_exits(loop.body))
    if isinstance(loop, S.While):
        return None
    flag = Buffer("looping", (), BOOL, SCALAR)
    leave = S.seq(S.BufferStore(flag, ops.const(False), ()), S.Continue())
    body = S.when(flag[()], without_exits(substitute(loop.body, dict.fromkeys(breaks, leave))))
    return S.seq(S.Allocate(flag), S.BufferStore(flag, ops.const(True), ()), replace(loop, body=body))


def without_exits(body: S.Stmt, last_step: Callable[[S.Return], S.Stmt] = lambda _: S.SeqStmt()) -> S.Stmt:
    """`body` with each `return`, and each `continue` of a loop outside, going on at its end."""
    if not jumps_out(body) and not S.find_statements(body, S.Return):
        return body
    flag = Buffer("running", (), BOOL, SCALAR)
    stop = S.BufferStore(flag, ops.const(False), ())

    def visit(stmt: S.Stmt, in_loop: bool) -> S.Stmt:
        if isinstance(stmt, S.Return):
            return S.seq(last_step(stmt), stop)
        if isinstance(stmt, S.Continue) and not in_loop:
            return stop
        if isinstance(stmt, S.SeqStmt):
            return sequence(stmt.seq, in_loop)
        if not isinstance(stmt, S.For | S.While):
            return S.map_bodies(stmt, lambda inner: visit(inner, in_loop))
        if not S.find_statements(stmt, S.Return):
            return stmt
        leave = S.when(ops.logical_not(flag[()]), S.Break())
        return S.map_bodies(stmt, lambda inner: S.seq(visit(inner, True), leave))

    def sequence(parts: tuple[S.Stmt, ...], in_loop: bool) -> S.Stmt:
        # Only definitions make the guards nest, so a long run of exits stays shallow.
        groups: list[list[S.Stmt]] = [[]]
        for part in parts:
            groups[-1].append(visit(part, in_loop))
            if groups[-1][-1] is not part:
                groups.append([])
        rest = S.seq()
        for group in filter(None, reversed(groups[1:])):
            if any(isinstance(part, S.Bind | S.Allocate | S.DeclBuffer) for part in group):
                rest = S.when(flag[()], S.seq(*group, rest))
            else:
                rest = S.seq(S.when(flag[()], S.seq(*group)), rest)
        return S.seq(*groups[0], rest)

    return S.seq(S.Allocate(flag), S.BufferStore(flag, ops.const(True), ()), visit(body, False))
