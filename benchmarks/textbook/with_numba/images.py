import math

import numpy as np
from numba import float32, prange

from benchmarks.peers.with_numba import parallel, serial
from benchmarks.textbook.images import GAUSSIAN, RADIUS

WEIGHTS = np.float32(GAUSSIAN)


@parallel
def clamped_blur(image, out):
    height, width = image.shape
    for y in prange(height):
        above, row, below = image[max(np.int64(y) - 1, 0)], image[y], image[min(y + 1, height - 1)]
        sums = np.empty(width + 2, np.float32)
        for x in range(width):
            sums[x + 1] = above[x] + row[x] + below[x]
        sums[0], sums[width + 1] = sums[1], sums[width]
        for x in range(width):
            out[y, x] = (sums[x] + sums[x + 1] + sums[x + 2]) / float32(9)


@parallel
def sobel(image, out):
    for y in prange(len(out)):
        above, row, below = image[y], image[y + 1], image[y + 2]
        for x in range(out.shape[1]):
            rising, falling = above[x + 2] - below[x], below[x + 2] - above[x]
            across = falling + rising + float32(2) * (row[x + 2] - row[x])
            down = falling - rising + float32(2) * (below[x + 1] - above[x + 1])
            out[y, x] = math.sqrt(across * across + down * down)


@parallel
def harris(image, out):
    height, width = out.shape
    gx, gy = np.empty((height + 2, width + 2), np.float32), np.empty((height + 2, width + 2), np.float32)
    for y in prange(height + 2):
        for x in range(width + 2):
            gx[y, x] = float32(0.5) * (image[y + 1, x + 2] - image[y + 1, x])
            gy[y, x] = float32(0.5) * (image[y + 2, x + 1] - image[y, x + 1])
    for y in prange(height):
        _corners(gx[y : y + 3], gy[y : y + 3], out[y])


@serial
def _corners(gx, gy, out):
    for x in range(len(out)):
        xx = yy = xy = float32(0)
        for dy in range(3):
            for dx in range(3):
                xx += gx[dy, x + dx] * gx[dy, x + dx]
                yy += gy[dy, x + dx] * gy[dy, x + dx]
                xy += gx[dy, x + dx] * gy[dy, x + dx]
        out[x] = xx * yy - xy * xy - float32(0.04) * (xx + yy) * (xx + yy)


@parallel
def unsharp(image, out):
    for y in prange(out.shape[1]):
        down = np.empty(image.shape[2], np.float32)
        for c in range(3):
            _sharpen(image[c, y : y + 5], down, out[c, y])


@serial
def _sharpen(rows, down, out):
    for x in range(len(down)):
        total = float32(0)
        for d in range(5):
            total += WEIGHTS[d] * rows[d, x]
        down[x] = total
    for x in range(len(out)):
        total = float32(0)
        for d in range(5):
            total += WEIGHTS[d] * down[x + d]
        out[x] = float32(2) * rows[2, x + 2] - total


@parallel
def max_filter(image, out):
    for y in prange(len(out)):
        _window_maxima(image[y : y + 2 * RADIUS + 1], out[y])


@serial
def _window_maxima(rows, out):
    down = rows[0].copy()
    for d in range(1, len(rows)):
        for x in range(len(down)):
            down[x] = max(down[x], rows[d, x])
    for x in range(len(out)):
        top = down[x]
        for d in range(2 * RADIUS):
            top = max(top, down[x + d + 1])
        out[x] = top


@parallel
def bilinear_resize(image, out):
    (height, width), (rows, columns) = image.shape, out.shape
    left, right = np.empty(columns, np.uint32), np.empty(columns, np.uint32)
    share = np.empty(columns, np.float32)
    for x in range(columns):
        u = x * width / columns
        left[x], right[x], share[x] = int(u), min(int(u) + 1, width - 1), u - int(u)
    for y in prange(rows):
        v = y * height / rows
        above, below, down = image[int(v)], image[min(int(v) + 1, height - 1)], float32(v - int(v))
        row = np.empty(width, np.float32)
        for x in range(width):
            row[x] = above[x] + down * (below[x] - above[x])
        for x in range(columns):
            out[y, x] = row[left[x]] + share[x] * (row[right[x]] - row[left[x]])


@parallel
def grayscale(image, out):
    for y in prange(len(out)):
        row = image[y].ravel()
        for x in range(out.shape[1]):
            out[y, x] = (77 * row[3 * x] + 150 * row[3 * x + 1] + 29 * row[3 * x + 2]) >> 8


@serial
def summed_area(image, out):
    above = np.zeros(out.shape[1])
    for y in range(len(out)):
        total = 0.0
        for x in range(len(above)):
            total += image[y, x]
            out[y, x] = above[x] + total
        above = out[y]
