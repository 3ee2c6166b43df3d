"""Changes to the shape of plain loops that open the way to threads and vectors."""

import functools
import itertools

from primscript.backend.autoschedule import costs, notes
from primscript.backend.autoschedule.privatize import Total, accumulators
from primscript.backend.autoschedule.scope import Scope
from primscript.backend.autoschedule.strides import stride
from primscript.ir.analysis.access import Access
from primscript.ir.analysis.dependence import accesses_by_part, reverses, runs_backward
from primscript.ir.analysis.symbols import defined, fresh_copy, jumps_out, perfect_nest, symbols
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import E, Node, S, ops, replace, rewrite, substitute
from primscript.ir.core.dtype import INT64
from primscript.ir.passes.interchange import interchanged

SHORT = 4  # iterations of an innermost loop that is written out
_MOST_WRITTEN_OUT = 48  # statements
_MOST_PARTS = 12  # of a body whose fission is considered; the analysis is quadratic in them
_GAIN = 0.7  # the loops as written stay unless another shape is estimated to take less than this share


def written_out(body: S.Stmt) -> S.Stmt:
    """With its very short inner loops as straight code, so that the loop around them is innermost."""
    if _is_long_sum(body):  # whose window may yet be part of a register tile
        return body
    loop = S.map_bodies(body, written_out)
    if not isinstance(loop, S.For) or loop.kind != S.ForKind.SERIAL or jumps_out(loop.body):
        return loop
    start, stop = E.int_value(loop.start), E.int_value(loop.stop)
    if start is None or stop is None or stop - start > SHORT:
        return loop
    parts = list(S.walk_statements(loop.body))
    is_plain = not any(isinstance(part, S.For | S.While | S.Block) for part in parts)
    if not is_plain or (stop - start) * len(parts) > _MOST_WRITTEN_OUT:
        return loop
    values = (ops.const(index, loop.loop_var.dtype) for index in range(start, stop))
    return S.seq(*(fresh_copy(substitute(loop.body, {loop.loop_var: value})) for value in values))


def _is_long_sum(stmt: S.Stmt) -> bool:
    band = perfect_nest(stmt)
    if not band or not isinstance(store := band[-1].body, S.BufferStore):
        return False
    is_long = (E.int_value(band[0].extent) or SHORT + 1) > SHORT
    return is_long and symbols(store.indices).keys().isdisjoint(loop.loop_var for loop in band)


