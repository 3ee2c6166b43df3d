"""The default schedule for a CPU."""

from __future__ import annotations

from primscript.backend.autoschedule.blocks import schedule_blocks
from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.memory import takes_too_much_memory
from primscript.backend.autoschedule.steps import attempt, kernel_of
from primscript.backend.autoschedule.tiling import Tiler
from primscript.backend.targets import Record
from primscript.ir.core.module import PrimFunc
from primscript.ir.schedule import Schedule


def schedule_cpu(func: PrimFunc, record: Record, choices: Choices) -> PrimFunc:
    sch = Schedule(func)
    with attempt(sch):
        sch.infer_blocks()
    with attempt(sch):
        schedule_blocks(sch, Tiler(sch, record.cpu, choices, record.cpu.threads, record.instructions))
    return func if takes_too_much_memory(func, kernel_of(sch)) else kernel_of(sch)
