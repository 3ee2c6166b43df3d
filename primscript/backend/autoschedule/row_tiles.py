"""Contractions inside irregular loops: take a tile of rows, and compute its rectangular part ahead.

for i in range(n):                   for each tile of rows:
    for j in range(i, n):                total[r, j] = the sums for the tile's rows and every j that one needs
        for k in range(m):      ->       for i in the tile:
            acc += A[i, k] * B[k, j]         for j in range(i, n):
        ...                                      acc += total[i - first, j - least]

So a triangle, a loaded length, a guard or a recurrence around a product no longer keeps it from a
register tile. Where the sum's own range varies, the part that all the rows share is computed ahead.
Under a guard of the whole row, a tile is the rows that pass it.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from primscript.backend.autoschedule import notes, sizes
from primscript.backend.autoschedule.scope import Scope
from primscript.backend.autoschedule.threads import strip_mined
from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.dependence import Dependence, accesses_by_part, runs_backward
from primscript.ir.analysis.reduction import Reduction, reduction_in
from primscript.ir.analysis.symbols import definitions, fresh_copy, jumps_out, loaded, stored, symbols
from primscript.ir.arith.region import sweep
from primscript.ir.core import SCALAR, Buffer, E, Node, S, find, ops, replace, rewrite, substitute
from primscript.ir.core.intrinsics import has_effects, is_volatile
from primscript.ir.passes.normalize import normalize

_LEAST = 8  # rows, columns or terms; with fewer, a register tile would be mostly empty
_ROW_UNIT = 24  # a multiple of the usual heights and widths of register tiles
_MOST_ROWS = 192  # over which the packing of the other operand is spread
_SCRATCH_BYTES = 2 << 20  # for one tile's sums, at typical sizes
_Ranges = dict[E.Var, tuple[E.PrimExpr, E.PrimExpr]]


@dataclass(frozen=True, eq=False)
class _Product:
    """A reduction under the row's loop. Its expressions have the lets on the way written out."""

    chain: tuple[S.For, ...]  # the perfect nest around its store
    outer: tuple[S.For, ...]  # the other loops between, on which its terms depend
    reduction: Reduction
    bounds: _Ranges
    is_conditional: bool

    @property
    def term(self) -> E.PrimExpr:
        return self.reduction.values[0]

    @property
    def summed(self) -> list[S.For]:
        indexed = set(find(self.reduction.places, E.Var))
        return [loop for loop in self.chain if loop.loop_var not in indexed]

    @property
    def columns(self) -> list[S.For]:
        return [*self.outer, *(loop for loop in self.chain if loop not in self.summed)]


def _products(body: S.Stmt, path: tuple[S.Stmt, ...], lets: dict[E.Var, E.PrimExpr]) -> Iterator[_Product]:
    for stmt in S.statements(body):
        if isinstance(stmt, S.Bind):
            lets[stmt.var] = substitute(stmt.value, lets)
        elif isinstance(stmt, S.For) and (found := _product(stmt, path, lets)) is not None:
            yield found
        elif isinstance(stmt, S.For | S.IfThenElse):
            for inner in S.bodies(stmt):
                yield from _products(inner, (*path, stmt), lets)


def _product(top: S.For, path: tuple[S.Stmt, ...], lets: dict[E.Var, E.PrimExpr]) -> _Product | None:
    chain, last = [], S.seq(top)
    while isinstance(last, S.For):
        chain.append(last)
        *binds, last = S.statements(last.body) or [S.seq()]
        for let in binds:
            if not isinstance(let, S.Bind):
                return None
            lets[let.var] = substitute(let.value, lets)
    reduction = reduction_in(substitute(last, lets)) if isinstance(last, S.BufferStore) else None
    if reduction is None or has_effects(top) or isinstance(reduction.results[0], E.And | E.Or):
        return None
    around = [stmt for stmt in path if isinstance(stmt, S.For)]
    bounds = {h.loop_var: (substitute(h.start, lets), substitute(h.stop, lets)) for h in (*around, *chain)}
    used = set(find((reduction.values, *(bounds[loop.loop_var] for loop in chain)), E.Var))
    outer = tuple(loop for loop in around if loop.loop_var in used)
    bounds = {loop.loop_var: bounds[loop.loop_var] for loop in (*outer, *chain)}
    is_conditional = len(outer) < len(path) or any(jumps_out(loop.body) for loop in around)
    found = _Product(tuple(chain), outer, reduction, bounds, is_conditional)
    return found if found.summed and bounds.keys().isdisjoint(find(tuple(bounds.values()), E.Var)) else None


