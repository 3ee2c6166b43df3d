"""The Metal Shading Language. It has no float64, and no atomics on 64 bits."""

from typing import ClassVar

from primscript.backend.source.code import Code, apply
from primscript.backend.source.gpu import GpuEmitter
from primscript.backend.source.names import identifiers
from primscript.backend.source.opencl import INTEGERS, OpenClEmitter
from primscript.backend.source.scalars import without
from primscript.ir.core import Buffer, E
from primscript.ir.core.dtype import DType

_NUMBERS = {**INTEGERS, "bfloat16": "ushort", "float16": "half", "float32": "float"}
_BUFFER_SLOTS = 31
_BLOCK_INDEX = "uint3 blockIdx [[threadgroup_position_in_grid]]"
_INDICES = _BLOCK_INDEX, "uint3 threadIdx [[thread_position_in_threadgroup]]"
_WORDS = """blockIdx threadIdx as_type popcount clz simd_shuffle_xor threadgroup_barrier mem_flags atomic_int
    atomic_uint memory_order_relaxed ray_data object_data threadgroup_imageblock"""


class MetalEmitter(GpuEmitter):
    target = "metal"
    preamble = "#include <metal_stdlib>\nusing namespace metal;"
    types: ClassVar = {**_NUMBERS, "bool": "bool"}
    functions = without(OpenClEmitter.functions, "erf", "expm1", "log1p", "hypot", "nextafter")
    float32_suffix = ""
    literal_suffixes = OpenClEmitter.literal_suffixes
    reserved = frozenset(identifiers(_WORDS))
    spaces: ClassVar = {"global": "device ", "shared": "threadgroup ", "private": "thread "}
    vector_types: ClassVar = {name: kind for name, kind in _NUMBERS.items() if not name.endswith("64")}
    printf_integer = None
    vector_literal = "{kind}({lanes})"
    barriers: ClassVar = {
        "shared": "threadgroup_barrier(mem_flags::mem_threadgroup);",
        "global": "threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);",
    }
    shuffle_xor = "simd_shuffle_xor({}, {})"
    atomic_bits = 32

    def pun(self, value: Code, dtype: DType) -> Code:
        exact = value if value.dtype.bits >= 32 else self.convert(value, value.dtype)
        return apply(f"as_type<{self.type_name(dtype)}>", [exact], dtype)

    def open_kernel(self, symbol: str, params: list[str], block: tuple[int, ...] | None) -> str:
        return f"kernel void {symbol}(" + ",".join(f"\n    {param}" for param in (*params, *_INDICES)) + ")"

    def declare_param(self, param: E.Var | Buffer, name: str, position: int, noalias: bool) -> str:
        if position >= _BUFFER_SLOTS:
            raise self.refuse(f"kernels of more than {_BUFFER_SLOTS} buffers and scalars")
        if isinstance(param, Buffer):
            return f"{self.pointer_type(param)} {name} [[buffer({position})]]"
        return f"constant {self.type_name(param.dtype)}& {name} [[buffer({position})]]"

    def is_dynamic(self, buffer: Buffer) -> bool:
        return True

    def declare_shared(self, buffer: Buffer, name: str, params: list[str]) -> None:
        position = sum(param.startswith("threadgroup ") for param in params)
        params.append(f"{self.pointer_type(buffer)} {name} [[threadgroup({position})]]")

    def native_atomic(self, op: str, buffer: Buffer, index: Code | None, value: Code) -> Code:
        pointer = self.pointer_as(f"atomic_{self.type_name(value.dtype)}", buffer, index)
        return apply(f"atomic_fetch_{op}_explicit", [pointer, value, "memory_order_relaxed"], value.dtype)

    def try_swap(self, buffer: Buffer, index: Code | None, seen: Code, new: Code) -> None:
        args = [self.pointer_as("atomic_uint", buffer, index), f"&{seen}", new, *["memory_order_relaxed"] * 2]
        self.line(f"if ({apply('atomic_compare_exchange_weak_explicit', args, seen.dtype)}) break;")
