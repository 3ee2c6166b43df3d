"""Dynamic programming: tables in which each entry is the best of some earlier ones."""

import math

from primscript.script import tir as T


def floyd_warshall(n, dtype):
    @T.prim_func
    def kernel(edges: T.Buffer((n, n), dtype), D: T.Buffer((n, n), dtype)):
        for i in range(n):
            for j in range(n):
                D[i, j] = edges[i, j]
        for k in range(n):
            for i in range(n):
                for j in range(n):
                    D[i, j] = min(D[i, j], D[i, k] + D[k, j])

    return kernel


def edit_distance(m, n, dtype):
    @T.prim_func
    def kernel(A: T.Buffer((m,), dtype), B: T.Buffer((n,), dtype), D: T.Buffer((m + 1, n + 1), "int32")):
        for i in range(m + 1):
            D[i, 0] = i
        for j in range(n + 1):
            D[0, j] = j
        for i in range(1, m + 1):
            for j in range(1, n + 1):
                cost = 0 if A[i - 1] == B[j - 1] else 1
                D[i, j] = min(D[i - 1, j] + 1, D[i, j - 1] + 1, D[i - 1, j - 1] + cost)

    return kernel


def knapsack(items, capacity, dtype):
    @T.prim_func
    def kernel(
        weights: T.Buffer((items,), "int32"),
        values: T.Buffer((items,), dtype),
        best: T.Buffer((items + 1, capacity), dtype),
    ):
        for w in range(capacity):
            best[0, w] = 0
        for i in range(items):
            for w in range(capacity):
                if weights[i] <= w:
                    best[i + 1, w] = max(best[i, w], best[i, w - weights[i]] + values[i])
                else:
                    best[i + 1, w] = best[i, w]

    return kernel


def viterbi(steps, states, dtype):
    """The log probability of the likeliest path to each state, at each step."""

    @T.prim_func
    def kernel(
        transition: T.Buffer((states, states), dtype),
        emission: T.Buffer((steps, states), dtype),
        score: T.Buffer((steps, states), dtype),
    ):
        for s in range(states):
            score[0, s] = emission[0, s]
        for t in range(1, steps):
            for s in range(states):
                best = -math.inf
                for r in range(states):
                    best = max(best, score[t - 1, r] + transition[r, s])
                score[t, s] = best + emission[t, s]

    return kernel
