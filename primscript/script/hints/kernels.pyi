"""Kernels, as their callers see them."""

# mypy: disable-error-code="overload-overlap, overload-cannot-match, override, misc"
from collections.abc import Callable
from typing import Any, Concatenate, Generic, Never, Protocol, TypeAlias, overload

import numpy as np
from typing_extensions import TypeVar

from primscript.backend.runtime.tensor import Tensor
from primscript.ir.core.module import PrimFunc
from primscript.script.hints.buffers import Buffer
from primscript.script.hints.scalars import Number
from primscript.script.hints.shared import More, Of1, Of2, Of3, Of4, Of5, Of6, Of7, Of8

_Function = TypeVar("_Function", covariant=True)
_R = TypeVar("_R")
_Number: TypeAlias = float | Number | np.generic | None
_N = TypeVar("_N", bound=_Number)
_Buffer: TypeAlias = Buffer[Any, *More]
_NumPy: TypeAlias = np.ndarray[Any, np.dtype[Any]]
# The type of a call's arrays. NumPy's is the default, so that a result has no argument's dtype or shape.
_A = TypeVar("_A", bound=_Torch | Tensor, default=_NumPy)
_Argument: TypeAlias = _A | _ArrayApi | _Number | _Buffer
# The scalars of a tuple keep their types, and its buffers become `Any`.
_X = TypeVar("_X", bound=_Number, default=Any)
_Y = TypeVar("_Y", bound=_Number, default=Any)
_Z = TypeVar("_Z", bound=_Number, default=Any)
_Pair: TypeAlias = tuple[_Buffer | _X, _Buffer | _Y]
_Triple: TypeAlias = tuple[_Buffer | _X, _Buffer | _Y, _Buffer | _Z]
# Kernels that give an `_R`, by how many positional parameters they have at least.
_Takes0: TypeAlias = Kernel[Callable[..., _R]]
_Takes1: TypeAlias = Kernel[Callable[Concatenate[Any, ...], _R]]
_Takes2: TypeAlias = Kernel[Callable[Concatenate[Any, Any, ...], _R]]
_Takes3: TypeAlias = Kernel[Callable[Concatenate[Any, Any, Any, ...], _R]]
_Takes4: TypeAlias = Kernel[Callable[Concatenate[Any, Any, Any, Any, ...], _R]]
_Takes5: TypeAlias = Kernel[Callable[Concatenate[Any, Any, Any, Any, Any, ...], _R]]
_Takes6: TypeAlias = Kernel[Callable[Concatenate[Any, Any, Any, Any, Any, Any, ...], _R]]
_Takes7: TypeAlias = Kernel[Callable[Concatenate[Any, Any, Any, Any, Any, Any, Any, ...], _R]]
_Takes8: TypeAlias = Kernel[Callable[Concatenate[Any, Any, Any, Any, Any, Any, Any, Any, ...], _R]]
_Takes9: TypeAlias = Kernel[Callable[Concatenate[Any, Any, Any, Any, Any, Any, Any, Any, Any, ...], _R]]

class _Torch(Protocol):
    def detach(self) -> object: ...

class _ArrayApi(Protocol):
    def __array_namespace__(self) -> object: ...

class _Result(_NumPy, _Buffer):
    """What a call with no array gives: a buffer inside a kernel, and a NumPy array outside."""

class Kernel(PrimFunc, Generic[_Function]):
    """A parsed kernel. Call it on arrays to compile and run it."""

    @overload  # mypy solves a result of a dtype variable as `Never`
    def __call__(self: _Takes0[Never], *args: object, **named: object) -> Any: ...
    @overload
    def __call__(self: _Takes0[_N], **named: object) -> _N: ...
    @overload
    def __call__(self: _Takes1[_N], *args: *Of1[object], **named: object) -> _N: ...
    @overload
    def __call__(self: _Takes2[_N], *args: *Of2[object], **named: object) -> _N: ...
    @overload
    def __call__(self: _Takes3[_N], *args: *Of3[object], **named: object) -> _N: ...
    @overload
    def __call__(self: _Takes4[_N], *args: *Of4[object], **named: object) -> _N: ...
    @overload
    def __call__(self: _Takes5[_N], *args: *Of5[object], **named: object) -> _N: ...
    @overload
    def __call__(self: _Takes6[_N], *args: *Of6[object], **named: object) -> _N: ...
    @overload
    def __call__(self: _Takes7[_N], *args: *Of7[object], **named: object) -> _N: ...
    @overload
    def __call__(self: _Takes8[_N], *args: *Of8[object], **named: object) -> _N: ...
    @overload
    def __call__(self: _Takes9[_N], *args: object, **named: object) -> _N: ...
    @overload
    def __call__(self: _Takes0[_Buffer], *args: _Number | _Buffer, **named: _Number | _Buffer) -> _Result: ...
    @overload
    def __call__(self: _Takes0[_Buffer], **named: _Argument[_A]) -> _A: ...
    @overload
    def __call__(self: _Takes1[_Buffer], *args: *Of1[_Argument[_A]], **named: _Argument[_A]) -> _A: ...
    @overload
    def __call__(self: _Takes2[_Buffer], *args: *Of2[_Argument[_A]], **named: _Argument[_A]) -> _A: ...
    @overload
    def __call__(self: _Takes3[_Buffer], *args: *Of3[_Argument[_A]], **named: _Argument[_A]) -> _A: ...
    @overload
    def __call__(self: _Takes4[_Buffer], *args: *Of4[_Argument[_A]], **named: _Argument[_A]) -> _A: ...
    @overload
    def __call__(self: _Takes5[_Buffer], *args: *Of5[_Argument[_A]], **named: _Argument[_A]) -> _A: ...
    @overload
    def __call__(self: _Takes6[_Buffer], *args: *Of6[_Argument[_A]], **named: _Argument[_A]) -> _A: ...
    @overload
    def __call__(self: _Takes7[_Buffer], *args: *Of7[_Argument[_A]], **named: _Argument[_A]) -> _A: ...
    @overload
    def __call__(self: _Takes8[_Buffer], *args: *Of8[_Argument[_A]], **named: _Argument[_A]) -> _A: ...
    @overload
    def __call__(self: _Takes9[_Buffer], *args: _Argument[_A], **named: _Argument[_A]) -> _A: ...
    @overload
    def __call__(
        self: _Takes0[_Pair[_X, _Y]], *args: object, **named: object
    ) -> tuple[_X | Any, _Y | Any]: ...
    @overload
    def __call__(
        self: _Takes0[_Triple[_X, _Y, _Z]], *args: object, **named: object
    ) -> tuple[_X | Any, _Y | Any, _Z | Any]: ...
    @overload
    def __call__(self: _Takes0[Of4[object]], *args: object, **named: object) -> Of4[Any]: ...
    @overload
    def __call__(self: _Takes0[More], *args: object, **named: object) -> More: ...
