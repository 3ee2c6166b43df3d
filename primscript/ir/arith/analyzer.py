"""Between expressions and polynomials: conversion, simplification and deciding conditions.

Integers wrap and polynomials do not, so an operand of a division or a comparison is looked into
only if it cannot overflow. Arithmetic on symbolic sizes is taken not to overflow, unless its
constants are as large as a hash function's; the pass `guard_overflow` sees to that for int32.
"""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Iterable, Mapping
from typing import Any, Self

from primscript.ir.arith.poly import ONE, ZERO, Atom, Op, Poly, compound, leaf, product
from primscript.ir.arith.prover import Prover
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, find, ops, substitute
from primscript.ir.core.dtype import BOOL, DType
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.node import children, post_order

INHERITED = "inherited_analyzer"  # the attribute of a function that is made from a part of a kernel
_MOST_TERMS = 48
_MOST_HEIGHT = 8
_MOST_CONDITIONS = 64
_NOMINAL_SIZE = 4096
_CALLS = ("abs", "shift_left", "shift_right", "bitwise_and")
_DIVISIONS: dict[type, Op] = {E.FloorDiv: "div", E.Div: "div", E.FloorMod: "mod", E.Mod: "mod"}
_OPS: dict[type, Op] = {**_DIVISIONS, E.Min: "min", E.Max: "max"}


def is_index(expr: E.PrimExpr) -> bool:
    return expr.dtype in ("int32", "int64")


def _is_arithmetic(item: Node) -> bool:
    looked_into = isinstance(item, E.Binary | E.Cast) or (isinstance(item, E.Call) and item.op in _CALLS)
    return looked_into and is_index(item)  # type: ignore[arg-type]


