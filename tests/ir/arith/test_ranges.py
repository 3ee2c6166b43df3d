"""Ranges of stored values, against every pair of bytes."""

import numpy as np
import pytest

import primscript
from primscript.ir.arith.ranges import value_range
from primscript.ir.core import stmt as S
from tests.support.native import kernel


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        ("(int(U[i]) >> 4) - 8", (-8, 7)),
        ("(int(U[i]) >> (i % 2 * 4)) & 15", (0, 15)),
        ("A[i] >> 4", (-8, 7)),
        ("int(A[i]) * int(U[i])", (-128 * 255, 127 * 255)),
        ("T.int8(int(A[i]) + 1)", (-128, 127)),
        ("T.uint8(A[i])", (0, 255)),
        ("int(A[i]) // 16 + int(A[i]) % 16", (-8, 22)),
        ("T.min(int(A[i]), 3) if U[i] > 9 else 5", (-128, 5)),
        ("int(A[i]) & -2", (-(2**31), 2**31 - 1)),
    ],
)
def test_a_range_holds_every_value(value, wanted):
    pairs = np.arange(1 << 16)
    arrays = {"A": (pairs >> 8).astype("int8"), "U": pairs.astype("uint8"), "Y": pairs.astype("int32")}
    func = kernel(f"for i in range({1 << 16}): Y[i] = {value}", **arrays)
    (store,) = S.find_statements(func.body, S.BufferStore)
    assert value_range(store.value) == wanted
    primscript.compile(func)(*arrays.values())
    assert wanted[0] <= arrays["Y"].min() <= arrays["Y"].max() <= wanted[1]
