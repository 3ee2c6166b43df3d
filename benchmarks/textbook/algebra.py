"""Dense and sparse products, after the BLAS and PolyBench."""

from primscript.script import tir as T

ALPHA, BETA = 1.5, 0.75


def gemm(m, k, n, dtype):
    @T.prim_func
    def kernel(
        A: T.Buffer((m, k), dtype),
        B: T.Buffer((k, n), dtype),
        C: T.Buffer((m, n), dtype),
        D: T.Buffer((m, n), dtype),
    ):
        for i in range(m):
            for j in range(n):
                D[i, j] = BETA * C[i, j]
                for p in range(k):
                    D[i, j] += ALPHA * A[i, p] * B[p, j]

    return kernel


def two_products(n, dtype):
    @T.prim_func
    def kernel(
        A: T.Buffer((n, n), dtype),
        B: T.Buffer((n, n), dtype),
        C: T.Buffer((n, n), dtype),
        D: T.Buffer((n, n), dtype),
    ):
        AB = T.alloc_buffer((n, n), dtype)
        for i in range(n):
            for j in range(n):
                AB[i, j] = 0.0
                for p in range(n):
                    AB[i, j] += A[i, p] * B[p, j]
        for i in range(n):
            for j in range(n):
                D[i, j] = 0.0
                for p in range(n):
                    D[i, j] += AB[i, p] * C[p, j]

    return kernel


def syrk(n, k, dtype):
    """A times its transpose: one triangle, mirrored."""

    @T.prim_func
    def kernel(A: T.Buffer((n, k), dtype), C: T.Buffer((n, n), dtype)):
        for i in range(n):
            for j in range(i + 1):
                total = 0.0
                for p in range(k):
                    total += A[i, p] * A[j, p]
                C[i, j] = total
                C[j, i] = total

    return kernel


def syr2k(n, k, dtype):
    """The lower triangle of A B' + B A'."""

    @T.prim_func
    def kernel(A: T.Buffer((n, k), dtype), B: T.Buffer((n, k), dtype), C: T.Buffer((n, n), dtype)):
        for i in range(n):
            for j in range(n):
                C[i, j] = 0.0
            for j in range(i + 1):
                for p in range(k):
                    C[i, j] += A[i, p] * B[j, p] + B[i, p] * A[j, p]

    return kernel


def triangular_product(m, n, dtype):
    """The upper triangle of A, times B."""

    @T.prim_func
    def kernel(A: T.Buffer((m, m), dtype), B: T.Buffer((m, n), dtype), C: T.Buffer((m, n), dtype)):
        for i in range(m):
            for j in range(n):
                total = 0.0
                for p in range(i, m):
                    total += A[i, p] * B[p, j]
                C[i, j] = total

    return kernel


def gemver(n, dtype):
    """With B = A + U' V, of rank two more than A: alpha B (beta B' y + z)."""

    @T.prim_func
    def kernel(
        A: T.Buffer((n, n), dtype),
        U: T.Buffer((2, n), dtype),
        V: T.Buffer((2, n), dtype),
        Y: T.Buffer((n,), dtype),
        Z: T.Buffer((n,), dtype),
        W: T.Buffer((n,), dtype),
    ):
        B = T.alloc_buffer((n, n), dtype)
        X = T.alloc_buffer((n,), dtype)
        for i in range(n):
            for j in range(n):
                B[i, j] = A[i, j] + U[0, i] * V[0, j] + U[1, i] * V[1, j]
        for i in range(n):
            X[i] = Z[i]
            for j in range(n):
                X[i] += BETA * B[j, i] * Y[j]
        for i in range(n):
            W[i] = 0.0
            for j in range(n):
                W[i] += ALPHA * B[i, j] * X[j]

    return kernel


def atax(m, n, dtype):
    """A' A x."""

    @T.prim_func
    def kernel(A: T.Buffer((m, n), dtype), X: T.Buffer((n,), dtype), Y: T.Buffer((n,), dtype)):
        for j in range(n):
            Y[j] = 0.0
        for i in range(m):
            total = 0.0
            for j in range(n):
                total += A[i, j] * X[j]
            for j in range(n):
                Y[j] += A[i, j] * total

    return kernel


def gesummv(m, n, dtype):
    """alpha A x + beta B x."""

    @T.prim_func
    def kernel(
        A: T.Buffer((m, n), dtype),
        B: T.Buffer((m, n), dtype),
        X: T.Buffer((n,), dtype),
        Y: T.Buffer((m,), dtype),
    ):
        for i in range(m):
            first = 0.0
            second = 0.0
            for j in range(n):
                first += A[i, j] * X[j]
                second += B[i, j] * X[j]
            Y[i] = ALPHA * first + BETA * second

    return kernel


def mode_product(m, n, k, dtype):
    """A tensor times a matrix, along the tensor's middle axis."""

    @T.prim_func
    def kernel(A: T.Buffer((m, n, k), dtype), B: T.Buffer((n, n), dtype), C: T.Buffer((m, n, k), dtype)):
        for i in range(m):
            for j in range(n):
                for p in range(k):
                    total = 0.0
                    for q in range(n):
                        total += A[i, q, p] * B[j, q]
                    C[i, j, p] = total

    return kernel


def dot(n, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((n,), dtype), Y: T.Buffer((n,), dtype), result: T.Buffer((1,), dtype)):
        total = 0.0
        for i in range(n):
            total += X[i] * Y[i]
        result[0] = total

    return kernel


def csr_product(n, nonzeros, dtype):
    @T.prim_func
    def kernel(
        starts: T.Buffer((n + 1,), "int32"),
        columns: T.Buffer((nonzeros,), "int32"),
        values: T.Buffer((nonzeros,), dtype),
        X: T.Buffer((n,), dtype),
        Y: T.Buffer((n,), dtype),
    ):
        for i in range(n):
            total = 0.0
            for p in range(starts[i], starts[i + 1]):
                total += values[p] * X[columns[p]]
            Y[i] = total

    return kernel
