"""How many floating-point operations a call of a kernel does."""

import contextlib
from collections.abc import Sequence
from typing import Any

from primscript.backend.runtime.shapes import evaluate
from primscript.ir.core import E, Node, PrimFunc, S, walk
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.intrinsics import INTRINSICS


def count_flops(func: PrimFunc, values: Sequence[Any]) -> float | None:
    """For what `Signature.bind` gave. None if that depends on the data, or on a call.

    A math function counts as one. A loop counts as its middle iterations times its extent, which is
    exact for rectangles and triangles, and an `if` counts as its longest branch.
    """
    try:
        return _count(func.body, dict(zip([*func.params, *func.sizes], values, strict=True)))
    except ProgramError:
        return None


def _count(stmt: S.Stmt, known: dict[Any, Any]) -> float:
    match stmt:
        case S.For():
            start, stop = evaluate(stmt.start, known), evaluate(stmt.stop, known)
            middles = {(start + stop - 1) // 2, (start + stop) // 2}
            # The two middles differ in their count only if an inner loop's bounds use this one.
            inner = tuple((loop.start, loop.stop) for loop in S.find_statements(stmt.body, S.For))
            if not any(item is stmt.loop_var for item in walk(inner)):
                middles = {min(middles)}
            counts = [_count(stmt.body, known | {stmt.loop_var: middle}) for middle in middles]
            return max(stop - start, 0) * sum(counts) / len(counts)
        case S.While():
            raise ProgramError("the length of a `while` is unknown")
        case S.Init():
            return 0
        case S.Block():
            for axis in stmt.axes:
                _learn(axis.var, axis.value, known)
        case S.Bind():
            _learn(stmt.var, stmt.value, known)
        case S.IfThenElse():
            return max(_count(body, known) for body in S.bodies(stmt))
    own = walk(stmt, lambda item: item is stmt or not isinstance(item, S.Stmt))
    return sum(map(_operations, own)) + sum(_count(body, known) for body in S.bodies(stmt))


def _learn(var: E.Var, value: E.PrimExpr, known: dict[Any, Any]) -> None:
    if var.dtype.is_int:
        with contextlib.suppress(ProgramError):  # which matters only if a loop's bounds use it
            known[var] = evaluate(value, known)


def _operations(item: Node) -> int:
    if isinstance(item, E.FuncCall):
        raise ProgramError("a call's work is unknown")
    if not (isinstance(item, E.PrimExpr) and item.dtype.is_float):
        return 0
    if isinstance(item, E.Call) and item.op in INTRINSICS:
        return item.dtype.lanes * (2 if item.op == "fma" else 1)
    return item.dtype.lanes if isinstance(item, E.Binary | E.Atomic) else 0
