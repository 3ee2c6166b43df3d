"""Rows and slices as NumPy has them. They exist only during the parse, and leave plain loops and indices.

row = X[i, 1:]
Y[i, :] = row * 2    ->    for j in range(N - 1): Y[i, j] = X[i, 1 + j] * 2

A slice of constant length is also a vector, which is what operators and assignment take it for.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from primscript.ir.core import Buffer, BufferRegion, E, Range, S, find, ops, substitute, walk
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import BoundsError, Error, TypeMismatchError
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir import buffers, loops, statements
from primscript.script.ir_builder.tir.frames import SimpleFrame
from primscript.script.ir_builder.tir.function import open_function


class View(BufferRegion):
    """A region that is never taken for a vector, such as `X[i]`."""

    __slots__ = ()

    def as_expr(self) -> E.BufferLoad:
        raise BoundsError(f"`{self}` is an array and not a number; give it an index for each dimension")


@dataclass(frozen=True)
class Computed:
    """An array whose elements are worked out where they are used: arithmetic on arrays, or a `zip`."""

    shape: tuple[E.PrimExpr, ...]
    at: Callable[..., Any]
    is_formula: bool = False  # in NumPy it would be a new array
    is_symbol, name = True, "..."  # for the error of `ops.as_expr`


def is_array(value: object) -> bool:
    return isinstance(value, Buffer | BufferRegion | Computed)


def is_vector(value: object) -> bool:
    if not isinstance(value, BufferRegion) or (E.int_value(value.ranges()[-1].start) or 0) < 0:
        return False
    try:
        value.as_expr()
    except Error:
        return False
    return True


def is_elementwise(value: object) -> bool:
    return is_array(value) and not is_vector(value)


def shape_of(array: Any) -> tuple[E.PrimExpr, ...]:
    """An extent may be negative where NumPy's would be 0."""
    if not isinstance(array, BufferRegion):
        return tuple(array.shape)
    ranges = [part for part in _clipped(array).region if isinstance(part, Range)]
    return tuple(part.extent if part.step == 1 else ops.ceildiv(part.extent, part.step) for part in ranges)


def sizes_of(array: Any) -> tuple[E.PrimExpr, ...]:
    return array.shape if isinstance(array, Buffer) else loops.known_here().extents(shape_of(array))


def _clipped(region: BufferRegion) -> BufferRegion:
    """With Python's meaning for the ends of slices that are negative or too large."""
    if isinstance(region, View):
        return region
    return View(region.buffer, tuple(map(_within, region.region, region.buffer.shape)))


def _within(part: Any, size: E.PrimExpr) -> Any:
    if not isinstance(part, Range):
        return part
    known = loops.known_here()

    def position(end: E.PrimExpr) -> E.PrimExpr:
        # `N - 1` is left as it is: it is negative only for an array that is too short to have that part.
        gap = None if isinstance(end, E.IntImm) else (known.poly(end) - known.poly(size)).constant
        if gap is not None or known.proves(end >= 0):
            return end
        return known.simplify(size + end) if known.proves(end < 0) else ops.select(end < 0, size + end, end)

    start, stop = position(part.start), position(part.stop)
    if start is not part.start:
        start = known.simplify(ops.maximum(start, 0))
    stop = stop if known.proves(stop <= size) else ops.minimum(stop, size)
    return Range(*ops.unify(start, stop), part.step)


def pinned(array: Any) -> Any:
    """A view that stays where it is now, whatever is stored later."""
    if not isinstance(array, BufferRegion):
        return array
    view = _clipped(array)
    parts = walk(view, lambda part: not isinstance(part, E.PrimExpr))
    ends = (part for part in parts if isinstance(part, E.PrimExpr))
    return substitute(view, {end: statements.snapshot(end, "index") for end in ends})


def taken(array: Any, name: str = "value") -> Any:
    """An array that is about to outlive its expression: later stores change a view of it, but no formula."""
    return stored(array, name) if isinstance(array, Computed) and array.is_formula else pinned(array)


