"""SciPy, for the kernels that one call can do."""

from scipy import cluster, linalg, ndimage, signal, sparse, spatial

from benchmarks.textbook.images import RADIUS
from benchmarks.textbook.signals import SMOOTHING

# The BLAS reads columns, so it is given each matrix transposed, which costs no copy.


def triangular_product(a, b, out):
    return linalg.blas.dtrmm(1.0, a.T, b.T, side=1, lower=True).T


def csr_product(starts, columns, values, x, out):
    return sparse.csr_array((values, columns, starts), shape=(len(out), len(x))) @ x


def lu(a, out):
    # It pivots, but finds nothing to swap in a matrix whose diagonal dominates.
    return linalg.lu_factor(a, check_finite=False)[0]


def trisolve(a, b, out):
    return linalg.blas.dtrsv(a.T, b, trans=1)


def clamped_blur(x, out):
    ndimage.uniform_filter(x, 3, out, mode="nearest")


def max_filter(x, out):
    return ndimage.maximum_filter(x, 2 * RADIUS + 1)[RADIUS:-RADIUS, RADIUS:-RADIUS]


def iir(x, out):
    return signal.lfilter(x.dtype.type([SMOOTHING]), x.dtype.type([1, SMOOTHING - 1]), x)


def kmeans_assignment(x, centres, out):
    return cluster.vq.vq(x, centres, check_finite=False)[0]


def pairwise_distances(x, y, out):
    spatial.distance.cdist(x, y, out=out)
