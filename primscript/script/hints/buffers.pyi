"""Buffers, and their rows and slices."""

# mypy: disable-error-code="overload-overlap, overload-cannot-match, misc"
from collections.abc import Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypedDict, TypeVarTuple, Unpack, overload

import numpy as np
from typing_extensions import TypeVar

from primscript.script.hints.dtypes import float64, int64
from primscript.script.hints.scalars import DType, FitsIn, Float32, Index, Named, Number, Scalar, Value
from primscript.script.hints.shared import Arithmetic, More, Of1, Of2, Of3, Of4, Of5, Of6, Of7
from primscript.script.ir_builder.tir.spellings import realize as realize

_D = TypeVar("_D")
_E = TypeVar("_E")
_Co = TypeVar("_Co", covariant=True)
_S = TypeVarTuple("_S")
_Shape = TypeVarTuple("_Shape")
_Wide = TypeVar("_Wide", bound=Float32 | float64)
_NumPy = TypeVar("_NumPy", bound=np.generic)
_G = TypeVar("_G", bound=Number | float | Value, default=Any)
_Given: TypeAlias = type[_G] | Named
_Attrs: TypeAlias = Mapping[str, object] | None
_Size: TypeAlias = Index | str
_Extents: TypeAlias = _Size | Sequence[_Size]
_AnyBuffer: TypeAlias = Buffer[Any, *More]
_At1: TypeAlias = Index | tuple[Index]
_At7: TypeAlias = tuple[*Of7[Index], *tuple[Index, ...]]
_Cut: TypeAlias = slice | EllipsisType
_Parts: TypeAlias = tuple[Index | _Cut, ...]
# A key with a slice in it.
_Early: TypeAlias = tuple[_Cut, *_Parts] | tuple[Index, _Cut, *_Parts] | tuple[Index, Index, _Cut, *_Parts]
_Sliced: TypeAlias = _Cut | _Early | tuple[*_Parts, _Cut] | tuple[*_Parts, _Cut, Index]
# Checkers cannot tell other literals from the int32 and float32 values that must not be narrowed.
_Stored: TypeAlias = _E | FitsIn[_E] | Literal[-1, 0, 1] | np.generic
_Array: TypeAlias = _Elements[_E] | np.ndarray[Any, Any]

class _Layout(TypedDict, total=False):
    strides: Sequence[_Size]
    elem_offset: Index
    byte_offset: Index
    scope: str
    align: int
    offset_factor: int
    buffer_type: str
    axis_separators: Sequence[int]

class _Allocation(_Layout, total=False):
    annotations: Mapping[str, object]
    values: Sequence[Scalar]

class _Elements(Protocol[_Co]):
    def _element(self) -> _Co: ...

class _Store(Generic[_D, *_Shape]):
    """`buffer[key] = value`, for a buffer that takes values of the type `_D`."""

    @overload
    def __call__(self: _Store[_E], key: tuple[()], value: _E, /) -> None: ...
    @overload
    def __call__(self: _Store[_E, Any, *More], key: _At1, value: _E, /) -> None: ...
    @overload
    def __call__(self: _Store[_E, *Of2[Any], *More], key: Of2[Index], value: _E, /) -> None: ...
    @overload
    def __call__(self: _Store[_E, *Of3[Any], *More], key: Of3[Index], value: _E, /) -> None: ...
    @overload
    def __call__(self: _Store[_E, *Of4[Any], *More], key: Of4[Index], value: _E, /) -> None: ...
    @overload
    def __call__(self: _Store[_E, *Of5[Any], *More], key: Of5[Index], value: _E, /) -> None: ...
    @overload
    def __call__(self: _Store[_E, *Of6[Any], *More], key: Of6[Index], value: _E, /) -> None: ...
    @overload
    def __call__(self: _Store[_E, *Of7[Any], *More], key: _At7, value: _E, /) -> None: ...
    @overload
    def __call__(self: _Store[_E, Any, Any, *More], key: _At1, value: _Array[_E], /) -> None: ...
    @overload
    def __call__(self: _Store[_E, *Of3[Any], *More], key: Of2[Index], value: _Array[_E], /) -> None: ...
    @overload
    def __call__(self: _Store[_E, *Of4[Any], *More], key: Of3[Index], value: _Array[_E], /) -> None: ...
    @overload
    def __call__(self, key: _Sliced, value: _D | _Array[_D], /) -> None: ...

