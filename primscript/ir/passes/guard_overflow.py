"""Make good the analyzer's assumption that int32 arithmetic on symbolic sizes does not overflow.

                                     assert T.int64(m) * T.int64(n) <= 2147483647
for i in range(m * n):               for i in range(m * n):
    if i * n < size:           ->        if T.int64(i) * T.int64(n) < T.int64(size):
        A[i * n] = 0                         A[i * n] = 0

Addresses are computed in 64 bits anyway. Comparisons and index checks become so too, and a loop's bound
must fit its variable. What could only overflow for huge sizes, as `i + 7` can, stays in 32 bits, behind
one test of the sizes at the kernel's entry.
"""

from typing import Any

from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.analyzer import is_index
from primscript.ir.arith.poly import as_condition
from primscript.ir.arith.region import sweep
from primscript.ir.core import E, PrimFunc, S, find, ops, replace, rewrite
from primscript.ir.core.dtype import INT32, INT64
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.span import Span
from primscript.ir.passes.walker import Walker

_LEAST, _GREATEST = INT32.int_range
_HUGE = 1 << 28  # the test at entry is only sufficient, so it must not refuse any smaller size
_MESSAGE = "the sizes are too large for this int32 arithmetic; declare them as int64"


def guard_overflow(func: PrimFunc) -> PrimFunc:
    sizes = find(tuple(func.buffers), E.Var)
    if not sizes:
        return func
    guard = _Guard(func, sizes)
    body = guard.run(func).body
    return func.with_body(S.seq(*(_assertion(*item) for item in guard.at_entry.values()), body))


def _assertion(fact: Poly, span: Span | None) -> S.Stmt:
    return S.AssertStmt(as_condition(fact), _MESSAGE, span=span)


class _Guard(Walker):
    def __init__(self, func: PrimFunc, sizes: list[E.Var]) -> None:
        self.sizes, self.span = set(sizes), func.span
        self.any_sizes = _limited(Analyzer.of(func), sizes, 1 << 62)
        self.usual_sizes = _limited(Analyzer.of(func), sizes, _HUGE)
        # Facts `p >= 0`, with the line that needs each. Of those that differ by a constant, the strongest.
        self.at_entry: dict[Poly, tuple[Poly, Span | None]] = {}

    def needs(self, value: E.PrimExpr, known: Analyzer) -> list[Poly]:
        """The facts `p >= 0` under which `value` is what the analyzer takes it to be, if it is an int32."""
        if value.dtype != INT32 or has_effects(value):
            return []
        poly = known.exact(value)
        parts = [part for part in (poly, *poly.operands()) if not _is_int32(part)]
        facts = (fact for part in parts for fact in (_GREATEST - part, part - _LEAST))
        return [fact for fact in dict.fromkeys(facts) if known.interval(fact)[0] < 0]

    def at_worst(self, fact: Poly, known: Analyzer) -> Poly | None:
        """A fact about the sizes that implies this one, and that holds unless they are huge."""
        moving = {var for atom in known.ranges for var in atom.vars} | (fact.vars - self.sizes)
        span = sweep(known, fact, moving)
        if span is None or not span.low.vars <= self.sizes:
            return None
        return span.low if self.usual_sizes.nonnegative(span.low) else None

    def require(self, fact: Poly) -> None:
        other = self.at_entry.get(fact - fact.offset)
        if self.any_sizes.interval(fact)[0] < 0 and (other is None or fact.offset < other[0].offset):
            self.at_entry[fact - fact.offset] = fact, self.span

    def stays_narrow(self, values: tuple[E.PrimExpr, ...], known: Analyzer) -> bool:
        needed = [fact for value in values for fact in self.needs(value, known)]
        found = [worst for fact in needed if (worst := self.at_worst(fact, known)) is not None]
        if len(found) < len(needed):
            return False
        for fact in found:
            self.require(fact)
        return True

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        outer, self.span = self.span, stmt.span or self.span
        assertions = []
        for bound in (stmt.start, stmt.stop) if isinstance(stmt, S.For) else ():
            for fact in self.needs(bound, known):
                if (worst := self.at_worst(fact, known)) is not None:
                    self.require(worst)
                elif known.nonnegative(fact):
                    continue
                elif fact.vars <= self.sizes and not fact.volatile:
                    self.require(fact)
                    self.usual_sizes = self.usual_sizes.with_facts(fact - _HUGE)
                else:
                    assertions.append(_assertion(fact, self.span))
        result, self.span = super().statement(stmt, known), outer
        return S.seq(*assertions, result) if assertions else result

    def expression(self, expr: E.PrimExpr, known: Analyzer) -> E.PrimExpr:
        def widened(value: E.PrimExpr) -> E.PrimExpr:
            return ops.cast(value, INT64) if has_effects(value) else known.exact(value).to_expr(INT64)

        def rule(item: Any) -> E.PrimExpr | None:
            if isinstance(item, E.Compare) and is_index(item.a):
                narrow = [cast.value for cast in find(item, E.Cast)] if item.a.dtype == INT64 else []
                if not self.stays_narrow((item.a, item.b, *narrow), known):
                    return ops.binary(type(item), widened(item.a), widened(item.b))
            elif isinstance(item, E.Call) and item.op == "check_index" and item.dtype == INT32:
                index, extent, message = item.args
                if not self.stays_narrow((index, extent), known):
                    args = widened(index), ops.minimum(widened(extent), _GREATEST), message
                    return ops.cast(replace(item, dtype=INT64, args=args), INT32)
            return None

        return rewrite(expr, rule)


def _is_int32(poly: Poly) -> bool:
    """Whether it is one int32 unknown, or a quotient, remainder or choice that its operands bound."""
    return poly.atom is not None and (poly.atom.height > 0 or poly.atom.expr.dtype == INT32)


def _limited(known: Analyzer, sizes: list[E.Var], most: int) -> Analyzer:
    """Also knowing that each size fits its dtype, and is no further than `most` from zero."""
    for size in sizes:
        least, greatest = size.dtype.int_range
        known = known.with_facts(Poly.of(size) - max(least, -most), min(greatest, most) - Poly.of(size))
    return known
