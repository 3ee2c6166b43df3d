"""What the rules chose and what they refused, for `explain`. Nothing is kept unless it is listening."""

import contextlib
import re
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from primscript.ir.core import E, S, find, walk
from primscript.ir.core.span import Span
from primscript.ir.core.tracing import setting


class Note(NamedTuple):
    span: Span | None
    text: str
    is_refusal: bool


_notes: ContextVar[list[Note] | None] = ContextVar("notes", default=None)


def listening() -> contextlib.AbstractContextManager[list[Note]]:
    return setting(_notes, [])


def is_listening() -> bool:
    return _notes.get() is not None


def spans(subject: object) -> Iterator[Span]:
    """The places in the user's text that are under a node."""
    return (span for item in walk(subject) if isinstance(span := getattr(item, "span", None), Span))


def chose(subject: object, text: str) -> None:
    _add(subject, text, False)


def refused(subject: object, text: str) -> None:
    _add(subject, text, True)


def _add(subject: object, text: str, is_refusal: bool) -> None:
    if (taken := _notes.get()) is not None:
        for axis in (axis for block in find(subject, S.Block) for axis in block.axes):
            if isinstance(axis.value, E.Var):
                text = re.sub(rf"\b{re.escape(axis.var.name)}\b", in_user_names(axis.value.name), text)
        taken.append(Note(next(spans(subject), None), text, is_refusal))


def mark() -> int:
    return len(_notes.get() or ())


def retract(since: int) -> None:
    """Forget the notes of steps that were undone."""
    del (_notes.get() or [])[since:]


def in_user_names(text: str) -> str:
    """Without the name of the step, dtypes, and the suffixes that steps give to loops and buffers."""
    text = re.sub(r"^\w+: ", "", text)
    text = re.sub(r"T\.int64\((-?\d+)\)", r"\1", text)
    return re.sub(r"(?<=\w)(_(\d|fused|init|update|local|staged|pad|rf|total|body|step))+\b", "", text)
