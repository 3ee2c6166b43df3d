"""Tensor expressions: say what each element is, and get a kernel or a schedule for it."""

from typing import Any

from primscript.ir.core.errors import UnknownAttributeError, suggest
from primscript.ir.core.functions import FUNCTIONS
from primscript.ir.core.intrinsics import INTRINSICS
from primscript.ir.te.legacy import create_schedule, decl_tensor_intrin
from primscript.ir.te.operations import (
    ComputeOp,
    ExternOp,
    PlaceholderOp,
    ScanOp,
    compute,
    extern,
    extern_primfunc,
    placeholder,
    scan,
    tag_scope,
)
from primscript.ir.te.prim_func import create_prim_func
from primscript.ir.te.reducers import comm_reducer, max, min, sum
from primscript.ir.te.tensor import Tensor, reduce_axis, size_var, thread_axis, var

__all__ = [
    "ComputeOp",
    "ExternOp",
    "PlaceholderOp",
    "ScanOp",
    "Tensor",
    "comm_reducer",
    "compute",
    "create_prim_func",
    "create_schedule",
    "decl_tensor_intrin",
    "extern",
    "extern_primfunc",
    "max",
    "min",
    "placeholder",
    "reduce_axis",
    "scan",
    "size_var",
    "sum",
    "tag_scope",
    "thread_axis",
    "var",
]
# The functions of values. Those for pointers, vectors and calls are in `tir`.
_FUNCTIONS = (
    *INTRINSICS,
    *("all", "any", "cast", "const", "if_then_else", "infinity", "max_value", "min_value", "power"),
    *("ceildiv", "div", "floordiv", "floormod", "indexdiv", "indexmod", "truncdiv", "truncmod"),
)
__all__ += _FUNCTIONS


def __getattr__(name: str) -> Any:
    if name not in _FUNCTIONS:
        raise UnknownAttributeError(f"`te` has no `{name}`{suggest(name, __all__)}")
    return FUNCTIONS[name]
