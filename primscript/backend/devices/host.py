"""Runs a lowered host function: its control flow, its temporary buffers and its launches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from primscript.backend.devices.gpu import Gpu, Launch, Launcher
from primscript.backend.interpreter.expressions import Translator
from primscript.backend.interpreter.threads import Thread
from primscript.backend.runtime.launch import Kernel
from primscript.backend.runtime.tensor import Tensor
from primscript.backend.targets.gpu import Limits
from primscript.ir.core import expr as E
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.dtype import DType
from primscript.ir.core.errors import AllocationError, BoundsError, KernelAssertionError, TargetError
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import walk
from primscript.ir.core.span import Span


class _Array(NamedTuple):
    """A flat buffer on the device, as the interpreter's expressions use it."""

    device: Gpu
    memory: Any
    nbytes: int
    dtype: DType
    offset: int = 0  # in bytes

    def address(self, indices: Sequence[int]) -> _Array:
        return self._replace(offset=self.offset + int(indices[0]) * self.dtype.itemsize) if indices else self

    def load(self, thread: Thread, span: Span | None, index: int = 0) -> Any:
        start = self.address([index]).offset
        if not 0 <= start <= self.nbytes - self.dtype.itemsize:
            raise BoundsError(f"index out of bounds: {index}, in a buffer of {self.nbytes} bytes", span)
        data = np.empty(start + self.dtype.itemsize, np.uint8)
        self.device.download(self.memory, data)
        return data[start:].view(self.dtype.numpy())[0]


class _Call(Thread):
    """One call of the function."""

    __slots__ = ("device", "launch", "temporary")
    device: Gpu
    launch: Launcher
    temporary: Callable[[int], Any]


class Plan(NamedTuple):
    """What every call with the same shapes and scalars does."""

    temporaries: list[int]  # their bytes
    launches: list[Launch]  # with positions for memory: among the arguments, and then the temporaries
    result: Any

    def run(self, args: Sequence[Any], device: Gpu, launch: Launcher) -> Any:
        memories = [getattr(arg, "memory", None) for arg in args]
        memories += map(device.temporary, self.temporaries)
        for kernel, grid, block, dynamic, slots in self.launches:
            # A scalar is NumPy's, and so never a plain `int`.
            launch(
                Launch(kernel, grid, block, dynamic, [memories[s] if type(s) is int else s for s in slots])
            )
        return self.result


# A step gives the `break`, `continue` or `return` that ended it, if any.
_Step = Callable[[_Call], S.Stmt | None]


def _evaluator(exprs: Sequence[E.PrimExpr], span: Span | None) -> Callable[[Thread], Any]:
    """Gives the value of one expression, or a tuple for any other number."""
    return Translator(span, print).evaluating(exprs)


