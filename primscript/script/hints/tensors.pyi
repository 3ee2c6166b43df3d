"""The types of a graph's values."""

# mypy: disable-error-code="overload-overlap, overload-cannot-match, override, assignment, misc"
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Self, TypeAlias, TypeVar, TypeVarTuple, overload

from primscript.script.hints.scalars import DType, Index, Scalar
from primscript.script.hints.shared import Arithmetic, Ordered

_D = TypeVar("_D")
_E = TypeVar("_E")
_K = TypeVar("_K")
_N = TypeVar("_N")
_Shape = TypeVarTuple("_Shape")
_S = TypeVarTuple("_S")
Of: TypeAlias = Tensor[_E, *tuple[Any, ...]]
Array: TypeAlias = Of[Any]
Extents: TypeAlias = Sequence[Index | str] | Shape

class Tensor(
    Arithmetic[Scalar, Tensor[_D, *_Shape]], Ordered[Of[_D] | Scalar, Of[bool]], Generic[_D, *_Shape]
):
    """A tensor: `R.Tensor((n, 4), "float32")`, or for type checkers `R.Tensor[T.float32, N, L[4]]`."""

    def __new__(
        cls,
        shape: Extents | str | None = None,
        dtype: DType | None = None,
        vdevice: object = None,
        ndim: int = -1,
    ) -> Array: ...
    @overload
    def __add__(self, other: Tensor[_D, *_Shape] | Scalar, /) -> Tensor[_D, *_Shape]: ...
    @overload
    def __add__(self: Tensor[_E, *_S, _N], other: Tensor[_E, _N], /) -> Tensor[_E, *_S, _N]: ...
    @overload
    def __add__(self, other: Of[_D], /) -> Of[_D]: ...
    __sub__ = __add__
    __mul__ = __add__
    __truediv__ = __add__
    __floordiv__ = __add__
    __mod__ = __add__
    __pow__ = __add__
    __and__ = __add__
    __or__ = __add__
    __xor__ = __add__
    @overload
    def __matmul__(self: Tensor[_E, *_S, _K], other: Tensor[_E, _K, _N], /) -> Tensor[_E, *_S, _N]: ...
    @overload
    def __matmul__(self: Tensor[_E, *_S, _K], other: Stack[_E, _K], /) -> Of[_E]: ...
    @overload
    def astype(self, dtype: type[_E]) -> Tensor[_E, *_Shape]:
        """Each element converted to `dtype`."""

    @overload
    def astype(self, dtype: str) -> Tensor[Any, *_Shape]: ...

# What else can stand to the right of a matrix product over `_K`: a vector, or a stack of matrices.
Stack: TypeAlias = Tensor[_E, _K] | Tensor[_E, *tuple[Any, ...], Any, _K, Any]

class Object(Array, Any):
    """Any value at all. It passes for any type, since only the parser knows what it is."""

    def __new__(cls) -> Self: ...
    def __getitem__(self, index: int, /) -> Any: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __call__(self, *args: object) -> Object: ...

class Shape:
    """A shape: `R.Shape([n, 4])`, or `R.Shape(ndim=2)`."""

    def __init__(self, values: Extents | None = None, ndim: int = -1) -> None: ...
