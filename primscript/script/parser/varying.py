"""Calls whose result differs each time, such as `random()` or `next(it)`.

Python runs such a call once, during the parse, however often the kernel passes the line.
"""

import dis
import re
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from primscript.ir.core import E, walk

# Modules, classes and functions that draw, tell the time, or take from a sequence.
_STATEFUL = re.compile(
    r"rand|rng|secrets|uuid|time|perf_counter|monotonic|Generator|^_*next_*$|^send$|^pop|^read|^input$"
)
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR")
_REPEATS = 24  # a coin shows the same side this often once in 16 million


def varies(function: Any, result: Any, call_again: Callable[[], Any]) -> bool:
    """Whether a call gives other numbers when it is repeated. Only one that can reach state is repeated."""
    numbers = _numbers(result)
    if not numbers or not _reaches_state(function, set()):
        return False
    try:
        return any(_numbers(call_again()) != numbers for _ in range(_REPEATS))
    except (LookupError, StopIteration):  # its source ran dry
        return True


def _numbers(result: Any) -> list[str]:
    if isinstance(result, int | float | np.generic | np.ndarray) or type(result).__module__ == "torch":
        return [repr(result)]
    if isinstance(result, tuple | list):
        return [number for part in result for number in _numbers(part)]
    return [repr(item.value) for item in walk(result) if isinstance(item, E.IntImm | E.FloatImm)]


def _reaches_state(value: Any, seen: set[int]) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))
    if id(value) in seen or home.partition(".")[0] == "primscript" or isinstance(value, int | float | str):
        return False
    seen.add(id(value))
    function = getattr(value, "__func__", getattr(value, "func", value))  # of a method or a partial
    if not isinstance(function, FunctionType):
        owner = type(getattr(function, "__self__", function))
        words = (home, owner.__module__, owner.__name__, str(getattr(function, "__name__", "")))
        own = vars(type(function)).get("__call__")
        is_stateful = any(map(_STATEFUL.search, words))
        return is_stateful or (isinstance(own, FunctionType) and _reaches_state(own, seen))
    codes = [function.__code__, *(c for c in function.__code__.co_consts if isinstance(c, CodeType))]
    names = [name for code in codes for name in code.co_names]
    stores = any(step.opname in _STORES for code in codes for step in dis.get_instructions(code))
    if stores or any(map(_STATEFUL.search, (home, *names))):
        return True
    outer = [function.__globals__.get(name) for name in names]
    cells = [cell.cell_contents for cell in function.__closure__ or () if "empty" not in repr(cell)]
    return any(_reaches_state(other, seen) for other in (*outer, *cells) if other is not None)
