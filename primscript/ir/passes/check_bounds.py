"""Guard each index that is not proved to be in bounds, and find those that certainly are not.

                                   if n <= m:
for i in range(n):           ->        for i in range(n): B[i] = A[i]
    B[i] = A[i]                    else:
                                       for i in range(n): B[i] = A[check_index(i, m, "...")]

The test ahead of a loop only has to be sufficient: the checked copy decides, and names the index.
"""

import dataclasses
from collections.abc import Generator
from typing import Any

from primscript.ir.analysis import bounds
from primscript.ir.analysis.access import Access, Context
from primscript.ir.analysis.bounds import Limit
from primscript.ir.analysis.races import Survey, find_races
from primscript.ir.arith import Analyzer
from primscript.ir.arith.analyzer import is_index
from primscript.ir.arith.poly import leaf
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, ops, replace, rewrite, substitute
from primscript.ir.core.dtype import FLOAT64, INT64
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import Error
from primscript.ir.core.node import children, descend, each, map_children
from primscript.ir.core.span import Span
from primscript.ir.passes.walker import map_branches

_JUMPS = (S.Break, S.Continue, S.Return)
Task = tuple[Any, Context]
Steps = Generator[Task, Any, Any]


def _is_check(item: object) -> bool:
    return isinstance(item, E.Call) and item.op == "check_index"


