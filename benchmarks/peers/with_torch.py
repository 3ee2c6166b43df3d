"""PyTorch's own operators, eagerly, on tensors that need no gradient."""

import functools

import torch
import torch.nn.functional as F


def prepare(name, inputs, out):
    tensors = list(map(torch.from_numpy, (*inputs, out)))
    if name == "int4_weights":
        tensors[1:3] = _pack_int4(*tensors[1:3])
    return functools.partial(globals()[name], *tensors)


def _pack_int4(w, scales):
    """PyTorch's own layout for 4-bit weights, which a model is converted to once."""
    unpacked = torch.stack([w & 15, w >> 4], dim=-1).flatten(1).int()
    scales_and_zeros = torch.stack([scales.T, torch.zeros_like(scales.T)], dim=-1)
    return torch._convert_weight_to_int4pack_for_cpu(unpacked, 1), scales_and_zeros


def matmul(a, b, out):
    return torch.matmul(a, b, out=out)


batched_matmul = matrix_vector = matmul


def matmul_transposed(a, b, out):
    return torch.mm(a, b.T, out=out)


def matmul_bias_gelu(a, b, bias, out):
    return gelu(torch.addmm(bias, a, b, out=out), out)


def conv2d(x, w, out):
    return F.conv2d(x, w, padding=1)


def strided_conv2d(x, w, out):
    return F.conv2d(x, w, stride=2, padding=1)


def pointwise_conv2d(x, w, out):
    return F.conv2d(x, w[..., None, None])


def nhwc_conv2d(x, w, out):
    # These views are in PyTorch's "channels last" format, and so is the result.
    return F.conv2d(x[None].permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1)[0].permute(1, 2, 0)


def depthwise_conv2d(x, w, out):
    return F.conv2d(x, w[:, None], padding=1, groups=len(x))


def softmax(x, out):
    return torch.softmax(x, 1, out=out)


def layer_norm(x, weight, bias, out):
    return F.layer_norm(x, weight.shape, weight, bias)


def row_sums(x, out):
    return torch.sum(x, 1, out=out)


def column_sums(x, out):
    return torch.sum(x, 0, out=out)


def add(a, b, out):
    return torch.add(a, b, out=out)


def gelu(x, out):
    return F.gelu(x, out=out)


def blur(x, out):
    # Several times as fast as `avg_pool2d` or `conv2d` on one channel.
    rows = (x[:-2] + x[1:-1]).add_(x[2:])
    return torch.add(rows[:, :-2], rows[:, 1:-1], out=out).add_(rows[:, 2:]).div_(9)


def transpose(x, out):
    return out.copy_(x.T)


def attention(q, k, v, out):
    # Only tensors of four dimensions reach the fused kernel.
    return F.scaled_dot_product_attention(q[None, None], k[None, None], v[None, None])[0, 0]


def causal_attention(q, k, v, out):
    return F.scaled_dot_product_attention(q[None, None], k[None, None], v[None, None], is_causal=True)[0, 0]


def int8_matmul(a, b, out):
    return torch._int_mm(a, b.T, out=out)


def int8_weights(x, w, scales, out):
    return torch._weight_int8pack_mm(x, w, scales)


def int4_weights(x, w, scales_and_zeros, out):
    return torch._weight_int4pack_mm_for_cpu(x, w, x.shape[1] // len(scales_and_zeros), scales_and_zeros)
