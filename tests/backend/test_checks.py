"""Bounds and races: what is refused when compiling, what is checked when running, and what costs nothing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primscript
from primscript.ir.core.errors import AllocationError, BoundsError, KernelAssertionError, RaceError
from primscript.ir.core.expr import Call
from primscript.ir.core.node import find
from primscript.ir.core.stmt import For, IfThenElse, find_statements
from primscript.script import from_source
from tests.support.scripts import PARAMS, arguments, parse

SIZED = 'A: T.Buffer(("m",), "float32"), B: T.Buffer(("n",), "float32"), Ix: T.Buffer(("n",), "int32")'


def checks_in(item):
    return [call for call in find(item, Call) if call.op == "check_index"]


# Bounds when compiling


def test_the_error_shows_the_index_and_its_values():
    with pytest.raises(BoundsError) as caught:
        primscript.lower(parse("for i, j in T.grid(4, 4):\n    A[j] = G[j, j + 1]"))
    assert str(caught.value).splitlines() == [
        "<script>:4:21: index out of bounds: `G` has 4 columns, but `j + 1` reaches 4 when j = 3",
        "    4 |         A[j] = G[j, j + 1]",
        "      |                     ^^^^^",
    ]


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize(
    ("body", "params", "message"),
    [
        ("A[8] = 0", PARAMS, "`A` has 8 elements, but the index is 8"),
        ("for i in range(8):\n    A[i - 1] = 0", PARAMS, "reaches -1 when i = 0"),
        ("for i in range(16):\n    if i < 10:\n        A[i] = 0", PARAMS, "reaches 8 when i = 8"),
        ("for i in range(4):\n    for j in range(i):\n        A[i * 2 + j] = 0", PARAMS, "i = 3, j = 2"),
        ("for i in range(2):\n    A[i * 5 : i * 5 + 4] = 0", PARAMS, "reaches 8 when i = 1"),
        (
            "for i in range(n):\n    B[i + 1] = 0",
            SIZED,
            "has n elements, but `i \\+ 1` reaches n when i = n - 1",
        ),
        ("V = T.decl_buffer((9,), data=A.data)\nV[n] = 0", PARAMS, "the view `V` reaches outside `A`"),
        ("V = T.match_buffer(G[3:5, 0], (2,))\nV[1] = 0", PARAMS, "`G` has 4 rows"),
        ("B = T.alloc_buffer((4,))\nfor i in range(5):\n    B[i] = 0\n    A[i] = B[i]", PARAMS, "`B` has 4"),
    ],
)
def test_provably_outside(body, params, message, checked):
    with pytest.raises(BoundsError, match=message):
        primscript.lower(parse(body, params), checked=checked)


def test_a_gpu_gets_the_static_checks():
    head = 'for t in T.thread_binding(8, thread="threadIdx.x"):\n    '
    with pytest.raises(BoundsError, match="when t = 7"):
        primscript.lower(parse(head + "A[t + 1] = 0"), target="opencl")
    with pytest.raises(RaceError, match="bound to threadIdx"):
        primscript.lower(parse(head + "G[0, 0] += A[t]"), target="opencl")
    assert not checks_in(primscript.lower(parse(head + "A[N[t]] = 0\n    G[0, 0] = 1"), target="cuda"))


@pytest.mark.parametrize(
    ("body", "params"),
    [
        (
            "for i in range(8):\n    A[i] = T.if_then_else(i > 0, A[i - 1], 0) + (i < 7 and A[i + 1] > 0)",
            PARAMS,
        ),
        ("for i in range(8):\n    A[N[i] % 8] = A[T.min(T.max(N[i], 0), 7)] + A[N[i] & 7]", PARAMS),
        ("for i in range(12):\n    A[T.Select(i < 8, i, 15 - i)] = 0", PARAMS),
        ("for i in range(99):\n    if i >= 8:\n        break\n    A[i] = 0", PARAMS),
        ("k = N[0]\nif 0 <= k < 8:\n    A[k] = 0", PARAMS),
        ("assert m >= n\nfor i in range(n):\n    B[i] = A[i]", SIZED),
        (
            "for i, j in T.grid((n + 7) // 8, 8):\n    if i * 8 + j < n:\n        B[n - 1 - i * 8 - j] = 0",
            SIZED,
        ),
        ("V = T.decl_buffer((16,), data=G.data)\nfor i in range(16):\n    V[i] = 0", PARAMS),
    ],
)
def test_provably_inside_costs_nothing(body, params):
    assert not checks_in(primscript.lower(parse(body, params)))


@pytest.mark.parametrize(
    "body",
    [
        "if N[0] > 99:\n    A[8] = 0",
        "if n > 99:\n    A[8] = 0",
        "for i in range(n):\n    A[i] = 0",
        "for i in range(0):\n    A[i + 9] = 0",
        "for i in range(9):\n    if i * i % 16 != 0:\n        A[i] = 0",
        "for i in range(9):\n    if N[i] == 9:\n        break",
        "for i in range(9):\n    A[i] = 0\n    if i == 7:\n        return",
    ],
)
def test_what_may_never_happen_compiles_and_runs(body):
    given, wanted = arguments(), arguments()
    primscript.compile(parse(body))(*given)
    primscript.interpret(parse(body))(*wanted)
    assert_array_equal(given[0], wanted[0])


# Bounds when running


@pytest.mark.parametrize("kind", ["range", "T.parallel", "T.vectorized"])
def test_a_loaded_index(kind):
    kernel = parse(f"for i in {kind}(n):\n    B[i] = A[Ix[i]]", SIZED)
    built, a, b = primscript.compile(kernel), np.arange(5, dtype="float32"), np.zeros(40, "float32")
    indices = np.arange(40, dtype="int32") % 5
    built(a, b, indices)
    assert_array_equal(b, indices)
    for stray in (5, -1, 2**31 - 1):
        indices[37] = stray
        with pytest.raises(IndexError, match=f":4:16: .* `A` has 5 elements, but the index is {stray}"):
            built(a, b, indices)
    assert not checks_in(primscript.lower(kernel, checked=False))


@pytest.mark.parametrize(
    ("body", "loops_outside"),
    [
        ("for i in T.parallel(n):\n    for j in range(4):\n        B[i] += A[i + j]", 0),
        (
            "for i, j in T.grid((n + 7) // 8, 8):\n    if i * 8 + j < n:\n        B[i * 8 + j] = A[i * 8 + j]",
            0,
        ),
        ("for i in range(n):\n    B[i] = A[Ix[i] % m]", 0),
        ("for i, j in T.grid(n, 64):\n    B[i] += A[Ix[i] + j]", 1),
        ("for i in range(n - 1):\n    for j in range(Ix[i], Ix[i + 1]):\n        B[i] += A[j]", 1),
    ],
)
def test_checks_are_hoisted_out_of_loops(body, loops_outside):
    lowered = primscript.lower(parse(body, SIZED))["main"].body
    choice = find_statements(lowered, IfThenElse)[0]
    assert sum(choice in find(loop, IfThenElse) for loop in find_statements(lowered, For)) == loops_outside
    assert len(checks_in(lowered)) == len(checks_in(choice.else_case)) > 0


def test_a_failed_hoisted_test_still_runs_what_is_in_bounds():
    built = primscript.compile(parse("for i in range(n):\n    if Ix[i] > 0:\n        B[i] = A[i]", SIZED))
    a, b = np.ones(2, "float32"), np.zeros(3, "float32")
    built(a, b, np.array([1, 1, 0], "int32"))
    assert b.tolist() == [1, 1, 0]
    with pytest.raises(IndexError, match="the index is 2"):
        built(a, b, np.ones(3, "int32"))


def test_a_hoisted_test_cannot_be_passed_by_overflow():
    built = primscript.compile(parse("for i in range(n):\n    B[i] = A[i * s]", SIZED + ", s: T.int64"))
    with pytest.raises(IndexError):
        built(np.zeros(9, "float32"), np.zeros(5, "float32"), np.zeros(5, "int32"), 2**62)


def test_an_index_that_the_loop_changes_is_not_hoisted():
    built = primscript.compile(parse("for i in range(8):\n    A[N[0]] = 0\n    N[0] += 1"))
    with pytest.raises(IndexError, match="the index is 8"):
        built(*arguments())


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("V = T.decl_buffer((4,), data=T.address_of(A[n]))\nV[3] = 0", BoundsError),
        ("V = T.decl_buffer((2,), data=A.data, strides=(4 - n,))\nV[1] = 0", BoundsError),
        ("B = T.alloc_buffer((N[0],))\nN[0] = 99\nB[n] = 0\nA[0] = B[n]", BoundsError),
        ("A[n : n + 4] = 0", BoundsError),
        ("T.atomic_add(A[N[5]], 1)", BoundsError),
        ("k = 0\nwhile A[k] >= 0:\n    k += 1", BoundsError),
        ("for i in T.parallel(8):\n    assert N[i] < 9", KernelAssertionError),
        (
            "k = T.int64(n) << 40\nB = T.alloc_buffer((k, k))\nB[N[0], N[2]] = 1\nA[0] = B[N[3], N[6]]",
            AllocationError,
        ),
    ],
)
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_failures_at_run_time(body, error, target):
    built = primscript.compile(parse(body), target)
    with pytest.raises(error):
        built(*arguments())


def test_a_pointer_passed_to_another_kernel():
    built = primscript.compile(
        from_source("""
        @I.ir_module
        class Module:
            @T.prim_func(private=True)
            def clear(X: T.Buffer((4,), "float32")):
                X[3] = 0

            @T.prim_func
            def main(A: T.Buffer((8,), "float32"), k: T.int32):
                Module.clear(A[k : k + 4])
        """)
    )
    a = np.ones(8, "float32")
    built(a, 4)
    assert a[7] == 0
    with pytest.raises(IndexError, match="reaches outside `A`"):
        built(a, 5)


# Races


@pytest.mark.parametrize("kind", ["parallel", "vectorized"])
@pytest.mark.parametrize(
    ("body", "params", "message"),
    [
        ("for i in {}(8):\n    G[0, 0] += A[i]", PARAMS, r"i = 0 and i = 1 both write `G\[0, 0\]`"),
        (
            "for i in {}(7):\n    A[i + 1] += A[i]",
            PARAMS,
            r"i = 0 writes `A\[1\]`, which iteration i = 1 reads",
        ),
        (
            "for i in {}(8):\n    A[i] = A[7 - i]",
            PARAMS,
            r"i = 0 writes `A\[0\]`, which iteration i = 7 reads",
        ),
        ("for i in {}(8):\n    A[i % 4] = i", PARAMS, "i = 0 and i = 4"),
        ("s = 0.0\nfor i in {}(8):\n    s += A[i]\nA[0] = s", PARAMS, "both write `s`"),
        (
            "for t in range(4):\n    for i in {}(2):\n        for j in range(3):\n            G[t, i + j] = 0",
            PARAMS,
            "i = 0",
        ),
        ("for i in {}(n):\n    A[0] += B[i]", SIZED, "i = 0 and i = 1"),
        ("k = N[0]\nfor i in {}(8):\n    A[k] += 1", PARAMS, r"`A\[k\]`"),
        ("for i in {}(8):\n    if A[i] > 0:\n        N[0] += 1", PARAMS, r"both write `N\[0\]`"),
        (
            "for i in {}(8):\n    x = N[i]\n    if x > 0 and i % 2 == 0:\n        A[0] += x",
            PARAMS,
            "both write",
        ),
        ("for i in {}(8):\n    if A[i] < 0:\n        continue\n    N[0] = i", PARAMS, "both write"),
        ("for i in {}(8):\n    if A[i] > G[0, 0]:\n        G[0, 0] = A[i]", PARAMS, "both write"),
        (
            "for i in {}(7):\n    for j in range(N[i], N[i + 1]):\n        G[0, 0] += A[j]",
            PARAMS,
            "both write",
        ),
    ],
)
def test_provable_races(kind, body, params, message):
    with pytest.raises(RaceError, match=f"is {kind}, but .*{message}"):
        primscript.lower(parse(body.format(f"T.{kind}"), params))


@pytest.mark.parametrize(
    "body",
    [
        "for i in T.parallel(4):\n    A[i] = A[i + 4]",
        "for i in T.parallel(8):\n    if A[i] > 0:\n        N[0] = 1",
        "for i in T.parallel(8):\n    if i == N[1]:\n        G[0, 0] += A[i]",
        "for i in T.parallel(8):\n    if i < 1 and A[i] > 0:\n        G[0, 0] += A[i]",
        "for i in T.parallel(4):\n    A[i * 2] = A[i * 2 + 1]",
        "for i in T.parallel(8):\n    if i == 3:\n        A[0] = 1",
        "for i in T.parallel(8):\n    k = N[i]\n    A[k] += 1",
        "for i in T.parallel(4):\n    A[i * n] = 0",
        "for i in T.parallel(1):\n    A[0] += 1",
        "for i in T.parallel(8):\n    T.atomic_add(A[0], 1)",
        "B = T.alloc_buffer((1,))\nfor i in T.parallel(8):\n    B[0] = A[i]\n    A[i] = B[0] * 2",
    ],
)
def test_what_is_safe_or_undecided_is_accepted(body):
    assert "T.parallel" in primscript.lower(parse(body)).script() or "parallel(1)" in body
