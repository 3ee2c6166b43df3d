"""A thread of execution, and how to tell whether two accesses could happen at once."""

from __future__ import annotations

from typing import Any, NamedTuple

from primscript.ir.core.span import Span
from primscript.ir.core.stmt import For, Stmt


class Iteration(NamedTuple):
    """One iteration of a loop whose iterations run at once."""

    run: object  # the same for all iterations of one run of the loop
    loop: For
    value: int


def in_lockstep(loop: For) -> bool:
    """Whether the loop's iterations are threads of one GPU block, which see each other's stores."""
    return loop.thread.startswith(("threadIdx", "vthread"))


class Thread:
    """The values in scope, and the concurrent loops around the statement that is running."""

    __slots__ = ("bound", "jump", "path", "result", "step", "values")

    def __init__(self, values: dict[Any, Any]) -> None:
        self.values = values  # for each variable its value, and for each buffer its `View`
        self.path: tuple[Iteration, ...] = ()
        self.bound: dict[str, tuple[int, int]] = {}  # the index and extent of each GPU thread
        # Threads of a block race only within one step. None: they are taking turns.
        self.step: object = None
        self.jump: type[Stmt] | None = None  # the `break`, `continue` or `return` under way
        self.result: Any = None

    def fork(self, values: dict[Any, Any]) -> Thread:
        child = Thread(values)
        child.path, child.bound, child.step = self.path, self.bound, self.step
        return child


class Access(NamedTuple):
    """An access to an element, remembered so that a later one can be compared with it."""

    path: tuple[Iteration, ...]
    step: object
    span: Span | None
    action: str  # "reads" or "writes"
    atomic: bool = False

    def concurrent_with(self, later: Access) -> tuple[Iteration, Iteration] | None:
        """The iterations that let the two accesses happen at the same time."""
        if self.path is not later.path:
            for then, now in zip(self.path, later.path, strict=False):
                if then is now:
                    continue
                if then.run is not now.run:
                    break
                unordered = self.step is not None and self.step is later.step
                if then.value != now.value and (unordered or not in_lockstep(now.loop)):
                    return then, now
        return None
