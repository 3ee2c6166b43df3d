"""OpenCL C 1.2. float16 is held as its bits, since few devices can compute with it."""

from typing import ClassVar

from primscript.backend.runtime.launch import WIDE_BYTES
from primscript.backend.source.code import Code, apply
from primscript.backend.source.gpu import GpuEmitter
from primscript.backend.source.names import identifiers
from primscript.backend.source.scalars import C_FUNCTIONS
from primscript.ir.core import Buffer
from primscript.ir.core.dtype import INT32, DType, dtype_of

_SIGNED = {"8": "char", "16": "short", "32": "int", "64": "long"}
# Metal has the same names.
INTEGERS = {f"{sign}int{bits}": sign + name for bits, name in _SIGNED.items() for sign in ("", "u")}
_NUMBERS = {**INTEGERS, "bfloat16": "ushort", "float16": "ushort", "float32": "float", "float64": "double"}
_FROM_HALF = "float ps_from_half(ushort bits) { return vload_half(0, (const half*)&bits); }"
_TO_HALF = "ushort ps_{0}_to_half({0} x) {{ ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }}"
_WORDS = """barrier get_group_id get_local_id popcount clz printf atomic_add atomic_min atomic_max quad
    atomic_cmpxchg atom_cmpxchg vload2 vload4 vstore2 vstore4 as_float as_double as_int as_uint
    as_long as_ulong"""


class OpenClEmitter(GpuEmitter):
    target = "opencl"
    types: ClassVar = {**_NUMBERS, "bool": "bool"}
    functions: ClassVar = {**C_FUNCTIONS, "rsqrt": "rsqrt", "exp10": "exp10", "fma": "fma"}
    float32_suffix = ""
    literal_suffixes: ClassVar = {"uint32": "u", "int64": "L", "uint64": "UL", "float32": "f"}
    reserved = frozenset(identifiers(_WORDS))
    spaces: ClassVar = {"global": "__global ", "shared": "__local "}
    vector_types = _NUMBERS
    thread_indices = ("get_group_id({number})", "get_local_id({number})")
    printf_integer = ("l", "long")
    barriers: ClassVar = {
        "shared": "barrier(CLK_LOCAL_MEM_FENCE);",
        "global": "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    }

    def extension(self, name: str) -> None:
        self.helpers = {name: f"#pragma OPENCL EXTENSION {name} : enable", **self.helpers}

    def type_name(self, dtype: DType) -> str:
        if dtype == "float64":
            self.extension("cl_khr_fp64")
        return super().type_name(dtype)

    def element_type(self, dtype: DType) -> str:
        return "uchar" if dtype.is_bool else super().element_type(dtype)

    def read(self, buffer: Buffer, index: Code | None) -> Code:
        value = super().read(buffer, index)
        is_byte = buffer.dtype.is_bool and index is not None
        return self.cast(value._replace(dtype=dtype_of("uint8")), buffer.dtype) if is_byte else value

    def convert(self, value: Code, dtype: DType) -> Code:
        if value.dtype == "float16":
            return apply(self.helper("ps_from_half", _FROM_HALF), [value], dtype)
        if dtype == "float16":
            source = self.type_name(value.dtype)
            return apply(self.helper(f"ps_{source}_to_half", _TO_HALF.format(source)), [value], dtype)
        return super().convert(value, dtype)

    def pun(self, value: Code, dtype: DType) -> Code:
        if dtype.bits == 16:
            return super().convert(value, dtype)
        return apply(f"as_{self.type_name(dtype)}", [value], dtype)

    def read_wide(self, kind: str, buffer: Buffer, index: Code) -> str:
        return f"vload{kind[-1]}(0, {self.address(buffer, index)})"

    def write_wide(self, kind: str, buffer: Buffer, index: Code, lanes: list[Code]) -> None:
        vector = apply(f"({kind})", lanes, buffer.dtype)
        self.line(f"vstore{kind[-1]}({vector}, 0, {self.address(buffer, index)});")

    def open_kernel(self, symbol: str, params: list[str], block: tuple[int, ...] | None) -> str:
        if block and min(block) > 0:
            self.line(f"__attribute__((reqd_work_group_size{block}))")
        return f"__kernel void {symbol}({', '.join(params)})"

    def declare_shared(self, buffer: Buffer, name: str, params: list[str]) -> None:
        if self.is_dynamic(buffer):
            params.append(f"{self.pointer_type(buffer)} {name}")
        else:
            self.line(f"__local {self.array(buffer, name)} __attribute__((aligned({WIDE_BYTES})));")

    def printed(self, value: Code) -> tuple[str, str]:
        # Here `%s` takes only a literal.
        return super().printed(self.cast(value, INT32) if value.dtype.is_bool else value)

    def swap_function(self, dtype: DType) -> str:
        if dtype.bits < 64:
            return "atomic_cmpxchg"
        self.extension("cl_khr_int64_base_atomics")
        return "atom_cmpxchg"
