"""Pieces of source text: expressions that know their precedence, and indented lines."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from primscript.ir.core.dtype import BOOL, DType


class Level(enum.IntEnum):
    """How loosely an expression binds. Where C's order surprises people, it is LOOSE."""

    ATOM = 0
    UNARY = 1
    PRODUCT = 2
    SUM = 3
    COMPARE = 4
    AND = 5
    OR = 6
    LOOSE = 7


class Code(NamedTuple):
    """An expression with no effect."""

    text: str
    dtype: DType
    level: Level = Level.ATOM
    known: tuple[int, int] | None = None  # the least and greatest value of an integer
    unsigned: Code | None = None  # what a wrapping operation computed, before it was cast back

    def __str__(self) -> str:
        return self.text

    def within(self, level: Level) -> str:
        """The text, in parentheses if it binds more loosely than `level`."""
        return self.text if self.level <= level else f"({self.text})"

    @property
    def bounds(self) -> tuple[int, int]:
        return self.known or self.dtype.int_range

    @property
    def is_simple(self) -> bool:
        """Whether it is a name or a number, and so is cheap to repeat."""
        return self.text.lstrip("-").replace("_", "").replace(".", "").isalnum()


_LEVELS = {"*": Level.PRODUCT, "/": Level.PRODUCT, "%": Level.PRODUCT, "+": Level.SUM, "-": Level.SUM}
_LEVELS |= dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), Level.COMPARE)
_LEVELS |= {"&&": Level.AND, "||": Level.OR}


def infix(a: Code, symbol: str, b: Code, dtype: DType | None = None) -> Code:
    """`a symbol b`, with the parentheses that compilers ask for and no others."""
    level = _LEVELS.get(symbol, Level.LOOSE)
    right = Level.UNARY if level is Level.LOOSE else Level(min(level - 1, Level.COMPARE))
    chains = a.level is level and level not in (Level.COMPARE, Level.LOOSE)
    text = f"{a.text if chains else a.within(right)} {symbol} {b.within(right)}"
    return Code(text, dtype or (BOOL if level is Level.COMPARE else a.dtype), level)


def prefix(symbol: str, a: Code) -> Code:
    # Compilers warn of `!a == b`, so `!a` binds like a comparison.
    return Code(symbol + a.within(Level.ATOM), a.dtype, Level.COMPARE if symbol == "!" else Level.UNARY)


def apply(function: str, args: Iterable[object], dtype: DType) -> Code:
    return Code(f"{function}({', '.join(map(str, args))})", dtype)


def string_literal(text: str) -> str:
    """Any text as a C string. `?` is escaped too, since it may begin a trigraph."""
    special = {ord("\n"): "\\n", **{ord(char): "\\" + char for char in '"\\?'}}
    data = text.encode(errors="replace")
    return '"' + "".join(special.get(b) or (chr(b) if 32 <= b < 127 else f"\\{b:03o}") for b in data) + '"'


class Writer:
    """Collects lines."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def line(self, *lines: str) -> None:
        self.lines += lines

    @contextlib.contextmanager
    def aside(self) -> Iterator[list[str]]:
        """Collect what is written inside in a list of its own."""
        outer, self.lines = self.lines, []
        try:
            yield self.lines
        finally:
            self.lines = outer

    def indented(self, lines: Iterable[str]) -> None:
        self.lines += [f"  {line}" if line else "" for line in lines]

    @contextlib.contextmanager
    def braces(self, header: str = "") -> Iterator[None]:
        with self.aside() as inside:
            yield
        self.line(f"{header} {{".lstrip())
        self.indented(inside)
        self.line("}")
