"""Simplify indices, bounds and conditions, and drop what can never run or runs just once.

for i, j in T.grid(1, 4):
    if j < 8:                             ->   for j in range(4):
        A[(i * 4 + j) % 4] = 0                     A[j] = 0

Stored values are left as written, since their arithmetic may be meant to wrap.
"""

from typing import Any

from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.symbols import jumps_out
from primscript.ir.arith import Analyzer
from primscript.ir.core import E, Node, PrimFunc, S, find, ops, replace, rewrite, substitute
from primscript.ir.core.intrinsics import has_effects, is_effect
from primscript.ir.core.node import children
from primscript.ir.passes.walker import Walker


def simplify(func: PrimFunc) -> PrimFunc:
    return Simplifier().run(func)


class Simplifier(Walker):
    def expression(self, expr: E.PrimExpr, known: Analyzer) -> E.PrimExpr:
        risky: set[Node] = set()  # what must not be evaluated unless it is asked for
        chooses = bool(find(expr, E.Select))

        def rule(item: Any) -> Node:
            if not item.plan.children:
                return item  # type: ignore[no-any-return]
            if isinstance(item, E.Select):
                return _choose(item, known, risky)
            if isinstance(item, E.Call) and item.op == "check_index" and _passes(known, *item.args[:2]):
                return item.args[0]
            # Asked first, because simplified indices are new nodes that `risky` has not seen.
            inherits = bool(risky) and not risky.isdisjoint(children(item))
            if isinstance(item, E.BufferLoad | E.Address | E.Atomic):
                item = replace(item, indices=self.indices(item.indices, known))
            elif isinstance(item, E.Let):  # inlining may have left two with one variable, and so one body
                item = substitute(item, {item.var: E.Var(item.var.name, item.var.dtype)})
            outside = chooses and isinstance(item, E.BufferLoad) and not is_inside(known, item)
            if inherits or outside or is_effect(item):
                risky.add(item)
            return item  # type: ignore[no-any-return]

        return rewrite(expr, rule)

    def indices(self, indices: tuple[E.PrimExpr, ...], known: Analyzer) -> tuple[E.PrimExpr, ...]:
        def simplified(index: E.PrimExpr) -> E.PrimExpr:
            if isinstance(index, E.Ramp):
                return ops.ramp(known.simplify(index.base), index.stride, index.lanes)
            return known.simplify(index)

        return tuple(map(simplified, indices))

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if isinstance(stmt, S.For):
            return self.loop(stmt, known)
        if isinstance(stmt, S.IfThenElse):
            return self.branches(stmt, known)
        if isinstance(stmt, S.Evaluate) and (E.operation_of(stmt.value) == "assume" or not has_effects(stmt)):
            return S.seq()
        result = super().statement(stmt, known)
        if isinstance(result, S.BufferStore):
            return replace(result, indices=self.indices(result.indices, known))
        return result

    def loop(self, loop: S.For, known: Analyzer) -> S.Stmt:
        start, stop = (_exactly(known, self.expression(bound, known)) for bound in (loop.start, loop.stop))
        loop = replace(loop, start=start, stop=stop)
        extent = known.exact(stop) - known.exact(start)
        removable = not loop.thread and not has_effects((start, stop))
        if removable and known.nonnegative(-extent):
            return S.seq()
        body = self.statement(loop.body, known.enter(loop))
        if removable and S.is_empty(body):
            return body
        if not removable or extent != 1 or known.exact(start).volatile or jumps_out(body):
            return replace(loop, body=body)
        body = substitute(body, {loop.loop_var: start})
        for key, value in loop.annotations.items():
            body = S.AttrStmt(0, key, value, body)
        return body

    def branches(self, stmt: S.IfThenElse, known: Analyzer) -> S.Stmt:
        kept: list[S.Branch] = []
        rest = stmt.else_case
        for branch in stmt.branches:
            test = known.simplify(self.expression(branch.condition, known))
            if E.int_value(test) == 1:
                rest = branch.body
                break
            if E.int_value(test) != 0:
                body = self.statement(branch.body, known.assume(test))
                kept.append(replace(branch, condition=test, body=body))
                known = known.assume(test, False)
        rest = None if rest is None else self.statement(rest, known)
        return replace(stmt, branches=tuple(kept), else_case=rest) if kept else S.seq(rest)


def _passes(known: Analyzer, index: E.PrimExpr, extent: E.PrimExpr) -> bool:
    scalar = index.dtype.lanes == 1 and not has_effects(extent)
    return scalar and known.within(known.exact(index), known.exact(extent))


def _exactly(known: Analyzer, bound: E.PrimExpr) -> E.PrimExpr:
    return bound if has_effects(bound) else known.exact(bound).to_expr(bound.dtype)


def _choose(choice: E.Select, known: Analyzer, risky: set[Node]) -> E.PrimExpr:
    """The cheaper `Select`, if both values are safe to evaluate."""
    test, yes, no = known.simplify(choice.condition), choice.true_value, choice.false_value
    if isinstance(test, E.IntImm):
        return yes if test.value else no
    result = (E.Select if risky.isdisjoint((yes, no)) else E.IfThenElseExpr)(test, yes, no)
    if not risky.isdisjoint(children(choice)):
        risky.add(result)
    return result
