"""The maximum or the average of each window."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.expr import PrimExpr, int_value
from primscript.ir.te import reducers
from primscript.ir.te.ops.normalization import widen
from primscript.ir.te.ops.shapes import each, stage, tidy, volume
from primscript.ir.te.ops.windows import Window, padded, spatial_axes, windows
from primscript.ir.te.tensor import Tensor, reduce_axis


def _pool(
    name: str,
    pool_type: str,
    data: Tensor,
    shape: list[Any],
    window: Callable[..., Any],
    count: Callable[..., Any],
) -> Tensor:
    """`window(*at)` gives an element of a window and the axes to reduce it over; `count(*at)` its size."""
    if pool_type not in ("max", "avg"):
        raise ProgramError(f'pool_type is "max" or "avg", not {pool_type!r}')
    if pool_type == "max":
        return stage(f"{name}_max", shape, lambda *at: reducers.max(*window(*at)))

    def total(*at: PrimExpr) -> Any:
        value, over = window(*at)
        return reducers.sum(widen(value), over)

    sums = stage(f"{name}_sum", shape, total)
    return stage(f"{name}_avg", shape, lambda *at: ops.truncdiv(sums(*at), count(*at)).astype(data.dtype))


def _neutral(data: Tensor, pool_type: str) -> Any:
    """What a window reads outside the data."""
    return ops.extreme(-1, data.dtype) if pool_type == "max" else 0


def _rounded_up(window: Window) -> Window:
    """With room for a last, partial window, if that starts before the data ends."""
    count = ops.ceildiv(window.extent + window.before + window.after - window.reach, window.stride) + 1
    count = ops.minimum(count, ops.ceildiv(window.extent + window.before, window.stride))
    end = window.index(count - 1, 0) + window.reach
    return replace(window, after=tidy(end - window.extent - window.before))


def _taps(window: Window, position: PrimExpr, with_padding: bool) -> PrimExpr:
    """How many elements the window at `position` covers."""
    start = window.index(position, 0)
    end = window.before + window.extent + (window.after if with_padding else 0)
    skipped = 0 if with_padding else ops.ceildiv(ops.maximum(window.before - start, 0), window.dilation)
    return ops.minimum(ops.ceildiv(end - start, window.dilation), window.size) - skipped


def _sliding(default_layout: str) -> Callable[..., Tensor]:
    def pool(
        data: Tensor,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = default_layout,
        count_include_pad: bool = True,
    ) -> Tensor:
        """The "max" or "avg" of each window. `ceil_mode` keeps a last window that is partly outside."""
        given = windows(data, layout, kernel, stride, dilation, padding)
        moves = {move.axis: _rounded_up(move) if ceil_mode else move for move in given}
        border = any(int_value(ops.index(w)) != 0 for m in moves.values() for w in (m.before, m.after))
        source = padded(data, list(moves.values()), _neutral(data, pool_type)) if border else data
        over = {axis: reduce_axis((0, move.size), f"rv{at}") for at, (axis, move) in enumerate(moves.items())}

        def window(*at: PrimExpr) -> Any:
            indices = (moves[d].index(i, over[d]) if d in moves else i for d, i in enumerate(at))
            return source(*indices), list(over.values())

        def count(*at: PrimExpr) -> PrimExpr:
            if not border or (count_include_pad and not ceil_mode):
                return volume(move.size for move in given)
            taps = (_taps(move, at[move.axis], count_include_pad) for move in given)
            return ops.maximum(functools.reduce(ops.mul, taps), 1)

        shape = [moves[d].count if d in moves else extent for d, extent in enumerate(data.shape)]
        return _pool("pool", pool_type, data, shape, window, count)

    pool.__name__ = pool.__qualname__ = f"pool{len(default_layout) - 2}d"
    return pool


pool1d, pool2d, pool3d = map(_sliding, ("NCW", "NCHW", "NCDHW"))


def adaptive_pool(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCHW") -> Tensor:
    """Pooling whose windows are chosen to give `output_size`, as in PyTorch."""
    axes = spatial_axes(data, layout)
    sizes = dict(zip(axes, ops.shape(each(output_size, len(axes), "output_size")), strict=True))
    even = {d for d in axes if int_value(tidy(data.shape[d] % sizes[d])) == 0}

    def bounds(d: int, position: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
        """The start and the length of a window."""
        extent, size = data.shape[d], sizes[d]
        if d in even:
            return position * tidy(extent // size), tidy(extent // size)
        start = position * extent // size
        return start, ops.ceildiv((position + 1) * extent, size) - start

    def window(*at: PrimExpr) -> Any:
        longest = {d: tidy(ops.ceildiv(data.shape[d], sizes[d]) + int(d not in even)) for d in axes}
        over = {d: reduce_axis((0, longest[d]), f"rv{number}") for number, d in enumerate(axes)}
        value: PrimExpr = data(*(bounds(d, i)[0] + over[d] if d in over else i for d, i in enumerate(at)))
        if inside := [over[d] < bounds(d, at[d])[1] for d in axes if d not in even]:
            value = ops.if_then_else(ops.all_of(*inside), value, _neutral(data, pool_type))
        return value, list(over.values())

    shape = [sizes.get(d, extent) for d, extent in enumerate(data.shape)]
    return _pool(
        "adaptive_pool", pool_type, data, shape, window, lambda *at: volume(bounds(d, at[d])[1] for d in axes)
    )


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    """One window over the whole of each image."""
    return adaptive_pool(data, 1, pool_type, layout)
