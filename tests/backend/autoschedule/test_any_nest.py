"""A small change to a kernel keeps its threads, vectors and tiles, and the result of the loops as written."""

import dataclasses
import textwrap

import numpy as np
import pytest

import primscript
from primscript.backend import targets
from primscript.backend.autoschedule import cpu
from primscript.backend.targets.cpu import machine_for
from primscript.ir.core.errors import AutoscheduleWarning
from tests.support.scripts import parse, roundtrip

PARAMS = """A: T.Buffer((n, n)), B: T.Buffer((n, n)), C: T.Buffer((n, n)), Ends: T.Buffer((n,), "int32")"""
SUM = "for j in range(n):\n    for k in range({}):\n        C[i, j] += A[i, k] * B[k, j]"


def rows(*lines):
    return "for i in range(n):\n    " + "\n".join(lines).replace("\n", "\n    ")


# Each kernel, and what `explain` must say of it.
CASES = {
    "loaded bound": (rows(SUM.format("Ends[i]")), ["threads", "vectors of"]),
    "continue": (rows("if Ends[i] % 3 == 0:\n    continue", SUM.format("n")), ["threads", "vectors of"]),
    "triangle": (rows(SUM.format("i, n")), ["threads", "vectors of"]),
    "the user's threads": (rows(SUM.format("n")).replace("range", "T.parallel", 1), ["register tile"]),
    "zeroed in the first iteration": (
        rows(SUM.format("n").replace("C[i, j] +=", "if k == 0: C[i, j] = 0\n        C[i, j] +=")),
        ["register tile"],
    ),
    "clamped": (
        rows("for j in range(n):\n    C[i, j] = A[i, max(j - 1, 0)] + B[i, (j + 1) % n]"),
        ["vectors of"],
    ),
    "count under an if": (
        rows("for j in range(n):\n    if A[i, j] > B[i, j]:\n        Ends[i] += 1"),
        ["vectors of"],
    ),
    "last argmax": (
        rows(
            "best = A[i, 0]\nat = 0\nfor j in range(n):",
            "    if A[i, j] >= best:\n        best = A[i, j]\n        at = j\nEnds[i] = at",
        ),
        ["each lane with its own accumulators"],
    ),
    "recurrence down columns": (
        "for j in range(n):\n    for i in range(1, n):\n        C[i, j] = max(C[i - 1, j], A[i, j]) + B[i, j]",
        ["vectors of"],
    ),
    "costly term of a recurrence": (
        "s = 0.0\nfor j in range(n):\n    s = min(s + 1, T.floor(T.exp(A[0, j]) / 3))\n    C[0, j] = s",
        ["done ahead in vectors"],
    ),
    "table with left and upper neighbours": (
        "for i in range(1, n):\n    for j in range(1, n):\n"
        "        C[i, j] = min(C[i - 1, j], C[i, j - 1], C[i - 1, j - 1]) + A[i, j]",
        ["as a wavefront"],
    ),
    "window cut at the border": (
        rows(
            "for j in range(n):",
            "    for k in range(max(j - 2, 0), min(j + 3, n)):\n        C[i, j] += A[i, k]",
        ),
        ["vectors of"],
    ),
    "box filter by columns": (
        "for j in range(n):\n    for i in range(n):\n"
        "        for a, b in T.grid(3, 5):\n            C[i, j] += A[min(i + a, n - 1), (j + b) % n]",
        ["`j` is moved inwards", "the windows along `j` share"],
    ),
    "box filter": (
        rows(
            "for j in range(n):",
            "    for a, b in T.grid(3, 5):\n        C[i, j] += A[min(i + a, n - 1), (j + b) % n]",
        ),
        ["share the results of their columns"],
    ),
    "loaded row lengths": (
        rows("for j in range(Ends[i]):\n    for k in range(n):\n        C[i, j] += A[i, k] * B[k, j]"),
        ["register tile of", "loop `j` runs in vectors"],
    ),
    "product under an if": (
        rows(SUM.format("n").replace("C[i, j] +=", "if A[i, k] > 0: C[i, j] +=")),
        ["register tile of"],
    ),
    "substitution under an if": (
        rows("for j in range(i):\n    if A[i, j] > 2:\n        Ends[i] ^= Ends[j] + 1"),
        ["each lane with its own accumulators"],
    ),
    "one store in each arm": (
        rows(
            "for j in range(n):",
            "    if A[i, j] > 0:\n        C[i, j] = B[i, j]\n    else:\n        C[i, j] = -A[i, j]",
        ),
        ["vectors of"],
    ),
}


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.setattr(
        targets, "machine_for", lambda target: dataclasses.replace(machine_for(target), threads=4)
    )


