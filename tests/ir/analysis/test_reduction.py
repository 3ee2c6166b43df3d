"""A combiner is regrouped only where that is proved, and then gives what the loop as written does."""

import numpy as np
import pytest

import primscript
from primscript.ir.analysis.reduction import reduction_in
from primscript.ir.core.stmt import BufferStore, find_statements
from tests.support.scripts import parse

# With `m` the accumulator and `x` the term: whether it may be regrouped for floats, and for integers.
COMBINERS = {
    "m + x": (True, True),
    "m - x * 2": (True, True),
    "m * x": (False, True),
    "max(x, m)": (True, True),
    "x if x > m else m": (True, True),
    "x if m >= x else m": (True, True),
    "m if m > x else x": (False, True),
    "m if m != m or m < x else x": (True, True),
    "m + x if x > 0 else m": (True, True),
    "m if x > 0 else m + 1": (True, True),
    "m + x if x > 0 else m - 2": (True, True),
    "x if i % 3 == 0 and x < m else m": (True, True),
    "m + x if x > 0 else max(m, x)": (False, False),
    "m + x if m < 100 else m": (False, False),
    "max(m + x, 0)": (False, False),
    "min(m + x, 1000)": (False, False),
    "x if x != 0 else m": (False, False),
    "x - m": (False, False),
    "abs(m) + x": (False, False),
}


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("combiner", COMBINERS)
def test_combiners(combiner, dtype):
    value = (
        combiner.replace("max", "MAX").replace("min", "MIN").replace("m", "O[0]").replace("x", "A[i]").lower()
    )
    value = value.replace("o[", "O[").replace("a[", "A[")
    kernel = parse(
        f"for i in range(len(A)):\n    O[0] = {value}",
        f'A: T.Buffer(("n",), "{dtype}"), O: T.Buffer((1,), "{dtype}")',
    )
    (store,) = find_statements(kernel.body, BufferStore)
    assert (reduction_in(store) is not None) == COMBINERS[combiner][dtype == "int32"]
    terms, as_written = (
        np.random.default_rng(0).integers(-300, 300, 40_001).astype(dtype),
        primscript.compile(kernel),
    )
    for hole in (None, 50) if dtype == "float32" else (None,):
        if hole:
            terms[3], terms[hole] = 777, np.nan
        direct, written = np.ones((2, 1), dtype)
        kernel(terms, direct)
        as_written(terms, written)
        np.testing.assert_array_equal(direct, written)
