"""Expressions, and the buffers that they read.

Constructors here take operands whose types already agree. `ops` has the functions that convert
Python values, promote types and fold constants; Python's operators call those.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, ClassVar

from primscript.ir.core.dtype import BOOL, FLOAT32, HANDLE, INT32, DType, dtype_of
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.node import Node, data, definition, ignored, node, reference, set_field
from primscript.ir.core.operators import Operand, refuse
from primscript.ir.core.span import Span
from primscript.ir.core.tracing import user_frame

if TYPE_CHECKING:
    from primscript.ir.core.buffer import Buffer

_serials = itertools.count()


class PrimExpr(Node, Operand):
    """A scalar or vector value."""

    __slots__ = ()
    if TYPE_CHECKING:

        @property
        def dtype(self) -> DType: ...

    def as_expr(self) -> PrimExpr:
        return self


@node
class Var(PrimExpr):
    """A value that never changes once it is bound: a parameter, a loop index or a let."""

    is_symbol: ClassVar[bool] = True
    name: str = ignored()
    dtype: DType = data(default=INT32)
    # Orders the terms of simplified expressions the same way in every run.
    serial: int = ignored(init=False, default_factory=_serials.__next__)

    def __post_init__(self) -> None:
        set_field(self, "dtype", dtype_of(self.dtype))


@node
class IntImm(PrimExpr):
    """An integer or bool constant."""

    dtype: DType = data()
    value: int = data()

    def __post_init__(self) -> None:
        set_field(self, "dtype", dtype_of(self.dtype))
        if self.dtype.is_float or not self.dtype.holds(self.value):
            raise TypeMismatchError(f"{self.value} does not fit in {self.dtype}")

    def __bool__(self) -> bool:
        return self.value != 0

    def __index__(self) -> int:
        return self.value


@node
class FloatImm(PrimExpr):
    dtype: DType = data()
    value: float = data()

    def __post_init__(self) -> None:
        set_field(self, "dtype", dtype_of(self.dtype))
        set_field(self, "value", self.dtype.round(float(self.value)))

    def __float__(self) -> float:
        return self.value


@node
class StringImm(PrimExpr):
    value: str = data()
    dtype: DType = ignored(init=False, default=HANDLE)


@node
class Cast(PrimExpr):
    """A conversion. Floats become integers by truncation, and saturate; NaN becomes 0."""

    dtype: DType = data()
    value: PrimExpr

    def __post_init__(self) -> None:
        set_field(self, "dtype", dtype_of(self.dtype))


@node
class Binary(PrimExpr):
    """An operation on two values of one type."""

    symbol: ClassVar[str] = ""
    a: PrimExpr
    b: PrimExpr
    dtype: DType = ignored(init=False)

    def __post_init__(self) -> None:
        dtype = self.a.dtype
        if dtype != self.b.dtype:
            name = type(self).__name__
            raise TypeMismatchError(f"{name} needs one dtype, but has {dtype} and {self.b.dtype}")
        set_field(self, "dtype", BOOL.with_lanes(dtype.lanes) if isinstance(self, Compare) else dtype)


class Add(Binary):
    __slots__ = ()
    symbol = "+"


class Sub(Binary):
    __slots__ = ()
    symbol = "-"


class Mul(Binary):
    __slots__ = ()
    symbol = "*"


class Div(Binary):
    """Division of floats, or of integers rounded towards zero."""

    __slots__ = ()
    symbol = "/"


class Mod(Binary):
    """The remainder of `Div`, with the sign of `a`."""

    __slots__ = ()


class FloorDiv(Binary):
    __slots__ = ()
    symbol = "//"


class FloorMod(Binary):
    __slots__ = ()
    symbol = "%"


class Min(Binary):
    __slots__ = ()


class Max(Binary):
    __slots__ = ()


class And(Binary):
    """Evaluates `b` only if `a` holds."""

    __slots__ = ()
    symbol = "and"


class Or(Binary):
    """Evaluates `b` only if `a` fails."""

    __slots__ = ()
    symbol = "or"


class Compare(Binary):
    __slots__ = ()

    def _is_known_equal(self) -> bool:
        """Whether both sides are one integer. A float may be NaN."""
        return self.a is self.b and not self.a.dtype.is_float


class EQ(Compare):
    __slots__ = ()
    symbol = "=="

    def __bool__(self) -> bool:
        if user_frame() and not self._is_known_equal():
            refuse(self, "test it")
        return self.a is self.b


class NE(Compare):
    __slots__ = ()
    symbol = "!="

    def __bool__(self) -> bool:
        if user_frame() and not self._is_known_equal():
            refuse(self, "test it")
        return self.a is not self.b


class LT(Compare):
    __slots__ = ()
    symbol = "<"


class LE(Compare):
    __slots__ = ()
    symbol = "<="


class GT(Compare):
    __slots__ = ()
    symbol = ">"


class GE(Compare):
    __slots__ = ()
    symbol = ">="


@node
class Not(PrimExpr):
    a: PrimExpr
    dtype: DType = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "dtype", self.a.dtype)


@node
class Select(PrimExpr):
    """One of two values. The other has no effect, and may be out of bounds.

    After lowering, a `Select` may evaluate both values, and `IfThenElseExpr` must not.
    """

    condition: PrimExpr
    true_value: PrimExpr
    false_value: PrimExpr
    dtype: DType = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "dtype", self.true_value.dtype)


class IfThenElseExpr(Select):
    """`T.if_then_else`."""

    __slots__ = ()


@node
class Ramp(PrimExpr):
    """The vector `base, base + stride, ...`."""

    base: PrimExpr
    stride: PrimExpr
    lanes: int = data()
    dtype: DType = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "dtype", self.base.dtype.with_lanes(self.lanes))


@node
class Broadcast(PrimExpr):
    value: PrimExpr
    lanes: int = data()
    dtype: DType = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "dtype", self.value.dtype.with_lanes(self.lanes))


@node
class Shuffle(PrimExpr):
    """The chosen lanes of the vectors, laid end to end."""

    vectors: tuple[PrimExpr, ...]
    indices: tuple[int, ...] = data()
    dtype: DType = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "dtype", self.vectors[0].dtype.with_lanes(len(self.indices)))


@node
class Let(PrimExpr):
    """`body`, in which `var` stands for `value`, evaluated once."""

    var: Var = definition()
    value: PrimExpr
    body: PrimExpr
    dtype: DType = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "dtype", self.body.dtype)


@node
class Call(PrimExpr):
    """A call of an intrinsic, by its name in `intrinsics.INTRINSICS` or a target's own."""

    dtype: DType = data()
    op: str = data()
    args: tuple[PrimExpr, ...]
    span: Span | None = ignored(default=None)


