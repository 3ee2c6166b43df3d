"""The types that parameters and locals are annotated with."""

from __future__ import annotations

import re
import typing
from collections.abc import Iterator
from typing import Any

import numpy as np

from primscript.ir.core import E, ops, replace
from primscript.ir.core.dtype import HANDLE, INT64, SCALARS, DType, dtype_of
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.operators import Operand
from primscript.ir.core.tracing import default_float, user_frame
from primscript.script.ir_builder.tir import spellings
from primscript.script.ir_builder.tir.buffers import decl_buffer, describe
from primscript.script.ir_builder.tir.function import open_function


class ScalarType:
    """`T.float32` and its kin: a type, a constant, a conversion, or with no value a new variable."""

    def __init__(self, name: str) -> None:
        self.name = dtype_of(name)
        self.__doc__ = f"The type {name}. Call it for a constant, a conversion or a new variable."

    def __call__(self, expr: Any = None, storage_scope: str = "", *, is_size_var: bool = False) -> E.PrimExpr:
        if expr is None or self.name == HANDLE:
            return E.Var("", self.name)
        if isinstance(expr, str):
            try:
                expr = float(expr) if self.name.is_float else int(expr)
            except ValueError:
                raise ProgramError(f"{expr!r} is not a {self.name}") from None
        return ops.const(expr, self.name) if isinstance(expr, int | float) else ops.cast(expr, self.name)

    def __getitem__(self, pointee: object) -> ScalarType:
        """`T.Ptr[T.float32]`. Pointers are not typed."""
        if self.name != HANDLE:
            hint = "an array is a T.Buffer, or in the body a T.alloc_buffer"
            raise TypeMismatchError(f"{self} takes no brackets; {hint}")
        return self

    def __or__(self, other: None) -> Any:
        return typing.Optional[self] if other is None else NotImplemented  # noqa: UP045

    __iter__ = None  # or Python would iterate through `__getitem__`

    def __repr__(self) -> str:
        return f"T.{self.name}"


SCALAR_TYPES = {name: ScalarType(name) for name in SCALARS}


def unlisted_type(name: str) -> ScalarType | None:
    """`T.float32x4` and its kin. One that TVM has and we lack, such as `T.int4`, is refused as a dtype."""
    match = re.fullmatch(r"(\w+?)x\d+", name)
    is_vector = match and match[1] in SCALARS
    return ScalarType(name) if is_vector or re.fullmatch(r"float[468]_\w+|u?int[24](x\d+)?", name) else None


def names_dtype(value: object) -> bool:
    """Whether it is a type of elements: one of ours, of Python's, of NumPy's or of PyTorch's."""
    if isinstance(value, type):
        return value in (int, float, bool) or issubclass(value, np.generic)
    return isinstance(value, ScalarType | np.dtype) or repr(type(value)) == "<class 'torch.dtype'>"


def is_dtype_variable(value: Any) -> bool:
    return isinstance(value, typing.TypeVar) and any(map(names_dtype, value.__constraints__))


def chosen(annotation: Any) -> Any:
    """An annotation, with the dtypes that the variant being parsed gives its variables."""
    if is_dtype_variable(annotation):
        choices = [dtype_of(each) for each in annotation.__constraints__]
        return ScalarType(open_function().choose(annotation.__name__, choices))
    if typing.get_origin(annotation) is typing.Annotated and is_dtype_variable(annotation.__metadata__[0]):
        return replace(annotation.__origin__, dtype=chosen(annotation.__metadata__[0]).name)
    return annotation


def var(dtype: object, name: str = "") -> E.Var:
    """A new variable."""
    return E.Var(name, dtype_of(dtype))


class _DimMeta(type, Operand):  # type: ignore[misc]
    def as_expr(cls) -> E.PrimExpr:
        return ops.size_symbol(cls.__name__)

    # `typing` compares and hashes the classes in an annotation.
    __hash__ = type.__hash__

    def __eq__(cls, other: object) -> Any:
        return ops.eq(cls, other) if isinstance(other, int) and user_frame() else cls is other

    def __ne__(cls, other: object) -> Any:
        return ops.ne(cls, other) if isinstance(other, int) and user_frame() else cls is not other

    def __bool__(cls) -> bool:
        return True


class Dim(metaclass=_DimMeta):
    """Subclass this to name a size that each call supplies: `class M(T.Dim): ...`."""


def typed_extent(annotation: Any) -> Any:
    """The extent that `M`, `Literal[128]` or `Annotated[int, M * 2]` stands for. `int` is any."""
    if annotation is int or annotation is Any:
        return E.Var("size", INT64)
    arguments = typing.get_args(annotation)
    return arguments[-1] if arguments else annotation


class Buffer:
    """An array: `T.Buffer((4, n), "float32")`, or for type checkers `T.Buffer[T.float32, M, N]`."""

    def __new__(cls, shape: Any, dtype: Any = "float32", data: Any = None, *more: Any, **options: Any) -> Any:
        if is_dtype_variable(dtype):  # which the parser fills in
            return typing.Annotated[cls(shape, "float32", data, *more, **options), dtype]
        if data is not None:
            return decl_buffer(shape, dtype, data, *more, **options)
        return describe(shape, dtype, *more, **options)

    def __class_getitem__(cls, key: Any) -> Any:
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if names_dtype(first) or is_dtype_variable(first):
            return cls([typed_extent(extent) for extent in rest], first)
        if len(rest) == 1 and (isinstance(rest[0], str) or names_dtype(rest[0])):
            return cls(first, rest[0])
        return cls(key)


class Let:
    """`x: T.let[T.int32] = ...` declares a local that is never assigned again."""

    def __init__(self, dtype: DType | None = None) -> None:
        self.dtype = dtype

    def __getitem__(self, dtype: object) -> Let:
        return Let(annotated_dtype(dtype))

    __call__ = staticmethod(spellings.let)


let = Let()


def annotated_dtype(annotation: object) -> DType:
    """The dtype that a scalar's annotation names."""
    if isinstance(annotation, E.Var):
        return annotation.dtype
    if annotation is float:
        return default_float()
    if isinstance(annotation, str) or names_dtype(annotation):
        return dtype_of(annotation)
    raise TypeMismatchError(f"expected a type such as T.int32 or T.Buffer(...), but found {annotation!r}")


class MetaVar:
    """A value that an assignment names as it is, with no local in the kernel."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __iter__(self) -> Iterator[MetaVar]:
        return map(MetaVar, self.value)


def meta_var(value: Any) -> MetaVar:
    """Name a value as it is, with no local in the kernel. An expression is evaluated at each use."""
    return MetaVar(value)
