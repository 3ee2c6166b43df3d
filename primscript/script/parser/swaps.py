"""Buffers whose names are swapped while the kernel runs, as in a time loop.

for t in range(n):         for t in range(n):
    step(A, B)        ->       if turn == 0: step(A, B); turn = 1
    A, B = B, A                else: step(B, A); turn = 0

During the parse each name stands for a placeholder, and each swap is a mark. Then the statements get a copy
for each order of the buffers, so that every access names real memory and can be analysed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from primscript.ir.analysis.symbols import contains, fresh_copy, header, symbols
from primscript.ir.core import Buffer, S, ops, replace, substitute
from primscript.ir.core.errors import LimitError, TypeMismatchError
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir import statements
from primscript.script.ir_builder.tir.frames import append
from primscript.script.parser.arrays import require_shape

Order = tuple[int, ...]  # for each placeholder, which buffer it is
_MOST_ORDERS = 8  # each is a copy of the code


class Swapped:
    def __init__(self, named: Mapping[str, Buffer], values: dict[str, Any]) -> None:
        """`values` are those of the scope that has the names."""
        self.buffers, self.values = list(named.values()), values
        for buffer in self.buffers:
            if buffer.dtype != self.buffers[0].dtype:
                raise TypeMismatchError(f"the buffers that {', '.join(named)} swap must have one dtype")
            require_shape(buffer.shape, self.buffers[0].shape, f"`{buffer.name}`, which is swapped,")
        self.placeholders = {name: replace(self.buffers[0], name=name) for name in named}
        values.update(self.placeholders)
        self.turn = IRBuilder.name("turn", statements.local_scalar("int32"))
        self.orders: list[Order] = [tuple(range(len(named)))]
        self.marks: dict[S.Stmt, Order] = {}
        self.start = self.mark(self.orders[0])

    def mark(self, order: Order) -> S.Stmt:
        mark = S.Evaluate(ops.index(0))
        self.marks[mark] = order
        append(IRBuilder.current(), mark)
        for known in self.orders:
            self.orders += {_after(known, step) for step in self.marks.values()} - set(self.orders)
            if len(self.orders) > _MOST_ORDERS:
                raise LimitError(f"these swaps put the buffers in more than {_MOST_ORDERS} orders")
        return mark

    def resolve(self, body: S.Stmt) -> S.Stmt:
        """With real buffers for the placeholders."""
        parts = S.statements(body)
        if self.start in parts:
            at = parts.index(self.start)
            return S.seq(*parts[:at], self.in_order(parts[at:], self.orders[0]))
        return S.seq(*(S.map_bodies(part, self.resolve) for part in parts))

    def swaps(self, stmt: S.Stmt) -> bool:
        return contains(stmt, self.marks.__contains__)

    def in_order(self, parts: Sequence[S.Stmt], order: Order) -> S.Stmt:
        done: list[S.Stmt] = []
        for at, stmt in enumerate(parts):
            if stmt in self.marks:
                order = _after(order, self.marks[stmt])
                done.append(S.BufferStore(self.turn, ops.index(self.orders.index(order)), ()))
                continue
            real = {own: self.buffers[n] for own, n in zip(self.placeholders.values(), order, strict=True)}
            if not self.swaps(stmt):
                done.append(substitute(stmt, real))
                continue
            if isinstance(stmt, S.While) and not real.keys().isdisjoint(symbols(stmt.condition)):
                leave = S.when(ops.logical_not(stmt.condition), S.Break())
                stmt = S.While(ops.const(True), S.seq(leave, stmt.body))
            stmt = S.map_bodies(stmt, lambda body: self.in_any_order(S.statements(body)))
            return S.seq(*done, substitute(stmt, real), self.in_any_order(parts[at + 1 :]))
        return S.seq(*done)

    def in_any_order(self, parts: Sequence[S.Stmt]) -> S.Stmt:
        names = set(self.placeholders.values())
        for at, stmt in enumerate(parts):
            own = header(stmt) if self.swaps(stmt) else stmt
            if stmt in self.marks or not names.isdisjoint(symbols(own)):
                *cases, last = (fresh_copy(self.in_order(parts[at:], order)) for order in self.orders)
                tests = [S.Branch(ops.eq(self.turn[()], turn), case) for turn, case in enumerate(cases)]
                return S.seq(*parts[:at], S.IfThenElse(tuple(tests), last) if tests else last)
            if self.swaps(stmt):
                inner = S.map_bodies(stmt, lambda body: self.in_any_order(S.statements(body)))
                return S.seq(*parts[:at], inner, self.in_any_order(parts[at + 1 :]))
        return S.seq(*parts)

    def is_whole(self) -> bool:
        """Whether no swap is half done."""
        return {self.values[name] for name in self.placeholders} == set(self.placeholders.values())

    def settle(self) -> dict[Buffer, Buffer]:
        """If the names hold the placeholders in a new order, mark that. Gives each one's new name."""
        own, held = list(self.placeholders.values()), [self.values[name] for name in self.placeholders]
        if held == own or not self.is_whole():
            return {}
        self.mark(tuple(map(own.index, held)))
        return dict(zip(held, own, strict=True))


def _after(order: Order, swap: Order) -> Order:
    return tuple(order[index] for index in swap)
