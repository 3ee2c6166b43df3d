"""`te.create_schedule`. Its stages record what is asked, and the block primitives carry that out."""

from primscript.ir.te.legacy.schedule import AutoInlineInjective, Schedule, create_schedule
from primscript.ir.te.legacy.stage import Stage, TensorIntrin, decl_tensor_intrin

__all__ = [
    "AutoInlineInjective",
    "Schedule",
    "Stage",
    "TensorIntrin",
    "create_schedule",
    "decl_tensor_intrin",
]
