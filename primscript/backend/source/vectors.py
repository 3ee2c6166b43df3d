"""Vectors, as the `vector_size` extension of GCC and Clang.

What the extension has no operator for becomes a loop over the lanes. A vector of bools is a mask:
signed integers that are 0 or -1, as wide as the values that were compared.
"""

from collections.abc import Callable

from primscript.backend.source.code import Code, Level, apply, infix, prefix
from primscript.backend.source.emitter import Emitter
from primscript.backend.source.expressions import Steps
from primscript.backend.source.lanes import Lane, contiguous_start
from primscript.backend.source.scalars import BITWISE
from primscript.ir.core import E, S, ops
from primscript.ir.core.dtype import INT32, DType, dtype_of
from primscript.ir.core.intrinsics import INTRINSICS, is_volatile
from primscript.ir.core.node import children, each, map_children

# Subtracting zero keeps the sign of -0.0, which adding would not.
_SPLAT = "#define PS_SPLAT(type, x) ((__typeof__((type){0}[0]))(x) - (type){0})"
_SELECT = """
#define PS_SELECT(mask, a, b) \\
  ((__typeof__(a))(((mask) & (__typeof__(mask))(a)) | (~(mask) & (__typeof__(mask))(b))))
"""
_LANE = "lane of a vector"  # the name of a call that only this file makes
_SHIFTS = {"shift_left": "<<", "shift_right": ">>"}


def _integers(like: DType, kind: str = "int") -> DType:
    return dtype_of(f"{kind}{max(like.bits, 8)}").with_lanes(like.lanes)


def _is_unpadded(dtype: DType) -> bool:
    """Other vectors are padded up to a power of two."""
    return dtype.lanes & (dtype.lanes - 1) == 0


