"""The statements of a kernel or a macro, turned into calls of the builder."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import libcst as cst

from primscript.ir.core import expr as E
from primscript.ir.core import ops
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.errors import ScriptError
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.node import set_field
from primscript.ir.core.operators import Operand
from primscript.script.ir_builder.base import Frame, IRBuilder
from primscript.script.ir_builder.tir import loops, spellings, statements
from primscript.script.ir_builder.tir.annotations import Let, annotated_dtype
from primscript.script.parser import syntax
from primscript.script.parser.expressions import (
    combine,
    identifier,
    is_runtime,
    refuse_pointer,
    target_name,
    unpack,
    unpack_names,
)
from primscript.script.parser.lines import LineParser
from primscript.script.parser.names import Names, Position, frozen
from primscript.script.parser.ordering import KernelEvaluator
from primscript.script.parser.source import SourceFile
from primscript.script.parser.syntax import Line

Bound = Iterable[tuple[cst.BaseExpression, Any]]
_NOT_A_PLACE = "a kernel can assign only to a name or to an element of a buffer"


class BodyParser(LineParser):
    evaluate: KernelEvaluator

    def __init__(self, file: SourceFile, function: ast.FunctionDef, names: Names) -> None:
        super().__init__(file, KernelEvaluator(names, file.span(function, header_only=True)))
        self.names = names
        self.open_frames: list[contextlib.ExitStack] = []
        self.loops: list[int] = []  # how many of the kernel's loops each enclosing `for` or `while` makes

    def body(self, suite: cst.BaseSuite, trees: list[ast.stmt], bound: Bound = ()) -> None:
        """Parse a body in the current scope. `bound` has the targets and values that its header brings."""
        position = Position(trees)
        positions = self.names.scopes[-1].positions
        positions.append(position)
        with contextlib.ExitStack() as opened:
            opened.callback(positions.pop)
            self.open_frames.append(opened)
            opened.callback(self.open_frames.pop)
            for target, value in bound:
                self.define(target, value)
            for position.index, line in enumerate(syntax.lines_of(suite, trees)):
                self.statement(line)
            self.builder.comments += syntax.comments_below(suite)

    def nested(self, kind: str, suite: cst.BaseSuite, trees: list[ast.stmt], bound: Bound = ()) -> None:
        with self.names.scope(kind):
            self.body(suite, trees, bound)

    def unsupported(self, node: cst.CSTNode, tree: ast.stmt) -> NoReturn:
        raise ScriptError(f"a kernel cannot contain this kind of statement ({type(tree).__name__})")

    def FunctionDef(self, node: cst.FunctionDef, tree: ast.stmt) -> None:
        from primscript.script.parser.macro import local_macro  # which is built on this module

        if not isinstance(tree, ast.FunctionDef):
            self.unsupported(node, tree)
        self.names.assign(tree.name, local_macro(self, node, tree))

    def opened(self, value: Any) -> Any:
        """A frame with no `with`, such as `T.launch_thread(...)`, lasts for the rest of the body."""
        return self.open_frames[-1].enter_context(value) if isinstance(value, Frame) else value

    def Expr(self, node: cst.Expr, tree: ast.stmt) -> None:
        value = self.evaluate(node.value)
        if isinstance(value, Frame):
            self.opened(value)
        elif callable(value) and not isinstance(node.value, cst.Call):
            raise ScriptError("this function is named and never called; add `()`")
        elif isinstance(value, Operand):
            if not isinstance(value, E.IntImm) and not has_effects(value):
                raise ScriptError("this value is computed and never used; assign it or store it")
            statements.evaluate(value)

    # Assignments

    def Assign(self, node: cst.Assign, tree: ast.stmt) -> None:
        value = self.opened(self.evaluate(node.value))
        pairs = [pair for target in node.targets for pair in unpack(target.target, value)]
        if len(pairs) > 1:
            # All values are taken before any is stored, so that a swap swaps.
            taken = {id(part): part for _, part in pairs}
            taken = {key: frozen(part) for key, part in taken.items()}
            pairs = [(target, taken[id(part)]) for target, part in pairs]
        for target, part in pairs:
            self.assign(target, part)

    def assign(self, target: cst.BaseExpression, value: Any) -> None:
        if isinstance(target, cst.Name):
            self.names.assign(identifier(target), value)
            return
        before = self.evaluate.emitted()
        buffer, indices = self.place(target)
        self.store(target, buffer, indices, self.evaluate.held(value, before))

    def place(self, target: cst.BaseExpression) -> tuple[Buffer, tuple[Any, ...]]:
        if not isinstance(target, cst.Subscript):
            raise ScriptError(_NOT_A_PLACE)
        buffer = self.evaluate(target.value)
        refuse_pointer(buffer, target.value)
        if not isinstance(buffer, Buffer):
            raise ScriptError(_NOT_A_PLACE)
        key = self.evaluate.run(self.evaluate.key(target))
        return buffer, tuple(key) if isinstance(key, tuple | list) else (key,)

    def store(self, target: cst.CSTNode, buffer: Buffer, indices: tuple[Any, ...], value: Any) -> None:
        self.builder.span = self.evaluate.span.narrow(syntax.Text(target))
        statements.buffer_store(buffer, value, indices)

    def AugAssign(self, node: cst.AugAssign, tree: ast.stmt) -> None:
        operation = type(node.operator).__name__.removesuffix("Assign")
        if isinstance(node.target, cst.Name):
            old, before = self.evaluate(node.target), self.evaluate.emitted()
            change = self.evaluate(node.value)
            if isinstance(old, list) and operation == "Add":
                self.evaluate.call(old.extend, [change], {})
            else:
                self.assign(node.target, combine(operation, self.evaluate.held(old, before), change))
            return
        buffer, indices = self.place(node.target)
        indices = tuple(frozen(index) if has_effects(index) else index for index in indices)
        old, before = buffer[indices], self.evaluate.emitted()
        if isinstance(old, E.BufferLoad):
            set_field(old, "span", self.evaluate.span.narrow(syntax.Text(node.target)))
        change = self.evaluate(node.value)
        indices, old = self.evaluate.held((indices, old), before)
        self.store(node.target, buffer, indices, combine(operation, old, change))

    def AnnAssign(self, node: cst.AnnAssign, tree: ast.stmt) -> None:
        name, annotation = target_name(node.target), self.evaluate(node.annotation.annotation)
        if node.value is None:
            self.names.declare(name, annotated_dtype(annotation))
            return
        value = self.opened(self.evaluate(node.value))
        if isinstance(value, Buffer) or (isinstance(value, E.Var) and not value.name):
            self.names.assign(name, value)
        elif isinstance(annotation, Let):
            self.names.assign(name, value, annotation.dtype or ops.as_expr(value).dtype)
        else:
            self.names.assign(name, value, annotated_dtype(annotation))

    # Control flow

    def For(self, node: cst.For, tree: ast.For) -> None:
        if node.orelse or node.asynchronous:
            raise ScriptError("a kernel's `for` can have no `else` or `async`")
        source = self.iterable(node.iter)
        if not isinstance(source, loops.LoopFrame):
            self.unrolled(node, tree, source)
            return
        with source as indices, self.loop(len(source.headers)):
            self.nested("loop", node.body, tree.body, [(node.target, indices)])
            # With a step, or with one name for several loops, the IR's variables are still unnamed.
            hint = "i" if isinstance(indices, list) else f"{getattr(tree.target, 'id', 'i')}_step"
            for header in source.headers:
                IRBuilder.name(header.loop_var.name or hint, header.loop_var)

    def iterable(self, node: cst.BaseExpression) -> Any:
        if isinstance(node, cst.Call) and isinstance(node.func, cst.Name):
            function = self.evaluate(node.func)
            if function is range:
                args, options = self.evaluate.run(self.evaluate.arguments(node))
                return loops.serial(*args, **options)
            if function is reversed and len(node.args) == 1:
                inner = self.iterable(node.args[0].value)
                return inner.reversed() if isinstance(inner, loops.LoopFrame) else reversed(inner)
        values = self.evaluate(node)
        self.evaluate.check_can_consume(values)
        return values

    @contextlib.contextmanager
    def loop(self, depth: int) -> Iterator[None]:
        self.loops.append(depth)
        yield
        self.loops.pop()

    def unrolled(self, node: cst.For, tree: ast.For, values: Iterable[Any]) -> None:
        """A loop over Python values repeats its body now."""
        if isinstance(values, Operand):
            raise ScriptError(f"cannot loop over `{values}`; write range({values})")
        values = frozen(values)
        with self.loop(0), self.unrolling():
            for value in self.repetitions(tree, values):
                self.body(node.body, tree.body, [(node.target, value)])

    def define(self, target: cst.BaseExpression, value: Any) -> None:
        for name, part in unpack_names(target, value).items():
            self.names.define(name, part)

    def condition(self, node: cst.BaseExpression) -> Any:
        """A test that may run many times or not at all."""
        return self.evaluate.run(self.evaluate.conditionally(node))

    def While(self, node: cst.While, tree: ast.While) -> None:
        if node.orelse:
            raise ScriptError("a kernel's `while` can have no `else`")
        with statements.While(True) as frame, self.loop(1):
            frame.condition = statements.condition_of(self.condition(node.test))
            self.nested("loop", node.body, tree.body)

    def If(self, node: cst.If, tree: ast.If) -> None:
        """Arms that Python can settle are taken or dropped now. The first that it cannot starts an `if`."""
        arms = self.arms(node, tree)
        for arm, trees in arms:
            test = self.test(arm, started=False)
            if not isinstance(test, bool):
                for name in sorted(self.names.lookahead.escaping(tree)):
                    self.names.expect(name)
                with statements.If(test):
                    self.branch(test, arm, trees)
                    while test is not True and (following := next(arms, None)):
                        test = self.test(following[0], started=True)
                        self.branch(test, *following)
                return
            self.keep_comment()
            if test:
                self.body(arm.body, trees)
                return

    def arms(self, node: Any, tree: ast.If) -> Iterator[tuple[cst.If | cst.Else, list[ast.stmt]]]:
        """An `if`, its `elif`s and its `else`, each with the statements of its body."""
        yield node, tree.body
        while (node := node.orelse) is not None:
            above, beside = syntax.comments_in(node.leading_lines), syntax.comment_beside(node.body)
            if isinstance(node, cst.Else):
                self.builder.comments += [*above, beside] if beside else above
                yield node, tree.orelse
                return
            (tree,) = tree.orelse  # type: ignore[assignment]
            self.point_at(Line(node, tree, above, beside))
            yield node, tree.body

    def branch(self, test: Any, arm: cst.If | cst.Else, trees: list[ast.stmt]) -> None:
        if test is not False:
            with statements.BranchFrame(None if test is True else statements.condition_of(test)):
                self.nested("branch", arm.body, trees)

    def test(self, arm: cst.If | cst.Else, started: bool) -> Any:
        """An arm's condition: True or False if it is settled now."""
        if isinstance(arm, cst.Else):
            return True
        value = self.condition(arm.test) if started else self.evaluate(arm.test)
        # `if T.bool(True):` asks for the statement itself.
        is_literal = isinstance(value, E.IntImm) and isinstance(arm.test, cst.Call)
        return value if is_runtime(value) or is_literal else bool(value)

    def With(self, node: cst.With, tree: ast.With) -> None:
        with contextlib.ExitStack() as opened:
            named: list[tuple[cst.BaseExpression, Any]] = []
            for item in node.items:
                value = self.evaluate(item.item)
                # `with T.allocate(...) as data:` has already added its statement.
                if not isinstance(value, Frame | Buffer | E.Address | E.Var | None):
                    raise ScriptError(
                        "`with` takes a construct such as T.sblock(...), T.init() or T.attr(...)"
                    )
                entered = opened.enter_context(value) if isinstance(value, Frame) else value
                if item.asname:
                    named.append((item.asname.name, entered))
            self.nested("block", node.body, tree.body, named)

    def Assert(self, node: cst.Assert, tree: ast.stmt) -> None:
        test = self.evaluate(node.test)
        message = self.evaluate(node.msg) if node.msg else ""
        if isinstance(test, Operand):
            statements.Assert(test, message)
        else:
            spellings.static_assert(test, message)

    def Return(self, node: cst.Return, tree: ast.stmt) -> None:
        statements.ret(self.evaluate(node.value) if node.value else None)

    def Break(self, node: cst.Break | cst.Continue, tree: ast.stmt) -> None:
        if not self.loops or not self.loops[-1]:
            raise ScriptError("`break` and `continue` need a loop that runs in the kernel, such as `range`")
        if isinstance(node, cst.Continue):
            statements.continue_loop()
        elif self.loops[-1] > 1:
            raise ScriptError("`break` is ambiguous in T.grid; write the loops one by one")
        else:
            statements.break_loop()

    Continue = Break
