"""Image pipelines, after Halide's apps."""

from primscript.script import tir as T

GAUSSIAN = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
RADIUS = 3  # of the max filter


def clamp(index, size):
    return T.min(T.max(index, 0), size - 1)


def clamped_blur(height, width, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((height, width), dtype), Y: T.Buffer((height, width), dtype)):
        for y in range(height):
            for x in range(width):
                total = 0.0
                for dy in range(-1, 2):
                    for dx in range(-1, 2):
                        total += X[clamp(y + dy, height), clamp(x + dx, width)]
                Y[y, x] = total / 9

    return kernel


def sobel(height, width, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((height + 2, width + 2), dtype), Y: T.Buffer((height, width), dtype)):
        for y in range(height):
            for x in range(width):
                left = X[y, x] + 2 * X[y + 1, x] + X[y + 2, x]
                right = X[y, x + 2] + 2 * X[y + 1, x + 2] + X[y + 2, x + 2]
                top = X[y, x] + 2 * X[y, x + 1] + X[y, x + 2]
                bottom = X[y + 2, x] + 2 * X[y + 2, x + 1] + X[y + 2, x + 2]
                Y[y, x] = T.sqrt((right - left) ** 2 + (bottom - top) ** 2)

    return kernel


def harris(height, width, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((height + 4, width + 4), dtype), Y: T.Buffer((height, width), dtype)):
        Gx = T.alloc_buffer((height + 2, width + 2), dtype)
        Gy = T.alloc_buffer((height + 2, width + 2), dtype)
        for y in range(height + 2):
            for x in range(width + 2):
                Gx[y, x] = 0.5 * (X[y + 1, x + 2] - X[y + 1, x])
                Gy[y, x] = 0.5 * (X[y + 2, x + 1] - X[y, x + 1])
        for y in range(height):
            for x in range(width):
                xx = 0.0
                yy = 0.0
                xy = 0.0
                for dy in range(3):
                    for dx in range(3):
                        xx += Gx[y + dy, x + dx] * Gx[y + dy, x + dx]
                        yy += Gy[y + dy, x + dx] * Gy[y + dy, x + dx]
                        xy += Gx[y + dy, x + dx] * Gy[y + dy, x + dx]
                Y[y, x] = xx * yy - xy * xy - 0.04 * (xx + yy) ** 2

    return kernel


def unsharp(height, width, dtype):
    """Add to each colour the detail that a Gaussian blur would remove."""

    @T.prim_func
    def kernel(X: T.Buffer((3, height + 4, width + 4), dtype), Y: T.Buffer((3, height, width), dtype)):
        weights = T.alloc_buffer((5,), dtype, values=GAUSSIAN)
        across = T.alloc_buffer((3, height + 4, width), dtype)
        for c, y, x in T.grid(3, height + 4, width):
            across[c, y, x] = 0.0
            for d in range(5):
                across[c, y, x] += weights[d] * X[c, y, x + d]
        for c, y, x in T.grid(3, height, width):
            blurred = 0.0
            for d in range(5):
                blurred += weights[d] * across[c, y + d, x]
            Y[c, y, x] = 2 * X[c, y + 2, x + 2] - blurred

    return kernel


def max_filter(height, width, dtype):
    @T.prim_func
    def kernel(
        X: T.Buffer((height + 2 * RADIUS, width + 2 * RADIUS), dtype), Y: T.Buffer((height, width), dtype)
    ):
        for y in range(height):
            for x in range(width):
                top = X[y, x]
                for dy in range(2 * RADIUS + 1):
                    for dx in range(2 * RADIUS + 1):
                        top = max(top, X[y + dy, x + dx])
                Y[y, x] = top

    return kernel


def bilinear_resize(height, width, rows, columns, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((height, width), dtype), Y: T.Buffer((rows, columns), dtype)):
        for y in range(rows):
            for x in range(columns):
                v = T.cast(y, dtype) * height / rows
                u = T.cast(x, dtype) * width / columns
                y0 = int(v)
                x0 = int(u)
                y1 = min(y0 + 1, height - 1)
                x1 = min(x0 + 1, width - 1)
                top = X[y0, x0] + (u - x0) * (X[y0, x1] - X[y0, x0])
                bottom = X[y1, x0] + (u - x0) * (X[y1, x1] - X[y1, x0])
                Y[y, x] = top + (v - y0) * (bottom - top)

    return kernel


def grayscale(height, width, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((height, width, 3), dtype), Y: T.Buffer((height, width), dtype)):
        for y in range(height):
            for x in range(width):
                luma = 77 * T.int32(X[y, x, 0]) + 150 * T.int32(X[y, x, 1]) + 29 * T.int32(X[y, x, 2])
                Y[y, x] = luma >> 8

    return kernel


def summed_area(height, width, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((height, width), dtype), Y: T.Buffer((height, width), dtype)):
        for y in range(height):
            total = 0.0
            for x in range(width):
                total += X[y, x]
                Y[y, x] = total
        for y in range(1, height):
            for x in range(width):
                Y[y, x] += Y[y - 1, x]

    return kernel
