"""Compiling and linking for Hexagon, with clang and lld alone."""

import functools
from collections.abc import Iterable
from pathlib import Path

from primscript import _store
from primscript.backend.system.toolchain import clang, find_tool, lld, make_file
from primscript.backend.targets.hexagon import hexagon_options
from primscript.ir.core.target import Target

PAGE = 1 << 16
_RUNNER_SOURCES = [Path(__file__).with_name(name) for name in ("runner.c", "builtins.c", "libm.c")]
# Code is loaded too far from the runner for a short call, and nothing sets the small-data register.
_COMMON = """--target=hexagon -std=c11 -O2 -G0 -ffreestanding -fno-math-errno -fno-pic -mlong-calls
    -fno-strict-aliasing -Werror=implicit-function-declaration"""
_VECTORS = "-mhvx -mhvx-length=128b"
_BACK_END = (
    # Otherwise registers are saved by functions that only Qualcomm's library has.
    *("-mllvm", "-spill-func-threshold=99"),
    # This pass takes `a * b >> 9` for a fixed-point product, and gives the bits that should have wrapped.
    *("-mllvm", "-hexagon-vector-combine=false"),
)


def compile_c(source: str, target: Target, flags: str = "-c") -> bytes:
    """An object file, or with the flag `-S` its assembly."""
    version, qfloat = hexagon_options(target)
    chip = [f"-m{version}", *_VECTORS.split(), "-mhvx-qfloat" if qfloat else "-mno-hvx-qfloat"]
    command = [*clang(), *_COMMON.split(), *chip, *_BACK_END, *flags.split(), "-x", "c", "-"]
    return make_file(command, "compile the kernel", {}, source)


def qemu() -> list[str]:
    return find_tool("PRIMSCRIPT_QEMU_HEXAGON", ["qemu-hexagon", "qemu-hexagon-static"], "qemu-user")


def require() -> None:
    """Raise an error that says what to install, unless all three tools are there."""
    for find in (clang, lld, qemu):
        find()


@functools.cache
def runner() -> bytes:
    """The program that the emulator runs."""
    key = ["hexagon runner", *clang(), *(source.read_text() for source in _RUNNER_SOURCES)]
    return _store.cached(key, _build_runner)


def _build_runner() -> bytes:
    from primscript.backend.devices.hexagon.formulas import formulas_source  # a warm start needs no emitter

    sources = {path.stem: path.read_text() for path in _RUNNER_SOURCES} | {"formulas": formulas_source()}
    flags, target = "-c -ffp-contract=off", Target("hexagon")
    objects = {f"{name}.o": compile_c(source, target, flags) for name, source in sources.items()}
    return make_file([*lld(), "-static", *map(Path, objects)], "link the Hexagon runtime", objects)


def link(code: bytes, symbols: Iterable[str], address: int) -> bytes:
    """The memory image of an object that is loaded at `address`. It starts with a table of `symbols`."""
    table = " ".join(f"LONG({symbol})" for symbol in symbols)
    # Data has pages of its own: a store into a page of code makes the emulator translate it again.
    script = f"""SECTIONS {{
      .text {address:#x} : {{ {table} *(.text* .rodata*) }}
      .data ALIGN({PAGE}) : {{ *(.got* .data* .sdata* .bss* .sbss* COMMON) LONG(0) }}
    }}"""
    # The first definition wins, so imported C may have an `exp` of its own.
    options = ["-static", "-e", "0", "--allow-multiple-definition", "--oformat=binary"]
    command = [*lld(), *options, "-T", Path("layout"), Path("kernel.o"), "--just-symbols", Path("runner")]
    files = {"kernel.o": code, "runner": runner(), "layout": script.encode()}
    return make_file(command, "link the kernel", files)
