import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primscript as ps
from primscript.backend.autoschedule import records
from primscript.backend.tuning import search
from primscript.backend.tuning.trial import Outcome, Task, run_trial
from primscript.ir.core.module import as_module
from primscript.script import tir as T
from primscript.target import Target
from tests.support import planners

LLVM = Target("llvm")


@T.prim_func
def flip(A: T.Buffer((3,))):
    for i in range(planners.SLOW_STEPS):
        A[0] = 1 - A[0]


@T.prim_func
def matmul(a: T.handle, B: T.Buffer((48, 40)), c: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n, 48))
    C = T.match_buffer(c, (n, 40))
    for i, j, k in T.grid(n, 40, 48):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0
            C[vi, vj] += A[vi, vk] * B[vk, vj]


TASK = dataclasses.replace(Task.of(as_module(flip), "flip", LLVM, {}, 0), planner=planners.planner)


@pytest.fixture(autouse=True)
def own_records(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMSCRIPT_RECORDS", str(tmp_path / "records.jsonl"))


def pretend(monkeypatch, ratio):
    """Trials that take no time, in a space of two choices."""

    def trial(task, choices, to_beat, seconds):
        return Outcome(
            choices, 1.0, ratio(**{"x": 0, "y": 0} | choices), {"x": (0, range(4)), "y": (0, range(4))}
        )

    monkeypatch.setattr(search, "run_trial", trial)


def test_faulty_candidates_are_rejected_and_the_good_one_is_recorded():
    found = search.Search(TASK)
    found.run(600)
    problems = {outcome.choices.get("way"): outcome.problem for outcome in found.outcomes if outcome.problem}
    assert problems.keys() == {planners.WRONG, planners.REFUSED, planners.CRASHES}
    assert "differs" in problems[planners.WRONG] and "crashed" in problems[planners.CRASHES]
    assert records.lookup(flip, "llvm") == found.best.choices == {"way": planners.FAST}


def test_a_candidate_that_hangs_is_stopped():
    assert run_trial(TASK, {"way": planners.HANGS}, 1.0, 1).problem == "it did not finish in 1 s"


@pytest.mark.parametrize("workers", [0, 3])
def test_the_search_climbs_and_tries_nothing_twice(monkeypatch, workers):
    pretend(monkeypatch, lambda x, y: (1 + abs(x - 2) + abs(y - 3)) / 6)
    found = search.Search(TASK)
    with ThreadPoolExecutor(3) as pool:
        found.run(600, executor=pool if workers else None, workers=workers)
    assert records.lookup(flip, LLVM) == {"x": 2, "y": 3} and len(found.outcomes) == 16


def test_ctrl_c_keeps_what_was_found(monkeypatch):
    ratios = iter([1.0, 0.5])

    def interrupt():
        raise KeyboardInterrupt

    pretend(monkeypatch, lambda x, y: next(ratios, None) or interrupt())
    found = search.Search(TASK)
    found.run(600)
    assert found.interrupted and records.lookup(flip, LLVM) == found.outcomes[1].choices != {}


@pytest.mark.parametrize(("ratio", "kept"), [(0.5, {"x": 3}), (2.0, {})])
def test_an_earlier_record_is_measured_first(monkeypatch, ratio, kept):
    records.save(flip, LLVM, {"x": 3}, 1.0)
    pretend(monkeypatch, lambda x, y: ratio if x == 3 else 1.0)
    search.Search(TASK).run(600, trials=2)
    assert records.lookup(flip, LLVM) == kept


def test_records_are_data_and_damage_is_passed_over():
    records.save(flip, LLVM, {"x": 1}, 1.0)
    good = json.loads(records.path().read_text())
    changes = [
        {"version": 3, "choices": {"x": 2}},
        {"choices": {"x": ["exit()"]}},
        {"choices": 1},
        {"key": []},
    ]
    with records.path().open("ab") as file:
        file.write("\n".join(json.dumps(good | change) for change in changes).encode())
        file.write(b"\n\xff\n3\n" + b"[" * 100_000 + b'\n{"version": 1, "ke')
    records.save(matmul, LLVM, {"y": 2}, 1.0)
    renamed = flip.with_attr({"global_symbol": "other", "tir.noalias": True})
    with pytest.warns(UserWarning, match="8 of the tuning records .* line 2 has version 3"):
        assert records.lookup(renamed, LLVM) == {"x": 1}
    assert records.lookup(matmul, LLVM) == {"y": 2}
    assert records.lookup(flip, "llvm -num-cores=77") is records.lookup(flip, "cuda") is None


def test_autoschedule_and_direct_calls_follow_the_records():
    from primscript.backend.driver.build import build
    from primscript.backend.driver.request import Request
    from primscript.backend.tuning.trial import plan_with

    default, space = plan_with(matmul, LLVM, {})
    changes = ({name: value} for name, (_, options) in space.items() for value in options)
    choices = next(c for c in changes if not ps.ir.structural_equal(plan_with(matmul, LLVM, c)[0], default))
    request = Request(as_module(matmul), LLVM, scheduled=True)
    before = build(request).compiled.code
    records.save(matmul, LLVM, choices, 1.0)
    ps.ir.assert_structural_equal(
        ps.autoschedule(matmul).body, plan_with(matmul, LLVM, choices)[0].body, True
    )
    assert build(request).compiled.code != before


def test_tuning_on_a_dask_cluster():
    distributed = pytest.importorskip("dask.distributed")
    a, b = np.ones((9, 48), "float32"), np.ones((48, 40), "float32")

    def multiply(built):
        built(a, b, c := np.zeros((9, 40), "float32"))
        return c

    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(**options) as client:
        executor = client.get_executor()
        tuned = ps.tune(
            matmul, values={"n": 9}, seconds=600, trials=3, executor=executor, workers=1, progress=False
        )
        assert (client.submit(multiply, ps.compile(tuned)).result() == 48).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "needs a value for n"),
        ({"values": {"m": 3}}, "no size or parameter is called `m`"),
        ({"values": {"n": 1.5}}, "cannot be 1.5"),
        ({"values": {"n": 4}, "seconds": -1}, "positive number of seconds"),
        ({"executor": object()}, "expected a concurrent.futures.Executor"),
    ],
)
def test_mistakes(options, words):
    with pytest.raises(ps.Error, match=words):
        ps.tune(matmul, **options)
