"""What the GPU passes share: thread loops, barriers and launches."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeGuard

from primscript.ir.analysis.access import Footprint, footprint
from primscript.ir.analysis.symbols import is_shared, symbols
from primscript.ir.arith import Analyzer
from primscript.ir.arith.region import sweep
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, ops, replace, rewrite
from primscript.ir.core.dtype import VOID

BLOCKS = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREADS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
BARRIER = "tvm_storage_sync"
SHUFFLE = "warp_shuffle_xor"  # (value, mask): the value in the lane whose index differs by `mask`
# The scope of a buffer that is shared only because several threads turned out to use it.
PROMOTED = "shared.promoted"


def is_thread_loop(stmt: object) -> TypeGuard[S.For]:
    return isinstance(stmt, S.For) and stmt.kind is S.ForKind.THREAD_BINDING


def thread_loops(stmt: S.Stmt, threads: Collection[str] = ()) -> list[S.For]:
    """The loops under `stmt` that are bound to any of `threads`, or to any thread at all."""
    loops = filter(is_thread_loop, S.walk_statements(stmt))
    return [loop for loop in loops if not threads or loop.thread in threads]


def private_buffers(root: S.Stmt) -> set[Buffer]:
    """The buffers under `root` of which each thread has its own."""
    return {stmt.buffer for stmt in S.find_statements(root, S.Allocate) if not is_shared(stmt.buffer)}


def bound_loop(thread: str, var: E.Var, extent: E.PrimExpr | int, body: S.Stmt) -> S.For:
    return replace(S.loop(var, extent, body, S.ForKind.THREAD_BINDING), thread=thread)


def unbound(loop: S.For, kind: S.ForKind = S.ForKind.SERIAL) -> S.For:
    """The same loop in one thread, which is always a valid way to run it."""
    return replace(loop, kind=kind, thread="")


def barrier(scope: str) -> S.Stmt:
    """Wait for the block's threads. The scope "global" also orders their accesses to global memory."""
    return S.Evaluate(E.Call(VOID, BARRIER, (E.StringImm(scope),)))


def is_barrier(stmt: S.Stmt) -> bool:
    return isinstance(stmt, S.Evaluate) and isinstance(stmt.value, E.Call) and stmt.value.op == BARRIER


class Host(NamedTuple):
    """What holds where a kernel is launched."""

    known: Analyzer
    views: tuple[S.DeclBuffer, ...]

    def footprint(self, stmt: S.Stmt) -> Footprint:
        return footprint(stmt, self.known, self.views)


def map_launches(func: PrimFunc, change: Callable[[S.For, Host], S.Stmt]) -> PrimFunc:
    """Apply `change` to each outermost thread loop, which is one launch of a kernel."""
    views: list[S.DeclBuffer] = []

    def visit(stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if is_thread_loop(stmt):
            return change(stmt, Host(known, tuple(views)))
        if isinstance(stmt, S.DeclBuffer):
            views.append(stmt)
        inside = known.enter(stmt) if isinstance(stmt, S.For) else known
        return S.map_bodies(stmt, lambda body: visit(body, inside))

    return func.with_body(visit(func.body, Analyzer.of(func)))


def widen(root: S.Stmt, buffer: Buffer, slots: Sequence[tuple[E.PrimExpr, E.PrimExpr]], scope: str) -> S.Stmt:
    """Give `buffer` another scope, and a leading dimension for each `(index, extent)` in `slots`."""
    leading = tuple(index for index, _ in slots)
    shape = (*(extent for _, extent in slots), *buffer.shape)
    strides = buffer.strides
    for extent in reversed(shape[1 : len(slots) + 1]) if strides else ():
        strides = (strides[0] * extent, *strides)
    wide = replace(buffer, shape=shape, strides=strides, storage_scope=scope)
    origin = (ops.const(0),) * len(buffer.shape)

    def rule(item: Node) -> Node | None:
        if getattr(item, "buffer", None) is not buffer:
            return None
        if isinstance(item, S.BufferStore | E.BufferLoad | E.Address | E.Atomic):
            return replace(item, buffer=wide, indices=(*leading, *(item.indices or origin)))
        return replace(item, buffer=wide)

    return rewrite(root, rule, mapping={buffer: buffer})


def upper_bound(known: Analyzer, extent: E.PrimExpr, inner: Collection[E.Var | Buffer]) -> E.PrimExpr | None:
    """A bound on `extent` that the host can work out: it names nothing in `inner`, and reads no memory."""
    if not any(symbol in inner or isinstance(symbol, Buffer) for symbol in symbols(extent)):
        return known.simplify(extent)
    poly = known.poly(extent)
    constant = known.greatest(poly)
    if constant is not None:
        return ops.const(constant, extent.dtype)
    span = sweep(known, poly, {var for var in inner if isinstance(var, E.Var)})
    return None if span is None or (span.high.constant or 0) >> 24 else span.high.to_expr(extent.dtype)
