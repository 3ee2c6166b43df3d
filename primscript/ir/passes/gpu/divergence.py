"""What differs from one thread to the next, and guards that still let every thread reach a barrier."""

import itertools
from collections.abc import Callable, Iterable, Sequence

from primscript.ir.analysis.symbols import contains, defined, header, jumps_out, symbols
from primscript.ir.core import Buffer, E, S, find, ops, replace, rewrite, walk
from primscript.ir.core.intrinsics import is_effect, is_volatile
from primscript.ir.passes.exits import jumps_of
from primscript.ir.passes.gpu.threads import BARRIER, is_thread_loop, private_buffers


class Varying:
    """Which values under `root` may differ when some variables do. Shared memory is one for all."""

    def __init__(self, root: S.Stmt, variables: Iterable[E.Var | Buffer]) -> None:
        self.symbols: set[E.Var | Buffer] = set(variables)
        self._private = private_buffers(root)
        # A store through a pointer cannot be followed.
        self.symbols |= self._private & {address.buffer for address in find(root, E.Address)}
        self.symbols |= {view.buffer for view in S.find_statements(root, S.DeclBuffer)}
        count = -1
        while count != len(self.symbols):
            count = len(self.symbols)
            self._visit(root, False)

    def __call__(self, root: object) -> bool:
        changes = any(is_effect(item) and getattr(item, "op", "") != BARRIER for item in walk(root))
        return changes or not self.symbols.isdisjoint(symbols(root))

    def sets_uniform_value(self, stmt: S.Stmt) -> bool:
        """Whether it stores to a variable that each thread has, and that is the same in all."""
        return isinstance(stmt, S.BufferStore) and stmt.buffer in self._private - self.symbols

    def diverges(self, stmt: S.Stmt) -> bool:
        """Whether the statements inside this one may run a different number of times."""
        if is_thread_loop(stmt):
            return False
        if isinstance(stmt, S.For | S.While):
            return self(header(stmt)) or self._jumps_apart(stmt.body)
        return isinstance(stmt, S.IfThenElse) and self(header(stmt))

    def _jumps_apart(self, stmt: S.Stmt) -> bool:
        return jumps_out(stmt) and (self.diverges(stmt) or any(map(self._jumps_apart, S.bodies(stmt))))

    def _visit(self, stmt: S.Stmt, apart: bool) -> None:
        if isinstance(stmt, S.BufferStore):
            if stmt.buffer in self._private and (apart or self(stmt)):
                self.symbols.add(stmt.buffer)
        elif isinstance(stmt, S.Bind):
            if self(stmt.value):
                self.symbols.add(stmt.var)
        elif isinstance(stmt, S.For) and self(stmt.start):
            self.symbols.add(stmt.loop_var)
        apart = apart or self.diverges(stmt)
        for body in S.bodies(stmt):
            self._visit(body, apart)


def guarded(condition: E.PrimExpr, stmt: S.Stmt, exempt: Callable[[S.Stmt], bool], varies: Varying) -> S.Stmt:
    """`if condition: stmt`, except that every thread still reaches the `exempt` statements."""
    if not contains(stmt, exempt):
        return S.when(condition, stmt)
    if exempt(stmt):
        return stmt
    if isinstance(stmt, S.SeqStmt):
        return _guarded_sequence(condition, stmt.seq, exempt, varies)
    # All threads go round this loop, so all must leave it together.
    jumps = jumps_of(stmt.body) if isinstance(stmt, S.For | S.While) else []
    outside = {part: _safe(condition, part, varies) for part in header(stmt) if isinstance(part, E.PrimExpr)}
    stmt = rewrite(stmt, mapping=outside, enter=lambda item: item is stmt or isinstance(item, S.Branch))
    return S.map_bodies(
        stmt, lambda body: guarded(condition, body, lambda part: exempt(part) or part in jumps, varies)
    )


def _guarded_sequence(
    condition: E.PrimExpr, parts: Sequence[S.Stmt], exempt: Callable[[S.Stmt], bool], varies: Varying
) -> S.Stmt:
    """Definitions stay outside the guards, so that they last past the exempt statements."""
    end = 1 + max(index for index, part in enumerate(parts) if contains(part, exempt))
    done: list[S.Stmt] = []
    runs = itertools.groupby(parts[:end], lambda part: defined(part) is None and not contains(part, exempt))
    for plain, run in runs:
        for part in [S.seq(*run)] if plain else run:
            if isinstance(part, S.Bind):
                done.append(replace(part, value=_safe(condition, part.value, varies)))
            else:
                done.append(guarded(condition, part, exempt, varies) if defined(part) is None else part)
    return S.seq(*done, S.when(condition, S.seq(*parts[end:])) if parts[end:] else None)


def _safe(condition: E.PrimExpr, value: E.PrimExpr, varies: Varying) -> E.PrimExpr:
    """`value`, in a form that threads for which `condition` fails can evaluate."""
    if is_volatile(value) and varies(value):
        return ops.if_then_else(condition, value, ops.const(0, value.dtype))
    return value
