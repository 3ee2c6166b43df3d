"""Reductions over axes, and running totals along one."""

import builtins
from collections.abc import Callable
from typing import Any

from primscript.ir.analysis.regions import with_regions
from primscript.ir.core import Buffer, S, ops
from primscript.ir.core.dtype import INT32, DType
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.expr import PrimExpr, Var, int_value
from primscript.ir.te import reducers
from primscript.ir.te.operations import extern
from primscript.ir.te.ops.shapes import Shape, axes_of, axis_of, replaced, stage
from primscript.ir.te.ops.transform import ravel, reshape
from primscript.ir.te.reducers import CommReducer
from primscript.ir.te.tensor import Tensor, reduce_axis

Term = Callable[..., Any]


def reduce(
    name: str, reducer: CommReducer, shape: Shape, axes: list[int], term: Term, keepdims: bool = False
) -> Any:
    """Reduce `term(*indices)`, which is defined on `shape`, over some of the axes."""
    over = {axis: reduce_axis((0, shape[axis]), f"k{axis}") for axis in sorted(axes)}
    kept = [axis for axis in range(len(shape)) if keepdims or axis not in over]

    def element(*at: PrimExpr) -> Any:
        indices = dict(zip(kept, at, strict=True)) | {axis: k.var for axis, k in over.items()}
        return reducer(term(*(indices[axis] for axis in range(len(shape)))), axis=list(over.values()))

    return stage(name, [1 if axis in over else shape[axis] for axis in kept], element)


def _reduction(reducer: CommReducer, convert: Term = ops.as_expr) -> Callable[..., Tensor]:
    def function(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        name, axes = f"{data.name}_red", axes_of(axis, data.ndim)
        result: Tensor = reduce(name, reducer, data.shape, axes, lambda *at: convert(data[at]), keepdims)
        return result

    function.__name__ = function.__qualname__ = reducer.name
    function.__doc__ = f"The {reducer.name} over `axis`: one axis, several, or with None all."
    return function


sum = _reduction(reducers.sum)
prod = _reduction(reducers.prod)
max = _reduction(reducers.max)
min = _reduction(reducers.min)
all = _reduction(CommReducer(ops.logical_and, lambda dtype: True, "all"), ops.truth)
any = _reduction(CommReducer(ops.logical_or, lambda dtype: False, "any"), ops.truth)


def _position_reducer(greatest: bool, last: bool) -> CommReducer:
    """Reduces (index, value). As in NumPy, a NaN beats every number."""

    def combine(x: tuple[PrimExpr, PrimExpr], y: tuple[PrimExpr, PrimExpr]) -> tuple[PrimExpr, PrimExpr]:
        (i, a), (j, b) = x, y
        better, tie = a > b if greatest else a < b, ops.eq(a, b)
        if a.dtype.is_float:
            better = ops.any_of(better, ops.all_of(ops.ne(a, a), ops.eq(b, b)))
            tie = ops.any_of(tie, ops.all_of(ops.ne(a, a), ops.ne(b, b)))
        wins = ops.any_of(better, ops.all_of(tie, i > j if last else i < j))
        return ops.select(wins, i, j), (ops.maximum if greatest else ops.minimum)(a, b)

    def identity(index: DType, value: DType) -> tuple[Any, PrimExpr]:
        return -1 if last else ops.max_value(index), ops.extreme(-1 if greatest else 1, value)

    return CommReducer(combine, identity, "argmax" if greatest else "argmin")


def _position(data: Tensor, axis: Any, keepdims: bool, reducer: CommReducer) -> Tensor:
    axes = sorted(axes_of(axis, data.ndim))
    extents = [data.shape[axis] for axis in axes]
    if builtins.any(int_value(extent) == 0 for extent in extents):
        raise ProgramError(f"`{data.name}` has shape {data.shape}, so it has no {reducer.name} over {axes}")

    def term(*at: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
        return ops.cast(ravel([at[axis] for axis in axes], extents), INT32), data(*at)

    index, _ = reduce(f"{data.name}_red_temp", reducer, data.shape, axes, term, keepdims)
    result = stage(f"{data.name}_red", index.shape, lambda *at: index(*at))
    message = f"there is no {reducer.name} of an empty axis"
    result.op.assertions += [(extent > 0, message) for extent in extents if int_value(extent) is None]
    return result


def argmax(data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The int32 position of the greatest element. Several axes count as one."""
    return _position(data, axis, keepdims, _position_reducer(True, select_last_index))


def argmin(data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The int32 position of the least element. Several axes count as one."""
    return _position(data, axis, keepdims, _position_reducer(False, select_last_index))


def _running(name: str, reducer: CommReducer, data: Tensor, axis: Any, dtype: Any, exclusive: Any) -> Tensor:
    data = reshape(data, (-1,)) if axis is None else data
    along = axis_of(axis or 0, data.ndim)

    def body(ins: list[Buffer], outs: list[Buffer]) -> S.Stmt:
        (source,), (out,) = ins, outs
        loops = [S.loop(Var(f"ax{at}", n.dtype), n, S.seq()) for at, n in enumerate(out.shape)]
        serial = loops.pop(along)
        axes = [S.axis_over(loop, "spatial", "v_") for loop in loops]
        step = serial.loop_var
        here = [*axes[:along], step, *axes[along:]]
        before = replaced(here, along, step - 1)
        first = reducer.identity([out[here]])[0] if exclusive else source[here].astype(out.dtype)
        later = reducer.combine([out[before]], [source[before if exclusive else here].astype(out.dtype)])[0]
        store = S.BufferStore(out, ops.if_then_else(step > 0, later, first), out[here].indices)
        return S.nest(loops, with_regions(S.Block(name, tuple(axes), None, S.nest([serial], store))))

    dtype = dtype or (INT32 if data.dtype.is_bool else data.dtype)
    result: Tensor = extern([data.shape], [data], body, name, dtype)
    return result


def cumsum(data: Tensor, axis: int | None = None, dtype: object = None, exclusive: Any = None) -> Tensor:
    """Running sums along `axis`, or with None of all elements. `exclusive` leaves each one's own out."""
    return _running("cumsum_generic", reducers.sum, data, axis, dtype, exclusive)


def cumprod(data: Tensor, axis: int | None = None, dtype: object = None, exclusive: Any = None) -> Tensor:
    """Running products, in the manner of `cumsum`."""
    return _running("cumprod_generic", reducers.prod, data, axis, dtype, exclusive)
