"""Math functions as straight-line arithmetic: for vectors, and for languages that lack them.

B[i] = T.exp(A[i])   ->   B[i] = T.Let(polynomial * scale, where={x: A[i], ..., r: x - n * log(2)})

Each formula serves float32 and float64, and is within 4 ulp whether or not the target fuses `fma`.
A formula may be expanded after `expand_arithmetic`, so it must not use `min`, `max` or integer division.
"""

import math
from collections.abc import Callable
from functools import partial

from primscript.ir.core import E, Node, PrimFunc, find, ops, rewrite
from primscript.ir.core.dtype import FLOAT32, DType
from primscript.ir.core.intrinsics import INTRINSICS, call, threefry
from primscript.ir.passes.expand_arithmetic import let as bind_once
from primscript.ir.passes.fast_math import exponential, logarithm, power, special, trigonometric
from primscript.ir.passes.fast_math.builder import Builder, copysign
from primscript.ir.passes.fast_math.coefficients import LN2, LN10

Formula = Callable[..., E.PrimExpr]

# Each takes a `Builder` and the arguments.
EXPANSIONS: dict[str, Formula] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "exp10": exponential.exp10,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "sigmoid": exponential.sigmoid,
    "erf": exponential.erf,
    "erfc": special.erfc,
    "lgamma": special.lgamma,
    "cbrt": special.cbrt,
    "log": logarithm.log,
    "log2": partial(logarithm.log, log_of_base=LN2),
    "log10": partial(logarithm.log, log_of_base=LN10),
    "log1p": logarithm.log1p,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "pow": power.power,
    "hypot": power.hypot,
    "sin": partial(trigonometric.wave, "sin", 0),
    "cos": partial(trigonometric.wave, "cos", 1),
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
}
# Each function in terms of others, for a target that lacks it.
IDENTITIES: dict[str, Formula] = {
    "likely": lambda x: x,
    "sigmoid": lambda x: exponential.logistic(x, call("exp", -abs(x))),
    "rsqrt": lambda x: 1 / call("sqrt", x),
    "exp10": lambda x: call("pow", ops.const(10, x.dtype), x),
    "ldexp": lambda x, y: x * call("exp2", y),
    "nearbyint": lambda x: call("round", x),
    "fma": lambda x, y, z: x * y + z,
    "random": lambda seed, counter: _random(seed, counter),
    "isnan": lambda x: E.Not(E.EQ(x, x)),
    "isinf": lambda x: ops.eq(call("abs", x), math.inf),
    "isfinite": lambda x: ops.lt(call("abs", x), math.inf),
}
# By the width of the float: where the C library's tables and branches beat a formula on a single value.
_FASTER_IN_LIBM = {32: {"exp2", "exp10", "log2", "log10", "pow", "asinh", "acosh"}}
_FASTER_IN_LIBM[64] = {*_FASTER_IN_LIBM[32], "exp", "log", "sigmoid", "erf"}


def expand_math(func: PrimFunc) -> PrimFunc:
    """Expand the functions of a CPU's kernel, after it is vectorised."""
    func = rewrite(func, _expand_constant_power)
    # A function that is used on vectors is expanded in the loop's scalar tail too, so that both agree.
    on_vectors = {(item.op, item.dtype.bits) for item in find(func, E.Call) if item.dtype.lanes > 1}

    def rule(item: Node) -> Node | None:
        if not isinstance(item, E.Call) or item.op not in EXPANSIONS:
            return None
        is_slower = item.op in _FASTER_IN_LIBM[max(item.dtype.bits, 32)]
        if is_slower and (item.op, item.dtype.bits) not in on_vectors:
            return None
        return _expand(EXPANSIONS[item.op], item.args)

    return rewrite(func, rule)


def expand_missing(func: PrimFunc, has: Callable[[str, DType], bool]) -> PrimFunc:
    """Expand the constant powers, and the calls of functions that a language lacks for their dtype."""
    formulas = {**EXPANSIONS, "nextafter": _nextafter}

    def rule(item: Node) -> Node | None:
        if not isinstance(item, E.Call) or item.op not in INTRINSICS:
            return None
        if (cheap := _expand_constant_power(item)) is not None or has(item.op, item.args[0].dtype.scalar):
            return cheap
        if item.op in IDENTITIES:
            return rewrite(bind_once(IDENTITIES[item.op], *item.args), rule)
        return _expand(formulas[item.op], item.args, reassociates=True) if item.op in formulas else None

    return func.with_body(rewrite(func.body, rule))


def _expand(formula: Formula, args: tuple[E.PrimExpr, ...], reassociates: bool = False) -> E.PrimExpr:
    """16-bit floats go through float32."""
    dtype = args[0].dtype
    let = Builder(ops.promote(dtype, FLOAT32), reassociates)
    result = formula(let, *(let("x", ops.cast(arg, let.dtype)) for arg in args))
    return ops.cast(let.around(result), dtype)


def _expand_constant_power(item: Node) -> E.PrimExpr | None:
    if not isinstance(item, E.Call) or item.op != "pow":
        return None
    exponent = item.args[1].value if isinstance(item.args[1], E.Broadcast) else item.args[1]
    if isinstance(exponent, E.FloatImm) and exponent.value in power.CHEAP_EXPONENTS:
        return _expand(partial(power.constant_power, exponent.value), item.args[:1])
    return None


def _random(seed: E.PrimExpr, counter: E.PrimExpr) -> E.PrimExpr:
    let = Builder(FLOAT32)
    seed, counter = let("seed", seed), let("counter", counter)
    word = threefry(seed, counter, lambda x: ops.cast(x, "uint32"), partial(let, "word"))
    return let.around(ops.cast(ops.cast(word >> 8, "int32"), FLOAT32) * 2.0**-24)


def _nextafter(let: Builder, x: E.Var, y: E.Var) -> E.PrimExpr:
    stepped = let.from_bits(ops.select((x < y) == (x > 0), let.bits(x) + 1, let.bits(x) - 1))
    moved = ops.select(x == 0, copysign(let.from_bits(let.bits(x) | 1), y), stepped)
    return ops.select((x < y) | (x > y), moved, ops.select(x == y, y, math.nan))