def _has_reuse(product: _Product, row: E.Var, scope: Scope) -> bool:
    """Whether one operand is the same for every row, and another for every value of some column."""
    summed = {loop.loop_var for loop in product.summed}
    operands = [set(find(load, E.Var)) for load in find(product.term, E.BufferLoad)]
    operands = [variables for variables in operands if not summed.isdisjoint(variables)]
    varying = sum(row in set(find(product.bounds[var], E.Var)) for var in summed)
    if varying > 1 or math.prod(map(scope.trips, product.summed)) < _LEAST:
        return False
    for column in (column for column in product.columns if scope.trips(column) >= _LEAST):
        kinds = {(row in variables, column.loop_var in variables) for variables in operands}
        if {(True, False), (False, True)} <= kinds and (True, True) not in kinds:
            return True
    return False


def in_row_tiles(loop: S.For, scope: Scope) -> S.For | None:
    """The loop over tiles, whose inside is still to be scheduled. None if no product gains."""
    if scope.trips(loop) < _LEAST or len(S.find_statements(loop.body, S.For)) < 2:
        return None
    found, row = scope.iterations(loop), loop.loop_var
    if found.obstacle or found.footprint.effects or jumps_out(loop.body):
        return None
    guard, body = _guard_and_body(loop)
    plain = replace(loop, body=body)
    inside = scope.enter(loop)
    for stmt in S.walk_statements(body):
        if isinstance(stmt, S.Bind):
            inside.bind(stmt)
    products = [p for p in _products(body, (), {}) if _has_reuse(p, row, inside)]
    if not products:
        return None
    is_parallel = found.are_independent or loop.kind == S.ForKind.PARALLEL
    tiles, rows = strip_mined(plain, _height(loop, products, inside, is_parallel), scope)
    tiles = replace(tiles, kind=S.ForKind.PARALLEL if is_parallel and scope.threads > 1 else S.ForKind.SERIAL)
    tiler = _Tiler(plain, rows, scope.enter(tiles), scope, is_parallel)
    result = tiler.run(guard, products)
    if result is None:
        why = "operands come from other rows, or may be out of bounds"
        notes.refused(loop, f"no register tile across `{row.name}`: {why}")
        return None
    notes.chose(loop, f"loop `{row.name}` runs in tiles of rows, whose products are computed together")
    return replace(tiles, body=normalize(result, tiler.scope.known))


def with_lets_written_out(body: S.Stmt, is_free: Callable[[S.Bind, E.PrimExpr], bool]) -> S.Stmt:
    """Without each let that `is_free`, which is also given its value with the earlier ones written out."""
    lets: dict[E.Var, E.PrimExpr] = {}
    kept = []
    for stmt in S.statements(body):
        if isinstance(stmt, S.Bind) and is_free(stmt, value := substitute(stmt.value, lets)):
            lets[stmt.var] = value
        else:
            kept.append(stmt)
    return substitute(S.seq(*kept), lets)


def _guard_and_body(loop: S.For) -> tuple[E.PrimExpr | None, S.Stmt]:
    """Integer lets that can be worked out again are written out, so that no row needs to keep them."""
    written = stored(loop)

    def is_free(let: S.Bind, _: E.PrimExpr) -> bool:
        return let.var.dtype.is_int and written.isdisjoint(loaded(let.value))

    body = with_lets_written_out(loop.body, is_free)
    if not isinstance(body, S.IfThenElse) or len(S.bodies(body)) > 1 or written & loaded(body.condition):
        return None, body
    return body.condition, with_lets_written_out(body.then_case, is_free)


