"""Spell out the operations whose meaning here differs from a machine's, for back ends that need it.

a // 3   ->   T.truncdiv(a, 3) - T.Cast("int32", (T.truncmod(a, 3) != 0) & (a ^ 3 < 0))

Afterwards `Div`, `Mod`, shifts and casts meet only operands on which C and LLVM agree with us.
"""

import enum
import math
from collections.abc import Callable
from typing import Any

from primscript.ir.analysis.symbols import is_shared
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, Node, PrimFunc, ops, replace, rewrite, substitute, walk
from primscript.ir.core.dtype import FLOAT32, FLOAT64, DType
from primscript.ir.core.expr import PrimExpr
from primscript.ir.core.intrinsics import INTRINSICS, call, reinterpret
from primscript.ir.core.node import children
from primscript.ir.core.stmt import Allocate, Bind, Stmt, seq
from primscript.ir.passes.walker import Walker

_DIGITS = {32: 24, 64: 53}  # of a float, by its width


class Expand(enum.Flag):
    DIVISION = enum.auto()  # floor division and remainder, and division by 0 or -1
    SHIFTS = enum.auto()  # by a negative or too large amount
    MIN_MAX = enum.auto()  # of floats, which propagate NaN
    CASTS = enum.auto()  # from floats to integers, which saturate
    BFLOAT16 = enum.auto()  # leaves only loads, stores, choices and reinterprets of it
    FLOAT16 = enum.auto()  # computes in float32, and leaves only casts to and from that
    ALL = DIVISION | SHIFTS | MIN_MAX | CASTS | BFLOAT16 | FLOAT16


def expand_arithmetic(func: PrimFunc, what: Expand = Expand.ALL) -> PrimFunc:
    expander = _Expander(what)
    func = expander.run(func)
    return substitute(func, {old: replace(old, shape=(count,)) for old, count in expander.counts.items()})


def let(body: Callable[..., PrimExpr], *values: PrimExpr) -> PrimExpr:
    """`body(*values)`, with each value evaluated once however often it is used."""
    names = [value if _is_trivial(value) else E.Var("t", value.dtype) for value in values]
    result = body(*names)
    for name, value in reversed(list(zip(names, values, strict=True))):
        if name is not value and isinstance(name, E.Var):
            result = E.Let(name, value, result)
    return result


def _is_trivial(value: PrimExpr) -> bool:
    return not (value.value if isinstance(value, E.Broadcast) else value).plan.children


def _constant(value: PrimExpr) -> Any:
    inner = value.value if isinstance(value, E.Broadcast) else value
    return inner.value if isinstance(inner, E.IntImm | E.FloatImm) else None


