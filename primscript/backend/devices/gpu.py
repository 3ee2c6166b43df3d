"""What the GPU devices have in common, and what a compiled module asks of them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from primscript.backend.runtime.device import Device
from primscript.backend.runtime.launch import Kernel, Source
from primscript.backend.targets.gpu import Limits
from primscript.ir.core.errors import AllocationError, TargetError


class Launch(NamedTuple):
    """One run of a kernel. No extent is zero."""

    kernel: Kernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_bytes: tuple[int, ...]
    args: Sequence[Any]  # for each buffer its memory, and then for each scalar a NumPy one


Launcher = Callable[[Launch], None]
Bytes = NDArray[np.uint8]


class Gpu(Device):
    limits: Limits | None = None  # the hardware's own, which may be below the target's
    errors: tuple[type[Exception], ...] = ()  # what the driver's binding raises
    out_of_memory: type[Exception] = MemoryError

    def load(self, source: Source) -> Launcher:
        """Compile for this device. The launcher holds the code, which is freed with it."""
        raise NotImplementedError

    def temporary(self, nbytes: int) -> Any:
        """Memory that only the launches of the present call use."""
        return self.allocate(nbytes)

    @contextlib.contextmanager
    def checked(self, action: str) -> Iterator[None]:
        """Raise the binding's errors as ours."""
        try:
            yield
        except self.errors as error:
            kind = AllocationError if isinstance(error, self.out_of_memory) else TargetError
            raise kind(f"{self} failed to {action}: {error}") from None

    def allocating(self, nbytes: int, most: int) -> contextlib.AbstractContextManager[None]:
        if nbytes > most:
            raise AllocationError(f"cannot allocate {nbytes} bytes: {self} allows {most}")
        return self.checked(f"allocate {nbytes} bytes")


def binding(module: str, extra: str) -> Any:
    """Import the package that drives a device, or say how to install it."""
    try:
        return import_module(module)
    except (ImportError, OSError) as error:
        advice = f'run: pip install "primscript[{extra}]"'
        raise TargetError(f"{extra} needs `{module}` ({error}); {advice}") from None


def choose(kind: str, index: int, found: Sequence[Any], advice: str) -> Any:
    if index >= len(found):
        raise TargetError(f"there is no {kind}:{index}; {f'{len(found)} found' if found else advice}")
    return found[index]
