"""Where in a user's file a piece of a program was written."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, replace
from typing import Any

_SHOWN_WIDTH = 160


@dataclass(frozen=True, slots=True)
class Span:
    """A statement, or a part of one.

    The parser records only the statement's place. `part` is anything whose `str()` is the text
    of the expression meant, and is searched for only when an error needs a column.
    """

    filename: str
    line: int
    text: str  # the whole lines that the statement stands on
    offset: int = 0  # where in `text` it starts
    part: object = None

    def __reduce__(self) -> tuple[Any, ...]:
        part = None if self.part is None else str(self.part)
        return Span, (self.filename, self.line, self.text, self.offset, part)

    def narrow(self, part: object) -> Span:
        """The same statement, pointing at the text `str(part)` within it."""
        return Span(self.filename, self.line, self.text, self.offset, part)

    def narrow_again(self, part: str) -> Span:
        """Point at `part` within the part that this span already points at."""
        return replace(self, offset=self._extent()[0], part=part)

    @property
    def snippet(self) -> str:
        """The text that the span points at."""
        start, stop = self._extent()
        return self.text[start:stop]

    @property
    def position(self) -> tuple[int, int]:
        """The line and column, both counted from 1."""
        before = self.text[: self._extent()[0]]
        return self.line + before.count("\n"), len(before) - before.rfind("\n")

    def annotate(self, message: str) -> str:
        """The message with its place in front, and the marked line below."""
        line, column = self.position
        shown = self.text.split("\n")[line - self.line]
        lead, rest = shown[: column - 1][-_SHOWN_WIDTH:], shown[column - 1 :][:_SHOWN_WIDTH]
        marked = self.snippet.split("\n")[0][:_SHOWN_WIDTH]
        carets = " " * _width(lead.expandtabs(4)) + "^" * max(_width(marked), 1)
        marked_line = f"{line:5} | {(lead + rest).expandtabs(4)}\n      | {carets}"
        return f"{self.filename}:{line}:{column}: {message}\n{marked_line}"

    def _extent(self) -> tuple[int, int]:
        part = "" if self.part is None else str(self.part).strip()
        start = self.text.find(part, self.offset) if part else -1
        while start >= 0 and self._cuts_a_name(start, start + len(part)):
            start = self.text.find(part, start + 1)
        if start < 0:
            return self.offset, len(self.text.rstrip())
        return start, start + len(part)

    def _cuts_a_name(self, start: int, stop: int) -> bool:
        pairs = (self.text[max(at - 1, 0) : at + 1] for at in (start, stop))
        return any(len(pair) == 2 and f"_{pair}".isidentifier() for pair in pairs)


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


@dataclass(frozen=True, slots=True)
class Comments:
    """The comments around a statement, each with its `#`."""

    above: tuple[str, ...] = ()
    beside: str = ""
    below: tuple[str, ...] = ()
