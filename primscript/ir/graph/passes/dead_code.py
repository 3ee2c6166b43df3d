"""Remove the bindings that nothing reads, and the private functions that nothing calls.

a = R.exp(x); b = R.tanh(x); return b   ->   b = R.tanh(x); return b
"""

from collections.abc import Iterable

from primscript.ir.core import E, replace, walk
from primscript.ir.core.module import GlobalVar, IRModule
from primscript.ir.graph import expr as G
from primscript.ir.graph.passes.rewriting import map_branches, map_graphs
from primscript.ir.graph.verify import has_effects, uses


def remove_dead_code(module: IRModule, entry_functions: Iterable[str] = ()) -> IRModule:
    """Side effects and the checks of R.match_cast stay, as do `entry_functions`, even if private."""
    return remove_uncalled(map_graphs(module, lambda f, _: replace(f, body=_pruned(f.body))), entry_functions)


def _pruned(sequence: G.SeqExpr) -> G.SeqExpr:
    live = set(uses(sequence.body))
    blocks = []
    for block in reversed(sequence.blocks):
        kept = []
        for binding in reversed(block.bindings):
            if binding.var in live or isinstance(binding, G.MatchCast) or has_effects(binding.value):
                kept.append(map_branches(binding, _pruned))
                live.update(uses(kept[-1].value))
        blocks.append(replace(block, bindings=tuple(reversed(kept))))
    return replace(sequence, blocks=tuple(reversed(blocks)))


def remove_uncalled(module: IRModule, entry_functions: Iterable[str] = ()) -> IRModule:
    functions = module.functions
    waiting = [*entry_functions, *(name for name, function in functions.items() if not function.private)]
    waiting = waiting or [name for name, function in functions.items() if isinstance(function, G.Function)]
    reached: set[str] = set()
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            calls = (part for part in walk(module[name]) if isinstance(part, GlobalVar | E.FuncCall))
            waiting += [part.callee if isinstance(part, E.FuncCall) else part.name_hint for part in calls]
    return replace(module, functions={name: f for name, f in functions.items() if name in reached})
