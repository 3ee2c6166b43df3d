"""Expressions. Each method emits the node of its name: it yields the operands, and is sent their values."""

from collections.abc import Generator
from typing import Any

from primscript.backend.llvm.codegen.memory import MemoryWriter, Place
from primscript.backend.llvm.codegen.writer import (
    ModuleWriter,
    Value,
    constant,
    lane_numbers,
    overload,
    value_type,
)
from primscript.backend.runtime.failure import Failure
from primscript.ir.core import Buffer, E, Node, ops
from primscript.ir.core.dtype import INT32, INT64, DType
from primscript.ir.core.node import descend, each

Steps = Generator[E.PrimExpr, Value, Value]

# For floats, signed integers and unsigned ones. `contract` allows a fused multiply-add.
_INSTRUCTIONS: dict[type, tuple[str, str, str]] = {
    E.Add: ("fadd contract", "add", "add"),
    E.Sub: ("fsub contract", "sub", "sub"),
    E.Mul: ("fmul contract", "mul", "mul"),
    E.Div: ("fdiv", "sdiv", "udiv"),
    E.Mod: ("frem", "srem", "urem"),
    E.And: ("", "and", "and"),
    E.Or: ("", "or", "or"),
    E.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    E.NE: ("fcmp une", "icmp ne", "icmp ne"),
    E.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    E.LE: ("fcmp ole", "icmp sle", "icmp ule"),
    E.GT: ("fcmp ogt", "icmp sgt", "icmp ugt"),
    E.GE: ("fcmp oge", "icmp sge", "icmp uge"),
}


def _is_short(expr: E.PrimExpr) -> bool:
    """Whether it is whole registers of int32 lanes that were widened from what fits in an int16."""
    source = expr.value if isinstance(expr, E.Broadcast) else expr
    widened = isinstance(source, E.Cast) and source.value.dtype.scalar in ("int8", "uint8", "int16")
    return widened and expr.dtype.scalar == "int32" and expr.dtype.lanes in (8, 16, 32, 64, 128)


