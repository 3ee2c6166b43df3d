"""What each name means at a point in a kernel.

Python gives a function one scope, while the IR gives each body its own. Where the two would
disagree, a name becomes a mutable local or its use is refused.
"""

import ast
import contextlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from primscript.ir.core import SCALAR, Buffer, BufferRegion, E, S, ops, substitute
from primscript.ir.core.dtype import DType
from primscript.ir.core.errors import ScriptError, UnknownNameError, suggest
from primscript.ir.core.operators import Operand
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir import statements
from primscript.script.ir_builder.tir.annotations import MetaVar
from primscript.script.ir_builder.tir.frames import BodyFrame
from primscript.script.parser import arrays
from primscript.script.parser.entry import UNBOUND
from primscript.script.parser.lookahead import Lookahead
from primscript.script.parser.swaps import Swapped
from primscript.script.parser.widths import Widths

_EXPIRED = object()  # the value of a name that an inner scope has taken over


class Outside(ChainMap[str, Any]):
    """The names around a function. A missing one raises an error for the user."""

    def __getitem__(self, name: str) -> Any:
        if (value := super().__getitem__(name)) is UNBOUND:
            raise UnknownNameError(f"`{name}` belongs to an enclosing function, and has no value here")
        return value

    def __missing__(self, name: str) -> Any:
        raise UnknownNameError(f"`{name}` is not defined{suggest(name, self)}")

    def is_symbol(self, name: str) -> bool:
        """Whether the name stands for a value that only a call supplies, as a `T.Dim` does."""
        value = next((layer[name] for layer in self.maps if name in layer), None)
        return isinstance(value, Operand) and not isinstance(value, E.IntImm | E.FloatImm)


def look_outside(name: str, outside: Mapping[str, Any], own: Iterable[str]) -> Any:
    """A name that is not the function's own. If it is misspelt, those are the likelier meaning."""
    try:
        return outside[name]
    except UnknownNameError as error:
        hint = suggest(name, own)
        raise UnknownNameError(f"`{name}` is not defined{hint}") if hint else error from None


@dataclass
class Local:
    """A mutable local. One that every arm of an `if` assigns gets its buffer from the first."""

    buffer: Buffer | None
    home: BodyFrame | None = None
    declared: bool = False
    key: int | None = None  # in `Widths`
    is_literal: bool = False  # it starts from a Python number, which takes the dtype of what it meets


@dataclass
class Position:
    """The statement being parsed in a body."""

    body: list[ast.stmt]
    index: int = -1


@dataclass(eq=False)
class Scope:
    kind: str  # "function", "loop", "branch" or "block"
    values: dict[str, Any] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    # Several, where an `if` or a `for` over Python values runs its body in this same scope.
    positions: list[Position] = field(default_factory=list)


