"""Arrays on a device, and the ways in and out: NumPy and DLPack."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Container, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from primscript.backend.runtime import dlpack, pytorch
from primscript.backend.runtime.device import CPU, Device, Host
from primscript.backend.runtime.device import device as find_device
from primscript.ir.core.arrays import is_torch_tensor, plain_array
from primscript.ir.core.dtype import DType, dtype_of
from primscript.ir.core.errors import Error, ProgramError, TargetError, TypeMismatchError

_HOST_MEMORY = (1, 3, 11)  # DLPack's CPU, and the pinned memory of CUDA and ROCm
_CUDA_MANAGED = 13  # the host could address it too, but not while the GPU is using it
_REFUSALS = (AttributeError, BufferError, RuntimeError, TypeError, ValueError)


class Tensor:
    """An array on a device. On the CPU `memory` is a NumPy array; elsewhere it is dense."""

    __slots__ = ("__weakref__", "device", "dtype", "host", "memory", "shape")

    def __init__(self, memory: Any, shape: tuple[int, ...], dtype: DType, device: Device) -> None:
        self.memory, self.shape, self.dtype, self.device = memory, shape, dtype, device
        self.host: NDArray[Any] | None = memory if isinstance(device, Host) else None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def numpy(self) -> NDArray[Any]:
        """A copy of the elements."""
        if self.host is not None:
            return self.host.copy()
        array = np.empty(self.shape, self.dtype.numpy())
        if array.size:
            self.device.download(self.memory, _bytes(array))
        return array

    asnumpy = numpy

    def copyfrom(self, source: Any) -> Tensor:
        """Overwrite the elements with those of an array of the same shape."""
        array = _to_numpy(source, self.dtype)
        if array.shape != self.shape:
            raise ProgramError(f"cannot copy an array of shape {array.shape} to one of shape {self.shape}")
        if self.host is not None:
            if not self.host.flags.writeable:
                raise ProgramError("cannot copy to a read-only tensor")
            self.host[...] = array
        elif array.size:
            self.device.upload(self.memory, _bytes(np.ascontiguousarray(array)))
        return self

    def copyto(self, target: Tensor | Device) -> Tensor:
        """Copy to another tensor, or to a new one on a device."""
        return target.copyfrom(self) if isinstance(target, Tensor) else tensor(self, target)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self.host is not None:
            return np.array(self.host, dtype, copy=copy)
        if copy is False:
            raise ProgramError(f"a tensor on {self.device} cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device_type(), self.device.index

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        place = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != place:
            if copy is False:
                raise BufferError(f"a tensor on {self.device} cannot move to another device without a copy")
            return tensor(self, find_device(*dl_device)).__dlpack__(max_version=max_version)
        if copy:
            return tensor(self, self.device).__dlpack__(max_version=max_version)
        if self.host is not None:
            return dlpack.write(self.host, place, max_version)
        address = self.device.address(self.memory)
        if address is None:
            raise TargetError(f"{self.device} cannot share memory with other libraries; use `.numpy()`")
        self.device.sync()
        region = dlpack.Region(address, self.shape, None, self.dtype, place, False, self)
        return dlpack.write(region.as_array(), place, max_version)

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<Tensor shape={self.shape}, {self.device}>\n{self.numpy()!r}"


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _to_numpy(source: Any, dtype: DType | None = None) -> NDArray[Any]:
    source = as_array(source)
    try:
        return np.asarray(source, dtype and dtype.numpy())
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeMismatchError(f"cannot make an array of {type(source).__name__}: {error}") from None


def empty(shape: Any, dtype: object = "float32", device: Device | str = CPU, mem_scope: Any = None) -> Tensor:
    """A tensor whose elements are unset. The lanes of a vector dtype become a last dimension."""
    kind, place = dtype_of(dtype), find_device(device)
    try:
        extents = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise TypeMismatchError(f"a tensor's shape is whole numbers, but it is {shape!r}") from None
    if any(extent < 0 for extent in extents) or not kind.is_number:
        raise ProgramError(f"there is no tensor of {kind} with shape {extents}")
    extents += (kind.lanes,) if kind.lanes > 1 else ()
    memory = place.allocate(math.prod(extents) * kind.scalar.itemsize)
    if isinstance(place, Host):
        try:
            memory = memory.view(kind.numpy()).reshape(extents)
        except ValueError as error:
            raise ProgramError(f"there is no tensor with shape {extents}: {error}") from None
    return Tensor(memory, extents, kind.scalar, place)


def tensor(arr: Any, device: Device | str | None = None, mem_scope: Any = None) -> Tensor:
    """A copy of an array, on a device."""
    source = _to_numpy(arr)
    return empty(source.shape, source.dtype, device or CPU).copyfrom(source)


def from_dlpack(source: Any) -> Tensor:
    """A tensor that shares the memory of a NumPy array or any DLPack tensor."""
    if isinstance(source, Tensor):
        return source
    array = plain_array(source) if isinstance(source, np.ndarray) else _share(source)
    return array if isinstance(array, Tensor) else Tensor(array, array.shape, dtype_of(array.dtype), CPU)


def as_array(value: Any, written: bool = False) -> Any:
    """With no copy, a NumPy array for host memory and a `Tensor` for any other. Else the value.

    With `written`, a kernel is about to write to it.
    """
    if isinstance(value, Tensor):
        return value if value.host is None else value.host
    if isinstance(value, np.ndarray):
        return plain_array(value)
    return _share(value, written) if hasattr(value, "__dlpack__") else value


def as_arguments(given: Iterable[Any], written: Container[int]) -> list[Any]:
    """The arguments of a kernel that writes to those at the positions `written`, in their plainest forms.

    The result is for one call, during which the caller must hold on to `given`.
    """
    return [_as_argument(value, position in written) for position, value in enumerate(given)]


def _as_argument(value: Any, written: bool) -> Any:
    """One that is refused stays as it is, for the checks to name it and say why."""
    try:
        if is_torch_tensor(value) and (layout := pytorch.layout_of(value, written)):
            return _borrowed(layout)
        return value.item() if isinstance(value, np.number | np.bool_) else as_array(value, written)
    except Error:
        return value


@functools.lru_cache(maxsize=1024)
def _borrowed(layout: tuple[Any, ...]) -> NDArray[Any] | Tensor:
    """The key is all that the result holds, so an entry is right for whichever tensor asks."""
    return _array_over(pytorch.region(*layout))


def device_of(args: Iterable[Any]) -> Device:
    """Where a call with these arguments runs: on the first device but the CPU that holds one."""
    for arg in args:
        if not _is_on_host(arg) and isinstance(array := _as_argument(arg, False), Tensor):
            return array.device
    return CPU


def _is_on_host(value: Any) -> bool:
    """Whether an array says so. PyTorch's `is_cpu` is the quicker way to ask."""
    try:
        if hasattr(value, "is_cpu"):
            return bool(value.is_cpu)
        return value.__dlpack_device__()[0] in _HOST_MEMORY
    except _REFUSALS:
        return False


