"""Values as a graph runs, and the checks on those that come from outside.

A tensor is a NumPy array on the CPU and a `Tensor` elsewhere. Users always see a `Tensor`.
"""

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from primscript.backend.runtime.device import CPU, Device
from primscript.backend.runtime.registry import get_global_func
from primscript.backend.runtime.tensor import Tensor, as_array, tensor
from primscript.ir.core import errors
from primscript.ir.core.dtype import DType, dtype_of
from primscript.ir.core.errors import Error, KernelAssertionError, ProgramError, TypeMismatchError
from primscript.ir.graph.info import StructInfo, TensorStructInfo

Shape = tuple[int, ...]
_dtype_of = functools.cache(dtype_of)  # NumPy takes microseconds to name a dtype


class ShapeTuple(tuple[int, ...]):
    """A shape as a value."""

    __slots__ = ()


def _shared(value: Any, written: bool, what: str) -> Any:
    try:
        return as_array(value, written)
    except Error as error:
        raise type(error)(f"{what}: {error.message}") from None


def _wrong_kind(what: str, wanted: str, value: object) -> TypeMismatchError:
    return TypeMismatchError(f"{what} must be {wanted}, but is {type(value).__name__}")


class Values:
    """What the code of a graph function calls, on a device that is not the CPU."""

    def __init__(self, device: Device) -> None:
        self.device = device

    # Memory

    def element(self, dtype: DType) -> Any:
        """The dtype as the methods below take it."""
        return dtype

    def constant(self, array: np.ndarray[Any, Any]) -> Any:
        return tensor(array, self.device)

    copy = constant

    def storage(self, kept: dict[int, Any], key: int, nbytes: int) -> Any:
        """Memory that earlier calls left in `kept`, if it is large enough."""
        if key not in kept or kept[key][0] < nbytes:
            kept.pop(key, None)
            kept[key] = nbytes, self.device.allocate(max(nbytes, 0))
        return kept[key][1]

    def place(self, shape: Shape, dtype: Any, storage: Any) -> Any:
        return Tensor(storage, shape, dtype, self.device)

    def empty(self, shape: Shape, dtype: Any) -> Any:
        return self.place(shape, dtype, self.device.allocate(math.prod(shape) * dtype.itemsize))

    def view(self, value: Any, shape: Shape) -> Any:
        if math.prod(shape) != math.prod(value.shape):
            raise ProgramError(f"cannot give the shape {shape} to a tensor of shape {value.shape}")
        return self.place(shape, value.dtype, value.memory)

    # Values from outside

    def dense(self, array: Any, what: str) -> Any:
        if isinstance(array, np.ndarray):
            return tensor(array, self.device)
        if array.device != self.device:
            raise TypeMismatchError(
                f"{what} is on {array.device}, but the graph runs on {self.device}; "
                "copy it with runtime.tensor(array, device)"
            )
        return array

    def tensor(self, value: Any, dtype: Any, ndim: int, what: str) -> Any:
        array = np.asarray(value) if isinstance(value, np.generic) else _shared(value, False, what)
        if not isinstance(array, np.ndarray | Tensor):
            raise _wrong_kind(what, "a tensor", value)
        if dtype is not None and str(array.dtype) != str(dtype):
            raise TypeMismatchError(f"{what} must hold {dtype}, but holds {array.dtype}")
        if ndim not in (-1, array.ndim):
            raise ProgramError(f"{what} must have {ndim} dimensions, but has shape {array.shape}")
        return self.dense(array, what)

    def output(self, value: Any, dtype: Any, ndim: int, what: str) -> Any:
        """A tensor that a kernel may write in place, so a copy will not do."""
        given = _shared(value, True, what)
        array = self.tensor(given, dtype, ndim, what)
        if array is not given:
            raise ProgramError(f"{what} is written in place, so it must be contiguous and on {self.device}")
        return array

    def shape(self, value: Any, ndim: int, what: str) -> ShapeTuple:
        try:
            extents = ShapeTuple(map(operator.index, value))
        except TypeError:
            raise _wrong_kind(what, "a shape, such as (2, 3)", value) from None
        if ndim not in (-1, len(extents)) or not all(0 <= extent < 1 << 63 for extent in extents):
            count = "" if ndim < 0 else f"{ndim} "
            raise ProgramError(f"{what} must be {count}extents from 0, but is {extents}")
        return extents

    def number(self, value: Any, dtype: DType, what: str) -> Any:
        kinds: Any = numbers.Real if dtype.is_float else (numbers.Integral, np.bool_)
        if not isinstance(value, kinds):
            raise _wrong_kind(what, f"a number of dtype {dtype}", value)
        if not (dtype.is_float or dtype.holds(int(value))):
            raise ProgramError(f"{what} is {value}, which is out of range for {dtype}")
        return dtype.round(float(value)) if dtype.is_float else bool(value) if dtype.is_bool else int(value)

    def fields(self, value: Any, count: int, what: str) -> Any:
        given = () if value is None and not count else value
        if not isinstance(given, tuple | list) or len(given) != count:
            found = f"one of {len(given)}" if isinstance(given, tuple | list) else type(given).__name__
            raise TypeMismatchError(f"{what} must be a tuple of {count} values, but is {found}")
        return given

    def function(self, value: Any, what: str) -> Callable[..., Any]:
        if not callable(value):
            raise _wrong_kind(what, "a function", value)
        return lambda *args: value(*map(self.outward, args))

    def mismatch(self, wanted: Shape, found: Shape, what: str, info: Any, sizes: dict[str, Any]) -> NoReturn:
        known = ", ".join(f"{name} = {value}" for name, value in sizes.items())
        reason = f"; it is declared {info}, and {known}" if sizes else ""
        raise ProgramError(f"{what} must be {wanted}, but is {found}{reason}")

    def negative(self, extent: object, value: int) -> NoReturn:
        raise ProgramError(f"the extent `{extent}` is {value}, but a shape cannot be negative")

    # Values to outside

    def outward(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return Tensor(value, value.shape, _dtype_of(value.dtype), CPU)
        return tuple(map(self.outward, value)) if type(value) is tuple else value

    def outward_as(self, info: StructInfo) -> Callable[[Any], Any]:
        """`outward`, for values that `info` describes."""
        return self.outward

    def extern(self, name: str, kernel: Any) -> Callable[..., Any]:
        """A registered function, which is looked up at each call, or else the module's `kernel`."""
        return lambda *args: (get_global_func(name, kernel is not None) or kernel)(*map(self.outward, args))

    def truth(self, value: Any) -> bool:
        return bool(value.numpy() if isinstance(value, Tensor) else value)

    def text(self, format: str, values: tuple[Any, ...]) -> str:
        shown = [str(value.numpy() if isinstance(value, Tensor) else value) for value in values]
        try:
            return format.format(*shown) if format else " ".join(shown)
        except (AttributeError, LookupError, ValueError) as error:
            raise ProgramError(f"the format {format!r} does not suit {len(values)} values: {error}") from None

    def check(self, condition: Any, format: str, values: tuple[Any, ...]) -> None:
        if not self.truth(condition):
            raise KernelAssertionError(self.text(format, values) or "an assertion of the graph is false")


class HostValues(Values):
    place: Any = np.ndarray

    def element(self, dtype: DType) -> Any:
        return dtype.numpy()

    def constant(self, array: np.ndarray[Any, Any]) -> Any:
        return array

    def copy(self, array: np.ndarray[Any, Any]) -> Any:
        return array.copy()

    def empty(self, shape: Shape, dtype: Any) -> Any:
        try:
            return np.empty(shape, dtype)
        except (MemoryError, ValueError):
            raise errors.AllocationError(f"cannot allocate a tensor of shape {shape}") from None

    def view(self, value: Any, shape: Shape) -> Any:
        return value.reshape(shape) if math.prod(shape) == value.size else super().view(value, shape)

    def dense(self, array: Any, what: str) -> Any:
        if isinstance(array, np.ndarray):
            return np.require(array, requirements=["C", "A"])
        return super().dense(array, what)

    # The usual cases skip the general code, since every call of a graph pays for them.

    def tensor(self, value: Any, dtype: Any, ndim: int, what: str) -> Any:
        array = value.host if type(value) is Tensor else value
        if type(array) is np.ndarray and array.dtype is dtype and array.ndim == ndim:
            flags = array.flags
            if flags.c_contiguous and flags.aligned:
                return array
        return super().tensor(value, dtype, ndim, what)

    def outward_as(self, info: StructInfo) -> Callable[[Any], Any]:
        if not isinstance(info, TensorStructInfo) or not (dtype := info.dtype):
            return self.outward
        return lambda array: Tensor(array, array.shape, dtype, CPU)
