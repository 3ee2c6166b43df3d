"""The operators of neural networks."""

from collections.abc import Sequence
from typing import TypeAlias, TypeVar, TypeVarTuple

from primscript.script.hints.scalars import DType
from primscript.script.hints.tensors import AnyTensor, Of, Tensor

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "attention",
    "attention_bias",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_flatten",
    "batch_norm",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "dropout",
    "gelu",
    "gelu_tanh",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "leakyrelu",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "pad",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "selu",
    "silu",
    "softmax",
    "softplus",
]

_D = TypeVar("_D")
_S = TypeVarTuple("_S")
Ints: TypeAlias = int | Sequence[int]

def relu(data: Tensor[_D, *_S]) -> Tensor[_D, *_S]:
    """max(x, 0)."""

def relu6(data: Tensor[_D, *_S]) -> Tensor[_D, *_S]:
    """x, brought within 0 and 6."""

def leakyrelu(data: Tensor[_D, *_S], alpha: float = 0.01) -> Tensor[_D, *_S]:
    """x where it is positive, and alpha * x elsewhere."""

def gelu(data: Tensor[_D, *_S]) -> Tensor[_D, *_S]:
    """x times the standard normal distribution function of x."""

def gelu_tanh(data: Tensor[_D, *_S]) -> Tensor[_D, *_S]:
    """The approximation of `gelu` by tanh, as in GPT-2."""

def silu(data: Tensor[_D, *_S]) -> Tensor[_D, *_S]:
    """x * sigmoid(x)."""

def softplus(data: Tensor[_D, *_S], beta: float = 1.0, threshold: float = 20.0) -> Tensor[_D, *_S]:
    """log(1 + exp(beta * x)) / beta, or x where beta * x is past the threshold."""

def softmax(data: Tensor[_D, *_S], axis: int = -1) -> Tensor[_D, *_S]:
    """exp(x), scaled to sum to 1 along `axis`."""

def log_softmax(data: Tensor[_D, *_S], axis: int = -1) -> Tensor[_D, *_S]:
    """The logarithm of `softmax`, without its underflow."""

def layer_norm(
    data: Tensor[_D, *_S],
    gamma: AnyTensor,
    beta: AnyTensor,
    axes: Ints,
    epsilon: float = 1e-05,
    center: bool = True,
    scale: bool = True,
) -> Tensor[_D, *_S]:
    """Mean 0 and variance 1 over `axes`, then times `gamma` if `scale`, and plus `beta` if `center`."""

def group_norm(
    data: Tensor[_D, *_S],
    gamma: AnyTensor,
    beta: AnyTensor,
    num_groups: int,
    channel_axis: int,
    axes: Ints,
    epsilon: float = 1e-05,
    center: bool = True,
    scale: bool = True,
) -> Tensor[_D, *_S]:
    """Like `layer_norm` over `axes` and each group of channels, with one weight for each channel."""

def rms_norm(
    data: Tensor[_D, *_S], weight: AnyTensor, axes: Ints = -1, epsilon: float = 1e-05
) -> Tensor[_D, *_S]:
    """Divided by its root mean square over `axes`, and times `weight`."""

def batch_norm(
    data: Tensor[_D, *_S],
    gamma: AnyTensor,
    beta: AnyTensor,
    moving_mean: AnyTensor,
    moving_var: AnyTensor,
    axis: int,
    epsilon: float = 1e-05,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
    training: bool = True,
) -> tuple[Tensor[_D, *_S], AnyTensor, AnyTensor]:
    """The normalised data, and the new moving mean and variance. `training` uses the batch's own."""

def batch_flatten(data: Of[_D]) -> Of[_D]:
    """A matrix, with all dimensions but the first as one."""

def pad(data: Of[_D], pad_width: Sequence[int], pad_mode: str = "constant", pad_value: float = 0.0) -> Of[_D]:
    """With a border that is "constant", "reflect", "replicate" or "circular".

    `pad_width` has the widths before and after each dimension in turn.
    """

def conv1d(
    data: AnyTensor,
    weight: AnyTensor,
    strides: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "OIW",
    out_layout: str | None = None,
    out_dtype: DType | None = None,
) -> AnyTensor:
    """A convolution. `padding` is one width, one for each dimension, or those before and then after."""

def max_pool1d(
    data: Of[_D],
    pool_size: Ints = 1,
    strides: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCW",
    out_layout: str | None = None,
) -> Of[_D]:
    """One value for each window. `ceil_mode` keeps a last window that is partly outside."""

def avg_pool1d(
    data: Of[_D],
    pool_size: Ints = 1,
    strides: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCW",
    out_layout: str | None = None,
) -> Of[_D]:
    """One value for each window. `ceil_mode` keeps a last window that is partly outside."""

