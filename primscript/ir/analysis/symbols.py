"""What a statement holds, names and defines."""

from collections.abc import Callable
from typing import TypeVar

from primscript.ir.core import Buffer, E, Node, S, find, replace, rewrite, walk
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.node import children

Statement = TypeVar("Statement", bound=S.Stmt)


def contains(stmt: S.Stmt, test: Callable[[S.Stmt], bool]) -> bool:
    return any(map(test, S.walk_statements(stmt)))


def header(stmt: S.Stmt) -> tuple[Node, ...]:
    """The expressions of a statement itself, without those of the statements inside it."""
    if isinstance(stmt, S.IfThenElse):
        return tuple(branch.condition for branch in stmt.branches)
    return tuple(part for part in children(stmt) if not isinstance(part, S.Stmt))


def symbols(root: object) -> dict[E.Var | Buffer, None]:
    """The variables and buffers that are named under `root`, in order."""
    found = (item if item.is_symbol else getattr(item, "buffer", None) for item in walk(root))
    return dict.fromkeys(item for item in found if isinstance(item, E.Var | Buffer))


def defined(stmt: S.Stmt) -> E.Var | Buffer | None:
    """What a statement defines for the rest of its sequence."""
    if isinstance(stmt, S.Allocate | S.DeclBuffer | S.MatchBuffer):
        return stmt.buffer
    return stmt.var if isinstance(stmt, S.Bind) else None


def definitions(root: S.Stmt) -> set[E.Var | Buffer]:
    """Everything that is defined under `root`."""
    found = (getattr(item, field) for item in walk(root) for field in item.plan.definitions)
    return {symbol for symbol in found if isinstance(symbol, E.Var | Buffer)}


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


def fresh_copy(root: Statement, rename: Callable[[str], str] = str) -> Statement:
    """A copy that shares no variable, buffer or block with the original. `rename` names its blocks."""
    own = definitions(root)

    def renew(item: Node) -> Node | None:
        if isinstance(item, S.Block):
            return replace(item, name_hint=rename(item.name_hint), token=object())
        return replace(item) if item.is_symbol and item in own else None

    return rewrite(root, renew)


def perfect_nest(stmt: S.Stmt) -> list[S.For]:
    """The loops from `stmt` down that hold nothing but the next."""
    loops = []
    while isinstance(stmt, S.For):
        loops.append(stmt)
        stmt = stmt.body
    return loops
