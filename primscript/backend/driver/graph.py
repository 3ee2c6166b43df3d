"""Building a module that has graph functions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from primscript.backend.driver import cache
from primscript.backend.driver.build import build
from primscript.backend.driver.request import Request
from primscript.backend.graph.machine import Executable
from primscript.backend.runtime.arguments import OverlapError
from primscript.backend.runtime.module import Module
from primscript.ir.core import E, IRModule, PrimFunc, S, find, replace
from primscript.ir.core.dtype import HANDLE
from primscript.ir.core.functions import Function


def planned_graph(module: IRModule) -> IRModule:
    def optimized() -> IRModule:
        from primscript.backend.graph.optimize import optimize  # which a warm start does not need

        return optimize(module)

    return cache.graph(module, optimized)


def build_graph(request: Request) -> Executable:
    planned = planned_graph(request.program)
    kernels = {name: replace(kernel, private=False) for name, kernel in planned.kernels().items()}
    built = Module(IRModule(), request.target, {})
    if kernels:
        built = _build_kernels(dataclasses.replace(request, program=replace(planned, functions=kernels)))
    return Executable(request.program, request.target, request.checked, planned, built)


def _build_kernels(request: Request) -> Module:
    if request.record.is_gpu:  # whose functions mind overlap themselves
        return build(request)
    kernels = request.program
    apart = kernels.map_kernels(lambda kernel: kernel.with_attr("tir.noalias", True))
    built = build(dataclasses.replace(request, program=apart, scheduled=True))
    as_written = functools.cache(lambda: build(request))
    # Nothing checks the arguments that one kernel gives another.
    may_alias = any(map(_may_pass_aliases, kernels.kernels().values()))
    for name, kernel in kernels.kernels().items():
        if may_alias and find(kernel.body, E.FuncCall):
            built.functions[name] = as_written().functions[name]
        elif not kernel.noalias:
            built.functions[name] = _unless_overlapping(built.functions[name], as_written, name)
    return built


def _unless_overlapping(scheduled: Function, as_written: Callable[[], Module], name: str) -> Function:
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
    calls = find(kernel.body, E.FuncCall)
    if not calls:
        return False
    separate = {*kernel.buffers, *(stmt.buffer for stmt in find(kernel.body, S.Allocate))}
    for call in calls:
        buffers = [getattr(arg, "buffer", None) for arg in call.args if arg.dtype == HANDLE]
        if len(separate.intersection(buffers)) < len(buffers):
            return True
    return False
