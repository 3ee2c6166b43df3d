"""Building expressions from any operands: conversion, type promotion and constant folding."""

import ast
import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, TypeVar

from primscript.ir.core import expr as E
from primscript.ir.core import upward
from primscript.ir.core.dtype import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType, dtype_of
from primscript.ir.core.errors import COMPLEX_ADVICE, ProgramError, TypeMismatchError
from primscript.ir.core.expr import FloatImm, IntImm, PrimExpr, Var, int_value
from primscript.ir.core.node import find
from primscript.ir.core.operators import Operand
from primscript.ir.core.tracing import default_float

# Conversion


@functools.cache
def size_symbol(name: str) -> Var:
    """The size that a `TypeVar`, a `T.Dim` or a string in a shape stands for."""
    return Var(name, INT64)


def is_operand(value: object) -> bool:
    return isinstance(value, Operand | numbers.Real | TypeVar) or _is_numpy_scalar(value)


def _is_numpy_scalar(value: object) -> bool:
    return type(value).__module__ in ("numpy", "ml_dtypes") and getattr(value, "ndim", 1) == 0


def const(value: float, dtype: object = None) -> PrimExpr:
    """A constant of `dtype`, or else of the type that the Python value has by default."""
    if dtype is None:
        return as_expr(value)
    kind = dtype_of(dtype)
    if type(value) is int and kind in (INT32, INT64):  # by far the commonest
        return IntImm(kind, value)
    if kind.is_float:
        return broadcast(FloatImm(kind.scalar, value), kind.lanes)
    if isinstance(value, float) and not math.isfinite(value):
        raise TypeMismatchError(f"{value} does not fit in {kind}")
    whole = int(bool(value)) if kind.is_bool else int(value)
    return broadcast(IntImm(kind.scalar, whole), kind.lanes)


def as_expr(value: Any, like: DType | None = None) -> PrimExpr:
    """The value as an expression. A Python number takes the type `like` if it fits there."""
    if isinstance(value, PrimExpr):
        return value
    if isinstance(value, Operand):
        return value.as_expr()
    if _is_numpy_scalar(value):
        # NumPy's functions give these for any Python number, which must not slow a float32 kernel.
        if value.dtype.name == FLOAT64 and default_float() == FLOAT64 and (like is None or like.is_float):
            like = FLOAT64
        value = value.item()
    if isinstance(value, int | float):
        return const(value, _literal_dtype(value, like))
    if isinstance(value, TypeVar):
        return size_symbol(value.__name__)
    if isinstance(value, str):
        return E.StringImm(value)
    if getattr(value, "is_symbol", False):
        raise TypeMismatchError(f"expected a value, but `{value.name}` is a whole array; index it")
    hint = f"; {COMPLEX_ADVICE}" if isinstance(value, complex) else ""
    raise TypeMismatchError(f"expected a number or an expression, but found {type(value).__name__}{hint}")


def _literal_dtype(value: float, like: DType | None) -> DType:
    if like is not None and like.is_float:
        return like.scalar
    if isinstance(value, float):
        return default_float()
    if like is not None and like.is_int and like.holds(value):
        return like.scalar
    if isinstance(value, bool):
        return BOOL
    return INT32 if INT32.holds(value) else INT64 if value < 1 << 63 else UINT64


def index(value: Any) -> PrimExpr:
    """The value as an integer expression."""
    result = as_expr(value)
    if not result.dtype.is_int:
        hint = "; use `//` or T.int32(...)" if result.dtype.is_float else ""
        raise TypeMismatchError(f"expected an integer, but `{result}` is {result.dtype}{hint}")
    return result


def shape(value: Any) -> tuple[PrimExpr, ...]:
    """A shape from a sequence of extents or a single one. A string is arithmetic on named sizes."""
    parts = value if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    return tuple(index(evaluate_extent(part) if isinstance(part, str) else part) for part in parts)


def evaluate_extent(text: str) -> Any:
    """The value of arithmetic on named sizes, such as "n * 2"."""
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except SyntaxError:
        raise ProgramError(f"the extent {text!r} is not an expression") from None
    sizes = {part.id: size_symbol(part.id) for part in ast.walk(tree) if isinstance(part, ast.Name)}
    if "T" in sizes and "T." in text:  # TVM prints extents such as "n * T.int64(2)"
        sizes["T"] = import_module("primscript.ir.core.functions").InExtents()
    return eval(compile(tree, "<extent>", "eval"), sizes)


