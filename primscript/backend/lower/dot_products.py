"""Turn a short integer sum in each lane of a vectorised loop into dot-product instructions.

for i in T.vectorized(8):
    for k in range(2):                                       ->   C[0:8] += pmaddwd(A[0:16], B[0:16])
        C[i] += T.int32(A[i * 2 + k]) * T.int32(B[i * 2 + k])

A sum of more terms than an instruction takes is spread over several lanes, which are then added in pairs.
"""

import contextlib
import itertools
import math

from primscript.backend.lower.packing import NoPackedForm, Packer, Point, concatenate
from primscript.backend.targets import Record
from primscript.backend.targets.dot_terms import Product, dot_terms
from primscript.ir.analysis.reduction import reduction_in
from primscript.ir.arith import Analyzer
from primscript.ir.arith.ranges import value_range
from primscript.ir.core import E, PrimFunc, S, ops, replace, substitute, walk
from primscript.ir.core.dtype import INT32
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.intrinsics import INTRINSICS
from primscript.ir.passes.walker import Walker

_MOST_TERMS = 128  # in the sum of one lane
_MOST_FIELDS = 8  # of a byte
_MOST_VECTORS = 4  # of sums, in one statement


def use_dot_products(func: PrimFunc, record: Record) -> PrimFunc:
    return _Loops(record).run(func) if any(map(_is_narrow, walk(func.body))) else func


def _is_narrow(item: object) -> bool:
    return _unpacks(item) or (isinstance(item, E.BufferLoad) and item.dtype.is_int and item.dtype.bits < 32)


def _unpacks(item: object) -> bool:
    return isinstance(item, E.Call) and item.op in ("shift_right", "bitwise_and")


