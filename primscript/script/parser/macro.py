"""Expanding a `@T.macro` where a kernel calls it."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import libcst as cst

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.symbols import loaded
from primscript.ir.analysis.verify import always_returns
from primscript.ir.arith import Analyzer
from primscript.ir.core import E, S, ops, substitute
from primscript.ir.core.dtype import DType
from primscript.ir.core.errors import ScriptError, TypeMismatchError
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.operators import Operand
from primscript.ir.passes.exits import with_exits_at_end
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir.frames import BodyFrame, append, earlier_statements
from primscript.script.ir_builder.tir.function import FunctionFrame
from primscript.script.ir_builder.tir.statements import local_scalar
from primscript.script.parser import syntax
from primscript.script.parser.arrays import View, taken
from primscript.script.parser.body import BodyParser
from primscript.script.parser.entry import Definition
from primscript.script.parser.expressions import identifier
from primscript.script.parser.lookahead import Lookahead
from primscript.script.parser.modules import Members
from primscript.script.parser.names import Names, Outside, frozen, settled
from primscript.script.parser.source import SourceFile, is_decorated
from primscript.script.parser.widths import Widths


class _Returned(BaseException):
    """Unwinds a macro's body. Not an `Exception`, which the parser would report."""


class _MacroBody(BodyParser):
    result: Any = None

    def Return(self, node: cst.Return, tree: ast.stmt) -> None:
        value = self.evaluate(node.value) if node.value else None
        is_last = len(self.names.scopes) == 1 and self.builder.frames[-1] is self.frame
        if is_last and not self.returns:
            self.result = frozen(value, "result") if self.evaluate.emitted() > self.start else value
            raise _Returned
        mark = S.Return(span=self.builder.span)
        self.returns[mark] = value
        append(self.builder, mark)
        if is_last:
            raise _Returned

    def expand(self, node: cst.FunctionDef, tree: ast.FunctionDef, arguments: dict[str, Any]) -> Any:
        self.frame, self.start = self.builder.frames[-1], self.evaluate.emitted()
        self.returns: dict[S.Stmt, Any] = {}  # unless there is only one, at the end
        with contextlib.suppress(_Returned), self.unrolling():
            self.body(node.body, tree.body, [(cst.Name(name), v) for name, v in arguments.items()])
        return self.joined(tree.name) if self.returns else self.result

    def joined(self, name: str) -> Any:
        """The value of several `return`s, each of which stores into the same locals."""
        assert isinstance(self.frame, BodyFrame)
        body, values = S.seq(*self.frame.statements[self.start :]), list(self.returns.values())
        del self.frame.statements[self.start :]
        rows = [value if isinstance(value, tuple) else (value,) * (value is not None) for value in values]
        if len(set(map(len, rows))) > 1 or (rows[0] and not always_returns(body)):
            raise ScriptError(f"`{name}` must return the same number of values, whichever way it ends")
        if not all(ops.is_operand(part) and not isinstance(part, View) for row in rows for part in row):
            raise ScriptError(f"`{name}` returns from a branch or a loop, so it can return only numbers")
        results = [local_scalar(_common_dtype(column)) for column in zip(*rows, strict=True)]
        IRBuilder.name_many([name] * len(results), results)
        exits = {}
        for mark, row in zip(self.returns, rows, strict=True):
            casts = {r: ops.cast(value, r.dtype) for r, value in zip(results, row, strict=True)}
            exits[mark] = S.seq(*(S.BufferStore(r, value, (), span=mark.span) for r, value in casts.items()))
        self.frame.statements += S.statements(with_exits_at_end(body, exits))
        loads = tuple(result[()] for result in results)
        return loads if isinstance(values[0], tuple) else loads[0] if loads else None


def _common_dtype(values: Sequence[Any]) -> DType:
    typed = sorted(values, key=lambda value: not isinstance(value, Operand))  # so that a number meets them
    return functools.reduce(lambda a, b: ops.select(True, a, b), typed[1:], ops.as_expr(typed[0])).dtype


