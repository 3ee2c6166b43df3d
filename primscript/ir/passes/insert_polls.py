"""Make long loops poll the runtime, so that Ctrl-C can stop them.

                                   for first, last in strips of range(m):
for i in range(m):                     fuel -= (last - first) * 12 * n
    for j in range(n):       ->        if fuel < 0: poll(); fuel = FUEL
        B[i, j] = A[i, j]              for i in range(first, last):
                                           for j in range(n): B[i, j] = A[i, j]

Work is counted in nodes of the IR. An innermost `for` gets nothing inside it, so it still vectorises
and keeps its registers: if it may be long it is strip-mined, unless it only runs along a row of an array.
"""

from typing import NamedTuple

from primscript.ir.analysis.symbols import definitions
from primscript.ir.arith import Analyzer
from primscript.ir.core import SCALAR, Buffer, E, IRModule, Node, S, ops, replace, walk
from primscript.ir.core.dtype import INT64, UINT64

FUEL = 1 << 20  # between polls: 10 us to 10 ms of work, and a poll takes 30 ns
_SUBSTANTIAL = 1 << 10  # beside this much work, a test of the fuel is under 1%
_CHEAP = 1 << 8  # so little for each element that a row takes about as long as reading it
# What runs elsewhere has fuel of its own, and may leave that much unreported in each chunk or call.
_PARALLEL_LOOP = FUEL // 4
_LONG_CALL = FUEL // 64
_EXTERNAL_CALL = FUEL // 256


class Poll(S.Stmt):
    """Ask the runtime whether to go on, and fail with its status if not."""

    __slots__ = ()


class _Metered(NamedTuple):
    stmt: S.Stmt
    work: int  # at most, besides its `rows` and what it takes from the fuel itself
    uses_fuel: bool
    rows: tuple[E.PrimExpr, ...] = ()  # the work of loops that never poll, however long they are

    @property
    def total(self) -> E.PrimExpr:
        return ops.cast(sum(self.rows, self.work), INT64)


def insert_polls(body: S.Stmt, lowered: IRModule) -> S.Stmt:
    """`body` is one thread's work. Parallel loops are left alone: pass each chunk as a serial loop."""
    meter = _Meter(body, lowered)
    metered = meter.statement(body, False)
    return S.seq(S.Allocate(meter.fuel), meter.refill(), metered.stmt) if metered.uses_fuel else body


