"""Say how each loop nest runs: its threads, vectors, tiles and checks, and why not more."""

import argparse

import primscript
from primscript.backend.tuning.samples import sample_arguments
from primscript.cli import options as shared
from primscript.ir.core import PrimFunc


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_file(parser)
    shared.add_target(parser)
    shared.add_values(parser)


def run(options: argparse.Namespace) -> int:
    reports = []
    if options.set:
        kernels = shared.select_kernels(options)
        values = shared.values_for(options, kernels)
        for module, name in kernels:
            args = sample_arguments(module, name, values)
            reports.append(primscript.explain(module[name], options.target, args=args))
    else:
        for program, member in shared.select(options):
            chosen = program[member] if member and isinstance(program[member], PrimFunc) else program
            reports.append(primscript.explain(chosen, options.target))
    print("\n\n".join(reports))
    return 0
