"""The pipeline from a kernel as written to a host function and the GPU kernels that it launches."""

from __future__ import annotations

from primscript.backend.autoschedule import autoschedule
from primscript.backend.checks import check_kernel
from primscript.backend.devices.limits import limits_of
from primscript.backend.imported import gather_imports
from primscript.ir.analysis.verify import verify_well_formed
from primscript.ir.core.module import IRModule, PrimFunc
from primscript.ir.core.node import replace, walk
from primscript.ir.core.stmt import For
from primscript.ir.core.target import Target
from primscript.ir.passes.bind_calls import bind_calls
from primscript.ir.passes.expand_arithmetic import expand_arithmetic
from primscript.ir.passes.flatten_buffers import flatten_buffers
from primscript.ir.passes.gpu.align import align_threads
from primscript.ir.passes.gpu.barriers import insert_barriers
from primscript.ir.passes.gpu.guards import guard_indices
from primscript.ir.passes.gpu.inline import inline_calls
from primscript.ir.passes.gpu.launches import globalize_temporaries, mark_launches
from primscript.ir.passes.gpu.merge import SharedMemory, merge_threads
from primscript.ir.passes.gpu.narrow import narrow_indices
from primscript.ir.passes.gpu.prefetch import prefetch_tiles
from primscript.ir.passes.gpu.reductions import lower_reductions
from primscript.ir.passes.gpu.split import fold_grid, split_host_device
from primscript.ir.passes.gpu.threads import is_thread_loop, thread_loops
from primscript.ir.passes.gpu.vthreads import lower_vthreads
from primscript.ir.passes.lower_init import lower_init
from primscript.ir.passes.place_buffers import place_buffers
from primscript.ir.passes.remove_blocks import remove_blocks
from primscript.ir.passes.resolve_views import resolve_views
from primscript.ir.passes.simplify import simplify
from primscript.ir.passes.split_guards import split_guards_in_threads
from primscript.ir.passes.unroll import unroll
from primscript.ir.passes.vectorize import VectorUnit, vectorize

_VECTORS = VectorUnit(128, most_lanes=8, widths=(2, 4, 8))


def lower_module(module: IRModule, target: Target, checked: bool = True) -> IRModule:
    """A host function for each public kernel, and private functions that run on the device.

    Only OpenCL checks indices at run time: its driver may run kernels in this process, unprotected.
    """
    verify_well_formed(module)
    module = bind_calls(module.map_kernels(gather_imports))
    public = [func for func in module.kernels().values() if not func.private]
    lowered = replace(module, functions={})
    for func in public or module.kernels().values():
        launching = _lower_launches(_scheduled(inline_calls(func, module), target), target)
        if checked and target.kind == "opencl":
            launching = guard_indices(launching)
        host, kernels = split_host_device(launching, {*module, *lowered})
        lowered.update({kernel.name: _lower_kernel(kernel, target) for kernel in kernels})
        lowered[func.name] = flatten_buffers(host)
    return lowered


def _scheduled(func: PrimFunc, target: Target) -> PrimFunc:
    """With threads for the work that has none. The function is `noalias` if that took any step."""
    outside = walk(func.body, lambda item: not is_thread_loop(item))
    if not any(isinstance(item, For) and not item.thread for item in outside):
        return func
    scheduled = autoschedule(func, target)
    return scheduled if len(thread_loops(scheduled.body)) > len(thread_loops(func.body)) else func


def _lower_launches(func: PrimFunc, target: Target) -> PrimFunc:
    limits = limits_of(target)
    func = resolve_views(func)
    func = lower_reductions(func, limits.warp_size)
    func = lower_init(func)
    func = remove_blocks(func)
    func = mark_launches(func)
    func = place_buffers(func)
    func = check_kernel(func, False)
    func = globalize_temporaries(func)
    func = lower_vthreads(func)
    func = align_threads(func)
    func = insert_barriers(func)
    return merge_threads(func, SharedMemory(limits.shared_bytes, bool(limits.launch_bytes)))


def _lower_kernel(kernel: PrimFunc, target: Target) -> PrimFunc:
    is_wgsl = target.kind in ("vulkan", "webgpu")
    if is_wgsl:
        kernel = fold_grid(kernel, limits_of(target).grid[0])
    kernel = simplify(kernel)
    kernel = unroll(kernel)
    kernel = prefetch_tiles(kernel)
    if not is_wgsl:
        kernel = split_guards_in_threads(kernel)
    kernel = flatten_buffers(kernel)
    if not is_wgsl:
        kernel = vectorize(kernel, _VECTORS)
    kernel = narrow_indices(kernel, small_buffers=is_wgsl)
    return expand_arithmetic(kernel)
