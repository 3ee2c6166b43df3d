"""The benchmarks' own logic, and that every contender computes the same thing."""

import importlib
import sys

import pytest

from benchmarks import cases, suite, timing
from benchmarks.problem import Problem

# Each kernel once, at sizes that are ragged but quick.
SMALL = {case.kernel: case._replace(sizes=(19, 9, 21, 5)[: len(case.sizes)]) for case in cases.STANDARD}
RESULTS = [
    suite.Result("first", 0.25, {"primscript": 1e-3, "unchecked": 1e-4, "NumPy": 9e-3, "TVM": 8e-3}),
    suite.Result("second", 0.5, {"primscript": 2e-6, "unchecked": 1e-6, "NumPy": 1e-6, "TVM": 3e-6}),
]


@pytest.mark.parametrize(
    "case", [*SMALL.values(), cases.Case("matmul", (19, 9, 21), True)], ids=lambda c: c.label
)
def test_our_kernels_agree_with_numpy(case):
    problem = Problem(case)
    problem.check("primscript", problem.ours(problem.kernel))


def test_pytorch_agrees_with_numpy():
    pytest.importorskip("torch")
    peer = importlib.import_module("benchmarks.peers.with_torch")
    for name, case in SMALL.items():
        problem = Problem(case)
        problem.check("PyTorch", peer.prepare(name, problem.inputs, problem.out))


def test_a_wrong_or_unwritten_result_stops_the_run():
    problem = Problem(SMALL["transpose"])
    problem.out[...] = problem.expected
    for call in (lambda: problem.out, lambda: problem.expected * 1.001):
        with pytest.raises(SystemExit, match="TVM is wrong on transpose 19x9"):
            problem.check("TVM", call)


class SpinningClock:
    """Stands in for `time`, in a process that has a thread spinning until a given moment."""

    def __init__(self, until):
        self.now, self.until = 0.0, until

    def sleep(self, seconds):
        self.now += seconds

    def process_time(self):
        return min(self.now, self.until)


@pytest.mark.parametrize("until", [0, 0.4])
def test_a_turn_waits_for_spinning_threads_and_no_longer(monkeypatch, until):
    monkeypatch.setattr(timing, "time", clock := SpinningClock(until))
    timing.wait_until_idle()
    assert until < clock.now <= until + 2 * timing.IDLE_SECONDS


def test_a_thread_that_never_rests_stops_the_run(monkeypatch):
    monkeypatch.setattr(timing, "time", SpinningClock(float("inf")))
    with pytest.raises(SystemExit, match="still spinning"):
        timing.wait_until_idle()


def test_the_report_compares_with_the_fastest_peer():
    lines = suite.report(RESULTS).split("\n")
    assert " ".join(lines[2].split()) == "| first | 1 ms | 100 us | 9 ms | 8 ms | 8.00x | 250 ms |"
    assert lines[-1].endswith("geometric mean **2.00x**, lowest 0.50x.")


def test_a_missing_peer_is_skipped_by_name(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "numba", None)
    assert list(suite.load_peers(["numba", "numpy"])) == ["NumPy"]
    assert "Skipping Numba" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", ["--peers jax", "-k nothing", "-k blur --write", "--threads 0"])
def test_bad_options_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        suite.parse_options(arguments.split())


def test_publish_changes_only_what_is_between_the_marks(tmp_path):
    (page := tmp_path / "page.md").write_text("above\n<!-- t -->\nold\n<!-- /t -->\nbelow\n")
    timing.publish("t", "new", page)
    assert page.read_text() == "above\n<!-- t -->\nnew\n<!-- /t -->\nbelow\n"
    with pytest.raises(SystemExit, match="has no <!-- u -->"):
        timing.publish("u", "new", page)
