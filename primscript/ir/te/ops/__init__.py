"""Operators written as tensor expressions, under the names of TVM's `topi`."""

# ruff: noqa: F403, F405
from primscript.ir.te.ops import nn
from primscript.ir.te.ops.elementwise import *
from primscript.ir.te.ops.linear import einsum, matmul
from primscript.ir.te.ops.reduction import all, any, argmax, argmin, cumprod, cumsum, max, min, prod, sum
from primscript.ir.te.ops.transform import *

__all__ = [
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "broadcast_to",
    "cast",
    "clip",
    "concatenate",
    "cumprod",
    "cumsum",
    "einsum",
    "elemwise_sum",
    "expand_dims",
    "eye",
    "flip",
    "full",
    "full_like",
    "gather",
    "identity",
    "matmul",
    "max",
    "min",
    "nn",
    "one_hot",
    "prod",
    "reinterpret",
    "repeat",
    "reshape",
    "split",
    "squeeze",
    "stack",
    "strided_slice",
    "sum",
    "take",
    "tile",
    "transpose",
    "trilu",
    "where",
]
__all__ += [*BINARY, *UNARY]
