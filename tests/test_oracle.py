"""Direct calls against plain Python, on fixed seeds. `python -m tests.support.oracle` is the long run."""

import runpy
import warnings
from dataclasses import replace

import pytest

from tests.support.oracle.compare import AGREED, FAULT, INCONCLUSIVE, REFUSED, judge, parse
from tests.support.oracle.families import FAMILIES, generate
from tests.support.oracle.faults import save, shrink
from tests.support.oracle.program import Param, Program, Run

SEEDS, BATCH = 400, 40
MOST_UNDECIDED = 2  # of a batch, refused or inconclusive


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_direct_calls_agree_with_python(first, monkeypatch):
    monkeypatch.setenv("PRIMSCRIPT_CACHE_MB", "0")
    verdicts = {seed: judge(generate(seed)) for seed in range(first, first + BATCH)}
    others = {seed: verdict for seed, verdict in verdicts.items() if verdict.kind != AGREED}
    report = "\n".join(f"seed {seed}: {': '.join(verdict)}" for seed, verdict in others.items())
    assert all(verdict.kind != FAULT for verdict in others.values()), report
    assert len(others) <= MOST_UNDECIDED, report


def test_the_seeds_cover_each_family_and_kind_of_input():
    programs = [generate(seed) for seed in range(SEEDS)]
    runs = [run for program in programs for run in program.runs]
    sizes = {size for run in runs for size in run.sizes.values()}
    assert programs[:20] == [generate(seed) for seed in range(20)]
    assert {program.family for program in programs} == set(FAMILIES)
    assert {0, 1, 2, 3} <= sizes and max(sizes) > 100_000
    assert {0, 1, -1} <= {run.alias[2] for run in runs if run.alias}


def program_of(*body, dtype="float32", n=40, tolerance=0, **options):
    params = (Param("X", dtype, ("n",)), Param("Y", dtype, ("n",), written=True))
    runs = tuple(Run({"n": n}, seed, **options) for seed in range(3))
    return Program(
        "planted", params, ("for i in range(n):", *(f"    {x}" for x in body)), runs, tolerance=tolerance
    )


def miscompiling(right, wrong):
    return lambda text: parse(text.replace(right, wrong))


PLANTED = {
    "one term of a long sum": (program_of("Y[0] += X[i]", n=20_000), "range(n)", "range(n - 1)"),
    "a tie": (program_of("if X[i] > Y[0]:", "    Y[0], Y[1] = X[i], i"), "X[i] >", "X[i] >="),
    "NaN": (program_of("Y[i] = X[i] - X[i]", special=True), "X[i] - X[i]", "0"),
    "overlap": (
        program_of("Y[i] = X[i] + 1", alias=("X", "Y", 1)),
        "range(n)",
        "reversed(range(n))",
    ),
    "precision": (
        program_of("Y[i] = X[i] * 0.1", dtype="float64", tolerance=1e-11),
        "0.1",
        "T.float32(0.1)",
    ),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_found(name):
    program, right, wrong = PLANTED[name]
    assert judge(program).kind == AGREED
    assert judge(program, miscompiling(right, wrong))[:2] == (FAULT, "wrong result")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_notices_a_kernel_that_does_nothing(family):
    kinds = [judge(generate(seed, family), lambda text: lambda *args: 0).kind for seed in range(6)]
    assert kinds.count(FAULT) >= 3


def test_other_verdicts():
    def warning(text):
        warnings.warn("the loops run as written", stacklevel=1)
        return parse(text)

    program = program_of("Y[i] = X[i] * 3")
    assert judge(program, warning).kind == FAULT
    assert judge(program, lambda text: [][0]).kind == FAULT
    assert judge(program, miscompiling("* 3", "* unknown")).kind == REFUSED
    assert judge(program_of("Y[i] = X[i] / 3"), miscompiling("/ 3", "* 0.333333")).kind == INCONCLUSIVE


def test_a_fault_is_shrunk_and_saved_as_a_script(tmp_path):
    def judging(program):
        return judge(program, miscompiling("* 3", "* 4"))

    program = program_of("Y[i] = 1", "if i >= 0:", "    Y[i] += X[i] * 3", n=200)
    small, verdict = shrink(program, judging(program), judging)
    assert small.body == ("for i in range(n):", "    Y[i] += X[i] * 3")
    assert len(small.runs) == 1 and small.runs[0].sizes["n"] < 4

    for saved in (small, replace(program, runs=program.runs[:1])):  # the data as literals, and in a file
        save(saved, verdict, script := tmp_path / f"fault{len(saved.body)}.py")
        wrong = script.with_stem(f"wrong{len(saved.body)}")
        wrong.write_text(script.read_text().replace("* 3", "* 4").replace("__file__", repr(str(script))))
        with warnings.catch_warnings():
            runpy.run_path(str(script))
            with pytest.raises(AssertionError, match="not equal"):
                runpy.run_path(str(wrong))
