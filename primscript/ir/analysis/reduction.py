"""Recognising a reduction: what it accumulates, and that its terms may be regrouped.

A combiner is one of the operations in the table below, or only chooses between its inputs, which
`selection` proves case by case. Either may stand under conditions that do not involve the accumulators.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from primscript.ir.analysis.selection import MOST_ACCUMULATORS, prove_selection
from primscript.ir.analysis.symbols import loaded
from primscript.ir.core import E, Node, S, find, ops, substitute, walk
from primscript.ir.core.dtype import DType
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.intrinsics import call, has_effects
from primscript.ir.core.node import children, post_order

_MOST_GUARDS = 16  # one inside another


# Associative and commutative operations, each with its identity. A float sum is only nearly so, but a float
# product is not at all: a part of it can overflow where the whole does not.
_OPERATIONS: dict[object, tuple[Callable[..., E.PrimExpr], Callable[[DType], E.PrimExpr]]] = {
    E.Add: (E.Add, functools.partial(ops.const, 0)),
    E.Mul: (E.Mul, functools.partial(ops.const, 1)),
    E.Min: (E.Min, functools.partial(ops.extreme, 1)),
    E.Max: (E.Max, functools.partial(ops.extreme, -1)),
    E.And: (E.And, functools.partial(ops.const, 1)),
    E.Or: (E.Or, functools.partial(ops.const, 0)),
    "bitwise_or": (functools.partial(call, "bitwise_or"), functools.partial(ops.const, 0)),
    "bitwise_xor": (functools.partial(call, "bitwise_xor"), functools.partial(ops.const, 0)),
    "bitwise_and": (functools.partial(call, "bitwise_and"), lambda dtype: ops.const(dtype.wrap(-1), dtype)),
}


@dataclass(frozen=True)
class Reduction:
    """`places = results(left=places, right=values)`, for one accumulator or a tuple of them."""

    places: tuple[E.BufferLoad, ...]
    values: tuple[E.PrimExpr, ...]
    left: tuple[E.Var, ...]
    right: tuple[E.Var, ...]
    results: tuple[E.PrimExpr, ...]
    identities: tuple[E.PrimExpr, ...]
    exact: bool = True  # or else the order decides between equal candidates, and what a NaN does

    def combines_like(self, other: Reduction) -> bool:
        renamed = dict(zip((*other.left, *other.right), (*self.left, *self.right), strict=True))
        return structural_equal(self.results, tuple(substitute(result, renamed) for result in other.results))

    def update(self, places: Sequence[E.BufferLoad], values: Sequence[E.PrimExpr]) -> S.Stmt:
        """Statements that combine other values into other places."""
        given = dict(zip((*self.left, *self.right), (*places, *values), strict=True))
        results = [substitute(result, given) for result in self.results]
        return S.store_all(places, results)


def plain_stores(body: S.Stmt | None) -> list[S.BufferStore] | None:
    """A body's stores with its lets substituted, if it has nothing else and all lets come first."""
    lets: dict[E.Var, E.PrimExpr] = {}
    stores: list[S.BufferStore] = []
    for stmt in S.statements(body):
        if isinstance(stmt, S.Bind) and not stores:
            lets[stmt.var] = substitute(stmt.value, lets)
        elif isinstance(stmt, S.BufferStore) and stmt.predicate is None:
            stores.append(substitute(stmt, lets))
        else:
            return None
    return None if has_effects(body) else stores


def is_accumulation(block: S.Block) -> bool:
    """Whether it is stores alone, to elements that stay while its reduce axes run. A histogram's move."""
    summed = {axis.var for axis in block.axes if axis.kind == "reduce"}
    places = tuple(store.indices for store in plain_stores(block.update) or ())
    return bool(places) and summed.isdisjoint(find(places, E.Var))


def reduction_of(block: S.Block) -> Reduction | None:
    return reduction_in(block.body) if is_accumulation(block) else None


@functools.lru_cache(maxsize=256)
def reduction_in(body: S.Stmt) -> Reduction | None:
    """The reduction that a block's body performs, if its steps may be taken in any order."""
    init = next((part.body for part in S.statements(body) if isinstance(part, S.Init)), None)
    update = [part for part in S.statements(body) if not isinstance(part, S.Init)]
    stores = plain_stores(S.seq(*update))
    if not stores or len({store.buffer for store in stores}) < len(stores):
        return None
    places = tuple(E.BufferLoad(store.buffer, store.indices) for store in stores)
    left = tuple(E.Var("x", place.dtype) for place in places)
    written = [stmt for stmt in update if isinstance(stmt, S.BufferStore)]
    for position, store in enumerate(written):
        if not loaded(store).isdisjoint(earlier.buffer for earlier in written[:position]):
            return None
    own: dict[Node, E.Var] = {}
    for load in find(tuple(stores), E.BufferLoad):
        for place, var in zip(places, left, strict=True):
            if load.buffer is place.buffer:
                if not structural_equal(load, place):
                    return None
                own[load] = var
    results = tuple(substitute(store.value, own) for store in stores)
    starts = {store.buffer: store.value for store in plain_stores(init) or ()}
    return _Recogniser(places, left, tuple(map(starts.get, (store.buffer for store in stores)))).of(results)


def _kind(expr: E.PrimExpr) -> object:
    return E.Add if isinstance(expr, E.Sub) else E.operation_of(expr)


