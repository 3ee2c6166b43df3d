"""What the passes share: visiting each graph function, and each block in it."""

from collections.abc import Callable, Iterable

from primscript.ir.core import replace
from primscript.ir.core.module import IRModule, as_module
from primscript.ir.graph import expr as G
from primscript.ir.graph.kernels import Functions


def map_graphs(module: IRModule, change: Callable[[G.Function, Functions], G.Function]) -> IRModule:
    """The module with each graph function changed. `change` may add kernels, which come first."""
    start = as_module(module)
    functions = Functions(start.functions)
    graphs = {name: change(f, functions) for name, f in start.functions.items() if isinstance(f, G.Function)}
    kernels = {name: function for name, function in functions.by_name.items() if name not in graphs}
    return replace(start, functions=kernels | graphs)


def map_branches(binding: G.Binding, change: Callable[[G.SeqExpr], G.SeqExpr]) -> G.Binding:
    if not isinstance(value := binding.value, G.If):
        return binding
    return replace(binding, value=G.If(value.cond, change(value.true_branch), change(value.false_branch)))


def map_blocks(function: G.Function, change: Callable[[G.BindingBlock], Iterable[G.Binding]]) -> G.Function:
    """The function with new bindings for each block. A block comes before the branches in it."""

    def visit(sequence: G.SeqExpr) -> G.SeqExpr:
        blocks = (
            replace(block, bindings=tuple(map_branches(binding, visit) for binding in list(change(block))))
            for block in sequence.blocks
        )
        return replace(sequence, blocks=tuple(blocks))

    return replace(function, body=visit(function.body))
