"""Operators that make a tensor from numbers."""

from __future__ import annotations

import math
from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.dtype import INT64
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.expr import FloatImm, IntImm, PrimExpr
from primscript.ir.te.ops.shapes import axis_of, replaced, stage, tidy
from primscript.ir.te.tensor import Tensor


def _scalar(value: Any, dtype: object) -> PrimExpr:
    return ops.cast(value() if isinstance(value, Tensor) else value, dtype)


def full(shape: Any, dtype: object, fill_value: Any) -> Tensor:
    """One value everywhere."""
    return stage("T_full", ops.shape(shape), lambda *at: _scalar(fill_value, dtype))


def full_like(x: Tensor, fill_value: Any) -> Tensor:
    """One value everywhere, with the shape and dtype of `x`."""
    return stage("T_full_like", x.shape, lambda *at: _scalar(fill_value, x.dtype))


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: object = "float32") -> Tensor:
    """`start, start + step...` up to `stop`, or with one argument from 0. Integer bounds may be symbolic."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (v.value if isinstance(v, IntImm | FloatImm) else v for v in bounds)
    if not isinstance(step, PrimExpr) and step == 0:
        raise ProgramError("the step of arange cannot be 0")
    if any(isinstance(value, PrimExpr) for value in (start, stop, step)):
        count = tidy(ops.maximum(ops.ceildiv(ops.index(stop) - ops.index(start), ops.index(step)), 0))
    else:
        count = ops.index(max(math.ceil((stop - start) / step), 0))
    whole = not any(ops.as_expr(value).dtype.is_float for value in (start, step))
    working = INT64 if whole else dtype
    return stage("T_arange", [count], lambda ax0: ops.cast(ops.cast(ax0, working) * step + start, dtype))


def eye(n: Any, m: Any = None, k: Any = 0, dtype: object = "float32") -> Tensor:
    """Ones on the `k`th diagonal, and zeros elsewhere."""
    return stage("eye", (n, n if m is None else m), lambda i, j: ops.cast(ops.eq(i + k, j), dtype))


def one_hot(indices: Tensor, on_value: Any, off_value: Any, depth: Any, axis: int, dtype: object) -> Tensor:
    """A new axis of `depth` elements, which is `on_value` at each index and `off_value` elsewhere."""
    axis = axis_of(axis, indices.ndim + 1)
    on, off = _scalar(on_value, dtype), _scalar(off_value, dtype)
    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    return stage(
        "T_one_hot", shape, lambda *at: ops.select(ops.eq(indices(*replaced(at, axis)), at[axis]), on, off)
    )
