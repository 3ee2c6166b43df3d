import math

import numpy as np
from numba import float32, prange

from benchmarks.peers.with_numba import add_scaled, inner, parallel, serial
from benchmarks.textbook.signals import SMOOTHING

CHUNK = 1024  # samples that stay in the first-level cache


@parallel
def fir(x, h, out):
    for chunk in prange((len(out) + CHUNK - 1) // CHUNK):
        part = out[chunk * CHUNK : (chunk + 1) * CHUNK]
        part[:] = 0
        for k in range(len(h)):
            add_scaled(h[len(h) - 1 - k], x[chunk * CHUNK + k :], part)


@parallel
def iir(x, out):
    for c in prange(len(x)):
        state = float32(0)
        for i in range(x.shape[1]):
            out[c, i] = state = float32(1 - SMOOTHING) * state + float32(SMOOTHING) * x[c, i]


@parallel
def autocorrelation(x, out):
    for lag in prange(len(out)):
        out[lag] = inner(x[lag:], x)


def fft(x, order, twiddles, out):
    x, twiddles, y = (array.view(np.complex128).ravel() for array in (x, twiddles, out))
    _fft(x, order, twiddles, y)


@serial
def _butterflies(twiddles, stride, low, high):
    for k in range(len(low)):
        turned = twiddles[k * stride] * high[k]
        low[k], high[k] = low[k] + turned, low[k] - turned


@parallel
def _fft(x, order, twiddles, y):
    for i in prange(len(x)):
        y[i] = x[order[i]]
    for stage in range(int(math.log2(len(x)))):
        half, groups = 1 << stage, len(x) >> (stage + 1)
        for group in prange(groups):
            start = 2 * half * np.int64(group)
            _butterflies(twiddles, groups, y[start : start + half], y[start + half :])


@parallel
def exp(x, out):
    for i in prange(len(x)):
        out[i] = math.exp(x[i])


@parallel
def horner(x, coefficients, out):
    for chunk in prange((len(out) + CHUNK - 1) // CHUNK):
        points, part = x[chunk * CHUNK :], out[chunk * CHUNK : (chunk + 1) * CHUNK]
        part[:] = 0
        for coefficient in coefficients:
            for i in range(len(part)):
                part[i] = part[i] * points[i] + coefficient
