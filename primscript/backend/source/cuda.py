"""CUDA C, as NVRTC takes it: with no standard headers."""

import itertools
import math
from typing import ClassVar

from primscript.backend.runtime.launch import WIDE_BYTES, Kernel
from primscript.backend.source.code import Code, apply
from primscript.backend.source.gpu import GpuEmitter
from primscript.backend.source.names import identifiers
from primscript.backend.source.scalars import C_FUNCTIONS
from primscript.ir.core import Buffer, E, PrimFunc, S, ops
from primscript.ir.core.dtype import INT32, DType, dtype_of

_SIGNED = {"8": "char", "16": "short", "32": "int", "64": "long long"}
_FLOATS = {"float32": "float", "float64": "double"}
_TYPES = {f"int{bits}": "signed " * (bits == "8") + name for bits, name in _SIGNED.items()}
_TYPES |= {f"uint{bits}": f"unsigned {name}" for bits, name in _SIGNED.items()}
_TYPES |= {"bool": "bool", "bfloat16": "unsigned short", "float16": "__half", **_FLOATS}
_LANES = {f"{sign}int{bits}": sign + _SIGNED[bits] for bits in ("8", "16", "32") for sign in ("", "u")}
_WORDS = "threadIdx blockIdx blockDim gridDim warpSize atomicAdd atomicMin atomicMax atomicCAS printf"
_AS_BITS = {"float16": "__half_as_ushort", "float32": "__float_as_uint", "float64": "__double_as_longlong"}
_FROM_BITS = {"float16": "__ushort_as_half", "float32": "__uint_as_float", "float64": "__longlong_as_double"}


class CudaEmitter(GpuEmitter):
    target = "cuda"
    types = _TYPES
    functions: ClassVar = {**C_FUNCTIONS, "rsqrt": "rsqrt", "fma": "fma"}
    reserved = frozenset(identifiers(_WORDS))
    infinity, nan = "__uint_as_float(0x7f800000u)", "__uint_as_float(0x7fc00000u)"
    restrict = "__restrict__"
    barriers: ClassVar = dict.fromkeys(("shared", "global"), "__syncthreads();")
    shuffle_xor = "__shfl_xor_sync(0xffffffffu, {}, {})"
    atomic_dtypes = GpuEmitter.atomic_dtypes | {"uint64", "float32", "float64"}
    vector_literal = "make_{kind}({lanes})"
    lane_dtypes: ClassVar = {"float16": dtype_of("uint16")}
    vector_types: ClassVar = {**_LANES, "bfloat16": "ushort", "float16": "ushort", **_FLOATS}

    def type_name(self, dtype: DType) -> str:
        if dtype == "float16":
            self.helper("cuda_fp16", "#include <cuda_fp16.h>")
        return super().type_name(dtype)

    def convert(self, value: Code, dtype: DType) -> Code:
        if "float16" not in (value.dtype, dtype):
            return super().convert(value, dtype)
        source, result = (self.type_name(kind).lstrip("_") for kind in (value.dtype, dtype))
        return apply(f"__{source}2{result}", [value], dtype)

    def pun(self, value: Code, dtype: DType) -> Code:
        if value.dtype in _AS_BITS:
            bits = dtype_of("int64" if value.dtype.bits == 64 else f"uint{value.dtype.bits}")
            value = apply(_AS_BITS[value.dtype], [value], bits)
        if dtype in _FROM_BITS:
            return apply(_FROM_BITS[dtype], [value], dtype)
        return self.reinterpret(value, dtype)

    def count_bits(self, name: str, value: Code) -> Code:
        return apply(f"__{name[:4]}{'ll' * (value.dtype.bits == 64)}", [value], INT32)

    def function(self, func: PrimFunc, kernel: Kernel, shared: list[Buffer]) -> None:
        # The arrays that the launch sizes lie one after another.
        self._offsets = list(itertools.accumulate(kernel.dynamic_bytes, initial=ops.const(0)))
        own = [stmt.buffer for stmt in S.find_statements(func.body, S.Allocate) if stmt.buffer not in shared]
        self._words = sum((E.int_value(b.size) or 0) * b.dtype.itemsize // 4 for b in own)
        super().function(func, kernel, shared)

    def open_kernel(self, symbol: str, params: list[str], block: tuple[int, ...] | None) -> str:
        threads = math.prod(block or (0,))
        # An 8 x 8 tile takes about 128 registers, and one more would leave room for one block and not two.
        pair = ", 2" if 128 < threads <= 256 and 64 <= self._words <= 96 else ""
        bounds = f"__launch_bounds__({threads}{pair}) " if threads > 0 else ""
        return f'extern "C" __global__ void {bounds}{symbol}({", ".join(params)})'

    def declare_shared(self, buffer: Buffer, name: str, params: list[str]) -> None:
        if not self.is_dynamic(buffer):
            self.line(f"__shared__ __align__({WIDE_BYTES}) {self.array(buffer, name)};")
            return
        element = self.element_type(buffer.dtype)
        self.helper("ps_dynamic", f"extern __shared__ __align__({WIDE_BYTES}) unsigned char ps_dynamic[];")
        self.line(f"{element}* {name} = ({element}*)&ps_dynamic[{self.expr(self._offsets.pop(0))}];")

    def native_atomic(self, op: str, buffer: Buffer, index: Code | None, value: Code) -> Code:
        return apply(f"atomic{op.title()}", [self.address(buffer, index), value], value.dtype)
