"""Time math functions in plain loops beside NumPy's, on one thread."""

import argparse

from benchmarks import timing

timing.use_threads(1)

import numpy as np  # noqa: E402

from primscript.script import tir as T  # noqa: E402

SIZE = 1 << 14  # small enough to stay in the cache
DTYPES = ("float32", "float64")
# The function for primscript and for NumPy. Both take x and y from 0.1 to 1.
CASES = {
    "exp": (lambda x, y: T.exp(x), lambda x, y, out: np.exp(x, out=out)),
    "log": (lambda x, y: T.log(x), lambda x, y, out: np.log(x, out=out)),
    "pow": (T.pow, np.power),
    "x ** -1.5": (lambda x, y: x**-1.5, lambda x, y, out: np.power(x, -1.5, out=out)),
    "sin": (lambda x, y: T.sin(x), lambda x, y, out: np.sin(x, out=out)),
    "tanh": (lambda x, y: T.tanh(x), lambda x, y, out: np.tanh(x, out=out)),
    "asinh": (lambda x, y: T.asinh(x), lambda x, y, out: np.arcsinh(x, out=out)),
    "atan2": (T.atan2, np.arctan2),
}


def measure(function, ufunc, dtype):
    """The nanoseconds that an element takes, and the speed-up over NumPy."""

    @T.prim_func
    def apply(X: T.Buffer((SIZE,), dtype), Y: T.Buffer((SIZE,), dtype), Z: T.Buffer((SIZE,), dtype)):
        for i in range(SIZE):
            Z[i] = function(X[i], Y[i])

    x, y, ours, theirs = np.random.default_rng(0).uniform(0.1, 1, (4, SIZE)).astype(dtype)
    seconds = timing.compare({"primscript": lambda: apply(x, y, ours), "NumPy": lambda: ufunc(x, y, theirs)})
    np.testing.assert_array_max_ulp(ours, theirs, 8)
    return f"{seconds['primscript'] / SIZE * 1e9:.1f} ns", f"{seconds['NumPy'] / seconds['primscript']:.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the result into docs/performance.md")
    options = parser.parse_args()
    rows = [
        [f"`{name}`", *(cell for dtype in DTYPES for cell in measure(*functions, dtype))]
        for name, functions in CASES.items()
    ]
    table = timing.table(["Function", "float32", "Speed-up", "float64", "Speed-up"], rows)
    print(text := f"{table}\n\n{timing.machine()}; one thread.")
    if options.write:
        timing.publish("exp", text)


if __name__ == "__main__":
    main()
