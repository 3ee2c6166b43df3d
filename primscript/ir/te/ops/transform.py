"""Operators that make tensors, and that move or pick their elements."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from primscript.ir.arith import Analyzer
from primscript.ir.core import find, ops
from primscript.ir.core.dtype import INT32, INT64
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.expr import FloatImm, IntImm, PrimExpr, Var, int_value
from primscript.ir.te.ops import shapes
from primscript.ir.te.ops.shapes import agreed, axes_of, axis_of, broadcast_indices, replaced, stage, tidy
from primscript.ir.te.tensor import Tensor, tensor_list

Selection = tuple[PrimExpr, PrimExpr, int]  # a start, a count and a step


def ravel(indices: Sequence[Any], extents: Sequence[Any]) -> PrimExpr:
    """The row-major position of an element."""
    position: Any = indices[0] if indices else 0
    for index, extent in zip(indices[1:], extents[1:], strict=True):
        position = position * extent + index
    return ops.index(position)


def unravel(position: PrimExpr, extents: Sequence[PrimExpr]) -> list[PrimExpr]:
    """The indices of the element at a row-major position."""
    indices = [position // shapes.volume(extents[at + 1 :]) for at in range(len(extents))]
    return [index % extents[at] if at else index for at, index in enumerate(indices)]


@shapes.checking_extents
def reshape(a: Tensor, newshape: Any) -> Tensor:
    """The same elements in another shape, of which one extent may be -1."""
    shape = list(ops.shape(newshape))
    if unknown := [at for at, extent in enumerate(shape) if int_value(extent) == -1]:
        rest = shapes.volume(replaced(shape, unknown[0]))
        nonempty = Analyzer(find((rest, a.shape), Var)).assume(rest > 0)
        shape[unknown[0]] = nonempty.simplify(shapes.volume(a.shape) // rest)
    if len(unknown) > 1 or int_value(tidy(shapes.volume(shape) - shapes.volume(a.shape))):
        raise TypeMismatchError(f"cannot reshape `{a.name}` from {a.shape} to {ops.shape(newshape)}")
    agreed(shapes.volume(a.shape), shapes.volume(shape))

    def element(*at: Var) -> PrimExpr:
        known = Analyzer(find((*shape, *a.shape), Var))
        for index, extent in zip(at, shape, strict=True):
            known = known.enter_range(index, ops.const(0, index.dtype), extent)
        return a(*map(known.simplify, unravel(ravel(at, shape), a.shape)))

    return stage("T_reshape", shape, element)


def flatten(data: Tensor) -> Tensor:
    """A matrix, with all dimensions but the first as one."""
    return reshape(data, (*data.shape[:1], shapes.volume(data.shape[1:])))


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """The dimensions in the order `axes`, or reversed."""
    order = axes_of(axes, a.ndim)[:: -1 if axes is None else 1]
    if len(order) != a.ndim:
        raise ProgramError(f"{axes} is not an order of {a.ndim} dimensions")
    shape = [a.shape[axis] for axis in order]
    return stage("T_transpose", shape, lambda *at: a(*(at[order.index(axis)] for axis in range(a.ndim))))


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    """With new dimensions of one element at `axis`."""
    axis = axis_of(axis, a.ndim + 1)
    shape = (*a.shape[:axis], *[1] * num_newaxis, *a.shape[axis:])
    return stage("T_expand_dims", shape, lambda *at: a(*at[:axis], *at[axis + num_newaxis :]))


@shapes.checking_extents
def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    """Without the dimensions `axis`, or with None all that have one element."""
    dropped = [d for d in axes_of(axis, a.ndim) if axis is not None or int_value(a.shape[d]) == 1]
    if any(int_value(a.shape[d]) not in (None, 1) for d in dropped):
        raise ProgramError(f"cannot squeeze axis {axis} of `{a.name}`, whose shape is {a.shape}")
    for d in dropped:
        agreed(a.shape[d], ops.index(1))
    kept = {d: place for place, d in enumerate(d for d in range(a.ndim) if d not in dropped)}
    shape = [a.shape[d] for d in kept]
    return stage("T_squeeze", shape, lambda *at: a(*(at[kept[d]] if d in kept else 0 for d in range(a.ndim))))


@shapes.checking_extents
def broadcast_to(data: Tensor, shape: Any) -> Tensor:
    """The tensor, repeated to fill `shape`."""
    target = ops.shape(shape)
    if data.ndim > len(target):
        raise TypeMismatchError(f"cannot broadcast `{data.name}` from {data.shape} to {target}")
    for own, wanted in zip(reversed(data.shape), reversed(target), strict=False):
        if int_value(own) != 1:
            agreed(own, wanted, data, target)
    return stage("T_broadcast_to", target, lambda *at: data(*broadcast_indices(data.shape, at, target)))


def _common_shape(parts: list[Tensor], free: int | None = None) -> list[PrimExpr]:
    if not parts or any(part.ndim != parts[0].ndim for part in parts):
        raise TypeMismatchError(f"expected tensors of one rank, but found {[part.shape for part in parts]}")
    return [
        functools.reduce(ops.add if d == free else lambda a, b: agreed(a, b, *parts), extents)
        for d, extents in enumerate(zip(*(part.shape for part in parts), strict=True))
    ]


def _choose(index: PrimExpr, starts: Sequence[Any], values: Sequence[PrimExpr]) -> PrimExpr:
    """The last value whose start the index has reached, by bisection."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    low, high = _choose(index, starts[:half], values[:half]), _choose(index, starts[half:], values[half:])
    return ops.if_then_else(index < starts[half], low, high)


