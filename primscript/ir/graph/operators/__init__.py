"""Every operator by name, and the namespaces that users call them through."""

from __future__ import annotations

from typing import Any

from primscript.ir.core.errors import UnknownAttributeError, suggest
from primscript.ir.graph.calls import OPERATORS
from primscript.ir.graph.operators import elementwise, image, layout, nn, reductions

__all__ = ["NAMES", "OPERATORS", "elementwise", "image", "layout", "nn", "reductions"]


class Namespace:
    """A group of operators."""

    def __init__(self, title: str, names: dict[str, Any]) -> None:
        vars(self).update(names, _title=title)

    def __getattr__(self, name: str) -> Any:
        title = vars(self).get("_title")
        raise UnknownAttributeError(f"`{title}` has no `{name}`{suggest(name, vars(self))}")


def _group(prefix: str) -> dict[str, Any]:
    return {op.make.__name__: op.make for name, op in OPERATORS.items() if name.rpartition(".")[0] == prefix}


NAMES: dict[str, Any] = _group("")
NAMES |= {prefix: Namespace(f"R.{prefix}", _group(prefix)) for prefix in ("image", "memory", "nn")}
