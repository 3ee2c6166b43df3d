"""Report the mistakes in every kernel of some files, without compiling.

Each is printed as FILE:LINE:COLUMN: MESSAGE. They come from the parser, the verifier, and the
search for indices out of bounds and for races.
"""

import argparse
from pathlib import Path

from primscript.backend.lower.checks import find_faults
from primscript.cli import options as shared
from primscript.ir.core.errors import Error
from primscript.ir.core.module import as_module
from primscript.script.parser import entry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="each is run to find its kernels")
    parser.add_argument("--brief", action="store_true", help="leave out the marked source lines")


def run(options: argparse.Namespace) -> int:
    failed = False
    for file in options.files:
        errors = sorted(_errors_in(file), key=lambda error: error.span.position if error.span else (0, 0))
        for text in dict.fromkeys(str(error) if error.span else f"{file}:1:1: {error}" for error in errors):
            print(text.partition("\n")[0] if options.brief else text)
            failed = True
    return int(failed)


def _errors_in(file: Path) -> list[Error]:
    errors: list[Error] = []
    previous = entry.collected_errors.set(errors)
    try:
        programs = shared.load_programs(file)
    except OSError as error:
        return [Error(error.strerror or str(error))]
    except Error as error:
        return errors or [error]  # after a kernel's error, a later one may only follow from it
    finally:
        entry.collected_errors.reset(previous)
    return errors + [fault for program in programs.values() for fault in find_faults(as_module(program))]
