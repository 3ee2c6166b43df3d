"""The spellings that a graph can be printed in. Each says only how it differs from the classic one."""

import inspect
from typing import Any

import numpy as np

from primscript.ir.core import E, find, ops
from primscript.ir.core.dtype import INT32, INT64
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import ProgramError
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I
from primscript.script.printer.dialects import typed_extent
from primscript.script.printer.expressions import Code, Steps
from primscript.script.printer.graph import GraphPrinter
from primscript.script.printer.graph_values import ValuePrinter
from primscript.script.printer.page import identifier


def _is_generic(info: I.StructInfo) -> bool:
    """Whether brackets can spell it."""
    return isinstance(info, I.TensorStructInfo) and info.shape is not None and bool(info.dtype)


class _TypedValues(ValuePrinter):
    def size(self, value: E.PrimExpr) -> str:
        self.in_signature = False  # sizes are classes, which a signature can see
        return super().size(value)

    def graph_TensorStructInfo(self, info: I.TensorStructInfo) -> str:
        if not _is_generic(info):
            return super().graph_TensorStructInfo(info)
        extents = (
            ops.cast(e, INT32) if INT32.holds(E.int_value(e) or 0) and not find(e, E.Var) else e
            for e in info.shape
        )
        return f"R.Tensor[{', '.join([f'T.{info.dtype}', *(typed_extent(self, e) for e in extents)])}]"


class TypedGraphPrinter(GraphPrinter):
    """Passes pyright and mypy at their strictest. They infer the type of each binding."""

    values_class = _TypedValues

    def decorate(self, func: G.Function, options: list[str]) -> None:
        # Checkers take the first parameter of a method for `self`, which only a tensor can be.
        if self.page.module_name and not any(_is_generic(param.struct_info) for param in func.params[:1]):
            self.page.write("@staticmethod")
        super().decorate(func, options)

    def name_sizes(self, func: G.Function) -> list[E.Var]:
        for needed in ("Any", "tuple"):
            self.page.define(object(), needed)
        taken = {identifier(func.name, "f"), *(self.page.module or ()), "l", "O"}
        sizes = find(func, E.Var)
        for size in sizes:
            name = self.page.define(size, size.name, avoid=taken)
            if size.dtype == INT64:
                self.page.dims[name] = None
        values = {param: getattr(param.struct_info, "value", None) for param in func.params}
        self.numbers = {p: v for p, v in values.items() if isinstance(v, E.Var) and v.dtype != INT64}
        return [size for size in sizes if size.dtype != INT64 and size not in set(self.numbers.values())]

    def type(self, info: I.StructInfo) -> str:
        if isinstance(info, I.TupleStructInfo):
            return f"tuple[{', '.join(map(self.type, info.fields)) or '()'}]"
        if _is_generic(info):
            return self.text(info)
        self.page.imports.update(("from typing import Annotated", "from typing import Any"))
        return f"Annotated[Any, {self.text(info)}]"

    def define(self, var: G.Var) -> str:
        name = var.name.lower() if var.name.isupper() else var.name  # or it is a constant
        is_excused = var in self.read or name.startswith("_")
        return self.page.define(var, name if is_excused else f"_{name}", avoid=("l",))

    def annotation(self, binding: G.Binding) -> str:
        is_inferred = structural_equal(binding.var.struct_info, binding.value.struct_info)
        # Whether a function's result is inferred or declared depends on the order of parsing.
        is_call = isinstance(binding.value, G.Call) and not isinstance(binding.value.op, G.Op)
        return "" if is_inferred and not is_call else super().annotation(binding)


class _TvmValues(ValuePrinter):
    def graph_ObjectStructInfo(self, info: I.ObjectStructInfo) -> str:
        return "R.Any"

    def graph_PrimStructInfo(self, info: I.PrimStructInfo) -> str:
        return f"T.{info.dtype}"

    def is_listed(self, array: np.ndarray[Any, Any]) -> bool:
        return True

    def graph_Call(self, item: G.Call) -> Steps:
        name = getattr(item.op, "name", "")
        if name.startswith("memory.") or (name == "call_tir" and len(item.args) > 2):
            raise ProgramError(f"TVM has no such call of R.{name}, so this cannot be printed for it")
        return super().graph_Call(item)

    def is_default(self, param: inspect.Parameter, value: Any) -> bool:
        return (param.name != "dtype" or value is None) and super().is_default(param, value)

    def attributes(self, op: G.Op, attrs: dict[str, Any]) -> list[Code]:
        if op.name.startswith("nn.attention") and isinstance(attrs["scale"], float):
            attrs = attrs | {"scale": ops.const(attrs["scale"], "float32")}
        return super().attributes(op, attrs)


class TvmGraphPrinter(GraphPrinter):
    """What TVM 0.27 reads."""

    values_class = _TvmValues

    def decorate(self, func: G.Function, options: list[str]) -> None:
        super().decorate(func, [option for option in options if not option.startswith("name=")])

    def declaration(self, name: str, info: I.StructInfo) -> None:
        """It has none, and infers the result of an `if`."""


GRAPH_DIALECTS = {"classic": GraphPrinter, "typed": TypedGraphPrinter, "tvm": TvmGraphPrinter}
