"""Loading a library into this process, once it is known to be whole and to suit the processor."""

import _ctypes
import ctypes
import functools
import os
import struct
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from primscript.backend.export.manifest import Manifest
from primscript.backend.llvm.entry import NativeKernel
from primscript.backend.runtime.module import Module
from primscript.backend.targets.cpu import host
from primscript.ir.core.errors import TargetError, TypeMismatchError

_ELF, _MACH_O, _SHARED = b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\3\0"


class SharedLibrary:
    """Loaded from a copy: the system would give back an earlier library that had the same path."""

    def __init__(self, data: bytes, where: str) -> None:
        with tempfile.NamedTemporaryFile(prefix="primscript-", suffix=".so") as copy:
            copy.write(data)
            copy.flush()
            try:
                self.symbols = ctypes.CDLL(copy.name, os.RTLD_NOW)
            except OSError as error:
                reason = str(error).replace(f"{copy.name}: ", "")
                raise TargetError(f"cannot load {where}: {reason}") from None
        self.prints = b"fflush" in data
        weakref.finalize(self, _ctypes.dlclose, self.symbols._handle).atexit = False
        if hasattr(self.symbols, "omp_set_num_threads"):
            _configure_openmp(ctypes.cast(self.symbols.omp_set_num_threads, ctypes.c_void_p).value)

    def functions(self, manifest: Manifest) -> dict[str, Callable[..., Any]]:
        found = {}
        for name, kernel in manifest.kernels.items():
            if not hasattr(self.symbols, kernel.symbol):
                raise TargetError(f"the library does not export `{kernel.symbol}`")
            address = ctypes.cast(self.symbols[kernel.symbol], ctypes.c_void_p).value or 0
            native = NativeKernel(kernel.signature(), address, manifest.failures, self)
            found[name] = native.function(self.prints)
        return found


@functools.cache
def _configure_openmp(address: int) -> None:
    """After a fork, GCC's OpenMP would wait for ever for threads that the child does not have."""
    set_threads = ctypes.CFUNCTYPE(None, ctypes.c_int)(address)
    if "PRIMSCRIPT_NUM_THREADS" in os.environ:
        set_threads(host().threads)
    os.register_at_fork(after_in_child=lambda: set_threads(1))


class LoadedModule(Module):
    """Its `program` has only the kernels' parameters."""

    def __init__(self, data: bytes, where: str) -> None:
        self.data, self.where, manifest = data, where, Manifest.find(data, where)
        if data.startswith(_ELF) and data[16:18] != _SHARED:
            raise TargetError(f"{where} is an object file, for a linker; export a shared library to load it")
        super().__init__(manifest.program, manifest.target, SharedLibrary(data, where).functions(manifest))

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedModule, (self.data, self.where)


def read_library(path: str | os.PathLike[str]) -> tuple[bytes, str]:
    """Its bytes, and how messages name it."""
    if not isinstance(path, str | os.PathLike):
        raise TypeMismatchError(f"expected the path of a library, but found {type(path).__name__}")
    where = repr(os.fspath(path))
    try:
        if not Path(path).is_file():
            raise TargetError(f"cannot load {where}: there is no such file")
        data = Path(path).read_bytes()
    except OSError as error:
        raise TargetError(f"cannot load {where}: {error.strerror}") from None
    if not data.startswith((_ELF, _MACH_O)):
        raise TargetError(f"{where} is not a library")
    if data.startswith(_ELF) and len(data) < _stated_size(data):
        raise TargetError(f"{where} is truncated: it ends after {len(data)} bytes")
    return data, where


def _stated_size(data: bytes) -> int:
    """Where an ELF file's table of sections ends. Linkers put it last, and loaders crash without the rest."""
    layout = struct.Struct("<40xQ10xHH2x" if data[4:5] == b"\2" else "<32xI10xHH2x")
    if len(data) < layout.size:
        return layout.size
    start, size, count = layout.unpack_from(data)
    return int(start + size * count)
