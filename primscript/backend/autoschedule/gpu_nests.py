"""The policy and the steps that the GPU rules share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.nest import Nest, is_costly
from primscript.backend.autoschedule.steps import succeeds
from primscript.ir.analysis.symbols import contains
from primscript.ir.core import E, S, find
from primscript.ir.passes.gpu.threads import is_thread_loop
from primscript.ir.schedule import BlockRV, LoopRV, Schedule

THREADS = 256  # every GPU allows a block of this many
WARP = 32
LANES = 4  # elements in one load
NOMINAL = 1024  # what a symbolic extent is taken to be
UNROLL = "pragma_auto_unroll_max_step"
BOTH = ("spatial", "reduce")
_MOST_CHEAP_NODES = 40


@dataclass(frozen=True)
class Planner:
    sch: Schedule
    choices: Choices
    most_threads: int  # in a block

    def nest(self, block: BlockRV) -> Nest | None:
        """The block, if it is alone in loops that no thread runs, each of which is one of its axes."""
        nest = Nest(self.sch, block, NOMINAL)
        if len(nest.axes(*BOTH)) < len(nest.headers) or any(a.indices is None for a in nest.accesses):
            return None
        perfect = all(not loop.thread and isinstance(loop.body, S.For | S.Block) for loop in nest.headers)
        nested = contains(nest.block.body, lambda part: isinstance(part, S.Block) or is_thread_loop(part))
        stores = S.find_statements(nest.block.update, S.BufferStore)
        return nest if perfect and stores and not nested else None

    def pick(self, nest: Nest, name: str, default: int, options: Iterable[int]) -> int:
        return self.choices.pick(f"{nest.name}.{name}", default, options)


def is_cheap(nest: Nest) -> bool:
    """Whether working an element out again costs about what loading it does."""
    nodes = find(nest.block.body, E.PrimExpr)
    return len(nodes) <= _MOST_CHEAP_NODES and not any(map(is_costly, nodes))


def loops_of(nest: Nest, axes: Iterable[E.Var]) -> list[LoopRV]:
    return [nest.own_loops[axis] for axis in axes]


def arrange(nest: Nest, axes: Iterable[E.Var] | None = None) -> list[LoopRV]:
    """Put the loops in the order of some axes, or else with the reduction innermost."""
    sch, loops = nest.sch, loops_of(nest, nest.axes(*BOTH) if axes is None else axes)
    if list(map(sch.get, loops)) != list(map(sch.get, sch.get_loops(nest.handle))):
        sch.reorder(*loops)
    return loops


def fused(sch: Schedule, loops: Sequence[LoopRV], inside: BlockRV | LoopRV) -> LoopRV:
    """One loop in the place of `loops`. With none, it is a new one around `inside`."""
    return sch.add_unit_loop(inside) if not loops else loops[0] if len(loops) == 1 else sch.fuse(*loops)


def bind_all(sch: Schedule, loops: dict[str, LoopRV]) -> None:
    for thread, loop in loops.items():
        sch.bind(loop, thread)


def threads_for(work: int, most: int = THREADS) -> int:
    """A whole number of warps, as a power of two, for so many pieces of work."""
    return min(max(1 << (work - 1).bit_length(), WARP), 1 << most.bit_length() - 1)


def spread(sch: Schedule, loop: LoopRV) -> LoopRV:
    """Give each iteration to a thread, with neighbours in one block. Returns the threads' loop."""
    blocks, threads = sch.split(loop, [None, threads_for(E.int_value(sch.get(loop).extent) or NOMINAL)])
    bind_all(sch, {"blockIdx.x": blocks, "threadIdx.x": threads})
    return threads


def keep_in_registers(nest: Nest, thread: LoopRV) -> BlockRV:
    """Accumulate a thread's results in its registers. Gives the block that then stores them.

    That block also does the work of an elementwise consumer.
    """
    sch = nest.sch
    padded = S.find_statements(sch.get(nest.handle), S.BufferStore)[0].buffer is not nest.stores[0].buffer
    if padded:  # it has such a block already
        sch.set_scope(nest.handle, 0, "local")
    copy = sch.get_consumers(nest.handle)[0] if padded else sch.cache_write(nest.handle, 0, "local")
    if len(consumers := sch.get_consumers(copy)) == 1:
        succeeds(sch, sch.reverse_compute_inline, consumers[0])
    sch.reverse_compute_at(copy, thread)
    return copy