class Analyzer(Prover):
    """A `Prover` that reads expressions. `enter` and `assume` give the analyzer further inside."""

    def __init__(self, sizes: Iterable[E.Var] = ()) -> None:
        super().__init__()
        self._values: dict[E.Var, Poly] = {}
        self._lets: dict[E.Var, E.PrimExpr] = {}  # those noted here, which what is remembered relies on
        self._everywhere.update({leaf(size): (0, math.inf) for size in sizes})

    def _forget(self) -> None:
        super()._forget()
        self._polys: dict[E.PrimExpr, Poly] = {}
        self._exact: dict[E.PrimExpr, Poly] = {}
        self._simplified: dict[E.PrimExpr, E.PrimExpr] = {}
        self._loops: dict[tuple[E.Var, E.PrimExpr, E.PrimExpr], Analyzer] = {}
        self._implied: dict[tuple[E.PrimExpr, bool], tuple[list[Poly], bool]] = {}

    def _branch(self) -> Self:
        other = super()._branch()
        other._lets = {}
        return other

    @staticmethod
    def of(func: PrimFunc) -> Analyzer:
        """What holds on entry to a kernel: no extent is negative. A part of one inherits more."""
        inherited: Analyzer | None = func.attrs.get(INHERITED)
        return inherited or _at_entry(tuple(func.buffers), threading.get_ident())

    def enter(self, scope: S.For | S.Block) -> Analyzer:
        """Inside a loop or a block. Axes, and the index of a loop that runs once, stand for their values."""
        if isinstance(scope, S.For):
            header = scope.loop_var, scope.start, scope.stop
            if header not in self._loops:
                inside = self.enter_range(*header)
                low, high = inside.ranges.get(leaf(scope.loop_var), (ZERO, ONE))
                self._loops[header] = inside._with_values({scope.loop_var: low}) if low == high else inside
            return self._loops[header]
        inside = self.assume(scope.predicate)
        return inside._with_values({axis.var: inside._named(axis.var, axis.value) for axis in scope.axes})

    def _with_values(self, values: dict[E.Var, Poly]) -> Self:
        key = ("values", *values.items())
        if key not in self._inner:
            self._inner[key] = self._branch()
            self._inner[key]._values = self._values | values
        return self._inner[key]

    def enter_all(self, scopes: Iterable[S.For | S.Block]) -> Analyzer:
        return functools.reduce(Analyzer.enter, scopes, self)

    def enter_range(self, var: E.Var, start: E.PrimExpr, stop: E.PrimExpr) -> Analyzer:
        first, end = self.exact(start), self.exact(stop)
        if end.atom and end.atom.op == "max" and first in (end.atom.a, end.atom.b):
            end = end.atom.b if first == end.atom.a else end.atom.a  # or else the loop would be empty
        return self.with_range(leaf(var), first, end - 1)

    def bind(self, var: E.Var, value: E.PrimExpr) -> None:
        """Note a let, for this analyzer and those further inside."""
        if var.dtype.is_int and var.dtype.lanes == 1:
            self._values[var] = self._named(var, value)
            if self._lets.get(var) is not value:
                self._lets[var] = value
                self._forget()

    def offset(self, dtype: DType) -> E.Var:
        """A new variable of either sign. As with a size, arithmetic on it is taken not to overflow."""
        self._everywhere[leaf(var := E.Var("offset", dtype))] = (-math.inf, math.inf)
        return var

    def _named(self, var: E.Var, value: E.PrimExpr) -> Poly:
        poly = self.exact(value)
        if not any(atom.op == "opaque" for atom in poly.atoms) and not poly.volatile:
            return poly
        low, high = self.interval(poly)
        may_wrap = var.dtype.bits < 64 and math.isinf(high - low)  # and nothing checks a let for that
        self._everywhere[leaf(var)] = var.dtype.int_range if may_wrap else (low, high)
        return Poly.of(var)

    def assume(self, condition: E.PrimExpr | None, holds: bool = True) -> Analyzer:
        return self if condition is None else self.with_facts(*self.implied(condition, holds)[0])

    def implied(self, condition: E.PrimExpr, holds: bool = True) -> tuple[list[Poly], bool]:
        """Facts `p >= 0` that follow from the condition, and whether they say all that it does."""
        if (condition, holds) not in self._implied:
            self._implied[condition, holds] = self._read_condition(condition, holds)
        return self._implied[condition, holds]

    def _read_condition(self, condition: E.PrimExpr, holds: bool) -> tuple[list[Poly], bool]:
        facts: list[Poly] = []
        complete, stack = True, [(condition, holds)]
        while stack and len(facts) < _MOST_CONDITIONS:
            part, wanted = stack.pop()
            if isinstance(part, E.Not):
                stack.append((part.a, not wanted))
            elif isinstance(part, E.Call) and part.op == "likely":
                stack.append((part.args[0], wanted))
            elif isinstance(part, E.And if wanted else E.Or):
                stack += [(part.b, wanted), (part.a, wanted)]
            else:
                own = self._comparison_facts(part, wanted)
                complete = complete and own is not None
                facts += own or []
        return facts, complete and not stack

    def _comparison_facts(self, test: E.PrimExpr, holds: bool) -> list[Poly] | None:
        if isinstance(test, E.IntImm):
            return [] if bool(test.value) == holds else [-ONE]
        if not (isinstance(test, E.Compare) and test.a.dtype.is_int and test.dtype.lanes == 1):
            return None
        gap = self.exact(test.b) - self.exact(test.a)
        kind = type(test) if holds else ops.NEGATIONS[type(test)]
        if kind is E.NE:
            return [gap - 1] if self.nonnegative(gap) else [-gap - 1] if self.nonnegative(-gap) else None
        if kind is E.EQ:
            return [gap, -gap]
        return [self._coarsest({E.LT: gap - 1, E.LE: gap, E.GT: -gap - 1, E.GE: -gap}[kind])]

    def _coarsest(self, fact: Poly) -> Poly:
        """The same fact without low digits that cannot tip it: `i * 8 + j < 32` is `i < 4` if `j < 8`."""
        sizes = sorted({abs(c) for monomial, c in fact if monomial}, reverse=True)
        for unit in itertools.accumulate(sizes[:-1], math.gcd):
            high, low = fact.divide(Poly.of(unit))
            least, most = self.interval(low)
            if math.isfinite(most - least) and least // unit == most // unit:
                return high + int(least // unit)
        return fact

    def proves(self, condition: E.PrimExpr) -> bool:
        return E.int_value(self.simplify(condition)) == 1

    def equal(self, a: E.PrimExpr, b: E.PrimExpr) -> bool:
        return a is b or self.is_zero(self.poly(a) - self.poly(b))

    def iterations(self, loop: S.For) -> E.PrimExpr:
        """How often a loop runs. For one that is empty, `stop - start` may wrap."""
        start, stop = loop.start, loop.stop
        if is_index(stop) and self.fits(self.exact(stop) - self.exact(start), stop.dtype):
            return self.simplify(ops.maximum(stop - start, 0))
        return ops.maximum(stop, start) - start

    def extents(self, stops: Iterable[E.PrimExpr]) -> tuple[E.PrimExpr, ...]:
        """A shape for loops with these ends. One such as `n - 2` may be negative, and its loop empty."""
        return tuple(stop if self.nonnegative(self.poly(stop)) else ops.maximum(stop, 0) for stop in stops)

    # Expressions to polynomials

    def poly(self, expr: E.PrimExpr) -> Poly:
        """The value of an integer expression, up to wrapping. Use this for an index."""
        if isinstance(expr, E.IntImm):
            return Poly.of(expr.value)
        done = self._polys
        if expr in done:
            return done[expr]
        for item in post_order(expr, lambda item: item not in done and _is_arithmetic(item)):
            assert isinstance(item, E.PrimExpr)
            if item not in done and item.dtype.is_int and item.dtype.lanes == 1:
                result = self._convert(item, done)
                small = result and len(result.terms) <= _MOST_TERMS and result.height <= _MOST_HEIGHT
                done[item] = result if result and small else self._opaque(item)
        return done[expr]

    def exact(self, expr: E.PrimExpr) -> Poly:
        """The value of an integer expression, which stays opaque if it could wrap."""
        if isinstance(expr, E.IntImm):
            return Poly.of(expr.value)
        if expr not in self._exact:
            poly = self.poly(expr)
            self._exact[expr] = poly if self.fits(poly, expr.dtype) else self._opaque(expr)
        return self._exact[expr]

    def _opaque(self, expr: E.PrimExpr) -> Poly:
        atom = leaf(expr)
        if atom.op == "opaque" and (limit := _opaque_interval(expr)):
            self._everywhere[atom] = limit
        # The variables of blocks and lets depend on others, which whoever asks must see.
        named = [var for var in atom.vars if var in self._values and var not in self._values[var].vars]
        hidden = {var: self._values[var].to_expr(var.dtype) for var in named}
        return self._opaque(substitute(expr, hidden)) if hidden else Poly.of(atom)

    def fits(self, poly: Poly, dtype: DType) -> bool:
        low, high = self.interval(poly)
        if math.isinf(low) or math.isinf(high):
            high = sum(abs(c) * self._nominal(monomial) for monomial, c in poly)
            low = -high
        least, greatest = dtype.int_range
        is_above = least <= low or self.nonnegative(poly - least)
        return is_above and (high <= greatest or self.nonnegative(greatest - poly))

    def can_compute(self, poly: Poly, dtype: DType) -> bool:
        """Whether `poly.to_expr(dtype)` divides and compares only values that have not wrapped."""
        return all(self.fits(operand, operand.working_dtype(dtype)) for operand in poly.operands())

    def _nominal(self, monomial: tuple[Atom, ...]) -> float:
        sizes = [max(map(abs, self.atom_interval(atom))) for atom in monomial]
        bounded = math.prod(size for size in sizes if size != math.inf)
        return bounded * _NOMINAL_SIZE if math.inf in sizes else bounded

    def _convert(self, item: E.PrimExpr, done: dict[E.PrimExpr, Poly]) -> Poly | None:
        if isinstance(item, E.IntImm):
            return Poly.of(item.value)
        if isinstance(item, E.Var):
            return self._values.get(item) or Poly.of(item)
        if not _is_arithmetic(item):
            return None
        operands: list[Any] = children(item)
        if any(operand not in done for operand in operands):
            return None
        a, b = done[operands[0]], done[operands[-1]]
        if isinstance(item, E.Add | E.Sub):
            return self.rejoin(a + b if isinstance(item, E.Add) else a - b)
        if isinstance(item, E.Mul):
            return a * b if max(map(len, (*a.terms, *b.terms)), default=0) < _MOST_HEIGHT else None
        if isinstance(item, E.Call) and item.op == "abs":
            both_fit = self.fits(a, item.dtype) and self.fits(-a, item.dtype)
            return self.apply("max", a, -a) if both_fit else None
        if isinstance(item, E.Call):
            return self._convert_bits(item, a, b)
        a = a if self.fits(a, operands[0].dtype) else self._opaque(operands[0])
        b = b if self.fits(b, operands[-1].dtype) else self._opaque(operands[-1])
        if isinstance(item, E.Cast):
            narrows = item.dtype.bits < item.value.dtype.bits
            is_exact = self.fits(a, item.dtype) and (not narrows or self.can_compute(a, item.dtype))
            return a if is_exact else None
        if isinstance(item, E.Div | E.Mod) and not (self.nonnegative(a) and self.nonnegative(b)):
            return None
        return self.apply(_OPS[type(item)], a, b)

    def _convert_bits(self, item: E.Call, a: Poly, b: Poly) -> Poly | None:
        count = b.constant
        if count is None or count < 0:
            return None
        if item.op == "bitwise_and":
            return self.mod(a, b + 1) if count & count + 1 == 0 else None
        if count >= item.dtype.bits - 1:
            return None
        if item.op == "shift_left":
            return a * (1 << count)
        return self.div(a, Poly.of(1 << count)) if self.fits(a, item.dtype) else None

    # Constructors that simplify

    def apply(self, op: Op, a: Poly, b: Poly) -> Poly:
        if op in ("div", "mod"):
            return self.div(a, b) if op == "div" else self.mod(a, b)
        if self.nonnegative(b - a):
            return a if op == "min" else b
        if self.nonnegative(a - b):
            return b if op == "min" else a
        return compound(op, a, b)

    def div(self, a: Poly, b: Poly) -> Poly:
        if b.constant is not None and (b == 0 or a.constant is not None):
            return Poly.of(a.offset // b.offset) if b.offset else ZERO
        if not self.positive(b):
            return compound("div", a, b)
        quotient, rest = a.divide(b)
        if (joined := self.rejoin(rest)) is not rest:
            return quotient + self.div(joined, b)
        if (whole := self._whole_multiples(rest, b)) is not None:
            return quotient + whole
        if (digits := self._split_digits(rest, b)) is not None:
            unit, high, _ = digits
            return quotient + self.div(high, b.divide(unit)[0])
        for inner in rest.atoms:
            if inner.op == "div" and self.positive(inner.b):
                scale, others = rest.factor(inner)
                if scale == 1:  # `(x + y // c) // b` is `(x * c + y) // (c * b)`
                    return quotient + self.div(others * inner.b + inner.a, inner.b * b)
        if (remainder := self._as_remainder(rest, b)) is not None:
            return quotient + self.mod(self.div(remainder[0], b), remainder[1])
        return quotient + compound("div", rest, b)

    def mod(self, a: Poly, b: Poly) -> Poly:
        if b.constant is not None and (b == 0 or a.constant is not None):
            return Poly.of(a.offset % b.offset) if b.offset else ZERO
        if not self.positive(b):
            return compound("mod", a, b)
        rest = a.divide(b)[1]
        if (joined := self.rejoin(rest)) is not rest:
            return self.mod(joined, b)
        if (whole := self._whole_multiples(rest, b)) is not None:
            return rest - b * whole
        if (digits := self._split_digits(rest, b)) is not None:
            unit, high, low = digits
            return self.mod(high, b.divide(unit)[0]) * unit + low
        if (remainder := self._as_remainder(rest, b)) is not None:
            return self.mod(remainder[0], b)
        return compound("mod", rest, b)

    def _as_remainder(self, a: Poly, b: Poly) -> tuple[Poly, Poly] | None:
        """`(x, k)` with `a = x % (k * b)`. This sees through `mod` having split off a low digit."""
        for atom in a.atoms:
            if atom.op == "mod" and self.positive(atom.b):
                unit, low = a.factor(atom)
                times, rest = (atom.b * unit).divide(b)
                if rest == 0 and self.within(low, unit):
                    return atom.a * unit + low, times
        return None

    def _whole_multiples(self, a: Poly, b: Poly) -> int | None:
        """`a // b`, if that is one constant."""
        low = self.interval(a)[0]
        guess = int(low // b.offset) if b.constant and math.isfinite(low) else 0
        if guess < 0 and not self.nonnegative(-a - 1):  # facts may exclude what the interval allows
            guess = round(a.offset / b.offset)
        return guess if self.within(a - b * guess, b) else None

    def _split_digits(self, a: Poly, b: Poly) -> tuple[Poly, Poly, Poly] | None:
        """`(unit, high, low)` with `a = high * unit + low`, `0 <= low < unit` and `unit` dividing `b`."""
        if len(b.terms) != 1:
            return None
        ((factors, scale),) = b
        units = {
            Poly({tuple(atom for atom in factors if atom in monomial): math.gcd(scale, c)}): None
            for monomial, c in sorted(a, key=lambda term: -abs(term[1]))
            if monomial
        }
        for unit in units:
            if unit not in (ONE, b) and self.positive(unit):
                high, low = a.divide(unit)
                if (carry := self._whole_multiples(low, unit)) is not None:
                    return unit, high + carry, low - unit * carry
        return None

    def rejoin(self, poly: Poly) -> Poly:
        """Undo a split into digits: `x // c * c + x % c` is `x`."""
        for atom in poly.atoms if len(poly.terms) > 1 else ():
            if atom.op == "mod" and self.positive(atom.b):
                scale, rest = poly.factor(atom)
                quotient = self.div(atom.a, atom.b)
                for high, joined in self._partners(atom, quotient, rest):
                    part = high * atom.b * scale
                    if part.terms and all(rest.terms.get(monomial) == c for monomial, c in part):
                        return self.rejoin(rest - part + joined * scale)
        return poly

    def _partners(self, low: Atom, quotient: Poly, rest: Poly) -> Iterable[tuple[Poly, Poly]]:
        yield quotient, low.a
        for atom in rest.atoms:
            if atom.op == "mod" and atom.a == quotient and self.positive(atom.b):
                yield Poly.of(atom), self.mod(low.a, low.b * atom.b)

    def substitute(self, poly: Poly, values: Mapping[E.Var, Poly]) -> Poly:
        """The polynomial with variables replaced, and simplified again."""

        def replaced(atom: Atom) -> Poly:
            if atom.vars.isdisjoint(values):
                return Poly.of(atom)
            if atom.height:
                return self.apply(atom.op, self.substitute(atom.a, values), self.substitute(atom.b, values))
            if isinstance(atom.expr, E.Var):
                return values[atom.expr]
            exprs = {var: values[var].to_expr(var.dtype) for var in atom.vars if var in values}
            return self._opaque(substitute(atom.expr, exprs))

        return self.rejoin(sum((product(map(replaced, monomial)) * c for monomial, c in poly), ZERO))

    # Back to expressions

    def simplify(self, expr: E.PrimExpr) -> E.PrimExpr:
        """A simpler index or condition. Anything else comes back as it is."""
        if isinstance(expr, E.IntImm) or not (is_index(expr) or expr.dtype == BOOL):
            return expr
        if expr not in self._simplified:
            self._simplified[expr] = expr if has_effects(expr) else self._simplest(expr)
        return self._simplified[expr]

    def _simplest(self, expr: E.PrimExpr) -> E.PrimExpr:
        return self.poly(expr).to_expr(expr.dtype) if is_index(expr) else self._condition(expr, _MOST_HEIGHT)

    def _condition(self, test: E.PrimExpr, depth: int) -> E.PrimExpr:
        if isinstance(test, E.Call) and test.op == "likely":
            test = test.args[0]
        if depth and isinstance(test, E.And):
            known, kept = self, []
            for part in ops.conjuncts(test):
                kept.append(known._condition(part, depth - 1))
                known = known.assume(part) if len(kept) < _MOST_CONDITIONS else known
            return ops.const(False) if 0 in map(E.int_value, kept) else ops.all_of(*kept)
        if depth and isinstance(test, E.Or):
            first, second = self._condition(test.a, depth - 1), self._condition(test.b, depth - 1)
            return second if E.int_value(second) == 1 else ops.logical_or(first, second)
        if depth and isinstance(test, E.Not):
            return ops.logical_not(self._condition(test.a, depth - 1))
        if isinstance(test, E.Compare) and is_index(test.a):
            for outcome in (True, False):
                needed = self._comparison_facts(test, outcome)
                if needed is not None and all(map(self.nonnegative, needed)):
                    return ops.const(outcome)
            return ops.binary(type(test), self.simplify(test.a), self.simplify(test.b))
        return test


@functools.lru_cache(maxsize=4)
def _at_entry(buffers: tuple[Buffer, ...], thread: int) -> Analyzer:
    """Shared by the passes and steps of one thread, so that each finds what the last one worked out."""
    analyzer = Analyzer()
    for var in find(buffers, E.Var):
        analyzer._everywhere[leaf(var)] = (-math.inf, math.inf)
    extents = dict.fromkeys(analyzer.poly(size) for buffer in buffers for size in buffer.shape)
    return analyzer.with_facts(*extents)


def _opaque_interval(expr: E.PrimExpr) -> tuple[int, int] | None:
    """Bounds that hold whatever the operands are."""
    if isinstance(expr, E.Cast) and not expr.value.dtype.is_float and expr.value.dtype.bits < expr.dtype.bits:
        inner = _opaque_interval(expr.value) or expr.value.dtype.int_range
        return inner if expr.dtype.holds(inner[0]) else None
    if isinstance(expr, E.FloorMod) and (divisor := E.int_value(expr.b) or 0) > 0:
        return 0, divisor - 1
    if isinstance(expr, E.Call) and expr.op == "bitwise_and":
        masks = [mask for mask in map(E.int_value, expr.args) if mask is not None and mask >= 0]
        return (0, min(masks)) if masks else None
    return None


def simplify(expr: E.PrimExpr) -> E.PrimExpr:
    """Simplify with nothing known about the variables."""
    return Analyzer().simplify(expr)
