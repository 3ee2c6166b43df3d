"""A contraction under a test of one operand, as a plain one with that operand masked.

C[i, j] += A[i, k] * B[k, j] if A[i, k] > 0 else 0   ->   C[i, j] += (A[i, k] if A[i, k] > 0 else 0) * B[k, j]

Zero times an infinity is no zero, so with floats this holds only if the other operand is finite.
"""

import math
from typing import NamedTuple

from primscript.backend.autoschedule.scope import Scope
from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.contraction import contraction_of
from primscript.ir.analysis.reduction import reduction_of
from primscript.ir.analysis.symbols import definitions, fresh_copy, loaded, symbols
from primscript.ir.core import SCALAR, Buffer, E, S, find, ops, replace, substitute
from primscript.ir.core.dtype import INT32

_LEAST_REUSE = 8  # of the other operand, which repays a pass to test it


class Unmasked(NamedTuple):
    nests: S.Stmt
    test: S.Stmt  # which must run first
    holds: E.PrimExpr


def unmasked(nests: S.Stmt, changing: set[Buffer], scope: Scope) -> Unmasked | None:
    """With the first such block made plain. Its other operand must not be among the `changing` buffers."""
    for block in S.find_statements(nests, S.Block):
        reduction = reduction_of(block)
        term = reduction.values[0] if reduction and isinstance(reduction.results[0], E.Add) else None
        if not (reduction and isinstance(term, E.Select) and isinstance(product := term.true_value, E.Mul)):
            continue
        test, zero = term.condition, term.false_value
        if getattr(zero, "value", None) != 0 or not loaded(test) or not contraction_of(block):
            continue
        for a, b in ((product.a, product.b), (product.b, product.a)):
            loops = [S.For(axis.var, axis.start, axis.stop, S.seq()) for axis in block.axes]
            own = [loop for loop in loops if loop.loop_var in symbols(b)]
            rows = [loop for loop in loops if loop not in own]
            spatial = {axis.var for axis in block.axes_of("spatial")} & {loop.loop_var for loop in own}
            if spatial <= symbols((a, test)).keys() or math.prod(map(scope.trips, rows)) < _LEAST_REUSE:
                continue
            is_safe = all(is_inside(scope.known.enter_all(own), load) for load in find(b, E.BufferLoad))
            if is_safe and changing.isdisjoint(loaded(b)) and definitions(nests).isdisjoint(loaded(b)):
                update = reduction.update(reduction.places, [E.Mul(ops.if_then_else(test, a, zero), b)])
                plain = replace(block, body=S.seq(block.init and S.Init(block.init), update))
                return Unmasked(substitute(nests, {block: plain}), *_all_finite(b, own))
    return None


def _all_finite(value: E.PrimExpr, loops: list[S.For]) -> tuple[S.Stmt, E.PrimExpr]:
    if not value.dtype.is_float:
        return S.seq(), ops.const(True)
    found = Buffer("infinite", (), INT32, SCALAR)
    update = S.BufferStore(found, found[()] | ops.cast(ops.logical_not(abs(value) < math.inf), INT32), ())
    start = S.Allocate(found), S.BufferStore(found, ops.const(0, INT32), ())
    return S.seq(*start, fresh_copy(S.nest(loops, update))), ops.eq(found[()], 0)
