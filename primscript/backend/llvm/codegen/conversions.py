"""Casts. Those from floats to integers truncate and saturate, and NaN gives 0.

x86 has no saturating conversion, and before AVX-512 none for vectors of 64-bit integers. Most values
are small, so there a branch takes them to a single instruction.
"""

from primscript.backend.llvm.codegen.expressions import ExpressionWriter, Steps
from primscript.backend.llvm.codegen.writer import ModuleWriter, Value, overload, value_type
from primscript.ir.core import E, ops
from primscript.ir.core.dtype import INT32, INT64, DType
from primscript.ir.passes.expand_arithmetic import saturate


class ConversionWriter(ExpressionWriter):
    def __init__(self, module: ModuleWriter) -> None:
        super().__init__(module)
        self.plain_casts: set[E.PrimExpr] = set()

    def Cast(self, expr: E.Cast) -> Steps:
        source, dtype = expr.value.dtype, expr.dtype
        x = E.Var("x", source)
        self.names[x] = yield expr.value
        if expr not in self.plain_casts:
            if source.is_float and dtype.is_int:
                return (yield from self.to_integer(x, dtype))
            if dtype.is_float and self.converts_by_lane(source):
                fits = (x + (1 << 31)) & -(1 << 32) == 0
                return (yield from self.by_way_of(INT32, x, fits, self.plain_cast(x, dtype)))
        return self.convert(self.names[x], source, dtype)

    def plain_cast(self, value: E.PrimExpr, dtype: DType) -> E.PrimExpr:
        """A cast that becomes LLVM's own instruction."""
        cast = ops.cast(value, dtype)
        self.plain_casts.add(cast)
        return cast

    def converts_by_lane(self, integers: DType) -> bool:
        machine = self.module.machine
        is_wide = integers.scalar == INT64 and integers.lanes > 1
        return is_wide and machine.arch == "x86_64" and "avx512dq" not in machine.features

    def to_integer(self, x: E.Var, dtype: DType) -> Steps:
        # LLVM takes vectors apart to saturate on x86, and from float64 to 8 or 16 bits on ARM.
        if self.module.machine.arch != "x86_64" and (x.dtype.bits < 64 or dtype.bits >= 32):
            op = "fptosi" if dtype.kind == "int" else "fptoui"
            name = f"llvm.{op}.sat.{overload(dtype)}.{overload(x.dtype)}"
            return self.call(value_type(dtype), name, self.names[x])
        general = saturate(x, dtype.scalar, self.plain_cast)
        if dtype in (INT32, INT64) or self.converts_by_lane(dtype):
            direct = dtype if dtype.lanes == 1 else INT32
            return (yield from self.by_way_of(direct, x, abs(x) < 2.0 ** (direct.bits - 1), general))
        return (yield general)

    def by_way_of(self, middle: DType, x: E.Var, fits: E.PrimExpr, general: E.PrimExpr) -> Steps:
        """x converted through the type `middle` if every lane `fits`, and otherwise `general`."""
        test = yield fits
        if x.dtype.lanes > 1:
            test = self.call("i1", f"llvm.vector.reduce.and.v{x.dtype.lanes}i1", test)
        test = self.call("i1", "llvm.expect.i1", test, Value("i1", "true"))
        return (yield from self.choose(test, ops.cast(self.plain_cast(x, middle), general.dtype), general))
