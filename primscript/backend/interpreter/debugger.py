"""`breakpoint()` in a kernel: pdb stops at the user's line, and sees the kernel's variables.

A kernel's statements have no Python frames. So each stop makes one, of a function that claims to
be at that line of that file, and whose locals are the variables and buffers in scope.
"""

import ast
import bdb
import os
import pdb
import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any

from primscript.backend.interpreter.memory import View
from primscript.backend.interpreter.threads import Thread
from primscript.ir.core import Buffer, E, S
from primscript.ir.core.span import Span

Scope = list[E.Var | Buffer]  # innermost last


def is_breakpoint(stmt: S.Stmt) -> bool:
    return isinstance(stmt, S.Evaluate) and isinstance(stmt.value, E.Call) and stmt.value.op == "breakpoint"


class _Stepper(pdb.Pdb):
    """A pdb that is told of each statement, and so never traces the interpreter's own code."""

    stepping = False

    def stop(self, frame: FrameType) -> None:
        self.reset()
        self.interaction(frame, None)
        if self.quitting:
            raise bdb.BdbQuit

    def set_step(self, *where: Any, **options: Any) -> None:
        self.stepping = True

    set_next = set_until = set_step

    def set_continue(self, *where: Any, **options: Any) -> None:
        self.stepping = False

    set_return = set_continue


class Debugger:
    def __init__(self) -> None:
        self.stepper: _Stepper | None = None

    def before(self, stmt: S.Stmt, span: Span, kernel: str, scope: Scope) -> Callable[[Thread], None]:
        """What to do before each run of a statement."""
        asked = is_breakpoint(stmt)

        def pause(thread: Thread) -> None:
            if asked and not _uses_plain_pdb():
                _call_at(span, kernel, _variables(scope, thread), sys.breakpointhook)
            elif asked or self._stops_at(span):
                stepper = self.stepper = self.stepper or _Stepper(nosigint=True)
                _call_at(span, kernel, _variables(scope, thread), lambda: stepper.stop(sys._getframe(1)))

        return pause

    def _stops_at(self, span: Span) -> bool:
        stepper = self.stepper
        return stepper is not None and (stepper.stepping or stepper.get_break(span.filename, span.line))


def _uses_plain_pdb() -> bool:
    """False when PYTHONBREAKPOINT, an editor or pytest has its own way to stop."""
    chosen = os.environ.get("PYTHONBREAKPOINT") or sys.breakpointhook is not sys.__breakpointhook__
    return not chosen and pdb.set_trace.__module__ == "pdb"


def _variables(scope: Scope, thread: Thread) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for symbol in reversed(scope):
        if symbol.name.isidentifier() and symbol.name not in named:
            value = thread.values[symbol]
            value = value.snapshot() if isinstance(value, View) else value
            is_integer = getattr(value, "ndim", 1) == 0 and value.dtype.kind in "biu"
            named[symbol.name] = value.item() if is_integer else value
    return named


def _call_at(span: Span, kernel: str, variables: dict[str, Any], hook: Callable[[], object]) -> None:
    """Call `hook` from a frame that stands at the span."""
    tree = ast.parse("def kernel():\n __hook__()\n pass")
    function = tree.body[0]
    assert isinstance(function, ast.FunctionDef)
    function.args.args = [ast.arg(name) for name in variables]
    ast.increment_lineno(ast.fix_missing_locations(tree), span.line - 2)
    code = next(part for part in compile(tree, span.filename, "exec").co_consts if hasattr(part, "co_code"))
    FunctionType(code.replace(co_name=kernel), {"__hook__": hook})(*variables.values())
