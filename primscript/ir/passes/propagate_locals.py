"""Replace the reads of an integer local by its value, so that an index that an `if` adjusts can be analysed.

k = j - 1
if k < 0: k = 0      ->      B[j] = A[T.max(j - 1, 0)]
B[j] = A[k]
"""

import math

from primscript.ir.analysis.symbols import loaded
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.analyzer import is_index
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, find, ops, replace, rewrite, walk
from primscript.ir.core.intrinsics import has_effects, is_volatile
from primscript.ir.core.node import tree_size
from primscript.ir.passes.walker import Walker

_HUGE = 1 << 28
_MOST_NODES = 160  # of a value written out in full; each adjustment can triple it


def propagate_locals(func: PrimFunc) -> PrimFunc:
    allocated = (stmt.buffer for stmt in S.find_statements(func.body, S.Allocate))
    locals_ = {buffer for buffer in allocated if buffer.is_scalar and buffer.dtype in ("int32", "int64")}
    if not locals_ and not any(map(is_index, find(func.body, E.Select))):
        return func
    locals_ -= {item.buffer for item in walk(func.body) if isinstance(item, E.Address | E.Atomic)}
    body = _Propagator(locals_, find(tuple(func.buffers), E.Var)).run(func).body
    dead = locals_ - loaded(body)
    dead -= {s.buffer for s in S.find_statements(body, S.BufferStore) if s.buffer in dead and has_effects(s)}

    def without_dead(stmt: S.Stmt) -> S.Stmt | None:
        if isinstance(stmt, S.IfThenElse) and all(map(S.is_empty, S.bodies(stmt))) and not is_volatile(stmt):
            return S.seq()
        return S.seq() if isinstance(stmt, S.Allocate | S.BufferStore) and stmt.buffer in dead else None

    return func.with_body(S.map_statements(body, without_dead))


class _Propagator(Walker):
    def __init__(self, locals_: set[Buffer], sizes: list[E.Var]) -> None:
        self.usual_sizes = [_HUGE - Poly.of(size) for size in sizes]
        self.locals = locals_
        self.values: dict[Buffer, E.PrimExpr] = {}

    def expression(self, expr: E.PrimExpr, known: Analyzer) -> E.PrimExpr:
        def rule(item: Node) -> E.PrimExpr | None:
            if isinstance(item, E.Select) and is_index(item) and not is_volatile(item):
                return _either(known, item.condition, item.true_value, item.false_value)
            return self.values.get(item.buffer) if isinstance(item, E.BufferLoad) else None

        return rewrite(expr, rule)

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if isinstance(stmt, S.IfThenElse):
            return self.branches(stmt, known)
        if isinstance(stmt, S.SeqStmt) or not S.bodies(stmt):
            result = super().statement(stmt, known)
            if isinstance(result, S.BufferStore) and result.buffer in self.locals:
                is_plain = result.predicate is None and not self.may_wrap(known, result.value)
                self.note(result.buffer, result.value if is_plain else None)
            return result
        stored = {store.buffer for store in S.find_statements(stmt, S.BufferStore)}
        unchanged = {buffer: value for buffer, value in self.values.items() if buffer not in stored}
        self.values = {} if isinstance(stmt, S.Block) else dict(unchanged)
        result, self.values = super().statement(stmt, known), unchanged
        return result

    def may_wrap(self, known: Analyzer, value: E.PrimExpr) -> bool:
        """Whether it overflows at usual sizes, as a hash does. The analyzer would take it not to."""
        poly = known.exact(value)
        if value.dtype != "int32" or all(map(math.isfinite, known.interval(poly))):
            return False
        return not known.with_facts(*self.usual_sizes).within(poly + (1 << 31), Poly.of(1 << 32))

    def note(self, buffer: Buffer, value: E.PrimExpr | None) -> None:
        if value is None or is_volatile(value) or tree_size(value) > _MOST_NODES:
            self.values.pop(buffer, None)
        else:
            self.values[buffer] = value

    def branches(self, stmt: S.IfThenElse, known: Analyzer) -> S.Stmt:
        before, paths = self.values, []
        for branch in stmt.branches:
            test, self.values = self.expression(branch.condition, known), dict(before)
            body = self.statement(branch.body, known.assume(test))
            paths.append((replace(branch, condition=test, body=body), known, self.values))
            known, self.values = known.assume(test, False), dict(before)
        rest = stmt.else_case and self.statement(stmt.else_case, known)
        for branch, where, taken in reversed(paths):
            for buffer, value in list(self.values.items()):
                if taken.get(buffer) is not value:
                    self.note(buffer, _either(where, branch.condition, taken.get(buffer), value))
        lets = {let.var for let in S.find_statements(stmt, S.Bind)}  # out of scope from here on
        self.values = {b: value for b, value in self.values.items() if lets.isdisjoint(find(value, E.Var))}
        return replace(stmt, branches=tuple(path[0] for path in paths), else_case=rest)


def _either(known: Analyzer, test: E.PrimExpr, yes: E.PrimExpr | None, no: E.PrimExpr) -> E.PrimExpr | None:
    """`yes if test else no`, as a minimum or maximum if it is one, since those have bounds."""
    if yes is None or is_volatile(test):
        return None
    gap = known.exact(yes) - known.exact(no)
    for pick, lead in ((ops.maximum, gap), (ops.minimum, -gap)):
        if known.assume(test).nonnegative(lead) and known.assume(test, False).nonnegative(-lead):
            return pick(yes, no)
    return ops.select(test, yes, no)