def subscript(array: Any, key: Any) -> Any:
    """`array[key]`: an element, or with slices or fewer indices a view."""
    parts = list(key) if isinstance(key, tuple | list) else [key]
    shape = shape_of(array)
    is_whole = len(parts) >= len(shape) and not any(part is ... for part in parts)
    if isinstance(array, Buffer) and is_whole:
        return array[key]
    gap = next((at for at, part in enumerate(parts) if part is ...), len(parts))
    parts[gap : gap + 1] = [slice(None)] * (len(shape) - len(parts) + (gap < len(parts)))
    if len(parts) != len(shape):
        raise BoundsError(f"this array has {len(shape)} dimensions, but is given {len(parts)} indices")
    if isinstance(array, Computed):
        raise TypeMismatchError("only a buffer or a part of one can be indexed; give this a name first")
    if isinstance(array, BufferRegion):
        view, rest = _clipped(array), zip(parts, shape, strict=True)
        sizes = zip(view.region, view.buffer.shape, strict=True)
        parts = [_inside(own, size, *next(rest)) if isinstance(own, Range) else own for own, size in sizes]
    found = getattr(array, "buffer", array)[tuple(parts)]
    if not isinstance(found, BufferRegion):
        return found
    return _clipped(found) if isinstance(array, Buffer) else View(found.buffer, found.region)


def _inside(own: Range, size: E.PrimExpr, part: Any, length: E.PrimExpr) -> Any:
    """An index or a slice of one dimension of a view, as one of its buffer."""
    if isinstance(part, slice):
        inner = _within(Buffer("", (length,))[part].region[0], length)
        stop = own.stop if part.stop is None else own.start + inner.stop * own.step
        return slice(own.start + inner.start * own.step, stop, inner.step * own.step)
    at = ops.index(part)
    index, known = own.start + at * own.step, loops.known_here()
    # Where the view ends before its buffer does, an index past it must still be out of bounds.
    edges = ((at >= 0, ops.eq(own.start, 0)), (at < length, ops.eq(own.stop, size)))
    tests = [test for test, is_shared in edges if not (known.proves(is_shared) or known.proves(test))]
    return ops.select(ops.all_of(*tests), index, size) if tests else index


def element(array: Any, indices: Sequence[E.PrimExpr]) -> Any:
    """At indices that are known to be in range. Leading ones that it has no dimension for are dropped."""
    if not is_array(array):
        return array
    own = indices[len(indices) - len(shape_of(array)) :]
    if isinstance(array, Computed):
        return array.at(*own)
    rest = iter(own)
    view = _clipped(array) if isinstance(array, BufferRegion) else array.whole()
    place = (part.start + next(rest) * part.step if isinstance(part, Range) else part for part in view.region)
    return E.BufferLoad(view.buffer, tuple(place), None, IRBuilder.current().span)


def require_shape(found: Sequence[E.PrimExpr], wanted: Sequence[E.PrimExpr], what: str) -> None:
    """Refuse shapes that differ: now if that is certain, and otherwise when the kernel runs."""
    known = loops.known_here()
    message = f"{what} has shape {tuple(found)}, but must have shape {tuple(wanted)}"
    pairs = [(a, b) for a, b in zip(found, wanted, strict=False) if not known.equal(a, b)]
    pairs = [(a, b) for a, b in map(known.extents, pairs) if not known.equal(a, b)]
    if len(found) != len(wanted) or any(known.proves(a < b) or known.proves(b < a) for a, b in pairs):
        raise TypeMismatchError(message)
    for a, b in pairs:
        statements.Assert(ops.eq(a, b), message)


def mapped(function: Callable[..., Any], operands: Sequence[Any]) -> Computed:
    """A function of numbers, applied to each element."""
    parts = [pinned(part) if is_array(part) else _now(part) for part in map(_as_table, operands)]
    shapes = [shape_of(part) for part in parts if is_array(part)]
    widest = max(shapes, key=len)
    for shape in shapes:
        require_shape(shape, widest[len(widest) - len(shape) :], "one operand")
    return Computed(widest, lambda *at: function(*(element(part, at) for part in parts)), True)


def _as_table(value: Any) -> Any:
    return open_function().table(value) if isinstance(value, list | tuple | np.ndarray) else value


def _now(value: Any) -> Any:
    return statements.snapshot(value) if isinstance(value, E.PrimExpr) else value


@contextlib.contextmanager
def each_index(shape: Sequence[E.PrimExpr]) -> Iterator[list[E.PrimExpr]]:
    with contextlib.ExitStack() as nest:
        frames = [loops.serial(extent) for extent in shape]
        for axis, frame in enumerate(frames):
            IRBuilder.name(f"i{axis}", frame.headers[0].loop_var)
        yield [nest.enter_context(frame) for frame in frames]


