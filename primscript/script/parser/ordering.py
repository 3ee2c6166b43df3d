"""Evaluating a kernel's expressions so that loads and effects happen when, and as often as, in Python.

An expression is only built where Python would compute it, and runs later as part of a statement.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator
from typing import Any

import libcst as cst

from primscript.ir.core import expr as E
from primscript.ir.core import ops
from primscript.ir.core import stmt as S
from primscript.ir.core.errors import ScriptError
from primscript.ir.core.functions import CONSTRUCTORS
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import children, post_order
from primscript.ir.core.span import Span
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir.frames import BodyFrame
from primscript.script.ir_builder.tir.loops import LoopFrame
from primscript.script.ir_builder.tir.statements import BranchFrame, WhileFrame
from primscript.script.parser.expressions import Evaluator
from primscript.script.parser.names import Names, frozen
from primscript.script.parser.varying import varies

_MUTATORS = {
    *("append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort"),
    *("update", "setdefault", "popitem", "add", "discard"),
}
_CONTROL: tuple[type[BodyFrame], ...] = (LoopFrame, WhileFrame, BranchFrame)


def _must_run_once(item: object) -> bool:
    is_external = isinstance(item, E.Call) and item.op in ("call_extern", "call_llvm_intrin")
    return is_external or isinstance(item, E.Atomic | E.FuncCall)


class KernelEvaluator(Evaluator):
    def __init__(self, names: Names, span: Span) -> None:
        super().__init__(names, span, lambda: len(self._statements()))
        self.scopes, self.builder = names, IRBuilder.current()
        self.effects: list[Any] = []  # the calls made so far that must not run twice

    def _statements(self) -> list[S.Stmt]:
        return getattr(self.builder.frames[-1], "statements", [])

    def __call__(self, node: cst.CSTNode) -> Any:
        known = len(self.effects)
        value = super().__call__(node)
        if len(self.effects) > known and isinstance(value, E.PrimExpr):
            _refuse_repeats(value, self.effects[known:])
        return value

    def held(self, value: Any, since: int) -> Any:
        statements = self._statements()
        if not (added := statements[since:]):
            return value
        del statements[since:]
        value = frozen(value)
        statements += added
        return value

    def call(self, function: Any, args: list[Any], options: dict[str, Any]) -> Any:
        if isinstance(function, PrimFunc):
            raise ScriptError(
                f"to call `{function.name}` from a kernel, put both in an @I.ir_module, or make it a T.macro"
            )
        owner = getattr(function, "__self__", None)
        if isinstance(owner, list | dict | set) and function.__name__ in _MUTATORS:
            self.scopes.check_can_change(owner)
            args = frozen(args)
        inputs, before = (owner, *args, *options.values()), self.emitted()
        for value in inputs:
            self.check_can_consume(value)
        result = super().call(function, args, options)
        if _must_run_once(result):
            self.effects.append(result)
        if function is CONSTRUCTORS["Cast"]:
            self.scopes.widths.written_casts.add(result)
        again = functools.partial(super().call, function, args, options)
        repeats = self.builder.innermost(LoopFrame, WhileFrame) and self.emitted() == before
        if repeats and not any(map(self.is_made_here, inputs)) and varies(function, result, again):
            raise ScriptError(
                "this call gives another value each time, but Python makes it only once, while the "
                "kernel is parsed; call it ahead of the loop, or pass the values in a buffer"
            )
        if (frame := self.builder.innermost(*_CONTROL)) and not ops.is_operand(result) and result is not None:
            frame.made[id(result)] = result
        return result

    def is_made_here(self, value: Any) -> bool:
        """Whether a call in the innermost loop or branch gave this object, so that each pass has its own."""
        frame = self.builder.innermost(*_CONTROL)
        return frame is None or id(value) in frame.made

    def check_can_consume(self, value: Any) -> None:
        if isinstance(value, Iterator) and not self.is_made_here(value):
            raise ScriptError(
                "a Python iterator cannot advance inside a loop or branch that runs in the kernel; "
                "pass the values in a buffer"
            )


def _refuse_repeats(root: E.PrimExpr, effects: list[Any]) -> None:
    uses = collections.Counter([id(root)])
    for item in reversed(post_order(root)):
        for child in children(item):
            uses[id(child)] += uses[id(item)]
    for effect in effects:
        if uses[id(effect)] > 1:
            raise ScriptError(f"`{effect}` would run more than once here; assign it to a name first")
