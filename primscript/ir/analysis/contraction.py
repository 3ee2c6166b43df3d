"""Recognising a contraction: a reduction in which two groups of operands are each reused along an axis.

In `C[i, j] += abs(A[i, k] - 2 * B[j, k])` the operands are `A[i, k]`, which is reused along `j`, and
`2 * B[j, k]`, which is reused along `i`. The rest of the term is computed for each element.
"""

import itertools
import math
from typing import Any, NamedTuple

from primscript.ir.analysis.reduction import reduction_of
from primscript.ir.arith.ranges import fits, unwrapped_range
from primscript.ir.core import E, Node, S, find, ops, rewrite, walk
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.expr import PrimExpr, Var
from primscript.ir.core.node import children, post_order


class Side(NamedTuple):
    operands: tuple[PrimExpr, ...]
    own: list[Var]  # the spatial axes that each of them has, and no operand of the other side


class Contraction(NamedTuple):
    term: PrimExpr
    sides: tuple[Side, Side]  # in the order written

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return self.sides[0].operands + self.sides[1].operands


def contraction_of(block: S.Block) -> Contraction | None:
    """Of the ways to see the block as a contraction, one with the fewest operands."""
    found = reduction_of(block)
    if found is None or not found.exact or len(found.values) != 1 or find(found.values, E.Let):
        return None
    spatial = [axis.var for axis in block.axes if axis.kind == "spatial"]
    summed = {axis.var for axis in block.axes if axis.kind == "reduce"}
    single = {axis.var for axis in block.axes if E.int_value(axis.extent) == 1}
    pairs = itertools.combinations(spatial, 2) if summed else ()
    ways = [way for m, n in pairs if (way := _along(found.values[0], m, n, spatial, summed))]
    ways.sort(key=lambda way: (any(single.issuperset(side.own) for side in way.sides), len(way.operands)))
    return ways[0] if ways else None


def _along(term: PrimExpr, m: Var, n: Var, spatial: list[Var], summed: set[Var]) -> Contraction | None:
    """The operands are the largest parts of the term that have only one of the axes `m` and `n`."""
    used = _variables(term)
    term = rewrite(term, _literal_inside, enter=lambda item: {m, n} <= used[item])
    used = _variables(term)
    term = rewrite(term, _widened_first, enter=lambda item: {m, n} <= used[item])
    used = _variables(term)
    groups: dict[bool, list[PrimExpr]] = {}
    for item in walk(term, lambda item: {m, n} <= used[item] and not isinstance(item, E.BufferLoad)):
        if isinstance(item, E.BufferLoad) and {m, n} <= used[item] and not summed.isdisjoint(used[item]):
            return None  # nothing reuses it
        if (m in used[item]) != (n in used[item]) and isinstance(item, PrimExpr) and _is_data(item):
            group, operand = groups.setdefault(m in used[item], []), narrow(item)
            if not any(structural_equal(operand, seen) for seen in group):
                group.append(operand)
    if len(groups) < 2:
        return None

    def side(ours: list[PrimExpr], theirs: list[PrimExpr]) -> Side:
        own = set.intersection(*map(used.__getitem__, ours)).difference(*map(used.__getitem__, theirs))
        return Side(tuple(ours), [axis for axis in spatial if axis in own])

    first, second = groups.values()
    return Contraction(term, (side(first, second), side(second, first)))


def _variables(root: PrimExpr) -> dict[Node, set[Var]]:
    used: dict[Node, set[Var]] = {}
    for item in post_order(root):
        used[item] = {item} if isinstance(item, Var) else set().union(*map(used.__getitem__, children(item)))
    return used


def _is_data(expr: PrimExpr) -> bool:
    """Arithmetic on indices, as in the mask `k <= i`, is cheaper to compute than to load."""
    return expr.dtype.is_float or bool(find(expr, E.BufferLoad))


def _literal_inside(item: Node) -> Node | None:
    """`(a * b) * 1.5` as `a * (b * 1.5)`. A factor of -1 stays, since a multiply-add can subtract."""
    match item:
        case (
            E.Mul(a=E.Mul(a=a, b=b), b=E.FloatImm() as scale)
            | E.Mul(a=E.FloatImm() as scale, b=E.Mul(a=a, b=b))
        ) if math.isfinite(scale.value) and scale.value not in (0, -1):
            return E.Mul(a, E.Mul(b, scale))
    return None


def _widened_first(item: Node) -> Node | None:
    """`int32(a * b)` as `int32(a) * int32(b)`, where the narrower product cannot wrap."""
    match item:
        case E.Cast(value=E.Mul(a=a, b=b) as product) if item.dtype.is_int and product.dtype.is_int:
            if all(fits(unwrapped_range(x), x.dtype) for x in (product, a, b)):
                return E.Mul(ops.cast(narrow(a), item.dtype), ops.cast(narrow(b), item.dtype))
    return None


def narrow(expr: PrimExpr) -> PrimExpr:
    """An integer before it is widened, so that a copy of it stays small."""
    return expr.value if isinstance(expr, E.Cast) and expr.dtype.is_int and expr.value.dtype.is_int else expr


def unrounded_product(item: Node) -> Node | None:
    """Of 16-bit floats, `total + float32(a * b)` as `total + float32(a) * float32(b)`."""
    if not isinstance(item, E.Add | E.Sub) or not item.dtype.is_float or item.dtype.bits <= 16:
        return None

    def widened(term: PrimExpr) -> PrimExpr:
        if not (isinstance(term, E.Cast) and term.value.dtype.is_float and term.value.dtype.bits == 16):
            return term
        parts: dict[Any, Any] = {}
        for part in post_order(term.value, lambda part: isinstance(part, E.Mul)):
            parts[part] = (
                E.Mul(parts[part.a], parts[part.b]) if isinstance(part, E.Mul) else ops.cast(part, term.dtype)
            )
        return parts[term.value] if isinstance(term.value, E.Mul) else term

    a, b = widened(item.a), widened(item.b)
    return None if a is item.a and b is item.b else type(item)(a, b)