def _height(loop: S.For, products: Sequence[_Product], inside: Scope, is_parallel: bool) -> int:
    """Taller tiles pack less often, but waste more beside a diagonal, and leave threads fewer to share."""
    trips = inside.trips(loop)
    slanted = any(loop.loop_var in set(find(tuple(p.bounds.values()), E.Var)) for p in products)
    row_bytes = max(math.prod(map(inside.trips, p.columns)) * p.term.dtype.itemsize for p in products)
    tasks = max(2 * inside.record.cpu.threads * is_parallel, 8 * slanted, 1)
    return max(min(trips // tasks, _MOST_ROWS, _SCRATCH_BYTES // row_bytes) // _ROW_UNIT, 1) * _ROW_UNIT


@dataclass
class _Tiler:
    """Writes the body of the loop over tiles."""

    loop: S.For
    rows: S.For  # the same loop, over one tile
    scope: Scope
    outside: Scope
    is_parallel: bool
    parts: list[S.Stmt] = field(default_factory=list)
    slot: E.Var = field(init=False)  # a row's number in the tile
    index: E.PrimExpr = field(init=False)  # the row in that slot
    count: E.PrimExpr = field(init=False)

    def run(self, guard: E.PrimExpr | None, products: Sequence[_Product]) -> S.Stmt | None:
        row, rows = self.loop.loop_var, self.rows
        self.slot, self.count = E.Var(row.name, row.dtype), self.named("rows", rows.stop - rows.start)
        self.index = rows.start + self.slot
        if guard is not None:
            self.compact(guard)
        segments = self.segments(products)
        expanded = self.expanded(segments)
        taken = 0
        for segment in segments:
            changes = {}
            for product in (p for p in products if any(p.chain[0] is s for s in S.walk_statements(segment))):
                if (rest := self.ahead(product, segment, expanded)) is not None:
                    changes[product.chain[0]] = rest
            taken += len(changes)
            self.parts.append(self.over_rows(self.private(substitute(segment, changes), expanded)))
        return S.seq(*self.parts) if taken else None

    def emit(self, stmt: S.Stmt) -> None:
        self.parts.append(stmt)
        if isinstance(stmt, S.Bind):
            self.scope.bind(stmt)

    def named(self, name: str, value: E.PrimExpr, typical: int | None = None) -> E.PrimExpr:
        value = self.scope.known.simplify(value)
        if isinstance(value, E.IntImm | E.Var):
            return value
        var = E.Var(name, value.dtype)
        if typical is not None:
            sizes.suppose(var, typical)
        self.emit(S.Bind(var, value))
        return var

    def over_rows(self, body: S.Stmt) -> S.Stmt:
        body = substitute(body, {self.loop.loop_var: self.index})
        return fresh_copy(replace(S.loop(self.slot, self.count, body), span=self.loop.span))

    def compact(self, guard: E.PrimExpr) -> None:
        """Make the tile the rows that pass the guard. The clamps only let their bounds be proved."""
        dtype, most = self.slot.dtype, self.count
        active, found = Buffer("active", (ops.maximum(most, 1),), dtype), Buffer("found", (), dtype, SCALAR)
        note = S.seq(S.BufferStore(active, self.slot, (found[()],)), S.BufferStore(found, found[()] + 1, ()))
        self.parts += S.Allocate(active), S.Allocate(found), S.BufferStore(found, ops.const(0, dtype), ())
        self.parts.append(self.over_rows(S.when(guard, note)))
        self.index = self.rows.start + ops.maximum(ops.minimum(active[self.slot], most - 1), 0)
        passed = self.named("passed", found[()], self.scope.typical(most))
        self.count = self.named("rows", ops.maximum(ops.minimum(passed, most), 0))

    def segments(self, products: Sequence[_Product]) -> list[S.Stmt]:
        """The body, cut ahead of each product whose operand an earlier statement makes."""
        parts, cuts = S.statements(self.loop.body), [0]
        shapes = tuple(part.buffer.shape for part in parts if isinstance(part, S.Allocate))
        if self.loop.loop_var in symbols(shapes):
            return [self.loop.body]
        accesses = accesses_by_part(self.outside.known, self.loop, parts)
        for at, part in enumerate(parts):
            own = [p.term for p in products if any(p.chain[0] is stmt for stmt in S.walk_statements(part))]
            if not loaded(tuple(own)).isdisjoint(stored(parts[cuts[-1] : at])):
                earlier, later = (list(itertools.chain(*side)) for side in (accesses[:at], accesses[at:]))
                if self.is_parallel or not runs_backward(self.outside.known, self.loop, earlier, later):
                    cuts.append(at)
        return [S.seq(*parts[start:stop]) for start, stop in itertools.pairwise([*cuts, len(parts)])]

    def expanded(self, segments: Sequence[S.Stmt]) -> dict[E.Var | Buffer, Buffer]:
        """For each local that outlives its segment, a buffer with a copy for each row."""
        wider: dict[E.Var | Buffer, Buffer] = {}
        for at, segment in enumerate(segments):
            for local in symbols(segment):
                if local in definitions(segment) and local in symbols(tuple(segments[at + 1 :])):
                    shape = (ops.maximum(self.count, 0), *getattr(local, "shape", ()))
                    wider[local] = Buffer(local.name, shape, local.dtype)
                    self.emit(S.Allocate(wider[local]))
        return wider

    def private(self, root: Node, wider: dict[E.Var | Buffer, Buffer]) -> Any:
        """With each expanded local replaced by the row's copy."""

        def rule(item: Node) -> Node | None:
            if isinstance(item, E.BufferLoad | S.BufferStore) and item.buffer in wider:
                return replace(item, buffer=wider[item.buffer], indices=(self.slot, *item.indices))
            return S.seq() if isinstance(item, S.Allocate) and item.buffer in wider else None

        lets = [let for let in find(root, S.Bind) if let.var in wider]
        root = substitute(root, {let: S.BufferStore(wider[let.var], let.value, (self.slot,)) for let in lets})
        return rewrite(root, rule, {var: wider[var][self.slot] for var in wider if isinstance(var, E.Var)})

    def extreme(self, bound: E.PrimExpr, greatest: bool) -> E.PrimExpr:
        """The least or greatest value of a bound over the tile's rows."""
        known = self.scope.known.enter(S.loop(self.slot, self.count, S.seq()))
        value = substitute(bound, {self.loop.loop_var: self.index})
        poly = known.exact(value)
        span = None if poly.volatile else sweep(known, poly, {self.slot})
        if span is not None and known.fits(span[greatest], bound.dtype):
            return span[greatest].to_expr(bound.dtype)
        best, pick = Buffer("bound", (), bound.dtype, SCALAR), ops.maximum if greatest else ops.minimum
        first = ops.const(0, bound.dtype) if greatest else ops.const(1 << 30, bound.dtype)
        self.parts += S.Allocate(best), S.BufferStore(best, first, ())
        self.parts.append(self.over_rows(S.BufferStore(best, pick(best[()], bound), ())))
        found: E.PrimExpr = best[()]
        if greatest:  # the clamps only tell the analyzer its range
            most = min(max(known.interval(poly)[1], 0), bound.dtype.int_range[1])
            found = ops.maximum(ops.minimum(found, int(most)), 0)
        return self.named("bound", found, sizes.SYMBOLIC_SIZE)

    def common_range(self, product: _Product, loop: S.For) -> tuple[E.PrimExpr, E.PrimExpr]:
        """The start and length of what every row sums, or of the columns that some row needs."""
        var, is_summed = loop.loop_var, loop in product.summed
        start, stop = product.bounds[var]
        first, last = self.extreme(start, is_summed), self.extreme(stop, not is_summed)
        if self.loop.loop_var in symbols((start, stop)):  # then it must also stay within the operands
            for load in find(product.term, E.BufferLoad):
                for index, size in zip(load.indices, load.buffer.shape, strict=True):
                    if index is var or (isinstance(index, E.Cast) and index.value is var):
                        first, last = ops.maximum(first, 0), ops.cast(ops.minimum(last, size), var.dtype)
        first = self.named("first", first)
        return first, self.named("length", ops.maximum(last - first, 0))

    def ahead(self, product: _Product, segment: S.Stmt, wider: dict[E.Var | Buffer, Buffer]) -> S.Stmt | None:
        """Emit the tile's sums, and give what is left of the product. None if they cannot be had early."""
        inputs, mark = (product.term, *product.bounds.values()), len(self.parts)
        changing = stored(segment)
        own = (definitions(self.loop) - wider.keys()) | (changing & wider.keys()) | definitions(segment)
        if not (own - {self.loop.loop_var, *product.bounds}).isdisjoint(symbols(inputs)):
            return None
        is_guarded_load = product.is_conditional and is_volatile(inputs[1:])
        if is_guarded_load or not (changing | wider.keys()).isdisjoint(symbols(inputs[1:])):
            return None
        loops = [*product.columns, *product.summed]
        ranges = {loop.loop_var: self.common_range(product, loop) for loop in loops}
        serial = (replace(loop, start=ops.index(0), kind=S.ForKind.SERIAL) for loop in loops)
        headers = [replace(loop, stop=ranges[loop.loop_var][1]) for loop in serial]
        columns = headers[: len(product.columns)]
        shape = (ops.maximum(self.count, 0), *(header.stop for header in columns))
        total = Buffer(product.reduction.places[0].buffer.name, shape, product.term.dtype)
        place = total[(self.slot, *(header.loop_var for header in columns))]
        shifted = {var: first + var for var, (first, _) in ranges.items()}
        term = self.private(substitute(product.term, shifted), wider)
        start = S.BufferStore(total, product.reduction.identities[0], place.indices)
        summing = S.nest(headers[len(columns) :], product.reduction.update([place], [term]))
        sums = self.over_rows(S.nest(columns, S.seq(start, summing)))
        if not self.can_run_early(sums, product, segment):
            del self.parts[mark:]
            return None
        self.parts += S.Allocate(total), sums
        offsets = (header.loop_var - ranges[header.loop_var][0] for header in columns)
        return self.remainder(product, total[(self.slot, *offsets)], ranges)

    def can_run_early(self, sums: S.Stmt, product: _Product, segment: S.Stmt) -> bool:
        """Whether the sums read nothing that the segment writes, and add no access out of bounds."""
        known = self.scope.known
        reads = [access for access in footprint(sums, known).accesses if not access.is_write]
        ranges = tuple(product.bounds[loop.loop_var] for loop in product.columns)
        is_exact = not product.is_conditional and self.loop.loop_var not in symbols(ranges)
        in_bounds = (isinstance(x.node, E.BufferLoad) and is_inside(x.known, x.node) for x in reads)
        if not is_exact and not all(in_bounds):
            return False
        if stored(segment).isdisjoint(read.buffer for read in reads):
            return True
        both = footprint(S.seq(sums, substitute(self.rows, {self.rows.body: segment})), known)
        return not any(
            Dependence(known, read, write).allows({})
            for buffer in stored(segment) & {read.buffer for read in reads}
            for read in both.by_buffer[buffer][: sum(read.buffer is buffer for read in reads)]
            for write in both.by_buffer[buffer]
            if write.is_write
        )

    def remainder(self, product: _Product, total: E.BufferLoad, ranges: _Ranges) -> S.Stmt:
        """Take the sum that was computed ahead, and add the terms before and after the shared range."""
        reduction, known = product.reduction, self.scope.known.enter(self.rows)

        def nest(loops: Sequence[S.For], value: E.PrimExpr) -> S.Stmt:
            return S.nest(loops, reduction.update(reduction.places, [value]))

        bounds = product.bounds
        chain = [replace(h, start=bounds[h.loop_var][0], stop=bounds[h.loop_var][1]) for h in product.chain]
        summed = {loop.loop_var for loop in product.summed}
        parts = [nest([loop for loop in chain if loop.loop_var not in summed], total)]
        if not all(is_inside(known.enter_all([*product.outer, *chain]), place) for place in reduction.places):
            parts = [S.when(ops.all_of(*(ranges[var][1] > 0 for var in ranges if var in summed)), parts[0])]
        for loop in chain:
            if loop.loop_var in summed and self.loop.loop_var in symbols((loop.start, loop.stop)):
                first, length = ranges[loop.loop_var]
                before = replace(loop, stop=ops.minimum(first, loop.stop))
                after = replace(loop, start=ops.maximum(first + length, loop.start))
                for edge in (edge for edge in (before, after) if not known.proves(edge.start >= edge.stop)):
                    edge = replace(edge, start=known.simplify(edge.start), stop=known.simplify(edge.stop))
                    loops = [edge if each is loop else each for each in chain]
                    parts.append(fresh_copy(nest(loops, product.term)))
        return S.seq(*parts)
