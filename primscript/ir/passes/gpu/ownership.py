"""Whether each element is touched by only one thread, or by only one iteration."""

from collections.abc import Collection, Sequence

from primscript.ir.analysis.access import Access
from primscript.ir.arith import Poly
from primscript.ir.arith.injective import Agreement, determined
from primscript.ir.arith.region import sweep
from primscript.ir.core.expr import Var


def owned(accesses: Sequence[Access], owners: Collection[Var], fixed: Collection[Var] = ()) -> bool:
    """Whether any two of the accesses that meet at an element, and agree on `fixed`, agree on `owners`."""
    if any(access.polys is None for access in accesses):
        return not owners
    moving = {var for access in accesses for var in access.moving}.difference(fixed).union(owners)
    found = (_agreement(accesses, d, moving.difference(owners)) for d in range(len(accesses[0].buffer.shape)))
    agreements = [agreement for agreement in found if agreement is not None]
    return all(determined(access.known, agreements, moving).issuperset(owners) for access in accesses)


def _agreement(accesses: Sequence[Access], dimension: int, others: set[Var]) -> Agreement | None:
    indices = [access.polys[dimension] for access in accesses if access.polys]
    if len(set(indices)) == 1:
        return Agreement(indices[0])
    spans = [sweep(access.known, index, others) for access, index in zip(accesses, indices, strict=True)]
    if spans[0] is None or None in spans:
        return None
    ends = [(end - spans[0].low).constant for span in spans if span for end in span]
    offsets = [end for end in ends if end is not None]
    return Agreement(spans[0].low, Poly.of(max(offsets) - min(offsets))) if offsets == ends else None
