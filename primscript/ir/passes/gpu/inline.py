"""Put each called kernel's body in the place of its call. Not every GPU language can pass a pointer.

B[i] = Module.twice(A[i])    ->    x = A[i]; result = x * 2; B[i] = result
"""

from collections.abc import Generator

from primscript.ir.analysis.symbols import fresh_copy, header
from primscript.ir.core import SCALAR, Buffer, E, IRModule, Node, PrimFunc, S, find, ops, replace, substitute
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.node import children, descend, map_children
from primscript.ir.passes.exits import without_exits

_Task = tuple[E.PrimExpr, E.PrimExpr]  # an expression, and the condition under which it is evaluated


def inline_calls(func: PrimFunc, module: IRModule) -> PrimFunc:
    if not find(func.body, E.FuncCall):
        return func

    def rule(stmt: S.Stmt) -> S.Stmt | None:
        if not find(header(stmt), E.FuncCall):
            return None
        inliner = _Inliner(module)
        if isinstance(stmt, S.While):
            leave = S.when(ops.logical_not(inliner.value(stmt.condition)), S.Break())
            return replace(stmt, condition=ops.const(True), body=S.seq(*inliner.steps, leave, stmt.body))
        if isinstance(stmt, S.IfThenElse):
            first, *others = stmt.branches
            rest = S.IfThenElse(tuple(others), stmt.else_case) if others else S.seq(stmt.else_case)
            test = inliner.value(first.condition)
            return S.seq(*inliner.steps, S.when(test, first.body, (rule(rest) or rest) if others else rest))
        stmt = map_children(stmt, lambda part: inliner.value(part) if isinstance(part, E.PrimExpr) else part)
        is_done = isinstance(stmt, S.Evaluate) and stmt.value.dtype == "void"
        return S.seq(*inliner.steps, None if is_done else stmt)

    return func.with_body(S.map_statements(func.body, rule))


class _Inliner:
    """Gathers in `steps` the statements that must run before an expression's value is known."""

    def __init__(self, module: IRModule) -> None:
        self.module = module
        self.steps: list[S.Stmt] = []

    def value(self, expr: E.PrimExpr) -> E.PrimExpr:
        return descend(self._step, (expr, ops.const(True)))

    def _step(self, task: _Task) -> Generator[_Task, E.PrimExpr, E.PrimExpr]:
        expr, reached = task
        done: dict[Node, E.PrimExpr] = {}
        tests: tuple[E.PrimExpr, ...] = ()
        for index, part in enumerate(children(expr)):
            assert isinstance(part, E.PrimExpr)
            done[part] = yield part, ops.logical_and(reached, tests[index - 1]) if tests else reached
            if index == 0 and isinstance(expr, E.Select | E.And | E.Or) and part.dtype.lanes == 1:
                tests = (done[part], ops.logical_not(done[part]))[isinstance(expr, E.Or) :]
            elif index == 1 and isinstance(expr, E.Let):
                value = ops.if_then_else(reached, done[part], ops.const(0, part.dtype))
                self.steps.append(S.Bind(expr.var, value))
        if isinstance(expr, E.Let):
            return done[expr.body]
        expr = map_children(expr, done.__getitem__)
        if isinstance(expr, E.Call) and expr.op == "check_index":  # of an argument's shape
            value, extent, message = expr.args
            assert isinstance(message, E.StringImm)
            fits = ops.any_of(ops.logical_not(reached), ops.all_of(value >= 0, value < extent))
            self.steps.append(S.AssertStmt(fits, message.value, span=expr.span))
            return value
        return self._call(expr, reached) if isinstance(expr, E.FuncCall) else expr

    def _call(self, call: E.FuncCall, reached: E.PrimExpr) -> E.PrimExpr:
        callee = inline_calls(self.module[call.callee], self.module)
        given = list(zip((*callee.params, *callee.sizes), call.args, strict=True))
        same = {param: alias for param, value in given if (alias := _alias(param, value)) is not None}
        lets = [S.Bind(p, value) for p, value in given if isinstance(p, E.Var) and p not in same]
        views = [S.DeclBuffer(p, value) for p, value in given if isinstance(p, Buffer) and p not in same]
        result = Buffer(f"{callee.name}_result", (), call.dtype, SCALAR)

        def give(stmt: S.Return) -> S.Stmt:
            return S.SeqStmt() if stmt.value is None else S.BufferStore(result, stmt.value, ())

        # One kernel may be inlined twice, so each copy defines its own variables and buffers.
        axes = {axis.var: replace(axis.var) for axis in find(callee.body, S.Axis)}
        body = S.seq(*lets, *views, without_exits(callee.body, give))
        body = fresh_copy(substitute(body, {**same, **axes}))
        self.steps += [S.Allocate(result)] * (call.dtype != "void")
        self.steps.append(S.when(reached, body))
        return E.BufferLoad(result, ())


def _alias(param: E.Var | Buffer, value: E.PrimExpr) -> Node | None:
    """What can stand for a parameter as it is, which leaves more for analyses to see."""
    if isinstance(param, E.Var):
        return None if find(value, E.BufferLoad) or has_effects(value) else value
    whole = isinstance(value, E.Address) and not value.indices and len(value.buffer.shape) == len(param.shape)
    return value.buffer if isinstance(value, E.Address) and whole else None
