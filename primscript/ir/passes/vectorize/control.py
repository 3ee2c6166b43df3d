"""Statements in lanes. As in ISPC, where lanes part ways each way runs under a mask.

                                  running = all lanes
while x > 1:                      while True:
    x = x / 2            ->           running &= x > 1
                                      if not any_lane(running): break
                                      x = select(running, x / 2, x)
"""

import functools
import math
from typing import NamedTuple

from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.symbols import header, jumps_out, loaded
from primscript.ir.arith import Analyzer
from primscript.ir.arith.analyzer import is_index
from primscript.ir.core import SCALAR, Buffer, E, S, find, ops, replace, substitute, walk
from primscript.ir.passes.vectorize.values import Mask, NoVectorForm, Values, has_loops
from primscript.ir.passes.vectorize.variance import is_supported
from primscript.ir.passes.walker import map_branches

_COSTLY = 64  # nodes, beside which a test for active lanes is cheap
_MOST_UNROLLED = 256  # nodes


class _Exits(NamedTuple):
    """The locals that hold a divergent loop's masks. With no `continue` they are one."""

    running: Buffer  # the lanes that are still in the loop
    in_round: Buffer  # those that are also still in this round


class Lanes(Values):
    """Rewrites one loop's body."""

    def __init__(self, loop: S.For, lanes: int, known: Analyzer, masks: bool) -> None:
        super().__init__(loop, lanes, known, masks)
        self.loop = loop
        self.loaded = loaded(loop.body)
        self.exits: _Exits | None = None  # of the innermost loop, if it is divergent
        # For each mask, the locals that the other lanes never read again, so that a store need not blend.
        self.owned: dict[Mask, set[Buffer]] = {}

    def run(self) -> S.Stmt:
        body = self.loop.body
        if not all(is_supported(item, self.variance) for item in walk(body)):
            raise NoVectorForm
        if not jumps_out(body):
            return self.body(body, None)
        self.exits = _Exits(self.mask_local(), self.mask_local())
        return S.seq(self.begin(self.exits.in_round, None), self.body(body, None))

    # Masks

    def named(self, mask: Mask, bits: E.PrimExpr) -> tuple[S.Stmt, E.PrimExpr]:
        """A let of the lanes that are in both, and the mask that it gives."""
        if mask is None and isinstance(bits, E.Call) and bits.op == "lane_mask":
            # One comparison stays in LLVM's sight, which makes `if x > m: m = x` one instruction.
            var = E.Var("mask", bits.args[0].dtype)
            return S.Bind(var, bits.args[0]), var
        var = E.Var("mask", self.mask_dtype)
        return S.Bind(var, bits if mask is None else self.bits(mask) & bits), self.as_mask(var)

    def mask_local(self) -> Buffer:
        return Buffer("running", (), self.mask_dtype, SCALAR)

    def begin(self, local: Buffer, mask: Mask) -> S.Stmt:
        return S.seq(S.Allocate(local), S.BufferStore(local, self.bits(mask), ()))

    def unless_idle(self, body: S.Stmt, mask: Mask) -> S.Stmt:
        """Skip a costly body when no lane is active. A loop must be skipped, or it might never end."""
        if mask is None or not (has_loops(body) or (self.masks and _work(body) > _COSTLY)):
            return body
        return S.when(self.any_lane(mask), body)

    # Statements

    def body(self, body: S.Stmt, mask: Mask) -> S.Stmt:
        stmts = S.statements(body)
        runs: list[tuple[Mask, list[S.Stmt]]] = [(mask, [])]  # a new one after each jump
        for at, stmt in enumerate(stmts):
            dying = _dying(stmts, at) if isinstance(stmt, S.For | S.While) else set()
            runs[-1][1].append(self.statement(stmt, mask, dying))
            if self.exits and jumps_out(stmt) and at + 1 < len(stmts):
                owned = self.owned.get(mask, ()) if self.exits.running is self.exits.in_round else ()
                let, mask = self.named(mask, E.BufferLoad(self.exits.in_round, ()))
                self.owned[mask] = set(owned)
                runs[-1][1].append(let)
                runs.append((mask, []))
        rest = S.seq()
        for mask, parts in reversed(runs[1:]):
            rest = self.unless_idle(S.seq(*parts, rest), mask)
        return S.seq(*runs[0][1], rest)

    def statement(self, stmt: S.Stmt, mask: Mask, dying: set[Buffer]) -> S.Stmt:
        match stmt:
            case S.BufferStore():
                return self.store(stmt, mask)
            case S.Bind():
                value = self.value(stmt.value, mask)
                self.known.bind(stmt.var, stmt.value)
                return replace(stmt, var=self.define(stmt.var, value), value=value)
            case S.Allocate():
                return replace(stmt, buffer=self.allocate(stmt.buffer, mask))
            case S.IfThenElse():
                return self.branches(stmt, mask)
            case S.For() if self.varies((stmt.start, stmt.stop)):
                together, stmt = self.shared_rounds(stmt, mask)
                *lets, loop = S.statements(rewritten := self.with_uniform_header(stmt))
                self.variance.study(rewritten)
                assert isinstance(loop, S.For | S.While)
                counters = {let.buffer for let in lets if isinstance(let, S.Allocate)}
                setup = self.body(S.seq(*lets), mask)
                return S.seq(together, setup, self.repeat(loop, mask, dying | counters))
            case S.For() | S.While():
                return self.repeat(stmt, mask, dying)
            case S.Break() | S.Continue() if self.exits:
                left = dict.fromkeys(self.exits if isinstance(stmt, S.Break) else [self.exits.in_round])
                staying = self.bits(ops.const(False) if mask is None else E.Not(mask))
                return S.seq(*(S.BufferStore(local, local[()] & staying, ()) for local in left))
            case S.AssertStmt():
                fails = self.both(mask, E.Not(self.value(stmt.condition, mask)))
                return replace(stmt, condition=E.Not(self.any_lane(fails)))
            case S.AttrStmt():
                return replace(stmt, body=self.body(stmt.body, mask))
        return stmt

    def allocate(self, buffer: Buffer, mask: Mask) -> Buffer:
        self.owned.setdefault(mask, set()).add(buffer)
        if not buffer.is_scalar:
            self.private[buffer] = replace(buffer, shape=(self.value(buffer.shape[0], mask) * self.lanes,))
        else:
            lanes = self.lanes if buffer in self.variance.varying else 1
            self.private[buffer] = replace(buffer, dtype=buffer.dtype.with_lanes(lanes))
        return self.private[buffer]

    def store(self, stmt: S.BufferStore, mask: Mask) -> S.Stmt:
        buffer, value = self.private.get(stmt.buffer, stmt.buffer), self.value(stmt.value, mask)
        is_private, old = buffer is not stmt.buffer, E.BufferLoad(stmt.buffer, stmt.indices)
        if is_private and stmt.buffer not in self.variance.varying:
            return replace(stmt, buffer=buffer, value=value)
        indices = (self.value(E.Address(stmt.buffer, stmt.indices), mask),) if stmt.indices else ()
        if not is_private and self.may_collide(stmt.buffer, indices):
            raise NoVectorForm
        value = self.wide(value)
        if not (is_private and is_inside(self.known, old)):
            return replace(stmt, buffer=buffer, value=value, indices=indices, predicate=self.required(mask))
        # A blend, unlike a masked store, lets a small array stay in registers.
        if mask is not None and stmt.buffer not in self.owned.get(mask, ()):
            value = E.Select(mask, value, E.BufferLoad(buffer, indices))
        return replace(stmt, buffer=buffer, value=value, indices=indices)

    def may_collide(self, buffer: Buffer, indices: tuple[E.PrimExpr, ...]) -> bool:
        """Whether lanes might have to see each other's stores."""
        if not indices or (index := indices[0]).dtype.lanes == 1:
            return True
        if not isinstance(index, E.Ramp):
            return buffer in self.loaded
        spread = isinstance(index.stride, E.IntImm) or self.known.nonnegative(self.known.poly(index.stride))
        return not spread and buffer in self.loaded

    def branches(self, stmt: S.IfThenElse, mask: Mask) -> S.Stmt:
        if not self.varies(header(stmt)):
            return map_branches(stmt, mask, lambda same, *_: same, self.body, self.value)
        parts: list[S.Stmt] = []
        for branch in stmt.branches:
            let, taken = self.named(mask, self.bits(self.value(branch.condition, mask)))
            arm = self.unless_idle(self.body(branch.body, taken), taken)
            if mask is None and self.masks and has_loops(branch.body) and not jumps_out(branch.body):
                arm = S.when(self.any_lane(E.Not(taken)), arm, self.body(branch.body, None))
            parts += [let, arm]
            if branch is not stmt.branches[-1] or stmt.else_case is not None:
                let, mask = self.named(mask, self.bits(E.Not(taken)))
                parts.append(let)
        if stmt.else_case is not None:
            parts.append(self.unless_idle(self.body(stmt.else_case, mask), mask))
        return S.seq(*parts)

    # Inner loops

    def repeat(self, loop: S.For | S.While, mask: Mask, dying: set[Buffer]) -> S.Stmt:
        """A `while`, or a `for` with uniform bounds. Nothing after it reads the locals that are `dying`."""
        outside, rounds = (self.known, self.exits), loop
        if isinstance(loop, S.For):
            start, stop = self.value(loop.start, mask), self.value(loop.stop, mask)
            rounds = replace(loop, start=start, stop=stop, kind=self.kind_of(loop))
            self.known = self.known.enter(loop)
        if loop in self.variance.divergent:
            result = self.divergent(rounds, mask, dying)
        else:
            self.exits = None
            if isinstance(loop, S.While):
                rounds = replace(loop, condition=self.value(loop.condition, mask))
            result = replace(rounds, body=self.body(loop.body, mask))
        self.known, self.exits = outside
        return result

    def divergent(self, loop: S.For | S.While, mask: Mask, dying: set[Buffer]) -> S.Stmt:
        """The loop, run for as long as any lane is in it."""
        running = self.mask_local()
        self.exits = _Exits(running, self.mask_local() if jumps_out(loop.body, S.Continue) else running)
        let, active = self.named(None, E.BufferLoad(running, ()))
        parts = [let]
        if isinstance(loop, S.While):
            let, active = self.named(active, self.bits(self.value(loop.condition, active)))
            parts += [let, S.BufferStore(running, self.bits(active), ())]
            loop = replace(loop, condition=ops.const(True))
        parts.append(S.when(E.Not(self.any_lane(active)), S.Break()))
        if self.exits.in_round is not running:
            parts.append(self.begin(self.exits.in_round, active))
        self.owned[active] = dying
        body = S.seq(*parts, self.body(loop.body, active))
        return S.seq(self.begin(running, mask), replace(loop, body=body))

    def kind_of(self, loop: S.For) -> S.ForKind:
        """A short loop is unrolled, so that private arrays can be registers and loads can move out."""
        counts = (E.int_value(part.extent) or _MOST_UNROLLED for part in S.find_statements(loop, S.For))
        is_short = self.masks and math.prod(counts) * _work(loop) <= _MOST_UNROLLED
        return S.ForKind.UNROLLED if is_short and loop not in self.variance.divergent else loop.kind

    def shared_rounds(self, loop: S.For, mask: Mask) -> tuple[S.Stmt, S.For]:
        """The first rounds of an innermost loop, which all lanes run and so need no mask. Then the rest."""
        is_plain = not (self.varies(loop.start) or has_loops(loop.body) or jumps_out(loop.body))
        if mask is not None or not is_plain or not self.masks or find(loop.stop, E.BufferLoad):
            return S.seq(), loop
        stops, least = E.Var("stops", loop.stop.dtype.with_lanes(self.lanes)), E.Var("least", loop.stop.dtype)
        each: list[E.PrimExpr] = [E.Shuffle((stops,), (lane,)) for lane in range(self.lanes)]
        lowest = functools.reduce(ops.minimum, each)
        lets = S.Bind(stops, self.wide(self.value(loop.stop, None))), S.Bind(least, lowest)
        first = self.repeat(replace(loop, stop=least), None, set())
        return S.seq(*lets, first), replace(loop, start=ops.maximum(loop.start, least))

    def with_uniform_header(self, loop: S.For) -> S.Stmt:
        """A `for` whose bounds vary, as a loop whose rounds all lanes count alike."""
        dtype = loop.loop_var.dtype
        var, step = E.Var(loop.loop_var.name, dtype), E.Var("step", dtype)
        body = substitute(loop.body, {loop.loop_var: var})
        first, last = self.known.exact(loop.start), self.known.exact(loop.stop)
        if is_index(var) and not (first.volatile or last.volatile):
            extent, base = (last - first).to_expr(dtype), self.in_lane(first, 0).to_expr(dtype)
            if not self.varies(extent) and self.known.fits(last - first, dtype):  # a sliding window
                return S.loop(step, extent, S.seq(S.Bind(var, loop.start + step), body))
            # In a triangle, later lanes wait for their start, so that all read the same elements.
            if first.stride(self.var) == 1 and not self.varies((base, loop.stop)):
                return S.For(var, base, loop.stop, S.when(var >= loop.start, body))
        counter, stop = Buffer(var.name, (), dtype, SCALAR), E.Var("stop", dtype)
        if self.varies(loop.start):
            self.variance.varying.add(counter)
        lets = S.Allocate(counter), S.BufferStore(counter, loop.start, ()), S.Bind(stop, loop.stop)
        advance = S.Bind(var, counter[()]), S.BufferStore(counter, var + 1, ())
        return S.seq(*lets, S.While(counter[()] < stop, S.seq(*advance, body)))


def _work(body: S.Stmt) -> int:
    """Roughly how many instructions it is. A float function is a long formula."""
    nodes = [item for item in walk(body) if item.plan.children]
    return len(nodes) + _COSTLY // 2 * sum(isinstance(x, E.Call) and x.dtype.is_float for x in nodes)


def _dying(stmts: tuple[S.Stmt, ...], at: int) -> set[Buffer]:
    """The locals of a sequence that nothing reads after one of its statements."""
    return {stmt.buffer for stmt in stmts[:at] if isinstance(stmt, S.Allocate)} - loaded(stmts[at + 1 :])
