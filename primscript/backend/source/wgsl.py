"""WGSL, for Vulkan and WebGPU.

WGSL has no type under 32 bits and no pointers. A narrow value is held in 32 bits, and a 16-bit
float as its bits. In a buffer, narrow elements are packed into words that are changed atomically.
"""

import math
from typing import ClassVar

import numpy as np

from primscript.backend.runtime.launch import Kernel
from primscript.backend.source import wgsl_library
from primscript.backend.source.code import Code, Level, apply, infix
from primscript.backend.source.gpu import UINT32, GpuEmitter
from primscript.backend.source.scalars import unsigned_of
from primscript.ir.core import Buffer, E, PrimFunc, S, find
from primscript.ir.core.dtype import BOOL, FLOAT32, INT32, INT64, DType

_TYPES = {"bool": "bool", "float32": "f32"} | dict.fromkeys(("int8", "int16", "int32"), "i32")
_TYPES |= dict.fromkeys(("uint8", "uint16", "uint32", "float16", "bfloat16"), "u32")
_SUFFIXES = {"int64": "li", "uint64": "lu", "float32": "f", "float64": "lf"}
_ROUNDING = ("abs", "floor", "ceil", "trunc", "round", "sqrt", "fma")
# WGSL has `pow`, `tanh` and others too, but defines them too loosely.
_FUNCTIONS = "exp exp2 log log2 sin cos tan atan atan2 cosh acosh isnan isinf isfinite"
_SAME_IN_WGSL = {name: name for name in (*_ROUNDING, *_FUNCTIONS.split())}
_TESTS = {"isnan": ">", "isinf": "==", "isfinite": "<"}
_INDICES = "@builtin(workgroup_id) blockIdx: vec3<u32>, @builtin(local_invocation_id) threadIdx: vec3<u32>"


