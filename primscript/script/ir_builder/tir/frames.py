"""Frames that collect statements."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from primscript.ir.core import S, substitute
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.node import N, set_field
from primscript.ir.core.span import Comments
from primscript.script.ir_builder.base import Frame, IRBuilder

Notes = Mapping[str, Any] | None  # a statement's `annotations`


class BodyFrame(Frame):
    """A frame with a body of statements."""

    def __init__(self) -> None:
        self.statements: list[S.Stmt] = []
        self.made: dict[int, object] = {}  # by id, the Python objects that the parser's calls made here

    def build(self, body: S.Stmt) -> S.Stmt:
        raise NotImplementedError

    def without_lets(self, item: N) -> N:
        """With the values of this frame's lets in place of their variables."""
        for stmt in reversed(self.statements):
            if isinstance(stmt, S.Bind):
                item = substitute(item, {stmt.var: stmt.value})
        return item

    def take_body(self) -> S.Stmt:
        """The statements so far, with any comments that no statement followed."""
        if left := self.builder.take_comments():
            lines = (*left.above, left.beside) if left.beside else left.above
            if self.statements:
                last = self.statements[-1]
                own = last.comments or Comments()
                set_field(last, "comments", dataclasses.replace(own, below=own.below + lines))
            else:
                own = self.comments or Comments()
                self.comments = dataclasses.replace(own, above=own.above + lines)
        return S.seq(*self.statements)

    def finish(self) -> None:
        stmt = self.build(self.take_body())
        set_field(stmt, "span", self.span)
        set_field(stmt, "comments", self.comments)
        append(self.builder, stmt)


class SimpleFrame(BodyFrame):
    """A frame that wraps its body in one statement."""

    def __init__(self, wrap: Callable[[S.Stmt], S.Stmt]) -> None:
        super().__init__()
        self.wrap = wrap

    def build(self, body: S.Stmt) -> S.Stmt:
        return self.wrap(body)


class Capture(BodyFrame):
    """A frame whose statements go nowhere. Its user puts them where they belong."""

    def entered(self) -> Any:
        if self.comments:  # they are for the next statement
            self.builder.comments = list(self.comments.above)
            self.builder.comment_beside = self.comments.beside
        return self.statements

    def finish(self) -> None:
        pass


def append(builder: IRBuilder, stmt: S.Stmt) -> None:
    builder.built += 1
    if not builder.frames:
        builder.result = S.seq(builder.result, stmt) if isinstance(builder.result, S.Stmt) else stmt
    elif isinstance(frame := builder.frames[-1], BodyFrame):
        frame.statements.append(stmt)
    else:
        raise ProgramError("a statement cannot stand here; it needs a kernel, a loop or a branch around it")


def emit(kind: Callable[..., S.Stmt], *fields: Any) -> None:
    """Add a simple statement to the open frame."""
    builder = IRBuilder.current()
    append(builder, kind(*fields, span=builder.span, comments=builder.take_comments()))


def earlier_statements() -> list[S.Stmt]:
    """The finished statements of all open frames, whose definitions are in scope."""
    frames = IRBuilder.current().frames
    return [stmt for frame in frames if isinstance(frame, BodyFrame) for stmt in frame.statements]
