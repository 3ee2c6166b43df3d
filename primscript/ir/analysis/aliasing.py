"""Injectivity of accesses: the loops whose variables can be recovered from the element that is touched.

This sees through the digits of `i * n + j`, which no linear test can.
"""

import functools
import itertools
import math
from collections.abc import Sequence

from primscript.ir.analysis.access import Access
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.injective import Agreement, determined
from primscript.ir.arith.region import Extent, join, merge_ragged_splits, sweep
from primscript.ir.core.expr import Var
from primscript.ir.core.stmt import For


def shared_loops(accesses: Sequence[Access]) -> list[For]:
    """The loops around all the accesses, outermost first."""
    columns = zip(*(access.context.loops for access in accesses), strict=False)
    return [same[0] for same in itertools.takewhile(lambda loops: all(x is loops[0] for x in loops), columns)]


def determined_loops(known: Analyzer, accesses: Sequence[Access]) -> set[Var] | None:
    """The shared loops on which two of the accesses must agree to touch one element.

    `known` holds outside the loops. None means that a pair never touches the same element.
    """
    loops = shared_loops(accesses)
    shared = {loop.loop_var for loop in loops}
    guards = (g for g in accesses[0].context.guards if all(g in a.context.guards for a in accesses))
    inside = known.enter_all(loops).with_facts(*guards)
    moving = set().union(*(access.moving for access in accesses))
    agreements = []
    if all(access.polys is not None for access in accesses):
        for dimension in range(len(accesses[0].buffer.shape)):
            indices = [(access.polys or [])[dimension] for access in accesses]
            if len(accesses) == 2 and _never_equal(known, accesses, indices):
                return None
            agreements += _agreement(inside, accesses, indices, moving - shared)
    return determined(inside, agreements, moving) & shared


def _swept(access: Access, index: Poly) -> Extent | None:
    if index.constant is not None:
        return Extent(index, index)
    merged = merge_ragged_splits(access.known, [index], access.moving, access.context.guards)
    return sweep(merged.known, merged.indices[0], merged.moving)


def _never_equal(known: Analyzer, accesses: Sequence[Access], indices: list[Poly]) -> bool:
    if indices[0] == indices[1]:
        return False
    (a, a_base), (b, b_base) = (i.partition(x.moving) for x, i in zip(accesses, indices, strict=True))
    gap, step = (a_base - b_base).constant, math.gcd(a.content, b.content)
    if gap and (step == 0 or gap % step) and not (a_base.volatile or b_base.volatile):
        return True
    first, second = map(_swept, accesses, indices)
    if first is None or second is None:
        return False
    return known.positive(first.low - second.high) or known.positive(second.low - first.high)


def _agreement(
    known: Analyzer, accesses: Sequence[Access], indices: list[Poly], private: set[Var]
) -> list[Agreement]:
    """The part that the indices have in common can differ only by as much as the rest can."""
    stable = Poly({m: c for m, c in indices[0].partition(private)[1] if not any(atom.volatile for atom in m)})
    common = Poly({m: c for m, c in stable if all(index.terms.get(m) == c for index in indices)})
    rests = [_swept(access, index - common) for access, index in zip(accesses, indices, strict=True)]
    spans = [rest for rest in rests if rest is not None]
    if len(spans) < len(rests):
        return []
    reach = functools.reduce(functools.partial(join, known), spans)
    return [Agreement(common, reach.high - reach.low)]
