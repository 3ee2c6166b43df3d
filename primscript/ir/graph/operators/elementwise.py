"""Operators on each element. Shapes broadcast as in NumPy, and dtypes must agree."""

from __future__ import annotations

from typing import Any

from primscript.ir.core import ops
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.intrinsics import INTRINSICS
from primscript.ir.graph.operators.define import DType, Element, floats, operator, same_dtype
from primscript.ir.te import ops as topi
from primscript.ir.te.ops.elementwise import BINARY, UNARY
from primscript.ir.te.tensor import Tensor


def _kept(result: Any, like: Any) -> Any:
    """Arithmetic on bools would give int32."""
    return topi.cast(result, "bool") if like.dtype.is_bool and not result.dtype.is_bool else result


def _binary(name: str) -> None:
    @operator(name, doc=BINARY[name].__doc__)
    def formula(x1: Element, x2: Element) -> Any:
        left, right = same_dtype(x1, x2)
        return _kept(BINARY[name](left, right), left)


def _unary(name: str) -> None:
    @operator(name, doc=UNARY[name].__doc__)
    def formula(x: Tensor) -> Any:
        needs_floats = name in INTRINSICS and INTRINSICS[name].takes == "float"
        return _kept(UNARY[name](floats(x) if needs_floats else x), x)


for _name in BINARY:
    _binary(_name)
for _name in UNARY:
    _unary(_name)


@operator()
def square(x: Tensor) -> Any:
    """x * x."""
    return _kept(topi.multiply(x, x), x)


@operator()
def ewise_fma(x1: Element, x2: Element, x3: Element) -> Any:
    """x1 * x2 + x3."""
    a, b, c = same_dtype(x1, x2, x3)
    return topi.add(topi.multiply(a, b), c)


@operator()
def where(condition: Tensor, x1: Element, x2: Element) -> Any:
    """x1 where the condition holds, and x2 elsewhere."""
    if not condition.dtype.is_bool:
        raise TypeMismatchError(f"the condition must hold bools, not {condition.dtype}")
    return topi.where(condition, *same_dtype(x1, x2))


@operator()
def clip(x: Tensor, min: Any, max: Any) -> Any:
    """Each element, brought within the bounds."""
    if not x.dtype.is_float:  # a bound outside the dtype would wrap
        low, high = x.dtype.int_range
        min, max = (sorted((low, v, high))[1] if isinstance(v, int | float) else v for v in (min, max))
    return topi.clip(x, *(ops.const(v, x.dtype) if isinstance(v, int | float) else v for v in (min, max)))


@operator()
def astype(x: Tensor, dtype: DType) -> Any:
    """Each element converted to `dtype`."""
    return topi.cast(x, dtype)
