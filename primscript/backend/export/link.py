"""Making shared libraries and objects with the system's tools."""

import functools
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from primscript.backend.system.toolchain import c_compiler, lld, make_file
from primscript.backend.targets.cpu import Machine, host
from primscript.ir.core.errors import TargetError

# Threads go on running the library's code, so it must never be unloaded.
_RESIDENT = ["-Wl,-z,nodelete"] if sys.platform == "linux" else []
_RESOLVED = ["-Wl,--no-undefined"] if sys.platform == "linux" else []
_C_FLAGS = """-std=c11 -O2 -fPIC -fvisibility=hidden -fno-strict-aliasing -fno-math-errno -ffp-contract=fast
    -Werror=implicit-function-declaration -Werror=int-conversion"""


def compile_c(source: str, shared: bool, cc: str | None = None, options: Sequence[str] = ()) -> bytes:
    """A shared library or an object. With a compiler that lacks OpenMP, parallel loops are serial."""
    compiler = [str(cc)] if cc else c_compiler()
    threads = ["-fopenmp", *_RESIDENT * shared] if "#pragma omp" in source and _has_openmp(*compiler) else []
    command: list[object] = [*compiler, *_C_FLAGS.split(), *threads, "-shared" if shared else "-c"]
    command += [Path("kernel.c"), *map(str, options), *["-lm"] * shared]
    return make_file(command, "compile the kernel", {"kernel.c": source.encode(errors="replace")})


@functools.cache
def _has_openmp(*compiler: str) -> bool:
    probe = "void f(int* a) {\n#pragma omp parallel\n*a = 0; }"
    try:
        make_file([*compiler, "-fopenmp", "-fPIC", "-shared", "-x", "c", "-"], "try OpenMP", {}, probe)
    except TargetError:
        return False
    return True


def link_shared(code: bytes, machine: Machine, cc: str | None = None, options: Sequence[str] = ()) -> bytes:
    """With no compiler for the machine, lld links it, and the program that uses it must bring libm."""
    native = machine.arch == host().arch
    cross = cc or (None if native else shutil.which(f"{machine.arch}-linux-gnu-gcc"))
    inputs = [Path("kernel.o"), *map(str, options)]
    if cross or native:
        linker = [str(cross)] if cross else c_compiler()
        command = [*linker, "-shared", *_RESIDENT, *inputs, "-lm", "-pthread", *_RESOLVED]
    else:
        command = [*lld(), "-shared", "-z", "nodelete", *inputs]
    return make_file(command, "link the library", {"kernel.o": code})