class ExpressionWriter(MemoryWriter):
    def __init__(self, module: ModuleWriter) -> None:
        super().__init__(module)
        self.names: dict[Node, Value] = {}  # variables, and the pointers of buffers
        self.prefetches: dict[object, E.PrimExpr] = {}  # for a buffer, how far ahead
        self.shared: dict[Node, Value] = {}  # what the current statement has already computed
        self.limits: set[tuple[str, bool]] = set()  # constants that floats are tested to be below, or above

    def fail_unless(self, test: Value, failure: Failure, *values: Value) -> None:
        raise NotImplementedError

    def value(self, expr: E.PrimExpr) -> Value:
        self.shared = {}
        return descend(self._step, expr)

    def run(self, steps: Generator[E.PrimExpr, Value, Any]) -> Any:
        """Run one of the methods below on its own."""
        self.shared = {}
        return descend(lambda expr: steps if expr is None else self._step(expr), None)

    def _step(self, expr: E.PrimExpr) -> Steps:
        if isinstance(expr, E.Var):
            return self.names[expr]
        if isinstance(expr, E.IntImm | E.FloatImm):
            return constant(expr.value, expr.dtype)
        if expr not in self.shared:
            method = getattr(self, "Binary" if isinstance(expr, E.Binary) else type(expr).__name__)
            result = yield from method(expr)
            self.shared[expr] = result
        return self.shared[expr]

    def StringImm(self, expr: E.StringImm) -> Steps:
        yield from ()
        return self.module.add_string(expr.value)

    def Let(self, expr: E.Let) -> Steps:
        self.names[expr.var] = yield expr.value
        return (yield expr.body)

    def convert(self, value: Value, source: DType, dtype: DType) -> Value:
        kind, signed = value_type(dtype), source.kind == "int"
        if kind == value.type and source.is_float == dtype.is_float:
            return value
        if dtype.is_bool:
            return self.emit(kind, f"{'fcmp une' if source.is_float else 'icmp ne'} {value}, zeroinitializer")
        if source.is_float:
            to_float = "fpext" if dtype.bits > source.bits else "fptrunc"
            op = to_float if dtype.is_float else "fptosi" if dtype.kind == "int" else "fptoui"
        elif dtype.is_float:
            op = "sitofp" if signed else "uitofp"
        else:
            op = "trunc" if dtype.bits < source.bits else "sext" if signed else "zext"
        return self.emit(kind, f"{op} {value} to {kind}")

    def Binary(self, expr: E.Binary) -> Steps:
        dtype, kind = expr.a.dtype, value_type(expr.dtype)
        if isinstance(expr, E.And | E.Or) and dtype.lanes == 1:
            sides = (expr.b, ops.const(False)) if isinstance(expr, E.And) else (ops.const(True), expr.b)
            return (yield from self.choose((yield expr.a), *sides))
        a, b = (yield expr.a), (yield expr.b)
        is_short_product = isinstance(expr, E.Mul) and _is_short(expr.a) and _is_short(expr.b)
        if is_short_product and "avx2" in self.module.machine.features:
            return self.short_product(a, b, dtype.lanes)
        if isinstance(expr, E.Min | E.Max):
            if dtype.is_bool:
                return self.emit(kind, f"{'and' if isinstance(expr, E.Min) else 'or'} {a}, {b.name}")
            name = ("s" if dtype.kind == "int" else "u") + type(expr).__name__.lower()
            return self.call(kind, f"llvm.{name}.{overload(dtype)}", a, b)
        if dtype.is_float and isinstance(expr, E.LT | E.LE | E.GT | E.GE):
            is_less = isinstance(expr, E.LT | E.LE)
            a, b = self.compared(a, dtype, not is_less), self.compared(b, dtype, is_less)
        op = _INSTRUCTIONS[type(expr)][0 if dtype.is_float else 1 if dtype.kind == "int" else 2]
        return self.emit(kind, f"{op} {a}, {b.name}")

    def compared(self, value: Value, dtype: DType, is_upper: bool) -> Value:
        """An operand of a comparison, hidden from LLVM if it is a constant that is compared both ways.

        After `t = c if x < c else x`, LLVM takes `t if t > c else c` for `t`, which is wrong for a NaN.
        """
        if value.name.startswith("%"):
            return value
        self.limits.add((str(value), is_upper))
        if (str(value), not is_upper) not in self.limits:
            return value
        return self.call(value.type, f"llvm.arithmetic.fence.{overload(dtype)}", value)

    def short_product(self, a: Value, b: Value, lanes: int) -> Value:
        """x86 multiplies pairs of 16-bit numbers faster than 32-bit ones. Zero one of each pair."""
        a = self.emit(a.type, f"and {a}, splat (i32 65535)")
        parts = []
        for start in range(0, lanes, 8):
            pieces = (self.shuffle(value, None, range(start, start + 8)) for value in (a, b))
            pairs = [self.emit("<16 x i16>", f"bitcast {piece} to <16 x i16>") for piece in pieces]
            parts.append(self.call("<8 x i32>", "llvm.x86.avx2.pmadd.wd", *pairs))
        return self.shuffle(*self.halves(parts, 8), range(lanes))

    def Not(self, expr: E.Not) -> Steps:
        value = yield expr.a
        return self.emit(value.type, f"xor {value}, {constant(1, expr.dtype).name}")

    def Select(self, expr: E.Select) -> Steps:
        test, yes, no = (yield expr.condition), (yield expr.true_value), (yield expr.false_value)
        return self.emit(yes.type, f"select {test}, {yes}, {no}")

    def IfThenElseExpr(self, expr: E.Select) -> Steps:
        test = yield expr.condition
        lanes = expr.condition.dtype.lanes
        if lanes == 1:
            return (yield from self.choose(test, expr.true_value, expr.false_value))
        # A side that is a call is slow, so it is skipped when no lane takes it.
        sides = []
        for side, unused in ((expr.true_value, "0"), (expr.false_value, "-1")):
            if isinstance(side, E.Call):
                taken = self.emit("i1", f"icmp ne {self.lane_bits(test, lanes)}, {unused}")
                sides.append((yield from self.choose(taken, side, ops.const(0, side.dtype))))
            else:
                sides.append((yield side))
        return self.emit(sides[0].type, f"select {test}, {sides[0]}, {sides[1]}")

    def choose(self, test: Value, yes: E.PrimExpr, no: E.PrimExpr) -> Steps:
        first, second, done = self.label("then"), self.label("else"), self.label("chosen")
        self.branch(test, first, second)
        incoming, known = [], len(self.shared)
        for side, following in ((yes, second), (no, done)):
            value = yield side
            incoming.append(f"[{value.name}, %{self.block}]")
            self.jump(done, following)
            while len(self.shared) > known:
                self.shared.popitem()
        return self.emit(value.type, f"phi {value.type} {', '.join(incoming)}")

    def Broadcast(self, expr: E.Broadcast) -> Steps:
        if isinstance(expr.value, E.IntImm | E.FloatImm):
            return constant(expr.value.value, expr.dtype)
        return self.splat((yield expr.value), expr.lanes)

    def Ramp(self, expr: E.Ramp) -> Steps:
        base, stride = self.splat((yield expr.base), expr.lanes), self.splat((yield expr.stride), expr.lanes)
        lanes = [expr.dtype.wrap(lane) for lane in range(expr.lanes)]
        steps = self.emit(base.type, f"mul {stride}, {lane_numbers(lanes, value_type(expr.base.dtype)).name}")
        return self.emit(base.type, f"add {base}, {steps.name}")

    def Shuffle(self, expr: E.Shuffle) -> Steps:
        values = yield from each(expr.vectors)
        width = expr.vectors[0].dtype.lanes
        if len(expr.indices) > 1 < width and all(value.type == values[0].type for value in values):
            return self.shuffle(*self.halves(values, width), expr.indices)
        sources = zip(values, expr.vectors, strict=True)
        lanes = [(value, n) for value, part in sources for n in range(part.dtype.lanes)]
        return self.pack([self.lane(*lanes[index]) for index in expr.indices])

    def place(self, access: Any, dtype: DType) -> Generator[E.PrimExpr, Value, Place]:
        predicate = getattr(access, "predicate", None)
        mask = None if predicate is None else (yield ops.broadcast(predicate, dtype.lanes))
        if not access.indices:
            return Place(self.names[access.buffer], dtype, None)
        (index,) = access.indices
        stride: int | Value | None = 1 if index.dtype.lanes == 1 else None
        if isinstance(index, E.Ramp) and isinstance(index.stride, E.IntImm):
            stride, index = index.stride.value, index.base
        elif isinstance(index, E.Ramp) and mask is None and index.dtype.scalar == INT64:
            stride, index = (yield index.stride), index.base
        base, index = yield from self.narrowed(access.buffer, index, mask is None)
        return Place(base, dtype, (yield index), stride, mask)

    def narrowed(
        self, buffer: Buffer, index: E.PrimExpr, may_move: bool
    ) -> Generator[E.PrimExpr, Value, tuple[Value, E.PrimExpr]]:
        """A pointer and an index from it. Where a vector of indices fits in 32 bits, it is computed so."""
        base = self.names[buffer]
        if index.dtype.lanes == 1:
            return base, ops.cast(index, INT64)
        if INT32.holds(E.int_value(buffer.size) or 1 << 31):
            return base, ops.cast(index, INT32)
        if may_move and isinstance(index, E.Add) and index.dtype.scalar == INT64:
            for shared, own in ((index.a, index.b), (index.b, index.a)):
                if isinstance(shared, E.Broadcast):
                    base, index = self.pointer(base, buffer.dtype, (yield shared.value)), own
                    break
        if isinstance(index, E.Cast) and (index.value.dtype.scalar, index.dtype.scalar) == (INT32, INT64):
            return base, index.value
        return base, ops.cast(index, INT64)

    def BufferLoad(self, expr: E.BufferLoad) -> Steps:
        if expr.predicate is not None and expr.dtype.lanes == 1:
            plain = E.BufferLoad(expr.buffer, expr.indices)
            return (yield from self.choose((yield expr.predicate), plain, ops.const(0, expr.dtype)))
        place = yield from self.place(expr, expr.dtype)
        if expr.buffer in self.prefetches and isinstance(expr.indices[0], E.Ramp):
            self.prefetch(place, (yield self.prefetches[expr.buffer]))
        return self.load(place)

    def Address(self, expr: E.Address | E.Atomic) -> Steps:
        return self.address((yield from self.place(expr, expr.buffer.dtype)))

    def Atomic(self, expr: E.Atomic) -> Steps:
        pointer, value = (yield from self.Address(expr)), (yield expr.value)
        if expr.dtype.is_float:
            op = {"add": "fadd", "min": "fminimum", "max": "fmaximum"}[expr.op]
        else:
            op = f"u{expr.op}" if expr.dtype.kind == "uint" and expr.op != "add" else expr.op
        return self.emit(value.type, f"atomicrmw {op} {pointer}, {value} monotonic")
