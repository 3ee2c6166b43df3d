"""The suite's kernels as a user would write them: plain loops, with no schedule.

Each function takes sizes and gives a kernel whose last parameter is its output.
"""

import math

from primscript.script import tir as T

BLOCK = 32  # quantised values that share a scale


@T.macro
def pad_images(X, padded, channels, height, width):
    for c, y, x in T.grid(channels, height + 2, width + 2):
        padded[c, y, x] = X[c, y - 1, x - 1] if 1 <= y <= height and 1 <= x <= width else 0.0


def matmul(m, k, n):
    @T.prim_func
    def kernel(A: T.Buffer((m, k)), B: T.Buffer((k, n)), C: T.Buffer((m, n))):
        for i, j in T.grid(m, n):
            C[i, j] = 0.0
            for p in range(k):
                C[i, j] += A[i, p] * B[p, j]

    return kernel


def matmul_transposed(m, k, n):
    @T.prim_func
    def kernel(A: T.Buffer((m, k)), B: T.Buffer((n, k)), C: T.Buffer((m, n))):
        for i, j in T.grid(m, n):
            total = 0.0
            for p in range(k):
                total += A[i, p] * B[j, p]
            C[i, j] = total

    return kernel


def matmul_bias_gelu(m, k, n):
    @T.prim_func
    def kernel(A: T.Buffer((m, k)), B: T.Buffer((k, n)), bias: T.Buffer((n,)), C: T.Buffer((m, n))):
        for i, j in T.grid(m, n):
            total = 0.0
            for p in range(k):
                total += A[i, p] * B[p, j]
            x = total + bias[j]
            C[i, j] = 0.5 * x * (1 + T.erf(x * math.sqrt(0.5)))

    return kernel


def batched_matmul(batch, m, n, k):
    @T.prim_func
    def kernel(A: T.Buffer((batch, m, k)), B: T.Buffer((batch, k, n)), C: T.Buffer((batch, m, n))):
        for b, i, j in T.grid(batch, m, n):
            C[b, i, j] = 0.0
            for p in range(k):
                C[b, i, j] += A[b, i, p] * B[b, p, j]

    return kernel


def matrix_vector(m, n):
    @T.prim_func
    def kernel(A: T.Buffer((m, n)), X: T.Buffer((n,)), Y: T.Buffer((m,))):
        for i in range(m):
            total = 0.0
            for j in range(n):
                total += A[i, j] * X[j]
            Y[i] = total

    return kernel


def conv2d(channels, height, width, filters):
    @T.prim_func
    def kernel(
        X: T.Buffer((channels, height, width)),
        W: T.Buffer((filters, channels, 3, 3)),
        Y: T.Buffer((filters, height, width)),
    ):
        padded = T.alloc_buffer((channels, height + 2, width + 2))
        pad_images(X, padded, channels, height, width)
        for f, y, x in T.grid(filters, height, width):
            total = 0.0
            for c, dy, dx in T.grid(channels, 3, 3):
                total += padded[c, y + dy, x + dx] * W[f, c, dy, dx]
            Y[f, y, x] = total

    return kernel


