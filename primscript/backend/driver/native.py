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
from primscript.backend.llvm.entry import NativeKernel, support_addresses
from primscript.backend.llvm.pool import pool_text
from primscript.backend.lower.imported import c_imports_as_llvm
from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.failure import Failure
from primscript.backend.runtime.module import Module, public_names
from primscript.backend.targets.cpu import NATIVE, ask_host, host
from primscript.ir.core import E, find
from primscript.ir.core.errors import TargetError

if TYPE_CHECKING:
    from primscript.backend.export.manifest import Manifest, Output
    from primscript.backend.llvm.codegen.writer import ModuleWriter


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
            address = library.addresses[symbol]
            self.kernels[name] = NativeKernel(signature, address, compiled.failures, library)
        return {name: kernel.function(compiled.prints) for name, kernel in self.kernels.items()}

    def sources(self) -> Mapping[str, Callable[[], str]]:
        """They are made again on request, which keeps modules and the cache small."""

        def listing(assembly: bool = True) -> str:
            emitted = _as_llvm(self.request)
            return jit.listing(emitted.text, self.machine, emitted.imported, assembly)

        lowered = self.request.lowered
        return {"ll": lambda: listing(False), "asm": listing, "s": listing, "tir": lambda: lowered().script()}


load = NativeModule


def tools() -> list[str]:
    return [llvmlite.__version__]


def emit(request: Request) -> Compiled:
    from primscript.ir.analysis.writes import written_params

    module, emitted = request.program, _as_llvm(request)
    entries = {}
    for name in public_names(module):
        written = written_params(module[name], module)
        entries[name] = emitted.symbols[name], Signature(emitted.lowered[name], written=written)
    code = _object_code(request, emitted.text, emitted.imported)
    prints = any(call.op == "print" for call in find(module, E.Call))
    return Compiled(code, entries, emitted.failures, _externs(emitted), prints)


def _as_llvm(request: Request) -> ModuleWriter:
    from primscript.backend.llvm.codegen import emit_module  # which a warm start does not need

    machine = request.record.cpu
    return emit_module(request.lowered().map_kernels(lambda f: c_imports_as_llvm(f, machine)), machine)


def _object_code(request: Request, text: str, imported: list[str], *own: str) -> bytes:
    foreign = imported or any("llvm" in call.op for call in find(request.program, E.Call))
    make = jit.isolated_object_code if foreign else jit.object_code
    return make(text, request.record.cpu, [*imported, *own])


def _externs(emitted: ModuleWriter) -> set[str]:
    """The functions that must come from the process."""
    imported = "\n".join(emitted.imported)
    heads = re.findall(r'^\s*(declare|define) [^@\n]*@"?(?!llvm\.)([^"(]+)', imported, re.M)
    return (emitted.externs | {name for _, name in heads}) - {name for how, name in heads if how == "define"}


def _cannot_run(reason: str, *args: Any) -> NoReturn:
    raise TargetError(f"this kernel cannot run here: {reason}")


def export(request: Request, output: Output) -> tuple[bytes, Manifest]:
    """Only the entries and the manifest are visible, so that several objects link into one program."""
    from primscript.backend.export.link import link_shared
    from primscript.backend.export.manifest import Manifest, public_kernels
    from primscript.backend.llvm.codegen.writer import c_string

    machine, kernels = request.record.cpu, public_kernels(request.program, output.prefix)
    emitted = _as_llvm(request)
    features = machine.features
    if machine.cpu == NATIVE:  # the system also lists much that no instruction depends on
        features &= frozenset(f"{ask_host()[1]},{machine.attributes}".replace("+", "").split(","))
    manifest = Manifest(request.target, kernels, emitted.failures, machine.triple, features)
    parts = [
        re.sub(r"^define (?!internal|private)", "define internal ", emitted.text, flags=re.MULTILINE),
        f"@{output.manifest_symbol} = constant {c_string(manifest.text())}",
    ]
    for name, kernel in kernels.items():
        call = f'%status = call i32 @"{emitted.symbols[name]}"(ptr %slots, ptr %error)'
        head = f"define i32 @{kernel.symbol}(ptr %slots, ptr %error) nounwind"
        parts.append(f"{head} {{ {call} ret i32 %status }}")
    code = _object_code(request, "\n".join(parts), emitted.imported, pool_text(machine))
    return code if output.suffix == ".o" else link_shared(code, machine, output.cc, output.options), manifest


def load_exported(data: bytes, manifest: Manifest, where: str) -> Module:
    from primscript.backend.export.load import LoadedModule

    machine = dataclasses.replace(host(), triple=manifest.triple, features=manifest.features)
    if reason := machine.why_not_here():
        raise TargetError(f"cannot load {where}: {reason}")
    return LoadedModule(data, where)
