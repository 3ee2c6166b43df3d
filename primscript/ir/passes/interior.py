"""The interior of a loop: the iterations in which its clamps, wraps and tests of indices all go one way.

In `for j in range(n): B[j] = A[max(j - 1, 0)] + A[(j + 1) % n]` it is `1 <= j <= n - 2`.

The usual way is guessed, by putting typical numbers for the unknowns. A wrong guess only costs time,
since the interior's code is derived from the facts by proof.
"""

import math
from typing import Any

from primscript.ir.arith import Analyzer, Atom, Poly
from primscript.ir.arith.analyzer import is_index
from primscript.ir.arith.poly import leaf
from primscript.ir.arith.region import sweep
from primscript.ir.core import E, Node, S, find, ops, rewrite, walk
from primscript.ir.passes.walker import Walker

_TYPICAL_SIZE, _TYPICAL_RADIUS = 4096, 4
_LONGEST_WINDOW = 32
_MOST_TURNS = 2  # of a periodic index, halfway through its loops
_MIDDLE = (1 / 3, 2 / 3)  # the part of a loop that an interior must cover
_Turning = E.Compare | E.Min | E.Max | E.FloorMod | E.Mod


def _may_turn(item: Node) -> bool:
    if isinstance(item, E.Call):
        return item.op == "abs" and is_index(item)
    return isinstance(item, _Turning) and is_index(item.a)


class Interior(Walker):
    """`facts` are each `p >= 0`, in terms of the loop's variable and those outside it."""

    def __init__(self, loop: S.For, known: Analyzer) -> None:
        self.var = loop.loop_var
        self.facts: list[Poly] = []
        self.straightens = False  # some index becomes linear, where it was not
        self.starts_late = False  # there is a border at the start, which no ragged tile has
        self.wrapping: set[E.Var] = set()  # in arithmetic that may overflow
        self.loops: list[S.For] = []  # those that are open, from this one inwards
        self.lets: set[E.Var] = set()
        self.sizes = set(find((loop.start, loop.stop), E.Var))
        items = list(walk(loop.body))
        if not any(map(_may_turn, items)):
            return
        for item in items:
            if isinstance(item, S.Bind | E.Let):
                self.lets.add(item.var)
            elif isinstance(item, S.BufferStore | E.BufferLoad):
                for index, size in zip(item.indices, item.buffer.shape, strict=True):
                    if isinstance(item, S.BufferStore) or self.var in find(index, E.Var):
                        self.sizes.update(find(size, E.Var))
        self.has_lanes = any(inner.kind == S.ForKind.VECTORIZED for inner in S.find_statements(loop, S.For))
        self.statement(loop, known)

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if not isinstance(stmt, S.For):
            return super().statement(stmt, known)
        if self.loops:
            straightens = self.straightens  # a bound is no index
            for bound in (stmt.start, stmt.stop):
                self.read(self.expression(bound, known), known)
            self.straightens = straightens
        self.loops.append(stmt)
        self.statement(stmt.body, known.enter(stmt))
        return self.loops.pop()

    def expression(self, expr: E.PrimExpr, known: Analyzer) -> E.PrimExpr:
        def rule(item: Any) -> E.PrimExpr | None:
            count = len(self.facts)
            result = self.usual(item, known)
            if result is not None and is_index(item):
                self.straightens |= len(self.facts) > count or isinstance(item, E.Select)
            return result

        return rewrite(expr, rule) if any(map(_may_turn, walk(expr))) else expr

    def usual(self, item: Any, known: Analyzer) -> E.PrimExpr | None:
        """What a node comes to in the interior, if that is simpler."""
        if isinstance(item, E.Select) and isinstance(test := known.simplify(item.condition), E.IntImm):
            return item.true_value if test.value else item.false_value
        if not _may_turn(item):
            return None
        if isinstance(item, E.Call):
            item = E.Max(item.args[0], -item.args[0])
        a, b = self.read(item.a, known), self.read(item.b, known)
        if isinstance(item, E.FloorMod | E.Mod):
            if b.constant and self.typical(known, a) > _MOST_TURNS * b.constant:
                return None  # a digit of the index, which has no usual stretch
            turns = int(self.typical(known, a) // max(self.typical(known, b), 1))
            rest = a - b * turns
            return rest.to_expr(item.dtype) if self.assume(known, rest, b - 1 - rest) else None
        below = self.typical(known, b - a) > 0
        gap = b - a if below else a - b
        if isinstance(item, E.Min | E.Max):
            chosen = item.a if below == isinstance(item, E.Min) else item.b
            return chosen if self.assume(known, gap) else None
        outcome, at_tie = (ops.binary(type(item), *pair) for pair in ((int(not below), int(below)), (0, 0)))
        strict = E.int_value(outcome) != E.int_value(at_tie)
        return outcome if self.assume(known, gap - int(strict)) else None

    def read(self, expr: E.PrimExpr, known: Analyzer) -> Poly:
        poly = known.poly(expr)
        if not known.fits(poly, expr.dtype):
            self.wrapping |= {var for var in poly.vars - self.lets if leaf(var) not in known.ranges}
        return poly

    def limits(self) -> list[Poly]:
        """Facts that keep the parameters far from overflow, without which `j + radius` is unknown."""
        chosen = sorted((var for var in self.wrapping if is_index(var)), key=lambda var: var.serial)
        return [Poly.of(var) * sign + (1 << var.dtype.bits - 4) for var in chosen for sign in (1, -1)]

    def assume(self, known: Analyzer, *facts: Poly) -> bool:
        """Note what makes the facts hold throughout the inner loops, if that is the usual case."""
        inner = {loop.loop_var for loop in self.loops[1:]}
        needed = []
        for fact in facts:
            if self.var not in fact.vars or fact.volatile or not self.matters(known, fact):
                return False
            span = sweep(known, fact, inner)
            if span is None or not self.lets.isdisjoint(span.low.vars):
                return False
            if any(self.typical(known, span.low, place) < 0 for place in _MIDDLE):
                return False
            needed.append(span.low)
        self.facts += needed
        self.starts_late |= any(self.typical(known, fact, 0) < 0 for fact in needed)
        return True

    def matters(self, known: Analyzer, fact: Poly) -> bool:
        """Whether it changes from lane to lane or, with no lanes, at nearly every step."""
        if self.has_lanes:
            return any(h.kind == S.ForKind.VECTORIZED and h.loop_var in fact.vars for h in self.loops)
        counts = (known.poly(loop.stop) - known.poly(loop.start) for loop in self.loops[1:])
        return all(self.typical(known, count) <= _LONGEST_WINDOW for count in counts)

    def typical(self, known: Analyzer, poly: Poly, place: float = 0.5) -> float:
        """Its value when this loop is at that fraction of its way, and the others are halfway."""

        def value(atom: Atom) -> float:
            share = place if self.var in atom.vars else 0.5
            if atom in known.ranges:
                low, high = (self.typical(known, end, place) for end in known.ranges[atom])
                return low + (high - low) * share
            if not atom.height:
                guess = _TYPICAL_RADIUS if self.sizes.isdisjoint(atom.vars) else _TYPICAL_SIZE
                return min(guess, known.atom_interval(atom)[1])
            a, b = self.typical(known, atom.a, place), self.typical(known, atom.b, place)
            return {"min": min(a, b), "max": max(a, b), "div": a / (b or 1), "mod": b * share}[atom.op]

        return sum(c * math.prod(map(value, monomial)) for monomial, c in poly)
