"""Statements.

Sequences are flat: a `Bind`, `Allocate`, `DeclBuffer` or `MatchBuffer` is in scope for the rest of
the sequence that holds it. An `if` holds all its `elif`s. So statements nest only as deep as
their text is indented, and passes may recurse over them.
"""

import dataclasses
import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from primscript.ir.core import ops
from primscript.ir.core.buffer import Buffer, BufferRegion, Range
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.expr import BufferLoad, FloatImm, IntImm, PrimExpr, StringImm, Var, int_value
from primscript.ir.core.node import (
    Node,
    data,
    definition,
    ignored,
    map_children,
    node,
    reference,
    replace,
    set_field,
)
from primscript.ir.core.operators import Operand
from primscript.ir.core.span import Comments, Span
from primscript.ir.core.target import Target

Attrs = dict[str, Any]
S = TypeVar("S", bound="Stmt")
IMPORT_KEYS = ("pragma_import_llvm", "pragma_import_c")  # of the notes that hold code


def make_attrs(values: Mapping[str, Any] | None) -> Attrs:
    """Attributes in their one stored form: sorted, with plain constants and tuples."""
    if not isinstance(values or {}, Mapping):
        raise TypeMismatchError(f"attributes are a dict, but found {type(values).__name__}")
    named = {str(key).replace("tirx.", "tir.", 1): value for key, value in (values or {}).items()}
    return {key: attr_value(named[key]) for key in sorted(named)}


def attr_value(value: Any) -> Any:
    if isinstance(value, IntImm):
        return bool(value.value) if value.dtype.is_bool else value.value
    if isinstance(value, FloatImm | StringImm):
        return value.value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, list | tuple):
        return tuple(map(attr_value, value))
    if isinstance(value, Mapping):
        return make_attrs(value)
    if value is None or type(value) in (bool, int, float) or isinstance(value, Node | Target):
        return value
    return attr_value(ops.as_expr(value))


@node
class Stmt(Node):
    span: Span | None = ignored(default=None, kw_only=True)
    comments: Comments | None = ignored(default=None, kw_only=True)


@node
class SeqStmt(Stmt):
    """Statements in order. Nested sequences are spliced in; `seq` also unwraps a single one."""

    seq: tuple[Stmt, ...] = ()

    def __post_init__(self) -> None:
        if any(isinstance(part, SeqStmt) for part in self.seq):
            set_field(self, "seq", tuple(inner for part in self.seq for inner in statements(part)))


def statements(body: Stmt | None) -> tuple[Stmt, ...]:
    return () if body is None else body.seq if isinstance(body, SeqStmt) else (body,)


def seq(*parts: Stmt | None) -> Stmt:
    flat = tuple(inner for part in parts for inner in statements(part))
    return flat[0] if len(flat) == 1 else SeqStmt(flat)


def is_empty(body: Stmt | None) -> bool:
    return not statements(body)


def tidy_body(owner: Node, field: str = "body") -> None:
    """Unwrap a sequence of one, so that equal programs have equal trees."""
    body = getattr(owner, field)
    if isinstance(body, SeqStmt) and len(body.seq) == 1:
        set_field(owner, field, body.seq[0])


@node
class BufferStore(Stmt):
    """Lanes where `predicate` fails are left as they are."""

    buffer: Buffer = reference()
    value: PrimExpr
    indices: tuple[PrimExpr, ...]
    predicate: PrimExpr | None = None

    def __post_init__(self) -> None:
        dtype = self.buffer.access_dtype(self.indices)
        if dtype != self.value.dtype:
            raise TypeMismatchError(f"cannot store {self.value.dtype} as {dtype} in `{self.buffer.name}`")


@node
class Bind(Stmt):
    var: Var = definition()
    value: PrimExpr


def store_all(places: Sequence[BufferLoad], values: Sequence[PrimExpr]) -> Stmt:
    """A simultaneous assignment: every value is computed before any is stored."""
    names = [Var(f"v_{place.buffer.name}", place.dtype) for place in places] if len(places) > 1 else []
    pairs = zip(places, names or values, strict=True)
    return seq(*map(Bind, names, values), *(BufferStore(p.buffer, value, p.indices) for p, value in pairs))


@node
class Allocate(Stmt):
    """New memory, whose content is unset unless `values` gives it."""

    buffer: Buffer = definition()
    annotations: Attrs = dataclasses.field(default_factory=dict)
    values: tuple[float, ...] | None = data(default=None)


