"""What must be known about a kernel before it runs: its reductions, and who owns each allocation."""

from collections import defaultdict

from primscript.backend.interpreter.threads import in_lockstep
from primscript.ir.analysis.symbols import defined, header, symbols
from primscript.ir.core import Buffer, BufferRegion, E, Node, PrimFunc, S, find, ops, replace, walk

Loops = tuple[S.For, ...]


def _own_buffers(stmt: S.Stmt) -> list[Buffer]:
    """One for each use in a statement, without the statements inside it or a block's declared regions."""
    parts = [stmt, *walk((stmt.axes, stmt.predicate) if isinstance(stmt, S.Block) else header(stmt))]
    return [item.buffer for item in parts if item.plan.references]  # type: ignore[attr-defined]


class Layout:
    def __init__(self, func: PrimFunc) -> None:
        self._sources: dict[E.Var, set[E.Var]] = {}  # the loop variables behind a variable
        self._roots: dict[Buffer, Buffer] = {}  # the allocation behind a buffer
        self._declared: dict[Buffer, Loops] = {}
        self._uses: dict[Buffer, set[Loops]] = defaultdict(set)
        self._combined: set[tuple[Buffer, S.For]] = set()  # results of reductions across threads
        self.across_threads: set[S.Block] = set()
        self._visit(func.body, ())

    def _visit(self, stmt: S.Stmt, loops: Loops) -> None:
        used = _own_buffers(stmt)
        match stmt:
            case S.Allocate(values=None):
                self._roots[stmt.buffer], self._declared[stmt.buffer] = stmt.buffer, loops
            case S.DeclBuffer(data=E.Address(source)) | S.MatchBuffer(source=BufferRegion(source)):
                used.remove(source)
                if source in self._roots:
                    self._roots[stmt.buffer], self._declared[stmt.buffer] = self._roots[source], loops
            case S.Bind():
                self._sources[stmt.var] = self._loops_behind(stmt.value)
            case S.For():
                self._sources[stmt.loop_var] = {stmt.loop_var}
            case S.Block():
                self._note_block(stmt, loops)
        for buffer in used:
            if buffer in self._roots:
                self._uses[self._roots[buffer]].add(loops)
        inside = (*loops, stmt) if isinstance(stmt, S.For) and stmt.is_concurrent else loops
        for body in S.bodies(stmt):
            self._visit(body, inside)

    def _note_block(self, block: S.Block, loops: Loops) -> None:
        self._sources.update({axis.var: self._loops_behind(axis.value) for axis in block.axes})
        reduced = self._loops_behind(tuple(axis.value for axis in block.axes_of("reduce")))
        for loop in loops:
            if in_lockstep(loop) and loop.loop_var in reduced:
                self.across_threads.add(block)
                stores = S.find_statements(block.body, S.BufferStore)
                self._combined.update((self._roots.get(s.buffer, s.buffer), loop) for s in stores)

    def _loops_behind(self, expr: object) -> set[E.Var]:
        return {loop for var in find(expr, E.Var) for loop in self._sources.get(var, ())}

    def reduction_loops(self, block: S.Block) -> set[E.Var]:
        """The variables of the loops that move the block's reduce axes and no others."""
        reduced = tuple(axis.value for axis in block.axes_of("reduce"))
        others = tuple(axis.value for axis in block.axes if axis.kind != "reduce")
        return self._loops_behind(reduced) - self._loops_behind(others)

    def private_buffers(self, loop: S.For) -> list[Buffer]:
        """The buffers from outside a concurrent loop of which each iteration has its own copy."""
        outside = (buffer for buffer in self._roots if loop not in self._declared[buffer])
        return [buffer for buffer in outside if self._is_private(self._roots[buffer], loop)]

    def _is_private(self, root: Buffer, loop: S.For) -> bool:
        uses = self._uses[root]
        if not any(loop in loops for loops in uses) or loop in self._declared[root]:
            return False
        if not in_lockstep(loop):
            return all(loop in loops for loops in uses)
        same = {other for loops in uses for other in loops if other.thread == loop.thread}
        if self.is_shared(root) or any((root, other) in self._combined for other in same):
            return False
        # A thread's registers last from one loop over that thread to the next.
        owners = same if root.storage_scope.startswith("local") else {loop}
        return all(not owners.isdisjoint(loops) for loops in uses)

    def is_shared(self, buffer: Buffer) -> bool:
        return buffer.storage_scope.startswith(("shared", "warp"))

    def is_common(self, buffer: Buffer) -> bool:
        """Whether the threads that meet at this buffer's allocation all get the same memory."""
        is_combined = any((buffer, loop) in self._combined for loop in self._declared[buffer])
        return self.is_shared(buffer) or is_combined

    # Reductions over nothing

    def starts(self, block: S.Block) -> list[E.PrimExpr]:
        """The conditions under which the block's `Init` runs, whatever its predicate says of the rest."""
        reduced = self.reduction_loops(block)
        tests = ops.conjuncts(block.predicate)
        kept = [test for test in tests if reduced.isdisjoint(self._loops_behind(test))]
        return [*kept, *(E.EQ(axis.value, axis.start) for axis in block.axes_of("reduce"))]

    def only_inits(self, stmt: S.Stmt, empty: E.Var) -> S.Stmt:
        """What is left of `stmt` when the loop around it has no iterations."""
        if isinstance(stmt, S.Block) and stmt.init is not None and empty in self.reduction_loops(stmt):
            parts = [p for p in S.statements(stmt.body) if isinstance(p, S.Init) or defined(p) is not None]
            return replace(stmt, body=_without_unused(parts))
        if isinstance(stmt, S.SeqStmt):
            return _without_unused([self.only_inits(p, empty) if defined(p) is None else p for p in stmt.seq])
        if isinstance(stmt, S.While | S.Init):
            return S.seq()
        kept = S.map_bodies(stmt, lambda body: self.only_inits(body, empty))
        return S.seq() if all(map(S.is_empty, S.bodies(kept))) else kept


def _without_unused(parts: list[S.Stmt]) -> S.Stmt:
    kept: list[S.Stmt] = []
    needed: set[Node] = set()
    for part in reversed(parts):
        if defined(part) is None or defined(part) in needed:
            kept.append(part)
            needed.update(symbols(part))
    return S.seq(*reversed(kept))
