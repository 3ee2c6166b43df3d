"""Put a barrier between accesses to one buffer by different threads of a block, if either writes.

    for k in range(8):            for k in range(8):
        S[tx] = A[k, tx]     ->       T.tvm_storage_sync("shared")
        acc += S[31 - tx]             S[tx] = A[k, tx]
                                      T.tvm_storage_sync("shared")
                                      acc += S[31 - tx]

Every thread must reach a barrier, so an `if` that only some threads enter is split around it.
"""

from primscript.ir.analysis.access import Access, Footprint
from primscript.ir.analysis.symbols import contains, definitions, header, is_shared, jumps_out
from primscript.ir.core import E, PrimFunc, S, ops, replace, walk
from primscript.ir.core.errors import TargetError
from primscript.ir.core.intrinsics import is_volatile
from primscript.ir.passes.exits import without_jumps
from primscript.ir.passes.gpu.divergence import Varying, guarded
from primscript.ir.passes.gpu.ownership import owned
from primscript.ir.passes.gpu.threads import (
    BLOCKS,
    THREADS,
    Host,
    barrier,
    is_barrier,
    is_thread_loop,
    map_launches,
    thread_loops,
    unbound,
)

# The accesses since the last barrier, each with the loop that has gone round since it, if any.
Pending = dict[tuple[Access, E.Var | None], None]
_DIVERGENT_LOOP = (
    "threads must wait for each other inside this loop, but they go round it different "
    "numbers of times; give it the same bounds in all threads of a block"
)


def insert_barriers(func: PrimFunc) -> PrimFunc:
    return map_launches(func, lambda root, host: _Inserter(root, host).visit(root, {})[0])


def _thread_nest(access: Access) -> list[S.For]:
    """The loops around an access, down to the innermost that is bound to a thread."""
    loops = list(access.context.loops)
    while loops and loops[-1].thread not in THREADS:
        loops.pop()
    return loops