@node
class DeclBuffer(Stmt):
    """A view of the memory at a pointer, which is usually another buffer's `data`."""

    buffer: Buffer = definition()
    data: PrimExpr


@node
class MatchBuffer(Stmt):
    """A view of a region. It binds any new variables in the view's shape, strides and offset."""

    source: BufferRegion
    buffer: Buffer = definition()


@node
class Evaluate(Stmt):
    value: PrimExpr


@node
class AssertStmt(Stmt):
    condition: PrimExpr
    message: str = data(default="")


@node
class Return(Stmt):
    value: PrimExpr | None = None


class Break(Stmt):
    __slots__ = ()


class Continue(Stmt):
    __slots__ = ()


class ForKind(enum.IntEnum):
    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4


@node
class For(Stmt):
    """A loop from `start` up to `stop`, both evaluated once. `thread` is as in "threadIdx.x"."""

    loop_var: Var = definition()
    start: PrimExpr
    stop: PrimExpr
    body: Stmt
    kind: ForKind = data(default=ForKind.SERIAL)
    thread: str = data(default="")
    annotations: Attrs = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        set_field(self, "start", ops.cast(self.start, self.loop_var.dtype))
        set_field(self, "stop", ops.cast(self.stop, self.loop_var.dtype))
        tidy_body(self)

    @property
    def min(self) -> PrimExpr:
        return self.start

    @property
    def extent(self) -> PrimExpr:
        return ops.distance(self.start, self.stop)

    @property
    def is_concurrent(self) -> bool:
        return self.kind in (ForKind.PARALLEL, ForKind.VECTORIZED, ForKind.THREAD_BINDING)


def loop(var: Var, extent: PrimExpr | int, body: Stmt, kind: ForKind = ForKind.SERIAL) -> For:
    """A loop from zero."""
    return For(var, ops.const(0, var.dtype), ops.cast(extent, var.dtype), body, kind)


def nest(loops: Iterable[For], body: Stmt) -> Stmt:
    """The loops' headers, outermost first, around another body."""
    for header in reversed(list(loops)):
        body = replace(header, body=body)
    return body


@node
class While(Stmt):
    condition: PrimExpr
    body: Stmt

    def __post_init__(self) -> None:
        tidy_body(self)


@node
class Branch(Node):
    condition: PrimExpr
    body: Stmt
    comments: Comments | None = ignored(default=None)

    def __post_init__(self) -> None:
        tidy_body(self)


@node
class IfThenElse(Stmt):
    """Runs the first branch whose condition holds, or else `else_case`."""

    branches: tuple[Branch, ...]
    else_case: Stmt | None = None

    def __post_init__(self) -> None:
        tidy_body(self, "else_case")
        rest = self.else_case
        if isinstance(rest, IfThenElse):
            first = replace(rest.branches[0], comments=rest.comments)
            set_field(self, "branches", (*self.branches, first, *rest.branches[1:]))
            set_field(self, "else_case", rest.else_case)
        elif is_empty(rest):
            set_field(self, "else_case", None)

    @property
    def condition(self) -> PrimExpr:
        return self.branches[0].condition

    @property
    def then_case(self) -> Stmt:
        return self.branches[0].body


def when(condition: PrimExpr, body: Stmt, otherwise: Stmt | None = None) -> Stmt:
    """An `if`, or just the branch that a constant condition takes."""
    if isinstance(condition, IntImm):
        return body if condition.value else seq(otherwise)
    return IfThenElse((Branch(condition, body),), otherwise)


@node
class AttrStmt(Stmt):
    """A note about `body`, such as a pragma."""

    subject: Any
    attr_key: str = data()
    value: Any
    body: Stmt

    def __post_init__(self) -> None:
        tidy_body(self)


@node
class Init(Stmt):
    """Stands directly in a block, and runs when every reduce axis is at its start."""

    body: Stmt

    def __post_init__(self) -> None:
        tidy_body(self)


