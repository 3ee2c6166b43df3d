"""Typical values for sizes that are known only at run time. They steer choices, and prove nothing."""

import contextlib
import math
from collections.abc import Mapping
from contextvars import ContextVar

from primscript.ir.arith import Analyzer, Atom, Poly
from primscript.ir.core import E, ops
from primscript.ir.core.tracing import setting

SYMBOLIC_SIZE = 500  # what a size is taken to be if nothing more is known
TYPICAL_SIZES = "typical_sizes"  # the attribute in which a call's version gives them by name
_typical: ContextVar[dict[E.Var, int] | None] = ContextVar("typical", default=None)


def assuming(values: Mapping[E.Var, int]) -> contextlib.AbstractContextManager[object]:
    return setting(_typical, {**(_typical.get() or {}), **values})


def suppose(var: E.Var, value: int) -> None:
    """Give a variable a typical value for the rest of the enclosing `assuming`, unless it has one."""
    if (typical := _typical.get()) is not None:
        typical.setdefault(var, value)


def is_supposed(poly: Poly) -> bool:
    """Whether its estimate rests on no guess about a size."""
    return poly.vars <= (_typical.get() or {}).keys()


def estimate(poly: Poly) -> int:
    """A typical value."""
    typical = _typical.get() or {}

    def atom_size(atom: Atom) -> int:
        match None if atom.height else atom.expr:  # arithmetic is opaque if it might wrap, but seldom does
            case E.Var() as var:
                return typical.get(var, SYMBOLIC_SIZE)
            case E.Cast(value=value) if value.dtype.is_int:
                return estimate(Analyzer().poly(value))
            case E.Add() | E.Sub() | E.Mul() | E.Min() | E.Max() as both:
                sides = (estimate(Analyzer().poly(side)) for side in (both.a, both.b))
                return int(ops.MEANINGS[type(both)](*sides))
        if not atom.height:
            return SYMBOLIC_SIZE
        a, b = estimate(atom.a), estimate(atom.b)
        return {"div": a // (b or 1), "mod": b, "min": min(a, b), "max": max(a, b)}[atom.op]

    return sum(coefficient * math.prod(map(atom_size, monomial)) for monomial, coefficient in poly)