@shapes.checking_extents
def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The tensors, end to end along `axis`."""
    parts = tensor_list(a_tuple, "the parts to concatenate")
    axis = axis_of(axis, parts[0].ndim if parts else 1)
    shape = _common_shape(parts, axis)
    lengths = [part.shape[axis] for part in parts[:-1]]
    starts = list(map(tidy, itertools.accumulate(lengths, ops.add, initial=ops.index(0))))

    def element(*at: PrimExpr) -> PrimExpr:
        values = [x(*replaced(at, axis, at[axis] - start)) for x, start in zip(parts, starts, strict=True)]
        return _choose(at[axis], starts, values)

    return stage("T_concat", map(tidy, shape), element)


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The tensors, side by side along a new axis."""
    parts = tensor_list(tensors, "the parts to stack")
    shape = _common_shape(parts)
    axis = axis_of(axis, len(shape) + 1)

    def element(*at: PrimExpr) -> PrimExpr:
        return _choose(at[axis], range(len(parts)), [part(*replaced(at, axis)) for part in parts])

    return stage("T_stack", (*shape[:axis], len(parts), *shape[axis:]), element)


def flip(a: Tensor, axis: int = 0) -> Tensor:
    """Reversed along `axis`."""
    axis = axis_of(axis, a.ndim)
    last = a.shape[axis] - 1
    return stage("T_reverse_sequence", a.shape, lambda *at: a(*replaced(at, axis, last - at[axis])))


def tile(a: Tensor, reps: Any) -> Tensor:
    """The whole tensor repeated along each axis, as by NumPy's `tile`."""
    counts = ops.shape(reps)
    extra = max(len(counts) - a.ndim, 0)
    factors = [ops.index(1)] * (a.ndim - len(counts)) + list(counts)
    shape = list(map(tidy, map(ops.mul, [1] * extra + list(a.shape), factors)))

    def element(*at: PrimExpr) -> PrimExpr:
        triples = zip(at[extra:], a.shape, factors[extra:], strict=True)
        return a(*(index if int_value(factor) == 1 else index % extent for index, extent, factor in triples))

    return stage("T_tile", shape, element)


