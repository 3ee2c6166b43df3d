"""Calls: LLVM's spelling of each intrinsic, external functions, and run-time checks."""

import re
from collections.abc import Callable, Generator

from primscript.backend.llvm.codegen.conversions import ConversionWriter
from primscript.backend.llvm.codegen.expressions import Steps
from primscript.backend.llvm.codegen.writer import Value, constant, overload, value_type, vector
from primscript.backend.runtime.failure import Failure
from primscript.backend.runtime.printing import FLOAT_FORMATS
from primscript.backend.targets.instructions import cpu_instructions
from primscript.ir.core import E, ops
from primscript.ir.core.dtype import FLOAT32, FLOAT64, INT64, dtype_of
from primscript.ir.core.errors import BoundsError, TargetError
from primscript.ir.core.intrinsics import reinterpret
from primscript.ir.core.node import each
from primscript.ir.passes.fast_math import IDENTITIES

NATIVE = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign")}
NATIVE |= {"round": "roundeven", "nearbyint": "roundeven", "fma": "fmuladd", "popcount": "ctpop"}
LIBM = frozenset(
    "exp exp2 expm1 log log2 log10 log1p erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "  # noqa: SIM905
    "pow atan2 hypot nextafter".split()
)
INSTRUCTIONS = {
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "shift_left": "shl"},
    "fmod": "frem",  # in a call to `fmod`, LLVM assumes that what cannot be infinite cannot be NaN
}
FORMULAS: dict[str, Callable[..., E.PrimExpr]] = {
    **{name: formula for name, formula in IDENTITIES.items() if name not in NATIVE},
    "bitwise_not": lambda x: x ^ ops.const(x.dtype.wrap(-1), x.dtype),
}
_ARCHITECTURES = {"x86": "x86_64", "aarch64": "aarch64|arm64", "arm": "arm(?!64)", "riscv": "riscv"}
_X86_FEATURES = {
    "sse41": "sse4.1",
    "sse42": "sse4.2",
    "avx512": "avx512f",
    "pclmulqdq": "pclmul",
    "aesni": "aes",
}
_FOREIGN = ("nvvm", "amdgcn", "hexagon", "wasm", "ppc", "s390", "mips", "spv", "dx", "loongarch", "bpf", "ve")


