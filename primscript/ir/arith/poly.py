"""Polynomials with integer coefficients: the normal form of an index.

Their unknowns are *atoms*: variables, divisions, remainders, minima and maxima of other
polynomials, and opaque expressions such as loads. They are exact integers and have no dtype.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from primscript.ir.core import E, Node, ops
from primscript.ir.core.dtype import INT64, DType
from primscript.ir.core.intrinsics import is_effect
from primscript.ir.core.node import Role, children, post_order

Op = Literal["var", "opaque", "div", "mod", "min", "max"]
Monomial = tuple["Atom", ...]

_interned: weakref.WeakValueDictionary[Any, Atom] = weakref.WeakValueDictionary()
_ages = itertools.count()


class Atom:
    """An unknown of a polynomial. Equal atoms are the same object."""

    __slots__ = ("__weakref__", "a", "b", "expr", "height", "op", "order", "vars", "volatile")
    op: Op
    expr: E.PrimExpr  # of a variable or an opaque atom
    a: Poly  # the operands of the others
    b: Poly
    vars: frozenset[E.Var]
    volatile: bool  # it reads memory, so its value may differ from one place to the next
    height: int
    order: tuple[int, int]

    def _intern(self, key: object) -> Atom:
        self.order = (max((var.serial for var in self.vars), default=-1), next(_ages))
        return _interned.setdefault(key, self)

    def __repr__(self) -> str:
        return f"{self.op}({self.a}, {self.b})" if self.height else repr(self.expr)


def leaf(expr: E.PrimExpr) -> Atom:
    """The atom for a variable, or for an expression that is not looked into."""
    if isinstance(expr, E.Var) and (atom := _interned.get(id(expr))) is not None:
        return atom
    nodes = post_order(expr)
    key = id(expr) if isinstance(expr, E.Var) else _content(nodes)
    if (atom := _interned.get(key)) is not None:
        return atom
    atom = Atom()
    atom.op, atom.expr, atom.height = "var" if isinstance(expr, E.Var) else "opaque", expr, 0
    atom.vars = frozenset(item for item in nodes if isinstance(item, E.Var))
    atom.volatile = any(isinstance(item, E.BufferLoad) or is_effect(item) for item in nodes)
    return atom._intern(key)


def _content(nodes: list[Node]) -> tuple[object, ...]:
    """A key that is the same for expressions that are written the same."""
    table: dict[object, int] = {}
    number: dict[int, int] = {}
    for item in nodes:
        fields = [
            id(getattr(item, name)) if role is Role.REFERENCE else repr(getattr(item, name))
            for name, role in item.plan.roles
            if role in (Role.DATA, Role.REFERENCE)
        ]
        unique = id(item) if item.is_symbol or is_effect(item) else 0
        entry = (type(item), unique, *fields, *(number[id(child)] for child in children(item)))
        number[id(item)] = table.setdefault(entry, len(table))
    return tuple(table)


def compound(op: Op, a: Poly, b: Poly) -> Poly:
    """`op(a, b)` as it stands. `Analyzer` has the constructors that simplify."""
    key = (op, frozenset((a, b))) if op in ("min", "max") else (op, a, b)
    if (atom := _interned.get(key)) is None:
        atom = Atom()
        atom.op, atom.a, atom.b = op, a, b
        atom.vars, atom.volatile = a.vars | b.vars, a.volatile or b.volatile
        atom.height = 1 + max(a.height, b.height)
        atom = atom._intern(key)
    return Poly.of(atom)


class Poly:
    """A sum of terms, each an integer times a product of atoms."""

    __slots__ = ("_atoms", "_hash", "_vars", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._atoms: tuple[Atom, ...] | None = None
        self._hash: int | None = None
        self._vars: frozenset[E.Var] | None = None

    @staticmethod
    def of(value: Poly | Atom | E.Var | int) -> Poly:
        if isinstance(value, Poly):
            return value
        if isinstance(value, int):
            return Poly({(): value} if value else {})
        return Poly({(value if isinstance(value, Atom) else leaf(value),): 1})

    @staticmethod
    def sum(terms: Iterable[tuple[Monomial, int]]) -> Poly:
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        return Poly({monomial: c for monomial, c in total.items() if c})

    def __iter__(self) -> Iterator[tuple[Monomial, int]]:
        return iter(self.terms.items())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return self.constant == other
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __add__(self, other: Poly | int, sign: int = 1) -> Poly:
        if not (other.terms if isinstance(other, Poly) else other):
            return self
        terms = self.terms.copy()
        for monomial, coefficient in other.terms.items() if isinstance(other, Poly) else (((), other),):
            if total := terms.get(monomial, 0) + sign * coefficient:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return Poly(terms)

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            if other == 1:
                return self
            return Poly({monomial: c * other for monomial, c in self.terms.items()} if other else {})
        if other.constant is not None:
            return self * other.offset
        if self.constant is not None:
            return other * self.offset
        return Poly.sum((_times(m, n), c * d) for m, c in self for n, d in other)

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly | int) -> Poly:
        return self.__add__(other, -1)

    def __rsub__(self, other: int) -> Poly:
        return -self + other

    @property
    def constant(self) -> int | None:
        """The value, if there are no unknowns."""
        terms = self.terms
        return terms.get(()) if len(terms) == 1 else None if terms else 0

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def atom(self) -> Atom | None:
        """The atom, if the polynomial is exactly one."""
        if len(self.terms) == 1:
            ((monomial, coefficient),) = self.terms.items()
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def atoms(self) -> tuple[Atom, ...]:
        if self._atoms is None:
            self._atoms = tuple(dict.fromkeys(itertools.chain.from_iterable(self.terms)))
        return self._atoms

    @property
    def vars(self) -> frozenset[E.Var]:
        if self._vars is None:
            self._vars = frozenset().union(*[atom.vars for monomial in self.terms for atom in monomial])
        return self._vars

    @property
    def volatile(self) -> bool:
        return any(atom.volatile for atom in self.atoms)

    @property
    def height(self) -> int:
        return max([atom.height for atom in self.atoms], default=0)

    def factor(self, atom: Atom) -> tuple[Poly, Poly]:
        """`(coefficient, rest)` such that this is `coefficient * atom + rest`."""
        scale, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            if atom in monomial:
                at = monomial.index(atom)
                scale[monomial[:at] + monomial[at + 1 :]] = coefficient
            else:
                rest[monomial] = coefficient
        return Poly(scale), Poly(rest)

    def divide(self, divisor: Poly) -> tuple[Poly, Poly]:
        """`(quotient, rest)`, where `rest` has the terms that `divisor` does not divide exactly."""
        if len(divisor.terms) != 1:
            return self._long_division(divisor)
        ((factors, scale),) = divisor
        quotient, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            left = None if coefficient % scale else _without(monomial, factors)
            if left is None:
                rest[monomial] = coefficient
            else:
                quotient[left] = coefficient // scale
        return Poly(quotient), Poly(rest)

    def _long_division(self, divisor: Poly) -> tuple[Poly, Poly]:
        if not divisor.terms:
            return ZERO, self
        lead = max(divisor.terms, key=len)
        quotient, _ = self.divide(Poly({lead: divisor.terms[lead]}))
        rest = self - quotient * divisor
        return (quotient, rest) if len(rest.terms) < len(self.terms) else (ZERO, self)

    def partition(self, variables: Iterable[E.Var]) -> tuple[Poly, Poly]:
        """The terms that involve any of `variables`, and the others."""
        chosen = frozenset(variables)
        inside = {m: c for m, c in self if any(not chosen.isdisjoint(atom.vars) for atom in m)}
        return Poly(inside), Poly({m: c for m, c in self if m not in inside})

    def stride(self, var: E.Var) -> Poly | None:
        """How much this grows when `var` grows by one, or None if that varies."""
        coefficient, rest = self.factor(leaf(var))
        return None if var in rest.vars or var in coefficient.vars else coefficient

    @property
    def content(self) -> int:
        """The greatest integer that divides every term."""
        return math.gcd(*self.terms.values())

    def operands(self) -> Iterator[Poly]:
        """Those of every division, remainder, minimum and maximum in it."""
        for atom in self.atoms:
            for operand in (atom.a, atom.b) if atom.height else ():
                yield operand
                yield from operand.operands()

    def to_expr(self, dtype: DType) -> E.PrimExpr:
        """An expression, with the largest strides first as people write indices."""
        return _expression(self, dtype)

    def working_dtype(self, dtype: DType) -> DType:
        """What `to_expr` computes in: `dtype`, or wider if a constant or an unknown is."""
        return functools.reduce(ops.promote, self._dtypes(), dtype)

    def _dtypes(self) -> Iterator[DType]:
        for monomial, coefficient in self:
            yield ops.as_expr(coefficient).dtype
            for atom in monomial:
                if atom.height:
                    yield from itertools.chain(atom.a._dtypes(), atom.b._dtypes())
                elif atom.expr.dtype.bits == 64 or atom.expr.dtype == "uint32":
                    yield ops.as_expr(1 << 32).dtype

    def _build(self, dtype: DType) -> E.PrimExpr:
        def position(term: tuple[Monomial, int]) -> tuple[object, ...]:
            monomial, c = term
            return c < 0, not monomial, -len(monomial), -abs(c), [atom.order for atom in monomial]

        total: E.PrimExpr | None = None
        for monomial, coefficient in sorted(self, key=position):
            size = coefficient if total is None else abs(coefficient)
            factors = [*(_atom_expr(atom, dtype) for atom in monomial), ops.const(dtype.wrap(size), dtype)]
            term = functools.reduce(ops.mul, factors)
            total = term if total is None else total + term if coefficient > 0 else total - term
        return ops.const(0, dtype) if total is None else total

    def __repr__(self) -> str:
        return repr(self.to_expr(ops.as_expr(0).dtype))


ZERO, ONE = Poly.of(0), Poly.of(1)
_BUILDERS = {"div": ops.floordiv, "mod": ops.floormod, "min": ops.minimum, "max": ops.maximum}


@functools.lru_cache(maxsize=1024)
def _expression(poly: Poly, dtype: DType) -> E.PrimExpr:
    """Each pass then gives an index the same nodes, about which the analyzer remembers what it found."""
    return ops.cast(poly._build(poly.working_dtype(dtype)), dtype)


def _atom_expr(atom: Atom, dtype: DType) -> E.PrimExpr:
    if not atom.height:
        return ops.cast(atom.expr, dtype)
    inner = atom.a.atom
    is_digit = atom.op == "mod" and atom.b.offset > 0
    if is_digit and inner and inner.op == "div" and 0 < ((inner.b * atom.b).constant or 0) < 1 << 30:
        # The way that TVM writes the middle digit of a fused loop.
        return inner.a._build(dtype) % (inner.b * atom.b)._build(dtype) // inner.b._build(dtype)
    return _BUILDERS[atom.op](atom.a._build(dtype), atom.b._build(dtype))


def _times(a: Monomial, b: Monomial) -> Monomial:
    return tuple(sorted(a + b, key=lambda atom: atom.order)) if a and b else a or b


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    left = list(monomial)
    for atom in factors:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def product(factors: Iterable[Poly]) -> Poly:
    return functools.reduce(Poly.__mul__, factors, ONE)


def as_condition(fact: Poly) -> E.PrimExpr:
    """`fact >= 0`, with its negative terms on the other side."""
    return ops.le(*(side.to_expr(INT64) for side in sides(fact)))


def sides(fact: Poly) -> tuple[Poly, Poly]:
    below = Poly({monomial: -c for monomial, c in fact if c < 0})
    return below, fact + below
