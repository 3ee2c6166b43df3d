"""Giving buffers their memory: allocations, views and the parameters of a kernel that another calls."""

import math
from collections.abc import Callable, Collection, Iterable

import numpy as np

from primscript.backend.interpreter import values
from primscript.backend.interpreter.expressions import Code
from primscript.backend.interpreter.memory import Ints, Memory, Pointer, View
from primscript.backend.interpreter.threads import Thread
from primscript.ir.analysis.access import matched_dimensions
from primscript.ir.core import Buffer, E, S
from primscript.ir.core.errors import AllocationError, TypeMismatchError
from primscript.ir.core.span import Span

Translate = Callable[..., Code]
Viewer = Callable[[Thread, Pointer], View]

_ADDRESSABLE_BYTES = 1 << 47


def _integers(code: Translate, exprs: Iterable[E.PrimExpr]) -> Callable[[Thread], list[int]]:
    parts = [code(expr) for expr in exprs]
    return lambda thread: [int(part(thread)) for part in parts]


def viewer(buffer: Buffer, code: Translate) -> Viewer:
    """Lays the buffer over the memory at a pointer."""
    shape, strides = _integers(code, buffer.shape), _integers(code, buffer.strides)
    offset = code(buffer.elem_offset)

    def view(thread: Thread, data: Pointer) -> View:
        if not isinstance(data, Pointer):
            raise TypeMismatchError(f"`{buffer.name}` lies over a handle that is not an array")
        return View(buffer, data, shape(thread), strides(thread), int(offset(thread)))

    return view


def allocation(stmt: S.Allocate, code: Translate, checked: bool, span: Span | None) -> Code:
    buffer, dtype = stmt.buffer, stmt.buffer.dtype.numpy()
    view, empty = viewer(buffer, code), Pointer(Memory("", dtype, 0, {}, checked), 0)
    given = dict(enumerate(np.array(stmt.values or (), dtype)))

    def allocate(thread: Thread) -> None:
        laid = view(thread, empty)
        last = laid.element_at([extent - 1 for extent in laid.shape])
        count = (last + 1) * buffer.dtype.lanes if math.prod(laid.shape) else 0
        if min(laid.shape, default=0) < 0 or count * dtype.itemsize > _ADDRESSABLE_BYTES:
            raise AllocationError(f"cannot allocate `{buffer.name}` with shape {laid.shape}", span)
        data = Pointer(Memory(buffer.name, dtype, count, dict(given), checked), 0)
        thread.values[buffer] = View(buffer, data, laid.shape, laid.strides, laid.elem_offset)

    return allocate


def bind_layout(thread: Thread, buffer: Buffer, new: Collection[E.Var], shape: Ints, strides: Ints) -> None:
    """Give values to the `new` variables that stand alone in the buffer's shape, strides or offset."""
    pairs = (*zip(buffer.shape, shape, strict=False), *zip(buffer.strides, strides, strict=False))
    for expr, value in (*pairs, (buffer.elem_offset, 0)):
        if isinstance(expr, E.Var) and expr in new:
            thread.values[expr] = values.constant(value, expr.dtype)


def match(stmt: S.MatchBuffer, code: Translate, new: list[E.Var]) -> Code:
    buffer, source, ranges = stmt.buffer, stmt.source.buffer, stmt.source.ranges()
    axes = matched_dimensions(stmt)
    starts, stops = _integers(code, (r.start for r in ranges)), _integers(code, (r.stop for r in ranges))
    shape = _integers(code, buffer.shape)

    def bind(thread: Thread) -> None:
        outer: View = thread.values[source]
        first, last = starts(thread), stops(thread)
        strides = [outer.strides[axis] for axis in axes]
        at = outer.element_at(first)
        bind_layout(thread, buffer, new, [last[axis] - first[axis] for axis in axes], strides)
        data = Pointer(outer.memory, outer.base + at * outer.itemsize)
        thread.values[buffer] = View(buffer, data, shape(thread), strides, 0)

    return bind
