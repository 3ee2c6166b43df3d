"""Errors for a user's mistakes. Each is an `Error` and also the builtin class that fits."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterable, Iterator

from primscript.ir.core.span import Span

COMPLEX_ADVICE = "keep the real and imaginary parts as two floats, such as those of `z.view(np.float32)`"


class Error(Exception):
    """A mistake in a program or a call. It shows the source line when it knows one."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span

    def __str__(self) -> str:
        return self.span.annotate(self.message) if self.span else self.message


class ScriptError(Error, ValueError):
    """Text that is not a program of the language."""


class ProgramError(Error, ValueError):
    """A value or a program that breaks a rule."""


class TypeMismatchError(Error, TypeError):
    """A value of the wrong type, dtype or count."""


class UnknownNameError(Error, NameError):
    """A name that is not defined where it is used."""


class UnknownAttributeError(Error, AttributeError):
    """An attribute that a namespace lacks."""


class UnknownKeyError(Error, KeyError):
    """A function or entry that a module lacks."""


class BoundsError(Error, IndexError):
    """An index outside its buffer, or the wrong number of indices."""


class RaceError(Error, ValueError):
    """Iterations that run at once and touch the same element."""


class LimitError(Error, ValueError):
    """A program past a stated limit of size or nesting."""


class ScheduleError(Error, ValueError):
    """A schedule step that does not apply, or that could change a result."""


class TargetError(Error, RuntimeError):
    """Something that a target, its tools or its device cannot do."""


class KernelAssertionError(Error, AssertionError):
    """An `assert` that failed while a kernel ran."""


class AllocationError(Error, MemoryError):
    """A buffer that could not be allocated while a kernel ran."""


class AutoscheduleWarning(RuntimeWarning):
    """A fault in the compiler, after which a kernel runs as written."""

    @staticmethod
    def about(kernel: str, error: Exception) -> AutoscheduleWarning:
        cause = error.message if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        outcome = f"scheduling `{kernel}` failed, so its loops run as written"
        warning = AutoscheduleWarning(f"{outcome}; please report this: {cause}")
        warning.__cause__ = error
        return warning


@contextlib.contextmanager
def reported_at(span: Span | None) -> Iterator[None]:
    """Give an error that has no line this one."""
    try:
        yield
    except Error as error:
        error.span = error.span or span
        raise


def suggest(name: str, choices: Iterable[str]) -> str:
    """The end of a message that offers the closest choice, or nothing if none is close."""
    close = difflib.get_close_matches(name, [c for c in choices if not c.startswith("_")], n=1)
    return f"; did you mean `{close[0]}`?" if close else ""
