"""Fourier-Motzkin elimination on facts `p >= 0`. Each monomial counts as an unknown of its own."""

import math
from collections.abc import Iterable

from primscript.ir.arith.poly import Monomial, Poly

_MOST_FACTS = 150  # each elimination may square their number


def eliminate(facts: list[Poly], unknown: Monomial) -> list[Poly]:
    """Facts without the unknown that follow from these."""
    kept = [fact for fact in facts if unknown not in fact.terms]
    lower, upper = ([fact for fact in facts if fact.terms.get(unknown, 0) * sign > 0] for sign in (1, -1))
    combined = (low * -high.terms[unknown] + high * low.terms[unknown] for low in lower for high in upper)
    return _tightest([*kept, *combined])


def contradict(facts: Iterable[Poly]) -> bool:
    """Whether the facts are proved to have no integer solution."""
    system = _tightest(facts)
    while len(system) <= _MOST_FACTS:
        if any(fact.constant is not None for fact in system):
            return True
        signs: dict[Monomial, list[int]] = {}
        for monomial, weight in (term for fact in system for term in fact if term[0]):
            signs.setdefault(monomial, [0, 0])[weight > 0] += 1
        if not signs:
            break
        cheapest = min(signs, key=lambda unknown: math.prod(signs[unknown]) - sum(signs[unknown]))
        system = eliminate(system, cheapest)
    return False


def _tightest(facts: Iterable[Poly]) -> list[Poly]:
    """Divided by their common factors, which rounds, and without those that another implies."""
    offsets: dict[Poly, int] = {}
    for fact in facts:
        unit = math.gcd(*(weight for monomial, weight in fact if monomial)) or 1
        linear = Poly({monomial: weight // unit for monomial, weight in fact if monomial})
        offsets[linear] = min(fact.offset // unit, offsets.get(linear, fact.offset // unit))
    return [linear + offset for linear, offset in offsets.items() if linear.terms or offset < 0]
