"""How Python calls a kernel: keywords, defaults and results.

In the IR a result is a trailing buffer parameter, and a scalar one has no dimensions. Attributes say the
rest, so passes and back ends see a kernel like any other.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from primscript.ir.core.buffer import Buffer
from primscript.ir.core.errors import TypeMismatchError, suggest
from primscript.ir.core.expr import Var
from primscript.ir.core.module import PrimFunc

DEFAULTS = "ps.defaults"  # by the parameter's name
RESULTS = "ps.results"  # "buffer", or for a tuple "buffer", "scalar" or "none" for each item
Results = str | tuple[str, ...]


def result_kinds(results: Results) -> list[str]:
    """For each result that has a parameter, whether it is a "buffer" or a "scalar"."""
    return [kind for kind in ((results,) if isinstance(results, str) else results) if kind != "none"]


def inputs_of(func: PrimFunc) -> tuple[Var | Buffer, ...]:
    return func.params[: len(func.params) - len(result_kinds(func.attrs.get(RESULTS, ())))]


def results_of(func: PrimFunc) -> list[Buffer]:
    return [param for param in func.params[len(inputs_of(func)) :] if isinstance(param, Buffer)]


def returned(results: Results, values: Sequence[Any]) -> Any:
    """What a call gives, from a value for each result parameter."""
    if isinstance(results, str):
        return values[0]
    rest = iter(values)
    return tuple(None if kind == "none" else next(rest) for kind in results)


def bind_arguments(
    function: str, names: Sequence[str], defaults: Mapping[str, Any], args: Sequence[Any], keywords: Any
) -> list[Any]:
    """A value for each of the names, as Python would find it."""
    for name in keywords:
        if name not in names:
            raise TypeMismatchError(f"`{function}` has no parameter `{name}`{suggest(name, names)}")
        if names.index(name) < len(args):
            raise TypeMismatchError(f"`{function}` is given `{name}` twice")
    given = {**defaults, **keywords}
    missing = [name for name in names[len(args) :] if name not in given]
    if missing or len(args) > len(names):
        raise TypeMismatchError(
            f"`{function}` takes {len(names)} arguments ({', '.join(names)}), but is given "
            f"{len(args) + len(keywords)}{f', and no `{missing[0]}`' if missing else ''}"
        )
    return [*args, *(given[name] for name in names[len(args) :])]
