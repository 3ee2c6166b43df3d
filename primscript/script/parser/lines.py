"""What the parsers of kernels and of graph functions share: lines, their comments and their errors."""

import ast
import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

import libcst as cst

from primscript.ir.core import limits
from primscript.ir.core.errors import LimitError, ScriptError
from primscript.ir.core.span import Span
from primscript.ir.core.tracing import setting
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.parser import syntax
from primscript.script.parser.expressions import Evaluator
from primscript.script.parser.failures import located
from primscript.script.parser.source import SourceFile
from primscript.script.parser.syntax import Line


class _Unrolling:
    def __init__(self, builder: IRBuilder) -> None:
        self.builder, self.start, self.parsed = builder, builder.built, 0

    def count_statement(self) -> None:
        self.parsed += 1
        # Statements that build nothing, such as an `if` on a Python value, are cheaper but not free.
        if max(self.builder.built - self.start, self.parsed // 5) > limits.UNROLLED_STATEMENTS:
            amount = f"more than {limits.UNROLLED_STATEMENTS} statements"
            raise LimitError(f"loops over Python values and macros make {amount} here; loop with `range`")


_unrolling: ContextVar[_Unrolling | None] = ContextVar("unrolling", default=None)


class LineParser:
    """Each method of a subclass that is named after a kind of statement parses that kind."""

    noun: str  # what it parses, for messages

    def __init__(self, file: SourceFile, evaluate: Evaluator) -> None:
        self.file, self.evaluate, self.builder = file, evaluate, IRBuilder.current()

    def statement(self, line: Line) -> None:
        span = self.point_at(line)
        try:
            if (unrolling := _unrolling.get()) and unrolling.builder is self.builder:
                unrolling.count_statement()
            getattr(self, type(line.node).__name__, self.unsupported)(line.node, line.tree)
        except Exception as error:
            raise located(error, span)  # noqa: B904
        self.keep_comment()

    def point_at(self, line: Line) -> Span:
        span = self.builder.span = self.evaluate.span = self.file.span(line.tree, header_only=True)
        self.builder.comments += line.above
        if "#" in span.text and "\n" in span.text.rstrip():
            skipped = (cst.BaseSuite, cst.EmptyLine, cst.Else, cst.If)
            parts = [part for part in line.node.children if not isinstance(part, skipped)]
            self.builder.comments += syntax.comments_within(*parts)
        self.builder.comment_beside = line.beside
        return span

    def keep_comment(self) -> None:
        """A comment beside a line that built no statement goes above the next one."""
        if self.builder.comment_beside:
            self.builder.comments.append(self.builder.comment_beside)
            self.builder.comment_beside = ""

    def unrolling(self) -> contextlib.AbstractContextManager[object]:
        """Around a loop over Python values or a macro's body. Those inside it share its limit."""
        outer = _unrolling.get()
        return setting(
            _unrolling, outer if outer and outer.builder is self.builder else _Unrolling(self.builder)
        )

    def repetitions(self, loop: ast.For, values: Iterable[Any]) -> Iterator[Any]:
        """The values of a loop that is unrolled now, which may be endless."""
        for count, value in enumerate(values):
            if count * len(loop.body) >= limits.UNROLLED_STATEMENTS:
                raise LimitError(f"this loop makes more than {limits.UNROLLED_STATEMENTS} statements")
            yield value

    def unsupported(self, node: cst.CSTNode, tree: ast.stmt) -> NoReturn:
        hint = "; make it a member of the module" if isinstance(tree, ast.FunctionDef) else ""
        raise ScriptError(f"{self.noun} cannot contain this kind of statement ({type(tree).__name__}){hint}")

    def Pass(self, node: cst.Pass, tree: ast.stmt) -> None:
        pass
