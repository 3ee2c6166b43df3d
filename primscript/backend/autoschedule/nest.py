"""The one description of a block, for the rules of every target: axes, sizes, accesses and reduction."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from primscript.backend.autoschedule import notes, strides
from primscript.backend.autoschedule.sizes import SYMBOLIC_SIZE, estimate
from primscript.ir.analysis.access import Access, footprint
from primscript.ir.analysis.contraction import Contraction, contraction_of
from primscript.ir.analysis.dependence import distinct
from primscript.ir.analysis.reduction import Reduction, is_accumulation, reduction_of
from primscript.ir.arith import Analyzer
from primscript.ir.arith.region import with_ranges
from primscript.ir.core import E, S, find, walk
from primscript.ir.schedule import BlockRV, LoopRV, Schedule

_CHEAP_CALLS = ("abs", "fma", "floor", "ceil", "trunc", "reinterpret", "likely", "isnan", "copysign")
_CALL_COST = 16


def is_costly(item: object) -> bool:
    if isinstance(item, E.Call):
        return item.op not in _CHEAP_CALLS and not item.dtype.is_int
    return isinstance(item, E.Div) and item.dtype.is_float


class Nest:
    """A block as it was when described. Its axes are named by their variables, which steps on loops keep.

    With a `nominal` size, that stands for every symbolic extent, in the place of an estimate.
    """

    def __init__(self, sch: Schedule, handle: BlockRV, nominal: int | None = None) -> None:
        self.sch, self.handle, self.nominal = sch, handle, nominal
        self.block: S.Block = sch.get(handle)
        self.name, axes = self.block.name_hint, self.block.axes
        self.known = with_ranges(Analyzer(find(tuple(axis.stop for axis in axes), E.Var)), axes)
        self.extents = {axis.var: self.known.poly(axis.extent) for axis in axes}
        handles, bound = sch.get_loops(handle), {axis.value: axis.var for axis in axes}
        self.headers: list[S.For] = [sch.get(loop) for loop in handles]
        # Outermost first, the loops that are exactly one axis.
        loops = zip(self.headers, handles, strict=True)
        self.own_loops = {bound[h.loop_var]: loop for h, loop in loops if h.loop_var in bound}

    def axes(self, *kinds: str) -> list[E.Var]:
        """The axes of these kinds that have loops of their own, in the order of the loops."""
        kind = {axis.var: axis.kind for axis in self.block.axes}
        return [axis for wanted in kinds for axis in self.own_loops if kind[axis] == wanted]

    def axes_in(self, root: object) -> list[E.Var]:
        """The axes of several values that some expressions depend on."""
        used = set(find(root, E.Var))
        return [axis for axis in self.extents if axis in used and self.extents[axis] != 1]

    def innermost(self, access: Access) -> list[E.Var]:
        """The axes that step through an access's nearest elements."""
        return next(filter(None, map(self.axes_in, reversed(access.indices or ()))), [])

    def label(self, *axes: E.Var) -> str:
        """Some axes by the names of the user's loops."""
        own = {axis.var: getattr(axis.value, "name", axis.var.name) for axis in self.block.axes}
        return " and ".join(f"`{notes.in_user_names(own[axis])}`" for axis in axes if axis in own)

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
        return kinds and scalar and is_accumulation(self.block)

    @functools.cached_property
    def reduction(self) -> Reduction | None:
        return reduction_of(self.block)

    @property
    def may_regroup(self) -> bool:
        """Whether its steps give the same result in any order, but for rounding."""
        return self.reduction is not None and self.reduction.exact

    @functools.cached_property
    def contraction(self) -> Contraction | None:
        return contraction_of(self.block) if self.is_regular and self.block.init is not None else None

    def loads_in(self, root: object) -> list[Access]:
        """The loads that some parts of the contraction make."""
        inside = find(root, E.BufferLoad)
        found = footprint(S.seq(*map(S.Evaluate, inside)), self.known).accesses
        return list({access.node: access for access in found}.values())

    @functools.cached_property
    def spatial(self) -> list[E.Var]:
        """The axes that are not reduced and have several values, in the order of the output's layout."""
        axes = [axis.var for axis in self.block.axes if axis.kind != "reduce" and self.extents[axis.var] != 1]
        if self.is_regular:
            axes.sort(key=lambda var: -abs(self.stride(self.stores[0], var)))
        return axes

    @functools.cached_property
    def reduce(self) -> list[E.Var]:
        return [axis.var for axis in self.block.axes if axis.kind == "reduce" and self.extents[axis.var] != 1]

    @property
    def is_elementwise(self) -> bool:
        return self.is_regular and all(axis.kind == "spatial" for axis in self.block.axes)

    def size(self, axis: E.Var) -> int:
        if (fixed := self.fixed_size(axis)) is not None:
            return max(fixed, 1)
        typical = self.nominal or estimate(self.extents[axis])
        # In `n - start` the estimates cancel, though the loop is seldom empty.
        return typical if typical > 0 else self.known.greatest(self.extents[axis]) or SYMBOLIC_SIZE

    def fixed_size(self, axis: E.Var) -> int | None:
        return self.extents[axis].constant

    def points(self, axes: Iterable[E.Var] | None = None) -> int:
        return math.prod(map(self.size, self.extents if axes is None else axes))

    def bytes_of(self, axes: Iterable[E.Var] | None = None) -> int:
        """Of an array over the axes."""
        return self.points(axes) * self.itemsize

    stride = staticmethod(strides.stride)

    @functools.cached_property
    def operations(self) -> int:
        """About how many instructions a point takes."""
        counted = (E.Binary, E.Call, E.Select, E.BufferLoad, S.BufferStore)
        items = walk(self.block.update, lambda item: not isinstance(item, E.BufferLoad))
        return sum(_CALL_COST if is_costly(item) else isinstance(item, counted) for item in items)

    @property
    def itemsize(self) -> int:
        return max((access.buffer.dtype.itemsize for access in self.accesses), default=4)

    @functools.cached_property
    def vector_axis(self) -> E.Var | None:
        """The axis along which vectors cost least: neighbours in memory, and enough of them."""

        def cost(axis: E.Var) -> float:
            steps = [abs(self.stride(access, axis)) for access in distinct(self.loads)]
            moves = sum(1 if step <= 1 else 2 if step <= 4 else 8 for step in steps)
            scattered = axis in self.spatial and abs(self.stride(self.stores[0], axis)) != 1
            # Both a horizontal sum and a scattered store are paid once for each output.
            ending = (12 if scattered else 16 if axis in self.reduce else 1) / self.points(self.reduce)
            return (moves + 1) / min(self.size(axis), 8) + ending / (1 if axis in self.reduce else 8)

        return min([*reversed(self.spatial), *reversed(self.reduce)], key=cost, default=None)

    def producers(self) -> list[Nest]:
        """The blocks that now write what it reads."""
        return [Nest(self.sch, block, self.nominal) for block in self.sch.get_producers(self.handle)]

    def consumers(self) -> list[Nest]:
        return [Nest(self.sch, block, self.nominal) for block in self.sch.get_consumers(self.handle)]

    def loops(self) -> dict[E.Var, LoopRV]:
        """For each axis, the innermost loop that it now runs over."""
        around = {self.sch.get(loop).loop_var: loop for loop in self.sch.get_loops(self.handle)}
        found = {}
        for axis in self.sch.get(self.handle).axes:
            used = set(find(axis.value, E.Var))
            if own := [loop for var, loop in around.items() if var in used]:
                found[axis.var] = own[-1]
        return found


def free_nests(sch: Schedule, scope: BlockRV) -> list[Nest]:
    """The blocks that nobody has scheduled, each alone under a loop for each axis."""
    nests = [Nest(sch, handle) for handle in sch.get_child_blocks(scope)]
    return [
        nest
        for nest in nests
        if {axis.value for axis in nest.block.axes} == {header.loop_var for header in nest.headers}
        and not any(header.annotations or isinstance(header.body, S.SeqStmt) for header in nest.headers)
        and not any(loop.kind for loop in (*nest.headers, *S.find_statements(nest.block, S.For)))
    ]
