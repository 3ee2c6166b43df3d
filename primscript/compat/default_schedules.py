"""`tvm.dlight`, and the `schedule_*` functions of `topi.cuda` and its like.

TVM has a default schedule for each kind of kernel. Here one set of rules reads the kernel itself.
"""

from types import SimpleNamespace
from typing import Any

from primscript.compat.passes import DefaultGPUSchedule, Pass
from primscript.ir.te.legacy import create_schedule

__all__ = ["ApplyDefaultSchedule", "cpu", "gpu"]

_RULES = "Fallback GEMV GeneralReduction LowBatchGEMV Matmul RMSNorm Reduction Transpose"
cpu = gpu = SimpleNamespace(**dict.fromkeys(_RULES.split(), lambda *options: None))


def ApplyDefaultSchedule(*rules: Any) -> Pass:
    """`autoschedule`, whichever rules are named."""
    return DefaultGPUSchedule()


def __getattr__(name: str) -> Any:
    """Any `schedule_*` is an empty schedule, whose threads `build` chooses for a GPU."""
    if not name.startswith("schedule_"):
        raise AttributeError(name)
    return create_schedule
