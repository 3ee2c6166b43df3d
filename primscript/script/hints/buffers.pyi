"""Buffers. Indexing is overloaded for each rank, since a type cannot be computed from a shape."""

# mypy: disable-error-code="overload-overlap"
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVarTuple, Unpack, overload

from typing_extensions import TypeVar

from primscript.script.hints.scalars import DType, FitsIn, Index, Scalar, Value, float64, int64

_D = TypeVar("_D")
_E = TypeVar("_E")
_Shape = TypeVarTuple("_Shape")
_Given = TypeVar("_Given", default=Any)  # checkers cannot read a dtype from a string
_Extent: TypeAlias = Index | str
_Extents: TypeAlias = Index | str | Sequence[Index | str]
_AnyBuffer: TypeAlias = Buffer[Any, *tuple[Any, ...]]
_Part: TypeAlias = Index | slice
# Checkers cannot tell other literals from the int32 and float32 values that must not be narrowed.
_Stored: TypeAlias = _E | FitsIn[_E] | Literal[-1, 0, 1]
_Rank1: TypeAlias = Buffer[_E, Any]
_At1: TypeAlias = _E | tuple[_E]
_Rank2: TypeAlias = Buffer[_E, Any, Any]
_At2: TypeAlias = tuple[_E, _E]
_Rank3: TypeAlias = Buffer[_E, Any, Any, Any]
_At3: TypeAlias = tuple[_E, _E, _E]
_Rank4: TypeAlias = Buffer[_E, Any, Any, Any, Any]
_At4: TypeAlias = tuple[_E, _E, _E, _E]
_Rank5: TypeAlias = Buffer[_E, Any, Any, Any, Any, Any]
_At5: TypeAlias = tuple[_E, _E, _E, _E, _E]
_Rank6: TypeAlias = Buffer[_E, Any, Any, Any, Any, Any, Any]
_At6: TypeAlias = tuple[_E, _E, _E, _E, _E, _E]
_Rank7: TypeAlias = Buffer[_E, Any, Any, Any, Any, Any, Any, Any, *tuple[Any, ...]]
_At7: TypeAlias = tuple[_E, _E, _E, _E, _E, _E, _E, *tuple[_E, ...]]

class _Layout(TypedDict, total=False):
    strides: Sequence[Index | str]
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

