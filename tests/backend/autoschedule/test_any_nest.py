"""A small change to a kernel keeps its threads, vectors and tiles, and the result of the loops as written."""

import dataclasses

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


def test_a_broken_rule_warns_and_the_loops_run_as_written(monkeypatch):
    monkeypatch.setattr(cpu, "normalize", lambda *_: [][0])
    func = kernel(rows(SUM.format("n")))
    with pytest.warns(AutoscheduleWarning, match="run as written.*IndexError"):
        built = primscript.compile(primscript.autoschedule(func))
    check(func, built, 9)
