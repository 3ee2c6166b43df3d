"""Attributes on statements, and the values that attributes hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from primscript.ir.core import E, S, ops
from primscript.ir.core.dtype import dtype_of
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.functions import Function
from primscript.ir.core.lambdas import IndexMapNote, Lambda, ReducerNote
from primscript.ir.core.target import Target
from primscript.script.ir_builder.tir.frames import BodyFrame, SimpleFrame
from primscript.script.ir_builder.tir.loops import launch_as


@dataclass(frozen=True, eq=False)
class IterVar:
    var: Any
    thread: str


def iter_var(v: Any, dom: Any, iter_type: str, thread_tag: str = "") -> IterVar:
    """The subject of a `T.attr`. With the key "thread_extent", that launches the thread."""
    return IterVar(v, thread_tag)


def attr(node: Any, attr_key: str | None = None, value: Any = None) -> BodyFrame:
    """Attach a note to the body, or to the rest of the enclosing one. A dict gives several."""
    if attr_key in ("thread_extent", "virtual_thread") and isinstance(node, IterVar):
        return launch_as(node.var, node.thread, value)
    notes = S.make_attrs(node) if attr_key is None else {attr_key: S.attr_value(value)}
    # TVM prints a pragma before its loop, about a variable that nothing has defined yet.
    is_pragma = isinstance(node, E.Var) and str(attr_key).startswith("pragma_")
    subject = 0 if attr_key is None or is_pragma or isinstance(node, IterVar) else S.attr_value(node)

    def wrap(body: S.Stmt) -> S.Stmt:
        for key in reversed(notes):
            body = S.AttrStmt(subject, key, notes[key], body)
        return body

    return SimpleFrame(wrap)


def target(target_config: Any, host: Any = None) -> Target:
    """A target, for use as an attribute."""
    return Target(target_config, host)


def index_map(
    mapping: Function, *, inverse_index_map: Function | None = None, index_dtype: object = "int64"
) -> IndexMapNote:
    """A map from indices to indices, for use as an attribute."""
    dtypes = [dtype_of(index_dtype)]
    inverse = None if inverse_index_map is None else Lambda.trace(inverse_index_map, dtypes)
    return IndexMapNote(Lambda.trace(mapping, dtypes), inverse)


def comm_reducer(combiner: Function, identity: Sequence[Any]) -> ReducerNote:
    """How a reduction combines values and what it starts from, for use as an attribute."""
    start = tuple(map(ops.as_expr, identity))
    if not start:
        raise ProgramError("T.comm_reducer needs an identity for each value that it reduces")
    return ReducerNote(Lambda.trace(combiner, [value.dtype for value in start]), start)
