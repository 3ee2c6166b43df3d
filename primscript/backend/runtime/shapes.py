"""The equations that a kernel's shapes and strides set, and how to solve them for its sizes.

A: (n * 2,), B: (m, n + m)   ->   m = B.shape[0], then n = A.shape[0] // 2
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from primscript.ir.core import Buffer, E, Node, PrimFunc, find
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.intrinsics import INTRINSICS
from primscript.ir.core.node import children, post_order
from primscript.ir.core.ops import MEANINGS

Condition = tuple[E.PrimExpr, int, int]  # a value, and the least and greatest that it may be


class Equation(NamedTuple):
    """One extent or stride of the argument at `position` must equal `expr`."""

    position: int
    is_stride: bool
    axis: int
    expr: E.PrimExpr


def equations_of(func: PrimFunc) -> list[Equation]:
    """Those of shapes come first: a stride says nothing where there is one element."""
    return [
        Equation(position, is_stride, axis, expr)
        for is_stride in (False, True)
        for position, param in enumerate(func.params)
        if isinstance(param, Buffer)
        for axis, expr in enumerate(param.strides if is_stride else param.shape)
    ]


def solving_order(equations: list[Equation], unknown: list[E.Var]) -> dict[E.Var, Equation]:
    """For each size that can be found, the equation that gives it from the sizes before it."""
    left = set(unknown)
    order: dict[E.Var, Equation] = {}
    while True:
        ready = [
            (found[0], equation)
            for equation in equations
            if len(found := [var for var in find(equation.expr, E.Var) if var in left]) == 1
            and _degree(equation.expr, found[0]) == 1
        ]
        if not ready:
            return order
        var, equation = min(ready, key=lambda pair: (pair[1].is_stride, pair[1].expr is not pair[0]))
        order[var] = equation
        left.remove(var)


def _degree(expr: E.PrimExpr, var: E.Var) -> int:
    """0 if `expr` lacks `var`, 1 if it is linear in it, and more otherwise."""
    degrees: dict[int, int] = {}
    for item in post_order(expr):
        parts = [degrees[id(child)] for child in children(item)]
        if isinstance(item, E.Add | E.Sub | E.Cast):
            degrees[id(item)] = max(parts)
        elif isinstance(item, E.Mul):
            degrees[id(item)] = sum(parts)
        else:
            degrees[id(item)] = 1 if item is var else 2 * any(parts)
    return degrees[id(expr)]


def solve(var: E.Var, expr: E.PrimExpr, wanted: int, values: Mapping[E.Var, Any]) -> Any:
    """The `var` that brings the linear `expr` nearest to `wanted`."""
    if expr is var:
        return wanted
    base, following = (evaluate(expr, {**values, var: trial}) for trial in (0, 1))
    return (wanted - base) // (following - base) if following != base else 0


def evaluate(expr: E.PrimExpr, values: Mapping[E.Var, Any]) -> Any:
    """An expression of scalar parameters and sizes. Its integers are exact, and do not wrap."""
    if isinstance(expr, E.IntImm):
        return expr.value
    if isinstance(expr, E.Var) and expr in values and expr.dtype.is_int:
        return values[expr]
    results: dict[int, Any] = {}
    for item in post_order(expr):
        if isinstance(item, E.Var) and item in values:
            results[id(item)] = values[item]
        else:
            results[id(item)] = _apply(item, [results[id(child)] for child in children(item)])
    value = results[id(expr)]
    return expr.dtype.round(value) if expr.dtype.is_float else _whole(value)


def _whole(value: Any) -> Any:
    """`int` would fix the value of one of PyTorch's symbolic sizes."""
    return value if type(value).__name__ == "SymInt" else int(value)


def _apply(item: Node, parts: list[Any]) -> Any:
    if isinstance(item, E.IntImm | E.FloatImm):
        return item.value
    if isinstance(item, E.Cast) and item.dtype.is_float:
        return item.dtype.round(float(parts[0]))
    if isinstance(item, E.Cast) and abs(parts[0]) < 2**64:
        return _whole(parts[0])
    if isinstance(item, E.Div) and item.dtype.is_float and parts[1]:
        return item.dtype.round(parts[0] / parts[1])
    if isinstance(item, E.Call) and item.op in INTRINSICS:
        return INTRINSICS[item.op].meaning(*map(item.args[0].dtype.numpy().type, parts)).item()
    if isinstance(item, E.Binary):
        return MEANINGS[type(item)](*parts)
    if isinstance(item, E.Not):
        return not parts[0]
    if isinstance(item, E.Select):
        return parts[1] if parts[0] else parts[2]
    raise ProgramError(f"cannot work out `{item}` from a call's arguments")
