"""One case of a suite, made ready: our kernel, its arrays and the expected result."""

import functools
import importlib

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np

import primscript
from benchmarks import inputs
from benchmarks.cases import Case
from benchmarks.peers import with_numpy
from primscript.script import tir as T

# The greatest error allowed, as a part of the largest expected value. Integers must be exact.
TOLERANCE = 1e-4
TOLERANCES = {"float32": TOLERANCE, "float64": 1e-10}


class M(T.Dim): ...


class N(T.Dim): ...


class K(T.Dim): ...


class L(T.Dim): ...


DIMS = M, N, K, L


def maker(case: Case):
    """The function that makes the case's kernel."""
    module = f"textbook.{case.family}" if case.family else "kernels"
    return getattr(importlib.import_module(f"benchmarks.{module}"), case.kernel)


class Problem:
    def __init__(self, case: Case, make=None, fills=None):
        """`make` stands in for the case's own maker, and `fills` gives values to its new parameters."""
        make, fills = make or maker(case), inputs.FILLS.get(case.kernel, {}) | (fills or {})
        dtype = [case.dtype] if case.dtype else []
        fixed = make(*case.sizes, *dtype)
        sizes = [DIMS[at] if at in case.symbolic else size for at, size in enumerate(case.sizes)]
        self.case, self.label = case, case.label
        self.kernel = make(*sizes, *dtype) if case.symbolic else fixed
        self.arrays = {buffer.name: _aligned(buffer) for buffer in fixed.buffers}
        *self.inputs, self.out = self.arrays.values()
        self.tolerance = TOLERANCES.get(self.out.dtype.name, 0)
        for name, array in self.arrays.items():
            random = np.random.default_rng(list(name.encode()))  # so a new parameter changes no other
            if name in fills:
                array[...] = fills[name](random, array.shape, case.sizes)
            else:
                array[...] = inputs.default(random, array.shape, array.dtype)

    @functools.cached_property
    def expected(self):
        """NumPy's result in float64. The suites that have another reference assign to this."""
        wide = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in self.inputs]
        return with_numpy.prepare(self.case.kernel, wide, np.empty(self.out.shape))()

    def unchecked(self):
        apart = self.kernel.with_attr("tir.noalias", True)  # which a direct call finds out for itself
        return primscript.compile(primscript.autoschedule(apart), checked=False)

    def ours(self, kernel):
        """A call of `kernel`, or of any function with its parameters that writes or returns the result."""
        arrays, out = (*self.inputs, self.out), self.out

        def call():
            result = kernel(*arrays)
            return out if result is None else result

        return call

    def reset(self):
        """Fill the output with what no kernel would write."""
        self.out.fill(np.nan if self.out.dtype.kind == "f" else np.iinfo(self.out.dtype).max)

    def result(self, call):
        self.reset()
        return np.asarray(call()).astype(np.float64)

    def check(self, name, call):
        expected, found = self.expected, self.result(call)
        allowed = self.tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = ~np.isclose(found, expected, rtol=0, atol=allowed, equal_nan=True)
        if wrong.mean() > self.case.outliers:
            first = tuple(np.argwhere(wrong)[0].tolist())
            raise SystemExit(
                f"{name} is wrong on {self.label}, in {wrong.sum()} of {wrong.size} elements: "
                f"at {first} it gives {found[first]:.12g}, but expected {expected[first]:.12g}"
            )


def load_compiler():
    """Call a small kernel, so that the first case's compile time does not include imports."""
    warm_up = Problem(Case("row_sums", (64, 64)))
    warm_up.ours(warm_up.kernel)()


def _aligned(buffer):
    """An array on a cache line, as PyTorch would allocate it and as TVM requires."""
    shape, dtype = tuple(map(int, buffer.shape)), np.dtype(str(buffer.dtype))
    size = int(np.prod(shape)) * dtype.itemsize
    spare = np.empty(size + 64, np.uint8)
    start = -spare.ctypes.data % 64
    return spare[start : start + size].view(dtype).reshape(shape)
