"""The spellings that a kernel can be printed in. Each says only how it differs from the classic one."""

import itertools
from collections.abc import Iterator

from primscript.ir.core import Buffer, E, PrimFunc, S, find, limits, ops, replace, walk
from primscript.ir.core.calling import RESULTS, inputs_of, result_kinds, results_of
from primscript.ir.core.dtype import INT32, INT64, DType
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.node import children
from primscript.ir.core.span import Span
from primscript.script.printer.expressions import ExpressionPrinter, Steps
from primscript.script.printer.kernel import KernelPrinter, listed_results
from primscript.script.printer.page import Page, identifier


def typed_extent(text: ExpressionPrinter, extent: E.PrimExpr) -> str:
    """An extent as a type: `M`, `L[128]` or `Annotated[int, M * 2]`."""
    if isinstance(extent, E.Var):
        return text(extent)
    if isinstance(extent, E.IntImm) and extent.dtype == INT32:
        text.page.imports.add("from typing import Literal as L")
        return f"L[{text(extent)}]"
    text.page.imports.add("from typing import Annotated")
    return f"Annotated[int, {text(extent)}]"


def _is_name(value: E.PrimExpr) -> bool:
    return isinstance(value, E.Var) or (isinstance(value, E.BufferLoad) and value.buffer.is_scalar)


class _TypedExpressions(ExpressionPrinter):
    def dtype(self, dtype: DType) -> str:
        return f"T.{dtype}" if dtype.lanes == 1 and dtype.is_number else super().dtype(dtype)

    # Linters would have these two simplified, which makes another program.

    def Not(self, item: E.Not) -> Steps:
        return self.constructor(item) if isinstance(item.a, E.EQ | E.NE | E.Not) else super().Not(item)

    def And(self, item: E.And) -> Steps:
        parts: list[E.PrimExpr] = [item]
        while isinstance(first := parts[-1], E.And):
            parts[-1:] = first.b, first.a
        compared = [side for part in parts if isinstance(part, E.Compare) for side in (part.a, part.b)]
        names = [getattr(side, "buffer", side) for side in compared if _is_name(side)]
        if len(set(names)) == len(names) or any(isinstance(part, E.IntImm) for part in parts):
            return self.Binary(item)
        return self.joined("T.all({})", *reversed(parts))


class TypedPrinter(KernelPrinter):
    """Passes pyright and mypy at their strictest, which see one scope and one type for each name."""

    expression_printer = _TypedExpressions

    def __init__(self, page: Page) -> None:
        super().__init__(page)
        self.dims: set[E.Var] = set()
        self.used: set[object] = set()
        self.indices: set[str] = set()  # names that are ints wherever they are defined
        self.others: set[str] = {"l", "O"}  # linters refuse these two

    def function(self, func: PrimFunc) -> None:
        self.used = {*_uses(func), *results_of(func)}
        super().function(func)

    def decorate(self, func: PrimFunc, options: list[str]) -> None:
        # Checkers take the first parameter of a method for `self`, which a scalar cannot be.
        if self.page.module_name and not any(isinstance(param, Buffer) for param in func.params[:1]):
            self.page.write("@staticmethod")
        super().decorate(func, options)

    def returns(self, func: PrimFunc) -> str:
        if RESULTS not in func.attrs:
            return super().returns(func) or " -> None"
        types = list(map(self.result_type, results_of(func), result_kinds(func.attrs[RESULTS])))
        listed = listed_results(func, types)
        return f" -> {types[0]}" if func.attrs[RESULTS] == "buffer" else f" -> tuple[{listed}]"

    def result_type(self, result: Buffer, kind: str) -> str:
        if kind == "scalar":
            return f"T.{result.dtype}"
        return self.annotation(result) or f"T.Buffer[T.{result.dtype}{', int' * result.ndim}]"

    def default(self, param: E.Var, value: float) -> str:
        text = self.text(value)
        return text if param.dtype in ("float32", "int32", "bool") else f"T.{param.dtype}({text})"

    def undeclared_sizes(self, func: PrimFunc) -> list[E.Var]:
        wide = {size for size in func.sizes if size.dtype == INT64}
        given = [param for param in inputs_of(func) if isinstance(param, Buffer)]
        plain = [b for b in given if _has_only_shape(b) and wide.issuperset(find(b, E.Var))]
        self.dims = set(find(tuple(plain), E.Var))
        for param in func.params:
            # One that has a handle is a local of the body, which linters want used or marked.
            if isinstance(param, Buffer) and param not in plain:
                self.define(param)
            else:
                self.others.add(self.page.define(param, param.name, avoid=("l", "O")))
        functions = {identifier(func.name, "f"), *(self.page.module or ())}
        for size in func.sizes:
            if size in self.dims:
                self.page.dims[self.page.define(size, size.name, avoid=functions | self.others)] = None
            else:
                self.define(size)
        return [size for size in func.sizes if size not in self.dims]

    def annotation(self, buffer: Buffer) -> str | None:
        if not _has_only_shape(buffer) or not self.dims.issuperset(find(buffer, E.Var)):
            return None
        extents = [typed_extent(self.text, extent) for extent in buffer.shape]
        return f"T.Buffer[{', '.join([f'T.{buffer.dtype}', *extents])}]"

    def assigned(self, value: E.PrimExpr) -> str:
        # Checkers take every loop variable and size for an int32.
        is_evident = isinstance(value, E.IntImm | E.Cast | E.BufferLoad) or value.dtype == INT32
        text = self.text(value)
        return text if is_evident or not value.dtype.is_int else f"T.{value.dtype}({text})"

    def define(self, symbol: E.Var | Buffer) -> str:
        self.others.add(self._define(symbol, self.others | self.indices))
        return self.text(symbol)

    def define_index(self, var: E.Var) -> str:
        self.indices.add(self._define(var, self.others))
        return self.text(var)

    def _define(self, symbol: E.Var | Buffer, avoid: set[str]) -> str:
        is_array = isinstance(symbol, Buffer) and not symbol.is_scalar
        name = identifier(symbol.name, "buffer" if is_array else "v")
        name = name.lower() if name.isupper() and not is_array else name  # or it is a constant
        is_excused = symbol in self.used or name.startswith("_")
        return self.page.define(symbol, name if is_excused else f"_{name}", avoid=avoid)


