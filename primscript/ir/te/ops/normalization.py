"""Softmax and the norms. Their statistics are kept in at least float32."""

from collections.abc import Callable, Sequence
from typing import Any

from primscript.ir.core.dtype import FLOAT32, INT32
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.expr import PrimExpr, int_value
from primscript.ir.core.intrinsics import call
from primscript.ir.te import reducers
from primscript.ir.te.ops import shapes
from primscript.ir.te.ops.reduction import reduce
from primscript.ir.te.ops.shapes import axes_of, axis_of, checking_extents, replaced, stage, tidy, volume
from primscript.ir.te.ops.transform import reshape
from primscript.ir.te.tensor import Tensor

Weight = Tensor | None


def widen(value: PrimExpr) -> PrimExpr:
    """The value in a type that a long sum can be kept in."""
    return value if value.dtype.bits >= 32 else value.astype(FLOAT32 if value.dtype.is_float else INT32)


def _others(at: Sequence[PrimExpr], axes: Sequence[int]) -> list[PrimExpr]:
    return [index for d, index in enumerate(at) if d not in axes]


def _float_axes(data: Tensor, axis: Any) -> list[int]:
    if not data.dtype.is_float:
        raise TypeMismatchError(f"only floats can be normalised, but `{data.name}` holds {data.dtype}")
    return axes_of(axis, data.ndim)


