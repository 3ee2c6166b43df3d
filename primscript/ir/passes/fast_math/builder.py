"""What the formulas are written with: bindings, the bits of a float, polynomials and range reduction."""

import functools
import struct
from collections.abc import Mapping, Sequence
from fractions import Fraction

from primscript.ir.core import E, ops
from primscript.ir.core.dtype import DType, dtype_of
from primscript.ir.core.intrinsics import call, reinterpret

fma, sqrt, copysign = (functools.partial(call, name) for name in ("fma", "sqrt", "copysign"))

# Longer polynomials are evaluated as two interleaved chains, which halves their latency.
_LONGEST_CHAIN = 8
# The leading terms decide the rounding error, and Horner's rule keeps it least.
_LEADING_TERMS = 2

Table = Mapping[int, Sequence[float]]  # by the width of the float


class Builder:
    """Builds one formula on float32 or float64. Call it to bind a value that is used more than once."""

    def __init__(self, dtype: DType, reassociates: bool = False) -> None:
        self.dtype, self.width = dtype, dtype.bits
        self.fraction_bits, self.bias = (23, 127) if dtype.bits == 32 else (52, 1023)
        self.reassociates = reassociates  # whether the compiler may cancel `x + c - c`, as GPU drivers do
        self.rounder = 1.5 * 2**self.fraction_bits  # a sum with it is whole, and has that in its low bits
        self.values: dict[E.Var, E.PrimExpr] = {}

    def __call__(self, name: str, value: E.PrimExpr) -> E.Var:
        if isinstance(value, E.Var) and value in self.values:
            return value
        var = E.Var(name, value.dtype)
        self.values[var] = value
        return var

    def around(self, body: E.PrimExpr) -> E.PrimExpr:
        for var, value in reversed(self.values.items()):
            body = E.Let(var, value, body)
        return body

    def constant(self, value: float) -> E.PrimExpr:
        return ops.const(value, self.dtype)

    def bits_of(self, value: float) -> int:
        return int.from_bytes(struct.pack(">f" if self.width == 32 else ">d", value))

    def bits(self, x: E.PrimExpr) -> E.PrimExpr:
        """Unsigned, since AVX2 has no arithmetic shift of 64 bits."""
        return reinterpret(dtype_of(f"uint{self.width}").with_lanes(x.dtype.lanes), x)

    def from_bits(self, bits: E.PrimExpr) -> E.PrimExpr:
        return reinterpret(self.dtype, bits)

    def power_of_two(self, biased: E.PrimExpr) -> E.PrimExpr:
        """The float whose exponent field is the low bits of `biased`."""
        return self.from_bits(biased << self.fraction_bits)

    def head(self, x: E.PrimExpr, parts: int = 2) -> E.Var:
        """x rounded to so few bits that a product of `parts` such numbers is exact, with or without FMA."""
        dropped = self.fraction_bits + 1 - (self.fraction_bits + 1) // parts
        mask = (1 << self.width) - (1 << dropped)
        return self("head", self.from_bits((self.bits(x) + (1 << dropped - 1)) & mask))

    def split(self, constant: Fraction, digits: int, count: int = 2) -> list[float]:
        """Positive floats that sum to a positive constant. All but the last have only `digits` bits."""
        parts = []
        for _ in range(count - 1):
            magnitude = constant.numerator.bit_length() - constant.denominator.bit_length()
            unit = Fraction(2) ** (magnitude + (constant >= Fraction(2) ** magnitude) - digits)
            parts.append(float(constant // unit * unit))
            constant %= unit
        return [*parts, float(constant)]

    def clamp(self, x: E.PrimExpr, low: float | None, high: float) -> E.Var:
        """NaN passes through. Each select is one `min` or `max` instruction on x86."""
        x = self("x", x)
        if low is not None:
            x = self("x", ops.select(x < low, low, x))
        return self("x", ops.select(x > high, high, x))

    def polynomial(self, x: E.Var, coefficients: Table | Sequence[float]) -> E.PrimExpr:
        terms = coefficients[self.width] if isinstance(coefficients, Mapping) else coefficients
        if len(terms) <= _LONGEST_CHAIN:
            return _horner(x, terms)
        square, rest = self("square", x * x), terms[_LEADING_TERMS:]
        both = fma(_horner(square, rest[1::2]), x, _horner(square, rest[::2]))
        return _horner(x, [*terms[:_LEADING_TERMS], both])

    def round(self, x: E.PrimExpr, factor: float, offset: int = 0) -> tuple[E.Var, E.Var]:
        """The whole number n nearest `x * factor`, and an integer whose low bits are `n + offset`."""
        if self.reassociates:
            n = self("n", call("round", x * factor))
            return n, self("count", self.bits(n + (self.rounder + offset)))
        shifted = self("shifted", fma(x, factor, self.rounder + offset))
        return self("n", shifted - (self.rounder + offset)), self("count", self.bits(shifted))

    def reduce(self, x: E.Var, period: Sequence[float], offset: int = 0) -> tuple[E.Var, E.Var]:
        """Cody-Waite reduction of x to `n * sum(period) + r`. Gives the integer of `round`, and r."""
        n, count = self.round(x, 1 / sum(period), offset)
        rest: E.PrimExpr = x
        for part in period:
            rest = fma(n, -part, rest)
        return count, self("r", rest)


def _horner(x: E.Var, coefficients: Sequence[float | E.PrimExpr]) -> E.PrimExpr:
    *lower, highest = coefficients
    total = ops.cast(highest, x.dtype)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total
