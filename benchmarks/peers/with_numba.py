"""Numba with `prange` and `fastmath`, its loops ordered so that LLVM can vectorise the innermost."""

import math

import numba
import numpy as np
from numba import float32, int32, prange

from benchmarks.kernels import BLOCK

parallel = numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
serial = numba.njit(fastmath=True, error_model="numpy", cache=True)
TILE = 32


def prepare(name, inputs, out):
    kernel, arrays = globals()[name], (*inputs, out)

    def call():
        kernel(*arrays)
        return out

    return call


@serial
def inner(x, y):
    total = x.dtype.type(0)
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@serial
def add_scaled(factor, x, out):
    for i in range(len(out)):
        out[i] += factor * x[i]


@serial
def balanced(turn, rows):
    """A triangle's rows, short and long by turns, since `prange` gives each thread one equal range."""
    turn = np.int64(turn)
    return rows - 1 - turn // 2 if turn % 2 else turn // 2


@serial
def add_row_product(row, b, out):
    for p in range(len(row)):
        factor = row[p]
        for j in range(len(out)):
            out[j] += factor * b[p, j]


@serial
def _sum_rows(x, out):
    out[:] = 0
    for i in range(len(x)):
        for j in range(len(out)):
            out[j] += x[i, j]


@serial
def _gelu(x):
    return float32(0.5) * x * (float32(1) + math.erf(x * float32(math.sqrt(0.5))))


@serial
def _softmax(x, out):
    top = x[0]
    for j in range(len(x)):
        top = max(top, x[j])
    total = float32(0)
    for j in range(len(x)):
        out[j] = math.exp(x[j] - top)
        total += out[j]
    for j in range(len(x)):
        out[j] /= total


@serial
def _pad(image):
    padded = np.zeros((image.shape[0] + 2, image.shape[1] + 2), np.float32)
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            padded[y + 1, x + 1] = image[y, x]
    return padded


@serial
def _add_filtered(padded, w, out):
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            total = out[y, x]
            for dy in range(3):
                for dx in range(3):
                    total += padded[y + dy, x + dx] * w[dy, dx]
            out[y, x] = total


@parallel
def matmul(a, b, out):
    for i in prange(len(a)):
        out[i] = 0
        add_row_product(a[i], b, out[i])


@parallel
def matmul_transposed(a, b, out):
    for i in prange(len(a)):
        for j in range(len(b)):
            out[i, j] = inner(a[i], b[j])


@parallel
def matmul_bias_gelu(a, b, bias, out):
    for i in prange(len(a)):
        out[i] = 0
        add_row_product(a[i], b, out[i])
        for j in range(len(bias)):
            out[i, j] = _gelu(out[i, j] + bias[j])


@parallel
def batched_matmul(a, b, out):
    for n in prange(len(a)):
        for i in range(a.shape[1]):
            out[n, i] = 0
            add_row_product(a[n, i], b[n], out[n, i])


@parallel
def matrix_vector(a, x, out):
    for i in prange(len(a)):
        out[i] = inner(a[i], x)


@parallel
def conv2d(x, w, out):
    padded = [_pad(image) for image in x]
    for f in prange(len(w)):
        out[f] = 0
        for c in range(len(x)):
            _add_filtered(padded[c], w[f, c], out[f])


