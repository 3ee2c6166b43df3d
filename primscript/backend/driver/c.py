"""The `c` target: C source, which the system's compiler builds and this process loads."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from primscript.backend.driver.request import Request
from primscript.backend.export.link import compile_c
from primscript.backend.export.load import LoadedModule, SharedLibrary
from primscript.backend.export.manifest import Manifest, Output, public_kernels
from primscript.backend.llvm.entry import support_addresses
from primscript.backend.runtime.module import Module
from primscript.backend.system.toolchain import c_compiler, stamp
from primscript.backend.targets.cpu import host

if TYPE_CHECKING:
    from primscript.backend.source.c import CEmitter


def c_source(
    request: Request, emitter: CEmitter, triple: str, output: Output | None = None
) -> tuple[str, Manifest]:
    """The source of a module. For an `output` it ends with its manifest."""
    from primscript.backend.source.code import string_literal

    kernels = public_kernels(request.program, (output or Output()).prefix)
    symbols = {name: kernel.symbol for name, kernel in kernels.items()}
    source = emitter.module(request.program, request.lowered(), symbols)
    manifest = Manifest(request.target, kernels, emitter.failures, triple)
    if output is not None:
        source += "\n// What `runtime.load_module` reads.\nPS_EXPORT const char "
        source += f"{output.manifest_symbol}[] = {string_literal(manifest.text())};\n"
    return source, manifest


def _portable(request: Request, output: Output | None = None) -> tuple[str, Manifest]:
    from primscript.backend.source.c import CEmitter

    return c_source(request, CEmitter(), host().triple, output)


def tools() -> list[str]:
    return stamp(c_compiler())


def emit(request: Request) -> tuple[bytes, Manifest]:
    from primscript.backend.source.c_polling import PollingEmitter

    source, manifest = c_source(request, PollingEmitter(), host().triple)
    return compile_c(source, True, options=["-march=native"] * (host().arch == "x86_64")), manifest


class CModule(Module):
    def __init__(self, request: Request, code: tuple[bytes, Manifest]) -> None:
        library, self.request, self.manifest = SharedLibrary(code[0], "the kernel"), request, code[1]
        ctypes.c_void_p.in_dll(library.symbols, "ps_poll").value = support_addresses()["ps_poll"]
        super().__init__(request.program, request.target, library.functions(self.manifest), request.checked)

    def sources(self) -> Mapping[str, Callable[[], str]]:
        """The C is as it would be exported, with no polls."""
        from primscript.backend.export.header import header

        return {"c": lambda: _portable(self.request)[0], "h": lambda: header(self.manifest, "kernel")}


load = CModule


def export(request: Request, output: Output) -> tuple[bytes, Manifest]:
    source, manifest = _portable(request, output)
    if output.suffix == ".c":
        return source.encode(errors="replace"), manifest
    return compile_c(source, output.suffix != ".o", output.cc, output.options), manifest


def load_exported(data: bytes, manifest: Manifest, where: str) -> Module:
    """C source can be compiled anywhere, so only the system's loader knows what the library needs."""
    return LoadedModule(data, where)
