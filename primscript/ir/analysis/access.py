"""Every read and write under a statement, with the loops and conditions that lead to it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.poly import leaf
from primscript.ir.arith.region import Extent, join, merge_ragged_splits, sweep
from primscript.ir.core import Buffer, E, Node, Range, S
from primscript.ir.core.functions import address_of
from primscript.ir.core.intrinsics import is_effect
from primscript.ir.core.node import children

Box = list[Extent]
Indices = tuple[E.PrimExpr, ...] | None


@dataclass(frozen=True)
class Context:
    """The way from the statement that was asked about down to a place inside it."""

    known: Analyzer
    loops: tuple[S.For, ...] = ()
    guards: tuple[Poly, ...] = ()  # facts `p >= 0` from the conditions on the way
    certain: bool = True  # the place is reached whenever the guards hold
    block: S.Block | None = None
    in_init: bool = False
    init_of: S.Block | None = None  # the block whose `Init` that is, if the way passed through it

    def under(self, condition: E.PrimExpr | None, holds: bool = True) -> Context:
        if condition is None:
            return self
        facts, complete = self.known.implied(condition, holds)
        facts = [fact for fact in facts if not self.known.nonnegative(fact)]
        stable = [fact for fact in facts if not fact.volatile]
        if complete and not facts:
            return self
        certain = self.certain and complete and len(stable) == len(facts)
        known, guards = self.known.with_facts(*stable), (*self.guards, *stable)
        return replace(self, known=known, guards=guards, certain=certain)

    def operands(self, item: Node) -> list[tuple[Node, Context]]:
        """The children of a node, each under the conditions on which it is evaluated."""
        if isinstance(item, E.Select):
            test, arms = item.condition, ((item.true_value, True), (item.false_value, False))
            return [(test, self), *((x, self.under(test, on) if x.plan.children else self) for x, on in arms)]
        if isinstance(item, E.And | E.Or):
            return [(item.a, self), (item.b, self.under(item.a, isinstance(item, E.And)))]
        return [(part, self) for part in children(item)]


@dataclass(frozen=True, eq=False)
class Access:
    """One read or write. With no `indices` it may touch any element."""

    buffer: Buffer
    indices: Indices
    is_write: bool
    node: Node
    context: Context
    # Variables that change from one visit to the next in ways that no loop describes.
    locals: Collection[E.Var] = field(repr=False)

    @functools.cached_property
    def _lanes(self) -> tuple[Analyzer, list[Poly] | None, list[E.Var]]:
        """The indices as polynomials, in which the lanes of a ramp are one more loop."""
        known = self.context.known
        if self.indices is None:
            return known, None, []
        indices, lanes = list(self.indices), []
        if indices and isinstance(last := indices[-1], E.Ramp):
            lanes.append(E.Var("lane", last.base.dtype))
            known = known.with_range(leaf(lanes[0]), Poly.of(0), Poly.of(last.lanes - 1))
            indices[-1] = last.base + lanes[0] * last.stride
        if any(index.dtype.lanes > 1 for index in indices):
            return known, None, []
        return known, [known.poly(index) for index in indices], lanes

    @property
    def known(self) -> Analyzer:
        return self._lanes[0]

    @property
    def polys(self) -> list[Poly] | None:
        return self._lanes[1]

    @functools.cached_property
    def moving(self) -> set[E.Var]:
        """The variables that take many values during one run of the statement asked about."""
        loops = {loop.loop_var for loop in self.context.loops}
        bounds = [end for var in loops for end in self.known.ranges.get(leaf(var), ())]
        used = {var for poly in (*(self.polys or ()), *self.context.guards, *bounds) for var in poly.vars}
        return loops | set(self._lanes[2]) | {var for var in used if var in self.locals}

    def box(self, also_moving: Collection[E.Var] = ()) -> Box:
        """A box that holds every element touched. It may reach past the buffer's edges."""
        whole = [Extent(Poly.of(0), self.known.poly(extent) - 1) for extent in self.buffer.shape]
        if self.polys is None:
            return whole
        moving = {*self.moving, *also_moving}
        merged = merge_ragged_splits(self.known, self.polys, moving, self.context.guards)
        swept = [sweep(merged.known, index, merged.moving) for index in merged.indices]
        return [
            full if extent is None or not extent.size.vars.isdisjoint(self.locals) else extent
            for extent, full in zip(swept, whole, strict=True)
        ]


