"""Turn `continue` into a condition on the rest of the loop's body.

if T[i] < 0:             if T[i] >= 0:
    continue        ->       Y[i] = X[i]
Y[i] = X[i]
"""

from collections.abc import Sequence

from primscript.ir.analysis.symbols import jumps_out
from primscript.ir.core import E, S, ops, replace

_MOST_JUMPS = 16  # in one loop, each of which nests the rest deeper


def remove_continue(body: S.Stmt) -> S.Stmt:
    def rule(loop: S.Stmt) -> S.Stmt | None:
        if not isinstance(loop, S.For | S.While) or not jumps_out(loop.body, S.Continue):
            return None
        if len(S.find_statements(loop.body, S.Continue)) > _MOST_JUMPS:
            return None
        return replace(loop, body=_without(S.statements(loop.body)))

    return S.map_statements(body, rule)


def _without(parts: Sequence[S.Stmt]) -> S.Stmt:
    """Statements that end a loop's body. One whose removal would repeat the rest keeps its `continue`."""
    for at, stmt in enumerate(parts):
        if isinstance(stmt, S.Continue):
            return S.seq(*parts[:at])
        if not (isinstance(stmt, S.IfThenElse) and jumps_out(stmt, S.Continue)):
            continue
        rest = parts[at + 1 :]
        arms = [S.statements(arm) for arm in (*(branch.body for branch in stmt.branches), stmt.else_case)]
        if rest and sum(not any(isinstance(part, S.Continue) for part in arm) for arm in arms) > 1:
            break
        *bodies, result = (_without([*arm, *rest]) for arm in arms)
        for branch, taken in reversed(list(zip(stmt.branches, bodies, strict=True))):
            test = branch.condition
            result = S.when(negation(test), result) if S.is_empty(taken) else S.when(test, taken, result)
        return S.seq(*parts[:at], result)
    return S.seq(*parts)


def negation(test: E.PrimExpr) -> E.PrimExpr:
    """`not test`, as a conjunction if it can be. Because of NaN, a float comparison has no opposite."""
    parts: list[E.PrimExpr] = []
    pending = [test]
    while pending:
        part = pending.pop()
        if isinstance(part, E.Or):
            pending += part.b, part.a
        elif isinstance(part, E.Compare) and not part.a.dtype.is_float:
            parts.append(ops.NEGATIONS[type(part)](part.a, part.b))
        else:
            parts.append(part.a if isinstance(part, E.Not) else ops.logical_not(part))
    return ops.all_of(*parts)
