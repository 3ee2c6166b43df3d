"""Two iterations of a concurrent loop that touch one element, at least one by writing.

It must be certain, or else hang only on data: a write under `if X[i] > 0` to an element that is the same in
every iteration is a race.
"""

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from primscript.ir.analysis.access import Access
from primscript.ir.analysis.aliasing import determined_loops
from primscript.ir.analysis.dependence import Conflict, pairs
from primscript.ir.analysis.symbols import loaded, shares, symbols
from primscript.ir.analysis.witness import Condition, Point, Unknown, find_point, plain, unknowns_of
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import Buffer, E, S, find, walk
from primscript.ir.core.errors import RaceError

_MOST_PAIRS = 24  # for each buffer and loop


class Survey(NamedTuple):
    """A kernel's accesses, and what is needed to compare them."""

    entry: Analyzer  # what holds on entry
    sizes: Collection[E.Var]  # the scalar parameters and the sizes
    accesses: Sequence[Access]  # with contexts that start from the kernel's body
    depths: Mapping[E.Var | Buffer, int]  # how many loops are around each definition

    def is_inner(self, var: E.Var, depth: int) -> bool:
        """Whether it is defined inside the loop at `depth`."""
        return self.depths.get(var, depth + 1) > depth


def find_races(survey: Survey) -> Iterator[RaceError]:
    """At most one for each buffer and loop. What cannot be decided is not reported."""
    groups: dict[tuple[Buffer, S.For, int], list[Access]] = {}
    for access in survey.accesses:
        loops = access.context.loops
        for depth in range(survey.depths.get(access.buffer, 0), len(loops)):
            if _runs_apart(loops, depth):
                assumed = _for_some_data(survey, depth, access) or access
                if assumed.context.certain:
                    groups.setdefault((access.buffer, loops[depth], depth), []).append(assumed)
    for (_, loop, depth), group in groups.items():
        if any(access.is_write for access in group):
            found = (_race(survey, depth, pair) for pair in _suspects(survey, loop, depth, group))
            yield from itertools.islice(filter(None, found), 1)


def _runs_apart(loops: Sequence[S.For], depth: int) -> bool:
    """Loops that are bound to the same GPU thread are not independent of each other."""
    loop = loops[depth]
    repeated = loop.thread and [other.thread for other in loops].count(loop.thread) > 1
    return loop.is_concurrent and not repeated


def _for_some_data(survey: Survey, depth: int, access: Access) -> Access | None:
    """A store to an element that the loop does not choose, with its conditions on data taken to hold."""
    store, context, loop = access.node, access.context, access.context.loops[depth]
    if not isinstance(store, S.BufferStore) or access.polys is None or _singles_out(loop):
        return None
    read = loaded(loop.body)
    varies = any(survey.depths.get(s, 0) > depth or s in read for s in symbols(store.value))
    # Iterations may all set one flag, and GPU threads may race to name a winner.
    if store.buffer not in read and (loop.thread or not varies):
        return None
    counted = {header.loop_var for header in context.loops}

    def is_data(poly: Poly) -> bool:
        return poly.volatile or any(survey.is_inner(var, depth) for var in poly.vars - counted)

    def is_counted(header: S.For) -> bool:
        return not any(is_data(context.known.exact(bound)) for bound in (header.start, header.stop))

    loops = (*context.loops[: depth + 1], *filter(is_counted, context.loops[depth + 1 :]))
    counted = {header.loop_var for header in loops}
    if any(is_data(index) or loop.loop_var in index.vars for index in access.polys):
        return None
    bounding = counted | set(find((loop.start, loop.stop), E.Var))
    guards = tuple(g for g in context.guards if not is_data(g) and (bounding & g.vars or not g.vars))
    return replace(access, context=replace(context, loops=loops, guards=guards, certain=True))


@functools.lru_cache(maxsize=16)
def _singles_out(loop: S.For) -> bool:
    """Whether the body may pick one iteration by its index, as `if i == Pivot[0]` does."""
    indices = {loop.loop_var}

    def has_index(expr: object) -> bool:
        parts = walk(expr, lambda item: not isinstance(item, E.BufferLoad | E.FloorMod))
        return not indices.isdisjoint(part for part in parts if isinstance(part, E.Var))

    for let in S.find_statements(loop.body, S.Bind):
        indices.update([let.var] if has_index(let.value) else ())
    return any(isinstance(item, E.EQ | E.NE) and has_index(item) for item in walk(loop.body))


def _suspects(survey: Survey, loop: S.For, depth: int, group: list[Access]) -> Iterator[Conflict]:
    """The pairs that are not proved apart. A proof is much cheaper than a search that finds nothing."""
    context = group[0].context
    used = {var for a in group for poly in (*(a.polys or ()), *a.context.guards) for var in poly.vars}
    inner = {var for var in used if survey.is_inner(var, depth)}
    outside = survey.entry.enter_all(context.loops[:depth])
    contexts = {a: replace(a.context, loops=a.context.loops[depth:]) for a in group}
    inside = {access: replace(access, context=own, locals=inner) for access, own in contexts.items()}
    wanted = (pair for pair in pairs(group) if _matters(loop, pair))
    for pair in itertools.islice(wanted, _MOST_PAIRS):
        recovered = determined_loops(outside, [inside[access] for access in pair])
        if recovered is not None and loop.loop_var not in recovered:
            yield pair


