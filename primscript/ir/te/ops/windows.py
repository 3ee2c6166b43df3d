"""Padding, the geometry of sliding windows that convolution and pooling share, and pooling."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.expr import IntImm, PrimExpr, int_value
from primscript.ir.te import reducers
from primscript.ir.te.ops.normalization import widen
from primscript.ir.te.ops.shapes import each, stage, tidy, volume, with_rank
from primscript.ir.te.tensor import Tensor, reduce_axis

Formula = Callable[..., Any]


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
        given = f"the padding is {before} and {after}"
        raise TypeMismatchError(f"`{data.name}` has {data.ndim} dimensions, but {given}")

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
            length = room + self.reach
            raise ProgramError(f"a window of {self.reach} does not fit in {length} padded elements")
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
        found = f"{sizes}, {strides} and {dilation}"
        raise ProgramError(f"windows, strides and dilations are at least 1, not {found}")
    bare = [Window(axis, data.shape[axis], *geometry) for axis, *geometry in zip(axes, *columns, strict=True)]
    widths = get_pad_tuple(padding, [window.reach for window in bare])
    return [replace(w, before=widths[at], after=widths[at + len(axes)]) for at, w in enumerate(bare)]


def padded(data: Tensor, moves: Sequence[Window], value: Any = 0, name: str = "pad_temp") -> Tensor:
    before, after = [0] * data.ndim, [0] * data.ndim
    for window in moves:
        before[window.axis], after[window.axis] = window.before, window.after
    return pad(data, before, after, value, name)


# Pooling: the maximum or the average of each window


def _pool(name: str, pool_type: str, data: Tensor, shape: Any, window: Formula, count: Formula) -> Tensor:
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
