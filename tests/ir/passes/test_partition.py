"""Loop partitioning: the interior is straight, and every spelling of a border keeps its result."""

import random
import textwrap

import numpy as np
import pytest

import primscript
from primscript.ir import assert_structural_equal
from primscript.ir.core import expr as E
from primscript.ir.core.node import find
from primscript.ir.passes.propagate_locals import propagate_locals
from primscript.ir.passes.split_guards import split_guards
from tests.support.scripts import parse, roundtrip, run

BORDERS = {
    "clamp": "U[l] += X[i, min(max(j + d, 0), n - 1)]",
    "wrap": "U[l] += X[i, (j + d) % n]",
    "shifted wrap": "U[l] += X[(i + d) % 3, (j + d + n) % n]",
    "reflect": "a = abs(j + d)\nU[l] += X[i, max(a if a < n else 2 * n - 2 - a, 0)]",
    "local": "a = j + d\nif a < 0: a = 0\nif a >= n: a = n - 1\nU[l] += X[i, a]",
    "local wrap": "a = j + d\nif a < 0: a = n - 1\nelif a >= n: a = 0\nU[l] += X[i, a]",
    "guard": "if 0 <= j + d < n: U[l] += X[i, j + d]",
    "select": "U[l] += 7 if j + d < 0 or j + d >= n else X[i, j + d]",
    "continue": "if j + d < 0 or j + d >= n: continue\nU[l] += X[i, j + d]",
    "ends": "if j == 0 or j == n - 1: U[l] += 1\nelse: U[l] += X[i, j - 1] - X[i, j + 1] * d",
}
ROW = """
for i in range(3):
    for j in {kind}(n):
        U = T.alloc_buffer((1,), "int32")
        l = 0
        U[l] = 0
        for d in {window}:
{tap}
        Y[i, j] = U[l]
"""
STRIPS = """
for i, strip in T.grid(3, (n + 7) // 8):
    U = T.alloc_buffer((8,), "int32")
    for l in T.vectorized(8):
        U[l] = 0
    for d in {window}:
        for l in T.vectorized(8):
            j = strip * 8 + l
            if j < n:
{tap}
    for l in T.vectorized(8):
        if strip * 8 + l < n:
            Y[i, strip * 8 + l] = U[l]
"""
WINDOWS = ["T.unroll(-2, 3)", "range(-1, 4)", "range(-r, r + 1)"]
SIZES = {"int64": "class n(T.Dim): ...\n", "int32": "n = T.int32()\n", 43: "n = 43\n"}


def stencil(border, kind, window, size):
    nest, depth = (STRIPS, 16) if kind == "strips" else (ROW, 12)
    body = nest.format(kind=kind, window=window, tap=textwrap.indent(BORDERS[border], " " * depth))
    params = 'X: T.Buffer((3, n), "int32"), Y: T.Buffer((3, n), "int32"), r: T.int32'
    return parse(body, params, SIZES.get(size, f"n = {size}\n"))


@pytest.mark.parametrize("kind", ["T.vectorized", "strips"])
@pytest.mark.parametrize("number, border", list(enumerate(BORDERS)))
def test_the_interior_loads_whole_vectors(number, border, kind):
    for turn, window in enumerate(WINDOWS):
        func = stencil(border, kind, window, ["int64", "int32", 400][(number + turn) % 3])
        loads = find(primscript.lower(func)["main"].body, E.BufferLoad)
        whole = [x for x in loads if x.buffer.name.startswith("X") and isinstance(x.indices[0], E.Ramp)]
        assert any(load.predicate is None for load in whole), window


@pytest.mark.parametrize("seed", range(20))
def test_borders_keep_their_result(seed):
    rng = random.Random(seed)
    kind = rng.choice(["T.vectorized", "strips", "range", "T.parallel"])
    size = rng.choice(["int64", "int32", rng.choice([1, 2, 3, 43, 70])])
    func = stencil(list(BORDERS)[seed % len(BORDERS)], kind, rng.choice(WINDOWS), size)
    compiled, interpreted = primscript.compile(func), primscript.interpret(func)
    for n in (0, 1, 2, 3, 6, 37) if isinstance(size, str) else (size,):
        x = np.random.default_rng(seed).integers(0, 1000, (3, n), "int32")
        got, expected, radius = np.zeros_like(x), np.zeros_like(x), rng.choice([-1, 0, 2, 5])
        compiled(x, got, radius)
        interpreted(x, expected, radius)
        np.testing.assert_array_equal(got, expected)


