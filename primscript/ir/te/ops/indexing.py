"""Operators that pick elements: by slices, or by a tensor of indices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.dtype import INT32
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.expr import PrimExpr, int_value
from primscript.ir.te.ops.shapes import (
    agreed,
    axes_of,
    axis_of,
    checking_extents,
    get_const_int,
    replaced,
    stage,
    tidy,
    with_rank,
)
from primscript.ir.te.ops.transform import reshape
from primscript.ir.te.tensor import Tensor


def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """That many equal parts along `axis`, or the parts between the given indices."""
    axis = axis_of(axis, ary.ndim)
    extent, cuts = ary.shape[axis], indices_or_sections
    if not isinstance(cuts, Iterable):
        count = int(cuts)
        if count < 1 or int_value(tidy(extent % count)):
            raise ProgramError(f"cannot split {extent} elements of `{ary.name}` into {count} equal parts")
        cuts = [tidy(ops.ceildiv(extent, count) * at) for at in range(1, count)]
    return [
        _slice("T_split_sections", ary, {axis: _selection(extent, start, stop, 1, True)})
        for start, stop in itertools.pairwise([None, *cuts, None])
    ]


def _selection(
    extent: PrimExpr, begin: Any, end: Any, step: int, inside: bool
) -> tuple[PrimExpr, PrimExpr, int]:
    """The start, count and step of `[begin:end:step]`. With `inside`, symbolic bounds are not clamped."""
    if step == 0:
        raise ProgramError("the step of a slice cannot be 0")
    low, high = (
        (ops.const(0, extent.dtype), extent) if step > 0 else (ops.const(-1, extent.dtype), extent - 1)
    )

    def place(bound: Any, default: PrimExpr) -> PrimExpr:
        value = default if bound is None else ops.index(bound)
        constant = int_value(value)
        if bound is None or (constant is None and inside):
            return value
        if constant is None:
            value = ops.select(value < 0, value + extent, value)
        elif not INT32.holds(abs(constant) + 1):  # how exporters spell "to the end"
            return high if constant > 0 else low
        else:
            value = extent + constant if constant < 0 else ops.const(constant, extent.dtype)
        return value if inside and int_value(extent) is None else ops.minimum(ops.maximum(value, low), high)

    start, stop = (place(begin, low), place(end, high)) if step > 0 else (place(begin, high), place(end, low))
    count = tidy(ops.ceildiv(stop - start if step > 0 else start - stop, abs(step)), (extent,))
    if not inside or int_value(count) is not None:
        count = tidy(ops.maximum(count, 0), (extent,))
    return tidy(start, (extent,)), count, step


def _slice(name: str, a: Tensor, chosen: dict[int, tuple[PrimExpr, PrimExpr, int]]) -> Tensor:
    def element(*at: PrimExpr) -> PrimExpr:
        return a(*(i * chosen[d][2] + chosen[d][0] if d in chosen else i for d, i in enumerate(at)))

    return stage(name, [chosen[d][1] if d in chosen else extent for d, extent in enumerate(a.shape)], element)


def strided_slice(
    a: Tensor,
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[Any] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> Tensor:
    """`a[begin:end:stride]` on `axes`, by default the first ones. In mode "size", `end` is a count."""
    if slice_mode not in ("end", "size"):
        raise ProgramError(f'slice_mode is "end" or "size", not {slice_mode!r}')
    steps = [get_const_int(step) for step in strides or ()] if slice_mode == "end" else []
    count = max(len(begin), len(end), len(steps))
    which = axes_of(range(count) if axes is None else axes, a.ndim)
    if count > len(which):
        raise TypeMismatchError(f"{count} bounds are given for the axes {which}")
    chosen = {}
    for axis, start, stop, step in itertools.zip_longest(which, begin, end, steps):
        if slice_mode == "size" and stop is not None:
            start = _selection(a.shape[axis], start, None, 1, assume_inbound)[0]
            stop = None if int_value(ops.index(stop)) == -1 else start + stop
        chosen[axis] = _selection(a.shape[axis], start, stop, 1 if step is None else step, assume_inbound)
    return _slice("T_strided_slice", a, chosen)


@checking_extents
def take(a: Tensor, indices: Any, axis: int | None = None, batch_dims: int = 0, mode: str = "fast") -> Tensor:
    """The slices at `indices`. One out of range is an error, unless `mode` is "clip", "wrap" or "nan"."""
    if mode not in ("fast", "clip", "wrap", "nan"):
        raise ProgramError(f'the mode of take is "fast", "clip", "wrap" or "nan", not {mode!r}')
    a = reshape(a, (-1,)) if axis is None else a
    along = axis_of(axis or 0, a.ndim)
    picks = indices.shape[batch_dims:] if isinstance(indices, Tensor) else ()
    if not 0 <= batch_dims <= along:
        raise ProgramError(f"batch_dims must be from 0 to the axis, {along}, but is {batch_dims}")
    for own, picked in zip(a.shape[:batch_dims], getattr(indices, "shape", ()), strict=False):
        agreed(own, picked, a, indices)
    extent, after = a.shape[along], along + len(picks)

    def element(*at: PrimExpr) -> PrimExpr:
        index = ops.index(
            indices(*at[:batch_dims], *at[along:after]) if isinstance(indices, Tensor) else indices
        )
        index = ops.cast(index, ops.promote(index.dtype, INT32))
        moved = {"clip": ops.minimum(ops.maximum(index, 0), extent - 1), "wrap": index % extent}
        value = a(*at[:along], moved.get(mode, index), *at[after:])
        if mode == "nan":
            inside = ops.all_of(index >= 0, index < extent)
            return ops.if_then_else(inside, value, ops.const(math.nan, a.dtype))
        return value

    return stage("T_take", replaced(a.shape, along, *picks), element)


def gather(data: Tensor, axis: int, indices: Tensor) -> Tensor:
    """For each element of `indices`, the element of `data` with that index along `axis`."""
    axis = axis_of(axis, data.ndim)
    shape = with_rank(indices, data.ndim, "gather")
    return stage("T_gather", shape, lambda *at: data(*replaced(at, axis, indices(*at))))
