"""The benchmarks' own logic, and that every contender computes the same thing."""

import ast
import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

import primscript
from benchmarks import cases, loops, respellings, spellings, suite, textbook, timing, variants
from benchmarks.problem import Problem, maker
from benchmarks.textbook import with_numpy

# Each kernel once, at sizes that are ragged but quick.
SMALL = {case.kernel: case._replace(sizes=(19, 9, 21, 5)[: len(case.sizes)]) for case in cases.STANDARD}
SMALL |= {name: cases.Case(name, (3, 64, 32)) for name in ("int8_weights", "int4_weights", "int4_by_int8")}
TEXTBOOK = {case.kernel: case._replace(sizes=(16, 9, 21, 5)[: len(case.sizes)]) for case in cases.LOOPS}
RESULTS = [
    suite.Result("first", 0.25, {"primscript": 1e-3, "unchecked": 1e-4, "NumPy": 9e-3, "TVM": 8e-3}),
    suite.Result("second", 0.5, {"primscript": 2e-6, "unchecked": 1e-6, "NumPy": 1e-6, "TVM": 3e-6}),
]


@pytest.mark.parametrize(
    "case", [*SMALL.values(), cases.Case("matmul", (19, 9, 21), (0,))], ids=lambda c: c.label
)
def test_our_kernels_agree_with_numpy(case):
    problem = Problem(case)
    problem.check("primscript", problem.ours(problem.kernel))


def test_pytorch_agrees_with_numpy():
    pytest.importorskip("torch")
    peer = importlib.import_module("benchmarks.peers.with_torch")
    for name, case in SMALL.items():
        if hasattr(peer, name):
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


def test_a_peer_that_lacks_a_kernel_leaves_a_blank():
    results = [suite.Result("few", 0.5, {"primscript": 1e-3, "NumPy": 2e-3}), *RESULTS]
    assert (
        " ".join(suite.report(results).split("\n")[2].split()) == "| few | 1 ms | 2 ms | | | 2.00x | 500 ms |"
    )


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


