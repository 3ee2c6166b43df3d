"""Decide which loops the code generators unroll, from `T.unroll` and the unroll pragmas.

for i in T.serial(4, annotations={"pragma_auto_unroll_max_step": 16}):      for i in T.unroll(4):
    for j in range(2): ...                                             ->       for j in T.unroll(2): ...
"""

from primscript.ir.core import E, PrimFunc, S, limits, replace
from primscript.ir.core.errors import LimitError

_STEPS, _EXPLICIT = "pragma_auto_unroll_max_step", "pragma_unroll_explicit"


def unroll(func: PrimFunc) -> PrimFunc:
    """Also drops the notes, which mean nothing after this, so that loops and guards touch."""
    return func.with_body(_unroll(func.body, 0)[0])


def _unroll(stmt: S.Stmt, budget: int) -> tuple[S.Stmt, int, bool]:
    """The statement, how many statements it expands to, and whether a real loop remains in it."""
    if isinstance(stmt, S.AttrStmt):
        return _unroll(stmt.body, _budget(stmt.value, budget) if stmt.attr_key == _STEPS else budget)
    if isinstance(stmt, S.For):
        budget = _budget(stmt.annotations.get(_STEPS), budget)
    size, looping = 0, isinstance(stmt, S.While)

    def visit(body: S.Stmt) -> S.Stmt:
        nonlocal size, looping
        result, steps, loops = _unroll(body, budget)
        size, looping = size + steps, looping or loops
        return result

    stmt = S.map_bodies(stmt, visit)
    if not isinstance(stmt, S.For) or stmt.kind == S.ForKind.VECTORIZED:
        return stmt, max(size, 1), looping
    stmt = S.without_annotations(stmt, _STEPS, _EXPLICIT)
    extent = E.int_value(stmt.extent)
    if extent is None or stmt.is_concurrent:
        return replace(stmt, kind=S.ForKind.SERIAL) if stmt.kind == S.ForKind.UNROLLED else stmt, size, True
    if stmt.kind == S.ForKind.SERIAL and (looping or extent * size > min(budget, limits.UNROLLED_STATEMENTS)):
        return stmt, size, True
    if extent * size > limits.UNROLLED_STATEMENTS:
        count = f"{extent * size} statements, and the limit is {limits.UNROLLED_STATEMENTS}"
        raise LimitError(f"unrolling this loop makes {count}; split it and unroll the inner part", stmt.span)
    return replace(stmt, kind=S.ForKind.UNROLLED), extent * size, looping


def _budget(value: object, inherited: int) -> int:
    return value if isinstance(value, int) else inherited
