"""The `hexagon` target: C for Qualcomm's DSP, compiled by clang and run in a simulator."""

from primscript.backend.devices.hexagon.module import Code, HexagonModule
from primscript.backend.devices.hexagon.tools import compile_c
from primscript.backend.driver.c import c_source
from primscript.backend.driver.request import Request
from primscript.backend.export.manifest import Manifest, Output
from primscript.backend.system.toolchain import clang, stamp


def _source(request: Request, output: Output | None = None) -> tuple[str, Manifest]:
    from primscript.backend.source.hexagon import HexagonEmitter  # which a warm start does not need

    return c_source(request, HexagonEmitter(request.record.vectors.floats), "hexagon", output)


def tools() -> list[str]:
    return stamp(clang())


def emit(request: Request) -> Code:
    source, manifest = _source(request)
    code = Code(compile_c(source, request.target), manifest, source)
    _ = code.size  # an unresolved symbol is reported now, and not at the first call
    return code


def load(request: Request, code: Code) -> HexagonModule:
    return HexagonModule(request.program, code, request.checked)


def export(request: Request, output: Output) -> tuple[bytes, Manifest]:
    source, manifest = _source(request, output)
    if output.suffix == ".c":
        return source.encode(errors="replace"), manifest
    return compile_c(source, request.target, "-c -fPIC"), manifest  # a DSP loads shared objects


def load_exported(data: bytes, manifest: Manifest, where: str) -> HexagonModule:
    return HexagonModule(manifest.program, Code(data, manifest), True)
