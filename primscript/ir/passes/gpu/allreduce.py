"""`T.tvm_thread_allreduce`, as a tree in shared memory. Each thread of the team gets the result.

pool[t] = value; sync; if t % 2 == 0: pool[t] += pool[t + 1]; sync; ...; result = pool[0]; sync
"""

from typing import Any

from primscript.ir.core import Buffer, E, PrimFunc, S, ops, substitute
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.lambdas import ReducerNote
from primscript.ir.passes.gpu.threads import THREADS, barrier


def lower_allreduces(func: PrimFunc) -> PrimFunc:
    def visit(stmt: S.Stmt, loops: tuple[S.For, ...], reducer: Any) -> S.Stmt:
        if isinstance(stmt, S.For) and stmt.thread in THREADS:
            loops = (*loops, stmt)
        elif isinstance(stmt, S.AttrStmt) and isinstance(stmt.subject, ReducerNote):
            return visit(stmt.body, loops, stmt.subject)
        elif isinstance(stmt, S.Evaluate) and getattr(stmt.value, "op", "") == "tvm_thread_allreduce":
            return _tree(stmt.value, loops, reducer)
        return S.map_bodies(stmt, lambda body: visit(body, loops, reducer))

    return func.with_body(visit(func.body, (), None))


def _tree(call: Any, loops: tuple[S.For, ...], reducer: Any) -> S.Stmt:
    """The call takes a count, that many values, a condition, that many results, and the team's threads."""
    count = len(reducer.identity) if reducer else 0
    values, takes_part = call.args[1 : count + 1], call.args[count + 1]
    results, named = call.args[count + 2 : 2 * count + 2], set(call.args[2 * count + 2 :])
    team = [loop for loop in loops if loop.loop_var in named]
    size = E.int_value(ops.product([loop.extent for loop in team]))
    if not (count and size and len(team) == len(named) and all(isinstance(r, E.BufferLoad) for r in results)):
        needs = "a `reduce_scope`, an element for each result, and threadIdx loops of constant extent"
        raise ProgramError(f"T.tvm_thread_allreduce needs {needs}", call.span)
    others, rank = [loop for loop in loops if loop not in team], ops.const(0)
    for loop in team:
        rank = rank * loop.extent + loop.loop_var - loop.start
    shape = (*(loop.extent for loop in others), ops.const(size))
    pools = [Buffer("pool", shape, result.dtype, "shared") for result in results]

    def pooled(at: Any) -> list[Any]:
        return [pool[(*(loop.loop_var - loop.start for loop in others), at)] for pool in pools]

    def assign(places: Any, given: Any, test: Any = True) -> S.Stmt:
        named = [E.Var("value", place.dtype) for place in places]  # a tuple is stored all at once
        stores = (S.BufferStore(p.buffer, var, p.indices) for p, var in zip(places, named, strict=True))
        return S.seq(S.when(ops.truth(test), S.seq(*map(S.Bind, named, given), *stores)), barrier("shared"))

    parts = zip(values, reducer.identity, results, strict=True)
    terms = [ops.cast(ops.select(takes_part, value, unit), result.dtype) for value, unit, result in parts]
    steps = [assign(pooled(rank), terms)]
    for gap in (1 << level for level in range((size - 1).bit_length())):
        operands = dict(zip(reducer.combiner.params, (*pooled(rank), *pooled(rank + gap)), strict=True))
        folds = ops.all_of(ops.eq(rank % (2 * gap), 0), rank + gap < size)
        steps.append(assign(pooled(rank), [substitute(x, operands) for x in reducer.combiner.results], folds))
    return S.seq(*map(S.Allocate, pools), *steps, assign(results, pooled(0)))
