"""The part of the emulated DSP's math library that is generated from the compiler's own formulas."""

from primscript.backend.source.hexagon import HexagonEmitter
from primscript.ir.core import E, PrimFunc, S
from primscript.ir.core.dtype import FLOAT64
from primscript.ir.core.intrinsics import INTRINSICS, call
from primscript.ir.passes.fast_math import EXPANSIONS, expand_missing

# The formulas for these call the library for large angles, so libm.c has them.
_WRITTEN_IN_C = ("sin", "cos", "tan")


def formulas_source() -> str:
    """C that defines each function on doubles."""
    emitter = HexagonEmitter(qfloat=False)
    names = [name for name in EXPANSIONS if name in emitter.functions and name not in _WRITTEN_IN_C]
    emitter.names.reserve(names)
    for name in names:
        args = tuple(E.Var(letter, FLOAT64) for letter in "xy"[: INTRINSICS[name].arity])
        func = PrimFunc(args, S.Return(call(name, *args)), FLOAT64)
        body = emitter.prepare(expand_missing(func, lambda op, _: op not in names)).body
        assert isinstance(body, S.Return) and body.value is not None
        with emitter.names.scope():
            params = ", ".join(f"double {emitter.parameter(arg)}" for arg in args)
            with emitter.block(f"double {name}({params})"):
                emitter.line(f"return {emitter.expr(body.value)};")
    return emitter.source(*(f"#include <{name}>" for name in emitter.includes))
