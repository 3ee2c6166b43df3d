"""Python's operators, for everything that can stand in an expression."""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from primscript.ir.core.errors import TypeMismatchError

if TYPE_CHECKING:
    from primscript.ir.core.expr import PrimExpr

    Method = Callable[["Operand", Any], PrimExpr]


@functools.cache
def _ops() -> Any:
    # `ops` builds the nodes that inherit from `Operand`, so it loads after them.
    return import_module("primscript.ir.core.ops")


def _method(name: str, reflected: bool = False) -> Method:
    def apply(self: Operand, other: Any) -> Any:
        ops = _ops()
        if not ops.is_operand(other):
            if name in ("eq", "ne") and type(other).__module__ == "numpy":  # Python would say "unequal"
                refuse(self, "compare it with an array")
            return NotImplemented
        function = getattr(ops, name)
        return function(other, self) if reflected else function(self, other)

    return apply


def _unary(name: str) -> Callable[[Operand], PrimExpr]:
    return lambda self: getattr(_ops(), name)(self)


class Operand:
    """Something with an `as_expr`, such as an expression, a slice of a buffer or a TE axis."""

    __slots__ = ()
    # Makes a NumPy scalar on the left defer to us, and not build an object array.
    __array_ufunc__ = None

    def as_expr(self) -> PrimExpr:
        raise NotImplementedError

    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("sub"), _method("sub", True)
    __mul__, __rmul__ = _method("mul"), _method("mul", True)
    __truediv__, __rtruediv__ = _method("true_divide"), _method("true_divide", True)
    __floordiv__, __rfloordiv__ = _method("floordiv"), _method("floordiv", True)
    __mod__, __rmod__ = _method("floormod"), _method("floormod", True)
    __pow__, __rpow__ = _method("power"), _method("power", True)
    __and__, __rand__ = _method("bitwise_and"), _method("bitwise_and", True)
    __or__, __ror__ = _method("bitwise_or"), _method("bitwise_or", True)
    __xor__, __rxor__ = _method("bitwise_xor"), _method("bitwise_xor", True)
    __lshift__, __rlshift__ = _method("shift_left"), _method("shift_left", True)
    __rshift__, __rrshift__ = _method("shift_right"), _method("shift_right", True)
    __lt__, __le__, __gt__, __ge__ = _method("lt"), _method("le"), _method("gt"), _method("ge")
    __eq__, __ne__ = _method("eq"), _method("ne")  # type: ignore[assignment]
    equal = _method("eq")
    __hash__ = object.__hash__
    __neg__, __invert__, __abs__ = _unary("negate"), _unary("bitwise_not"), _unary("absolute")

    def __pos__(self) -> PrimExpr:
        return self.as_expr()

    def astype(self, dtype: object) -> PrimExpr:
        """The value converted to `dtype`."""
        result: PrimExpr = _ops().cast(self, dtype)
        return result

    def __bool__(self) -> bool:
        refuse(self, "test it")


def refuse(value: Operand, action: str) -> NoReturn:
    raise TypeMismatchError(
        f"`{value.as_expr()}` is only known when the kernel runs, so Python cannot {action}; "
        "use T.if_then_else, T.And, T.Or, T.min or T.max, or move the code into a T.macro"
    )
