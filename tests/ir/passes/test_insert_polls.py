import numpy as np
import pytest

import primscript as ps
from primscript.ir.core import stmt as S
from primscript.ir.passes.insert_polls import Poll, insert_polls


def polled(body):
    source = f"""
@T.prim_func
def main(a: T.handle):
    m, n = T.int32(), T.int32()
    A = T.match_buffer(a, (m, n), "float32")
    {body}
"""
    lowered = ps.lower(ps.script.from_source(source), checked=False)
    return insert_polls(lowered["main"].body, lowered)


@pytest.mark.parametrize(
    ("body", "polls", "strips"),
    [
        ("for i, j in T.grid(8, 8): A[i, j] += 1", 0, 0),
        ("for i, j in T.grid(m, n): A[i, j] += 1", 1, 1),
        ("for i in range(m):\n        for j in range(i): A[i, j] += 1", 1, 0),
        ("for i, j in T.grid(m, 4): A[i, j] += 1", 1, 1),
        ("for j in range(n): A[0, j] += 1", 1, 1),
        ("for i, j in T.grid(m, n): A[i, 0] += 1", 2, 1),
    ],
)
def test_polls_stay_out_of_innermost_loops(body, polls, strips):
    result = polled(body)
    assert len(S.find_statements(result, Poll)) == polls
    assert len(S.find_statements(result, S.While)) == strips
    assert not S.find_statements(S.find_statements(result, S.For)[-1], Poll)


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_strips_cover_the_range_up_to_the_ends_of_its_dtype(dtype, target):
    source = f"""
@T.prim_func
def main(A: T.Buffer((2,), "{dtype}"), start: T.{dtype}, stop: T.{dtype}):
    for i in range(start, stop):
        if i & 1:
            continue
        A[0] += 1
        A[1] ^= i
"""
    built, limits = ps.compile(ps.script.from_source(source), target), np.iinfo(dtype)
    for start, stop in [(limits.max - 300_001, limits.max), (limits.min, limits.min + (1 << 18)), (5, 3)]:
        even = np.array(range(start + start % 2, stop, 2), dtype)
        result = np.zeros(2, dtype)
        built(result, start, stop)
        assert result.tolist() == [len(even), np.bitwise_xor.reduce(even)]
