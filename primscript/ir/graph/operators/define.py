"""One definition, on TE tensors, gives an operator its signature, its inference and its kernel.

A parameter's annotation says what it is. `Tensor`, `Tensors`, `Element`, `Number` and `Shape` are
operands, which are graph values. Anything else is an attribute, which may hold sizes.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import numbers
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from primscript.ir.core import E, find, ops
from primscript.ir.core.dtype import INT64
from primscript.ir.core.errors import Error, TypeMismatchError
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I
from primscript.ir.graph.calls import OPERATORS
from primscript.ir.graph.compare import erase, join
from primscript.ir.graph.kernels import info_of, placeholder
from primscript.ir.te.ops.shapes import stage
from primscript.ir.te.tensor import Tensor

Tensors = Sequence[Tensor]
Element = Tensor | E.PrimExpr  # a number is written into the kernel
Number = E.PrimExpr
Shape = tuple[E.PrimExpr, ...]
DType = str | None
Ints = int | Sequence[int]
Formula = Callable[..., Any]

# The struct info that each kind of operand takes, and what an error calls it.
_OPERAND_KINDS: dict[str, tuple[Any, str]] = {
    "Tensor": (I.TensorStructInfo, "a tensor"),
    "Tensor | None": (I.TensorStructInfo, "a tensor"),
    "Tensors": (I.TensorStructInfo, "a tuple of tensors"),
    "Element": (I.TensorStructInfo | I.PrimStructInfo, "a tensor or a number"),
    "Number": (I.PrimStructInfo, "a number"),
    "Shape": (I.ShapeStructInfo, "a shape"),
}
_LIKELY_DTYPES = ("float32", "float64", "int32", "int64", "bool")
_LIKELY_RANKS = 6


def operator(name: str = "", prefix: str = "", doc: str | None = None) -> Callable[[Formula], Formula]:
    """Declare an operator. The function stays as it is, for other definitions to build on."""

    def declare(formula: Formula) -> Formula:
        formula.__doc__ = doc or formula.__doc__
        _Operator(prefix + (name or formula.__name__), formula)
        return formula

    return declare


class _Operator:
    def __init__(self, name: str, formula: Formula) -> None:
        self.name, self.formula, self.signature = name, formula, inspect.signature(formula)
        self.kinds = {key: param.annotation for key, param in self.signature.parameters.items()}
        self.operands = [key for key, kind in self.kinds.items() if kind in _OPERAND_KINDS]

        @functools.wraps(formula)
        def make(*args: Any, **options: Any) -> G.Expr:
            return G.checked(self.call(args, options))

        make.__name__ = make.__qualname__ = name.rpartition(".")[2]
        self.op = OPERATORS[name] = G.Op(name, make, self.infer, self.lower)

    def call(self, args: tuple[Any, ...], options: dict[str, Any]) -> G.Call:
        try:
            bound = self.signature.bind(*args, **options)
        except TypeError as error:
            raise TypeMismatchError(f"R.{self.name} takes ({', '.join(self.kinds)}): {error}") from None
        bound.apply_defaults()
        given = bound.arguments
        attrs = {key: _attribute(given[key], self.kinds[key]) for key in given if key not in self.operands}
        present = [key for key in self.operands if given[key] is not None or "None" not in self.kinds[key]]
        values = [key for key in present if key not in ("condition", "indices")]
        dtypes = dict.fromkeys(values, _dtype_for_numbers([given[key] for key in values], attrs))
        operands = tuple(_operand(given[key], self.kinds[key], dtypes.get(key)) for key in present)
        return G.Call(self.op, operands, attrs)

    def lower(self, call: G.Call, operands: list[Any]) -> Any:
        """The results, given each operand as `te_operand` has it."""
        try:
            result = self.formula(**dict(zip(self.operands, operands, strict=False)), **call.attrs)
        except (Error, TypeError, ValueError) as error:
            kind = type(error) if isinstance(error, Error) else TypeMismatchError
            given = " and ".join(str(arg.struct_info) for arg in call.args)
            reason = re.sub(r"T\.int64\((-?\d+)\)", r"\1", str(error))  # as a graph's sizes are written
            raise kind(f"R.{self.name}{' of ' if given else ''}{given}: {reason}") from None
        return stage("compute", (), lambda: result) if isinstance(result, E.PrimExpr) else result

    def infer(self, call: G.Call) -> I.StructInfo:
        """What the formula gives on placeholders. What is unknown of them is tried in several ways."""
        infos = [arg.struct_info for arg in call.args]
        for key, info in zip(self.operands, infos, strict=False):
            self._check_kind(key, info)
        if all(map(is_complete, infos)):
            return self._result(call, infos)
        known = set(find((*infos, call.attrs), E.Var))
        results, errors = [], []
        for dtype, rank in _guesses([leaf for info in infos for leaf in I.leaves(info)]):
            guessed = [completed(info, dtype, rank) for info in infos]
            try:
                results.append(erase(self._result(call, guessed), known))
            except Error as error:
                errors.append(error)
        if not results:
            raise errors[0]
        return functools.reduce(join, results)

    def _result(self, call: G.Call, infos: Sequence[I.StructInfo]) -> I.StructInfo:
        return info_of(self.lower(call, list(map(_stand_in, infos, self.operands))))

    def _check_kind(self, key: str, info: I.StructInfo) -> None:
        kind = self.kinds[key]
        allowed, wanted = _OPERAND_KINDS[kind]
        parts = info.fields if kind == "Tensors" and isinstance(info, I.TupleStructInfo) else [info]
        is_lone = kind == "Tensors" and not isinstance(info, I.TupleStructInfo)
        if is_lone or not all(isinstance(part, allowed) for part in parts):
            raise TypeMismatchError(f"`{key}` of R.{self.name} must be {wanted}, but is {info}")


def operand_kinds(op: G.Op) -> list[str]:
    annotations = (param.annotation for param in inspect.signature(op.make).parameters.values())
    return [kind for kind in annotations if kind in _OPERAND_KINDS]


def _dtype_for_numbers(operands: list[Any], attrs: dict[str, Any]) -> DType:
    """A Python number takes the dtype of the tensor that it meets."""
    infos = (getattr(value, "struct_info", None) for value in operands)
    met = (info.dtype for info in infos if isinstance(info, I.TensorStructInfo))
    alone = "float32" if any(isinstance(value, float) for value in operands) else None
    return attrs.get("dtype") or next(met, alone) or None


def _operand(value: Any, kind: str, like: DType) -> G.Expr:
    if kind == "Shape" and not isinstance(getattr(value, "struct_info", None), I.ShapeStructInfo):
        return G.ShapeExpr(value.fields if isinstance(value, G.Tuple) else value)
    if not isinstance(value, numbers.Real):
        return G.as_value(value)
    if kind == "Number":
        return G.PrimValue(ops.as_expr(value) if isinstance(value, float) else value)
    if like and not I.element_type(like).is_float and not float(value).is_integer():
        raise TypeMismatchError(f"{value} is not a whole number, but meets a tensor of {like}; use R.astype")
    return G.const(value, like)


def _attribute(value: Any, kind: str) -> Any:
    if kind == "DType":
        return None if value in (None, "", "void") else str(I.element_type(value))
    if isinstance(value, G.Constant) and not value.data.ndim:
        return value.data.item()
    if isinstance(value, G.Expr) and isinstance(info := value.struct_info, I.ShapeStructInfo):
        if info.values is None:
            raise TypeMismatchError(f"the extents of {info} are needed here; name them with R.match_cast")
        return info.values
    if isinstance(value, list | tuple | range | G.Tuple):
        return [_attribute(part, kind) for part in getattr(value, "fields", value)]
    return I.scalar(value) if isinstance(value, G.Expr) else value


def _stand_in(info: I.StructInfo, name: str) -> Any:
    if isinstance(info, I.TupleStructInfo):
        return [_stand_in(field, name) for field in info.fields]
    if isinstance(info, I.PrimStructInfo):
        return info.value
    return tuple(info.values) if isinstance(info, I.ShapeStructInfo) else placeholder(info, name)


def is_complete(info: I.StructInfo) -> bool:
    """Whether a kernel can be made for such an operand."""
    return all(I.extents_of(leaf) is not None and getattr(leaf, "dtype", True) for leaf in I.leaves(info))


def completed(info: I.StructInfo, dtype: str = "", rank: int = -1) -> I.StructInfo:
    """`info` with a new size for each unknown extent, and `dtype` and `rank` where it has none."""
    if isinstance(info, I.TupleStructInfo):
        return I.TupleStructInfo(tuple(completed(field, dtype, rank) for field in info.fields))
    if isinstance(info, I.PrimStructInfo):
        return I.PrimStructInfo(value=E.Var("k", info.dtype)) if info.value is None else info
    assert isinstance(info, I.TensorStructInfo | I.ShapeStructInfo)
    extents, count = I.extents_of(info), rank if info.ndim < 0 else info.ndim
    if extents is None and count >= 0:
        extents = tuple(E.Var("d", INT64) for _ in range(count))
    if isinstance(info, I.ShapeStructInfo):
        return I.ShapeStructInfo(extents)
    return I.TensorStructInfo(extents, info.dtype or dtype)


def _guesses(infos: list[I.StructInfo]) -> Iterator[tuple[str, int]]:
    dtypes = [info.dtype for info in infos if isinstance(info, I.TensorStructInfo)]
    ranks = [getattr(info, "ndim", 0) for info in infos]
    likely = dict.fromkeys(filter(None, (*dtypes, *_LIKELY_DTYPES))) if "" in dtypes else [""]
    return itertools.product(likely, range(max(_LIKELY_RANKS, max(ranks) + 3)) if -1 in ranks else [0])


def same_dtype(*operands: Any) -> list[Any]:
    """The operands, whose tensors must have one dtype. Numbers take it too."""
    dtypes = list(dict.fromkeys(x.dtype for x in operands if isinstance(x, Tensor)))
    if len(dtypes) > 1:
        raise TypeMismatchError(f"the dtypes {' and '.join(dtypes)} differ; convert one with R.astype")
    if not dtypes:
        return list(operands)
    return [x if isinstance(x, Tensor) else ops.assignable(x, dtypes[0], "the tensor") for x in operands]


def floats(x: Any) -> Any:
    if not x.dtype.is_float:
        raise TypeMismatchError(f"it takes floats, not {x.dtype}; convert with R.astype")
    return x
