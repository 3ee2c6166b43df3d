"""Factorisations and substitutions, in which each step needs the ones before it."""

from primscript.script import tir as T


def cholesky(n, dtype):
    @T.prim_func
    def kernel(A: T.Buffer((n, n), dtype), L: T.Buffer((n, n), dtype)):
        for i in range(n):
            for j in range(i + 1):
                rest = A[i, j]
                for k in range(j):
                    rest -= L[i, k] * L[j, k]
                if i == j:
                    L[i, j] = T.sqrt(rest)
                else:
                    L[i, j] = rest / L[j, j]
            for j in range(i + 1, n):
                L[i, j] = 0.0

    return kernel


def lu(n, dtype):
    """Gaussian elimination with no pivoting. Both factors share the result."""

    @T.prim_func
    def kernel(A: T.Buffer((n, n), dtype), LU: T.Buffer((n, n), dtype)):
        for i in range(n):
            for j in range(n):
                LU[i, j] = A[i, j]
        for k in range(n):
            for i in range(k + 1, n):
                LU[i, k] /= LU[k, k]
                for j in range(k + 1, n):
                    LU[i, j] -= LU[i, k] * LU[k, j]

    return kernel


def trisolve(n, dtype):
    """Forward substitution, with the lower triangle of A."""

    @T.prim_func
    def kernel(A: T.Buffer((n, n), dtype), B: T.Buffer((n,), dtype), X: T.Buffer((n,), dtype)):
        for i in range(n):
            X[i] = B[i]
            for j in range(i):
                X[i] -= A[i, j] * X[j]
            X[i] /= A[i, i]

    return kernel


def gram_schmidt(m, n, dtype):
    """Make the columns orthonormal, by the modified method."""

    @T.prim_func
    def kernel(A: T.Buffer((m, n), dtype), Q: T.Buffer((m, n), dtype)):
        for i in range(m):
            for j in range(n):
                Q[i, j] = A[i, j]
        for k in range(n):
            squares = 0.0
            for i in range(m):
                squares += Q[i, k] * Q[i, k]
            for i in range(m):
                Q[i, k] /= T.sqrt(squares)
            for j in range(k + 1, n):
                along = 0.0
                for i in range(m):
                    along += Q[i, k] * Q[i, j]
                for i in range(m):
                    Q[i, j] -= along * Q[i, k]

    return kernel


def tridiagonal(systems, n, dtype):
    """Thomas's algorithm on each row: -x[i - 1] + diagonal[i] x[i] - x[i + 1] = b[i]."""

    @T.prim_func
    def kernel(
        diagonal: T.Buffer((systems, n), dtype),
        B: T.Buffer((systems, n), dtype),
        X: T.Buffer((systems, n), dtype),
    ):
        for s in range(systems):
            inverse = T.alloc_buffer((n,), dtype)
            inverse[0] = 1 / diagonal[s, 0]
            X[s, 0] = B[s, 0] * inverse[0]
            for i in range(1, n):
                inverse[i] = 1 / (diagonal[s, i] - inverse[i - 1])
                X[s, i] = (B[s, i] + X[s, i - 1]) * inverse[i]
            for i in range(n - 2, -1, -1):
                X[s, i] += inverse[i] * X[s, i + 1]

    return kernel
