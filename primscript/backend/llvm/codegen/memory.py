"""Loads and stores of scalars and vectors, and the lane shuffles that they need."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from primscript.backend.llvm.codegen.writer import (
    FunctionWriter,
    Value,
    lane_numbers,
    memory_type,
    overload,
    value_type,
    vector,
)
from primscript.backend.targets.cpu import LINE_BYTES
from primscript.ir.core.dtype import DType

# Up to this stride, loading the whole stretch and dropping lanes beats loading lane by lane.
_WIDE_STRIDE = 4


class Place(NamedTuple):
    """Where a value is. With a `stride`, `offset` is that of the first lane; without, of each."""

    base: Value
    dtype: DType
    offset: Value | None
    stride: int | Value | None = 1
    mask: Value | None = None


class MemoryWriter(FunctionWriter):
    def shuffle(self, a: Value, b: Value | None, lanes: Sequence[int]) -> Value:
        element = a.type.split(" x ")[1].rstrip(">")
        other = Value(a.type, "poison") if b is None else b
        return self.emit(f"<{len(lanes)} x {element}>", f"shufflevector {a}, {other}, {lane_numbers(lanes)}")

    def halves(self, parts: Sequence[Value], width: int) -> tuple[Value, Value | None]:
        """Vectors of one width laid end to end, as the two operands of a shuffle."""
        while len(parts) > 2:
            width *= 2
            parts = [self.shuffle(a, b, range(width)) for a, b in zip_longest(parts[::2], parts[1::2])]
        return parts[0], parts[1] if len(parts) > 1 else None

    def splat(self, value: Value, lanes: int) -> Value:
        kind = vector(value.type, lanes)
        first = self.emit(kind, f"insertelement {kind} poison, {value}, i32 0")
        return self.emit(kind, f"shufflevector {first}, {kind} poison, <{lanes} x i32> zeroinitializer")

    def lane(self, value: Value, number: int) -> Value:
        if not value.type.startswith("<"):
            return value
        return self.emit(value.type.split(" x ")[1].rstrip(">"), f"extractelement {value}, i32 {number}")

    def lane_bits(self, test: Value, lanes: int) -> Value:
        return self.emit(f"i{lanes}", f"bitcast {test} to i{lanes}")

    def any_lane(self, test: Value, lanes: int) -> Value:
        return self.emit("i1", f"icmp ne {self.lane_bits(test, lanes)}, 0")

    def pack(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        result = Value(vector(values[0].type, len(values)), "poison")
        for number, value in enumerate(values):
            result = self.emit(result.type, f"insertelement {result}, {value}, i32 {number}")
        return result

    def pointer(self, base: Value, dtype: DType, index: Value | None) -> Value:
        if index is None:
            return base
        kind = re.sub(r"i\d+", "ptr", index.type)
        return self.emit(kind, f"getelementptr {memory_type(dtype.scalar)}, {base}, {index}")

    def address(self, place: Place) -> Value:
        return self.pointer(place.base, place.dtype, place.offset)

    def lane_pointers(self, place: Place) -> Value:
        first = self.address(place)
        if place.stride is None:
            return first
        assert isinstance(place.stride, int)
        steps = lane_numbers([n * place.stride for n in range(place.dtype.lanes)], "i64")
        return self.pointer(first, place.dtype, steps)

    def lane_places(self, place: Place) -> Iterator[Place]:
        if place.stride is None and place.offset:
            lanes = range(place.dtype.lanes)
            yield from (Place(place.base, place.dtype.scalar, self.lane(place.offset, n)) for n in lanes)
            return
        step = place.stride if isinstance(place.stride, Value) else Value("i64", str(place.stride))
        pointer = self.address(place)
        for _ in range(place.dtype.lanes):
            yield Place(pointer, place.dtype.scalar, None)
            pointer = self.pointer(pointer, place.dtype, step)

    def reverse(self, value: Value, lanes: int) -> Value:
        return self.shuffle(value, None, range(lanes - 1, -1, -1))

    def forwards(self, place: Place) -> Place:
        """The same elements as a place whose stride is -1, in the order of memory."""
        first, lanes = self.address(place), place.dtype.lanes
        mask = place.mask and self.reverse(place.mask, lanes)
        return Place(first, place.dtype, Value("i64", str(1 - lanes)), 1, mask)

    def load(self, place: Place) -> Value:
        dtype = place.dtype
        raw = self._load(place, memory_type(dtype), f"align {dtype.scalar.itemsize}")
        return self.emit(value_type(dtype), f"icmp ne {raw}, zeroinitializer") if dtype.is_bool else raw

    def _load(self, place: Place, kind: str, align: str) -> Value:
        dtype, stride, mask = place.dtype, place.stride, place.mask
        lanes, zeros = dtype.lanes, Value(kind, "zeroinitializer")
        if stride == 1:
            pointer = self.address(place)
            if mask is None:
                return self.emit(kind, f"load {kind}, {pointer}, {align}")
            return self.call(kind, f"llvm.masked.load.{overload(dtype)}.p0", pointer, mask, zeros)
        if stride == -1:
            return self.reverse(self._load(self.forwards(place), kind, align), lanes)
        if mask is None and isinstance(stride, int) and 0 < abs(stride) <= _WIDE_STRIDE:
            lowest = min(stride * (lanes - 1), 0)
            pointer = self.pointer(self.address(place), dtype, Value("i64", str(lowest)))
            stretch = vector(memory_type(dtype.scalar), abs(stride) * (lanes - 1) + 1)
            whole = self.emit(stretch, f"load {stretch}, {pointer}, {align}")
            return self.shuffle(whole, None, [n * stride - lowest for n in range(lanes)])
        gathers = "avx512f" in self.module.machine.features  # before that, loading by lane is as fast
        if mask is None and not (gathers and stride is None):
            return self.pack([self._load(at, memory_type(at.dtype), align) for at in self.lane_places(place)])
        if not gathers:
            return self.emit(kind, f"select {mask}, {self._load(self.unmasked(place), kind, align)}, {zeros}")
        name = f"llvm.masked.gather.{overload(dtype)}.v{lanes}p0"
        return self.call(kind, name, self.lane_pointers(place), mask or _all_lanes(lanes), zeros)

    def unmasked(self, place: Place) -> Place:
        """A gather whose idle lanes read a harmless element, where LLVM would branch for each lane."""
        assert place.mask and place.offset
        offsets, lanes = place.offset, place.dtype.lanes
        if isinstance(place.stride, int):
            steps = lane_numbers([n * place.stride for n in range(lanes)], "i64")
            offsets = self.emit(steps.type, f"add {self.splat(offsets, lanes)}, {steps.name}")
        offsets = self.emit(offsets.type, f"select {place.mask}, {offsets}, {offsets.type} zeroinitializer")
        # With no lane active, the buffer may be empty.
        spare = self.module.add_constant(Value("i64", "0"), 8)
        base = self.emit("ptr", f"select {self.any_lane(place.mask, lanes)}, {place.base}, {spare}")
        return Place(base, place.dtype, offsets, None)

    def store(self, place: Place, value: Value) -> None:
        if place.stride == -1:
            place, value = self.forwards(place), self.reverse(value, place.dtype.lanes)
        if place.stride not in (None, 1) and place.mask is None:
            for lane, at in enumerate(self.lane_places(place)):
                self.store(at, self.lane(value, lane))
            return
        dtype, mask = place.dtype, place.mask
        if dtype.is_bool:
            value = self.emit(memory_type(dtype), f"zext {value} to {memory_type(dtype)}")
        if place.stride != 1:
            name = f"llvm.masked.scatter.{overload(dtype)}.v{dtype.lanes}p0"
            self.call("void", name, value, self.lane_pointers(place), mask or _all_lanes(dtype.lanes))
            return
        pointer = self.address(place)
        whole = f"store {value}, {pointer}, align {dtype.scalar.itemsize}"
        if mask is None:
            self.do(whole)
            return
        # Before AVX-512 a masked store takes ten times as long on some processors, and most masks are full.
        is_full = self.emit("i1", f"icmp eq {self.lane_bits(mask, dtype.lanes)}, -1")
        partial, done = self.label("partial"), self.label("stored")
        self.branch(is_full, self.label("full"), partial)
        self.do(whole)
        self.jump(done, partial)
        self.call("void", f"llvm.masked.store.{overload(dtype)}.p0", value, pointer, mask)
        self.jump(done)

    def prefetch(self, place: Place, ahead: Value) -> None:
        """Ask for the lines that lie `ahead` elements past a place. An address out of bounds does no harm."""
        first = self.pointer(self.address(place), place.dtype, ahead)
        for lane in range(0, place.dtype.lanes, LINE_BYTES // place.dtype.scalar.itemsize):
            line = self.pointer(first, place.dtype, Value("i64", str(lane)))
            self.call("void", "llvm.prefetch.p0", line, *(Value("i32", n) for n in ("0", "3", "1")))

    def stream(self, place: Place, value: Value, alignment: int, wanted: Value) -> None:
        """Store past the caches, if that is `wanted` and the address has the alignment that it needs."""
        pointer = self.address(place)
        low = self.emit("i64", f"and {self.emit('i64', f'ptrtoint {pointer} to i64')}, {alignment - 1}")
        aligned = self.emit("i1", f"icmp eq {low}, 0")
        usual, done = self.label("cached"), self.label("stored")
        self.branch(self.emit("i1", f"and {aligned}, {wanted.name}"), self.label("streamed"), usual)
        self.do(f"store {value}, {pointer}, align {alignment}, !nontemporal !{{i32 1}}")
        # Without this, LLVM would merge the two stores into a usual one.
        self.do('fence syncscope("singlethread") release')
        self.jump(done, usual)
        self.store(place, value)
        self.jump(done)


def _all_lanes(lanes: int) -> Value:
    return Value(f"<{lanes} x i1>", "splat (i1 true)")
