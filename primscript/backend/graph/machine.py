"""A built module with graph functions, and the virtual machine that runs it on a device."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from primscript.backend.graph.translate import translate
from primscript.backend.graph.values import HostValues, Values
from primscript.backend.runtime.device import Device, Host
from primscript.backend.runtime.device import device as find_device
from primscript.backend.runtime.module import Module
from primscript.backend.runtime.tensor import Tensor
from primscript.backend.targets import record_of
from primscript.ir.core.errors import ProgramError, TargetError, TypeMismatchError
from primscript.ir.core.module import IRModule
from primscript.ir.core.target import Target


class Executable(Module):
    """Called directly, a graph function runs on the device of its tensors, or else on the target's first."""

    def __init__(
        self, program: IRModule, target: Target, checked: bool, planned: IRModule, kernels: Module
    ) -> None:
        self.planned, self.kernels = planned, kernels
        self.device_kind = record_of(target.kind).device
        self._loaded: dict[Device, dict[str, Callable[..., Any]]] = {}
        public = [name for name, function in planned.functions.items() if not function.private]
        functions = {name: kernels.functions.get(name) or self._entry(name) for name in public or planned}
        super().__init__(program, target, functions, checked)

    def _entry(self, name: str) -> Callable[..., Any]:
        on_first = functools.cache(lambda: self.load(find_device(self.device_kind))[name])

        def on_device_of_tensors(*args: Any) -> Any:
            for arg in args:
                if isinstance(arg, Tensor) and arg.device.kind == self.device_kind:
                    return self.load(arg.device)[name](*args)
            return on_first()(*args)

        return on_device_of_tensors

    def load(self, device: Device) -> dict[str, Callable[..., Any]]:
        """The public functions, with their constants on a device."""
        if device not in self._loaded:
            if device.kind != self.device_kind:
                raise TargetError(f"the module is built for {self.target.kind}, so it cannot run on {device}")
            device.sync()  # which fails if there is no such device
            values = HostValues(device) if isinstance(device, Host) else Values(device)
            graphs = translate(self.planned, self.kernels.functions, values)
            self._loaded[device] = {name: graphs.get(name, own) for name, own in self.functions.items()}
        return self._loaded[device]

    def sources(self) -> Mapping[str, Callable[[], str]]:
        return {**self.kernels.sources(), "graph": self.planned.script}


class VirtualMachine(Module):
    """The functions of a built module, on one device: `VirtualMachine(built, device)["main"](...)`."""

    def __init__(self, rt_mod: Module, device: Any = "cpu", memory_cfg: Any = None) -> None:
        if not isinstance(rt_mod, Module):
            raise TypeMismatchError(f"expected what `compile` returns, but found {type(rt_mod).__name__}")
        self.module = rt_mod
        self.device = find_device(device[0] if isinstance(device, list | tuple) and device else device)
        functions = rt_mod.load(self.device) if isinstance(rt_mod, Executable) else rt_mod.functions
        super().__init__(rt_mod.program, rt_mod.target, functions, rt_mod.checked)
        self._inputs: dict[str, tuple[Any, ...]] = {}
        self._outputs: dict[str, Any] = {}

    def set_input(self, func_name: str, *args: Any) -> None:
        """Keep the arguments for `invoke_stateful`."""
        self._inputs[self[func_name].name] = args

    def invoke_stateful(self, func_name: str) -> None:
        """Call a function on what `set_input` kept, and keep its result for `get_outputs`."""
        function = self[func_name]
        if function.name not in self._inputs:
            raise ProgramError(f"`{func_name}` has no arguments yet; call set_input first")
        self._outputs[function.name] = function(*self._inputs[function.name])

    def get_outputs(self, func_name: str) -> Any:
        """The result of the last `invoke_stateful`."""
        if (name := self[func_name].name) not in self._outputs:
            raise ProgramError(f"`{func_name}` has no result yet; call invoke_stateful first")
        return self._outputs[name]

    def sources(self) -> Mapping[str, Callable[[], str]]:
        return self.module.sources()

    def __reduce__(self) -> tuple[Any, ...]:
        return VirtualMachine, (self.module, self.device)
