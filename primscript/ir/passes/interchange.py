"""Nest loops in another order, with new bounds where one's range depends on another's variable.

for i in range(n):                 for j in range(n):
    for j in range(i, n):     ->       for i in range(j + 1):

The caller makes sure that no dependence is reversed.
"""

import functools
from collections.abc import Iterator, Sequence

from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.elimination import eliminate
from primscript.ir.arith.poly import leaf
from primscript.ir.core import E, S, find, replace, substitute
from primscript.ir.core.dtype import DType


def interchanged(known: Analyzer, band: Sequence[S.For], order: Sequence[S.For]) -> list[S.For] | None:
    """The headers of a perfect nest in the new order. None if a bound is not linear in the others."""
    variables = {loop.loop_var for loop in band}
    if all(variables.isdisjoint(find((loop.start, loop.stop), E.Var)) for loop in band):
        return list(order)
    facts: list[Poly] = []
    inside = known
    for loop in band:
        index = Poly.of(loop.loop_var)
        facts += [*_parts(index - inside.exact(loop.start)), *_parts(inside.exact(loop.stop) - 1 - index)]
        inside = inside.enter_range(loop.loop_var, loop.start, loop.stop)
    linear = {(leaf(var),) for var in variables}
    if any(fact.volatile or not fact.partition(variables)[0].terms.keys() <= linear for fact in facts):
        return None
    own: list[list[Poly]] = []
    for loop in reversed(order):
        own.insert(0, [fact for fact in facts if loop.loop_var in fact.vars])
        facts = eliminate(facts, (leaf(loop.loop_var),))
    headers = []
    for loop, bounds in zip(order, own, strict=True):
        header = _bounded(known, loop, bounds)
        if header is None:
            return None
        headers.append(header)
        known = known.enter_range(header.loop_var, header.start, header.stop)
    return headers


def _parts(fact: Poly) -> Iterator[Poly]:
    """`min(a, b) - i >= 0` is two facts, and so is `i - max(a, b) >= 0`."""
    for atom in fact.atoms:
        scale, rest = fact.factor(atom)
        if (atom.op, scale.constant) in (("min", 1), ("max", -1)):
            yield from (part for side in (atom.a, atom.b) for part in _parts(rest + scale * side))
            return
    yield fact


def _bounded(known: Analyzer, loop: S.For, facts: list[Poly]) -> S.For | None:
    starts, stops, dtype = [], [], loop.loop_var.dtype
    for fact in facts:
        scale, rest = fact.factor(leaf(loop.loop_var))
        edge = known.div(rest, Poly.of(abs(scale.offset)))
        if scale.offset > 0:
            starts.append(-edge)
        else:
            stops.append(edge + 1)
    if not (starts and stops):
        return None
    start = functools.reduce(functools.partial(known.apply, "max"), starts)
    stop = functools.reduce(functools.partial(known.apply, "min"), stops)
    if not is_computable(known, dtype, start, stop):
        return None
    return replace(loop, start=start.to_expr(dtype), stop=stop.to_expr(dtype))


def is_computable(known: Analyzer, dtype: DType, *bounds: Poly) -> bool:
    """Whether they can be computed without wrapping. `k + 1` cannot, if `k` may be the greatest integer."""
    return all(known.fits(bound, dtype) and known.can_compute(bound, dtype) for bound in bounds)


def skewed(outer: S.For, inner: S.For, factor: int) -> S.For:
    """The inner loop, with its variable ahead by `factor` times the outer one's. The order is unchanged."""
    var = inner.loop_var
    shift = (outer.loop_var * factor).astype(var.dtype)
    body = substitute(inner.body, {var: var - shift})
    return replace(inner, start=inner.start + shift, stop=inner.stop + shift, body=body)
