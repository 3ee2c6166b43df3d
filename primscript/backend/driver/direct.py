"""`kernel(*arrays)`: autoschedule for the arrays' device, compile once, and run."""

import functools
from collections.abc import Callable
from typing import Any

from primscript import _settings
from primscript.backend.driver import cache
from primscript.backend.driver.build import build
from primscript.backend.driver.compile import compile
from primscript.backend.driver.layouts import StridedCalls, scattered, with_copies
from primscript.backend.driver.native import NativeModule
from primscript.backend.driver.request import Request
from primscript.backend.driver.versions import MOST_VERSIONS, Version, Versions
from primscript.backend.llvm.entry import NativeKernel, Takes, python_function
from primscript.backend.runtime.arguments import OverlapError, Signature
from primscript.backend.runtime.device import CPU, Device
from primscript.backend.runtime.results import as_function
from primscript.backend.runtime.tensor import Tensor, as_arguments, device_of
from primscript.backend.system.lock import COMPILING
from primscript.backend.targets import devices
from primscript.ir.core import PrimFunc
from primscript.ir.core.calling import RESULTS
from primscript.ir.core.errors import Error
from primscript.ir.core.module import as_module
from primscript.ir.core.node import set_field
from primscript.ir.core.target import Target

_FEW_ELEMENTS = 2048  # are quicker to interpret than to compile for


def direct_caller(kernel: PrimFunc) -> Callable[..., Any]:
    caller = _Caller(kernel)
    return as_function(caller.on_any_device, caller.signature, takes_results=False)


def forget(kernel: PrimFunc) -> None:
    """Make the next direct call choose its code again."""
    set_field(kernel, "caller", None)


def run_once(kernel: PrimFunc, *args: Any) -> None:
    """Call a kernel that will not be called again."""
    from primscript.backend.interpreter import interpret

    is_small = sum(getattr(arg, "size", 1) for arg in args) <= _FEW_ELEMENTS
    (interpret(kernel) if is_small else kernel.without_attr(RESULTS))(*args)


class _Caller:
    """The compiled forms of one kernel: its versions for the CPU, and a module for each other device.

    Its methods take an argument for every parameter.
    """

    def __init__(self, kernel: PrimFunc) -> None:
        self.kernel, self.signature = kernel, cache.signature(kernel)
        self.versions = Versions(kernel, self.signature, _target_for(kernel, CPU))
        self.is_interpreted = _settings.interpreting()
        self.modules: dict[object, Callable[..., Any]] = {}
        self.chain: dict[Version, NativeKernel] = {}
        self.on_arrays: Callable[..., Any] = self.choose

    @functools.cached_property
    def strided(self) -> StridedCalls:
        return StridedCalls(self.kernel, self.signature)

    def on_any_device(self, *args: Any) -> Any:
        device = device_of(args)
        if device == CPU:
            return self.on_arrays(*as_arguments(args, self.signature.written))
        if positions := scattered(self.signature, args):
            return with_copies(self.on_any_device, self.signature, args, positions)
        try:
            return self.module(device, Version())(*args)
        except OverlapError:
            if self.kernel.noalias or self.is_interpreted:
                raise
        return self.module(device, Version(scheduled=False))(*args)

    def choose(self, *args: Any) -> Any:
        """For a call that no native entry took."""
        if positions := scattered(self.signature, args):
            return self.strided(args, positions, self.on_arrays)
        if self.is_interpreted:
            return self.module(CPU, Version())(*args)
        version = self.versions.choose(args)
        with COMPILING:
            if version not in self.chain and len(self.chain) >= MOST_VERSIONS and version.scheduled:
                version = Version(scheduled=not version.same)
            try:
                built = self.module(CPU, version)
            except Error:  # with sizes fixed, a fault may be proved that the call would not reach
                built = self.modules[CPU, version] = self.module(CPU, Version(scheduled=False))
            if isinstance(built, NativeModule) and version not in self.chain:
                self.link(version, built)
        return built(*args)

    def link(self, version: Version, built: NativeModule) -> None:
        """From now on, calls like this one go straight to native code."""
        is_narrow = built.request.scheduled or version.is_tiny  # code as written would take every call
        if is_narrow and built.kernels and not built.compiled.prints:
            self.chain[version] = built.kernels[built.entry_name]
            self.on_arrays = self.linked(self.choose)
            function = python_function(self.linked, self.on_any_device, self.signature, takes_results=False)
            set_field(self.kernel, "caller", function)

    def linked(self, last: Callable[..., Any], takes: Takes = Takes.ARRAYS) -> Callable[..., Any]:
        """Native entries, each of which passes on a call that it refuses. The general one is last."""
        for version in sorted(self.chain, key=lambda version: version != Version()):
            native = self.chain[version]
            last = native.entry(last, takes, self.versions.conditions(version, native.signature))
        return last

    def module(self, device: Device, version: Version) -> Callable[..., Any]:
        if (device, version) not in self.modules:
            with COMPILING:
                self.modules.setdefault((device, version), self.built(device, version))
        return self.modules[device, version]

    def built(self, device: Device, version: Version) -> Callable[..., Any]:
        if self.is_interpreted:
            return compile(self.kernel, "llvm") if device == CPU else _interpreted_copies(self.kernel, device)
        target = _target_for(self.kernel, device)
        if target.is_gpu:  # whose functions are scheduled anyway, and mind overlap themselves
            return compile(self.kernel, target)
        module = as_module(self.versions.kernel_of(version))
        return build(Request(module, target, scheduled=version.scheduled))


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