class Names(Mapping[str, Any]):
    def __init__(self, outside: Mapping[str, Any], lookahead: Lookahead, widths: Widths) -> None:
        self.outside, self.lookahead, self.widths = outside, lookahead, widths
        self.scopes = [Scope("function")]
        self.ended: dict[str, str] = {}
        self.swapping: list[Swapped] = []
        self.sizes: dict[str, E.Var] = {}  # named in the signature, and maybe declared again in the body

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for scope in self.scopes for name in scope.values})

    def __len__(self) -> int:
        return len(list(iter(self)))

    def _owner(self, name: str) -> Scope | None:
        return next((scope for scope in reversed(self.scopes) if name in scope.values), None)

    def __getitem__(self, name: str) -> Any:
        for scope in reversed(self.scopes):
            if name in scope.values:
                return self._read(name, scope.values[name])
            scope.read.add(name)
        if name in self.ended:
            raise UnknownNameError(
                f"`{name}` is set only inside a {self.ended[name]} that has ended; "
                "to carry a value out, store it in a local that is assigned or declared before that"
            )
        if name in self.lookahead.locals:
            raise UnknownNameError(f"`{name}` is used before it is assigned")
        return look_outside(name, self.outside, self)

    def _read(self, name: str, value: Any) -> Any:
        if value is _EXPIRED:
            reason = "was taken over by an inner loop or branch that has ended"
            raise ScriptError(f"`{name}` {reason}; give one of them another name")
        if not isinstance(value, Local):
            return value
        if value.buffer is None:
            raise UnknownNameError(f"`{name}` is used before it is assigned")
        return E.BufferLoad(value.buffer, (), None, IRBuilder.current().span)

    @contextlib.contextmanager
    def scope(self, kind: str) -> Iterator[None]:
        self.scopes.append(Scope(kind))
        try:
            self._require_whole_swaps()
            yield
            self._require_whole_swaps()
        finally:
            self.ended.update(dict.fromkeys(self.scopes.pop().values, kind))

    @contextlib.contextmanager
    def statement(self, tree: ast.stmt) -> Iterator[None]:
        """Around each statement, which may swap buffers or hold one that does."""
        values, swapped = self.scopes[-1].values, self.widths.swaps.get(tree, [])
        if swapped:
            self.swapping.append(Swapped({name: values[name] for name in swapped}, values))
            self.widths.swapped.append(self.swapping[-1])
        yield
        for group in self.swapping:
            if renamed := group.settle():
                for scope in self.scopes:
                    scope.values.update({name: _renamed(v, renamed) for name, v in scope.values.items()})
        if swapped:
            self.swapping.pop()

    def _require_whole_swaps(self) -> None:
        if not all(group.is_whole() for group in self.swapping):
            raise ScriptError("a loop or a branch can only swap buffers, as in `A, B = B, A`")

    def _swap(self, name: str, owner: Scope, value: Buffer) -> None:
        at = owner.positions[-1]
        known = self.widths.swaps.setdefault(at.body[at.index], [])
        if name not in known:
            known.append(name)
            self.widths.changed = True
            raise ScriptError(f"`{name}` is swapped")  # which ends this parse
        owner.values[name] = value

    def _assigned_later(self, name: str, nested: bool) -> bool:
        places = self.scopes[-1].positions
        return any(self.lookahead.last_assignments(at.body)[nested].get(name, -1) > at.index for at in places)

    def define(self, name: str, value: Any, loop: ast.For | None = None) -> None:
        """Bind a parameter, the index of a `loop`, or a symbol that a call has just made."""
        owner = self._owner(name)
        old = owner and owner.values[name]
        # A local that is assigned before the loop and read after it keeps the index.
        if loop and isinstance(old, Local) and self.lookahead.index_escapes(loop, name):
            self._store(name, old, value)
            self.scopes[-1].values[name] = old if self._assigned_later(name, nested=False) else value
            return
        if owner is not None and owner is not self.scopes[-1] and self.scopes[-1].kind != "block":
            self._shadow(name, owner)
        if _is_unnamed(value):
            IRBuilder.name(name, value)
        is_local = isinstance(value, Buffer) and value.is_scalar
        self.scopes[-1].values[name] = Local(value, declared=True) if is_local else value
        if _is_scalar(value) and self._assigned_later(name, nested=True):
            self._store(name, self._new_local(name), value)

    def _shadow(self, name: str, owner: Scope) -> None:
        """In Python the inner value would outlive its loop, and reach the next turn of outer ones."""
        between = self.scopes[self.scopes.index(owner) + 1 : -1]
        if any(scope.kind == "loop" and name in scope.read for scope in between):
            advice = "give one of them another name"
            raise ScriptError(f"`{name}` is already in use in the enclosing loop; {advice}")
        owner.values[name] = _EXPIRED

    def declare(self, name: str, dtype: DType) -> Local:
        """`x: T.int32`, with no value."""
        buffer = IRBuilder.name(name, statements.local_scalar(dtype))
        local = self.scopes[-1].values[name] = Local(buffer, declared=True)
        return local

    def check_can_change(self, container: object) -> None:
        """A Python list changes once, during the parse, however often the kernel passes the line."""
        for scope in reversed(self.scopes):
            if any(value is container for value in scope.values.values()):
                return
            if scope.kind in ("loop", "branch"):
                raise ScriptError(
                    f"a Python {type(container).__name__} cannot change inside a {scope.kind} that runs in "
                    "the kernel; use a buffer"
                )

    def expect(self, name: str) -> None:
        """Make room for a local that each arm of the next `if` assigns."""
        if self._owner(name) is None:
            self._new_local(name)

    def _new_local(self, name: str) -> Local:
        frame = IRBuilder.current().frames[-1]
        assert isinstance(frame, BodyFrame)
        local = self.scopes[-1].values[name] = Local(None, frame)
        return local

    def assign(self, name: str, value: Any, dtype: DType | None = None) -> None:
        """`name = value`, or with a `dtype` the annotated form."""
        owner = self._owner(name)
        old = None if owner is None else owner.values[name]
        here = owner is self.scopes[-1]
        if isinstance(value, BufferRegion) and not arrays.is_vector(value):
            value = arrays.pinned(value)
        elif isinstance(value, arrays.Computed):
            value = arrays.stored(value, name)
        if name in self.sizes and isinstance(value, E.Var) and not value.name and len(self.scopes) == 1:
            self.define(name, self.sizes[name])
        elif dtype is None and (isinstance(value, MetaVar) or _is_unnamed(value)):
            self.define(name, value.value if isinstance(value, MetaVar) else value)
        elif isinstance(old, Local) and (not here or _suits(old, value, dtype)):
            self._store(name, old, value if dtype is None else ops.assignable(value, dtype, f"`{name}`"))
        elif owner is not None and not here and type(old) is Buffer and type(value) is Buffer:
            self._swap(name, owner, value)
        elif owner is not None and not here and old is not _EXPIRED:
            raise ScriptError(
                f"`{name}` cannot be changed inside this {self.scopes[-1].kind}, as only numbers can vary "
                "while a kernel runs, and only whole buffers be swapped; use another name"
            )
        elif dtype is not None and self._assigned_later(name, nested=False):
            self._store(name, self.declare(name, dtype), value)
        elif _is_scalar(value) and dtype is None and self._assigned_later(name, nested=True):
            self._store(name, self._new_local(name), value)
        else:
            self.scopes[-1].values[name] = settled(name, value, dtype)

    def _store(self, name: str, local: Local, value: Any) -> None:
        if local.buffer is None:
            self._allocate(name, local, value)
        assert local.buffer is not None
        dtype = local.buffer.dtype
        meet = ops.promote if local.is_literal else ops.common_dtype
        wider = dtype if local.key is None else meet(dtype, ops.as_expr(value, dtype).dtype)
        can_widen = local.is_literal or (wider.is_float, wider.lanes) == (dtype.is_float, dtype.lanes)
        if local.key is not None and wider != dtype and can_widen:
            self.widths.widen(local.key, wider)
            value = ops.const(0, dtype)
        statements.buffer_store(local.buffer, value, ())

    def _allocate(self, name: str, local: Local, value: Any) -> None:
        local.key, local.is_literal = self.widths.count, isinstance(value, int | float)
        self.widths.count += 1
        dtype = self.widths.dtypes.get(local.key, ops.as_expr(value).dtype)
        assert local.home is not None
        local.buffer = Buffer(name, (), dtype, SCALAR)
        if isinstance(value, int) and dtype == "int32":
            self.widths.counters[local.buffer] = local.key
        builder = IRBuilder.current()
        comments = builder.take_comments() if local.home is builder.frames[-1] else None
        local.home.statements.append(S.Allocate(local.buffer, span=builder.span, comments=comments))