class _Inserter:
    def __init__(self, root: S.For, host: Host) -> None:
        found = host.footprint(root)
        self.threads = {loop.loop_var for loop in thread_loops(root, THREADS) if E.int_value(loop.stop) != 1}
        self.blocks = {loop.loop_var for loop in thread_loops(root, BLOCKS)}
        self.varies = Varying(root, self.threads)
        self.inserted = 0
        self.verdicts: dict[tuple[Access, Access, E.Var | None], bool] = {}
        self.turn = E.Var("turn")  # stands for the counter of any `while`
        loops = [stmt for stmt in S.walk_statements(root) if isinstance(stmt, S.For | S.While)]
        # The counters of the loops that run a thread loop again and again.
        self.rounds = {self._counter(loop) for loop in loops if thread_loops(loop, THREADS)}
        watched = self._watched(found) if self.threads else []
        self.scope = "shared" if found.allocated.issuperset(access.buffer for access in watched) else "global"
        self.accesses: dict[int, list[Access]] = {}
        for access in watched:
            self.accesses.setdefault(id(access.node), []).append(access)

    def _counter(self, loop: S.For | S.While) -> E.Var:
        return loop.loop_var if isinstance(loop, S.For) else self.turn

    def _watched(self, found: Footprint) -> list[Access]:
        """The accesses to each buffer at which two threads might meet."""
        private = {buffer for buffer in found.allocated if not is_shared(buffer)}
        groups = Footprint(found.accesses, private).by_buffer.values()
        return [access for group in groups if self._may_conflict(group) for access in group]

    def _may_conflict(self, group: list[Access]) -> bool:
        nest = _thread_nest(group[0])
        # The program promises that one run of a nest of thread loops has independent iterations.
        once = all(map(is_thread_loop, nest)) and self.turn not in self.rounds
        alone = once and not is_shared(group[0].buffer) and all(_thread_nest(a) == nest for a in group)
        return any(access.is_write for access in group) and not alone

    def under(self, root: object) -> list[Access]:
        return [access for item in walk(root) for access in self.accesses.get(id(item), ())]

    def conflicts(self, earlier: Access, later: Access, loop: E.Var | None) -> bool:
        if earlier.buffer is not later.buffer or not (earlier.is_write or later.is_write):
            return False
        if (earlier, later, loop) not in self.verdicts:
            self.verdicts[earlier, later, loop] = not self._are_apart(earlier, later, loop)
        return self.verdicts[earlier, later, loop]

    def _are_apart(self, earlier: Access, later: Access, loop: E.Var | None) -> bool:
        if isinstance(earlier.node, E.Atomic) and isinstance(later.node, E.Atomic):
            return True
        same_run = loop not in self.rounds and _thread_nest(earlier) == _thread_nest(later)
        if (same_run and not is_shared(earlier.buffer)) or owned([earlier, later], self.threads, self.blocks):
            return True
        around = [outer.loop_var for outer in earlier.context.loops]
        if loop is None or loop not in around:
            return False
        return owned([earlier, later], [loop], set(around[: around.index(loop)]) - self.threads)

    def _conflicts_within(self, stmt: S.Stmt, pairs: list[tuple[Access, Access]]) -> bool:
        loops = [loop.loop_var for loop in S.find_statements(stmt, S.For) if not loop.thread]
        loops += [self.turn] * bool(S.find_statements(stmt, S.While))
        return any(self.conflicts(a, b, loop) for a, b in pairs for loop in (*loops, *[None] * (a is not b)))

    def _step(self, accesses: list[Access], pending: Pending) -> tuple[S.Stmt | None, Pending]:
        """The barrier that must come before `accesses`, if any, and what is pending after them."""
        made: Pending = dict.fromkeys((access, None) for access in accesses)
        if not any(self.conflicts(earlier, later, loop) for later in accesses for earlier, loop in pending):
            return None, pending | made
        self.inserted += 1
        return barrier(self.scope), made

    def visit(self, stmt: S.Stmt, pending: Pending) -> tuple[S.Stmt, Pending]:
        """The statement with its barriers, and what is pending after it."""
        if is_barrier(stmt):
            return barrier(self.scope) if self.scope == "global" else stmt, {}
        if isinstance(stmt, S.SeqStmt):
            parts = []
            for part in stmt.seq:
                part, pending = self.visit(part, pending)
                parts.append(part)
            return S.seq(*parts), pending
        accesses = self.under(stmt)
        pairs = [(a, b) for a in accesses if a.is_write for b in accesses] if S.bodies(stmt) else []
        if contains(stmt, is_barrier) or self._conflicts_within(stmt, pairs):
            if not self.varies.diverges(stmt):
                return self._enter(stmt, pending)
            if isinstance(stmt, S.IfThenElse):
                return self._divergent_if(stmt, pending)
            assert isinstance(stmt, S.For | S.While)
            if uniform := self._made_uniform(stmt, pairs):
                return self.visit(uniform, pending)
        wait, pending = self._step(accesses, pending)
        return S.seq(wait, stmt), pending

    def _enter(self, stmt: S.Stmt, pending: Pending) -> tuple[S.Stmt, Pending]:
        """Place barriers inside a loop or a branch."""
        wait, pending = self._step(self.under(header(stmt)), pending)
        if isinstance(stmt, S.For | S.While) and not is_thread_loop(stmt):
            stmt, after = self._loop(stmt, pending)
            return S.seq(wait, stmt), after
        after = dict(pending if isinstance(stmt, S.IfThenElse) else {})

        def visit(body: S.Stmt) -> S.Stmt:
            body, left = self.visit(body, pending)
            after.update(left)
            return body

        return S.seq(wait, S.map_bodies(stmt, visit)), after

    def _loop(self, loop: S.For | S.While, pending: Pending) -> tuple[S.Stmt, Pending]:
        counter, own = self._counter(loop), self.under(loop.body)
        body, after = self.visit(loop.body, pending)
        if jumps_out(body):
            after = after | dict.fromkeys((access, None) for access in own)
        if isinstance(loop, S.While):
            wait, after = self._step(self.under(loop.condition), after)
            body, own = S.seq(body, wait), self.under(loop)
        if isinstance(loop, S.While) or E.int_value(loop.extent) != 1:
            carried: Pending = dict.fromkeys((access, counter) for access, _ in after if access in own)
            body, _ = self.visit(body, carried)
        if isinstance(loop, S.For) and loop.kind is S.ForKind.VECTORIZED and contains(body, is_barrier):
            loop = unbound(loop)  # a later pass may copy a vector loop under a test that threads differ on
        runs = isinstance(loop, S.For) and (E.int_value(loop.extent) or 0) > 0 and not jumps_out(body)
        return replace(loop, body=body), after if runs else pending | after

    def _made_uniform(self, loop: S.For | S.While, pairs: list[tuple[Access, Access]]) -> S.Stmt | None:
        """A uniform form of a divergent loop, which all threads run together. None if it needs none."""
        has_barrier = contains(loop, is_barrier)
        passed = [(a, b) for a, b in pairs if is_shared(a.buffer) and not b.is_write]
        if not (has_barrier or thread_loops(loop) or self._conflicts_within(loop, passed)):
            return None
        if not self.varies(header(loop)) and (uniform := without_jumps(loop)):
            self.varies.symbols |= definitions(uniform) - definitions(loop)
            return uniform
        if has_barrier and not thread_loops(loop):
            return None  # the program's own barriers are its word that all threads reach them
        raise TargetError(_DIVERGENT_LOOP, loop.span)

    def _divergent_if(self, stmt: S.IfThenElse, pending: Pending) -> tuple[S.Stmt, Pending]:
        """Let all threads through the barriers of every branch, one branch after another."""
        if len(S.bodies(stmt)) > 1 or is_volatile(stmt.condition):
            apart, after = self.visit(self._branches_apart(stmt), pending)
            return apart if contains(apart, is_barrier) else stmt, after
        inserted = self.inserted
        body, after = self.visit(stmt.then_case, pending)
        if self.inserted == inserted:
            return S.when(stmt.condition, body), pending | after
        return guarded(stmt.condition, body, is_barrier, self.varies), pending | after

    def _branches_apart(self, stmt: S.IfThenElse) -> S.Stmt:
        """An `if` for each branch, on a condition that no branch can change."""
        parts: list[S.Stmt] = []
        undecided = ops.const(True)
        for test, body in zip((*header(stmt), ops.const(True)), S.bodies(stmt), strict=False):
            taken = ops.logical_and(undecided, test)
            if is_volatile(test):
                parts.append(S.Bind(name := E.Var("taken", taken.dtype), taken))
                self.varies.symbols.add(name)
                taken = name
            parts.append(S.when(taken, body))
            undecided = ops.logical_and(undecided, ops.logical_not(taken))
        return S.seq(*parts)
