"""Reductions: `sum`, `min`, `max`, and those that `comm_reducer` makes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.dtype import FLOAT32, FLOAT64, INT32, DType
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.expr import PrimExpr
from primscript.ir.core.node import data, ignored, node, set_field
from primscript.ir.core.tracing import tracing
from primscript.ir.te.tensor import IterVar, as_list

Rule = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class CommReducer:
    """A commutative and associative way to combine values, or tuples of them."""

    fcombine: Rule
    fidentity: Rule
    name: str = "reduce"

    def __call__(self, expr: Any, axis: Any = None, where: Any = None, init: Any = None, *more: Any) -> Any:
        """Reduce `expr` over `axis` where `where` holds. Given only values, combine those."""
        if not isinstance(axis, IterVar | list | tuple):
            if axis is None:
                raise TypeMismatchError(f"`{self.name}` needs an `axis` from te.reduce_axis, or two values")
            values = [value for value in (expr, axis, where, init, *more) if value is not None]
            return functools.reduce(self.fcombine, values)
        axes = tuple(as_list(axis))
        if not all(isinstance(a, IterVar) and a.kind == "reduce" for a in axes) or len(set(axes)) < len(axes):
            raise ProgramError(f"`{self.name}` takes distinct axes from te.reduce_axis, not {axis!r}")
        source = tuple(self._widen(ops.as_expr(value)) for value in as_list(expr))
        first = () if init is None else self._typed(init, source, "`init`")
        condition = None if where is None else ops.truth(where)
        whole = Reduce(self, source, first, axes, condition, 0)
        return whole.parts() if isinstance(expr, list | tuple) else whole

    def _widen(self, value: PrimExpr) -> PrimExpr:
        """Adding bools counts them."""
        return ops.cast(value, INT32) if value.dtype.is_bool and self.fcombine is ops.add else value

    def _typed(self, given: Any, like: Sequence[PrimExpr], what: str) -> tuple[PrimExpr, ...]:
        values = as_list(given)
        if len(values) != len(like):
            raise TypeMismatchError(f"`{self.name}` reduces {len(like)} values, but {what} has {len(values)}")
        result = f"the result of `{self.name}`"
        return tuple(ops.assignable(v, model.dtype, result) for v, model in zip(values, like, strict=True))

    def identity(self, like: Sequence[PrimExpr]) -> tuple[PrimExpr, ...]:
        dtypes = [value.dtype for value in like]
        try:
            inspect.signature(self.fidentity).bind(*dtypes)
        except TypeError:
            raise TypeMismatchError(f"`{self.name}` cannot reduce {len(like)} values at once") from None
        return self._typed(self.fidentity(*dtypes), like, "its identity")

    def combine(self, a: Sequence[PrimExpr], b: Sequence[PrimExpr]) -> tuple[PrimExpr, ...]:
        with tracing(lambda: FLOAT64 if any(value.dtype == FLOAT64 for value in a) else FLOAT32):
            result = self.fcombine(a[0], b[0]) if len(a) == 1 else self.fcombine(tuple(a), tuple(b))
        return self._typed(result, a, "its combination")


@node
class Reduce(PrimExpr):
    """One result of a reduction. It stands only as the whole body of a compute."""

    combiner: CommReducer = data()
    source: tuple[PrimExpr, ...]
    init: tuple[PrimExpr, ...]
    axis: tuple[IterVar, ...] = data()
    condition: PrimExpr | None
    value_index: int = data()
    dtype: DType = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "dtype", self.source[self.value_index].dtype)

    def parts(self) -> tuple[Reduce, ...]:
        """All the results of the reduction that this is one of."""
        shared = (self.combiner, self.source, self.init, self.axis, self.condition)
        return tuple(Reduce(*shared, at) for at in range(len(self.source)))

    def start(self) -> tuple[PrimExpr, ...]:
        return self.init or self.combiner.identity(self.source)

    def terms(self) -> tuple[PrimExpr, ...]:
        """The values to combine: the identity stands in where the condition fails."""
        if self.condition is None:
            return self.source
        pairs = zip(self.source, self.combiner.identity(self.source), strict=True)
        return tuple(ops.if_then_else(self.condition, value, identity) for value, identity in pairs)

    def __repr__(self) -> str:
        return f"{self.combiner.name}({self.source[self.value_index]!r}, axis={list(self.axis)})"


def comm_reducer(fcombine: Rule, fidentity: Rule, name: str = "reduce") -> CommReducer:
    """A reduction from `fcombine(x, y)` and `fidentity(*dtypes)`. `x` and `y` may be tuples."""
    return CommReducer(fcombine, fidentity, name)


sum = CommReducer(ops.add, lambda dtype: ops.const(0, dtype), "sum")
prod = CommReducer(ops.mul, lambda dtype: ops.const(1, dtype), "prod")
min = CommReducer(ops.minimum, lambda dtype: ops.extreme(1, dtype), "min")
max = CommReducer(ops.maximum, lambda dtype: ops.extreme(-1, dtype), "max")
