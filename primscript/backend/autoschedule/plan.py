"""`autoschedule`: hand each kernel to the rules that its target's record names."""

import warnings
from typing import TypeVar

from primscript.backend.autoschedule import notes, records
from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.sizes import TYPICAL_SIZES, assuming
from primscript.backend.targets import describe
from primscript.ir.core import E, PrimFunc, find, replace
from primscript.ir.core.errors import AutoscheduleWarning
from primscript.ir.core.module import IRModule, as_module
from primscript.ir.core.target import Target

Program = TypeVar("Program", PrimFunc, IRModule)


def autoschedule(program: Program, target: Target | str = "llvm") -> Program:
    """The same program, scheduled for the target. Loops that are already scheduled are left as they are.

    The result may add the terms of a sum in another order, and its arrays must not overlap.
    """
    if isinstance(program, PrimFunc):
        return plan(program, target)  # type: ignore[return-value]
    return as_module(program).map_kernels(lambda kernel: plan(kernel, target))


def plan(func: PrimFunc, target: Target | str = "llvm", choices: Choices | None = None) -> PrimFunc:
    """With no `choices`, those that `tune` recorded are used."""
    record = describe(target := Target(target))
    choices = Choices(records.lookup(func, target) or {}) if choices is None else choices
    apart, typical = func.with_attr("tir.noalias", True), func.attrs.get(TYPICAL_SIZES, {})
    try:
        with assuming({var: typical[var.name] for var in find(func.params, E.Var) if var.name in typical}):
            scheduled: PrimFunc = record.part("rules")(apart, record, choices)
    except Exception as error:
        warnings.warn(AutoscheduleWarning.about(func.name, error), stacklevel=1)
        return apart
    if stale := [name for name in choices.values if name not in choices.taken]:
        problem = f"the tuning record's {', '.join(stale)} no longer applies"
        notes.refused(func, f"{problem}; run `primscript tune` again")
    return replace(scheduled, name=func.name)
