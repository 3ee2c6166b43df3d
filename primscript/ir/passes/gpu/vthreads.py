"""Run the virtual threads of a `vthread` loop in step, inside each real thread.

    for v in vthreads(2):              acc = T.alloc_buffer((2,))
        acc = T.alloc_buffer(())       for k in range(8):
        for k in range(8):        ->       S[tx] = A[k, tx]
            S[tx] = A[k, tx]               for v in T.unroll(2): acc[v] += S[v]
            acc[()] += S[v]

What does not depend on the virtual thread, such as filling a shared tile, is done once for all.
Where virtual threads pass values to each other under a branch, the branch is if-converted first.
"""

import itertools

from primscript.ir.analysis.access import Access, Footprint
from primscript.ir.analysis.dependence import carried
from primscript.ir.analysis.symbols import contains, header, is_shared, jumps_out
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, PrimFunc, S, find, replace, substitute, walk
from primscript.ir.core.dtype import INT64
from primscript.ir.core.errors import TargetError
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.passes.gpu.divergence import Varying
from primscript.ir.passes.gpu.predicate import Predicator
from primscript.ir.passes.gpu.threads import (
    Host,
    is_barrier,
    is_thread_loop,
    map_launches,
    private_buffers,
    unbound,
    widen,
)

_MOST_UNROLLED = 64


def lower_vthreads(func: PrimFunc) -> PrimFunc:
    def lower_launch(launch: S.For, host: Host) -> S.Stmt:
        def visit(stmt: S.Stmt, known: Analyzer) -> S.Stmt:
            inside = known.enter(stmt) if isinstance(stmt, S.For) else known
            stmt = S.map_bodies(stmt, lambda body: visit(body, inside))
            if is_thread_loop(stmt) and stmt.thread.startswith("vthread"):
                return _Spreader(stmt, host._replace(known=known)).run()
            return stmt

        return visit(launch, host.known)

    return map_launches(func, lower_launch)


def _cooperates(stmt: S.Stmt) -> bool:
    shares = isinstance(stmt, S.BufferStore) and is_shared(stmt.buffer)
    return shares or is_barrier(stmt) or is_thread_loop(stmt)


class _Spreader:
    def __init__(self, loop: S.For, host: Host) -> None:
        self.loop, self.known, self.accesses = loop, host.known, host.footprint(loop).accesses
        self.varies = Varying(loop.body, [loop.loop_var])
        self.slot = (loop.loop_var - loop.start, loop.extent)
        self.private = private_buffers(loop)
        self.splits_all = False  # every sequence, even one that could be repeated whole

    def run(self) -> S.Stmt:
        body = self.loop.body
        if reason := self.why_not_in_step():
            self.refuse_exchange(reason)
            return self.repeat(body)
        if contains(body, lambda part: bool(S.bodies(part)) and self.is_whole(part) and self.exchanges(part)):
            self.varies, self.splits_all = Varying(body, [self.loop.loop_var, *self.private]), True
            body = Predicator(self.varies, self.exchanges).convert(body)
        return self.spread(body)

    def why_not_in_step(self) -> str | None:
        if not E.int_value(self.loop.extent):
            return "their number is not a constant"
        if find(self.loop, E.Address):
            return "they use pointers"
        if any(map(self.takes_turns, self.accesses)):
            return "they take turns with some shared memory"
        return None

    def takes_turns(self, access: Access) -> bool:
        """Whether several virtual threads store values of their own to the same shared element."""
        store, at = access.node, access.context
        if not (isinstance(store, S.BufferStore) and is_shared(store.buffer) and at.certain):
            return False
        only_one = any(self.varies(guard.to_expr(INT64)) and at.known.is_zero(guard) for guard in at.guards)
        return self.varies(store.value) and not self.varies(store.indices) and not only_one

    def exchanges(self, stmt: S.Stmt) -> bool:
        """Whether the result may depend on how the virtual threads are interleaved within `stmt`."""
        nodes, own = set(walk(stmt)), (self.private & self.varies.symbols) | private_buffers(stmt)
        groups = Footprint([access for access in self.accesses if access.node in nodes], own).by_buffer
        return any(len(group) > 1 and carried(self.known, self.loop, group) for group in groups.values())

    def refuse_exchange(self, reason: str) -> None:
        """Virtual threads that run one after another must not read elements that belong to others."""
        plain = [a for a in self.accesses if a.polys and not any(poly.volatile for poly in a.polys)]
        for write, read in itertools.product(plain, plain):
            if not write.is_write or read.is_write or write.buffer is not read.buffer:
                continue
            owned = write.buffer not in self.private and self.varies(write.indices)
            if owned and carried(self.known, self.loop, [write, read]):
                problem = f"virtual threads may pass values through `{write.buffer.name}` here"
                hint = f"but cannot run in step, since {reason}; bind the loop to `threadIdx` instead"
                raise TargetError(f"{problem}, {hint}", getattr(read.node, "span", None) or self.loop.span)

    def repeat(self, body: S.Stmt) -> S.Stmt:
        short = (E.int_value(self.loop.extent) or _MOST_UNROLLED + 1) <= _MOST_UNROLLED
        return replace(unbound(self.loop, S.ForKind.UNROLLED if short else S.ForKind.SERIAL), body=body)

    def is_whole(self, stmt: S.Stmt) -> bool:
        """Whether each virtual thread runs all of `stmt` before the next one begins it."""
        if not self.varies(stmt):
            return False
        if isinstance(stmt, S.SeqStmt):
            return not (self.splits_all or S.find_statements(stmt, S.For) or contains(stmt, _cooperates))
        jumps = any(map(jumps_out, S.bodies(stmt)))
        is_vector = isinstance(stmt, S.For) and stmt.kind is S.ForKind.VECTORIZED
        return not S.bodies(stmt) or jumps or is_vector or self.varies(header(stmt))

    def spread(self, stmt: S.Stmt) -> S.Stmt:
        if not self.varies(stmt):
            return stmt
        if self.is_whole(stmt):
            return self.repeat(stmt)
        return self._sequence(stmt) if isinstance(stmt, S.SeqStmt) else S.map_bodies(stmt, self.spread)

    def _sequence(self, body: S.Stmt) -> S.Stmt:
        """Give each virtual thread its own copy of what the statements pass to one another."""
        done: list[S.Stmt] = []
        while parts := S.statements(body):
            stmt, body = parts[0], S.seq(*parts[1:])
            if isinstance(stmt, S.Allocate):
                if stmt.buffer in self.varies.symbols:
                    stmt, *rest = S.statements(widen(S.seq(stmt, body), stmt.buffer, [self.slot], "local"))
                    body = S.seq(*rest)
                done.append(stmt)
            elif not isinstance(stmt, S.Bind) or not self.varies(stmt):
                done.append(self.spread(stmt))
            elif has_effects(stmt) or find(stmt, E.BufferLoad):
                held = Buffer(stmt.var.name, (), stmt.var.dtype, "local")
                self.varies.symbols.add(held)
                body = substitute(body, {stmt.var: held[()]})
                body = S.seq(S.Allocate(held), S.BufferStore(held, stmt.value, ()), body)
            else:
                body = substitute(body, {stmt.var: stmt.value})
        return S.seq(*done)
