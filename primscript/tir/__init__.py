"""Kernels as objects: their nodes, functions that build expressions, and schedules."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from primscript.compat.nodes import EXPRESSIONS, STATEMENTS
from primscript.ir.core.buffer import Buffer, BufferRegion
from primscript.ir.core.buffer import make_buffer as decl_buffer
from primscript.ir.core.errors import ScheduleError, UnknownAttributeError, suggest
from primscript.ir.core.expr import Var
from primscript.ir.core.functions import FUNCTIONS
from primscript.ir.core.module import PrimFunc
from primscript.ir.te.reducers import comm_reducer, max, min, sum
from primscript.tir import analysis, expr, stmt_functor

if TYPE_CHECKING:
    from primscript.tir import schedule
    from primscript.tir.schedule import IndexMap, Schedule, TensorIntrin

__all__ = [
    "Buffer",
    "BufferRegion",
    "IndexMap",
    "PrimFunc",
    "Schedule",
    "ScheduleError",
    "TensorIntrin",
    "Var",
    "analysis",
    "comm_reducer",
    "decl_buffer",
    "expr",
    "max",
    "min",
    "schedule",
    "stmt_functor",
    "sum",
]
_TABLED: dict[str, Any] = {**FUNCTIONS, **EXPRESSIONS, **STATEMENTS}
__all__ += [name for name in _TABLED if name not in __all__]


def __getattr__(name: str) -> Any:
    if name in _TABLED:
        return _TABLED[name]
    if name not in __all__:
        raise UnknownAttributeError(f"`tir` has no `{name}`{suggest(name, __all__)}")
    scheduling = import_module("primscript.tir.schedule")
    return scheduling if name == "schedule" else getattr(scheduling, name)
