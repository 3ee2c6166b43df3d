"""Building a module that has graph functions, and running it."""

from __future__ import annotations

from primscript import _settings
from primscript.backend.compile import compile
from primscript.backend.graph.machine import Executable
from primscript.backend.runtime.module import Module
from primscript.ir.core.module import IRModule
from primscript.ir.core.node import replace
from primscript.ir.core.target import Target
from primscript.ir.graph.operators.layout import VIEWS
from primscript.ir.graph.passes.dead_code import remove_dead_code
from primscript.ir.graph.passes.fold_constants import fold_constants
from primscript.ir.graph.passes.fuse import fuse_ops
from primscript.ir.graph.passes.legalize import legalize_ops
from primscript.ir.graph.passes.plan_memory import plan_memory


def optimize(module: IRModule) -> IRModule:
    """The module as the VM runs it: kernels, views and allocations."""
    module = remove_dead_code(fold_constants(module))
    return plan_memory(fuse_ops(legalize_ops(module, VIEWS)))


def build(module: IRModule, target: Target, checked: bool) -> Executable:
    planned = optimize(module)
    kernels = {name: replace(kernel, private=False) for name, kernel in planned.kernels().items()}
    built = _build_kernels(replace(planned, functions=kernels), target, checked) if kernels else None
    return Executable(module, target, checked, planned, built or Module(IRModule(), target, {}))


def _build_kernels(kernels: IRModule, target: Target, checked: bool) -> Module:
    if target.is_gpu or _settings.interpreting():  # a GPU's own build schedules what has no threads
        return compile(kernels, target, checked)
    if target.kind == "llvm":  # which can then cache the schedules with the code
        from primscript.backend.llvm.build import build as build_for_llvm

        return build_for_llvm(kernels, target, checked, scheduled=True)
    from primscript.backend.autoschedule import autoschedule

    return compile(autoschedule(kernels, target), target, checked)
