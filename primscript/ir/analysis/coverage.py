"""Whether what is read has surely been written first."""

from collections.abc import Sequence

from primscript.ir.analysis.access import Access
from primscript.ir.analysis.aliasing import shared_loops
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.invert import invert
from primscript.ir.arith.poly import leaf
from primscript.ir.arith.region import Extent, sweep
from primscript.ir.core.expr import Var

_WRITES_TRIED = 8


def first_unwritten(accesses: Sequence[Access]) -> Access | None:
    """The first read of a buffer that may see a value from before the statement that was asked about."""
    writes: list[Access] = []
    checked: set[object] = set()
    for access in accesses:
        if access.is_write:
            writes.append(access)
            continue
        key = (None if access.polys is None else tuple(access.polys), id(access.context))
        tried = dict.fromkeys([*writes[:_WRITES_TRIED], *writes[-_WRITES_TRIED:]])
        if key not in checked and not any(covers(write, access) for write in tried):
            return access
        checked.add(key)
    return None


def covers(write: Access, read: Access) -> bool:
    """Whether the write reaches the element that the read takes, in one iteration of their shared loops."""
    fixed = {loop.loop_var for loop in shared_loops([write, read])}
    return _reaches(write, *_read_element(read), fixed) and _starts_inside(write)


def _read_element(read: Access) -> tuple[Analyzer, list[Poly]]:
    """The indices of a read. Those that cannot be told are anywhere inside the buffer."""
    known, targets = read.known, []
    for dimension, size in enumerate(read.buffer.shape):
        index, last = read.polys[dimension] if read.polys else None, known.poly(size) - 1
        if index is None or index.volatile:
            index = Poly.of(anywhere := leaf(Var("anywhere", size.dtype)))
            known = known.with_range(anywhere, Poly.of(0), last)
        known = known.with_facts(*(f for f in (index, last - index) if not known.nonnegative(f)))
        targets.append(index)
    return known, targets


def _reaches(write: Access, known: Analyzer, targets: Sequence[Poly], fixed: set[Var]) -> bool:
    """Whether some iteration of the write's loops, other than the `fixed` ones, stores at `targets`."""
    if write.polys is None or not write.context.certain or any(index.volatile for index in write.polys):
        return False
    ranges = write.known.ranges
    loops = {loop.loop_var for loop in write.context.loops} - fixed
    own = [var for var in write.moving - fixed if var in loops or var not in write.locals]
    if any(leaf(var) not in ranges for var in own):
        return False
    # The reader may be under the same loops, at another iteration.
    own.sort(key=lambda var: known.level(leaf(var)))
    copies = {var: Var(var.name, var.dtype) for var in own}
    fresh = {var: Poly.of(new) for var, new in copies.items()}
    unknown = {copies[v]: Extent(*(known.substitute(end, fresh) for end in ranges[leaf(v)])) for v in own}
    indices = [known.substitute(index, fresh) for index in write.polys]
    values = invert(known, indices, targets, unknown)
    if values is None:
        return False
    used = {var for index in indices for var in index.vars}
    needed = [known.substitute(guard, fresh) for guard in write.context.guards]
    for var, span in unknown.items():
        # An init runs even if its reduction is empty.
        if var in used or not write.context.in_init:
            needed += [Poly.of(var) - span.low, span.high - Poly.of(var)]
    if write.context.in_init:
        needed = [fact for fact in needed if fact.vars.isdisjoint(unknown.keys() - used)]
    return all(known.nonnegative(known.substitute(fact, values)) for fact in needed)


def _starts_inside(write: Access) -> bool:
    """Whether the write, if it is an init, runs within the statement that was asked about."""
    block, known = write.context.init_of, write.known
    for axis in block.axes_of("reduce") if block else ():
        span = sweep(known, known.poly(axis.value), write.moving)
        if span is None or not known.is_zero(span.low - known.poly(axis.start)):
            return False
    return True