def hull(known: Analyzer, boxes: Iterable[Box]) -> Box:
    """The least box that holds all the boxes."""
    return [functools.reduce(functools.partial(join, known), extents) for extents in zip(*boxes, strict=True)]


@dataclass
class Footprint:
    """All that a statement does to memory, in the order that it is written."""

    accesses: list[Access] = field(default_factory=list)
    allocated: set[Buffer] = field(default_factory=set)
    effects: list[Node] = field(default_factory=list)  # external calls, prints and early exits

    @functools.cached_property
    def by_buffer(self) -> dict[Buffer, list[Access]]:
        """The accesses to memory that outlives the statement."""
        groups: dict[Buffer, list[Access]] = {}
        for access in self.accesses:
            if access.buffer not in self.allocated:
                groups.setdefault(access.buffer, []).append(access)
        return groups

    @property
    def reads(self) -> list[Buffer]:
        return [b for b, group in self.by_buffer.items() if any(not a.is_write for a in group)]

    @property
    def writes(self) -> list[Buffer]:
        return [b for b, group in self.by_buffer.items() if any(a.is_write for a in group)]


def footprint(stmt: S.Stmt, known: Analyzer, views: Iterable[S.Stmt] = ()) -> Footprint:
    """The accesses under `stmt`, where `known` holds. Those through a view count for its source.

    `views` are the `DeclBuffer` and `MatchBuffer` statements in scope.
    """
    collector = _Collector()
    for view in views:
        collector.declare(view)
    collector.visit(stmt, Context(known))
    return collector.found


def matched_dimensions(view: S.MatchBuffer) -> list[int]:
    """The dimension of the source that each dimension of a view runs along."""
    # A view of lower rank leaves out dimensions of one element: points first, then leading ones.
    parts = view.source.region
    dropped = sorted(range(len(parts)), key=lambda d: (_is_wide(parts[d]), isinstance(parts[d], Range), d))
    return sorted(dropped[len(parts) - len(view.buffer.shape) :])


def matched_indices(view: S.MatchBuffer, indices: Iterable[E.PrimExpr]) -> tuple[E.PrimExpr, ...]:
    """The indices into a view's source that `indices` into the view stand for."""
    offsets = dict(zip(matched_dimensions(view), indices, strict=True))
    starts = enumerate(address_of(view.source).indices)
    return tuple(_shift(start, offsets[d]) if d in offsets else start for d, start in starts)


def _is_wide(part: E.PrimExpr | Range) -> bool:
    return isinstance(part, Range) and E.int_value(part.extent) != 1


def _shift(start: E.PrimExpr, index: E.PrimExpr) -> E.PrimExpr:
    if isinstance(index, E.Ramp):
        base = start + index.base
        return E.Ramp(base, index.stride.astype(base.dtype), index.lanes)
    return start + index


