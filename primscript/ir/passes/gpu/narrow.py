"""Compute indices and loop counters in 32 bits where they fit. GPUs emulate 64-bit arithmetic, or lack it.

A[T.Cast("int64", bx) * T.int64(256) + T.Cast("int64", tx)]    ->    A[bx * 256 + tx]
"""

import math
from typing import Any

from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import E, Node, PrimFunc, S, find, ops, replace, rewrite, substitute
from primscript.ir.core.dtype import INT32, INT64
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.passes.walker import Walker


def narrow_indices(kernel: PrimFunc, small_buffers: bool) -> PrimFunc:
    """`small_buffers` says that the target has no buffer, and so no size, of 2**31 elements."""
    if small_buffers:
        sizes = {var: E.Var(var.name) for var in find(tuple(kernel.buffers), E.Var) if var.dtype == INT64}
        params = tuple(sizes.get(p, p) if isinstance(p, E.Var) else p for p in kernel.params)
        widened = {old: ops.cast(new, INT64) for old, new in sizes.items()}
        kernel = substitute(replace(kernel, params=params), widened)
    return _Narrower(small_buffers).run(kernel)


class _Narrower(Walker):
    def __init__(self, small_buffers: bool) -> None:
        self.small_buffers = small_buffers

    def fits(self, poly: Poly, known: Analyzer) -> bool:
        low, high = known.interval(poly)
        if math.isinf(high - low):  # only arithmetic on sizes has no bounds
            return self.small_buffers
        return INT32.holds(int(low)) and INT32.holds(int(high))

    def operands_fit(self, poly: Poly, known: Analyzer) -> bool:
        """Sums and products may wrap on the way to a result that fits, but quotients may not."""
        operands = [operand for atom in poly.atoms if atom.height for operand in (atom.a, atom.b)]
        return all(self.fits(operand, known) and self.operands_fit(operand, known) for operand in operands)

    def narrowed(self, value: E.PrimExpr, known: Analyzer, is_small: bool = False) -> E.PrimExpr | None:
        if value.dtype != INT64 or has_effects(value):
            return None
        poly = known.poly(value)
        fits = (is_small or self.fits(poly, known)) and self.operands_fit(poly, known)
        return poly.to_expr(INT32) if fits else None

    def access(self, item: Any, known: Analyzer) -> Any:
        if not item.indices:
            return item
        (index,) = item.indices
        is_small = self.small_buffers or 0 < (E.int_value(item.buffer.shape[0]) or 0) < 1 << 31
        narrow = self.narrowed(index.base if isinstance(index, E.Ramp) else index, known, is_small)
        if narrow is not None and isinstance(index, E.Ramp):
            narrow = ops.ramp(narrow, ops.cast(index.stride, INT32), index.lanes)
        return item if narrow is None else replace(item, indices=(narrow,))

    def expression(self, expr: E.PrimExpr, known: Analyzer) -> E.PrimExpr:
        def rule(item: Node) -> Any:
            if isinstance(item, E.BufferLoad | E.Address | E.Atomic):
                return self.access(item, known)
            if isinstance(item, E.Compare):
                a, b = self.narrowed(item.a, known), self.narrowed(item.b, known)
                return None if a is None or b is None else ops.binary(type(item), a, b)
            if isinstance(item, E.Cast) and isinstance(item.value, E.Cast) and item.value.dtype == INT64:
                return ops.cast(item.value.value, item.dtype) if item.value.value.dtype == INT32 else None
            return None

        return rewrite(expr, rule)

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if isinstance(stmt, S.For):
            start, stop = self.narrowed(stmt.start, known), self.narrowed(stmt.stop, known)
            if start is not None and stop is not None:
                var = E.Var(stmt.loop_var.name)
                body = substitute(stmt.body, {stmt.loop_var: ops.cast(var, INT64)})
                stmt = replace(stmt, loop_var=var, start=start, stop=stop, body=body)
        result = super().statement(stmt, known)
        return self.access(result, known) if isinstance(result, S.BufferStore) else result
