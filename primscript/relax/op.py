"""The graph operators, for use with a BlockBuilder. They are the ones in `R`."""

from typing import Any

from primscript.ir.core.errors import UnknownAttributeError, suggest
from primscript.ir.graph.operators import NAMES as _NAMES

__all__ = sorted(_NAMES)
globals().update(_NAMES)


def __getattr__(name: str) -> Any:
    raise UnknownAttributeError(f"`relax.op` has no `{name}`{suggest(name, __all__)}")