def cast(value: Any, dtype: object) -> PrimExpr:
    """The value converted to `dtype`. A scalar `dtype` applies to each lane of a vector."""
    kind = dtype_of(dtype)
    source = as_expr(value, kind)
    if kind.lanes == 1 and source.dtype.lanes > 1:
        kind = kind.with_lanes(source.dtype.lanes)
    if source.dtype == kind:
        return source
    if source.dtype.lanes != kind.lanes:
        return broadcast(cast(source, kind.scalar), kind.lanes)
    if not (source.dtype.is_number and kind.is_number):
        raise TypeMismatchError(f"cannot convert `{source}` from {source.dtype} to {kind}")
    if isinstance(source, IntImm) and kind.is_int:
        return IntImm(kind, kind.wrap(source.value))
    # A wider integer would be rounded twice on its way through a Python float.
    if isinstance(source, IntImm) and abs(source.value) < 1 << 53:
        return const(source.value, kind)
    if isinstance(source, FloatImm) and kind.is_float:
        return FloatImm(kind, source.value)
    return E.Cast(kind, source)


def assignable(value: Any, dtype: DType, what: str) -> PrimExpr:
    """The value converted for storing into `what`. Dropping a fraction needs an explicit cast."""
    if isinstance(value, float) and value.is_integer() and not dtype.is_float:
        value = int(value)
    if isinstance(value, int) and dtype.is_int:
        return const(value, dtype)
    source = as_expr(value, dtype)
    truncates = source.dtype.is_float and not dtype.is_float
    if truncates or source.dtype.lanes not in (1, dtype.lanes):
        hint = f"; write T.{dtype}(...) to truncate it, or make {what} a float" if truncates else ""
        raise TypeMismatchError(f"{what} holds {dtype}, but the value is {source.dtype}{hint}")
    return cast(source, dtype)


def truth(value: Any) -> PrimExpr:
    """Whether the value is not zero."""
    source = as_expr(value)
    return source if source.dtype.is_bool else ne(source, 0)


def promote(a: DType, b: DType) -> DType:
    """The type that an operation on an `a` and a `b` is done in."""
    if a == b:
        return a
    if not (a.is_number and b.is_number) or (1 not in (a.lanes, b.lanes) and a.lanes != b.lanes):
        raise TypeMismatchError(f"cannot combine {a} with {b}")
    if {a.scalar, b.scalar} == {"float16", "bfloat16"}:
        return FLOAT32.with_lanes(max(a.lanes, b.lanes))
    wider = max(a, b, key=lambda kind: (kind.is_float, kind.bits, kind.kind == "uint"))
    return wider.with_lanes(max(a.lanes, b.lanes))


def common_dtype(a: DType, b: DType) -> DType:
    """Like `promote`, but for choosing between two values: a negative one stays negative if it can."""
    kind = promote(a, b)
    if kind.kind == "uint" and "int" in (a.kind, b.kind) and kind.bits < 64:
        return (INT64 if kind.bits == 32 else INT32).with_lanes(kind.lanes)
    return kind


def unify(a: Any, b: Any) -> tuple[PrimExpr, PrimExpr]:
    """Both values in one type."""
    left, right = _meet(a, b)
    if left.dtype is right.dtype:
        return left, right
    kind = promote(left.dtype, right.dtype)
    return cast(left, kind), cast(right, kind)


def _meet(a: Any, b: Any) -> tuple[PrimExpr, PrimExpr]:
    if isinstance(b, Operand) and not isinstance(a, Operand):
        right = b.as_expr()
        return as_expr(a, right.dtype), right
    left = as_expr(a)
    return left, as_expr(b, left.dtype)


def broadcast(value: Any, lanes: int) -> PrimExpr:
    source = as_expr(value)
    if lanes == source.dtype.lanes:
        return source
    if source.dtype.lanes != 1:
        raise TypeMismatchError(f"cannot broadcast {source.dtype} to {lanes} lanes")
    return E.Broadcast(source, int(lanes))


def ramp(base: Any, stride: Any, lanes: int) -> PrimExpr:
    first, step = unify(base, stride)
    if index(first).dtype.lanes != 1:
        raise TypeMismatchError(f"a ramp starts from a scalar, not from {first.dtype}")
    return first if lanes == 1 else E.Ramp(first, step, int(lanes))


# Arithmetic


