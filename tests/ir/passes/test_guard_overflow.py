"""Sizes come from arrays with no elements, so that they can be large."""

import numpy as np
import pytest

import primscript as ps
from primscript.ir.core import stmt as S
from primscript.ir.core.errors import BoundsError, KernelAssertionError

N = 1 << 16  # its square wraps to 0


def kernel(body):
    return ps.script.from_source(f"""
@T.prim_func
def main(empty: T.handle, a: T.handle):
    n, size = T.int32(), T.int32()
    Empty = T.match_buffer(empty, (n, 0), "int8")
    A = T.match_buffer(a, (size,), "uint8")
    {body}
""")


def run(body, n, target="llvm"):
    result = np.zeros(3, "uint8")
    ps.compile(kernel(body), target)(np.empty((n, 0), "int8"), result)
    return result.tolist()


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("for i in range(n):\n        if i * n + 1 < size: A[i * n + 1] += 1", [0, 1, 0]),
        ("for i in range(n):\n        k = i * i\n        if k < size: A[k] += 1", [1, 1, 0]),
        ("for i in range(n):\n        A[0] |= A[i * n] + 1 if i * n < size else 2", [3, 0, 0]),
        ("while n * n < T.int64(size):\n        A[0] = 1\n        break", [0, 0, 0]),
    ],
)
def test_a_condition_guards_the_index_that_it_is_proved_to(body, wanted, target):
    assert run(body, N, target) == wanted


def test_what_is_not_reached_is_not_refused():
    body = "for i in range(n):\n        if i * i > 2: break\n        for j in range(i * i, 2): A[j] += 1"
    assert run(body, N) == [1, 2, 0]


def test_stored_values_still_wrap():
    assert run("for i in range(n): A[0] = (i * n) >> 31", N) == [255, 0, 0]


@pytest.mark.parametrize(
    ("body", "n", "error"),
    [
        ("A[n * n] = 1", N, BoundsError),
        (
            "for i in range(n):\n        k = i * n + T.int32(A[1])\n        if k < size: A[k] = 1",
            N,
            BoundsError,
        ),
        ("for i in range(n * n): A[0] = 1", N, KernelAssertionError),
        ("for i in range(n):\n        for j in range(i * n, i * n + 1): A[0] = 1", N, KernelAssertionError),
        ("for i in range((n + 7) // 8): A[0] = 1", 2**31 - 7, KernelAssertionError),
    ],
)
def test_it_raises_at_the_line(body, n, error):
    with pytest.raises(error) as raised:
        run(body, n)
    assert raised.value.span.line >= 7


def test_the_largest_size_that_fits_is_accepted():
    assert run("for i in range((n + 7) // 8): A[0] = 1", 2**31 - 8) == [1, 0, 0]


def test_usual_loops_are_left_alone():
    lowered = ps.lower(kernel("for i in range(1, size - 1): A[i] = A[i + 1] if i + 1 < n else 0"))
    assert not S.find_statements(lowered["main"].body, S.AssertStmt)
