"""Each line that ends in `# wrong` must be reported by both checkers, and no other."""

from typing import TypeVar

import numpy as np

from primscript.script import tir as T

F = TypeVar("F", T.float32, T.float64)


class N(T.Dim): ...


@T.prim_func
def double(X: T.Buffer[F, N], by: T.float32 = 2.0, *, shift: T.float32 = 0.0) -> T.Buffer[F, N]:
    return X * by + shift


@T.prim_func
def pair(X: T.Buffer[T.float32, N]) -> tuple[T.Buffer[T.float32, N], T.int32]:
    return X  # wrong


@T.prim_func
def results(X: T.Buffer[F, N, N], K: T.Buffer[T.int32, N], bias: T.Buffer[F, N] | None) -> T.Buffer[F, N]:
    K[0] = X[0, 0]  # wrong
    X[0, 0] = bias[0]  # wrong
    if K[0]:
        return K  # wrong
    return X  # wrong


@T.prim_func
def views(X: T.Buffer[T.float32, N, N], D: T.Buffer[T.float64, N], K: T.Buffer[T.int32, N]) -> T.float32:
    X[0, 0] = X[0] * 2  # wrong
    X[0, 0] = T.exp(X[0])  # wrong
    X[0][0] = X[1]  # wrong
    X[0, 0] = X[0][0][0]  # wrong
    X[0, 0] = X[0, 0, 0]  # wrong
    D[0, 0] = 0.5  # wrong
    X[0] = D  # wrong
    K[:] = X[0]  # wrong
    K[:] = 0.5  # wrong
    K[0] = max(X[0])  # wrong
    K[0] = T.random(1, 2)  # wrong
    X[0, 0] = T.random(1, 0.5)  # wrong
    X[0, 0] = T.clip(X[0, 0], 1)  # wrong
    if X[0] > 0:  # wrong
        return 0.0
    for row in X:
        D[0] = row  # wrong
    return X[0]  # wrong


x = np.ones(4, "float32")
text: str = double(x)  # wrong
double(x).summ()  # wrong
double(x, 1.0, 2.0)  # wrong
double("x")  # wrong
first, second, third = pair(x)  # wrong
word: str = pair(x)[1]  # wrong
