"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.intrinsics import call
from primscript.ir.graph.operators.define import floats, operator, same_dtype
from primscript.ir.graph.operators.reductions import accumulator_dtype, converted
from primscript.ir.te import ops as topi
from primscript.ir.te import reducers
from primscript.ir.te.ops.shapes import agreed, divides, stage, tidy, with_rank
from primscript.ir.te.tensor import Tensor, reduce_axis


@operator(prefix="nn.")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Tensor:
    """softmax(query @ key.T * scale + bias) @ value, on tensors of (batch, sequence, heads, size).

    `causal_mask` is "TopLeft" or "BottomRight": the corner where the diagonal of visible keys ends.
    """
    if causal_mask not in (None, "TopLeft", "BottomRight") or (window_size and not causal_mask):
        raise ProgramError('causal_mask is None, "TopLeft" or "BottomRight", and a window_size needs one')
    q, k, v = (with_rank(floats(x), 4, "attention") for x in same_dtype(query, key, value))
    batch, keys = agreed(agreed(q[0], k[0], q, k), v[0], q, v), agreed(k[1], v[1], k, v)
    if not divides(agreed(k[2], v[2], k, v), q[2]):
        raise ProgramError(f"{q[2]} heads of queries cannot share {k[2]} heads of keys equally")
    group, wide = tidy(q[2] // k[2]), accumulator_dtype(query.dtype)
    c, j = reduce_axis((0, agreed(q[3], k[3], q, k)), "c"), reduce_axis((0, keys), "j")
    factor = call("rsqrt", ops.cast(q[3], wide)) if scale is None else ops.cast(scale, wide)

    def score(b: Any, h: Any, row: Any, column: Any) -> Any:
        return reducers.sum(query(b, row, h, c).astype(wide) * key(b, column, h // group, c).astype(wide), c)

    scores = stage("scores", (batch, q[2], q[1], keys), score)
    logits = topi.multiply(scores, factor)
    if bias is not None:
        logits = topi.add(logits, topi.broadcast_to(converted(bias, wide), scores.shape))
    if causal_mask:
        logits = _causal(logits, keys - q[1] if causal_mask == "BottomRight" else 0, window_size)
    weights = topi.nn.softmax(logits, -1)

    def element(b: Any, row: Any, h: Any, d: Any) -> Any:
        return reducers.sum(weights(b, h, row, j) * value(b, j, h // group, d).astype(wide), axis=j)

    return converted(stage("attention", (batch, q[1], q[2], v[3]), element), query.dtype)


def _causal(logits: Tensor, shift: Any, window: int | None) -> Tensor:
    def element(b: Any, h: Any, row: Any, column: Any) -> Any:
        visible = ops.all_of(column <= row + shift, column > row + shift - window if window else True)
        return ops.select(visible, logits(b, h, row, column), -math.inf)

    return stage("masked", logits.shape, element)


operator("nn.attention_bias")(attention)
