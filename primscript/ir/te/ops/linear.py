"""Matrix products."""

import functools
import re
from typing import Any

from primscript.ir.core import E, ops
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.te import reducers
from primscript.ir.te.operations import compute
from primscript.ir.te.ops.shapes import agreed, broadcast_indices, broadcast_shape, stage, with_rank
from primscript.ir.te.tensor import Tensor, reduce_axis


def matrix_product(
    name: str, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, dtype: object, names: str = ""
) -> Tensor:
    """A product over the last two dimensions. `{}` in `name` says which are transposed."""
    if not (a.ndim and b.ndim):
        shapes = f"{a.shape} and {b.shape}"
        raise TypeMismatchError(f"a product needs vectors or matrices, but the shapes are {shapes}")
    order_a, order_b = -1 if transpose_a else 1, -1 if transpose_b else 1
    # A vector has no rows, or no columns.
    (*rows, inner_a), (inner_b, *columns) = a.shape[-2:][::order_a], b.shape[-2:][::order_b]
    k = reduce_axis((0, agreed(inner_a, inner_b, a, b)), "k")
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2], owners=(a, b))
    dtype = dtype or ops.promote(a.dtype, b.dtype)

    def element(*at: E.PrimExpr) -> Any:
        outer, inner = at[: len(batch)], at[len(batch) :]
        left = a(*broadcast_indices(a.shape[:-2], outer, batch), *(*inner[: len(rows)], k)[::order_a])
        right = b(*broadcast_indices(b.shape[:-2], outer, batch), *(k, *inner[len(rows) :])[::order_b])
        return reducers.sum(left.astype(dtype) * right.astype(dtype), axis=k)

    name = name.format("NT"[transpose_a] + "NT"[transpose_b])
    result: Tensor = compute((*batch, *rows, *columns), element, name, varargs_names=list(names))
    return result


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    """NumPy's `a @ b`, of vectors, matrices or broadcast stacks of them."""
    return matrix_product("T_matmul", a, b, transp_a, transp_b, None)


def biased_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: object = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """`matmul` in `out_dtype`, plus a bias for each column."""
    product = matrix_product("T_matmul_{}", tensor_a, tensor_b, transpose_a, transpose_b, out_dtype)
    if bias is None:
        return product
    shape = (*product.shape[:-1], agreed(product.shape[-1], *with_rank(bias, 1, "a bias"), product, bias))
    return stage("T_add", shape, lambda *at: product(*at) + bias(at[-1]).astype(product.dtype))


def dense(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: object = None) -> Tensor:
    """`data @ weight.T + bias`."""
    return biased_matmul(data, weight, bias, out_dtype, False, True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Any = None,
    out_dtype: object = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    """The products of two stacks of matrices. By default those of `tensor_b` are transposed."""
    operands = tensor_a, tensor_b
    for operand in operands:
        with_rank(operand, 3, "batch_matmul")
    result = matrix_product("T_batch_matmul_{}", *operands, transpose_a, transpose_b, out_dtype, "bij")
    if oshape is not None:
        broadcast_shape(result.shape, ops.shape(oshape))
    return result


def einsum(subscripts: str, *operand: Tensor) -> Tensor:
    """A sum of products, written as for NumPy's `einsum`."""
    inputs, wanted = _labels(subscripts, operand)
    extents: dict[str, E.PrimExpr] = {}
    for labels, tensor in zip(inputs, operand, strict=True):
        for label, extent in zip(labels, tensor.shape, strict=True):
            (extents[label],) = broadcast_shape((extents.get(label, extent),), (extent,), owners=operand)
    over = {label: reduce_axis((0, size), label) for label, size in extents.items() if label not in wanted}

    def element(*at: E.PrimExpr) -> Any:
        index = dict(zip(wanted, at, strict=True)) | {label: k.var for label, k in over.items()}
        factors: list[E.PrimExpr] = [
            x(*broadcast_indices(x.shape, [index[c] for c in labels], tuple(extents[c] for c in labels)))
            for labels, x in zip(inputs, operand, strict=True)
        ]
        term = functools.reduce(ops.mul, factors)
        return reducers.sum(term, axis=list(over.values())) if over else term

    return stage("T_einsum", [extents[label] for label in wanted], element)


def _labels(subscripts: str, operands: tuple[Tensor, ...]) -> tuple[list[list[str]], list[str]]:
    """The label of each dimension of each operand, and of the result. Those under `...` are numbered."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    parts = given.split(",")
    mismatch = ProgramError(f"{subscripts!r} does not describe the shapes {[x.shape for x in operands]}")
    pattern = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
    if len(parts) != len(operands) or not all(map(pattern.fullmatch, (*parts, result))):
        raise mismatch

    def expand(part: str, hidden: int) -> list[str]:
        before, dots, after = part.partition("...")
        return [*before, *(f"b{at}" for at in range(hidden, 0, -1) if dots), *after]

    counts = [x.ndim - len(part) + 3 if "..." in part else 0 for part, x in zip(parts, operands, strict=True)]
    inputs = list(map(expand, parts, counts))
    once = "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    wanted = expand(result if arrow else f"...{once}", max(counts))
    known = {label for labels in inputs for label in labels}
    ranks_fit = [len(labels) for labels in inputs] == [x.ndim for x in operands]
    if not ranks_fit or len(known & set(wanted)) < len(wanted):
        raise mismatch
    return inputs, wanted
