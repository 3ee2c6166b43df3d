"""The Python functions that graphs call by name."""

from collections.abc import Callable
from typing import Any

from primscript.ir.core.errors import ProgramError, TypeMismatchError, UnknownKeyError, suggest

_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def register_func(func_name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """Let `R.call_packed` and its kin call a function by a name. Without `f`, this is a decorator."""
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)
    if f is None:
        return lambda function: register_func(func_name, function, override)
    if not isinstance(func_name, str) or not callable(f):
        raise TypeMismatchError(f"register_func takes a name and a function, not {func_name!r} and {f!r}")
    if _FUNCTIONS.get(func_name, f) is not f and not override:
        hint = "pass override=True to replace it"
        raise ProgramError(f"a function `{func_name}` is already registered; {hint}")
    _FUNCTIONS[func_name] = f
    return f


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """The function registered under a name."""
    if name not in _FUNCTIONS and not allow_missing:
        hint = suggest(name, _FUNCTIONS) or "; register it with primscript.register_func"
        raise UnknownKeyError(f"no function `{name}` is registered{hint}")
    return _FUNCTIONS.get(name)
