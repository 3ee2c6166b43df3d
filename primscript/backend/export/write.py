"""Writing a built module as a shared library, an object or C source, with a header beside it."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from primscript.backend.devices import c, hexagon
from primscript.backend.export.header import FIRST_WORDS, header
from primscript.backend.export.link import compile_c, link_shared
from primscript.backend.export.manifest import ABI_VERSION, LOADED, Manifest, public_kernels
from primscript.backend.llvm import build, jit
from primscript.backend.llvm.machine import NATIVE, machine_for
from primscript.backend.llvm.pool import pool_text
from primscript.backend.lock import COMPILING
from primscript.backend.source.code import string_literal
from primscript.backend.source.names import sanitize
from primscript.ir.core.errors import ProgramError, TargetError, TypeMismatchError
from primscript.ir.core.expr import Call
from primscript.ir.core.module import IRModule
from primscript.ir.core.node import find
from primscript.ir.core.target import Target

_SUFFIXES = {"llvm": (".so", ".dylib", ".o"), "c": (".so", ".dylib", ".o", ".c"), "hexagon": (".o", ".c")}


def export_program(
    program: IRModule,
    target: Target,
    file_name: str | os.PathLike[str],
    checked: bool = True,
    prefix: str | None = None,
    cc: str | None = None,
    options: Sequence[str] = (),
) -> None:
    """The suffix of `file_name` says what to write. C names begin with `prefix`, or the file's name."""
    if not isinstance(file_name, str | os.PathLike):
        raise TypeMismatchError(f"expected the path of a library, but found {type(file_name).__name__}")
    if isinstance(options, str):
        raise TypeMismatchError(f"`options` is a list of the compiler's arguments, such as {options.split()}")
    path = Path(file_name)
    _check_exports(program, target, path)
    _check_header(path.with_suffix(".h"))
    if prefix is not None and sanitize(prefix) != prefix:
        raise ProgramError(f"{prefix!r} cannot begin a C name; try {sanitize(prefix)!r}")
    prefix = prefix or sanitize(path.stem.removeprefix("lib") or path.stem)
    with COMPILING:
        if target.kind == "llvm":
            data, manifest = _llvm_object(program, target, checked, prefix)
            data = data if path.suffix == ".o" else link_shared(data, machine_for(target), cc, options)
        else:
            source, manifest = (c if target.kind == "c" else hexagon).emit(program, target, checked, prefix)
            source += "\n// What `runtime.load_module` reads.\nPS_EXPORT const char "
            source += f"{_manifest_symbol(prefix)}[] = {string_literal(manifest.text())};\n"
            if path.suffix == ".c":
                data = source.encode(errors="replace")
            elif target.kind == "c":
                data = compile_c(source, path.suffix != ".o", cc, options)
            else:
                data = hexagon.Chip.of(target).compile(source)
    _replace(path, data)
    _replace(path.with_suffix(".h"), header(manifest, prefix).encode())


def _check_exports(program: IRModule, target: Target, path: Path) -> None:
    if target.kind not in _SUFFIXES:
        raise TargetError(
            f"only llvm, c and hexagon export libraries; for {target.kind}, use `inspect_source`"
        )
    if graphs := [name for name in program if name not in program.kernels()]:
        raise TargetError(
            f"only kernels can be exported, and `{graphs[0]}` is a graph function; pickle the module"
        )
    if LOADED in program.attrs:
        raise TargetError("this module was loaded from a library; copy that file instead")
    if not program.functions:
        raise TargetError("the module has no kernel to export")
    if path.suffix not in _SUFFIXES[target.kind]:
        choices = ", ".join(_SUFFIXES[target.kind])
        raise TargetError(
            f"cannot export {str(path)!r}: for {target.kind}, the name ends in one of {choices}"
        )


def _check_header(path: Path) -> None:
    """The user did not name this file, so one of their own must not be lost to it."""
    try:
        ours = path.read_bytes().startswith(FIRST_WORDS.encode())
    except (OSError, ValueError):
        return
    if not ours:
        raise TargetError(f"the header would replace {str(path)!r}, which primscript did not write; move it")


def _manifest_symbol(prefix: str) -> str:
    return f"ps{ABI_VERSION}_{prefix}_manifest"


def _llvm_object(program: IRModule, target: Target, checked: bool, prefix: str) -> tuple[bytes, Manifest]:
    """Only the entries and the manifest are visible, so that several objects link into one program."""
    machine, kernels = machine_for(target), public_kernels(program, prefix)
    emitted = build.emit(program, target, checked)[1]
    features = machine.features
    if machine.cpu == NATIVE:  # the system also lists much that no instruction depends on
        features &= frozenset(f"{jit.ask_host()[1]},{machine.attributes}".replace("+", "").split(","))
    manifest = Manifest(target, kernels, emitted.failures, machine.triple, features)
    described = manifest.text().replace("\\", "\\5C").replace('"', "\\22")
    parts = [
        re.sub(r"^define (?!internal|private)", "define internal ", emitted.text, flags=re.MULTILINE),
        f'@{_manifest_symbol(prefix)} = constant [{len(manifest.text()) + 1} x i8] c"{described}\\00"',
    ]
    for name, kernel in kernels.items():
        call = f'%status = call i32 @"{emitted.symbols[name]}"(ptr %slots, ptr %error)'
        parts.append(
            f"define i32 @{kernel.symbol}(ptr %slots, ptr %error) nounwind {{ {call} ret i32 %status }}"
        )
    foreign = emitted.imported or any("llvm" in call.op for call in find(program, Call))
    make = jit.isolated_object_code if foreign else jit.object_code
    return make("\n".join(parts), machine, [*emitted.imported, pool_text(machine.triple)]), manifest


def _replace(path: Path, data: bytes) -> None:
    """A new file takes the old one's place, since a running program may have the old one mapped."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".primscript-") as folder:
            Path(folder, "new").write_bytes(data)
            os.replace(Path(folder, "new"), path)
    except (OSError, ValueError) as error:
        raise TargetError(f"cannot write {str(path)!r}: {getattr(error, 'strerror', error)}") from None
