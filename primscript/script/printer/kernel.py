"""Printing kernels and their statements."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from primscript.ir.analysis.symbols import symbols
from primscript.ir.analysis.verify import always_returns
from primscript.ir.core import Buffer, E, PrimFunc, S, find, walk
from primscript.ir.core.calling import DEFAULTS, RESULTS, result_kinds, results_of, returned
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.intrinsics import is_effect
from primscript.script.ir_builder.tir.loops import LOOP_CALLS
from primscript.script.printer.expressions import ExpressionPrinter
from primscript.script.printer.page import Page, identifier, quote

_UNCHECKED = "check_well_formed=False"


def _is_range(loop: S.For) -> bool:
    return loop.kind == S.ForKind.SERIAL and not loop.annotations and loop.loop_var.dtype.bits >= 32


def _is_plain(stmt: S.Stmt) -> bool:
    return isinstance(stmt, S.For) and _is_range(stmt) and E.int_value(stmt.start) == 0


def _nesting(stmt: S.Stmt) -> int:
    """How deep Python's blocks nest if only plain loops share a T.grid."""
    joins = _is_plain(stmt) and _is_plain(S.bodies(stmt)[0])
    own = not joins and not isinstance(stmt, S.SeqStmt | S.IfThenElse)
    return max((own + _nesting(body) for body in S.bodies(stmt)), default=0)


def listed_results(func: PrimFunc, texts: list[str]) -> str:
    """A text for each of the kernel's results, as the items of a tuple if it returns one."""
    items = returned(func.attrs[RESULTS], texts)
    return items if isinstance(items, str) else ", ".join(map(str, items)) + "," * (len(items) == 1)


