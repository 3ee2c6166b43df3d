"""Comparisons that involve run-time values, alone or in tuples and lists, with Python's meaning."""

import operator
from collections.abc import Callable
from typing import Any

from primscript.ir.core import Buffer, ops
from primscript.ir.core.dtype import SCALARS, DType, dtype_of
from primscript.ir.core.operators import Operand
from primscript.ir.core.tracing import call_as_user
from primscript.script.ir_builder.tir.annotations import ScalarType, names_dtype

Test = Callable[[Any, Any], Any]
# For Python values, and for operands. Python would turn `1 < i` into `i > 1`.
_RELATIONS: dict[str, tuple[Test, Test]] = {
    "Equal": (operator.eq, ops.eq),
    "NotEqual": (operator.ne, ops.ne),
    "LessThan": (operator.lt, ops.lt),
    "LessThanEqual": (operator.le, ops.le),
    "GreaterThan": (operator.gt, ops.gt),
    "GreaterThanEqual": (operator.ge, ops.ge),
    "Is": (operator.is_, operator.is_),
    "IsNot": (operator.is_not, operator.is_not),
}


def has_operand(value: Any) -> bool:
    if isinstance(value, tuple | list | set | frozenset | dict):
        return any(map(has_operand, value))
    return isinstance(value, Operand)


def compare(relation: str, left: Any, right: Any) -> Any:
    """Apply a comparison, by libcst's name for it."""
    if relation in ("In", "NotIn"):
        found = _contains(right, left)
        if relation == "In":
            return found
        return ops.logical_not(found) if isinstance(found, Operand) else not found
    plain, symbolic = _RELATIONS[relation]
    if _are_dtypes(left, right) or _are_dtypes(right, left):
        return plain(dtype_of(left), dtype_of(right))
    if plain is symbolic:
        return plain(left, right)
    for one, other in ((left, right), (right, left)):
        if type(one) is Buffer and ops.is_operand(other):
            ops.as_expr(one)  # which says that it must be indexed
    if has_operand((left, right)):
        if ops.is_operand(left) and ops.is_operand(right):
            return symbolic(left, right)
        if any(isinstance(left, kind) and isinstance(right, kind) for kind in (tuple, list)):
            return _lexicographic(relation, left, right)
    return call_as_user(plain, left, right)


def _are_dtypes(ours: Any, other: Any) -> bool:
    is_name = isinstance(other, str) and other in SCALARS
    return isinstance(ours, DType | ScalarType) and (is_name or names_dtype(other))


def _lexicographic(relation: str, left: Any, right: Any) -> Any:
    pairs = list(zip(left, right, strict=False))
    result = _RELATIONS[relation][0](len(left), len(right))
    if relation == "Equal":
        return result and ops.all_of(*(compare(relation, a, b) for a, b in pairs))
    if relation == "NotEqual":
        return result or ops.any_of(*(compare(relation, a, b) for a, b in pairs))
    strict = relation.removesuffix("Equal")
    for a, b in reversed(pairs):
        result = ops.any_of(compare(strict, a, b), ops.all_of(compare("Equal", a, b), result))
    return result


def _contains(items: Any, wanted: Any) -> Any:
    if isinstance(wanted, DType | ScalarType) and type(items) in (tuple, list):
        return any(compare("Equal", wanted, item) for item in items)
    if not has_operand((wanted, items)):
        return call_as_user(operator.contains, items, wanted)
    if isinstance(items, range) and items and ops.is_operand(wanted) and ops.as_expr(wanted).dtype.is_int:
        (low, high), step = sorted((items[0], items[-1])), abs(items.step)
        on_step = step == 1 or ops.eq(wanted % step, low % step)
        return ops.all_of(ops.le(low, wanted), ops.le(wanted, high), on_step)
    return ops.any_of(*(compare("Equal", wanted, item) for item in items))
