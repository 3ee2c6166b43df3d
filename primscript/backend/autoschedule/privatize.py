"""Give each lane or thread accumulators of its own, so that a loop's reductions no longer order it.

for i in range(n):              for strip in range(n // 16):
    total += X[i]          ->       for lane in T.vectorized(16): partial[lane] += X[strip * 16 + lane]
    if X[i] > best: ...         then `partial` is folded into `total`, and the rest of the loop runs

The loop may do anything else besides. A search for the best element keeps its rule for ties and NaN.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from primscript.backend.autoschedule.scope import Iterations
from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.reduction import Reduction, reduction_in
from primscript.ir.analysis.symbols import fresh_copy, is_invariant, stored, symbols
from primscript.ir.arith import Analyzer
from primscript.ir.core import SCALAR, Buffer, E, Node, S, ops, replace, rewrite, substitute, walk
from primscript.ir.core.dtype import INT32
from primscript.ir.core.equality import structural_equal

Places = Callable[[E.BufferLoad], E.BufferLoad]  # from an accumulator's element to a private one
_MIRRORED: dict[type, type[E.Compare]] = {E.LT: E.GT, E.LE: E.GE, E.GT: E.LT, E.GE: E.LE}


@dataclass(frozen=True, eq=False)
class Total:
    """A reduction into one element, or with `axes` into any element of its buffer, as a histogram's is."""

    place: E.BufferLoad
    reduction: Reduction
    axes: tuple[S.For, ...] = ()

    @property
    def cells(self) -> list[E.BufferLoad]:
        return [self.place]

    def start(self, own: Places) -> S.Stmt:
        return fresh_copy(S.nest(self.axes, _store(own(self.place), self.reduction.identities[0])))

    def merge(self, into: Places, own: Places) -> S.Stmt:
        return fresh_copy(S.nest(self.axes, self.reduction.update([into(self.place)], [own(self.place)])))


@dataclass(frozen=True, eq=False)
class Search:
    """`if key > best: best = key; where = i`. `when` notes the iteration, which settles ties."""

    guard: S.IfThenElse
    relation: type[E.Compare]  # of the key to the best so far
    cells: list[E.BufferLoad]  # the best key, what is kept with it, and `when`
    axes: tuple[S.For, ...] = ()  # a search keeps single elements

    def start(self, own: Places) -> S.Stmt:
        best, *others, when = self.cells
        zeros = (_store(own(cell), ops.const(0, cell.dtype)) for cell in others)
        return S.seq(_store(own(best), best), *zeros, _store(own(when), ops.const(-1, when.dtype)))

    def noting(self, loop: S.For) -> S.Stmt:
        """The guard, which also sets `when`."""
        note = _store(self.cells[-1], ops.cast(loop.loop_var - loop.start, self.cells[-1].dtype))
        return S.when(self.guard.condition, S.seq(self.guard.then_case, note))

    def merge(self, into: Places, own: Places) -> S.Stmt:
        (key, when), (best, since) = ((side(self.cells[0]), side(self.cells[-1])) for side in (own, into))
        is_strict = self.relation in (E.LT, E.GT)
        better = key > best if self.relation in (E.GT, E.GE) else key < best
        tie = ops.all_of(ops.eq(key, best), when < since if is_strict else when > since)
        wins = ops.all_of(when >= 0, ops.any_of(better, tie))
        return S.when(wins, S.seq(*(_store(into(cell), own(cell)) for cell in self.cells)))


Accumulator = Total | Search


def _store(place: E.BufferLoad, value: E.PrimExpr) -> S.Stmt:
    return S.BufferStore(place.buffer, value, place.indices)


def _place(store: S.BufferStore) -> E.BufferLoad:
    return E.BufferLoad(store.buffer, store.indices)


@functools.lru_cache(maxsize=256)
def accumulators(found: Iterations) -> list[Accumulator] | None:
    """The accumulators that account for all that ties the iterations together, if some do."""
    if found.obstacle:
        return None
    result: list[Accumulator] = []
    for buffer in found.conflicts:
        if any(cell.buffer is buffer for each in result for cell in each.cells):
            continue
        more = _totals(found, buffer) or _searches(found, buffer)
        if not more:
            return None
        result += more
    return result


