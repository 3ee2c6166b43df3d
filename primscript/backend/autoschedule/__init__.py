"""Schedules chosen from a program's structure, and applied through the public primitives."""

from __future__ import annotations

from importlib import import_module
from typing import TypeVar

from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.cpu import schedule_cpu
from primscript.backend.autoschedule.memory import takes_too_much_memory
from primscript.backend.autoschedule.stage import attempt
from primscript.backend.llvm.machine import machine_for
from primscript.backend.tuning import records
from primscript.ir.core.module import IRModule, PrimFunc, as_module
from primscript.ir.core.node import replace
from primscript.ir.core.target import Target
from primscript.ir.schedule import Schedule

__all__ = ["Choices", "autoschedule", "plan"]

Program = TypeVar("Program", PrimFunc, IRModule)


def autoschedule(program: Program, target: Target | str = "llvm") -> Program:
    """The same program, scheduled for the target. Loops that are already scheduled are left as they are.

    The result may add the terms of a sum in another order, and its arrays must not overlap.
    """
    if isinstance(program, PrimFunc):
        return replace(plan(program, target).mod["main"], name=program.name)  # type: ignore[no-any-return]
    return as_module(program).map_kernels(lambda kernel: autoschedule(kernel, target))


def plan(func: PrimFunc, target: Target | str = "llvm", choices: Choices | None = None) -> Schedule:
    """The schedule that `autoschedule` applies. With no `choices`, those that `tune` recorded are used."""
    target = Target(target)
    choices = Choices(records.lookup(func, target) or {}) if choices is None else choices
    sch = Schedule(func.with_attr("tir.noalias", True))
    unscheduled = sch.copy()
    with attempt(sch):
        sch.infer_blocks(serial=target.is_gpu)
    if target.is_gpu:
        import_module(f"{__name__}.gpu").schedule_gpu(sch, target, choices)
    elif target.kind == "hexagon":
        import_module(f"{__name__}.hexagon").schedule_hexagon(sch, target)
    else:
        with attempt(sch):
            schedule_cpu(sch, machine_for(target if target.kind == "llvm" else "llvm"), choices)
    return unscheduled if not target.is_gpu and takes_too_much_memory(func, sch.mod["main"]) else sch
