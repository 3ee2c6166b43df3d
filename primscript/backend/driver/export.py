"""Writing a module as a shared library, an object or C source with a header beside it, and loading it."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from primscript.backend.driver.request import Request
from primscript.backend.export.header import FIRST_WORDS, header
from primscript.backend.export.load import read_library
from primscript.backend.export.manifest import LOADED, Manifest, Output
from primscript.backend.runtime.module import Module
from primscript.backend.source.names import sanitize
from primscript.backend.system.lock import COMPILING
from primscript.backend.targets import Record, record_of
from primscript.ir.core import E, IRModule, PrimFunc, S
from primscript.ir.core.errors import ProgramError, TargetError, TypeMismatchError
from primscript.ir.core.target import Target

_FEW_POINTS = 4096  # iterations, below which a schedule gains too little to speak of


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
    path, request = Path(file_name), Request(program, target, checked)
    _check_exports(program, request.record, path)
    _check_header(path.with_suffix(".h"))
    if prefix is not None and sanitize(prefix) != prefix:
        raise ProgramError(f"{prefix!r} cannot begin a C name; try {sanitize(prefix)!r}")
    prefix = prefix or sanitize(path.stem.removeprefix("lib") or path.stem)
    output = Output(prefix, path.suffix, cc, options)
    with COMPILING:
        data, manifest = request.record.part("builder").export(request, output)
    _warn_if_unscheduled(request)
    _replace(path, data)
    _replace(path.with_suffix(".h"), header(manifest, prefix).encode())


def _warn_if_unscheduled(request: Request) -> None:
    """A direct call schedules a kernel, and an export does not, which users do not expect."""
    from primscript.backend.autoschedule.plan import plan

    def is_scheduled(func: PrimFunc) -> bool:
        return any(loop.kind != S.ForKind.SERIAL for loop in S.find_statements(func.body, S.For))

    def is_large(stmt: S.Stmt, points: int = 1) -> bool:
        points *= (E.int_value(stmt.extent) or _FEW_POINTS) if isinstance(stmt, S.For) else 1
        return points >= _FEW_POINTS or any(is_large(body, points) for body in S.bodies(stmt))

    plain = [f for f in request.program.kernels().values() if not is_scheduled(f) and is_large(f.body)]
    if names := [f"`{func.name}`" for func in plain if is_scheduled(plan(func, request.target))]:
        warnings.warn(
            f"the loops of {', '.join(names)} are exported unscheduled, on one thread, and may be many times "
            "slower than a direct call; compile `primscript.autoschedule(program)`, or pass --autoschedule",
            stacklevel=4,
        )


def _check_exports(program: IRModule, record: Record, path: Path) -> None:
    kind = record.kind
    if not record.exports:
        raise TargetError(f"only llvm, c and hexagon export libraries; for {kind}, use `inspect_source`")
    if graphs := [name for name in program if name not in program.kernels()]:
        problem = f"only kernels can be exported, and `{graphs[0]}` is a graph function"
        raise TargetError(f"{problem}; pickle the module")
    if LOADED in program.attrs:
        raise TargetError("this module was loaded from a library; copy that file instead")
    if not program.functions:
        raise TargetError("the module has no kernel to export")
    if path.suffix not in record.exports:
        choices = ", ".join(record.exports)
        raise TargetError(f"cannot export {str(path)!r}: for {kind}, the name ends in one of {choices}")


def _check_header(path: Path) -> None:
    """The user did not name this file, so one of their own must not be lost to it."""
    try:
        ours = path.read_bytes().startswith(FIRST_WORDS.encode())
    except (OSError, ValueError):
        return
    if not ours:
        raise TargetError(f"the header would replace {str(path)!r}, which primscript did not write; move it")


def _replace(path: Path, data: bytes) -> None:
    """A new file takes the old one's place, since a running program may have the old one mapped."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".primscript-") as folder:
            Path(folder, "new").write_bytes(data)
            os.replace(Path(folder, "new"), path)
    except (OSError, ValueError) as error:
        raise TargetError(f"cannot write {str(path)!r}: {getattr(error, 'strerror', error)}") from None


def load_module(path: str | os.PathLike[str]) -> Module:
    """Load what `export_library` wrote."""
    data, where = read_library(path)
    manifest = Manifest.find(data, where)
    loaded: Module = record_of(manifest.target.kind).part("builder").load_exported(data, manifest, where)
    return loaded
