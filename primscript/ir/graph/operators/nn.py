"""Activations, normalisation and padding: most of `R.nn`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.intrinsics import call
from primscript.ir.graph.operators.define import Ints, floats, operator, same_dtype
from primscript.ir.te import ops as topi
from primscript.ir.te.ops.elementwise import map_elements
from primscript.ir.te.ops.shapes import axis_of, stage
from primscript.ir.te.tensor import Tensor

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
    return map_elements(
        "selu", lambda x: scale * ops.select(x > 0, x, alpha * call("expm1", x)), floats(data)
    )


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
