"""Stores, locals and control flow."""

from collections.abc import Sequence
from typing import Any

from primscript.ir.core import SCALAR, Buffer, BufferRegion, E, S, ops
from primscript.ir.core.dtype import VOID, dtype_of
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.intrinsics import is_volatile
from primscript.script.ir_builder.base import Frame, IRBuilder, enclosing
from primscript.script.ir_builder.tir.frames import BodyFrame, append, emit
from primscript.script.ir_builder.tir.function import named_dtype, open_function


def buffer_store(buffer: Buffer, value: Any, indices: Sequence[Any], predicate: Any = None) -> None:
    """`buffer[indices] = value`."""
    if not isinstance(buffer, Buffer):
        raise TypeMismatchError(f"expected a buffer to store into, but found {buffer!r}")
    place = buffer[tuple(indices)]
    target = place.as_expr() if isinstance(place, BufferRegion) else place
    stored = ops.assignable(value, target.dtype, f"`{buffer.name}`")
    emit(S.BufferStore, buffer, stored, target.indices, None if predicate is None else ops.truth(predicate))


def bind(value: Any, type_annotation: object = None, *, var: E.Var | None = None) -> E.Var:
    """Evaluate the value now, and name it for the rest of the enclosing body."""
    if var is None:
        var = E.Var("", ops.as_expr(value).dtype if type_annotation is None else named_dtype(type_annotation))
    if var.dtype == VOID:
        raise TypeMismatchError("this call gives no value to assign")
    emit(S.Bind, var, ops.assignable(value, var.dtype, f"`{var.name}`" if var.name else "the local"))
    return var


def snapshot(value: E.PrimExpr, name: str = "value") -> E.PrimExpr:
    """An expression that keeps the present value, whatever is stored later."""
    return IRBuilder.name(name, bind(value)) if is_volatile(value) else value


def local_scalar(dtype: object = "float32") -> Buffer:
    """A mutable local. In a script it is read and assigned by name, and in a builder as `x[()]`."""
    buffer = Buffer("", (), dtype_of(dtype), SCALAR)
    emit(S.Allocate, buffer)
    return buffer


def evaluate(value: Any) -> None:
    """Evaluate an expression for its effect. `T.evaluate(0)` does nothing."""
    if value is not None:
        emit(S.Evaluate, ops.as_expr(value))


def _effect(op: str, *args: Any) -> E.PrimExpr:
    return E.Call(VOID, op, tuple(map(ops.as_expr, args)), IRBuilder.current().span)


def print(*values: Any) -> E.PrimExpr:
    """Print values and strings on one line when the kernel runs."""
    return _effect("print", *(value if ops.is_operand(value) else str(value) for value in values))


def breakpoint() -> E.PrimExpr:
    """Stop in the debugger when the kernel is interpreted. Compiled code goes on."""
    return _effect("breakpoint")


def assume(cond: Any, *, dtype: object = None) -> E.PrimExpr:
    """Note that a condition holds. Nothing checks it or relies on it."""
    return _effect("assume", ops.truth(cond))


def tvm_storage_sync(storage_scope: str = "shared", *unused: Any, dtype: object = None) -> E.PrimExpr:
    """Wait for all threads of the GPU block."""
    return _effect("tvm_storage_sync", storage_scope)


def condition_of(value: Any) -> E.PrimExpr:
    test = ops.truth(value)
    if test.dtype.lanes > 1:
        raise TypeMismatchError(f"a condition is one value, but this is {test.dtype}; use T.Select")
    return test


def Assert(condition: Any, message: Any = "", error_kind: str = "") -> None:
    """Stop the kernel with an error unless the condition holds."""
    emit(S.AssertStmt, condition_of(condition), _message(message))


def _message(given: Any) -> str:
    """A message's text. TVM prints it in parts, after the kind of error: ("ValueError", ["a", "b"])."""
    if isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], list):
        given = given[1]
    parts = given if isinstance(given, list) else [given]
    return "".join(str(getattr(part, "value", part)) for part in parts)


def ret(value: Any = None, *, dtype: object = None) -> None:
    """Return from the kernel."""
    function = open_function()
    if value is not None and function.ret_type == VOID:
        function.ret_type = ops.as_expr(value).dtype
    emit(S.Return, None if value is None else ops.assignable(value, function.ret_type, "the result"))


def break_loop() -> None:
    """Leave the innermost loop."""
    emit(S.Break)


def continue_loop() -> None:
    """Go on to the innermost loop's next iteration."""
    emit(S.Continue)


class WhileFrame(BodyFrame):
    def __init__(self, condition: E.PrimExpr) -> None:
        super().__init__()
        self.condition = condition

    def build(self, body: S.Stmt) -> S.Stmt:
        return S.While(self.condition, body)


def While(condition: Any) -> WhileFrame:
    """Open a loop that runs while the condition holds."""
    return WhileFrame(condition_of(condition))


class IfFrame(Frame):
    def __init__(self, condition: E.PrimExpr) -> None:
        self.condition = condition
        self.branches: list[S.Branch] = []
        self.otherwise: S.Stmt | None = None

    def finish(self) -> None:
        if not self.branches:
            raise ProgramError("T.If needs a `with T.Then():` inside it")
        stmt = S.IfThenElse(tuple(self.branches), self.otherwise, span=self.span, comments=self.comments)
        append(self.builder, stmt)


class BranchFrame(BodyFrame):
    """One arm of the `If` that is open when it is entered. With no condition it is the `else`."""

    def __init__(self, condition: E.PrimExpr | None, is_first: bool = False) -> None:
        super().__init__()
        self.condition, self.is_first = condition, is_first

    def __enter__(self) -> Any:
        complaint = "T.Then and T.Else must stand directly inside `with T.If(...):`"
        self.owner = enclosing(IfFrame, complaint, directly=True)
        self.condition = self.owner.condition if self.is_first else self.condition
        return super().__enter__()

    def entered(self) -> Any:
        if self.condition is None and self.comments:  # an `else` has no node to hold them
            self.builder.comments += self.comments.above
        return self

    def finish(self) -> None:
        body = self.take_body()
        if self.condition is None:
            self.owner.otherwise = body
        else:
            self.owner.branches.append(S.Branch(self.condition, body, self.comments))


def If(condition: Any) -> IfFrame:
    """Open an `if`, to be filled by `Then` and `Else`."""
    return IfFrame(condition_of(condition))


def Then() -> BranchFrame:
    """Open the statements that run if the condition holds."""
    return BranchFrame(None, is_first=True)


def Else() -> BranchFrame:
    """Open the statements that run if the condition fails."""
    return BranchFrame(None)
