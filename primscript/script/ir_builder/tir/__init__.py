"""The calls that build a kernel. `script.tir` offers the same names inside a `@T.prim_func`."""

from typing import Any

from primscript.ir.core.errors import UnknownAttributeError, suggest
from primscript.ir.core.functions import CONSTRUCTORS, FUNCTIONS
from primscript.script.ir_builder.tir import (
    annotations,
    blocks,
    buffers,
    foreign,
    function,
    layouts,
    loops,
    notes,
    spellings,
    statements,
)

_NAMES: dict[str, Any] = {**FUNCTIONS, **CONSTRUCTORS, **annotations.SCALAR_TYPES, **foreign.NAMES}
for _part in (annotations, blocks, buffers, function, loops, notes, spellings, statements):
    _NAMES.update({name: getattr(_part, name) for name in _part.__all__})
_NAMES.update({old: _NAMES[new] for old, new in spellings.RENAMED.items()})

globals().update(_NAMES)
__all__ = sorted(_NAMES)


def __getattr__(name: str) -> Any:
    if (scalar := annotations.unlisted_type(name)) is not None:
        return scalar
    if foreign.result_rule(name) is not None:
        return foreign.function(name)
    if name in ("S", "TileLayout"):  # only TVM's prints have a use for them
        return getattr(layouts, name)
    hint = f"; {spellings.ABSENT[name]}" if name in spellings.ABSENT else suggest(name, __all__)
    raise UnknownAttributeError(f"`T` has no `{name}`{hint}")
