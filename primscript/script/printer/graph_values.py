"""Printing the values of a graph function, and their struct info."""

import base64
import inspect
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from primscript.ir.core import E, S, ops, walk
from primscript.ir.core.dtype import INT64, dtype_of
from primscript.ir.core.equality import structural_equal
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I
from primscript.script.printer.expressions import Code, ExpressionPrinter, Steps, bracketed, float_text
from primscript.script.printer.page import Page, identifier, quote

_MOST_LISTED = 64  # a constant with more elements is printed as bytes


class ValuePrinter(ExpressionPrinter):
    """Prints graph nodes as well as the sizes in them. Some of the two share a class's name."""

    def __init__(self, page: Page) -> None:
        super().__init__(page)
        self.in_signature = False  # where Python evaluates the text, and sizes are not yet declared
        self.bare = False

    def _step(self, item: Any) -> Steps:
        if not isinstance(item, G.Expr | I.StructInfo):
            return (yield from super()._step(item))
        kind = G.Var if isinstance(item, G.Var) else type(item)
        steps = getattr(self, f"graph_{kind.__name__}")(item)
        code: Code = Code(steps) if isinstance(steps, str) else (yield from steps)
        return code._replace(text=self.page.mark(item, self.owner, code.text))

    def IntImm(self, item: E.IntImm) -> Code:
        return Code(str(item.value)) if self.bare and item.dtype == INT64 else super().IntImm(item)

    def plain(self, item: Any) -> Code | Steps:
        return Code(_float(item)) if isinstance(item, float) else super().plain(item)

    def size(self, value: E.PrimExpr) -> str:
        """An int64 in plain arithmetic needs no `T.int64`, since it takes the dtype of what it meets."""
        parts = list(walk(value))
        others = (part for part in parts if not isinstance(part, E.Var | E.IntImm))
        self.bare = all(isinstance(p, E.Binary) and ops.fold(type(p), p.a, p.b) is None for p in others)
        text, self.bare = self(value), False
        return quote(text) if self.in_signature and any(isinstance(p, E.Var) for p in parts) else text

    def sizes(self, values: Iterable[E.PrimExpr]) -> str:
        return ", ".join(map(self.size, values))

    # Struct info

    def graph_ObjectStructInfo(self, info: I.ObjectStructInfo) -> str:
        return "R.Object"

    def graph_PrimStructInfo(self, info: I.PrimStructInfo) -> str:
        given = quote(info.dtype) if info.value is None else f"value={self.size(info.value)}"
        return f"R.Prim({given})"

    def graph_ShapeStructInfo(self, info: I.ShapeStructInfo) -> str:
        if info.values is not None:
            return f"R.Shape([{self.sizes(info.values)}])"
        return f"R.Shape(ndim={info.ndim})" if info.ndim >= 0 else "R.Shape()"

    def graph_TensorStructInfo(self, info: I.TensorStructInfo) -> str:
        parts = [] if info.shape is None else [f"({self.sizes(info.shape)}{',' * (info.ndim == 1)})"]
        parts += [f"dtype={quote(info.dtype)}"] if info.dtype else []
        parts += [f"ndim={info.ndim}"] if info.shape is None and info.ndim >= 0 else []
        return f"R.Tensor({', '.join(parts)})"

    def graph_TupleStructInfo(self, info: I.TupleStructInfo) -> Steps:
        return self.joined("R.Tuple({})", *info.fields)

    def graph_FuncStructInfo(self, info: I.FuncStructInfo) -> str:
        outer, self.in_signature = self.in_signature, True
        params = "None" if info.params is None else f"[{', '.join(map(self, info.params))}]"
        text, self.in_signature = f"R.Callable({params}, {self(info.ret)}, {info.purity})", outer
        return text

    # Values

    def graph_Var(self, item: G.Var) -> str:
        return self.page.name(item, item.name)

    def graph_Constant(self, item: G.Constant) -> str:
        array, dtype = item.data, dtype_of(item.data.dtype)
        if self.is_listed(array):
            return f"R.const({_listed(array, dtype)}, {quote(dtype)})"
        encoded = base64.b64encode(array.tobytes()).decode()
        return f'R.const_from_base64("{encoded}", {array.shape}, {quote(dtype)})'

    def is_listed(self, array: np.ndarray[Any, Any]) -> bool:
        return 0 < array.size <= _MOST_LISTED and not (array != array).any()  # a NaN has bits of its own

    def graph_Tuple(self, item: G.Tuple) -> Steps:
        form = "({},)" if len(item) == 1 else "({})"
        return self.joined(form if item.fields else "R.tuple({})", *item.fields)

    def graph_TupleGetItem(self, item: G.TupleGetItem) -> Steps:
        if isinstance(item.tuple_value, G.Tuple):
            return self.joined(f"R.tuple({{}})[{item.index}]", *item.tuple_value.fields)
        return self.joined(f"{{}}[{item.index}]", item.tuple_value)

    def graph_ShapeExpr(self, item: G.ShapeExpr) -> str:
        return f"R.shape([{self.sizes(item.values)}])"

    def graph_PrimValue(self, item: G.PrimValue) -> str:
        return f"R.prim_value({self.size(item.value)})"

    def graph_StringImm(self, item: G.StringImm) -> str:
        return f"R.str({quote(item.value)})"

    def graph_ExternFunc(self, item: G.ExternFunc) -> str:
        return f"R.ExternFunc({quote(item.global_symbol)})"

    def graph_GlobalVar(self, item: G.GlobalVar) -> str:
        name, module = item.name_hint, self.page.module_name or "cls"
        return f"{module}.{name}" if identifier(name) == name else f"{module}[{quote(name)}]"

    def graph_Call(self, item: G.Call) -> Steps:
        if not isinstance(item.op, G.Op):
            return (yield from self.joined(f"{(yield item.op).text}({{}})", *item.args))
        args = []
        for at, arg in enumerate(item.args):
            if at == 0 and isinstance(arg, G.ExternFunc):
                args.append(Code(quote(arg.global_symbol)))
            else:
                args.append((yield arg))
        if item.op.name in ("call_tir", "call_dps_packed"):
            (info,) = item.sinfo_args
            results = info.fields if isinstance(info, I.TupleStructInfo) and len(info.fields) != 1 else info
            args.insert(2, Code(self(results)))
        elif declared := item.sinfo_args:
            args.append(Code(f"ty_args={self(declared[0] if len(declared) == 1 else declared)}"))
        return bracketed(f"R.{item.op.name}({{}})", [*args, *self.attributes(item.op, item.attrs)])

    def attributes(self, op: G.Op, attrs: dict[str, Any]) -> list[Code]:
        """Those that differ from their defaults, in the order of the operator's parameters."""
        params = inspect.signature(op.make).parameters.values() if attrs else ()
        changed = [p.name for p in params if p.name in attrs and not self.is_default(p, attrs[p.name])]
        return [Code(f"{name}={self.attribute(attrs[name])}") for name in changed]

    def is_default(self, param: inspect.Parameter, value: Any) -> bool:
        return param.default is not param.empty and structural_equal(value, S.attr_value(param.default))

    def attribute(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(map(self.attribute, value))}]"
        return self.size(value) if isinstance(value, E.PrimExpr) else self(value)

    def graph_If(self, item: G.If) -> Steps:
        return self.joined("R.If({})", item.cond, item.true_branch, item.false_branch)

    def graph_SeqExpr(self, item: G.SeqExpr) -> Steps:
        return self.joined("{}", item.body)


def _float(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def _listed(array: Any, dtype: Any) -> str:
    if array.ndim:
        return f"[{', '.join(_listed(row, dtype) for row in array)}]"
    if not dtype.is_float:
        return repr(array.item())
    return float_text(float(array), dtype) if math.isfinite(array) else _float(float(array))
