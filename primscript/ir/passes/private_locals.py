"""Give each iteration its own copy of a local that is declared outside the loop, but carries nothing.

t = 0                          t = 0
for i in T.parallel(n):   ->   for i in T.parallel(n):
    t = X[i] * 2                   t_1 = X[i] * 2
    Y[i] = t                       Y[i] = t_1
"""

import functools

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.coverage import first_unwritten
from primscript.ir.analysis.symbols import definitions, stored
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, S, replace, substitute


def with_private_scratch(body: S.Stmt) -> S.Stmt:
    """For each local that is assigned both inside a parallel loop and outside, and would be a race."""
    loops = [loop for loop in S.find_statements(body, S.For) if loop.is_concurrent]
    inside = {local for loop in loops for local in stored(loop) - definitions(loop) if local.is_scalar}
    if inside:
        inside &= stored(substitute(body, dict.fromkeys(loops, S.seq())))
    return functools.reduce(with_private_local, inside, body)


def with_private_local(body: S.Stmt, local: Buffer) -> S.Stmt:
    """The body is unchanged if anything would still read the local itself."""

    def visit(stmt: S.Stmt) -> S.Stmt:
        if local not in stored(stmt):
            return stmt
        inside = footprint(stmt, Analyzer()).by_buffer.get(local) if isinstance(stmt, S.For) else None
        if isinstance(stmt, S.For) and inside and not first_unwritten(inside):
            own = replace(local)
            inner = with_private_local(substitute(stmt.body, {local: own}), own)
            return replace(stmt, body=S.seq(S.Allocate(own) if own in stored(inner) else None, inner))
        return S.map_bodies(stmt, visit)

    if (changed := visit(body)) is body:
        return body
    accesses = footprint(changed, Analyzer()).accesses
    return changed if all(access.is_write for access in accesses if access.buffer is local) else body