def assign(target: Any, value: Any) -> None:
    """`target[...] = value`. A value that reads other elements of the target is computed in full first."""
    pair = mapped(lambda *both: both, [target, value])
    shape = shape_of(target)
    require_shape(pair.shape, shape, "the value")
    (place, source), work = _sample(pair)
    own = [load for load in find((source, *work), E.BufferLoad) if load.buffer is place.buffer]
    if not all(structural_equal(load.indices, place.indices) for load in own):
        assign(target, stored(value, "copy"))
        return
    with each_index(shape) as indices:
        place, source = pair.at(*indices)
        statements.buffer_store(place.buffer, source, place.indices)


def _sample(array: Any) -> tuple[Any, list[S.Stmt]]:
    """Any one element, and the statements that compute it, which are not kept."""
    with (frame := SimpleFrame(lambda _: S.seq())):
        return element(array, [E.Var("i", extent.dtype) for extent in shape_of(array)]), frame.statements[:]


def dtype_of_elements(array: Any) -> Any:
    return ops.as_expr(_sample(array)[0]).dtype


def stored(array: Any, name: str) -> Buffer:
    """A new buffer with the array's elements."""
    buffer = IRBuilder.name(name, buffers.alloc_buffer(sizes_of(array), dtype_of_elements(array)))
    assign(buffer, array)
    return buffer


def reduced(combine: Callable[[Any, Any], E.PrimExpr], array: Any, start: Any = None) -> E.PrimExpr:
    """`sum`, `min` or `max` of a row. With no `start`, it begins from the first element."""
    row = pinned(array)
    if len(shape := shape_of(row)) != 1:
        raise TypeMismatchError(f"this takes an array of one dimension, not {len(shape)}; loop over its rows")
    first = element(row, [ops.index(0)]) if start is None else start
    if start is None and not isinstance(row, Buffer):
        require_shape([ops.minimum(shape[0], 1)], [ops.index(1)], "an empty array has no such element: it")
    dtype = combine(first, E.Var("x", dtype_of_elements(row))).dtype
    widens = combine is ops.add and not dtype.is_float and dtype.bits < 64  # as NumPy's sum does
    total = IRBuilder.name("total", statements.local_scalar("int64" if widens else dtype))
    statements.buffer_store(total, first, ())
    with each_index(shape) as indices:
        statements.buffer_store(total, combine(total[()], element(row, indices)), ())
    return statements.snapshot(total[()], "total")


def items(iterable: Any) -> Computed:
    """What a loop over an array, a `range` or the result of `zipped` meets."""
    if isinstance(iterable, range):
        iterable = loops.serial(iterable.start, iterable.stop, iterable.step)
    if isinstance(iterable, loops.LoopFrame):
        (loop,), (index,) = iterable.headers, iterable.indices
        var, start = loop.loop_var, statements.snapshot(loop.start)
        return Computed((loop.extent,), lambda at: substitute(index, {var: ops.cast(start + at, var.dtype)}))
    array = taken(iterable if is_array(iterable) else open_function().table(iterable))
    if not (shape := shape_of(array)):
        raise TypeMismatchError("an array with no dimensions has nothing to loop over")
    if len(shape) == 1:
        return Computed(shape, lambda at: element(array, [at]))
    return Computed(shape[:1], lambda at: subscript(array, at))


def zipped(*iterables: Any, strict: bool = False) -> Computed:
    parts = [items(iterable) for iterable in iterables]
    for part in parts if strict else ():
        require_shape(part.shape, parts[0].shape, "one argument of `zip`")
    length = loops.known_here().simplify(functools.reduce(ops.minimum, (part.shape[0] for part in parts)))
    return Computed((length,), lambda at: tuple(part.at(at) for part in parts))


def enumerated(iterable: Any, start: Any = 0) -> Computed:
    inner, first = items(iterable), _now(start)
    return Computed(inner.shape, lambda at: (at + first, inner.at(at)))


def backwards(iterable: Any) -> Computed:
    inner = items(iterable)
    last = statements.snapshot(inner.shape[0] - 1)
    return Computed(inner.shape, lambda at: inner.at(last - at))
