"""Mark the stores that should go past the caches, with the alignment that they need and when they pay.

B[i:i + 8] = A[i:i + 8]   ->   with T.attr(B, "streaming_store", [16, n > 8388608]): B[i:i + 8] = A[i:i + 8]

An ordinary store first reads the line that it lands in. For an output that is only written, and is too
large to stay cached anyway, that read is a third of a copy's memory traffic and buys nothing.
"""

from __future__ import annotations

from primscript.backend.lower.prefetch import parameter_views
from primscript.backend.targets.cpu import LINE_BYTES, Machine
from primscript.ir.arith import Analyzer
from primscript.ir.core import expr as E
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import find, substitute, walk

_VECTOR_BYTES = 16  # the least alignment that a streamed store needs
STREAM = "streaming_store"


def _exceeds_cache(buffer: Buffer, machine: Machine) -> E.PrimExpr:
    return buffer.size > machine.caches[2] // buffer.dtype.itemsize


def _may_exceed_cache(buffer: Buffer, machine: Machine) -> bool:
    # A view's size is not expanded by lowering, so one that divides cannot be evaluated.
    divides = any(isinstance(part, E.FloorDiv | E.FloorMod) for part in walk(buffer))
    return not divides and E.int_value(_exceeds_cache(buffer, machine)) != 0


def stream_stores(func: PrimFunc, machine: Machine) -> PrimFunc:
    read = {load.buffer for load in find(func.body, E.BufferLoad)}
    outputs = {
        view for view in parameter_views(func) if view not in read and _may_exceed_cache(view, machine)
    }
    found: dict[S.BufferStore, int] = {}
    if outputs and func.noalias and machine.arch == "x86_64":
        _collect(func.body, None, outputs, found)
    marked = {
        store: S.AttrStmt(
            store.buffer, STREAM, S.attr_value((alignment, _exceeds_cache(store.buffer, machine))), store
        )
        for store, alignment in found.items()
    }
    return substitute(func, marked)


def _collect(stmt: S.Stmt, loop: S.For | None, outputs: set[Buffer], found: dict[S.BufferStore, int]) -> None:
    if isinstance(stmt, S.For) and stmt.kind != S.ForKind.UNROLLED:
        # Next to a long sum the stores do not matter, and its tiles would be written in scattered lines.
        loop = (
            None
            if any(inner.kind != S.ForKind.UNROLLED for inner in S.find_statements(stmt.body, S.For))
            else stmt
        )
    for body in S.bodies(stmt):
        _collect(body, loop, outputs, found)
    if (
        not isinstance(stmt, S.BufferStore)
        or stmt.buffer not in outputs
        or stmt.predicate is not None
        or loop is None
    ):
        return
    if isinstance(stmt.value, E.Shuffle):  # LLVM interleaves well only straight into a store
        return
    index, dtype = stmt.indices[0], stmt.value.dtype
    if isinstance(index, E.Ramp) and E.int_value(index.stride) == 1 and not dtype.is_bool:
        if (
            dtype.itemsize >= _VECTOR_BYTES
            and Analyzer().poly(index.base).stride(loop.loop_var) == dtype.lanes
        ):
            found[stmt] = _VECTOR_BYTES
        elif dtype.itemsize >= LINE_BYTES:
            found[stmt] = LINE_BYTES
