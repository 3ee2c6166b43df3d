"""The `primscript` command. Each subcommand is a module here, with `add_arguments` and `run`."""

import argparse
import functools
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

import primscript

COMMANDS = ("print", "emit", "explain", "run", "check", "devices", "build", "tune", "bench", "migrate")
_Parser = functools.partial(argparse.ArgumentParser, allow_abbrev=False)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, 1 for a mistake in the input, or 2 for one in the command line."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] and words[0] in COMMANDS:  # load only that one, and let its files follow options
        module = import_module(f"{__name__}.{words[0]}")
        parser = _Parser(f"primscript {words[0]}", description=module.__doc__)
        module.add_arguments(parser)
        return _run(module.run, parser.parse_intermixed_args(words[1:]))
    overview = _overview()
    overview.parse_args(words)
    overview.error("the command must come first")


def _run(command: Callable[[argparse.Namespace], int], options: argparse.Namespace) -> int:
    try:
        return command(options)
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        # In this module, `print` is the subcommand.
        sys.stderr.write(f"error: {f'{error.filename}: {error.strerror}' if error.filename else error}\n")
        return 1
    except primscript.Error as error:
        sys.stderr.write(f"{error}\n" if error.span else f"error: {error}\n")
        return 1
    except KeyboardInterrupt:
        return 130


def _overview() -> argparse.ArgumentParser:
    parser = _Parser("primscript", description="Print, compile and run tensor kernels.")
    parser.add_argument("--version", action="version", version=f"primscript {primscript.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        about = import_module(f"{__name__}.{name}").__doc__ or ""
        commands.add_parser(name, help=about.partition("\n")[0])
    return parser