class KernelPrinter:
    """Each method that is named after a kind of statement prints that kind."""

    expression_printer = ExpressionPrinter
    spelled_attrs: tuple[str, ...] = (DEFAULTS, RESULTS)  # as Python's defaults and `return`
    python_nesting = 19  # CPython compiles no function with more nested loops and `with`s

    def __init__(self, page: Page) -> None:
        self.page = page
        self.text = self.expression_printer(page)
        self.loops: dict[E.Var, S.For] = {}
        self.store_counts: collections.Counter[Buffer] = collections.Counter()
        self.joins_all_loops = False
        self.result = ""  # what each `return` gives, if the kernel has results

    def function(self, func: PrimFunc) -> None:
        page = self.page
        page.imports.add("from primscript.script import tir as T")
        name = identifier(func.name, "f")
        if name != func.name and page.module is not None:
            name = page.define(func, name, avoid=page.module.functions)
        page.write_comments(func.comments.above if func.comments else ())
        start = len(page.lines)
        page.undefined.clear()
        self.definition(func, name, [])
        if page.undefined:  # only an ill-formed kernel has any, and its print must declare them
            del page.lines[start:]
            buffers = [symbol for symbol in page.undefined if isinstance(symbol, Buffer)]
            bound = {*func.params, *func.sizes}
            free = [var for var in find(tuple(page.undefined), E.Var) if var not in bound]
            self.definition(func, name, [*free, *buffers])

    def definition(self, func: PrimFunc, name: str, free: list[E.Var | Buffer]) -> None:
        page = self.page
        self.text.owner = func
        options = {"private=True": func.private, f"name={quote(func.name)}": name != func.name}
        self.decorate(func, [text for text, given in options.items() if given] + [_UNCHECKED] * bool(free))
        with page.scope():
            params, declarations = self.signature(func)
            header = f"def {name}({', '.join(params)}){self.returns(func)}"
            with page.block(page.mark(func, func, header), func.comments):
                page.write_doc(func.doc)
                for line in (*declarations, *map(self.declaration, free)):
                    page.write(line)
                attrs = {key: value for key, value in func.attrs.items() if key not in self.spelled_attrs}
                if attrs:
                    page.write(page.mark(func, func, f"T.func_attr({self.text(attrs)})"))
                self.fragment(func.body)
                if self.result and not always_returns(func.body):
                    page.write(f"return {self.result}")

    def declaration(self, symbol: E.Var | Buffer) -> str:
        """A line that makes a symbol and gives it no value."""
        made = f"{symbol.dtype}()" if isinstance(symbol, E.Var) else f"Buffer({self.layout(symbol)})"
        return f"{self.define(symbol)} = T.{made}"

    def decorate(self, func: PrimFunc, options: list[str]) -> None:
        self.page.write(f"@T.prim_func({', '.join(options)})" if options else "@T.prim_func")

    def returns(self, func: PrimFunc) -> str:
        return "" if func.ret_type == "void" else f" -> T.{func.ret_type}"

    def annotation(self, buffer: Buffer) -> str | None:
        """A parameter's type, unless it needs a handle and a T.match_buffer."""
        return None if find(buffer, E.Var) else f"T.Buffer({self.layout(buffer)})"

    def undeclared_sizes(self, func: PrimFunc) -> list[E.Var]:
        """Name the parameters and sizes, and return the sizes that the body must declare."""
        for symbol in (*func.params, *func.sizes):
            self.page.define(symbol, symbol.name)
        return func.sizes

    def signature(self, func: PrimFunc) -> tuple[list[str], list[str]]:
        """The parameters, and the lines that declare sizes and the buffers that use them."""
        params = []
        declarations = [f"{self.text(size)} = T.{size.dtype}()" for size in self.undeclared_sizes(func)]
        results = results_of(func) if RESULTS in self.spelled_attrs else []
        defaults = func.attrs.get(DEFAULTS, {}) if DEFAULTS in self.spelled_attrs else {}
        for at, param in enumerate(func.params[: len(func.params) - len(results)]):
            name = self.text(param)
            follows_default = any(earlier.name in defaults for earlier in func.params[:at])
            if follows_default and param.name not in defaults and "*" not in params:
                params.append("*")
            if isinstance(param, E.Var):
                default = f" = {self.default(param, defaults[param.name])}" if param.name in defaults else ""
                params.append(f"{name}: T.{param.dtype}{default}")
            elif annotation := self.annotation(param):
                params.append(f"{name}: {annotation}")
            else:
                handle = self.page.define(object(), f"{self.page.name(param, '')}_handle")
                params.append(f"{handle}: T.handle")
                declarations.append(f"{name} = T.match_buffer({handle}, {self.layout(param)})")
        if results:
            declarations += [f"{self.text(r)} = T.alloc_buffer({self.layout(r)})" for r in results]
            kinds = zip(results, result_kinds(func.attrs[RESULTS]), strict=True)
            texts = [self.text(result) + "[()]" * (kind == "scalar") for result, kind in kinds]
            self.result = listed_results(func, texts)
        return params, declarations

    def default(self, param: E.Var, value: float) -> str:
        return self.text(value)

    def view_layout(self, view: Buffer) -> str:
        return self.layout(view)

    def shape(self, extents: Sequence[E.PrimExpr]) -> str:
        return f"({', '.join(map(self.text, extents))}{',' * (len(extents) == 1)})"

    def layout(self, buffer: Buffer, **extra: Any) -> str:
        """The arguments that describe a buffer."""
        options = {
            **{key: self.text(value) for key, value in extra.items() if value is not None},
            "strides": buffer.strides and self.shape(buffer.strides),
            "elem_offset": E.int_value(buffer.elem_offset) != 0 and self.text(buffer.elem_offset),
            "scope": buffer.storage_scope != "global" and quote(buffer.storage_scope),
            "align": buffer.align,
            "offset_factor": buffer.offset_factor,
            "axis_separators": list(buffer.axis_separators),
        }
        given = [f"{key}={value}" for key, value in options.items() if value]
        return ", ".join([self.shape(buffer.shape), self.text.dtype(buffer.dtype), *given])

    def fragment(self, body: S.Stmt) -> None:
        self.store_counts = collections.Counter(s.buffer for s in S.find_statements(body, S.BufferStore))
        self.joins_all_loops = _nesting(body) > self.python_nesting
        self.body(body)

    def body(self, body: S.Stmt) -> None:
        pending = collections.deque(S.statements(body))
        while pending:
            stmt = last = self.text.owner = pending.popleft()
            self.page.write_comments(stmt.comments.above if stmt.comments else ())
            store = pending[0] if pending else None
            if isinstance(stmt, S.Allocate) and isinstance(store, S.BufferStore) and self.joins(stmt, store):
                last = self.text.owner = pending.popleft()
                value = self.assigned(store.value)
                self.line(stmt, f"{self.define(stmt.buffer)}: T.{stmt.buffer.dtype} = {value}")
            else:
                getattr(self, type(stmt).__name__)(stmt)
            self.page.write_comments(last.comments.below if last.comments else ())

    def assigned(self, value: E.PrimExpr) -> str:
        """A value that is given to a local."""
        return self.text(value)

    def joins(self, allocate: S.Allocate, store: S.BufferStore) -> bool:
        """Whether `x: T.int32 = value` reads back as these two: only if `x` is assigned again."""
        local = allocate.buffer
        commented = store.comments and (store.comments.above or store.comments.beside)
        if not local.is_scalar or store.buffer is not local or self.store_counts[local] < 2 or commented:
            return False
        return store.predicate is None and local not in symbols(store.value)

    def nested(self, stmt: Any, header: str, body: S.Stmt) -> None:
        with self.page.block(self.page.mark(stmt, stmt, header), stmt.comments), self.page.scope():
            self.body(body)

    def line(self, stmt: S.Stmt, text: str) -> None:
        self.page.write(self.page.mark(stmt, stmt, text), stmt.comments.beside if stmt.comments else "")

    def define(self, symbol: E.Var | Buffer) -> str:
        self.page.define(symbol, symbol.name, "v" if isinstance(symbol, E.Var) else "buffer")
        return self.text(symbol)

    def define_index(self, var: E.Var) -> str:
        """Name the variable of a loop or an axis."""
        return self.define(var)

    # Simple statements

    def BufferStore(self, stmt: S.BufferStore) -> None:
        value = self.assigned(stmt.value) if stmt.buffer.is_scalar else self.text(stmt.value)
        if stmt.predicate is None:
            self.line(stmt, f"{self.text(E.BufferLoad(stmt.buffer, stmt.indices))} = {value}")
        else:
            where = f"{self.text(stmt.indices)}, predicate={self.text(stmt.predicate)}"
            self.line(stmt, f"T.buffer_store({self.text(stmt.buffer)}, {value}, {where})")

    def Bind(self, stmt: S.Bind) -> None:
        value = self.assigned(stmt.value)
        self.line(stmt, f"{self.define(stmt.var)}: T.{stmt.var.dtype} = {value}")

    def Allocate(self, stmt: S.Allocate) -> None:
        if stmt.buffer.is_scalar:
            self.line(stmt, f"{self.define(stmt.buffer)}: T.{stmt.buffer.dtype}")
        else:
            layout = self.layout(stmt.buffer, annotations=stmt.annotations or None, values=stmt.values)
            self.line(stmt, f"{self.define(stmt.buffer)} = T.alloc_buffer({layout})")

    def DeclBuffer(self, stmt: S.DeclBuffer) -> None:
        layout = self.layout(stmt.buffer, data=stmt.data)
        self.line(stmt, f"{self.define(stmt.buffer)} = T.decl_buffer({layout})")

    def MatchBuffer(self, stmt: S.MatchBuffer) -> None:
        source = self.text(stmt.source)
        for var in find(stmt.buffer, E.Var):
            if not self.page.knows(var):
                self.page.write(self.declaration(var))
        layout = self.view_layout(stmt.buffer)
        self.line(stmt, f"{self.define(stmt.buffer)} = T.match_buffer({source}, {layout})")

    def Evaluate(self, stmt: S.Evaluate) -> None:
        text, is_statement = self.text(stmt.value), stmt.value.dtype == "void" and is_effect(stmt.value)
        self.line(stmt, text if is_statement else f"T.evaluate({text})")

    def AssertStmt(self, stmt: S.AssertStmt) -> None:
        message = f", {quote(stmt.message)}" if stmt.message else ""
        self.line(stmt, f"assert {self.text(stmt.condition)}{message}")

    def Return(self, stmt: S.Return) -> None:
        self.line(stmt, f"return {self.result if stmt.value is None else self.text(stmt.value)}".rstrip())

    def Break(self, stmt: S.Break | S.Continue) -> None:
        self.line(stmt, type(stmt).__name__.lower())

    Continue = Break

    # Compound statements

    def While(self, stmt: S.While) -> None:
        self.nested(stmt, f"while {self.text(stmt.condition)}", stmt.body)

    def Init(self, stmt: S.Init) -> None:
        self.nested(stmt, "with T.init()", stmt.body)

    def AttrStmt(self, stmt: S.AttrStmt) -> None:
        arguments = f"{self.text(stmt.subject)}, {self.text.key(stmt.attr_key)}, {self.text(stmt.value)}"
        self.nested(stmt, f"with T.attr({arguments})", stmt.body)

    def IfThenElse(self, stmt: S.IfThenElse) -> None:
        tests = [self.text(branch.condition) for branch in stmt.branches]
        self.nested(stmt, f"if {tests[0]}", stmt.branches[0].body)
        for branch, test in zip(stmt.branches[1:], tests[1:], strict=True):
            self.page.write_comments(branch.comments.above if branch.comments else ())
            self.nested(branch, f"elif {test}", branch.body)
        if stmt.else_case is not None:
            with self.page.block("else"), self.page.scope():
                self.body(stmt.else_case)

    def For(self, stmt: S.For) -> None:
        nest = [stmt]
        while isinstance(inner := nest[-1].body, S.For) and self.shares_grid(nest, inner):
            nest.append(inner)
        source = f"T.grid({', '.join(map(self.grid_part, nest))})" if nest[1:] else self.loop_call(stmt)
        with self.page.scope():
            self.loops.update({loop.loop_var: loop for loop in nest})
            names = ", ".join(self.define_index(loop.loop_var) for loop in nest)
            self.nested(stmt, f"for {names} in {source}", nest[-1].body)

    def shares_grid(self, nest: list[S.For], inner: S.For) -> bool:
        if inner.comments or not (self.joins_all_loops or (_is_plain(nest[-1]) and _is_plain(inner))):
            return False
        outer = {loop.loop_var for loop in nest}
        bounds = walk((inner.start, inner.stop))
        independent = not any(isinstance(x, E.BufferLoad | E.Call | E.FuncCall) or x in outer for x in bounds)
        return independent and (isinstance(inner.body, S.For) or not S.find_statements(inner.body, S.Break))

    def grid_part(self, loop: S.For) -> str:
        self.text.owner = loop
        text = self.text(loop.stop) if _is_plain(loop) else self.loop_call(loop, in_grid=True)
        return self.page.mark(loop, loop, text)

    def loop_call(self, loop: S.For, in_grid: bool = False) -> str:
        arguments = [self.text(bound) for bound in (loop.start, loop.stop)[E.int_value(loop.start) == 0 :]]
        if _is_range(loop) and not in_grid:
            return f"range({', '.join(arguments)})"
        arguments += [f"thread={quote(loop.thread)}"] if loop.thread else []
        arguments += [f"annotations={self.text(loop.annotations)}"] if loop.annotations else []
        arguments += [f'dtype="{loop.loop_var.dtype}"'] if loop.loop_var.dtype.bits < 32 else []
        return f"T.{LOOP_CALLS[loop.kind]}({', '.join(arguments)})"

    def Block(self, stmt: S.Block) -> None:
        page, header = self.page, f"with T.sblock({quote(stmt.name_hint)})"
        with page.block(page.mark(stmt, stmt, header), stmt.comments), page.scope():
            for line in self.axes(stmt.axes):
                page.write(line)
            if stmt.predicate is not None:
                page.write(f"T.where({self.text(stmt.predicate)})")
            # A region may use the block's own views and lets, so then it comes after them.
            late = not all(page.knows(symbol) for symbol in symbols((stmt.reads, stmt.writes)))
            if not late:
                self.regions(stmt)
            if stmt.annotations:
                page.write(page.mark(stmt, stmt, f"T.sblock_attr({self.text(stmt.annotations)})"))
            self.body(stmt.body)
            if late:
                self.regions(stmt)

    def regions(self, block: S.Block) -> None:
        self.text.owner = block
        for name, regions in (("reads", block.reads), ("writes", block.writes)):
            self.page.write(f"T.{name}({', '.join(map(self.text, regions))})")

    def axes(self, axes: Sequence[S.Axis]) -> Iterator[str]:
        for remapped, run in itertools.groupby(axes, self.is_remapped):
            group = list(run)
            if remapped and len(group) > 1:
                kinds = "".join(axis.kind[0].upper() for axis in group)
                values = ", ".join(self.page.mark(a, self.text.owner, self.text(a.value)) for a in group)
                names = ", ".join(self.define_index(axis.var) for axis in group)
                yield f'{names} = T.axis.remap("{kinds}", [{values}])'
                continue
            for axis in group:
                is_from_zero = E.int_value(axis.start) == 0
                extent = self.text(axis.stop) if is_from_zero else self.shape([axis.start, axis.stop])
                call = f"T.axis.{axis.kind}({extent}, {self.text(axis.value)})"
                yield f"{self.define_index(axis.var)} = {self.page.mark(axis, self.text.owner, call)}"

    def is_remapped(self, axis: S.Axis) -> bool:
        loop = self.loops.get(axis.value) if isinstance(axis.value, E.Var) else None
        if loop is None or axis.kind not in ("spatial", "reduce"):
            return False
        return structural_equal((loop.start, loop.stop), (axis.start, axis.stop))
