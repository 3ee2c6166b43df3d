"""Compiled Hexagon code, and calling it."""

import ctypes
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from primscript.backend.devices.hexagon import tools
from primscript.backend.devices.hexagon.emulator import Counts
from primscript.backend.devices.hexagon.session import HexagonDevice, Session, open_device
from primscript.backend.export.manifest import Manifest
from primscript.backend.runtime.device import Device
from primscript.backend.runtime.module import Module
from primscript.backend.runtime.results import as_function
from primscript.backend.runtime.tensor import Tensor
from primscript.backend.runtime.timing import BenchmarkResult
from primscript.ir.core import E, IRModule, upward
from primscript.ir.core.dtype import HANDLE, VOID
from primscript.ir.core.errors import TypeMismatchError


@dataclass(frozen=True, eq=False)
class Code:
    """An object file. One that was loaded from disk has no `source`."""

    data: bytes
    manifest: Manifest
    source: str = ""

    @functools.cached_property
    def size(self) -> int:
        """The bytes that it takes once loaded. Asking fails if it uses a symbol that nothing defines."""
        return len(tools.link(self.data, [kernel.symbol for kernel in self.manifest.kernels.values()], 0))


@dataclass(frozen=True)
class HexagonResult(BenchmarkResult):
    """Seconds of the simulator, which say nothing about hardware, and the packets of one call."""

    packets: int

    def __str__(self) -> str:
        return f"{self.packets} packets; in the simulator {super().__str__()}"


class HexagonModule(Module):
    """With no `session`, a kernel runs in the one that holds its tensors."""

    def __init__(self, program: IRModule, code: Code, checked: bool, session: Session | None = None) -> None:
        self.code, self.session = code, session
        self._signatures = {name: kernel.signature() for name, kernel in code.manifest.kernels.items()}
        entry = functools.partial(as_function, home=lambda: self._session(()).device)
        signatures = self._signatures.items()
        functions = {name: entry(functools.partial(self._call, name), own) for name, own in signatures}
        super().__init__(program, code.manifest.target, functions, checked)

    def sources(self) -> Mapping[str, Callable[[], str]]:
        if not (source := self.code.source):
            return {}
        return {"c": lambda: source, "asm": lambda: tools.compile_c(source, self.target, "-S").decode()}

    def counter(self, func_name: str | None = None) -> Callable[..., Counts]:
        """A function that takes a kernel's arguments, runs it once, and gives the work that it did."""
        name = self[func_name or self.entry_name].name
        return lambda *args: self._run(name, args)[1]

    def time_evaluator(
        self, func_name: str | None = None, dev: Device | None = None, *more: Any, **options: Any
    ) -> Callable[..., HexagonResult]:
        timed, counted = super().time_evaluator(func_name, dev, *more, **options), self.counter(func_name)
        return lambda *args: HexagonResult(timed(*args).results, counted(*args).packets)

    def _call(self, name: str, *args: Any) -> Any:
        return self._run(name, args)[0]

    def _session(self, args: tuple[Any, ...]) -> Session:
        devices = (getattr(arg, "device", None) for arg in args)
        held = (device.session for device in devices if isinstance(device, HexagonDevice))
        return self.session or next(held, None) or open_device("hexagon", 0).session

    def _run(self, name: str, args: tuple[Any, ...]) -> tuple[Any, Counts]:
        signature, session = self._signatures[name], self._session(args)
        values = signature.bind(args, session.device)
        slots = [_slot(*pair) for pair in zip((*signature.params, *signature.sizes), values, strict=True)]
        after, counts = session.call(self.code, name, b"".join(slots) + bytes(8))
        kind = signature.ret_type
        return None if kind == VOID else np.frombuffer(after[-8:], kind.numpy())[0].item(), counts

    def __reduce__(self) -> tuple[Any, ...]:
        return HexagonModule, (self.program, self.code, self.checked)


def _slot(param: Any, value: Any) -> bytes:
    if isinstance(value, ctypes.c_void_p):
        raise TypeMismatchError(f"`{param.name}` is given a pointer of the host, which the DSP cannot follow")
    dtype = param.dtype if isinstance(param, E.Var) else HANDLE
    number = value.memory.address if isinstance(value, Tensor) else value
    return np.array(number, dtype.numpy()).tobytes().ljust(8, b"\0")


def bound_module(module: Any, session: Session) -> HexagonModule:
    found = upward.load_module(module) if isinstance(module, str | os.PathLike) else module
    if not isinstance(found, HexagonModule):
        what = f"one for {found.target.kind}" if isinstance(found, Module) else type(found).__name__
        wanted = "a module compiled for `hexagon`"
        raise TypeMismatchError(f"a Hexagon session loads {wanted}, but is given {what}")
    return HexagonModule(found.program, found.code, found.checked, session)
