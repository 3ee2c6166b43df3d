"""`erfc`, `lgamma` and `cbrt`, which have these formulas on every target."""

import math

from primscript.ir.core.expr import PrimExpr, Var
from primscript.ir.core.intrinsics import call
from primscript.ir.core.ops import select
from primscript.ir.passes.fast_math import coefficients as C
from primscript.ir.passes.fast_math.builder import Builder, copysign, fma
from primscript.ir.passes.fast_math.exponential import exp, exp_of_product
from primscript.ir.passes.fast_math.logarithm import log

_STIRLING_FROM = 8
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def erfc(let: Builder, x: Var) -> PrimExpr:
    size = let.clamp(abs(x), None, 10.2 if let.width == 32 else 27.4)
    head = let.head(size)
    decay = exp_of_product(let, let("y", -size), head, let("tail", size - head), size)
    scaled = let.polynomial(let("t", (size - 3) / (size + 3)), C.ERFC)
    tail = let("tail", decay * (scaled / fma(size, 2.0, 1.0)))
    return select(x < 0, 2 - tail, tail)


def lgamma(let: Builder, x: Var) -> PrimExpr:
    """Small arguments step to near 2, large ones take Stirling's series, and negative ones reflect."""
    z = let("z", select(x < -0.5, -x, x))
    n = let("n", call("round", z))
    f = let("f", z - n)
    factors = select(n == 0, abs(z) * (1 + z), select(n == 1, z, 1.0))
    for step in range(2, _STIRLING_FROM):
        factors = factors * select(n > step, f + step, 1.0)
    logarithm = let("logarithm", log(let, let("factors", select(z < _STIRLING_FROM, factors, z))))
    small = fma(f, let.polynomial(f, C.LGAMMA), select(n < 2, -logarithm, logarithm))
    inverse = let("inverse", 1 / z)
    correction = let.polynomial(let("square", inverse * inverse), _STIRLING)
    series = fma(inverse, correction, math.log(2 * math.pi) / 2 - 0.5)
    positive = let("positive", select(z < _STIRLING_FROM, small, fma(z - 0.5, logarithm - 1, series)))
    half = let("half", abs(f) * (math.pi / 2))
    square = let("square", half * half)
    sine = half * let.polynomial(square, C.SIN) * let.polynomial(square, C.COS)  # half of sin(pi f)
    reflected = -log(let, let("scaled", z * sine * (2 / math.pi))) - positive
    is_pole = (abs(x) == math.inf) | ((x < 0) & (f == 0))
    return select(is_pole, math.inf, select(x < -0.5, reflected, positive))


def cbrt(let: Builder, x: Var) -> PrimExpr:
    size = let("size", abs(x))
    guess = let("guess", exp(let, log(let, size) * (1 / 3)))
    root = fma(size / (guess * guess) - guess, 1 / 3, guess)  # one step of Newton's method
    return select((size > 0) & (size < math.inf), copysign(root, x), x)
