"""Proving that a combiner which only compares and chooses, such as argmax's, may be regrouped.

Such a combiner sees nothing of its inputs but their order, and which are NaN. The laws involve three
inputs and an identity at either extreme, so five ranks and NaN stand for all numbers, and trying every
assignment of them is a proof. Zeros of either sign count as equal.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primscript.ir.core import E, ops
from primscript.ir.core.node import children, post_order

MOST_ACCUMULATORS = 3
_MOST_STATES = 100  # the cases are their cube
_RANKS = (-2.0, -1.0, 0.0, 1.0, 2.0)
_Table = dict[object, Callable[..., Any]]
_CHOICES: _Table = {E.Select: np.where, E.IfThenElseExpr: np.where, E.Min: np.minimum, E.Max: np.maximum}
_TESTS: _Table = {kind: meaning for kind, meaning in ops.MEANINGS.items() if issubclass(kind, E.Compare)}
_TESTS |= {E.And: np.logical_and, E.Or: np.logical_or, E.Not: np.logical_not, "isnan": np.isnan}
State = Sequence[Any]  # an array for each accumulator
Vars = Sequence[E.Var]


def prove_selection(
    left: Vars, right: Vars, results: Sequence[E.PrimExpr], starts: Sequence[E.PrimExpr | None]
) -> tuple[tuple[E.PrimExpr, ...], bool] | None:
    """The identities of `results(left, right)`, and whether the proof covers ties and NaN.

    TVM's argmax holds only for distinct keys. It passes as inexact, with its declared `starts` as identities.
    """
    compared = _compared(left, right, results)
    if compared is None:
        return None
    ranks = [(*_RANKS, math.nan) if var.dtype.is_float else _RANKS for var in left]
    domains = [own if at in compared else own[:3] for at, own in enumerate(ranks)]
    if math.prod(map(len, domains)) > _MOST_STATES:
        return None
    laws = _Laws(left, right, results, domains)
    if laws.commutes().all():
        for signs in itertools.product((-1, 1), repeat=len(left)):
            if laws.regroups([np.float64(sign * _RANKS[-1]) for sign in signs]):
                return tuple(map(ops.extreme, signs, (var.dtype for var in left))), True
    declared = tuple(start for start in starts if isinstance(start, E.IntImm | E.FloatImm))
    if len(declared) == len(left) > 1 and laws.holds_for_distinct(compared):
        return declared, False
    return None


def _compared(left: Vars, right: Vars, results: Sequence[E.PrimExpr]) -> set[int] | None:
    """Which accumulators are compared. None if it computes, or mixes one accumulator with another."""
    owner: dict[object, int | None] = {var: at for side in (left, right) for at, var in enumerate(side)}
    compared: set[int] = set()
    for item in (item for result in results for item in post_order(result) if item not in owner):
        owners = {owner[child] for child in children(item)} - {None}
        if len(owners) > 1 or not (E.operation_of(item) in _TESTS or E.operation_of(item) in _CHOICES):
            return None
        if not isinstance(item, E.Select):
            compared.update(at for at in owners if at is not None)
        owner[item] = next(iter(owners), None) if E.operation_of(item) in _CHOICES else None
    plain = not any(var.dtype.is_bool or var.dtype.lanes > 1 for var in left)
    return compared if plain and [owner[result] for result in results] == list(range(len(left))) else None


class _Laws:
    """Holds every triple of states `a`, `x` and `y`, each along an axis of its own."""

    def __init__(self, left: Vars, right: Vars, results: Sequence[E.PrimExpr], domains: list[Any]) -> None:
        self.inputs, self.results = (*left, *right), results
        columns = np.array(list(itertools.product(*domains))).T
        shapes = ((-1, 1, 1), (1, -1, 1), (1, 1, -1))
        self.a, self.x, self.y = ([column.reshape(shape) for column in columns] for shape in shapes)

    def combine(self, a: State, b: State) -> State:
        values: dict[object, Any] = dict(zip(self.inputs, (*a, *b), strict=True))
        for item in (item for result in self.results for item in post_order(result) if item not in values):
            meaning = _CHOICES.get(E.operation_of(item)) or _TESTS[E.operation_of(item)]
            values[item] = meaning(*(values[child] for child in children(item)))
        return [values[result] for result in self.results]

    def commutes(self) -> Any:
        """Where two terms may change places."""
        a, x, y, f = self.a, self.x, self.y, self.combine
        return _same(f(f(a, x), y), f(f(a, y), x))

    def associates(self) -> Any:
        a, x, y, f = self.a, self.x, self.y, self.combine
        return _same(f(f(a, x), y), f(a, f(x, y)))

    def regroups(self, identity: State) -> bool:
        """Whether a partial result that started from `identity` counts the same as its terms would."""
        a, x, y, f = self.a, self.x, self.y, self.combine
        is_partial, extended = _same(f(identity, x), x), f(x, y)
        holds = self.associates() & _same(f(identity, extended), extended)
        is_neutral = _same(f(a, identity), a).all() and _same(f(identity, identity), identity).all()
        return bool(is_neutral and (holds | ~is_partial).all())

    def holds_for_distinct(self, keys: set[int]) -> bool:
        distinct = np.bool_(True)
        for key in keys:
            for p, q in itertools.combinations((self.a[key], self.x[key], self.y[key]), 2):
                distinct = distinct & ((p < q) | (p > q))
        return bool(((self.commutes() & self.associates()) | ~distinct).all())


def _same(a: State, b: State) -> Any:
    equal = np.bool_(True)
    for p, q in zip(a, b, strict=True):
        equal = equal & ((p == q) | (np.isnan(p) & np.isnan(q)))
    return equal