class _Meter:
    def __init__(self, body: S.Stmt, module: IRModule) -> None:
        self.module, self.locals = module, definitions(body)
        self.fuel = Buffer("fuel", (), INT64, SCALAR)
        self.call_work: dict[str, int] = {}

    def refill(self) -> S.Stmt:
        return S.BufferStore(self.fuel, ops.const(FUEL, INT64), ())

    def spend(self, work: E.PrimExpr) -> S.Stmt:
        return S.BufferStore(self.fuel, self.fuel[()] - work, ())

    def check(self, work: E.PrimExpr) -> S.Stmt:
        return S.seq(self.spend(work), S.when(self.fuel[()] < 0, S.seq(Poll(), self.refill())))

    def statement(self, stmt: S.Stmt, in_loop: bool) -> _Metered:
        if isinstance(stmt, S.For) and stmt.kind == S.ForKind.PARALLEL:
            return _Metered(stmt, _PARALLEL_LOOP, False)
        parts: list[_Metered] = []

        def visit(body: S.Stmt) -> S.Stmt:
            parts.append(self.statement(body, in_loop or isinstance(stmt, S.For | S.While)))
            return parts[-1].stmt

        result = S.map_bodies(stmt, visit)
        own = walk(stmt, lambda item: item is stmt or not isinstance(item, S.Stmt))
        work = sum(map(self.work_of, own)) + sum(part.work for part in parts)
        rows = tuple(row for part in parts for row in part.rows)
        metered = _Metered(result, work, any(part.uses_fuel for part in parts), rows)
        if isinstance(result, S.While):
            return _Metered(replace(result, body=S.seq(self.check(metered.total), result.body)), work, True)
        return self.loop(result, metered, in_loop) if isinstance(result, S.For) else metered

    def work_of(self, item: Node) -> int:
        if isinstance(item, E.FuncCall):
            if item.callee not in self.call_work:
                callee = self.statement(self.module.kernels()[item.callee].body, False)
                self.call_work[item.callee] = callee.work + _LONG_CALL * callee.uses_fuel
            return self.call_work[item.callee]
        return _EXTERNAL_CALL if isinstance(item, E.Call) and item.op in ("call_extern", "print") else 1

    def loop(self, loop: S.For, iteration: _Metered, in_loop: bool) -> _Metered:
        work, known = iteration.work, Analyzer()
        trips = known.greatest(known.poly(loop.stop) - known.poly(loop.start))
        is_fixed = not iteration.uses_fuel and not iteration.rows
        if trips is not None and trips * work <= FUEL and (is_fixed or loop.kind == S.ForKind.UNROLLED):
            rows = tuple(row * trips for row in iteration.rows)
            return _Metered(loop, max(trips, 1) * work, iteration.uses_fuel, rows)
        inner = S.find_statements(loop.body, S.For)
        is_light = work <= _CHEAP or all(part.kind == S.ForKind.UNROLLED for part in inner)
        if in_loop and is_fixed and is_light and _runs_along_array(loop):
            return self.row(loop, work)
        if iteration.uses_fuel or work >= _SUBSTANTIAL or S.find_statements(loop.body, S.Break):
            return _Metered(replace(loop, body=S.seq(self.check(iteration.total), loop.body)), 1, True)
        return _Metered(self.strip_mined(loop, iteration.total), 1, True)

    def row(self, loop: S.For, work: int) -> _Metered:
        """A loop that never polls. A loop around it pays for it, if that one can tell its length."""
        if all(map(self.is_invariant, walk((loop.start, loop.stop)))):
            return _Metered(loop, 1, False, (_capped_trips(loop) * work,))
        start, stop = (E.Var(name, loop.loop_var.dtype) for name in ("start", "stop"))
        bounds = S.Bind(start, loop.start), S.Bind(stop, loop.stop)
        named = replace(loop, start=start, stop=stop)
        return _Metered(S.seq(*bounds, self.spend(_capped_trips(named) * work), named), 1, True)

    def is_invariant(self, item: Node) -> bool:
        """Whether the node could be evaluated anywhere in the body, to the same value."""
        if isinstance(item, E.Div | E.Mod):
            return (E.int_value(item.b) or 0) > 0
        is_shift = isinstance(item, E.Call) and item.op == "shift_right"
        is_plain = isinstance(item, E.Var | E.IntImm | E.Cast | E.Binary | E.Select) or is_shift
        return is_plain and item not in self.locals

    def strip_mined(self, loop: S.For, work: E.PrimExpr) -> S.Stmt:
        dtype = loop.loop_var.dtype
        position, trips = Buffer("position", (), dtype, SCALAR), E.Var("trips", UINT64)
        first, stop = E.Var("first", dtype), E.Var("stop", dtype)
        longest = ops.cast(ops.truncdiv(FUEL, work) + 1, UINT64)
        if count := E.int_value(longest):  # a power of two, so that vectors divide it
            longest = ops.const(1 << (count.bit_length() - 1), UINT64)
        strip = S.seq(
            S.Bind(first, position[()]),
            S.Bind(trips, ops.minimum(ops.cast(stop, UINT64) - ops.cast(first, UINT64), longest)),
            S.BufferStore(position, first + ops.cast(trips, dtype), ()),
            self.check(ops.cast(trips, INT64) * work),
            replace(loop, start=first, stop=position[()]),
        )
        bounds = S.Allocate(position), S.BufferStore(position, loop.start, ()), S.Bind(stop, loop.stop)
        return S.seq(*bounds, S.While(position[()] < stop, strip))


def _capped_trips(loop: S.For) -> E.PrimExpr:
    return ops.minimum(ops.maximum(ops.cast(loop.stop, INT64) - ops.cast(loop.start, INT64), 0), FUEL)


def _runs_along_array(loop: S.For) -> bool:
    """Whether each iteration reaches a new element, so that the size of an array bounds the loop."""
    for item in walk(loop.body, lambda part: not isinstance(part, S.IfThenElse | E.IfThenElseExpr)):
        if isinstance(item, E.BufferLoad | S.BufferStore) and item.indices and item.predicate is None:
            index = item.indices[0].base if isinstance(item.indices[0], E.Ramp) else item.indices[0]
            stride = Analyzer().poly(index).stride(loop.loop_var) if index.dtype.lanes == 1 else None
            if stride is not None and stride != 0:
                return True
    return False