def kernel(body):
    return parse(body, PARAMS, "class n(T.Dim): ...\n")


def arrays(n):
    """Small whole numbers, whose sums are exact in any order and whose maxima tie."""
    draw = np.random.default_rng(n)
    return [*draw.integers(-3, 4, (3, n, n)).astype("f4"), draw.integers(0, n + 1, n).astype("i4")]


def check(func, built, n):
    got, wanted = arrays(n), arrays(n)
    built(*got)
    primscript.compile(func)(*wanted)
    for have, want in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(have, want)


@pytest.mark.parametrize("name", CASES)
def test_a_spelling_is_scheduled_and_right(name):
    body, facts = CASES[name]
    func = kernel(body)
    report = primscript.explain(func)
    assert [fact for fact in facts if fact not in report] == [], report
    scheduled = primscript.autoschedule(func)
    roundtrip(scheduled)
    built = primscript.compile(scheduled)
    for n in (0, 1, 2, 37, 131):
        check(func, built, n)


@pytest.mark.parametrize("bounds", ["Ends[i]", "Ends[i] - n, n"])
def test_a_loaded_bound_past_the_array_is_reported_and_an_empty_range_is_not(bounds):
    func = kernel(rows(f"for j in range({bounds}):\n    C[i, j] = A[i, j] + 1"))
    a, b, c, ends = arrays(100)
    is_stop = "," not in bounds
    ends[:] = 100
    ends[7] = -(2**31) + 100 if is_stop else 2**31 - 1
    wanted = np.where(np.arange(100)[:, None] == 7, c, a + 1)
    func(a, b, c, ends)
    np.testing.assert_array_equal(c, wanted)
    ends[7] = 101 if is_stop else 99
    with pytest.raises(IndexError, match=f"100 columns, but the index is {100 if is_stop else -1}"):
        func(a, b, c, ends)


def test_a_loaded_bound_may_pass_the_array_if_data_guards_the_access():
    func = kernel(rows("for j in range(Ends[i]):\n    if j < A[i, 0]:\n        C[i, j] = 7"))
    a, b, c, ends = arrays(100)
    wanted = np.where(np.arange(100) < a[:, :1], 7, c)
    func(a, b, c, np.full_like(ends, 1000))
    np.testing.assert_array_equal(c, wanted)


def test_a_skipped_term_of_a_product_hides_an_infinity():
    func = kernel(CASES["product under an if"][0])
    a, b, c, ends = arrays(64)
    a[:, 5], b[5] = 0, np.inf
    wanted = c + np.maximum(a, 0) @ np.nan_to_num(b, posinf=0)
    func(a, b, c, ends)
    np.testing.assert_array_equal(c, wanted)


def test_a_costly_value_that_the_outer_loop_leaves_alone_is_tabled():
    func = kernel(rows("for j in range(n):\n    C[i, j] = A[i, j] + T.floor(B[0, j] / 2)"))
    assert "kept in tables" in primscript.explain(func, args=arrays(37))
    check(func, func, 37)


def test_a_masked_product_whose_rows_are_skipped():
    body = "for j in range(8):\n    if j % 3 != 1:\n        for k, i in T.grid(8, 8):\n            "
    params = ", ".join(f'{name}: T.Buffer((8, 8), "int32")' for name in "ABC")
    func = parse(body + "C[i, j] += A[i, k] * B[j, k] if A[i, k] > 0 else 0", params)
    a, b, c = (array.astype("i4") for array in arrays(8)[:3])
    wanted = c + (np.maximum(a, 0) @ b.T) * (np.arange(8) % 3 != 1)
    func(a, b, c)
    np.testing.assert_array_equal(c, wanted)


