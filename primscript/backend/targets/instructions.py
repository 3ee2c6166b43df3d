"""Matrix and dot-product instructions, as rows, and the choice of one for a product."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from primscript.backend.targets.cpu import Machine
from primscript.ir.arith.ranges import Range, fits
from primscript.ir.core import E, ops
from primscript.ir.core.dtype import dtype_of

_CALL = "call_llvm_pure_intrin"


class Instruction(NamedTuple):
    """`C[m, n] += A[m, k] * B[n, k]`, with each operand in row-major order.

    A dot product has m = 1. It takes A as a vector like B, so each of its n lanes may have its own.
    """

    intrinsic: str  # LLVM's name
    m: int
    n: int
    k: int
    a: str  # the dtypes
    b: str
    c: str
    operands: str = "cab"  # the order in which the intrinsic takes them; with no c, it starts from 0
    widen: str = ""  # if the intrinsic adds only pairs, which saturate in int16: the one that goes on

    def call(self, operands: Mapping[str, E.PrimExpr]) -> E.PrimExpr:
        """The instruction on vectors, which are named a, b and c."""
        sums, pairs = dtype_of(self.c).with_lanes(self.n), dtype_of("int16").with_lanes(2 * self.n)
        args = E.StringImm(self.intrinsic), *(operands[name] for name in self.operands)
        if self.widen:
            args = E.StringImm(self.widen), E.Call(pairs, _CALL, args), ops.const(1, pairs)
        return E.Call(sums, _CALL, args)


VRMPY = (
    Instruction("llvm.hexagon.V6.vrmpybv.acc.128B", 1, 32, 4, "int8", "int8", "int32"),
    Instruction("llvm.hexagon.V6.vrmpyubv.acc.128B", 1, 32, 4, "uint8", "uint8", "int32"),
    Instruction("llvm.hexagon.V6.vrmpybusv.acc.128B", 1, 32, 4, "uint8", "int8", "int32"),
    Instruction("llvm.hexagon.V6.vrmpybusv.acc.128B", 1, 32, 4, "int8", "uint8", "int32", "cba"),
)
_NEON = (
    ("dotprod", Instruction("llvm.aarch64.neon.sdot.v4i32.v16i8", 1, 4, 4, "int8", "int8", "int32")),
    ("dotprod", Instruction("llvm.aarch64.neon.udot.v4i32.v16i8", 1, 4, 4, "uint8", "uint8", "int32")),
    ("i8mm", Instruction("llvm.aarch64.neon.usdot.v4i32.v16i8", 1, 4, 4, "uint8", "int8", "int32")),
)
# Widest first: the feature, the lanes, `pmaddwd`, `pmaddubsw`, and the feature for VNNI at that width.
_X86 = (
    ("avx512bw", 16, "avx512.pmaddw.d.512", "avx512.pmaddubs.w.512", "avx512vnni"),
    ("avx2", 8, "avx2.pmadd.wd", "avx2.pmadd.ub.sw", "avxvnni"),
    ("ssse3", 4, "sse2.pmadd.wd", "ssse3.pmadd.ub.sw.128", ""),
)


def cpu_instructions(machine: Machine) -> tuple[Instruction, ...]:
    if machine.arch == "aarch64":
        return tuple(row for feature, row in _NEON if feature in machine.features)
    for feature, n, words, pairs, vnni in _X86 if machine.arch == "x86_64" else ():
        if feature not in machine.features:
            continue
        if vnni in machine.features:
            return (
                Instruction(f"llvm.x86.avx512.vpdpbusd.{32 * n}", 1, n, 4, "uint8", "int8", "int32"),
                Instruction(f"llvm.x86.avx512.vpdpwssd.{32 * n}", 1, n, 2, "int16", "int16", "int32"),
            )
        return (
            Instruction(f"llvm.x86.{pairs}", 1, n, 4, "uint8", "int8", "int32", "ab", f"llvm.x86.{words}"),
            Instruction(f"llvm.x86.{words}", 1, n, 2, "int16", "int16", "int32", "ab"),
        )
    return ()


class Match(NamedTuple):
    """The row multiplies `x - offsets[0]` by `y - offsets[1]` exactly. If `swapped`, y is its A."""

    row: Instruction
    swapped: bool
    offsets: tuple[int, int]

    @property
    def dtypes(self) -> tuple[str, str]:
        """Those of x and y."""
        return (self.row.b, self.row.a) if self.swapped else (self.row.a, self.row.b)


def match(rows: Iterable[Instruction], x: Range, y: Range) -> Match | None:
    """The row that sums the most products of values in these ranges at once, with the least offsets."""
    found = []
    for row in rows:
        for swapped, (first, second) in enumerate([(row.a, row.b), (row.b, row.a)]):
            (p, ours), (q, theirs) = _moved_into(x, first), _moved_into(y, second)
            pairs = [2 * a * b for a in ours for b in theirs]
            saturates = row.widen and not fits((min(pairs), max(pairs)), "int16")
            if fits(ours, first) and fits(theirs, second) and not saturates:
                found.append(Match(row, bool(swapped), (p, q)))
    return min(found, key=lambda m: (-m.row.k, sum(map(abs, m.offsets)), m.swapped), default=None)


def _moved_into(values: Range, dtype: str) -> tuple[int, Range]:
    """The offset that brings a range nearest to a dtype's, and the range without it."""
    (low, high), (least, most) = values, dtype_of(dtype).int_range
    offset = low - least if low < least else max(high - most, 0)
    return offset, (low - offset, high - offset)
