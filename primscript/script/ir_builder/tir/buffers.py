"""Declaring buffers: parameters, new memory and views."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from primscript.ir.analysis.access import matched_indices
from primscript.ir.analysis.symbols import defined
from primscript.ir.core import Buffer, S, ops
from primscript.ir.core.buffer import make_buffer, region_of
from primscript.ir.core.dtype import HANDLE, INT32, dtype_of
from primscript.ir.core.errors import ProgramError, TypeMismatchError, suggest
from primscript.ir.core.expr import Address, Var, int_value
from primscript.ir.core.functions import argument
from primscript.script.ir_builder.tir.frames import Notes, earlier_statements, emit
from primscript.script.ir_builder.tir.function import open_function
from primscript.script.ir_builder.tir.layouts import TileLayout


def describe(
    shape: Any,
    dtype: object = "float32",
    strides: Any = None,
    elem_offset: Any = None,
    scope: str = "global",
    align: int = 0,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Sequence[int] | None = None,
    *,
    byte_offset: Any = None,
    layout: str | TileLayout | None = None,
    **others: Any,
) -> Buffer:
    """A buffer that nothing has declared yet."""
    if unknown := others.keys() - {"type"}:  # which is how `buffer_type` was once printed
        name = min(unknown)
        hint = suggest(name, inspect.signature(describe).parameters)
        raise TypeMismatchError(f"a buffer has no option `{name}`{hint}")
    if layout not in (None, "default") and not (isinstance(layout, TileLayout) and layout.is_row_major()):
        raise ProgramError("the only `layout` is row-major; describe any other with `strides`")
    if byte_offset is not None:
        elem_offset = ops.floordiv(byte_offset, dtype_of(dtype).itemsize)
    placement = strides, elem_offset, scope, align, offset_factor
    return make_buffer(shape, dtype, "", None, *placement, axis_separators=axis_separators)


def alloc_buffer(
    shape: Any,
    dtype: object = "float32",
    data: None = None,
    *layout: Any,
    annotations: Notes = None,
    values: Sequence[float] | None = None,
    **options: Any,
) -> Buffer:
    """New memory, for the rest of the enclosing body. Its content is unset unless `values` gives it."""
    if data is not None:
        raise ProgramError("T.alloc_buffer makes new memory; use T.decl_buffer to view existing memory")
    buffer = describe(shape, dtype, *layout, **options)
    if values is not None:
        if int_value(buffer.size) != len(values):
            raise ProgramError(f"the buffer has {buffer.size} elements, but is given {len(values)} values")
        values = tuple(S.attr_value(ops.const(value, buffer.dtype.scalar)) for value in values)
    emit(S.Allocate, buffer, S.make_attrs(annotations), values)
    return buffer


def ensure_allocated(buffer: Buffer) -> None:
    if buffer not in {*open_function().params, *map(defined, earlier_statements())}:
        emit(S.Allocate, buffer)


def allocate(
    extents: Any, dtype: object, scope: str = "global", condition: Any = True, annotations: Notes = None
) -> Address:
    """New memory as a pointer, which `T.decl_buffer` or `T.Buffer` takes as `data`."""
    return alloc_buffer(extents, dtype, scope=scope, annotations=annotations).data


def allocate_const(data: Sequence[float], dtype: object, extents: Any, annotations: Notes = None) -> Address:
    """Like `allocate`, filled with constants."""
    return alloc_buffer(extents, dtype, annotations=annotations, values=np.ravel(data).tolist()).data


def decl_buffer(shape: Any, dtype: Any = "float32", data: Any = None, *layout: Any, **options: Any) -> Buffer:
    """A view of the memory at `data`, or with no `data` new memory."""
    if data is None:
        return alloc_buffer(shape, dtype, None, *layout, **options)
    pointer = argument(data)
    if pointer.dtype != HANDLE:
        raise TypeMismatchError(f"`data` is a pointer such as `A.data`, but `{pointer}` is {pointer.dtype}")
    buffer = describe(shape, dtype, *layout, **options)
    emit(S.DeclBuffer, buffer, pointer)
    return buffer


def match_buffer(
    param: Any, shape: Any = None, dtype: object = None, data: Any = None, *layout: Any, **options: Any
) -> Buffer:
    """Give a `T.handle` parameter its shape, or view a region of another buffer."""
    if isinstance(param, Var):
        if shape is None:
            raise ProgramError(f"T.match_buffer needs a shape for `{param.name}`")
        return _match_parameter(param, describe(shape, dtype, *layout, **options))
    source = region_of(param)
    whole, extents = source.buffer, [part.extent for part in source.ranges()]
    if strides := options.get("strides"):  # each view binds strides of its own
        options["strides"] = [Var(part, INT32) if isinstance(part, str) else part for part in strides]
    view = describe(extents if shape is None else shape, dtype or whole.dtype, *layout, **options)
    if view.dtype != whole.dtype:
        raise TypeMismatchError(f"the view is {view.dtype}, but `{whole.name}` is {whole.dtype}")
    match = S.MatchBuffer(source, view)
    if len(view.shape) > len(extents) or not _covers(match):
        raise ProgramError(f"a view of shape {view.shape} does not match `{source}`")
    emit(S.MatchBuffer, source, view)
    return view


def _covers(match: S.MatchBuffer) -> bool:
    """Whether no constant extent of the view differs from its region's."""
    ends = matched_indices(match, [extent - 1 for extent in match.buffer.shape])
    pairs = zip(ends, match.source.ranges(), strict=True)
    return all(int_value(ops.distance(*ops.unify(end, part.stop))) in (None, 1) for end, part in pairs)


def _match_parameter(handle: Var, buffer: Buffer) -> Buffer:
    function = open_function()
    position = next((at for at, param in enumerate(function.params) if param is handle), None)
    if position is None or handle.dtype != HANDLE:
        raise ProgramError(f"`{handle.name}` is not a T.handle parameter, or is matched already")
    # A parameter's shape is outside the body, so it cannot refer to the body's lets.
    buffer = function.params[position] = function.without_lets(buffer)
    function.replacements[handle] = buffer.data
    return buffer
