"""Turn early exits into a flag, for code that cannot jump: an inlined function, or a GPU's thread.

if c: continue      ->    running = True
B[i] = 0                  if c: running = False
                          if running: B[i] = 0
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from primscript.ir.analysis.symbols import contains
from primscript.ir.core import SCALAR, Buffer, PrimFunc, S, ops, replace, substitute, walk
from primscript.ir.core.calling import RESULTS
from primscript.ir.core.dtype import BOOL, VOID

Exits = Mapping[S.Stmt, S.Stmt]  # each statement that leaves, and what it does first


def jumps_of(body: S.Stmt) -> list[S.Stmt]:
    """The `break` and `continue` statements in a loop's body that are that loop's own."""
    inside = walk(body, lambda item: not isinstance(item, S.For | S.While))
    return [item for item in inside if isinstance(item, S.Break | S.Continue)]


def without_jumps(loop: S.For | S.While) -> S.Stmt | None:
    """The loop with no jump: after a `break` it idles to its end. None for a `while`, which has no end."""
    breaks = [jump for jump in jumps_of(loop.body) if isinstance(jump, S.Break)]
    if not breaks:
        return replace(loop, body=without_exits(loop.body))
    if isinstance(loop, S.While):
        return None
    flag = Buffer("looping", (), BOOL, SCALAR)
    leave = S.seq(S.BufferStore(flag, ops.const(False), ()), S.Continue())
    body = S.when(flag[()], without_exits(substitute(loop.body, dict.fromkeys(breaks, leave))))
    return S.seq(S.Allocate(flag), S.BufferStore(flag, ops.const(True), ()), replace(loop, body=body))


def without_exits(body: S.Stmt, last_step: Callable[[S.Return], S.Stmt] = lambda _: S.SeqStmt()) -> S.Stmt:
    """`body` with each `return`, and each `continue` of a loop outside, going on at its end."""
    exits: dict[S.Stmt, S.Stmt] = {stmt: last_step(stmt) for stmt in S.find_statements(body, S.Return)}
    exits |= {jump: S.seq() for jump in jumps_of(body) if isinstance(jump, S.Continue)}
    return _with_flag(body, exits)


def without_returns(body: S.Stmt) -> S.Stmt:
    return with_exits_at_end(body, dict.fromkeys(S.find_statements(body, S.Return), S.seq()))


def with_result_parameter(func: PrimFunc) -> PrimFunc:
    """A kernel that returns one number stores it in a result instead."""
    if func.ret_type == VOID:
        return func
    result, returns = Buffer("result", (), func.ret_type), list[Any](S.find_statements(func.body, S.Return))
    stores = {stmt: S.BufferStore(result, stmt.value, (), span=stmt.span) for stmt in returns}
    body = with_exits_at_end(func.body, stores)
    return replace(func, params=(*func.params, result), body=body, ret_type=VOID).with_attr(RESULTS, "scalar")


def with_exits_at_end(body: S.Stmt, exits: Exits) -> S.Stmt:
    """Where an `if` leaves, what follows it moves into the arm that stays. Only other exits need a flag."""

    def always_leaves(arm: S.Stmt | None) -> bool:
        branching = (part for part in S.statements(arm) if isinstance(part, S.IfThenElse))
        leaves = any(part in exits for part in S.statements(arm))
        return leaves or any(all(map(always_leaves, _arms(part))) for part in branching)

    def nested(parts: Sequence[S.Stmt]) -> S.Stmt:
        for at, stmt in enumerate(parts):
            if stmt in exits:
                return S.seq(*parts[:at], exits[stmt])
            if not isinstance(stmt, S.IfThenElse) or not contains(stmt, exits.__contains__):
                continue
            rest = parts[at + 1 :]
            if not rest or sum(not always_leaves(arm) for arm in _arms(stmt)) <= 1:
                *taken, other = (nested([*S.statements(arm), *rest]) for arm in _arms(stmt))
                branches = (replace(b, body=arm) for b, arm in zip(stmt.branches, taken, strict=True))
                return S.seq(*parts[:at], replace(stmt, branches=tuple(branches), else_case=other))
        return S.seq(*parts)

    return _with_flag(nested(S.statements(body)), exits)


def _arms(stmt: S.IfThenElse) -> list[S.Stmt | None]:
    return [*(branch.body for branch in stmt.branches), stmt.else_case]


def _with_flag(body: S.Stmt, exits: Exits) -> S.Stmt:
    if not contains(body, exits.__contains__):
        return body
    flag = Buffer("running", (), BOOL, SCALAR)

    def visit(stmt: S.Stmt) -> S.Stmt:
        if stmt in exits:
            return S.seq(exits[stmt], S.BufferStore(flag, ops.const(False), ()))
        if isinstance(stmt, S.SeqStmt):
            return sequence(stmt.seq)
        if not isinstance(stmt, S.For | S.While):
            return S.map_bodies(stmt, visit)
        if not contains(stmt, exits.__contains__):
            return stmt
        leave = S.when(ops.logical_not(flag[()]), S.Break())
        return S.map_bodies(stmt, lambda inner: S.seq(visit(inner), leave))

    def sequence(parts: tuple[S.Stmt, ...]) -> S.Stmt:
        # Only definitions make the guards nest, so a long run of exits stays shallow.
        groups: list[list[S.Stmt]] = [[]]
        for part in parts:
            groups[-1].append(visit(part))
            if groups[-1][-1] is not part:
                groups.append([])
        rest = S.seq()
        for group in filter(None, reversed(groups[1:])):
            if any(isinstance(part, S.Bind | S.Allocate | S.DeclBuffer | S.MatchBuffer) for part in group):
                rest = S.when(flag[()], S.seq(*group, rest))
            else:
                rest = S.seq(S.when(flag[()], S.seq(*group)), rest)
        return S.seq(*groups[0], rest)

    return S.seq(S.Allocate(flag), S.BufferStore(flag, ops.const(True), ()), visit(body))
