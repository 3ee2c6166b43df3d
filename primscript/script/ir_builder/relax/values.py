"""The types and the plain values of a graph function, as a script spells them."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I
from primscript.ir.graph.operators import NAMES


class _Type:
    """Calling a subclass gives struct info. It is a class so that brackets work too."""

    makes_struct_info = True


class Tensor(_Type):
    """A tensor: `R.Tensor((n, 4), "float32")`, or for type checkers `R.Tensor[T.float32, N, L[4]]`."""

    def __new__(cls, shape: Any = None, dtype: object = None, vdevice: object = None, ndim: int = -1) -> Any:
        if isinstance(shape, str) and dtype is None:
            shape, dtype = None, shape
        return I.TensorStructInfo(shape, dtype, ndim=ndim)

    def __class_getitem__(cls, key: Any) -> Any:
        dtype, *extents = key if isinstance(key, tuple) else (key,)
        return I.TensorStructInfo(extents, dtype)


class Shape(_Type):
    """A shape: `R.Shape([n, 4])`, or `R.Shape(ndim=2)`."""

    def __new__(cls, values: Any = None, ndim: int = -1) -> Any:
        return I.ShapeStructInfo(values, ndim)

    def __class_getitem__(cls, key: Any) -> Any:
        return I.ShapeStructInfo(key if isinstance(key, tuple) else (key,))


class Tuple(_Type):
    """A tuple of the given types."""

    def __new__(cls, *fields: Any) -> Any:
        return I.as_info(fields[0] if len(fields) == 1 and isinstance(fields[0], list | tuple) else fields)


class Prim(_Type):
    """A number: `R.Prim("int64")`, or `R.Prim(value="n")` for one that is a size."""

    def __new__(cls, dtype: object = None, value: Any = None) -> Any:
        return I.PrimStructInfo(dtype, value)


class Callable(_Type):
    """A function that takes `params` and gives `ret`."""

    def __new__(cls, params: Any = None, ret: Any = None, purity: bool | None = None) -> Any:
        given: Any = params if params is None or isinstance(params, list | tuple) else [params]
        is_pure = params is not None if purity is None else purity
        return I.FuncStructInfo(given, I.OBJECT if ret is None else ret, is_pure)


class Object(_Type):
    """Any value at all."""

    def __new__(cls) -> Any:
        return I.OBJECT


@dataclass(frozen=True)
class Cast:
    """What `R.match_cast` gives. An assignment makes a binding of it."""

    value: Any
    struct_info: I.StructInfo


def match_cast(value: Any, struct_info: Any = None, *, ty: Any = None) -> Cast:
    """Check a value as the graph runs, and bind the sizes that are new in `struct_info`."""
    return Cast(G.as_value(value), I.as_info(ty if struct_info is None else struct_info))


def const_from_base64(text: str, shape: Sequence[int], dtype: object) -> G.Constant:
    """A constant from its little-endian bytes. Large constants are printed so."""
    try:
        return const_from_bytes(base64.b64decode(text, validate=True), shape, dtype)
    except ValueError as error:
        raise ProgramError(f"the text is not a {dtype} constant of shape {shape}: {error}") from None


def const_from_bytes(data: bytes, shape: Sequence[int], dtype: object) -> G.Constant:
    elements = np.frombuffer(data, I.element_type(dtype).numpy()).reshape(shape)
    return G.Constant(np.asarray(elements.view("uint8") != 0) if elements.dtype == bool else elements)


def shape(value: Sequence[Any]) -> G.ShapeExpr:
    """A shape, as a value."""
    return G.ShapeExpr(value)


def prim_value(value: Any) -> G.PrimValue:
    """A number, as a value. Python's integers are int64, and its floats float64."""
    return G.PrimValue(value)


def _tuple(*fields: Any) -> G.Tuple:
    """A tuple, as a value."""
    return G.Tuple(fields)


def _str(value: str) -> G.StringImm:
    """A string, as a value."""
    if not isinstance(value, str):
        raise TypeMismatchError(f"R.str takes a string, not {type(value).__name__}")
    return G.StringImm(value)


VALUES: dict[str, Any] = {
    **NAMES,
    **{kind.__name__: kind for kind in (Tensor, Shape, Tuple, Prim, Callable, Object, G.ExternFunc)},
    **{make.__name__: make for make in (G.const, const_from_base64, match_cast, prim_value, shape)},
    "Any": Object,
    "str": _str,
    "tuple": _tuple,
}
