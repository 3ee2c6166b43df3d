"""The IR's node classes, with the constructors that TVM gives them."""

from collections.abc import Callable
from typing import Any

from primscript.ir.core import E, S, functions, ops
from primscript.ir.te.reducers import Reduce
from primscript.ir.te.tensor import IterVar


class _Spelling(type):
    """A class that builds another's instances from Python values, and counts them as its own."""

    real: type
    build: Callable[..., Any]

    def __call__(cls, *args: Any, **options: Any) -> Any:
        return cls.build(*args, **options)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.real)


def _spelled(real: type, build: Callable[..., Any]) -> type:
    return _Spelling(real.__name__, (), {"real": real, "build": staticmethod(build), "__doc__": real.__doc__})


def _by_name(*classes: type) -> dict[str, type]:
    return {real.__name__: real for real in classes}


def _for(
    loop_var: E.Var,
    min: Any,
    extent: Any,
    kind: int,
    body: S.Stmt,
    thread_binding: IterVar | None = None,
    annotations: Any = None,
) -> S.For:
    thread = thread_binding.thread_tag if thread_binding is not None else ""
    start, stop = ops.index(min), ops.add(min, extent)
    return S.For(loop_var, start, stop, body, S.ForKind(kind), thread, S.make_attrs(annotations))


def store(buffer: Any, value: Any, indices: Any) -> S.BufferStore:
    element = buffer[indices]
    return S.BufferStore(buffer, ops.assignable(value, element.dtype, f"`{buffer.name}`"), element.indices)


def _if(condition: Any, then_case: S.Stmt, else_case: S.Stmt | None = None) -> S.IfThenElse:
    return S.IfThenElse((S.Branch(ops.truth(condition), then_case),), else_case)


EXPRESSIONS: dict[str, type] = {
    **{name: _spelled(getattr(E, name), build) for name, build in functions.CONSTRUCTORS.items()},
    "BufferLoad": _spelled(E.BufferLoad, lambda buffer, indices: buffer[indices]),
    "Call": _spelled(E.Call, lambda dtype, op, args: functions.call_intrin(dtype or "void", op, *args)),
    "Let": _spelled(E.Let, lambda var, value, body: functions.CONSTRUCTORS["Let"](body, {var: value})),
    **_by_name(E.Var, E.PrimExpr, E.IntImm, E.FloatImm, E.StringImm, IterVar, Reduce),
    "SizeVar": E.Var,
}
STATEMENTS: dict[str, type] = {
    "BufferStore": _spelled(S.BufferStore, store),
    "Evaluate": _spelled(S.Evaluate, lambda value: S.Evaluate(ops.as_expr(value))),
    "For": _spelled(S.For, _for),
    "IfThenElse": _spelled(S.IfThenElse, _if),
    "SeqStmt": _spelled(S.SeqStmt, lambda seq: S.SeqStmt(tuple(seq))),
    "While": _spelled(S.While, lambda condition, body: S.While(ops.truth(condition), body)),
    **_by_name(S.Stmt, S.ForKind, S.Block, S.Bind, S.Allocate, S.DeclBuffer, S.AttrStmt, S.AssertStmt),
    "SBlock": S.Block,
}
