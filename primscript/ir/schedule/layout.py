"""Steps that change where and how a buffer is stored."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from primscript.ir.analysis.regions import with_regions
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.injective import Agreement, determined
from primscript.ir.arith.invert import guess
from primscript.ir.arith.poly import product
from primscript.ir.arith.region import extent_of, sweep, with_ranges
from primscript.ir.core import Buffer, E, S, ops, replace, substitute, walk
from primscript.ir.core.dtype import INT32
from primscript.ir.core.errors import ScheduleError
from primscript.ir.core.intrinsics import call
from primscript.ir.core.node import children, post_order
from primscript.ir.passes.remove_blocks import ALIGNMENT_KEY
from primscript.ir.schedule.caching import new_axes, stage
from primscript.ir.schedule.dataflow import Dataflow
from primscript.ir.schedule.inline import rewrite_accesses
from primscript.ir.schedule.placement import nest_over
from primscript.ir.schedule.site import Kernel, Site, insert, position


@dataclass(frozen=True, eq=False)
class IndexMap:
    """A function from old indices to new ones, held as expressions so that a trace can store it."""

    initial_indices: tuple[E.Var, ...]
    final_indices: tuple[E.PrimExpr, ...]

    AXIS_SEPARATOR = "axis_separator"

    @staticmethod
    def from_func(
        mapping_function: Callable[..., Any], ndim: int | None = None, index_dtype: str = INT32
    ) -> IndexMap:
        """The map that a function such as `lambda i, j: (i // 8, j, i % 8)` makes."""
        if not callable(mapping_function):
            raise ScheduleError(f"an index map is a function of the indices, not {mapping_function!r}")
        names = []
        parameters = inspect.signature(mapping_function).parameters.values()
        for parameter in parameters:
            count = (ndim or 0) - len(parameters) + 1 if parameter.kind is parameter.VAR_POSITIONAL else None
            names += [parameter.name] if count is None else [f"{parameter.name}_{n}" for n in range(count)]
        variables = tuple(E.Var(name, index_dtype) for name in names)  # type: ignore[arg-type]
        result = mapping_function(*variables)
        parts = result if isinstance(result, list | tuple) else [result]
        return IndexMap(variables, tuple(ops.index(part) for part in parts if not isinstance(part, str)))

    def map_indices(self, indices: Sequence[Any]) -> list[E.PrimExpr]:
        if len(indices) != (count := len(self.initial_indices)):
            raise ScheduleError(f"the index map takes {count} indices, but there are {len(indices)}")
        given = dict(zip(self.initial_indices, map(ops.index, indices), strict=True))
        return [_retyped(index, given) for index in self.final_indices]


def _retyped(expr: E.PrimExpr, given: dict[E.Var, E.PrimExpr]) -> E.PrimExpr:
    """Substitute values that may be wider than their variables."""
    values: dict[Any, Any] = dict(given)
    for item in post_order(expr):
        if item not in values:
            operands = [values[child] for child in children(item)]
            if isinstance(item, E.Binary):
                values[item] = ops.binary(type(item), *operands)
            elif isinstance(item, E.Call):
                values[item] = call(item.op, *operands)
            elif operands and not isinstance(item, E.Cast):
                raise ScheduleError(f"an index map is integer arithmetic, which `{item}` is not")
            else:
                values[item] = operands[0] if operands else item
    result: E.PrimExpr = values[expr]
    return result


def set_scope(block: Site[S.Block], buffer: Buffer, scope: str) -> Kernel:
    if not any(stmt.buffer is buffer for stmt in S.find_statements(block.kernel.root, S.Allocate)):
        raise ScheduleError(f"`{buffer.name}` is not allocated by the kernel; use `cache_write`")
    scoped = replace(buffer, storage_scope=scope, name=f"{buffer.name}_{scope}")
    return block.kernel.top.replace(substitute(block.kernel.root, {buffer: scoped}))


def storage_align(
    block: Site[S.Block], index: int, buffer: Buffer, axis: int, factor: int, offset: int
) -> Kernel:
    if buffer in block.kernel.header.buffers:
        raise ScheduleError(f"`{buffer.name}` is a parameter, whose layout is the caller's")
    if not -len(buffer.shape) <= axis < len(buffer.shape) or factor < 1:
        raise ScheduleError(f"`{buffer.name}` has {len(buffer.shape)} axes, and the factor must be positive")
    entry = (index, axis % len(buffer.shape), factor, offset % factor)
    kept = [old for old in block.stmt.annotations.get(ALIGNMENT_KEY, ()) if old[:2] != entry[:2]]
    return block.replace(S.with_annotations(block.stmt, {ALIGNMENT_KEY: (*kept, entry)}))


def transform_layout(block: Site[S.Block], buffer: Buffer, index_map: IndexMap, pad_value: Any) -> Kernel:
    kernel, axes = block.kernel, new_axes(buffer.shape)
    _require_only_indexed(kernel, buffer)
    point, known = [axis.var for axis in axes], with_ranges(block.scope.inside, axes)
    mapped = [known.poly(index) for index in index_map.map_indices(point)]
    spans = [span for index in mapped if (span := sweep(known, index, point)) and known.nonnegative(index)]
    if len(spans) < len(mapped) or determined(known, map(Agreement, mapped), point) != set(point):
        raise ScheduleError(
            f"the index map may send two elements of `{buffer.name}` to one place, or to a negative one"
        )
    dtype = buffer.shape[0].dtype if buffer.shape else ops.index(0).dtype
    shape = block.scope.inside.extents((span.high + 1).to_expr(dtype) for span in spans)
    moved = replace(buffer, shape=shape, strides=())

    def relocate(item: Any) -> Any:
        return replace(item, buffer=moved, indices=tuple(index_map.map_indices(item.indices)))

    allocations = [stmt for stmt in S.find_statements(kernel.root, S.Allocate) if stmt.buffer is buffer]
    body = substitute(kernel.root.body, {stmt: replace(stmt, buffer=moved) for stmt in allocations})
    body = rewrite_accesses(body, buffer, relocate)
    header = replace(kernel.header, params=tuple(moved if p is buffer else p for p in kernel.header.params))
    result = Kernel(header, replace(kernel.root, body=body))
    padded = product(span.high + 1 for span in spans) != product(map(known.poly, buffer.shape))
    return _pad(result, moved, axes, mapped, pad_value) if padded and pad_value is not None else result


def _require_only_indexed(kernel: Kernel, buffer: Buffer) -> None:
    for item in walk(kernel.root):
        own = getattr(item, "buffer", None) is buffer
        vector = any(index.dtype.lanes > 1 for index in getattr(item, "indices", ()) if own)
        viewed = isinstance(item, S.MatchBuffer) and item.source.buffer is buffer
        odd = isinstance(item, E.Address | S.MatchBuffer | S.DeclBuffer) or getattr(item, "values", None)
        if viewed or vector or (own and odd):
            raise ScheduleError(
                f"`{buffer.name}` is used through a pointer, a view or a vector, or holds constants"
            )


def _pad(kernel: Kernel, buffer: Buffer, old: list[S.Axis], mapped: list[Poly], value: Any) -> Kernel:
    """Fill the elements that no old index reaches. An input's are the caller's to fill."""
    writers = Dataflow(kernel.top).writers(buffer)
    if not writers:
        return kernel
    axes = new_axes(buffer.shape, "axis")
    point = [axis.var for axis in axes]
    known = with_ranges(Analyzer.of(kernel.header), axes)
    unknown = {axis.var: extent_of(known, axis) for axis in old}
    source = guess(known, mapped, [Poly.of(var) for var in point], unknown)
    reached = zip((known.substitute(index, source) for index in mapped), point, strict=True)
    real = [ops.eq(index.to_expr(var.dtype), var) for index, var in reached]
    for axis in old:
        origin = source[axis.var].to_expr(axis.var.dtype)
        real += [origin >= 0, origin < axis.stop]
    filler = value.map_indices(point)[0] if isinstance(value, IndexMap) else value
    block = stage(f"buffer_{buffer.name}_padding", axes, buffer[tuple(point)], ops.cast(filler, buffer.dtype))
    is_padding = ops.logical_not(known.simplify(ops.all_of(*real)))
    block = with_regions(replace(block, body=S.when(is_padding, block.body)))
    # Ahead of the writers, so that even a wrong guess above could not overwrite a result.
    return insert(kernel.top, position(kernel.top, writers[0]), nest_over(block, kernel.top.inside, {}))
