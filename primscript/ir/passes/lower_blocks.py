"""The passes that open every lowering. They leave plain loops, with no views, inits or blocks."""

from primscript.ir.core import PrimFunc
from primscript.ir.passes.gpu.allreduce import lower_allreduces
from primscript.ir.passes.gpu.reductions import lower_reductions
from primscript.ir.passes.lower_init import lower_init
from primscript.ir.passes.remove_blocks import remove_blocks
from primscript.ir.passes.resolve_views import resolve_views


def lower_blocks(func: PrimFunc, warp_size: int = 1) -> PrimFunc:
    func = resolve_views(func)
    func = lower_allreduces(func)
    func = lower_reductions(func, warp_size)
    func = lower_init(func)
    return remove_blocks(func)