def collapsed(loop: S.Stmt) -> S.Stmt | None:
    """Pixels and their few channels as one loop, if every access treats the channels alike."""
    if not (isinstance(loop, S.For) and isinstance(inner := loop.body, S.For)) or loop.kind or inner.kind:
        return None
    pixel, channel, count = loop.loop_var, inner.loop_var, E.int_value(inner.stop) or 0
    if not 1 < count <= SHORT or E.int_value(inner.start) != 0 or (E.int_value(loop.start) or 0) < 0:
        return None

    def without_both(item: object) -> Node | None:
        if not isinstance(item, E.BufferLoad | S.BufferStore) or len(item.indices) < 2 or item.buffer.strides:
            return None
        *others, along, last = item.indices
        place = Analyzer().poly(along)
        is_dense = last is channel and E.int_value(item.buffer.shape[-1]) == count
        if not is_dense or place.height or place.stride(pixel) != 1:
            return None
        return replace(item, indices=(*others, substitute(along, {pixel: loop.start}), inner.start))

    if jumps_out(inner.body) or not {pixel, channel}.isdisjoint(symbols(rewrite(inner.body, without_both))):
        return None
    flat = E.Var(pixel.name, INT64)
    start, stop = (ops.cast(bound, INT64) * count for bound in (loop.start, loop.stop))
    digits = {pixel: ops.cast(flat // count, pixel.dtype), channel: ops.cast(flat % count, channel.dtype)}
    return replace(loop, loop_var=flat, start=start, stop=stop, body=substitute(inner.body, digits))


def best_order(loop: S.For, scope: Scope) -> S.For:
    """The perfect nest from `loop`, with the loop innermost that makes it cheapest."""
    band = perfect_nest(loop)
    if not (jumps := _jumps(band, scope)):
        return loop
    inner = band[-1]
    is_scalar = not costs.plan(inner, functools.reduce(Scope.enter, band[:-1], scope)).vectorizes
    best, least = loop, costs.cycles(loop, scope) * _GAIN
    for chosen in band[:-1]:
        if jumps[chosen.loop_var] < jumps[inner.loop_var] + is_scalar:
            moved = _reordered(band, [*(each for each in band if each is not chosen), chosen], scope)
            if moved is not None and (cycles := costs.cycles(moved, scope)) < least:
                best, least = moved, cycles
    if best is not loop:
        notes.chose(loop, f"loop `{perfect_nest(best)[len(band) - 1].loop_var.name}` is moved innermost")
    return best


def along_rows(loop: S.For, scope: Scope) -> S.For | None:
    """With the outer two loops exchanged, if the second is the one that goes down columns."""
    band = perfect_nest(loop)[:2]
    jumps = _jumps(band, scope)
    is_turned = jumps and jumps[loop.loop_var] < jumps[band[1].loop_var]
    return _reordered(band, band[::-1], scope) if is_turned else None


def _jumps(band: list[S.For], scope: Scope) -> dict[E.Var, int]:
    """How many accesses each loop moves by more than an element. Empty if the loops cannot be exchanged."""
    found = scope.iterations(band[0])
    if len(band) < 2 or found.obstacle or any(jumps_out(each.body) or each.kind for each in band):
        return {}
    accesses = found.footprint.accesses
    return {each.loop_var: sum(abs(stride(x, each.loop_var)) > 1 for x in accesses) for each in band}


def _reordered(band: list[S.For], order: list[S.For], scope: Scope) -> S.For | None:
    found = scope.iterations(band[0])
    old, new = ([each.loop_var for each in loops] for loops in (band, order))
    totals = {each.place.buffer for each in accumulators(found) or () if isinstance(each, Total)}
    if any(reverses(dependence, old, new) for dependence in found.dependences(but=totals)):
        return None
    headers = interchanged(scope.known, band, order)
    moved = None if headers is None else fresh_copy(S.nest(headers, band[-1].body))
    return moved if isinstance(moved, S.For) else None


def distributed(loop: S.For, scope: Scope) -> S.Stmt | None:
    """A loop for each strongly connected component of the body, in order, if that is cheaper."""
    parts = S.statements(loop.body)
    if not 1 < len(parts) <= _MOST_PARTS or scope.iterations(loop).obstacle or jumps_out(loop.body):
        return None
    accesses = accesses_by_part(scope.known, loop, parts)
    cuts = [at for at in range(1, len(parts)) if _can_cut(loop, at, accesses, scope)]
    if not cuts:
        return None
    edges = itertools.pairwise([0, *cuts, len(parts)])
    pieces = S.seq(*(fresh_copy(S.nest([loop], S.seq(*parts[start:stop]))) for start, stop in edges))

    def elapsed(piece: S.Stmt) -> float:
        is_shared = isinstance(piece, S.For) and scope.iterations(piece).are_independent
        return costs.cycles(piece, scope) / (scope.threads if is_shared else 1)

    if sum(map(elapsed, S.statements(pieces))) >= _GAIN * costs.cycles(loop, scope):
        return None
    notes.chose(loop, f"loop `{loop.loop_var.name}` is split into {len(cuts) + 1} loops")
    return pieces


def split_at_pivot(loop: S.For, scope: Scope) -> S.Stmt | None:
    """Before, at and after the one iteration that writes what all of them read, if that frees the others.

    Floyd and Warshall's `D[i, j] = min(D[i, j], D[i, k] + D[k, j])` has one at `j = k`, and one at `i = k`.
    """
    found, var = scope.iterations(loop), loop.loop_var
    if found.obstacle or scope.trips(loop) <= 4 * SHORT:
        return None
    for write, other in found.conflicts.values():
        for ours, theirs in zip(write.polys or (), other.polys or (), strict=False):
            pivot = theirs - ours + Poly.of(var)
            is_fixed = not pivot.volatile and pivot.vars.isdisjoint(write.moving | other.moving)
            if not is_fixed or not scope.known.fits(pivot, var.dtype):
                continue
            at = pivot.to_expr(var.dtype)
            before = fresh_copy(replace(loop, stop=scope.known.simplify(ops.minimum(at, loop.stop))))
            after = fresh_copy(replace(loop, start=scope.known.simplify(ops.maximum(at + 1, loop.start))))
            if all(scope.iterations(side).are_independent for side in (before, after)):
                notes.chose(loop, f"loop `{var.name}` is split around `{var.name} = {at}`")
                is_run = scope.known.simplify(ops.all_of(loop.start <= at, at < loop.stop))
                return S.seq(before, S.when(is_run, fresh_copy(substitute(loop.body, {var: at}))), after)
    return None


def _can_cut(loop: S.For, at: int, accesses: list[list[Access]], scope: Scope) -> bool:
    parts = S.statements(loop.body)
    if not set(map(defined, parts[:at])).isdisjoint(symbols(parts[at:])):
        return False
    earlier, later = (list(itertools.chain(*side)) for side in (accesses[:at], accesses[at:]))
    return not runs_backward(scope.known, loop, earlier, later)
