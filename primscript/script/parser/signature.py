"""The header of a kernel or a graph function: its annotations and its comments."""

from collections.abc import Iterator
from typing import Any

import libcst as cst

from primscript.ir.core import E, find
from primscript.ir.core.errors import ScriptError
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.parser import syntax
from primscript.script.parser.entry import Definition
from primscript.script.parser.expressions import Evaluator, identifier
from primscript.script.parser.modules import Members, own_names
from primscript.script.parser.names import Outside


class Signature:
    """Evaluates a function's annotations. Each may use the parameters before it."""

    def __init__(self, definition: Definition, members: Members | None) -> None:
        self.definition, self.members = definition, members
        self.names_float = False  # whether an annotation so far is Python's `float`
        self.node = syntax.parse_function(definition.file, definition.tree)
        self.span = definition.file.span(definition.tree, header_only=True)
        self.earlier: dict[str, Any] = {}
        self.sizes: dict[str, E.Var] = {}  # TVM prints a size as "n" where it first stands, and then as n
        layers = [self.earlier, own_names(members), definition.enclosing, *definition.variables(), self.sizes]
        self.evaluate = Evaluator(Outside(*layers), self.span)

    def annotation(self, key: str, node: cst.Annotation | None) -> Any:
        """Python's own value for an annotation if it has one, since it saw every enclosing variable."""
        value = self.definition.annotations.get(key, "")
        if node is None:
            return None
        if isinstance(value, str):
            value = self.evaluate(node.annotation)
        if isinstance(value, str):
            value = self.evaluate(cst.parse_expression(value))
        self.names_float = self.names_float or value is float
        return value

    def parameters(self, takes_defaults: bool = False) -> Iterator[tuple[str, Any]]:
        given = self.node.params
        if given.star_kwarg or isinstance(given.star_arg, cst.Param):
            raise ScriptError("a script function names each of its parameters, with no * or **", self.span)
        for param in (*given.posonly_params, *given.params, *given.kwonly_params):
            name = identifier(param.name)
            if param.default and not takes_defaults:
                raise ScriptError("a parameter can have no default", self.span.narrow(name))
            annotation = self.annotation(name, param.annotation)
            self.sizes.update({size.name: size for size in find(annotation, E.Var)})
            yield name, annotation

    def returns(self) -> Any:
        return self.annotation("return", self.node.returns)

    def take_comments(self, builder: IRBuilder) -> None:
        """Give the builder the comments around the header, for the function's frame to take."""
        builder.span = self.span
        builder.comments = self.definition.file.comments_above(self.definition.tree)
        if "#" in self.span.text:
            builder.comments += syntax.comments_within(self.node.whitespace_before_params, self.node.params)
        builder.comment_beside = syntax.comment_beside(self.node.body)
