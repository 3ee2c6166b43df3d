"""HIP, for AMD's GPUs. It uses only Clang's builtins and ROCm's math library, so it needs no header."""

from typing import ClassVar

from primscript.backend.source.code import Code, apply
from primscript.backend.source.cuda import CudaEmitter
from primscript.backend.source.emitter import Emitter
from primscript.backend.source.gpu import GpuEmitter
from primscript.backend.source.scalars import without
from primscript.ir.core import Buffer
from primscript.ir.core.dtype import FLOAT32, INT32, DType

_PREAMBLE = """
#if __has_include(<hip/hip_runtime.h>)
#include <hip/hip_runtime.h>
#else
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __align__(n) __attribute__((aligned(n)))
#define __launch_bounds__(n, ...) __attribute__((amdgpu_flat_work_group_size(1, n)))
#endif
"""
_BARRIER = """\
__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
__builtin_amdgcn_s_barrier();
__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");"""
_SHUFFLE = """
static __device__ inline int ps_shuffle_xor(int value, int mask) {
  int lane = __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0u));
  return __builtin_amdgcn_ds_bpermute((lane ^ mask) << 2, value);
}
"""
_ORDER = "__ATOMIC_RELAXED"
_BUILT_IN = ("abs", "floor", "ceil", "trunc", "round", "copysign", "fma", "sqrt")
_BUILT_IN_FLOAT32 = (*_BUILT_IN, "exp", "exp2", "log", "log2", "log10")


class HipEmitter(CudaEmitter):
    target = "rocm"
    preamble = _PREAMBLE
    types: ClassVar = {**CudaEmitter.types, "float16": "_Float16"}
    functions = without(CudaEmitter.functions, "rsqrt", "erf", "tanh")
    vector_types: ClassVar = {name: f"ps_{name}x" for name in CudaEmitter.vector_types}
    printf_integer = None
    infinity, nan = "__builtin_inff()", '__builtin_nanf("")'
    barriers: ClassVar = dict.fromkeys(("shared", "global"), _BARRIER)
    atomic_dtypes = CudaEmitter.atomic_dtypes | {"int64"}

    # Clang's own spellings, where CUDA has functions.
    type_name, convert, count_bits = GpuEmitter.type_name, GpuEmitter.convert, Emitter.count_bits
    lane_dtypes, vector_literal = GpuEmitter.lane_dtypes, GpuEmitter.vector_literal
    thread_indices = ("__builtin_amdgcn_workgroup_id_{axis}()", "__builtin_amdgcn_workitem_id_{axis}()")

    def pun(self, value: Code, dtype: DType) -> Code:
        return apply("__builtin_bit_cast", [self.type_name(dtype), self.convert(value, value.dtype)], dtype)

    def math(self, name: str, args: list[Code]) -> Code:
        dtype = args[0].dtype
        if name in (_BUILT_IN_FLOAT32 if dtype == FLOAT32 else _BUILT_IN):
            return Code(f"__builtin_{super().math(name, args)}", dtype)
        symbol, kind = f"__ocml_{name}_f{dtype.bits}", self.type_name(dtype)
        self.helper(symbol, f'extern "C" __device__ {kind} {symbol}({", ".join([kind] * len(args))});')
        return apply(symbol, args, dtype)

    def read_wide(self, kind: str, buffer: Buffer, index: Code) -> str:
        element = self.type_name(buffer.dtype)
        self.helper(kind, f"typedef {element} {kind} __attribute__((ext_vector_type({kind[-1]})));")
        return super().read_wide(kind, buffer, index)

    def shuffle(self, value: Code, mask: Code) -> Code:
        moved = apply(self.helper("ps_shuffle_xor", _SHUFFLE), [self.reinterpret(value, INT32), mask], INT32)
        return self.reinterpret(moved, value.dtype)

    def native_atomic(self, op: str, buffer: Buffer, index: Code | None, value: Code) -> Code:
        return apply(f"__atomic_fetch_{op}", [self.address(buffer, index), value, _ORDER], value.dtype)

    def try_swap(self, buffer: Buffer, index: Code | None, seen: Code, new: Code) -> None:
        pointer = self.pointer_as(self.type_name(seen.dtype), buffer, index)
        swap = f"__atomic_compare_exchange_n({pointer}, &{seen}, {new}, true, {_ORDER}, {_ORDER})"
        self.line(f"if ({swap}) break;")
