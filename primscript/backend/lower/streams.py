"""Mark the stores that should go past the caches, with the alignment that they need and when they pay.

B[i:i + 8] = A[i:i + 8]   ->   with T.attr(B, "streaming_store", [16, n > 8388608]): B[i:i + 8] = A[i:i + 8]

An ordinary store first reads the line that it lands in. For an output that is only written, and is too
large to stay cached anyway, that read is a third of a copy's memory traffic and buys nothing.
"""

from collections.abc import Iterator

from primscript.backend.lower.prefetch import parameter_views
from primscript.backend.targets.cpu import LINE_BYTES, Machine
from primscript.ir.analysis.symbols import loaded
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, PrimFunc, S, substitute, walk

_VECTOR_BYTES = 16  # the least alignment that a streamed store needs
STREAM = "streaming_store"


def _exceeds_cache(buffer: Buffer, machine: Machine) -> E.PrimExpr:
    return buffer.size > machine.caches[2] // buffer.dtype.itemsize


def _may_exceed_cache(buffer: Buffer, machine: Machine) -> bool:
    # A view's size is not expanded by lowering, so one that divides cannot be evaluated.
    divides = any(isinstance(part, E.FloorDiv | E.FloorMod) for part in walk(buffer))
    return not divides and E.int_value(_exceeds_cache(buffer, machine)) != 0


def stream_stores(func: PrimFunc, machine: Machine) -> PrimFunc:
    outputs = {view for view in parameter_views(func) if _may_exceed_cache(view, machine)} - loaded(func.body)
    if not (outputs and func.noalias and machine.arch == "x86_64"):
        return func
    marked = {}
    for store, loop in _inner_stores(func.body, None):
        if store.buffer in outputs and (alignment := _alignment(store, loop)):
            note = S.attr_value((alignment, _exceeds_cache(store.buffer, machine)))
            marked[store] = S.AttrStmt(store.buffer, STREAM, note, store)
    return substitute(func, marked)


def _inner_stores(stmt: S.Stmt, loop: S.For | None) -> Iterator[tuple[S.BufferStore, S.For]]:
    """The stores of innermost loops, each with its loop. Unrolled loops do not count."""
    if isinstance(stmt, S.For) and stmt.kind != S.ForKind.UNROLLED:
        # Next to a long sum the stores do not matter, and its tiles would be written in scattered lines.
        kinds = {inner.kind for inner in S.find_statements(stmt.body, S.For)}
        loop = stmt if kinds <= {S.ForKind.UNROLLED} else None
    if isinstance(stmt, S.BufferStore) and loop is not None:
        yield stmt, loop
    for body in S.bodies(stmt):
        yield from _inner_stores(body, loop)


def _alignment(store: S.BufferStore, loop: S.For) -> int | None:
    """The bytes that the store must be aligned to, if it can be streamed."""
    index, dtype = store.indices[0], store.value.dtype
    if not isinstance(index, E.Ramp) or E.int_value(index.stride) != 1 or store.predicate is not None:
        return None
    # LLVM interleaves well only straight into a store.
    if dtype.is_bool or isinstance(store.value, E.Shuffle):
        return None
    if dtype.itemsize >= _VECTOR_BYTES and Analyzer().poly(index.base).stride(loop.loop_var) == dtype.lanes:
        return _VECTOR_BYTES
    return LINE_BYTES if dtype.itemsize >= LINE_BYTES else None
