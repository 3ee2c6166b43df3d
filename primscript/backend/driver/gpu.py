"""Building a module for a GPU: its source needs no device, and its functions run where there is one."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from primscript.backend.devices.gpu import Gpu, Launcher
from primscript.backend.devices.host import HostFunction, Plan
from primscript.backend.driver.build import build
from primscript.backend.driver.request import Request
from primscript.backend.runtime.arguments import OverlapError, Signature
from primscript.backend.runtime.device import Device, Missing, device
from primscript.backend.runtime.launch import Source
from primscript.backend.runtime.module import Module
from primscript.backend.runtime.results import as_function
from primscript.backend.runtime.tensor import Tensor, as_arguments
from primscript.backend.system.lock import COMPILING
from primscript.backend.targets.gpu import Limits
from primscript.ir.core import E, PrimFunc, replace, substitute
from primscript.ir.core.dtype import float_bits
from primscript.ir.core.errors import TargetError

_MOST_PLANS = 256  # for each function


class Emitted(NamedTuple):
    source: Source
    hosts: dict[str, tuple[PrimFunc, Signature]]


def tools() -> list[str]:
    return []


def emit(request: Request) -> Emitted:
    from primscript.ir.passes.gpu.split import DEVICE_KERNEL  # which a warm start does not need

    program, lowered = request.program, request.lowered().kernels()
    source = request.record.part("emitter")().emit([f for f in lowered.values() if DEVICE_KERNEL in f.attrs])
    hosts = {
        name: (host, Signature(program[name].with_attr("tir.noalias", host.noalias), program))
        for name, host in lowered.items()
        if DEVICE_KERNEL not in host.attrs
    }
    return Emitted(source, hosts)


class GpuModule(Module):
    def __init__(self, request: Request, emitted: Emitted) -> None:
        self.record = record = request.record
        assert record.limits is not None
        self.code = code = _Code(emitted.source, record.device)
        code.check(record.limits)
        # Loading now makes what the driver refuses an error of `compile`.
        if isinstance(first := device(record.kind), Gpu):
            code.on(first)
        functions = {}
        for name, (host, signature) in emitted.hosts.items():
            run = _Function(code, request, signature, HostFunction(host, code.source.kernels, record.limits))
            functions[name] = as_function(run, signature, home=lambda: device(record.kind))
        super().__init__(request.program, request.target, functions, request.checked)

    def sources(self) -> Mapping[str, Callable[[], str]]:
        record, text = self.record, self.code.source.text
        listings = record.part("listings")(text, self.target) if record.listings else {}
        return {record.source_format: lambda: text, **listings}


load = GpuModule


class _Code:
    """A module's source, loaded on each device that has run it."""

    def __init__(self, source: Source, kind: str) -> None:
        self.source, self.kind = source, kind
        self.launchers: dict[int, tuple[Gpu, Launcher]] = {}

    def check(self, limits: Limits) -> None:
        """Refuse each launch that is too large whatever the sizes are."""
        for name, kernel in self.source.kernels.items():
            extents = [E.int_value(extent) or 1 for extent in (*kernel.grid, *kernel.block)]
            dynamic = sum(E.int_value(nbytes) or 0 for nbytes in kernel.dynamic_bytes)
            limits.check(name, extents[:3], extents[3:], kernel.static_bytes, dynamic)

    def on(self, place: Device) -> tuple[Gpu, Launcher]:
        if id(place) not in self.launchers:
            if not isinstance(place, Gpu):
                assert isinstance(place, Missing)
                raise TargetError(place.reason)
            if place.limits:
                self.check(place.limits)
            with COMPILING:
                self.launchers[id(place)] = place, place.load(self.source)
        return self.launchers[id(place)]


class _Function:
    def __init__(self, code: _Code, request: Request, signature: Signature, host: HostFunction) -> None:
        self.code, self.program, self.target = code, request.program, request.target
        self.func: PrimFunc = request.program[signature.name]
        self.signature, self.host = signature, host
        self.in_place: dict[tuple[int, ...], Callable[..., Any]] = {}
        self.plans: dict[tuple[object, ...], tuple[Plan, Gpu, Launcher]] = {}

    def __call__(self, *given: Any) -> Any:
        args = as_arguments(given, self.signature.written)
        try:
            return self._call(args)
        except OverlapError:
            if self.func.noalias:
                raise
        return self._call_in_place(args)

    def _call(self, args: list[Any]) -> Any:
        key = tuple(map(_plan_key, args))
        if planned := self.plans.get(key):
            plan, place, launch = planned
            self.signature.check_apart(args)
            return plan.run(args, place, launch)
        places = (arg.device for arg in args if isinstance(arg, Tensor) and arg.device.kind == self.code.kind)
        place, launch = self.code.on(next(places, None) or device(self.code.kind))
        values = self.signature.bind(args, place)
        if None in key or not self.host.can_plan:
            return self.host.run(values, place, launch)
        if len(self.plans) >= _MOST_PLANS:
            self.plans.clear()
        plan = self.host.plan(values, place)
        self.plans[key] = plan, place, launch
        return plan.run(args, place, launch)

    def _call_in_place(self, args: list[Any]) -> Any:
        """The default schedule took the arrays to be apart, so make one that knows which are the same."""
        keys = [_array_key(arg) if isinstance(arg, Tensor) else at for at, arg in enumerate(args)]
        firsts = tuple(map(keys.index, keys))
        kept = sorted(set(firsts))
        if firsts not in self.in_place:
            params = self.func.params
            merged = replace(self.func, params=tuple(params[at] for at in kept))
            same = {params[at]: params[first] for at, first in enumerate(firsts) if at != first}
            merged = substitute(merged, same)
            if len(kept) == len(args) or len(merged.sizes) < len(self.func.sizes):
                raise OverlapError(f"the arguments of `{self.func.name}` overlap; on a GPU, pass a copy")
            program = replace(self.program, functions=self.program.functions | {merged.name: merged})
            self.in_place[firsts] = build(Request(program, self.target, False))[merged.name]
        return self.in_place[firsts](*(args[at] for at in kept))


def _array_key(array: Tensor) -> object:
    return array.device.address(array.memory) or id(array.memory), array.shape, array.dtype


def _plan_key(arg: Any) -> object:
    """All that the checks and the launches depend on, or None for an unusual argument."""
    if type(arg) is Tensor:
        return arg.shape, arg.dtype, id(arg.device)
    return arg if type(arg) is int else float_bits(arg) if type(arg) is float else None
