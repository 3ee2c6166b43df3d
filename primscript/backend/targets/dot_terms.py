"""An integer term as a sum of products that a target's dot-product instructions take.

(T.int32(A[k]) - zero) * T.int32(B[k])   ->   A[k] * B[k]  +  -zero * (B[k] * 1)

The rewriting is exact modulo 2 ** 32, which is all that an int32 sum keeps.
"""

from collections.abc import Collection
from typing import NamedTuple

from primscript.backend.targets.instructions import Instruction, Match, match
from primscript.ir.arith.ranges import fits, unwrapped_range, value_range
from primscript.ir.core import E, find, ops
from primscript.ir.core.dtype import INT32
from primscript.ir.core.node import post_order

_MOST_NODES = 200  # of a term, which bounds the recursion here
_MOST_PRODUCTS = 16
_ONE = ops.const(1, INT32)

_Monomial = tuple[E.PrimExpr, tuple[E.PrimExpr, ...]]  # a scale, and the factors that change along the sum


class Product(NamedTuple):
    """`scale * x * y`, where the scale stays the same along the sum."""

    scale: E.PrimExpr
    x: E.PrimExpr
    y: E.PrimExpr
    match: Match


def dot_terms(term: E.PrimExpr, summed: Collection[E.Var], rows: Collection[Instruction]) -> list[Product]:
    """The products that add up to the term, or none if one of them has no instruction."""
    if not (term.dtype.is_int and term.dtype.bits >= 32) or len(post_order(term)) > _MOST_NODES:
        return []
    products: list[Product] = []
    waiting = _monomials(term, set(summed), is_factor=False)
    while waiting:
        scale, factors = waiting.pop(0)
        # Of equals the first takes the offset, and then rows that share the second share its correction.
        x, y, *_ = *sorted(factors, key=lambda factor: -len(find(factor, E.Var))), _ONE, _ONE
        ranges = value_range(x), value_range(y)
        found = match(rows, *ranges) if all(fits(values, INT32) for values in ranges) else None
        if found is None or len(factors) > 2 or len(products) + len(waiting) > _MOST_PRODUCTS:
            return []
        # x * y is (x - p) * (y - q) + p * y + q * (x - p).
        p, q = found.offsets
        moved = ops.cast(x, INT32) - p
        products.append(Product(scale, moved, ops.cast(y, INT32) - q, found))
        waiting += [(scale * offset, (other,)) for offset, other in ((p, y), (q, moved)) if offset]
    return products


def _monomials(expr: E.PrimExpr, summed: set[E.Var], is_factor: bool) -> list[_Monomial]:
    """A factor that an instruction can take stays whole. Anything else is multiplied out."""
    if summed.isdisjoint(find(expr, E.Var)):
        return [(ops.cast(expr, INT32), ())]
    wraps = expr.dtype.bits < 32 and not fits(unwrapped_range(expr), expr.dtype)
    is_whole = is_factor and fits(value_range(expr), "int16") and not isinstance(expr, E.Mul | E.Cast)
    if isinstance(expr, E.Cast) and expr.value.dtype.is_int and not wraps:
        return _monomials(expr.value, summed, is_factor)
    if wraps or is_whole or not isinstance(expr, E.Add | E.Sub | E.Mul):
        return [(_ONE, (expr,))]
    are_factors = is_factor or isinstance(expr, E.Mul)
    left, right = (_monomials(side, summed, are_factors) for side in (expr.a, expr.b))
    if len(left) * len(right) > _MOST_PRODUCTS:
        return [(_ONE, (expr,))]
    if isinstance(expr, E.Mul):
        return [(a * b, ours + theirs) for a, ours in left for b, theirs in right]
    return left + [(scale * -1 if isinstance(expr, E.Sub) else scale, factors) for scale, factors in right]
