import numpy as np
from numba import float32, prange, uint8

from benchmarks.peers.with_numba import parallel, serial
from benchmarks.textbook.stencils import STEPS

CHUNK = 4096  # points of a line that a thread takes at once


@serial
def _smooth(a, inside):
    for i in range(len(a) - 2):
        inside[i] = float32(0.25) * (a[i] + float32(2) * a[i + 1] + a[i + 2])


@parallel
def _smooth_line(a, b):
    for chunk in prange((len(a) + CHUNK - 1) // CHUNK):
        _smooth(a[chunk * CHUNK : (chunk + 1) * CHUNK + 2], b[chunk * CHUNK + 1 :])


@parallel
def _smooth_plane(a, b):
    for i in prange(len(a) - 2):
        above, row, below, result = a[i], a[i + 1], a[i + 2], b[i + 1]
        for j in range(len(row) - 2):
            result[j + 1] = 0.2 * (row[j + 1] + above[j + 1] + below[j + 1] + row[j] + row[j + 2])


@parallel
def _diffuse(a, b):
    n = len(a)
    for i in prange(n - 2):
        front, plane, back, result = a[i], a[i + 1], a[i + 2], b[i + 1]
        for j in range(n - 2):
            for k in range(n - 2):
                before = front[j + 1, k + 1] + plane[j, k + 1] + plane[j + 1, k]
                after = back[j + 1, k + 1] + plane[j + 2, k + 1] + plane[j + 1, k + 2]
                result[j + 1, k + 1] = 0.25 * plane[j + 1, k + 1] + 0.125 * (before + after)


def _alternate(step, pairs, start, out):
    out[...] = start
    other = start.copy()
    for _ in range(pairs):
        step(out, other)
        step(other, out)


def jacobi_1d(start, out):
    _alternate(_smooth_line, STEPS, start, out)


def jacobi_2d(start, out):
    _alternate(_smooth_plane, STEPS, start, out)


def heat_3d(start, out):
    _alternate(_diffuse, STEPS // 2, start, out)


def seidel_2d(start, out):
    out[...] = start
    _relax(out)


@serial
def _relax(a):
    for _ in range(STEPS):
        for i in range(len(a) - 2):
            above, row, below = a[i], a[i + 1], a[i + 2]
            left = row[0]
            for j in range(len(row) - 2):
                row[j + 1] = left = 0.25 * left + 0.25 * (above[j + 1] + below[j + 1] + row[j + 2])


def fdtd_2d(start, out):
    out[...] = start
    _propagate(np.zeros_like(start), np.zeros_like(start), out)


@parallel
def _propagate(ex, ey, hz):
    (m, n), half = hz.shape, float32(0.5)
    for _ in range(STEPS):
        for i in prange(m):
            above = hz[max(np.int64(i) - 1, 0)]
            for j in range(n):
                ey[i, j] -= half * (hz[i, j] - above[j])
            for j in range(n - 1):
                ex[i, j + 1] -= half * (hz[i, j + 1] - hz[i, j])
        for i in prange(m - 1):
            for j in range(n - 1):
                hz[i, j] -= half * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])


@parallel
def life(cells, out):
    m, n = cells.shape
    for i in prange(m):
        above, row, below = cells[(i + m - 1) % m], cells[i], cells[(i + 1) % m]
        sums = np.empty(n + 2, np.uint8)
        for j in range(n):
            sums[j + 1] = above[j] + row[j] + below[j]
        sums[0], sums[n + 1] = sums[n], sums[1]
        for j in range(n):
            count = uint8(sums[j] + sums[j + 1] + sums[j + 2])
            out[i, j] = (count == 3) | ((count == 4) & (row[j] == 1))
