"""Evaluating a kernel's expressions so that loads and effects happen when, and as often as, in Python.

An expression is only built where Python would compute it, and runs later as part of a statement.
"""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import libcst as cst

from primscript.ir.core import E, PrimFunc, S, ops
from primscript.ir.core.calling import DEFAULTS, RESULTS
from primscript.ir.core.errors import Error, ScriptError
from primscript.ir.core.functions import CONSTRUCTORS
from primscript.ir.core.generic import GenericKernel
from primscript.ir.core.node import children, post_order
from primscript.ir.core.span import Span
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir import statements
from primscript.script.ir_builder.tir.frames import BodyFrame, append
from primscript.script.ir_builder.tir.function import KernelSignature
from primscript.script.ir_builder.tir.loops import LoopFrame
from primscript.script.ir_builder.tir.statements import BranchFrame, WhileFrame
from primscript.script.parser.arrays import is_array, pinned
from primscript.script.parser.comparisons import has_operand
from primscript.script.parser.expressions import Evaluator, Steps
from primscript.script.parser.inlining import inline_kernel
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
        body = self._statements()
        if not (added := body[since:]):
            return value
        del body[since:]
        value = frozen(value)
        body += added
        return value

    def array(self, value: Any, insists: bool = True) -> Any:
        """A constant slice is a vector. Once one is used as an array, the parse starts again."""
        if insists and isinstance(value, E.PrimExpr) and value.dtype.lanes > 1:
            widths = self.scopes.widths
            widths.changed |= not widths.slices_are_views
            widths.slices_are_views = True
        return value

    def part(self, array: Any, key: Any) -> Any:
        found = super().part(array, key)
        return pinned(found) if self.scopes.widths.slices_are_views else found

    def conditionally(self, node: cst.CSTNode, test: Any, holds: bool) -> Steps:
        before, value = self.emitted(), (yield node)
        if not (added := self._statements()[before:]):
            return test, value
        del self._statements()[before:]
        fixed = test if isinstance(test, E.Var) else IRBuilder.name("test", statements.bind(test))
        if value is not None:
            result = IRBuilder.name("result", statements.local_scalar(ops.as_expr(value).dtype))
            added.append(S.BufferStore(result, ops.as_expr(value), ()))
        condition = statements.condition_of(fixed)
        append(self.builder, S.when(condition if holds else ops.logical_not(condition), S.seq(*added)))
        return fixed, None if value is None else result[()]

    def call(self, function: Any, args: list[Any], options: dict[str, Any]) -> Any:
        if isinstance(function, KernelSignature) and _needs_body(function, args, options):
            function = function.whole()
        if isinstance(function, PrimFunc | GenericKernel):
            return inline_kernel(function, args, options)
        if any(function is each for each in (len, sum, min, max, zip, enumerate, reversed)):
            args = [self.array(arg, function not in (min, max) or len(args) == 1) for arg in args]
        owner = getattr(function, "__self__", None)
        if isinstance(owner, list | dict | set) and function.__name__ in _MUTATORS:
            self.scopes.check_can_change(owner)
            args = frozen(args)
        inputs, before = (owner, *args, *options.values()), self.emitted()
        for value in inputs:
            self.check_can_consume(value)
        try:
            result = super().call(function, args, options)
        except Exception as error:
            from primscript.script.parser.helpers import parsed_helper  # which is built on this module

            is_ours = isinstance(error, Error) or has_operand(inputs) or any(map(is_array, inputs))
            if not is_ours or (helper := parsed_helper(function, self)) is None:
                raise
            del self._statements()[before:]
        else:
            helper = None
        if helper is not None:
            return helper(*args, **options)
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


def _needs_body(callee: KernelSignature, args: list[Any], options: dict[str, Any]) -> bool:
    """Whether a call of a module's kernel uses what only its definition has: results, names or defaults."""
    is_plain = len(args) == len(callee.params) and not options
    if is_plain and callee.ret_type != "void":
        return False
    attrs = getattr(callee.whole(), "attrs", None)
    return attrs is not None and (RESULTS in attrs or bool(options) or (DEFAULTS in attrs and not is_plain))


def _refuse_repeats(root: E.PrimExpr, effects: list[Any]) -> None:
    uses = collections.Counter([id(root)])
    for item in reversed(post_order(root)):
        for child in children(item):
            uses[id(child)] += uses[id(item)]
    for effect in effects:
        if uses[id(effect)] > 1:
            raise ScriptError(f"`{effect}` would run more than once here; assign it to a name first")
