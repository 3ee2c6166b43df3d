"""Cut each `T.vectorized` loop into whole vectors and a tail."""

from itertools import takewhile

from primscript.ir.analysis.symbols import fresh_copy, jumps_out, loaded, stored
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import E, PrimFunc, S, find, replace, walk
from primscript.ir.core.vectors import VectorUnit
from primscript.ir.passes.fast_math import EXPANSIONS
from primscript.ir.passes.simplify import Simplifier
from primscript.ir.passes.vectorize.control import Lanes
from primscript.ir.passes.vectorize.interleave import interleave
from primscript.ir.passes.vectorize.narrow import narrow_locals
from primscript.ir.passes.vectorize.values import NoVectorForm, has_loops
from primscript.ir.passes.vectorize.variance import Variance, locals_of
from primscript.ir.passes.walker import Walker


def vectorize(func: PrimFunc, unit: VectorUnit) -> PrimFunc:
    if all(loop.kind != S.ForKind.VECTORIZED for loop in S.find_statements(func.body, S.For)):
        return func
    known = Analyzer.of(func)
    # The assertions on entry say which sizes fit in 32 bits.
    for stmt in takewhile(lambda s: isinstance(s, S.DeclBuffer | S.AssertStmt), S.statements(func.body)):
        known = known.assume(getattr(stmt, "condition", None))
    return func.with_body(_Loops(unit, _are_separate(func)).statement(func.body, known))


def _are_separate(func: PrimFunc) -> bool:
    """Whether no two flat buffers share memory."""
    views = S.find_statements(func.body, S.DeclBuffer)
    return func.noalias and len(views) == len(func.buffers)


class _Loops(Walker):
    def __init__(self, unit: VectorUnit, separate: bool) -> None:
        self.unit, self.separate = unit, separate

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        loop = super().statement(stmt, known)
        if not isinstance(loop, S.For) or loop.kind != S.ForKind.VECTORIZED:
            return loop
        if jumps_out(loop.body, S.Break):
            return replace(loop, kind=S.ForKind.SERIAL)
        extent = known.exact(loop.stop) - known.exact(loop.start)
        if extent.volatile or known.exact(loop.start).volatile:
            start, stop = (E.Var(name, loop.loop_var.dtype) for name in ("start", "stop"))
            fixed = self.statement(replace(loop, start=start, stop=stop), known)
            return S.seq(S.Bind(start, loop.start), S.Bind(stop, loop.stop), fixed)
        if self.unit.masks:
            loop = replace(loop, body=narrow_locals(loop.body))
            if has_loops(loop.body):
                return self.nest(loop, known, extent)
        if extent.constant is not None and extent.constant <= self.unit.most_lanes:
            return self.pieces(loop, known, extent.constant)
        return self.strips(loop, known, extent.constant, self.strip_lanes(loop, extent.constant))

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
            whole = replace(whole, body=Simplifier().statement(body, inside))
            body = Lanes(whole, lanes, inside, self.unit.masks).run()
        except NoVectorForm:
            return None
        return interleave(body, self.separate) if self.unit.masks else body

    def nest(self, loop: S.For, known: Analyzer, extent: Poly) -> S.Stmt:
        """A loop around others, whose rounds wait for each other. The chains of a few registers overlap."""
        state = locals_of(loop.body)
        has_room = sum(E.int_value(local.size) or 1 for local in state) <= 2  # more would spill
        floats = [local for local in state if local.dtype.is_float]
        bits = max((local.dtype.bits for local in floats or state), default=32)
        if floats or Variance(loop).divergent:
            bits = max(bits, 32)  # the width of masks, and of the arithmetic on narrower floats
        wanted = self.unit.bits * (2 if has_room and bits >= 32 else 1) // max(bits, 8)
        lanes = self.widest(min(wanted, known.greatest(extent) or wanted))
        if extent == lanes:
            return self.pieces(loop, known, lanes)
        # One masked tail is less code than several short ones.
        return self.strips(loop, known, None, lanes)

    def strip_lanes(self, loop: S.For, extent: int | None) -> int:
        stored = [store.buffer.dtype.bits for store in S.find_statements(loop, S.BufferStore)]
        lanes = self.unit.bits // max(min(stored, default=32), 8)
        # A math function is a long chain of steps that wait for each other, so more chains must overlap.
        is_chained = self.unit.chains and any(call.op in EXPANSIONS for call in find(loop.body, E.Call))
        if is_chained and (extent or 1 << 30) >= 8 * lanes:
            lanes *= 2
        return self.widest(min(lanes, extent or lanes))

    def strips(self, loop: S.For, known: Analyzer, extent: int | None, lanes: int) -> S.Stmt:
        strip = E.Var(f"{loop.loop_var.name}_strip", loop.loop_var.dtype)
        count = known.simplify(known.iterations(loop) // lanes)
        outer = S.loop(strip, count, S.seq())
        first = loop.start + strip * lanes
        main = self.vector(replace(loop, start=first, stop=first + lanes), known.enter(outer), lanes)
        if main is None or lanes == 1:
            return replace(loop, kind=S.ForKind.SERIAL)
        rest = replace(loop, start=known.simplify(loop.start + count * lanes))
        if extent is not None:
            last = self.overlapping(loop, known, lanes) if (extent % lanes).bit_count() > 1 else None
            return S.seq(replace(outer, body=main), last or self.pieces(rest, known, extent % lanes))
        if known.proves(rest.start >= rest.stop):
            return replace(outer, body=main)
        tail = None if _masks_by_lane(main) else self.vector(rest, known, lanes, partial=True)
        if tail is None:
            is_long, tail = known.simplify(count > 0), replace(rest, kind=S.ForKind.SERIAL)
            if last := self.overlapping(loop, known.assume(is_long), lanes):
                tail = S.when(is_long, last, tail)
        return S.seq(replace(outer, body=main), S.when(known.simplify(rest.start < rest.stop), tail))

    def overlapping(self, loop: S.For, known: Analyzer, lanes: int) -> S.Stmt | None:
        """A whole vector that ends where the loop does, if running an iteration twice changes nothing."""
        outputs = stored(loop).difference(locals_of(loop.body))
        if not (self.separate and self.unit.masks and outputs.isdisjoint(loaded(loop))):
            return None
        return self.vector(fresh_copy(replace(loop, start=known.simplify(loop.stop - lanes))), known, lanes)


def _masks_by_lane(body: S.Stmt) -> bool:
    """Whether a mask would cost a branch for each lane, as it does for bytes and for scattered stores."""
    own = locals_of(body)
    for item in walk(body):
        if isinstance(item, E.BufferLoad | S.BufferStore) and item.indices and item.buffer not in own:
            (index,) = item.indices
            is_dense = isinstance(index, E.Ramp) and E.int_value(index.stride) in (1, -1)
            is_scatter = isinstance(item, S.BufferStore) and not is_dense
            if index.dtype.lanes > 1 and (item.buffer.dtype.bits < 32 or is_scatter):
                return True
    return False