class _StoreByDType:
    """Which values a buffer takes. Apart from `_Store`, so that dtypes and ranks do not multiply."""

    @overload
    def __get__(self, buffer: Buffer[_NumPy, *_S], _: object, /) -> _Store[Scalar, *_S]: ...
    @overload
    def __get__(self, buffer: Buffer[_Wide, *_S], _: object, /) -> _Store[_Stored[_Wide] | float, *_S]: ...
    @overload
    def __get__(self, buffer: Buffer[int64, *_S], _: object, /) -> _Store[_Stored[int64] | int, *_S]: ...
    @overload
    def __get__(self, buffer: Buffer[_E, *_S], _: object, /) -> _Store[_Stored[_E], *_S]: ...

class Buffer(Arithmetic[Scalar | _AnyBuffer, _AnyBuffer], Generic[_D, *_Shape]):
    """An array: `T.Buffer[T.float32, M, Literal[128]]`, or in the classic spelling `T.Buffer((m, 128))`."""

    def __new__(
        cls, shape: _Extents, dtype: DType = "float32", data: object = None, **layout: Unpack[_Layout]
    ) -> _AnyBuffer: ...
    shape: tuple[int, ...]
    """The extent of each dimension."""
    ndim: int
    """The number of dimensions."""
    strides: tuple[int, ...]
    """The strides that the buffer was declared with, in elements."""
    elem_offset: int
    """How many elements after `data` the buffer starts."""
    dtype: type[_D]
    """The type of an element."""
    data: Value
    """A pointer to the buffer's memory."""
    def __len__(self) -> int: ...
    def scope(self) -> str:
        """Where the memory is: "global", "shared" or "local"."""
    def access_ptr(
        self, access_mask: str | int = "rw", ptr_type: str = "handle", *, offset: Index = 0
    ) -> Value:
        """A pointer to the first element, or to the one `offset` elements later."""
    def view(self, *shape: Index | DType) -> _AnyBuffer:
        """The same memory in another shape, or as another dtype."""
    def vload(self, indices: Index | Sequence[Index], dtype: DType = ..., predicate: Scalar = ...) -> Value:
        """Load at `indices`; a vector `dtype` takes that many neighbours."""
    def vstore(self, begin: Index | Sequence[Index], value: Scalar, predicate: Scalar = ...) -> None:
        """Store a vector's lanes from `begin` on."""
    def _element(self) -> _D: ...
    def __array__(self) -> np.ndarray[Any, Any]: ...
    @overload  # only a buffer of unknown rank matches this, and its items may be numbers or rows
    def __iter__(self: Buffer[Any, *Of7[None]]) -> Iterator[Value]: ...
    @overload
    def __iter__(self: Buffer[_E, Any]) -> Iterator[_E]: ...
    @overload
    def __iter__(self: Buffer[_E, Any, *_S]) -> Iterator[Buffer[_E, *_S]]: ...
    __reversed__ = __iter__
    __setitem__: _StoreByDType
    @overload
    def __getitem__(self: Buffer[Any, *Of7[None]], key: Index, /) -> Value: ...
    @overload
    def __getitem__(self: Buffer[_E], key: tuple[()], /) -> _E: ...
    @overload
    def __getitem__(self: Buffer[_E, Any], key: _At1, /) -> _E: ...
    @overload
    def __getitem__(self: Buffer[_E, *Of2[Any]], key: Of2[Index], /) -> _E: ...
    @overload
    def __getitem__(self: Buffer[_E, *Of3[Any]], key: Of3[Index], /) -> _E: ...
    @overload
    def __getitem__(self: Buffer[_E, *Of4[Any]], key: Of4[Index], /) -> _E: ...
    @overload
    def __getitem__(self: Buffer[_E, *Of5[Any]], key: Of5[Index], /) -> _E: ...
    @overload
    def __getitem__(self: Buffer[_E, *Of6[Any]], key: Of6[Index], /) -> _E: ...
    @overload
    def __getitem__(self: Buffer[_E, *Of7[Any], *More], key: _At7, /) -> _E: ...
    @overload
    def __getitem__(self: Buffer[_E, Any, *_S], key: _At1, /) -> Buffer[_E, *_S]: ...
    @overload
    def __getitem__(self: Buffer[_E, Any, Any, *_S], key: Of2[Index], /) -> Buffer[_E, *_S]: ...
    @overload
    def __getitem__(self: Buffer[_E, Any, Any, Any, *_S], key: Of3[Index], /) -> Buffer[_E, *_S]: ...
    @overload
    def __getitem__(self, key: _Sliced, /) -> Value: ...

