"""Time textbook loops from science, signals and images, called directly, beside Numba, NumPy and SciPy."""

import argparse
import importlib
import importlib.metadata
import importlib.util
import statistics
import sys

from benchmarks import cases, suite, timing
from benchmarks.suite import OURS, Result

NUMBA = "Numba"
WORST_ROWS = 5
GOAL = 0.7  # the least speed-up that a row should have


def parse_options(argv):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    suite.add_options(parser)
    parser.add_argument("--check", action="store_true", help="compile and check everything, and time nothing")
    parser.add_argument(
        "--varying", action="store_true", help="time the rows with symbolic sizes as if those kept changing"
    )
    options = parser.parse_args(argv)
    options.cases = suite.choose(
        parser, options, [case for case in cases.LOOPS if case.symbolic or not options.varying]
    )
    return options


def peer_functions(case):
    """The peers that have this kernel, by their names in the table."""
    modules = {"NumPy": "with_numpy", "SciPy": "with_scipy", NUMBA: f"with_numba.{case.family}"}
    loaded = {name: importlib.import_module(f"benchmarks.textbook.{home}") for name, home in modules.items()}
    return {name: getattr(peer, case.kernel) for name, peer in loaded.items() if hasattr(peer, case.kernel)}


def checked_calls(case):
    """A call of each contender, all of which agree with the first peer, and the seconds of our first call."""
    from benchmarks.problem import Problem  # imports NumPy, so it must wait for `use_threads`

    problem = Problem(case)
    peers = {name: problem.ours(function) for name, function in peer_functions(case).items()}
    problem.expected = problem.result(next(iter(peers.values())))
    ours = problem.ours(problem.kernel)
    first_call = timing.once(ours)
    for name, call in {OURS: ours, **peers}.items():
        problem.check(name, call)
    if case.other_algorithm:
        peers = {NUMBA: peers[NUMBA]}
    return {OURS: ours, **peers}, first_call


def measure(case, rounds) -> Result:
    calls, first_call = checked_calls(case)
    seconds = timing.compare(calls, rounds)
    return Result(case.label + " †" * case.other_algorithm, first_call - seconds[OURS], seconds)


def report(results) -> str:
    rows = [
        [
            result.label,
            timing.duration(result.seconds[OURS]),
            timing.duration(result.compile_seconds),
            result.best_peer,
            timing.duration(result.seconds[result.best_peer]),
            f"{result.ratio:.2f}x",
        ]
        for result in results
    ]
    header = ["Kernel", OURS, "Compile", "Best peer", "Its time", "Speed-up"]
    return f"{timing.table(header, rows)}\n\n{summary(results)}"


def summary(results) -> str:
    ratios = [result.ratio for result in results]
    worst = sorted(results, key=lambda result: result.ratio)[:WORST_ROWS]
    return (
        f"Speed-up over the fastest peer of each row: geometric mean "
        f"**{statistics.geometric_mean(ratios):.2f}x**, with {sum(ratio < GOAL for ratio in ratios)} of "
        f"{len(ratios)} rows under {GOAL}x. The lowest:\n\n"
        + "\n".join(f"- {result.label}: {result.ratio:.2f}x" for result in worst)
    )


def main(argv=None):
    options = parse_options(argv)
    threads = timing.use_threads(options.threads)
    if not all(map(importlib.util.find_spec, ("numba", "scipy"))):
        raise SystemExit("This compares with Numba and SciPy; install primscript[bench].")
    if options.varying:
        importlib.import_module("primscript.backend.driver.versions").MOST_CHANGES = 0
    if options.check:
        for case in options.cases:
            print(f"{case.label}: {', '.join(checked_calls(case)[0])} agree", file=sys.stderr)
        return
    results = suite.measure_all(options.cases, lambda case: measure(case, options.rounds))
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("NumPy", "SciPy", NUMBA)]
    table = summary(results) if options.varying else report(results)
    print(text := f"{table}\n\n{timing.machine()}; {threads} threads; {', '.join(versions)}.")
    if options.write:
        timing.publish("varying" if options.varying else "loops", text)


if __name__ == "__main__":
    main()
