"""If-conversion: replace branches and loops that differ between virtual threads with flags.

if v == 0:                taken = v == 0
    x = S[1]        ->    if taken: x = S[1]
    S[0] = x              if taken: S[0] = x

All virtual threads can then finish each statement before any begins the next.
"""

from collections.abc import Callable
from typing import Any

from primscript.ir.analysis.symbols import header
from primscript.ir.core import SCALAR, Buffer, E, S, ops, replace, substitute
from primscript.ir.core.dtype import BOOL, DType
from primscript.ir.core.intrinsics import is_volatile
from primscript.ir.passes.exits import jumps_of, without_exits, without_jumps
from primscript.ir.passes.gpu.divergence import Varying
from primscript.ir.passes.gpu.threads import is_thread_loop, private_buffers

_TRUE, _FALSE = ops.const(True), ops.const(False)


def _store(local: Buffer, value: E.PrimExpr) -> S.Stmt:
    return S.BufferStore(local, value, ())


class Predicator:
    """Converts the statements that are `wanted`, and tells `varies` of the values that it introduces."""

    def __init__(self, varies: Varying, wanted: Callable[[S.Stmt], bool]) -> None:
        self.varies, self.wanted = varies, wanted

    def local(self, name: str, dtype: DType = BOOL) -> Buffer:
        self.varies.symbols.add(buffer := Buffer(name, (), dtype, SCALAR))
        return buffer

    def convert(self, stmt: S.Stmt, active: E.PrimExpr = _TRUE) -> S.Stmt:
        """`if active: stmt`."""
        if not S.bodies(stmt) or not self.wanted(stmt):
            return S.when(active, stmt)
        if isinstance(stmt, S.SeqStmt):
            return S.seq(*(self.part(part, active) for part in stmt.seq))
        if isinstance(stmt, S.IfThenElse):
            return self.branches(stmt, active)
        if isinstance(stmt, S.While) or (isinstance(stmt, S.For) and not is_thread_loop(stmt)):
            is_masked_load = active is not _TRUE and any(map(is_volatile, header(stmt)))
            if isinstance(stmt, S.While) or is_masked_load or self.varies(header(stmt)):
                return self.loop(stmt, active)
            if jumps_of(stmt.body):
                return self.convert(self.with_flags(without_jumps, stmt), active)
            stmt = replace(stmt, kind=S.ForKind.SERIAL) if stmt.kind is S.ForKind.VECTORIZED else stmt
        return S.map_bodies(stmt, lambda body: self.convert(body, active))

    def with_flags(self, remove_jumps: Callable[[Any], S.Stmt | None], stmt: S.Stmt) -> S.Stmt:
        """`remove_jumps(stmt)`. Each virtual thread needs its own of the flags that replace the jumps."""
        result = S.seq(remove_jumps(stmt))
        self.varies.symbols |= private_buffers(result) - private_buffers(stmt)
        return result

    def part(self, stmt: S.Stmt, active: E.PrimExpr) -> S.Stmt:
        """Definitions stay outside the guards, so that they last for the rest of their sequence."""
        if not isinstance(stmt, S.Bind):
            return stmt if isinstance(stmt, S.Allocate) else self.convert(stmt, active)
        if is_volatile(stmt.value):
            stmt = replace(stmt, value=ops.if_then_else(active, stmt.value, ops.const(0, stmt.var.dtype)))
        if self.varies(stmt.value):
            self.varies.symbols.add(stmt.var)
        return stmt

    def branches(self, stmt: S.IfThenElse, active: E.PrimExpr) -> S.Stmt:
        waiting, taken = self.local("waiting"), self.local("taken")
        parts = [S.Allocate(waiting), S.Allocate(taken), _store(waiting, active)]
        for branch in stmt.branches:
            parts.append(_store(taken, ops.logical_and(waiting[()], branch.condition)))
            parts.append(_store(waiting, ops.logical_and(waiting[()], ops.logical_not(taken[()]))))
            parts.append(self.convert(branch.body, taken[()]))
        return S.seq(*parts, stmt.else_case and self.convert(stmt.else_case, waiting[()]))

    def loop(self, loop: S.For | S.While, active: E.PrimExpr) -> S.Stmt:
        """A loop that goes round while any virtual thread is still in it."""
        looping, anyone = self.local("looping"), Buffer("anyone", (), BOOL, SCALAR)
        before: list[S.Stmt] = [S.Allocate(anyone), S.Allocate(looping), _store(looping, active)]
        first: list[S.Stmt] = []
        if isinstance(loop, S.While):
            condition = loop.condition
        else:
            position, stop = (self.local(name, loop.loop_var.dtype) for name in ("position", "stop"))
            bounds = S.seq(_store(position, loop.start), _store(stop, loop.stop))
            before += [S.Allocate(position), S.Allocate(stop), S.when(active, bounds)]
            first = [S.Bind(loop.loop_var, position[()]), _store(position, position[()] + 1)]
            condition = position[()] < stop[()]
        stays = _store(looping, ops.logical_and(looping[()], condition))
        test = S.seq(stays, _store(anyone, _FALSE), S.when(looping[()], _store(anyone, _TRUE)))
        breaks = [jump for jump in jumps_of(loop.body) if isinstance(jump, S.Break)]
        leave = dict.fromkeys(breaks, S.seq(_store(looping, _FALSE), S.Continue()))
        body = self.with_flags(without_exits, substitute(loop.body, leave))
        body = self.convert(S.seq(*first, body), looping[()])
        return S.seq(*before, test, S.While(anyone[()], S.seq(body, test)))
