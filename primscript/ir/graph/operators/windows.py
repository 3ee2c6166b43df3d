"""Convolutions and pools, in one to three dimensions."""

from __future__ import annotations

from primscript.ir.core.errors import ProgramError
from primscript.ir.graph.operators.define import DType, Ints, operator, same_dtype
from primscript.ir.graph.operators.reductions import accumulator_dtype, converted
from primscript.ir.te import ops as topi
from primscript.ir.te.ops import convolution
from primscript.ir.te.ops.shapes import with_rank
from primscript.ir.te.tensor import Tensor


def _in_layout(x: Tensor, layout: str, wanted: str | None) -> Tensor:
    if wanted is not None and sorted(wanted) != sorted(layout):
        raise ProgramError(f"the layout {wanted!r} is not an order of {layout}")
    return x if wanted in (None, layout) else topi.transpose(x, list(map(layout.index, wanted or "")))


def _convolution(space: str) -> None:
    """Declare the convolution over the dimensions `space`, such as "HW"."""

    @operator(f"nn.conv{len(space)}d")
    def conv(
        data: Tensor,
        weight: Tensor,
        strides: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        data_layout: str = f"NC{space}",
        kernel_layout: str = f"OI{space}",
        out_layout: str | None = None,
        out_dtype: DType = None,
    ) -> Tensor:
        """A convolution. `padding` is one width, one for each dimension, or those before and then after."""
        with_rank(data, len(space) + 2, "it")
        dtype = out_dtype or same_dtype(data, weight)[0].dtype
        geometry = strides, padding, dilation, groups, data_layout, kernel_layout
        result = converted(topi.nn.conv(data, weight, *geometry, accumulator_dtype(dtype)), dtype)
        return _in_layout(result, data_layout, out_layout)

    @operator(f"nn.conv{len(space)}d_transpose")
    def conv_transpose(
        data: Tensor,
        weight: Tensor,
        strides: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        data_layout: str = f"NC{space}",
        kernel_layout: str = f"IO{space}",
        out_layout: str | None = None,
        out_dtype: DType = None,
    ) -> Tensor:
        """The gradient of a convolution with respect to its data."""
        dtype = out_dtype or same_dtype(data, weight)[0].dtype
        kernel = _in_layout(weight, kernel_layout, f"IO{space}")
        geometry = strides, padding, output_padding, dilation, groups, data_layout
        result = convolution.conv_transpose(data, kernel, *geometry, accumulator_dtype(dtype))
        return _in_layout(converted(result, dtype), data_layout, out_layout)


def _pool(space: str, kind: str) -> None:
    @operator(f"nn.{kind}_pool{len(space)}d")
    def pool(
        data: Tensor,
        pool_size: Ints = 1,
        strides: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        layout: str = f"NC{space}",
        out_layout: str | None = None,
    ) -> Tensor:
        """One value for each window. `ceil_mode` keeps a last window that is partly outside."""
        with_rank(data, len(space) + 2, "it")
        geometry = pool_size, strides, dilation, padding, kind, ceil_mode, layout, count_include_pad
        return _in_layout(getattr(topi.nn, f"pool{len(space)}d")(data, *geometry), layout, out_layout)


def _adaptive_pool(space: str) -> None:
    @operator(f"nn.adaptive_avg_pool{len(space)}d")
    def pool(
        data: Tensor,
        output_size: Ints | None = None,
        layout: str = f"NC{space}",
        out_layout: str | None = None,
    ) -> Tensor:
        """The average of each window, with the windows chosen to give `output_size`."""
        with_rank(data, len(space) + 2, "it")
        result = data if output_size is None else topi.nn.adaptive_pool(data, output_size, "avg", layout)
        return _in_layout(result, layout, out_layout)


for _space in ("W", "HW", "DHW"):
    _convolution(_space)
    _pool(_space, "max")
    _pool(_space, "avg")
    _adaptive_pool(_space)