def test_a_loop_is_cut_where_its_clamps_and_wraps_turn():
    before = "for j in T.vectorized(8): A[j] = T.float32(N[T.max(j - 1, 0)] + N[(j + 2) % 8])"
    after = """
    A[0] = T.float32(N[0] + N[2])
    for j in T.vectorized(1, 6): A[j] = T.float32(N[j - 1] + N[j + 2])
    for j in range(6, 8): A[j] = T.float32(N[j - 1] + N[j - 6])
    """
    assert_structural_equal(split_guards(parse(before)), parse(after))


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(4):\n    for j in T.vectorized(4): G[i, j] = A[T.max(i - 1, 0) + j]",
        "for i in range(4):\n    for j in range(4): G[i, j] = A[j] if j <= i else 0.0",
        "for j in range(8): A[j] += T.float32(N[j % 2])",
        "for j in range(8):\n    if N[T.max(j - 1, 0)] < 0: break\n    A[j] = 0.0",
    ],
)
def test_a_loop_stays_whole_if_a_cut_would_not_pay_or_be_wrong(body):
    assert_structural_equal(split_guards(parse(body)), parse(body))


def test_an_adjusted_local_becomes_a_clamp():
    before = "for j in range(8):\n    k = j - 1\n    if k < 0: k = 0\n    A[j] = A[k]"
    after = "for j in range(8): A[j] = A[T.max(0, j - 1)]"
    assert_structural_equal(propagate_locals(parse(before)), parse(after))


@pytest.mark.parametrize(
    "body",
    [
        "k = 0\nfor j in range(4):\n    A[k] = 1.0\n    k += 2",
        "k = n\nwhile k > 0:\n    k -= 2\nN[0] = k",
        "k = 1\nif N[0] > 0: k = 2\nN[0] = 0\nA[k] = 9.0",
        "k = N[3]\nk += 1\nN[3] = 5\nA[k] = 9.0",
        "k = 1\nif n > 2:\n    m = n - 1\n    k = m\nA[k] = 9.0",
        "k = 1\nfor j in range(4):\n    if j == 2: break\n    k = j + 4\nA[k] = 9.0",
    ],
)
def test_a_local_is_not_replaced_by_a_stale_value(body):
    roundtrip(after := propagate_locals(parse(body)))
    np.testing.assert_equal(run(after), run(parse(body)))


def test_a_ragged_chunk_has_no_border():
    body = """
    for chunk in range(5):
        for i in range(T.min(2, 9 - chunk * 2)):
            for j in T.vectorized(4):
                G[i, j] += A[chunk]
    """
    assert_structural_equal(split_guards(parse(body)), parse(body))


def test_a_local_that_hashes_a_size_still_wraps():
    body = "for i in range(n):\n    h = i * 31\n    h = h * 16000\n    if h < 0: h = -1\n    Y[i] = h"
    y = np.zeros(5000, "int32")
    primscript.compile(parse(body, 'Y: T.Buffer((n,), "int32")', SIZES["int32"]))(y)
    np.testing.assert_array_equal(y, np.maximum(np.arange(5000, dtype="int32") * 496000, -1))


@pytest.mark.parametrize(
    "index", ["min(abs(i + d), 2 * n - 2 - abs(i + d))", "a if a < n else 2 * n - 2 - a"]
)
def test_one_test_of_the_size_covers_a_reflection(index):
    body = f"for i in range(n):\n  for d in range(-1, 2):\n    a = abs(i + d)\n    Y[i] += X[{index}]"
    lowered = primscript.lower(parse(body, "X: T.Buffer((n,)), Y: T.Buffer((n,))", SIZES["int64"]))["main"]
    usual = lowered.body.seq[-1].then_case
    assert not any(call.op == "check_index" for call in find(usual, E.Call))