class _Expander(Walker):
    def __init__(self, what: Expand) -> None:
        self.what = what
        self.counts: dict[Buffer, PrimExpr] = {}
        narrow = {Expand.BFLOAT16: "bfloat16", Expand.FLOAT16: "float16"}
        self.narrow = {dtype for flag, dtype in narrow.items() if flag in what}

    def expression(self, expr: PrimExpr, known: Analyzer) -> PrimExpr:
        return rewrite(expr, lambda item: self.expand(item, known))

    def statement(self, stmt: Stmt, known: Analyzer) -> Stmt:
        divisions = (item for item in walk(stmt) if isinstance(item, E.FloorDiv | E.FloorMod))
        if not isinstance(stmt, Allocate) or next(divisions, None) is None:
            return super().statement(stmt, known)
        # A flat buffer's size is evaluated, so it needs expanding like any other value.
        (size,) = stmt.buffer.shape
        if is_shared(stmt.buffer):  # the launch sizes it, from the parameters alone
            self.counts[stmt.buffer] = self.expression(size, Analyzer())
            return stmt
        count = self.counts.setdefault(stmt.buffer, E.Var(f"{stmt.buffer.name}_size", size.dtype))
        assert isinstance(count, E.Var)
        return seq(Bind(count, self.expression(size, known)), stmt)

    def expand(self, item: Node, known: Analyzer) -> PrimExpr | None:
        if isinstance(item, E.Cast):
            return self.cast(item.value, item.dtype)
        if not (isinstance(item, E.Binary) or (isinstance(item, E.Call) and item.op in INTRINSICS)):
            return None
        operands: Any = children(item)
        if operands[0].dtype.scalar in self.narrow:
            if isinstance(item, E.Call) and item.op == "nextafter":
                return let(self.next_after, *operands)
            wide = [self.cast(operand, FLOAT32) for operand in operands]
            result = call(item.op, *wide) if isinstance(item, E.Call) else type(item)(*wide)
            expanded = self.expand(result, known)
            return self.cast(result if expanded is None else expanded, item.dtype)
        if isinstance(item, E.Call) and item.op.startswith("shift_") and Expand.SHIFTS in self.what:
            return let(lambda a, b: _shift(item.op, a, b), *operands)
        if isinstance(item, E.Min | E.Max):
            return _extreme(item) if item.dtype.is_float and Expand.MIN_MAX in self.what else None
        if isinstance(item, E.Div | E.Mod | E.FloorDiv | E.FloorMod) and Expand.DIVISION in self.what:
            return _float_division(item) if item.dtype.is_float else _division(item, known)
        return None

    def next_after(self, x: PrimExpr, toward: PrimExpr) -> PrimExpr:
        """One step in the 16 bits, which a step in float32 would round away."""
        a, b, bits = self.cast(x, FLOAT32), self.cast(toward, FLOAT32), reinterpret(_like("uint16", x), x)
        from_zero = (reinterpret(bits.dtype, toward) & 0x8000) | 1
        stepped = ops.select(a == 0, from_zero, ops.select((a < b) == (a > 0), bits + 1, bits - 1))
        return ops.select(a != a, x, ops.select((a == b) | (b != b), toward, reinterpret(x.dtype, stepped)))

    def cast(self, value: PrimExpr, dtype: Any) -> PrimExpr:
        source, wanted = value.dtype.scalar, dtype.scalar
        if source == wanted or (isinstance(value, E.FloatImm) and wanted.is_float):
            return ops.cast(value, wanted)
        if source in self.narrow and wanted != FLOAT32:
            return self.cast(self.cast(value, FLOAT32), wanted)
        if source == "bfloat16" and source in self.narrow:
            bits = ops.cast(reinterpret(_like("uint16", value), value), "uint32")
            return reinterpret(_like(FLOAT32, value), bits << 16)
        if wanted in self.narrow:
            single = let(_round_to_odd, value) if source == FLOAT64 else ops.cast(value, FLOAT32)
            return let(_to_bfloat16, single) if wanted == "bfloat16" else ops.cast(single, wanted)
        if source.is_float and wanted.is_int and Expand.CASTS in self.what:
            return let(lambda x: saturate(x, wanted), ops.cast(value, FLOAT32) if source.bits < 32 else value)
        return ops.cast(value, wanted)


def _like(dtype: str, value: PrimExpr) -> str:
    return ops.const(0, dtype).dtype.with_lanes(value.dtype.lanes)


