"""PyTorch's own operators, eagerly, on tensors that need no gradient."""

import functools

import torch
import torch.nn.functional as F


def prepare(name, inputs, out):
    return functools.partial(globals()[name], *map(torch.from_numpy, (*inputs, out)))


def matmul(a, b, out):
    return torch.matmul(a, b, out=out)


batched_matmul = matrix_vector = matmul


def matmul_transposed(a, b, out):
    return torch.mm(a, b.T, out=out)


def matmul_bias_gelu(a, b, bias, out):
    return gelu(torch.addmm(bias, a, b, out=out), out)


def conv2d(x, w, out):
    return F.conv2d(x, w, padding=1)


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
