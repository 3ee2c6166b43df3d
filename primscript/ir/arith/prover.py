"""What is known about integers at one place in a program, and what follows from it."""

import bisect
import math
from collections.abc import Iterator
from typing import Self

from primscript.ir.arith.poly import Atom, Poly

Interval = tuple[float, float]  # of integers, with infinite ends where there is no bound
_PROOF_STEPS = 120
_FACTS_KEPT = 48


class Prover:
    """Ranges of variables and facts of the form `p >= 0`. Adding to it gives a new prover."""

    def __init__(self) -> None:
        self.ranges: dict[Atom, tuple[Poly, Poly]] = {}  # inclusive, outermost variable first
        self.facts: tuple[Poly, ...] = ()
        self._depth: dict[object, int] = {}
        self._limits: dict[Atom, Interval] = {}
        # Holds wherever the atom is in scope, so all copies share it.
        self._everywhere: dict[Atom, Interval] = {}
        self._forget()

    def _forget(self) -> None:
        """Drop the answers and the inner provers that are remembered to save time."""
        self._intervals: dict[Atom, Interval] = {}
        self._proved: dict[Poly, bool] = {}
        self._inner: dict[object, Self] = {}

    def _branch(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other.ranges, other._depth, other._limits = dict(self.ranges), dict(self._depth), dict(self._limits)
        other._forget()
        return other

    def with_range(self, atom: Atom, low: Poly, high: Poly) -> Self:
        """Inside a loop, so also knowing that its range is not empty."""
        if (other := self._inner.get((atom, low, high))) is not None:
            return other
        other = self._inner[atom, low, high] = self._branch()
        other._limits[atom] = (self.interval(low)[0], self.interval(high)[1])
        other._depth[atom.expr] = len(self._depth) + 1
        if not (low.volatile or high.volatile):
            other.ranges[atom] = (low, high)
            other._learn(high - low)
        return other

    def with_facts(self, *facts: Poly) -> Self:
        if facts and facts not in self._inner:
            self._inner[facts] = self._branch()
            for fact in facts:
                self._inner[facts]._learn(fact)
        return self._inner[facts] if facts else self

    def _learn(self, fact: Poly) -> None:
        fact = _reduced(fact)
        # A fact about memory could stop being true at the next store.
        if fact.volatile or fact.constant is not None or fact in self.facts:
            return
        self.facts = (*self.facts[-_FACTS_KEPT:], fact)
        unknowns = [(monomial, c) for monomial, c in fact if monomial]
        if len(unknowns) == 1:
            self._learn_bound(*unknowns[0], fact.offset)
        for atom in fact.atoms:
            scale, rest = fact.factor(atom)
            if atom.op == "div" and scale.constant in (1, -1) and self.interval(atom.b)[0] > 0:
                self._learn(atom.a + rest * atom.b if scale == 1 else (rest + 1) * atom.b - atom.a - 1)
            elif atom.op == ("min" if (scale.constant or 0) > 0 else "max") and scale.constant:
                self._learn(rest + scale * atom.a)
                self._learn(rest + scale * atom.b)

    def _learn_bound(self, monomial: tuple[Atom, ...], scale: int, offset: int) -> None:
        if len(monomial) == 1:
            low, high = self.atom_interval(monomial[0])
            bound = (max(low, -(offset // scale)), high) if scale > 0 else (low, min(high, offset // -scale))
            self._limits[monomial[0]] = bound
            self._intervals.clear()
        elif scale > 0 > offset and all(self.atom_interval(atom)[0] >= 0 for atom in monomial):
            for atom in monomial:
                self._learn(Poly.of(atom) - 1)

    # Constant bounds

    def interval(self, poly: Poly) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, coefficient in poly.terms.items():
            term: Interval = self.atom_interval(monomial[0]) if monomial else (1, 1)
            for atom in monomial[1:]:
                term = _multiply(term, self.atom_interval(atom))
            low, high = low + coefficient * term[coefficient < 0], high + coefficient * term[coefficient > 0]
        return low, high

    def atom_interval(self, atom: Atom) -> Interval:
        if (known := self._intervals.get(atom)) is None:
            limit = self._limits.get(atom) or self._everywhere.get(atom)
            if atom.height:
                own = _compound_interval(atom.op, self.interval(atom.a), self.interval(atom.b))
                known = (max(own[0], limit[0]), min(own[1], limit[1])) if limit else own
            else:
                known = limit or atom.expr.dtype.int_range
            self._intervals[atom] = known
        return known

    def greatest(self, poly: Poly) -> int | None:
        """A constant that `poly` never exceeds, as low as can be proved but at least 0."""
        if poly.constant is not None:
            return max(poly.constant, 0)
        most = int(min(self.interval(poly)[1], 1 << 24))
        if not self.nonnegative(most - poly):
            return None
        return bisect.bisect_left(range(most), True, key=lambda bound: self.nonnegative(bound - poly))

    # Proofs

    def nonnegative(self, poly: Poly) -> bool:
        """Whether `poly >= 0` can be proved."""
        if poly.constant is not None:
            return poly.offset >= 0
        if (known := self._proved.get(poly)) is None:
            known = self._proved[poly] = self._prove(poly, [_PROOF_STEPS])
        return known

    def positive(self, poly: Poly) -> bool:
        return self.nonnegative(poly - 1)

    def within(self, poly: Poly, size: Poly) -> bool:
        """Whether `0 <= poly < size` can be proved."""
        return self.nonnegative(poly) and self.positive(size - poly)

    def is_zero(self, poly: Poly) -> bool:
        return poly == 0 or (self.nonnegative(poly) and self.nonnegative(-poly))

    def level(self, atom: Atom) -> tuple[int, int, tuple[int, int]]:
        """Orders atoms so that the bounds of one involve only lower ones."""
        return max((self._depth.get(var, 0) for var in atom.vars), default=0), atom.height, atom.order

    def _prove(self, goal: Poly, fuel: list[int]) -> bool:
        """Eliminate the innermost atom by each of its bounds in turn, as Fourier and Motzkin do."""
        low, high = self.interval(goal)
        fuel[0] -= 1
        if low >= 0 or high < 0 or fuel[0] < 0:
            return low >= 0
        goal = _reduced(goal)
        unknowns = goal.terms.keys() - {()}
        related = (fact for fact in self.facts if not unknowns.isdisjoint(fact.terms))
        if any(self.interval(goal - fact)[0] >= 0 for fact in related):
            return True
        atom = max(goal.atoms, key=self.level)
        scale, rest = goal.factor(atom)
        if atom in scale.atoms:
            return False
        rising = self._prove(scale, fuel)
        if not rising and not self._prove(-scale, fuel):
            return False
        if atom.op == ("min" if rising else "max") and all(
            self._prove(rest + scale * side, fuel) for side in (atom.a, atom.b)
        ):
            return True
        return any(self._prove(weaker, fuel) for weaker in self._eliminations(atom, scale, rest, rising))

    def _eliminations(self, atom: Atom, scale: Poly, rest: Poly, rising: bool) -> Iterator[Poly]:
        """Goals without `atom`, any of which implies `scale * atom + rest >= 0`."""
        for fact in reversed(self.facts):
            if (atom,) not in fact.terms:
                continue
            own, others = fact.factor(atom)
            weight = own.constant
            if weight and (weight > 0) == rising and max(fact.atoms, key=self.level) is atom:
                yield (rest + 1) * abs(weight) - 1 - others * (scale if rising else -scale)
        if atom in self.ranges:
            yield rest + scale * self.ranges[atom][not rising]
        elif atom.op == ("max" if rising else "min"):
            yield from (rest + scale * side for side in (atom.a, atom.b))
            yield rest * 2 + scale * (atom.a + atom.b)  # their mean, which bounds a reflection
        elif atom.op == "div" and self.interval(atom.b)[0] > 0:
            yield (rest + 1) * atom.b - 1 + scale * (atom.a - atom.b + 1 if rising else atom.a)
        elif atom.op == "mod" and not rising and self.interval(atom.b)[0] > 0:
            yield rest + scale * (atom.b - 1)
            if self.interval(atom.a)[0] >= 0:
                yield rest + scale * atom.a
        if math.isfinite(bound := self.atom_interval(atom)[not rising]):
            yield rest + scale * int(bound)


def _reduced(goal: Poly) -> Poly:
    """The same inequality with its common factor divided out, which rounds the constant."""
    common = math.gcd(*(c for monomial, c in goal if monomial))
    return goal if common < 2 else Poly.sum((monomial, c // common) for monomial, c in goal)


def _multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _floor_divide(a: float, b: float) -> float:
    return a if math.isinf(a) else (0 if a >= 0 else -1) if math.isinf(b) else a // b


def _compound_interval(op: str, a: Interval, b: Interval) -> Interval:
    if op in ("min", "max"):
        pick = min if op == "min" else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if op == "mod":
        top = max(b[1] - 1, 0)
        return min(b[0] + 1, 0), min(top, a[1]) if a[0] >= 0 else top
    if b[0] < 0:
        size = max(abs(a[0]), abs(a[1]))
        return -size, size
    corners = [_floor_divide(x, max(y, 1)) for x in a for y in b] + [0] * (b[0] == 0)
    return min(corners), max(corners)
