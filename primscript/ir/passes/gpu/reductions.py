"""Lower each reduction whose `reduce` axis is spread over the threads of a block.

    for tx in threads(64):                 for tx in threads(64): partial[tx] = 0
        for k in range(8):                 for tx in threads(64):
            with T.sblock():         ->        for k in range(8): partial[tx] += A[k * 64 + tx]
                with T.init(): S[()] = 0   for tx in threads(64): pool[tx] = partial[tx]
                S[()] += A[k * 64 + tx]    for tx in threads(32): pool[tx] += pool[tx + 32] ...
                                           for tx in threads(1): S[()] = pool[0] + ... + pool[7]

The result means the same when its loops run in order, so later passes place its memory and
barriers as they do for any program. A reduction that cannot be regrouped runs in one thread.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from primscript.ir.analysis.reduction import Reduction, plain_stores, reduction_of
from primscript.ir.analysis.symbols import definitions, symbols
from primscript.ir.arith import Analyzer
from primscript.ir.core import SCALAR, Buffer, E, PrimFunc, S, ops, replace, rewrite, substitute
from primscript.ir.core.equality import structural_equal
from primscript.ir.passes.gpu.threads import BLOCKS, SHUFFLE, THREADS, is_thread_loop, thread_loops, unbound

# One thread adds up this many values sooner than a tree with its barriers would.
_SERIAL_TAIL = 8
Path = tuple[S.Stmt, ...]
Places = Sequence[E.BufferLoad]


def lower_reductions(func: PrimFunc, warp_size: int = 1) -> PrimFunc:
    """With `warp_size` above 1, whole warps combine their values by shuffles."""
    body = func.body
    while found := next(_spread_reductions(body, ()), None):
        path, block, loops = found
        reduction = _Reduction.of(path, block, loops)
        if reduction is None:
            body = substitute(body, {loop: unbound(loop) for loop in loops if _is_spread(loop)})
        else:
            width = warp_size if _in_warps(path, warp_size) else 1
            body = substitute(body, {loops[0]: reduction.lower(width)})
    return func.with_body(body)


def _is_spread(loop: S.For) -> bool:
    return is_thread_loop(loop) and E.int_value(loop.extent) != 1


def _spread_reductions(stmt: S.Stmt, path: Path) -> Iterator[tuple[Path, S.Block, list[S.For]]]:
    if isinstance(stmt, S.Block) and S.find_statements(stmt.body, S.BufferStore):
        used = symbols(tuple(axis.value for axis in stmt.axes_of("reduce")))
        loops = [loop for loop in path if isinstance(loop, S.For) and loop.loop_var in used]
        if any(map(_is_spread, loops)):
            yield path, stmt, loops
    for body in S.bodies(stmt):
        yield from _spread_reductions(body, (*path, stmt))


def _in_warps(path: Path, warp_size: int) -> bool:
    """Whether each run of `warp_size` indices of threadIdx.x is a warp, with all its lanes here."""
    around = list(filter(is_thread_loop, path))
    extents = [E.int_value(loop.extent) for loop in thread_loops(around[0], THREADS[:1])]
    rebound = sum(loop.thread == THREADS[0] for loop in around) > 1
    return not rebound and None not in extents and max(filter(None, extents), default=1) % warp_size == 0


@dataclass
class _Reduction:
    block: S.Block
    reducer: Reduction
    initial: list[E.PrimExpr]  # empty if the block has no `T.init()`
    top: S.For  # the outermost loop of the reduction
    reducing: list[S.For]  # all its loops
    spatial: list[S.For]  # the other loops between `top` and the block
    wanted: E.PrimExpr  # whether an iteration of the spatial loops has a result

    @staticmethod
    def of(path: Path, block: S.Block, loops: list[S.For]) -> _Reduction | None:
        reducer, top = reduction_of(block), loops[0]
        inside = path[path.index(top) :]
        spatial = [loop for loop in inside if isinstance(loop, S.For) and loop not in loops]
        conditions = ops.conjuncts(block.predicate)
        for stmt in inside:
            if isinstance(stmt, S.IfThenElse) and len(S.bodies(stmt)) == 1:
                conditions += ops.conjuncts(stmt.condition)
            elif not isinstance(stmt, S.For | S.SeqStmt | S.AttrStmt):
                return None
        threads = [loop.thread for loop in (*loops, *spatial) if is_thread_loop(loop)]
        if len(set(threads)) < len(threads) or not set(BLOCKS).isdisjoint(threads):
            return None
        if reducer is None or (initial := _initial(block, reducer)) is None:
            return None
        reduced = {loop.loop_var for loop in loops}
        wanted = ops.all_of(*(part for part in conditions if reduced.isdisjoint(symbols(part))))
        outside = tuple(substitute(part, block.bindings) for part in (wanted, *reducer.places, *initial))
        bounds = tuple((loop.start, loop.stop) for loop in (*spatial, *filter(is_thread_loop, loops)))
        inner = definitions(top)
        others = symbols(substitute(top, {block: S.SeqStmt()}))
        if not (inner - {loop.loop_var for loop in spatial}).isdisjoint(symbols(outside)):
            return None
        if not inner.isdisjoint(symbols(bounds)) or any(place.buffer in others for place in reducer.places):
            return None
        if any(loop.thread not in THREADS for loop in filter(is_thread_loop, loops)):
            return None
        return _Reduction(block, reducer, initial, top, loops, spatial, wanted)

    def lower(self, warp_size: int) -> S.Stmt:
        team = sorted(filter(is_thread_loop, self.reducing), key=lambda loop: loop.thread, reverse=True)
        loops = [replace(loop, annotations={}) for loop in (*self.spatial, *team)]
        partials = _slots(self.reducer.places, "partial", "local", loops)
        first = ops.all_of(self.wanted, *(ops.eq(loop.loop_var, loop.start) for loop in team))
        starts = zip(self._starts(), self.reducer.identities, strict=True)
        seeds = [x if structural_equal(x, unit) else ops.if_then_else(first, x, unit) for x, unit in starts]
        update = replace(self.block, axes=(), reads=(), writes=(), body=self._redirect(partials))
        across = [loop for loop in loops[: len(self.spatial)] if loop.thread in THREADS]
        in_turn = [unbound(loop) for loop in loops[: len(self.spatial)] if loop not in across]
        combination = _Combination(self, across, loops[len(self.spatial) :])
        allocations = [S.Allocate(partial.buffer) for partial in partials]
        start = S.nest([*across, *combination.team, *in_turn], _assign(partials, seeds))
        work = substitute(self.top, {self.block: update})
        return S.seq(*allocations, start, work, S.nest(in_turn, combination.build(partials, warp_size)))

    def _starts(self) -> list[E.PrimExpr]:
        """What each result holds before the reduction's loops run."""
        at_start = {loop.loop_var: loop.start for loop in self.reducing}
        begins = [ops.eq(substitute(a.value, at_start), a.start) for a in self.block.axes_of("reduce")]
        fresh = Analyzer().simplify(ops.all_of(*begins))
        values: Sequence[E.PrimExpr] = self.initial or self.reducer.places
        if self.initial and E.int_value(fresh) != 1:
            values = [ops.if_then_else(fresh, a, b) for a, b in zip(values, self.reducer.places, strict=True)]
        return [substitute(value, self.block.bindings) for value in values]

    def _redirect(self, partials: list[E.BufferLoad]) -> S.Stmt:
        targets = {place.buffer: own for place, own in zip(self.reducer.places, partials, strict=True)}

        def rule(item: object) -> S.Stmt | E.PrimExpr | None:
            if not isinstance(item, E.BufferLoad | S.BufferStore) or item.buffer not in targets:
                return None
            return replace(item, buffer=targets[item.buffer].buffer, indices=targets[item.buffer].indices)

        return rewrite(self.block.update, rule, self.block.bindings)