def strided_conv2d(channels, height, width, filters):
    @T.prim_func
    def kernel(
        X: T.Buffer((channels, height, width)),
        W: T.Buffer((filters, channels, 3, 3)),
        Y: T.Buffer((filters, (height + 1) // 2, (width + 1) // 2)),
    ):
        padded = T.alloc_buffer((channels, height + 2, width + 2))
        pad_images(X, padded, channels, height, width)
        for f, y, x in T.grid(filters, (height + 1) // 2, (width + 1) // 2):
            total = 0.0
            for c, dy, dx in T.grid(channels, 3, 3):
                total += padded[c, 2 * y + dy, 2 * x + dx] * W[f, c, dy, dx]
            Y[f, y, x] = total

    return kernel


def pointwise_conv2d(channels, height, width, filters):
    @T.prim_func
    def kernel(
        X: T.Buffer((channels, height, width)),
        W: T.Buffer((filters, channels)),
        Y: T.Buffer((filters, height, width)),
    ):
        for f, y, x in T.grid(filters, height, width):
            total = 0.0
            for c in range(channels):
                total += X[c, y, x] * W[f, c]
            Y[f, y, x] = total

    return kernel


def nhwc_conv2d(channels, height, width, filters):
    @T.prim_func
    def kernel(
        X: T.Buffer((height, width, channels)),
        W: T.Buffer((filters, 3, 3, channels)),
        Y: T.Buffer((height, width, filters)),
    ):
        padded = T.alloc_buffer((height + 2, width + 2, channels))
        for y, x, c in T.grid(height + 2, width + 2, channels):
            padded[y, x, c] = X[y - 1, x - 1, c] if 1 <= y <= height and 1 <= x <= width else 0.0
        for y, x, f in T.grid(height, width, filters):
            total = 0.0
            for dy, dx, c in T.grid(3, 3, channels):
                total += padded[y + dy, x + dx, c] * W[f, dy, dx, c]
            Y[y, x, f] = total

    return kernel


def depthwise_conv2d(channels, height, width):
    @T.prim_func
    def kernel(
        X: T.Buffer((channels, height, width)),
        W: T.Buffer((channels, 3, 3)),
        Y: T.Buffer((channels, height, width)),
    ):
        padded = T.alloc_buffer((channels, height + 2, width + 2))
        pad_images(X, padded, channels, height, width)
        for c, y, x in T.grid(channels, height, width):
            total = 0.0
            for dy, dx in T.grid(3, 3):
                total += padded[c, y + dy, x + dx] * W[c, dy, dx]
            Y[c, y, x] = total

    return kernel


def softmax(m, n):
    @T.prim_func
    def kernel(X: T.Buffer((m, n)), Y: T.Buffer((m, n))):
        for i in range(m):
            top = -math.inf
            for j in range(n):
                top = max(top, X[i, j])
            total = 0.0
            for j in range(n):
                Y[i, j] = T.exp(X[i, j] - top)
                total += Y[i, j]
            for j in range(n):
                Y[i, j] /= total

    return kernel


def layer_norm(m, n):
    @T.prim_func
    def kernel(X: T.Buffer((m, n)), weight: T.Buffer((n,)), bias: T.Buffer((n,)), Y: T.Buffer((m, n))):
        for i in range(m):
            total = 0.0
            for j in range(n):
                total += X[i, j]
            mean = total / n
            squares = 0.0
            for j in range(n):
                squares += (X[i, j] - mean) ** 2
            scale = T.rsqrt(squares / n + 1e-5)
            for j in range(n):
                Y[i, j] = (X[i, j] - mean) * scale * weight[j] + bias[j]

    return kernel


def row_sums(m, n):
    @T.prim_func
    def kernel(X: T.Buffer((m, n)), Y: T.Buffer((m,))):
        for i in range(m):
            Y[i] = 0.0
            for j in range(n):
                Y[i] += X[i, j]

    return kernel


def column_sums(m, n):
    @T.prim_func
    def kernel(X: T.Buffer((m, n)), Y: T.Buffer((n,))):
        for j in range(n):
            Y[j] = 0.0
            for i in range(m):
                Y[j] += X[i, j]

    return kernel


def add(n):
    @T.prim_func
    def kernel(A: T.Buffer((n,)), B: T.Buffer((n,)), C: T.Buffer((n,))):
        for i in range(n):
            C[i] = A[i] + B[i]

    return kernel


def gelu(n):
    @T.prim_func
    def kernel(X: T.Buffer((n,)), Y: T.Buffer((n,))):
        for i in range(n):
            Y[i] = 0.5 * X[i] * (1 + T.erf(X[i] * math.sqrt(0.5)))

    return kernel


def blur(height, width):
    @T.prim_func
    def kernel(X: T.Buffer((height, width)), Y: T.Buffer((height - 2, width - 2))):
        for y, x in T.grid(height - 2, width - 2):
            total = 0.0
            for dy, dx in T.grid(3, 3):
                total += X[y + dy, x + dx]
            Y[y, x] = total / 9

    return kernel


def transpose(m, n):
    @T.prim_func
    def kernel(X: T.Buffer((m, n)), Y: T.Buffer((n, m))):
        for i, j in T.grid(n, m):
            Y[i, j] = X[j, i]

    return kernel


def attention(n, d):
    @T.prim_func
    def kernel(Q: T.Buffer((n, d)), K: T.Buffer((n, d)), V: T.Buffer((n, d)), Y: T.Buffer((n, d))):
        S = T.alloc_buffer((n, n))
        for i, j in T.grid(n, n):
            score = 0.0
            for p in range(d):
                score += Q[i, p] * K[j, p]
            S[i, j] = score * d**-0.5
        for i in range(n):
            top = -math.inf
            for j in range(n):
                top = max(top, S[i, j])
            total = 0.0
            for j in range(n):
                S[i, j] = T.exp(S[i, j] - top)
                total += S[i, j]
            for j in range(n):
                S[i, j] /= total
        for i, p in T.grid(n, d):
            Y[i, p] = 0.0
            for j in range(n):
                Y[i, p] += S[i, j] * V[j, p]

    return kernel


def causal_attention(n, d):
    @T.prim_func
    def kernel(Q: T.Buffer((n, d)), K: T.Buffer((n, d)), V: T.Buffer((n, d)), Y: T.Buffer((n, d))):
        S = T.alloc_buffer((n, n))
        for i in range(n):
            top = -math.inf
            for j in range(i + 1):
                score = 0.0
                for p in range(d):
                    score += Q[i, p] * K[j, p]
                S[i, j] = score * d**-0.5
                top = max(top, S[i, j])
            total = 0.0
            for j in range(i + 1):
                S[i, j] = T.exp(S[i, j] - top)
                total += S[i, j]
            for p in range(d):
                mixed = 0.0
                for j in range(i + 1):
                    mixed += S[i, j] * V[j, p]
                Y[i, p] = mixed / total

    return kernel


def int8_matmul(m, k, n):
    @T.prim_func
    def kernel(A: T.Buffer((m, k), "int8"), B: T.Buffer((n, k), "int8"), C: T.Buffer((m, n), "int32")):
        for i, j in T.grid(m, n):
            total = 0
            for p in range(k):
                total += T.int32(A[i, p]) * T.int32(B[j, p])
            C[i, j] = total

    return kernel


def int8_weights(m, k, n):
    @T.prim_func
    def kernel(X: T.Buffer((m, k)), W: T.Buffer((n, k), "int8"), scales: T.Buffer((n,)), Y: T.Buffer((m, n))):
        for i, j in T.grid(m, n):
            total = 0.0
            for p in range(k):
                total += X[i, p] * T.float32(W[j, p])
            Y[i, j] = total * scales[j]

    return kernel


def int4_weights(m, k, n):
    """A byte holds two neighbouring weights, the first in its low half, each stored plus 8."""

    @T.prim_func
    def kernel(
        X: T.Buffer((m, k)),
        W: T.Buffer((n, k // 2), "uint8"),
        scales: T.Buffer((n, k // BLOCK)),
        Y: T.Buffer((m, n)),
    ):
        for i, j in T.grid(m, n):
            total = 0.0
            for p in range(k):
                weight = (T.int32(W[j, p // 2]) >> (p % 2 * 4) & 15) - 8
                total += X[i, p] * T.float32(weight) * scales[j, p // BLOCK]
            Y[i, j] = total

    return kernel


def int4_by_int8(m, k, n):
    """Both sides are quantised by blocks. A block's first 16 weights are the low halves of its bytes."""
    half = BLOCK // 2

    @T.prim_func
    def kernel(
        X: T.Buffer((m, k // BLOCK, BLOCK), "int8"),
        x_scales: T.Buffer((m, k // BLOCK)),
        W: T.Buffer((n, k // BLOCK, half), "uint8"),
        w_scales: T.Buffer((n, k // BLOCK)),
        Y: T.Buffer((m, n)),
    ):
        for i, j in T.grid(m, n):
            total = 0.0
            for b in range(k // BLOCK):
                exact = 0
                for p in range(half):
                    low = T.int32(W[j, b, p] & 15) - 8
                    high = T.int32(W[j, b, p] >> 4) - 8
                    exact += low * T.int32(X[i, b, p]) + high * T.int32(X[i, b, p + half])
                total += T.float32(exact) * x_scales[i, b] * w_scales[j, b]
            Y[i, j] = total

    return kernel
