"""NumPy, for the kernels that a call or two can do."""

import numpy as np

from benchmarks.textbook.algebra import ALPHA, BETA


def gemm(a, b, c, out):
    np.matmul(a, b, out=out)
    out *= ALPHA
    out += BETA * c


def two_products(a, b, c, out):
    np.matmul(a @ b, c, out=out)


def syrk(a, out):
    np.matmul(a, a.T, out=out)


def syr2k(a, b, out):
    product = a @ b.T
    return np.tril(product + product.T)


def triangular_product(a, b, out):
    np.matmul(np.triu(a), b, out=out)


def gemver(a, u, v, y, z, out):
    b = u.T @ v
    b += a
    return ALPHA * (b @ (BETA * (y @ b) + z))


def atax(a, x, out):
    np.matmul(a @ x, a, out=out)


def gesummv(a, b, x, out):
    return ALPHA * (a @ x) + BETA * (b @ x)


def mode_product(a, b, out):
    np.matmul(b, a, out=out)


def dot(x, y, out):
    out[0] = x @ y


def cholesky(a, out):
    return np.linalg.cholesky(a)


def gram_schmidt(a, out):
    q, r = np.linalg.qr(a)
    return q * np.sign(r.diagonal())


def summed_area(x, out):
    np.cumsum(x.cumsum(axis=1), axis=0, out=out)


def fir(x, h, out):
    return np.convolve(x, h, "valid")


def autocorrelation(x, out):
    return np.correlate(np.pad(x, (0, len(out) - 1)), x, "valid")


def fft(x, order, twiddles, out):
    np.fft.fft(x.view(np.complex128)[:, 0], out=out.view(np.complex128)[:, 0])


def exp(x, out):
    np.exp(x, out=out)


def horner(x, coefficients, out):
    return np.polyval(coefficients, x)


def covariance(x, out):
    return np.cov(x, rowvar=False)


def z_scores(x, out):
    np.subtract(x, x.mean(axis=0), out=out)
    out /= x.std(axis=0)


def positive_means(x, out):
    return x.mean(axis=1, where=x > 0)


def histogram(x, out):
    return np.histogram(x, len(out), (0, 1))[0]
