"""Turn each `T.vectorized` loop into operations on vectors.

for j in T.vectorized(8):
    B[i + j] = A[j] * s    ->   B[T.Ramp(i, 1, 8)] = A[T.Ramp(0, 1, 8)] * T.Broadcast(s, 8)

A long or symbolic loop becomes a loop of vectors and a tail. A condition that differs between
lanes becomes a mask. A loop that cannot be expressed so stays serial, which is always right.
"""

from __future__ import annotations

from collections.abc import Collection, Generator
from dataclasses import dataclass
from typing import Any

from primscript.ir.arith import Analyzer
from primscript.ir.core import expr as E
from primscript.ir.core import ops
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.intrinsics import INTRINSICS, is_effect
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import Node, children, descend, find, post_order, replace
from primscript.ir.passes.simplify import Simplifier, is_inside, jumps_out
from primscript.ir.passes.walker import Walker


@dataclass(frozen=True)
class VectorUnit:
    """What a target's vectors can do."""

    bits: int = 128  # that a long loop handles at a time
    most_lanes: int = 64  # a loop up to this long becomes straight-line vectors
    masks: bool = False  # loads and stores can skip lanes
    widths: tuple[int, ...] = (2, 4, 8, 16, 32, 64, 128)  # the numbers of lanes that a vector may have
    chained: Collection[str] = ()  # the functions that become inline polynomials


def vectorize(func: PrimFunc, unit: VectorUnit) -> PrimFunc:
    wanted = any(loop.kind == S.ForKind.VECTORIZED for loop in S.find_statements(func.body, S.For))
    return _Loops(unit).run(func) if wanted else func


class _Scalar(Exception):
    """The loop holds something that has no vector form."""


