"""Give the loops of a launch that are bound to one thread the same variable, and settle who does what.

    for b in blocks(4):                     for b in blocks(4):
        T = alloc((32,))                        T = alloc((32,), scope="shared.promoted")
        for i in threads(32): T[i] = ..   ->    for i in threads(32): T[i] = ..
        B[b] = T[31]                            for i in threads(1): B[b] = T[31]

A buffer stays with each thread unless one thread may read what another wrote. A statement outside
the loops over a thread runs in all of them if it only sets a thread's own values, and else in the
first. A loop that cannot be made of threads without changing the result becomes a serial one.
"""

from primscript.ir.analysis.access import Access
from primscript.ir.analysis.symbols import definitions, header, is_shared, symbols
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, PrimFunc, S, ops, replace, substitute, walk
from primscript.ir.core.dtype import INT32, INT64
from primscript.ir.core.errors import TargetError
from primscript.ir.core.intrinsics import is_effect
from primscript.ir.passes.gpu import threads
from primscript.ir.passes.gpu.divergence import Varying
from primscript.ir.passes.gpu.ownership import owned
from primscript.ir.passes.gpu.threads import (
    BLOCKS,
    PROMOTED,
    SHUFFLE,
    THREADS,
    Host,
    is_barrier,
    is_thread_loop,
)


def align_threads(func: PrimFunc) -> PrimFunc:
    def align(root: S.For, host: Host) -> S.Stmt:
        body = _Feasibility(root, host).visit(root, (), host.known)
        variables = {
            loop.thread: _variable(threads.thread_loops(body, [loop.thread]))
            for loop in threads.thread_loops(body)
        }
        body = S.map_statements(body, lambda stmt: _renamed(stmt, variables))
        return _assign_lone_statements(_promote(body, host), variables)

    return threads.map_launches(func, align)


class _Feasibility:
    def __init__(self, root: S.For, host: Host) -> None:
        self.root, self.host, self.inner = root, host, definitions(root)

    def visit(self, stmt: S.Stmt, path: tuple[S.Stmt, ...], known: Analyzer) -> S.Stmt:
        if path and is_thread_loop(stmt) and not self._can_be_threads(stmt, path, known):
            stmt = threads.unbound(stmt)
        inside = known.enter(stmt) if isinstance(stmt, S.For) else known
        return S.map_bodies(stmt, lambda body: self.visit(body, (*path, stmt), inside))

    def _can_be_threads(self, loop: S.For, path: tuple[S.Stmt, ...], known: Analyzer) -> bool:
        if threads.upper_bound(known, loop.extent, self.inner) is None:
            return False
        outer = next((s for s in path if is_thread_loop(s) and s.thread == loop.thread), None)
        if outer is not None:
            return loop.thread in THREADS and _is_shared_work(loop, outer, path[path.index(outer) :])
        return loop.thread in THREADS or all(map(is_thread_loop, path)) or self._blocks_are_apart(loop, path)

    def _blocks_are_apart(self, loop: S.For, path: tuple[S.Stmt, ...]) -> bool:
        """Blocks cannot wait for each other, so none may see what another wrote."""
        found = self.host.footprint(self.root)
        around = [stmt for stmt in path if isinstance(stmt, S.For | S.While)]
        outer = [stmt.loop_var for stmt in around if is_thread_loop(stmt)]
        own = definitions(loop)
        for buffer in {a.buffer for a in found.accesses if a.is_write} - own:
            accesses = [access for access in found.accesses if access.buffer is buffer]
            inside = [access for access in accesses if loop in access.context.loops]
            if buffer in found.allocated:
                apart = not any(access.is_write for access in inside)
            elif len(inside) < len(accesses):
                apart = not inside
            else:
                apart = len(outer) == len(around) or owned(inside, [loop.loop_var], outer)
            if not apart:
                return False
        return True


def _is_shared_work(loop: S.For, outer: S.For, path: tuple[S.Stmt, ...]) -> bool:
    """Whether every iteration of `outer` would do just the same in `loop`, so that they can share it."""
    varies = Varying(outer.body, [outer.loop_var])
    given = symbols(loop).keys() - definitions(loop)
    own = threads.private_buffers(outer) & {store.buffer for store in S.find_statements(loop, S.BufferStore)}
    return given.isdisjoint(varies.symbols | own) and not any(map(varies.diverges, path))