def adaptive_avg_pool1d(
    data: Of[_D], output_size: Ints | None = None, layout: str = "NCW", out_layout: str | None = None
) -> Of[_D]:
    """The average of each window, with the windows chosen to give `output_size`."""

def conv2d(
    data: AnyTensor,
    weight: AnyTensor,
    strides: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str | None = None,
    out_dtype: DType | None = None,
) -> AnyTensor:
    """A convolution. `padding` is one width, one for each dimension, or those before and then after."""

def max_pool2d(
    data: Of[_D],
    pool_size: Ints = 1,
    strides: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCHW",
    out_layout: str | None = None,
) -> Of[_D]:
    """One value for each window. `ceil_mode` keeps a last window that is partly outside."""

def avg_pool2d(
    data: Of[_D],
    pool_size: Ints = 1,
    strides: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCHW",
    out_layout: str | None = None,
) -> Of[_D]:
    """One value for each window. `ceil_mode` keeps a last window that is partly outside."""

def adaptive_avg_pool2d(
    data: Of[_D], output_size: Ints | None = None, layout: str = "NCHW", out_layout: str | None = None
) -> Of[_D]:
    """The average of each window, with the windows chosen to give `output_size`."""

def conv3d(
    data: AnyTensor,
    weight: AnyTensor,
    strides: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_layout: str = "NCDHW",
    kernel_layout: str = "OIDHW",
    out_layout: str | None = None,
    out_dtype: DType | None = None,
) -> AnyTensor:
    """A convolution. `padding` is one width, one for each dimension, or those before and then after."""

def max_pool3d(
    data: Of[_D],
    pool_size: Ints = 1,
    strides: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCDHW",
    out_layout: str | None = None,
) -> Of[_D]:
    """One value for each window. `ceil_mode` keeps a last window that is partly outside."""

def avg_pool3d(
    data: Of[_D],
    pool_size: Ints = 1,
    strides: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCDHW",
    out_layout: str | None = None,
) -> Of[_D]:
    """One value for each window. `ceil_mode` keeps a last window that is partly outside."""

def adaptive_avg_pool3d(
    data: Of[_D], output_size: Ints | None = None, layout: str = "NCDHW", out_layout: str | None = None
) -> Of[_D]:
    """The average of each window, with the windows chosen to give `output_size`."""

def attention(
    query: Of[_D],
    key: Of[_D],
    value: Of[_D],
    bias: AnyTensor | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Of[_D]:
    """softmax(query @ key.T * scale + bias) @ value, on tensors of (batch, sequence, heads, size).

    `causal_mask` is "TopLeft" or "BottomRight": the corner where the diagonal of visible keys ends.
    """

def attention_bias(
    query: Of[_D],
    key: Of[_D],
    value: Of[_D],
    bias: AnyTensor | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Of[_D]:
    """softmax(query @ key.T * scale + bias) @ value, on tensors of (batch, sequence, heads, size).

    `causal_mask` is "TopLeft" or "BottomRight": the corner where the diagonal of visible keys ends.
    """

def prelu(data: Tensor[_D, *_S], alpha: Of[_D], axis: int = 1) -> Tensor[_D, *_S]:
    """`leakyrelu` with an alpha for each index along `axis`, or with one for all."""

def selu(data: Tensor[_D, *_S]) -> Tensor[_D, *_S]:
    """1.0507 times: x where it is positive, and 1.6733 * (exp(x) - 1) elsewhere."""

def instance_norm(
    data: Tensor[_D, *_S],
    gamma: AnyTensor,
    beta: AnyTensor,
    channel_axis: int,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor[_D, *_S]:
    """Like `layer_norm`, with one weight for each channel."""

def dropout(data: Tensor[_D, *_S], rate: float = 0.5) -> tuple[Tensor[_D, *_S], Tensor[_D, *_S]]:
    """The data as it is, and a mask of ones: a graph does not train."""

def conv1d_transpose(
    data: AnyTensor,
    weight: AnyTensor,
    strides: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "IOW",
    out_layout: str | None = None,
    out_dtype: DType | None = None,
) -> AnyTensor:
    """The gradient of a convolution with respect to its data."""

def conv2d_transpose(
    data: AnyTensor,
    weight: AnyTensor,
    strides: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str | None = None,
    out_dtype: DType | None = None,
) -> AnyTensor:
    """The gradient of a convolution with respect to its data."""

def conv3d_transpose(
    data: AnyTensor,
    weight: AnyTensor,
    strides: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_layout: str = "NCDHW",
    kernel_layout: str = "IODHW",
    out_layout: str | None = None,
    out_dtype: DType | None = None,
) -> AnyTensor:
    """The gradient of a convolution with respect to its data."""
