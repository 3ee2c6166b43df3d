"""Share a plain loop among threads."""

import math

from primscript.backend.autoschedule import costs, notes, sizes
from primscript.backend.autoschedule.privatize import accumulators, in_parts
from primscript.backend.autoschedule.scope import Scope
from primscript.ir.analysis.symbols import perfect_nest
from primscript.ir.core import E, S, find, ops, replace

_TASKS = 8  # for each thread, so that uneven ones even out
_GUESS_SPREAD = 8  # how much longer than its estimate a loop may be whose bounds come from data
_MOVING_STEP = 8 * costs.THREAD_CYCLES
_WHOLE_VECTORS = 32  # iterations, of which a task takes a multiple where the loop becomes lanes
_WIDEST_STRIP = 1024  # iterations, whose data then stays in the first cache while outer loops run


def is_worth_threads(loop: S.For, scope: Scope) -> bool:
    """An outermost loop of unknown length is: its tasks have a least size, so a short one is one task."""
    extent = scope.known.poly(loop.extent)
    if scope.threads == 1 or (scope.depth == 0 and not sizes.is_supposed(extent)):
        return scope.threads > 1
    is_guessed = not extent.vars.isdisjoint(scope.loaded)
    return costs.cycles(loop, scope) * (_GUESS_SPREAD if is_guessed else 1) >= costs.THREAD_CYCLES


def is_better_alone(loop: S.For, scope: Scope) -> bool:
    """Whether a serial loop's steps are short and cover a range that moves, as a factorisation's do.

    Each step would deal the data out to the threads anew, which costs more in cache misses than they save.
    """
    bounds = tuple((inner.start, inner.stop) for inner in S.find_statements(loop.body, S.For))
    if loop.kind or scope.threads == 1 or loop.loop_var not in find(bounds, E.Var):
        return False
    is_short = costs.cycles(loop.body, scope.enter(loop)) < _MOVING_STEP
    return is_short and all(sizes.is_supposed(scope.known.poly(stop)) for _, stop in bounds)


def threaded(loop: S.For, scope: Scope) -> S.Stmt | None:
    """The loop as parallel tasks, whose insides are still to be scheduled."""
    found, name = scope.iterations(loop), loop.loop_var.name
    each = max(costs.cycles(loop, scope) / max(scope.trips(loop), 1), 0.1)
    least = math.ceil(costs.THREAD_CYCLES / 4 / each)
    if costs.plan(loop, scope).vectorizes:
        unit = costs.lanes(loop, scope) if least == 1 and scope.trips(loop) < 256 else _WHOLE_VECTORS
        least = -(-least // unit) * unit
    if found.are_independent:
        notes.chose(loop, f"loop `{name}` is shared among threads")
        if least == 1:
            return replace(loop, kind=S.ForKind.PARALLEL)
        size = least * min(max(scope.trips(loop) // (least * _TASKS * scope.threads), 1), 16)
        tasks, share = strip_mined(loop, size, scope)
        return replace(tasks, body=share)
    every = accumulators(found)
    if every is None:
        return _strips_outermost(loop, scope)
    copied = sum(scope.typical(total.cells[0].buffer.size) for total in every if total.axes)
    parts = scope.threads * (1 if copied else _TASKS // 2)
    if copied * parts * 8 > each * scope.trips(loop) and sizes.is_supposed(scope.known.poly(loop.extent)):
        return None
    notes.chose(loop, f"loop `{name}` is shared among threads, each with accumulators of its own")
    strips, share = strip_mined(loop, max(least, math.ceil(4 * copied / each)), scope)
    part, count = E.Var(f"{name}_part", strips.loop_var.dtype), strips.stop
    tasks = replace(strips, loop_var=part, stop=scope.known.simplify(ops.minimum(count, parts)))
    length = scope.known.simplify(ops.ceildiv(count, parts))
    end = ops.minimum((part + 1) * length, count)
    own = replace(strips, start=part * length, stop=end, kind=S.ForKind.SERIAL)
    return in_parts(loop, every, tasks, [own, share], parts)


def strip_mined(loop: S.For, length: int, scope: Scope) -> tuple[S.For, S.For]:
    """The header of a parallel loop over strips of `length` iterations, and the loop over one strip."""
    dtype, count = loop.loop_var.dtype, scope.known.iterations(loop)
    strip, size = E.Var(f"{loop.loop_var.name}_0", dtype), ops.cast(ops.index(length), dtype)
    # The analyzer knows the second form better, but it would wrap for an empty unsigned loop.
    extent = ops.ceildiv(count, size) if dtype.kind == "uint" else (count - 1) // size + 1
    strips = S.loop(strip, scope.known.simplify(extent), S.seq(), S.ForKind.PARALLEL)
    known, first = scope.known.enter(strips), loop.start + strip * size
    stop = known.simplify(first + ops.minimum(size, loop.stop - first))
    share = replace(loop, start=known.simplify(first), stop=stop, kind=S.ForKind.SERIAL)
    return replace(strips, span=loop.span), share


def _strips_outermost(loop: S.For, scope: Scope) -> S.Stmt | None:
    """Strips of an inner loop on which nothing depends, each going through all the outer loops."""
    band, found = perfect_nest(loop), scope.iterations(loop)
    if found.obstacle or len(band) < 2 or any(scope.iterations(outer).obstacle for outer in band):
        return None
    dependences = list(found.dependences())
    outer = {each.loop_var for each in band}
    for at, inner in enumerate(band[1:], 1):
        trips, var = scope.trips(inner), inner.loop_var
        if trips < scope.threads or not outer.isdisjoint(find((inner.start, inner.stop), E.Var)):
            continue
        if not any(dependence.allows({var: sign}) for dependence in dependences for sign in (1, -1)):
            unit = _WHOLE_VECTORS if inner is band[-1] else 1
            size = -(-min(trips // scope.threads, _WIDEST_STRIP if inner is band[-1] else 8) // unit) * unit
            tasks, share = strip_mined(inner, size, scope)
            strips = f"strips of loop `{var.name}`"
            notes.chose(loop, f"{strips} are shared among threads, outside `{loop.loop_var.name}`")
            return replace(tasks, body=S.nest(band[:at], share))
    return None
