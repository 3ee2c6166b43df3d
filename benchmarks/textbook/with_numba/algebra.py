import numba
import numpy as np
from numba import prange

from benchmarks.peers.with_numba import add_row_product, add_scaled, balanced, inner, parallel
from benchmarks.textbook.algebra import ALPHA, BETA


@parallel
def gemm(a, b, c, out):
    for i in prange(len(a)):
        out[i] = 0
        add_row_product(a[i], b, out[i])
        for j in range(out.shape[1]):
            out[i, j] = ALPHA * out[i, j] + BETA * c[i, j]


@parallel
def two_products(a, b, c, out):
    for i in prange(len(a)):
        row = np.zeros(len(c), a.dtype)
        add_row_product(a[i], b, row)
        out[i] = 0
        add_row_product(row, c, out[i])


@parallel
def syrk(a, out):
    for turn in prange(len(a)):
        i = balanced(turn, len(a))
        for j in range(i + 1):
            out[i, j] = out[j, i] = inner(a[i], a[j])


@parallel
def syr2k(a, b, out):
    for turn in prange(len(a)):
        i = balanced(turn, len(a))
        out[i, i + 1 :] = 0
        for j in range(i + 1):
            out[i, j] = inner(a[i], b[j]) + inner(b[i], a[j])


@parallel
def triangular_product(a, b, out):
    for turn in prange(len(a)):
        i = balanced(turn, len(a))
        out[i] = 0
        add_row_product(a[i, i:], b[i:], out[i])


def gemver(a, u, v, y, z, out):
    _gemver(a, u, v, y, z, out, numba.get_num_threads())


@parallel
def _gemver(a, u, v, y, z, out, threads):
    n = len(a)
    b, partial, x = np.empty_like(a), np.zeros((threads, n), a.dtype), z.copy()
    for t in prange(threads):
        for i in range(t * n // threads, (t + 1) * n // threads):
            first, second = u[0, i], u[1, i]
            for j in range(n):
                b[i, j] = a[i, j] + first * v[0, j] + second * v[1, j]
            add_scaled(y[i], b[i], partial[t])
    for t in range(threads):
        add_scaled(BETA, partial[t], x)
    for i in prange(n):
        out[i] = ALPHA * inner(b[i], x)


def atax(a, x, out):
    partial = np.zeros((numba.get_num_threads(), len(out)), a.dtype)
    _atax(a, x, partial)
    partial.sum(axis=0, out=out)


@parallel
def _atax(a, x, partial):
    threads = len(partial)
    for t in prange(threads):
        for i in range(t * len(a) // threads, (t + 1) * len(a) // threads):
            add_scaled(inner(a[i], x), a[i], partial[t])


@parallel
def gesummv(a, b, x, out):
    for i in prange(len(a)):
        out[i] = ALPHA * inner(a[i], x) + BETA * inner(b[i], x)


@parallel
def mode_product(a, b, out):
    for i in prange(len(a)):
        for j in range(len(b)):
            out[i, j] = 0
            add_row_product(b[j], a[i], out[i, j])


@parallel
def dot(x, y, out):
    total = np.float32(0)
    for i in prange(len(x)):
        total += x[i] * y[i]
    out[0] = total


@parallel
def csr_product(starts, columns, values, x, out):
    for i in prange(len(out)):
        total = 0.0
        for p in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += values[p] * x[np.uint32(columns[p])]
        out[i] = total
