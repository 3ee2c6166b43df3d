"""Comparisons, precision, integer widths and ranges give Python's result, or are refused."""

import itertools
import math
import random

import numpy as np
import pytest

import primscript
from primscript import te
from primscript.script import from_source
from primscript.script import tir as T
from tests.support.scripts import parse, roundtrip, source

GRID = 'O: T.Buffer((3, 3), "int32")'


def results(kernel, *args):
    """The arrays after the interpreter, and after a direct call. The two must agree."""
    roundtrip(kernel)
    copies = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    primscript.interpret(kernel)(*copies)
    kernel(*args)
    np.testing.assert_allclose(copies[-1], args[-1], rtol=1e-15)
    return args[-1]


@pytest.mark.parametrize(
    "test",
    [
        *(f"(i, j) {relation} (1, 1)" for relation in ("==", "!=", "<", "<=", ">", ">=")),
        "[i, (j, 2)] == [1, (0, 2)]",
        "(i, j) == (1,) or (i,) < (1, j)",
        "(i, j) == [1, 1]",
        "(i, j) in [(0, 1), (1, 0)]",
        "(i, j) not in {(0, 1), (2, 2)}",
        "1 in (i, j)",
        "1 in {i, j}",
        "i in {0: 'a', 2: 'b'}",
        "i * 3 + j in range(7, -10**9, -3)",
        "i in (None, 'x', 2)",
    ],
)
def test_comparisons(test):
    kernel = parse(f"for i, j in T.grid(3, 3):\n    if {test}:\n        O[i, j] = 1", GRID)
    wanted = [[int(eval(test, {"i": i, "j": j})) for j in range(3)] for i in range(3)]
    assert results(kernel, np.zeros((3, 3), "int32")).tolist() == wanted


HIDDEN_TESTS = [
    "1 if x == 0 else x",
    "1 if x != 0 else x",
    "1 if (x, 1) == (0, 1) else x",
    "1 if x in (0, 2) else x",
    "1 if x in {0, 2} else x",
    "1 if x in np.arange(2) else x",
    "{0: 5}.get(x, x)",
    "[0, 1].count(x)",
]


@pytest.mark.parametrize("body", HIDDEN_TESTS)
def test_a_helper_or_a_compute_cannot_test_a_run_time_value(body):
    helper = eval(f"lambda x: {body}", {"np": np, "__name__": "user"})
    with pytest.raises(primscript.Error, match=r"(?s)only known when the kernel runs.*helper"):
        from_source(source("for i in range(3):\n    O[0, i] = helper(i)", GRID), {"helper": helper})
    with pytest.raises(primscript.Error, match="only known when the kernel runs"):
        te.compute((3,), helper)


@pytest.mark.parametrize("value", ["{0: 5}.get(i, 1)", "{0: 5}[i]", "[0, 1].index(i)", "len({i, 0})"])
def test_look_ups_in_a_script_are_refused(value):
    with pytest.raises(primscript.Error, match="only known when the kernel runs"):
        parse(f"for i in range(3):\n    O[0, i] = {value}", GRID)


def test_code_that_handles_the_ir_still_compares_by_identity():
    a, b = te.var("a"), te.var("b")
    te.compute((a,), lambda i: i)
    assert a in [b, a] and b not in {a} and {a: 1}.get(b) is None


@pytest.mark.parametrize(
    "value",
    [
        "i * 0.1",
        "1.0 / (i + 3)",
        "0.1 if i else 0.2",
        "math.sqrt(i + 2)",
        "float(i) / 3",
        "x",
        "dt",
        "i * C",
        "H[0] * C",
    ],
)
@pytest.mark.parametrize("matched", [False, True])
def test_a_float64_kernel_keeps_its_precision(value, matched):
    body = f"for i in range(3):\n    x = 0.1\n    if i > 1:\n        x = 0.3\n    O[i] = {value}"
    last, match = (
        ("o: T.handle", 'O = T.match_buffer(o, (3,), "float64")\n')
        if matched
        else ('O: T.Buffer((3,), "float64")', "")
    )
    names = {"math": math, "C": np.float64(0.7)}
    kernel = from_source(source(match + body, f"dt: float, H: T.Buffer((1,)), {last}"), names)
    given = {"dt": 0.1, "H": np.float32([3]), "O": np.zeros(3)}
    exec(body, names | given)
    np.testing.assert_allclose(results(kernel, 0.1, given["H"], np.zeros(3)), given["O"], rtol=1e-15)


