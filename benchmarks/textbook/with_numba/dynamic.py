from numba import prange

from benchmarks.peers.with_numba import parallel, serial


@serial
def _shorten(to_middle, from_middle, row):
    for j in range(len(row)):
        row[j] = min(row[j], to_middle + from_middle[j])


@parallel
def floyd_warshall(edges, out):
    out[:] = edges
    for k in range(len(out)):
        # No edge is negative, so row k does not change in step k.
        for i in prange(len(out)):
            if i != k:
                _shorten(out[i, k], out[k], out[i])


@serial
def edit_distance(a, b, out):
    for j in range(len(b) + 1):
        out[0, j] = j
    for i in range(len(a)):
        above, row = out[i], out[i + 1]
        row[0] = left = i + 1
        for j in range(len(b)):
            row[j + 1] = left = min(left + 1, min(above[j + 1] + 1, above[j] + (a[i] != b[j])))


@serial
def knapsack(weights, values, out):
    out[0] = 0
    for i in range(len(weights)):
        weight, value = min(weights[i], out.shape[1]), values[i]
        for w in range(weight):
            out[i + 1, w] = out[i, w]
        without, best = out[i, weight:], out[i + 1, weight:]
        for w in range(len(best)):
            best[w] = max(without[w], out[i, w] + value)


@serial
def viterbi(transition, emission, out):
    states = len(transition)
    out[0] = emission[0]
    for t in range(1, len(out)):
        best = out[t]
        best[:] = -1e300
        for r in range(states):
            score = out[t - 1, r]
            for s in range(states):
                best[s] = max(best[s], score + transition[r, s])
        for s in range(states):
            best[s] += emission[t, s]
