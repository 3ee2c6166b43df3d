"""Matrix products, reductions and running totals. Sums of 16-bit floats are kept in float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.graph.operators.define import DType, Tensors, floats, operator, same_dtype
from primscript.ir.te import ops as topi
from primscript.ir.te.ops.elementwise import map_elements
from primscript.ir.te.ops.linear import matrix_product
from primscript.ir.te.ops.shapes import axes_of, volume
from primscript.ir.te.tensor import Tensor

Axes = int | Sequence[int] | None


def converted(x: Tensor, dtype: str) -> Tensor:
    result: Tensor = x if x.dtype == dtype else topi.cast(x, dtype)
    return result


def accumulator_dtype(dtype: str) -> str:
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def _product(a: Tensor, b: Tensor, out_dtype: DType, transposed: bool = False) -> Tensor:
    if not a.ndim or not b.ndim:
        raise TypeMismatchError("a tensor with no dimensions is multiplied with R.multiply")
    dtype = out_dtype or same_dtype(a, b)[0].dtype
    return converted(matrix_product("matmul", a, b, False, transposed, accumulator_dtype(dtype)), dtype)


@operator()
def matmul(x1: Tensor, x2: Tensor, out_dtype: DType = None) -> Tensor:
    """The matrix product, with NumPy's rules for vectors and for stacks of matrices."""
    return _product(x1, x2, out_dtype)


@operator()
def linear(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: DType = None) -> Any:
    """`data @ weight.T + bias`."""
    product = _product(data, weight, out_dtype, transposed=True)
    return product if bias is None else topi.add(*same_dtype(product, bias))


@operator()
def outer(x1: Tensor, x2: Tensor) -> Tensor:
    """The product of each element of one vector with each of another."""
    return topi.einsum("i,j->ij", *same_dtype(x1, x2))


@operator()
def einsum(operands: Tensors, subscripts: str) -> Tensor:
    """A sum of products, written as for NumPy's `einsum`."""
    return topi.einsum(subscripts, *same_dtype(*operands))


def _wide(x: Tensor) -> Tensor:
    return converted(x, accumulator_dtype(x.dtype))


@operator()
def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`: one axis, several, or with None all."""
    total = topi.sum(_wide(x), axis, keepdims)
    return converted(total, x.dtype) if x.dtype.is_float else total


def _reduction(function: Callable[..., Tensor], result: str) -> None:
    @operator(function.__name__, doc=f"The {result} over `axis`.")
    def formula(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return function(x, axis, keepdims)


_reduction(topi.prod, "product")
_reduction(topi.max, "greatest element")
_reduction(topi.min, "least element")


@operator()
def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Any:
    """The average over `axis`. That of integers rounds towards zero."""
    count = volume(x.shape[at] for at in axes_of(axis, x.ndim))
    total = topi.sum(_wide(x) if x.dtype.is_float else converted(x, "int64"), axis, keepdims)
    return map_elements("mean", lambda value: ops.truncdiv(value, count).astype(x.dtype), total)


def _variance(x: Tensor, axis: Axes, keepdims: bool) -> Any:
    wide = _wide(floats(x))
    squares = map_elements("square", lambda a, b: (a - b) ** 2, wide, mean(wide, axis, True))
    return mean(squares, axis, keepdims)


@operator()
def variance(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean squared distance from the mean, over `axis`."""
    return converted(_variance(x, axis, keepdims), x.dtype)


@operator()
def std(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The square root of the variance over `axis`."""
    return converted(topi.sqrt(_variance(x, axis, keepdims)), x.dtype)


@operator()
def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int64 index of the first greatest element along `axis`, or with None among all."""
    return converted(topi.argmax(x, axis, keepdims), "int64")


@operator()
def argmin(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int64 index of the first least element along `axis`, or with None among all."""
    return converted(topi.argmin(x, axis, keepdims), "int64")


@operator()
def cumsum(data: Tensor, axis: int | None = None, dtype: DType = None, exclusive: bool = False) -> Tensor:
    """Running sums along `axis`, or with None of all elements. `exclusive` leaves each one's own out."""
    return topi.cumsum(data, axis, dtype, exclusive)


@operator()
def cumprod(data: Tensor, axis: int | None = None, dtype: DType = None, exclusive: bool = False) -> Tensor:
    """Running products, in the manner of `cumsum`."""
    return topi.cumprod(data, axis, dtype, exclusive)
