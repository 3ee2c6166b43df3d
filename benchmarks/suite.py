"""Time plain loops, called directly, beside NumPy, PyTorch, Numba and TVM."""

import argparse
import importlib
import importlib.metadata
import os
import statistics
import sys
import tempfile
from typing import NamedTuple

from benchmarks import cases, timing

# Each peer's name in the table, and the distribution that holds it.
PEERS = {
    "numpy": ("NumPy", "numpy"),
    "torch": ("PyTorch", "torch"),
    "numba": ("Numba", "numba"),
    "tvm": ("TVM", "apache-tvm"),
}
OURS, UNCHECKED = "primscript", "unchecked"


class Result(NamedTuple):
    label: str
    compile_seconds: float
    seconds: dict[str, float]

    @property
    def best_peer(self) -> str:
        return min(self.seconds.keys() - {OURS, UNCHECKED}, key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.best_peer] / self.seconds[OURS]


def add_options(parser):
    """The options that every suite has."""
    parser.add_argument("-k", metavar="NAME,...", default="", help="run the rows whose label contains a NAME")
    parser.add_argument(
        "--threads", metavar="N", type=positive, help="for every library; default: one a core"
    )
    parser.add_argument("--rounds", metavar="N", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("--write", action="store_true", help="put the results into docs/performance.md")


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("expected a number from 1 up")
    return number


def choose(parser, options, rows):
    """The rows that `-k` asks for. Spaces and underscores count as the same."""
    if options.write and options.k:
        parser.error("--write records a whole run, so it cannot go with -k")
    names = options.k.replace("_", " ").split(",")
    chosen = [row for row in rows if any(name in row.label.replace("_", " ") for name in names)]
    if not chosen:
        parser.error(f"no row has {options.k!r} in its label")
    return chosen


def parse_options(argv):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    add_options(parser)
    parser.add_argument("--peers", metavar="a,b", default=",".join(PEERS), help="default: %(default)s")
    parser.add_argument("--unchecked", action="store_true", help="also time our kernels with checked=False")
    parser.add_argument("--other-shapes", action="store_true", help="run awkward and small shapes instead")
    options = parser.parse_args(argv)
    options.peers = options.peers.split(",")
    options.cases = choose(parser, options, cases.OTHER if options.other_shapes else cases.STANDARD)
    if unknown := set(options.peers) - set(PEERS):
        parser.error(f"unknown peer {min(unknown)!r}; the peers are {', '.join(PEERS)}")
    return options


def load_peers(names):
    """The module of each peer that is installed, by its name in the table."""
    peers = {}
    for name in names:
        try:
            peers[PEERS[name][0]] = importlib.import_module(f"benchmarks.peers.with_{name}")
        except ModuleNotFoundError as error:
            print(f"Skipping {PEERS[name][0]}: {error}", file=sys.stderr)
    if not peers:
        raise SystemExit("None of the peers is installed.")
    return peers


def measure(case, peers, options) -> Result:
    from benchmarks.problem import Problem  # imports NumPy, so it must wait for `use_threads`

    problem = Problem(case)
    calls = {OURS: problem.ours(problem.kernel)}
    first_call = timing.once(calls[OURS])
    if options.unchecked:
        calls[UNCHECKED] = problem.ours(problem.unchecked())
    for name, peer in peers.items():
        if hasattr(peer, case.kernel):
            calls[name] = peer.prepare(case.kernel, problem.inputs, problem.out)
    for name, call in calls.items():
        problem.check(name, call)
    seconds = timing.compare(calls, options.rounds)
    return Result(case.label, first_call - seconds[OURS], seconds)


def measure_all(chosen, measure_one) -> list[Result]:
    results = []
    # An empty cache makes each first call schedule and compile.
    with tempfile.TemporaryDirectory() as os.environ["PRIMSCRIPT_CACHE_DIR"]:
        importlib.import_module("benchmarks.problem").load_compiler()
        for case in chosen:
            results.append(result := measure_one(case))
            ours = timing.duration(result.seconds[OURS])
            print(f"{case.label}: {ours}, {result.ratio:.2f}x {result.best_peer}", file=sys.stderr)
    return results


def report(results) -> str:
    names = list(dict.fromkeys(name for result in results for name in result.seconds))
    rows = [
        [
            result.label,
            *(timing.duration(result.seconds[name]) if name in result.seconds else "" for name in names),
            f"{result.ratio:.2f}x",
            timing.duration(result.compile_seconds),
        ]
        for result in results
    ]
    ratios = [result.ratio for result in results]
    return (
        f"{timing.table(['Kernel', *names, 'Speed-up', 'Compile'], rows)}\n\n"
        f"Speed-up over the fastest peer of each row: geometric mean "
        f"**{statistics.geometric_mean(ratios):.2f}x**, lowest {min(ratios):.2f}x."
    )


def main(argv=None):
    options = parse_options(argv)
    threads = timing.use_threads(options.threads)
    peers = load_peers(options.peers)
    chosen = [case for case in options.cases if any(hasattr(peer, case.kernel) for peer in peers.values())]
    if not chosen:
        raise SystemExit("None of these peers has any of these kernels.")
    results = measure_all(chosen, lambda case: measure(case, peers, options))
    versions = [
        f"{name} {importlib.metadata.version(home)}" for name, home in PEERS.values() if name in peers
    ]
    text = f"{report(results)}\n\n{timing.machine()}; {threads} threads; {', '.join(versions)}."
    print(text)
    if options.write:
        timing.publish("other-shapes" if options.other_shapes else "suite", text)
        if not options.other_shapes:
            importlib.import_module("benchmarks.chart").draw(results, timing.DOCS / "performance.svg")


if __name__ == "__main__":
    main()
