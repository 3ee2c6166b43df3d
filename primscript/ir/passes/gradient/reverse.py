"""The statements of a gradient. Each body is computed again, and then its statements are reversed."""

import functools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.coverage import first_unwritten
from primscript.ir.analysis.symbols import defined, definitions, fresh_copy, jumps_out, stored
from primscript.ir.arith import Analyzer
from primscript.ir.core import SCALAR, Buffer, E, Node, PrimFunc, S, find, ops, replace, substitute, walk
from primscript.ir.core.calling import results_of
from primscript.ir.core.errors import reported_at
from primscript.ir.core.node import set_field
from primscript.ir.passes.gradient.buffers import allocated_inside, beside_uses, filled
from primscript.ir.passes.gradient.chain_rule import is_active, propagate, summand, wide
from primscript.ir.passes.gradient.fission import with_sums_apart
from primscript.ir.passes.gradient.forward import cannot
from primscript.ir.passes.gradient.memory import Memory, refuse_lost
from primscript.ir.passes.gradient.selections import Selections
from primscript.ir.passes.gradient.tidy import subject, tidied

# An output's gradient, and the indices of the slice that one copy of the output holds.
_Seed = tuple[E.Var | Buffer, dict[int, E.Var]]


def differentiate(func: PrimFunc, seeds: Mapping[Buffer, Any], gradients: Mapping[Any, Buffer]) -> S.Stmt:
    """A body that fills the `gradients` of some parameters, from the `seeds`: those of the outputs."""
    body, given = _on_copies(func, seeds, gradients)
    reverser = _Reverser(func.with_body(body), gradients, given)
    backward = reverser.backward(reverser.body, with_sums_apart)
    for param, gradient in gradients.items():
        backward = _delivered(backward, reverser.adjoints[param], gradient)
    body = S.seq(reverser.memory.again(reverser.body), backward)
    checks = (stmt for stmt in S.statements(body) if isinstance(stmt, S.AssertStmt))
    body = tidied(body, {*gradients.values(), *checks})
    refuse_lost(body)
    return body


def _on_copies(func: PrimFunc, seeds: Any, wrt: Container[Any]) -> tuple[S.Stmt, dict[Any, _Seed]]:
    """The body with new memory for all that it writes, in which a row of an output can be computed again."""
    body, found, given = func.body, footprint(func.body, Analyzer.of(func)), {}
    for param in (param for param in func.buffers if param in found.writes):
        copy, fixed = Buffer(param.name, param.shape, param.dtype), dict[int, E.Var]()
        is_read = param in wrt or (param not in results_of(func) and first_unwritten(found.by_buffer[param]))
        start = filled(copy, {}, param.__getitem__) if is_read else None
        body = allocated_inside(S.seq(start, substitute(body, {param: copy})), copy, fixed)
        if param in seeds:
            given[copy] = seeds[param], fixed
    return body, given


def _zeroed(body: S.Stmt, adjoint: Buffer) -> S.Stmt:
    return beside_uses(body, adjoint, functools.partial(filled, adjoint), True, {})


def _delivered(body: S.Stmt, adjoint: Buffer, gradient: Buffer) -> S.Stmt:
    body = _zeroed(body, adjoint)
    if adjoint.dtype == gradient.dtype and not adjoint.is_scalar:
        return substitute(body, {adjoint: gradient})
    narrowed = functools.partial(filled, gradient, value=adjoint.__getitem__)
    return S.seq(S.Allocate(adjoint), beside_uses(body, adjoint, narrowed, False, {}))


def _seeded(body: S.Stmt, adjoint: Buffer, seed: E.Var | Buffer, fixed: dict[int, E.Var]) -> S.Stmt:
    """The caller's gradient is copied only if the reverse pass changes it."""

    def value(at: tuple[E.PrimExpr, ...]) -> E.PrimExpr:
        return ops.cast(seed[at] if isinstance(seed, Buffer) else seed, adjoint.dtype)

    if adjoint in stored(body):
        copy = functools.partial(filled, adjoint, value=value)
        return S.seq(S.Allocate(adjoint), beside_uses(body, adjoint, copy, True, fixed))
    loads = (load for load in find(body, E.BufferLoad) if load.buffer is adjoint)
    return substitute(body, {load: value(load.indices) for load in loads})


