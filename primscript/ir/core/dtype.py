"""Data types: one table of the scalar types, and vectors of them."""

from __future__ import annotations

import functools
import math
import re
import struct
from typing import TYPE_CHECKING, Any

from primscript.ir.core import limits
from primscript.ir.core.errors import COMPLEX_ADVICE, TypeMismatchError, suggest

if TYPE_CHECKING:
    import numpy as np

SCALARS: dict[str, tuple[str, int]] = {
    "bool": ("bool", 1),
    **{f"{kind}{bits}": (kind, bits) for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": ("float", bits) for bits in (16, 32, 64)},
    "bfloat16": ("float", 16),
    "handle": ("handle", 64),
    "void": ("void", 0),
}
# DLPack's code for each kind of element. A dtype's name is its kind and, but for bool, its bits.
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_SPELLINGS = {"int": "int32", "uint": "uint32", "float": "float32", "uint1": "bool", "": "void"}
# For each float: the bits of its significand, and the exponents of its normal numbers.
_FLOAT_FORMATS = {
    "float16": (11, -14, 15),
    "bfloat16": (8, -126, 127),
    "float32": (24, -126, 127),
    "float64": (53, -1022, 1023),
}


class DType(str):
    """A type's name, such as "float32" or "int8x16", that also knows its parts."""

    kind: str
    bits: int
    lanes: int
    scalar: DType
    is_float: bool
    is_int: bool  # signed or unsigned, but not bool

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_of, (str(self),)

    def with_lanes(self, lanes: int) -> DType:
        return self.scalar if lanes == 1 else _parse(f"{self.scalar}x{lanes}")

    @property
    def is_bool(self) -> bool:
        return self.kind == "bool"

    @property
    def is_number(self) -> bool:
        return self.kind not in ("handle", "void")

    @property
    def itemsize(self) -> int:
        """Bytes in memory. A bool takes one."""
        return (self.bits + 7) // 8 * self.lanes

    @property
    def int_range(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or bool."""
        if self.kind == "int":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    @property
    def largest_float(self) -> float:
        digits, _, top = _FLOAT_FORMATS[self.scalar]
        return math.ldexp(2 - 2.0 ** (1 - digits), top)

    def holds(self, value: int) -> bool:
        low, high = self.int_range
        return low <= value <= high

    def wrap(self, value: int) -> int:
        low, high = self.int_range
        return (value - low) % (high - low + 1) + low

    def round(self, value: float) -> float:
        """The nearest value of this float type."""
        if math.isnan(value):
            return math.nan
        if math.isinf(value) or value == 0 or self.bits == 64:
            return value
        if abs(value) > 2 * self.largest_float:
            return math.copysign(math.inf, value)
        digits, bottom, _ = _FLOAT_FORMATS[self.scalar]
        step = max(math.frexp(value)[1], bottom + 1) - digits
        size = math.ldexp(round(math.ldexp(abs(value), -step)), step)
        return math.copysign(size if size <= self.largest_float else math.inf, value)

    def numpy(self) -> np.dtype[Any]:
        """NumPy's type for one lane."""
        import numpy as np

        if self.scalar == "bfloat16":
            import ml_dtypes

            kind: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return kind
        return np.dtype("uint64" if self.kind == "handle" else str(self.scalar))


@functools.cache
def _parse(name: str) -> DType:
    if name in _SPELLINGS:
        return _parse(_SPELLINGS[name])
    base, _, count = name.partition("x")
    lanes = int(count) if count.isascii() and count.isdigit() and len(count) < 6 else 0
    if base not in SCALARS or (name != base and not 1 <= lanes <= limits.VECTOR_LANES):
        if re.match(r"float[468]_|e[45]m[23]_float8|u?int[124](x|$)", name):
            reason = "there are no 8-bit floats and no dtypes under 8 bits"
            raise TypeMismatchError(f"{name} is not supported: {reason}; pack them in uint8")
        if name.startswith("complex"):
            raise TypeMismatchError(f"{name} is not supported; {COMPLEX_ADVICE}")
        hint = suggest(name, SCALARS) or f"; the dtypes are {', '.join(SCALARS)}"
        raise TypeMismatchError(f"unknown dtype {name!r}{hint}")
    if lanes == 1:
        return _parse(base)
    result = DType(name)
    result.kind, result.bits = SCALARS[base]
    result.lanes = lanes or 1
    result.scalar = _parse(base) if lanes else result
    result.is_float = result.kind == "float"
    result.is_int = result.kind in ("int", "uint")
    return result


def dtype_of(spec: object) -> DType:
    """The type that a name, a `T.float32`, or a type of Python, NumPy or PyTorch stands for."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, str):
        return _parse(spec)
    if type(spec).__module__ == "torch":
        return _parse(str(spec).removeprefix("torch."))
    for attribute in ("__name__", "name"):
        if isinstance(name := getattr(spec, attribute, None), str):
            return _parse(name)
    raise TypeMismatchError(f'expected a dtype such as "float32", but found {spec!r}')


def dlpack_dtype(code: int, bits: int) -> DType:
    kind = _DLPACK_KINDS.get(code, f"DLPack code {code}, bits ")
    return _parse(kind if kind == "bool" else f"{kind}{bits}")


def dlpack_word(dtype: DType) -> int:
    """DLPack's code, bits and lanes for one element, as the 32 bits that they take in memory."""
    code = next(code for code, kind in _DLPACK_KINDS.items() if dtype.startswith(kind))
    return code | dtype.scalar.itemsize << 11 | 1 << 16


def float_bits(value: float) -> bytes:
    """A key that tells 0.0 from -0.0, and finds NaN equal to itself."""
    return struct.pack("d", value)


BOOL, INT32, INT64 = _parse("bool"), _parse("int32"), _parse("int64")
UINT64 = _parse("uint64")
FLOAT32, FLOAT64 = _parse("float32"), _parse("float64")
HANDLE, VOID = _parse("handle"), _parse("void")