class VectorEmitter(Emitter):
    reserved = frozenset({"PS_SPLAT", "PS_SELECT"})

    def type_name(self, dtype: DType) -> str:
        if dtype.lanes == 1:
            return super().type_name(dtype)
        if not dtype.is_number:
            raise self.refuse("vectors of pointers")
        name = _integers(dtype) if dtype.is_bool else dtype
        size = name.scalar.itemsize << (name.lanes - 1).bit_length()
        lane = self.type_name(name.scalar)
        return self.helper(name, f"typedef {lane} {name} __attribute__((vector_size({size})));")

    def zero(self, dtype: DType) -> Code:
        return super().zero(dtype) if dtype.lanes == 1 else Code(f"({self.type_name(dtype)}){{0}}", dtype)

    def assignment(self, variable: Code, value: Code) -> str:
        return super().assignment(variable, self._like(value, variable.dtype))

    def bind(self, var: E.Var, value: E.PrimExpr) -> Steps[None]:
        self.values[var] = self.define(var.name or "t", (yield value))

    # Whole vectors

    def vector(self, item: E.PrimExpr) -> Steps[Code]:
        match item:
            case E.Let() | E.Var() | E.FuncCall() | E.BufferLoad(indices=(), predicate=None):
                return (yield from self.scalar(item))
            case E.Call() if item.op not in (*INTRINSICS, "reinterpret", "check_index"):
                return (yield from self.call(item))
            case E.IfThenElseExpr() if item.condition.dtype.lanes == 1:
                return (yield from self.conditional(item))
            case E.BufferLoad(predicate=None) if place := (yield from self._place(item, "const ")):
                return self._is_set(place) if item.dtype.is_bool else place
            case E.BufferLoad() | E.IfThenElseExpr() | E.And() | E.Or():  # each lane has its own way
                return (yield from self._lane_by_lane(item))
            case E.Broadcast():
                return self._splat((yield item.value), item.dtype)
            case E.Ramp():
                counted = f"({self.type_name(item.dtype)}){{{', '.join(map(str, range(item.lanes)))}}}"
                steps = self.stand_in(Code(counted, item.dtype))
                return (yield (steps if E.int_value(item.stride) == 1 else steps * item.stride) + item.base)
        operands = yield from each([part for part in children(item) if isinstance(part, E.PrimExpr)])
        if whole := self.operation(item, operands):
            return whole
        item = self._with_operands(item, operands)
        if not isinstance(item, E.Shuffle):
            return (yield from self._lane_by_lane(item))
        lanes = yield from each((yield from self.lanes(item)))
        return Code(f"({self.type_name(item.dtype)}){{{', '.join(map(_as_lane, lanes))}}}", item.dtype)

    def operation(self, item: E.PrimExpr, args: list[Code]) -> Code | None:
        """The operation on whole vectors, if there is one."""
        name = item.op if isinstance(item, E.Call) else ""
        if isinstance(item, E.Cast):
            return self._cast(args[0], item.value.dtype, item.dtype)
        if isinstance(item, E.Select):
            return self._select(args[0], args[1], self._like(args[2], args[1].dtype))
        if isinstance(item, E.Not) or name == "bitwise_not":
            return prefix("~", args[0])
        if name in BITWISE:
            return infix(args[0], BITWISE[name], self._like(args[1], args[0].dtype))
        if name in _SHIFTS:
            return self._arithmetic(_SHIFTS[name], *args)
        if name == "abs":
            return self._absolute(self.named(args[0]))
        if name == "reinterpret" and _is_unpadded(item.dtype) and args[0].dtype.lanes > 1:
            return None if item.dtype.is_bool else self.convert(args[0], item.dtype)
        if not isinstance(item, E.Binary) or item.a.dtype.is_bool:
            return None
        if isinstance(item, E.Compare):
            return self._compare(item.symbol, *args)
        if isinstance(item, E.Min | E.Max):
            a, b = map(self.named, args)
            return self._select(self._compare("<" if isinstance(item, E.Min) else ">", a, b), a, b)
        if isinstance(item, E.Div | E.Mod) and item.dtype.is_int and not _is_unpadded(item.dtype):
            return None  # the padding would be divided by zero
        return self._arithmetic(item.symbol or "%", *args)

    def _splat(self, value: Code, dtype: DType) -> Code:
        self.helper("PS_SPLAT", _SPLAT)
        return apply("PS_SPLAT", [self.type_name(dtype), _as_lane(value)], dtype)

    def _arithmetic(self, symbol: str, a: Code, b: Code) -> Code:
        if a.dtype.kind != "int" or symbol not in ("+", "-", "*", "<<"):
            return infix(a, symbol, b)
        left, right = (x.unsigned or self.convert(x, _integers(x.dtype, "uint")) for x in (a, b))
        result = infix(left, symbol, right)
        return self.convert(result, a.dtype)._replace(unsigned=result)

    def _absolute(self, a: Code) -> Code:
        bits, zero = _integers(a.dtype), self.zero(a.dtype)
        if not a.dtype.is_float:
            return self._select(self._compare("<", a, zero), self._arithmetic("-", zero, a), a)
        size = self.integer(bits.int_range[1], bits.scalar)
        return self.convert(infix(self.convert(a, bits), "&", size), a.dtype)

    def _compare(self, symbol: str, a: Code, b: Code) -> Code:
        return self.convert(infix(a, symbol, b), _integers(a.dtype))

    def _is_set(self, value: Code) -> Code:
        return self._compare("!=", value, self.zero(value.dtype))

    def _select(self, condition: Code, a: Code, b: Code) -> Code:
        if condition.dtype.lanes == 1:
            return Code(f"{condition.within(Level.OR)} ? ({a}) : ({b})", a.dtype, Level.LOOSE)
        mask = self.named(self._like(condition, _integers(a.dtype)), "mask")
        return apply(self.helper("PS_SELECT", _SELECT), [mask, self.named(a), self.named(b)], a.dtype)

    def _like(self, value: Code, dtype: DType) -> Code:
        """Each lane converted to another type. This also changes the width of a mask."""
        if dtype.lanes == 1 or self.type_name(value.dtype) == self.type_name(dtype):
            return value._replace(dtype=dtype)
        return apply("__builtin_convertvector", [value, self.type_name(dtype)], dtype)

    def _cast(self, value: Code, old: DType, new: DType) -> Code | None:
        if "float16" in (old.scalar, new.scalar):
            return None
        if new.is_bool:
            return self._is_set(value)
        return self._like(prefix("-", value) if old.is_bool else value, new)

    # Memory

    def _place(self, access: E.BufferLoad | S.BufferStore, qualifier: str) -> Steps[Code | None]:
        """The whole vector where it lies in memory, if its elements are neighbours."""
        dtype, start = access.buffer.access_dtype(access.indices), contiguous_start(access.indices[0])
        if start is None or not _is_unpadded(dtype):
            return None
        attributes = f"__attribute__((aligned({dtype.scalar.itemsize}), may_alias))"
        kind = self.type_name(dtype)
        unaligned = self.helper(f"{kind}_u", f"typedef {kind} {kind}_u {attributes};")
        element = self.element(access.buffer, (yield start))
        return Code(f"*({qualifier}{unaligned}*)&{element}", dtype, Level.UNARY)

    def store(self, stmt: S.BufferStore) -> None:
        if stmt.value.dtype.lanes > 1 and not stmt.indices and stmt.predicate is None:
            self.line(self.assignment(self.read(stmt.buffer, None), self.expr(stmt.value)))
        else:
            super().store(stmt)

    def store_lanes(self, stmt: S.BufferStore) -> Steps[None]:
        value = yield stmt.value
        if stmt.predicate is None and (place := (yield from self._place(stmt, ""))):
            self.line(self.assignment(place, prefix("-", value) if place.dtype.is_bool else value))
            return
        held = [self.held(stmt.value, value)]
        for part in (stmt.indices[0], stmt.predicate):
            if isinstance(part, E.Ramp) and not is_volatile(part):
                held.append(part)
            elif part is not None:
                held.append(self.held(part, (yield part)))

        def store(lane: E.Var) -> Steps[None]:
            parts = [self.lane(part, lane) for part in held]
            self.include([], parts[1])
            element, index, *masks = yield from each(parts)
            if masks:
                self.line(f"if (!{masks[0].within(Level.ATOM)}) {{ continue; }}")
            self.write(stmt.buffer, index, element)

        yield from self._for_lanes(value.dtype.lanes, store)

    # Single lanes

    def lane_place(self, vector: Code, lane: Code) -> str:
        """One lane of a named vector."""
        return f"{vector}[{lane}]"

    def held(self, item: E.PrimExpr, code: Code) -> E.PrimExpr:
        """A stand-in for a value that is computed already."""
        if isinstance(item, E.StringImm):
            return item
        var = E.Var("", item.dtype)  # a mask's code has another dtype
        self.values[var] = self.named(code)
        return var

    def _with_operands(self, item: E.PrimExpr, operands: list[Code]) -> E.PrimExpr:
        codes = iter(operands)
        return map_children(item, lambda part: self.held(part, next(codes)))

    def _for_lanes(self, count: int, body: Callable[[E.Var], Steps[None]]) -> Steps[None]:
        lane = Code(self.names.fresh("lane"), INT32, known=(0, count - 1))
        with self.branch() as lines:
            yield from body(self.stand_in(lane))
        with self.braces(self.loop_header(lane, self.zero(INT32), self.integer(count, INT32))):
            self.line(*lines)

    def _lane_by_lane(self, item: E.PrimExpr) -> Steps[Code]:
        result = self.variable("t", item.dtype, self.zero(item.dtype))

        def compute(lane: E.Var) -> Steps[None]:
            value = yield self.lane(item, lane)
            self.line(f"{self.lane_place(result, self.values[lane])} = {_as_lane(value)};")

        yield from self._for_lanes(item.dtype.lanes, compute)
        return result

    def ready_lane(self, vector: E.PrimExpr, lane: Lane) -> E.PrimExpr | None:
        is_local = isinstance(vector, E.BufferLoad) and not vector.indices
        is_foreign = isinstance(vector, E.Call) and vector.op.startswith("call_")
        if vector.dtype.lanes > 1 and (vector in self.values or is_local or is_foreign):
            return E.Call(vector.dtype.scalar, _LANE, (vector, ops.index(lane)))
        return None

    def from_vectors(self, item: E.PrimExpr) -> Steps[Code]:
        operands = yield from each([part for part in children(item) if isinstance(part, E.PrimExpr)])
        if isinstance(item, E.Call) and item.dtype.is_int and not operands[0].dtype.is_bool:
            return self.convert(operands[0], item.dtype)
        return (yield self.lane(self._with_operands(item, operands), 0))

    def call(self, item: E.Call) -> Steps[Code]:
        if item.op != _LANE:
            return (yield from super().call(item))
        vector, lane = yield from each(item.args)
        value = Code(self.lane_place(self.named(vector), lane), item.dtype)
        return infix(value, "!=", self.zero(INT32)) if item.dtype.is_bool else value


def _as_lane(value: Code) -> str:
    return f"-(int){value.within(Level.UNARY)}" if value.dtype.is_bool else value.text
