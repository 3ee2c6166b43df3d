"""The options that several commands share, and what they select."""

import argparse
import sys
import tokenize
from pathlib import Path
from typing import Any

import primscript
from primscript.backend.runtime.module import public_names
from primscript.ir.core import replace
from primscript.ir.core.errors import ProgramError, ScriptError, UnknownKeyError, suggest
from primscript.ir.core.module import IRModule, as_module


def add_file(parser: argparse.ArgumentParser) -> None:
    about = "a Python file or a printed script; it is run to find its programs"
    parser.add_argument("file", type=Path, help=about)
    parser.add_argument("-n", "--name", help="a program of the file, or a kernel of one of its modules")


def add_target(parser: argparse.ArgumentParser) -> None:
    about = 'such as cuda or "llvm -mcpu=skylake" (default: llvm)'
    parser.add_argument("-t", "--target", default="llvm", help=about)


def add_values(parser: argparse.ArgumentParser) -> None:
    about = "the value of a symbolic size or a scalar parameter; may be repeated"
    parser.add_argument(
        "-s", "--set", action="append", default=[], type=_setting, metavar="NAME=NUMBER", help=about
    )


def _setting(text: str) -> tuple[str, int | float]:
    name, _, value = text.partition("=")
    for kind in (int, float):
        try:
            return name, kind(value)
        except ValueError:
            continue
    raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, but found {text!r}")


def load_programs(file: Path) -> dict[str, Any]:
    """What the file defines, by name. As under `python FILE`, it can import its neighbours."""
    from primscript.script.running import run_source

    try:
        with tokenize.open(file) as source:
            text = source.read()
    except (SyntaxError, UnicodeError) as error:
        raise ScriptError(f"{file} is not Python text: {error}") from None
    folder = str(file.resolve().parent)
    sys.path.insert(0, folder)
    try:
        programs = run_source(text, {"__file__": str(file)}, str(file))
    except SystemExit:
        hint = 'put what it does as a program under `if __name__ == "__main__":`'
        raise ScriptError(f"{file} exits when it is run to find its kernels; {hint}") from None
    finally:
        sys.path.remove(folder)
    if not programs:
        raise ScriptError(f"{file} defines no @T.prim_func, @R.function or @I.ir_module")
    return programs


def select(options: argparse.Namespace) -> list[tuple[Any, str | None]]:
    """The programs that the command is about, each with the one function of it that was named."""
    programs, name = load_programs(options.file), options.name
    if name is None:
        return [(program, None) for program in programs.values()]
    if name in programs:
        return [(programs[name], None)]
    members = {
        spelling: (program, member)
        for owner, program in programs.items()
        if isinstance(program, IRModule)
        for member in program
        for spelling in (member, f"{owner}.{member}")
    }
    if name not in members:
        hint = suggest(name, [*programs, *members]) or f"; it has {', '.join(programs)}"
        raise UnknownKeyError(f"{options.file} has no `{name}`{hint}")
    return [members[name]]


def select_kernels(options: argparse.Namespace) -> list[tuple[IRModule, str]]:
    """Each public kernel that the command is about, with the kernels that it may call."""
    found = []
    for program, member in select(options):
        kernels = as_module(program).kernels()
        for name in [member] if member else public_names(as_module(program)):
            if name in kernels:
                found.append((IRModule(kernels | {name: replace(kernels[name], private=False)}), name))
    if not found:
        raise ProgramError("this command takes a @T.prim_func; run a graph with relax.VirtualMachine")
    return found


def values_for(options: argparse.Namespace, kernels: list[tuple[IRModule, str]]) -> dict[str, Any]:
    """What `--set` gave. A name that no kernel has is a mistake."""
    from primscript.backend.tuning.samples import check_names

    check_names(dict(options.set), [module[name] for module, name in kernels])
    return dict(options.set)


def scheduled(program: Any, options: argparse.Namespace) -> Any:
    return primscript.autoschedule(program, options.target) if options.autoschedule else program
