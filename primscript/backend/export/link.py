"""Making shared libraries and objects with the system's tools."""

from __future__ import annotations

import functools
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from primscript.backend.system.toolchain import c_compiler, lld, run_tool
from primscript.backend.targets.cpu import Machine, host
from primscript.ir.core.errors import TargetError

# Threads go on running the library's code, so it must never be unloaded.
_RESIDENT = ["-Wl,-z,nodelete"] if sys.platform == "linux" else []
_C_FLAGS = """-std=c11 -O2 -fPIC -fvisibility=hidden -fno-strict-aliasing -fno-math-errno -ffp-contract=fast
    -Werror=implicit-function-declaration -Werror=int-conversion"""


def _output_of(command: Sequence[str], task: str, name: str, content: bytes, last: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="primscript-") as folder:
        given, made = Path(folder, name), Path(folder, "output")
        given.write_bytes(content)
        run_tool([*command, given, "-o", made, *last], task)
        return made.read_bytes()


def compile_c(source: str, shared: bool, cc: str | None = None, options: Sequence[str] = ()) -> bytes:
    """A shared library or an object. With a compiler that lacks OpenMP, parallel loops are serial."""
    compiler = [cc] if cc else c_compiler()
    threads = ["-fopenmp", *_RESIDENT * shared] if "#pragma omp" in source and _has_openmp(*compiler) else []
    command = [*compiler, *_C_FLAGS.split(), *threads, "-shared" if shared else "-c"]
    content = source.encode(errors="replace")
    return _output_of(command, "compile the kernel", "kernel.c", content, [*options, *["-lm"] * shared])


@functools.cache
def _has_openmp(*compiler: str) -> bool:
    probe = b"void f(int* a) {\n#pragma omp parallel\n*a = 0; }"
    try:
        _output_of([*compiler, "-fopenmp", "-fPIC", "-shared"], "try OpenMP", "probe.c", probe, [])
    except TargetError:
        return False
    return True


def link_shared(code: bytes, machine: Machine, cc: str | None = None, options: Sequence[str] = ()) -> bytes:
    """With no compiler for the machine, lld links it, and the program that uses it must bring libm."""
    native = machine.arch == host().arch
    cross = cc or (None if native else shutil.which(f"{machine.arch}-linux-gnu-gcc"))
    if cross or native:
        command = [*([cross] if cross else c_compiler()), "-shared", *_RESIDENT]
        last = [*options, "-lm", "-pthread", *["-Wl,--no-undefined"] * (sys.platform == "linux")]
    else:
        command, last = [*lld(), "-shared", "-z", "nodelete"], list(options)
    return _output_of(command, "link the library", "kernel.o", code, last)
