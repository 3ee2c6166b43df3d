"""The cost of a call and of an empty parallel region, beside Numba: python -m benchmarks.calls"""

import argparse
import importlib.util
from functools import partial

from benchmarks import timing

threads = timing.use_threads()

import numba  # noqa: E402
import numpy as np  # noqa: E402

import primscript as ps  # noqa: E402
from primscript.script import tir as T  # noqa: E402


@T.prim_func
def add(a: T.handle, b: T.handle, c: T.handle):
    T.func_attr({"tir.noalias": True})
    n = T.int64()
    A, B, C = T.match_buffer(a, (n,)), T.match_buffer(b, (n,)), T.match_buffer(c, (n,))
    for i in range(n):
        C[i] = A[i] + B[i]


@T.prim_func
def added(A: T.Buffer(("n",)), B: T.Buffer(("n",))) -> T.Buffer(("n",)):
    return A + B


@T.prim_func
def region(A: T.Buffer((threads, 32))):
    """One store for each thread, and each in a cache line of its own."""
    for i in T.parallel(threads):
        A[i, 0] = 1


@numba.njit
def numba_add(a, b, c):
    for i in range(len(c)):
        c[i] = a[i] + b[i]


@numba.njit
def numba_added(a, b):
    return a + b


@numba.njit(parallel=True)
def numba_region(a):
    for i in numba.prange(len(a)):
        a[i, 0] = 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the table in docs/performance.md")
    options = parser.parse_args()

    a, b, c = (np.arange(4, dtype="float32") for _ in range(3))
    marks, built, built_region = np.zeros((threads, 32), "float32"), ps.compile(add), ps.compile(region)
    calls = {
        "`built(a, b, c)`": partial(built, a, b, c),
        "`kernel(a, b, c)`": partial(add, a, b, c),
        "Numba": partial(numba_add, a, b, c),
    }
    if importlib.util.find_spec("torch"):
        x, y, z = map(importlib.import_module("torch").from_numpy, (a, b, c))
        calls["`kernel(a, b, c)` on PyTorch tensors"] = partial(add, x, y, z)
    returning = {"`c = kernel(a, b)`": partial(added, a, b), "Numba": partial(numba_added, a, b)}
    regions = {
        f"A parallel region on {threads} threads": partial(built_region, marks),
        "Numba": partial(numba_region, marks),
    }

    rows = []
    for contenders, out, expected in ((calls, c, a + b), (returning, c, a + b), (regions, marks[:, 0], 1)):
        for call in contenders.values():
            out[...] = 0
            returned = call()
            np.testing.assert_array_equal(out if returned is None else returned, expected)
        seconds = timing.compare(contenders)
        peer = seconds.pop("Numba")
        rows += [
            [name, timing.duration(own), timing.duration(peer), f"{own / peer:.2f}"]
            for name, own in seconds.items()
        ]
    text = timing.table(["Call", "primscript", "Numba, on NumPy arrays", "Ratio"], rows)
    text += f"\n\n{timing.machine()}. Each time includes that of the `functools.partial` around the call."
    print(text)
    if options.write:
        timing.publish("calls", text)


if __name__ == "__main__":
    main()