class HostFunction:
    def __init__(self, func: PrimFunc, kernels: Mapping[str, Kernel], limits: Limits) -> None:
        self.symbols, self.kernels, self.limits = (*func.params, *func.sizes), kernels, limits
        self.arity, self.body = len(func.params), self._step(func.body)
        # Whether its launches are few, and depend on nothing that is in memory.
        self.can_plan = not any(
            isinstance(item, S.For | S.While | E.BufferLoad) or (isinstance(item, S.Allocate) and item.values)
            for item in walk(func.body)
        )

    def run(self, values: Sequence[Any], device: Gpu, launch: Launcher) -> Any:
        """`values` are those of the parameters, and then of the sizes."""
        memories = [getattr(value, "memory", None) for value in values]
        return self._run(values, memories, device, launch, device.temporary)

    def plan(self, values: Sequence[Any], device: Gpu) -> Plan:
        """Note what `run` would do, and do none of it."""
        plan = Plan([], [], None)

        def temporary(nbytes: int) -> int:
            plan.temporaries.append(nbytes)
            return self.arity + len(plan.temporaries) - 1

        return plan._replace(
            result=self._run(values, range(len(values)), device, plan.launches.append, temporary)
        )

    def _run(
        self,
        values: Sequence[Any],
        memories: Iterable[Any],
        device: Gpu,
        launch: Launcher,
        temporary: Callable[[int], Any],
    ) -> Any:
        call = _Call({})
        call.device, call.launch, call.temporary = device, launch, temporary
        for symbol, value, memory in zip(self.symbols, values, memories, strict=True):
            if isinstance(value, Tensor):
                call.values[symbol] = _Array(device, memory, value.nbytes, value.dtype)
            else:
                call.values[symbol] = symbol.dtype.numpy().type(value)
        with np.errstate(all="ignore"):
            self.body(call)
        return None if call.result is None else call.result.item()

    def _step(self, stmt: S.Stmt) -> _Step:
        if isinstance(stmt, S.SeqStmt | S.AttrStmt):
            steps = list(map(self._step, S.bodies(stmt)))
            return lambda call: next(filter(None, (step(call) for step in steps)), None)
        if isinstance(stmt, S.For | S.While):
            return self._loop(stmt)
        if isinstance(stmt, S.IfThenElse):
            arms = [(_evaluator([arm.condition], stmt.span), self._step(arm.body)) for arm in stmt.branches]
            otherwise = self._step(S.seq(stmt.else_case))
            return lambda call: next((body for test, body in arms if test(call)), otherwise)(call)
        if isinstance(stmt, S.Evaluate) and isinstance(stmt.value, E.FuncCall):
            return self._launch(stmt.value, stmt.span)
        return _simple(stmt)

    def _loop(self, loop: S.For | S.While) -> _Step:
        body = self._step(loop.body)
        header = _evaluator(
            [loop.start, loop.stop] if isinstance(loop, S.For) else [loop.condition], loop.span
        )

        def rounds(call: _Call) -> Iterator[None]:
            if isinstance(loop, S.While):
                while header(call):
                    yield
            else:
                for index in range(*header(call)):
                    call.values[loop.loop_var] = loop.loop_var.dtype.numpy().type(index)
                    yield

        def run(call: _Call) -> S.Stmt | None:
            for _ in rounds(call):
                if isinstance(jump := body(call), S.Break | S.Return):
                    return jump if isinstance(jump, S.Return) else None
            return None

        return run

    def _launch(self, launch: E.FuncCall, span: Span | None) -> _Step:
        kernel = self.kernels[launch.callee]
        params = kernel.func.params
        arguments = [_evaluator([arg], span) for arg in launch.args]
        extents = _evaluator([*kernel.grid, *kernel.block, *kernel.dynamic_bytes], span)

        def run(call: _Call) -> None:
            args = [
                _argument(param, value(call), kernel) for param, value in zip(params, arguments, strict=True)
            ]
            sizes = tuple(map(int, extents(Thread(dict(zip(params, args, strict=True))))))
            grid, block, dynamic = sizes[:3], sizes[3:6], sizes[6:]
            if min(sizes[:6]) > 0:
                for limits in filter(None, (self.limits, call.device.limits)):
                    limits.check(kernel.func.name, grid, block, kernel.static_bytes, sum(dynamic))
                call.launch(Launch(kernel, grid, block, dynamic, args))

        return run


def _argument(param: E.Var | Buffer, value: Any, kernel: Kernel) -> Any:
    if isinstance(param, Buffer):
        return value.memory
    if param.dtype.is_int and not param.dtype.holds(int(value)):
        raise TargetError(f"`{kernel.func.name}` holds `{param.name}` in 32 bits, but it is {value}")
    return param.dtype.numpy().type(value)


def _simple(stmt: S.Stmt) -> _Step:
    parts: Iterable[E.PrimExpr | None] = [
        getattr(stmt, field, None) for field in ("value", "condition", "data")
    ]
    exprs = (
        [stmt.buffer.size] if isinstance(stmt, S.Allocate) else [part for part in parts if part is not None]
    )
    evaluate = _evaluator(exprs, stmt.span)

    def run(call: _Call) -> S.Stmt | None:
        value = evaluate(call)
        match stmt:
            case S.Bind():
                call.values[stmt.var] = value
            case S.DeclBuffer():
                call.values[stmt.buffer] = value._replace(dtype=stmt.buffer.dtype)
            case S.Allocate():
                call.values[stmt.buffer] = _allocate(stmt, int(value), call)
            case S.AssertStmt() if not value:
                raise KernelAssertionError(stmt.message or "assertion failed", stmt.span)
            case S.Return() if exprs:
                call.result = value
        return stmt if isinstance(stmt, S.Break | S.Continue | S.Return) else None

    return run


def _allocate(stmt: S.Allocate, size: int, call: _Call) -> _Array:
    dtype, device = stmt.buffer.dtype, call.device
    if size < 0:
        raise AllocationError(f"`{stmt.buffer.name}` cannot have {size} elements", stmt.span)
    array = _Array(device, call.temporary(size * dtype.itemsize), size * dtype.itemsize, dtype)
    if stmt.values:
        device.upload(array.memory, np.array(stmt.values, dtype.numpy()).view(np.uint8))
    return array
