"""What each target is, as one record. No other code asks for a target's kind."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from primscript.backend.targets import gpu, hexagon
from primscript.backend.targets.cpu import Machine, host, machine_for
from primscript.backend.targets.gpu import Limits
from primscript.backend.targets.instructions import VRMPY, Instruction, cpu_instructions
from primscript.ir.core.dtype import INT32, INT64, DType
from primscript.ir.core.errors import TargetError, suggest
from primscript.ir.core.target import Target
from primscript.ir.core.vectors import VectorUnit


@dataclass(frozen=True)
class Record:
    """A part is an object, or a name under `primscript.backend` that is imported when it is needed."""

    kind: str
    device: str  # the kind of device that runs its code
    dlpack: int  # DLPack's number for that
    builder: Any  # the part that emits and loads
    rules: Any  # the part that schedules
    passes: frozenset[str]  # the optional ones of `lower.pipeline` that it takes
    emitter: Any = None  # of source text
    source_format: str = ""
    listings: Any = None  # the part that gives a source's other formats, such as PTX
    open_device: Any = None  # takes the device's kind and index; with none, the target only emits source
    open_simulator: Any = None  # takes its place under PRIMSCRIPT_SIMULATE
    vectors: VectorUnit = VectorUnit()  # noqa: RUF009
    index_dtype: DType = INT64
    instructions: tuple[Instruction, ...] = ()
    exports: tuple[str, ...] = ()  # the suffixes of the libraries that it writes
    machine: Machine | None = None  # a CPU's caches, registers and threads
    limits: Limits | None = None  # a GPU's
    configure: Callable[[Record, Target], Record] | None = None  # applies a target's options

    @property
    def is_gpu(self) -> bool:
        return self.limits is not None

    @property
    def cpu(self) -> Machine:
        return self.machine or host()

    def part(self, field: str) -> Any:
        value = getattr(self, field)
        return pkgutil.resolve_name(f"primscript.backend.{value}") if isinstance(value, str) else value


def _for_llvm(record: Record, target: Target) -> Record:
    machine = machine_for(target)
    # Two registers at a time keep more loads under way.
    vectors = replace(record.vectors, bits=2 * machine.vector_bits)
    return replace(record, machine=machine, vectors=vectors, instructions=cpu_instructions(machine))


def _for_c(record: Record, target: Target) -> Record:
    if "mtriple" in target.attrs:
        hint = "export its source, and compile that for any machine"
        raise TargetError(f"the c target takes no -mtriple: {hint}")
    return replace(record, vectors=VectorUnit(host().vector_bits))


def _for_hexagon(record: Record, target: Target) -> Record:
    _, qfloat = hexagon.hexagon_options(target)
    return replace(record, vectors=replace(record.vectors, floats=qfloat))


def _for_gpu(record: Record, target: Target) -> Record:
    assert record.limits is not None
    return replace(record, limits=gpu.with_options(record.limits, target))


_CPU_PASSES = frozenset({"split_guards", "vectorize", "expand_math", "expand_casts"})
_GPU_PASSES = frozenset({"split_guards_in_threads", "vectorize", "expand_casts"})
# An OpenCL driver may run kernels in this process, unprotected, so indices are checked at run time.
_OPENCL_PASSES = _GPU_PASSES | {"guard_indices"}
_WGPU = {
    "passes": frozenset({"fold_grid", "small_buffers", "expand_casts"}),
    "open_device": "devices.webgpu:open_device",
}
_SIMULATOR = "devices.simulator:open_device"
_NVIDIA = {"open_simulator": _SIMULATOR, "listings": "devices.nvrtc:listings"}


def gpu_record(kind: str, dlpack: int, emitter: Any, form: str, limits: Limits, **more: Any) -> Record:
    usual = Record(
        kind,
        device=kind,
        dlpack=dlpack,
        builder="driver.gpu",
        rules="autoschedule.gpu:schedule_gpu",
        passes=_GPU_PASSES,
        emitter=emitter,
        source_format=form,
        open_device=f"devices.{kind}:open_device",
        vectors=VectorUnit(128, most_lanes=8, widths=(2, 4, 8)),
        limits=limits,
        configure=_for_gpu,
    )
    return replace(usual, **more)


_LLVM = Record(
    "llvm",
    device="cpu",
    dlpack=1,
    builder="driver.native",
    rules="autoschedule.cpu:schedule_cpu",
    passes=_CPU_PASSES - {"expand_casts"} | {"use_dot_products", "prefetch_loads", "stream_stores"},
    vectors=VectorUnit(most_lanes=128, masks=True, chains=True),
    exports=(".so", ".dylib", ".o"),
    configure=_for_llvm,
)
_C = replace(
    _LLVM, kind="c", builder="driver.c", passes=_CPU_PASSES, exports=(*_LLVM.exports, ".c"), configure=_for_c
)
_HEXAGON = Record(
    "hexagon",
    device="hexagon",
    dlpack=16,
    builder="driver.hexagon",
    rules="autoschedule.hexagon:schedule_hexagon",
    passes=_CPU_PASSES | {"keep_serial"},
    open_device="devices.hexagon.session:open_device",
    vectors=VectorUnit(8 * hexagon.HVX_BYTES, 128, widths=(4, 32, 64, 128)),  # LLVM is slow on other widths
    index_dtype=INT32,
    instructions=VRMPY,
    exports=(".o", ".c"),
    configure=_for_hexagon,
)
TARGETS = {
    record.kind: record
    for record in (
        _LLVM,
        _C,
        gpu_record("cuda", 2, "source.cuda:CudaEmitter", "cuda", gpu.CUDA, **_NVIDIA),
        gpu_record("opencl", 4, "source.opencl:OpenClEmitter", "cl", gpu.OPENCL, passes=_OPENCL_PASSES),
        gpu_record("vulkan", 7, "source.wgsl:VulkanEmitter", "wgsl", gpu.WGSL, **_WGPU),
        gpu_record("webgpu", 15, "source.wgsl:WebGpuEmitter", "wgsl", gpu.WGSL, **_WGPU),
        gpu_record("metal", 8, "source.metal:MetalEmitter", "metal", gpu.METAL, open_simulator=_SIMULATOR),
        gpu_record("rocm", 10, "source.hip:HipEmitter", "hip", gpu.ROCM, open_device=None),
        _HEXAGON,
    )
}


def record_of(kind: str) -> Record:
    if kind not in TARGETS:
        hint = suggest(kind, TARGETS) or f"; the targets are {', '.join(TARGETS)}"
        raise TargetError(f"unknown target {kind!r}{hint}")
    return TARGETS[kind]


def describe(target: Target) -> Record:
    """The target's record, with its options applied."""
    record = record_of(target.kind)
    return record.configure(record, target) if record.configure else record


def devices() -> dict[str, Record]:
    """Each kind of device, with the first target that runs on it."""
    found: dict[str, Record] = {}
    for record in TARGETS.values():
        found.setdefault(record.device, record)
    return found
