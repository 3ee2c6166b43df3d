"""Operators that several types have, and tuples by length for signatures that are overloaded by it."""

from typing import Any, Generic, TypeAlias, TypeVar

_E = TypeVar("_E")
_In = TypeVar("_In", contravariant=True)
_Out = TypeVar("_Out", covariant=True)
More: TypeAlias = tuple[Any, ...]
Of1: TypeAlias = tuple[_E]
Of2: TypeAlias = tuple[_E, _E]
Of3: TypeAlias = tuple[_E, _E, _E]
Of4: TypeAlias = tuple[_E, _E, _E, _E]
Of5: TypeAlias = tuple[_E, _E, _E, _E, _E]
Of6: TypeAlias = tuple[_E, _E, _E, _E, _E, _E]
Of7: TypeAlias = tuple[_E, _E, _E, _E, _E, _E, _E]
Of8: TypeAlias = tuple[_E, _E, _E, _E, _E, _E, _E, _E]

class Ordered(Generic[_In, _Out]):
    def __eq__(self, other: object, /) -> bool: ...
    def __lt__(self, other: _In, /) -> _Out: ...
    __le__ = __lt__
    __gt__ = __lt__
    __ge__ = __lt__

class Arithmetic(Generic[_In, _Out]):
    def __neg__(self) -> _Out: ...
    __abs__ = __neg__
    __invert__ = __neg__
    def __add__(self, other: _In, /) -> _Out: ...
    __radd__ = __add__
    __sub__ = __add__
    __rsub__ = __add__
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
    __and__ = __add__
    __rand__ = __add__
    __or__ = __add__
    __ror__ = __add__
    __xor__ = __add__
    __rxor__ = __add__
    __lshift__ = __add__
    __rlshift__ = __add__
    __rshift__ = __add__
    __rrshift__ = __add__
