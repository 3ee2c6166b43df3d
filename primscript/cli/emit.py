"""Print what a program compiles to: lowered script, LLVM, assembly or a device's source."""

import argparse

import primscript
from primscript.cli import options as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_file(parser)
    shared.add_target(parser)
    about = "tir for the lowered script; for llvm also ll or asm (default: the target's own source)"
    parser.add_argument("-f", "--format", default="", help=about)
    parser.add_argument("-a", "--autoschedule", action="store_true", help="schedule the program first")
    parser.add_argument("--unchecked", action="store_true", help="leave out run-time bounds checks")


def run(options: argparse.Namespace) -> int:
    for written, _ in shared.select(options):
        program, checked = shared.scheduled(written, options), not options.unchecked
        if options.format == "tir":
            primscript.lower(program, target=options.target, checked=checked).show()
        else:
            built = primscript.compile(program, options.target, checked)
            print(built.inspect_source(options.format).rstrip())
    return 0
