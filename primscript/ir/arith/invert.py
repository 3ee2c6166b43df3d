"""Solving indices for their variables: the inverse of any mix of splits and fuses."""

from collections.abc import Mapping, Sequence

from primscript.ir.arith.analyzer import Analyzer
from primscript.ir.arith.poly import ZERO, Atom, Poly
from primscript.ir.arith.region import Extent
from primscript.ir.core.expr import Var

Polys = Sequence[Poly]
Unknowns = Mapping[Var, Extent]  # each with its range


def invert(known: Analyzer, indices: Polys, targets: Polys, unknown: Unknowns) -> dict[Var, Poly] | None:
    """Values of the `unknown` variables for which the indices equal the targets.

    The equality is proved. That the values lie in their ranges is for the caller to prove.
    """
    values = guess(known, indices, targets, unknown)
    gaps = (known.substitute(index, values) - target for index, target in zip(indices, targets, strict=True))
    return values if all(map(known.is_zero, gaps)) else None


def guess(known: Analyzer, indices: Polys, targets: Polys, unknown: Unknowns) -> dict[Var, Poly]:
    """Like `invert` but unproved. Where the indices skip a target, this gives the point just below it."""
    fixed = {var: span.low for var, span in unknown.items() if span.low == span.high}
    values = dict(fixed)
    equations = list(zip((known.substitute(index, fixed) for index in indices), targets, strict=True))
    while equations:
        found: list[tuple[Atom, Poly]] = []
        for index, target in equations:
            for atom, digit in _digits(known, index, target, unknown):
                if atom.op == "var":
                    values.setdefault(next(iter(atom.vars)), digit)
                elif atom.op in ("div", "mod"):
                    found.append((atom, digit))
        equations = [(whole, known.rejoin(value)) for whole, value in _numbers(found).items()]
    for var, span in unknown.items():
        values.setdefault(var, known.substitute(span.low, values))
    return values


def _numbers(digits: list[tuple[Atom, Poly]]) -> dict[Poly, Poly]:
    """The numbers that these are digits of, with the values that the digits give them."""
    sources = [_source(atom) for atom, _ in digits]
    longest_first = sorted((whole for whole, _ in sources), key=lambda whole: -len(whole.terms))
    values: dict[Poly, Poly] = {}
    for (atom, digit), (own, weight) in zip(digits, sources, strict=True):
        period = weight * atom.b if atom.op == "mod" else None
        longer = ((other, unit) for other in longest_first if (unit := _unit_within(own, period, other)))
        whole, unit = next(longer, (own, 1))
        values[whole] = values.get(whole, ZERO) + digit * weight * unit
    return values


def _unit_within(part: Poly, period: Poly | None, whole: Poly) -> int:
    """The `unit` for which `part` is `whole // unit`, up to multiples of any period. 0 if there is none.

    Simplifying a digit drops the terms of its number that are too low or too high to change it.
    """
    monomial, coefficient = min(part, key=lambda term: (not term[0], abs(term[1])), default=((), 1))
    unit = whole.terms.get(monomial, 0) // coefficient
    if unit < 1:
        return 0
    gap = whole.divide(Poly.of(unit))[0] - part
    return unit if (gap if period is None else gap.divide(period)[1]) == 0 else 0


def _source(digit: Atom) -> tuple[Poly, Poly]:
    """The number that an atom is a digit of, and that digit's weight."""
    if digit.op == "div":
        return digit.a, digit.b
    for inner in digit.a.atoms:
        scale, rest = digit.a.factor(inner)
        if inner.op == "div" and scale == 1:
            return rest * inner.b + inner.a, inner.b
    return digit.a, Poly.of(1)


def _digits(known: Analyzer, index: Poly, target: Poly, unknown: Unknowns) -> list[tuple[Atom, Poly]]:
    """Read the target as a number whose digits are the index's terms, most significant first."""
    moving, base = index.partition(unknown)
    left, terms = target - base, []
    for atom in moving.atoms:
        if not atom.vars.isdisjoint(unknown):
            scale = moving.factor(atom)[0]
            span = next((unknown[var] for var in atom.vars if atom.op == "var"), None)
            falling = span is not None and known.positive(-scale)
            origin = ZERO if span is None else span[falling]
            left -= scale * origin
            terms.append((atom, -scale if falling else scale, origin, -1 if falling else 1))
    terms.sort(key=lambda term: max((len(m), c) for m, c in term[1]), reverse=True)
    found = []
    for atom, scale, origin, direction in terms:
        found.append((atom, origin + known.div(left, scale) * direction))
        left = known.mod(left, scale)
    return found