def _renamed(value: Any, buffers: Mapping[Buffer, Buffer]) -> Any:
    if type(value) in (tuple, list) and any(map(arrays.is_array, value)):
        return type(value)(_renamed(part, buffers) for part in value)
    return substitute(value, buffers) if isinstance(value, Buffer | BufferRegion) else value


def _suits(local: Local, value: Any, dtype: DType | None) -> bool:
    """Whether an assignment in a local's own scope keeps that local, and does not start another."""
    if local.buffer is None or not _is_scalar(value):
        return local.buffer is None
    own = local.buffer.dtype
    return dtype == own if dtype else local.declared or ops.as_expr(value, own).dtype == own


def _is_unnamed(value: object) -> bool:
    symbol = value.buffer if isinstance(value, E.Address) else value
    return isinstance(symbol, E.Var | Buffer) and not symbol.name


def _is_scalar(value: object) -> bool:
    if isinstance(value, BufferRegion):
        return arrays.is_vector(value)
    return ops.is_operand(value) and not isinstance(value, E.Address | E.StringImm)


def _is_expression(value: object) -> bool:
    return isinstance(value, E.PrimExpr | BufferRegion) and _is_scalar(value)


def settled(name: str, value: Any, dtype: DType | None = None) -> Any:
    """What a name that is assigned once stands for. An expression is evaluated here and now."""
    if dtype is not None:
        return statements.bind(value, var=E.Var(name, dtype))
    if _is_expression(value) and not isinstance(value, E.Var | E.IntImm | E.FloatImm):
        return IRBuilder.name(name, statements.bind(value))
    return frozen(value, name)


def frozen(value: Any, name: str = "value") -> Any:
    """The value, with each load in it or in its tuples, lists and dicts evaluated now."""
    if type(value) is dict:
        old = list(value.values())
        return value if (new := frozen(old, name)) is old else dict(zip(value, new, strict=True))
    if type(value) not in (tuple, list):
        return (
            statements.snapshot(value.as_expr(), name) if _is_expression(value) else arrays.taken(value, name)
        )
    parts = [frozen(part, name) for part in value]
    return value if all(a is b for a, b in zip(parts, value, strict=True)) else type(value)(parts)
