"""Memory that notices what compiled code would not: stray indices, unset elements and races."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from primscript.backend.interpreter.threads import Access, Thread
from primscript.ir.core import Buffer
from primscript.ir.core.errors import BoundsError, ProgramError, RaceError
from primscript.ir.core.span import Span

Owner = frozenset[tuple[object, int]]
Ints = Sequence[int]


class Memory:
    """An argument's elements as a flat array, or an allocation's as a dict of those that are set."""

    def __init__(self, name: str, dtype: np.dtype[Any], count: int, cells: Any, checked: bool) -> None:
        self.name, self.dtype, self.count, self.cells, self.checked = name, dtype, count, cells, checked
        self.writes: dict[int, Access] = {}  # by byte offset
        self.reads: dict[int, Access] = {}
        self.owner: Owner = frozenset()
        self.copies: dict[Owner, Memory] = {}

    def private_to(self, iteration: tuple[object, int]) -> Memory:
        """The copy of this allocation that belongs to one iteration or GPU thread."""
        owner = self.owner | {iteration}
        if owner not in self.copies:
            copy = self.copies[owner] = Memory(self.name, self.dtype, self.count, {}, self.checked)
            copy.owner, copy.copies = owner, self.copies
        return self.copies[owner]

    def read(self, offset: int, dtype: np.dtype[Any]) -> Any:
        """The value at a byte offset. Raises KeyError if nothing has set it."""
        first, skipped = divmod(offset, self.dtype.itemsize)
        if dtype is self.dtype and not skipped:
            return self.cells[first]
        raw = b"".join(self.cells[cell].tobytes() for cell in self._covering(offset, dtype))
        return np.frombuffer(raw, dtype, 1, skipped)[0]

    def write(self, offset: int, dtype: np.dtype[Any], value: Any) -> None:
        first, skipped = divmod(offset, self.dtype.itemsize)
        if dtype is self.dtype and not skipped:
            self.cells[first] = value
            return
        cells = self._covering(offset, dtype)
        is_sparse = isinstance(self.cells, dict)
        parts = np.array([self.cells.get(at, 0) if is_sparse else self.cells[at] for at in cells], self.dtype)
        parts.view(np.uint8)[skipped : skipped + dtype.itemsize] = np.frombuffer(value.tobytes(), np.uint8)
        for cell, part in zip(cells, parts, strict=True):
            self.cells[cell] = part

    def _covering(self, offset: int, dtype: np.dtype[Any]) -> range:
        size = self.dtype.itemsize
        return range(offset // size, -(-(offset + dtype.itemsize) // size))


class Pointer(NamedTuple):
    memory: Memory
    offset: int  # in bytes
    whole: View | None = None  # the buffer, if this is its `data`


class View:
    """A buffer while a kernel runs. `strides` and `elem_offset` count elements."""

    def __init__(self, buffer: Buffer, data: Pointer, shape: Ints, strides: Ints, elem_offset: int) -> None:
        self.buffer, self.memory, self.base = buffer, data.memory, data.offset
        self.shape, self.elem_offset = tuple(shape), elem_offset
        self.strides = tuple(strides) or tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        self.dtype, self.itemsize = buffer.dtype.numpy(), buffer.dtype.itemsize
        self.last = self.memory.count * self.memory.dtype.itemsize - self.itemsize

    def private_to(self, iteration: tuple[object, int]) -> View:
        data = Pointer(self.memory.private_to(iteration), self.base)
        return View(self.buffer, data, self.shape, self.strides, self.elem_offset)

    def element_at(self, indices: Iterable[int]) -> int:
        return self.elem_offset + sum(index * step for index, step in zip(indices, self.strides, strict=True))

    def address(self, indices: Sequence[Any]) -> Pointer:
        """With no indices, the buffer's `data`. Making a pointer is never out of bounds."""
        if not indices:
            return Pointer(self.memory, self.base, self)
        element = self.element_at(int(np.ravel(index)[0]) for index in indices)
        return Pointer(self.memory, self.base + element * self.itemsize)

    def _locate(self, span: Span | None, indices: Sequence[Any]) -> int:
        element = self.elem_offset
        for axis, index in enumerate(map(int, indices)):
            if not 0 <= index < self.shape[axis]:
                found = f"`{self.buffer.name}` has shape {self.shape}"
                raise BoundsError(f"index out of bounds: {self._element(indices)}, but {found}", span)
            element += index * self.strides[axis]
        offset = self.base + element * self.itemsize
        if not 0 <= offset <= self.last:
            found = f"the {self.memory.count} elements of `{self.memory.name}`"
            raise BoundsError(f"index out of bounds: {self._element(indices)} lies outside {found}", span)
        return offset

    def _element(self, indices: Sequence[Any]) -> str:
        return f"`{self.buffer.name}[{', '.join(map(str, indices))}]`" if indices else f"`{self.buffer.name}`"

    # One element

    def load(self, thread: Thread, span: Span | None, *indices: Any) -> Any:
        offset = self._locate(span, indices)
        memory = self.memory
        if thread.path and memory.checked:
            now = Access(thread.path, thread.step, span, "reads")
            self._check_race(memory.writes.get(offset), now, indices)
            # An earlier reader is kept for as long as it could still race with something.
            earlier = memory.reads.get(offset)
            if earlier is None or not earlier.concurrent_with(now):
                memory.reads[offset] = now
        return self._read(offset, span, indices)

    def store(self, thread: Thread, span: Span | None, value: Any, *indices: Any) -> None:
        offset = self._locate(span, indices)
        if thread.path and self.memory.checked:
            self._note_write(offset, Access(thread.path, thread.step, span, "writes"), value, indices)
        self._write(offset, value)

    def update(self, thread: Thread, span: Span | None, combine: Any, value: Any, *indices: Any) -> Any:
        """What an atomic does."""
        offset = self._locate(span, indices)
        old = self._read(offset, span, indices)
        if thread.path and self.memory.checked:
            self._note_write(offset, Access(thread.path, thread.step, span, "writes", True), None, indices)
        self._write(offset, combine(old, value))
        return old

    def _read(self, offset: int, span: Span | None, indices: Sequence[Any]) -> Any:
        try:
            return self._fetch(offset)
        except KeyError:
            if not self.memory.checked:
                return np.zeros(self.buffer.dtype.lanes, self.dtype).squeeze()[()]
            hint = "; each iteration has a copy of its own" if self.memory.owner else ""
            message = f"{self._element(indices)} is read before anything is written to it{hint}"
            raise ProgramError(message, span) from None

    def _fetch(self, offset: int) -> Any:
        size = self.dtype.itemsize
        if size == self.itemsize:
            return self.memory.read(offset, self.dtype)
        lanes = range(offset, offset + self.itemsize, size)
        return np.array([self.memory.read(lane, self.dtype) for lane in lanes], self.dtype)

    def _write(self, offset: int, value: Any) -> None:
        if self.dtype.itemsize == self.itemsize:
            self.memory.write(offset, self.dtype, value)
        else:
            for lane, part in enumerate(value):
                self.memory.write(offset + lane * self.dtype.itemsize, self.dtype, part)

    # Races

    def _note_write(self, offset: int, now: Access, value: Any, indices: Sequence[Any]) -> None:
        memory = self.memory
        last = memory.writes.get(offset)
        pair = last and last.concurrent_with(now)
        atomics = [now.atomic, bool(last and last.atomic)]
        # GPU threads that a statement does not depend on all store the same value, which is harmless.
        on_gpu = pair and pair[0].loop.thread and not any(atomics)
        if not (on_gpu and self._fetch(offset).tobytes() == value.tobytes()):
            self._check_race(memory.reads.get(offset), now, indices)
            if not all(atomics):
                self._check_race(last, now, indices)
        if not (now.atomic and pair):
            memory.writes[offset] = now

    def _check_race(self, earlier: Access | None, later: Access, indices: Sequence[Any]) -> None:
        if earlier is None or (pair := earlier.concurrent_with(later)) is None:
            return
        then, now = pair
        name = now.loop.loop_var.name
        where = f" on line {earlier.span.position[0]}" if earlier.span else ""
        first = f"iteration {name} = {now.value} {later.action} {self._element(indices)}"
        second = f"iteration {name} = {then.value} {earlier.action}{where}"
        raise RaceError(f"race: {first}, which {second} at the same time", later.span)

    # Vectors, whose last index has several lanes. A `mask` has one lane for each of the value's.

    def gather(self, thread: Thread, span: Span | None, mask: Any, *indices: Any) -> Any:
        result = np.zeros((np.size(indices[-1]), self.buffer.dtype.lanes), self.dtype)
        for lane, place in _lanes(mask, indices):
            result[lane] = self.load(thread, span, *place)
        return result.ravel()

    def scatter(self, thread: Thread, span: Span | None, mask: Any, value: Any, *indices: Any) -> None:
        parts = value.reshape(np.size(indices[-1]), -1)
        for lane, place in _lanes(mask, indices):
            self.store(thread, span, parts[lane].squeeze()[()], *place)

    def snapshot(self) -> Any:
        """The contents, for a debugger, with the elements that are unset masked."""
        lanes = self.buffer.dtype.lanes
        result = np.ma.array(np.zeros(self.shape + (lanes,) * (lanes > 1), self.dtype), mask=True)
        for place in np.ndindex(self.shape):
            with contextlib.suppress(KeyError, BoundsError):
                result[place] = self._fetch(self._locate(None, place))
        return result[()] if np.ma.is_masked(result) else result.data[()]


def _lanes(mask: Any, indices: Sequence[Any]) -> list[tuple[int, tuple[Any, ...]]]:
    places = list(zip(*np.broadcast_arrays(*map(np.atleast_1d, indices)), strict=True))
    wanted = np.reshape(mask if np.ndim(mask) else [mask] * len(places), (len(places), -1))
    return [(lane, place) for lane, place in enumerate(places) if wanted[lane].any()]
