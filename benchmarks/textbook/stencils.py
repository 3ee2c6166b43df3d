"""Grids stepped through time, from a given start. Borders keep their first values."""

from primscript.script import tir as T

STEPS = 10


def jacobi_1d(n, dtype):
    @T.prim_func
    def kernel(start: T.Buffer((n,), dtype), A: T.Buffer((n,), dtype)):
        B = T.alloc_buffer((n,), dtype)
        for i in range(n):
            A[i] = start[i]
            B[i] = start[i]
        for _ in range(STEPS):
            for i in range(1, n - 1):
                B[i] = 0.25 * (A[i - 1] + 2 * A[i] + A[i + 1])
            for i in range(1, n - 1):
                A[i] = 0.25 * (B[i - 1] + 2 * B[i] + B[i + 1])

    return kernel


def jacobi_2d(m, n, dtype):
    @T.prim_func
    def kernel(start: T.Buffer((m, n), dtype), A: T.Buffer((m, n), dtype)):
        B = T.alloc_buffer((m, n), dtype)
        for i in range(m):
            for j in range(n):
                A[i, j] = start[i, j]
                B[i, j] = start[i, j]
        for _ in range(STEPS):
            for i in range(1, m - 1):
                for j in range(1, n - 1):
                    B[i, j] = 0.2 * (A[i, j] + A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1])
            for i in range(1, m - 1):
                for j in range(1, n - 1):
                    A[i, j] = 0.2 * (B[i, j] + B[i - 1, j] + B[i + 1, j] + B[i, j - 1] + B[i, j + 1])

    return kernel


def seidel_2d(m, n, dtype):
    @T.prim_func
    def kernel(start: T.Buffer((m, n), dtype), A: T.Buffer((m, n), dtype)):
        for i in range(m):
            for j in range(n):
                A[i, j] = start[i, j]
        for _ in range(STEPS):
            for i in range(1, m - 1):
                for j in range(1, n - 1):
                    A[i, j] = 0.25 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1])

    return kernel


def fdtd_2d(m, n, dtype):
    """Yee's scheme for a magnetic field across the plane, and an electric field in it."""

    @T.prim_func
    def kernel(start: T.Buffer((m, n), dtype), Hz: T.Buffer((m, n), dtype)):
        Ex = T.alloc_buffer((m, n), dtype)
        Ey = T.alloc_buffer((m, n), dtype)
        for i in range(m):
            for j in range(n):
                Ex[i, j] = 0.0
                Ey[i, j] = 0.0
                Hz[i, j] = start[i, j]
        for _ in range(STEPS):
            for i in range(1, m):
                for j in range(n):
                    Ey[i, j] -= 0.5 * (Hz[i, j] - Hz[i - 1, j])
            for i in range(m):
                for j in range(1, n):
                    Ex[i, j] -= 0.5 * (Hz[i, j] - Hz[i, j - 1])
            for i in range(m - 1):
                for j in range(n - 1):
                    Hz[i, j] -= 0.5 * (Ex[i, j + 1] - Ex[i, j] + Ey[i + 1, j] - Ey[i, j])

    return kernel


def heat_3d(n, dtype):
    @T.prim_func
    def kernel(start: T.Buffer((n, n, n), dtype), U: T.Buffer((n, n, n), dtype)):
        change = T.alloc_buffer((n, n, n), dtype)
        for i, j, k in T.grid(n, n, n):
            U[i, j, k] = start[i, j, k]
        for _ in range(STEPS):
            for i in range(1, n - 1):
                for j in range(1, n - 1):
                    for k in range(1, n - 1):
                        before = U[i - 1, j, k] + U[i, j - 1, k] + U[i, j, k - 1]
                        after = U[i + 1, j, k] + U[i, j + 1, k] + U[i, j, k + 1]
                        change[i, j, k] = before + after - 6 * U[i, j, k]
            for i in range(1, n - 1):
                for j in range(1, n - 1):
                    for k in range(1, n - 1):
                        U[i, j, k] += 0.125 * change[i, j, k]

    return kernel


def life(m, n, dtype):
    """One generation of Conway's game, on a torus."""

    @T.prim_func
    def kernel(cells: T.Buffer((m, n), dtype), following: T.Buffer((m, n), dtype)):
        for i in range(m):
            for j in range(n):
                count = 0
                for di in range(-1, 2):
                    for dj in range(-1, 2):
                        count += cells[(i + di) % m, (j + dj) % n]
                if count == 3 or (count == 4 and cells[i, j] == 1):
                    following[i, j] = 1
                else:
                    following[i, j] = 0

    return kernel
