"""Convolutions in one to three dimensions."""

from collections.abc import Callable
from typing import Any

from primscript.ir.core import E, ops
from primscript.ir.core.errors import ProgramError
from primscript.ir.te import reducers
from primscript.ir.te.operations import compute
from primscript.ir.te.ops.shapes import agreed, checking_extents, divides, each, stage, tidy, with_rank
from primscript.ir.te.ops.windows import dilate, get_pad_tuple, padded, spatial_axes, windows
from primscript.ir.te.tensor import Tensor, reduce_axis

_LOOPS = {"N": "nn", "C": "ff", "D": "zz", "H": "yy", "W": "xx"}
_REDUCE_LOOPS = {"C": "rc", "D": "rz", "H": "ry", "W": "rx"}


@checking_extents
def conv(
    inp: Tensor,
    filt: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_layout: str,
    kernel_layout: str = "",
    out_dtype: object = None,
) -> Tensor:
    """A convolution with any layout. By default "NCHW" takes an "OIHW" kernel, and "NHWC" an "HWIO" one."""
    space = "".join(data_layout[axis] for axis in spatial_axes(inp, data_layout))
    kernel_layout = kernel_layout or (f"{space}IO" if data_layout.endswith("C") else f"OI{space}")
    if sorted(kernel_layout) != sorted(f"OI{space}"):
        raise ProgramError(f"the kernel's layout {kernel_layout!r} is not an order of OI{space}")
    given = dict(zip(data_layout, inp.shape, strict=True))
    kernel = dict(zip(kernel_layout, with_rank(filt, len(kernel_layout), kernel_layout), strict=True))
    if groups < 1 or not divides(groups, kernel["O"]):
        raise ProgramError(f"{kernel['O']} output channels do not make {groups} equal groups")
    channels = tidy(ops.ceildiv(agreed(given["C"], kernel["I"] * groups, inp, filt), groups))
    moves = windows(inp, data_layout, [kernel[c] for c in space], stride, dilation, padding)
    sliding, source = dict(zip(space, moves, strict=True)), padded(inp, moves)
    sizes = kernel | {"C": channels}
    over = {c: reduce_axis((0, sizes[c]), _REDUCE_LOOPS[c]) for c in data_layout if c != "N"}
    dtype = out_dtype or inp.dtype

    def element(*indices: E.PrimExpr) -> Any:
        at = dict(zip(data_layout, indices, strict=True))
        first = at["C"] // tidy(kernel["O"] // groups) * channels if groups > 1 else 0
        data_at = {c: window.index(at[c], over[c]) for c, window in sliding.items()}
        data_at |= {"N": at["N"], "C": first + over["C"]}
        kernel_at = {"O": at["C"], "I": over["C"], **over}
        value, weight = source(*map(data_at.get, data_layout)), filt(*map(kernel_at.get, kernel_layout))
        return reducers.sum(value.astype(dtype) * weight.astype(dtype), axis=list(over.values()))

    extents = given | {"C": kernel["O"]} | {c: window.count for c, window in sliding.items()}
    name = f"{'group_' if groups > 1 else ''}conv{len(space)}d_{data_layout.lower()}"
    loops = [_LOOPS[c] for c in data_layout]
    result: Tensor = compute([extents[c] for c in data_layout], element, name, name, varargs_names=loops)
    return result


def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: object = None,
) -> Tensor:
    """`conv` in one dimension."""
    return conv(data, kernel, strides, padding, dilation, groups, data_layout, kernel_layout, out_dtype)


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: object = None,
) -> Tensor:
    """`conv` in two dimensions, with one group."""
    return conv(input, filter, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype)


def conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: object = None
) -> Tensor:
    """`conv2d` with an "OIHW" kernel."""
    return conv(Input, Filter, stride, padding, dilation, 1, "NCHW", "", out_dtype)


def conv2d_nhwc(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: object = "float32"
) -> Tensor:
    """`conv2d` with an "HWIO" kernel. As in TVM, it alone gives float32 by default."""
    return conv(Input, Filter, stride, padding, dilation, 1, "NHWC", "", out_dtype)


