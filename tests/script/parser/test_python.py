"""Python's own constructs in a kernel. Each body is also run as plain Python, which gives the expected result."""

import functools
import math
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose

import primscript
from primscript.ir import assert_structural_equal
from primscript.script import from_source
from primscript.script import tir as T

TAPS, GRID, RAMP = [1, 4, 2], ((0.5, 1.5), (2.5, 3.5)), np.arange(7, dtype="int16")


def sinc(x):
    if x == 0:
        return 1
    return math.sin(x) / x


def find(row, least, otherwise=-1):
    """Its first position with a large enough value."""
    for j, x in enumerate(row):
        if x >= least:
            return j
    return otherwise


def collatz(n):
    steps = 0
    while True:
        if n <= 1:
            return steps
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1


def ordered(a, b):
    if a < b:
        return a, b
    return b, a


def shrink(row, by):
    for j in range(len(row)):
        if abs(row[j]) < by:
            row[j] = 0
            continue
        row[j] -= math.copysign(by, row[j])


def take(counts):
    counts[0] += 1
    return counts[0] < 3


def squares(row):
    return [x * x for x in row]


def cleared(values, array):
    array[0] = 0
    array[1] = 0
    return sum(values)


class Leaky:
    slope = 0.25

    def __call__(self, x):
        return max(x, self.slope * sinc(x))


relu = lambda x: x if x > 0 else 0  # noqa: E731
leaky, find_half = Leaky(), functools.partial(find, least=0.5)

BODIES = [
    # Helpers
    "for i, j in np.ndindex(2, 2):\n    Y[i, j] = sinc(X[i, j]) + sinc(0.0) + relu(X[i, j]) + leaky(X[j, i])",
    "for i in range(len(X)):\n    Y[i, 0] = find(X[i], 0.6) + find_half(X[i, 2:], otherwise=-5)",
    "for i in range(len(X)):\n    Y[i, 0] = collatz(i + 5)\n    Y[i, 1], Y[i, 2] = ordered(X[i, 0], X[i, 1])",
    "Y[:] = X\nfor row in Y:\n    shrink(row, 0.3)",
    "for i in range(len(X)):\n    Y[i, 0] = sinc(X[i, 0]) if X[i, 1] > 0 else -sinc(X[i, 2])",
    "for i in range(len(X)):\n    if X[i, 0] > 0.5:\n        Y[i, 0] = 1\n    elif i > 0 and find(X[i - 1], 0.7) > 0:\n        Y[i, 0] = 2\n    else:\n        Y[i, 0] = 3",
    "while take(Y[0]):\n    Y[1, 0] += 1\nY[2, 0] = X[0, 0] > 9 and take(Y[3])",
    # Views
    "for i in range(len(X)):\n    row = X[i]\n    for j in range(len(row)):\n        Y[i][j] = row[j] + X[i][0] * row.ndim * X.ndim",
    "row = X[1, :]\nout = Y[2, 1:4]\nfor j in range(3):\n    out[j] = row[j]\nout += 1",
    "for i in range(len(X)):\n    tail = X[i, 1:]\n    Y[i, : tail.shape[0]] = tail[:]\n    Y[i, 0] += tail[1:][::2][1]",
    "Y[1:] = X[:-1]\nY[:, 0] = X[:, 2]\nY[0, -2:] = 7\nY[..., 1] *= 2",
    "Y[:] = X\nY[1:] = Y[:-1]\nY[:, :-1] += Y[:, 1:]",
    "for i in range(len(X)):\n    Y[i] = np.exp(X[i] - max(X[i])) / sum(X[i, :i + 9]) + -X[0]",
    "for i, (a, b) in enumerate(zip(X[0], reversed(X[1])), 1):\n    Y[0, i - 1] = a * b * i",
    "for out, row, k in zip(Y, X[1:], range(2, 99, 3)):\n    for x in row:\n        out[0] += x * k",
    "k = 0\nrow = Y[k]\nfor i in range(2):\n    k += 1\n    row[i] = k\na, b, c = X[k, :3]\nY[k, 0] = a - b * c",
    "for k in range(3):\n    n = int(X[0, 0] * 0) - k\n    Y[k, 0] = len(X[k, :n]) + sum(X[k, n:])",
    "for i in range(len(X)):\n    Y[i, 0] = sum(a * b for a, b in zip(X[i], X[0])) + max(abs(x) for x in X[i])",
    "for i in range(len(X)):\n    Y[i, :i] = [X[k, k] + k for k in range(i)]\n    Z[i, 0] = sum(k for k in range(i))",
    "for i in range(len(X)):\n    Y[i, 0] = any(x > 0.5 for x in X[i]) and not all(X[i, k] > -0.7 for k in range(i))",
    "Y[0, 0] = sum(sum(relu(x) for x in row) for row in X)\nY[1] = [sinc(x) for x in X[1]]\nY[2] = squares(X[2])",
    "Y[:] = X\nY[0] = [relu(Y[0, len(Y[0]) - 1 - j]) for j in range(len(Y[0]))]",
    "for i in range(len(X)):\n    past = X[0, :i]\n    Y[i, 0] = sum(past[:-1]) + len(past[:2]) + sum(past[-2:])\n    Z[i, :i][:-1] = 7",
    "Y[:] = X\nfor i, d in enumerate(Y[0, 1:] - Y[0, :-1]):\n    Y[0, i + 1] = d\nZ[0, 0] = cleared(Y[1] * 2, Y)",
    "Y[:] = X\npair = Y * 2, Y * 3\na = b = Y * 0\nY[:] = 0\na += 1\nZ[:] = pair[0] + b",
    "Y[:] = X\nY[0], Y[1] = Y[0] * 0.6 + Y[1] * 0.8, Y[1] * 0.6 - Y[0] * 0.8\nZ[:, :3] = X[:, :3] * np.array(TAPS)",
    "Y[0, :3] = X[0, 0], 2, X[1, 1]\nY[1, 1:4] = TAPS\nY[2:, :2] = [[X[0, 0], 1], [2, Y[2, 0]]]",
    "for i in range(len(X)):\n    p = Y[i, :2]\n    p += X[i, 2:4] * 0.1",
    "d = X[0, :3] - X[1, :3]\nY[0, 0] = sum(d * d) + d[1]\np = Y[1, :2]\np += 10",
    # Swaps
    "Y[:] = X\nA, B = Y, Z\nfor t in range(5):\n    B[:] = A + t\n    A, B = B, A\nY[0] = A[1] * 2 + B[2]",
    "A, B = X, Z\nwhile A[0, 0] < 9:\n    B[:] = abs(A) * 2 + 1\n    old = A\n    A = B\n    B = old\nY[:] = A",
    "A, B, C = X, Y, Z\nfor t in range(7):\n    C[:] = A - B\n    if t != 2:\n        A, B, C = B, C, A\n    A[0, t % 2] += 1",
    "for r in range(2):\n    for t in range(3):\n        Z[:] = Y + X\n        Y, Z = Z, Y\n        if t > r:\n            break\n    Y[0, 0] += 5",
    # Tables
    "for k in range(len(TAPS)):\n    Y[0, k] = TAPS[k] * GRID[k % 2][k // 2] + RAMP[2 * k] + (8, 9, 7)[k]",
    "for w, x in zip(TAPS, X[0]):\n    Y[0, 0] += w * x",
    # Loops
    "for i in range(len(X)):\n    for j in (0, 2, 4):\n        if X[i, j] < 0:\n            continue\n        if X[i, j] > 0.6:\n            break\n        Y[i, j] = 1",
    "for j in (0, 1, 2):\n    if j == 2:\n        break\n    Y[0, j] = 1",
    "j = -1\nfor i in range(len(X)):\n    for j in range(i):\n        if X[i, j] > 0.5:\n            break\n    Y[i, 0] = j",
    "Y[:] = np.clip(X, -0.5, 0.25) * np.sign(X) + np.cbrt(X)\nY[0, 0] = math.erfc(X[0, 0]) + math.lgamma(X[0, 1])",
]


