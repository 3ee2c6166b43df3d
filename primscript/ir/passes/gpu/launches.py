"""Make every statement that touches memory part of a launch, and leave the host only control flow.

    S[()] = 0                            for _ in blocks(1): S[()] = 0
    for t in range(n):            ->     for t in range(n):
        for i in threads(64): ...            for _ in blocks(1):
                                                 for i in threads(64): ...

A launch cannot raise or return, so it leaves a code in device memory for the host to read.
"""

from primscript.ir.analysis.symbols import contains, defined, header, jumps_out, symbols
from primscript.ir.core import Buffer, E, PrimFunc, S, find, ops, replace, substitute, walk
from primscript.ir.core.dtype import INT32
from primscript.ir.core.errors import TargetError
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.passes.exits import without_exits
from primscript.ir.passes.gpu.threads import (
    BLOCKS,
    THREADS,
    bound_loop,
    is_barrier,
    is_thread_loop,
    thread_loops,
    unbound,
)

_BLOCK = 128


def mark_launches(func: PrimFunc) -> PrimFunc:
    return func.with_body(_host(S.map_statements(_bind_parallel(func.body), _tidy)))


def _bind_parallel(stmt: S.Stmt) -> S.Stmt:
    """Share an outermost `T.parallel` loop among GPU threads, on the program's word that it can be."""
    if is_thread_loop(stmt):
        return stmt
    if not (isinstance(stmt, S.For) and stmt.kind is S.ForKind.PARALLEL) or contains(stmt, is_thread_loop):
        return S.map_bodies(stmt, _bind_parallel)
    dtype = stmt.loop_var.dtype
    start, count, block, thread = (E.Var(name, dtype) for name in ("start", "count", "block", "thread"))
    lets = {start: stmt.start, count: stmt.extent}
    rank = block * _BLOCK + thread
    body = S.when(rank < count, substitute(stmt.body, {stmt.loop_var: start + rank}))
    body = bound_loop(THREADS[0], thread, _BLOCK, body)
    blocks = bound_loop(BLOCKS[0], block, ops.ceildiv(count, _BLOCK), body)
    if find(header(stmt), E.BufferLoad):
        return S.seq(*map(S.Bind, lets, lets.values()), blocks)
    return substitute(blocks, lets)


def globalize_temporaries(func: PrimFunc) -> PrimFunc:
    """A buffer that `place_buffers` left outside every launch is in global memory, whatever its scope."""
    on_host = walk(func.body, lambda item: isinstance(item, S.Stmt | S.Branch) and not is_thread_loop(item))
    moved = [s.buffer for s in on_host if isinstance(s, S.Allocate) and s.buffer.storage_scope != "global"]
    return substitute(func, {buffer: replace(buffer, storage_scope="global") for buffer in moved})


def _tidy(stmt: S.Stmt) -> S.Stmt | None:
    if isinstance(stmt, S.For) and stmt.kind is S.ForKind.PARALLEL:
        return unbound(stmt)
    if isinstance(stmt, S.Evaluate) and getattr(stmt.value, "op", "") in ("assume", "breakpoint"):
        return S.SeqStmt()
    return S.SeqStmt() if isinstance(stmt, S.Evaluate) and not has_effects(stmt) else None


def _host(body: S.Stmt) -> S.Stmt:
    """Gather each run of statements between launches into a launch of one thread."""
    done: list[S.Stmt] = []
    run: list[S.Stmt] = []
    needed: set[E.Var | Buffer] = set()
    for stmt in reversed(S.statements(body)):
        if contains(stmt, is_thread_loop) or jumps_out(stmt) or defined(stmt) in needed:
            needed.update(symbols((stmt, *run)))
            done += (_in_one_thread(run[::-1]), _on_host(stmt))
            run = []
        elif not is_barrier(stmt):
            run.append(stmt)
    return S.seq(_in_one_thread(run[::-1]), *reversed(done))


def _on_host(stmt: S.Stmt) -> S.Stmt:
    if is_thread_loop(stmt):
        return _launch(stmt)
    if has_effects(header(stmt)):
        message = "an atomic or a call that stands between launches must be a statement of its own"
        raise TargetError(message, stmt.span)
    return S.map_bodies(unbound(stmt) if isinstance(stmt, S.For) else stmt, _host)


def _in_one_thread(run: list[S.Stmt]) -> S.Stmt:
    def suits_host(stmt: S.Stmt) -> bool:
        simple = isinstance(stmt, S.Bind | S.AssertStmt | S.Return)
        return simple and not has_effects(stmt) and not find(stmt, E.BufferLoad)

    first = next((index for index, stmt in enumerate(run) if not suits_host(stmt)), len(run))
    rest = _launch(bound_loop(BLOCKS[0], E.Var("block"), 1, S.seq(*run[first:]))) if run[first:] else None
    return S.seq(*run[:first], rest)


def _launch(root: S.For) -> S.Stmt:
    """The launch, with a loop over blocks outermost, and what the host does before and after it."""
    nest = [root]
    while is_thread_loop(inner := nest[-1].body):
        if any(outer.loop_var in symbols(header(inner)) for outer in nest):
            break
        nest.append(inner)
    ends = [end for loop in nest for end in (loop.start, loop.stop)]
    extents = {end: E.Var("extent", end.dtype) for end in ends if find(end, E.BufferLoad)}
    ordered = sorted(nest, key=lambda loop: loop.thread not in BLOCKS)
    body = S.nest((substitute(replace(loop, body=S.seq()), extents) for loop in ordered), nest[-1].body)
    unused = [thread for thread in BLOCKS if not thread_loops(body, [thread])]
    if ordered[0].thread not in BLOCKS and unused:
        body = bound_loop(unused[0], E.Var("block"), 1, body)
    return S.seq(*(S.Bind(var, end) for end, var in extents.items()), _reporting(body))


def _reporting(launch: S.Stmt) -> S.Stmt:
    """Replace each `assert`, `return` and `continue` that leaves a thread."""
    status, seen = Buffer("status", (), INT32), E.Var("status")
    before: list[S.Stmt] = []
    after: list[S.Stmt] = []

    def report(code: int) -> S.Stmt:
        return S.seq(S.Evaluate(E.Atomic("max", status, (), ops.const(code))), S.Return())

    def rule(stmt: S.Stmt) -> S.Stmt | None:
        code = len(after) + 1
        if isinstance(stmt, S.AssertStmt):
            after.append(replace(stmt, condition=ops.ne(seen, code)))
            return S.when(ops.logical_not(stmt.condition), report(code))
        if isinstance(stmt, S.Return):
            keep, give = None, stmt
            if stmt.value is not None:
                result = Buffer("result", (), stmt.value.dtype)
                before.append(S.Allocate(result))
                keep, give = S.BufferStore(result, stmt.value, ()), S.Return(result[()])
            after.append(S.when(ops.eq(seen, code), give))
            return S.seq(keep, report(code))
        return replace(stmt, body=without_exits(stmt.body)) if is_thread_loop(stmt) else None

    launch = S.map_statements(launch, rule)
    if not after:
        return launch
    return S.seq(*before, S.Allocate(status, values=(0,)), launch, S.Bind(seen, status[()]), *after)
