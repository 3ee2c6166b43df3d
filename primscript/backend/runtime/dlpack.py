"""DLPack capsules, read and relabelled with ctypes: NumPy alone knows neither bfloat16 nor GPUs."""

import contextlib
import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from primscript.ir.core.dtype import DType, dlpack_dtype
from primscript.ir.core.errors import TypeMismatchError

_READ_ONLY, _IS_COPIED = 1, 2  # flags
_DESCRIBER_OFFSET = 40  # of `dltensor_from_py_object_no_sync` in `DLPackExchangeAPI`


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_CAPSULE_ARGUMENTS = (ctypes.py_object, ctypes.c_char_p)
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, *_CAPSULE_ARGUMENTS)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, *_CAPSULE_ARGUMENTS)(("PyCapsule_GetPointer", ctypes.pythonapi))


def describer(kind: type) -> int:
    """The address of the C function that fills in a `_Tensor` for an object of this class, or 0."""
    capsule, name = getattr(kind, "__dlpack_c_exchange_api__", None), b"dlpack_exchange_api"
    if not _is_named(capsule, name):
        return 0
    table = _pointer(capsule, name)
    is_known = ctypes.c_uint32.from_address(table).value == 1  # its major version
    return ctypes.c_size_t.from_address(table + _DESCRIBER_OFFSET).value if is_known else 0


def _open(capsule: object) -> tuple[_Tensor, bool]:
    """The capsule's tensor, and whether a write to it is forbidden or would be lost."""
    if _is_named(capsule, b"dltensor_versioned"):
        managed = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
        return managed.tensor, bool(managed.flags & (_READ_ONLY | _IS_COPIED))
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_pointer(capsule, b"dltensor")), False
    raise TypeMismatchError(f"expected a DLPack tensor, but found {type(capsule).__name__}")


class Region(NamedTuple):
    """An array's memory, on any device. It is valid as long as `owner` lives."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements; None if dense
    dtype: DType
    device: tuple[int, int]
    read_only: bool
    owner: object

    def as_array(self) -> NDArray[Any]:
        """An array at this address. Unless that is host memory, it must not be read."""
        if not self.address and 0 not in self.shape:
            raise TypeMismatchError(f"this tensor of shape {self.shape} has no memory")
        size = self.dtype.scalar.itemsize
        interface = {
            "version": 3,
            "data": (self.address or ctypes.addressof(_NOTHING), self.read_only),
            "shape": self.shape,
            "strides": self.strides and tuple(stride * size for stride in self.strides),
            "typestr": f"u{size}",
        }
        exposed = SimpleNamespace(__array_interface__=interface, owner=self.owner)  # the array keeps it
        return np.asarray(exposed).view(self.dtype.numpy())


_NOTHING = ctypes.c_double()  # NumPy wants an address even for an empty array


def _export(source: Any) -> tuple[object, bool]:
    """A capsule from a producer, and whether it holds a copy."""
    try:
        return source.__dlpack__(max_version=(1, 0), copy=False), False
    except (BufferError, ValueError):
        return source.__dlpack__(max_version=(1, 0)), True
    except TypeError:  # a producer from before `copy`, when a tensor was always shared
        with contextlib.suppress(TypeError):
            return source.__dlpack__(max_version=(1, 0)), False
    return source.__dlpack__(), False


def read(source: Any) -> Region:
    """What a capsule, or an object with `__dlpack__`, holds. A copy counts as read-only."""
    capsule, is_copy = _export(source) if hasattr(source, "__dlpack__") else (source, False)
    tensor, read_only = _open(capsule)
    dtype = dlpack_dtype(tensor.code, tensor.bits)
    if tensor.lanes != 1:
        raise TypeMismatchError(f"a DLPack tensor must hold scalars, not vectors of {tensor.lanes}")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
    place = (tensor.device_type, tensor.device_id)
    # The capsule is kept and not consumed, so that its own destructor frees the tensor.
    address = tensor.data + tensor.byte_offset
    return Region(address, shape, strides, dtype, place, read_only or is_copy, capsule)


def write(array: NDArray[Any], device: tuple[int, int], max_version: Any) -> object:
    """A capsule for the memory that `array` points at, which is on `device`."""
    is_bfloat = array.dtype.name == "bfloat16"
    plain: Any = array.view(np.uint16) if is_bfloat else array
    capsule = plain.__dlpack__(max_version=max_version) if max_version else plain.__dlpack__()
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_id = device
    if is_bfloat:
        tensor.code = 4
    return capsule
