"""What changes while Python evaluates the body of a kernel or a compute.

`==` builds an expression, and to the compiler its truth is identity, so that nodes can be keys and list
items. To a body that would be a wrong answer, so there a test or a look-up of a run-time value raises.
"""

import contextlib
import opcode
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any

from primscript.ir.core.dtype import FLOAT32, DType
from primscript.ir.core.operators import Operand, refuse

_default_float: ContextVar[Callable[[], DType] | None] = ContextVar("default_float", default=None)
_bodies: list[None] = []  # one item for each open body, in any thread
_bodies_lock = threading.Lock()
# Making a dict hides nothing, and `table[key]` raises if it misses.
_HARMLESS_HASHING = ("BUILD_MAP", "MAP_ADD", "STORE_SUBSCR", "BINARY_SUBSCR", "BINARY_OP")


@contextlib.contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[Any]:
    """Give a context variable a value inside a `with`."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@contextlib.contextmanager
def tracing(default: Callable[[], DType]) -> Iterator[None]:
    """Evaluate a body, in which a Python float that meets no float has the dtype `default()`."""
    token = _default_float.set(default)
    # Hashing in Python would slow every pass, so the check is in place only while a body is open.
    with _bodies_lock:
        _bodies.append(None)
        Operand.__hash__ = _checked_hash  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        _default_float.reset(token)
        with _bodies_lock:
            _bodies.pop()
            if not _bodies:
                Operand.__hash__ = object.__hash__  # type: ignore[method-assign,assignment]


def default_float() -> DType:
    default = _default_float.get()
    return FLOAT32 if default is None else default()


def call_as_user(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a builtin for a script, so that what it tests counts as tested by the script."""
    return function(*args, **options)


def user_frame() -> FrameType | None:
    """For a special method: the frame of the body's own code that called it, if one did."""
    if _default_float.get() is None:
        return None
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and _package(frame) in sys.stdlib_module_names:
        frame = frame.f_back
    if frame is None or (_package(frame) == "primscript" and frame.f_code is not call_as_user.__code__):
        return None
    return frame


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _checked_hash(operand: Operand) -> int:
    frame = user_frame()
    if frame is not None:
        if hasattr(operand, "__index__"):
            return hash(operand.__index__())
        if opcode.opname[frame.f_code.co_code[frame.f_lasti]] not in _HARMLESS_HASHING:
            refuse(operand, "look it up in a set or a dict")
    return object.__hash__(operand)