class _Collector:
    def __init__(self) -> None:
        self.found = Footprint()
        self.views: dict[Buffer, S.MatchBuffer | Buffer] = {}
        self.locals: set[E.Var] = set()

    def declare(self, stmt: S.Stmt) -> None:
        if isinstance(stmt, S.MatchBuffer):
            self.views[stmt.buffer] = stmt
        elif isinstance(stmt, S.DeclBuffer) and isinstance(stmt.data, E.Address):
            self.views[stmt.buffer] = stmt.data.buffer

    def record(self, node: Node, buffer: Buffer, indices: Indices, write: bool, at: Context) -> None:
        while (view := self.views.get(buffer)) is not None:
            if isinstance(view, Buffer):
                buffer, indices = view, None
            else:
                buffer = view.source.buffer
                indices = None if indices is None else matched_indices(view, indices)
        self.found.accesses.append(Access(buffer, indices, write, node, at, self.locals))

    def visit(self, stmt: S.Stmt, at: Context) -> None:
        match stmt:
            case S.SeqStmt():
                for part in stmt.seq:
                    self.visit(part, at)
            case S.BufferStore():
                self.scan(at, *stmt.indices, stmt.value, stmt.predicate)
                self.record(stmt, stmt.buffer, stmt.indices, True, at.under(stmt.predicate))
            case S.For():
                self.scan(at, stmt.start, stmt.stop)
                inside = replace(at, known=at.known.enter(stmt), loops=(*at.loops, stmt))
                self.visit_repeated(stmt.body, inside)
            case S.Block():
                inside = at.under(stmt.predicate)
                self.scan(at, stmt.predicate)
                self.scan(inside, *(axis.value for axis in stmt.axes))
                self.locals.update(axis.var for axis in stmt.axes)
                self.visit(stmt.body, replace(inside, known=inside.known.enter(stmt), block=stmt))
            case S.IfThenElse():
                for branch in stmt.branches:
                    self.scan(at, branch.condition)
                    self.visit(branch.body, at.under(branch.condition))
                    at = at.under(branch.condition, False)
                self.visit(S.seq(stmt.else_case), at)
            case S.While():
                self.scan(at, stmt.condition)
                self.visit_repeated(stmt.body, replace(at, certain=False))
            case S.Init():
                self.visit(stmt.body, replace(at, in_init=True, init_of=at.block))
            case S.AttrStmt():
                self.visit(stmt.body, at)
            case _:
                self.visit_simple(stmt, at)

    def visit_repeated(self, body: S.Stmt, at: Context) -> None:
        """Visit a loop's body. Its `break` and `continue` make it uncertain, and go no further."""
        first, effects = len(self.found.accesses), len(self.found.effects)
        self.visit(body, at)
        new = self.found.effects[effects:]
        if any(isinstance(effect, S.Break | S.Continue) for effect in new):
            self.found.effects[effects:] = [e for e in new if not isinstance(e, S.Break | S.Continue)]
            for n, access in enumerate(self.found.accesses[first:], first):
                self.found.accesses[n] = replace(access, context=replace(access.context, certain=False))

    def visit_simple(self, stmt: S.Stmt, at: Context) -> None:
        if isinstance(stmt, S.Allocate):
            self.found.allocated.add(stmt.buffer)
            self.scan(at, *stmt.buffer.shape)
        elif isinstance(stmt, S.DeclBuffer | S.MatchBuffer):
            self.declare(stmt)
            self.scan(at, *children(stmt.source if isinstance(stmt, S.MatchBuffer) else stmt.data))
        else:
            self.scan(at, *children(stmt))
        if isinstance(stmt, S.Bind):
            at.known.bind(stmt.var, stmt.value)
            self.locals.add(stmt.var)
        elif isinstance(stmt, S.Break | S.Continue | S.Return):
            self.found.effects.append(stmt)

    def scan(self, outer: Context, *exprs: Node | None) -> None:
        """Record the accesses of expressions, each under the conditions that guard it."""
        stack = [(expr, outer, False) for expr in reversed(exprs) if expr is not None]
        seen: set[tuple[int, int]] = set()
        contexts = []  # keeps alive what `seen` holds the ids of
        while stack:
            item, at, finished = stack.pop()
            if finished:
                self.note(item, at)
            elif item.plan.children and (id(item), id(at)) not in seen:
                seen.add((id(item), id(at)))
                contexts.append(at)
                if isinstance(item, E.BufferLoad | E.Address | E.Atomic | E.Call | E.FuncCall):
                    stack.append((item, at, True))
                elif isinstance(item, E.Let):
                    self.locals.add(item.var)
                stack += [(part, where, False) for part, where in reversed(at.operands(item))]

    def note(self, item: Node, at: Context) -> None:
        if isinstance(item, E.BufferLoad):
            self.record(item, item.buffer, item.indices, False, at.under(item.predicate))
        elif isinstance(item, E.Atomic):
            for write in (False, True):
                self.record(item, item.buffer, item.indices, write, replace(at, certain=False))
        elif isinstance(item, E.Address):
            self.note_pointer(item, replace(at, certain=False))
        elif is_effect(item):
            self.found.effects.append(item)

    def note_pointer(self, item: E.Address, at: Context) -> None:
        """A pointer into a view stays in the view. Only its block can say that it is not written."""
        view, indices = self.views.get(item.buffer), None
        if isinstance(view, S.MatchBuffer):
            loops = [S.loop(E.Var("i", extent.dtype), extent, S.seq()) for extent in item.buffer.shape]
            at = replace(at, known=at.known.enter_all(loops), loops=(*at.loops, *loops))
            indices = tuple(loop.loop_var for loop in loops)
        self.record(item, item.buffer, indices, False, at)
        names = (item.buffer, self.found.accesses[-1].buffer)
        reads, writes = (at.block.reads, at.block.writes) if at.block else ((), ())
        if any(r.buffer in names for r in writes) or not any(r.buffer in names for r in reads):
            self.record(item, item.buffer, indices, True, at)