class BoundsChecker:
    """Walks a kernel that has no blocks. Without `guarding` it only looks, and drops run-time checks.

    If its accesses are `proved` already, only its allocations are guarded.
    """

    def __init__(self, func: PrimFunc, guarding: bool, proved: bool = False) -> None:
        self.guarding, self.proved, self.entry = guarding, proved, Analyzer.of(func)
        self.sizes = {var for var in (*func.params, *func.sizes) if isinstance(var, E.Var)}
        self.depths: dict[E.Var | Buffer, int] = dict.fromkeys(self.sizes, 0)
        self.accesses: list[Access] = []
        self.faults: list[Error] = []  # the stray indices, and then the races
        self.pointers: dict[E.Var, E.PrimExpr] = {}
        # For each open loop, the checks (by their message) that a test ahead of it would settle.
        self.hoisted: list[dict[E.PrimExpr, E.PrimExpr]] = []
        self.checked_copies: dict[S.Stmt, S.Stmt] = {}
        self.has_jumps = any(isinstance(stmt, _JUMPS) for stmt in S.walk_statements(func.body))
        self.span = func.span
        self.result = func.with_body(self.body(func.body, Context(self.entry)))
        self.faults += find_races(Survey(self.entry, self.sizes, self.accesses, self.depths))

    def jumps(self, stmt: S.Stmt, kinds: tuple[type, ...]) -> bool:
        return self.has_jumps and any(isinstance(part, kinds) for part in S.walk_statements(stmt))

    # Statements

    def body(self, body: S.Stmt, at: Context) -> S.Stmt:
        parts, outer = [], self.span
        for stmt in S.statements(body):
            self.span = stmt.span or outer
            parts.append(self.statement(stmt, at))
            at = self.after(stmt, at)
        self.span = outer
        return body if all(a is b for a, b in zip(parts, S.statements(body), strict=True)) else S.seq(*parts)

    def after(self, stmt: S.Stmt, at: Context) -> Context:
        """What holds for the statements that follow one."""
        if isinstance(stmt, S.AssertStmt):
            return at.under(stmt.condition)
        if not self.jumps(stmt, (S.Return,) if isinstance(stmt, S.For | S.While) else _JUMPS):
            return at
        for branch in stmt.branches if isinstance(stmt, S.IfThenElse) else ():
            if not any(isinstance(part, _JUMPS) for part in S.statements(branch.body)):
                break
            at = at.under(branch.condition, False)
        return dataclasses.replace(at, certain=False)

    def statement(self, stmt: S.Stmt, at: Context) -> S.Stmt:
        if isinstance(stmt, S.For):
            return self.loop(stmt, at)
        if isinstance(stmt, S.IfThenElse):
            return map_branches(stmt, at, Context.under, self.body, self.expression)
        if isinstance(stmt, S.BufferStore):
            return self.expression(stmt, at)  # type: ignore[no-any-return]
        inside = dataclasses.replace(at, certain=False) if isinstance(stmt, S.While) else at

        def visit(child: Node) -> Any:
            if isinstance(child, S.Stmt):
                return self.body(child, inside)
            return child if child.is_symbol else self.expression(child, at)

        result = map_children(stmt, visit)
        if isinstance(stmt, S.Bind):
            at.known.bind(stmt.var, stmt.value)
            self.depths[stmt.var] = len(at.loops)
            self.pointers[stmt.var] = self.pointers.get(stmt.value, stmt.value)  # type: ignore[call-overload]
        elif isinstance(stmt, S.Allocate):
            self.depths[stmt.buffer] = len(at.loops)
            if self.guarding and bounds.may_overflow(at.known, stmt.buffer):
                return S.seq(_refusal_of_overflow(stmt), result)
        elif isinstance(stmt, S.DeclBuffer):
            self.depths[stmt.buffer] = len(at.loops)  # so a view from inside a loop is not searched for races
            checks = [self.guard(limit, limit.value, at) for limit in self.view_limits(stmt)]
            return S.seq(*(S.Evaluate(check) for check in checks if _is_check(check)), result)
        return result

    def loop(self, loop: S.For, at: Context) -> S.Stmt:
        start, stop = self.expression(loop.start, at), self.expression(loop.stop, at)
        certain = at.certain and not self.jumps(loop.body, (S.Break, S.Return))
        inside = dataclasses.replace(at, known=at.known.enter(loop), loops=(*at.loops, loop), certain=certain)
        self.depths[loop.loop_var] = len(inside.loops)
        self.hoisted.append({})
        checked = replace(loop, start=start, stop=stop, body=self.body(loop.body, inside))
        settled = self.hoisted.pop()
        if not settled:
            return checked
        fast = rewrite(checked, lambda x: x.args[0] if _is_check(x) and x.args[2] in settled else None)
        slow = S.map_statements(substitute(checked, self.checked_copies), _plain)
        both = S.when(_joined(list(settled.values())), fast, slow)
        self.checked_copies[both] = slow
        return both

    def view_limits(self, view: S.DeclBuffer) -> list[Limit]:
        """A view must lie within the buffer that it is of. Nothing is known of a bare handle."""
        buffer, data = view.buffer, self.pointers.get(view.data, view.data)  # type: ignore[call-overload]
        if not isinstance(data, E.Address):
            return []
        source, size = data.buffer, data.buffer.dtype.itemsize
        first = source.offset_of(data.indices) * size if data.indices else ops.const(0, INT64)
        room = source.span * size - buffer.span * buffer.dtype.itemsize + 1
        outside = f"index out of bounds: the view `{buffer.name}` reaches outside `{source.name}`"
        negative = f"index out of bounds: the view `{buffer.name}` has a stride or offset of {{index}}"
        steps = (*buffer.strides, buffer.elem_offset)
        limits = [Limit(step, ops.const(1 << 48), negative, self.span) for step in steps]
        return [*limits, Limit(first, room, outside, self.span)]

    # Expressions

    def expression(self, root: Node, at: Context) -> Any:
        if self.proved:
            return root
        done: dict[tuple[int, int], tuple[Any, Context]] = {}

        def step(task: Task) -> Steps:
            item, where = task
            if not item.plan.children:
                return item
            if (id(item), id(where)) not in done:
                done[id(item), id(where)] = (yield from self.visit(item, where)), where
            return done[id(item), id(where)][0]

        return descend(step, (root, at))

    def visit(self, item: Any, at: Context) -> Steps:
        feed = iter((yield from each(self.operands(item, at))))
        result = map_children(item, lambda _: next(feed))
        if _is_check(item):
            limit = Limit(item.args[0], item.args[1], item.args[2].value, item.span or self.span)
            return self.guard(limit, result.args[0], at, result.args[1])
        if not isinstance(item, E.BufferLoad | E.Atomic | S.BufferStore):
            return result
        return self.access(item, result, at)

    def operands(self, item: Node, at: Context) -> Generator[Task, None, None]:
        if isinstance(item, E.Let):
            yield from ((item.var, at), (item.value, at))
            at.known.bind(item.var, item.value)
            yield item.body, dataclasses.replace(at)
        else:
            yield from at.operands(item)

    def access(self, item: E.BufferLoad | E.Atomic | S.BufferStore, result: Any, at: Context) -> Any:
        """`result` is the access, with what is inside it already guarded."""
        buffer, mask, span = item.buffer, getattr(result, "predicate", None), item.span or self.span
        at = at.under(getattr(item, "predicate", None))
        if any(loop.is_concurrent for loop in at.loops):
            is_write = not isinstance(item, E.BufferLoad)
            self.accesses.append(Access(buffer, item.indices, is_write, item, at, ()))
        indices = list(result.indices)
        for axis, written in enumerate(item.indices):
            if not (_is_check(written) and structural_equal(children(written)[1], buffer.shape[axis])):
                limit = bounds.axis_limit(buffer, axis, written, span)
                indices[axis] = self.guard(limit, indices[axis], at, mask=mask)
        same = all(a is b for a, b in zip(indices, result.indices, strict=True))
        return result if same else replace(result, indices=tuple(indices))

    def guard(
        self,
        limit: Limit,
        index: E.PrimExpr,
        at: Context,
        extent: E.PrimExpr | None = None,
        mask: E.PrimExpr | None = None,
    ) -> E.PrimExpr:
        """`index`, in a check if it needs one. It is the limit's, with the loads in it guarded."""
        goals = [] if self.proved else bounds.unproved(at.known, limit)
        if goals == []:
            return index
        if fault := bounds.violation(self.entry, self.sizes, at, limit):
            self.faults.append(fault)
        if fault or not self.guarding:
            return index
        message = E.StringImm(limit.message)
        if goals and (found := bounds.hoist(at, goals, self.depths)):
            self.hoisted[found.depth][message] = found.condition
        return _check(index, limit.extent if extent is None else extent, message, mask, limit.span)