def test_a_call_in_place_is_reset_every_time():
    events = []
    timing.compare({"call": lambda: events.append("call")}, 1, 1e-5, reset=lambda: events.append("reset"))
    assert events == ["reset", "call"] * (len(events) // 2)


def test_half_of_the_loops_are_float64_and_half_are_symbolic():
    assert len(cases.LOOPS) >= 40
    assert 2 * sum(case.dtype == "float64" for case in cases.LOOPS) == len(cases.LOOPS)
    assert 2 * sum(bool(case.symbolic) for case in cases.LOOPS) == len(cases.LOOPS)


def test_every_loop_has_a_kernel_and_a_numba_peer():
    for case in cases.LOOPS:
        peers = ast.parse((Path(textbook.__file__).parent / "with_numba" / f"{case.family}.py").read_text())
        assert maker(case).__name__ in [item.name for item in peers.body if isinstance(item, ast.FunctionDef)]


@pytest.mark.parametrize("name", ["cholesky", "fft", "fir", "histogram"])
def test_textbook_loops_agree_with_numpy(name):
    problem = Problem(TEXTBOOK[name])
    problem.expected = problem.result(problem.ours(getattr(with_numpy, name)))
    problem.check("primscript", problem.ours(primscript.compile(problem.kernel)))


def test_the_loops_report_ends_with_the_worst_rows():
    lines = loops.report(RESULTS).split("\n")
    assert " ".join(lines[2].split()) == "| first | 1 ms | 250 ms | TVM | 8 ms | 8.00x |"
    assert "**2.00x**, with 1 of 2 rows under 0.7x" in lines[-4]
    assert lines[-2:] == ["- second: 0.50x", "- first: 8.00x"]


def variant_of(label):
    kernel, change = label.split("/")
    return variants.Variant((SMALL | TEXTBOOK)[kernel], getattr(respellings, change))


# Each change, with a piece of the text that it should give.
RESPELLED = {
    "gemm/segments": "for i in range(offsets0[segment], offsets0[segment + 1]):",
    "softmax/lengths": "for j in range(lengths19_9[i]):",
    "jacobi_2d/guard": "if keep1[i]:",
    "matmul/skip": "if not keep0[i]:",
    "attention/parallel": "for i in T.parallel(n):",
    "fir/strides": "strides=('H_stride0',)",
    "transpose/interchange": "for j in range(m): for i in range(n):",
    "blur/sum_in_output": "Y[y, x] = Y[y, x] / 9",
    "trisolve/sum_in_local": "running -= A[i, j] * X[j] X[i] = running",
    "matmul_transposed/sum_outside": "for p in range(k): for j in range(n): C[i, j] +=",
    "gemm/factor_order": "B[p, j] * A[i, p] * ALPHA",
    "layer_norm/aliased": "X: T.Buffer",
    "black_scholes/in_place": "T.log(price[i] / strike[i])",
    "matrix_vector/residual": "Y[i] = before[i] + total",
    "row_sums/tiny": "for i in range(m):",
    "blur/clamped": "min(max(x + dx - 1, 0), X.shape[1] - 1)",
    "blur/periodic": "(y + dy - 1) % X.shape[0]",
    "matmul/bfloat16": "B: T.Buffer((k, n), 'bfloat16')",
    "two_products/triangular": "for j in range(i, n): D[i, j] = 0.0",
    "row_sums/masked": "if X[i, j] > 0: Y[i] += X[i, j]",
}


def test_every_change_is_tried():
    assert {variant_of(label).change for label in RESPELLED} == set(respellings.CHANGES)


@pytest.mark.parametrize("label", RESPELLED)
def test_a_change_gives_a_kernel_that_runs(label):
    variant = variant_of(label)
    assert RESPELLED[label] in " ".join(variant.draft.source.split())
    found = variants.VariantProblem(variant).expected
    assert np.isfinite(found).all()
    if variant.change in [*respellings.EQUIVALENT, respellings.masked]:
        original = Problem(variant.case)
        wanted = original.result(original.ours(primscript.compile(original.kernel)))
        assert np.allclose(found, wanted, atol=1e-5) == (variant.change is not respellings.masked)


@pytest.mark.parametrize(
    "label",
    ["dot/parallel", "lu/parallel", "seidel_2d/parallel", "seidel_2d/interchange", "syrk/interchange"],
)
def test_a_change_that_could_break_a_dependence_does_not_apply(label):
    assert variant_of(label).draft is None


def test_an_input_that_only_a_macro_reads_is_never_aliased():
    assert variant_of("depthwise_conv2d/aliased").draft is None


def test_a_tiny_size_is_symbolic_only_in_the_variant():
    draft = variant_of("matmul/tiny").draft
    (at,) = draft.case.symbolic
    assert draft.case.sizes[at] in (1, 2, 3)
    assert draft.original == draft.case._replace(symbolic=())


def test_a_sample_follows_its_seed_and_covers_the_changes():
    population, count = variants.candidates(0), len(respellings.CHANGES)
    first, again, other = (variants.sample(population, count, seed) for seed in (1, 1, 2))
    assert first == again != other
    assert {variant.change for variant in first} == set(respellings.CHANGES)


def test_the_spellings_report_counts_the_cliffs():
    text = spellings.report(
        [spellings.Result("a/guard", "4", 6, 2, 3), spellings.Result("b/skip", "4", 1, 1, 5)]
    )
    assert "1 of 2 variants, **50%**" in text
    assert text.endswith("as written: 1. The worst is a/guard, at 2.00x.")


def test_show_prints_a_variant_or_refuses_its_name(monkeypatch, capsys):
    monkeypatch.setattr(timing, "use_threads", lambda count: count)
    spellings.main(["--show", "softmax/aliased"])
    assert capsys.readouterr().out.startswith("# m = 1000, n = 1000, one array for X and Y\ndef softmax(")
    with pytest.raises(SystemExit, match="2"):
        spellings.main(["--show", "dot/parallel"])
