"""An expression as one vector, with a lane for each of a list of loop iterations.

The iterations are constants, so each load becomes whole vectors and a shuffle, in whatever order they lie.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.analyzer import is_index
from primscript.ir.arith.ranges import value_range
from primscript.ir.core import Buffer, E, find, ops, replace, walk
from primscript.ir.core.dtype import INT32, dtype_of
from primscript.ir.core.intrinsics import reinterpret
from primscript.ir.core.node import children

Point = tuple[int, ...]  # a value for each loop


class NoPackedForm(Exception):
    """An index depends on the loops in some other way than by constant offsets."""


def concatenate(vectors: Sequence[E.PrimExpr]) -> E.PrimExpr:
    if len(vectors) == 1:
        return vectors[0]
    halves = concatenate(vectors[: len(vectors) // 2]), concatenate(vectors[len(vectors) // 2 :])
    return E.Shuffle(halves, tuple(range(sum(half.dtype.lanes for half in halves))))


class Packer:
    def __init__(self, known: Analyzer, loops: dict[E.Var, int], term: E.PrimExpr) -> None:
        """For the parts of a term. `loops` has the extent of each, and `known` holds inside them all."""
        self.known, self.loops, self.term = known, loops, term
        self.indices = {load: known.poly(*load.indices) for load in find(term, E.BufferLoad) if load.indices}
        self.points: list[Point] = list(itertools.product(*map(range, loops.values())))
        self.widens_first = False  # bytes are shifted in 32-bit lanes, as suits a result in those
        self.table, self.runs = functools.cache(self._table), functools.cache(self._runs)

    def varies(self, expr: E.PrimExpr) -> bool:
        return not self.loops.keys().isdisjoint(find(expr, E.Var))

    def _table(self, poly: Poly) -> dict[Point, Poly]:
        """The polynomial's value at each point."""
        moving, base = poly.partition(self.loops)
        if moving.volatile:
            raise NoPackedForm
        values = {point: dict(zip(self.loops, map(Poly.of, point), strict=True)) for point in self.points}
        return {point: base + self.known.substitute(moving, value) for point, value in values.items()}

    def constants(self, expr: Any) -> dict[Point, int] | None:
        """The values of an expression that depends on the loops alone, as a shift by `k % 2 * 4` does."""
        while isinstance(expr, E.Cast) and expr.value.dtype.is_int:
            if value_range(expr) != value_range(expr.value):
                return None
            expr = expr.value
        poly = self.known.exact(expr) if isinstance(expr, E.PrimExpr) and is_index(expr) else None
        if poly is None or poly.volatile or not poly.vars or not poly.vars <= self.loops.keys():
            return None
        table: dict[Point, Any] = {point: value.constant for point, value in self.table(poly).items()}
        return None if None in table.values() else table

    def phases(self) -> list[list[Point]]:
        """The points, grouped so that each group unpacks the same bits of every byte."""
        parts = walk(self.term, lambda item: not isinstance(item, E.BufferLoad) and not self.constants(item))
        tables = list(filter(None, map(self.constants, parts)))
        groups: dict[Point, list[Point]] = {}
        for point in self.points:
            groups.setdefault(tuple(table[point] % 8 for table in tables), []).append(point)
        return list(groups.values())

    def lies_across(self) -> bool:
        """Whether some load has neighbouring elements in neighbouring values of the first loop."""
        return any(index.stride(next(iter(self.loops))) == 1 for index in self.indices.values())

    def pack(self, expr: E.PrimExpr, points: Sequence[Point]) -> E.PrimExpr:
        if not self.varies(expr):
            return ops.broadcast(expr, len(points))
        if table := self.constants(expr):
            values = list(dict.fromkeys(table[point] for point in points))
            if len(values) == 1:
                return ops.const(values[0], expr.dtype.with_lanes(len(points)))
            constants = tuple(ops.const(value, expr.dtype) for value in values)
            return E.Shuffle(constants, tuple(values.index(table[point]) for point in points))
        if isinstance(expr, E.BufferLoad):
            return self.load(expr, points)
        if (field := self.bit_field(expr, points)) is not None:
            return field
        operands: list[Any] = [self.pack(child, points) for child in children(expr)]  # type: ignore[arg-type]
        if isinstance(expr, E.Cast):
            return ops.cast(operands[0], expr.dtype)
        if isinstance(expr, E.Call):
            return replace(expr, dtype=expr.dtype.with_lanes(len(points)), args=tuple(operands))
        if isinstance(expr, E.Var):
            raise NoPackedForm
        return type(expr)(*operands)

    def bit_field(self, expr: E.PrimExpr, points: Sequence[Point]) -> E.PrimExpr | None:
        """`(W[i] >> shift) & mask` from the one byte that holds it, in a little-endian word."""
        match expr:
            case E.Call(_, "bitwise_and", (E.Call(_, "shift_right", (word, shift)), E.IntImm() as mask)):
                if isinstance(word, E.Cast) and word.dtype.bits >= word.value.dtype.bits:
                    word = word.value
            case _:
                return None
        table = self.constants(shift)
        if table is None or not isinstance(word, E.BufferLoad) or not word.dtype.is_int:
            return None
        shifts = [table[point] for point in points]
        bit = shifts[0] % 8
        is_one_field = all(s % 8 == bit and 0 <= s < word.dtype.bits for s in shifts)
        if not is_one_field or not 0 <= mask.value << bit < 256:
            return None
        holders = self.load(word, points, [s // 8 for s in shifts])
        if self.widens_first:  # LLVM would move a cast past the shift
            zeros, count = ops.const(0, holders.dtype), len(points)
            lanes = (count if byte else lane for lane in range(count) for byte in range(4))
            holders = reinterpret(INT32.with_lanes(count), E.Shuffle((holders, zeros), tuple(lanes)))
        return ops.cast((holders >> bit) & mask.value, expr.dtype)

    def load(self, load: E.BufferLoad, points: Sequence[Point], bytes_: Sequence[int] = ()) -> E.PrimExpr:
        """The elements at the points, or else the given byte of each."""
        size, dtype = load.dtype.itemsize if bytes_ else 1, load.indices[0].dtype
        table, runs = self.table(self.indices[load]), self.runs(load.buffer, max(len(points) // size, 1))
        needed = dict.fromkeys(runs[table[point]] for point in points)
        loads = [replace(load, indices=(ops.ramp(run[0].to_expr(dtype), 1, len(run)),)) for run in needed]
        whole, at = concatenate(loads), {place: n for n, place in enumerate(itertools.chain(*needed))}
        if bytes_:
            whole = reinterpret(dtype_of("uint8").with_lanes(len(at) * size), whole)
        offsets = bytes_ or [0] * len(points)
        return _shuffle(whole, [at[table[p]] * size + byte for p, byte in zip(points, offsets, strict=True)])

    def _runs(self, buffer: Buffer, longest: int) -> dict[Poly, tuple[Poly, ...]]:
        """For each element that the term reads, the run of neighbours that is loaded with it."""
        tables = (self.table(index) for load, index in self.indices.items() if load.buffer is buffer)
        runs: dict[Poly, list[Poly]] = {}
        for place in sorted({place for table in tables for place in table.values()}, key=lambda p: p.offset):
            before = runs.get(place - 1, [])
            runs[place] = before if len(before) < longest else []
            runs[place].append(place)
        return {place: tuple(run) for place, run in runs.items()}


def _shuffle(vector: E.PrimExpr, lanes: list[int]) -> E.PrimExpr:
    count, bits = vector.dtype.lanes, vector.dtype.lanes * vector.dtype.bits
    if lanes == list(range(count)):
        return vector
    if bits in (16, 32) and lanes == list(range(count)) * (len(lanes) // count):  # one word, broadcast
        words = ops.broadcast(reinterpret(f"int{bits}", vector), len(lanes) // count)
        return reinterpret(vector.dtype.with_lanes(len(lanes)), words)
    return E.Shuffle((vector,), tuple(lanes))
