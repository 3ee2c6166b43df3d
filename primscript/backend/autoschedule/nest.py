"""What the rules need to know about one block: its axes, their sizes, and how it walks memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from primscript.backend.autoschedule.sizes import estimate
from primscript.backend.autoschedule.strides import stride
from primscript.ir.analysis.access import Access, footprint
from primscript.ir.analysis.reduction import plain_stores
from primscript.ir.arith import Analyzer
from primscript.ir.core import expr as E
from primscript.ir.core import stmt as S
from primscript.ir.core.node import find, walk
from primscript.ir.schedule import BlockRV, LoopRV, Schedule
from primscript.ir.schedule.dataflow import in_domain

_CHEAP_CALLS = ("abs", "fma", "floor", "ceil", "trunc", "reinterpret", "likely", "isnan", "copysign")
_CALL_COST = 16


def is_costly(item: object) -> bool:
    if isinstance(item, E.Call):
        return item.op not in _CHEAP_CALLS and not item.dtype.is_int
    return isinstance(item, E.Div) and item.dtype.is_float


class Nest:
    """A block as it is now. Its axes are named by their variables, which steps on loops keep."""

    def __init__(self, sch: Schedule, handle: BlockRV) -> None:
        self.sch, self.handle = sch, handle
        self.block: S.Block = sch.get(handle)
        self.name = self.block.name_hint
        self.known = in_domain(
            self.block, Analyzer(find(tuple(axis.stop for axis in self.block.axes), E.Var))
        )
        self.extents = {axis.var: self.known.poly(axis.extent) for axis in self.block.axes}

    @functools.cached_property
    def accesses(self) -> list[Access]:
        found = footprint(self.block.update, self.known)
        return [access for access in found.accesses if access.buffer not in found.allocated]

    @functools.cached_property
    def stores(self) -> list[Access]:
        return [access for access in self.accesses if access.is_write]

    @functools.cached_property
    def loads(self) -> list[Access]:
        """The reads of other buffers than its own."""
        own = {access.buffer for access in self.stores}
        return [access for access in self.accesses if access.buffer not in own]

    @functools.cached_property
    def is_regular(self) -> bool:
        """Whether it is stores alone, over spatial and reduce axes."""
        kinds = all(axis.kind in ("spatial", "reduce") for axis in self.block.axes)
        scalar = all(access.polys is not None and access.buffer.dtype.lanes == 1 for access in self.accesses)
        summed = {axis.var for axis in self.block.axes if axis.kind == "reduce"}
        settled = all(summed.isdisjoint(index.vars) for store in self.stores for index in store.polys or ())
        return kinds and scalar and settled and bool(plain_stores(self.block.update))

    @functools.cached_property
    def spatial(self) -> list[E.Var]:
        """The axes that are not reduced and have several values, in the order of the output's layout."""
        axes = [axis.var for axis in self.block.axes if axis.kind != "reduce" and self.extents[axis.var] != 1]
        return (
            sorted(axes, key=lambda var: -abs(self.stride(self.stores[0], var))) if self.is_regular else axes
        )

    @functools.cached_property
    def reduce(self) -> list[E.Var]:
        return [axis.var for axis in self.block.axes if axis.kind == "reduce" and self.extents[axis.var] != 1]

    @property
    def is_elementwise(self) -> bool:
        return self.is_regular and all(axis.kind == "spatial" for axis in self.block.axes)

    def size(self, axis: E.Var) -> int:
        return max(estimate(self.extents[axis]), 1)

    def fixed_size(self, axis: E.Var) -> int | None:
        return self.extents[axis].constant

    def points(self, axes: Iterable[E.Var] | None = None) -> int:
        return math.prod(map(self.size, self.extents if axes is None else axes))

    def stride(self, access: Access, axis: E.Var) -> int:
        return stride(access, axis)

    @functools.cached_property
    def operations(self) -> int:
        """About how many instructions a point takes."""
        counted = (E.Binary, E.Call, E.Select, E.BufferLoad, S.BufferStore)
        items = walk(self.block.update, lambda item: not isinstance(item, E.BufferLoad))
        return sum(_CALL_COST if is_costly(item) else isinstance(item, counted) for item in items)

    @property
    def itemsize(self) -> int:
        return max(access.buffer.dtype.itemsize for access in self.accesses) if self.accesses else 4

    @functools.cached_property
    def vector_axis(self) -> E.Var | None:
        """The axis along which vectors cost least: neighbours in memory, and enough of them."""

        def cost(axis: E.Var) -> float:
            strides = [abs(self.stride(access, axis)) for access in self.loads]
            moves = sum(1 if stride <= 1 else 2 if stride <= 4 else 8 for stride in strides)
            scattered = axis in self.spatial and abs(self.stride(self.stores[0], axis)) != 1
            # Both a horizontal sum and a scattered store are paid once for each output.
            ending = (12 if scattered else 16 if axis in self.reduce else 1) / self.points(self.reduce)
            return (moves + 1) / min(self.size(axis), 8) + ending / (1 if axis in self.reduce else 8)

        return min([*reversed(self.spatial), *reversed(self.reduce)], key=cost, default=None)

    def loops(self) -> dict[E.Var, LoopRV]:
        """For each axis, the innermost loop that it runs over."""
        around = {self.sch.get(loop).loop_var: loop for loop in self.sch.get_loops(self.handle)}
        found = {}
        for axis in self.sch.get(self.handle).axes:
            used = set(find(axis.value, E.Var))
            if own := [loop for var, loop in around.items() if var in used]:
                found[axis.var] = own[-1]
        return found


def free_nests(sch: Schedule, scope: BlockRV) -> list[Nest]:
    """The blocks that nobody has scheduled, each alone under a loop for each axis."""
    nests = []
    for handle in sch.get_child_blocks(scope):
        block, loops = sch.get(handle), [sch.get(loop) for loop in sch.get_loops(handle)]
        plain = all(
            h.kind == S.ForKind.SERIAL and not h.annotations and not isinstance(h.body, S.SeqStmt)
            for h in loops
        )
        own = {axis.value for axis in block.axes} == {header.loop_var for header in loops}
        if plain and own and all(inner.kind == S.ForKind.SERIAL for inner in S.find_statements(block, S.For)):
            nests.append(Nest(sch, handle))
    return nests
