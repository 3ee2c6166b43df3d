"""Operators that make tensors, and that move their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from primscript.ir.core import E, ops
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.graph.operators.define import DType, Element, Number, Shape, Tensors, operator, same_dtype
from primscript.ir.te import ops as topi
from primscript.ir.te.ops.shapes import agreed, axes_of, axis_of, stage, tidy, volume
from primscript.ir.te.tensor import Tensor

# These keep the elements in their order, so the VM gives the same memory another shape.
VIEWS = ("reshape", "flatten", "expand_dims", "squeeze", "nn.batch_flatten")


@operator()
def full(shape: Shape, fill_value: Element, dtype: DType = None) -> Tensor:
    """One value everywhere."""
    if getattr(fill_value, "shape", ()):
        raise TypeMismatchError("the fill value must be a single number")
    return topi.full(shape, dtype or fill_value.dtype, fill_value)


@operator()
def full_like(x: Tensor, fill_value: Element, dtype: DType = None) -> Any:
    """One value everywhere, in the shape of `x`."""
    return full(x.shape, fill_value, dtype or x.dtype)


def _filled(name: str, value: int) -> None:
    @operator(name, doc=f"{name.title()}.")
    def filled(shape: Shape, dtype: DType = "float32") -> Tensor:
        return topi.full(shape, dtype, value)

    @operator(f"{name}_like", doc=f"{name.title()} in the shape of `x`.")
    def like(x: Tensor, dtype: DType = None) -> Tensor:
        return topi.full(x.shape, dtype or x.dtype, value)


_filled("zeros", 0)
_filled("ones", 1)


@operator()
def arange(start: Any, end: Any = None, step: Any = 1, dtype: DType = None) -> Tensor:
    """`start, start + step...` up to `end`, or with one argument from 0. Whole numbers give int64."""
    is_float = any(value is not None and ops.as_expr(value).dtype.is_float for value in (start, end, step))
    return topi.arange(start, end, step, dtype or ("float32" if is_float else "int64"))


@operator()
def eye(n: Any, m: Any = None, k: Any = 0, dtype: DType = "float32") -> Tensor:
    """Ones on the `k`th diagonal of an n by m matrix, and zeros elsewhere."""
    return topi.eye(n, m, k, dtype)


@operator()
def one_hot(indices: Tensor, on_value: Number, off_value: Number, depth: Any, axis: int = -1) -> Tensor:
    """A new axis of `depth` elements, which is `on_value` at each index and `off_value` elsewhere."""
    return topi.one_hot(indices, on_value, off_value, depth, axis, on_value.dtype)


@operator()
def tril(x: Tensor, k: Any = 0) -> Tensor:
    """The last two dimensions with zeros above the `k`th diagonal."""
    return topi.trilu(x, k, False)


@operator()
def triu(x: Tensor, k: Any = 0) -> Tensor:
    """The last two dimensions with zeros below the `k`th diagonal."""
    return topi.trilu(x, k, True)


@operator()
def reshape(x: Tensor, shape: Shape) -> Tensor:
    """The same elements in another shape. One extent may be -1, and a 0 keeps that of `x`."""
    is_empty = E.int_value(volume(x.shape)) == 0
    kept = [at for at, extent in enumerate(shape[: x.ndim]) if E.int_value(extent) == 0 and not is_empty]
    return topi.reshape(x, [x.shape[at] if at in kept else extent for at, extent in enumerate(shape)])


@operator()
def flatten(x: Tensor) -> Tensor:
    """All the elements in one dimension."""
    return topi.reshape(x, [volume(x.shape)])


@operator()
def permute_dims(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """The dimensions in the order `axes`, or reversed."""
    return topi.transpose(x, axes)


@operator()
def expand_dims(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    """With dimensions of one element at these places of the result."""
    for place in sorted(axes_of(axis, x.ndim + (len(axis) if isinstance(axis, Sequence) else 1))):
        x = topi.expand_dims(x, place)
    return x


@operator()
def squeeze(x: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    """Without the dimensions `axis`, or with None all that are known to have one element."""
    return topi.squeeze(x, axis)


@operator()
def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    """The tensor, repeated to fill `shape`."""
    return topi.broadcast_to(x, shape)


@operator()
def concat(tensors: Tensors, axis: int | None = 0) -> Tensor:
    """The tensors end to end along `axis`, or with None flattened."""
    parts = same_dtype(*tensors)
    return topi.concatenate(list(map(flatten, parts)) if axis is None else parts, axis or 0)


@operator()
def stack(tensors: Tensors, axis: int = 0) -> Tensor:
    """The tensors side by side along a new axis."""
    return topi.stack(same_dtype(*tensors), axis)


@operator()
def split(x: Tensor, indices_or_sections: int | Sequence[Any], axis: int = 0) -> list[Tensor]:
    """That many parts along `axis`, of which the last may be shorter, or the parts between the indices."""
    cuts = indices_or_sections
    if isinstance(cuts, int) and cuts > 1:
        extent = x.shape[axis_of(axis, x.ndim)]
        if E.int_value(tidy(extent % cuts)):
            cuts = [ops.minimum(ops.ceildiv(extent, cuts) * at, extent) for at in range(1, cuts)]
    return topi.split(x, cuts, axis)


@operator()
def strided_slice(
    x: Tensor,
    axes: Sequence[int],
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[int] | None = None,
    assume_inbound: bool = False,
) -> Tensor:
    """`x[begin:end:stride]` on each of `axes`. `assume_inbound` gives a simpler shape, with no clamping."""
    return topi.strided_slice(x, begin, end, strides, axes, "end", assume_inbound)


@operator()
def flip(data: Tensor, axis: int) -> Tensor:
    """Reversed along `axis`."""
    return topi.flip(data, axis)


@operator()
def take(x: Tensor, indices: Element, axis: int | None = None, mode: str = "fast") -> Tensor:
    """The slices at `indices`. One out of range is an error, or by `mode` "clip", "wrap" or "nan"."""
    return topi.take(x, indices, axis, 0, mode)


@operator()
def gather_elements(data: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """For each element of `indices`, the element of `data` with that index along `axis`."""
    return topi.gather(data, axis, indices)


@operator()
def gather_nd(data: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """The slices whose leading indices, after the `batch_dims`, lie along the last axis of `indices`."""
    depth = E.int_value(indices.shape[-1]) if indices.ndim > batch_dims >= 0 else None
    if depth is None or batch_dims + depth > data.ndim:
        raise TypeMismatchError("the last extent of `indices` must be a constant, at most the data's rank")
    for own, other in zip(data.shape[:batch_dims], indices.shape, strict=False):
        agreed(own, other, data, indices)
    count = indices.ndim - 1

    def element(*at: Any) -> Any:
        return data(*at[:batch_dims], *(indices(*at[:count], k) for k in range(depth)), *at[count:])

    return stage("gather_nd", (*indices.shape[:-1], *data.shape[batch_dims + depth :]), element)


@operator()
def tile(data: Tensor, repeats: int | Sequence[Any]) -> Tensor:
    """The whole tensor repeated along each axis, as by NumPy's `tile`."""
    return topi.tile(data, repeats)


@operator()
def repeat(data: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element repeated along `axis`, or with None along the flattened tensor."""
    return topi.repeat(data, repeats, axis)
