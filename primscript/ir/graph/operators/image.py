"""Resizing images: `R.image`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from primscript.ir.core import E, ops
from primscript.ir.core.dtype import FLOAT32
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.intrinsics import call
from primscript.ir.graph.operators.define import DType, Shape, operator
from primscript.ir.te.ops.shapes import each, replaced, stage, with_rank
from primscript.ir.te.ops.windows import spatial_axes
from primscript.ir.te.tensor import Tensor

Taps = list[tuple[E.PrimExpr, Any]]  # the indices that one result reads, and their weights

# Where index `at` of `new` elements lies among `old` ones.
_POSITIONS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "half_pixel": lambda at, old, new: (at + 0.5) * (old / new) - 0.5,
    "pytorch_half_pixel": lambda at, old, new: ops.select(new > 1, (at + 0.5) * (old / new) - 0.5, 0),
    "align_corners": lambda at, old, new: at * ((old - 1) / ops.maximum(new - 1, 1)),
    "asymmetric": lambda at, old, new: at * (old / new),
}
_SLACK = 1e-5  # so that a whole position stays whole after a float division
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round": lambda x: call("round", x),
    "round_prefer_floor": lambda x: call("ceil", x - 0.5),
    "round_prefer_ceil": lambda x: call("floor", x + 0.5),
    "floor": lambda x: call("floor", x + _SLACK),
    "ceil": lambda x: call("ceil", x - _SLACK),
}


def _chosen(table: Mapping[str, Any], name: str, what: str) -> Any:
    if name not in table:
        raise ProgramError(f"{what} is one of {', '.join(table)}, not {name!r}")
    return table[name]


def _linear(position: E.PrimExpr) -> Taps:
    low = call("floor", position)
    return [(low, 1 - (position - low)), (low + 1, position - low)]


def _cubic(position: E.PrimExpr, alpha: float) -> Taps:
    def weight(gap: E.PrimExpr, is_near: bool) -> Any:
        if is_near:
            return ((alpha + 2) * gap - (alpha + 3)) * gap * gap + 1
        return (((gap - 5) * gap + 8) * gap - 4) * alpha

    low = call("floor", position)
    return [(low + step, weight(abs(low + step - position), step in (0, 1))) for step in (-1, 0, 1, 2)]


@operator(prefix="image.")
def resize2d(
    data: Tensor,
    size: Shape,
    roi: Sequence[float] | None = None,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: DType = None,
) -> Tensor:
    """With the height and width `size`, by "nearest_neighbor", "linear" or "cubic" interpolation."""
    if cubic_exclude or any(roi or ()):
        raise ProgramError("`cubic_exclude` and `roi` are not supported")
    with_rank(data, 4, "it")
    sizes = dict(zip(spatial_axes(data, layout), each(size, 2, "size"), strict=True))
    position = _chosen(_POSITIONS, coordinate_transformation_mode, "coordinate_transformation_mode")
    usual = "round" if coordinate_transformation_mode == "align_corners" else "floor"
    rounded = _chosen(_ROUNDINGS, rounding_method or usual, "rounding_method")
    methods = {
        "nearest_neighbor": lambda x: [(rounded(x), 1)],
        "linear": _linear,
        "cubic": lambda x: _cubic(x, cubic_alpha),
    }
    taps_at, real = _chosen(methods, method, "method"), ops.promote(data.dtype, FLOAT32)

    def value(at: list[Any], axes: list[int]) -> Any:
        """The data at `at`, interpolated along `axes`."""
        if not axes:
            return data(*at)
        axis, old = axes[0], data.shape[axes[0]]
        taps = taps_at(position(*(ops.cast(x, real) for x in (at[axis], old, sizes[axis]))))
        indices = [ops.minimum(ops.maximum(ops.cast(index, old.dtype), 0), old - 1) for index, _ in taps]
        values = [value(replaced(at, axis, index), axes[1:]) for index in indices]
        weighted = (part * weight for part, (_, weight) in zip(values, taps, strict=True))
        return values[0] if len(taps) == 1 else functools.reduce(ops.add, weighted)

    shape = [sizes.get(axis, extent) for axis, extent in enumerate(data.shape)]
    return stage("resize", shape, lambda *at: value(list(at), list(sizes)).astype(out_dtype or data.dtype))