@node
class FuncCall(PrimExpr):
    """A call of another kernel of the module. A buffer is passed as its `data`."""

    dtype: DType = data()
    callee: str = data()
    args: tuple[PrimExpr, ...]
    span: Span | None = ignored(default=None)


@node
class BufferLoad(PrimExpr):
    """An element, or with a vector index several. Lanes where `predicate` fails read as 0."""

    buffer: Buffer = reference()
    indices: tuple[PrimExpr, ...]
    predicate: PrimExpr | None = None
    span: Span | None = ignored(default=None)
    dtype: DType = ignored(init=False, default=FLOAT32)

    def __post_init__(self) -> None:
        set_field(self, "dtype", self.buffer.access_dtype(self.indices))


@node
class Address(PrimExpr):
    """A pointer to an element, or with no indices to the buffer's memory (`A.data`).

    Whoever holds it may read and write the whole buffer.
    """

    buffer: Buffer = reference()
    indices: tuple[PrimExpr, ...] = ()
    span: Span | None = ignored(default=None)
    dtype: DType = ignored(init=False, default=HANDLE)


@node
class Atomic(PrimExpr):
    """Combine `value` into an element with "add", "min" or "max", and give the old element."""

    op: str = data()
    buffer: Buffer = reference()
    indices: tuple[PrimExpr, ...]
    value: PrimExpr
    span: Span | None = ignored(default=None)
    dtype: DType = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "dtype", self.value.dtype)


def operation_of(item: object) -> object:
    """A key for tables of operations: the name of a call, or else the class of the node."""
    return item.op if isinstance(item, Call) else type(item)


def int_value(value: Any) -> int | None:
    """The number in an integer constant; None for anything else."""
    return value.value if isinstance(value, IntImm) else None