def _is_element(found: Iterations, store: S.BufferStore) -> bool:
    return is_invariant(store.indices, found.loop) and is_inside(found.known, _place(store))


def _totals(found: Iterations, buffer: Buffer) -> list[Accumulator]:
    stores = [store for store in S.find_statements(found.loop, S.BufferStore) if store.buffer is buffer]
    reductions = [reduction for reduction in map(reduction_in, stores) if reduction is not None]
    if len(reductions) < len(stores):
        return []
    if buffer in symbols(substitute(found.loop, dict.fromkeys(stores, S.seq()))):
        return []
    first = reductions[0]
    # In `same = same and A[i] == B[i]`, the accumulator may be all that keeps the loads in bounds.
    if isinstance(first.results[0], E.And | E.Or) or buffer.dtype.lanes > 1:
        return []
    if not all(map(first.combines_like, reductions)):
        return []
    if not all(_is_element(found, store) for store in stores):
        axes = tuple(S.loop(E.Var("at", extent.dtype), extent, S.seq()) for extent in buffer.shape)
        return [Total(buffer[tuple(axis.loop_var for axis in axes)], first, axes)]
    places: list[E.BufferLoad] = []
    for place in map(_place, stores):
        places += [] if any(structural_equal(place, seen) for seen in places) else [place]
    return [Total(place, first) for place in places]


def _searches(found: Iterations, buffer: Buffer) -> list[Accumulator]:
    guard = next((g for g in S.find_statements(found.loop, S.IfThenElse)[::-1] if buffer in stored(g)), None)
    once = walk(found.loop.body, lambda item: not isinstance(item, S.For | S.While))  # in an iteration
    if guard is None or len(S.bodies(guard)) > 1 or guard not in set(once):
        return []
    parts = S.statements(guard.then_case)
    stores = [part for part in parts if isinstance(part, S.BufferStore) and _is_element(found, part)]
    kept, (*others, test) = stored(guard), ops.conjuncts(guard.condition) or [guard.condition]
    if not len(stores) == len(kept) == len(parts) or type(test) not in _MIRRORED:
        return []
    elsewhere = (substitute(found.loop, {guard: S.seq()}), *others, *(store.value for store in stores))
    if not kept.isdisjoint(symbols(elsewhere)):
        return []
    assert isinstance(test, E.Compare)
    for key, best, relation in ((test.a, test.b, type(test)), (test.b, test.a, _MIRRORED[type(test)])):
        for store in stores:
            if structural_equal((store.value, _place(store)), (key, best)):
                when = Buffer("when", (), ops.promote(found.loop.loop_var.dtype, INT32), SCALAR)[()]
                cells = [_place(store), *(_place(other) for other in stores if other is not store), when]
                return [Search(guard, relation, cells)] if when.dtype.kind == "int" else []
    return []