def _truncdiv(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


# What each binary node computes on Python's numbers, before the result wraps to its dtype.
MEANINGS: dict[type[E.Binary], Callable[[Any, Any], Any]] = {
    E.Add: operator.add,
    E.Sub: operator.sub,
    E.Mul: operator.mul,
    E.Div: _truncdiv,
    E.Mod: lambda a, b: a - b * _truncdiv(a, b) if b else 0,
    E.FloorDiv: lambda a, b: a // b if b else 0,
    E.FloorMod: lambda a, b: a % b if b else 0,
    E.Min: min,
    E.Max: max,
    E.And: min,
    E.Or: max,
    E.EQ: operator.eq,
    E.NE: operator.ne,
    E.LT: operator.lt,
    E.LE: operator.le,
    E.GT: operator.gt,
    E.GE: operator.ge,
}
NEGATIONS = {E.LT: E.GE, E.LE: E.GT, E.GT: E.LE, E.GE: E.LT, E.EQ: E.NE, E.NE: E.EQ}  # for integers
_RIGHT_IDENTITY = {E.Add: 0, E.Sub: 0, E.Mul: 1, E.Div: 1, E.FloorDiv: 1, E.And: 1, E.Or: 0}
_ORDERING = (E.Compare, E.Min, E.Max)
_LEFT_IDENTITY = {E.Add: 0, E.Mul: 1, E.And: 1, E.Or: 0}


def fold(kind: type[E.Binary], a: PrimExpr, b: PrimExpr) -> PrimExpr | None:
    """The result, if integer constants decide it."""
    if isinstance(b, IntImm):
        if isinstance(a, IntImm):
            dtype = BOOL if issubclass(kind, E.Compare) else a.dtype
            return IntImm(dtype, dtype.wrap(int(MEANINGS[kind](a.value, b.value))))
        return a if b.value == _RIGHT_IDENTITY.get(kind) else None
    if isinstance(a, IntImm):
        if a.value == _LEFT_IDENTITY.get(kind):
            return b
        return a if kind in (E.And, E.Or) else None
    return None


def binary(kind: type[E.Binary], a: Any, b: Any) -> PrimExpr:
    if kind in (E.And, E.Or):
        a, b = truth(a), truth(b)
    elif issubclass(kind, _ORDERING):
        a, b = _meet(a, b)
        if a.dtype is not b.dtype and {a.dtype.kind, b.dtype.kind} == {"int", "uint"}:
            return _across_signs(kind, a, b)
    left, right = unify(a, b)
    if not left.dtype.is_number:
        raise TypeMismatchError(f"expected numbers, but `{left}` is {left.dtype}")
    if left.dtype.is_bool and not issubclass(kind, E.Compare | E.And | E.Or | E.Min | E.Max):
        left, right = cast(left, INT32), cast(right, INT32)
    folded = fold(kind, left, right)
    return kind(left, right) if folded is None else folded


def _across_signs(kind: type[E.Binary], a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """Order a signed and an unsigned value. In the unsigned type, -1 would be greater than 1."""
    common = common_dtype(a.dtype, b.dtype)
    ordered = binary(kind, cast(a, common), cast(b, common))
    signed, unsigned = (a, b) if a.dtype.kind == "int" else (b, a)
    if common.kind == "int" or (isinstance(signed, IntImm) and signed.value >= 0):
        return ordered
    if kind is E.Min:
        return select(signed < 0, cast(signed, INT64), cast(ordered, INT64))
    if kind is E.Max:
        return select(signed < 0, unsigned, ordered)
    if kind in (E.EQ, E.NE):  # which must stay nodes that Python can test
        return kind(logical_or(signed < 0, ne(cast(a, common), cast(b, common))), const(False))
    return select(signed < 0, MEANINGS[kind](*((-1, 0) if signed is a else (0, -1))), ordered)


def _builder(kind: type[E.Binary]) -> Callable[[Any, Any], PrimExpr]:
    return functools.partial(binary, kind)


add, sub, mul = _builder(E.Add), _builder(E.Sub), _builder(E.Mul)
truncdiv, truncmod = _builder(E.Div), _builder(E.Mod)
floordiv, floormod = _builder(E.FloorDiv), _builder(E.FloorMod)
minimum, maximum = _builder(E.Min), _builder(E.Max)
logical_and, logical_or = _builder(E.And), _builder(E.Or)
eq, ne = _builder(E.EQ), _builder(E.NE)
lt, le, gt, ge = _builder(E.LT), _builder(E.LE), _builder(E.GT), _builder(E.GE)


def true_divide(a: Any, b: Any) -> PrimExpr:
    left, right = unify(a, b)
    if not left.dtype.is_float:
        raise TypeMismatchError(
            "`/` on two integers is ambiguous: use `//` to floor, T.truncdiv to round towards "
            "zero, or convert one of them with T.float32(...)"
        )
    return E.Div(left, right)


def ceildiv(a: Any, b: Any) -> PrimExpr:
    """The quotient rounded up, for every sign."""
    left, right = unify(index(a) if isinstance(a, Operand) else a, b)
    if isinstance(left, IntImm) and isinstance(right, IntImm):
        return const(left.dtype.wrap(-(-left.value // right.value) if right.value else 0), left.dtype)
    # This form is easier to analyse, but its sum could overflow on data.
    if (int_value(right) or 0) > 0 and left.dtype.bits >= 32 and not find(left, E.BufferLoad):
        return floordiv(left + (right - 1), right)
    return floordiv(left, right) + cast(ne(floormod(left, right), 0), left.dtype)


def distance(start: PrimExpr, stop: PrimExpr) -> PrimExpr:
    """`stop - start`, with common terms cancelled."""
    if int_value(start) == 0:
        return stop
    simplest: PrimExpr = upward.simplify(sub(stop, start))
    return simplest


def product(factors: Iterable[PrimExpr]) -> PrimExpr:
    return functools.reduce(mul, factors, const(1, INT64))


def negate(value: Any) -> PrimExpr:
    source = as_expr(value)
    if isinstance(source, FloatImm):
        return FloatImm(source.dtype, -source.value)
    return mul(source, -1) if source.dtype.kind != "uint" else sub(0, source)


def logical_not(value: Any) -> PrimExpr:
    source = truth(value)
    return const(not source.value, BOOL) if isinstance(source, IntImm) else E.Not(source)


def all_of(*conditions: Any) -> PrimExpr:
    return functools.reduce(logical_and, conditions, const(True, BOOL))


def any_of(*conditions: Any) -> PrimExpr:
    return functools.reduce(logical_or, conditions, const(False, BOOL))


def conjuncts(condition: PrimExpr | None) -> list[PrimExpr]:
    """The conditions that are joined by `and`, in order."""
    found, stack = [], [] if condition is None else [condition]
    while stack:
        part = stack.pop()
        if isinstance(part, E.And):
            stack += (part.b, part.a)
        elif isinstance(part, E.Call) and part.op == "likely":
            stack.append(part.args[0])
        elif int_value(part) != 1:
            found.append(part)
    return found


def select(condition: Any, a: Any, b: Any, kind: type[E.Select] = E.Select) -> PrimExpr:
    test, (left, right) = truth(condition), _meet(a, b)
    common = common_dtype(left.dtype, right.dtype)
    left, right = cast(left, common), cast(right, common)
    if test.dtype.lanes > 1:
        left, right = broadcast(left, test.dtype.lanes), broadcast(right, test.dtype.lanes)
    return kind(test, left, right)


def if_then_else(condition: Any, a: Any, b: Any) -> PrimExpr:
    return select(condition, a, b, E.IfThenElseExpr)


def power(base: Any, exponent: Any) -> PrimExpr:
    """`base ** exponent`. Small whole exponents multiply, so that integers stay exact."""
    source = as_expr(base) if isinstance(base, Operand) else None
    if source is not None and type(exponent) is int and 0 <= exponent <= (2 if source.dtype.is_float else 64):
        return functools.reduce(mul, [source] * exponent) if exponent else const(1, source.dtype)
    if not unify(base, exponent)[0].dtype.is_float:
        raise TypeMismatchError("`**` on integers needs a constant exponent from 0 to 64; use floats or `<<`")
    return _intrinsic("pow")(base, exponent)


def _intrinsic(name: str) -> Callable[..., PrimExpr]:
    def build(*args: Any) -> PrimExpr:
        from primscript.ir.core.intrinsics import call  # which is built on this module

        return call(name, *args)

    return build


bitwise_and, bitwise_or = _intrinsic("bitwise_and"), _intrinsic("bitwise_or")
bitwise_xor, bitwise_not = _intrinsic("bitwise_xor"), _intrinsic("bitwise_not")
shift_left, shift_right = _intrinsic("shift_left"), _intrinsic("shift_right")
absolute = _intrinsic("abs")


def extreme(sign: int, dtype: DType) -> PrimExpr:
    """The greatest value of a type, or with a negative sign the least. A float's is infinite."""
    return const(sign * math.inf if dtype.is_float else dtype.int_range[sign > 0], dtype)


def min_value(dtype: object) -> PrimExpr:
    """The least finite value of a type."""
    kind = dtype_of(dtype)
    return const(-kind.largest_float if kind.is_float else kind.int_range[0], kind)


def max_value(dtype: object) -> PrimExpr:
    """The greatest finite value of a type."""
    kind = dtype_of(dtype)
    return const(kind.largest_float if kind.is_float else kind.int_range[1], kind)
