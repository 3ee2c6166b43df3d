"""Buffers, and regions of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Optional

from primscript.ir.core import ops
from primscript.ir.core.dtype import FLOAT32, INT32, DType, dtype_of
from primscript.ir.core.errors import BoundsError, ProgramError, TypeMismatchError
from primscript.ir.core.expr import Address, BufferLoad, IntImm, PrimExpr, int_value
from primscript.ir.core.node import Node, data, ignored, node, reference, set_field
from primscript.ir.core.operators import Operand

# The scope of a mutable local, which is a buffer with no dimensions.
SCALAR = "local.scalar"
NO_OFFSET = IntImm(INT32, 0)


@node
class Buffer(Node):
    """An array. With no `strides` it is dense in row-major order."""

    is_symbol: ClassVar[bool] = True
    name: str = ignored()
    shape: tuple[PrimExpr, ...]
    dtype: DType = data(default=FLOAT32)
    storage_scope: str = data(default="global")
    strides: tuple[PrimExpr, ...] = ()
    elem_offset: PrimExpr = NO_OFFSET
    align: int = data(default=0)
    offset_factor: int = data(default=0)
    axis_separators: tuple[int, ...] = data(default=())

    def __post_init__(self) -> None:
        set_field(self, "dtype", dtype_of(self.dtype))
        if self.strides and len(self.strides) != len(self.shape):
            raise ProgramError(f"{len(self.shape)} dimensions need as many strides, not {len(self.strides)}")
        if any((int_value(extent) or 0) < 0 for extent in self.shape):
            raise ProgramError(f"a shape cannot be negative, but it is {self.shape}")

    def scope(self) -> str:
        return self.storage_scope

    @property
    def is_scalar(self) -> bool:
        return self.storage_scope == SCALAR and not self.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __or__(self, other: None) -> Any:
        """`T.Buffer(...) | None` annotates a parameter that may be left out."""
        return Optional[self] if other is None else NotImplemented  # noqa: UP045

    __ror__ = __or__

    @property
    def data(self) -> Address:
        return Address(self)

    @property
    def size(self) -> PrimExpr:
        """The number of elements, as an int64."""
        return ops.product(ops.cast(extent, "int64") for extent in self.shape)

    def element_strides(self) -> tuple[PrimExpr, ...]:
        """The stride of each dimension in elements, as int64."""
        if self.strides:
            return tuple(ops.cast(stride, "int64") for stride in self.strides)
        wide = [ops.cast(extent, "int64") for extent in self.shape]
        return tuple(ops.product(wide[axis + 1 :]) for axis in range(len(wide)))

    def offset_of(self, indices: Sequence[PrimExpr]) -> PrimExpr:
        """How many elements after `data` the one at `indices` is, as an int64."""
        steps = map(ops.mul, (ops.cast(index, "int64") for index in indices), self.element_strides())
        return sum(steps, ops.cast(self.elem_offset, "int64"))

    @property
    def span(self) -> PrimExpr:
        """How many elements of memory it covers, counting the gaps that strides leave."""
        if not self.strides:
            return self.size + ops.cast(self.elem_offset, "int64")
        return ops.maximum(self.offset_of([extent - 1 for extent in self.shape]) + 1, 0)

    def access_dtype(self, indices: Sequence[PrimExpr]) -> DType:
        """The type of the value at `indices`, of which the last may be a vector."""
        if len(indices) != len(self.shape):
            raise BoundsError(
                f"`{self.name}` has {self.ndim} dimensions, but is given {len(indices)} indices"
            )
        lanes = indices[-1].dtype.lanes if indices else 1
        return self.dtype if lanes == 1 else self.dtype.with_lanes(lanes * self.dtype.lanes)

    def __getitem__(self, key: Any) -> Any:
        """A load, or with slices a region."""
        parts = key if isinstance(key, tuple | list) else (key,)
        if not any(isinstance(part, slice) for part in parts):
            return BufferLoad(self, tuple(map(ops.index, parts)))
        self.access_dtype([IntImm(INT32, 0)] * len(parts))
        return BufferRegion(self, tuple(map(_range, parts, self.shape)))

    def __iter__(self) -> Iterator[PrimExpr]:
        # Without this, Python would iterate through `__getitem__` and never stop.
        raise TypeMismatchError(f"cannot iterate over the buffer `{self.name}`; loop over its indices")

    def vload(self, indices: Any, dtype: object = None, predicate: Any = None) -> BufferLoad:
        """Load at `indices`; a vector `dtype` takes that many neighbours."""
        *outer, last = map(ops.index, indices if isinstance(indices, tuple | list) else (indices,))
        lanes = dtype_of(dtype or self.dtype).lanes // self.dtype.lanes
        if lanes > 1 and last.dtype.lanes == 1:
            last = ops.ramp(last, 1, lanes)
        return BufferLoad(self, (*outer, last), None if predicate is None else ops.truth(predicate))

    def vstore(self, indices: Any, value: PrimExpr, predicate: Any = None) -> Node:
        """The statement that stores `value` where `vload` would find it."""
        from primscript.ir.core.stmt import BufferStore

        place = self.vload(indices, value.dtype, predicate)
        return BufferStore(self, value, place.indices, place.predicate)

    def access_ptr(self, access_mask: object = "rw", ptr_type: str = "handle", **where: Any) -> Address:
        """A pointer to the first element, or to the one `offset` elements later."""
        zeros = [ops.index(0)] * (len(self.shape) - 1)
        return Address(self, (*zeros, ops.index(where.get("offset", 0))) if self.shape else ())

    def whole(self) -> BufferRegion:
        return BufferRegion(self, tuple(_range(slice(None), extent) for extent in self.shape))


@node
class Range(Node):
    """The integers from `start` up to, but not including, `stop`."""

    start: PrimExpr
    stop: PrimExpr
    step: int = data(default=1)

    @staticmethod
    def from_min_extent(min_value: Any, extent: Any) -> Range:
        return Range(*ops.unify(ops.index(min_value), ops.index(min_value) + extent))

    @property
    def min(self) -> PrimExpr:
        return self.start

    @property
    def extent(self) -> PrimExpr:
        return ops.distance(self.start, self.stop)


def _range(part: Any, extent: PrimExpr) -> PrimExpr | Range:
    if not isinstance(part, slice):
        return ops.index(part)
    start = 0 if part.start is None else part.start
    stop = extent if part.stop is None else part.stop
    step = 1 if part.step is None else int_value(ops.index(part.step))
    if not step or step < 0:
        raise ProgramError("the step of a slice must be a positive constant")
    return Range(*ops.unify(ops.index(start), ops.index(stop)), step)


@node
class BufferRegion(Node, Operand):
    """A box within a buffer: an index or a range for each dimension."""

    buffer: Buffer = reference()
    region: tuple[PrimExpr | Range, ...]

    def ranges(self) -> list[Range]:
        return [part if isinstance(part, Range) else Range(part, part + 1) for part in self.region]

    def as_expr(self) -> BufferLoad:
        """The vector that a slice of the last dimension holds."""
        *outer, last = self.region
        points = [part for part in outer if isinstance(part, PrimExpr)]
        if len(points) != len(outer) or not isinstance(last, Range):
            raise ProgramError("a slice used as a value may only slice the last dimension")
        extent = int_value(last.extent)
        if extent is None or extent < 1:
            raise ProgramError(f"a slice used as a value needs a constant length, not `{last.extent}`")
        lanes = -(-extent // last.step)
        return BufferLoad(self.buffer, (*points, ops.ramp(last.start, last.step, lanes)))


def region_of(value: object) -> BufferRegion:
    """The region that `A`, `A[i]` or `A[i:j]` names."""
    if isinstance(value, BufferRegion):
        return BufferRegion(value.buffer, value.region)
    if isinstance(value, BufferLoad):
        return BufferRegion(value.buffer, value.indices)
    if isinstance(value, Buffer):
        return value.whole()
    raise TypeMismatchError(f"expected a part of a buffer, such as A[i, 0:8], but found `{value!r}`")


def make_buffer(
    shape: Any,
    dtype: object = "float32",
    name: str = "buffer",
    data: None = None,
    strides: Any = None,
    elem_offset: Any = None,
    scope: str = "global",
    data_alignment: int = 0,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Sequence[int] | None = None,
) -> Buffer:
    """A buffer from Python values, with the arguments of TVM's `tir.decl_buffer`."""
    if data is not None:
        raise ProgramError("a buffer over existing memory is declared in a kernel, with T.decl_buffer")
    offset = NO_OFFSET if elem_offset is None else ops.index(elem_offset)
    extents, kind, steps = ops.shape(shape), dtype_of(dtype or FLOAT32), ops.shape(strides or ())
    offset = NO_OFFSET if int_value(offset) == 0 else offset
    hints = max(int(data_alignment), 0), int(offset_factor), tuple(map(int, axis_separators or ()))
    return Buffer(name, extents, kind, scope or "global", steps, offset, *hints)
