"""How an access walks memory along a loop, away from the borders that clamps and wraps make."""

import functools
import math

from primscript.backend.autoschedule.sizes import estimate
from primscript.ir.analysis.access import Access
from primscript.ir.arith import Analyzer, Atom, Poly
from primscript.ir.arith.poly import leaf, product
from primscript.ir.core import E

FAR = 1 << 30  # the stride of an index that does not step evenly


def stride(access: Access, axis: E.Var) -> int:
    """About how many elements the access moves when the axis grows by one."""
    step = _step(access, axis)
    return FAR if step is None or step.volatile else estimate(step)


@functools.lru_cache(maxsize=4096)
def _step(access: Access, axis: E.Var) -> Poly | None:
    known, offset = access.known, Poly.of(0)
    for index, size in zip(access.polys or (), access.buffer.element_strides(), strict=False):
        offset += index * known.poly(size)
    offset = known.rejoin(offset)
    step = offset.stride(axis)
    return _interior(known, offset, axis).stride(axis) if step is None else step


def _interior(known: Analyzer, poly: Poly, axis: E.Var) -> Poly:
    def plain(atom: Atom) -> Poly:
        sides = [_interior(known, side, axis) for side in _sides(known, atom, axis)]
        moving = [side for side in sides if axis in side.vars]
        dense = [side for side in moving if side.stride(axis) == 1]
        return (dense or moving or [Poly.of(atom)])[0]

    return sum((product(map(plain, monomial)) * coefficient for monomial, coefficient in poly), Poly.of(0))


def _sides(known: Analyzer, atom: Atom, axis: E.Var) -> list[Poly]:
    """The plainer values that an atom has over stretches of the axis."""
    if axis not in atom.vars or atom.volatile:
        return []
    if atom.op in ("min", "max"):
        return [atom.a, atom.b]
    if atom.op == "mod":
        low, high = known.ranges.get(leaf(axis), (Poly.of(0), Poly.of(0)))
        length = math.inf if low == high else estimate(high - low)
        return [atom.a] if 2 * estimate(atom.b) > length else []  # periodic, and not a digit of the index
    match atom.expr if atom.op == "opaque" else None:
        case E.Select(true_value=first, false_value=second):
            return [known.poly(first), known.poly(second)]
        case E.Call(op="abs", args=(mirrored,)):
            return [known.poly(mirrored)]
    return []
