"""LLVM itself, through llvmlite: text to an optimised object, and an object to loaded code."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm

from primscript.backend.system.lock import critical_section
from primscript.backend.targets.cpu import NATIVE, Machine
from primscript.ir.core.errors import Error, TargetError

# LLVM calls these where the processor has no instruction. Python is not linked to their library.
_HELPERS = ("__extendhfsf2", "__extendhfdf2", "__truncsfhf2", "__truncdfhf2", "__powisf2", "__powidf2")
_loaded: dict[weakref.ref[Library], tuple[Any, Any]] = {}  # LLVM's objects, in the order to close them
_dropped: list[weakref.ref[Library]] = []


class OptLevel(enum.IntEnum):
    SCALAR = 1  # only turns locals into registers, and tidies branches
    LOOPS = 2  # O2, which hoists from loops, but neither vectorises nor unrolls them
    SCHEDULED = 3  # also vectorises what a schedule has left scalar, such as `A[i] = A[i + 1]`
    FULL = 4


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


@functools.lru_cache(maxsize=8)
def _target_machine(machine: Machine) -> Any:
    _initialize()
    cpu, features = machine.cpu, [machine.attributes]
    if cpu == NATIVE:
        cpu, features = llvm.get_host_cpu_name(), [llvm.get_host_cpu_features().flatten(), *features]
    abi = ""
    if machine.arch == "riscv64":  # Linux's baseline, which is more than LLVM's
        cpu = "generic-rv64" if cpu == "generic" else cpu
        features, abi = ["+m,+a,+f,+d,+c", *features], "lp64d"
    create = llvm.Target.from_triple(machine.triple).create_target_machine
    return create(cpu, ",".join(filter(None, features)), opt=2, reloc="pic", codemodel="small", abiname=abi)


@contextlib.contextmanager
def _optimised(
    text: str, machine: Machine, imported: Sequence[str], level: OptLevel | None = None
) -> Iterator[tuple[Any, Any]]:
    """The module and the target machine. A context of its own takes all its memory with it."""
    with contextlib.ExitStack() as stack:
        try:
            target = _target_machine(machine)
            context = stack.enter_context(llvm.create_context())
            # A pass of LLVM's may leave invalid code, on which it would abort. Fewer passes then run.
            for attempt in range(level or _opt_level(text), 0, -1):
                module = stack.enter_context(_parse(text, target, context, "the generated code"))
                _link(module, imported, target, context)
                _optimise(module, target, OptLevel(attempt))
                with contextlib.suppress(RuntimeError):
                    module.verify()
                    break
            else:
                module.verify()
            yield module, target
        except Error:
            raise
        except RuntimeError as error:
            raise TargetError(f"LLVM cannot compile for {machine.triple}: {error}") from None


def _parse(text: str, target: Any, context: Any, what: str) -> Any:
    with contextlib.ExitStack() as on_failure:
        try:
            module = on_failure.enter_context(llvm.parse_assembly(text, context))
            module.verify()
        except (RuntimeError, UnicodeError) as error:
            raise TargetError(f"{what} is not valid LLVM: {str(error)[:2000]}") from None
        on_failure.pop_all()
    module.triple, module.data_layout = target.triple, str(target.target_data)
    return module


def _link(module: Any, imported: Sequence[str], target: Any, context: Any) -> None:
    """Imported functions become internal, so that they are inlined and then dropped."""
    names: list[str] = []
    for text in dict.fromkeys(imported):
        with _parse(text, target, context, "the imported text") as other:
            names += [f.name for f in other.functions if not f.is_declaration]
            module.link_in(other, preserve=True)
    for function in module.functions:
        if function.name in names and not function.is_declaration:
            function.linkage = "internal"


def _opt_level(text: str) -> OptLevel:
    """LLVM's loop passes take time that grows with the square of a function's loops."""
    loops = max(function.count(" = phi ") for function in text.split("\ndefine "))
    if loops > 300:
        return OptLevel.SCALAR
    if loops > 100:
        return OptLevel.LOOPS
    return OptLevel.SCHEDULED if re.search(r"<\d+ x ", text) else OptLevel.FULL


def _optimise(module: Any, target: Any, level: OptLevel) -> None:
    with llvm.create_pipeline_tuning_options(2 if level >= OptLevel.LOOPS else 0) as options:
        options.loop_vectorization = level >= OptLevel.SCHEDULED
        options.loop_unrolling = options.loop_interleaving = level == OptLevel.FULL
        with llvm.create_pass_builder(target, options) as builder:
            passes = builder.getModulePassManager()  # a used one aborts if it is run again
            if level == OptLevel.SCALAR:
                passes.add_sroa_pass()
                passes.add_simplify_cfg_pass()  # and not NewGVN, which aborts on long functions
            passes.run(module, builder)
            llvm.NewPassManager._dispose(passes)  # its `close` frees nothing
            passes.detach()


@critical_section
def object_code(
    text: str, machine: Machine, imported: Sequence[str] = (), level: OptLevel | None = None
) -> bytes:
    """A position-independent object file."""
    with _optimised(text, machine, imported, level) as (module, target):
        return bytes(target.emit_object(module))


@critical_section
def listing(text: str, machine: Machine, imported: Sequence[str], assembly: bool) -> str:
    """The optimised code, as assembly or as LLVM."""
    with _optimised(text, machine, imported) as (module, target):
        return str(target.emit_assembly(module) if assembly else module)


def isolated_object_code(text: str, machine: Machine, imported: Sequence[str]) -> bytes:
    """`object_code` in another process: LLVM aborts on an instruction that the processor lacks."""
    from primscript.backend.system.isolation import Child, CrashError

    with contextlib.closing(Child()) as child:
        try:
            return child.call(object_code, text, machine, imported)
        except CrashError as error:
            message = f"LLVM cannot compile the kernel's intrinsics or imported code: {error}"
            raise TargetError(message) from None


@functools.cache
def _helpers() -> dict[str, int]:
    try:
        library = ctypes.CDLL("libgcc_s.so.1")
    except OSError:
        return {}
    found = (name for name in _HELPERS if hasattr(library, name))
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in found}


def _unlinked(externs: Iterable[str]) -> str:
    process = ctypes.CDLL(None)
    missing = ", ".join(f"`{name}`" for name in sorted(externs) if not hasattr(process, name))
    return missing and (
        f"the kernel calls {missing}, which nothing defines; give the code in `pragma_import_llvm`, "
        "or first load its library with ctypes.CDLL(path, ctypes.RTLD_GLOBAL)"
    )


class Library:
    """Loaded code. It has a JIT of its own, since one that is shared keeps some of each library."""

    @critical_section
    def __init__(
        self,
        code: bytes,
        exports: list[str],
        imports: Mapping[str, int] | None = None,
        externs: Iterable[str] = (),
    ) -> None:
        """`externs` are the user's external functions, to be named if one is missing."""
        with contextlib.ExitStack() as on_failure:
            _initialize()
            while _dropped:
                for part in _loaded.pop(_dropped.pop()):
                    part.close()
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name, address in {**_helpers(), **(imports or {})}.items():
                builder.import_symbol(name, address)
            for name in exports:
                builder.export_symbol(name)
            engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
            on_failure.enter_context(engine)
            try:
                tracker = builder.link(engine, "kernels")
            except RuntimeError as error:
                raise TargetError(_unlinked(externs) or f"cannot link the kernel: {error}") from None
            on_failure.pop_all()
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        # The collector may run anywhere, and must not wait for the lock: the next load frees it.
        # Nor may it run Python code, as `weakref.finalize` does, in which a Ctrl-C would be lost.
        _loaded[weakref.ref(self, _dropped.append)] = tracker, engine