def _initial(block: S.Block, reducer: Reduction) -> list[E.PrimExpr] | None:
    """The value that `T.init()` gives each result, or None if it does anything else."""
    if block.init is None:
        return []
    stores = {store.buffer: store for store in plain_stores(block.init) or ()}
    if stores.keys() != {place.buffer for place in reducer.places}:
        return None
    values = [stores[place.buffer].value for place in reducer.places]
    same = all(structural_equal(stores[place.buffer].indices, place.indices) for place in reducer.places)
    return values if same and stores.keys().isdisjoint(symbols(tuple(values))) else None


class _Combination:
    """Brings together the partial results of a team of threads."""

    def __init__(self, reduction: _Reduction, across: list[S.For], team: list[S.For]) -> None:
        self.reducer, self.wanted = reduction.reducer, reduction.wanted
        self.results = [substitute(place, reduction.block.bindings) for place in self.reducer.places]
        self.across, self.team = across, team
        self.count = functools.reduce(ops.mul, (loop.extent for loop in team))
        self.rank = ops.const(0)
        for loop in team:
            self.rank = self.rank * loop.extent + _position(loop)
        # Each thread has its own copy of a local result, so each needs the total.
        everyone = any(result.buffer.storage_scope == "local" for result in self.results)
        self.writes = ops.all_of(self.wanted, everyone or ops.eq(self.rank, 0))

    def build(self, partials: Sequence[E.BufferLoad], warp_size: int) -> S.Stmt:
        lanes = self.team[-1]
        shuffles = lanes.thread == THREADS[0] and E.int_value(lanes.start) == 0
        shuffles = shuffles and all(partial.dtype in ("float32", "int32", "uint32") for partial in partials)
        width = warp_size if shuffles and (E.int_value(lanes.extent) or 1) % warp_size == 0 else 1
        within: list[S.Stmt] = []
        for step in range(width.bit_length() - 1):
            others = [E.Var("other", partial.dtype) for partial in partials]
            shuffled = (E.Call(own.dtype, SHUFFLE, (own, ops.const(1 << step))) for own in partials)
            within += (*map(S.Bind, others, shuffled), self.reducer.update(partials, others))
        count = ops.floordiv(self.count, width)
        if E.int_value(count) == 1:
            return self._each(*within, self._finish(lambda _: list(partials), count))
        pools = _slots(self.results, "pool", "global", self.across, count)

        def pooled(index: E.PrimExpr | int) -> list[E.BufferLoad]:
            return [pool.buffer[(*pool.indices[:-1], index)] for pool in pools]

        leads = ops.const(True) if width == 1 else ops.eq(self.rank % width, 0)
        steps = [self._each(*within, S.when(leads, _assign(pooled(self.rank // width), partials)))]
        while (left := E.int_value(count) or 0) > _SERIAL_TAIL:
            count = ops.const(-(-left // 2))
            fold = self.reducer.update(pooled(self.rank), pooled(self.rank + count))
            steps.append(self._each(S.when(self.rank < left // 2, fold)))
        allocations = (S.Allocate(pool.buffer) for pool in pools)
        return S.seq(*allocations, *steps, self._each(self._finish(pooled, count)))

    def _finish(self, pooled: Callable[[E.PrimExpr | int], list[E.BufferLoad]], count: E.PrimExpr) -> S.Stmt:
        totals = [Buffer("total", (), result.dtype, SCALAR)[()] for result in self.results]
        index = E.Var("k", count.dtype)
        rest = S.For(index, ops.const(1), count, self.reducer.update(totals, pooled(index)))
        allocations = (S.Allocate(total.buffer) for total in totals)
        body = S.seq(*allocations, _assign(totals, pooled(0)), rest, _assign(self.results, totals))
        return S.when(self.writes, body)

    def _each(self, *body: S.Stmt) -> S.Stmt:
        return S.nest([*self.across, *self.team], S.seq(*body))


def _position(loop: S.For) -> E.PrimExpr:
    return loop.loop_var - loop.start


def _slots(like: Places, role: str, scope: str, loops: list[S.For], *more: E.PrimExpr) -> list[E.BufferLoad]:
    """For each result, a new buffer's element for the present iteration of `loops`."""
    shape, indices = (*(loop.extent for loop in loops), *more), (*map(_position, loops), *more)
    return [Buffer(f"{place.buffer.name}_{role}", shape, place.dtype, scope)[indices] for place in like]


def _assign(places: Places, values: Sequence[E.PrimExpr]) -> S.Stmt:
    return S.seq(*(S.BufferStore(p.buffer, v, p.indices) for p, v in zip(places, values, strict=True)))
