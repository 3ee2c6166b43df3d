"""Write a file's kernels as a shared library, an object or C source, with a C header beside it."""

import argparse
import sys
import warnings
from pathlib import Path

from primscript.cli import options as shared
from primscript.ir.core import replace
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.module import BaseFunc, IRModule, as_module
from primscript.ir.core.target import Target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_file(parser)
    parser.add_argument("-t", "--target", help="llvm, c or hexagon (default: c for a .c file, else llvm)")
    parser.add_argument("-o", "--output", type=Path, required=True, help="ends in .so, .o or .c")
    parser.add_argument("-a", "--autoschedule", action="store_true", help="schedule the program first")
    parser.add_argument("--unchecked", action="store_true", help="leave out run-time bounds checks")
    parser.add_argument("--prefix", help="how the C names begin (default: the output's name)")
    parser.add_argument("--cc", help="the C compiler that links a shared library")


def run(options: argparse.Namespace) -> int:
    from primscript.backend.driver.export import export_program

    options.target = options.target or ("c" if options.output.suffix == ".c" else "llvm")
    functions: dict[str, BaseFunc] = {}
    for program, member in shared.select(options):
        for name, func in as_module(program).functions.items():
            if name in functions:
                raise ProgramError(f"{options.file} has two functions called `{name}`; choose with --name")
            functions[name] = func if member is None else replace(func, private=name != member)
    program, target = shared.scheduled(IRModule(functions), options), Target(options.target)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        export_program(program, target, options.output, not options.unchecked, options.prefix, options.cc)
    sys.stderr.writelines(f"warning: {warning.message}\n" for warning in caught)
    print(f"wrote {options.output} and {options.output.with_suffix('.h')}")
    return 0
