"""`kernel(*arrays)`: autoschedule for the arrays' device, compile once, and run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from primscript import _settings
from primscript.backend.driver.build import build
from primscript.backend.driver.compile import compile
from primscript.backend.driver.native import NativeModule
from primscript.backend.driver.request import Request
from primscript.backend.runtime.arguments import OverlapError, Signature
from primscript.backend.runtime.device import CPU, Device
from primscript.backend.runtime.tensor import Tensor, as_arguments, device_of
from primscript.backend.system.lock import COMPILING
from primscript.backend.targets import devices
from primscript.ir.core.module import PrimFunc, as_module
from primscript.ir.core.node import set_field
from primscript.ir.core.target import Target

_FEW_ELEMENTS = 2048  # are quicker to interpret than to compile for


def direct_caller(kernel: PrimFunc) -> Callable[..., Any]:
    return _Caller(kernel)


def forget(kernel: PrimFunc) -> None:
    """Make the next direct call choose its code again."""
    set_field(kernel, "caller", None)


def run_once(kernel: PrimFunc, *args: Any) -> None:
    """Call a kernel that will not be called again."""
    from primscript.backend.interpreter import interpret

    is_small = sum(getattr(arg, "size", 1) for arg in args) <= _FEW_ELEMENTS
    (interpret(kernel) if is_small else kernel)(*args)


class _Caller:
    """The versions of one kernel: for each device, scheduled or as written."""

    def __init__(self, kernel: PrimFunc) -> None:
        self.kernel = kernel
        self.versions: dict[tuple[Device, bool], Callable[..., Any]] = {}

    def __call__(self, *args: Any) -> Any:
        device = device_of(args)
        try:
            return self.version(device, True)(*args)
        except OverlapError:
            if self.kernel.noalias:
                raise
        # A schedule reorders accesses on the belief that different buffers are different memory.
        return self.version(device, False)(*args)

    def version(self, device: Device, scheduled: bool) -> Callable[..., Any]:
        key = device, scheduled
        if (found := self.versions.get(key)) is not None:
            return found
        with COMPILING:
            if key not in self.versions:
                self.versions[key] = self.make(device, scheduled)
            return self.versions[key]

    def make(self, device: Device, scheduled: bool) -> Callable[..., Any]:
        target = _target_for(self.kernel, device)
        if _settings.interpreting():
            return compile(self.kernel, "llvm") if device == CPU else _interpreted_copies(self.kernel, device)
        if target.is_gpu or not scheduled:  # a GPU's functions are scheduled anyway, and mind overlap
            return compile(self.kernel, target)
        built = build(Request(as_module(self.kernel.with_attr("tir.noalias", True)), target, scheduled=True))
        if isinstance(built, NativeModule) and built.kernels and not built.compiled.prints:
            # From now on calls go straight to native code, and come here only if it refuses them.
            set_field(self.kernel, "caller", built.kernels[built.entry_name].entry(self))
        return built


def _target_for(kernel: PrimFunc, device: Device) -> Target:
    """The kernel's own target, with its options, if that is for this device."""
    kind = devices()[device.kind].kind
    own = Target(kernel.attrs.get("target", kind))
    return own if own.kind == kind else Target(kind)


def _interpreted_copies(kernel: PrimFunc, device: Device) -> Callable[..., Any]:
    signature, interpreted = Signature(kernel), compile(kernel, "llvm")

    def run(*given: Any) -> Any:
        args = as_arguments(given, signature.written)
        signature.bind(args, device)
        copies = {id(arg): arg.numpy() for arg in args if isinstance(arg, Tensor)}
        result = interpreted(*(copies.get(id(arg), arg) for arg in args))
        for position in signature.written:
            args[position].copyfrom(copies[id(args[position])])
        return result

    return run
