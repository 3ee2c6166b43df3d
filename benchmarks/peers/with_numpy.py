"""NumPy, in place where that saves a temporary. On float64 these also give the expected results."""

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def prepare(name, inputs, out):
    return functools.partial(globals()[name], *inputs, out)


def matmul(a, b, out):
    return np.matmul(a, b, out=out)


batched_matmul = matrix_vector = matmul


def matmul_transposed(a, b, out):
    return np.matmul(a, b.T, out=out)


def matmul_bias_gelu(a, b, bias, out):
    x = a @ b
    x += bias
    return gelu(x, out)


def _windows(x):
    return sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1))), x.shape[1:], (1, 2))


def conv2d(x, w, out):
    np.matmul(w.reshape(len(w), -1), _windows(x).reshape(w[0].size, -1), out=out.reshape(len(w), -1))
    return out


def strided_conv2d(x, w, out):
    patches = _windows(x)[..., ::2, ::2].reshape(w[0].size, -1)
    np.matmul(w.reshape(len(w), -1), patches, out=out.reshape(len(w), -1))
    return out


def pointwise_conv2d(x, w, out):
    np.matmul(w, x.reshape(len(x), -1), out=out.reshape(len(w), -1))
    return out


def nhwc_conv2d(x, w, out):
    patches = sliding_window_view(np.pad(x, ((1, 1), (1, 1), (0, 0))), w.shape[1:]).reshape(-1, w[0].size)
    np.matmul(patches, w.reshape(len(w), -1).T, out=out.reshape(-1, len(w)))
    return out


def depthwise_conv2d(x, w, out):
    return np.einsum("cijyx,cij->cyx", _windows(x), w, out=out)


def softmax(x, out):
    np.subtract(x, x.max(axis=1, keepdims=True), out=out)
    np.exp(out, out=out)
    out /= out.sum(axis=1, keepdims=True)
    return out


def layer_norm(x, weight, bias, out):
    np.subtract(x, x.mean(axis=1, keepdims=True), out=out)
    out *= (np.vecdot(out, out)[:, None] / x.shape[1] + 1e-5) ** -0.5
    out *= weight
    out += bias
    return out


def row_sums(x, out):
    return x.sum(axis=1, out=out)


def column_sums(x, out):
    return x.sum(axis=0, out=out)


def gelu(x, out):
    # NumPy has no erf. This is formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
    size = np.abs(x)
    t = 1 / (1 + 0.3275911 * math.sqrt(0.5) * size)
    tail = np.exp(-0.5 * x * x)
    np.multiply(t, 1.061405429, out=out)
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        out += coefficient
        out *= t
    return np.subtract(np.maximum(x, 0), 0.5 * size * tail * out, out=out)


def blur(x, out):
    rows = x[:-2] + x[1:-1]
    rows += x[2:]
    np.add(rows[:, :-2], rows[:, 1:-1], out=out)
    out += rows[:, 2:]
    out /= 9
    return out


def transpose(x, out):
    out[...] = x.T
    return out


def attention(q, k, v, out):
    scores = (q * q.shape[1] ** -0.5) @ k.T
    return np.matmul(softmax(scores, scores), v, out=out)


def causal_attention(q, k, v, out):
    scores = (q * q.shape[1] ** -0.5) @ k.T
    np.copyto(scores, -np.inf, where=~np.tri(len(q), dtype=bool))
    return np.matmul(softmax(scores, scores), v, out=out)


def int8_matmul(a, b, out):
    # NumPy has no BLAS for integers. In float32 a sum of up to 1,024 of these products is exact.
    exact = np.float32 if a.shape[1] <= 1024 else np.float64
    out[...] = a.astype(exact) @ b.astype(exact).T
    return out


def int8_weights(x, w, scales, out):
    return np.multiply(x @ w.astype(x.dtype).T, scales, out=out)


def _halves(packed):
    return (packed & 15).view(np.int8) - 8, (packed >> 4).view(np.int8) - 8


def int4_weights(x, w, scales, out):
    weights = np.stack(_halves(w), axis=-1).reshape(*scales.shape, -1) * scales[..., None]
    return np.matmul(x, weights.reshape(len(w), -1).T, out=out)


def int4_by_int8(x, x_scales, w, w_scales, out):
    weights = np.concatenate(_halves(w), axis=-1) * w_scales[..., None]
    return np.matmul((x * x_scales[..., None]).reshape(len(x), -1), weights.reshape(len(w), -1).T, out=out)