def test_a_convolution_in_a_time_loop_gets_a_register_tile():
    body = (
        "for t in range(3):\n    Y[0, 0, 0] = Y[1, 1, 1]\n    for f, y, x in T.grid(16, 8, 16):\n"
        "        for c, a, b in T.grid(16, 3, 3):\n            Y[f, y, x] += X[c, y + a, x + b] * W[f, c, a, b]"
    )
    params = "X: T.Buffer((16, 10, 18)), W: T.Buffer((16, 16, 3, 3)), Y: T.Buffer((16, 8, 16))"
    assert "register tile of" in primscript.explain(parse(body, params))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_sizes_that_are_passed_as_numbers(dtype):
    body = "for i, j, k in T.grid(rows, rows, terms):\n    C[i, j] += A[i, k] * B[k, j]"
    func = parse(body, f"rows: T.{dtype}, terms: T.{dtype}, {PARAMS}", "class n(T.Dim): ...\n")
    assert "register tile of" in primscript.explain(func)
    for count, terms in [(70, 70), (33, 5), (0, 900), (-4, 3), (69, 0)]:
        a, b, c, ends = arrays(70)
        wanted, some = c.copy(), slice(max(count, 0))
        wanted[some, some] += a[some, :terms] @ b[:terms, some]
        func(count, terms, a, b, c, ends)
        np.testing.assert_array_equal(c, wanted)
    with pytest.raises(IndexError, match="the index is 70"):
        func(8, 71, *arrays(70))


@pytest.mark.parametrize(
    "window",
    [
        "for {0} in range(3):\n    if {1} + {0} < 1 or {1} + {0} > 12:\n        continue",
        "for {0} in range(max(0, 1 - {1}), min(3, 13 - {1})):",
    ],
)
def test_a_border_that_each_loop_of_a_window_minds_keeps_the_register_tile(window):
    lines = ["for o, y, x, c in T.grid(32, 12, 12, 8):", window.format(*"vy"), window.format(*"ux")]
    lines.append("Y[o, y, x] += X[c, y + v - 1, x + u - 1] * W[o, c, v, u]")
    body = "\n".join(textwrap.indent(line, "    " * depth) for depth, line in enumerate(lines))
    func = parse(body, "X: T.Buffer((8, 12, 12)), W: T.Buffer((32, 8, 3, 3)), Y: T.Buffer((32, 12, 12))")
    assert "register tile of" in primscript.explain(func)
    draw = np.random.default_rng(0)
    x, w, y = (draw.integers(-3, 4, tuple(map(int, each.shape))).astype("f4") for each in func.buffers)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    wanted = y + np.einsum("cyxvu,ocvu->oyx", windows, w)
    func(x, w, y)
    np.testing.assert_array_equal(y, wanted)


@pytest.mark.parametrize(("stride", "taps", "pad"), [(1, 3, 0), (1, 3, 1), (2, 4, 0), (2, 4, 1), (3, 5, 1)])
def test_a_convolution_that_scatters_gets_a_register_tile(stride, taps, pad):
    size = stride * 19 + taps - 2 * pad
    params = f"X: T.Buffer((16, 20)), W: T.Buffer((16, 32, {taps})), Y: T.Buffer((32, {size}))"
    body = f"for c, x, o, k in T.grid(16, 20, 32, {taps}):\n    at = {stride} * x + k - {pad}\n"
    func = parse(body + f"    if 0 <= at < {size}:\n        Y[o, at] += X[c, x] * W[c, o, k]", params)
    assert "register tile of" in primscript.explain(func)
    draw = np.random.default_rng(0)
    x, w, y = (draw.integers(-3, 4, shape).astype("f4") for shape in [(16, 20), (16, 32, taps), (32, size)])
    wanted = np.pad(y, [(0, 0), (pad, pad)])
    for k in range(taps):
        wanted[:, k : k + stride * 19 + 1 : stride] += w[:, :, k].T @ x
    func(x, w, y)
    np.testing.assert_array_equal(y, wanted[:, pad : pad + size])


