"""Checked rewrites of a kernel's loops and blocks. A step that could change a result is refused."""

from primscript.ir.schedule.handles import BlockRV, ExprRV, LoopRV
from primscript.ir.schedule.layout import IndexMap
from primscript.ir.schedule.schedule import Schedule
from primscript.ir.schedule.tensorize import TensorIntrin
from primscript.ir.schedule.trace import Trace

__all__ = ["BlockRV", "ExprRV", "IndexMap", "LoopRV", "Schedule", "TensorIntrin", "Trace"]
