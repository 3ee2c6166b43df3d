"""The statements of a graph function, turned into calls of the builder."""

import ast
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import libcst as cst

from primscript.ir.core import E, ops
from primscript.ir.core.dtype import INT64
from primscript.ir.core.errors import ScriptError, TypeMismatchError, UnknownAttributeError, UnknownNameError
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I
from primscript.ir.graph.compare import Fit, fits
from primscript.ir.graph.operators import NAMES
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.relax import ir as frames
from primscript.script.ir_builder.relax.values import Cast
from primscript.script.ir_builder.tir.annotations import MetaVar
from primscript.script.ir_builder.tir.function import KernelSignature
from primscript.script.ir_builder.tir.spellings import static_assert
from primscript.script.parser import expressions, syntax
from primscript.script.parser.expressions import Evaluator, Steps, is_runtime, target_name, unpack
from primscript.script.parser.lines import LineParser
from primscript.script.parser.lookahead import Lookahead
from primscript.script.parser.names import look_outside
from primscript.script.parser.source import SourceFile
from primscript.script.parser.syntax import Line

RESULT = "return"  # the name that a `return` assigns
_COMPARISONS = {"Equal": "equal", "NotEqual": "not_equal"}
_ONLY_NAMES = "a graph function can assign only to names; its tensors never change"
Names = dict[str, Any]


@dataclass(eq=False)
class Member:
    """A graph function that its module has declared. With no declared result, a use parses it."""

    name: str
    info: I.FuncStructInfo
    is_open: bool
    build: Callable[[], G.Function]

    @functools.cached_property
    def function(self) -> G.Function:
        was_open, self.is_open = self.is_open, False  # a call of itself sees what was declared
        built = self.build()
        self.info = built.struct_info if was_open else self.info
        return built

    def reference(self) -> G.GlobalVar:
        return G.GlobalVar(self.name, self.function.struct_info if self.is_open else self.info)

    def __call__(self, *args: Any) -> Any:
        raise ScriptError(f"`{self.name}` is a graph function, which only another graph function can call")


class GraphEvaluator(Evaluator):
    def Attribute(self, node: cst.Attribute) -> Steps:
        try:
            return _as_global((yield from super().Attribute(node)))
        except AttributeError as error:
            if not (isinstance(error.obj, G.Expr) and hasattr(error.obj.struct_info, str(error.name))):
                raise
            owner = syntax.Text(node.value)
            raise UnknownAttributeError(f"write {owner}.struct_info.{error.name} for this") from None

    def Subscript(self, node: cst.Subscript) -> Steps:
        return _as_global((yield from super().Subscript(node)))

    def conditionally(self, node: cst.CSTNode, test: Any, holds: bool) -> Steps:
        test, value = yield from super().conditionally(node, test, holds)
        if isinstance(value, G.Expr):
            raise ScriptError("to choose a graph value as the graph runs, use an `if` statement or R.where")
        return test, value

    def Comparison(self, node: cst.Comparison) -> Steps:
        """Outside a script, `==` on graph values is identity."""
        name = _COMPARISONS.get(type(node.comparisons[0].operator).__name__)
        if name is None or len(node.comparisons) > 1:
            return (yield from super().Comparison(node))
        left, right = (yield node.left), (yield node.comparisons[0].comparator)
        if isinstance(left, G.Expr) or isinstance(right, G.Expr):
            return NAMES[name](left, right)
        return left == right if name == "equal" else left != right

    def call(self, function: Any, args: list[Any], options: dict[str, Any]) -> Any:
        if function is print:
            return NAMES["print"](*args, **options)
        return super().call(function, args, options)


def _as_global(value: Any) -> Any:
    if isinstance(value, KernelSignature):
        return G.GlobalVar(value.name_hint)
    return value.reference() if isinstance(value, Member) else value


class Scope(Names):
    """What each name means at the statement being parsed."""

    def __init__(self, outside: Mapping[str, Any], lookahead: Lookahead) -> None:
        self.outside, self.lookahead = outside, lookahead

    def __missing__(self, name: str) -> Any:
        if name in self.lookahead.locals:
            problem = "is used before it is assigned, or is assigned in only one branch"
            raise UnknownNameError(f"`{name}` {problem}")
        return look_outside(name, self.outside, self)


