"""The operators of neural networks: `R.nn`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.intrinsics import call
from primscript.ir.graph.operators.define import DType, Ints, floats, operator, same_dtype
from primscript.ir.graph.operators.reductions import accumulator_dtype, converted
from primscript.ir.te import ops as topi
from primscript.ir.te import reducers
from primscript.ir.te.ops import convolution
from primscript.ir.te.ops.elementwise import map_elements
from primscript.ir.te.ops.shapes import agreed, axis_of, divides, stage, tidy, with_rank
from primscript.ir.te.tensor import Tensor, reduce_axis

nn = operator(prefix="nn.")


@nn
def relu(data: Tensor) -> Tensor:
    """max(x, 0)."""
    return topi.nn.relu(data)


@nn
def relu6(data: Tensor) -> Any:
    """x, brought within 0 and 6."""
    return topi.clip(data, 0, 6)


@nn
def leakyrelu(data: Tensor, alpha: float = 0.01) -> Tensor:
    """x where it is positive, and alpha * x elsewhere."""
    return topi.nn.leaky_relu(floats(data), alpha)


@nn
def prelu(data: Tensor, alpha: Tensor, axis: int = 1) -> Tensor:
    """`leakyrelu` with an alpha for each index along `axis`, or with one for all."""
    slopes = topi.broadcast_to(same_dtype(alpha, data)[0], [data.shape[axis_of(axis, data.ndim)]])
    return topi.nn.prelu(floats(data), slopes, axis)


@nn
def selu(data: Tensor) -> Any:
    """1.0507 times: x where it is positive, and 1.6733 * (exp(x) - 1) elsewhere."""
    scale, alpha = 1.0507009873554805, 1.6732632423543772
    floats(data)
    return map_elements("selu", lambda x: scale * ops.select(x > 0, x, alpha * call("expm1", x)), data)


def _activation(function: Callable[[Tensor], Tensor]) -> None:
    @operator(f"nn.{function.__name__}", doc=function.__doc__)
    def formula(data: Tensor) -> Tensor:
        return function(floats(data))


for _function in (topi.nn.gelu, topi.nn.gelu_tanh, topi.nn.silu):
    _activation(_function)


@nn
def softplus(data: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or x where beta * x is past the threshold."""
    return topi.nn.softplus(floats(data), beta, threshold)


@nn
def softmax(data: Tensor, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along `axis`."""
    return topi.nn.softmax(data, axis)


@nn
def log_softmax(data: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return topi.nn.log_softmax(data, axis)


@nn
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """Mean 0 and variance 1 over `axes`, then times `gamma` if `scale`, and plus `beta` if `center`."""
    return topi.nn.layer_norm(data, gamma if scale else None, beta if center else None, axes, epsilon)


@nn
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """Like `layer_norm` over `axes` and each group of channels, with one weight for each channel."""
    weights = gamma if scale else None, beta if center else None
    return topi.nn.group_norm(data, *weights, num_groups, channel_axis, axes, epsilon)


@nn
def instance_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    channel_axis: int,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """Like `layer_norm`, with one weight for each channel."""
    weights = gamma if scale else None, beta if center else None
    return topi.nn.instance_norm(data, *weights, channel_axis, axes, epsilon)


@nn
def rms_norm(data: Tensor, weight: Tensor, axes: Ints = -1, epsilon: float = 1e-5) -> Tensor:
    """Divided by its root mean square over `axes`, and times `weight`."""
    return topi.nn.rms_norm(data, weight, axes, epsilon)


@nn
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
    training: bool = True,
) -> list[Tensor]:
    """The normalised data, and the new moving mean and variance. `training` uses the batch's own."""
    tensors = data, gamma, beta, moving_mean, moving_var
    return topi.nn.batch_norm(*tensors, axis, epsilon, center, scale, training, momentum)


@nn
def dropout(data: Tensor, rate: float = 0.5) -> list[Tensor]:
    """The data as it is, and a mask of ones: a graph does not train."""
    return [data, topi.full(data.shape, data.dtype, 1)]


@nn
def batch_flatten(data: Tensor) -> Tensor:
    """A matrix, with all dimensions but the first as one."""
    return topi.nn.flatten(data)


# For each mode of padding, where an index outside an extent reads.
_BORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "reflect": lambda at, extent: extent - 1 - abs(extent - 1 - abs(at)),
    "replicate": lambda at, extent: ops.minimum(ops.maximum(at, 0), extent - 1),
    "circular": lambda at, extent: at % extent,
}


