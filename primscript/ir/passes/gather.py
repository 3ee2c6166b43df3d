"""A reduction that scatters through a window, as one that gathers. Each element then has one writer.

for i, k in T.grid(n, 3):               for i, k in T.grid(n + 2, 3):
    Y[i + k] += X[i] * H[k]      ->         if 0 <= i - k < n:
                                                Y[i] += X[i - k] * H[k]

This is how a transposed convolution, or a convolution's gradient, is often written.
"""

import math
from typing import NamedTuple

from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.reduction import reduction_in
from primscript.ir.analysis.symbols import loaded, symbols
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import E, S, find, ops, replace, substitute
from primscript.ir.core.intrinsics import has_effects, is_volatile
from primscript.ir.passes.interchange import is_computable
from primscript.ir.passes.simplify import Simplifier

_MOST_TAPS = 256  # a longer window fills vectors as it is
_LEAST_WINDOWS = 3  # along an axis, or most of it is border


class _Nest(NamedTuple):
    loops: list[S.For]
    tests: list[E.PrimExpr]
    store: S.BufferStore

    def statement(self) -> S.Stmt:
        return S.nest(self.loops, S.when(ops.all_of(*self.tests), self.store))


def gathered(loop: S.For, known: Analyzer) -> S.Stmt | None:
    """If two loops move some index of the nest's store, and all such indices can be changed."""
    if (nest := flattened(loop)) is None:
        return None
    indices, windows = nest.store.indices, []
    for axis, index in enumerate(indices):
        moving = sorted((each for each in nest.loops if each.loop_var in symbols(index)), key=_trips)
        others = symbols((*indices[:axis], *indices[axis + 1 :]))
        if len(moving) == 2 and not any(each.loop_var in others for each in moving):
            windows.append((axis, moving[0], moving[1]))
    if not windows or not _pays(nest, *windows[-1]) or not _may_reorder(nest, known):
        return None
    for axis, tap, place in windows:
        if (nest := _along(nest, axis, tap, place, known)) is None:
            return None
    return Simplifier().statement(nest.statement(), known)


def flattened(stmt: S.Stmt) -> _Nest | None:
    """Loops, guards and lets around one store, with the lets written out and the guards innermost."""
    loops, tests = [], []
    lets: dict[E.Var, E.PrimExpr] = {}
    while not isinstance(stmt, S.BufferStore):
        if isinstance(stmt, S.SeqStmt) and stmt.seq and isinstance(let := stmt.seq[0], S.Bind):
            lets[let.var], stmt = substitute(let.value, lets), S.seq(*stmt.seq[1:])
        elif isinstance(stmt, S.IfThenElse) and len(S.bodies(stmt)) == 1:
            tests += ops.conjuncts(substitute(stmt.branches[0].condition, lets))
            stmt = stmt.then_case
        elif isinstance(stmt, S.For) and not (stmt.kind or stmt.annotations):
            loops.append(substitute(replace(stmt, body=S.seq()), lets))
            stmt = stmt.body
        else:
            return None
    moved = (*lets.values(), *tests)
    if has_effects(moved) or stmt.buffer in loaded(moved):
        return None
    return _Nest(loops, tests, substitute(stmt, lets))


def _trips(loop: S.For) -> float:
    start, stop = E.int_value(loop.start), E.int_value(loop.stop)
    return math.inf if start is None or stop is None else stop - start


def _pays(nest: _Nest, axis: int, tap: S.For, place: S.For) -> bool:
    """Whether it is a convolution along the rows. Any other scatter fills vectors well as it is."""
    operands = [load for load in find(nest.store, E.BufferLoad) if load.buffer is not nest.store.buffer]
    is_reused = not any({tap.loop_var, place.loop_var} <= symbols(load).keys() for load in operands)
    has_channels = any(each.loop_var not in symbols(nest.store.indices) for each in nest.loops)
    is_strided = any(place.loop_var in symbols(part) for part in find(nest.store.indices, E.Mul))
    return is_reused and axis == len(nest.store.indices) - 1 and (has_channels or not is_strided)


def _may_reorder(nest: _Nest, known: Analyzer) -> bool:
    bounds, reduction = tuple((each.start, each.stop) for each in nest.loops), reduction_in(nest.store)
    is_signed = all(each.loop_var.dtype.kind == "int" for each in nest.loops)
    if not (reduction and reduction.exact and is_signed) or is_volatile(bounds):
        return False
    if any(each.loop_var in symbols(bounds) for each in nest.loops):
        return False
    known = known.enter_all(nest.loops)
    for part in nest.tests:
        if not all(is_inside(known, load) for load in find(part, E.BufferLoad)):
            return False
        known = known.assume(part)
    return all(is_inside(known, load) for load in find(nest.store, E.BufferLoad))


def _along(nest: _Nest, axis: int, tap: S.For, place: S.For, known: Analyzer) -> _Nest | None:
    """The nest in which the loop `place` counts the elements that are written, and `tap` is innermost."""
    index, dtype = known.enter_all(nest.loops).poly(nest.store.indices[axis]), place.loop_var.dtype
    step, stride = ((index.stride(each.loop_var) or Poly.of(0)).constant for each in (tap, place))
    if not (step and stride and stride > 0 and 1 < _trips(tap) <= _MOST_TAPS):
        return None
    taps, size = int(_trips(tap)), known.exact(nest.store.buffer.shape[axis])
    base = known.substitute(index, {place.loop_var: Poly.of(0), tap.loop_var: known.exact(tap.start)})
    turn, phase = (E.Var(tap.loop_var.name, tap.loop_var.dtype) for _ in range(2))
    offset: E.PrimExpr
    if step % stride == 0:
        shift, turns, offset, phases = step // stride, taps, turn, []
    elif step == 1 and taps > stride and base.constant is not None and known.mod(size, Poly.of(stride)) == 0:
        skew = base.constant % stride  # each residue of the index has taps of its own
        shift, turns, offset = 1, -(-(taps + skew) // stride), turn * stride + phase - skew
        base, phases = base - skew, [replace(S.loop(phase, stride, S.seq()), span=tap.span)]
    else:
        return None
    # No term falls outside the array, so the range may be cut there, and the store needs no guard.
    reach, first, last = shift * (turns - 1), known.exact(place.start), known.exact(place.stop)
    start = known.apply("max", first + min(reach, 0), -known.div(base, Poly.of(stride)))
    stop = known.apply("min", last + max(reach, 0), known.div(size - 1 - base, Poly.of(stride)) + 1)
    ends = (start, stop, first - abs(reach), last + abs(reach))
    if abs(reach) * _LEAST_WINDOWS > _trips(place) or not is_computable(known, dtype, *ends):
        return None
    target = E.Var(place.loop_var.name, dtype)
    wider = replace(place, loop_var=target, start=start.to_expr(dtype), stop=stop.to_expr(dtype))
    loops = [each for each in nest.loops if each is not tap]
    loops[loops.index(place) : loops.index(place) + 1] = wider, *phases
    loops.append(replace(S.loop(turn, turns, S.seq()), span=tap.span))
    source = target - ops.cast(turn, dtype) * shift
    values = {place.loop_var: source, tap.loop_var: tap.start + offset}
    tests = [source >= place.start, source < place.stop, offset >= 0, offset < taps]
    tests += [substitute(test, values) for test in nest.tests]
    return _Nest(loops, tests, substitute(nest.store, values))
