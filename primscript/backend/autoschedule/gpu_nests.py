"""What the GPU rules see of a block, and the steps that they share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.nest import is_costly
from primscript.backend.autoschedule.steps import succeeds
from primscript.ir.analysis.symbols import contains
from primscript.ir.core import expr as E
from primscript.ir.core import stmt as S
from primscript.ir.core.node import find
from primscript.ir.passes.gpu.threads import is_thread_loop
from primscript.ir.schedule import BlockRV, LoopRV, Schedule

THREADS = 256  # every GPU allows a block of this many
WARP = 32
LANES = 4  # elements in one load
NOMINAL = 1024  # what a symbolic extent is taken to be
UNROLL = "pragma_auto_unroll_max_step"
_MOST_CHEAP_NODES = 40


@dataclass(frozen=True, eq=False)
class Dim:
    """A loop, and the axis that it runs."""

    loop: LoopRV
    axis: S.Axis
    extent: int | None

    @property
    def size(self) -> int:
        return NOMINAL if self.extent is None else self.extent


def volume(dims: Iterable[Dim]) -> int:
    return math.prod(dim.size for dim in dims)


def loops_of(dims: Iterable[Dim]) -> list[LoopRV]:
    return [dim.loop for dim in dims]


@dataclass(frozen=True)
class Planner:
    sch: Schedule
    choices: Choices
    most_threads: int  # in a block

    def nest(self, block: BlockRV) -> Nest | None:
        stmt, dims = self.sch.get(block), []
        axes = {axis.value: axis for axis in stmt.axes}
        for loop in self.sch.get_loops(block):
            found = self.sch.get(loop)
            if found.thread or found.loop_var not in axes or not isinstance(found.body, S.For | S.Block):
                return None
            dims.append(Dim(loop, axes[found.loop_var], E.int_value(found.extent)))
        simple = not contains(stmt.body, lambda part: isinstance(part, S.Block) or is_thread_loop(part))
        if not simple or not S.find_statements(stmt, S.BufferStore):
            return None
        spatial, reduce = ([dim for dim in dims if dim.axis.kind == kind] for kind in ("spatial", "reduce"))
        return Nest(self, block, stmt, spatial, reduce) if len(spatial) + len(reduce) == len(dims) else None


@dataclass(frozen=True)
class Nest:
    """A block alone in a nest of loops, each of which runs one of its axes."""

    planner: Planner
    block: BlockRV
    stmt: S.Block
    spatial: list[Dim]
    reduce: list[Dim]

    @property
    def sch(self) -> Schedule:
        return self.planner.sch

    @property
    def dims(self) -> list[Dim]:
        return [*self.spatial, *self.reduce]

    @property
    def stores(self) -> list[S.BufferStore]:
        return S.find_statements(self.stmt.update, S.BufferStore)

    @property
    def inputs(self) -> list[E.BufferLoad]:
        written = {store.buffer for store in S.find_statements(self.stmt, S.BufferStore)}
        return [load for load in find(self.stmt.update, E.BufferLoad) if load.buffer not in written]

    @property
    def is_cheap(self) -> bool:
        """Whether working an element out again costs about what loading it does."""
        nodes = find(self.stmt.body, E.PrimExpr)
        return len(nodes) <= _MOST_CHEAP_NODES and not any(map(is_costly, nodes))

    @property
    def only_permutes(self) -> bool:
        value = self.stores[0].value
        return isinstance(value, E.BufferLoad) and all(
            isinstance(at, E.Var | E.IntImm) for at in value.indices
        )

    def dims_in(self, indices: object) -> list[Dim]:
        """The loops of more than one iteration that some indices depend on."""
        used = set(find(indices, E.Var))
        return [dim for dim in self.dims if dim.axis.var in used and dim.extent != 1]

    def innermost(self, access: E.BufferLoad | S.BufferStore) -> list[Dim]:
        """The loops that step through an access's nearest elements."""
        return next(filter(None, map(self.dims_in, reversed(access.indices))), [])

    def pick(self, name: str, default: int, options: Iterable[int]) -> int:
        return self.planner.choices.pick(f"{self.stmt.name_hint}.{name}", default, options)

    def order(self, dims: Sequence[Dim]) -> None:
        now = map(self.sch.get, self.sch.get_loops(self.block))
        if [self.sch.get(dim.loop) for dim in dims] != list(now):
            self.sch.reorder(*loops_of(dims))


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
    padded = S.find_statements(sch.get(nest.block), S.BufferStore)[0].buffer is not nest.stores[0].buffer
    if padded:  # it has such a block already
        sch.set_scope(nest.block, 0, "local")
    copy = sch.get_consumers(nest.block)[0] if padded else sch.cache_write(nest.block, 0, "local")
    if len(consumers := sch.get_consumers(copy)) == 1:
        succeeds(sch, sch.reverse_compute_inline, consumers[0])
    sch.reverse_compute_at(copy, thread)
    return copy
