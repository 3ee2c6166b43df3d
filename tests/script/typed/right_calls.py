"""Results, defaults, dtype variables and views, on which no checker may report anything."""

from typing import TypeVar, assert_type

import numpy as np
from numpy.typing import NDArray

import primscript
from primscript import runtime
from primscript.script import tir as T

F = TypeVar("F", T.float32, T.float64)


class M(T.Dim): ...


class N(T.Dim): ...


Matrix = T.Buffer[T.float32, M, N]


@T.prim_func
def centred(
    X: T.Buffer[F, M, N], B: T.Buffer[F, N] | None = None, *, eps: T.float32 = 1e-5
) -> T.Buffer[F, M, N]:
    Y = T.alloc_buffer((M, N), X.dtype)
    means = T.alloc_buffer((M,), X.dtype)
    for i in range(M):
        total = 0.0
        for x in X[i]:
            total += x
        means[i] = total / N
        for j in range(N):
            Y[i, j] = 0.5
            Y[i, j] += (X[i, j] - means[i]) * T.rsqrt(total * total + eps)
            if B is not None:
                Y[i, j] += B[j]
    return Y


@T.prim_func
def scaled_sum(X: T.Buffer[F, N], scale: F) -> F:
    total = X[0]
    for i in range(1, N):
        total += T.abs(X[i]) * scale
    return total


@T.prim_func
def steps(X: T.Buffer[np.float32, N], lag: T.int32 = 1) -> tuple[T.Buffer[T.float32, int], T.int32]:
    Y = T.alloc_buffer((N - lag,), T.float32)
    Z = T.alloc_buffer((N,), np.float32)
    rises = 0
    for i in range(N - lag):
        X[i] = Z[i] = 0.5 * i
        Y[i] = X[i + lag] - T.exp(X[i]) + T.max(X[i], 0) + T.abs(X[i]) + T.cast(i, np.float32)
        rises += Y[i] > 0
    return Y, rises


@T.prim_func
def noise(n: T.int32, *, seed: T.int64) -> T.Buffer[T.float32, int]:
    Y = T.alloc_buffer((n,), T.float32)
    for i in range(n):
        u = T.random(seed, i)
        Y[i] = T.clip(T.erfc(u) + T.lgamma(u) * T.cbrt(u), 0, None) * T.sign(u - 0.5)
    return Y


@T.prim_func
def softmax(X: Matrix) -> Matrix:
    Y = T.alloc_buffer(X.shape, X.dtype)
    for i in range(M):
        Y[i] = T.exp(X[i] - max(X[i])) * 2
        Y[i] /= sum(Y[i]) + 0 * Y[i][0]
    return Y


@T.prim_func
def views(
    X: Matrix,
    Y: Matrix,
    D: T.Buffer[T.float64, M, N],
    C: T.Buffer[T.int32, M, N, N],
    shift: T.float64,
) -> None:
    Y[:] = 0
    Y[:] += X
    Y[...] = X[...]
    Y[1:] = -X[:-1]
    Y[:, 0] = X[:, 1]
    Y[..., 1] *= 2
    Y[0] = 1.5
    Y[0] = np.exp(X[0])
    D[0] = X[1]
    D[1] = shift * D[0] + T.max(X[0], 0) + T.pow(abs(X[0]), X[1]) + T.clip(X[0], -1, 1)
    C[0, 1] = C[1][0] // 2
    C[0, 1:, :][0][1] = C[0, :, 0][1]
    for i, row in enumerate(X):
        tail = Y[i, 1:]
        Y[i][0] = Y[i][1] + len(row) + len(tail) + tail.shape[0] + row.ndim + min(tail) + sum(row * row)
        tail += 1
        for a, b in zip(row, reversed(Y[i]), strict=True):
            Y[i, 1] += a * b
    for i, j in T.grid(*X.shape):
        Y[i, j] = T.if_then_else(i < j, 1, Y[i, j])
    C[1, 1] = T.cast(X[0], T.int32)
    front, back = X, Y
    for _ in range(3):
        back[:] = front + 1
        front, back = back, front


@T.prim_func
def vectors(X: Matrix, Y: Matrix) -> None:
    v = X[0, 0:4]
    Y[0, 0:4] = T.Shuffle([T.Select(v > 0, T.exp(v * 2), 0.0)], [3, 2, 1, 0])


@T.prim_func
def composed(X: Matrix) -> tuple[Matrix, T.Buffer[T.float32, int], T.float32]:
    Y = softmax(centred(X, eps=0.1))
    differences, rises = steps(Y[0])
    Y[1] = noise(N, seed=7)
    return Y, differences, softmax(X)[0, 0] + differences[rises]


def norm(array: NDArray[np.float32]) -> float:
    return float(array.sum())


def use() -> None:
    x = np.ones((3, 4), np.float32)
    y = centred(x, B=x[0], eps=0.1)
    y = y + 1
    np.testing.assert_allclose(centred(x, None), centred(X=x))
    print(norm(centred(x)) + norm(noise(4, seed=1)) + y.sum())
    assert_type(softmax(runtime.tensor(x)), runtime.Tensor)
    differences, rises = steps(x[0], lag=2)
    print(range(rises), composed(x)[2].hex(), differences.sum())
    print(scaled_sum(x[0], 2) + 1.0)
    views(x, x.copy(), np.ones((3, 4)), np.ones((3, 4, 4), np.int32), shift=2.0)
    centred.specialize({F: "float32"})(x)
    primscript.grad(softmax, wrt=["X"])(x, x)
