"""The statements of a kernel or a macro, turned into calls of the builder."""

import ast
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import libcst as cst

from primscript.ir.core import Buffer, E, S, ops, substitute
from primscript.ir.core.buffer import BufferRegion, region_of
from primscript.ir.core.errors import ScriptError
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.node import children, set_field
from primscript.ir.core.operators import Operand
from primscript.ir.passes.exits import with_exits_at_end
from primscript.script.ir_builder.base import Frame, IRBuilder
from primscript.script.ir_builder.tir import loops, spellings, statements
from primscript.script.ir_builder.tir.annotations import Let, annotated_dtype
from primscript.script.ir_builder.tir.frames import Capture, append
from primscript.script.ir_builder.tir.function import open_function
from primscript.script.parser import arrays, syntax
from primscript.script.parser.builtins import ALLOCATION_ADVICE
from primscript.script.parser.comparisons import has_operand
from primscript.script.parser.expressions import (
    combine,
    identifier,
    is_runtime,
    target_name,
    unpack,
    unpack_names,
)
from primscript.script.parser.lines import LineParser
from primscript.script.parser.lookahead import has_jumps
from primscript.script.parser.names import Names, Position, frozen
from primscript.script.parser.ordering import KernelEvaluator
from primscript.script.parser.source import SourceFile
from primscript.script.parser.syntax import Line

Bound = Iterable[tuple[cst.BaseExpression, Any]]
_NOT_A_PLACE = "a kernel can assign only to a name or to an element of a buffer"


