"""The classes of expressions."""

from typing import Any

from primscript.compat.nodes import EXPRESSIONS
from primscript.ir.core.errors import UnknownAttributeError, suggest

__all__ = list(EXPRESSIONS)


def __getattr__(name: str) -> Any:
    if name not in EXPRESSIONS:
        raise UnknownAttributeError(f"`tir.expr` has no `{name}`{suggest(name, __all__)}")
    return EXPRESSIONS[name]