class _Loops(Walker):
    def __init__(self, record: Record) -> None:
        self.rows = record.instructions
        self.lanes = self.rows[0].n if self.rows else record.cpu.vector_bits // 32

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if isinstance(stmt, S.For) and stmt.kind == S.ForKind.VECTORIZED:
            with contextlib.suppress(NoPackedForm):
                return self.strips(stmt, known)
            return stmt
        return super().statement(stmt, known) if S.bodies(stmt) or isinstance(stmt, S.Bind) else stmt

    def strips(self, loop: S.For, known: Analyzer) -> S.Stmt:
        """Whole vectors by the instructions. The lanes that are left stay a vectorised loop."""
        n, extent = self.lanes, known.exact(loop.extent)
        if not S.bodies(loop.body) or extent.volatile or (extent.constant or n) < n:
            raise NoPackedForm
        lanes = extent.offset // n * n if 0 < (extent.constant or 0) <= _MOST_VECTORS * n else n
        strip, lane = (E.Var(name, loop.loop_var.dtype) for name in ("strip", "lane"))
        outer = S.loop(strip, known.simplify(known.iterations(loop) // lanes), S.seq())
        body = substitute(loop.body, {loop.loop_var: loop.start + strip * lanes + lane})
        main = self.vector(S.loop(lane, lanes, body), known.enter(outer))
        if extent == lanes:
            return substitute(main, {strip: ops.const(0, strip.dtype)})
        rest = replace(loop, start=known.simplify(loop.start + outer.stop * lanes))
        return S.seq(replace(outer, body=main), None if known.equal(rest.start, rest.stop) else rest)

    def vector(self, lanes: S.For, known: Analyzer) -> S.Stmt:
        *before, update = S.statements(lanes.body)
        loops = [lanes]
        while isinstance(update, S.For) and E.int_value(update.start) == 0:
            loops.append(update)
            update = update.body
        extents = {loop.loop_var: E.int_value(loop.stop) or 0 for loop in loops}
        _, *summed = extents.values()
        if not isinstance(update, S.BufferStore) or not 1 < math.prod(summed) <= _MOST_TERMS:
            raise NoPackedForm
        found = reduction_in(update)
        if found is None or not isinstance(found.results[0], E.Add) or not all(map(_is_eager, walk(update))):
            raise NoPackedForm
        (place,), (term,), known = found.places, found.values, known.enter_all(loops)
        moving, base = known.poly(*place.indices or [ops.index(0)]).partition(extents)
        if moving != known.poly(lanes.loop_var) or not any(map(_is_narrow, walk(term))):
            raise NoPackedForm
        index = ops.ramp(base.to_expr(place.indices[0].dtype), 1, extents[lanes.loop_var])
        start: E.PrimExpr = replace(place, indices=(index,))
        match before:
            case [S.BufferStore(value=E.IntImm() as value, predicate=None) as init] if (
                init.buffer is place.buffer and structural_equal(init.indices, place.indices)
            ):
                start = ops.broadcast(value, index.dtype.lanes)
            case [_, *_]:
                raise NoPackedForm
        return S.BufferStore(place.buffer, self.total(start, Packer(known, extents, term)), (index,))

    def total(self, start: E.PrimExpr, packer: Packer) -> E.PrimExpr:
        """`start` plus each lane's sum of the term."""
        (_, *summed), count = packer.loops, len(packer.points) // start.dtype.lanes
        term = packer.term
        products = dot_terms(term, summed, self.rows)
        if products and (term.dtype.bits == 32 or all(INT32.holds(count * end) for end in value_range(term))):
            return _by_instructions(start, products, packer)
        if len(packer.phases()) == 1 or count > _MOST_FIELDS or not any(map(_unpacks, walk(term))):
            raise NoPackedForm
        packer.widens_first = True
        return sum((packer.pack(term, packer.points[at::count]) for at in range(count)), start)


def _is_eager(item: object) -> bool:
    """Whether a node may be evaluated in all lanes at once, in any order."""
    if isinstance(item, E.Call):
        return item.op in INTRINSICS
    is_lazy = isinstance(item, E.IfThenElseExpr | E.And | E.Or | E.Let | E.Ramp | E.Broadcast | E.Shuffle)
    is_vector = isinstance(item, E.PrimExpr) and item.dtype.lanes > 1
    return not (is_lazy or is_vector) and getattr(item, "predicate", None) is None


def _by_instructions(start: E.PrimExpr, products: list[Product], packer: Packer) -> E.PrimExpr:
    lanes, n = start.dtype.lanes, products[0].match.row.n
    zero = ops.const(0, INT32.with_lanes(n))
    # Registers of partial sums, by how many there are. With the fewest, each lane has one partial sum.
    sums = {lanes // n: [zero] * (lanes // n)}
    if start.dtype.scalar == INT32:
        sums[lanes // n] = [E.Shuffle((start,), tuple(range(at, at + n))) for at in range(0, lanes, n)]
    phases, spread = packer.phases(), 1 if packer.lies_across() else n
    for product, phase in itertools.product(products, phases):
        k = product.match.row.k
        for points in _in_groups(phase, lanes, k, spread):
            registers = sums.setdefault(len(points) // (n * k), [zero] * (len(points) // (n * k)))
            for at, partial in enumerate(registers):
                registers[at] = _add_product(partial, product, packer, points[at * n * k : (at + 1) * n * k])
    registers = sums[max(sums)]
    while len(registers) > lanes // n:
        registers = [_add_neighbours(*registers[at : at + 2]) for at in range(0, len(registers), 2)]
        if len(registers) in sums:
            registers = [a + b for a, b in zip(registers, sums[len(registers)], strict=True)]
    total = concatenate(registers)
    return total if start.dtype.scalar == INT32 else start + ops.cast(total, start.dtype)


def _in_groups(points: list[Point], lanes: int, k: int, spread: int) -> list[list[Point]]:
    """Lists in which each lane in turn has k points for each of up to `spread` partial sums."""
    each = len(points) // lanes
    if each % k or [point[0] for point in points] != sorted([*range(lanes)] * each):
        raise NoPackedForm
    size = k * math.gcd(each // k, spread)
    return [[p for at, p in enumerate(points) if at % each // size == group] for group in range(each // size)]


def _add_neighbours(*pair: E.PrimExpr) -> E.PrimExpr:
    even, odd = (E.Shuffle(pair, tuple(range(first, 2 * pair[0].dtype.lanes, 2))) for first in (0, 1))
    return even + odd


def _add_product(partial: E.PrimExpr, product: Product, packer: Packer, points: list[Point]) -> E.PrimExpr:
    row = product.match.row
    x, y = (packer.pack(factor, points) for factor in (product.x, product.y))
    x, y = map(ops.cast, (x, y), product.match.dtypes)
    accumulates = "c" in row.operands and E.int_value(product.scale) == 1
    a, b = (y, x) if product.match.swapped else (x, y)
    result = row.call({"a": a, "b": b, "c": partial if accumulates else ops.const(0, partial.dtype)})
    return result if accumulates else partial + result * packer.pack(product.scale, points[:: row.k])
