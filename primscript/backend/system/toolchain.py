"""Finding and running the system's compilers and linkers."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from primscript import _settings
from primscript.ir.core.errors import TargetError

# Debian gives LLVM's tools only with their version in the name.
_VERSIONS = ("", *(f"-{version}" for version in range(22, 14, -1)))
_LONGEST_MESSAGE = 4000


def find_tool(variable: str, names: Sequence[str], package: str) -> list[str]:
    """The command in an environment variable, or else the first of `names` that is installed."""
    if chosen := os.path.expanduser(os.environ.get(variable, "").strip()):
        command = [chosen] if shutil.which(chosen) or "'" in chosen or '"' in chosen else shlex.split(chosen)
        if not shutil.which(command[0]):
            raise TargetError(f"{variable} is {chosen!r}, but there is no such program")
        return command
    for name in names:
        if path := shutil.which(name):
            return [path]
    raise TargetError(f"`{names[0]}` is not installed: run `apt install {package}`, or set {variable}")


def c_compiler() -> list[str]:
    return find_tool("CC", ["cc", "gcc", *(f"clang{version}" for version in _VERSIONS)], "gcc")


def cxx_compiler() -> list[str]:
    return find_tool("CXX", ["c++", "g++", *(f"clang++{version}" for version in _VERSIONS)], "g++")


def clang() -> list[str]:
    return find_tool("PRIMSCRIPT_CLANG", [f"clang{version}" for version in _VERSIONS], "clang-19")


def lld() -> list[str]:
    return find_tool("PRIMSCRIPT_LLD", [f"ld.lld{version}" for version in _VERSIONS], "lld-19")


def stamp(command: Sequence[str]) -> list[str]:
    """Words for a cache key, which change when the tool is upgraded."""
    return [*command, str(os.stat(shutil.which(command[0]) or command[0]).st_mtime_ns)]


def run_tool(command: Sequence[object], task: str, source: str = "") -> str:
    """What the command prints, given `source` as its input. `task` is as in "compile the kernel"."""
    words, seconds = list(map(str, command)), _settings.number("PRIMSCRIPT_TOOL_TIMEOUT", 600, 1, 10**6)
    name = os.path.basename(words[0])
    try:
        done = subprocess.run(
            words, input=source.encode(errors="replace"), capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise TargetError(f"{name} did not {task} in {seconds} s (PRIMSCRIPT_TOOL_TIMEOUT)") from None
    except (OSError, ValueError) as error:
        raise TargetError(f"cannot run {name} to {task}: {error}") from None
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip()[:_LONGEST_MESSAGE]
        raise TargetError(f"{name} could not {task}:\n{message or f'exit status {done.returncode}'}")
    return done.stdout.decode(errors="replace")


def make_file(command: Sequence[object], task: str, files: Mapping[str, bytes], source: str = "") -> bytes:
    """What a compiler or a linker writes to `-o`. A `Path` in the command is relative to the `files`."""
    with tempfile.TemporaryDirectory(prefix="primscript-") as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        words = [folder / word if isinstance(word, Path) else word for word in command]
        run_tool([*words, "-o", Path(folder, "output")], task, source)
        return Path(folder, "output").read_bytes()
