"""The pipeline from a kernel as written to one that a CPU or DSP code generator can spell."""

from __future__ import annotations

from primscript.backend.checks import check_kernel
from primscript.backend.imported import gather_imports
from primscript.backend.llvm.machine import machine_for
from primscript.ir.analysis.verify import verify_well_formed
from primscript.ir.core.dtype import INT32, INT64
from primscript.ir.core.errors import TargetError
from primscript.ir.core.module import IRModule, PrimFunc
from primscript.ir.core.stmt import For, find_statements
from primscript.ir.core.target import Target
from primscript.ir.passes.bind_calls import bind_calls
from primscript.ir.passes.expand_arithmetic import Expand, expand_arithmetic
from primscript.ir.passes.fast_math import EXPANSIONS, expand_math
from primscript.ir.passes.flatten_buffers import flatten_buffers
from primscript.ir.passes.lower_init import lower_init
from primscript.ir.passes.place_buffers import place_buffers
from primscript.ir.passes.propagate_locals import propagate_locals
from primscript.ir.passes.remove_blocks import remove_blocks
from primscript.ir.passes.resolve_views import resolve_views
from primscript.ir.passes.simplify import simplify
from primscript.ir.passes.split_guards import split_guards
from primscript.ir.passes.unroll import unroll
from primscript.ir.passes.vectorize import VectorUnit, vectorize


def lower_module(module: IRModule, target: Target, checked: bool = True) -> IRModule:
    verify_well_formed(module)
    return bind_calls(module).map_kernels(lambda func: _lower(func, target, checked))


def _lower(func: PrimFunc, target: Target, checked: bool) -> PrimFunc:
    _refuse_threads(func, target)
    func = gather_imports(func)
    func = resolve_views(func)
    func = lower_init(func)
    func = remove_blocks(func)
    func = propagate_locals(func)
    func = place_buffers(func)
    func = check_kernel(func, checked)
    func = simplify(func)
    func = unroll(func)
    func = split_guards(func)
    func = flatten_buffers(func, INT32 if target.kind == "hexagon" else INT64)
    func = vectorize(func, vector_unit(target))
    func = expand_math(func)
    return expand_arithmetic(func, ~Expand.CASTS if target.kind == "llvm" else Expand.ALL)


def vector_unit(target: Target) -> VectorUnit:
    if target.kind == "hexagon":
        return VectorUnit(1024, 128, widths=(4, 32, 64, 128))  # LLVM takes other widths apart, slowly
    bits = machine_for(target if target.kind == "llvm" else Target("llvm")).vector_bits
    return (
        VectorUnit(2 * bits, 128, masks=True, chained=EXPANSIONS)
        if target.kind == "llvm"
        else VectorUnit(bits)
    )


def _refuse_threads(func: PrimFunc, target: Target) -> None:
    for loop in find_statements(func.body, For):
        if loop.thread:
            raise TargetError(
                f"this loop is bound to {loop.thread}, which needs a GPU target, not {target.kind}", loop.span
            )