class _Declaration(Protocol):
    @overload
    def __call__(
        self, shape: Of1[_Size], dtype: _Given[_G] = ..., data: object = None, **layout: Unpack[_Allocation]
    ) -> Buffer[_G, Any]: ...
    @overload
    def __call__(
        self, shape: Of2[_Size], dtype: _Given[_G] = ..., data: object = None, **layout: Unpack[_Allocation]
    ) -> Buffer[_G, Any, Any]: ...
    @overload
    def __call__(
        self, shape: Of3[_Size], dtype: _Given[_G] = ..., data: object = None, **layout: Unpack[_Allocation]
    ) -> Buffer[_G, Any, Any, Any]: ...
    @overload
    def __call__(
        self, shape: Of4[_Size], dtype: _Given[_G] = ..., data: object = None, **layout: Unpack[_Allocation]
    ) -> Buffer[_G, Any, Any, Any, Any]: ...
    @overload
    def __call__(
        self, shape: _Extents, dtype: _Given[_G] = ..., data: object = None, **layout: Unpack[_Allocation]
    ) -> Buffer[_G, *More]: ...

alloc_buffer: _Declaration
"""New memory, for the rest of the enclosing body. Its content is unset unless `values` gives it."""
decl_buffer: _Declaration
"""A view of the memory at `data`, or with no `data` new memory."""

@overload
def match_buffer(
    param: object, shape: Of1[_Size], dtype: _Given[_G] = ..., data: object = None, **layout: Unpack[_Layout]
) -> Buffer[_G, Any]:
    """Give a `T.handle` parameter its shape, or view a region of another buffer."""

@overload
def match_buffer(
    param: object, shape: Of2[_Size], dtype: _Given[_G] = ..., data: object = None, **layout: Unpack[_Layout]
) -> Buffer[_G, Any, Any]: ...
@overload
def match_buffer(
    param: object, shape: Of3[_Size], dtype: _Given[_G] = ..., data: object = None, **layout: Unpack[_Layout]
) -> Buffer[_G, Any, Any, Any]: ...
@overload
def match_buffer(
    param: object, shape: Of4[_Size], dtype: _Given[_G] = ..., data: object = None, **layout: Unpack[_Layout]
) -> Buffer[_G, Any, Any, Any, Any]: ...
@overload
def match_buffer(
    param: object,
    shape: _Extents | None = None,
    dtype: _Given[_G] = ...,
    data: object = None,
    **layout: Unpack[_Layout],
) -> Buffer[_G, *More]: ...
def alloc_local(shape: _Extents, dtype: DType = "float32", **options: Unpack[_Allocation]) -> _AnyBuffer:
    """New memory that is private to a thread."""

def alloc_shared(shape: _Extents, dtype: DType = "float32", **options: Unpack[_Allocation]) -> _AnyBuffer:
    """New memory that the threads of a GPU block share."""

def allocate(
    extents: _Extents, dtype: DType, scope: str = "global", condition: bool = True, annotations: _Attrs = None
) -> Value:
    """New memory as a pointer, which `T.decl_buffer` or `T.Buffer` takes as `data`."""

def allocate_const(
    data: Sequence[Scalar], dtype: DType, extents: _Extents, annotations: _Attrs = None
) -> Value:
    """Like `allocate`, filled with constants."""

def local_scalar(dtype: DType = "float32") -> Value:
    """A mutable local. In a script it is read and assigned by name, and in a builder as `x[()]`."""

def BufferLoad(buffer: _AnyBuffer, indices: Sequence[Index], predicate: Scalar | None = None) -> Value:
    """`buffer[indices]`. Lanes where `predicate` fails read as 0."""

def buffer_store(
    buffer: _AnyBuffer, value: Scalar, indices: Sequence[Index | slice], predicate: Scalar | None = None
) -> None:
    """`buffer[indices] = value`."""

def masked_load(dtype: DType, buffer: _AnyBuffer, *indices_and_mask: Index) -> Value:
    """Load a vector. Lanes where the mask, the last argument, fails read as 0."""

def masked_store(buffer: _AnyBuffer, value: Scalar, *indices_and_mask: Index) -> None:
    """Store the lanes of a vector where the mask, the last argument, holds."""

def preflattened_buffer(postflattened: _AnyBuffer, *layout: object, **options: object) -> None:
    """Does nothing. It recorded a parameter's shape before flattening."""

def prefetch(buffer: _AnyBuffer, bounds: Sequence[object]) -> None:
    """Does nothing. It was a hint to load a region into the cache."""

def alloc_scalar(dtype: DType = "float32", scope: str = "local") -> Value:
    """A mutable local, which is always private to a thread."""
