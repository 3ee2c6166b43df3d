"""Which kernels of a module are scheduled ahead of lowering."""

from primscript.backend.lower.imported import gather_imports
from primscript.backend.runtime.module import public_names
from primscript.backend.targets import Record, describe
from primscript.ir.analysis.verify import verify_well_formed
from primscript.ir.core import IRModule, PrimFunc, S, replace, walk
from primscript.ir.core.target import Target
from primscript.ir.passes.bind_calls import bind_calls
from primscript.ir.passes.gpu.inline import inline_calls
from primscript.ir.passes.gpu.threads import is_thread_loop, thread_loops


def prepared(module: IRModule, record: Record) -> IRModule:
    """The kernels to compile. For a GPU these are the public ones, with their calls inlined."""
    verify_well_formed(module)
    module = module.map_kernels(gather_imports)
    if not record.is_gpu:
        return module
    module = bind_calls(module)
    inlined = {name: inline_calls(module[name], module) for name in public_names(module)}
    return replace(module, functions=inlined)


def scheduled(module: IRModule, target: Target) -> IRModule:
    from primscript.backend.autoschedule.plan import autoschedule  # which code as written does not need

    def for_gpu(func: PrimFunc) -> PrimFunc:
        """With threads for the work that has none. The function is `noalias` if that took any step."""
        outside = walk(func.body, lambda item: not is_thread_loop(item))
        if not any(isinstance(item, S.For) and not item.thread for item in outside):
            return func
        threaded = autoschedule(func, target)
        return threaded if len(thread_loops(threaded.body)) > len(thread_loops(func.body)) else func

    return module.map_kernels(for_gpu) if describe(target).is_gpu else autoschedule(module, target)
