"""Kernels that return buffers and tuples. Each result becomes a trailing parameter.

A `return` copies into those. A buffer that the kernel allocates just to return it is the parameter itself.
"""

import typing
from typing import Any

from primscript.ir.analysis.symbols import defined
from primscript.ir.analysis.verify import always_returns
from primscript.ir.core import Buffer, E, S, find, ops, replace, substitute
from primscript.ir.core.calling import RESULTS
from primscript.ir.core.errors import ScriptError, TypeMismatchError
from primscript.ir.core.intrinsics import is_volatile
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir import statements
from primscript.script.ir_builder.tir.annotations import annotated_dtype, chosen
from primscript.script.ir_builder.tir.frames import BodyFrame, SimpleFrame, emit
from primscript.script.ir_builder.tir.function import FunctionFrame
from primscript.script.ir_builder.tir.loops import known_here
from primscript.script.parser import arrays

_COPY = "result"  # the key of a note around the statements that copy a result


def declares_results(annotation: Any) -> bool:
    return isinstance(annotation, Buffer | tuple) or typing.get_origin(annotation) is tuple


def _kind(value: Any) -> str:
    if value is None or value is type(None):
        return "none"
    return "buffer" if arrays.is_array(value) else "scalar"


def _kinds(value: Any) -> str | tuple[str, ...]:
    return tuple(map(_kind, value)) if isinstance(value, tuple) else _kind(value)


class Results:
    """What one kernel returns, by its annotation or else by its first `return`."""

    def __init__(self, frame: FunctionFrame, annotation: Any) -> None:
        if typing.get_origin(annotation) is tuple:
            annotation = typing.get_args(annotation)
        self.declared = tuple(map(chosen, annotation)) if isinstance(annotation, tuple) else annotation
        self.frame, self.kinds = frame, _kinds(self.declared) if declares_results(self.declared) else None
        self.params: dict[int, Buffer] = {}
        self.sources: dict[int, set[Any]] = {}  # of each result, over all the `return`s
        self.returns_plainly = False

    def give(self, value: Any) -> None:
        """`return value`."""
        kinds = _kinds(value)
        is_plain = kinds in ("none", "scalar") or (arrays.is_vector(value) and self.declared is not None)
        if self.kinds is None and is_plain:
            self.returns_plainly = True
            statements.ret(value)
            return
        if self.returns_plainly or kinds != (self.kinds or kinds) or self.frame.ret_type != "void":
            wanted = self.kinds or ("nothing" if self.frame.ret_type == "void" else "a scalar")
            raise TypeMismatchError(f"`{self.frame.name}` returns {wanted}, but this is {kinds}")
        self.kinds = kinds
        values = value if isinstance(value, tuple) else (value,)
        declared = self.declared if isinstance(self.declared, tuple) else (self.declared,) * len(values)
        for slot, (part, annotation) in enumerate(zip(values, declared, strict=True)):
            if part is not None:
                self.copy(slot, arrays.pinned(part), annotation)
        emit(S.Return)

    def copy(self, slot: int, value: Any, annotation: Any) -> None:
        is_array = arrays.is_array(value)
        if is_array:
            dtype, shape = arrays.dtype_of_elements(value), arrays.sizes_of(value)
        else:
            dtype, shape = ops.as_expr(value).dtype if annotation is None else annotated_dtype(annotation), ()
        if slot not in self.params:
            self.params[slot] = Buffer("result", self.outer_shape(shape, annotation), dtype)
        param = self.params[slot]
        if is_array and dtype != (wanted := getattr(annotation, "dtype", param.dtype)):
            raise TypeMismatchError(f"the result is declared {wanted}, but this is {dtype}")
        arrays.require_shape(shape, param.shape, "this result")
        source = value.buffer if isinstance(value, E.BufferLoad) and not value.indices else value
        is_same = isinstance(source, Buffer) and all(map(known_here().equal, shape, param.shape))
        self.sources.setdefault(slot, set()).add(source if is_same and source.dtype == param.dtype else None)
        with SimpleFrame(lambda body: S.AttrStmt(slot, _COPY, None, body)), arrays.each_index(shape) as at:
            statements.buffer_store(param, arrays.element(value, at), at)

    def outer_shape(self, shape: tuple[E.PrimExpr, ...], annotation: Any) -> tuple[E.PrimExpr, ...]:
        """The result's shape in terms of the parameters, from which a call works it out."""
        given, found = set(find(tuple(self.frame.params), E.Var)), []
        declared = getattr(annotation, "shape", shape)
        for extent, stated in zip(shape, declared, strict=False):
            for frame in reversed(IRBuilder.current().frames):
                extent = frame.without_lets(extent) if isinstance(frame, BodyFrame) else extent
            usable = [e for e in (extent, stated) if given.issuperset(find(e, E.Var)) and not is_volatile(e)]
            if not usable or usable[0].dtype.lanes > 1:
                raise ScriptError(
                    f"a call allocates the result, but cannot tell `{extent}` from the arguments' shapes; "
                    "return a buffer that is large enough, and a count"
                )
            found.append(usable[-1] if not known_here().equal(usable[0], usable[-1]) else usable[0])
        arrays.require_shape(shape, (*found, *declared[len(found) :]), "this result")
        return tuple(found)

    def finish(self, body: S.Stmt) -> S.Stmt:
        """Add the parameters to the kernel, and give its body without the copies that it does not need."""
        if self.kinds is None:
            return body
        if not always_returns(body):
            raise ScriptError(f"`{self.frame.name}` must end by returning its results")
        fresh: dict[Any, S.Stmt] = {defined(s): s for s in S.statements(body) if _is_plain_allocation(s)}
        renamed: dict[Any, Any] = {}
        for slot, (source, *others) in self.sources.items():
            param = self.params[slot]
            if not others and source in fresh and source not in renamed:
                self.params[slot] = replace(param, name=source.name)
                renamed |= {source: self.params[slot], fresh[source]: S.seq()}

        def unwrap(stmt: S.Stmt) -> S.Stmt | None:
            if not isinstance(stmt, S.AttrStmt) or stmt.attr_key != _COPY:
                return None
            return S.seq() if self.params[stmt.subject] in renamed.values() else stmt.body

        self.frame.params += self.params.values()
        self.frame.attrs[RESULTS] = self.kinds
        parts = S.statements(substitute(S.map_statements(body, unwrap), renamed))
        return S.seq(*(parts[:-1] if isinstance(parts[-1], S.Return) else parts))


def _is_plain_allocation(stmt: Any) -> bool:
    if not isinstance(stmt, S.Allocate) or stmt.values is not None:
        return False
    return stmt.buffer.storage_scope == "global" and not stmt.buffer.strides and not stmt.annotations