def _to_bfloat16(x: PrimExpr) -> PrimExpr:
    bits = reinterpret(_like("uint32", x), x)
    rounded = ops.select(x != x, (bits >> 16) | 0x40, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
    return reinterpret(_like("bfloat16", x), ops.cast(rounded, "uint16"))


def _round_to_odd(x: PrimExpr) -> PrimExpr:
    """A float32 that rounds to 16 bits as the float64 would: rounding to nearest twice may not."""

    def sticky(near: PrimExpr) -> PrimExpr:
        back = ops.cast(near, FLOAT64)
        bits = reinterpret(_like("uint32", x), near) - ops.cast(abs(back) > abs(x), "uint32")
        return reinterpret(near.dtype, bits | ops.cast(back != x, "uint32"))

    return let(sticky, ops.cast(x, FLOAT32))


def saturate(
    x: PrimExpr, dtype: DType, truncate: Callable[[PrimExpr, DType], PrimExpr] = ops.cast
) -> PrimExpr:
    """A float cast to an integer, by a `truncate` that is given only values in range."""
    low, high = dtype.int_range
    spare = max(high.bit_length() - _DIGITS[x.dtype.bits], 0)
    largest = high >> spare << spare  # that the float holds
    # Each select is one `max` or `min` instruction on x86. The first takes NaN to `low`.
    number = ops.select(call("isnan", x), 0.0, x) if low else x
    above = let(lambda v: ops.select(v > float(low), v, float(low)), number)
    result = truncate(let(lambda v: ops.select(v < float(largest), v, float(largest)), above), dtype)
    return ops.select(x > float(largest), ops.const(high, dtype), result) if spare else result


def _shift(op: str, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    bits, count = a.dtype.bits, _constant(b)
    if count is not None and 0 <= count < bits:
        return call(op, a, b)
    valid = (b >= 0) & (b < bits) if b.dtype.kind == "int" else b < bits
    if op == "shift_right" and a.dtype.kind == "int":
        return call(op, a, ops.select(valid, b, bits - 1))
    return ops.select(valid, call(op, a, b & (bits - 1)), 0)


def _extreme(item: E.Min | E.Max) -> PrimExpr:
    beats = E.GT if isinstance(item, E.Max) else E.LT
    a, b = (item.b, item.a) if _constant(item.b) is not None else (item.a, item.b)
    # The plain choice is one instruction, and already gives `b` when that is NaN.
    if _constant(a) is not None and not math.isnan(_constant(a)):
        return let(lambda x, y: E.Select(beats(x, y), x, y), a, b)
    # With `y` for the NaN, LLVM would merge the two choices into one that is no longer that instruction.
    return let(lambda x, y: ops.select(call("isnan", y), math.nan, E.Select(beats(y, x), y, x)), a, b)


def _float_division(item: E.Binary) -> PrimExpr | None:
    if isinstance(item, E.Div | E.Mod):
        return call("fmod", item.a, item.b) if isinstance(item, E.Mod) else None

    def python(a: PrimExpr, b: PrimExpr, rest: PrimExpr) -> PrimExpr:
        wraps = (rest != 0) & ((rest < 0) != (b < 0))
        if isinstance(item, E.FloorMod):
            return ops.select(wraps, rest + b, ops.select(rest == 0, call("copysign", 0.0, b), rest))
        whole = call("nearbyint", (a - rest) / b) - ops.cast(wraps, a.dtype)
        return ops.select(b == 0, a / b, ops.select(whole == 0, call("copysign", 0.0, a / b), whole))

    return let(lambda a, b: let(lambda rest: python(a, b, rest), call("fmod", a, b)), item.a, item.b)


def _is_natural(value: PrimExpr, known: Analyzer) -> bool:
    """Whether it is not negative. The analyzer trusts arithmetic on sizes, but in 32 bits that does wrap."""
    poly = known.exact(value)
    whole = value.dtype.bits == 64 or isinstance(value, E.Var) or math.isfinite(known.interval(poly)[1])
    return whole and known.nonnegative(poly)


def _division(item: E.Binary, known: Analyzer) -> PrimExpr:
    quotient, floors = isinstance(item, E.Div | E.FloorDiv), isinstance(item, E.FloorDiv | E.FloorMod)
    native, divisor, signed = E.Div if quotient else E.Mod, _constant(item.b), item.dtype.kind == "int"
    if floors and divisor is not None and divisor > 0 and divisor & (divisor - 1) == 0:
        return item.a >> divisor.bit_length() - 1 if quotient else item.a & divisor - 1  # type: ignore[no-any-return]
    scalar = item.dtype.lanes == 1
    safe = divisor not in (None, 0, -1) or (scalar and known.positive(known.exact(item.b)))
    same_sign = not signed or (scalar and all(_is_natural(x, known) for x in (item.a, item.b)))

    def divide(a: PrimExpr, b: PrimExpr) -> PrimExpr:
        if not floors or same_sign:
            return native(a, b)
        wraps = (E.Mod(a, b) != 0) & ((a ^ b) < 0)
        return native(a, b) - ops.cast(wraps, a.dtype) if quotient else native(a, b) + ops.select(wraps, b, 0)

    def guarded(a: PrimExpr, b: PrimExpr) -> PrimExpr:
        odd = (b == 0) | (b == -1) if signed else b == 0
        result = let(lambda usable: divide(a, usable), ops.select(odd, 1, b))
        return ops.select(odd, a * b, result) if quotient else result

    if safe and (same_sign or not floors):
        return native(item.a, item.b)
    return let(divide if safe else guarded, item.a, item.b)
