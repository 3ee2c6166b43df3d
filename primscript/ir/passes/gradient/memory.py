"""Which loads the reverse pass can repeat, and which stores hide earlier ones."""

import itertools
from collections.abc import Iterator
from typing import Any

from primscript.ir.analysis.access import Access, footprint
from primscript.ir.analysis.dependence import Dependence, distinct
from primscript.ir.analysis.symbols import stored
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, Node, S, find, ops, replace, substitute
from primscript.ir.core.node import children

LOST = "overwritten"  # the call that stands for a value that nothing has kept


class Memory:
    """A load whose element is stored to later gets a tape: a buffer of the same shape that keeps what it read.

    That fails if the load comes back to an element that has changed, as in a recurrence on one state.
    """

    def __init__(self, body: S.Stmt, known: Analyzer) -> None:
        self.known, self.accesses = known, footprint(body, known).accesses
        self.order = {access: at for at, access in enumerate(self.accesses)}
        self.outer: dict[Buffer, set[E.Var]] = {}  # the loops around each allocation
        for loop in S.find_statements(body, S.For):
            for inner in S.find_statements(loop, S.Allocate):
                self.outer.setdefault(inner.buffer, set()).add(loop.loop_var)
        self.writes: dict[Buffer, list[Access]] = {}
        for access in self.accesses:
            self.writes.setdefault(access.buffer, []).extend([access] * access.is_write)
        self.tapes: dict[Node, Buffer] = {}
        self.recalled: dict[Any, E.PrimExpr] = {}  # what stands for each such load afterwards
        # No dependence sees the iterations of a `while`.
        loops = S.find_statements(body, S.While)
        unseen = {load for loop in loops for load in find(loop, E.BufferLoad) if load.buffer in stored(loop)}
        for read in self.accesses:
            load = read.node
            if not isinstance(load, E.BufferLoad):
                continue
            if load in unseen or self.meets_change(read):
                self.recalled[load] = E.Call(load.dtype, LOST, (E.StringImm(load.buffer.name),), load.span)
            elif load not in self.recalled and any(self.precedes(read, w) for w in self.writes[load.buffer]):
                self.tapes[load] = replace(load.buffer, name=f"{load.buffer.name}_before", strides=())
                self.recalled[load] = self.tapes[load][
                    tuple(substitute(i, self.recalled) for i in load.indices)
                ]

    def levels(
        self, first: Access, second: Access
    ) -> Iterator[tuple[Dependence, dict[E.Var, int], E.Var | None]]:
        """Each loop that could carry a dependence during the buffer's life, with those outside it held. Then none."""
        dependence, held = Dependence(self.known, first, second), {}
        for var in dependence.loops:
            if var not in self.outer.get(first.buffer, ()):
                yield dependence, dict(held), var
            held[var] = 0
        yield dependence, held, None

    def precedes(self, first: Access, second: Access) -> bool:
        """Whether the second access may come to an element after the first."""
        return any(
            self.order[first] < self.order[second] and dependence.allows(held)
            if var is None
            else dependence.allows(held | {var: 1})
            for dependence, held, var in self.levels(first, second)
        )

    def meets_change(self, read: Access) -> bool:
        """Whether it may read an element twice, with a store to it in between."""
        return any(
            var is not None
            and dependence.allows(held)
            and Dependence(self.known, read, read).allows(held | {var: 1})
            for write in distinct(self.writes[read.buffer])
            for dependence, held, var in self.levels(read, write)
        )

    def is_rewritten_outside(self, buffer: Buffer, loop: S.For) -> bool:
        """Whether two runs of the loop may store to one element."""
        writes = [write for write in self.writes[buffer] if loop in write.context.loops]
        outside = {each.loop_var for each in writes[0].context.loops[: writes[0].context.loops.index(loop)]}
        return any(
            var in outside and dependence.allows(held | {var: 1})
            for pair in itertools.product(writes, repeat=2)
            for dependence, held, var in self.levels(*pair)
        )

    def saving(self, exprs: tuple[Node, ...], live: set[Any]) -> list[S.Stmt]:
        """The stores into the tapes of the `live` buffers, under the conditions on which each load happens."""
        steps, stack = [], [(expr, ops.const(True)) for expr in exprs]
        while stack:
            item, test = stack.pop()
            if isinstance(item, E.BufferLoad) and item in self.tapes and item.buffer in live:
                steps.append(S.when(test, S.BufferStore(self.tapes[item], item, item.indices)))
            parts: list[Any] = children(item)
            tests = [test] * len(parts)
            if isinstance(item, E.Select | E.And | E.Or):
                arms = parts[0], ops.logical_not(parts[0])
                tests[1:] = (ops.logical_and(test, arm) for arm in arms[isinstance(item, E.Or) :])
            stack += (
                pair
                for pair in zip(parts, tests, strict=False)
                if self.tapes.keys() & find(pair[0], E.BufferLoad)
            )
        return steps[::-1]
