"""Runs a lowered host function: its control flow, its temporary buffers and its launches.

The interpreter runs its statements. Only its buffers, which are on the device, and its calls differ.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from primscript.backend.devices.gpu import Gpu, Launch, Launcher
from primscript.backend.interpreter.statements import Run, Runner, each
from primscript.backend.interpreter.threads import Thread
from primscript.backend.runtime.launch import Kernel
from primscript.backend.runtime.tensor import Tensor
from primscript.backend.targets.gpu import Limits
from primscript.ir.core import Buffer, E, PrimFunc, S, find, walk
from primscript.ir.core.dtype import DType
from primscript.ir.core.errors import AllocationError, BoundsError, TargetError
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

    def __init__(self, device: Gpu, launch: Launcher, temporary: Callable[[int], Any]) -> None:
        super().__init__({})
        self.device, self.launch, self.temporary = device, launch, temporary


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
            values = [memories[slot] if type(slot) is int else slot for slot in slots]
            launch(Launch(kernel, grid, block, dynamic, values))
        return self.result


class _HostRunner(Runner):
    def allocation(self, stmt: S.Allocate) -> Run:
        size, dtype = self.code(stmt.buffer.size), stmt.buffer.dtype

        def allocate(call: Any) -> None:
            if (count := int(size(call))) < 0:
                raise AllocationError(f"`{stmt.buffer.name}` cannot have {count} elements", stmt.span)
            memory = call.temporary(count * dtype.itemsize)
            if stmt.values:
                call.device.upload(memory, np.array(stmt.values, dtype.numpy()).view(np.uint8))
            call.values[stmt.buffer] = _Array(call.device, memory, count * dtype.itemsize, dtype)

        return each(allocate)

    def viewer(self, buffer: Buffer) -> Callable[[Thread, Any], Any]:
        return lambda _, array: array._replace(dtype=buffer.dtype)


class HostFunction:
    def __init__(self, func: PrimFunc, kernels: Mapping[str, Kernel], limits: Limits) -> None:
        self.symbols, self.kernels, self.limits = (*func.params, *func.sizes), kernels, limits
        runner = _HostRunner(func, self._launch, checked=False, debugger=None)
        self.arity, self.body = len(func.params), runner.body(func.body)
        launched = {call.callee: kernels[call.callee] for call in find(func.body, E.FuncCall)}.items()
        self.extents = {name: runner.code(*k.grid, *k.block, *k.dynamic_bytes) for name, k in launched}
        # Whether its launches are few, and depend on nothing that is in memory.
        self.can_plan = not any(
            isinstance(item, S.For | S.While | E.BufferLoad) or (isinstance(item, S.Allocate) and item.values)
            for item in walk(func.body)
        )

    def run(self, values: Sequence[Any], device: Gpu, launch: Launcher) -> Any:
        """`values` are those of the parameters, and then of the sizes."""
        memories = [getattr(value, "memory", None) for value in values]
        return self._run(_Call(device, launch, device.temporary), values, memories)

    def plan(self, values: Sequence[Any], device: Gpu) -> Plan:
        """Note what `run` would do, and do none of it."""
        plan = Plan([], [], None)

        def temporary(nbytes: int) -> int:
            plan.temporaries.append(nbytes)
            return self.arity + len(plan.temporaries) - 1

        call = _Call(device, plan.launches.append, temporary)
        return plan._replace(result=self._run(call, values, range(len(values))))

    def _run(self, call: _Call, values: Sequence[Any], memories: Iterable[Any]) -> Any:
        for symbol, value, memory in zip(self.symbols, values, memories, strict=True):
            if isinstance(value, Tensor):
                call.values[symbol] = _Array(call.device, memory, value.nbytes, value.dtype)
            else:
                call.values[symbol] = symbol.dtype.numpy().type(value)
        with np.errstate(all="ignore"):
            self.body([call])
        return None if call.result is None else call.result.item()

    def _launch(self, call: _Call, launch: E.FuncCall, *values: Any) -> None:
        kernel = self.kernels[launch.callee]
        args = {p: _argument(p, value, kernel) for p, value in zip(kernel.func.params, values, strict=True)}
        sizes = tuple(map(int, self.extents[launch.callee](Thread(args))))
        grid, block, dynamic = sizes[:3], sizes[3:6], sizes[6:]
        if min(sizes[:6]) > 0:
            for limits in filter(None, (self.limits, call.device.limits)):
                limits.check(kernel.func.name, grid, block, kernel.static_bytes, sum(dynamic))
            call.launch(Launch(kernel, grid, block, dynamic, list(args.values())))


def _argument(param: E.Var | Buffer, value: Any, kernel: Kernel) -> Any:
    if isinstance(param, Buffer):
        return value.memory
    if param.dtype.is_int and not param.dtype.holds(int(value)):
        raise TargetError(f"`{kernel.func.name}` holds `{param.name}` in 32 bits, but it is {value}")
    return param.dtype.numpy().type(value)