@dataclass(eq=False)
class Macro:
    """A function whose statements are inserted where it is called."""

    file: SourceFile
    tree: ast.FunctionDef
    node: cst.FunctionDef
    signature: inspect.Signature
    # Gives the names around the definition. Without it, the caller's are used.
    surroundings: Callable[[], Mapping[str, Any]] | None
    is_helper: bool = False  # a plain function, each of whose arguments is evaluated once

    def __post_init__(self) -> None:
        self.lookahead = Lookahead(self.tree)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **options: Any) -> Any:
        builder = IRBuilder.current()
        frame = builder.frames[-1] if builder.frames else None
        if not isinstance(frame, BodyFrame):
            raise ScriptError("a macro cannot be called here; call it in a statement of its own")
        arguments = self._arguments(args, options)
        kernel = builder.innermost(FunctionFrame)
        caller = kernel.names if kernel else None
        outside = self.surroundings() if self.surroundings else Outside() if caller is None else caller
        names = Names(outside, self.lookahead, Widths() if caller is None else caller.widths)
        span, start = builder.span, len(frame.statements)
        result = _MacroBody(self.file, self.tree, names).expand(self.node, self.tree, arguments)
        builder.span = span
        _pass_by_value(frame, start, arguments)
        return result

    def _arguments(self, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
        try:
            given = self.signature.bind(*args, **options)
        except TypeError as error:
            kind = "function" if self.is_helper else "macro"
            raise TypeMismatchError(f"the {kind} `{self.tree.name}` is called wrongly: {error}") from None
        given.apply_defaults()
        if self.is_helper:
            return {name: settled(name, taken(value, name)) for name, value in given.arguments.items()}
        return {name: frozen(v, name) if has_effects(v) else v for name, v in given.arguments.items()}


def _pass_by_value(frame: BodyFrame, start: int, arguments: dict[str, Any]) -> None:
    """Evaluate an argument before the macro's statements, if those store into what it loads."""
    loading = {v: name for name, v in arguments.items() if isinstance(v, E.PrimExpr) and loaded(v)}
    if not loading:
        return
    body = S.seq(*frame.statements[start:])
    views = [stmt for stmt in earlier_statements() if isinstance(stmt, S.DeclBuffer | S.MatchBuffer)]
    written = set(footprint(body, Analyzer(), views).writes)
    reads = {value: footprint(S.Evaluate(value), Analyzer(), views).reads for value in loading}
    stale = {value: E.Var(loading[value], value.dtype) for value in loading if written & set(reads[value])}
    frame.statements[start:] = [*map(S.Bind, stale.values(), stale), *S.statements(substitute(body, stale))]


def parse(definition: Definition, members: Members | None) -> Macro:
    file, tree, function = definition.file, definition.tree, definition.function
    surroundings = (lambda: Outside(*definition.variables())) if definition.options["hygienic"] else None
    made = Macro(file, tree, syntax.parse_function(file, tree), inspect.signature(function), surroundings)
    functools.update_wrapper(made, function)
    return made


def local_macro(parser: BodyParser, node: cst.FunctionDef, tree: ast.FunctionDef) -> Macro:
    """A `def` inside a kernel, which sees the kernel's names as they are when it is called."""
    if len(tree.decorator_list) > is_decorated(tree, "macro", "inline"):
        raise ScriptError("a function inside a kernel can have no decorator but @T.macro")
    own, parameters = node.params, []
    groups: Any = own.posonly_params, own.params, [own.star_arg], own.kwonly_params, [own.star_kwarg]
    kinds: Any = type(inspect.Parameter.VAR_KEYWORD)  # an enum, in that same order
    for kind, group in zip(kinds, groups, strict=True):
        for part in (part for part in group if isinstance(part, cst.Param)):
            default = frozen(parser.evaluate(part.default)) if part.default else inspect.Parameter.empty
            parameters.append(inspect.Parameter(identifier(part.name), kind, default=default))
    return Macro(parser.file, tree, node, inspect.Signature(parameters), lambda: parser.names)
