"""Loop bounds that come from data: confine them to the arrays that the loop walks, and guess their values.

for i in range(m):                   if some L[i] > n: the loops as written; return
    for j in range(L[i]):      ->    for i in range(m):
        Y[i, j] = X[i, j]                for j in range(max(min(L[i], n), 0)): Y[i, j] = X[i, j]

The clamps change nothing once the test has passed. They let every later step prove its bounds.
"""

import functools
import math
from collections.abc import Iterator

from primscript.backend.autoschedule import sizes
from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.symbols import definitions, fresh_copy, header, jumps_out, stored, symbols
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.region import sweep
from primscript.ir.core import SCALAR, Buffer, E, S, find, ops, replace, substitute, walk
from primscript.ir.core.dtype import INT32, INT64
from primscript.ir.core.intrinsics import has_effects, is_volatile
from primscript.ir.passes.normalize import widened

_LONGEST = 1 << 56  # elements, which no array has; a bound up to this can be rounded up to whole tiles
_WIDE = 1 << 30  # iterations, from which strips could not be counted in int32


def confined(body: S.Stmt, counts: set[E.Var], known: Analyzer) -> tuple[S.Stmt, S.Stmt]:
    """Code that tests the bounds and, if one fails, does all the work. Then the body with them clamped.

    `counts` are the scalar parameters that are no array's size, and so are data too.
    """
    confiner = _Confiner(body, counts)
    bounds = tuple(header(loop) for loop in S.find_statements(body, S.For))
    lets = tuple(let for let in S.find_statements(body, S.Bind) if let.var.dtype.is_int)
    if not confiner.is_loaded((bounds, lets)) or has_effects(body) or S.find_statements(body, S.Return):
        return S.seq(), body
    clamped, tests = confiner.body(body, known)
    # An assertion may be what keeps a later bound's load inside its array, so the tests must repeat them all.
    ours, written = (len(S.find_statements(part, S.AssertStmt)) for part in (tests, body))
    if (faults := confiner.faults) not in stored(tests) or ours < written:
        return S.seq(), body
    start = S.Allocate(faults), S.BufferStore(faults, ops.const(0, INT32), ())
    fallback = S.when(faults[()] > 0, S.seq(fresh_copy(body), S.Return()))
    return S.seq(*start, fresh_copy(tests), fallback), clamped


class _Confiner:
    def __init__(self, body: S.Stmt, counts: set[E.Var]) -> None:
        self.faults = Buffer("faults", (), INT32, SCALAR)
        self.own = definitions(body)
        # What is not known until the kernel runs. Its own buffers do not exist ahead of it.
        self.late: set[object] = {*stored(body), *(each for each in self.own if isinstance(each, Buffer))}
        self.loaded: set[object] = {*counts}  # and the lets whose values come from data

    def body(self, body: S.Stmt, known: Analyzer) -> tuple[S.Stmt, S.Stmt]:
        """The statements with their bounds clamped, and the slice of them that tests those."""
        parts = [self.statement(stmt, known) for stmt in S.statements(body)]
        tests = S.seq()
        for _, test in reversed(parts):
            if not isinstance(test, S.Bind) or test.var in symbols(tests):
                tests = S.seq(test, tests)
        return S.seq(*(clamped for clamped, _ in parts)), tests

    def statement(self, stmt: S.Stmt, known: Analyzer) -> tuple[S.Stmt, S.Stmt]:
        is_early = self.late.isdisjoint(symbols(header(stmt)))
        if isinstance(stmt, S.Bind):
            known.bind(stmt.var, stmt.value)
            self.late.update([] if is_early else [stmt.var])
            self.loaded.update([stmt.var] if self.is_loaded(stmt.value) else [])
            return stmt, stmt
        if isinstance(stmt, S.For) and is_early and not jumps_out(stmt.body):
            return self.loop(stmt, known)
        if isinstance(stmt, S.IfThenElse) and is_early:
            clamped, tests = zip(*(self.body(arm, known) for arm in S.bodies(stmt)), strict=True)
            sliced = S.seq() if all(map(S.is_empty, tests)) else _with_arms(stmt, iter(tests))
            return _with_arms(stmt, iter(clamped)), sliced
        return stmt, stmt if isinstance(stmt, S.AssertStmt) and is_early else S.seq()

    def is_loaded(self, value: object) -> bool:
        return is_volatile(value) or not self.loaded.isdisjoint(symbols(value))

    def loop(self, loop: S.For, known: Analyzer) -> tuple[S.Stmt, S.Stmt]:
        lets: list[S.Bind] = []
        clamped, test = loop, S.seq()
        if self.is_loaded(header(loop)) and (room := self.room(loop, known)) is not None:
            start, stop = (ops.cast(bound, INT64) for bound in (loop.start, loop.stop))
            strays = (start < stop) & ((start < room[0]) | (stop > room[1]))
            test = S.BufferStore(self.faults, self.faults[()] | ops.cast(strays, INT32), ())
            loop = loop if (E.int_value(room[1]) or _WIDE) < _WIDE else widened(loop)
            start = _clamped("start", loop.start, room, lets, known)
            clamped = replace(loop, start=start, stop=_clamped("stop", loop.stop, room, lets, known))
        body, inner = self.body(loop.body, known.enter(clamped))
        if loop.loop_var in symbols(inner):
            inner = replace(clamped, body=inner, kind=S.ForKind.SERIAL, annotations={})
        elif not S.is_empty(inner):
            inner = S.when(clamped.start < clamped.stop, inner)
        tests = test if S.is_empty(inner) else S.seq(test, *lets, inner)
        return S.seq(*lets, replace(clamped, body=body)), tests

    def room(self, loop: S.For, known: Analyzer) -> tuple[E.PrimExpr, E.PrimExpr] | None:
        """The range of the loop's variable in which its accesses are in bounds."""
        var, starts, stops, has_certain = loop.loop_var, [], [], False
        accesses = footprint(loop, known).accesses if var.dtype in (INT32, INT64) else []
        # A condition on data may keep an access in bounds, so those count only if there are no others.
        for access in sorted(accesses, key=lambda access: not access.context.certain):
            if access.context.guards or (has_certain and not access.context.certain):
                continue
            taps = {inner.loop_var for inner in access.context.loops if E.int_value(inner.extent)} - {var}
            for index, extent in zip(access.polys or (), access.buffer.shape, strict=False):
                rest = sweep(access.known, index - Poly.of(var), taps)
                if index.stride(var) == 1 and not index.volatile and rest is not None:
                    ends = -rest.low, known.poly(extent) - rest.high
                    if all(self.own.isdisjoint(end.vars) and not end.volatile for end in ends):
                        starts.append(ends[0].to_expr(INT64))
                        stops.append(ends[1].to_expr(INT64))
                        has_certain |= access.context.certain
        if not starts:
            return None
        start, stop = functools.reduce(ops.maximum, starts), functools.reduce(ops.minimum, stops)
        return (known.simplify(start), known.simplify(stop)) if known.fits(known.poly(start), INT32) else None


