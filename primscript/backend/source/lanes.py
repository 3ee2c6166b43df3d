"""Vectors taken a lane at a time, as scalars.

lane_of(A[T.Ramp(i, 1, 4)] * T.Broadcast(x, 4), 2)    gives    A[i + 2] * x
"""

import functools
from collections.abc import Callable, Generator

from primscript.ir.core import Buffer, E, Node, PrimFunc, S, ops, replace, rewrite
from primscript.ir.core.dtype import DType, dtype_of
from primscript.ir.core.expr import PrimExpr
from primscript.ir.core.intrinsics import reinterpret
from primscript.ir.core.node import descend, each

Lane = int | PrimExpr
_Steps = Generator[tuple[PrimExpr, Lane], PrimExpr, PrimExpr]


def contiguous_start(index: PrimExpr) -> PrimExpr | None:
    """The first of the indices, if they are neighbours."""
    return index.base if isinstance(index, E.Ramp) and E.int_value(index.stride) == 1 else None


def vector_locals_as_arrays(func: PrimFunc) -> PrimFunc:
    """For a dialect with no vector types: a mutable vector becomes an array of its lanes."""
    vectors = (s.buffer for s in S.find_statements(func.body, S.Allocate) if s.buffer.dtype.lanes > 1)
    arrays = {old: Buffer(old.name, ops.shape(old.dtype.lanes), old.dtype.scalar, "local") for old in vectors}

    def rule(item: Node) -> Node | None:
        old = getattr(item, "buffer", None)
        if old not in arrays:
            return None
        if isinstance(item, E.BufferLoad | S.BufferStore):
            return replace(item, buffer=arrays[old], indices=(ops.ramp(0, 1, old.dtype.lanes),))
        return replace(item, buffer=arrays[old])

    return func.with_body(rewrite(func.body, rule)) if arrays else func


def lane_of(expr: PrimExpr, lane: Lane, ready: Callable[[PrimExpr, Lane], PrimExpr | None]) -> PrimExpr:
    """`ready` gives the lanes of vectors that are already computed, and None for the rest."""
    done: dict[tuple[int, Lane], PrimExpr] = {}
    lets: dict[PrimExpr, PrimExpr] = {}

    def step(task: tuple[PrimExpr, Lane]) -> _Steps:
        item, at = task
        if item.dtype.lanes == 1 and item is not expr:
            return item
        if (key := (id(item), at)) not in done:
            found = ready(item, at)
            if found is None and isinstance(item, E.Let) and item.var.dtype.lanes > 1:
                lets[item.var] = item.value
                found = yield item.body, at
            elif item in lets:
                found = yield lets[item], at
            done[key] = (yield from _lane(item, at)) if found is None else found
        return done[key]

    return descend(step, (expr, lane))


def _lane(item: PrimExpr, at: Lane) -> _Steps:
    if isinstance(item, E.Ramp):
        return item.base + ops.cast(at, item.base.dtype) * item.stride
    if isinstance(item, E.Broadcast):
        return item.value
    if isinstance(item, E.Shuffle):
        return (yield from _shuffled(item, at))
    if isinstance(item, E.Call) and item.op == "reinterpret" and item.args[0].dtype.lanes != item.dtype.lanes:
        return (yield from _reinterpreted(item.args[0], item.dtype.scalar, at))
    if isinstance(item, E.BufferLoad):
        load = replace(item, indices=((yield item.indices[0], at),), predicate=None)
        if item.predicate is None:
            return load
        return E.IfThenElseExpr((yield item.predicate, at), load, ops.const(0, load.dtype))
    changes: dict[str, object] = {"dtype": item.dtype.scalar} if "dtype" in item.plan.arguments else {}
    for name in item.plan.children:
        old = getattr(item, name)
        parts = yield from each((part, at) for part in (old if isinstance(old, tuple) else (old,)))
        changes[name] = tuple(parts) if isinstance(old, tuple) else parts[0]
    return replace(item, **changes)


def _shuffled(item: E.Shuffle, at: Lane) -> _Steps:
    sources = [(vector, lane) for vector in item.vectors for lane in range(vector.dtype.lanes)]
    if isinstance(at, int):
        return (yield sources[item.indices[at]])
    result = yield sources[item.indices[0]]
    for lane, index in enumerate(item.indices[1:], 1):
        result = E.IfThenElseExpr(ops.eq(at, lane), (yield sources[index]), result)
    return result


def _reinterpreted(value: PrimExpr, dtype: DType, at: Lane) -> _Steps:
    """Lanes are joined or cut in little-endian order."""
    old, new = dtype_of(f"uint{value.dtype.bits}"), dtype_of(f"uint{dtype.bits}")
    if old.bits > new.bits:
        count = old.bits // new.bits
        source = at // count if isinstance(at, int) else ops.truncdiv(at, count)
        part = at % count if isinstance(at, int) else ops.truncmod(at, count)
        whole = reinterpret(old, (yield value, source))
        return reinterpret(dtype, ops.cast(ops.shift_right(whole, ops.cast(part * new.bits, old)), new))
    count, parts = new.bits // old.bits, []
    for piece in range(count):
        bits = ops.cast(reinterpret(old, (yield value, at * count + piece)), new)
        parts.append(ops.shift_left(bits, piece * old.bits))
    return reinterpret(dtype, functools.reduce(ops.bitwise_or, parts))
