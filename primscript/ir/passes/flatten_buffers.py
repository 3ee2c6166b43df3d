"""Make every access go through a buffer of one dimension, with a 64-bit index.

A[i, j] = 0    ->    A_flat = T.decl_buffer((T.int64(128),), "float32", data=A.data)
                     A_flat[T.Cast("int64", i) * T.int64(16) + T.Cast("int64", j)] = 0
"""

from typing import Any

from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, PrimFunc, S, ops, replace, rewrite
from primscript.ir.core.dtype import INT64, DType
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.passes.walker import Walker


def flatten_buffers(func: PrimFunc, index_dtype: DType = INT64) -> PrimFunc:
    """Follows `place_buffers`. A target with 32-bit addresses passes that `index_dtype`."""
    flattener = _Flattener(index_dtype)
    known = Analyzer.of(func)
    views = [S.DeclBuffer(flattener.declare(buffer, known, "_flat"), buffer.data) for buffer in func.buffers]
    return func.with_body(S.seq(*views, flattener.statement(func.body, known)))


class _Flattener(Walker):
    def __init__(self, index_dtype: DType) -> None:
        self.index_dtype = index_dtype
        self.flat: dict[Buffer, Buffer] = {}

    def narrow(self, value: E.PrimExpr, known: Analyzer) -> E.PrimExpr:
        if value.dtype.lanes > 1 or has_effects(value):
            return ops.cast(value, self.index_dtype)
        return known.poly(value).to_expr(self.index_dtype)

    def sealed(self, index: E.PrimExpr, known: Analyzer) -> E.PrimExpr:
        """An index that needs more bits on the way than addresses have is narrowed only at its end."""
        wider = index.dtype == INT64 != self.index_dtype
        needs_width = wider and not known.can_compute(known.poly(index), self.index_dtype)
        return ops.cast(index, self.index_dtype) if needs_width else index

    def declare(self, buffer: Buffer, known: Analyzer, suffix: str = "") -> Buffer:
        size = known.poly(buffer.span * buffer.dtype.lanes).to_expr(INT64)
        name, dtype = buffer.name + suffix, buffer.dtype.scalar
        self.flat[buffer] = Buffer(name, (size,), dtype, buffer.storage_scope, align=buffer.align)
        return self.flat[buffer]

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        result = super().statement(stmt, known)
        if isinstance(result, S.Allocate | S.DeclBuffer) and not result.buffer.is_scalar:
            return replace(result, buffer=self.declare(result.buffer, known))
        return self.access(result, known) if isinstance(result, S.BufferStore) else result

    def expression(self, expr: E.PrimExpr, known: Analyzer) -> E.PrimExpr:
        return rewrite(expr, lambda item: self.access(item, known) if item.plan.references else None)

    def access(self, item: Any, known: Analyzer) -> Any:
        buffer, flat = item.buffer, self.flat.get(item.buffer)
        if flat is None:
            return item
        if isinstance(item, E.Address) and not item.indices:
            return replace(item, buffer=flat)
        index = self.offset(buffer, item.indices, known)
        if buffer.dtype.lanes > 1:
            index = _by_lanes(index, buffer, isinstance(item, E.Address))
        return replace(item, buffer=flat, indices=(index,))

    def offset(self, buffer: Buffer, indices: tuple[E.PrimExpr, ...], known: Analyzer) -> E.PrimExpr:
        indices = tuple(self.sealed(index, known) for index in indices)
        last = indices[-1] if indices else None
        if isinstance(last, E.Ramp):
            stride = self.narrow(ops.cast(last.stride, INT64) * buffer.element_strides()[-1], known)
            return ops.ramp(self.offset(buffer, (*indices[:-1], last.base), known), stride, last.lanes)
        if any(index.dtype.lanes > 1 or has_effects(index) for index in indices):
            wide = [self.narrow(index, known) for index in indices]
        else:
            wide = [known.poly(index).to_expr(INT64) for index in indices]
        return self.narrow(buffer.offset_of(wide), known)


def _by_lanes(index: E.PrimExpr, buffer: Buffer, first_only: bool) -> E.PrimExpr:
    """The index of a buffer of vectors, in scalars."""
    lanes = buffer.dtype.lanes
    if index.dtype.lanes == 1:
        return ops.ramp(index * lanes, 1, 1 if first_only else lanes)
    if not isinstance(index, E.Ramp) or E.int_value(index.stride) != 1:
        raise ProgramError(f"`{buffer.name}` holds vectors, so a vector index into it must be contiguous")
    return ops.ramp(index.base * lanes, 1, lanes * index.lanes)