@nn
def pad(data: Tensor, pad_width: Sequence[int], pad_mode: str = "constant", pad_value: float = 0.0) -> Tensor:
    """With a border that is "constant", "reflect", "replicate" or "circular".

    `pad_width` has the widths before and after each dimension in turn.
    """
    before = pad_width[::2]
    padded = topi.nn.pad(data, before, pad_width[1::2], pad_value)
    if pad_mode == "constant":
        return padded
    if pad_mode not in _BORDERS:
        raise ProgramError(f"pad_mode is one of constant, {', '.join(_BORDERS)}, not {pad_mode!r}")

    def element(*at: Any) -> Any:
        return data(*map(_BORDERS[pad_mode], map(ops.sub, at, before), data.shape))

    return stage("pad", padded.shape, element)


@nn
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


# Convolutions and pools, in one to three dimensions


def _in_layout(x: Tensor, layout: str, wanted: str | None) -> Tensor:
    if wanted is not None and sorted(wanted) != sorted(layout):
        raise ProgramError(f"the layout {wanted!r} is not an order of {layout}")
    return x if wanted in (None, layout) else topi.transpose(x, list(map(layout.index, wanted or "")))


def _convolution(space: str) -> None:
    """Declare the convolution over the dimensions `space`, such as "HW"."""

    @operator(f"nn.conv{len(space)}d")
    def conv(
        data: Tensor,
        weight: Tensor,
        strides: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        data_layout: str = f"NC{space}",
        kernel_layout: str = f"OI{space}",
        out_layout: str | None = None,
        out_dtype: DType = None,
    ) -> Tensor:
        """A convolution. `padding` is one width, one for each dimension, or those before and then after."""
        with_rank(data, len(space) + 2, "it")
        dtype = out_dtype or same_dtype(data, weight)[0].dtype
        geometry = strides, padding, dilation, groups, data_layout, kernel_layout
        result = converted(topi.nn.conv(data, weight, *geometry, accumulator_dtype(dtype)), dtype)
        return _in_layout(result, data_layout, out_layout)

    @operator(f"nn.conv{len(space)}d_transpose")
    def conv_transpose(
        data: Tensor,
        weight: Tensor,
        strides: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        data_layout: str = f"NC{space}",
        kernel_layout: str = f"IO{space}",
        out_layout: str | None = None,
        out_dtype: DType = None,
    ) -> Tensor:
        """The gradient of a convolution with respect to its data."""
        dtype = out_dtype or same_dtype(data, weight)[0].dtype
        kernel = _in_layout(weight, kernel_layout, f"IO{space}")
        geometry = strides, padding, output_padding, dilation, groups, data_layout
        result = convolution.conv_transpose(data, kernel, *geometry, accumulator_dtype(dtype))
        return _in_layout(converted(result, dtype), data_layout, out_layout)


def _pool(space: str, kind: str) -> None:
    @operator(f"nn.{kind}_pool{len(space)}d")
    def pool(
        data: Tensor,
        pool_size: Ints = 1,
        strides: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        layout: str = f"NC{space}",
        out_layout: str | None = None,
    ) -> Tensor:
        """One value for each window. `ceil_mode` keeps a last window that is partly outside."""
        with_rank(data, len(space) + 2, "it")
        geometry = pool_size, strides, dilation, padding, kind, ceil_mode, layout, count_include_pad
        return _in_layout(getattr(topi.nn, f"pool{len(space)}d")(data, *geometry), layout, out_layout)


def _adaptive_pool(space: str) -> None:
    @operator(f"nn.adaptive_avg_pool{len(space)}d")
    def pool(
        data: Tensor,
        output_size: Ints | None = None,
        layout: str = f"NC{space}",
        out_layout: str | None = None,
    ) -> Tensor:
        """The average of each window, with the windows chosen to give `output_size`."""
        with_rank(data, len(space) + 2, "it")
        result = data if output_size is None else topi.nn.adaptive_pool(data, output_size, "avg", layout)
        return _in_layout(result, layout, out_layout)


for _space in ("W", "HW", "DHW"):
    _convolution(_space)
    _pool(_space, "max")
    _pool(_space, "avg")
    _adaptive_pool(_space)
