"""Expressions and accesses in lanes. A value that is the same in every lane stays a scalar."""

import itertools
from collections.abc import Generator
from typing import Any

from primscript.ir.analysis.bounds import is_inside
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import Buffer, E, Node, S, ops, replace, walk
from primscript.ir.core.dtype import BOOL, INT32, INT64, dtype_of
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.intrinsics import call
from primscript.ir.core.node import children, descend, each
from primscript.ir.passes.vectorize.variance import Variance, locals_of

Mask = E.PrimExpr | None  # the lanes that are active; None is all of them
Steps = Generator[tuple[E.PrimExpr, Mask], E.PrimExpr, E.PrimExpr]


class NoVectorForm(Exception):
    """The loop has to stay serial."""


def has_loops(body: S.Stmt) -> bool:
    return any(isinstance(stmt, S.For | S.While) for stmt in S.walk_statements(body))


class Values:
    def __init__(self, loop: S.For, lanes: int, known: Analyzer, masks: bool) -> None:
        self.var, self.start = loop.loop_var, loop.start
        self.lanes, self.known, self.masks = lanes, known, masks
        self.variance = Variance(loop)
        self.varies = self.variance.varies
        self.values: dict[Node, E.PrimExpr] = {self.var: ops.ramp(loop.start, 1, lanes)}
        self.private: dict[Buffer, Buffer] = {}  # allocated in the loop, with a copy for each lane
        # The loads of each open choice's condition, which need no narrower mask in its arms.
        self.tested: list[list[tuple[E.BufferLoad, Mask]]] = []
        # LLVM packs and unpacks bools that outlive a basic block. So around loops, masks are kept as
        # the sign bits of integers that are as wide as the locals.
        bits = min((max(local.dtype.bits, 32) for local in locals_of(loop.body)), default=32)
        kept = dtype_of(f"int{bits}") if masks and has_loops(loop.body) else BOOL
        self.mask_dtype = kept.with_lanes(lanes)

    def wide(self, value: E.PrimExpr) -> E.PrimExpr:
        return ops.broadcast(value, self.lanes)

    def both(self, mask: Mask, test: E.PrimExpr) -> E.PrimExpr:
        return self.wide(test) if mask is None else self.as_mask(self.bits(mask) & self.bits(test))

    def bits(self, mask: Mask) -> E.PrimExpr:
        """A mask in the form in which it is kept."""
        mask = self.wide(ops.const(True) if mask is None else mask)
        return mask if self.mask_dtype.is_bool else descend(self.sign_bits, mask)

    def sign_bits(self, test: E.PrimExpr) -> Generator[E.PrimExpr, E.PrimExpr, E.PrimExpr]:
        match test:
            case E.LT(a=bits, b=E.Broadcast(value=E.IntImm(value=0))) if bits.dtype == self.mask_dtype:
                return bits
            case E.Broadcast(value=E.IntImm(value=holds)):
                return ops.const(-holds, self.mask_dtype)
            case E.Not():
                return ~(yield test.a)
            case E.Call(op="bitwise_and" | "bitwise_or", args=(a, b)):
                return call(test.op, (yield a), (yield b))
        return E.Call(self.mask_dtype, "lane_mask", (test,))

    def as_mask(self, bits: E.PrimExpr) -> E.PrimExpr:
        return bits if self.mask_dtype.is_bool else bits < 0

    def required(self, mask: Mask) -> Mask:
        if mask is not None and not self.masks:
            raise NoVectorForm
        return mask

    def any_lane(self, mask: E.PrimExpr) -> E.PrimExpr:
        self.required(mask)
        return E.Call(BOOL, "any_lane", (mask,))

    def if_active(self, value: E.PrimExpr, mask: Mask) -> E.PrimExpr:
        """A uniform value that may fault, evaluated only if some lane asks for it."""
        if mask is None:
            return value
        return ops.if_then_else(self.any_lane(mask), value, ops.const(0, value.dtype))

    def define(self, var: E.Var, value: E.PrimExpr) -> E.Var:
        if value.dtype.lanes > 1:
            self.variance.varying.add(var)
        else:
            self.variance.varying.discard(var)
        renamed = self.values[var] = E.Var(var.name, value.dtype)
        return renamed

    def value(self, expr: E.PrimExpr, mask: Mask) -> E.PrimExpr:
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
        if isinstance(expr, E.BufferLoad | E.Address):
            return (yield from self.access(expr, mask))
        if not expr.plan.children:
            return self.values.get(expr, expr)
        if isinstance(expr, E.IfThenElseExpr | E.And | E.Or):
            return (yield from self.lazy(expr, mask))
        if isinstance(expr, E.Let):
            value = yield expr.value, mask
            return E.Let(self.define(expr.var, value), value, (yield expr.body, mask))
        operands = yield from each((child, mask) for child in children(expr) if isinstance(child, E.PrimExpr))
        if not self.is_narrow(expr, operands):
            return self.combine(expr, operands, mask)
        halved = [ops.cast(o, INT32) if o.dtype.scalar == INT64 else o for o in operands]
        return ops.cast(self.combine(expr, halved, mask), expr.dtype)

    def is_narrow(self, expr: Any, operands: list[E.PrimExpr]) -> bool:
        """Whether it works on int64 lanes whose values fit in 32 bits, which are far cheaper."""
        is_exact = isinstance(expr, E.Binary | E.Cast) or getattr(expr, "op", "") == "check_index"
        if not (self.masks and is_exact and any(o.dtype == INT64.with_lanes(self.lanes) for o in operands)):
            return False
        parts: Any = children(expr) if isinstance(expr, E.Call) else [expr, *children(expr)]
        spans = (self.known.interval(self.known.exact(part)) for part in parts if part.dtype == INT64)
        return all(low >= -(1 << 31) and high < 1 << 31 for low, high in spans)

    def combine(self, expr: E.PrimExpr, operands: list[E.PrimExpr], mask: Mask) -> E.PrimExpr:
        lanes = max(operand.dtype.lanes for operand in operands) if operands else 1
        wide = [o if isinstance(o, E.StringImm) else ops.broadcast(o, lanes) for o in operands]
        if isinstance(expr, E.Cast):
            return E.Cast(expr.dtype.with_lanes(lanes), wide[0])
        if not isinstance(expr, E.Call):
            return type(expr)(*wide)
        if expr.op != "check_index":
            return replace(expr, dtype=expr.dtype.with_lanes(lanes), args=tuple(wide))
        result = replace(expr, dtype=wide[0].dtype, args=tuple(wide))
        if self.required(mask) is None:
            return result
        if lanes == 1:
            return self.if_active(result, mask)
        index, extent, message = wide
        return replace(result, args=(ops.select(mask, index, 0), ops.select(mask, extent, 1), message))

    def lazy(self, expr: Any, mask: Mask) -> Steps:
        """An operation that evaluates its later operands only in some lanes."""
        test = yield (expr.condition if isinstance(expr, E.Select) else expr.a), mask
        varies = test.dtype.lanes > 1
        holds, fails = (self.both(mask, test), self.both(mask, E.Not(test))) if varies else (mask, mask)
        if isinstance(expr, E.Select):
            always = walk(expr.condition, lambda item: not isinstance(item, E.Select | E.And | E.Or))
            self.tested.append([(item, mask) for item in always if isinstance(item, E.BufferLoad)])
            yes, no = (yield expr.true_value, holds), (yield expr.false_value, fails)
            self.tested.pop()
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
        mask = next((outer for x, outer in itertools.chain(*self.tested) if structural_equal(x, expr)), mask)
        index = self.affine(written, mask)
        if index is None and buffer is expr.buffer and (near := self.shuffled(expr, mask)) is not None:
            return near
        if index is None:
            index = yield written, mask
        if buffer is not expr.buffer and index.dtype.lanes == 1:
            index = ops.ramp(index * self.lanes, 1, self.lanes)
        elif buffer is not expr.buffer:
            index = index * self.lanes + ops.ramp(ops.const(0, written.dtype), 1, self.lanes)
        if isinstance(expr, E.Address):
            return index
        load = replace(expr, buffer=buffer, indices=(index,))
        if mask is None or is_inside(self.known, expr):
            return load
        if index.dtype.lanes == 1:
            return self.if_active(load, mask)
        return replace(load, predicate=self.required(mask))

    def affine(self, index: E.PrimExpr, mask: Mask) -> E.PrimExpr | None:
        """The index as a ramp, if it steps evenly from lane to lane."""
        poly = self.known.poly(index)
        stride = poly.stride(self.var)
        if stride is None or stride == 0:
            return None
        parts = [part.to_expr(index.dtype) for part in (self.in_lane(poly, 0), stride)]
        if any(map(self.varies, parts)):
            return None
        return ops.ramp(self.value(parts[0], mask), self.value(parts[1], mask), self.lanes)

    def shuffled(self, load: E.BufferLoad | E.Address, mask: Mask) -> E.PrimExpr | None:
        """A load whose lanes lie near each other in a fixed pattern, as those of `A[j // 2]` do."""
        poly = self.known.poly(load.indices[0])
        divides = any(atom.op in ("div", "mod") and self.var in atom.vars for atom in poly.atoms)
        if not (self.masks and isinstance(load, E.BufferLoad) and divides):
            return None
        first, offsets = self.in_lane(poly, 0), []
        for lane in range(self.lanes):
            offset = (self.in_lane(poly, lane) - first).constant
            if offset is None or abs(offset) > 2 * self.lanes:
                return None
            offsets.append(offset)
        lowest, count = (first + min(offsets)).to_expr(load.indices[0].dtype), max(offsets) - min(offsets) + 1
        if count == 1 or self.varies(lowest) or not (mask is None or is_inside(self.known, load)):
            return None
        stretch = replace(load, indices=(ops.ramp(self.value(lowest, mask), 1, count),))
        return E.Shuffle((stretch,), tuple(offset - min(offsets) for offset in offsets))

    def in_lane(self, poly: Poly, lane: int) -> Poly:
        return self.known.substitute(poly, {self.var: self.known.poly(self.start) + lane})