@pytest.mark.parametrize(
    ("size", "threads"), [("300", "one thread;"), ("3000", "threads;"), ("n", "threads;")]
)
def test_only_the_long_steps_of_a_factorisation_are_shared(size, threads):
    body = f"for k in range({size}):\n    for i in range(k + 1, {size}):\n        for j in range(k + 1, {size}):\n"
    body += "            A[i, j] -= A[i, k] * A[k, j]"
    assert threads in primscript.explain(
        parse(body, f"A: T.Buffer(({size}, {size}))", "class n(T.Dim): ...\n")
    )


def test_a_loop_over_flat_positions_gets_a_register_tile():
    body = "for at in range(64 * 48):\n    i, j = at // 48, at % 48\n    for k in range(32):\n"
    params = "A: T.Buffer((64, 32)), B: T.Buffer((32, 48)), C: T.Buffer((64 * 48,))"
    func = parse(body + "        C[at] += A[i, k] * B[k, j]", params)
    assert "register tile of" in primscript.explain(func)
    a, b, c = arrays(64)[0][:, :32].copy(), arrays(48)[1][:32], np.zeros(64 * 48, "f4")
    func(a, b, c)
    np.testing.assert_array_equal(c.reshape(64, 48), a @ b)


def test_pixels_and_their_channels_are_one_run_of_vectors():
    body = "for y, x, c in T.grid(9, 100, 3):\n    Y[y, x, c] = 0\n    for d in range(5):\n"
    func = parse(
        body + "        Y[y, x, c] += X[y, x + d, c]", "X: T.Buffer((9, 104, 3)), Y: T.Buffer((9, 100, 3))"
    )
    lowered = primscript.lower(primscript.autoschedule(func)).script()
    assert "T.Ramp" in lowered and "Shuffle" not in lowered
    x, y = np.arange(9 * 104 * 3, dtype="f4").reshape(9, 104, 3), np.empty((9, 100, 3), "f4")
    func(x, y)
    np.testing.assert_array_equal(y, sum(x[:, d : d + 100] for d in range(5)))


def test_no_wavefront_where_a_row_reads_far_ahead_in_the_last():
    func = kernel(
        "for i in range(1, n):\n    for j in range(1, n - 9):\n        C[i, j] = min(C[i - 1, j + 9], C[i, j - 1]) + 1"
    )
    assert "wavefront" not in primscript.explain(func)
    check(func, func, 150)


@pytest.mark.parametrize("terms", [9, 100, 300])  # the sum fits in 16 bits, and then does not
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_sums_of_bytes_are_exact_however_narrow_their_lanes(terms, dtype):
    func = parse(
        f"for i in T.vectorized(75):\n    s = 0\n    for k in range({terms}):\n"
        "        s += 3 * T.int32(X[i + k])\n    Y[i] = s // 2",
        f'X: T.Buffer((400,), "{dtype}"), Y: T.Buffer((75,), "int32")',
    )
    for value in (np.iinfo(dtype).min, np.iinfo(dtype).max):
        y = np.empty(75, "i4")
        func(np.full(400, value, dtype), y)
        assert (y == 3 * terms * value // 2).all()


@pytest.mark.parametrize("update", ["=", "+="])  # only the first may run an iteration twice
def test_the_last_vector_of_bytes(update):
    params = 'X: T.Buffer((n,), "uint8"), Y: T.Buffer((n,), "uint8")'
    func = parse(f"for i in range(n):\n    Y[i] {update} X[i] >> 1", params, "class n(T.Dim): ...\n")
    built = primscript.compile(primscript.autoschedule(func.with_attr("tir.noalias", True)))
    for n in (0, 5, 32, 45, 127):
        x, y = np.arange(n, dtype="u1"), np.ones(n + 1, "u1")
        built(x, y[:n])
        assert y.tolist() == [*(x // 2 + (update == "+=")), 1]


def test_a_broken_rule_warns_and_the_loops_run_as_written(monkeypatch):
    monkeypatch.setattr(cpu, "normalize", lambda *_: [][0])
    func = kernel(rows(SUM.format("n")))
    with pytest.warns(AutoscheduleWarning, match="run as written.*IndexError"):
        built = primscript.compile(primscript.autoschedule(func))
    check(func, built, 9)
