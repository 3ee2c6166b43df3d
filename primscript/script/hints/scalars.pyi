"""What numbers can do, and the aliases that the other stubs share."""

# mypy: disable-error-code="overload-overlap, overload-cannot-match, override, misc"
from collections.abc import Iterator
from typing import Any, Protocol, Self, SupportsFloat, SupportsIndex, TypeAlias, TypeVar, overload

import numpy as np

from primscript.script.hints.dtypes import bfloat16, float16, float64, int8, int16, int64, uint8, uint16
from primscript.script.hints.shared import Arithmetic, Ordered

_F = TypeVar("_F", bound=Float)
_In = TypeVar("_In", contravariant=True)
Index: TypeAlias = SupportsIndex
Scalar: TypeAlias = SupportsFloat | SupportsIndex
# A dtype that checkers cannot follow.
Named: TypeAlias = str | TypeVar | type[np.generic] | np.dtype[Any] | _TorchDType
DType: TypeAlias = Named | type

class _TorchDType(Protocol):
    def to_real(self) -> object: ...

class FitsIn(Protocol[_In]):
    """A value that can be stored as an `_In` with no cast."""
    def _fits(self, wider: _In, /) -> None: ...

class Float32(Protocol):
    """`float` without `int`, which checkers would let pass for it."""
    def hex(self) -> str: ...

class Number(Ordered[Scalar, bool]):
    def __new__(cls, expr: Scalar | str = ..., /, *, is_size_var: bool = False) -> Self: ...
    def __float__(self) -> float: ...
    def __int__(self) -> int: ...
    def __neg__(self) -> Self: ...
    def __pos__(self) -> Self: ...
    def __abs__(self) -> Self: ...
    def astype(self, dtype: DType) -> Value:
        """The value converted to `dtype`."""

class Float(Number):
    @overload
    def __add__(self, other: Self | float | Index, /) -> Self: ...
    @overload
    def __add__(self: float64, other: Float, /) -> float64: ...
    @overload
    def __add__(self, other: float64, /) -> float64: ...
    @overload
    def __add__(self, other: Float, /) -> float: ...
    @overload
    def __radd__(self: float64, other: float, /) -> _WideSum: ...
    @overload
    def __radd__(self, other: float, /) -> _FloatSum: ...
    __sub__ = __add__
    __rsub__ = __radd__
    __mul__ = __add__
    __rmul__ = __add__
    __truediv__ = __add__
    __rtruediv__ = __add__
    __floordiv__ = __add__
    __rfloordiv__ = __add__
    __mod__ = __add__
    __rmod__ = __add__
    __pow__ = __add__
    __rpow__ = __add__

class Integer(Number):
    def __index__(self) -> int: ...
    def __invert__(self) -> Self: ...
    @overload
    def __add__(self, other: Self | int | DimType, /) -> Self: ...
    @overload
    def __add__(self, other: _F, /) -> _F: ...
    @overload
    def __add__(self: int64, other: Integer, /) -> int64: ...
    @overload
    def __add__(self, other: int64, /) -> int64: ...
    @overload
    def __add__(self, other: Integer, /) -> int: ...
    @overload
    def __add__(self, other: Float32, /) -> float: ...
    @overload
    def __radd__(self: int8 | int16 | uint8 | uint16, other: int, /) -> _IntSum: ...
    @overload
    def __radd__(self, other: int, /) -> Self: ...
    @overload
    def __radd__(self, other: Float32, /) -> float: ...
    __sub__ = __add__
    __rsub__ = __radd__
    __mul__ = __add__
    __rmul__ = __add__
    __floordiv__ = __add__
    __rfloordiv__ = __add__
    __mod__ = __add__
    __rmod__ = __add__
    __pow__ = __add__
    def __truediv__(self, other: Float32, /) -> float: ...
    def __rtruediv__(self, other: float, /) -> float: ...
    def __and__(self, other: Index, /) -> Self: ...
    __rand__ = __and__
    __or__ = __and__
    __ror__ = __and__
    __xor__ = __and__
    __rxor__ = __and__
    __lshift__ = __and__
    __rlshift__ = __and__
    __rshift__ = __and__
    __rrshift__ = __and__

class Value(Arithmetic[Scalar, Value], Ordered[Scalar, Value], Any):
    """A scalar, vector, pointer or view whose type only the parser knows. It passes for any of them."""

    shape: tuple[int, ...]
    ndim: int
    def __new__(cls, expr: Scalar | str = ..., /) -> Self: ...
    def __index__(self) -> int: ...
    def __float__(self) -> float: ...
    def __iadd__(self, other: object, /) -> Value: ...
    __isub__ = __iadd__
    __imul__ = __iadd__
    __itruediv__ = __iadd__
    def __getitem__(self, key: object, /) -> Value: ...
    def __iter__(self) -> Iterator[Value]: ...

# In `x + y`, x may be a literal or an accumulator. Checkers cannot tell, so the sum passes for both types.
class _FloatSum(float16, bfloat16, float): ...
class _WideSum(float64, float): ...
class _IntSum(int8, int16, uint8, uint16, int): ...

# An int too, so that `min(i, M)` is one.
class DimType(Arithmetic[Index, int], Ordered[Scalar, bool], type, int):
    def _fits(cls, wider: int | int64 | Float32 | Float, /) -> None: ...