def _share(source: Any, written: bool = False) -> NDArray[Any] | Tensor:
    if is_torch_tensor(source) and (layout := pytorch.layout_of(source, written)):
        _borrowed(layout)  # for its checks: only DLPack keeps the memory alive
        source = source.detach()
    # NumPy is the quicker way in, but does not notice a tensor that is flagged as a copy.
    if not written and _is_on_host(source):
        with contextlib.suppress(*_REFUSALS):
            array: NDArray[Any] = np.from_dlpack(source, copy=False)
            # It takes older tensors as read-only, and makes up memory for one that has none.
            if array.flags.writeable and not array.flags.owndata:
                return array
    try:
        region = dlpack.read(source)
    except Error:
        raise
    except _REFUSALS as error:
        raise TypeMismatchError(f"this {type(source).__name__} cannot be shared: {error}") from None
    if written and region.read_only:
        raise ProgramError("it is read-only or can only be shared as a copy, but the kernel writes to it")
    return _array_over(region)


def _array_over(region: dlpack.Region) -> NDArray[Any] | Tensor:
    layout = region.as_array()
    kind, index = region.device
    if kind in _HOST_MEMORY:
        return layout
    place = find_device("cuda" if kind == _CUDA_MANAGED else kind, index)
    if not layout.flags.c_contiguous:
        raise ProgramError(f"a tensor on {place} must be contiguous, but its strides are {region.strides}")
    memory = place.adopt(region.address, layout.nbytes, region.owner)
    return Tensor(memory, region.shape, region.dtype, place)