def kernel(body, shape='("m", "n")'):
    params = ", ".join(f'{name}: T.Buffer({shape}, "float64")' for name in "XYZ")
    return from_source(f"@T.prim_func\ndef f({params}):\n{textwrap.indent(body, '    ')}", globals())


def arrays():
    return [np.random.default_rng(3).uniform(-1, 1, (4, 6)), np.zeros((4, 6)), np.zeros((4, 6))]


@pytest.mark.parametrize("shape", ['("m", "n")', "(4, 6)"])
@pytest.mark.parametrize("body", BODIES)
def test_a_body_means_what_it_does_in_python(body, shape):
    wanted, func = arrays(), kernel(body, shape)
    exec(body, globals() | dict(zip("XYZ", wanted, strict=True)))
    for dialect in ("classic", "typed"):
        assert_structural_equal(from_source(func.script(dialect)), func)
    for run in (primscript.interpret(func), func):
        found = arrays()
        run(*found)
        assert_allclose(found, wanted, 1e-12)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("Y[0, 0] = X[0, 1:3][len(X) - 2]", IndexError, "out of bounds"),
        ("Y[0, 0] = X[0, 1:][len(X) - 5]", IndexError, "out of bounds"),
        ("Y[0, 0] = X[0][-1]", IndexError, "does not count from the end"),
        ("Y[0, 0] = TAPS[len(X)]", IndexError, "out of bounds"),
        ("Y[0] = X[:, 0]", AssertionError, "must have shape"),
        ("Y[0, 1:] = X[0]", AssertionError, "must have shape"),
        ("Y[0] = X", TypeError, "must have shape"),
        ("Y[0, 0] = X[0]", IndexError, "an array and not a number"),
        ("Y[0], Y[1] = Y[1], Y[0]", ValueError, "would not swap"),
        ("for t in range(3):\n    Y = Z", ValueError, "can only swap"),
        ("Y[0, 0] = sum(x for x in X[0] if x > 0)", ValueError, "write a loop"),
        ("Y[0, :3] = X[0, 0], 1", AssertionError, "must have shape"),
        ("W = np.zeros(len(X))", TypeError, "T.alloc_buffer"),
        ("W = np.zeros(3)\nW[0] = X[0, 0]", ValueError, "T.alloc_buffer"),
        ("W = np.zeros_like(X)", TypeError, "T.alloc_buffer"),
        ("Y[0, 0] = X[0, 0] * 1j", ValueError, "real and imaginary"),
        ("Y[0, 0] = complex(X[0, 0], 1)", TypeError, "real and imaginary"),
        ("Y[0, 0] = (X[0, 0], 1)[len(X) % 2]", TypeError, "Python numbers"),
        ("def half(x):\n    if x > 0:\n        return x\nY[0, 0] = half(X[0, 0])", ValueError, "same number"),
        ("def f(n):\n    return 1 if n < 2 else n * f(n - 1)\nY[0, 0] = f(len(X))", ValueError, "recurs"),
    ],
)
def test_what_is_refused_says_why(body, error, message):
    with pytest.raises(error, match=message) as caught:
        kernel(body)(*arrays())
    assert isinstance(caught.value, primscript.Error)


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("return X[:3] * 2", [0, 2, 4]),
        ("while True:\n    X[0] += 1\n    if X[0] > 2:\n        break\nreturn X[0]", 3),
        ("while max(X) > 1:\n    X /= 2\nreturn X[4]", 1),
        (
            "a, b = X * 1, X * 2\nfirst = a\nfor t in range(3):\n    b[:] = a + 1\n    a, b = b, a\nreturn first",
            [2, 3, 4, 5, 6],
        ),
        ("return np.array([0.5, 1e9 + 1])[len(X) % 2] - 1e9", 1),
    ],
)
def test_what_a_body_returns(body, wanted):
    func = from_source(
        f"@T.prim_func\ndef f(X: T.Buffer(('n',))):\n{textwrap.indent(body, '    ')}", globals()
    )
    assert np.asarray(func(np.arange(5, dtype="float32"))).tolist() == wanted


