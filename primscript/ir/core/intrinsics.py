"""The one table of intrinsics: what each takes, gives and means. Back ends own the spellings."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from primscript.ir.core import ops
from primscript.ir.core.dtype import BOOL, INT32, dtype_of
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.expr import Atomic, BufferLoad, Call, FuncCall, PrimExpr
from primscript.ir.core.node import walk
from primscript.ir.core.operators import Operand
from primscript.ir.core.tracing import default_float

# What an intrinsic takes. "float" converts integers to floats. "rounding" leaves an integer as it
# is. "test" takes a float and gives a bool. "bits" takes integers or bools.
Takes = Literal["float", "rounding", "test", "number", "int", "bits"]


@dataclass(frozen=True)
class Intrinsic:
    """A pure function of values of one type, applied to each lane."""

    takes: Takes
    arity: int
    meaning: Callable[..., Any]  # on NumPy values of that type
    summary: str


def _each(function: Callable[[float], float]) -> Callable[..., Any]:
    return np.vectorize(function, otypes=[np.float64])


def _unsigned(x: Any) -> Any:
    return np.asarray(x).astype(f"u{x.dtype.itemsize}")


def _clz(x: Any) -> Any:
    return np.vectorize(lambda v: 8 * x.dtype.itemsize - int(v).bit_length())(_unsigned(x))


def _popcount(x: Any) -> Any:
    return np.vectorize(lambda v: int(v).bit_count())(_unsigned(x))


def _float(meaning: Callable[..., Any], summary: str, arity: int = 1) -> Intrinsic:
    return Intrinsic("float", arity, meaning, summary)


INTRINSICS: dict[str, Intrinsic] = {
    "exp": _float(np.exp, "e to the power of x"),
    "exp2": _float(np.exp2, "2 to the power of x"),
    "exp10": _float(lambda x: np.power(10.0, x), "10 to the power of x"),
    "expm1": _float(np.expm1, "exp(x) - 1, accurate near 0"),
    "log": _float(np.log, "The natural logarithm"),
    "log2": _float(np.log2, "The logarithm to base 2"),
    "log10": _float(np.log10, "The logarithm to base 10"),
    "log1p": _float(np.log1p, "log(1 + x), accurate near 0"),
    "sqrt": _float(np.sqrt, "The square root"),
    "rsqrt": _float(lambda x: 1 / np.sqrt(x), "1 / sqrt(x)"),
    "sigmoid": _float(lambda x: 1 / (1 + np.exp(-x)), "1 / (1 + exp(-x))"),
    "erf": _float(_each(math.erf), "The error function"),
    "sin": _float(np.sin, "The sine"),
    "cos": _float(np.cos, "The cosine"),
    "tan": _float(np.tan, "The tangent"),
    "asin": _float(np.arcsin, "The inverse sine"),
    "acos": _float(np.arccos, "The inverse cosine"),
    "atan": _float(np.arctan, "The inverse tangent"),
    "sinh": _float(np.sinh, "The hyperbolic sine"),
    "cosh": _float(np.cosh, "The hyperbolic cosine"),
    "tanh": _float(np.tanh, "The hyperbolic tangent"),
    "asinh": _float(np.arcsinh, "The inverse hyperbolic sine"),
    "acosh": _float(np.arccosh, "The inverse hyperbolic cosine"),
    "atanh": _float(np.arctanh, "The inverse hyperbolic tangent"),
    "pow": _float(np.float_power, "x to the power of y", 2),
    "atan2": _float(np.arctan2, "The angle whose tangent is x / y", 2),
    "hypot": _float(np.hypot, "sqrt(x * x + y * y), without overflow", 2),
    "fmod": _float(np.fmod, "The remainder of x / y, with the sign of x", 2),
    "copysign": _float(np.copysign, "The size of x with the sign of y", 2),
    "nextafter": _float(np.nextafter, "The float next to x in the direction of y", 2),
    "ldexp": _float(lambda x, y: x * np.exp2(y), "x times 2 to the power of y", 2),
    "fma": _float(lambda x, y, z: x * y + z, "x * y + z, rounded once where the target can", 3),
    "floor": Intrinsic("rounding", 1, np.floor, "Round down"),
    "ceil": Intrinsic("rounding", 1, np.ceil, "Round up"),
    "trunc": Intrinsic("rounding", 1, np.trunc, "Round towards zero"),
    "round": Intrinsic("rounding", 1, np.rint, "Round to the nearest whole number, ties to even"),
    "nearbyint": Intrinsic("rounding", 1, np.rint, "Round to the nearest whole number, ties to even"),
    "isnan": Intrinsic("test", 1, np.isnan, "Whether x is NaN"),
    "isinf": Intrinsic("test", 1, np.isinf, "Whether x is infinite"),
    "isfinite": Intrinsic("test", 1, np.isfinite, "Whether x is neither infinite nor NaN"),
    "abs": Intrinsic("number", 1, np.abs, "The absolute value"),
    "bitwise_and": Intrinsic("bits", 2, np.bitwise_and, "x & y"),
    "bitwise_or": Intrinsic("bits", 2, np.bitwise_or, "x | y"),
    "bitwise_xor": Intrinsic("bits", 2, np.bitwise_xor, "x ^ y"),
    "bitwise_not": Intrinsic("bits", 1, np.invert, "~x"),
    "shift_left": Intrinsic("int", 2, np.left_shift, "x << y; 0 if y is negative or too large"),
    "shift_right": Intrinsic("int", 2, np.right_shift, "x >> y; only the sign if y is negative or too large"),
    "popcount": Intrinsic("int", 1, _popcount, "The number of bits that are set"),
    "clz": Intrinsic("int", 1, _clz, "The number of leading zero bits"),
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
    if not dtype.is_number or (dtype.is_float and intrinsic.takes in ("int", "bits")):
        wanted = "integers" if dtype.is_number else "numbers"
        raise TypeMismatchError(f"`{name}` takes {wanted}, but is given {dtype}")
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
