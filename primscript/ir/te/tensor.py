"""Tensors, the operations that give them, and the axes that those run over."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from primscript.ir.analysis.symbols import symbols
from primscript.ir.analysis.verify import THREADS
from primscript.ir.core import Buffer, Range, ops
from primscript.ir.core.dtype import DType, dtype_of
from primscript.ir.core.errors import BoundsError, ProgramError, TypeMismatchError
from primscript.ir.core.expr import BufferLoad, PrimExpr, Var
from primscript.ir.core.node import ignored, node
from primscript.ir.core.operators import Operand


@dataclass(frozen=True, eq=False, repr=False)
class IterVar(Operand):
    """An axis: a variable and its range. A legacy schedule's new axes have no range yet."""

    var: Var
    dom: Range | None
    kind: str = "spatial"  # or "reduce", "scan" or "thread"
    thread_tag: str = ""

    @property
    def dtype(self) -> DType:
        return self.var.dtype

    @property
    def range(self) -> Range:
        if self.dom is None:
            raise ProgramError(f"the axis `{self.var.name}` has no range of its own")
        return self.dom

    def as_expr(self) -> PrimExpr:
        return self.var

    def __repr__(self) -> str:
        bounds = f", {self.dom.start!r}:{self.dom.stop!r}" if self.dom else ""
        return f"IterVar({self.var.name}{bounds}, {self.kind})"


def make_axis(name: str, dom: Any, kind: str = "spatial", thread_tag: str = "") -> IterVar:
    """An axis over a `Range` or a pair `(start, stop)`."""
    bounds = (dom.start, dom.stop) if isinstance(dom, Range) else dom
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise TypeMismatchError(f"the range of `{name}` is a pair such as (0, n), not {dom!r}")
    start, stop = ops.unify(*map(ops.index, bounds))
    return IterVar(Var(name, stop.dtype), Range(start, stop), kind, thread_tag)


def var(name: str = "tindex", dtype: object = "int32") -> Var:
    """A symbolic size, or a scalar argument."""
    return Var(name, dtype_of(dtype))


def size_var(name: str = "size", dtype: object = "int32") -> Var:
    """The same as `var`: any variable that is an extent is known not to be negative."""
    return var(name, dtype)


def reduce_axis(dom: Any, name: str = "rv") -> IterVar:
    """An axis to reduce over, from `dom[0]` up to `dom[1]`."""
    return make_axis(name, dom, "reduce")


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> IterVar:
    """A GPU index such as "threadIdx.x", for a legacy schedule's `bind`."""
    if isinstance(dom, str):
        dom, tag = None, dom
    if tag not in ("vthread", *THREADS):
        raise ProgramError(f"{tag!r} is not a thread axis; they are vthread, {', '.join(THREADS)}")
    if dom is None:
        return IterVar(Var(name or tag), None, "thread", tag)
    return make_axis(name or tag, dom, "thread", tag)


class Operation:
    """A step of a computation, which gives one tensor or several."""

    axis: tuple[IterVar, ...] = ()
    reduce_axis: tuple[IterVar, ...] = ()
    outputs: tuple[Tensor, ...] = ()

    def __init__(self, name: str, tag: str = "", attrs: dict[str, Any] | None = None) -> None:
        if not isinstance(name, str):
            raise TypeMismatchError(f"a tensor's name is a string, not {name!r}")
        self.name, self.tag, self.attrs = name, tag, attrs or {}
        self.assertions: list[tuple[PrimExpr, str]] = []  # about sizes, for each call of the kernel to check

    def give(self, types: Sequence[tuple[tuple[PrimExpr, ...], DType]]) -> None:
        """Make the outputs, from the shape and dtype of each."""
        self.outputs = tuple(
            Tensor(self.name if len(types) == 1 else f"{self.name}_v{at}", *kind, op=self, value_index=at)
            for at, kind in enumerate(types)
        )

    @functools.cached_property
    def input_tensors(self) -> list[Tensor]:
        return []

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def output(self, index: int) -> Tensor:
        if not -len(self.outputs) <= index < len(self.outputs):
            raise BoundsError(f"`{self.name}` has {len(self.outputs)} outputs, so none is number {index}")
        return self.outputs[index]

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def _topi() -> Any:
    return import_module("primscript.ir.te.ops")  # which is built on this module


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def apply(self: Tensor, other: Any) -> Any:
        # Inside a compute, a tensor with no dimensions stands for its one value.
        own = self() if isinstance(other, Operand) and not self.shape else self
        function = getattr(_topi(), name)
        return function(other, own) if reflected else function(own, other)

    return apply


@node
class Tensor(Buffer):
    """An output of an operation. It is a buffer, so that reading it is an ordinary load."""

    op: Operation = ignored(kw_only=True)
    value_index: int = ignored(kw_only=True)

    __array_ufunc__ = None
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", True)

    def __neg__(self) -> Any:
        return _topi().negative(self)

    def astype(self, dtype: object) -> Any:
        return _topi().cast(self, dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: Any) -> BufferLoad:
        return BufferLoad(self, tuple(map(ops.index, indices)))

    def __getitem__(self, key: Any) -> Any:
        return TensorSlice(self, ())[key]

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, shape={self.shape}, dtype={str(self.dtype)!r})"


@dataclass(frozen=True, eq=False)
class TensorSlice(Operand):
    """The `A[i]` of `A[i][j]`."""

    tensor: Tensor
    indices: tuple[Any, ...]

    def __getitem__(self, key: Any) -> Any:
        more = TensorSlice(self.tensor, (*self.indices, *(key if isinstance(key, tuple | list) else (key,))))
        return more if len(more.indices) < self.tensor.ndim else more.as_expr()

    def as_expr(self) -> PrimExpr:
        return self.tensor(*self.indices)


def tensors_read(root: object) -> list[Tensor]:
    return [symbol for symbol in symbols(root) if isinstance(symbol, Tensor)]


def as_list(value: Any) -> list[Any]:
    """A list from one item or several."""
    return list(value) if isinstance(value, list | tuple) else [value]


def tensor_list(value: Any, what: str) -> list[Tensor]:
    found = as_list(value)
    for item in found:
        if not isinstance(item, Tensor):
            raise TypeMismatchError(f"{what} must be tensors, but one is {type(item).__name__}")
    return found


def as_defined(op: Operation) -> Operation:
    return op


def producers_first(
    roots: Iterable[Operation], current: Callable[[Operation], Operation] = as_defined
) -> list[Operation]:
    """The operations that `roots` need, and they themselves. `current` may give one a new definition."""
    order: list[Operation] = []
    seen: set[Operation] = set()
    stack = [(current(root), False) for root in reversed(list(roots))]
    while stack:
        op, finished = stack.pop()
        if finished:
            order.append(op)
        elif op not in seen:
            seen.add(op)
            stack += [(op, True), *((current(tensor.op), False) for tensor in reversed(op.input_tensors))]
    return order
