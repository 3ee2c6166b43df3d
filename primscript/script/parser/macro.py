"""Expanding a `@T.macro` where a kernel calls it."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import libcst as cst

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.symbols import loaded
from primscript.ir.arith import Analyzer
from primscript.ir.core import expr as E
from primscript.ir.core import stmt as S
from primscript.ir.core.errors import ScriptError, TypeMismatchError
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.node import substitute
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir.frames import BodyFrame, earlier_statements
from primscript.script.ir_builder.tir.function import FunctionFrame
from primscript.script.parser import syntax
from primscript.script.parser.body import BodyParser
from primscript.script.parser.entry import Definition
from primscript.script.parser.expressions import identifier
from primscript.script.parser.lookahead import Lookahead
from primscript.script.parser.modules import Members
from primscript.script.parser.names import Names, Outside, frozen
from primscript.script.parser.source import SourceFile, is_decorated
from primscript.script.parser.widths import Widths


class _Returned(BaseException):
    """Unwinds a macro's body. Not an `Exception`, which the parser would report."""


class _MacroBody(BodyParser):
    result: Any = None

    def Return(self, node: cst.Return, tree: ast.stmt) -> None:
        if len(self.names.scopes) > 1 or self.builder.frames[-1] is not self.frame:
            raise ScriptError(
                "a macro cannot return from inside a loop, branch or block; assign a local and return that"
            )
        self.result = self.evaluate(node.value) if node.value else None
        if self.evaluate.emitted() > self.start:
            self.result = frozen(self.result, "result")
        raise _Returned

    def expand(self, node: cst.FunctionDef, tree: ast.FunctionDef, arguments: dict[str, Any]) -> Any:
        self.frame, self.start = self.builder.frames[-1], self.evaluate.emitted()
        try:
            with self.unrolling():
                self.body(node.body, tree.body, [(cst.Name(name), v) for name, v in arguments.items()])
        except _Returned:
            return self.result
        return None


@dataclass(eq=False)
class Macro:
    """A function whose statements are inserted where it is called."""

    file: SourceFile
    tree: ast.FunctionDef
    node: cst.FunctionDef
    signature: inspect.Signature
    # Gives the names around the definition. Without it, the caller's are used.
    surroundings: Callable[[], Mapping[str, Any]] | None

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
            raise TypeMismatchError(f"the macro `{self.tree.name}` is called wrongly: {error}") from None
        given.apply_defaults()
        return {name: frozen(v, name) if has_effects(v) else v for name, v in given.arguments.items()}


def _pass_by_value(frame: BodyFrame, start: int, arguments: dict[str, Any]) -> None:
    """Evaluate an argument before the macro's statements, if those store into what it loads."""
    loading = {v: name for name, v in arguments.items() if isinstance(v, E.PrimExpr) and loaded(v)}
    if not loading:
        return
    body = S.seq(*frame.statements[start:])
    views = [stmt for stmt in earlier_statements() if isinstance(stmt, S.DeclBuffer | S.MatchBuffer)]
    written = set(footprint(body, Analyzer(), views).writes)
    stale = {
        value: E.Var(name, value.dtype)
        for value, name in loading.items()
        if written.intersection(footprint(S.Evaluate(value), Analyzer(), views).reads)
    }
    frame.statements[start:] = [
        *(S.Bind(var, value) for value, var in stale.items()),
        *S.statements(substitute(body, stale)),
    ]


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
    parameters = []
    for kind, group in _parameter_groups(node.params):
        for part in group:
            default = frozen(parser.evaluate(part.default)) if part.default else inspect.Parameter.empty
            parameters.append(inspect.Parameter(identifier(part.name), kind, default=default))
    return Macro(parser.file, tree, node, inspect.Signature(parameters), lambda: parser.names)


def _parameter_groups(given: cst.Parameters) -> list[tuple[Any, Sequence[cst.Param]]]:
    kinds = inspect.Parameter
    return [
        (kinds.POSITIONAL_ONLY, given.posonly_params),
        (kinds.POSITIONAL_OR_KEYWORD, given.params),
        (kinds.VAR_POSITIONAL, [given.star_arg] if isinstance(given.star_arg, cst.Param) else []),
        (kinds.KEYWORD_ONLY, given.kwonly_params),
        (kinds.VAR_KEYWORD, [given.star_kwarg] if given.star_kwarg else []),
    ]