def repeat(a: Tensor, repeats: Any, axis: int | None) -> Tensor:
    """Each element repeated along `axis`, or with None along the flattened tensor."""
    a = reshape(a, (-1,)) if axis is None else a
    along = axis_of(axis or 0, a.ndim)
    shape = replaced(a.shape, along, tidy(a.shape[along] * repeats))
    return stage("T_repeat", shape, lambda *at: a(*replaced(at, along, at[along] // repeats)))


def trilu(data: Tensor, k: Any, upper: bool) -> Tensor:
    """The upper or lower triangle of the last two dimensions, from the `k`th diagonal. The rest is 0."""
    axis_of(-2, data.ndim)
    offset = k() if isinstance(k, Tensor) else k
    compare, zero = ops.ge if upper else ops.le, ops.const(0, data.dtype)

    def element(*at: PrimExpr) -> PrimExpr:
        return ops.select(compare(at[-1], at[-2] + offset), data(*at), zero)

    return stage("trilu", data.shape, element, "i")


# Making a tensor from numbers


def _scalar(value: Any, dtype: object) -> PrimExpr:
    return ops.cast(value() if isinstance(value, Tensor) else value, dtype)


def full(shape: Any, dtype: object, fill_value: Any) -> Tensor:
    """One value everywhere."""
    return stage("T_full", ops.shape(shape), lambda *at: _scalar(fill_value, dtype))


def full_like(x: Tensor, fill_value: Any) -> Tensor:
    """One value everywhere, with the shape and dtype of `x`."""
    return stage("T_full_like", x.shape, lambda *at: _scalar(fill_value, x.dtype))


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: object = "float32") -> Tensor:
    """`start, start + step...` up to `stop`, or with one argument from 0. Integer bounds may be symbolic."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (v.value if isinstance(v, IntImm | FloatImm) else v for v in bounds)
    if not isinstance(step, PrimExpr) and step == 0:
        raise ProgramError("the step of arange cannot be 0")
    if any(isinstance(value, PrimExpr) for value in (start, stop, step)):
        count = tidy(ops.maximum(ops.ceildiv(ops.index(stop) - ops.index(start), ops.index(step)), 0))
    else:
        count = ops.index(max(math.ceil((stop - start) / step), 0))
    whole = not any(ops.as_expr(value).dtype.is_float for value in (start, step))
    working = INT64 if whole else dtype
    return stage("T_arange", [count], lambda ax0: ops.cast(ops.cast(ax0, working) * step + start, dtype))


def eye(n: Any, m: Any = None, k: Any = 0, dtype: object = "float32") -> Tensor:
    """Ones on the `k`th diagonal, and zeros elsewhere."""
    return stage("eye", (n, n if m is None else m), lambda i, j: ops.cast(ops.eq(i + k, j), dtype))


def one_hot(indices: Tensor, on_value: Any, off_value: Any, depth: Any, axis: int, dtype: object) -> Tensor:
    """A new axis of `depth` elements, which is `on_value` at each index and `off_value` elsewhere."""
    axis = axis_of(axis, indices.ndim + 1)
    on, off = _scalar(on_value, dtype), _scalar(off_value, dtype)

    def element(*at: PrimExpr) -> PrimExpr:
        return ops.select(ops.eq(indices(*replaced(at, axis)), at[axis]), on, off)

    return stage("T_one_hot", (*indices.shape[:axis], depth, *indices.shape[axis:]), element)


# Picking elements: by slices, or by a tensor of indices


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


def _selection(extent: PrimExpr, begin: Any, end: Any, step: int, inside: bool) -> Selection:
    """The start, count and step of `[begin:end:step]`. With `inside`, symbolic bounds are not clamped."""
    if step == 0:
        raise ProgramError("the step of a slice cannot be 0")
    low = ops.const(0 if step > 0 else -1, extent.dtype)
    high = extent if step > 0 else extent - 1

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


def _slice(name: str, a: Tensor, chosen: dict[int, Selection]) -> Tensor:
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
    steps = [shapes.get_const_int(step) for step in strides or ()] if slice_mode == "end" else []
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


@shapes.checking_extents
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
        given = indices(*at[:batch_dims], *at[along:after]) if isinstance(indices, Tensor) else indices
        index = ops.index(given)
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
    shape = shapes.with_rank(indices, data.ndim, "gather")
    return stage("T_gather", shape, lambda *at: data(*replaced(at, axis, indices(*at))))