class GraphBodyParser(LineParser):
    noun = "a graph function"

    def __init__(self, file: SourceFile, function: ast.FunctionDef, scope: Scope) -> None:
        super().__init__(file, GraphEvaluator(scope, file.span(function, header_only=True)))
        self.names, self.blocks = scope, frames.open_function().blocks
        self.lines: Iterator[Line] = iter(())  # what is left of the innermost body
        self.loops: list[ast.For] = []
        self.declared: dict[str, I.StructInfo | None] = {}
        self.sizes: set[str] = set()

    def body(self, suite: cst.BaseSuite, trees: list[ast.stmt]) -> None:
        self.run(syntax.lines_of(suite, trees))
        self.builder.comments += syntax.comments_below(suite)

    def run(self, lines: Iterator[Line]) -> None:
        outer, self.lines = self.lines, lines
        while RESULT not in self.names and (line := next(lines, None)):
            self.statement(line)
        self.lines = outer

    def Expr(self, node: cst.Expr, tree: ast.stmt) -> None:
        value = self.evaluate(node.value)
        if isinstance(value, G.Call | Cast):
            IRBuilder.name("_", frames.emit(value))

    def Return(self, node: cst.Return, tree: ast.stmt) -> None:
        if self.builder.innermost(frames.DataflowFrame):
            raise ScriptError("`return` belongs after the dataflow block; give the value to R.output first")
        value = self.evaluate(node.value) if node.value else None
        self.names[RESULT] = G.as_value(() if value is None else self.without_casts(value))

    def Assert(self, node: cst.Assert, tree: ast.stmt) -> None:
        test, message = self.evaluate(node.test), self.evaluate(node.msg) if node.msg else ""
        if isinstance(test, G.Expr) or is_runtime(test):
            text = str(message).replace("{", "{{").replace("}", "}}")
            IRBuilder.name("_", frames.emit(NAMES["assert_op"](test, format=text)))
        else:
            static_assert(test, message)

    # Assignments

    def Assign(self, node: cst.Assign, tree: ast.stmt) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target.target, value)
            if isinstance(target.target, cst.Name):
                value = self.names[expressions.identifier(target.target)]

    def AugAssign(self, node: cst.AugAssign, tree: ast.stmt) -> None:
        combine = expressions.BINARY[type(node.operator).__name__.removesuffix("Assign")]
        self.assign(node.target, combine(self.evaluate(node.target), self.evaluate(node.value)))

    def AnnAssign(self, node: cst.AnnAssign, tree: ast.stmt) -> None:
        name, annotation = target_name(node.target, _ONLY_NAMES), self.evaluate(node.annotation.annotation)
        # `Any` is for type checkers, and leaves the value as it is inferred.
        info = None if annotation is Any else I.as_info(annotation)
        if node.value is None:
            self.declared[name] = info
        else:
            self.bind(name, self.evaluate(node.value), info)

    def assign(self, target: cst.BaseExpression, value: Any) -> None:
        whole = value if isinstance(target, cst.Name) else self.without_casts(value)
        for node, part in unpack(target, whole):
            self.bind(target_name(node, _ONLY_NAMES), part)

    def without_casts(self, value: Any) -> Any:
        return frames.emit(value) if isinstance(value, Cast) else value

    def bind(self, name: str, value: Any, info: I.StructInfo | None = None) -> None:
        """A graph value gets a variable. Anything else stays a Python value."""
        if isinstance(value, E.Var) and not value.name:
            # `n = T.int64()` declares the size that "n" names, or if it is said again another.
            is_named = value.dtype == INT64 and name not in self.sizes
            value = ops.size_symbol(name) if is_named else IRBuilder.name(name, value)
            self.sizes.add(name)
        elif isinstance(value, MetaVar):
            value = value.value
        elif isinstance(value, Cast):
            if info is not None and fits(value.struct_info, info) is Fit.NEVER:
                raise TypeMismatchError(f"expected {info}, but the value is {value.struct_info}")
            value = IRBuilder.name(name, frames.emit(value))
        elif info is not None or _is_graph_value(value):
            value = IRBuilder.name(name, frames.emit(value, info))
        elif isinstance(value, list):
            value[:] = [frames.emit(part) if isinstance(part, G.Call | Cast) else part for part in value]
        self.names[name] = value

    # Control flow

    def With(self, node: cst.With, tree: ast.With) -> None:
        frame = self.evaluate(node.items[0].item)
        if not isinstance(frame, frames.DataflowFrame) or len(node.items) > 1 or node.items[0].asname:
            raise ScriptError("a graph function's only `with` is `with R.dataflow():`")
        with frame:
            self.body(node.body, tree.body)

    def For(self, node: cst.For, tree: ast.For) -> None:
        """A loop over Python values, or over a tuple, repeats its body now."""
        if node.orelse or node.asynchronous:
            raise ScriptError("a graph function's `for` can have no `else` or `async`")
        self.loops.append(tree)
        for value in self.repetitions(tree, self.evaluate(node.iter)):
            if RESULT in self.names:
                break
            self.names.update(expressions.unpack_names(node.target, value))
            self.body(node.body, tree.body)
        self.loops.pop()

    def If(self, node: cst.If, tree: ast.If) -> None:
        test = self.evaluate(node.test)
        if isinstance(test, G.Expr) or is_runtime(test):
            self.branches(G.as_condition(test), node, tree)
        elif test:
            self.body(node.body, tree.body)
        else:
            self.otherwise(node, tree)

    def otherwise(self, node: cst.If, tree: ast.If) -> None:
        if (arm := node.orelse) is None:
            return
        above, beside = syntax.comments_in(arm.leading_lines), syntax.comment_beside(arm.body)
        if isinstance(arm, cst.If):
            self.statement(Line(arm, tree.orelse[0], above, beside))
        else:
            self.builder.comments += [*above, beside] if beside else above
            self.body(arm.body, tree.orelse)

    def branches(self, condition: G.Expr, node: cst.If, tree: ast.If) -> None:
        """An `if` that the graph decides. Its value is what the branches leave for later lines."""
        condition = self.blocks.leaf(condition)
        span, comments, before = self.builder.span, self.builder.take_comments(), dict(self.names)
        self.blocks.open_branch()
        self.body(node.body, tree.body)
        first, paused = dict(self.names), self.blocks.pause_branch()
        self.restore(before)
        self.blocks.open_branch()
        self.otherwise(node, tree)
        if RESULT in first:
            self.run(self.lines)  # after an early `return`, the rest of the body is the `else`
        second = dict(self.names)
        self.builder.span = span
        passed = self.passed_on(tree, before, first, second)
        false_branch = self.blocks.close_branch(_packed(passed, second))
        self.blocks.open_branch(paused)
        true_branch = self.blocks.close_branch(_packed(passed, first))
        self.restore({name: value for name, value in first.items() if _same(value, second.get(name))})
        self.builder.comments[:0] = comments.above if comments else ()
        self.builder.comment_beside = comments.beside if comments else ""
        declared = self.declared.pop(passed[0], None) if len(passed) == 1 else None
        result = frames.emit(G.If(condition, true_branch, false_branch), declared)
        if len(passed) == 1:
            self.names[passed[0]] = IRBuilder.name("result" if RESULT in passed else passed[0], result)
        else:
            for name, part in zip(passed, result, strict=True):
                self.bind(name, part)

    def restore(self, names: Names) -> None:
        self.names.clear()
        self.names.update(names)

    def passed_on(self, tree: ast.If, before: Names, first: Names, second: Names) -> list[str]:
        if (RESULT in first) != (RESULT in second):
            raise ScriptError("if one branch of this `if` returns, the other must too")
        if RESULT in first:
            return [RESULT]
        changed = [name for name in first if name in second and not _same(first[name], second[name])]
        # Inside a loop, an earlier line runs again afterwards.
        start = self.loops[0].lineno if self.loops else (tree.end_lineno or 0) + 1
        read = [name for name in changed if self.names.lookahead.is_read_from(name, start)]
        made = [name for name in changed if name not in before and isinstance(first[name], G.Expr)]
        return read or made[-1:]  # an `if` whose value nothing reads still prints with one


def _is_graph_value(value: Any) -> bool:
    return isinstance(value, G.Expr) or (isinstance(value, tuple) and any(map(_is_graph_value, value)))


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)


def _packed(names: list[str], values: Names) -> Any:
    return values[names[0]] if len(names) == 1 else tuple(values[name] for name in names)
