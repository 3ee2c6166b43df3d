"""Struct info: what is known of a graph value before the graph runs."""

from __future__ import annotations

import typing
from collections.abc import Iterable
from typing import Any

from primscript.ir.core import E, Node, find, ops
from primscript.ir.core.dtype import INT64, SCALARS, DType, dtype_of
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.node import data, node, set_field


class Dims(tuple[E.PrimExpr, ...]):
    """A shape. Every extent is an int64."""

    __slots__ = ()

    @property
    def values(self) -> Dims:
        return self


def scalar(value: Any) -> E.PrimExpr:
    """A number that sizes decide, from a literal, an expression, its text, or a graph value."""
    if arguments := typing.get_args(value):  # Literal[128], or Annotated[int, M * 2]
        value = arguments[-1]
    if isinstance(value, str):
        return scalar(ops.evaluate_extent(value))
    if (info := getattr(value, "struct_info", None)) is not None:
        if not isinstance(info, PrimStructInfo) or info.value is None:
            hint = 'name its value with R.match_cast(..., R.Prim(value="k"))'
            raise TypeMismatchError(f"expected a number that sizes decide, but found {info}; {hint}")
        known: E.PrimExpr = info.value
        return known
    wide = dtype_of("float64") if isinstance(value, float) else INT64
    return ops.as_expr(value, None if isinstance(value, bool) else wide)


def dim(value: Any) -> E.PrimExpr:
    extent = ops.index(value if isinstance(value, E.PrimExpr) else scalar(value))
    if extent.dtype != INT64 and (narrow := [var for var in find(extent, E.Var) if var.dtype != INT64]):
        raise TypeMismatchError(f"a graph's sizes are int64, but `{narrow[0].name}` is {narrow[0].dtype}")
    return ops.cast(extent, INT64)


def dims(values: Any) -> Dims:
    if isinstance(values, Dims):
        return values
    is_sequence = isinstance(values, Iterable) and not (isinstance(values, str) or typing.get_args(values))
    return Dims(map(dim, values if is_sequence else (values,)))


class StructInfo(Node):
    __slots__ = ()


@node
class ObjectStructInfo(StructInfo):
    """Any value at all."""


@node
class PrimStructInfo(StructInfo):
    """A number, perhaps with its value in terms of sizes."""

    dtype: Any = data(default=None)
    value: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.dtype, E.PrimExpr):
            set_field(self, "value", self.dtype)
        elif self.dtype is None and self.value is None:
            raise TypeMismatchError("R.Prim needs a dtype or a value")
        if self.value is None:
            set_field(self, "dtype", dtype_of(self.dtype))
        else:
            set_field(self, "value", scalar(self.value))
            set_field(self, "dtype", self.value.dtype)


def _settle_rank(info: StructInfo, field: str, ndim: int) -> None:
    """Convert the extents in `field`, and make `ndim` agree with them."""
    given = getattr(info, field)
    if isinstance(own := getattr(given, "struct_info", None), ShapeStructInfo):
        given, ndim = own.values, max(ndim, own.ndim)
    extents = None if given is None else dims(given)
    if ndim < -1 or (extents is not None and ndim not in (-1, len(extents))):
        raise ProgramError(f"ndim={ndim} does not suit the shape {extents}")
    set_field(info, field, extents)
    set_field(info, "ndim", int(ndim) if extents is None else len(extents))


@node
class ShapeStructInfo(StructInfo):
    """A shape. `ndim` is -1 if its length is unknown."""

    values: Any = None
    ndim: int = data(default=-1)

    def __post_init__(self) -> None:
        _settle_rank(self, "values", self.ndim)


@node
class TensorStructInfo(StructInfo):
    """A tensor. An unknown shape is None, an unknown dtype is "", and an unknown rank is -1."""

    shape: Any = None
    dtype: Any = data(default="float32")
    ndim: int = data(default=-1, kw_only=True)

    def __post_init__(self) -> None:
        _settle_rank(self, "shape", self.ndim)
        if any((E.int_value(extent) or 0) < 0 for extent in self.shape or ()):
            raise ProgramError(f"a shape cannot be negative, but it is {self.shape}")
        set_field(self, "dtype", "" if self.dtype in (None, "", "void") else element_type(self.dtype))


def element_type(spec: object) -> DType:
    dtype = dtype_of(spec)
    if not dtype.is_number or dtype.lanes > 1:
        raise TypeMismatchError(f"a tensor holds single numbers, not {dtype}")
    return dtype


@node
class TupleStructInfo(StructInfo):
    fields: tuple[StructInfo, ...] = ()

    def __post_init__(self) -> None:
        set_field(self, "fields", tuple(map(as_info, self.fields)))


@node
class FuncStructInfo(StructInfo):
    """A function. `params` is None if it may take anything."""

    params: tuple[StructInfo, ...] | None = None
    ret: StructInfo = ObjectStructInfo()
    purity: bool = data(default=True)

    def __post_init__(self) -> None:
        set_field(self, "params", None if self.params is None else tuple(map(as_info, self.params)))
        set_field(self, "ret", as_info(self.ret))


def as_info(value: Any) -> StructInfo:
    """The struct info that an annotation stands for. A bare `R.Tensor` means `R.Tensor()`."""
    if isinstance(value, StructInfo):
        return value
    if isinstance(value, list | tuple):
        return TupleStructInfo(tuple(value))
    if typing.get_origin(value) is tuple:
        return TupleStructInfo(typing.get_args(value))
    if typing.get_origin(value) is typing.Annotated:  # for type checkers, and then for us
        return as_info(typing.get_args(value)[-1])
    if getattr(value, "makes_struct_info", False):
        return as_info(value())
    if value is object:
        return OBJECT
    if value is int or value is float:
        return PrimStructInfo(f"{value.__name__}64")
    if callable(value) and str(getattr(value, "__name__", None) or getattr(value, "name", None)) in SCALARS:
        return PrimStructInfo(dtype_of(value))
    raise TypeMismatchError(f'expected a type such as R.Tensor((2, 3), "float32"), but found {value!r}')


OBJECT, NOTHING = ObjectStructInfo(), TupleStructInfo()


def extents_of(info: StructInfo) -> tuple[E.PrimExpr, ...] | None:
    """The numbers that describe a tensor, a shape or a prim value, if they are known."""
    if isinstance(info, PrimStructInfo):
        return None if info.value is None else (info.value,)
    found: Dims | None = info.shape if isinstance(info, TensorStructInfo) else getattr(info, "values", None)
    return found


def leaves(info: StructInfo) -> list[StructInfo]:
    """What is in a tuple, at any depth. Anything else is its own leaf."""
    if isinstance(info, TupleStructInfo):
        return [leaf for field in info.fields for leaf in leaves(field)]
    return [info]


def bound_sizes(infos: Iterable[StructInfo]) -> list[E.Var]:
    """The sizes that matching values against `infos` would find: those that stand alone."""
    extents = (extent for info in infos for leaf in leaves(info) for extent in extents_of(leaf) or ())
    return list(dict.fromkeys(extent for extent in extents if isinstance(extent, E.Var)))
