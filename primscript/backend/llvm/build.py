"""From a module to functions that run on this CPU: lower, emit, optimise, cache and load."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from primscript.backend import cache
from primscript.backend.failure import Failure
from primscript.backend.imported import IMPORT_C, c_imports_as_llvm, gather_imports, imported_texts
from primscript.backend.llvm import jit
from primscript.backend.llvm.entry import NativeKernel, support_addresses
from primscript.backend.llvm.machine import machine_for
from primscript.backend.lock import COMPILING
from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.module import Module, public_names
from primscript.ir.core.errors import TargetError
from primscript.ir.core.expr import Call
from primscript.ir.core.module import IRModule
from primscript.ir.core.node import find, replace
from primscript.ir.core.target import Target

if TYPE_CHECKING:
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
    def __init__(self, program: IRModule, target: Target, checked: bool, scheduled: bool) -> None:
        self.scheduled, self.machine = scheduled, machine_for(target)
        key = [cache.program_key(program), str(target), self.machine.identity, str(checked)]
        if scheduled:
            from primscript.backend.tuning.records import lookup

            key += [f"scheduled {lookup(func, target)}" for func in program.kernels().values()]
        make = functools.partial(_compile, program, target, checked, scheduled)
        # C may include headers, which can change while the program does not.
        includes = any(imported_texts(func, IMPORT_C) for func in program.kernels().values())
        self.compiled = make() if includes else cache.cached(key, make)
        self.kernels: dict[str, NativeKernel] = {}
        super().__init__(program, target, self._load(), checked)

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
            lowered, emitted = emit(self.program, self.target, self.checked, self.scheduled)
            return spell(emitted.text, self.machine, emitted.imported) if spell else lowered.script()

        spellings = {"ll": jit.optimised_text, "asm": jit.assembly, "s": jit.assembly, "tir": None}
        return {name: functools.partial(through, spell) for name, spell in spellings.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            (build, (self.program, self.target, self.checked, True))
            if self.scheduled
            else super().__reduce__()
        )


def build(module: IRModule, target: Target, checked: bool = True, scheduled: bool = False) -> NativeModule:
    """With `scheduled`, kernels are first autoscheduled, which a hit in the cache also saves."""
    with COMPILING:
        return NativeModule(module, target, checked, scheduled)


def emit(
    module: IRModule, target: Target, checked: bool, scheduled: bool = False
) -> tuple[IRModule, Emitted]:
    """The lowered module and its LLVM text."""
    with COMPILING:
        # Imported here, so that a warm start loads none of the compiler.
        from primscript.backend.llvm.codegen import emit_module
        from primscript.backend.lower import lower_module

        module = module.map_kernels(gather_imports)
        if scheduled:
            module = import_module("primscript.backend.autoschedule").autoschedule(module, target)
        lowered, machine = lower_module(module, target, checked), machine_for(target)
        return lowered, emit_module(lowered.map_kernels(lambda f: c_imports_as_llvm(f, machine)), machine)


def _compile(module: IRModule, target: Target, checked: bool, scheduled: bool) -> Compiled:
    from primscript.ir.analysis.writes import written_params

    lowered, emitted = emit(module, target, checked, scheduled)
    ops = {call.op for call in find(module, Call)}
    foreign = emitted.imported or ops & {"call_llvm_intrin", "call_llvm_pure_intrin"}
    make = jit.isolated_object_code if foreign else jit.object_code
    kernels = module.kernels()
    entries = {}
    for name in public_names(module):
        # The slots are the lowered kernel's, and the promises to the caller are the written one's.
        head = replace(lowered[name], attrs=kernels[name].attrs)
        entries[name] = emitted.symbols[name], Signature(head, written=written_params(kernels[name], module))
    code = make(emitted.text, machine_for(target), emitted.imported)
    return Compiled(code, entries, emitted.failures, _externs(emitted), "print" in ops)


def _externs(emitted: Emitted) -> set[str]:
    """The functions that must come from the process."""
    heads = re.findall(
        r'^\s*(declare|define) [^@\n]*@"?(?!llvm\.)([^"(]+)', "\n".join(emitted.imported), re.M
    )
    return (emitted.externs | {name for _, name in heads}) - {name for how, name in heads if how == "define"}


def _cannot_run(reason: str, *args: Any) -> NoReturn:
    raise TargetError(f"this kernel cannot run here: {reason}")


def flush_first(call: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """The kernel prints through C, so what Python has buffered must come out before it."""
    if sys.stdout is not None:
        sys.stdout.flush()
    return call(*args, **keywords)