class WebGpuEmitter(GpuEmitter):
    target = "webgpu"
    types: ClassVar = _TYPES
    functions: ClassVar = {**_SAME_IN_WGSL, "rsqrt": "inverseSqrt"}
    float32_suffix = ""
    literal_suffixes: ClassVar = _SUFFIXES | dict.fromkeys(("uint8", "uint16", "uint32"), "u")
    reserved = wgsl_library.RESERVED
    lazy_select = False
    printf_integer = None
    barriers: ClassVar = {"shared": "workgroupBarrier();", "global": "storageBarrier();\nworkgroupBarrier();"}
    atomic_bits = 32
    least_shared_itemsize = 4
    unroll_pragma = ""

    def __init__(self) -> None:
        super().__init__()
        self.atomics: set[Buffer] = set()
        self.offsets: dict[Buffer, Code] = {}  # of the views that do not start where their memory does

    def library(self, name: str, args: list[Code], dtype: DType) -> Code:
        return apply(self.helper(name, wgsl_library.FUNCTIONS[name]), args, dtype)

    # Values

    def declaration(self, name: str, dtype: DType, value: Code | None, mutable: bool) -> str:
        initial = "" if value is None else f" = {value}"
        return f"{'var' if mutable else 'let'} {name}: {self.type_name(dtype)}{initial};"

    def integer(self, value: int, dtype: DType) -> Code:
        self.type_name(dtype)
        return super().integer(value, dtype)

    def real(self, value: float, dtype: DType) -> Code:
        if dtype.bits == 16:
            return Code(f"{np.array(value, dtype.numpy()).view('uint16')}u", dtype)
        if not math.isfinite(value):
            bits = Code(f"{np.float32(value).view('uint32'):#x}u", UINT32)
            return self.cast(self.library("ps_float", [bits], FLOAT32), dtype)
        code = super().real(value, dtype)
        if abs(value) > 1e38:  # a shorter form could lie beyond the largest float
            return code._replace(text=f"{value!r}{self.literal_suffixes[dtype]}")
        return code

    def convert(self, value: Code, dtype: DType) -> Code:
        if value.dtype == "float16":
            return self.library("ps_from_half", [value], dtype)
        if dtype == "float16":
            return self.library("ps_to_half", [self.cast(value, FLOAT32)], dtype)
        if dtype.is_int and value.dtype.is_int and value.dtype.bits < dtype.bits == 64:
            value = self._widened(value)
        name = self.type_name(dtype)
        same = name == self.type_name(value.dtype)
        result = value._replace(dtype=dtype) if same else apply(name, [value], dtype)
        fits = value.dtype.is_float or dtype.is_float or all(map(dtype.holds, value.bounds))
        return result if fits else self.narrowed(result)

    def _widened(self, value: Code) -> Code:
        """In 64 bits of its own signedness: wgpu would extend it by the sign of the new type."""
        if value.dtype.kind == "int":
            return self.library("ps_widen", [value], INT64)._replace(known=value.bounds)
        return apply("u64", [value], unsigned_of(INT64))._replace(known=value.bounds)

    def narrowed(self, value: Code) -> Code:
        if value.dtype.bits >= 32:
            return value
        whole = f"{self.type_name(value.dtype)}({value})"
        return apply("extractBits", [whole, "0u", f"{value.dtype.bits}u"], value.dtype)

    def pun(self, value: Code, dtype: DType) -> Code:
        result = apply(f"bitcast<{self.type_name(dtype)}>", [value], dtype)
        return self.narrowed(result) if dtype.bits < 32 else result

    def wrapping(self, symbol: str, a: Code, b: Code) -> Code:
        return self.narrowed(infix(a, symbol, b))

    def shift(self, symbol: str, a: Code, count: Code) -> Code:
        if count.text.rstrip("liu").isdigit():
            count = self.integer(count.bounds[0], UINT32)
        if a.text.lstrip("-").isdigit():  # a bare number would be shifted in 64 bits
            a = apply("i32", [a], a.dtype)
        return super().shift(symbol, a, self.cast(count, UINT32))

    def compare(self, symbol: str, a: Code, b: Code) -> Code:
        if a.dtype.is_bool and symbol not in ("==", "!="):
            a, b = self.cast(a, INT32), self.cast(b, INT32)
        if not (a.dtype.is_float and symbol == "!="):
            return super().compare(symbol, a, b)
        # Drivers take `!=` to be false for NaN, and `x == x` to be true.
        return self.intrinsic("isnan", [a]) if a.text == b.text else Code(f"!({a} == {b})", BOOL, Level.UNARY)

    def select(self, condition: Code, a: Code, b: Code) -> Code:
        known = super().select(condition, a, b).known
        return apply("select", [b, a, condition.within(Level.SUM)], a.dtype)._replace(known=known)

    def count_bits(self, name: str, value: Code) -> Code:
        function = "countOneBits" if name == "popcount" else "countLeadingZeros"
        if value.dtype.bits <= 32:
            return apply(function, [value], value.dtype)
        value = self.named(value)
        halves = self.shift(">>", value, self.integer(32, UINT32)), value
        high, low = (apply(function, [self.cast(half, UINT32)], UINT32) for half in halves)
        both = infix(high, "+", low)
        if name == "popcount":
            return both
        return self.select(infix(high, "==", self.integer(32, UINT32)), both, high)

    def has_function(self, name: str, dtype: DType) -> bool:
        return name in self.functions and (dtype == FLOAT32 or name in (*_ROUNDING, *_TESTS))

    def _bits_without_sign(self, value: Code) -> Code:
        bits = self.pun(value, unsigned_of(value.dtype))
        return infix(bits, "&", self.integer(bits.dtype.int_range[1] >> 1, bits.dtype))

    def math(self, name: str, args: list[Code]) -> Code:
        dtype = args[0].dtype
        if name in _TESTS:
            size = self._bits_without_sign(args[0])
            infinity = int(np.array(math.inf, dtype.numpy()).view(size.dtype.numpy()))
            return infix(size, _TESTS[name], self.integer(infinity, size.dtype))
        if name == "copysign":
            size, sign = self._bits_without_sign(args[0]), self.pun(args[1], unsigned_of(dtype))
            mask = self.integer(1 << dtype.bits - 1, size.dtype)
            # Lavapipe on LLVM 15 miscompiles the shorter form, with two XORs, for AVX-512.
            return self.pun(infix(size, "|", infix(sign, "&", mask)), dtype)
        if args[0].is_simple and not args[0].text[0].isalpha():
            # Of constants, a result that is not finite would be an error.
            args = [self.variable("constant", dtype, args[0]), *args[1:]]
        if name == "fmod":
            a, b = map(self.named, args)
            is_less = self.compare("<", self.math("abs", [a]), self.math("abs", [b]))
            return self.select(is_less, a, infix(a, "%", b))
        return super().math(name, args)

    # Memory

    def is_packed(self, buffer: Buffer) -> bool:
        return self.space(buffer) == "global" and buffer.dtype.scalar.itemsize < 4

    def is_plain(self, buffer: Buffer) -> bool:
        return self.word_type(buffer) == buffer.dtype

    def is_dynamic(self, buffer: Buffer) -> bool:
        return False

    def word_type(self, buffer: Buffer) -> DType:
        """What the array that holds a buffer is made of."""
        root = self.root(buffer)
        as_bits = self.is_packed(root) or (root in self.atomics and root.dtype.is_float)
        return UINT32 if as_bits else root.dtype.scalar

    def array_type(self, buffer: Buffer) -> str:
        word = self.type_name(self.word_type(buffer))
        size = "" if self.space(buffer) == "global" else f", {max(E.int_value(buffer.size) or 0, 1)}"
        return f"array<{f'atomic<{word}>' if buffer in self.atomics else word}{size}>"

    def view(self, buffer: Buffer, data: E.PrimExpr) -> None:
        assert isinstance(data, E.Address)
        source = data.buffer
        if buffer.dtype.itemsize != source.dtype.scalar.itemsize or source.is_scalar:
            raise self.refuse(f"views with another size of element, such as `{buffer.name}`")
        self.buffers[buffer] = self.buffers[source]
        if data.indices:
            self.offsets[buffer] = self.define("offset", self._moved(source, self.expr(data.indices[0])))
        elif source in self.offsets:
            self.offsets[buffer] = self.offsets[source]

    alias = view

    def _moved(self, buffer: Buffer, index: Code) -> Code:
        index = self.cast(index, INT32)
        return infix(self.offsets[buffer], "+", index) if buffer in self.offsets else index

    def element(self, buffer: Buffer, index: Code | None) -> str:
        return super().element(buffer, index and self._moved(buffer, index))

    def _word(self, buffer: Buffer, index: Code) -> tuple[str, str]:
        """The word that holds a packed element, and the element's first bit in it."""
        at, bits = self.named(self._moved(buffer, index), "index"), 8 * buffer.dtype.itemsize
        return f"{self.buffers[buffer]}[{at} / {32 // bits}]", f"u32({at} % {32 // bits} * {bits})"

    def read(self, buffer: Buffer, index: Code | None) -> Code:
        dtype, packed = buffer.dtype, index is not None and self.is_packed(buffer)
        place, shift = self._word(buffer, index) if index and packed else (self.element(buffer, index), "")
        is_atomic = self.root(buffer) in self.atomics
        word = Code(f"atomicLoad(&{place})" if is_atomic else place, self.word_type(buffer))
        if not packed:
            return self.reinterpret(word, dtype)
        whole = self.reinterpret(word, INT32 if dtype.kind == "int" else UINT32)
        part = apply("extractBits", [whole, shift, f"{8 * dtype.itemsize}u"], dtype)
        return self.cast(part._replace(dtype=UINT32), BOOL) if dtype.is_bool else part

    def write(self, buffer: Buffer, index: Code | None, value: Code) -> None:
        if index is None or not self.is_packed(buffer):
            word, place = self.reinterpret(value, self.word_type(buffer)), self.element(buffer, index)
            is_atomic = self.root(buffer) in self.atomics
            self.line(f"atomicStore(&{place}, {word});" if is_atomic else f"{place} = {word};")
            return
        # No bit that ends up set is ever cleared, so another thread may store the same value.
        (place, shift), bits = self._word(buffer, index), 8 * buffer.dtype.itemsize
        word = value if value.dtype.is_float else self.cast(value, UINT32)
        new = self.define("bits", apply("insertBits", ["0xffffffffu", word, shift, f"{bits}u"], UINT32))
        self.line(f"atomicAnd(&{place}, {new});")
        self.line(f"atomicOr(&{place}, {new} & ({(1 << bits) - 1}u << {shift}));")

    def address(self, buffer: Buffer, index: Code | None) -> Code:
        raise self.refuse(f"pointers, such as that to `{buffer.name}`")

    def native_atomic(self, op: str, buffer: Buffer, index: Code | None, value: Code) -> Code:
        return apply(f"atomic{op.title()}", [f"&{self.element(buffer, index)}", value], value.dtype)

    def try_swap(self, buffer: Buffer, index: Code | None, seen: Code, new: Code) -> None:
        swap = self.names.fresh("swap")
        self.line(f"let {swap} = atomicCompareExchangeWeak(&{self.element(buffer, index)}, {seen}, {new});")
        self.line(f"if ({swap}.exchanged) {{ break; }}", f"{seen} = {swap}.old_value;")

    def allocate(self, stmt: S.Allocate) -> None:
        if self.space(stmt.buffer) == "private":
            kind = self.array_type(stmt.buffer)
            initial = f" = {kind}({self.constants(stmt)})" if stmt.values else ""
            self.line(f"var {self.parameter(stmt.buffer)}: {kind}{initial};")

    # Statements

    def loop_header(self, var: Code, start: Code, stop: Code) -> str:
        test = self.compare("<", var, stop)
        return f"for (var {var}: {self.type_name(var.dtype)} = {start}; {test}; {var} += 1)"

    def function(self, func: PrimFunc, kernel: Kernel, shared: list[Buffer]) -> None:
        """Buffers are declared outside functions, so their names stay taken."""
        updated = {self.root(atomic.buffer) for atomic in find(func.body, E.Atomic)}
        self.atomics = {buffer for buffer in updated if self.space(buffer) != "private"}
        self.atomics.update(filter(self.is_packed, self.written))
        for position, buffer in enumerate(func.buffers):
            declared = f"{self.parameter(buffer)}: {self.array_type(buffer)}"
            self.line(f"@group(0) @binding({position}) var<storage, read_write> {declared};")
        self._declare_scalars(func)
        for buffer in shared:
            self.line(f"var<workgroup> {self.parameter(buffer)}: {self.array_type(buffer)};")
        sizes = [str(max(n, 1)) for n in kernel.fixed_block or ()] or wgsl_library.BLOCK_OVERRIDES
        if not kernel.fixed_block:
            self.helper("ps_threads", "\n".join(f"override {name}: u32 = 1u;" for name in sizes))
        self.line("", f"@compute @workgroup_size({', '.join(sizes)})")
        with self.block(f"fn {kernel.symbol}({_INDICES})"):
            self.body(func.body)
        self.line("")

    def _declare_scalars(self, func: PrimFunc) -> None:
        scalars = [param for param in func.params if isinstance(param, E.Var)]
        if not scalars:
            return
        struct, args = self.names.fresh("Args"), self.names.fresh("args")
        with self.names.scope():
            fields = {var: self.names.fresh(var.name) for var in scalars}
        self.values.update({var: Code(f"{args}.{field}", var.dtype) for var, field in fields.items()})
        members = ", ".join(f"{field}: {self.type_name(var.dtype)}" for var, field in fields.items())
        self.line(f"struct {struct} {{ {members} }}")
        self.line(f"@group(0) @binding({len(func.buffers)}) var<uniform> {args}: {struct};")


class VulkanEmitter(WebGpuEmitter):
    """With the 64-bit types that wgpu adds to WGSL on native drivers."""

    target = "vulkan"
    types: ClassVar = {**_TYPES, "int64": "i64", "uint64": "u64", "float64": "f64"}