def test_other_kernels_stay_in_float32():
    kernel = from_source(
        source("O[0] = dt * C + n * 0.1", "dt: float, n: T.int32, O: T.Buffer((1,))"), {"C": np.float64(2)}
    )
    assert "float64" not in kernel.script()


def test_a_float64_compute_keeps_its_precision():
    A = te.placeholder((3,), "float64")
    kernel = te.create_prim_func([A, te.compute((3,), lambda i: A[i] + i * 0.1 + te.sqrt(2.0))])
    np.testing.assert_allclose(results(kernel, np.zeros(3), np.zeros(3)), np.arange(3) * 0.1 + 2**0.5, 1e-15)


INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 32, 64)]


@pytest.mark.parametrize(("signed", "unsigned"), list(itertools.product(INTEGERS[:3], INTEGERS[3:])))
def test_signed_and_unsigned_values_are_ordered_by_value(signed, unsigned):
    body = "O[0], O[1], O[2], O[3], O[4] = min(s, u), max(u, s), s < u, u <= s, s == u"
    kernel = parse(body, f's: T.{signed}, u: T.{unsigned}, O: T.Buffer((5,), "int64")')
    for s, u in [(-1, 3), (5, 3), (3, 3), (-1, min(np.iinfo(unsigned).max, 2**63 - 1))]:
        assert results(kernel, s, u, np.zeros(5, "int64")).tolist() == [
            min(s, u),
            max(s, u),
            s < u,
            u <= s,
            s == u,
        ]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "uint16", "int32", "uint32"])
def test_int_widens(dtype):
    top = 1 if dtype == "bool" else np.iinfo(dtype).max
    kernel = parse(
        "O[0], O[1] = int(A[0]) + int(A[0]), int(A[1]) - int(A[0])",
        f'A: T.Buffer((2,), "{dtype}"), O: T.Buffer((2,), "int64")',
    )
    assert results(kernel, np.array([top, 0], dtype), np.zeros(2, "int64")).tolist() == [2 * top, -top]


@pytest.mark.parametrize(
    "body",
    [
        "total = 0\nfor i in range(4):\n    total += 2**30\nO[0] = total",
        "p = 1\nfor i in range(30):\n    p *= 3\nhalf = p // 2\nO[0] = half",
        "a, b = 0, 1\nfor i in range(80):\n    a, b = b, a + b\nO[0] = a",
        "total = 0\nfor i in range(99_990, 100_000):\n    total += i * i\nO[0] += total",
    ],
)
def test_a_python_integer_does_not_wrap_on_its_way_into_an_int64(body):
    wanted = [0]
    exec(body, {"O": wanted})
    assert results(parse(body, 'O: T.Buffer((1,), "int64")'), np.zeros(1, "int64")).tolist() == wanted


