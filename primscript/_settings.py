"""Reading the environment variables that change how kernels are compiled and run."""

import os
from pathlib import Path

from primscript.ir.core.errors import ProgramError


def number(name: str, default: int, least: int, most: int) -> int:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
        raise ProgramError(f"{name} must be a whole number from {least} to {most}, but it is {text!r}")
    return int(text)


def path(name: str) -> Path | None:
    """A file or a folder. No shell expands the `~` of a setting made in Python, a Dockerfile or quotes."""
    text = os.environ.get(name)
    return Path(os.path.expanduser(text)) if text else None


def interpreting() -> bool:
    """Whether CPU kernels are to run in the interpreter, for debugging."""
    return bool(number("PRIMSCRIPT_INTERPRET", 0, 0, 1))
