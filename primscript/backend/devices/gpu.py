"""What the GPU devices have in common, and what a compiled module asks of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from primscript import _settings
from primscript.backend.runtime.device import Device
from primscript.backend.targets.gpu import Limits
from primscript.ir.core.errors import TargetError

if TYPE_CHECKING:
    from primscript.backend.runtime.launch import Kernel, Source


class Launch(NamedTuple):
    """One run of a kernel. No extent is zero."""

    kernel: Kernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_bytes: tuple[int, ...]
    args: Sequence[Any]  # for each buffer its memory, and then for each scalar a NumPy one


Launcher = Callable[[Launch], None]


class Gpu(Device):
    description: str
    limits: Limits | None = None  # the hardware's own, which may be below the target's

    def load(self, source: Source) -> Launcher:
        """Compile for this device. The launcher holds the code, which is freed with it."""
        raise NotImplementedError

    def temporary(self, nbytes: int) -> Any:
        """Memory that only the launches of the present call use."""
        return self.allocate(nbytes)

    @property
    def device_name(self) -> str:
        return self.description


def simulating() -> bool:
    """Whether `cuda` and `metal` devices are the simulator."""
    return bool(_settings.number("PRIMSCRIPT_SIMULATE", 0, 0, 1))


def binding(module: str, extra: str) -> Any:
    """Import the package that drives a device, or say how to install it."""
    try:
        return import_module(module)
    except (ImportError, OSError) as error:
        raise TargetError(
            f'{extra} needs `{module}` ({error}); run: pip install "primscript[{extra}]"'
        ) from None


def choose(kind: str, index: int, found: Sequence[Any], advice: str) -> Any:
    if index >= len(found):
        raise TargetError(f"there is no {kind}:{index}; {f'{len(found)} found' if found else advice}")
    return found[index]
