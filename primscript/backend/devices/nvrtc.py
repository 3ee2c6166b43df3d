"""Compiling CUDA C with NVRTC, which needs no GPU and no driver."""

from collections.abc import Callable
from typing import Any, NamedTuple

from primscript.backend.devices.gpu import binding
from primscript.ir.core.errors import TargetError
from primscript.ir.core.target import Target

_INSTALL = 'run: pip install "primscript[cuda]"'


class Compiled(NamedTuple):
    cubin: bytes  # what is loaded, since the PTX may be newer than the driver
    ptx: str
    log: str


def compile_cuda(source: str, arch: str, *options: str) -> Compiled:
    """Compile for an architecture such as "sm_80"."""
    nvrtc = binding("cuda.bindings.nvrtc", "cuda")

    def call(name: str, *args: Any) -> Any:
        try:
            status, *results = getattr(nvrtc, name)(*args)
        except RuntimeError as error:
            raise TargetError(f"cannot load NVRTC ({error}); {_INSTALL}") from None
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise TargetError(f"{name} failed with {status.name}")
        return results[0] if results else None

    def fetch(what: str) -> bytes:
        output = bytearray(call(f"nvrtcGet{what}Size", program))
        call(f"nvrtcGet{what}", program, output)
        return bytes(output)

    flags = [f"--gpu-architecture={arch}", *options]
    if "#include" in source:
        flags.append(f"--include-path={_headers()}")
    program = call("nvrtcCreateProgram", source.encode(), b"kernels.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise TargetError(f"NVRTC cannot compile for {arch}: {log or status.name}")
        return Compiled(fetch("CUBIN"), fetch("PTX").rstrip(b"\0").decode(), log)
    finally:
        call("nvrtcDestroyProgram", program)


def listings(source: str, target: Target) -> dict[str, Callable[[], str]]:
    return {"ptx": lambda: compile_cuda(source, str(target.attrs.get("arch", "sm_80"))).ptx}


def _headers() -> str:
    folder = binding("cuda.pathfinder", "cuda").find_nvidia_header_directory("cudart")
    if folder is None:
        raise TargetError(f"float16 needs CUDA's headers; {_INSTALL}")
    return str(folder)