def _grouped(layout: str) -> Callable[..., Tensor]:
    def function(
        Input: Tensor,
        Filter: Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        out_dtype: object = None,
    ) -> Tensor:
        return conv(Input, Filter, stride, padding, dilation, groups, layout, "", out_dtype)

    function.__name__ = function.__qualname__ = f"group_conv2d_{layout.lower()}"
    function.__doc__ = f"`conv2d_{layout.lower()}` on each of `groups` sets of channels."
    return function


group_conv2d_nchw, group_conv2d_nhwc = map(_grouped, ("NCHW", "NHWC"))


def depthwise_conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: object = None
) -> Tensor:
    """Each channel convolved alone. The filter's shape is (channels, multiplier, height, width)."""
    channels, multiplier, *sizes = with_rank(Filter, 4, "depthwise_conv2d_nchw")
    rows, columns = windows(Input, "NCHW", sizes, stride, dilation, padding)
    source, dtype = padded(Input, [rows, columns], 0, "PaddedInput"), out_dtype or Input.dtype
    di, dj = reduce_axis((0, rows.size), "di"), reduce_axis((0, columns.size), "dj")

    def element(b: E.PrimExpr, c: E.PrimExpr, i: E.PrimExpr, j: E.PrimExpr) -> Any:
        value = source(b, c // multiplier, rows.index(i, di), columns.index(j, dj))
        weight = Filter(c // multiplier, 0 if E.int_value(multiplier) == 1 else c % multiplier, di, dj)
        return reducers.sum(value.astype(dtype) * weight.astype(dtype), axis=[di, dj])

    outputs = tidy(agreed(Input.shape[1], channels, Input, Filter) * multiplier)
    return stage("DepthwiseConv2d", (Input.shape[0], outputs, rows.count, columns.count), element)


@checking_extents
def conv_transpose(
    data: Tensor,
    weight: Tensor,
    strides: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    groups: int,
    layout: str,
    out_dtype: object,
) -> Tensor:
    """The gradient of `conv`: a convolution of the dilated data with the flipped "IO" kernel."""
    axes = spatial_axes(data, layout)
    window = with_rank(weight, data.ndim, "a transposed convolution")[2:]
    steps = dict(zip(axes, each(strides, len(axes), "strides"), strict=True))
    if any(isinstance(step, E.IntImm) and step.value < 1 for step in ops.shape(steps.values())):
        raise ProgramError(f"strides are at least 1, not {strides}")
    dilated = dilate(data, [steps.get(axis, 1) for axis in range(data.ndim)], name="data_dilate")
    gaps = each(dilation, len(axes), "dilation")
    spans = [(size - 1) * gap for size, gap in zip(window, gaps, strict=True)]
    extras = [0] * len(axes) + each(output_padding, len(axes), "output_padding")
    sides = zip(spans * 2, get_pad_tuple(padding, window), extras, strict=True)
    border = [tidy(span - width + extra) for span, width, extra in sides]
    kernel, kernel_layout = _flipped(weight, groups), "OI" + "DHW"[-len(axes) :]
    return conv(dilated, kernel, 1, border, dilation, groups, layout, kernel_layout, out_dtype)


def _flipped(weight: Tensor, groups: int) -> Tensor:
    """An "IO" kernel as "OI", with its window reversed."""
    inputs, outputs, *window = weight.shape
    if groups < 1 or not divides(groups, inputs):
        raise ProgramError(f"{inputs} input channels do not make {groups} equal groups")
    width = tidy(inputs // groups)

    def element(o: E.PrimExpr, i: E.PrimExpr, *at: E.PrimExpr) -> Any:
        channels = (i, o) if groups == 1 else (o // outputs * width + i, o % outputs)
        return weight(*channels, *(extent - 1 - index for extent, index in zip(window, at, strict=True)))

    shape, loops = (tidy(outputs * groups), width, *window), list("dhw"[-len(window) :])
    flipped: Tensor = compute(shape, element, "kernel_transform", varargs_names=loops)
    return flipped


def conv2d_transpose_nchw(
    Input: Tensor, Filter: Tensor, strides: Any, padding: Any, out_dtype: object, output_padding: Any
) -> Tensor:
    """The gradient of `conv2d_nchw` with respect to its input. The filter's layout is "IOHW"."""
    return conv_transpose(Input, Filter, strides, padding, output_padding, 1, 1, "NCHW", out_dtype)
