"""Devices: where a tensor's memory lives, and where a kernel runs."""

import functools
import time
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from primscript import _settings
from primscript.backend.targets import devices, record_of
from primscript.backend.targets.cpu import host
from primscript.ir.core.errors import AllocationError, TargetError
from primscript.ir.core.target import Target

ALIGNMENT = 64


class Device:
    """A subclass manages one kind of memory. What `allocate` returns is freed when it is dropped."""

    exist = True

    def __init__(self, kind: str, index: int = 0) -> None:
        self.kind, self.index = kind, index

    def allocate(self, nbytes: int) -> Any:
        raise NotImplementedError

    def upload(self, memory: Any, data: NDArray[np.uint8]) -> None:
        """Copy the bytes `data` to the start of `memory`."""
        raise NotImplementedError

    def download(self, memory: Any, data: NDArray[np.uint8]) -> None:
        """Fill the bytes `data` from the start of `memory`, once earlier kernels have finished."""
        raise NotImplementedError

    def sync(self) -> None:
        """Wait for every kernel that has been launched."""

    def elapsed(self, run: Callable[[], None]) -> float:
        """Seconds until the kernels that `run` launches have finished. A GPU uses its own clock."""
        start = time.perf_counter()
        run()
        self.sync()
        return time.perf_counter() - start

    def address(self, memory: Any) -> int | None:
        """The pointer that DLPack and overlap checks know the memory by, if it has one."""
        return None

    def adopt(self, address: int, nbytes: int, owner: object) -> Any:
        """Memory of another library, which must keep `owner` alive."""
        raise TargetError(f"{self} cannot share memory with other libraries; copy through NumPy")

    @functools.cached_property
    def device_name(self) -> str:
        return str(self)

    @property
    def device_id(self) -> int:
        return self.index

    def dlpack_device_type(self) -> int:
        return devices()[self.kind].dlpack

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and (self.kind, self.index) == (other.kind, other.index)

    def __hash__(self) -> int:
        return hash((self.kind, self.index))

    def __repr__(self) -> str:
        return f"{self.kind}:{self.index}"

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.kind, self.index)


class Host(Device):
    """The CPU. Its tensors hold NumPy arrays, so nothing is ever uploaded."""

    def allocate(self, nbytes: int) -> NDArray[np.uint8]:
        try:
            spare = np.empty(nbytes + ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise AllocationError(f"cannot allocate {nbytes} bytes") from None
        return spare[-spare.ctypes.data % ALIGNMENT :][:nbytes]

    @functools.cached_property
    def device_name(self) -> str:
        return f"{host().arch}, {host().threads} threads, {host().vector_bits}-bit vectors"


class Missing(Device):
    """A device that could not be opened. As in TVM, asking is harmless and `exist` is False."""

    exist = False

    def __init__(self, kind: str, index: int, reason: str) -> None:
        super().__init__(kind, index)
        self.reason = reason

    def refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise TargetError(self.reason)

    allocate = adopt = sync = refuse


CPU = Host("cpu")


def cpu(index: int = 0) -> Device:
    """The CPU, with all its cores."""
    return CPU if index == 0 else Missing("cpu", index, f"there is no cpu:{index}; all cores are cpu:0")


def device(kind: str | int | Target | Device = "cpu", index: int | None = None) -> Device:
    """The device for a kind such as "cuda" or "cuda:1", a target, or DLPack's number for it."""
    if isinstance(kind, Device):
        return kind
    if isinstance(kind, int):
        kind = {record.dlpack: name for name, record in devices().items()}.get(kind, f"dlpack-{kind}")
    if isinstance(kind, str) and kind.rpartition(":")[2].isdecimal() and index is None:
        kind, _, given = kind.rpartition(":")
        index = int(given)
    index = index or 0
    if not isinstance(index, int) or index < 0:
        raise TargetError(f"a device's index is a number from 0, but it is {index!r}")
    record = devices()["cpu"] if kind == "cpu" else record_of(Target(kind).kind)
    if record.device == "cpu":
        return cpu(index)
    if record.open_device is None:
        reason = f"the {record.kind} target only emits {record.source_format.upper()} source"
        return Missing(record.device, index, f"{reason}; to run on such a GPU, use opencl or vulkan")
    simulated = record.open_simulator and _settings.number("PRIMSCRIPT_SIMULATE", 0, 0, 1)
    try:
        opened: Device = record.part("open_simulator" if simulated else "open_device")(record.device, index)
    except TargetError as error:
        return Missing(record.device, index, str(error))
    return opened
