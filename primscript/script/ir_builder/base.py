"""The builder, and the stack of frames that it keeps."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from primscript.ir.core import limits
from primscript.ir.core.errors import LimitError, ProgramError
from primscript.ir.core.expr import Address
from primscript.ir.core.node import set_field
from primscript.ir.core.span import Comments, Span

__all__ = ["IRBuilder"]

V = TypeVar("V")
F = TypeVar("F", bound="Frame")
_current: ContextVar[IRBuilder | None] = ContextVar("builder", default=None)


class IRBuilder:
    """Collects what the frames inside its `with` build."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.result: Any = None
        # The parser keeps these current, and the next statement to be built takes them.
        self.span: Span | None = None
        self.comments: list[str] = []
        self.comment_beside = ""
        self.built = 0  # how many statements

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _current.reset(self._token)

    @staticmethod
    def current() -> IRBuilder:
        builder = _current.get()
        if builder is None:
            raise ProgramError("this call belongs inside a @T.prim_func, or under `with IRBuilder():`")
        return builder

    @staticmethod
    def is_in_scope() -> bool:
        return _current.get() is not None

    def get(self) -> Any:
        """What the outermost frame built."""
        if self.result is None:
            raise ProgramError("the builder has not finished anything yet")
        return self.result

    @staticmethod
    def name(s: str, v: V) -> V:
        """Give a variable or a buffer its name."""
        symbol: Any = v.buffer if isinstance(v, Address) else v
        set_field(symbol, "name", s)
        return v

    @staticmethod
    def name_many(s: Sequence[str], vs: Sequence[V]) -> list[V]:
        return [IRBuilder.name(name, value) for name, value in zip(s, vs, strict=True)]

    def innermost(self, *kinds: type[F]) -> F | None:
        return next((frame for frame in reversed(self.frames) if isinstance(frame, kinds)), None)

    def take_comments(self) -> Comments | None:
        if not (self.comments or self.comment_beside):
            return None
        taken = Comments(tuple(self.comments), self.comment_beside)
        self.comments, self.comment_beside = [], ""
        return taken


def enclosing(kind: type[F], complaint: str, directly: bool = False) -> F:
    """The innermost open frame of a kind, for a call that needs one."""
    builder = IRBuilder.current()
    frame = builder.innermost(kind)
    if frame is None or (directly and frame is not builder.frames[-1]):
        raise ProgramError(complaint)
    return frame


class Frame:
    """A construct that is open while its `with` runs, and is built when that ends."""

    builder: IRBuilder

    def __enter__(self) -> Any:
        self.builder = IRBuilder.current()
        if len(self.builder.frames) > limits.NESTING:
            raise LimitError(f"statements nest more than {limits.NESTING} deep")
        self.span, self.comments = self.builder.span, self.builder.take_comments()
        self.builder.frames.append(self)
        return self.entered()

    def __exit__(self, kind: object, *error: object) -> None:
        self.builder.frames.pop()
        if kind is None:
            self.finish()

    def entered(self) -> Any:
        """What `with ... as` receives."""
        return self

    def finish(self) -> None:
        raise NotImplementedError