def test_a_named_region_of_a_block_stays_as_written():
    body = "for i in range(2):\n    with T.sblock():\n        v = T.axis.spatial(2, i)\n        "
    func = kernel(
        body + "tile = X[v * 2 : v * 2 + 2, 0:3]\n        T.reads(tile)\n        Y[v, 0] = 1", "(4, 6)"
    )
    assert "T.reads(X[v * 2:v * 2 + 2, 0:3])" in func.script()


def test_a_helper_that_python_can_run_is_still_one_expression():
    def horner(x, terms):
        try:
            return terms[0] + x * horner(x, terms[1:])
        except IndexError:
            return 0

    func = from_source(
        "@T.prim_func\ndef f(x: T.float32) -> T.float32:\n    return horner(x, TAPS)",
        locals() | {"TAPS": TAPS},
    )
    assert func(2.0) == 17 and isinstance(func.body, primscript.tir.Stmt) and "\n    return" in func.script()


def test_an_error_in_a_helper_shows_the_helpers_line():
    with pytest.raises(IndexError, match=r"given 1|not a number") as caught:
        kernel("Y[0, 0] = find(X, 0.5)")
    assert "x >= least" in str(caught.value)


def test_a_local_from_before_a_parallel_loop_is_private_unless_it_is_read_after():
    body = "t = 0.0\nfor i in T.parallel(len(X)):\n    t = X[i, 0]\n    t += 1\n    Y[i, 0] = t"
    x, y, z = arrays()
    kernel(body)(x, y, z)
    assert_allclose(y[:, 0], x[:, 0] + 1)
    with pytest.raises(primscript.Error, match="race"):
        kernel(f"{body}\nZ[0, 0] = t")(x, y, z)


def test_a_kernel_given_to_python_on_the_command_line():
    text = "from primscript.script import tir as T\n@T.prim_func\ndef f(x: T.int32) -> T.int32:\n  return x + 1\nprint(f(1))"
    assert subprocess.check_output([sys.executable, "-c", text, "-c", "more"], text=True) == "2\n"


def test_random_numbers_are_threefrys_and_uniform():
    @T.prim_func
    def draw(seed: T.int64, first: T.int32, n: T.int32) -> T.Buffer(("n",), "float32"):
        Y = T.alloc_buffer((n,))
        for i in range(n):
            Y[i] = T.random(seed, first + i)
        return Y

    # The published answers for keys and counters of all zeros, and of all ones.
    assert [int(draw(k, k, 1)[0] * 2**24) for k in (0, -1)] == [0x6B2001, 0x1CB996]
    numbers = draw(7, 0, 100_000)
    assert np.array_equal(numbers[:50], primscript.interpret(draw)(7, 0, 50))
    assert np.histogram(numbers, 10, (0, 1))[0].min() > 9_600 and numbers.max() < 1
    assert abs(np.corrcoef(numbers, draw(8, 0, 100_000))[0, 1]) < 0.01
