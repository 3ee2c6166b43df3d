"""The operators of neural networks. The activations are defined here."""

# ruff: noqa: F403, F405
import math
from collections.abc import Callable
from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.expr import PrimExpr
from primscript.ir.core.intrinsics import call
from primscript.ir.te.ops.convolution import *
from primscript.ir.te.ops.linear import batch_matmul, dense
from primscript.ir.te.ops.linear import biased_matmul as matmul
from primscript.ir.te.ops.normalization import *
from primscript.ir.te.ops.shapes import agreed, axis_of, checking_extents, stage, with_rank
from primscript.ir.te.ops.transform import flatten
from primscript.ir.te.ops.windows import *
from primscript.ir.te.tensor import Tensor

__all__ = [
    "adaptive_pool",
    "batch_matmul",
    "batch_norm",
    "conv",
    "conv1d",
    "conv2d",
    "conv2d_nchw",
    "conv2d_nhwc",
    "conv2d_transpose_nchw",
    "dense",
    "depthwise_conv2d_nchw",
    "dilate",
    "flatten",
    "gelu",
    "gelu_tanh",
    "get_pad_tuple",
    "global_pool",
    "group_conv2d_nchw",
    "group_conv2d_nhwc",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "matmul",
    "pad",
    "pool1d",
    "pool2d",
    "pool3d",
    "prelu",
    "relu",
    "rms_norm",
    "silu",
    "softmax",
    "softplus",
]


def _activation(x: Tensor, formula: Callable[[PrimExpr], PrimExpr]) -> Tensor:
    return stage("compute", x.shape, lambda *at: formula(x(*at)), "i")


def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    return _activation(x, lambda v: ops.maximum(v, 0))


def leaky_relu(x: Tensor, alpha: Any) -> Tensor:
    """x where it is positive, and alpha * x elsewhere."""
    return _activation(x, lambda v: ops.select(v > 0, v, v * alpha))


@checking_extents
def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Tensor:
    """`leaky_relu` with a slope for each index along `axis`."""
    axis = axis_of(axis, x.ndim)
    agreed(x.shape[axis], *with_rank(slope, 1, "prelu's slope"), x, slope)
    return stage("compute", x.shape, lambda *at: ops.select(x[at] > 0, x[at], x[at] * slope(at[axis])), "i")


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or x where beta * x is past the threshold."""
    return _activation(
        x, lambda v: ops.select(v * beta > threshold, v, call("log1p", call("exp", v * beta)) / beta)
    )


def silu(x: Tensor) -> Tensor:
    """x * sigmoid(x)."""
    return _activation(x, lambda v: v * call("sigmoid", v))


def gelu(x: Tensor) -> Tensor:
    """x times the standard normal distribution function of x."""
    return _activation(x, lambda v: v * (0.5 + 0.5 * call("erf", v * math.sqrt(0.5))))


def gelu_tanh(x: Tensor) -> Tensor:
    """The approximation of `gelu` by tanh, as in GPT-2."""
    scale = math.sqrt(2 / math.pi)
    return _activation(x, lambda v: 0.5 * v * (1 + call("tanh", scale * v * (1 + 0.044715 * v * v))))
