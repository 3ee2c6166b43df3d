"""Run the virtual threads of a `vthread` loop in step, inside each real thread.

    for v in vthreads(2):              acc = T.alloc_buffer((2,))
        acc = T.alloc_buffer(())       for k in range(8):
        for k in range(8):        ->       S[tx] = A[k, tx]
            S[tx] = A[k, tx]               for v in T.unroll(2): acc[v] += S[v]
            acc[()] += S[v]

What does not depend on the virtual thread, such as filling a shared tile, is done once for all.
"""

from __future__ import annotations

from primscript.ir.analysis.symbols import contains, header
from primscript.ir.core import expr as E
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.expr import int_value
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import find, replace, substitute
from primscript.ir.passes.gpu.divergence import Varying
from primscript.ir.passes.gpu.threads import is_barrier, is_shared, is_thread_loop, unbound, widen
from primscript.ir.passes.simplify import jumps_out

_MOST_UNROLLED = 64


def lower_vthreads(func: PrimFunc) -> PrimFunc:
    def rule(stmt: S.Stmt) -> S.Stmt | None:
        if not (is_thread_loop(stmt) and stmt.thread.startswith("vthread")):
            return None
        spreader = _Spreader(stmt)
        return spreader.spread(stmt.body) if spreader.can_keep_step() else spreader.repeat(stmt.body)

    return func.with_body(S.map_statements(func.body, rule))


def _cooperates(stmt: S.Stmt) -> bool:
    shares = isinstance(stmt, S.BufferStore) and is_shared(stmt.buffer)
    return shares or is_barrier(stmt) or is_thread_loop(stmt)


class _Spreader:
    def __init__(self, loop: S.For) -> None:
        self.loop = loop
        self.varies = Varying(loop.body, [loop.loop_var])
        self.slot = (loop.loop_var - loop.start, loop.extent)

    def can_keep_step(self) -> bool:
        """Not if virtual threads take turns with one piece of shared memory, or hold pointers."""
        stores = [store for store in S.find_statements(self.loop, S.BufferStore) if is_shared(store.buffer)]
        in_turn = any(self.varies(store.value) and not self.varies(store.indices) for store in stores)
        return bool(int_value(self.loop.extent)) and not in_turn and not find(self.loop, E.Address)

    def repeat(self, body: S.Stmt) -> S.Stmt:
        short = (int_value(self.loop.extent) or _MOST_UNROLLED + 1) <= _MOST_UNROLLED
        return replace(unbound(self.loop, S.ForKind.UNROLLED if short else S.ForKind.SERIAL), body=body)

    def spread(self, stmt: S.Stmt) -> S.Stmt:
        if not self.varies(stmt):
            return stmt
        if isinstance(stmt, S.SeqStmt):
            apart = any(S.find_statements(stmt, S.For)) or contains(stmt, _cooperates)
            return self._sequence(stmt) if apart else self.repeat(stmt)
        jumps = any(map(jumps_out, S.bodies(stmt)))
        is_vector = isinstance(stmt, S.For) and stmt.kind is S.ForKind.VECTORIZED
        if not S.bodies(stmt) or jumps or is_vector or self.varies(header(stmt)):
            return self.repeat(stmt)
        return S.map_bodies(stmt, self.spread)

    def _sequence(self, body: S.Stmt) -> S.Stmt:
        """Give each virtual thread its own copy of what the statements pass to one another."""
        done: list[S.Stmt] = []
        while parts := S.statements(body):
            stmt, body = parts[0], S.seq(*parts[1:])
            if isinstance(stmt, S.Allocate):
                if stmt.buffer in self.varies.symbols:
                    stmt, body = self._copied(stmt, body)
                done.append(stmt)
            elif not isinstance(stmt, S.Bind) or not self.varies(stmt):
                done.append(self.spread(stmt))
            elif has_effects(stmt) or find(stmt, E.BufferLoad):
                held = Buffer(stmt.var.name, (), stmt.var.dtype, "local")
                self.varies.symbols.add(held)
                rest = substitute(body, {stmt.var: held[()]})
                body = S.seq(S.Allocate(held), S.BufferStore(held, stmt.value, ()), rest)
            else:
                body = substitute(body, {stmt.var: stmt.value})
        return S.seq(*done)

    def _copied(self, allocation: S.Allocate, body: S.Stmt) -> tuple[S.Stmt, S.Stmt]:
        first, *rest = S.statements(widen(S.seq(allocation, body), allocation.buffer, [self.slot], "local"))
        return first, S.seq(*rest)
