"""The values that kernels are given. A fill takes a random generator, a shape, and the case's sizes."""

import numpy as np


def default(random, shape, dtype):
    """Any value of an integer dtype, or a standard normal float."""
    if np.issubdtype(dtype, np.integer):
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return random.standard_normal(shape, np.float64 if dtype == np.float64 else np.float32)


def uniform(low, high):
    return lambda random, shape, sizes: random.uniform(low, high, shape)


def integers(low, high):
    return lambda random, shape, sizes: random.integers(low, high, shape)


def evenly(low, high):
    return lambda random, shape, sizes: np.linspace(low, high, *shape)


def dominant_diagonal(random, shape, sizes):
    """A symmetric, positive definite matrix, which needs no pivoting."""
    half = random.uniform(-0.5, 0.5, shape)
    return half + half.T + len(half) * np.eye(len(half))


def row_starts(random, shape, sizes):
    rows, nonzeros = sizes
    return np.concatenate([[0], np.sort(random.integers(0, nonzeros, rows - 1)), [nonzeros]])


def column_numbers(random, shape, sizes):
    return random.integers(0, sizes[0], shape)


def bit_reversal(random, shape, sizes):
    return np.arange(*shape).reshape((2,) * (shape[0].bit_length() - 1)).T.ravel()


def twiddles(random, shape, sizes):
    angles = np.linspace(0, -np.pi, shape[0], endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


# By kernel and parameter, where the default would not do.
FILLS = {
    "bilinear_resize": {"X": uniform(1, 2)},
    "black_scholes": {"spot": uniform(10, 50), "strike": uniform(10, 50), "years": uniform(0.25, 2)},
    "cholesky": {"A": dominant_diagonal},
    "csr_product": {"starts": row_starts, "columns": column_numbers},
    "dot": {"X": uniform(-1, 1.1), "Y": uniform(-1, 1.1)},
    "edit_distance": {"A": integers(0, 4), "B": integers(0, 4)},
    "fft": {"order": bit_reversal, "twiddles": twiddles},
    "floyd_warshall": {"edges": uniform(1, 100)},
    "histogram": {"X": uniform(0, 1)},
    "horner": {"X": uniform(-1, 1)},
    "knapsack": {"weights": integers(1, 100), "values": integers(1, 1000)},
    "life": {"cells": integers(0, 2)},
    "lu": {"A": dominant_diagonal},
    "mandelbrot": {"imaginary": evenly(-1.25, 1.25), "real": evenly(-2, 0.5)},
    "nbody": {"mass": uniform(0.5, 2)},
    "tridiagonal": {"diagonal": uniform(3, 4)},
    "trisolve": {"A": dominant_diagonal},
}
