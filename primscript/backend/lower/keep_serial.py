"""Leave as a loop each vector that does not suit HVX, since it would be a long run of scalar code.

for i in T.vectorized(8): B[i] = A[i] * 2.0   ->   for i in range(8): B[i] = A[i] * 2.0
"""

from primscript.ir.core import E, PrimFunc, S, find, replace, walk
from primscript.ir.core.vectors import VectorUnit


def keep_serial(func: PrimFunc, unit: VectorUnit) -> PrimFunc:
    def rule(stmt: S.Stmt) -> S.Stmt | None:
        if not isinstance(stmt, S.For) or stmt.kind != S.ForKind.VECTORIZED:
            return None
        accesses = [item for item in walk(stmt.body) if isinstance(item, E.BufferLoad | S.BufferStore)]
        widest = max((access.buffer.dtype.itemsize for access in accesses), default=1)
        floats = not unit.floats and any(expr.dtype.is_float for expr in find(stmt.body, E.PrimExpr))
        # Scalar registers hold 8 bytes, and LLVM widens half an HVX register to a whole one.
        between = 8 < widest * (E.int_value(stmt.extent) or unit.bits // 8) < unit.bits // 16
        return replace(stmt, kind=S.ForKind.SERIAL) if floats or widest == 8 or between else None

    return func.with_body(S.map_statements(func.body, rule))