def _peeled(result: E.PrimExpr, accumulator: E.Var) -> E.PrimExpr | None:
    """`x` from `accumulator op x`, however a chain of that operation is bracketed."""
    kind, terms = _kind(result), []
    holders = _holders(result, {accumulator})
    if kind is E.Mul and result.dtype.is_float:
        return None
    while kind in _OPERATIONS and _kind(result) == kind:
        a, b = children(result)
        if (a in holders) == (b in holders) or (isinstance(result, E.Sub) and b in holders):
            return None
        other: Any = b if a in holders else a
        terms.append(ops.negate(other) if isinstance(result, E.Sub) else other)
        result = a if a in holders else b  # type: ignore[assignment]
    is_whole = result is accumulator and terms
    return functools.reduce(_OPERATIONS[kind][0], reversed(terms)) if is_whole else None


def _holders(root: Node, symbols: set[E.Var]) -> set[Node]:
    """The nodes that any of the symbols is under."""
    found: set[Node] = set()
    for item in post_order(root):
        if item in symbols or not found.isdisjoint(children(item)):
            found.add(item)
    return found


@dataclass(frozen=True)
class _Recogniser:
    places: tuple[E.BufferLoad, ...]
    left: tuple[E.Var, ...]
    starts: tuple[E.PrimExpr | None, ...]  # as the block's init has them

    def of(self, results: tuple[E.PrimExpr, ...], guards: int = _MOST_GUARDS) -> Reduction | None:
        found = self.by_operation(results) or (self.guarded(results, guards - 1) if guards else None)
        return found or self.by_selection(results)

    def by_operation(self, results: tuple[E.PrimExpr, ...]) -> Reduction | None:
        left = self.left
        values = tuple(value for value in map(_peeled, results, left) if value is not None)
        if len(values) < len(left) or not set(left).isdisjoint(find(values, E.Var)):
            return None
        right = tuple(E.Var("y", var.dtype) for var in left)
        rules = [_OPERATIONS[_kind(result)] for result in results]
        combined = tuple(build(x, y) for (build, _), x, y in zip(rules, left, right, strict=True))
        identities = tuple(identity(var.dtype) for (_, identity), var in zip(rules, left, strict=True))
        return Reduction(self.places, values, left, right, combined, identities)

    def guarded(self, results: tuple[E.PrimExpr, ...], guards: int) -> Reduction | None:
        """`acc + x if test else acc` is `acc + (x if test else 0)`, and likewise for any combiner."""
        choices = [result for result in results if isinstance(result, E.Select)]
        is_one_test = all(structural_equal(choice.condition, choices[0].condition) for choice in choices)
        if len(choices) < len(results) or not is_one_test:
            return None
        test, *rest = ops.conjuncts(choices[0].condition) or [choices[0].condition]
        if not set(self.left).isdisjoint(find(test, E.Var)):
            return None
        taken = tuple(choice.true_value for choice in choices)
        if rest:
            taken = tuple(ops.if_then_else(ops.all_of(*rest), c.true_value, c.false_value) for c in choices)
        arms = [taken, tuple(choice.false_value for choice in choices)]
        idle = [all(map(operator.is_, arm, self.left)) for arm in arms]
        found = [self.of(arm, guards) for arm, is_idle in zip(arms, idle, strict=True) if not is_idle]
        active = [reduction for reduction in found if reduction is not None and reduction.exact]
        if not found or len(active) < len(found) or not active[0].combines_like(active[-1]):
            return None
        first = active[0].identities if idle[0] else active[0].values
        second = active[0].identities if idle[1] else active[-1].values
        values = tuple(ops.if_then_else(test, a, b) for a, b in zip(first, second, strict=True))
        return dataclasses.replace(active[0], values=values)

    def by_selection(self, results: tuple[E.PrimExpr, ...]) -> Reduction | None:
        """A combiner such as argmax's. Its inputs are the largest parts that hold no accumulator."""
        holders = set().union(*(_holders(result, set(self.left)) for result in results))
        inputs: list[Any] = [item for item in walk(results, holders.__contains__) if item not in holders]
        values: list[E.PrimExpr] = []
        for item in sorted(inputs, key=lambda item: len(post_order(item))):
            # One that only tests another, as `y != y` does, is a part of the combiner.
            if not any(structural_equal(item, seen) or _only_tests(item, seen) for seen in values):
                values.append(item)
        if not len(values) == len(self.left) <= MOST_ACCUMULATORS:
            return None
        right = tuple(E.Var("y", var.dtype) for var in self.left)
        for order in itertools.permutations(values):
            names = {
                item: var
                for item in walk(tuple(inputs))
                for value, var in zip(order, right, strict=True)
                if var.dtype == value.dtype and structural_equal(item, value)
            }
            combined = tuple(substitute(result, names) for result in results)
            if proof := prove_selection(self.left, right, combined, self.starts):
                return Reduction(self.places, order, self.left, right, combined, *proof)
        return None


def _only_tests(test: E.PrimExpr, value: E.PrimExpr) -> bool:
    parts = walk(test, lambda item: not structural_equal(item, value))
    sources = [item for item in parts if isinstance(item, E.Var | E.BufferLoad)]
    return test.dtype.is_bool and all(structural_equal(item, value) for item in sources)
