"""A function as libcst parses it, paired statement by statement with Python's own tree.

libcst keeps the comments; Python's tree has the positions, which libcst is slow to work out.
"""

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import libcst as cst

from primscript.ir.core.errors import ScriptError
from primscript.script.parser.source import SourceFile, check_depth

_RENDERER = cst.Module([])


@functools.lru_cache(maxsize=64)
def parse_function(file: SourceFile, tree: ast.FunctionDef) -> cst.FunctionDef:
    check_depth(file, tree)
    text = file.text_of(tree)
    try:
        module: Any = cst.parse_module(f"if 1:\n{text}" if tree.col_offset else text)
    except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
        raise ScriptError(f"libcst cannot read this function: {error}", file.span(tree, True)) from None
    function: cst.FunctionDef = module.body[0].body.body[0] if tree.col_offset else module.body[0]
    return function


class Text:
    """The text of a node, worked out only if an error asks for it."""

    __slots__ = ("node",)

    def __init__(self, node: cst.CSTNode) -> None:
        self.node = node

    def __str__(self) -> str:
        try:
            return _RENDERER.code_for_node(self.node)
        except RecursionError:
            return ""


@dataclass(slots=True)
class Line:
    """One statement, in both trees, with the comments above and beside it."""

    node: Any
    tree: Any
    above: list[str]
    beside: str


def comments_in(lines: Any) -> list[str]:
    return [line.comment.value.rstrip() for line in lines if line.comment]


def comment_beside(suite: cst.BaseSuite) -> str:
    """The comment after the colon that opens a body."""
    return "".join(comments_in([suite.header])) if isinstance(suite, cst.IndentedBlock) else ""


def comments_within(*nodes: cst.CSTNode) -> list[str]:
    """The comments inside brackets that span several lines."""
    found, stack = [], list(reversed(nodes))
    while stack:
        node = stack.pop()
        if isinstance(node, cst.Comment):
            found.append(node.value.rstrip())
        else:
            stack += reversed(node.children)
    return found


def lines_of(suite: cst.BaseSuite, trees: list[ast.stmt]) -> Iterator[Line]:
    twins = iter(trees)
    rows: Any = suite.body if isinstance(suite, cst.IndentedBlock) else [suite]
    for row in rows:
        above = comments_in(getattr(row, "leading_lines", ()))
        if not isinstance(row, cst.SimpleStatementLine | cst.SimpleStatementSuite):
            yield Line(row, next(twins), above, comment_beside(row.body) if hasattr(row, "body") else "")
            continue
        beside = "".join(comments_in([row.trailing_whitespace]))
        for part in row.body:
            yield Line(part, next(twins), above, beside)
            above, beside = [], ""


def comments_below(suite: cst.BaseSuite) -> list[str]:
    return comments_in(suite.footer) if isinstance(suite, cst.IndentedBlock) else []
