"""Searching for values of loop variables that meet some conditions.

A failed proof of safety shows nothing. A compile error needs a counterexample, and this finds one
by trying the ends of each range and the values at which a condition starts to hold.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.poly import leaf
from primscript.ir.arith.region import sweep
from primscript.ir.core.dtype import INT64
from primscript.ir.core.expr import Var
from primscript.ir.core.stmt import For

Point = dict[Var, Poly]
Vars = Collection[Var]
_SPARE_TRIES = 40  # beyond one for each unknown


class Condition(NamedTuple):
    """`poly >= 0`. What the sizes alone decide may be "assumed", or only "hoped" not to be false."""

    poly: Poly
    kind: Literal["proved", "assumed", "hoped"] = "proved"


class Unknown(NamedTuple):
    """A variable with inclusive bounds, which may involve the unknowns before it."""

    var: Var
    low: Poly
    high: Poly
    long_enough: bool = False  # a symbolic range is taken to reach any value tried

    def conditions(self) -> list[Condition]:
        value = Poly.of(self.var)
        within = Condition(self.high - value, "assumed" if self.long_enough else "proved")
        return [Condition(self.high - self.low, "assumed"), Condition(value - self.low), within]


def unknowns_of(known: Analyzer, loops: Sequence[For]) -> list[Unknown] | None:
    """The loops' variables, as `known` sees them from inside. None if a bound reads memory."""
    atoms = [leaf(loop.loop_var) for loop in loops]
    if not all(atom in known.ranges for atom in atoms):
        return None
    return [Unknown(loop.loop_var, *known.ranges[atom]) for loop, atom in zip(loops, atoms, strict=True)]


def find_point(
    known: Analyzer, sizes: Vars, unknowns: list[Unknown], wanted: list[Condition]
) -> Point | None:
    """Values of the unknowns, in terms of `sizes`, at which all that is wanted holds."""
    conditions = [*(c for unknown in unknowns for c in unknown.conditions()), *wanted]
    if any(condition.poly.volatile for condition in conditions):
        return None
    matter = {var for condition in wanted for var in condition.poly.vars}
    matter.update(var for unknown in unknowns for var in unknown.low.vars | unknown.high.vars)
    return _Search(known, sizes, unknowns, matter).extend({}, conditions)


def plain(poly: Poly) -> str:
    """A value as a person would write it, with no dtypes."""
    return re.sub(r'T\.Cast\("int64", (\w+)\)|T\.int64\((-?\d+)\)', r"\1\2", str(poly.to_expr(INT64)))


class _Search:
    def __init__(self, known: Analyzer, sizes: Vars, unknowns: Sequence[Unknown], matter: Vars) -> None:
        self.known, self.sizes, self.unknowns, self.matter = known, sizes, unknowns, matter
        self.variables = {unknown.var for unknown in unknowns}
        self.ranged = known
        for unknown in unknowns:
            self.ranged = self.ranged.with_range(leaf(unknown.var), unknown.low, unknown.high)
        self.tries = 0

    def extend(self, point: Point, conditions: list[Condition]) -> Point | None:
        if any(self.ranged.interval(condition.poly)[1] < 0 for condition in conditions):
            return None
        conditions = [condition for condition in conditions if condition.poly.constant is None]
        if len(point) == len(self.unknowns):
            return point if self.accepts(conditions) else None
        unknown = self.unknowns[len(point)]
        seen = set()
        for value in self.candidates(unknown, point, conditions):
            if value not in seen and self.tries < _SPARE_TRIES + len(self.unknowns):
                seen.add(value)
                self.tries += 1
                chosen = {unknown.var: value}
                rest = [self.at(condition, chosen) for condition in conditions]
                if (found := self.extend(point | chosen, rest)) is not None:
                    return found
        return None

    def at(self, condition: Condition, chosen: Point) -> Condition:
        if condition.poly.vars.isdisjoint(chosen):
            return condition
        moving, rest = condition.poly.partition(chosen)
        return condition._replace(poly=self.known.substitute(moving, chosen) + rest)

    def candidates(self, unknown: Unknown, point: Point, conditions: list[Condition]) -> Iterator[Poly]:
        low, high = (self.known.substitute(bound, point) for bound in (unknown.low, unknown.high))
        yield low
        if unknown.var not in self.matter:
            return
        yield from (low + 1, high) if unknown.long_enough else (high, low + 1)
        for poly, _ in conditions:
            step = poly.stride(unknown.var)
            if step is not None and step.constant:
                rest = sweep(self.ranged, poly - step * Poly.of(unknown.var), self.variables)
                if rest is not None:
                    edge = self.known.div(rest.high, Poly.of(abs(step.constant)))
                    yield -edge if step.constant > 0 else edge
            cycles = (atom for atom in poly.atoms if atom.op == "mod" and unknown.var in atom.a.vars)
            yield from (low + atom.b for atom in cycles if atom.b.constant)

    def accepts(self, conditions: list[Condition]) -> bool:
        """Nothing is assumed of an opaque value, since there may be no sizes that make it so."""
        known = self.known
        for poly, kind in conditions:
            is_plain = all(atom.op != "opaque" for part in (poly, *poly.operands()) for atom in part.atoms)
            if kind == "assumed" and is_plain and poly.vars.issubset(self.sizes):
                if known.positive(-poly):
                    return False
                known = known.with_facts(poly)
        return all(
            not known.positive(-poly) if kind == "hoped" else known.nonnegative(poly)
            for poly, kind in conditions
        )
