"""HVX's `vrmpy` as a tensor intrinsic: 32 dot products of four bytes, added to 32 int32.

for i, k in T.grid(32, 4):
    C[i] = C[i] + T.int32(A[k]) * T.int32(B[i * 4 + k])
"""

from collections.abc import Iterable

from primscript.backend.targets.instructions import VRMPY, Instruction, match
from primscript.ir.core import Buffer, E, PrimFunc, S, ops
from primscript.ir.core.buffer import make_buffer
from primscript.ir.core.dtype import dtype_of
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.intrinsics import reinterpret
from primscript.ir.schedule import TensorIntrin


def vrmpy(a: str = "int8", b: str = "int8", b_first: bool = False) -> str:
    """Register the intrinsic for `A` and `B` of these dtypes, and give its name, for `tensorize`.

    `b_first` is for a block whose product is written `B[...] * A[...]`.
    """
    if (row := row_for(VRMPY, a, b)) is None:
        raise TypeMismatchError(f"vrmpy multiplies int8 or uint8, not {a} and {b}")
    return register(row, b_first)


def row_for(rows: Iterable[Instruction], a: str, b: str) -> Instruction | None:
    """The row that takes buffers of these dtypes as they are."""
    rows = [row for row in rows if (row.a, row.b) == (a, b)]
    found = rows and match(rows, dtype_of(a).int_range, dtype_of(b).int_range)
    return found.row if found else None


def register(row: Instruction, b_first: bool) -> str:
    name = f"hexagon_vrmpy_{row.a}_{row.b}{'_swapped' * b_first}"
    if TensorIntrin.get(name, allow_missing=True) is None:
        TensorIntrin.register(name, _description(row, b_first), _implementation(row))
    return name


def _buffers(row: Instruction) -> tuple[Buffer, ...]:
    shapes = {"A": (row.k, row.a), "B": (row.n * row.k, row.b), "C": (row.n, row.c)}
    return tuple(make_buffer(*shapes[name], name, offset_factor=1) for name in shapes)


def _description(row: Instruction, b_first: bool) -> PrimFunc:
    A, B, C = params = _buffers(row)
    i, k = E.Var("i"), E.Var("k")
    factors = [ops.cast(A[k], row.c), ops.cast(B[i * row.k + k], row.c)]
    update = S.BufferStore(C, C[i] + E.Mul(*factors[:: -1 if b_first else 1]), (i,))
    return PrimFunc(params, S.loop(i, row.n, S.loop(k, row.k, update)))


def _implementation(row: Instruction) -> PrimFunc:
    A, B, C = params = _buffers(row)
    sums = C[:].as_expr()
    a, b = ops.broadcast(reinterpret(row.c, A[:]), row.n), reinterpret(sums.dtype, B[:])
    return PrimFunc(params, S.BufferStore(C, row.call({"a": a, "b": b, "c": sums}), sums.indices))