class Copies:
    """A private buffer for each cell of the accumulators, with some dimensions in front."""

    def __init__(self, every: Sequence[Accumulator], *extents: E.PrimExpr) -> None:
        self.every = every
        self.whole = {each.cells[0].buffer for each in every if each.axes}
        self.buffers: dict[E.BufferLoad, Buffer] = {}
        for cell in (cell for each in every for cell in each.cells):
            shape = (*extents, *(cell.buffer.shape if cell.buffer in self.whole else ()))
            self.buffers[cell] = Buffer(cell.buffer.name, shape, cell.dtype, "global" if shape else SCALAR)

    @property
    def allocations(self) -> S.Stmt:
        return S.seq(*map(S.Allocate, self.buffers.values()))

    def at(self, *front: Any) -> Places:
        def private(place: E.BufferLoad) -> E.BufferLoad:
            for cell, buffer in self.buffers.items():
                if cell.buffer is place.buffer and place.buffer in self.whole:
                    return replace(place, buffer=buffer, indices=(*map(ops.index, front), *place.indices))
                if structural_equal(cell, place):
                    return replace(place, buffer=buffer, indices=tuple(map(ops.index, front)))
            return place

        return private

    def starts(self, *front: Any) -> S.Stmt:
        return S.seq(*(each.start(self.at(*front)) for each in self.every))

    def merges(self, front: Any, into: Places = lambda place: place) -> S.Stmt:
        """Merge one copy into another or, by default, into the accumulators themselves."""
        return S.seq(*(each.merge(into, self.at(front)) for each in self.every))

    def redirected(self, loop: S.For, *front: Any) -> S.Stmt:
        """The loop's body, working on these copies."""
        own, shared = self.at(*front), {cell.buffer for cell in self.buffers}
        noting = {each.guard: each.noting(loop) for each in self.every if isinstance(each, Search)}

        def rule(item: Node) -> Node | None:
            if not isinstance(item, E.BufferLoad | S.BufferStore) or item.buffer not in shared:
                return None
            place = own(E.BufferLoad(item.buffer, item.indices))
            return replace(item, buffer=place.buffer, indices=place.indices)

        return rewrite(substitute(loop.body, noting), rule)


def _results(every: Sequence[Accumulator], merges: S.Stmt) -> S.Stmt:
    """Merges into the accumulators themselves, with the `when` that a search lacks there."""
    whens = [each.cells[-1] for each in every if isinstance(each, Search)]
    return S.seq(*(S.seq(S.Allocate(w.buffer), _store(w, ops.const(-1, w.dtype))) for w in whens), merges)


def in_lanes(loop: S.For, every: Sequence[Accumulator], width: int, known: Analyzer) -> S.Stmt:
    """Whole vectors of `width` lanes, a power of two, and then the rest as written."""
    count = known.iterations(loop)
    length = count.a if isinstance(count, E.Max) and E.int_value(count.b) == 0 else count  # easier to analyse
    copies, dtype = Copies(every, ops.index(width)), loop.loop_var.dtype

    def lanes(count: int, body: Callable[[E.Var], S.Stmt]) -> S.Stmt:
        lane = E.Var(loop.loop_var.name, dtype)
        return replace(S.loop(lane, count, body(lane), S.ForKind.VECTORIZED), span=loop.span)

    def fold(half: int) -> S.Stmt:
        return lanes(half, lambda lane: copies.merges(lane + half, into=copies.at(lane)))

    def step(lane: E.Var) -> S.Stmt:
        return substitute(copies.redirected(loop, lane), {loop.loop_var: loop.start + strip * width + lane})

    strip = E.Var(f"{loop.loop_var.name}_0", dtype)
    start = S.seq(copies.allocations, lanes(width, copies.starts))
    work = S.loop(strip, length // width, lanes(width, step))
    folds = [fold(width >> shift) for shift in range(1, width.bit_length())]
    vectors = S.seq(start, work, *folds, _results(every, copies.merges(0)))
    rest = fresh_copy(replace(loop, start=loop.start + count // width * width))
    return S.seq(S.when(length >= width, vectors), None if E.int_value(count % width) == 0 else rest)


def in_parts(
    loop: S.For, every: Sequence[Accumulator], parts: S.For, share: Sequence[S.For], most: int
) -> S.Stmt:
    """Each of the parallel `parts`, at `most` so many, runs the loop over its `share` of the iterations."""
    own, kept, part = Copies(every), Copies(every, ops.index(most)), parts.loop_var

    def keep(each: Accumulator) -> S.Stmt:
        copy = S.seq(*(_store(kept.at(part)(cell), own.at()(cell)) for cell in each.cells))
        return fresh_copy(S.nest(each.axes, copy))

    work = S.nest(share, own.redirected(loop))
    shares = replace(parts, body=S.seq(own.allocations, own.starts(), work, *map(keep, every)))
    merges = fresh_copy(S.loop(part, parts.stop, kept.merges(part)))
    return S.seq(kept.allocations, shares, _results(every, merges))
