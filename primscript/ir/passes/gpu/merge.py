"""Leave each launch one loop for each thread, all outermost, and memory for each of its buffers.

    for bx in blocks(4):                       for bx in blocks(4):
        for tx in threads(32): ...       ->        for tx in threads(64):
        for tx in threads(64): ...                     if tx < 32: ...
                                                       ...

A buffer whose size is not known, or is too large for registers or shared memory, becomes a slice
of a temporary in global memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

from primscript.ir.analysis.symbols import contains, definitions, is_shared, symbols
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, PrimFunc, S, ops, replace, substitute
from primscript.ir.core.errors import TargetError
from primscript.ir.passes.gpu import threads
from primscript.ir.passes.gpu.divergence import Varying, guarded
from primscript.ir.passes.gpu.threads import (
    BLOCKS,
    PROMOTED,
    THREADS,
    Host,
    is_barrier,
    is_thread_loop,
)
from primscript.ir.passes.place_buffers import place_buffers

DYNAMIC = "shared.dyn"
_PRIVATE_BYTES = 4096
_EMPTY = S.SeqStmt()


class SharedMemory(NamedTuple):
    static_bytes: int
    is_dynamic: bool  # whether a launch can say how much more it needs


def merge_threads(func: PrimFunc, memory: SharedMemory) -> PrimFunc:
    def merge(root: S.For, host: Host) -> S.Stmt:
        inner = definitions(root)
        loops = _outer_loops(root, host.known, inner)
        shared = [part for part in S.find_statements(root, S.Allocate) if is_shared(part.buffer)]
        varies = Varying(root, (loop.loop_var for loop in loops if loop.thread in THREADS))
        body = _strip(root, {loop.thread: loop.stop for loop in loops}, varies)
        # Each thread's buffers can shrink now. The shared ones stay as their barriers know them.
        launch = place_buffers(func.with_body(S.nest(loops, body))).body
        return _place_memory(launch, shared, host, memory)

    return threads.map_launches(func, merge)


def _with_facts(stmt: S.Stmt, known: Analyzer) -> Iterator[tuple[S.Stmt, Analyzer]]:
    yield stmt, known
    inside = known.enter(stmt) if isinstance(stmt, S.For) else known
    for body in S.bodies(stmt):
        yield from _with_facts(body, inside)


def _outer_loops(root: S.For, known: Analyzer, inner: set[E.Var | Buffer]) -> list[S.For]:
    """For each thread that is used, the header of a loop as long as its longest."""
    merged: dict[str, S.For] = {}
    for loop, there in _with_facts(root, known):
        if is_thread_loop(loop):
            extent = threads.upper_bound(there, loop.stop, inner)
            assert extent is not None, "`align_threads` leaves no loop without a bound"
            if loop.thread in merged:
                extent = known.simplify(ops.maximum(extent, merged[loop.thread].stop))
            merged[loop.thread] = threads.bound_loop(loop.thread, loop.loop_var, extent, _EMPTY)
    return [merged[thread] for thread in (*BLOCKS[::-1], *THREADS[::-1]) if thread in merged]


def _strip(stmt: S.Stmt, extents: dict[str, E.PrimExpr], varies: Varying) -> S.Stmt:
    """Take out the thread loops and the allocations of shared memory."""
    if isinstance(stmt, S.Allocate) and is_shared(stmt.buffer):
        return _EMPTY
    if not is_thread_loop(stmt):
        return S.map_bodies(stmt, lambda body: _strip(body, extents, varies))
    body, thread = stmt.body, stmt.thread

    def cooperates(part: S.Stmt) -> bool:
        return is_barrier(part) or (is_thread_loop(part) and part.thread == thread)

    if not Analyzer().equal(stmt.stop, extents[thread]):
        inside = stmt.loop_var < stmt.stop
        if thread in THREADS and contains(body, cooperates):
            # The other threads must keep up with the variables that lead them to the barriers.
            body = guarded(inside, body, lambda s: cooperates(s) or varies.sets_uniform_value(s), varies)
        else:
            body = S.when(inside, body)
    body = _strip(body, extents, varies)
    for key, value in stmt.annotations.items():
        body = S.AttrStmt(0, key, value, body)
    return body


def _place_memory(launch: S.Stmt, shared: list[S.Allocate], host: Host, memory: SharedMemory) -> S.Stmt:
    """Declare the shared buffers before all else, and move out what does not fit."""
    loops = threads.thread_loops(launch)
    top, blocks = loops[-1], [loop for loop in loops if loop.thread in BLOCKS]
    launch = substitute(launch, {top: replace(top, body=S.seq(*shared, top.body))})
    allocations = [pair for pair in _with_facts(launch, host.known) if isinstance(pair[0], S.Allocate)]
    asked = [stmt.buffer for stmt in shared if stmt.buffer.storage_scope == "shared"]
    room = memory.static_bytes - sum(_bytes(buffer) or 0 for buffer in asked)
    temporaries: list[S.Stmt] = []
    for allocation, known in allocations:
        assert isinstance(allocation, S.Allocate)
        buffer, size = allocation.buffer, _bytes(allocation.buffer)
        if buffer.storage_scope == PROMOTED and size is not None and size <= room:
            room -= size
        elif allocation.values is None and not _has_room(buffer, size, memory, definitions(launch)):
            launch, temporary = _move_out(launch, buffer, blocks if is_shared(buffer) else loops, known)
            temporaries.append(temporary)
    return S.seq(*temporaries, launch)


def _bytes(buffer: Buffer) -> int | None:
    elements = E.int_value(Analyzer().simplify(buffer.span))
    return None if elements is None else elements * buffer.dtype.itemsize


def _has_room(buffer: Buffer, size: int | None, memory: SharedMemory, inner: set[E.Var | Buffer]) -> bool:
    if size is None:
        sized_by_launch = buffer.storage_scope == DYNAMIC and memory.is_dynamic
        return sized_by_launch and inner.isdisjoint(symbols(buffer.shape))
    # Shared memory that the program asks for stays, so that too much of it is an error.
    return buffer.storage_scope != PROMOTED if is_shared(buffer) else size <= _PRIVATE_BYTES


def _move_out(launch: S.Stmt, buffer: Buffer, owners: list[S.For], known: Analyzer) -> tuple[S.Stmt, S.Stmt]:
    slots = [(loop.loop_var, ops.maximum(loop.stop, 0)) for loop in owners]
    inner = definitions(launch)
    shape = tuple(
        most for extent in buffer.shape if (most := threads.upper_bound(known, extent, inner)) is not None
    )
    if len(shape) < len(buffer.shape):
        problem = f"the size of `{buffer.name}` is not known before the launch"
        raise TargetError(f"{problem}, and a GPU thread cannot allocate")
    fixed = replace(buffer, shape=shape, strides=())
    allocation = next(a for a in S.find_statements(launch, S.Allocate) if a.buffer is buffer)
    body = substitute(launch, {allocation: _EMPTY, buffer: fixed})
    if is_shared(buffer):
        body = S.map_statements(body, lambda stmt: threads.barrier("global") if is_barrier(stmt) else None)
    temporary, *rest = S.statements(threads.widen(S.seq(S.Allocate(fixed), body), fixed, slots, "global"))
    return S.seq(*rest), temporary