class CallWriter(ConversionWriter):
    """An intrinsic that no table above lists has a method, named after it."""

    def Call(self, expr: E.Call) -> Steps:
        op, kind = expr.op, value_type(expr.dtype)
        if op in FORMULAS:
            return (yield FORMULAS[op](*expr.args))
        if op in METHODS:
            result: Value = yield from getattr(self, f"_{op}")(expr)
            return result
        args = yield from each(expr.args)
        if op in INSTRUCTIONS:
            return self.emit(kind, f"{INSTRUCTIONS[op]} {args[0]}, {args[1].name}")
        if op in NATIVE:
            return self.call(kind, f"llvm.{NATIVE[op]}.{overload(expr.dtype)}", *args)
        if op in LIBM:
            return self.libm(expr, args)
        raise TargetError(f"the llvm target cannot compile `T.{op}`", expr.span)

    def libm(self, expr: E.Call, args: list[Value]) -> Value:
        symbol, kind = expr.op + "f" * (expr.dtype.bits == 32), value_type(expr.dtype.scalar)
        lanes = ([self.lane(arg, lane) for arg in args] for lane in range(expr.dtype.lanes))
        return self.pack([self.call(kind, symbol, *own, attributes="nounwind memory(none)") for own in lanes])

    def _abs(self, expr: E.Call) -> Steps:
        value, suffix = (yield expr.args[0]), overload(expr.dtype)
        if expr.dtype.is_float:
            return self.call(value.type, f"llvm.fabs.{suffix}", value)
        return self.call(value.type, f"llvm.abs.{suffix}", value, Value("i1", "false"))

    def _clz(self, expr: E.Call) -> Steps:
        value = yield expr.args[0]
        return self.call(value.type, f"llvm.ctlz.{overload(expr.dtype)}", value, Value("i1", "false"))

    def _shift_right(self, expr: E.Call) -> Steps:
        a, b = yield from each(expr.args)
        return self.emit(a.type, f"{'ashr' if expr.dtype.kind == 'int' else 'lshr'} {a}, {b.name}")

    def _reinterpret(self, expr: E.Call) -> Steps:
        value, kind = (yield expr.args[0]), value_type(expr.dtype)
        if (kind == "ptr") == (value.type == "ptr"):
            return self.emit(kind, f"bitcast {value} to {kind}")
        if kind == "ptr":
            return self.emit(kind, f"inttoptr {self.emit('i64', f'bitcast {value} to i64')} to ptr")
        return self.emit(kind, f"bitcast {self.emit('i64', f'ptrtoint {value} to i64')} to {kind}")

    def _call_extern(self, expr: E.Call) -> Steps:
        symbol = _name_in(expr)
        if not symbol or "\0" in symbol or symbol.startswith("llvm."):
            raise TargetError(f"{symbol!r} cannot be the name of an external function", expr.span)
        self.module.externs.add(symbol)
        args = []
        for arg in expr.args[1:]:
            value = yield arg
            # C passes what is narrower than an int as an int.
            narrow = arg.dtype.lanes == 1 and not arg.dtype.is_float and arg.dtype.bits < 32
            args.append(self.convert(value, arg.dtype, dtype_of("int32")) if narrow else value)
        return self.call(value_type(expr.dtype), symbol, *args)

    def _call_llvm_intrin(self, expr: E.Call) -> Steps:
        name, machine = _name_in(expr), self.module.machine
        parts = [*name.split("."), "", ""]
        # LLVM aborts the process on an intrinsic that the CPU lacks.
        fits = parts[1] not in _FOREIGN and re.match(_ARCHITECTURES.get(parts[1], ""), machine.triple)
        named = {parts[2], _X86_FEATURES.get(parts[2])}  # by Linux, or by LLVM
        has = named & machine.features or any(row.intrinsic == name for row in cpu_instructions(machine))
        if parts[0] != "llvm" or not fits or (parts[1] == "x86" and not has):
            message = f"`{name}` is not an LLVM intrinsic that this CPU ({machine.triple}) has"
            raise TargetError(message, expr.span)
        args = yield from each(expr.args[1:])
        return self.call(value_type(expr.dtype), name, *args)

    _call_pure_extern, _call_llvm_pure_intrin = _call_extern, _call_llvm_intrin

    def _any_lane(self, expr: E.Call) -> Steps:
        test, lanes = expr.args[0], expr.args[0].dtype.lanes
        if not (isinstance(test, E.LT) and test.a.dtype.kind == "int" and _is_zero(test.b)):
            return self.any_lane((yield test), lanes)
        # Sign bits are joined into one register first, which is cheaper than packing them.
        bits = yield test.a
        while lanes % 2 == 0 and lanes * test.a.dtype.bits > self.module.machine.vector_bits:
            lanes //= 2
            low, high = (self.shuffle(bits, None, range(at, at + lanes)) for at in (0, lanes))
            bits = self.emit(low.type, f"or {low}, {high.name}")
        return self.any_lane(self.emit(vector("i1", lanes), f"icmp slt {bits}, zeroinitializer"), lanes)

    def _lane_mask(self, expr: E.Call) -> Steps:
        test, kind = (yield expr.args[0]), value_type(expr.dtype)
        mask = self.emit(kind, f"sext {test} to {kind}")
        if "avx512f" in self.module.machine.features:  # which has registers for bools
            return mask
        # The fence is no instruction. It keeps LLVM from narrowing the mask to bools again.
        floats = dtype_of(f"float{expr.dtype.bits}").with_lanes(expr.dtype.lanes)
        mask = self.emit(value_type(floats), f"bitcast {mask} to {value_type(floats)}")
        mask = self.call(mask.type, f"llvm.arithmetic.fence.{overload(floats)}", mask)
        return self.emit(kind, f"bitcast {mask} to {kind}")

    def _check_index(self, expr: E.Call) -> Steps:
        written, size, message = expr.args
        assert isinstance(message, E.StringImm)
        dtype = written.dtype if written.dtype == size.dtype else INT64.with_lanes(written.dtype.lanes)
        value, lanes = (yield written), dtype.lanes
        index = self.convert(value, written.dtype, dtype)
        extent = yield ops.maximum(ops.cast(size, dtype), 0)
        # As unsigned numbers, negative indices are the largest.
        outside = self.emit(vector("i1", lanes), f"icmp uge {index}, {extent.name}")
        fails = outside
        if lanes > 1:
            fails, bits = self.any_lane(outside, lanes), self.lane_bits(outside, lanes)
            first = self.call(bits.type, f"llvm.cttz.{bits.type}", bits, Value("i1", "true"))
            element = value_type(dtype.scalar)
            index, extent = (self.emit(element, f"extractelement {v}, {first}") for v in (index, extent))
        shown = [self.convert(part, dtype.scalar, INT64) for part in (index, extent)]
        inside = self.emit("i1", f"xor {fails}, true")
        self.fail_unless(inside, Failure(BoundsError, message.value, expr.span), *shown)
        return value

    def _print(self, expr: E.Call) -> Steps:
        formats, values = [], []
        for arg in expr.args:
            parts = yield from self.printed(arg)
            lanes = " ".join(spec for spec, _ in parts)
            formats.append(lanes if len(parts) == 1 else f"[{lanes}]")
            values += [value for _, value in parts]
        self.module.declared.setdefault('@"printf"', "declare i32 @printf(ptr, ...)")
        arguments = ", ".join(map(str, [self.module.add_string(" ".join(formats) + "\n"), *values]))
        self.emit("i32", f"call i32 (ptr, ...) @printf({arguments})")
        return self.call("i32", "fflush", Value("ptr", "null"))

    def printed(self, arg: E.PrimExpr) -> Generator[E.PrimExpr, Value, list[tuple[str, Value]]]:
        """A printf format and a value for each lane."""
        dtype = arg.dtype
        if not dtype.is_number:
            return [("%s" if isinstance(arg, E.StringImm) else "%p", (yield arg))]
        if dtype.scalar == "bfloat16":
            bits = ops.cast(reinterpret(dtype_of("uint16").with_lanes(dtype.lanes), arg), "uint32")
            arg = reinterpret(FLOAT32.with_lanes(dtype.lanes), bits << 16)
        wide = (FLOAT64 if dtype.is_float else INT64).with_lanes(dtype.lanes)
        value = yield arg if dtype.is_bool else E.Cast(wide, arg)
        lanes = [self.lane(value, lane) for lane in range(dtype.lanes)]
        if dtype.is_bool:
            yes, no = map(self.module.add_string, ("True", "False"))
            return [("%s", self.emit("ptr", f"select {lane}, {yes}, {no}")) for lane in lanes]
        whole = "%lld" if dtype.kind == "int" else "%llu"
        spec = FLOAT_FORMATS[dtype.bits] if dtype.is_float else whole
        return [(spec, lane) for lane in lanes]

    def _breakpoint(self, expr: E.Call) -> Steps:
        yield from ()
        return constant(0, INT64)

    _assume = _breakpoint


METHODS = frozenset(name[1:] for name in vars(CallWriter) if re.match("_[^_]", name))


def _is_zero(expr: E.PrimExpr) -> bool:
    return isinstance(expr, E.Broadcast) and E.int_value(expr.value) == 0


def _name_in(expr: E.Call) -> str:
    if not expr.args or not isinstance(expr.args[0], E.StringImm):
        raise TargetError(f"T.{expr.op} needs the function's name as a string", expr.span)
    return expr.args[0].value
