"""The steps of a factorisation of these sizes are too short to share among threads."""

import math

import numpy as np
from numba import float32, prange

from benchmarks.peers.with_numba import add_scaled, inner, parallel, serial


@serial
def cholesky(a, out):
    for i in range(len(a)):
        for j in range(i):
            out[i, j] = (a[i, j] - inner(out[i, :j], out[j, :j])) / out[j, j]
        out[i, i] = math.sqrt(a[i, i] - inner(out[i, :i], out[i, :i]))
        out[i, i + 1 :] = 0


@serial
def lu(a, out):
    for i in range(len(a)):
        for j in range(len(a)):
            out[i, j] = a[i, j]
        for k in range(i):
            out[i, k] /= out[k, k]
            add_scaled(-out[i, k], out[k, k + 1 :], out[i, k + 1 :])


@serial
def trisolve(a, b, out):
    for i in range(len(a)):
        out[i] = (b[i] - inner(a[i, :i], out[:i])) / a[i, i]


@serial
def gram_schmidt(a, out):
    q = a.T.copy()
    for k in range(len(q)):
        scale = 1 / math.sqrt(inner(q[k], q[k]))
        for i in range(len(a)):
            q[k, i] *= scale
            out[i, k] = q[k, i]
        for j in range(k + 1, len(q)):
            add_scaled(-inner(q[k], q[j]), q[k], q[j])


@parallel
def tridiagonal(diagonal, b, out):
    n = b.shape[1]
    for s in prange(len(b)):
        inverses = np.empty(n, np.float32)
        inverse = x = float32(0)
        for i in range(n):
            inverses[i] = inverse = float32(1) / (diagonal[s, i] - inverse)
            out[s, i] = x = (b[s, i] + x) * inverse
        for i in range(n - 2, -1, -1):
            out[s, i] = x = out[s, i] + inverses[i] * x
