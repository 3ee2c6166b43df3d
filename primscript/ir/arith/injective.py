"""Injectivity: which loop variables can be recovered from an index.

If two iterations reach the same element through `A[i * 4 + j // 2]`, with `j < 8`, then they agree
on `i`, though not on `j`. This rules out dependences, and finds dense writes, for any mix of splits
and fuses.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from primscript.ir.arith.analyzer import Analyzer
from primscript.ir.arith.poly import ZERO, Atom, Poly
from primscript.ir.arith.region import sweep
from primscript.ir.core.expr import Var


class Agreement(NamedTuple):
    """Two iterations give `value` results that differ by at most `slack`."""

    value: Poly
    slack: Poly = ZERO


def determined(known: Analyzer, agreements: Iterable[Agreement], moving: Collection[Var]) -> set[Var]:
    """The `moving` variables on which two iterations must agree. They agree on all others."""
    solver = _Solver(known, set(moving))
    pending = dict.fromkeys(item for item in agreements if not item.value.volatile)
    progress = None
    while progress != (len(pending), len(solver.fixed), len(solver.unknown)) and solver.unknown:
        progress = (len(pending), len(solver.fixed), len(solver.unknown))
        for agreement in list(pending):
            pending.update(dict.fromkeys(solver.digits(agreement)))
        for atom in list(solver.fixed):
            pending.update(dict.fromkeys(solver.operands(atom, pending)))
    return set(moving) - solver.unknown


class _Solver:
    def __init__(self, known: Analyzer, unknown: set[Var]) -> None:
        self.known = known
        self.unknown = unknown
        self.fixed: dict[Atom, None] = {}  # atoms on which the iterations agree
        for atom, (low, high) in known.ranges.items():
            if low == high and low.vars.isdisjoint(unknown):
                unknown -= atom.vars

    def varies(self, atom: Atom) -> bool:
        return atom not in self.fixed and not self.unknown.isdisjoint(atom.vars)

    def varying(self, poly: Poly) -> Poly:
        return Poly({monomial: c for monomial, c in poly if any(map(self.varies, monomial))})

    def digits(self, agreement: Agreement) -> Iterable[Agreement]:
        """Cut a sum where the terms above are multiples of more than the terms below can span."""
        value = self.varying(agreement.value)
        terms = sorted(value, key=lambda term: (-len(term[0]), -abs(term[1])))
        for cut in range(1, len(terms) + 1):
            high, low = Poly(dict(terms[:cut])), Poly(dict(terms[cut:]))
            unit = self._common_unit(high)
            if not self._spans_less(low, unit - agreement.slack):
                continue
            atom = high.divide(unit)[0].atom or (-high).divide(unit)[0].atom
            if atom is not None:
                self.fixed[atom] = None
                if atom.op == "var":
                    self.unknown -= atom.vars
            yield Agreement(high.divide(unit)[0])
            yield Agreement(low, agreement.slack)
            return

    def _common_unit(self, poly: Poly) -> Poly:
        first = next(iter(poly.terms))
        shared = [a for a in dict.fromkeys(first) if not self.varies(a) and all(a in m for m in poly.terms)]
        unit = Poly({tuple(shared): math.gcd(*poly.terms.values())})
        whole = poly.divide(unit)[0]
        # A stride such as `n + 1` is spread over several terms.
        moving = [atom for atom in whole.atoms if self.varies(atom)]
        if len(moving) == 1 and len(whole.terms) > 1:
            scale, rest = whole.factor(moving[0])
            if rest == 0 and moving[0] not in scale.atoms:
                return unit * scale
        return unit

    def _spans_less(self, poly: Poly, room: Poly) -> bool:
        if poly == 0:
            return self.known.positive(room)
        covered = sweep(self.known, poly, self.unknown)
        return covered is not None and self.known.positive(room - (poly - covered.low))

    def operands(self, atom: Atom, agreed: Collection[Agreement]) -> Iterable[Agreement]:
        """What agreeing on a quotient or a remainder says about the number that was divided."""
        if atom.op not in ("div", "mod") or self.varying(atom.b) != 0 or not self.known.positive(atom.b):
            return
        if atom.op == "div":
            yield Agreement(atom.a, atom.b - 1)
            return
        quotient = self.varying(self.known.div(atom.a, atom.b))
        if quotient == 0 or Agreement(quotient) in agreed or self._spans_less(self.varying(atom.a), atom.b):
            yield Agreement(atom.a)
