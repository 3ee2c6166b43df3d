import math

import numba
import numpy as np
from numba import float32, prange

from benchmarks.peers.with_numba import add_scaled, balanced, inner, parallel, serial


@serial
def _column_means(x):
    means = np.zeros(x.shape[1], x.dtype)
    for row in x:
        add_scaled(x.dtype.type(1 / len(x)), row, means)
    return means


@serial
def _squared_distances(point, columns, out):
    out[:] = 0
    for p in range(len(point)):
        coordinate = point[p]
        for j in range(len(out)):
            out[j] += (coordinate - columns[p, j]) * (coordinate - columns[p, j])


@parallel
def covariance(x, out):
    samples, n = x.shape
    means, centred = _column_means(x), np.empty((n, samples))
    for j in prange(n):
        for s in range(samples):
            centred[j, s] = x[s, j] - means[j]
    for turn in prange(n):
        i = balanced(turn, n)
        for j in range(i + 1):
            out[i, j] = out[j, i] = inner(centred[i], centred[j]) / (samples - 1)


@parallel
def z_scores(x, out):
    samples, n = x.shape
    means, scales = _column_means(x), np.zeros(n, np.float32)
    for s in range(samples):
        for j in range(n):
            scales[j] += (x[s, j] - means[j]) * (x[s, j] - means[j])
    for j in range(n):
        scales[j] = math.sqrt(samples / scales[j])
    for s in prange(samples):
        for j in range(n):
            out[s, j] = (x[s, j] - means[j]) * scales[j]


@parallel
def positive_means(x, out):
    for i in prange(len(x)):
        total, count = 0.0, 0
        for j in range(x.shape[1]):
            total += max(x[i, j], 0.0)
            count += x[i, j] > 0
        out[i] = total / max(count, 1)


def histogram(x, out):
    partial = np.zeros((numba.get_num_threads(), len(out)), np.int32)
    _histogram(x, partial)
    partial.sum(axis=0, out=out)


@parallel
def _histogram(x, partial):
    threads, bins = partial.shape
    for t in prange(threads):
        for value in x[t * len(x) // threads : (t + 1) * len(x) // threads]:
            partial[t, min(int(value * float32(bins)), bins - 1)] += 1


@parallel
def kmeans_assignment(x, centres, out):
    for i in prange(len(x)):
        nearest, least = 0, float32(3e38)
        for c in range(len(centres)):
            distance = float32(0)
            for p in range(x.shape[1]):
                distance += (x[i, p] - centres[c, p]) * (x[i, p] - centres[c, p])
            if distance < least:
                nearest, least = c, distance
        out[i] = nearest


@parallel
def pairwise_distances(x, y, out):
    columns = y.T.copy()
    for i in prange(len(x)):
        _squared_distances(x[i], columns, out[i])
        for j in range(len(y)):
            out[i, j] = math.sqrt(out[i, j])


@parallel
def pairwise_abs_sums(x, q, out):
    for k in prange(len(q)):
        total = float32(0)
        for i in range(len(x)):
            total += abs(x[i] - q[k])
        out[k] = total


@parallel
def kernel_density(x, q, out):
    for k in prange(len(q)):
        total = 0.0
        for i in range(len(x)):
            total += math.exp(-0.5 * (x[i] - q[k]) ** 2)
        out[k] = total / len(x) / math.sqrt(2 * math.pi)
