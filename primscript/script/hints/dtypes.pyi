"""The dtypes. `float32`, `int32` and `bool` are Python's own, so that `acc: T.float32 = 0.0` passes."""

import builtins
from typing import Protocol, TypeAlias

from primscript.script.hints.scalars import DimType, Float, Float32, Integer

_AnyFloat: TypeAlias = Float32 | Float
_Int: TypeAlias = int | int64

float32 = float
"""A float of 32 bits. Call it for a constant, a conversion or a new variable."""
int32 = int
"""A signed integer of 32 bits. Call it for a constant, a conversion or a new variable."""
bool = builtins.bool
"""True or false. Call it for a constant, a conversion or a new variable."""

class float16(Float):
    """A float of 16 bits. Call it for a constant, a conversion or a new variable."""
    def _fits(self, wider: Float32 | float64, /) -> None: ...

class bfloat16(Float):
    """A float of 16 bits with float32's range. Call it for a constant, a conversion or a new variable."""
    def _fits(self, wider: Float32 | float64, /) -> None: ...

class float64(Float):
    """A float of 64 bits. Call it for a constant, a conversion or a new variable."""

class int8(Integer):
    """A signed integer of 8 bits. Call it for a constant, a conversion or a new variable."""
    def _fits(self, wider: int16 | _Int | _AnyFloat, /) -> None: ...

class int16(Integer):
    """A signed integer of 16 bits. Call it for a constant, a conversion or a new variable."""
    def _fits(self, wider: _Int | _AnyFloat, /) -> None: ...

class int64(Integer):
    """A signed integer of 64 bits. Call it for a constant, a conversion or a new variable."""
    def _fits(self, wider: _AnyFloat, /) -> None: ...

class uint8(Integer):
    """An unsigned integer of 8 bits. Call it for a constant, a conversion or a new variable."""
    def _fits(self, wider: uint16 | uint32 | uint64 | int16 | _Int | _AnyFloat, /) -> None: ...

class uint16(Integer):
    """An unsigned integer of 16 bits. Call it for a constant, a conversion or a new variable."""
    def _fits(self, wider: uint32 | uint64 | _Int | _AnyFloat, /) -> None: ...

class uint32(Integer):
    """An unsigned integer of 32 bits. Call it for a constant, a conversion or a new variable."""
    def _fits(self, wider: uint64 | int64 | _AnyFloat, /) -> None: ...

class uint64(Integer):
    """An unsigned integer of 64 bits. Call it for a constant, a conversion or a new variable."""
    def _fits(self, wider: _AnyFloat, /) -> None: ...

class handle(Protocol):
    """A pointer. `T.match_buffer` gives a parameter of this type its shape."""

class void:
    """What a call that gives no value gives."""

class Dim(metaclass=DimType):
    """Subclass this to name a size that each call supplies: `class M(T.Dim): ...`."""
