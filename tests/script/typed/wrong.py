"""Each line that ends in `# wrong` must be reported by both checkers, and no other."""

from typing import Literal as L

import numpy as np

from primscript.script import ir as I
from primscript.script import tir as T


@T.prim_func
def kernel(
    A: T.Buffer[T.float32, L[4], L[4]],
    D: T.Buffer[T.float64, L[4]],
    H: T.Buffer[T.float16, L[4]],
    N: T.Buffer[T.int32, L[4]],
    Q: T.Buffer[T.int8, L[4]],
    W: T.Buffer[T.int64, L[4]],
) -> None:
    for i, j in T.grid(4, 4):
        A[i, j] = A[i / 2, j]  # wrong
        A[i, 0.5] = 1.0  # wrong
        D[A[i, j]] = D[i]  # wrong
        A[i, j] = A[i]  # wrong
        D[i, j] = D[i]  # wrong
        A[i, j] = D[i]  # wrong
        A[i, j] = A[i, j] * D[i]  # wrong
        H[i] = A[i, j]  # wrong
        N[i] = A[i, j]  # wrong
        N[i] = H[i]  # wrong
        N[i] = W[i]  # wrong
        Q[i] = N[i]  # wrong
        W[i] = A[i, j]  # wrong
        N[i] = T.exp(N[i])  # wrong
        A[i, j] = T.exp(D[i])  # wrong
        A[i, j] = T.expp(A[i, j])  # wrong
        A[i, j] = T.exp(A[i, j], 2.0)  # wrong
        A[i, j] = T.max(A[i, j])  # wrong
        N[i] = T.popcount(A[i, j])  # wrong
    B = T.alloc_buffer((4, 4), T.float32)
    B[0, 0, 0] = 1.0  # wrong
    for p, q, r in T.grid(4, 4):  # wrong
        N[p] = N[q + r]


@I.ir_module
class Module(I.Module):
    @T.prim_func
    def fill(A: T.Buffer[T.float32, L[4]]) -> None:
        A[0] = 1.0


Module.fill(np.zeros(4, "float32"), 1)  # wrong