def _with_arms(stmt: S.Stmt, arms: Iterator[S.Stmt]) -> S.Stmt:
    return S.map_bodies(stmt, lambda _: next(arms))


def _clamped(
    name: str, bound: E.PrimExpr, room: tuple[E.PrimExpr, E.PrimExpr], lets: list[S.Bind], known: Analyzer
) -> E.PrimExpr:
    def named(value: E.PrimExpr) -> E.PrimExpr:
        if not is_volatile(value):
            return known.simplify(value)
        lets.append(S.Bind(E.Var(name, value.dtype), value))
        known.bind(lets[-1].var, value)
        return lets[-1].var

    # The analyzer keeps only a constant range for a let that loads, so a symbolic clamp stays outside it.
    if any(E.int_value(end) is None for end in room):
        is_wide = _LONGEST < known.interval(known.poly(bound))[1] < math.inf
        bound = named(ops.minimum(bound, _LONGEST) if is_wide else bound)
    return named(ops.cast(ops.maximum(ops.minimum(ops.cast(bound, INT64), room[1]), room[0]), bound.dtype))


def suppose_lengths(body: S.Stmt) -> None:
    """A length is taken to fill its row. Segments are taken to share their array equally."""
    lets: dict[E.Var, E.PrimExpr] = {}
    for let in S.find_statements(body, S.Bind):
        lets[let.var] = substitute(let.value, lets)
    sources = {var: loads[0].buffer for var, value in lets.items() if (loads := find(value, E.BufferLoad))}
    for loop in S.find_statements(body, S.For):
        starts, stops = ([v for v in find(end, E.Var) if v in sources] for end in (loop.start, loop.stop))
        walked = list(_walked(loop, lets)) if stops else []
        for var in stops if walked else ():
            pieces = max(_typical(sources[var].size) - 1, 1)
            shares = (_typical(size) // (pieces if starts or is_offset else 1) for size, is_offset in walked)
            share = max(min(shares), 1)
            first = share * (pieces // 2) if starts else 0
            sizes.suppose(var, first + share)
            for start in starts:
                sizes.suppose(start, first)


def _walked(loop: S.For, lets: dict[E.Var, E.PrimExpr]) -> Iterator[tuple[E.PrimExpr, bool]]:
    """The extent of each dimension that the loop steps along, and whether it starts at a loaded offset."""
    for item in walk(loop.body):
        if isinstance(item, E.BufferLoad | S.BufferStore):
            for index, extent in zip(item.indices, item.buffer.shape, strict=True):
                index = substitute(index, lets)
                if loop.loop_var in set(walk(index, lambda part: not isinstance(part, E.BufferLoad))):
                    yield extent, is_volatile(index)


def _typical(size: E.PrimExpr) -> int:
    return sizes.estimate(Analyzer().poly(size))
