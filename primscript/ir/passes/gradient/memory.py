"""Which loads the reverse pass can repeat, and which stores hide earlier ones."""

import itertools
from collections.abc import Container
from typing import Any

from primscript.ir.analysis.access import Access, footprint
from primscript.ir.analysis.dependence import Dependence, distinct
from primscript.ir.analysis.symbols import definitions, header, stored
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, Node, S, find, ops, replace, substitute
from primscript.ir.core.node import children
from primscript.ir.passes.gradient.forward import cannot

_LOST = "overwritten"  # the call that stands for a value that nothing has kept


class Memory:
    """A load whose element is stored to later gets a tape: a buffer like its own that keeps what it read.

    That fails if the load comes back to an element that has changed, as in a recurrence on one state.
    """

    def __init__(self, body: S.Stmt, known: Analyzer) -> None:
        self.known, self.accesses = known, footprint(body, known).accesses
        self.order = {access: at for at, access in enumerate(self.accesses)}
        loops = S.find_statements(body, S.For)
        # Each loop, with each buffer that is allocated inside it.
        self.renewed = {(h.loop_var, own.buffer) for h in loops for own in S.find_statements(h, S.Allocate)}
        self.writes: dict[Buffer, list[Access]] = {}
        for access in self.accesses:
            self.writes.setdefault(access.buffer, []).extend([access] * access.is_write)
        self.tapes: dict[E.BufferLoad, Buffer] = {}
        self.recalled: dict[Any, E.PrimExpr] = {}  # what stands for each such load afterwards
        # No dependence sees the iterations of a `while`.
        whiles = S.find_statements(body, S.While)
        unseen = {load for loop in whiles for load in find(loop, E.BufferLoad) if load.buffer in stored(loop)}
        for read in self.accesses:
            load = read.node
            if not isinstance(load, E.BufferLoad):
                continue
            if load in unseen or self.meets_change(read):
                self.recalled[load] = E.Call(load.dtype, _LOST, (E.Var(load.buffer.name),), load.span)
            elif load not in self.recalled and any(self.precedes(read, w) for w in self.writes[load.buffer]):
                self.tapes[load] = replace(load.buffer, name=f"{load.buffer.name}_before", strides=())
                indices = tuple(substitute(index, self.recalled) for index in load.indices)
                self.recalled[load] = self.tapes[load][indices]

    def meets(self, first: Access, second: Access, later_in: E.Var | None) -> bool:
        """Whether they may touch one element: in a later iteration of a loop, or else in the same one."""
        dependence, held = Dependence(self.known, first, second), dict[E.Var, int]()
        for var in dependence.loops:
            if var is later_in:
                return (var, first.buffer) not in self.renewed and dependence.allows(held | {var: 1})
            held[var] = 0
        return later_in is None and dependence.allows(held)

    def precedes(self, first: Access, second: Access) -> bool:
        """Whether the second access may come to an element after the first."""
        is_ahead = self.order[first] < self.order[second] and self.meets(first, second, None)
        return is_ahead or any(self.meets(first, second, var) for var in _loops(first))

    def meets_change(self, read: Access) -> bool:
        """Whether it may read an element twice, with a store to it in between."""
        writes, loops = distinct(self.writes[read.buffer]), _loops(read)
        for depth, var in enumerate(loops):
            inside = [Dependence(self.known, read, write) for write in writes if var in set(_loops(write))]
            held = dict.fromkeys(loops[:depth], 0)
            if any(dependence.allows(held) for dependence in inside) and self.meets(read, read, var):
                return True
        return False

    def carries(self, loop: S.For, buffers: Container[Buffer], but: list[set[Node]]) -> bool:
        """Whether two iterations meet in one of the buffers, other than by two accesses of a set in `but`."""
        inside = [a for a in self.accesses if loop in a.context.loops and a.buffer in buffers]
        pairs = ((a, b) for a, b in itertools.product(inside, repeat=2) if a.buffer is b.buffer)
        ordered = ((a, b) for a, b in pairs if not any({a.node, b.node} <= kind for kind in but))
        conflicts = ((a, b) for a, b in ordered if a.is_write or b.is_write)
        return any(self.meets(*pair, loop.loop_var) for pair in conflicts)

    def is_rewritten_outside(self, buffer: Buffer, loop: S.For) -> bool:
        """Whether two runs of the loop may store to one element."""
        writes = [write for write in self.writes[buffer] if loop in write.context.loops]
        outside = _loops(writes[0])[: writes[0].context.loops.index(loop)]
        return any(self.meets(*case) for case in itertools.product(writes, writes, outside))

    def recalling(self, stmt: S.Stmt, live: Container[Any] = ()) -> S.Stmt:
        """With what each load read at the time, unless its buffer is `live`: being computed again."""
        loads = (load for load in find(stmt, E.BufferLoad) if load in self.recalled)
        return substitute(stmt, {load: self.recalled[load] for load in loads if load.buffer not in live})

    def again(self, body: S.Stmt) -> S.Stmt:
        """Compute the body's own buffers again, with their tapes. Any other is complete already."""
        live = definitions(body)

        def visit(stmt: S.Stmt) -> S.Stmt:
            if isinstance(stmt, S.IfThenElse):  # each test's loads happen only if the earlier tests fail
                first, *others = stmt.branches
                rest = replace(stmt, branches=tuple(others)) if others else S.seq(stmt.else_case)
                branch = S.IfThenElse((replace(first, body=visit(first.body)),), visit(rest), span=stmt.span)
                return S.seq(*self.saving((first.condition,), live), branch)
            steps = self.saving(header(stmt), live)
            if isinstance(stmt, S.Allocate):
                steps += (S.Allocate(tape) for load, tape in self.tapes.items() if load.buffer is stmt.buffer)
            is_complete = isinstance(stmt, S.BufferStore) and stmt.buffer not in live
            return S.seq(*steps, None if is_complete else S.map_bodies(stmt, visit))

        return self.recalling(visit(body), live)

    def saving(self, exprs: tuple[Node, ...], live: set[Any]) -> list[S.Stmt]:
        """The stores into the tapes of the `live` buffers, each under its load's own conditions."""
        steps, stack = [], [(expr, ops.const(True)) for expr in exprs]
        while stack:
            item, test = stack.pop()
            if self.tapes.keys().isdisjoint(find(item, E.BufferLoad)):
                continue
            if isinstance(item, E.BufferLoad) and item in self.tapes and item.buffer in live:
                steps.append(S.when(test, S.BufferStore(self.tapes[item], item, item.indices)))
            parts: list[Any] = children(item)
            tests = [test] * len(parts)
            if isinstance(item, E.Select | E.And | E.Or):
                arms = parts[0], ops.logical_not(parts[0])
                tests[1:] = (ops.logical_and(test, arm) for arm in arms[isinstance(item, E.Or) :])
            stack += zip(parts, tests, strict=False)
        return steps[::-1]


def _loops(access: Access) -> list[E.Var]:
    return [loop.loop_var for loop in access.context.loops]


def refuse_lost(body: S.Stmt) -> None:
    """Raise an error if a gradient still needs a value that nothing has kept."""
    for stmt in S.walk_statements(body):
        for lost in (item for item in find(header(stmt), E.Call) if item.op == _LOST):
            raise cannot(
                f"this recurrence: the gradient needs each step's `{lost.args[0]}`, which the next "
                "overwrites; keep every step's state in a buffer, as in H[t + 1] = f(H[t])",
                lost.span or stmt.span,
            )
