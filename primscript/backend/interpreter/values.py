"""What each operation means. A value is a NumPy scalar, or for a vector a NumPy array.

NumPy's integers wrap and give 0 for a division by zero, as ours do. Its warnings are turned off
while a kernel runs.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from primscript.backend.runtime.printing import FLOAT_FORMATS
from primscript.ir.core.dtype import DType, dtype_of
from primscript.ir.core.intrinsics import INTRINSICS

Function = Callable[..., Any]

# The names that C and LLVM have for intrinsics, where they differ from ours.
# Their `round` takes ties away from zero, so it is not ours.
_FOREIGN_NAMES = {"fabs": "abs", "rint": "round", "ctpop": "popcount", "fmuladd": "fma", "round": ""}


@functools.cache
def scalar_type(dtype: DType) -> Any:
    return dtype.numpy().type


@functools.cache
def counter(dtype: DType) -> Function:
    """Makes a loop's values. Looking one up is several times as fast as making it."""
    return functools.lru_cache(maxsize=4096)(scalar_type(dtype))


def constant(value: float, dtype: DType) -> Any:
    scalar = scalar_type(dtype)(value)
    return scalar if dtype.lanes == 1 else np.full(dtype.lanes, scalar)


def converter(source: DType, target: DType) -> Function:
    """What `Cast` does."""
    kind = scalar_type(target)
    if source.is_float and target.is_int:
        return _each_lane(lambda x: _saturate(float(x), target), target)
    if target.scalar == "bfloat16":
        # ml_dtypes goes through float32, which would round a wider value twice.
        return _each_lane(lambda x: target.round(float(x)), target)
    return kind if target.lanes == 1 else lambda x: x.astype(kind)


def _each_lane(function: Function, dtype: DType) -> Function:
    kind = scalar_type(dtype)
    if dtype.lanes == 1:
        return lambda x: kind(function(x))
    return lambda x: np.array([function(lane) for lane in x], kind)


def _saturate(value: float, dtype: DType) -> int:
    low, high = dtype.int_range
    return 0 if math.isnan(value) else int(min(max(value, low), high))


def reinterpret(value: Any, target: DType) -> Any:
    lanes = np.frombuffer(value.tobytes(), target.numpy())
    return lanes if target.lanes > 1 else lanes[0]


def truncated_quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def intrinsic(name: str, dtype: DType) -> Function:
    """An intrinsic that gives `dtype`. Floats are worked out in float64, and rounded once."""
    entry = INTRINSICS[name]
    kind = dtype.numpy()
    if entry.takes != "float" or name in ("nextafter", "copysign"):
        return lambda *args: np.asarray(entry.meaning(*args)).astype(kind)[()]
    return lambda *args: np.asarray(entry.meaning(*(x.astype(np.float64) for x in args))).astype(kind)[()]


def intrinsic_named(symbol: str, arity: int) -> str | None:
    """The intrinsic that a function of libm, such as `expf`, or of LLVM computes."""
    stem = symbol.removeprefix("llvm.").split(".")[0]
    for spelling in (stem, stem.removesuffix("f")):
        name = _FOREIGN_NAMES.get(spelling, spelling)
        if name in INTRINSICS and INTRINSICS[name].arity == arity:
            return name
    return None


def print_values(*values: Any) -> None:
    print(*map(_printed, values))


def _printed(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{' '.join(map(_printed, value))}]"
    if isinstance(value, np.generic) and (dtype := dtype_of(value.dtype)).is_float:
        return FLOAT_FORMATS[dtype.bits] % float(value)
    return str(value) if isinstance(value, np.generic | str) else "<pointer>"