def _matters(loop: S.For, pair: Conflict) -> bool:
    """GPU threads may store the same value, and a barrier orders the statements of a block."""
    store = pair.write.node
    if isinstance(store, E.Atomic) and isinstance(pair.other.node, E.Atomic):
        return False
    if not loop.thread:
        return True
    if not isinstance(store, S.BufferStore) or pair.other is not pair.write:
        return False
    is_local = store.buffer.storage_scope == "local" and loop.thread.startswith("threadIdx")
    if is_local and not any(loop.loop_var in index.vars for index in pair.write.polys or ()):
        return False  # each thread has a copy
    return store.buffer in loaded(store.value) or loop.loop_var in symbols(store.value)


class _Side(NamedTuple):
    """One of the two accesses, with variables of its own from the concurrent loop inwards."""

    unknowns: list[Unknown]
    indices: list[Poly]
    conditions: list[Condition]


def _side(survey: Survey, depth: int, access: Access) -> _Side | None:
    loops, known = access.context.loops, survey.entry
    unknowns = unknowns_of(access.context.known, loops)
    if unknowns is None or access.polys is None:
        return None
    own = {unknown.var for unknown in unknowns}
    polys = [*access.polys, *access.context.guards, *(b for u in unknowns for b in (u.low, u.high))]
    # Other variables from inside the loop hold loaded values or lanes, which may differ in any way.
    if any(var not in own and survey.is_inner(var, depth) for p in polys for var in p.vars):
        return None
    fresh = {u.var: E.Var(u.var.name, u.var.dtype) for u in unknowns[depth:]}
    values = {old: Poly.of(new) for old, new in fresh.items()}
    unknowns[depth:] = [
        Unknown(fresh[u.var], known.substitute(u.low, values), known.substitute(u.high, values), at == 0)
        for at, u in enumerate(unknowns[depth:])
    ]
    indices = [known.substitute(index, values) for index in access.polys]
    conditions = [Condition(known.substitute(guard, values)) for guard in access.context.guards]
    for index, extent in zip(indices, access.buffer.shape, strict=True):
        conditions += [Condition(index, "hoped"), Condition(known.poly(extent) - 1 - index, "hoped")]
    return _Side(unknowns, indices, conditions)


def _race(survey: Survey, depth: int, pair: Conflict) -> RaceError | None:
    write, other = _side(survey, depth, pair.write), _side(survey, depth, pair.other)
    if write is None or other is None:
        return None
    gaps = [a - b for a, b in zip(write.indices, other.indices, strict=True)]
    loops = pair.write.context.loops
    if shares(loops[depth], pair.write.buffer):  # barriers order the rounds of a serial loop
        rounds = [at for at in range(depth, len(loops)) if not loops[at].is_concurrent]
        gaps += [Poly.of(write.unknowns[at].var) - Poly.of(other.unknowns[at].var) for at in rounds]
    same = [Condition(side) for gap in gaps for side in (gap, -gap)]
    for first, second in ((write, other), (other, write))[: 1 + (pair.write is not pair.other)]:
        later = Poly.of(second.unknowns[depth].var) - Poly.of(first.unknowns[depth].var) - 1
        wanted = [Condition(later), *same, *write.conditions, *other.conditions]
        point = find_point(survey.entry, survey.sizes, first.unknowns + second.unknowns[depth:], wanted)
        if point is not None:
            return _describe(survey.entry, depth, pair, (write, other), point)
    return None


def _describe(known: Analyzer, depth: int, pair: Conflict, sides: Sequence[_Side], point: Point) -> RaceError:
    loop, buffer = pair.write.context.loops[depth], pair.write.buffer
    first, second = (f"{loop.loop_var.name} = {plain(point[side.unknowns[depth].var])}" for side in sides)
    place = ", ".join(plain(known.substitute(index, point)) for index in sides[0].indices)
    element = f"`{buffer.name}[{place}]`" if place else f"`{buffer.name}`"
    if pair.other.is_write:
        clash = f"iterations {first} and {second} both write {element}"
    else:
        clash = f"iteration {first} writes {element}, which iteration {second} reads"
    kind = f"bound to {loop.thread}" if loop.thread else loop.kind.name.lower()
    sums = pair.other.is_write and loop.kind != S.ForKind.VECTORIZED
    hint = "; for a sum, add into a buffer with T.atomic_add, or use `range` and autoschedule" if sums else ""
    advice = f"make it serial if one iteration depends on another{hint}"
    span = getattr(pair.write.node, "span", None) or loop.span
    return RaceError(f"race: the loop over `{loop.loop_var.name}` is {kind}, but {clash}; {advice}", span)
