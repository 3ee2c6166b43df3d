"""The `c` target: C source, which the system's compiler builds and this process loads."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping

from primscript.backend.export.header import header
from primscript.backend.export.link import compile_c
from primscript.backend.export.load import SharedLibrary
from primscript.backend.export.manifest import Manifest, public_kernels
from primscript.backend.llvm.entry import support_addresses
from primscript.backend.llvm.machine import host
from primscript.backend.lower import lower_module
from primscript.backend.runtime.module import Module
from primscript.backend.source.c import CEmitter
from primscript.backend.source.c_polling import PollingEmitter
from primscript.ir.core.errors import TargetError
from primscript.ir.core.module import IRModule
from primscript.ir.core.target import Target


def emit(
    module: IRModule, target: Target, checked: bool, prefix: str = "kernel", polls: bool = False
) -> tuple[str, Manifest]:
    """The source of a module whose exported names begin with `prefix`. `polls` is for this process."""
    if "mtriple" in target.attrs:
        raise TargetError(
            "the c target takes no -mtriple: export its source, and compile that for any machine"
        )
    lowered, kernels = lower_module(module, target, checked), public_kernels(module, prefix)
    emitter = PollingEmitter(lowered) if polls else CEmitter()
    symbols = {name: kernel.symbol for name, kernel in kernels.items()}
    source = emitter.module(module, lowered, symbols)
    return source, Manifest(target, kernels, emitter.failures, host().triple)


class CModule(Module):
    def __init__(self, program: IRModule, target: Target, checked: bool) -> None:
        source, self.manifest = emit(program, target, checked, polls=True)
        native = ["-march=native"] if host().arch == "x86_64" else []
        library = SharedLibrary(compile_c(source, True, options=native), "the kernel")
        ctypes.c_void_p.in_dll(library.symbols, "ps_poll").value = support_addresses()["ps_poll"]
        super().__init__(program, target, library.functions(self.manifest), checked)

    def sources(self) -> Mapping[str, Callable[[], str]]:
        """The C is as it would be exported, with no polls."""
        return {
            "c": lambda: emit(self.program, self.target, self.checked)[0],
            "h": lambda: header(self.manifest, "kernel"),
        }


def build(module: IRModule, target: Target, checked: bool) -> CModule:
    return CModule(module, target, checked)
