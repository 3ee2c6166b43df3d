"""The `llvm` target: object code for this process, or for a library."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import llvmlite

from primscript.backend.driver.request import Request
from primscript.backend.llvm import jit
from primscript.backend.llvm.entry import NativeKernel, flush_first, support_addresses
from primscript.backend.llvm.pool import pool_text
from primscript.backend.lower.imported import c_imports_as_llvm
from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.failure import Failure
from primscript.backend.runtime.module import Module, public_names
from primscript.backend.system.lock import COMPILING
from primscript.backend.targets.cpu import NATIVE, ask_host, host
from primscript.ir.core.errors import TargetError
from primscript.ir.core.expr import Call
from primscript.ir.core.module import IRModule
from primscript.ir.core.node import find

if TYPE_CHECKING:
    from primscript.backend.export.manifest import Manifest, Output
    from primscript.backend.llvm.codegen import Emitted


@dataclass(frozen=True)
class Compiled:
    """All that running a module needs. This is what the cache holds."""

    code: bytes
    entries: dict[str, tuple[str, Signature]]  # a symbol for each public kernel
    failures: list[Failure]
    externs: set[str]
    prints: bool


class NativeModule(Module):
    def __init__(self, request: Request, compiled: Compiled) -> None:
        self.request, self.compiled, self.machine = request, compiled, request.record.cpu
        self.kernels: dict[str, NativeKernel] = {}
        super().__init__(request.program, request.target, self._load(), request.checked)

    def _load(self) -> dict[str, Callable[..., Any]]:
        compiled = self.compiled
        if reason := self.machine.why_not_here():
            return dict.fromkeys(compiled.entries, functools.partial(_cannot_run, reason))
        if not compiled.entries:
            return {}
        symbols = [symbol for symbol, _ in compiled.entries.values()]
        library = jit.Library(compiled.code, symbols, support_addresses(), compiled.externs)
        for name, (symbol, signature) in compiled.entries.items():
            self.kernels[name] = NativeKernel(
                signature, library.addresses[symbol], compiled.failures, library
            )
        functions = {name: kernel.function() for name, kernel in self.kernels.items()}
        if compiled.prints:
            return {name: functools.partial(flush_first, call) for name, call in functions.items()}
        return functions

    def sources(self) -> Mapping[str, Callable[[], str]]:
        """They are made again on request, which keeps modules and the cache small."""

        def through(spell: Callable[..., str] | None) -> str:
            lowered, emitted = _as_llvm(self.request)
            return spell(emitted.text, self.machine, emitted.imported) if spell else lowered.script()

        spellings = {"ll": jit.optimised_text, "asm": jit.assembly, "s": jit.assembly, "tir": None}
        return {name: functools.partial(through, spell) for name, spell in spellings.items()}


load = NativeModule


def tools() -> list[str]:
    return [llvmlite.__version__]


def emit(request: Request) -> Compiled:
    from primscript.ir.analysis.writes import written_params

    module, (lowered, emitted) = request.program, _as_llvm(request)
    entries = {}
    for name in public_names(module):
        written = written_params(module[name], module)
        entries[name] = emitted.symbols[name], Signature(lowered[name], written=written)
    code = _object_code(request, emitted.text, emitted.imported)
    prints = any(call.op == "print" for call in find(module, Call))
    return Compiled(code, entries, emitted.failures, _externs(emitted), prints)


def _as_llvm(request: Request) -> tuple[IRModule, Emitted]:
    """The lowered module and its LLVM text."""
    with COMPILING:
        from primscript.backend.llvm.codegen import emit_module  # which a warm start does not need

        lowered, machine = request.lowered(), request.record.cpu
        return lowered, emit_module(lowered.map_kernels(lambda f: c_imports_as_llvm(f, machine)), machine)


def _object_code(request: Request, text: str, imported: list[str], *own: str) -> bytes:
    foreign = imported or any("llvm" in call.op for call in find(request.program, Call))
    make = jit.isolated_object_code if foreign else jit.object_code
    return make(text, request.record.cpu, [*imported, *own])


def _externs(emitted: Emitted) -> set[str]:
    """The functions that must come from the process."""
    heads = re.findall(
        r'^\s*(declare|define) [^@\n]*@"?(?!llvm\.)([^"(]+)', "\n".join(emitted.imported), re.M
    )
    return (emitted.externs | {name for _, name in heads}) - {name for how, name in heads if how == "define"}


def _cannot_run(reason: str, *args: Any) -> NoReturn:
    raise TargetError(f"this kernel cannot run here: {reason}")


def export(request: Request, output: Output) -> tuple[bytes, Manifest]:
    """Only the entries and the manifest are visible, so that several objects link into one program."""
    from primscript.backend.export.link import link_shared
    from primscript.backend.export.manifest import Manifest, public_kernels

    machine, kernels = request.record.cpu, public_kernels(request.program, output.prefix)
    emitted = _as_llvm(request)[1]
    features = machine.features
    if machine.cpu == NATIVE:  # the system also lists much that no instruction depends on
        features &= frozenset(f"{ask_host()[1]},{machine.attributes}".replace("+", "").split(","))
    manifest = Manifest(request.target, kernels, emitted.failures, machine.triple, features)
    described = manifest.text().replace("\\", "\\5C").replace('"', "\\22")
    parts = [
        re.sub(r"^define (?!internal|private)", "define internal ", emitted.text, flags=re.MULTILINE),
        f'@{output.manifest_symbol} = constant [{len(manifest.text()) + 1} x i8] c"{described}\\00"',
    ]
    for name, kernel in kernels.items():
        call = f'%status = call i32 @"{emitted.symbols[name]}"(ptr %slots, ptr %error)'
        parts.append(
            f"define i32 @{kernel.symbol}(ptr %slots, ptr %error) nounwind {{ {call} ret i32 %status }}"
        )
    code = _object_code(request, "\n".join(parts), emitted.imported, pool_text(machine.triple))
    return code if output.suffix == ".o" else link_shared(code, machine, output.cc, output.options), manifest


def load_exported(data: bytes, manifest: Manifest, where: str) -> Module:
    from primscript.backend.export.load import LoadedModule

    if reason := dataclasses.replace(
        host(), triple=manifest.triple, features=manifest.features
    ).why_not_here():
        raise TargetError(f"cannot load {where}: {reason}")
    return LoadedModule(data, where)