def _check(
    index: E.PrimExpr, extent: E.PrimExpr, message: E.StringImm, mask: E.PrimExpr | None, span: Span | None
) -> E.PrimExpr:
    if index.dtype.scalar not in ("int32", "int64"):
        index = ops.cast(index, INT64)
    if not is_index(extent) or extent.dtype.bits > index.dtype.bits:
        extent = ops.minimum(ops.cast(extent, INT64), index.dtype.int_range[1])
    if mask is not None:  # lanes that are masked off may hold anything
        if mask.dtype.lanes not in (1, index.dtype.lanes):
            mask = ops.any_of(*(E.Shuffle((mask,), (lane,)) for lane in range(mask.dtype.lanes)))
        index, extent = ops.select(mask, index, 0), ops.select(mask, extent, 1)
    return E.Call(index.dtype, "check_index", (index, ops.cast(extent, index.dtype), message), span)


def _refusal_of_overflow(allocate: S.Allocate) -> S.Stmt:
    """A size that wrapped around could look small. Asking for the largest one instead fails cleanly."""
    buffer = allocate.buffer
    rough = ops.product(ops.cast(extent, FLOAT64) for extent in buffer.shape)
    largest = Buffer(buffer.name, (ops.const(bounds.MOST_ELEMENTS),), buffer.dtype)
    return S.when(abs(rough) >= float(bounds.MOST_ELEMENTS), S.Allocate(largest, span=allocate.span))


def _plain(stmt: S.Stmt) -> S.Stmt | None:
    """The checked copy of a loop seldom runs, so it is kept small."""
    if isinstance(stmt, S.For):
        small = stmt.kind in (S.ForKind.VECTORIZED, S.ForKind.UNROLLED)
        return replace(stmt, kind=S.ForKind.SERIAL if small else stmt.kind, annotations={})
    return None


def _joined(conditions: list[E.PrimExpr]) -> E.PrimExpr:
    """All the conditions, each once."""
    parts = {leaf(part): part for condition in conditions for part in ops.conjuncts(condition)}
    return ops.all_of(*parts.values())
