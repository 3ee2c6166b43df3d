"""Search for faster schedules of a file's kernels, and record them for `autoschedule`."""

import argparse
import sys

from primscript.backend.autoschedule import records
from primscript.backend.runtime.timing import duration
from primscript.cli import options as shared
from primscript.ir.core.target import Target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_file(parser)
    shared.add_values(parser)
    shared.add_target(parser)
    parser.add_argument("--seconds", type=float, default=30, help="the time for each kernel (default: 30)")
    parser.add_argument("--trials", type=int, help="stop each kernel's search after this many candidates")
    parser.add_argument("--seed", type=int, default=0, help="of the search and its inputs (default: 0)")


def run(options: argparse.Namespace) -> int:
    from primscript.backend.tuning.search import Search
    from primscript.backend.tuning.trial import Task

    kernels = shared.select_kernels(options)
    values = shared.values_for(options, kernels)
    for module, name in kernels:
        search = Search(Task.of(module, name, Target(options.target), values, options.seed))
        search.run(options.seconds, options.trials, progress=sys.stderr.isatty())
        if best := search.best:
            speed = f"{duration(best.seconds)}, {1 / best.ratio:.2f}x the default schedule's speed"
            print(f"{name}: {speed} ({len(search.outcomes)} candidates, {search.rejected} rejected)")
        if search.interrupted:
            break
    print(f"records: {records.path()}")
    return 130 if search.interrupted else 0
