"""Padding, and the geometry of sliding windows that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.expr import IntImm, PrimExpr, int_value
from primscript.ir.te.ops.shapes import each, stage, tidy, with_rank
from primscript.ir.te.tensor import Tensor


def _or_fill(tests: list[PrimExpr], value: PrimExpr, fill: Any) -> PrimExpr:
    return ops.if_then_else(ops.all_of(*tests), value, ops.cast(fill, value.dtype)) if tests else value


def pad(
    data: Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
) -> Tensor:
    """With a border of `pad_value`, whose widths are given for each dimension."""
    before, after = ops.shape(pad_before), ops.shape(pad_before if pad_after is None else pad_after)
    if not len(before) == len(after) == data.ndim:
        raise TypeMismatchError(
            f"`{data.name}` has {data.ndim} dimensions, but the padding is {before} and {after}"
        )

    def element(*at: PrimExpr) -> PrimExpr:
        inside = []
        for index, extent, low, high in zip(at, data.shape, before, after, strict=True):
            inside += [index >= low] if int_value(low) != 0 else []
            inside += [index < tidy(extent + low)] if int_value(high) != 0 else []
        return _or_fill(inside, data(*map(ops.sub, at, before)), pad_value)

    shape = [tidy(sum(parts)) for parts in zip(data.shape, before, after, strict=True)]
    return stage(name, shape, element, "i")


def dilate(
    data: Tensor, strides: Sequence[Any], dilation_value: Any = 0.0, name: str = "DilatedInput"
) -> Tensor:
    """With `stride - 1` copies of `dilation_value` between neighbours in each dimension."""
    steps = ops.shape(each(strides, data.ndim, "strides"))

    def element(*at: PrimExpr) -> PrimExpr:
        kept = [ops.eq(i % step, 0) for i, step in zip(at, steps, strict=True) if int_value(step) != 1]
        return _or_fill(kept, data(*map(ops.floordiv, at, steps)), dilation_value)

    shape = [tidy((n - 1) * step + 1) for n, step in zip(data.shape, steps, strict=True)]
    return stage(name, shape, element, "i")


def get_pad_tuple(padding: Any, kernel: Sequence[Any]) -> tuple[Any, ...]:
    """The padding before each dimension and then after each, from "SAME", "VALID" or 1, n or 2n widths."""
    if isinstance(padding, str):
        if padding not in ("SAME", "VALID"):
            raise ProgramError(f'padding is "SAME", "VALID" or numbers, not {padding!r}')
        totals = [extent - 1 if padding == "SAME" else 0 for extent in kernel]
        return (*((total + 1) // 2 for total in totals), *(total // 2 for total in totals))
    if isinstance(padding, list | tuple) and len(padding) == 2 * len(kernel):
        return tuple(padding)
    return tuple(each(padding, len(kernel), "padding")) * 2


@dataclass(frozen=True)
class Window:
    """How a window moves along one dimension."""

    axis: int
    extent: PrimExpr
    size: PrimExpr
    stride: Any
    dilation: Any
    before: Any = 0
    after: Any = 0

    @property
    def reach(self) -> PrimExpr:
        return tidy((self.size - 1) * self.dilation + 1)

    @property
    def count(self) -> PrimExpr:
        room = tidy(self.extent + self.before + self.after - self.reach)
        if (int_value(room) or 0) < 0:
            raise ProgramError(
                f"a window of {self.reach} does not fit in {room + self.reach} padded elements"
            )
        return tidy(room // self.stride + 1)

    def index(self, position: Any, offset: Any) -> PrimExpr:
        """Into the padded tensor."""
        return ops.add(ops.mul(position, self.stride), ops.mul(offset, self.dilation))


def spatial_axes(data: Tensor, layout: str) -> list[int]:
    """Where depth, height and width are in a layout such as "NHWC"."""
    with_rank(data, len(layout), f"the layout {layout}")
    if sorted(layout) != sorted("NC" + "DHW"[5 - len(layout) :]):
        raise ProgramError(f"the layout {layout!r} is not an order of NCW, NCHW or NCDHW")
    return [layout.index(letter) for letter in "DHW" if letter in layout]


def windows(data: Tensor, layout: str, sizes: Any, strides: Any, dilation: Any, padding: Any) -> list[Window]:
    axes = spatial_axes(data, layout)
    given = {"the window": sizes, "strides": strides, "dilation": dilation}
    columns = [ops.shape(each(values, len(axes), what)) for what, values in given.items()]
    if any(isinstance(value, IntImm) and value.value < 1 for column in columns for value in column):
        raise ProgramError(
            f"windows, strides and dilations are at least 1, not {sizes}, {strides} and {dilation}"
        )
    bare = [
        Window(axis, data.shape[axis], size, stride, spacing)
        for axis, size, stride, spacing in zip(axes, *columns, strict=True)
    ]
    widths = get_pad_tuple(padding, [window.reach for window in bare])
    return [replace(w, before=widths[at], after=widths[at + len(axes)]) for at, w in enumerate(bare)]


def padded(data: Tensor, moves: Sequence[Window], value: Any = 0, name: str = "pad_temp") -> Tensor:
    before, after = [0] * data.ndim, [0] * data.ndim
    for window in moves:
        before[window.axis], after[window.axis] = window.before, window.after
    return pad(data, before, after, value, name)
