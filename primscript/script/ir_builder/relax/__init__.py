"""The calls that build a graph function. `script.relax` offers most of them inside an `@R.function`."""

from typing import Any

from primscript.ir.core.errors import UnknownAttributeError, suggest
from primscript.script.ir_builder.relax import ir
from primscript.script.ir_builder.relax.values import VALUES

_NAMES = VALUES | {name: getattr(ir, name) for name in ir.__all__}
__all__ = sorted(_NAMES)
globals().update(_NAMES)


def __getattr__(name: str) -> Any:
    raise UnknownAttributeError(f"`R` has no `{name}`{suggest(name, __all__)}")
