"""What a statement holds, names and defines."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from primscript.ir.core import expr as E
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.expr import Var
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.node import Node, children, find, replace, substitute, walk

Statement = TypeVar("Statement", bound=S.Stmt)


def contains(stmt: S.Stmt, test: Callable[[S.Stmt], bool]) -> bool:
    return any(map(test, S.walk_statements(stmt)))


def header(stmt: S.Stmt) -> tuple[Node, ...]:
    """The expressions of a statement itself, without those of the statements inside it."""
    if isinstance(stmt, S.IfThenElse):
        return tuple(branch.condition for branch in stmt.branches)
    return tuple(part for part in children(stmt) if not isinstance(part, S.Stmt))


def symbols(root: object) -> dict[Var | Buffer, None]:
    """The variables and buffers that are named under `root`, in order."""
    found = (item if item.is_symbol else getattr(item, "buffer", None) for item in walk(root))
    return dict.fromkeys(item for item in found if isinstance(item, Var | Buffer))


def defined(stmt: S.Stmt) -> Var | Buffer | None:
    """What a statement defines for the rest of its sequence."""
    if isinstance(stmt, S.Allocate | S.DeclBuffer):
        return stmt.buffer
    return stmt.var if isinstance(stmt, S.Bind) else None


def definitions(root: S.Stmt) -> set[Var | Buffer]:
    """Everything that is defined under `root`."""
    found = (item.loop_var if isinstance(item, S.For) else defined(item) for item in S.walk_statements(root))
    return {symbol for symbol in found if symbol is not None} | {let.var for let in find(root, E.Let)}


def is_shared(buffer: Buffer) -> bool:
    return buffer.storage_scope.startswith("shared")


def shares(loop: S.For, buffer: Buffer) -> bool:
    """Whether the loop's iterations are threads that all see one copy of the buffer."""
    if buffer.storage_scope == "warp":
        return loop.thread == "threadIdx.x"
    return is_shared(buffer) and loop.thread.startswith(("threadIdx", "vthread"))


def jumps_out(body: S.Stmt, kind: type | tuple[type, ...] = (S.Break, S.Continue)) -> bool:
    """Whether a loop's body has a `break` or `continue` of that loop."""
    if isinstance(body, S.For | S.While):
        return False
    return isinstance(body, kind) or any(jumps_out(part, kind) for part in S.bodies(body))


def loaded(root: object) -> set[Buffer]:
    return {load.buffer for load in find(root, E.BufferLoad)}


def stored(root: object) -> set[Buffer]:
    """The buffers that may be written under `root`, by a store or through a pointer."""
    return {item.buffer for item in walk(root) if isinstance(item, S.BufferStore | E.Atomic | E.Address)}


def is_invariant(expr: object, loop: S.For) -> bool:
    """Whether an expression has one value all through the loop."""
    changing = definitions(loop) | stored(loop)
    return changing.isdisjoint(symbols(expr)) and not has_effects(expr)


def fresh_copy(root: Statement) -> Statement:
    """A copy that defines variables and buffers of its own."""
    own = definitions(root)
    copy = substitute(root, {var: Var(var.name, var.dtype) for var in own if isinstance(var, Var)})
    return substitute(
        copy, {buffer: replace(buffer) for buffer in definitions(copy) if isinstance(buffer, Buffer)}
    )


def perfect_nest(stmt: S.Stmt) -> list[S.For]:
    """The loops from `stmt` down that hold nothing but the next."""
    loops = []
    while isinstance(stmt, S.For):
        loops.append(stmt)
        stmt = stmt.body
    return loops
