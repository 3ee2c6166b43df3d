"""Expressions as flat Python functions, so that neither making nor running one recurses.

Only loads and effects can fail. So everything else is computed whether it is needed or not, and
they alone run under a guard: the condition that leads to them.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from primscript.backend.interpreter import values
from primscript.backend.interpreter.threads import Thread
from primscript.ir.core import E, S
from primscript.ir.core.dtype import DType
from primscript.ir.core.errors import BoundsError, TargetError
from primscript.ir.core.intrinsics import INTRINSICS, is_effect
from primscript.ir.core.node import children, descend, each
from primscript.ir.core.span import Span

Code = Callable[[Thread], Any]
CallKernel = Callable[..., Any]  # (thread, the `FuncCall`, *arguments)

_SYMBOLS = {E.And: "&", E.Or: "|"}
_FUNCTIONS = {E.Min: np.minimum, E.Max: np.maximum, E.Mod: np.fmod}
_ATOMICS = {"add": operator.add, "min": np.minimum, "max": np.maximum}
_compile = functools.lru_cache(maxsize=4096)(compile)


class Guard(NamedTuple):
    """The Python variable that says whether, or in which lanes, a value is needed."""

    name: str = "True"
    lanes: int = 1

    def fitted(self, lanes: int) -> Guard:
        return self if self.lanes in (1, lanes) else Guard(f"{self.name}.any()")


Task = tuple[E.PrimExpr, Guard]
Steps = Generator[Task, str, str]


class Translator:
    """Writes one Python function. Its text holds only names made here; all else is in `constants`."""

    def __init__(self, span: Span | None, call_kernel: CallKernel) -> None:
        self.span, self.call_kernel = span, call_kernel
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.done: dict[tuple[int, Guard], str] = {}

    def evaluating(self, exprs: Sequence[E.PrimExpr]) -> Code:
        """A function that gives the value of one expression, or a tuple for any other number."""
        return self._finish(f"({', '.join(map(self.value, exprs))})")

    def binding(self, bindings: Mapping[E.Var, E.PrimExpr]) -> Code:
        for var, expr in bindings.items():
            value = self.value(expr)
            self.lines.append(f"scope[{self.name(var)}] = {value}")
        return self._finish("None")

    def storing(self, store: S.BufferStore) -> Code:
        value, indices = self.value(store.value), list(map(self.value, store.indices))
        mask = "True" if store.predicate is None else self.value(store.predicate)
        if store.value.dtype != store.buffer.dtype or (store.predicate is not None and indices):
            return self._finish(self._access("scatter", store, mask, self.apply(np.ravel, value), *indices))
        return self._finish(f"{mask} and {self._access('store', store, value, *indices)}")

    def _finish(self, result: str) -> Code:
        body = "\n ".join(["scope = thread.values", *self.lines, f"return {result}"])
        exec(_compile(f"def run(thread):\n {body}", "<kernel>", "exec"), self.constants)
        code: Code = self.constants["run"]
        return code

    def name(self, constant: object) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = constant
        return name

    def assign(self, text: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def apply(self, function: Callable[..., Any], *operands: object) -> str:
        return f"{self.name(function)}({', '.join(map(str, operands))})"

    def value(self, expr: E.PrimExpr) -> str:
        return descend(self._step, (expr, Guard()))

    def _step(self, task: Task) -> Steps:
        expr, guard = task
        if isinstance(expr, E.IntImm | E.FloatImm):
            return self.name(values.constant(expr.value, expr.dtype))
        if isinstance(expr, E.StringImm):
            return self.name(expr.value)
        if isinstance(expr, E.Var):
            return f"scope[{self.name(expr)}]"
        if (id(expr), guard) not in self.done:
            name = self.assign((yield from self._compound(expr, guard.fitted(expr.dtype.lanes))))
            if is_effect(expr):
                self.done.clear()  # what was loaded may have changed
            self.done[id(expr), guard] = name
        return self.done[id(expr), guard]

    def _narrowed(self, guard: Guard, test: str, lanes: int, holds: bool) -> Guard:
        if lanes == guard.lanes == 1:
            return Guard(self.assign(f"{guard.name} and {'' if holds else 'not '}{test}"))
        outer = guard.fitted(lanes) if lanes > 1 else guard
        return Guard(self.assign(f"{outer.name} & {'' if holds else '~'}{test}"), max(outer.lanes, lanes))

    def _compound(self, expr: E.PrimExpr, guard: Guard) -> Steps:
        if isinstance(expr, E.Select):
            test, lanes = (yield expr.condition, guard), expr.condition.dtype.lanes
            yes = yield expr.true_value, self._narrowed(guard, test, lanes, True)
            no = yield expr.false_value, self._narrowed(guard, test, lanes, False)
            return f"{yes} if {test} else {no}" if lanes == 1 else self.apply(np.where, test, yes, no)
        if isinstance(expr, E.And | E.Or):
            first = yield expr.a, guard
            second = yield expr.b, self._narrowed(guard, first, expr.dtype.lanes, isinstance(expr, E.And))
            return f"{first} {_SYMBOLS[type(expr)]} {second}"
        if isinstance(expr, E.Let):
            value = yield expr.value, guard
            self.lines.append(f"scope[{self.name(expr.var)}] = {value}")
            outer, self.done = self.done, {}  # the same variable may be bound again elsewhere
            result = yield expr.body, guard
            self.done = outer
            return result
        inner = guard.fitted(1) if isinstance(expr, E.Shuffle) else guard
        operands = yield from each((part, inner) for part in children(expr) if isinstance(part, E.PrimExpr))
        if isinstance(expr, E.BufferLoad):
            return self._load(expr, operands, guard)
        if isinstance(expr, E.Call) and expr.op == "check_index":
            return self.apply(_check_index, self.name(expr.span or self.span), guard.name, *operands)
        text = self._operation(expr, operands)
        return self._guarded(text, guard, expr.dtype) if is_effect(expr) else text

    def _guarded(self, text: str, guard: Guard, dtype: DType) -> str:
        if guard == Guard():
            return text
        unused = self.name(values.constant(0, dtype) if dtype.is_number else None)
        return f"{text} if {guard.fitted(1).name} else {unused}"

    def _access(self, method: str, item: E.BufferLoad | E.Atomic | S.BufferStore, *arguments: str) -> str:
        listed = ", ".join(("thread", self.name(item.span or self.span), *arguments))
        return f"scope[{self.name(item.buffer)}].{method}({listed})"

    def _load(self, load: E.BufferLoad, operands: list[str], guard: Guard) -> str:
        if load.predicate is not None:
            guard = self._narrowed(guard, operands.pop(), load.predicate.dtype.lanes, True)
        if load.dtype != load.buffer.dtype:
            return self._access("gather", load, guard.name, *operands)
        return self._guarded(self._access("load", load, *operands), guard, load.dtype)

    def _operation(self, expr: E.PrimExpr, operands: list[str]) -> str:
        match expr:
            case E.Div() if not expr.dtype.is_float:
                return self.apply(values.truncated_quotient, *operands)
            case E.Min() | E.Max() if expr.dtype.is_int and expr.dtype.lanes == 1:
                return self.apply(min if isinstance(expr, E.Min) else max, *operands)  # faster than NumPy's
            case E.Binary() if type(expr) in _FUNCTIONS:
                return self.apply(_FUNCTIONS[type(expr)], *operands)
            case E.Binary():
                return f" {expr.symbol} ".join(operands)
            case E.Not():
                return f"~{operands[0]}"
            case E.Cast():
                return self.apply(values.converter(expr.value.dtype, expr.dtype), *operands)
            case E.Ramp():
                counts = np.arange(expr.lanes).astype(expr.dtype.numpy())
                return f"{operands[0]} + {operands[1]} * {self.name(counts)}"
            case E.Broadcast():
                return self.apply(np.full, expr.lanes, *operands)
            case E.Shuffle():
                joined = self.apply(np.hstack, f"[{', '.join(operands)}]")
                return f"{joined}[{self.name(list(expr.indices) if expr.dtype.lanes > 1 else expr.indices)}]"
            case E.Address():
                return f"scope[{self.name(expr.buffer)}].address([{', '.join(operands)}])"
            case E.Atomic():
                *indices, value = operands
                return self._access("update", expr, self.name(_ATOMICS[expr.op]), value, *indices)
            case E.FuncCall():
                return self.apply(self.call_kernel, "thread", self.name(expr), *operands)
        assert isinstance(expr, E.Call)
        return self._call(expr, operands)

    def _call(self, call: E.Call, operands: list[str]) -> str:
        if call.op in INTRINSICS:
            return self.apply(values.intrinsic(call.op, call.dtype), *operands)
        if call.op == "reinterpret":
            return self.apply(values.reinterpret, *operands, self.name(call.dtype))
        if call.op == "any_lane":
            return self.apply(np.any, *operands)
        if call.op == "lane_mask":
            return f"-{self.apply(values.converter(call.args[0].dtype, call.dtype), *operands)}"
        if call.op == "print":
            return self.apply(values.print_values, *operands)
        if call.op in ("assume", "breakpoint", "tvm_storage_sync"):
            return "None"
        symbol = call.op
        if call.op.startswith("call_") and isinstance(first := call.args[0], E.StringImm):
            symbol = first.value
            if name := values.intrinsic_named(symbol, len(operands) - 1):
                return self.apply(values.intrinsic(name, call.dtype), *operands[1:])
        span = call.span or self.span
        raise TargetError(f"the interpreter cannot call `{symbol}`, which only compiled code has", span)


def _check_index(span: Span | None, needed: Any, index: Any, extent: Any, message: str) -> Any:
    for wanted, value, limit in np.broadcast(needed, index, extent):
        if wanted and not 0 <= int(value) < int(limit):
            raise BoundsError(message.replace("{index}", str(value)).replace("{extent}", str(limit)), span)
    return index
