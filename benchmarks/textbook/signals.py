"""Filters, transforms and functions of sampled signals."""

from primscript.script import tir as T

SMOOTHING = 0.125


def fir(n, taps, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((n + taps - 1,), dtype), H: T.Buffer((taps,), dtype), Y: T.Buffer((n,), dtype)):
        for i in range(n):
            total = 0.0
            for k in range(taps):
                total += H[k] * X[i + taps - 1 - k]
            Y[i] = total

    return kernel


def iir(channels, n, dtype):
    """Exponential smoothing of each channel."""

    @T.prim_func
    def kernel(X: T.Buffer((channels, n), dtype), Y: T.Buffer((channels, n), dtype)):
        for c in range(channels):
            state = 0.0
            for i in range(n):
                state = (1 - SMOOTHING) * state + SMOOTHING * X[c, i]
                Y[c, i] = state

    return kernel


def autocorrelation(n, lags, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((n,), dtype), R: T.Buffer((lags,), dtype)):
        for lag in range(lags):
            R[lag] = 0.0
            for i in range(n - lag):
                R[lag] += X[i] * X[i + lag]

    return kernel


def fft(n, dtype):
    """Radix-2 butterflies. The last axis holds a real and an imaginary part."""
    stages = n.bit_length() - 1

    @T.prim_func
    def kernel(
        X: T.Buffer((n, 2), dtype),
        order: T.Buffer((n,), "int32"),
        twiddles: T.Buffer((n // 2, 2), dtype),
        Y: T.Buffer((n, 2), dtype),
    ):
        for i in range(n):
            Y[i, 0] = X[order[i], 0]
            Y[i, 1] = X[order[i], 1]
        for stage in range(stages):
            half = 1 << stage
            groups = n // (2 * half)
            for group in range(groups):
                for k in range(half):
                    a = 2 * half * group + k
                    b = a + half
                    real = twiddles[k * groups, 0] * Y[b, 0] - twiddles[k * groups, 1] * Y[b, 1]
                    imaginary = twiddles[k * groups, 0] * Y[b, 1] + twiddles[k * groups, 1] * Y[b, 0]
                    Y[b, 0] = Y[a, 0] - real
                    Y[b, 1] = Y[a, 1] - imaginary
                    Y[a, 0] += real
                    Y[a, 1] += imaginary

    return kernel


def exp(n, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((n,), dtype), Y: T.Buffer((n,), dtype)):
        for i in range(n):
            Y[i] = T.exp(X[i])

    return kernel


def horner(n, terms, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((n,), dtype), coefficients: T.Buffer((terms,), dtype), Y: T.Buffer((n,), dtype)):
        for i in range(n):
            value = 0.0
            for k in range(terms):
                value = value * X[i] + coefficients[k]
            Y[i] = value

    return kernel
