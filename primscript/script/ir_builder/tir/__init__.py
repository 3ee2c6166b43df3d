"""The calls that build a kernel. `script.tir` offers the same names inside a `@T.prim_func`."""

from importlib import import_module
from typing import Any

from primscript.ir.core.errors import UnknownAttributeError, suggest
from primscript.ir.core.functions import CONSTRUCTORS, FUNCTIONS
from primscript.script.ir_builder.tir import annotations, foreign, layouts, spellings

# The names that each module of this package adds to `T`.
_PARTS = {
    "annotations": "Buffer Dim let meta_var var",
    "blocks": "axis init reads sblock sblock_attr where writes",
    "buffers": "alloc_buffer allocate allocate_const decl_buffer match_buffer",
    "function": "arg call_tir func_attr func_name func_ret prim_func",
    "loops": "env_thread grid launch_thread parallel serial thread_binding unroll vectorized",
    "notes": "attr comm_reducer index_map iter_var target",
    "spellings": """BufferLoad Call Range Var alloc_local alloc_scalar alloc_shared masked_load masked_store
        prefetch preflattened_buffer realize static_assert""",
    "statements": """Assert Else If Then While assume bind break_loop breakpoint buffer_store continue_loop
        evaluate local_scalar print ret tvm_storage_sync""",
}
_NAMES: dict[str, Any] = {**FUNCTIONS, **CONSTRUCTORS, **annotations.SCALAR_TYPES, **foreign.NAMES}
for _part, _names in _PARTS.items():
    _NAMES.update({name: getattr(import_module(f"{__name__}.{_part}"), name) for name in _names.split()})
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
