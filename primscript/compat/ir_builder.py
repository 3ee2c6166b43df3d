"""`tvm.tir.ir_builder`: the older way to write the statements of `te.extern` and of tensor intrinsics."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from primscript.compat.nodes import store
from primscript.ir.core import Buffer, S, ops, replace, substitute
from primscript.ir.core.buffer import make_buffer
from primscript.ir.core.dtype import DType, dtype_of
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.expr import BufferLoad, PrimExpr, Var
from primscript.ir.passes.gpu.threads import bound_loop
from primscript.ir.te.operations import as_statement
from primscript.ir.te.ops.transform import unravel
from primscript.ir.te.tensor import IterVar, as_list

__all__ = ["IRBuilder", "create"]

Wrap = Callable[[S.Stmt], S.Stmt]
_KINDS = {
    "serial": S.ForKind.SERIAL,
    "parallel": S.ForKind.PARALLEL,
    "vectorize": S.ForKind.VECTORIZED,
    "unroll": S.ForKind.UNROLLED,
}


@dataclass(frozen=True)
class Pointer:
    """A buffer that can be assigned to. One index counts elements through all its dimensions."""

    builder: IRBuilder
    buffer: Buffer

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def _indices(self, key: Any) -> list[PrimExpr]:
        given = [ops.index(index) for index in as_list(key)]
        if len(given) != 1 or len(self.buffer.shape) == 1:
            return given
        if self.buffer.strides:
            raise ProgramError(f"`{self.buffer.name}` has strides, so give an index for each dimension")
        return unravel(given[0], self.buffer.shape)

    def __getitem__(self, key: Any) -> BufferLoad:
        return BufferLoad(self.buffer, tuple(self._indices(key)))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.builder.emit(store(self.buffer, value, self._indices(key)))

    __iter__ = None  # or Python would iterate through `__getitem__` and never stop


class IRBuilder:
    """Collects statements in order. `get` gives them as one."""

    def __init__(self) -> None:
        # For each open scope, its statements, and what wraps all that follows in it.
        self._scopes: list[list[S.Stmt | Wrap]] = [[]]

    def emit(self, stmt: Any) -> None:
        """Add a statement, or a call."""
        self._scopes[-1].append(as_statement(stmt))

    def get(self) -> S.Stmt:
        if len(self._scopes) > 1:
            raise ProgramError("call `get` after the builder's last `with` has ended")
        return _joined(self._scopes[0])

    @contextlib.contextmanager
    def _scope(self, wrap: Wrap, value: Any = None) -> Iterator[Any]:
        self._scopes.append([])
        try:
            yield value
        finally:
            parts = self._scopes.pop()
        self.emit(wrap(_joined(parts)))

    def for_range(
        self, begin: Any, end: Any, name: str = "i", dtype: object = None, kind: str = "serial"
    ) -> contextlib.AbstractContextManager[Var]:
        """A loop, whose index the `with` receives."""
        if kind not in _KINDS:
            raise ProgramError(f"a loop's kind is one of {', '.join(_KINDS)}, not {kind!r}")
        start, stop = ops.unify(ops.index(begin), ops.index(end))
        index = Var(name, dtype_of(dtype or stop.dtype))
        return self._scope(lambda body: S.For(index, start, stop, body, _KINDS[kind]), index)

    def while_loop(self, condition: Any) -> contextlib.AbstractContextManager[None]:
        return self._scope(lambda body: S.While(ops.truth(condition), body))

    def if_scope(self, cond: Any) -> contextlib.AbstractContextManager[None]:
        return self._scope(lambda body: S.IfThenElse((S.Branch(ops.truth(cond), body),)))

    def else_scope(self) -> contextlib.AbstractContextManager[None]:
        """The other branch of the `if_scope` that has just ended."""
        last = self._scopes[-1].pop() if self._scopes[-1] else None
        if not isinstance(last, S.IfThenElse) or last.else_case is not None:
            raise ProgramError("`else_scope` must come directly after an `if_scope`")
        return self._scope(lambda body: replace(last, else_case=body))

    def new_scope(self) -> contextlib.AbstractContextManager[None]:
        """A limit to the reach of `scope_attr`, as around each of several GPU launches."""
        return self._scope(lambda body: body)

    def scope_attr(self, node: Any, attr_key: str, value: Any) -> None:
        """Put a note on the rest of the scope. "thread_extent" runs it on each index of a thread axis."""
        if attr_key not in ("thread_extent", "virtual_thread"):
            self._scopes[-1].append(lambda body: S.AttrStmt(0, attr_key, S.attr_value(value), body))
        elif isinstance(node, IterVar) and node.thread_tag:
            self._scopes[-1].append(lambda body: _launch(node, ops.index(value), body))
        else:
            raise ProgramError(f'"{attr_key}" applies to a te.thread_axis, not to {node!r}')

    def let(self, var_name: str, value: Any) -> Var:
        """Evaluate the value now, and name it."""
        known = ops.as_expr(value)
        self.emit(S.Bind(var := Var(var_name, known.dtype), known))
        return var

    def allocate(self, dtype: object, shape: Any, name: str = "buf", scope: str = "") -> Pointer:
        """New memory, for the rest of the scope."""
        self.emit(S.Allocate(buffer := make_buffer(shape, dtype, name, scope=scope)))
        return Pointer(self, buffer)

    def buffer_ptr(self, buf: Buffer) -> Pointer:
        return Pointer(self, buf)

    def likely(self, expr: Any) -> PrimExpr:
        return ops.truth(expr)


def _joined(parts: list[S.Stmt | Wrap]) -> S.Stmt:
    backwards: list[S.Stmt] = []
    for part in reversed(parts):
        if isinstance(part, S.Stmt):
            backwards.append(part)
        else:
            backwards = [part(S.seq(*reversed(backwards)))]
    return S.seq(*reversed(backwards))


def _launch(axis: IterVar, extent: PrimExpr, body: S.Stmt) -> S.For:
    index = replace(axis.var)  # the axis may be launched again
    return bound_loop(axis.thread_tag, index, extent, substitute(body, {axis.var: index}))


def create() -> IRBuilder:
    return IRBuilder()
