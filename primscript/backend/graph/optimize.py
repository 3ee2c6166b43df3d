"""The graph passes, in order."""

from primscript.ir.core.module import IRModule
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
