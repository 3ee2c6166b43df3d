"""Respell the kernels of both suites, and time each variant beside its original and its loops as written."""

import argparse
import functools
import importlib
import statistics
import sys
from typing import NamedTuple

from benchmarks import suite, timing

# A variant may take this many times as long as its original, and as its loops as written.
OVER_ORIGINAL, OVER_WRITTEN = 1.5, 1.1
WORST_ROWS = 15
TURN_SECONDS = 0.02


class Result(NamedTuple):
    label: str
    sizes: str
    variant: float
    original: float
    as_written: float

    @property
    def over_original(self) -> float:
        return self.variant / self.original

    @property
    def over_written(self) -> float:
        return self.variant / self.as_written


def make_parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.spellings", description=__doc__)
    suite.add_options(parser)
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="default: %(default)s")
    parser.add_argument(
        "--count",
        metavar="N",
        type=suite.positive,
        default=100,
        help="the most variants to run; default: 100",
    )
    parser.add_argument("--check", action="store_true", help="compile and check each one, and time nothing")
    parser.add_argument("--list", action="store_true", help="print the name of every variant")
    parser.add_argument("--show", metavar="NAME", help="print a variant's source, such as gemm/guard")
    return parser


@functools.lru_cache(maxsize=1)  # the variants of a kernel come together
def original_call(case):
    problem = importlib.import_module("benchmarks.problem").Problem(case)
    return problem.ours(problem.kernel)


def checked(variant):
    problem = importlib.import_module("benchmarks.variants").VariantProblem(variant)
    problem.check("The direct call", problem.direct)
    return problem


def measure(variant, rounds) -> Result:
    problem, draft = checked(variant), variant.draft
    calls = {
        "variant": problem.direct,
        "original": original_call(draft.original),
        "as_written": problem.as_written,
    }
    seconds = timing.compare(calls, rounds, TURN_SECONDS, problem.reset if draft.in_place else None)
    return Result(variant.label, "x".join(map(str, draft.case.sizes)), **seconds)


def rows_table(results) -> str:
    header = ["Variant", "Sizes", "Time", "Original", "As written", "Over original", "Over as written"]
    rows = [
        [
            result.label,
            result.sizes,
            *map(timing.duration, (result.variant, result.original, result.as_written)),
            f"{result.over_original:.2f}x",
            f"{result.over_written:.2f}x",
        ]
        for result in results
    ]
    return timing.table(header, rows)


def changes_table(results) -> str:
    ratios = {}
    for result in results:
        ratios.setdefault(result.label.partition("/")[2], []).append(result.over_original)
    rows = [
        [
            change,
            f"{sum(ratio <= OVER_ORIGINAL for ratio in found)} of {len(found)}",
            f"{statistics.geometric_mean(found):.2f}x",
            f"{max(found):.2f}x",
        ]
        for change, found in sorted(ratios.items(), key=lambda item: -max(item[1]))
    ]
    return timing.table(["Change", f"Within {OVER_ORIGINAL}x", "Geometric mean", "Worst"], rows)


def summary(results) -> str:
    within = sum(result.over_original <= OVER_ORIGINAL for result in results)
    slower = sum(result.over_written > OVER_WRITTEN for result in results)
    worst = max(results, key=lambda result: result.over_written)
    return (
        f"Within {OVER_ORIGINAL}x of their originals: {within} of {len(results)} variants, "
        f"**{within / len(results):.0%}**.\n"
        f"Direct calls that take over {OVER_WRITTEN}x the time of their loops as written: {slower}. "
        f"The worst is {worst.label}, at {worst.over_written:.2f}x."
    )


def report(results) -> str:
    worst = sorted(results, key=lambda result: -result.over_original)[:WORST_ROWS]
    return f"{changes_table(results)}\n\n{rows_table(worst)}\n\n{summary(results)}"


def describe(draft) -> str:
    """The source, under a comment on how it is called."""
    sizes = [
        f"{name} = {size}{' (symbolic)' * (at in draft.case.symbolic)}"
        for at, (name, size) in enumerate(zip(draft.sizes, draft.case.sizes, strict=True))
    ]
    notes = [*sizes, draft.case.dtype, draft.alias and f"one array for {draft.alias} and {draft.output}"]
    return f"# {', '.join(filter(None, notes))}\n{draft.source}"


def run(chosen, options) -> tuple[list[Result], list[str]]:
    """The results, and the variants that are wrong or refused. One of those does not end the hunt."""
    refusal = importlib.import_module("primscript").Error
    results, failed = [], []
    for variant in chosen:
        try:
            if options.check:
                checked(variant)
                note = "right"
            else:
                results.append(result := measure(variant, options.rounds))
                note = f"{result.over_original:.2f}x the original, {result.over_written:.2f}x as written"
        except (SystemExit, refusal) as error:
            failed.append(variant.label)
            note = f"FAILED: {error}"
        print(f"{variant.label}: {note}", file=sys.stderr)
    return results, failed


def main(argv=None):
    parser = make_parser()
    options = parser.parse_args(argv)
    threads = timing.use_threads(options.threads)
    from benchmarks import variants  # imports NumPy, so it must wait for `use_threads`

    candidates = variants.candidates(options.seed)
    if options.show:
        drafts = [variant.draft for variant in candidates if variant.label == options.show]
        if not any(drafts):
            parser.error(f"no variant is named {options.show!r}; --list prints the names")
        print(describe(*drafts), end="")
        return
    population = [variant for variant in suite.choose(parser, options, candidates) if variant.draft]
    if not population:
        parser.error(f"no change applies to {options.k!r}; --list prints those that do")
    if options.list:
        print(*(variant.label for variant in population), sep="\n")
        return
    results, failed = run(variants.sample(population, options.count, options.seed), options)
    if results:
        setting = (
            f"Seed {options.seed}, from {len(population)} variants; {timing.machine()}; {threads} threads."
        )
        print(text := f"{report(results)}\n\n{setting}")
        if options.write and not failed:
            timing.publish("spellings", text)
    if failed:
        raise SystemExit(f"Wrong or refused: {', '.join(failed)}")


if __name__ == "__main__":
    main()