@parallel
def strided_conv2d(x, w, out):
    rows, columns = out.shape[1:]
    patches = np.empty((len(x) * 9, rows * columns), np.float32)
    for c in prange(len(x)):
        padded = _pad(x[c])
        for tap in range(9):
            patch = patches[np.int64(c) * 9 + tap].reshape(rows, columns)
            for y in range(rows):
                row = padded[2 * y + tap // 3, tap % 3 :]
                for j in range(columns):
                    patch[y, j] = row[2 * j]
    flat = out.reshape(len(w), -1)
    for f in prange(len(w)):
        flat[f] = 0
        add_row_product(w[f].ravel(), patches, flat[f])


def pointwise_conv2d(x, w, out):
    matmul(w, x.reshape(len(x), -1), out.reshape(len(w), -1))


@parallel
def nhwc_conv2d(x, w, out):
    height, width, channels = x.shape
    flat = w.reshape(len(w), -1)
    for y in prange(height):
        for j in range(width):
            patch = np.zeros((3, 3, channels), np.float32)
            for dy in range(max(1 - np.int64(y), 0), min(height + 1 - np.int64(y), 3)):
                for dx in range(max(1 - j, 0), min(width + 1 - j, 3)):
                    add_scaled(float32(1), x[np.int64(y) + dy - 1, j + dx - 1], patch[dy, dx])
            taps = patch.ravel()
            for f in range(len(w)):
                out[y, j, f] = inner(taps, flat[f])


@parallel
def depthwise_conv2d(x, w, out):
    for c in prange(len(x)):
        out[c] = 0
        _add_filtered(_pad(x[c]), w[c], out[c])


@parallel
def softmax(x, out):
    for i in prange(len(x)):
        _softmax(x[i], out[i])


@parallel
def layer_norm(x, weight, bias, out):
    n = x.shape[1]
    for i in prange(len(x)):
        total = squares = float32(0)
        for j in range(n):
            total += x[i, j]
        mean = total / float32(n)
        for j in range(n):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = float32(1 / math.sqrt(squares / n + 1e-5))
        for j in range(n):
            out[i, j] = (x[i, j] - mean) * scale * weight[j] + bias[j]


@parallel
def row_sums(x, out):
    for i in prange(len(x)):
        total = float32(0)
        for j in range(x.shape[1]):
            total += x[i, j]
        out[i] = total


def column_sums(x, out):
    _column_sums(x, out, numba.get_num_threads())


@parallel
def _column_sums(x, out, threads):
    partial = np.empty((threads, len(out)), np.float32)
    for t in prange(threads):
        _sum_rows(x[t * len(x) // threads : (t + 1) * len(x) // threads], partial[t])
    _sum_rows(partial, out)


@parallel
def gelu(x, out):
    for i in prange(len(x)):
        out[i] = _gelu(x[i])


@parallel
def blur(x, out):
    for y in prange(len(out)):
        for j in range(out.shape[1]):
            total = float32(0)
            for dy in range(3):
                for dx in range(3):
                    total += x[y + dy, j + dx]
            out[y, j] = total / float32(9)


@parallel
def transpose(x, out):
    for band in prange((len(out) + TILE - 1) // TILE):
        for start in range(0, len(x), TILE):
            tile = x[start : start + TILE, band * TILE : (band + 1) * TILE]
            for i in range(tile.shape[1]):
                row = out[band * TILE + i, start : start + TILE]
                for j in range(len(row)):
                    row[j] = tile[j, i]


@parallel
def attention(q, k, v, out):
    scale = float32(q.shape[1] ** -0.5)
    for i in prange(len(q)):
        scores = np.empty(len(k), np.float32)
        for j in range(len(k)):
            scores[j] = inner(q[i], k[j]) * scale
        _softmax(scores, scores)
        out[i] = 0
        add_row_product(scores, v, out[i])


@parallel
def causal_attention(q, k, v, out):
    scale = float32(q.shape[1] ** -0.5)
    for turn in prange(len(q)):
        i = balanced(turn, len(q))
        scores = np.empty(i + 1, np.float32)
        for j in range(i + 1):
            scores[j] = inner(q[i], k[j]) * scale
        _softmax(scores, scores)
        out[i] = 0
        add_row_product(scores, v, out[i])


@parallel
def int8_matmul(a, b, out):
    for i in prange(len(a)):
        for j in range(len(b)):
            total = int32(0)
            for p in range(a.shape[1]):
                total = int32(total + a[i, p] * b[j, p])  # Numba would widen the sum to 64 bits
            out[i, j] = total


@parallel
def int8_weights(x, w, scales, out):
    for j in prange(len(w)):
        for i in range(len(x)):
            out[i, j] = inner(x[i], w[j]) * scales[j]


@parallel
def int4_weights(x, w, scales, out):
    even, odd = x[:, ::2].copy(), x[:, 1::2].copy()
    for j in prange(len(w)):
        terms = np.empty(w.shape[1], np.float32)
        for i in range(len(x)):
            for p in range(len(terms)):
                low, high = int32((w[j, p] & 15) - 8), int32((w[j, p] >> 4) - 8)
                terms[p] = even[i, p] * float32(low) + odd[i, p] * float32(high)
            total = float32(0)
            for b in range(scales.shape[1]):
                for p in range(BLOCK // 2):
                    total += terms[b * (BLOCK // 2) + p] * scales[j, b]
            out[i, j] = total


@parallel
def int4_by_int8(x, x_scales, w, w_scales, out):
    for j in prange(len(w)):
        for i in range(len(x)):
            total = float32(0)
            for b in range(w.shape[1]):
                exact = int32(0)
                for p in range(BLOCK // 2):
                    low, high = (w[j, b, p] & 15) - 8, (w[j, b, p] >> 4) - 8
                    exact = int32(exact + low * x[i, b, p] + high * x[i, b, p + BLOCK // 2])
                total += float32(exact) * x_scales[i, b] * w_scales[j, b]
            out[i, j] = total
