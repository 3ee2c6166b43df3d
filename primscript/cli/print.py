"""Print a file's programs as script."""

import argparse

from primscript.cli import options as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_file(parser)
    parser.add_argument("-d", "--dialect", choices=("classic", "typed", "tvm"), default="classic")
    about = "print them as scheduled for the target"
    parser.add_argument("-a", "--autoschedule", action="store_true", help=about)
    shared.add_target(parser)


def run(options: argparse.Namespace) -> int:
    for number, (program, member) in enumerate(shared.select(options)):
        shown = shared.scheduled(program, options)
        print("\n\n" * bool(number), end="")
        (shown[member] if member else shown).show(options.dialect)
    return 0
