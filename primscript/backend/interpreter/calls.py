"""Calls of interpreted kernels, from Python and from each other."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from primscript.backend.interpreter import values
from primscript.backend.interpreter.debugger import Debugger, is_breakpoint
from primscript.backend.interpreter.memory import Memory, Pointer
from primscript.backend.interpreter.statements import Runner, bind_layout
from primscript.backend.interpreter.threads import Thread
from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.results import as_function
from primscript.ir.analysis.verify import verify_well_formed
from primscript.ir.core import Buffer, E, PrimFunc, S
from primscript.ir.core.dtype import dtype_of
from primscript.ir.core.errors import LimitError, TypeMismatchError
from primscript.ir.core.generic import GenericKernel, dispatcher
from primscript.ir.core.module import IRModule, as_module
from primscript.ir.passes.gpu.allreduce import lower_allreduces


def interpret(program: PrimFunc | IRModule, checked: bool = True) -> Interpreted:
    """Prepare a kernel, or a module of them, to be run by Python: `interpret(kernel)(*arrays)`.

    It raises an error at an index out of bounds and, if `checked`, at a race or a read of memory
    that nothing has written.
    """
    verify_well_formed(program)
    return Interpreted(as_module(program), checked)


class Interpreted:
    """Call it to run the module's `main` or only kernel, or take one by its name."""

    def __init__(self, module: IRModule, checked: bool) -> None:
        self.module, self.checked = module, checked
        bodies = (kernel.body for kernel in module.kernels().values())
        stops = any(is_breakpoint(stmt) for body in bodies for stmt in S.walk_statements(body))
        self.debugger = Debugger() if stops else None
        self._kernels: dict[str, _Kernel] = {}

    def __getitem__(self, name: str) -> _Kernel:
        if name not in self._kernels:
            func = self.module[name]
            if not isinstance(func, PrimFunc):
                raise TypeMismatchError(f"`{name}` is a graph function; the interpreter runs only kernels")
            self._kernels[name] = _Kernel(func, self)
        return self._kernels[name]

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if isinstance(self.module, GenericKernel):
            return dispatcher(self.module, self.__getitem__)(*args, **keywords)
        public = [name for name, func in self.module.functions.items() if not func.private]
        names = public or list(self.module)
        return self[names[0] if len(names) == 1 else "main"](*args, **keywords)

    def call_kernel(self, caller: Thread, call: E.FuncCall, *args: Any) -> Any:
        try:
            return self[call.callee].run(caller.fork({}), args)
        except RecursionError:
            raise LimitError(f"calls of `{call.callee}` nest too deeply to interpret", call.span) from None
        except TypeMismatchError as error:
            error.span = error.span or call.span
            raise


class _Kernel:
    def __init__(self, func: PrimFunc, owner: Interpreted) -> None:
        func = lower_allreduces(func)
        self.func, self.module, self.checked, self.sizes = func, owner.module, owner.checked, func.sizes
        runner = Runner(func, owner.call_kernel, owner.checked, owner.debugger)
        self.viewers = {buffer: runner.viewer(buffer) for buffer in func.buffers}
        self.body = runner.body(func.body)

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature(self.func, self.module)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return as_function(self._call, self.signature)(*args, **keywords)

    def _call(self, *args: Any) -> Any:
        bound = zip((*self.func.params, *self.sizes), self.signature.bind(args), strict=True)
        written = self.signature.written  # nothing can race on the others
        converted = [self._value(*pair, self.checked and at in written) for at, pair in enumerate(bound)]
        with np.errstate(all="ignore"):
            result = self.run(Thread({}), converted)
        return None if result is None else result.item()

    def _value(self, param: E.Var | Buffer, arg: Any, checked: bool) -> Any:
        if not isinstance(arg, np.ndarray):
            return values.constant(arg, param.dtype) if param.dtype.is_number else arg
        reach = sum((size - 1) * step for size, step in zip(arg.shape, arg.strides, strict=True))
        count = reach // arg.itemsize + 1 if arg.size else 0
        if arg.size and min(arg.strides, default=0) < 0 and not arg.flags.c_contiguous:
            raise TypeMismatchError(f"`{param.name}` of `{self.func.name}` cannot have negative strides")
        cells = np.lib.stride_tricks.as_strided(arg.view(f"u{arg.itemsize}"), (count,), (arg.itemsize,))
        dtype = dtype_of(arg.dtype).numpy()
        return Pointer(Memory(param.name, dtype, count, cells.view(dtype), checked), 0)

    def run(self, thread: Thread, args: Sequence[Any]) -> Any:
        """`args` are the parameters, and then the sizes unless the buffers passed are to give them."""
        name, params = self.func.name, self.func.params
        if len(args) not in (len(params), len(params) + len(self.sizes)):
            raise TypeMismatchError(f"`{name}` takes {len(params)} arguments, but is given {len(args)}")
        thread.values.update(zip((*params, *self.sizes), args, strict=False))
        for buffer in self.viewers:
            unknown = [size for size in self.sizes if size not in thread.values]
            whole = getattr(thread.values[buffer], "whole", None)
            if whole is not None and len(whole.shape) == len(buffer.shape):
                bind_layout(thread, buffer, unknown, whole.shape, whole.strides)
        for size in self.sizes:
            if size not in thread.values:
                raise TypeMismatchError(f"no argument gives `{name}` its size `{size.name}`")
        for buffer, view in self.viewers.items():
            data = thread.values[buffer]
            own = thread.values[buffer] = view(thread, data)
            if data.whole and len(data.whole.shape) == len(own.shape) and data.whole.shape != own.shape:
                found = f"but is given `{data.whole.buffer.name}`, of shape {data.whole.shape}"
                raise TypeMismatchError(f"`{buffer.name}` of `{name}` has shape {own.shape}, {found}")
        self.body([thread])
        return thread.result