def _variable(loops: list[S.For]) -> E.Var:
    extents = (loop.extent for loop in loops)
    wide = any(extent.dtype.bits > 32 and not 0 < (E.int_value(extent) or 0) < 1 << 31 for extent in extents)
    return E.Var(loops[0].thread[0] + loops[0].thread[-1], INT64 if wide else INT32)


def _renamed(loop: S.Stmt, variables: dict[str, E.Var]) -> S.For | None:
    if not is_thread_loop(loop):
        return None
    var = variables[loop.thread]
    body = substitute(loop.body, {loop.loop_var: ops.cast(var, loop.loop_var.dtype) + loop.start})
    return replace(loop, loop_var=var, start=ops.const(0), stop=loop.extent, body=body)


def _promote(root: S.Stmt, host: Host) -> S.Stmt:
    """Move to shared memory each buffer that the threads of a block pass values through."""
    accesses = host.footprint(root).accesses

    def visit(stmt: S.Stmt, around: tuple[S.For, ...]) -> S.Stmt:
        inside = (*around, stmt) if is_thread_loop(stmt) and stmt.thread in THREADS else around
        stmt = S.map_bodies(stmt, lambda body: visit(body, inside))
        for part in stmt.seq if isinstance(stmt, S.SeqStmt) else ():
            if isinstance(part, S.Allocate) and not is_shared(part.buffer):
                uses = [access for access in accesses if access.buffer is part.buffer]
                # The threads along x all see one copy of a `warp` buffer.
                in_warp = part.buffer.storage_scope == "warp"
                slots = {o.loop_var: o.stop for o in around if not (in_warp and o.thread == THREADS[0])}
                if _is_passed(part.buffer, uses, set(slots)):
                    stmt = threads.widen(stmt, part.buffer, list(slots.items()), PROMOTED)
        return stmt

    return visit(root, ())


def _is_passed(buffer: Buffer, uses: list[Access], outer: set[E.Var]) -> bool:
    def spread(access: Access) -> set[E.Var]:
        return {loop.loop_var for loop in access.context.loops if loop.thread in THREADS} - outer

    writes = [access for access in uses if access.is_write and spread(access)]
    writers = {var for access in writes for var in spread(access)}
    if buffer.storage_scope == "local":
        # As in TVM, `local` gives each thread a copy, unless the indices that write it tell the
        # threads apart, or one thread does the writing for all.
        alone = {loop.loop_var for a in writes for loop in a.context.loops if E.int_value(loop.stop) == 1}
        writers &= alone.union(*(poly.vars for access in writes for poly in access.polys or ()))
    # All threads repeat a write that is outside their loops, so it passes nothing on.
    others = [access for access in uses if spread(access) or not access.is_write]
    if not writers:
        return False
    return not (all(writers <= spread(access) for access in others) and owned(others, writers, outer))


def _assign_lone_statements(root: S.Stmt, variables: dict[str, E.Var]) -> S.Stmt:
    roots = {allocation.buffer: allocation.buffer for allocation in S.find_statements(root, S.Allocate)}
    for view in S.find_statements(root, S.DeclBuffer):
        if isinstance(view.data, E.Address) and view.data.buffer in roots:
            roots[view.buffer] = roots[view.data.buffer]

    def visit(stmt: S.Stmt, missing: dict[str, E.Var]) -> S.Stmt:
        if is_thread_loop(stmt):
            missing = {thread: var for thread, var in missing.items() if thread != stmt.thread}
        if not missing or is_barrier(stmt):
            return stmt
        memory = roots.get(stmt.buffer) if isinstance(stmt, S.BufferStore) else None
        if isinstance(stmt, S.BufferStore | S.Evaluate) and (memory is None or is_shared(memory)):
            for thread, var in missing.items():
                stmt = stmt if memory and thread in BLOCKS else threads.bound_loop(thread, var, 1, stmt)
            return stmt
        if any(is_effect(item) and getattr(item, "op", "") != SHUFFLE for item in walk(header(stmt))):
            problem = f"this atomic or call is outside the loop over {', '.join(missing)}"
            message = f"{problem}, so every thread would repeat it; store its value to a shared buffer"
            raise TargetError(message, stmt.span)
        return S.map_bodies(stmt, lambda body: visit(body, missing))

    return visit(root, variables)