def _has_only_shape(buffer: Buffer) -> bool:
    options = buffer.strides or buffer.align or buffer.offset_factor or buffer.axis_separators
    return not options and buffer.storage_scope == "global" and E.int_value(buffer.elem_offset) == 0


def _uses(func: PrimFunc) -> Iterator[object]:
    """The symbols that are mentioned anywhere but where they are defined or, for a local, assigned."""
    for item in walk(func):
        own = item.loop_var if isinstance(item, S.For) else getattr(item, "var", None)
        yield from (child for child in children(item) if isinstance(child, E.Var) and child is not own)
        if item.plan.references:
            buffer = getattr(item, item.plan.references[0])
            if not (isinstance(item, S.BufferStore) and buffer.is_scalar):
                yield buffer


def _lacking(what: str, span: Span | None = None) -> ProgramError:
    return ProgramError(f"TVM has no {what}, so this cannot be printed for it", span)


class _TvmExpressions(ExpressionPrinter):
    def key(self, name: str) -> str:
        return super().key(f"tirx{name[3:]}" if name.startswith("tir.") else name)

    def Binary(self, item: E.Binary) -> Steps:
        if item.dtype.is_float and isinstance(item, E.FloorDiv | E.FloorMod):
            raise _lacking(f"`{item.symbol}` on floats", getattr(self.owner, "span", None))
        return super().Binary(item)

    def Call(self, item: E.Call) -> Steps:
        if item.op in ("print", "breakpoint", "check_index", "expm1", "erfc", "lgamma", "cbrt", "random"):
            raise _lacking(f"`{item.op}`", item.span)
        return super().Call(item)

    def Atomic(self, item: E.Atomic) -> Steps:
        if item.op != "add":
            raise _lacking(f"`atomic_{item.op}`", item.span)
        place = E.Address(item.buffer, item.indices)
        return self.joined("T.call_intrin({})", item.dtype, "tirx.atomic_add", place, item.value)

    def BufferLoad(self, item: E.BufferLoad) -> Steps:
        if item.predicate is None:
            return super().BufferLoad(item)
        return self.joined("T.masked_load({})", item.dtype, item.buffer, *item.indices, item.predicate)


class TvmPrinter(KernelPrinter):
    """What TVM 0.27 reads."""

    expression_printer = _TvmExpressions
    spelled_attrs = ()
    python_nesting = limits.NESTING  # its T.grid takes only extents

    def __init__(self, page: Page) -> None:
        super().__init__(page)
        self.block_level: set[S.Stmt] = set()

    def function(self, func: PrimFunc) -> None:
        blocks = S.find_statements(func.body, S.Block)
        bodies = [func.body, *(block.body for block in blocks)] if blocks else []
        self.block_level = {stmt for body in bodies for stmt in S.statements(body)}
        super().function(func)

    def decorate(self, func: PrimFunc, options: list[str]) -> None:
        super().decorate(func, [*(text for text in options if not text.startswith("name=")), "s_tir=True"])

    def Allocate(self, stmt: S.Allocate) -> None:
        buffer = stmt.buffer
        if buffer.is_scalar:
            super().Allocate(stmt)
            return
        call = "sblock_alloc_buffer" if stmt in self.block_level else "alloc_buffer"
        self.line(stmt, f"{self.define(buffer)} = T.{call}({self.layout(buffer)})")
        if stmt.values:
            places = itertools.product(*(map(ops.index, range(E.int_value(n) or 0)) for n in buffer.shape))
            for value, place in zip(stmt.values, places, strict=False):
                self.BufferStore(S.BufferStore(buffer, ops.const(value, buffer.dtype), place))

    def view_layout(self, view: Buffer) -> str:
        # Without an offset factor, TVM requires the region to start where its buffer does.
        is_free = view.offset_factor or E.int_value(view.elem_offset) != 0
        return self.layout(view if is_free else replace(view, offset_factor=1))

    def Bind(self, stmt: S.Bind) -> None:
        value = self.text(stmt.value)
        self.line(stmt, f"{self.define(stmt.var)}: T.let[T.{stmt.var.dtype}] = {value}")

    def BufferStore(self, stmt: S.BufferStore) -> None:
        if stmt.predicate is None:
            super().BufferStore(stmt)
        else:
            arguments = map(self.text, (stmt.buffer, stmt.value, *stmt.indices, stmt.predicate))
            self.line(stmt, f"T.masked_store({', '.join(arguments)})")

    def AssertStmt(self, stmt: S.AssertStmt) -> None:
        super().AssertStmt(replace(stmt, message=stmt.message or "assertion failed"))

    def Return(self, stmt: S.Return) -> None:
        self.line(stmt, f"return {0 if stmt.value is None else self.text(stmt.value)}")


DIALECTS = {"classic": KernelPrinter, "typed": TypedPrinter, "tvm": TvmPrinter}
