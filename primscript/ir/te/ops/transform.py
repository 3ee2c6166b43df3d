"""Operators that move elements: reshaping, joining and repeating."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from primscript.ir.arith import Analyzer
from primscript.ir.core import ops
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.expr import PrimExpr, Var, int_value
from primscript.ir.core.node import find
from primscript.ir.te.ops.shapes import (
    agreed,
    axes_of,
    axis_of,
    broadcast_indices,
    checking_extents,
    replaced,
    stage,
    tidy,
    volume,
)
from primscript.ir.te.tensor import Tensor, tensor_list


def ravel(indices: Sequence[Any], extents: Sequence[Any]) -> PrimExpr:
    """The row-major position of an element."""
    position: Any = indices[0] if indices else 0
    for index, extent in zip(indices[1:], extents[1:], strict=True):
        position = position * extent + index
    return ops.index(position)


def unravel(position: PrimExpr, extents: Sequence[PrimExpr]) -> list[PrimExpr]:
    """The indices of the element at a row-major position."""
    indices = [position // volume(extents[at + 1 :]) for at in range(len(extents))]
    return [index % extents[at] if at else index for at, index in enumerate(indices)]


@checking_extents
def reshape(a: Tensor, newshape: Any) -> Tensor:
    """The same elements in another shape, of which one extent may be -1."""
    shape = list(ops.shape(newshape))
    if unknown := [at for at, extent in enumerate(shape) if int_value(extent) == -1]:
        rest = volume(replaced(shape, unknown[0]))
        nonempty = Analyzer(find((rest, a.shape), Var)).assume(rest > 0)
        shape[unknown[0]] = nonempty.simplify(volume(a.shape) // rest)
    if len(unknown) > 1 or int_value(tidy(volume(shape) - volume(a.shape))):
        raise TypeMismatchError(f"cannot reshape `{a.name}` from {a.shape} to {ops.shape(newshape)}")
    agreed(volume(a.shape), volume(shape))

    def element(*at: Var) -> PrimExpr:
        known = Analyzer(find((*shape, *a.shape), Var))
        for index, extent in zip(at, shape, strict=True):
            known = known.enter_range(index, ops.const(0, index.dtype), extent)
        return a(*map(known.simplify, unravel(ravel(at, shape), a.shape)))

    return stage("T_reshape", shape, element)


def flatten(data: Tensor) -> Tensor:
    """A matrix, with all dimensions but the first as one."""
    return reshape(data, (*data.shape[:1], volume(data.shape[1:])))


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


@checking_extents
def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    """Without the dimensions `axis`, or with None all that have one element."""
    dropped = [d for d in axes_of(axis, a.ndim) if axis is not None or int_value(a.shape[d]) == 1]
    if any(int_value(a.shape[d]) not in (None, 1) for d in dropped):
        raise ProgramError(f"cannot squeeze axis {axis} of `{a.name}`, whose shape is {a.shape}")
    for d in dropped:
        agreed(a.shape[d], ops.index(1))
    kept = [d for d in range(a.ndim) if d not in dropped]
    shape = [a.shape[d] for d in kept]
    return stage(
        "T_squeeze", shape, lambda *at: a(*(at[kept.index(d)] if d in kept else 0 for d in range(a.ndim)))
    )


@checking_extents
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


@checking_extents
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
    return stage(
        "T_reverse_sequence", a.shape, lambda *at: a(*replaced(at, axis, a.shape[axis] - 1 - at[axis]))
    )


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
