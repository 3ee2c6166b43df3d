"""Compiling and linking for Hexagon, with clang and lld alone."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from primscript import _store
from primscript.backend.system.toolchain import clang, find_tool, lld, run_tool
from primscript.backend.targets.hexagon import hexagon_options
from primscript.ir.core.target import Target

PAGE = 1 << 16
_RUNNER_SOURCES = [Path(__file__).with_name(name) for name in ("runner.c", "builtins.c", "libm.c")]
# Code is loaded too far from the runner for a short call, and nothing sets the small-data register.
_COMMON = "--target=hexagon -std=c11 -O2 -G0 -ffreestanding -fno-math-errno -fno-pic -mlong-calls"
_VECTORS = "-mhvx -mhvx-length=128b"
_BACK_END = (
    # Otherwise registers are saved by functions that only Qualcomm's library has.
    *("-mllvm", "-spill-func-threshold=99"),
    # This pass takes `a * b >> 9` for a fixed-point product, and gives the bits that should have wrapped.
    *("-mllvm", "-hexagon-vector-combine=false"),
)


@dataclass(frozen=True)
class Chip:
    version: str = "v68"
    qfloat: bool = False  # float HVX, which is not IEEE, and which crashes QEMU

    @staticmethod
    def of(target: Target) -> Chip:
        return Chip(*hexagon_options(target))

    def compiler(self) -> list[str]:
        floats = "-mhvx-qfloat" if self.qfloat else "-mno-hvx-qfloat"
        return [*clang(), *_COMMON.split(), f"-m{self.version}", *_VECTORS.split(), floats, *_BACK_END]

    def compile(self, source: str, assembly: bool = False) -> bytes:
        flags = ["-fno-strict-aliasing", "-Werror=implicit-function-declaration", "-S" if assembly else "-c"]
        with tempfile.TemporaryDirectory(prefix="primscript-") as folder:
            output = Path(folder, "kernel.o")
            run_tool([*self.compiler(), *flags, "-x", "c", "-", "-o", output], "compile the kernel", source)
            return output.read_bytes()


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

    with tempfile.TemporaryDirectory(prefix="primscript-") as folder:
        sources = [*_RUNNER_SOURCES, Path(folder, "formulas.c")]
        sources[-1].write_text(formulas_source())
        command = [*Chip().compiler(), "-ffp-contract=off", "-c", *sources]
        run_tool(command, "compile the Hexagon runtime", folder=folder)
        objects = [source.with_suffix(".o").name for source in sources]
        run_tool([*lld(), "-static", *objects, "-o", "runner"], "link the Hexagon runtime", folder=folder)
        return Path(folder, "runner").read_bytes()


def link(code: bytes, symbols: Iterable[str], address: int) -> bytes:
    """The memory image of an object that is loaded at `address`. It starts with a table of `symbols`."""
    table = " ".join(f"LONG({symbol})" for symbol in symbols)
    # Data has pages of its own: a store into a page of code makes the emulator translate it again.
    script = f"""SECTIONS {{
      .text {address:#x} : {{ {table} *(.text* .rodata*) }}
      .data ALIGN({PAGE}) : {{ *(.data* .sdata* .bss* .sbss* COMMON) LONG(0) }}
    }}"""
    with tempfile.TemporaryDirectory(prefix="primscript-") as folder:
        for name, content in (("kernel.o", code), ("runner", runner()), ("layout", script.encode())):
            Path(folder, name).write_bytes(content)
        # The first definition wins, so imported C may have an `exp` of its own.
        options = "-static -e 0 -T layout --allow-multiple-definition --oformat=binary -o image"
        run_tool(
            [*lld(), *options.split(), "kernel.o", "--just-symbols=runner"], "link the kernel", folder=folder
        )
        return Path(folder, "image").read_bytes()
