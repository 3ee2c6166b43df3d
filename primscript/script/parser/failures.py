"""Turning whatever goes wrong during a parse into an error that shows the user's line."""

import re

from primscript.ir.core import errors
from primscript.ir.core.span import Span

_COUNTERPARTS: dict[type[BaseException], type[errors.Error]] = {
    TypeError: errors.TypeMismatchError,
    NameError: errors.UnknownNameError,
    AttributeError: errors.UnknownAttributeError,
    KeyError: errors.UnknownKeyError,
    IndexError: errors.BoundsError,
    RecursionError: errors.LimitError,
}


def located(error: Exception, span: Span | None) -> errors.Error:
    """The error itself if it is ours. One from Python or a helper keeps its builtin class."""
    if isinstance(error, errors.Error):
        error.span = error.span or span
        return error
    kind = next((ours for theirs, ours in _COUNTERPARTS.items() if isinstance(error, theirs)), None)
    message = str(error) if kind and not isinstance(error, KeyError) else f"{type(error).__name__}: {error}"
    message = re.sub(r"[\w.]+\.<locals>\.", "", message)
    message += "; if a function calls itself, write a loop" * isinstance(error, RecursionError)
    if isinstance(error, AttributeError) and error.name and "did you mean" not in message:
        message += errors.suggest(error.name, dir(error.obj))
    result = (kind or errors.ScriptError)(message, span)
    result.__cause__ = error
    return result