class Buffer(Generic[_D, *_Shape]):
    """An array: `T.Buffer[T.float32, M, Literal[128]]`, or in the classic spelling `T.Buffer((m, 128))`."""

    def __new__(
        cls, shape: _Extents, dtype: DType = "float32", data: object = None, **layout: Unpack[_Layout]
    ) -> _AnyBuffer: ...
    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each dimension."""
    @property
    def strides(self) -> tuple[int, ...]:
        """The strides that the buffer was declared with, in elements."""
    @property
    def elem_offset(self) -> int:
        """How many elements after `data` the buffer starts."""
    @property
    def dtype(self) -> type[_D]:
        """The type of an element."""
    @property
    def data(self) -> Value:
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
    @overload
    def __getitem__(self: Buffer[_E], key: tuple[()], /) -> _E: ...
    @overload
    def __getitem__(self: _Rank1[_E], key: _At1[Index], /) -> _E: ...
    @overload
    def __getitem__(self: _Rank2[_E], key: _At2[Index], /) -> _E: ...
    @overload
    def __getitem__(self: _Rank3[_E], key: _At3[Index], /) -> _E: ...
    @overload
    def __getitem__(self: _Rank4[_E], key: _At4[Index], /) -> _E: ...
    @overload
    def __getitem__(self: _Rank5[_E], key: _At5[Index], /) -> _E: ...
    @overload
    def __getitem__(self: _Rank6[_E], key: _At6[Index], /) -> _E: ...
    @overload
    def __getitem__(self: _Rank7[_E], key: _At7[Index], /) -> _E: ...
    @overload
    def __getitem__(self: _Rank1[Any], key: _At1[_Part], /) -> Value: ...
    @overload
    def __getitem__(self: _Rank2[Any], key: _At2[_Part], /) -> Value: ...
    @overload
    def __getitem__(self: _Rank3[Any], key: _At3[_Part], /) -> Value: ...
    @overload
    def __getitem__(self: _Rank4[Any], key: _At4[_Part], /) -> Value: ...
    @overload
    def __getitem__(self: _Rank5[Any], key: _At5[_Part], /) -> Value: ...
    @overload
    def __getitem__(self: _Rank6[Any], key: _At6[_Part], /) -> Value: ...
    @overload
    def __getitem__(self: _Rank7[Any], key: _At7[_Part], /) -> Value: ...
    @overload
    def __setitem__(self: Buffer[_D], key: tuple[()], value: _Stored[_D], /) -> None: ...
    @overload
    def __setitem__(self: Buffer[float64], key: tuple[()], value: float, /) -> None: ...
    @overload
    def __setitem__(self: Buffer[int64], key: tuple[()], value: int, /) -> None: ...
    @overload
    def __setitem__(self: _Rank1[_D], key: _At1[_Part], value: _Stored[_D], /) -> None: ...
    @overload
    def __setitem__(self: _Rank1[float64], key: _At1[_Part], value: float, /) -> None: ...
    @overload
    def __setitem__(self: _Rank1[int64], key: _At1[_Part], value: int, /) -> None: ...
    @overload
    def __setitem__(self: _Rank2[_D], key: _At2[_Part], value: _Stored[_D], /) -> None: ...
    @overload
    def __setitem__(self: _Rank2[float64], key: _At2[_Part], value: float, /) -> None: ...
    @overload
    def __setitem__(self: _Rank2[int64], key: _At2[_Part], value: int, /) -> None: ...
    @overload
    def __setitem__(self: _Rank3[_D], key: _At3[_Part], value: _Stored[_D], /) -> None: ...
    @overload
    def __setitem__(self: _Rank3[float64], key: _At3[_Part], value: float, /) -> None: ...
    @overload
    def __setitem__(self: _Rank3[int64], key: _At3[_Part], value: int, /) -> None: ...
    @overload
    def __setitem__(self: _Rank4[_D], key: _At4[_Part], value: _Stored[_D], /) -> None: ...
    @overload
    def __setitem__(self: _Rank4[float64], key: _At4[_Part], value: float, /) -> None: ...
    @overload
    def __setitem__(self: _Rank4[int64], key: _At4[_Part], value: int, /) -> None: ...
    @overload
    def __setitem__(self: _Rank5[_D], key: _At5[_Part], value: _Stored[_D], /) -> None: ...
    @overload
    def __setitem__(self: _Rank5[float64], key: _At5[_Part], value: float, /) -> None: ...
    @overload
    def __setitem__(self: _Rank5[int64], key: _At5[_Part], value: int, /) -> None: ...
    @overload
    def __setitem__(self: _Rank6[_D], key: _At6[_Part], value: _Stored[_D], /) -> None: ...
    @overload
    def __setitem__(self: _Rank6[float64], key: _At6[_Part], value: float, /) -> None: ...
    @overload
    def __setitem__(self: _Rank6[int64], key: _At6[_Part], value: int, /) -> None: ...
    @overload
    def __setitem__(self: _Rank7[_D], key: _At7[_Part], value: _Stored[_D], /) -> None: ...
    @overload
    def __setitem__(self: _Rank7[float64], key: _At7[_Part], value: float, /) -> None: ...
    @overload
    def __setitem__(self: _Rank7[int64], key: _At7[_Part], value: int, /) -> None: ...

@overload
def alloc_buffer(
    shape: tuple[_Extent], dtype: type[_Given] | str = ..., data: object = None, **layout: Unpack[_Allocation]
) -> _Rank1[_Given]:
    """New memory, for the rest of the enclosing body. Its content is unset unless `values` gives it."""

@overload
def alloc_buffer(
    shape: _At2[_Extent], dtype: type[_Given] | str = ..., data: object = None, **layout: Unpack[_Allocation]
) -> _Rank2[_Given]: ...
@overload
def alloc_buffer(
    shape: _At3[_Extent], dtype: type[_Given] | str = ..., data: object = None, **layout: Unpack[_Allocation]
) -> _Rank3[_Given]: ...
@overload
def alloc_buffer(
    shape: _At4[_Extent], dtype: type[_Given] | str = ..., data: object = None, **layout: Unpack[_Allocation]
) -> _Rank4[_Given]: ...
@overload
def alloc_buffer(
    shape: _Extents, dtype: type[_Given] | str = ..., data: object = None, **layout: Unpack[_Allocation]
) -> Buffer[_Given, *tuple[Any, ...]]: ...
@overload
def decl_buffer(
    shape: tuple[_Extent], dtype: type[_Given] | str = ..., data: object = None, **layout: Unpack[_Layout]
) -> _Rank1[_Given]:
    """A view of the memory at `data`, or with no `data` new memory."""

@overload
def decl_buffer(
    shape: _At2[_Extent], dtype: type[_Given] | str = ..., data: object = None, **layout: Unpack[_Layout]
) -> _Rank2[_Given]: ...
@overload
def decl_buffer(
    shape: _At3[_Extent], dtype: type[_Given] | str = ..., data: object = None, **layout: Unpack[_Layout]
) -> _Rank3[_Given]: ...
@overload
def decl_buffer(
    shape: _At4[_Extent], dtype: type[_Given] | str = ..., data: object = None, **layout: Unpack[_Layout]
) -> _Rank4[_Given]: ...
@overload
def decl_buffer(
    shape: _Extents, dtype: type[_Given] | str = ..., data: object = None, **layout: Unpack[_Layout]
) -> Buffer[_Given, *tuple[Any, ...]]: ...
@overload
def match_buffer(
    param: object,
    shape: tuple[_Extent],
    dtype: type[_Given] | str = ...,
    data: object = None,
    **layout: Unpack[_Layout],
) -> _Rank1[_Given]:
    """Give a `T.handle` parameter its shape, or view a region of another buffer."""

@overload
def match_buffer(
    param: object,
    shape: _At2[_Extent],
    dtype: type[_Given] | str = ...,
    data: object = None,
    **layout: Unpack[_Layout],
) -> _Rank2[_Given]: ...
@overload
def match_buffer(
    param: object,
    shape: _At3[_Extent],
    dtype: type[_Given] | str = ...,
    data: object = None,
    **layout: Unpack[_Layout],
) -> _Rank3[_Given]: ...
@overload
def match_buffer(
    param: object,
    shape: _At4[_Extent],
    dtype: type[_Given] | str = ...,
    data: object = None,
    **layout: Unpack[_Layout],
) -> _Rank4[_Given]: ...
@overload
def match_buffer(
    param: object,
    shape: _Extents | None = None,
    dtype: type[_Given] | str = ...,
    data: object = None,
    **layout: Unpack[_Layout],
) -> Buffer[_Given, *tuple[Any, ...]]: ...
def alloc_local(shape: _Extents, dtype: DType = "float32", **options: Unpack[_Allocation]) -> _AnyBuffer:
    """New memory that is private to a thread."""

def alloc_shared(shape: _Extents, dtype: DType = "float32", **options: Unpack[_Allocation]) -> _AnyBuffer:
    """New memory that the threads of a GPU block share."""

def allocate(
    extents: _Extents,
    dtype: DType,
    scope: str = "global",
    condition: bool = True,
    annotations: Mapping[str, object] | None = None,
) -> Value:
    """New memory as a pointer, which `T.decl_buffer` or `T.Buffer` takes as `data`."""

def allocate_const(
    data: Sequence[Scalar], dtype: DType, extents: _Extents, annotations: Mapping[str, object] | None = None
) -> Value:
    """Like `allocate`, filled with constants."""

def local_scalar(dtype: DType = "float32") -> Value:
    """A mutable local. In a script it is read and assigned by name, and in a builder as `x[()]`."""

def BufferLoad(buffer: _AnyBuffer, indices: Sequence[Index], predicate: Scalar | None = None) -> Value:
    """`buffer[indices]`. Lanes where `predicate` fails read as 0."""

def buffer_store(
    buffer: _AnyBuffer, value: Scalar, indices: Sequence[_Part], predicate: Scalar | None = None
) -> None:
    """`buffer[indices] = value`."""

def masked_load(dtype: DType, buffer: _AnyBuffer, *indices_and_mask: Index) -> Value:
    """Load a vector. Lanes where the mask, the last argument, fails read as 0."""

def masked_store(buffer: _AnyBuffer, value: Scalar, *indices_and_mask: Index) -> None:
    """Store the lanes of a vector where the mask, the last argument, holds."""

def preflattened_buffer(postflattened: _AnyBuffer, *layout: object, **options: object) -> None:
    """Does nothing. It recorded a parameter's shape before flattening."""

def realize(buffer_slice: object, storage_scope: str = "", condition: bool = True) -> None:
    """Give memory to a buffer that `T.Buffer(...)` only described. A parameter has it already."""

def prefetch(buffer: _AnyBuffer, bounds: Sequence[object]) -> None:
    """Does nothing. It was a hint to load a region into the cache."""

def alloc_scalar(dtype: DType = "float32", scope: str = "local") -> Value:
    """A mutable local, which is always private to a thread."""
