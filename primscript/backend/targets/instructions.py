"""Matrix and dot-product instructions, as rows."""

from __future__ import annotations

from typing import NamedTuple


class Instruction(NamedTuple):
    """`C[m, n] += A[m, k] * B[n, k]`, with each operand in row-major order."""

    intrinsic: str  # LLVM's name
    m: int
    n: int
    k: int
    a: str  # the dtypes
    b: str
    c: str
    operands: str = "cab"  # the order in which the intrinsic takes them


VRMPY = (
    Instruction("llvm.hexagon.V6.vrmpybv.acc.128B", 1, 32, 4, "int8", "int8", "int32"),
    Instruction("llvm.hexagon.V6.vrmpyubv.acc.128B", 1, 32, 4, "uint8", "uint8", "int32"),
    Instruction("llvm.hexagon.V6.vrmpybusv.acc.128B", 1, 32, 4, "uint8", "int8", "int32"),
    Instruction("llvm.hexagon.V6.vrmpybusv.acc.128B", 1, 32, 4, "int8", "uint8", "int32", "cba"),
)