class _Reverser:
    def __init__(self, func: PrimFunc, wrt: Iterable[Any], seeds: dict[Any, _Seed]) -> None:
        self.selections, self.seeds = Selections(), seeds
        self.body = body = self.selections.in_body(func.body)
        self.memory = Memory(body, Analyzer.of(func))
        self.adjoints = {symbol: _adjoint_of(symbol) for symbol in wrt}
        assignments: list[Any] = [s for s in S.walk_statements(body) if isinstance(s, S.Bind | S.BufferStore)]
        self.active: set[Node] = set()  # the assignments whose values depend on `wrt`
        count = -1
        while count < (count := len(self.adjoints)):
            for stmt in assignments:
                with reported_at(stmt.span):
                    if is_active(stmt.value, self.adjoints):
                        self.adjoints.setdefault(subject(stmt), _adjoint_of(subject(stmt)))
                        self.active.add(stmt)
        self.selecting = _own_accesses(self.selections.tests)
        sums = [stmt for stmt in assignments if isinstance(stmt, S.BufferStore) and summand(stmt) is not None]
        self.unordered = [self.selecting, _own_accesses(sums)]  # the order within each does not matter

    def backward(self, body: S.Stmt, change: Callable[[S.Stmt], S.Stmt] = lambda step: step) -> S.Stmt:
        """The statements in reverse, with the adjoints of what they define."""
        parts = S.statements(body)
        reverses = (step for part in reversed(parts) for step in S.statements(self.reverse(part)))
        steps = S.seq(*map(change, reverses))
        for symbol in (symbol for part in parts if (symbol := defined(part)) in self.adjoints):
            adjoint = self.adjoints[symbol]
            if symbol in self.seeds:
                steps = _seeded(steps, adjoint, *self.seeds[symbol])
            else:
                steps = S.seq(S.Allocate(adjoint), _zeroed(steps, adjoint))
        return steps

    def again(self, body: S.Stmt) -> S.Stmt:
        """The reverse of a loop's or a branch's body, after the locals that it needs."""
        return fresh_copy(S.seq(self.memory.again(body), self.backward(body)))

    def reverse(self, stmt: S.Stmt) -> S.Stmt:
        if self.adjoints.keys().isdisjoint(definitions(stmt) | stored(stmt)):
            return S.seq()
        if isinstance(stmt, S.While) or (isinstance(stmt, S.For) and jumps_out(stmt.body)):
            if self.adjoints.keys().isdisjoint(stored(stmt) - definitions(stmt)):
                return S.seq()
            raise cannot("a loop that ends on a test; give it bounds, with an `if` inside", stmt.span)
        result: S.Stmt = S.seq()
        if isinstance(stmt, S.For):
            result = self.reverse_loop(stmt)
        elif isinstance(stmt, S.IfThenElse):
            result = S.map_bodies(stmt, self.again)
            if stmt in self.selections.tests:
                result = S.when(self.selections.tests[stmt], S.bodies(result)[0])
        elif isinstance(stmt, S.Bind):
            result = propagate(stmt.value, self.adjoints[stmt.var][()], self.adjoints)
        elif isinstance(stmt, S.BufferStore):
            result = self.reverse_store(stmt)
        for step in S.walk_statements(result):
            set_field(step, "span", step.span or stmt.span)
        return self.memory.recalling(result)

    def reverse_store(self, store: S.BufferStore) -> S.Stmt:
        adjoint = self.adjoints[store.buffer]
        if (term := summand(store)) is not None:
            return propagate(term, adjoint[store.indices], self.adjoints)
        gradient = E.Var("grad", adjoint.dtype)
        clear = S.BufferStore(adjoint, ops.const(0, adjoint.dtype), store.indices)
        taken = S.seq(S.Bind(gradient, adjoint[store.indices]), clear if self.hides_earlier(store) else None)
        return S.seq(taken, propagate(store.value, gradient, self.adjoints))

    def hides_earlier(self, store: S.BufferStore) -> bool:
        """Whether it may replace a value, which must then get none of the gradient."""
        if store in self.selecting and not store.indices:
            return False  # `reverse_loop` clears it once, so that the loop has no recurrence
        writes = self.memory.writes[store.buffer]
        own = next(write for write in writes if write.node is store)
        return any(write.node in self.active and self.memory.precedes(write, own) for write in writes)

    def reverse_loop(self, loop: S.For) -> S.Stmt:
        var = replace(loop.loop_var)
        is_ordered = self.memory.carries(loop, self.adjoints, self.unordered)  # or else forward is as good
        index = loop.start + loop.stop - 1 - var if is_ordered else var
        body = substitute(self.again(loop.body), {loop.loop_var: index})
        steps: list[S.Stmt] = [replace(loop, loop_var=var, body=body)]
        for winner in (winner for winner, own in self.selections.searches.items() if own is loop.loop_var):
            if self.memory.is_rewritten_outside(winner, loop):
                raise cannot("a running maximum or minimum that is read between its steps", loop.span)
            if not winner.shape:
                chosen = stored(tuple(site for site in self.selections.tests if winner in stored(site)))
                clears = (filled(adjoint, {}) for local, adjoint in self.adjoints.items() if local in chosen)
                steps.append(S.when(ops.ne(winner[()], 0), S.seq(*clears)))
        return S.seq(*steps)


def _own_accesses(updates: Iterable[S.Stmt]) -> set[Node]:
    """The loads and stores of the buffers that each statement stores to."""
    return {item for stmt in updates for item in walk(stmt) if getattr(item, "buffer", None) in stored(stmt)}


def _adjoint_of(symbol: E.Var | Buffer) -> Buffer:
    scope = "global" if isinstance(symbol, Buffer) and not symbol.is_scalar else SCALAR
    return Buffer(f"d{symbol.name}", getattr(symbol, "shape", ()), wide(symbol.dtype), scope)
