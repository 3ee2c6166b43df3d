"""Printing graph functions and their bindings."""

from typing import Any, ClassVar

from primscript.ir.core import E, Node, find, walk
from primscript.ir.core.dtype import INT64
from primscript.ir.core.equality import structural_equal
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I
from primscript.ir.graph.verify import has_effects
from primscript.script.printer.expressions import ExpressionPrinter
from primscript.script.printer.graph_values import ValuePrinter
from primscript.script.printer.page import Page, identifier, quote


class GraphPrinter:
    """A dialect overrides how the signature is spelled."""

    values_class: ClassVar[Any] = ValuePrinter

    def __init__(self, page: Page) -> None:
        self.page = page
        self.text: ValuePrinter = self.values_class(page)
        self.read: set[Node] = set()
        self.numbers: dict[G.Var, E.Var] = {}

    def fragment(self, item: Node) -> None:
        if isinstance(item, G.Function):
            self.function(item)
        elif isinstance(item, G.SeqExpr):
            self.result(item)
        elif isinstance(item, G.BindingBlock):
            self.block(item)
        elif isinstance(item, G.Binding):
            self.binding(item)
        else:
            self.page.write(f"R.{item.name}" if isinstance(item, G.Op) else self.text(item))

    def function(self, func: G.Function) -> None:
        page, name = self.page, identifier(func.name, "f")
        page.imports.add("from primscript.script import relax as R")
        self.text.owner, start = func, len(page.lines)
        self.read = _variables_read(func)
        options = ["pure=False"] * (not func.is_pure) + ["private=True"] * func.private
        options += [f"name={quote(func.name)}"] * (name != func.name)
        page.write_comments(func.comments.above if func.comments else ())
        self.decorate(func, options)
        with page.scope():
            page.define(object(), "float")  # which spells an infinity
            undeclared = self.name_sizes(func)
            self.text.in_signature = True
            header = f"({', '.join(map(self.parameter, func.params))}) -> {self.type(func.ret_struct_info)}"
            self.text.in_signature = False
            name = page.define(object(), name) if page.module_name and name != func.name else name
            with page.block(page.mark(func, func, f"def {name}{header}"), func.comments):
                page.write_doc(func.doc)
                for size in undeclared:
                    page.write(f"{self.text(size)} = T.{size.dtype}()")
                if func.attrs:
                    page.write(f"R.func_attr({ExpressionPrinter(page)(func.attrs)})")
                self.result(func.body)
        if any("T." in line for line in page.lines[start:]):
            page.imports.add("from primscript.script import tir as T")

    def decorate(self, func: G.Function, options: list[str]) -> None:
        self.page.write(f"@R.function({', '.join(options)})" if options else "@R.function")

    def type(self, info: I.StructInfo) -> str:
        """Struct info as an annotation."""
        return self.text(info)

    def define(self, var: G.Var) -> str:
        return self.page.define(var, var.name)

    def name_sizes(self, func: G.Function) -> list[E.Var]:
        """Give each size its name. The result has those that the body must declare."""
        numbers = {size: param for param in reversed(func.params) if (size := _own_size(param)) is not None}
        sizes = find(func, E.Var)
        for size in sizes:
            self.page.define(size, size.name)
        self.numbers = {param: size for size, param in numbers.items()}
        return [size for size in sizes if size not in numbers]

    def parameter(self, param: G.Var) -> str:
        if param in self.numbers:
            return f"{self.text(self.numbers[param])}: T.{self.numbers[param].dtype}"
        return f"{self.page.define(param, param.name)}: {self.type(param.struct_info)}"

    def result(self, sequence: G.SeqExpr) -> None:
        owner = self.text.owner
        for block in sequence.blocks:
            self.block(block)
        self.text.owner = owner
        self.line(sequence, f"return {self.text(sequence.body)}")

    def line(self, item: G.Binding | G.SeqExpr, text: str) -> None:
        self.page.write_comments(item.comments.above if item.comments else ())
        self.page.write(self.page.mark(item, item, text), item.comments.beside if item.comments else "")

    def block(self, block: G.BindingBlock, last_name: str = "") -> None:
        if not isinstance(block, G.DataflowBlock):
            for binding in block.bindings:
                self.binding(binding, last_name if binding is block.bindings[-1] else "")
            return
        self.page.write_comments(block.comments.above if block.comments else ())
        with self.page.block("with R.dataflow()", block.comments):
            for binding in block.bindings:
                self.binding(binding)
            outputs = [self.text(b.var) for b in block.bindings if not isinstance(b.var, G.DataflowVar)]
            self.page.write(f"R.output({', '.join(outputs)})")

    def binding(self, binding: G.Binding, name: str = "") -> None:
        """`name` is given for the last binding of a branch, which is the result of its `if`."""
        var, value = binding.var, binding.value
        self.text.owner = binding
        if isinstance(value, G.If):
            self.branches(binding, value, name or self.define(var))
            return
        text = self.text(value)
        if isinstance(binding, G.MatchCast):
            text = f"R.match_cast({text}, {self.text(binding.struct_info)})"
        is_inferred = structural_equal(var.struct_info, value.struct_info)
        # The call spells out the info of these.
        is_declared = isinstance(value, G.Call) and value.sinfo_args and is_inferred
        is_spelled = is_declared or isinstance(binding, G.MatchCast)
        is_unused = not name and var not in self.read and isinstance(binding, G.VarBinding)
        if is_unused and has_effects(value) and is_inferred:
            self.line(binding, text)
            return
        target = name or self.define(var)
        self.line(binding, f"{target}{'' if is_spelled else self.annotation(binding)} = {text}")

    def annotation(self, binding: G.Binding) -> str:
        return f": {self.type(binding.var.struct_info)}"

    def branches(self, binding: G.Binding, value: G.If, name: str) -> None:
        page = self.page
        page.write_comments(binding.comments.above if binding.comments else ())
        if not structural_equal(binding.var.struct_info, value.struct_info):
            self.declaration(name, binding.var.struct_info)
        with page.block(page.mark(binding, binding, f"if {self.text(value.cond)}"), binding.comments):
            self.branch(value.true_branch, name)
        with page.block("else"):
            self.branch(value.false_branch, name)

    def declaration(self, name: str, info: I.StructInfo) -> None:
        self.page.write(f"{name}: {self.type(info)}")

    def branch(self, sequence: G.SeqExpr, name: str) -> None:
        last = sequence.blocks[-1] if sequence.blocks else None
        ends_in_result = type(last) is G.BindingBlock and last.bindings[-1].var is sequence.body
        is_bound = ends_in_result and not sequence.comments
        for block in sequence.blocks:
            self.block(block, name if is_bound and block is last else "")
        if not is_bound:
            self.line(sequence, f"{name} = {self.text(sequence.body)}")


def _own_size(param: G.Var) -> E.Var | None:
    """The size that a parameter `n: T.int64` is."""
    value = getattr(param.struct_info, "value", None)
    return value if isinstance(value, E.Var) and (value.name == param.name or value.dtype != INT64) else None


def _variables_read(func: G.Function) -> set[Node]:
    holders = (part for part in walk(func.body) if isinstance(part, G.Binding | G.SeqExpr))
    values = tuple(part.body if isinstance(part, G.SeqExpr) else part.value for part in holders)
    return set(walk(values, lambda part: not isinstance(part, G.SeqExpr | G.Var)))
