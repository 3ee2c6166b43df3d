"""The passes from a kernel as written to one that a code generator can spell, in order.

A pass under `if "name" in passes` runs for the targets whose records name it.
"""

from primscript.backend.lower.checks import check_kernel
from primscript.backend.lower.dot_products import use_dot_products
from primscript.backend.lower.keep_serial import keep_serial
from primscript.backend.lower.prefetch import prefetch_loads
from primscript.backend.lower.streams import stream_stores
from primscript.backend.targets import Record
from primscript.backend.targets.gpu import Limits
from primscript.ir.core import IRModule, PrimFunc, S, replace
from primscript.ir.core.errors import TargetError
from primscript.ir.passes.bind_calls import bind_calls
from primscript.ir.passes.expand_arithmetic import Expand, expand_arithmetic
from primscript.ir.passes.fast_math import expand_math
from primscript.ir.passes.flatten_buffers import flatten_buffers
from primscript.ir.passes.gpu.align import align_threads
from primscript.ir.passes.gpu.barriers import insert_barriers
from primscript.ir.passes.gpu.guards import guard_indices
from primscript.ir.passes.gpu.launches import globalize_temporaries, mark_launches
from primscript.ir.passes.gpu.merge import SharedMemory, merge_threads
from primscript.ir.passes.gpu.narrow import narrow_indices
from primscript.ir.passes.gpu.prefetch import prefetch_tiles
from primscript.ir.passes.gpu.split import fold_grid, split_host_device
from primscript.ir.passes.gpu.vthreads import lower_vthreads
from primscript.ir.passes.lower_blocks import lower_blocks
from primscript.ir.passes.place_buffers import place_buffers
from primscript.ir.passes.propagate_locals import propagate_locals
from primscript.ir.passes.simplify import simplify
from primscript.ir.passes.split_guards import split_guards, split_guards_in_threads
from primscript.ir.passes.unroll import unroll
from primscript.ir.passes.vectorize import vectorize


def lower_module(module: IRModule, record: Record, checked: bool, proved: bool = False) -> IRModule:
    """For a GPU, whose calls are inlined already, each kernel becomes a host function and its launches.

    A module is `proved` if it is a schedule of one that needed no checks.
    """
    if record.limits is None:
        loops = bind_calls(module).map_kernels(lambda func: _as_loops(func, record))
        return loops.map_kernels(lambda func: _flattened(check_kernel(func, checked, proved), record))
    lowered = replace(module, functions={})
    for func in module.kernels().values():
        launching = _as_launches(func, record.limits)
        if checked and "guard_indices" in record.passes:
            launching = guard_indices(launching)
        host, kernels = split_host_device(launching, {*module, *lowered})
        lowered.update({kernel.name: _flattened(kernel, record) for kernel in kernels})
        lowered[func.name] = flatten_buffers(host)
    return lowered


def _as_loops(func: PrimFunc, record: Record) -> PrimFunc:
    for loop in S.find_statements(func.body, S.For):
        if loop.thread:
            message = f"this loop is bound to {loop.thread}, which needs a GPU target, not {record.kind}"
            raise TargetError(message, loop.span)
    if "keep_serial" in record.passes:
        func = keep_serial(func, record.vectors)
    func = lower_blocks(func)
    func = propagate_locals(func)
    return place_buffers(func)


def _as_launches(func: PrimFunc, limits: Limits) -> PrimFunc:
    func = lower_blocks(func, limits.warp_size)
    func = mark_launches(func)
    func = place_buffers(func)
    func = check_kernel(func, False)
    func = globalize_temporaries(func)
    func = lower_vthreads(func)
    func = align_threads(func)
    func = insert_barriers(func)
    return merge_threads(func, SharedMemory(limits.shared_bytes, bool(limits.launch_bytes)))


def _flattened(func: PrimFunc, record: Record) -> PrimFunc:
    passes = record.passes
    if record.limits and "fold_grid" in passes:
        func = fold_grid(func, record.limits.grid[0])
    func = simplify(func)
    func = unroll(func)
    if record.is_gpu:
        func = prefetch_tiles(func)
    if "split_guards" in passes:
        func = split_guards(func)
    if "split_guards_in_threads" in passes:
        func = split_guards_in_threads(func)
    func = flatten_buffers(func, record.index_dtype)
    if "use_dot_products" in passes:
        func = use_dot_products(func, record)
    if "vectorize" in passes:
        func = vectorize(func, record.vectors)
    if record.is_gpu:
        func = narrow_indices(func, small_buffers="small_buffers" in passes)
    if "expand_math" in passes:
        func = expand_math(func)
    func = expand_arithmetic(func, Expand.ALL if "expand_casts" in passes else ~Expand.CASTS)
    if "prefetch_loads" in passes:
        func = prefetch_loads(func)
    if "stream_stores" in passes:
        func = stream_stores(func, record.cpu)
    return func