@node
class Axis(Node, Operand):
    """A block's variable, the range that it covers, and its value in terms of the loops outside."""

    var: Var = definition()
    kind: str = data()  # "spatial", "reduce", "scan" or "opaque"
    start: PrimExpr
    stop: PrimExpr
    value: PrimExpr

    def __post_init__(self) -> None:
        for field in ("start", "stop", "value"):
            set_field(self, field, ops.cast(getattr(self, field), self.var.dtype))

    @property
    def extent(self) -> PrimExpr:
        return ops.distance(self.start, self.stop)

    @property
    def dom(self) -> Range:
        return Range(self.start, self.stop)

    def as_expr(self) -> PrimExpr:
        return self.var


def axis_over(loop: For, kind: str, prefix: str = "v") -> Axis:
    """An axis that takes the loop's variable as it is."""
    var = loop.loop_var
    return Axis(Var(prefix + var.name, var.dtype), kind, loop.start, loop.stop, var)


@node
class Block(Stmt):
    """The unit of scheduling. `reads` and `writes` are for people: analyses look at the body."""

    name_hint: str = ignored()
    axes: tuple[Axis, ...]
    predicate: PrimExpr | None
    body: Stmt
    reads: tuple[BufferRegion, ...] = ()
    writes: tuple[BufferRegion, ...] = ()
    annotations: Attrs = dataclasses.field(default_factory=dict)
    # Follows the block through rewrites, so that a schedule's handle stays valid.
    token: object = ignored(default_factory=object)

    def __post_init__(self) -> None:
        tidy_body(self)
        if int_value(self.predicate) == 1:
            set_field(self, "predicate", None)

    @property
    def init(self) -> Stmt | None:
        return next((part.body for part in statements(self.body) if isinstance(part, Init)), None)

    @property
    def update(self) -> Stmt:
        """The body without its `Init`."""
        return seq(*(part for part in statements(self.body) if not isinstance(part, Init)))

    def axes_of(self, kind: str) -> list[Axis]:
        return [axis for axis in self.axes if axis.kind == kind]

    @property
    def iter_vars(self) -> tuple[Axis, ...]:
        return self.axes

    @property
    def alloc_buffers(self) -> list[Buffer]:
        return [part.buffer for part in statements(self.body) if isinstance(part, Allocate)]

    @property
    def bindings(self) -> dict[Var, PrimExpr]:
        return {axis.var: axis.value for axis in self.axes}


Annotated = TypeVar("Annotated", For, Block, Allocate)


def with_annotations(stmt: Annotated, added: Mapping[str, Any]) -> Annotated:
    return replace(stmt, annotations=make_attrs({**stmt.annotations, **added}))


def without_annotations(stmt: Annotated, *keys: str) -> Annotated:
    return replace(stmt, annotations={k: v for k, v in stmt.annotations.items() if k not in keys})


_WithBody = For | While | Block | Init | AttrStmt  # building a union costs more than the test


def bodies(stmt: Stmt) -> tuple[Stmt, ...]:
    """The statements directly inside one."""
    if isinstance(stmt, SeqStmt):
        return stmt.seq
    if isinstance(stmt, IfThenElse):
        taken = tuple(branch.body for branch in stmt.branches)
        return taken if stmt.else_case is None else (*taken, stmt.else_case)
    return (stmt.body,) if isinstance(stmt, _WithBody) else ()


def walk_statements(root: Stmt) -> Iterator[Stmt]:
    """Every statement under `root`, parents first, without looking into expressions."""
    stack = [root]
    while stack:
        stmt = stack.pop()
        yield stmt
        stack += reversed(bodies(stmt))


def find_statements(root: Stmt, kind: type[S]) -> list[S]:
    return [stmt for stmt in walk_statements(root) if isinstance(stmt, kind)]


def map_bodies(stmt: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    """The statement with `change` applied to each statement directly inside it."""

    def visit(child: Node) -> Node:
        if isinstance(child, Branch):
            return map_children(child, visit)
        return change(child) if isinstance(child, Stmt) else child

    if isinstance(stmt, SeqStmt):
        parts = [change(part) for part in stmt.seq]
        return stmt if all(a is b for a, b in zip(parts, stmt.seq, strict=True)) else seq(*parts)
    return map_children(stmt, visit) if bodies(stmt) else stmt


def map_statements(root: Stmt, rule: Callable[[Any], Stmt | None]) -> Stmt:
    """Rebuild statements bottom-up, without looking into expressions. None keeps a statement."""
    rebuilt = map_bodies(root, lambda body: map_statements(body, rule))
    result = rule(rebuilt)
    return rebuilt if result is None else result
