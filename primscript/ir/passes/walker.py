"""A base for passes that need to know what is true where they are."""

from __future__ import annotations

from primscript.ir.arith import Analyzer
from primscript.ir.core import stmt as S
from primscript.ir.core.expr import PrimExpr
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import Node, map_children, replace


class Walker:
    """Rebuilds a kernel from the top down. Override `statement`, `expression` or both."""

    def run(self, func: PrimFunc) -> PrimFunc:
        return func.with_body(self.statement(func.body, Analyzer.of(func)))

    def expression(self, expr: PrimExpr, known: Analyzer) -> PrimExpr:
        """Called for each whole expression of a statement."""
        return expr

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if isinstance(stmt, S.SeqStmt):
            return S.map_bodies(stmt, lambda part: self.statement(part, known))
        if isinstance(stmt, S.IfThenElse):
            return self._branches(stmt, known)
        inside = known.enter(stmt) if isinstance(stmt, S.For | S.Block) else known

        def visit(child: Node) -> Node:
            if isinstance(child, S.Stmt):
                return self.statement(child, inside)
            if isinstance(child, PrimExpr) and not child.is_symbol:
                return self.expression(child, known)
            return child

        result = map_children(stmt, visit)
        if isinstance(result, S.Bind):
            known.bind(result.var, result.value)
        return result

    def _branches(self, stmt: S.IfThenElse, known: Analyzer) -> S.Stmt:
        branches = []
        for branch in stmt.branches:
            test = self.expression(branch.condition, known)
            body = self.statement(branch.body, known.assume(branch.condition))
            branches.append(replace(branch, condition=test, body=body))
            known = known.assume(branch.condition, False)
        rest = None if stmt.else_case is None else self.statement(stmt.else_case, known)
        return replace(stmt, branches=tuple(branches), else_case=rest)
