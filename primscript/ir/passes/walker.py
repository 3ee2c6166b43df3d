"""A base for passes that need to know what is true where they are."""

from collections.abc import Callable
from typing import TypeVar

from primscript.ir.arith import Analyzer
from primscript.ir.core import E, Node, PrimFunc, S, replace
from primscript.ir.core.node import map_children

Facts = TypeVar("Facts")


def map_branches(
    stmt: S.IfThenElse,
    facts: Facts,
    assume: Callable[[Facts, E.PrimExpr, bool], Facts],
    change_body: Callable[[S.Stmt, Facts], S.Stmt],
    change_test: Callable[[E.PrimExpr, Facts], E.PrimExpr] = lambda test, _: test,
) -> S.IfThenElse:
    """The `if` with each of its parts changed under the facts that hold there."""
    branches = []
    for branch in stmt.branches:
        test = change_test(branch.condition, facts)
        body = change_body(branch.body, assume(facts, branch.condition, True))
        branches.append(replace(branch, condition=test, body=body))
        facts = assume(facts, branch.condition, False)
    rest = stmt.else_case and change_body(stmt.else_case, facts)
    return replace(stmt, branches=tuple(branches), else_case=rest)


class Walker:
    """Rebuilds a kernel from the top down. Override `statement`, `expression` or both."""

    def run(self, func: PrimFunc) -> PrimFunc:
        return func.with_body(self.statement(func.body, Analyzer.of(func)))

    def expression(self, expr: E.PrimExpr, known: Analyzer) -> E.PrimExpr:
        """Called for each whole expression of a statement."""
        return expr

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if isinstance(stmt, S.SeqStmt):
            return S.map_bodies(stmt, lambda part: self.statement(part, known))
        if isinstance(stmt, S.IfThenElse):
            return map_branches(stmt, known, Analyzer.assume, self.statement, self.expression)
        inside = known.enter(stmt) if isinstance(stmt, S.For | S.Block) else known

        def visit(child: Node) -> Node:
            if isinstance(child, S.Stmt):
                return self.statement(child, inside)
            if isinstance(child, E.PrimExpr) and not child.is_symbol:
                return self.expression(child, known)
            return child

        result = map_children(stmt, visit)
        if isinstance(result, S.Bind):
            known.bind(result.var, result.value)
        return result
