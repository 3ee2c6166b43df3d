"""The one table of intrinsics: what each takes, gives and means. Back ends own the spellings."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from primscript.ir.core import ops
from primscript.ir.core.dtype import BOOL, FLOAT32, INT32, dtype_of
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.expr import Atomic, BufferLoad, Call, FloatImm, FuncCall, PrimExpr
from primscript.ir.core.node import walk
from primscript.ir.core.operators import Operand
from primscript.ir.core.tracing import default_float

# What an intrinsic takes. "float" converts integers to floats. "rounding" leaves an integer as it
# is. "test" takes a float and gives a bool. "bits" takes integers or bools. "counter" takes integers
# and gives a float32.
Takes = Literal["float", "rounding", "test", "number", "int", "bits", "counter"]


@dataclass(frozen=True)
class Intrinsic:
    """A pure function of values of one type, applied to each lane."""

    takes: Takes
    arity: int
    meaning: Callable[..., Any]  # on NumPy values of that type
    summary: str
    # From the result and the operands, the slope along each operand. None for a step function.
    derivative: Callable[..., Any] | None = None


def _each(function: Callable[[float], float]) -> Callable[..., Any]:
    return np.vectorize(function, otypes=[np.float64])


def _unsigned(x: Any) -> Any:
    return np.asarray(x).astype(f"u{x.dtype.itemsize}")


def _clz(x: Any) -> Any:
    return np.vectorize(lambda v: 8 * x.dtype.itemsize - int(v).bit_length())(_unsigned(x))


def _popcount(x: Any) -> Any:
    return np.vectorize(lambda v: int(v).bit_count())(_unsigned(x))


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def threefry(seed: Any, counter: Any, word: Callable[[Any], Any], let: Callable[[Any], Any]) -> Any:
    """The first word of Threefry-2x32 with 20 rounds (Salmon et al., 2011), on NumPy's values or the IR's.

    `word` converts to uint32, and `let` names a value that is used again.
    """
    keys = [let(word(seed)), let(word(seed >> 16 >> 16))]
    keys.append(let(keys[0] ^ keys[1] ^ 0x1BD11BDA))
    a, b = word(counter) + keys[0], let(word(counter >> 16 >> 16) + keys[1])
    for group in range(1, 6):
        for bits in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            a = let(a + b)
            b = let((b << bits | b >> 32 - bits) ^ a)
        a, b = a + keys[group % 3], let(b + keys[(group + 1) % 3] + group)
    return a


def _random(seed: Any, counter: Any) -> Any:
    return (threefry(seed, counter, lambda x: x.astype(np.uint32), lambda x: x) >> 8) * 2.0**-24


def _exp(x: Any) -> PrimExpr:
    return call("exp", x)


def _rsqrt(x: Any) -> PrimExpr:
    return call("rsqrt", x)


def sign(x: Any) -> PrimExpr:
    x = ops.as_expr(x)
    lower = ops.select(x < 0, -1, x) if x.dtype.kind in ("int", "float") else x
    return ops.select(x > 0, ops.const(1, x.dtype), lower)


def _gaussian(x: Any) -> PrimExpr:
    return 2 / math.sqrt(math.pi) * _exp(-x * x)


def _power_slopes(r: Any, x: Any, y: Any) -> tuple[Any, Any]:
    less = y.value - 1 if isinstance(y, FloatImm) else y - 1
    return ops.select(y == 0, 0, y * call("pow", x, less)), ops.select(r == 0, 0, r * call("log", x))


def _digamma(r: Any, x: Any) -> Any:
    """By reflection to the right of 1/2, ten steps of the recurrence, and the asymptotic series."""
    z = ops.select(x < 0.5, 1 - x, x)
    inverse = 1 / (z + 10)
    series: Any = 0
    for term in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + term) * inverse * inverse
    value = call("log", z + 10) - 0.5 * inverse - series - sum(1 / (z + step) for step in range(10))
    return value - ops.select(x < 0.5, math.pi / call("tan", math.pi * (x - call("round", x))), 0)


def _float(meaning: Callable[..., Any], summary: str, derivative: Callable[..., Any]) -> Intrinsic:
    return Intrinsic("float", derivative.__code__.co_argcount - 1, meaning, summary, derivative)


INTRINSICS: dict[str, Intrinsic] = {
    "exp": _float(np.exp, "e to the power of x", lambda r, x: r),
    "exp2": _float(np.exp2, "2 to the power of x", lambda r, x: r * math.log(2)),
    "exp10": _float(lambda x: np.power(10.0, x), "10 to the power of x", lambda r, x: r * math.log(10)),
    "expm1": _float(np.expm1, "exp(x) - 1, accurate near 0", lambda r, x: _exp(x)),
    "log": _float(np.log, "The natural logarithm", lambda r, x: 1 / x),
    "log2": _float(np.log2, "The logarithm to base 2", lambda r, x: 1 / (x * math.log(2))),
    "log10": _float(np.log10, "The logarithm to base 10", lambda r, x: 1 / (x * math.log(10))),
    "log1p": _float(np.log1p, "log(1 + x), accurate near 0", lambda r, x: 1 / (1 + x)),
    "sqrt": _float(np.sqrt, "The square root", lambda r, x: 0.5 / r),
    "rsqrt": _float(lambda x: 1 / np.sqrt(x), "1 / sqrt(x)", lambda r, x: -0.5 * r * r * r),
    "sigmoid": _float(lambda x: 1 / (1 + np.exp(-x)), "1 / (1 + exp(-x))", lambda r, x: r * (1 - r)),
    "erf": _float(_each(math.erf), "The error function", lambda r, x: _gaussian(x)),
    "erfc": _float(_each(math.erfc), "1 - erf(x), accurate for large x", lambda r, x: -_gaussian(x)),
    "lgamma": _float(_each(_lgamma), "The logarithm of the gamma function's absolute value", _digamma),
    "cbrt": _float(np.cbrt, "The cube root", lambda r, x: 1 / (3 * r * r)),
    "sin": _float(np.sin, "The sine", lambda r, x: call("cos", x)),
    "cos": _float(np.cos, "The cosine", lambda r, x: -call("sin", x)),
    "tan": _float(np.tan, "The tangent", lambda r, x: 1 + r * r),
    "asin": _float(np.arcsin, "The inverse sine", lambda r, x: _rsqrt(1 - x * x)),
    "acos": _float(np.arccos, "The inverse cosine", lambda r, x: -_rsqrt(1 - x * x)),
    "atan": _float(np.arctan, "The inverse tangent", lambda r, x: 1 / (1 + x * x)),
    "sinh": _float(np.sinh, "The hyperbolic sine", lambda r, x: call("cosh", x)),
    "cosh": _float(np.cosh, "The hyperbolic cosine", lambda r, x: call("sinh", x)),
    "tanh": _float(np.tanh, "The hyperbolic tangent", lambda r, x: 1 - r * r),
    "asinh": _float(np.arcsinh, "The inverse hyperbolic sine", lambda r, x: _rsqrt(x * x + 1)),
    "acosh": _float(np.arccosh, "The inverse hyperbolic cosine", lambda r, x: _rsqrt(x * x - 1)),
    "atanh": _float(np.arctanh, "The inverse hyperbolic tangent", lambda r, x: 1 / (1 - x * x)),
    "pow": _float(np.float_power, "x to the power of y", _power_slopes),
    "atan2": _float(
        np.arctan2,
        "The angle whose tangent is x / y",
        lambda r, x, y: (y / (x * x + y * y), -x / (x * x + y * y)),
    ),
    "hypot": _float(np.hypot, "sqrt(x * x + y * y), without overflow", lambda r, x, y: (x / r, y / r)),
    "fmod": _float(
        np.fmod, "The remainder of x / y, with the sign of x", lambda r, x, y: (1, -call("trunc", x / y))
    ),
    "copysign": _float(
        np.copysign, "The size of x with the sign of y", lambda r, x, y: (sign(x) * sign(r), None)
    ),
    "nextafter": _float(np.nextafter, "The float next to x in the direction of y", lambda r, x, y: (1, None)),
    "ldexp": _float(
        lambda x, y: x * np.exp2(y),
        "x times 2 to the power of y",
        lambda r, x, y: (call("exp2", y), r * math.log(2)),
    ),
    "fma": _float(
        lambda x, y, z: x * y + z,
        "x * y + z, rounded once where the target can",
        lambda r, x, y, z: (y, x, 1),
    ),
    "floor": Intrinsic("rounding", 1, np.floor, "Round down"),
    "ceil": Intrinsic("rounding", 1, np.ceil, "Round up"),
    "trunc": Intrinsic("rounding", 1, np.trunc, "Round towards zero"),
    "round": Intrinsic("rounding", 1, np.rint, "Round to the nearest whole number, ties to even"),
    "nearbyint": Intrinsic("rounding", 1, np.rint, "Round to the nearest whole number, ties to even"),
    "isnan": Intrinsic("test", 1, np.isnan, "Whether x is NaN"),
    "isinf": Intrinsic("test", 1, np.isinf, "Whether x is infinite"),
    "isfinite": Intrinsic("test", 1, np.isfinite, "Whether x is neither infinite nor NaN"),
    "abs": Intrinsic("number", 1, np.abs, "The absolute value", lambda r, x: sign(x)),
    "bitwise_and": Intrinsic("bits", 2, np.bitwise_and, "x & y"),
    "bitwise_or": Intrinsic("bits", 2, np.bitwise_or, "x | y"),
    "bitwise_xor": Intrinsic("bits", 2, np.bitwise_xor, "x ^ y"),
    "bitwise_not": Intrinsic("bits", 1, np.invert, "~x"),
    "shift_left": Intrinsic("int", 2, np.left_shift, "x << y; 0 if y is negative or too large"),
    "shift_right": Intrinsic("int", 2, np.right_shift, "x >> y; only the sign if y is negative or too large"),
    "popcount": Intrinsic("int", 1, _popcount, "The number of bits that are set"),
    "clz": Intrinsic("int", 1, _clz, "The number of leading zero bits"),
    "random": Intrinsic(
        "counter", 2, _random, "A float32 in [0, 1) that depends on nothing but its arguments"
    ),
    "likely": Intrinsic("bits", 1, lambda x: x, "x, with a hint that it usually holds"),
}

# Those that Python spells with an operator.
INFIX = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "shift_left": "<<", "shift_right": ">>"}

# Calls that the table does not describe, because their operands differ in type. True means pure.
SPECIAL: dict[str, bool] = {
    "reinterpret": True,  # (value): the same bits as the call's dtype
    "call_pure_extern": True,  # (symbol, *args)
    "call_llvm_pure_intrin": True,  # (name, *args)
    "call_extern": False,
    "call_llvm_intrin": False,
    "any_lane": True,  # (bools): whether any holds
    "lane_mask": True,  # (bools): as integers of the call's dtype, with all bits set or none
    "check_index": False,  # (index, extent, message): the index, or an IndexError at run time
    "assume": False,  # (condition): a promise that nothing relies on
    "print": False,  # (*values)
    "breakpoint": False,
    "tvm_storage_sync": False,  # (scope): a barrier for the threads of a GPU block
}


def call(name: str, *args: Any) -> PrimExpr:
    """A call of an intrinsic of the table, with its operands checked and converted."""
    intrinsic = INTRINSICS[name]
    if len(args) != intrinsic.arity:
        raise TypeMismatchError(f"`{name}` takes {intrinsic.arity} arguments, but is given {len(args)}")
    typed = [arg.as_expr().dtype for arg in args if isinstance(arg, Operand)]
    values = [ops.as_expr(arg, typed[0] if typed else None) for arg in args]
    dtype = functools.reduce(ops.promote, (value.dtype for value in values))
    if not dtype.is_number or (dtype.is_float and intrinsic.takes in ("int", "bits", "counter")):
        wanted = "integers" if dtype.is_number else "numbers"
        raise TypeMismatchError(f"`{name}` takes {wanted}, but is given {dtype}")
    if intrinsic.takes == "counter":  # whose operands keep their values, whatever their dtypes
        dtype = functools.reduce(ops.common_dtype, (value.dtype for value in values), INT32)
        return Call(FLOAT32.with_lanes(dtype.lanes), name, tuple(ops.cast(value, dtype) for value in values))
    if not dtype.is_float:
        if intrinsic.takes == "rounding" or (name == "abs" and dtype.kind != "int"):
            return values[0]
        if intrinsic.takes in ("float", "test"):
            dtype = default_float().with_lanes(dtype.lanes)
        elif intrinsic.takes == "int" and dtype.is_bool:
            dtype = INT32.with_lanes(dtype.lanes)
    result = BOOL.with_lanes(dtype.lanes) if intrinsic.takes == "test" else dtype
    return Call(result, name, tuple(ops.cast(value, dtype) for value in values))


def reinterpret(dtype: object, value: Any) -> PrimExpr:
    """The bits of `value`, read as `dtype`."""
    kind, source = dtype_of(dtype), ops.as_expr(value)
    if kind.bits * kind.lanes != source.dtype.bits * source.dtype.lanes:
        raise TypeMismatchError(f"cannot reinterpret {source.dtype} as {kind}: their sizes differ")
    return Call(kind, "reinterpret", (source,))


def is_effect(item: object) -> bool:
    """Whether evaluating this one node does more than give a value."""
    if isinstance(item, Call):
        return item.op not in INTRINSICS and not SPECIAL.get(item.op, False)
    return isinstance(item, Atomic | FuncCall)


def has_effects(root: object) -> bool:
    return any(map(is_effect, walk(root)))


def is_volatile(root: object) -> bool:
    """Whether evaluating it again may give another value."""
    return any(isinstance(item, BufferLoad) or is_effect(item) for item in walk(root))