def test_a_written_cast_keeps_its_meaning():
    kernel = parse(
        'for i in range(99_999, 100_000):\n    O[0] = T.Cast("int64", i * i)', 'O: T.Buffer((1,), "int64")'
    )
    assert results(kernel, np.zeros(1, "int64"))[0] == np.int64(99_999**2).astype("int32")


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("backwards", ["", "reversed"])
def test_ranges(dtype, backwards):
    body = f"for i in {backwards}(range(a, b, step)):\n    O[0] += 1\n    O[1] = T.int64(i >> 1)"
    kernel = parse(body, f'a: T.{dtype}, b: T.{dtype}, step: T.int64, O: T.Buffer((2,), "int64")')
    low, high, draw = np.iinfo(dtype).min, np.iinfo(dtype).max, random.Random(0)
    for a, b in itertools.product((low, low + 1, 5, high - 1, high), repeat=2):
        step = draw.choice((1, -1)) * (abs(b - a) // draw.randint(3, 6) + 1)
        values = list(range(a, b, step))[:: -1 if backwards else 1]
        wanted = [len(values), values[-1] >> 1 if values else 0]
        assert results(kernel, a, b, step, np.zeros(2, "int64")).tolist() == wanted


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("bounds", ["n - 1, -1, -1", "n, 0, -2", "-2, n", "0, n, 3", "n, 1, 2"])
def test_ranges_with_one_constant_bound(dtype, bounds):
    kernel = parse(
        f"for i in range({bounds}):\n    O[0] = O[0] * 10 + T.int64(i)",
        f'n: T.{dtype}, O: T.Buffer((1,), "int64")',
    )
    wanted = sum(i * 10**at for at, i in enumerate(reversed(eval(f"range({bounds})", {"n": 7}))))
    assert results(kernel, 7, np.zeros(1, "int64"))[0] == wanted


VARYING = """
import itertools, random, time
import numpy as np
rng, stack, numbers = np.random.default_rng(0), list(range(99)), itertools.count()
def coin(x):
    return x * int(rng.random() < 0.5)
def following():
    return next(numbers)
def seeded():
    return np.random.default_rng(1).integers(9)
"""


@pytest.mark.parametrize(
    "value",
    [
        "random.randint(0, 1)",
        "np.random.randint(9)",
        "rng.integers(2)",
        "coin(i)",
        "next(numbers)",
        "following()",
        "time.time_ns() % 7",
        "stack.pop()",
    ],
)
def test_a_call_that_varies_is_refused_in_a_loop(value):
    with pytest.raises(primscript.Error, match=r"another value each time|cannot advance|cannot change"):
        parse(f"for i in range(3):\n    O[0, i] = {value}", GRID, VARYING)
    parse(f"for i in (0, 1, 2):\n    O[0, i] = {value}", GRID, VARYING)


def test_state_that_each_pass_makes_for_itself_is_fine():
    body = "for i in range(3):\n    it = iter([4, 5])\n    O[i, 0], O[i, 1], O[i, 2] = next(it), next(it), seeded()"
    wanted = [4, 5, np.random.default_rng(1).integers(9)]
    assert results(parse(body, GRID, VARYING), np.zeros((3, 3), "int32")).tolist() == [wanted] * 3


def test_nested_unrolling_shares_one_limit(monkeypatch):
    monkeypatch.setattr("primscript.ir.core.limits.UNROLLED_STATEMENTS", 100)

    @T.macro
    def twice(O, depth):
        if depth:
            twice(O, depth - 1)
            twice(O, depth - 1)

    for body in ("for i in [0] * 50:\n    for j in [0] * 50:\n        O[0, 0] += 1", "twice(O, 30)"):
        with pytest.raises(primscript.Error, match="more than 100 statements"):
            from_source(source(body, GRID), {"twice": twice})


@pytest.mark.parametrize("span", ["U[0], -1, -(2**62)", "U[2], U[0], U[1]", "U[0], S[0]"])
def test_ranges_beyond_an_int64(span):
    body = f"for j in range({span}):\n    S[1] += 1"
    unsigned, signed = [2**64 - 1, 2**63, 0], np.array([3, 0])
    parse(body, 'U: T.Buffer(3, "uint64"), S: T.Buffer(2, "int64")')(np.array(unsigned, "u8"), signed)
    assert signed[1] == len(eval(f"range({span})", {"U": unsigned, "S": [3]}))


def test_a_branch_on_a_size_may_change_a_local():
    body = "step = 1.0\nif n > 2:\n    step = step / 4\nX[0] = step"
    x = np.zeros(3, "f4")
    parse(body, "X: T.Buffer((n,))", "class n(T.Dim): ...\n")(x)
    assert x[0] == 0.25
