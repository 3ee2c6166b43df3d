"""Whether a loop's iterations may run at once, or loops in another order."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from primscript.ir.analysis.access import Access, Footprint, footprint
from primscript.ir.analysis.coverage import first_unwritten
from primscript.ir.analysis.dependence import Conflict, Dependence, carried, pairs, reverses
from primscript.ir.analysis.reduction import reduction_of
from primscript.ir.analysis.symbols import definitions, jumps_out, symbols
from primscript.ir.arith.analyzer import is_index
from primscript.ir.arith.poly import leaf
from primscript.ir.core import Buffer, E, S, find, substitute, walk
from primscript.ir.core.errors import ScheduleError
from primscript.ir.passes.lower_init import loop_variables
from primscript.ir.schedule.dataflow import is_harmless, uses
from primscript.ir.schedule.site import Kernel, Site

Only = Iterable[Buffer] | None  # the buffers to check, or None for all


def is_private(buffer: Buffer, loop: Site[S.For]) -> bool:
    """Whether each iteration could have its own copy: it writes what it reads, and nothing else looks."""
    outside = loop.kernel.top.below(lambda stmt: stmt is not loop.stmt)
    allocated = False
    for site in outside:
        allocated = allocated or (isinstance(site.stmt, S.Allocate) and site.stmt.buffer is buffer)
        if site is loop or isinstance(site.stmt, S.SeqStmt | S.Block):
            continue
        is_view = isinstance(site.stmt, S.MatchBuffer | S.DeclBuffer)
        if any(buffer in group for group in uses(site.stmt)) or (is_view and buffer in symbols(site.stmt)):
            return False
    return allocated and first_unwritten(loop.children[0].footprint.by_buffer.get(buffer, [])) is None


def _written(loop: Site[S.For], only: Only = None) -> Iterator[tuple[Buffer, list[Access]]]:
    found = loop.footprint
    if jumps_out(loop.stmt.body) or not all(map(is_harmless, found.effects)):
        raise ScheduleError(f"{loop} prints or exits early, so the order of its iterations matters")
    for buffer in found.writes:
        if only is None or buffer in only:
            yield buffer, found.by_buffer[buffer]


def _only_reduces(conflict: Conflict, loops: Iterable[E.Var]) -> bool:
    """Whether the two accesses are a reduction's accumulator, and the loops run over its reduce axes."""
    block = conflict.write.context.block
    if block is None or conflict.other.context.block is not block or reduction_of(block) is None:
        return False
    return set(loops) <= loop_variables(block, reduce=True) - loop_variables(block, reduce=False)


def _with_offsets(loop: Site[S.For]) -> Footprint:
    """Its footprint, with an offset for each integer of unknown size that is the same in every iteration."""
    axes = {var: value for block in find(loop.stmt, S.Block) for var, value in block.bindings.items()}
    changing, known = {*definitions(loop.stmt), *loop.footprint.writes}, loop.known
    changing |= {view.buffer for view in loop.views}
    offsets: dict[object, E.Var] = {}

    def named(item: Any) -> E.Var | None:
        if not isinstance(item, E.BufferLoad | E.Var) or item in axes or not is_index(item):
            return None
        value = substitute(item, axes)
        if not changing.isdisjoint(symbols(value)) or known.fits(known.poly(value) * 2, item.dtype):
            return None
        return offsets.setdefault(leaf(value), known.offset(item.dtype))

    names = {item: name for item in walk(loop.stmt.body) if (name := named(item)) is not None}
    return footprint(substitute(loop.stmt, names), known, loop.views)


def require_concurrent(loop: Site[S.For], thread: str = "", only: Only = None) -> None:
    """Refuse unless the iterations are independent. Threads of one GPU block may share a reduction."""
    for buffer, accesses in _written(loop, only):
        conflict = carried(loop.known, loop.stmt, accesses)
        if conflict is None or is_private(buffer, loop):
            continue
        reduces = _only_reduces(conflict, [loop.stmt.loop_var])
        if reduces and thread.startswith("threadIdx"):
            continue
        if carried(loop.known, loop.stmt, _with_offsets(loop).by_buffer[buffer]) is None:
            continue
        hint = "; `rfactor` splits a reduction into parts that can" if reduces else ""
        reason = f"they depend on each other: {conflict.describe()}"
        raise ScheduleError(f"the iterations of {loop} cannot run at once, as {reason}{hint}")


def still_concurrent(kernel: Kernel, loops: Iterable[Site[S.For]], only: Only = None) -> Kernel:
    """The kernel, after checking that a rewrite has put no race into the loops that run at once."""
    for loop in loops:
        if loop.stmt.is_concurrent and loop.stmt.loop_var in kernel.sites:
            require_concurrent(kernel.loop(loop.stmt), loop.stmt.thread, only)
    return kernel


def require_reorderable(band: Sequence[Site[S.For]], order: Sequence[S.For]) -> None:
    """Refuse unless every two accesses to one element keep their order."""
    old, new = [site.stmt.loop_var for site in band], [loop.loop_var for loop in order]
    for buffer, accesses in _written(band[0]):
        for conflict in pairs(accesses):
            dependence = Dependence(band[0].known, *conflict)
            free = [var for var in old if var not in (dependence.determined or ())]
            if _only_reduces(conflict, free) or not reverses(dependence, old, new):
                continue
            if is_private(buffer, band[-1]):
                break
            names = " and ".join(f"`{var.name}`" for var in free)
            raise ScheduleError(
                f"the new order would reverse a dependence across {names}: {conflict.describe()}"
            )