def _shifted(x: Tensor, axes: list[int]) -> Callable[..., PrimExpr]:
    """Each element less the greatest along the axes, so that its exponential cannot overflow."""
    top = reduce("T_softmax_maxelem", reducers.max, x.shape, axes, x)
    return lambda *at: widen(x(*at)) - top(*_others(at, axes))


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along `axis`."""
    axes = _float_axes(x, axis)
    shifted = _shifted(x, axes)
    exp = stage("T_softmax_exp", x.shape, lambda *at: call("exp", shifted(*at)), "i")
    total = reduce("T_softmax_expsum", reducers.sum, x.shape, axes, exp)
    return stage(
        "T_softmax_norm", x.shape, lambda *at: (exp(*at) / total(*_others(at, axes))).astype(x.dtype), "i"
    )


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    axes = _float_axes(x, axis)
    shifted = _shifted(x, axes)
    total = reduce("compute", reducers.sum, x.shape, axes, lambda *at: call("exp", shifted(*at)))

    def element(*at: PrimExpr) -> PrimExpr:
        return (shifted(*at) - call("log", total(*_others(at, axes)))).astype(x.dtype)

    return stage("compute", x.shape, element, "i")


def _moments(data: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    """The mean, and the sum of squared distances from it. Two passes avoid cancellation."""
    count = volume(data.shape[axis] for axis in axes)
    total = reduce(f"{data.name}_sum", reducers.sum, data.shape, axes, lambda *at: widen(data(*at)))
    mean = stage(f"{data.name}_mean", total.shape, lambda *at: total(*at) / count)

    def square(*at: PrimExpr) -> PrimExpr:
        return (widen(data(*at)) - mean(*_others(at, axes))) ** 2

    return mean, reduce(f"{data.name}_var_sum", reducers.sum, data.shape, axes, square)


def _check_weights(data: Tensor, axes: Sequence[int], *weights: Weight) -> None:
    for weight in weights:
        if weight is not None:
            for axis, extent in zip(axes, shapes.with_rank(weight, len(axes), "the norm"), strict=True):
                shapes.agreed(data.shape[axis], extent, data, weight)


def _affine(value: PrimExpr, gamma: Weight, beta: Weight, at: Sequence[PrimExpr]) -> PrimExpr:
    scaled = value if gamma is None else value * gamma(*at)
    return scaled if beta is None else scaled + beta(*at)


def _standardize(
    name: str, data: Tensor, axes: list[int], gamma: Weight, beta: Weight, weighted: list[int], epsilon: float
) -> Tensor:
    _check_weights(data, weighted, gamma, beta)
    mean, squares = _moments(data, axes)
    count = volume(data.shape[axis] for axis in axes)

    def element(*at: PrimExpr) -> PrimExpr:
        row = _others(at, axes)
        value = (widen(data(*at)) - mean(*row)) * call("rsqrt", squares(*row) / count + epsilon)
        return _affine(value, gamma, beta, [at[axis] for axis in weighted]).astype(data.dtype)

    return stage(name, data.shape, element)


@checking_extents
def layer_norm(data: Tensor, gamma: Weight, beta: Weight, axis: Any, epsilon: float = 1e-5) -> Tensor:
    """Mean 0 and variance 1 over `axis`, then `* gamma + beta`, which have those dimensions."""
    axes = sorted(_float_axes(data, axis))
    return _standardize("T_layer_norm", data, axes, gamma, beta, axes, epsilon)


@checking_extents
def instance_norm(
    data: Tensor, gamma: Weight, beta: Weight, channel_axis: int, axis: Any, epsilon: float = 1e-5
) -> Tensor:
    """Like `layer_norm`, with one weight for each channel."""
    channel = axis_of(channel_axis, data.ndim)
    return _standardize("T_instance_norm", data, _float_axes(data, axis), gamma, beta, [channel], epsilon)


@checking_extents
def group_norm(
    data: Tensor,
    gamma: Weight,
    beta: Weight,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
) -> Tensor:
    """Like `instance_norm`, with each group of channels normalised together."""
    channel = axis_of(channel_axis, data.ndim)
    if num_groups < 1 or int_value(data.shape[channel] % num_groups):
        raise ProgramError(f"{data.shape[channel]} channels do not make {num_groups} equal groups")
    groups = (num_groups, tidy(data.shape[channel] // num_groups))
    over = [channel + 1, *(axis + (axis > channel) for axis in _float_axes(data, axes))]
    scale, shift = (None if weight is None else reshape(weight, groups) for weight in (gamma, beta))
    grouped = reshape(data, replaced(data.shape, channel, *groups))
    result = _standardize("T_group_norm", grouped, over, scale, shift, [channel, channel + 1], epsilon)
    return reshape(result, data.shape)


@checking_extents
def rms_norm(data: Tensor, weight: Weight, axis: Any, epsilon: float = 1e-5) -> Tensor:
    """Divided by its root mean square over `axis`, and times `weight`."""
    axes = sorted(_float_axes(data, axis))
    _check_weights(data, axes, weight)
    count = volume(data.shape[axis] for axis in axes)
    squares = reduce("T_multiply_red", reducers.sum, data.shape, axes, lambda *at: widen(data(*at)) ** 2)
    scale = stage("rsqrt", squares.shape, lambda *at: call("rsqrt", squares(*at) / count + epsilon))

    def element(*at: PrimExpr) -> PrimExpr:
        value = widen(data(*at)) * scale(*_others(at, axes))
        return _affine(value, weight, None, [at[axis] for axis in axes]).astype(data.dtype)

    return stage("T_rms_norm", data.shape, element)


@checking_extents
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int | None = None,
    epsilon: float | None = None,
    center: bool | None = None,
    scale: bool | None = None,
    training: bool | None = None,
    momentum: float | None = None,
) -> list[Tensor]:
    """The normalised data, and the new moving mean and variance. Only `training` uses the batch's own."""
    (channel,) = _float_axes(data, 1 if axis is None else axis)
    _check_weights(data, [channel], gamma, beta, moving_mean, moving_var)
    mean, variance = moving_mean, moving_var
    if training:
        axes = replaced(range(data.ndim), channel)
        mean, squares = _moments(data, axes)
        variance = stage("variance", mean.shape, lambda c: squares(c) / volume(data.shape[d] for d in axes))

    def element(*at: PrimExpr) -> PrimExpr:
        c = at[channel]
        spread = call("rsqrt", widen(variance(c)) + (1e-5 if epsilon is None else epsilon))
        weights = (gamma if scale is None or scale else None, beta if center is None or center else None)
        return _affine((widen(data(*at)) - mean(c)) * spread, *weights, [c]).astype(data.dtype)

    def moved(old: Tensor, new: Tensor) -> Tensor:
        if not training:
            return stage("T_moving", old.shape, lambda c: old(c))
        rate = 0.1 if momentum is None else momentum
        return stage("T_moving", old.shape, lambda c: (old(c) * (1 - rate) + new(c) * rate).astype(old.dtype))

    return [stage("T_batch_norm", data.shape, element), moved(moving_mean, mean), moved(moving_var, variance)]