class _Loops(Walker):
    def __init__(self, unit: VectorUnit) -> None:
        self.unit = unit

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        loop = super().statement(stmt, known)
        if not isinstance(loop, S.For) or loop.kind != S.ForKind.VECTORIZED:
            return loop
        if jumps_out(loop.body):
            return replace(loop, kind=S.ForKind.SERIAL)
        extent = known.exact(loop.stop) - known.exact(loop.start)
        if extent.volatile or known.exact(loop.start).volatile:
            start, stop = (E.Var(name, loop.loop_var.dtype) for name in ("start", "stop"))
            fixed = self.statement(replace(loop, start=start, stop=stop), known)
            return S.seq(S.Bind(start, loop.start), S.Bind(stop, loop.stop), fixed)
        if extent.constant is not None and extent.constant <= self.unit.most_lanes:
            return self.pieces(loop, known, extent.constant)
        return self.strips(loop, known, extent.constant)

    def widest(self, most: int) -> int:
        return max((width for width in self.unit.widths if width <= most), default=1)

    def pieces(self, loop: S.For, known: Analyzer, extent: int) -> S.Stmt:
        """A short loop as a few whole vectors. Odd widths would not stay in registers."""
        parts, done = [], 0
        while done < extent:
            lanes = self.widest(extent - done)
            start, stop = (known.simplify(loop.start + offset) for offset in (done, done + lanes))
            parts.append(self.vector(replace(loop, start=start, stop=stop), known, lanes))
            if parts[-1] is None:
                return replace(loop, kind=S.ForKind.SERIAL)
            done += lanes
        return S.seq(*parts)

    def vector(self, loop: S.For, known: Analyzer, lanes: int, partial: bool = False) -> S.Stmt | None:
        """One vector from the loop's start. If it is `partial`, lanes past the loop's end are masked."""
        whole = replace(loop, stop=loop.start + lanes, kind=S.ForKind.SERIAL)
        if lanes == 1:
            return None if partial else Simplifier().statement(whole, known)
        inside = known.enter(whole)
        body = S.when(loop.loop_var < loop.stop, loop.body) if partial else loop.body
        try:
            return _Lanes(whole, lanes, inside, self.unit.masks).body(
                Simplifier().statement(body, inside), None
            )
        except _Scalar:
            return None

    def strips(self, loop: S.For, known: Analyzer, extent: int | None) -> S.Stmt:
        stored = [store.buffer.dtype.bits for store in S.find_statements(loop, S.BufferStore)]
        lanes = self.unit.bits // max(min(stored, default=32), 8)
        # A math function is a long chain of steps that wait for each other, so more chains must overlap.
        if (
            any(call.op in self.unit.chained for call in find(loop.body, E.Call))
            and (extent or 1 << 30) >= 8 * lanes
        ):
            lanes *= 2
        lanes = self.widest(min(lanes, extent or lanes))
        strip = E.Var(f"{loop.loop_var.name}_strip", loop.loop_var.dtype)
        count = known.simplify(known.iterations(loop) // lanes)
        outer = S.loop(strip, count, S.seq())
        first = loop.start + strip * lanes
        main = self.vector(replace(loop, start=first, stop=first + lanes), known.enter(outer), lanes)
        if main is None or lanes == 1:
            return replace(loop, kind=S.ForKind.SERIAL)
        rest = replace(loop, start=known.simplify(loop.start + count * lanes))
        if extent is not None:
            return S.seq(replace(outer, body=main), self.pieces(rest, known, extent % lanes))
        tail = self.vector(rest, known, lanes, partial=True) or replace(rest, kind=S.ForKind.SERIAL)
        return S.seq(replace(outer, body=main), S.when(known.simplify(rest.start < rest.stop), tail))


Mask = E.PrimExpr | None
Steps = Generator[tuple[E.PrimExpr, Mask], E.PrimExpr, E.PrimExpr]


class _Lanes:
    """Rewrites one loop's body. A value that is the same in every lane stays a scalar."""

    def __init__(self, loop: S.For, lanes: int, known: Analyzer, masks: bool) -> None:
        self.var, self.start = loop.loop_var, loop.start
        self.lanes, self.known, self.masks = lanes, known, masks
        self.values: dict[Node, E.PrimExpr] = {self.var: ops.ramp(loop.start, 1, lanes)}
        self.private: dict[Buffer, Buffer] = {}  # allocated in the loop, so one for each lane
        self.loaded = {load.buffer for load in find(loop.body, E.BufferLoad)}

    def wide(self, value: E.PrimExpr) -> E.PrimExpr:
        return ops.broadcast(value, self.lanes)

    def body(self, body: S.Stmt, mask: Mask) -> S.Stmt:
        return S.seq(*(self.statement(stmt, mask) for stmt in S.statements(body)))

    def statement(self, stmt: S.Stmt, mask: Mask) -> S.Stmt:
        match stmt:
            case S.BufferStore(predicate=None):
                return self.store(stmt, mask)
            case S.Bind():
                value = self.value(stmt.value, mask)
                self.known.bind(stmt.var, stmt.value)
                var = self.values[stmt.var] = E.Var(stmt.var.name, value.dtype)
                return replace(stmt, var=var, value=value)
            case S.Allocate(values=None):
                return replace(stmt, buffer=self.allocate(stmt.buffer, mask))
            case S.IfThenElse():
                return self.branches(stmt, mask)
            case S.For(kind=S.ForKind.SERIAL | S.ForKind.UNROLLED):
                start, stop = self.uniform(stmt.start, mask), self.uniform(stmt.stop, mask)
                outer, self.known = self.known, self.known.enter(stmt)
                body, self.known = self.body(stmt.body, mask), outer
                return replace(stmt, start=start, stop=stop, body=body)
            case S.AttrStmt():
                return replace(stmt, body=self.body(stmt.body, mask))
        raise _Scalar

    def uniform(self, expr: E.PrimExpr, mask: Mask) -> E.PrimExpr:
        value = self.value(expr, mask)
        if value.dtype.lanes > 1:
            raise _Scalar
        return value

    def allocate(self, buffer: Buffer, mask: Mask) -> Buffer:
        if buffer.dtype.lanes > 1 or not buffer.dtype.is_number:
            raise _Scalar
        if buffer.is_scalar:
            self.private[buffer] = replace(buffer, dtype=buffer.dtype.with_lanes(self.lanes))
        else:
            self.private[buffer] = replace(buffer, shape=(self.uniform(buffer.shape[0], mask) * self.lanes,))
        return self.private[buffer]

    def branches(self, stmt: S.IfThenElse, mask: Mask) -> S.Stmt:
        tests = [branch.condition for branch in stmt.branches]
        if not any(self.varies(test) for test in tests) and mask is None:
            branches = [
                replace(b, condition=self.value(b.condition, None), body=self.body(b.body, None))
                for b in stmt.branches
            ]
            rest = None if stmt.else_case is None else self.body(stmt.else_case, None)
            return replace(stmt, branches=tuple(branches), else_case=rest)
        parts: list[S.Stmt] = []
        for branch in stmt.branches:
            taken = E.Var("mask", ops.const(True).dtype.with_lanes(self.lanes))
            parts += [
                S.Bind(taken, self.both(mask, self.value(branch.condition, mask))),
                self.body(branch.body, taken),
            ]
            if branch is not stmt.branches[-1] or stmt.else_case is not None:
                others = E.Var("mask", taken.dtype)
                parts.append(S.Bind(others, self.both(mask, E.Not(taken))))
                mask = others
        return S.seq(*parts, None if stmt.else_case is None else self.body(stmt.else_case, mask))

    def both(self, mask: Mask, test: E.PrimExpr) -> E.PrimExpr:
        return self.wide(test) if mask is None else mask & self.wide(test)

    def varies(self, expr: E.PrimExpr) -> bool:
        return any(self.differs(item) for item in post_order(expr))

    def differs(self, item: Node) -> bool:
        value = self.values.get(item)
        return (value is not None and value.dtype.lanes > 1) or getattr(item, "buffer", None) in self.private

    def store(self, stmt: S.BufferStore, mask: Mask) -> S.Stmt:
        buffer, value = self.private.get(stmt.buffer, stmt.buffer), self.wide(self.value(stmt.value, mask))
        if buffer is not stmt.buffer and buffer.is_scalar:
            kept = value if mask is None else E.Select(mask, value, E.BufferLoad(buffer, ()))
            return replace(stmt, buffer=buffer, value=kept)
        if not stmt.indices:
            raise _Scalar
        index = self.convert(E.Address(stmt.buffer, stmt.indices), mask)
        # Lanes that may collide must see each other's stores.
        collides = not isinstance(index, E.Ramp) or not isinstance(index.stride, E.IntImm)
        spread = isinstance(index, E.Ramp) and self.known.positive(self.known.poly(index.stride))
        if index.dtype.lanes == 1 or (collides and not spread and stmt.buffer in self.loaded):
            raise _Scalar
        return replace(stmt, buffer=buffer, value=value, indices=(index,), predicate=self.required(mask))

    def required(self, mask: Mask) -> Mask:
        if mask is not None and not self.masks:
            raise _Scalar
        return mask

    def value(self, expr: E.PrimExpr, mask: Mask) -> E.PrimExpr:
        if find(expr, E.Address):
            raise _Scalar
        return self.convert(expr, mask)

    def convert(self, expr: E.PrimExpr, mask: Mask) -> E.PrimExpr:
        """Take each `step` once, so that a part that is used twice stays shared."""
        done: dict[tuple[E.PrimExpr, Mask], E.PrimExpr] = {}

        def remembered(task: tuple[E.PrimExpr, Mask]) -> Steps:
            if task not in done:
                done[task] = yield from self.step(task)
            return done[task]

        return descend(remembered, (expr, mask))

    def step(self, task: tuple[Any, Mask]) -> Steps:
        """The value in the lanes of the mask. For an address, its index."""
        expr, mask = task
        if expr.dtype.lanes > 1 or getattr(expr, "predicate", None) is not None:
            raise _Scalar
        if not expr.plan.children:
            return self.values.get(expr, expr)
        if isinstance(expr, E.BufferLoad | E.Address):
            return (yield from self.access(expr, mask))
        if isinstance(expr, E.IfThenElseExpr | E.And | E.Or):
            return (yield from self.lazy(expr, mask))
        if isinstance(expr, E.Let):
            value = yield expr.value, mask
            var = self.values[expr.var] = E.Var(expr.var.name, value.dtype)
            return E.Let(var, value, (yield expr.body, mask))
        operands = []
        for child in children(expr):
            operands.append((yield child, mask))  # type: ignore[misc]
        return self.combine(expr, operands, mask)

    def combine(self, expr: E.PrimExpr, operands: list[E.PrimExpr], mask: Mask) -> E.PrimExpr:
        checks = isinstance(expr, E.Call) and expr.op == "check_index"
        if (is_effect(expr) and not (checks and mask is None)) or isinstance(expr, E.Shuffle):
            raise _Scalar
        lanes = max(operand.dtype.lanes for operand in operands) if operands else 1
        wide = [o if isinstance(o, E.StringImm) else ops.broadcast(o, lanes) for o in operands]
        if isinstance(expr, E.Call):
            if lanes > 1 and expr.op not in (*INTRINSICS, "reinterpret", "check_index"):
                raise _Scalar
            return replace(expr, dtype=expr.dtype.with_lanes(lanes), args=tuple(wide))
        if isinstance(expr, E.Cast):
            return E.Cast(expr.dtype.with_lanes(lanes), wide[0])
        return type(expr)(*wide)

    def lazy(self, expr: Any, mask: Mask) -> Steps:
        """An operation that evaluates its later operands only in some lanes."""
        test = yield (expr.condition if isinstance(expr, E.Select) else expr.a), mask
        varies = test.dtype.lanes > 1
        holds, fails = (self.both(mask, test), self.both(mask, E.Not(test))) if varies else (mask, mask)
        if isinstance(expr, E.Select):
            yes, no = (yield expr.true_value, holds), (yield expr.false_value, fails)
            return ops.select(test, yes, no, E.Select if varies else E.IfThenElseExpr)
        other = yield expr.b, holds if isinstance(expr, E.And) else fails
        if varies:
            return test & other if isinstance(expr, E.And) else test | other
        return ops.if_then_else(test, *((other, False) if isinstance(expr, E.And) else (True, other)))

    def access(self, expr: E.BufferLoad | E.Address, mask: Mask) -> Steps:
        buffer = self.private.get(expr.buffer, expr.buffer)
        if buffer.is_scalar:
            return replace(expr, buffer=buffer)
        (written,) = expr.indices
        index = self.affine(written, mask)
        if index is None:
            index = yield written, mask
        if buffer is not expr.buffer:
            lane = ops.ramp(ops.const(0, written.dtype), 1, self.lanes)
            index = (
                ops.ramp(index * self.lanes, 1, self.lanes)
                if index.dtype.lanes == 1
                else index * self.lanes + lane
            )
        if isinstance(expr, E.Address):
            return index
        if mask is None or is_inside(self.known, expr):
            return replace(expr, buffer=buffer, indices=(index,))
        return replace(expr, buffer=buffer, indices=(self.wide(index),), predicate=self.required(mask))

    def affine(self, index: E.PrimExpr, mask: Mask) -> E.PrimExpr | None:
        """The index as a ramp, if it steps evenly from lane to lane."""
        poly = self.known.poly(index)
        stride = poly.stride(self.var)
        if stride is None or stride == 0 or (poly.volatile and mask is not None):
            return None
        base = self.known.substitute(poly, {self.var: self.known.poly(self.start)})
        parts = [part.to_expr(index.dtype) for part in (base, stride)]
        if any(map(self.varies, parts)):
            return None
        return ops.ramp(self.value(parts[0], None), self.value(parts[1], None), self.lanes)
