"""Building a module that has graph functions, and running it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from primscript import _settings
from primscript.backend.compile import compile
from primscript.backend.graph.machine import Executable
from primscript.backend.runtime.arguments import OverlapError
from primscript.backend.runtime.module import Module
from primscript.ir.core.dtype import HANDLE
from primscript.ir.core.expr import FuncCall
from primscript.ir.core.module import IRModule, PrimFunc
from primscript.ir.core.node import find, replace
from primscript.ir.core.stmt import Allocate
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
    if target.is_gpu or _settings.interpreting():  # a GPU's own build schedules, and minds overlap
        return compile(kernels, target, checked)
    built = _scheduled(kernels.map_kernels(lambda f: f.with_attr("tir.noalias", True)), target, checked)
    as_written = functools.cache(lambda: compile(kernels, target, checked))
    # Nothing checks the arguments that one kernel gives another.
    may_alias = any(map(_may_pass_aliases, kernels.kernels().values()))
    for name, kernel in kernels.kernels().items():
        if may_alias and find(kernel.body, FuncCall):
            built.functions[name] = as_written().functions[name]
        elif not kernel.noalias:
            built.functions[name] = _unless_overlapping(built.functions[name], as_written, name)
    return built


def _scheduled(kernels: IRModule, target: Target, checked: bool) -> Module:
    if target.kind == "llvm":  # which can then cache the schedules with the code
        from primscript.backend.llvm.build import build as build_for_llvm

        return build_for_llvm(kernels, target, checked, scheduled=True)
    from primscript.backend.autoschedule import autoschedule

    return compile(autoschedule(kernels, target), target, checked)


def _unless_overlapping(
    scheduled: Callable[..., Any], as_written: Callable[[], Module], name: str
) -> Callable[..., Any]:
    """A schedule takes different buffers to be different memory. Where they are not, keep the loops."""

    def call(*args: Any) -> Any:
        try:
            return scheduled(*args)
        except OverlapError:
            pass
        return as_written().functions[name](*args)

    return call


def _may_pass_aliases(kernel: PrimFunc) -> bool:
    """False if the pointers in each call of another kernel are to different parameters or allocations."""
    calls = find(kernel.body, FuncCall)
    if not calls:
        return False
    separate = {*kernel.buffers, *(stmt.buffer for stmt in find(kernel.body, Allocate))}
    for call in calls:
        buffers = [getattr(arg, "buffer", None) for arg in call.args if arg.dtype == HANDLE]
        if len(separate.intersection(buffers)) < len(buffers):
            return True
    return False
