"""Summaries of samples, and distances between them."""

import math

from primscript.script import tir as T


def covariance(samples, n, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((samples, n), dtype), C: T.Buffer((n, n), dtype)):
        mean = T.alloc_buffer((n,), dtype)
        for j in range(n):
            mean[j] = 0.0
            for s in range(samples):
                mean[j] += X[s, j]
            mean[j] /= samples
        for i in range(n):
            for j in range(i, n):
                total = 0.0
                for s in range(samples):
                    total += (X[s, i] - mean[i]) * (X[s, j] - mean[j])
                C[i, j] = total / (samples - 1)
                C[j, i] = C[i, j]

    return kernel


def z_scores(samples, n, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((samples, n), dtype), Z: T.Buffer((samples, n), dtype)):
        for j in range(n):
            total = 0.0
            for s in range(samples):
                total += X[s, j]
            mean = total / samples
            squares = 0.0
            for s in range(samples):
                squares += (X[s, j] - mean) ** 2
            for s in range(samples):
                Z[s, j] = (X[s, j] - mean) / T.sqrt(squares / samples)

    return kernel


def positive_means(m, n, dtype):
    """The mean of the positive values in each row."""

    @T.prim_func
    def kernel(X: T.Buffer((m, n), dtype), Y: T.Buffer((m,), dtype)):
        for i in range(m):
            total = 0.0
            count = 0
            for j in range(n):
                if X[i, j] > 0:
                    total += X[i, j]
                    count += 1
            Y[i] = total / max(count, 1)

    return kernel


def histogram(n, bins, dtype):
    """Counts of values from 0 to 1."""

    @T.prim_func
    def kernel(X: T.Buffer((n,), dtype), counts: T.Buffer((bins,), "int32")):
        for b in range(bins):
            counts[b] = 0
        for i in range(n):
            counts[min(int(X[i] * bins), bins - 1)] += 1

    return kernel


def kmeans_assignment(n, k, d, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((n, d), dtype), centres: T.Buffer((k, d), dtype), labels: T.Buffer((n,), "int32")):
        for i in range(n):
            nearest = 0
            least = math.inf
            for c in range(k):
                distance = 0.0
                for p in range(d):
                    distance += (X[i, p] - centres[c, p]) ** 2
                if distance < least:
                    least = distance
                    nearest = c
            labels[i] = nearest

    return kernel


def pairwise_distances(m, n, d, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((m, d), dtype), Y: T.Buffer((n, d), dtype), D: T.Buffer((m, n), dtype)):
        for i in range(m):
            for j in range(n):
                squares = 0.0
                for p in range(d):
                    difference = X[i, p] - Y[j, p]
                    squares += difference * difference
                D[i, j] = T.sqrt(squares)

    return kernel


def pairwise_abs_sums(n, m, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((n,), dtype), Q: T.Buffer((m,), dtype), Y: T.Buffer((m,), dtype)):
        for k in range(m):
            Y[k] = 0.0
        for i in range(n):
            for k in range(m):
                Y[k] += abs(X[i] - Q[k])

    return kernel


def kernel_density(n, m, dtype):
    """The density of the samples X at each point of Q, by Gaussians of width 1."""

    @T.prim_func
    def kernel(X: T.Buffer((n,), dtype), Q: T.Buffer((m,), dtype), Y: T.Buffer((m,), dtype)):
        for k in range(m):
            total = 0.0
            for i in range(n):
                total += T.exp(-0.5 * (X[i] - Q[k]) ** 2)
            Y[k] = total / n / math.sqrt(2 * math.pi)

    return kernel
