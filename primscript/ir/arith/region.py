"""The range that an index covers while some variables run through their loops."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from primscript.ir.arith.analyzer import Analyzer
from primscript.ir.arith.poly import ZERO, Atom, Poly, leaf
from primscript.ir.core.expr import Var
from primscript.ir.core.stmt import Axis, For


class Extent(NamedTuple):
    """Inclusive bounds."""

    low: Poly
    high: Poly

    @property
    def size(self) -> Poly:
        return self.high - self.low + 1


def extent_of(known: Analyzer, item: For | Axis) -> Extent:
    return Extent(known.poly(item.start), known.poly(item.stop) - 1)


def with_ranges(known: Analyzer, ranges: Sequence[For | Axis]) -> Analyzer:
    """With loops or axes free to take any value. Unlike `enter`, this keeps a variable that has just one."""
    for item in ranges:
        var = item.var if isinstance(item, Axis) else item.loop_var
        known = known.enter_range(var, item.start, item.stop)
    return known


def sweep(known: Analyzer, poly: Poly, moving: Collection[Var]) -> Extent | None:
    """Bounds on `poly` that involve neither the `moving` variables nor memory."""
    low, high = _bound(known, poly, moving, False), _bound(known, poly, moving, True)
    return None if low is None or high is None else Extent(low, high)


def _bound(known: Analyzer, poly: Poly, moving: Collection[Var], upper: bool) -> Poly | None:
    while loose := [atom for atom in poly.atoms if atom.volatile or not atom.vars.isdisjoint(moving)]:
        atom = max(loose, key=known.level)
        scale, rest = poly.factor(atom)
        rising = known.nonnegative(scale)
        if atom in scale.atoms or not (rising or known.nonnegative(-scale)):
            return None
        end = _atom_bound(known, atom, moving, upper == rising)
        if end is None:
            return None
        poly = rest + scale * end
    return known.rejoin(poly)


def _atom_bound(known: Analyzer, atom: Atom, moving: Collection[Var], upper: bool) -> Poly | None:
    if atom in known.ranges:
        return known.ranges[atom][upper]
    if atom.op in ("min", "max"):
        a, b = _bound(known, atom.a, moving, upper), _bound(known, atom.b, moving, upper)
        if a is not None and b is not None:
            total = atom.a + atom.b
            if upper == (atom.op == "min") and total.vars.isdisjoint(moving) and not total.volatile:
                a = known.apply(atom.op, a, known.div(total, Poly.of(2)))  # where a reflection turns
            return known.apply(atom.op, a, b)
    elif atom.height and atom.b.vars.isdisjoint(moving) and not atom.b.volatile and known.positive(atom.b):
        inner = sweep(known, atom.a, moving)
        if atom.op == "mod":
            unbroken = inner and known.div(inner.low, atom.b) == known.div(inner.high, atom.b)
            return known.mod(inner[upper], atom.b) if inner and unbroken else atom.b - 1 if upper else ZERO
        if inner:
            return known.div(inner[upper], atom.b)
    constant = known.atom_interval(atom)[upper]
    # The ends of a 64-bit type say nothing, and one step past them fits in no type.
    return Poly.of(int(constant)) if abs(constant) < 1 << 62 else None


def join(known: Analyzer, a: Extent, b: Extent) -> Extent:
    """The least range that holds both."""
    return Extent(known.apply("min", a.low, b.low), known.apply("max", a.high, b.high))


class Merged(NamedTuple):
    known: Analyzer
    indices: list[Poly]
    moving: set[Var]
    guards: list[Poly]


def merge_ragged_splits(
    known: Analyzer, indices: Sequence[Poly], moving: Collection[Var], guards: Sequence[Poly]
) -> Merged:
    """Undo each split whose loops all move: `i * 4 + j` under `i * 4 + j < 10` becomes one variable.

    `guards` are facts `p >= 0`. Those that no merge uses up come back.
    """
    state = Merged(known, list(indices), set(moving), [])
    pending = sorted(guards, key=lambda guard: len(guard.terms), reverse=True)
    while pending:
        guard = pending.pop()
        merged = _merge(state, guard, pending)
        if merged is None:
            state.guards.append(guard)
        else:
            state, pending = merged._replace(guards=[]), merged.guards
            pending.sort(key=lambda guard: len(guard.terms), reverse=True)
    return state


def _merge(state: Merged, guard: Poly, pending: list[Poly]) -> Merged | None:
    known = state.known
    inside, limit = guard.partition(state.moving)
    if all(inside.vars.isdisjoint(index.vars) for index in state.indices):
        return None
    total = -inside
    # A limit that depends on an outer loop clips only the last tile: the full size is more useful.
    digits = [] if any(leaf(var) in known.ranges for var in limit.vars) else _counter_digits(known, total)
    covered = sweep(known, total, state.moving) if digits else None
    if covered is None:
        return None
    joint = Var("merged", digits[0].dtype)
    known = known.with_range(leaf(joint), covered.low, known.apply("min", covered.high, limit))
    values = {digits[0]: Poly.of(joint) - total + Poly.of(digits[0])}
    indices = [known.substitute(index, values) for index in state.indices]
    guards = [known.substitute(other, values) for other in (*state.guards, *pending)]
    if any(not poly.vars.isdisjoint(digits) for poly in (*indices, *guards)):
        return None
    return Merged(known, indices, state.moving - set(digits) | {joint}, guards)


def _counter_digits(known: Analyzer, total: Poly) -> list[Var]:
    """The variables of a sum that counts 0, 1, 2... with no gap, least significant first."""
    digits: list[Var] = []
    unit, left = Poly.of(1), total
    while left != 0:
        ranged = [atom for atom in left.atoms if atom in known.ranges and left.factor(atom)[0] == unit]
        if not ranged:
            return []
        atom = min(ranged, key=lambda atom: known.ranges[atom][0] != known.ranges[atom][1])
        assert isinstance(atom.expr, Var)
        digits.append(atom.expr)
        unit, left = unit * Extent(*known.ranges[atom]).size, left.factor(atom)[1]
    return digits