class BodyParser(LineParser):
    noun = "a kernel"
    evaluate: KernelEvaluator

    def __init__(self, file: SourceFile, function: ast.FunctionDef, names: Names) -> None:
        super().__init__(file, KernelEvaluator(names, file.span(function, header_only=True)))
        self.names = names
        self.open_frames: list[contextlib.ExitStack] = []
        # For each enclosing `for` or `while`: how many of the kernel's loops it makes, or else its jumps.
        self.loops: list[int | list[S.Stmt]] = []

    def body(self, suite: cst.BaseSuite, trees: list[ast.stmt], bound: Bound = (), loop: Any = None) -> None:
        """Parse a body in the current scope. `bound` has what its header brings, which may be a `loop`."""
        position = Position(trees)
        positions = self.names.scopes[-1].positions
        positions.append(position)
        with contextlib.ExitStack() as opened:
            opened.callback(positions.pop)
            self.open_frames.append(opened)
            opened.callback(self.open_frames.pop)
            for target, value in bound:
                for name, part in unpack_names(target, value).items():
                    self.names.define(name, part, loop)
            for position.index, line in enumerate(syntax.lines_of(suite, trees)):
                with self.names.statement(line.tree):
                    self.statement(line)
            self.builder.comments += syntax.comments_below(suite)

    def nested(self, kind: str, suite: cst.BaseSuite, trees: list[ast.stmt], bound: Bound = ()) -> None:
        with self.names.scope(kind):
            self.body(suite, trees, bound)

    def Raise(self, node: cst.Raise, tree: ast.stmt) -> None:
        if len(self.names.scopes) > 1 or node.exc is None:
            raise ScriptError('a kernel cannot `raise`; write `assert condition, "message"`')
        raise self.evaluate(node.exc)

    def FunctionDef(self, node: cst.FunctionDef, tree: ast.stmt) -> None:
        from primscript.script.parser.macro import local_macro  # which is built on this module

        if not isinstance(tree, ast.FunctionDef):
            self.unsupported(node, tree)
        self.names.assign(tree.name, local_macro(self, node, tree))

    def opened(self, value: Any) -> Any:
        """A frame with no `with`, such as `T.launch_thread(...)`, lasts for the rest of the body."""
        return self.open_frames[-1].enter_context(value) if isinstance(value, Frame) else value

    def Expr(self, node: cst.Expr, tree: ast.stmt) -> None:
        before, value = self.evaluate.emitted(), self.evaluate(node.value)
        if isinstance(value, Frame):
            self.opened(value)
        elif callable(value) and not isinstance(node.value, cst.Call):
            raise ScriptError("this function is named and never called; add `()`")
        elif isinstance(value, Operand) and (self.evaluate.emitted() == before or has_effects(value)):
            if not isinstance(value, E.IntImm) and not has_effects(value):
                raise ScriptError("this value is computed and never used; assign it or store it")
            statements.evaluate(value)

    # Assignments

    def Assign(self, node: cst.Assign, tree: ast.stmt) -> None:
        value = self.opened(self.evaluate(node.value))
        pairs = [pair for target in node.targets for pair in unpack(target.target, value)]
        if len(pairs) > 1:
            pairs = _taken_together(pairs)
        for target, part in pairs:
            self.assign(target, part)

    def assign(self, target: cst.BaseExpression, value: Any) -> None:
        if isinstance(target, cst.Name):
            self.names.assign(identifier(target), value)
            return
        before = self.evaluate.emitted()
        place = self.place(target)
        self.store(target, place, self.evaluate.held(value, before))

    def place(self, target: cst.BaseExpression) -> Any:
        """The element or the region that a target names."""
        if not isinstance(target, cst.Subscript):
            raise ScriptError(_NOT_A_PLACE)
        owner = self.evaluate.indexed(self.evaluate(target.value), target.value)
        if not isinstance(owner, Buffer | BufferRegion):
            hint = f"; for a list or an array of your own, {ALLOCATION_ADVICE}" * isinstance(owner, Iterable)
            raise ScriptError(_NOT_A_PLACE + hint)
        return self.evaluate.part(owner, self.evaluate.run(self.evaluate.key(target)))

    def store(self, target: cst.CSTNode, place: Any, value: Any) -> None:
        self.builder.span = self.evaluate.span.narrow(syntax.Text(target))
        if getattr(place, "buffer", place) in (table.buffer for _, table in open_function().tables.values()):
            raise ScriptError(f"a Python sequence cannot change while the kernel runs; {ALLOCATION_ADVICE}")
        if isinstance(value, E.PrimExpr) and value.dtype.lanes > 1 and isinstance(place, BufferRegion):
            place = region_of(place).as_expr()
        elif arrays.is_vector(place) and not _is_whole(place) and not _has_items(value):
            place = place.as_expr()
        if isinstance(place, E.BufferLoad):
            statements.buffer_store(place.buffer, value, place.indices)
        elif isinstance(value, list | tuple) and has_operand(value):
            rows = arrays.items(place)
            arrays.require_shape([ops.index(len(value))], rows.shape, "the value")
            for at, item in enumerate(frozen(value)):
                self.store(target, rows.at(ops.index(at)), item)
        else:
            arrays.assign(place, value)

    def AugAssign(self, node: cst.AugAssign, tree: ast.stmt) -> None:
        operation = type(node.operator).__name__.removesuffix("Assign")
        if isinstance(node.target, cst.Name):
            old, before = self.evaluate(node.target), self.evaluate.emitted()
            # A slice that is updated and never read is meant as a view, not as a vector.
            self.evaluate.array(old, self.names.lookahead.reads(node.target.value) == 1)
            change = self.evaluate(node.value)
            if isinstance(old, list) and operation == "Add":
                self.evaluate.call(old.extend, [change], {})
            elif isinstance(old, Buffer | arrays.View):  # in place, as in NumPy
                self.store(node.target, old, combine(operation, old, change))
            else:
                self.assign(node.target, combine(operation, self.evaluate.held(old, before), change))
            return
        place = self.place(node.target)
        parts = tuple(part for part in children(place) if has_effects(part))
        place = substitute(place, {part: frozen(part) for part in parts if isinstance(part, E.PrimExpr)})
        if isinstance(place, E.BufferLoad):
            set_field(place, "span", self.evaluate.span.narrow(syntax.Text(node.target)))
        before, change = self.evaluate.emitted(), self.evaluate(node.value)
        indices, old = self.evaluate.held((tuple(children(place)), place), before)
        place = substitute(place, dict(zip(children(place), indices, strict=True)))
        self.store(node.target, place, combine(operation, old, change))

    def AnnAssign(self, node: cst.AnnAssign, tree: ast.stmt) -> None:
        name, annotation = target_name(node.target), self.evaluate(node.annotation.annotation)
        if node.value is None:
            self.names.declare(name, annotated_dtype(annotation))
            return
        value = self.opened(self.evaluate(node.value))
        if isinstance(value, Buffer | arrays.View) or (isinstance(value, E.Var) and not value.name):
            self.names.assign(name, value)
        elif isinstance(annotation, Let):
            self.names.assign(name, value, annotation.dtype or ops.as_expr(value).dtype)
        else:
            self.names.assign(name, value, annotated_dtype(annotation))

    # Control flow

    def For(self, node: cst.For, tree: ast.For) -> None:
        if node.orelse or node.asynchronous:
            raise ScriptError("a kernel's `for` can have no `else` or `async`")
        source, item = self.iterable(node.iter), None
        if arrays.is_array(source):
            items = arrays.items(source)
            source, item = loops.serial(items.shape[0]), items.at
        elif not isinstance(source, loops.LoopFrame):
            self.unrolled(node, tree, source)
            return
        with source as indices, self.loop(len(source.headers)), self.names.scope("loop"):
            value = indices if item is None else frozen(item(indices), getattr(tree.target, "id", "item"))
            self.body(node.body, tree.body, [(node.target, value)], tree)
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
                is_loop = isinstance(inner, loops.LoopFrame)
                return inner.reversed() if is_loop else self.evaluate.call(reversed, [inner], {})
        values = self.evaluate(node)
        self.evaluate.check_can_consume(values)
        return values

    @contextlib.contextmanager
    def loop(self, kind: int | list[S.Stmt]) -> Iterator[None]:
        self.loops.append(kind)
        yield
        self.loops.pop()

    def unrolled(self, node: cst.For, tree: ast.For, values: Iterable[Any]) -> None:
        """A loop over Python values repeats its body now."""
        if isinstance(self.evaluate.array(values), Operand):
            raise ScriptError(f"cannot loop over `{values}`; write range({values})")
        values, jumps = frozen(values), list[S.Stmt]()
        with self.loop(jumps), self.unrolling():
            if not has_jumps(tree):
                for value in self.repetitions(tree, values):
                    self.body(node.body, tree.body, [(node.target, value)])
                return
            with Capture() as whole:
                for value in self.repetitions(tree, values):
                    with Capture() as turn, self.names.scope("loop"):
                        self.body(node.body, tree.body, [(node.target, value)], tree)
                    whole += S.statements(_going_on(turn, jumps, S.Continue))
                    if any(stmt in jumps for stmt in whole):  # it is left for certain
                        break
            for stmt in S.statements(_going_on(whole, jumps, S.Break)):
                append(self.builder, stmt)

    def While(self, node: cst.While, tree: ast.While) -> None:
        if node.orelse:
            raise ScriptError("a kernel's `while` can have no `else`")
        with statements.While(True) as frame, self.loop(1):
            test = statements.condition_of(self.evaluate(node.test))
            if frame.statements:  # of a function that the test calls
                append(self.builder, S.when(ops.logical_not(test), S.Break()))
            else:
                frame.condition = test
            self.nested("loop", node.body, tree.body)

    def If(self, node: cst.If, tree: ast.If) -> None:
        """Arms that Python can settle are taken or dropped now. The first that it cannot starts an `if`."""
        arms = self.arms(node, tree)
        for arm, trees in arms:
            test = self.test(arm)
            if not isinstance(test, bool):
                for name in sorted(self.names.lookahead.escaping(tree)):
                    self.names.expect(name)
                self.branches(test, arm, trees, arms)
                return
            self.keep_comment()
            if test:
                self.body(arm.body, trees)
                return

    def branches(self, test: Any, arm: Any, trees: list[ast.stmt], others: Iterator[Any]) -> None:
        with contextlib.ExitStack() as opened:
            opened.enter_context(statements.If(test))
            self.branch(test, arm, trees)
            while test is not True and (following := next(others, None)):
                with Capture() as steps:
                    test = self.test(following[0])
                if steps:  # of a function that the test calls
                    opened.enter_context(statements.Else()).statements.extend(steps)
                    opened.enter_context(statements.If(test := ops.as_expr(test)))
                self.branch(test, *following)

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

    def test(self, arm: cst.If | cst.Else) -> Any:
        """An arm's condition: True or False if it is settled now."""
        if isinstance(arm, cst.Else):
            return True
        value = self.evaluate(arm.test)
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
                    raise ScriptError("`with` takes a construct such as T.sblock(...) or T.init()")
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

    def Break(self, node: cst.Break | cst.Continue, tree: ast.stmt) -> None:
        if not self.loops:
            raise ScriptError("`break` and `continue` need a loop")
        if isinstance(self.loops[-1], list):
            self.loops[-1].append(S.Continue() if isinstance(node, cst.Continue) else S.Break())
            append(self.builder, self.loops[-1][-1])
        elif isinstance(node, cst.Continue):
            statements.continue_loop()
        elif self.loops[-1] > 1:
            raise ScriptError("`break` is ambiguous in T.grid; write the loops one by one")
        else:
            statements.break_loop()

    Continue = Break


def _taken_together(pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Each target with its value as it is now, before any is stored, so that a swap swaps."""
    names = {id(part): identifier(t) for t, part in pairs if arrays.is_array(part) and type(t) is cst.Name}
    values = {id(part): part for _, part in pairs}
    values = {key: frozen(part, names.get(key, "value")) for key, part in values.items()}
    if any(type(t) is cst.Subscript and isinstance(values[id(part)], BufferRegion) for t, part in pairs[1:]):
        raise ScriptError("slices are views, so these would not swap; copy one to a buffer first")
    return [(target, values[id(part)]) for target, part in pairs]


def _has_items(value: Any) -> bool:
    return arrays.is_elementwise(value) or isinstance(value, list | tuple)


def _is_whole(region: BufferRegion) -> bool:
    """Whether it is `X[i, :]`, for which a loop is as right as a vector, and is scheduled better."""
    last = region.ranges()[-1]
    return E.int_value(last.start) == 0 and last.stop is region.buffer.shape[-1]


def _going_on(parts: list[S.Stmt], jumps: list[S.Stmt], kind: type) -> S.Stmt:
    return with_exits_at_end(S.seq(*parts), {jump: S.seq() for jump in jumps if isinstance(jump, kind)})
