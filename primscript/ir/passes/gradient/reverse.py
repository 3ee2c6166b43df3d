"""The statements of a gradient. Each body is computed again, and then its statements are reversed, last first."""

import functools
from collections.abc import Container, Iterable, Mapping
from typing import Any

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.coverage import first_unwritten
from primscript.ir.analysis.symbols import defined, definitions, fresh_copy, header, jumps_out, stored
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, find, ops, replace, rewrite, substitute, walk
from primscript.ir.core.buffer import SCALAR
from primscript.ir.core.calling import results_of
from primscript.ir.core.errors import reported_at
from primscript.ir.core.node import set_field
from primscript.ir.passes.gradient.buffers import allocated_inside, beside_uses, filled
from primscript.ir.passes.gradient.chain_rule import is_active, propagate, summand, wide
from primscript.ir.passes.gradient.fission import with_sums_apart
from primscript.ir.passes.gradient.forward import cannot
from primscript.ir.passes.gradient.memory import LOST, Memory
from primscript.ir.passes.gradient.selections import Selections
from primscript.ir.passes.gradient.tidy import subject, with_lets, without_dead_code

_Seed = tuple[
    E.Var | Buffer, dict[int, E.Var]
]  # an output's gradient, and the slice that one copy of it holds


def differentiate(func: PrimFunc, seeds: Mapping[Buffer, Any], gradients: Mapping[Any, Buffer]) -> S.Stmt:
    """A body that fills the `gradients` of some parameters, from the `seeds`: those of the outputs."""
    body, given = _on_copies(func, seeds, gradients)
    selections = Selections()
    body = selections.in_body(body)
    reverser = _Reverser(body, Analyzer.of(func), selections, gradients, given)
    backward = reverser.backward(body, is_outermost=True)
    for param, gradient in gradients.items():
        backward = _delivered(backward, reverser.adjoints[param], gradient)
    body = S.seq(reverser.forward(body, definitions(body)), backward)
    wanted = {*gradients.values(), *(stmt for stmt in S.statements(body) if isinstance(stmt, S.AssertStmt))}
    body = _tidied(body, wanted)
    for stmt in S.walk_statements(body):
        for lost in (item for item in find(header(stmt), E.Call) if item.op == LOST):
            raise cannot(
                f"this recurrence: the gradient needs each step's `{lost.args[0].value}`, which the next step "  # type: ignore[attr-defined]
                "overwrites; keep every step's state in a buffer, as in H[t + 1] = f(H[t])",
                lost.span or stmt.span,
            )
    return body


def _tidied(body: S.Stmt, wanted: set[Any]) -> S.Stmt:
    return without_dead_code(with_lets(without_dead_code(body, wanted)), wanted)


def _on_copies(
    func: PrimFunc, seeds: Mapping[Buffer, Any], wrt: Container[Any]
) -> tuple[S.Stmt, dict[Any, _Seed]]:
    """The kernel's body with new memory for all that it writes, so that an output's row can be computed again."""
    body, found, given = func.body, footprint(func.body, Analyzer.of(func)), {}
    for param in (param for param in func.buffers if param in found.writes):
        copy, fixed = Buffer(param.name, param.shape, param.dtype), dict[int, E.Var]()
        is_read = param in wrt or (param not in results_of(func) and first_unwritten(found.by_buffer[param]))
        body = S.seq(filled(copy, param.__getitem__) if is_read else None, substitute(body, {param: copy}))
        body = allocated_inside(body, copy, fixed)
        if param in seeds:
            given[copy] = seeds[param], fixed
    return body, given


def _zeroed(body: S.Stmt, adjoint: Buffer) -> S.Stmt:
    return beside_uses(body, adjoint, lambda fixed: filled(adjoint, fixed=fixed), ahead=True)


def _delivered(body: S.Stmt, adjoint: Buffer, gradient: Buffer) -> S.Stmt:
    body = _zeroed(body, adjoint)
    if adjoint.dtype == gradient.dtype and not adjoint.is_scalar:
        return substitute(body, {adjoint: gradient})
    narrowed = functools.partial(filled, gradient, adjoint.__getitem__)
    return S.seq(S.Allocate(adjoint), beside_uses(body, adjoint, narrowed, ahead=False))


def _seeded(body: S.Stmt, adjoint: Buffer, seed: E.Var | Buffer, fixed: dict[int, E.Var]) -> S.Stmt:
    """The caller's gradient is copied only if the reverse pass changes it."""

    def value(at: tuple[E.PrimExpr, ...]) -> E.PrimExpr:
        return ops.cast(seed[at] if isinstance(seed, Buffer) else seed, adjoint.dtype)

    if adjoint in stored(body):
        copy = functools.partial(filled, adjoint, value)
        return S.seq(S.Allocate(adjoint), beside_uses(body, adjoint, copy, ahead=True, fixed=fixed))
    return rewrite(
        body, lambda item: value(item.indices) if getattr(item, "buffer", None) is adjoint else None
    )


class _Reverser:
    def __init__(
        self,
        body: S.Stmt,
        known: Analyzer,
        selections: Selections,
        wrt: Iterable[Any],
        seeds: dict[Any, _Seed],
    ) -> None:
        self.memory, self.selections, self.seeds = Memory(body, known), selections, seeds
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
        self.selecting = _own_accesses(selections.tests)
        sums = [stmt for stmt in assignments if isinstance(stmt, S.BufferStore) and summand(stmt) is not None]
        self.unordered = self.selecting | _own_accesses(sums)  # whose order does not matter to the gradient

    def forward(self, stmt: S.Stmt, live: set[Any]) -> S.Stmt:
        """Compute the `live` buffers again, with their tapes. Any other is complete already."""
        if isinstance(stmt, S.BufferStore) and stmt.buffer not in live:
            return S.seq(*self.recalling(self.memory.saving(header(stmt), live), live))
        if isinstance(stmt, S.IfThenElse) and len(stmt.branches) > 1:
            rest = self.forward(replace(stmt, branches=stmt.branches[1:]), live)
            first = self.forward(replace(stmt, branches=stmt.branches[:1], else_case=None), live)
            *steps, branch = S.statements(first)
            return S.seq(*steps, replace(branch, else_case=rest))
        steps = self.memory.saving(header(stmt), live)
        if isinstance(stmt, S.Allocate):
            steps += [
                S.Allocate(tape) for load, tape in self.memory.tapes.items() if load.buffer is stmt.buffer
            ]  # type: ignore[attr-defined]
        return S.seq(
            *self.recalling([*steps, S.map_bodies(stmt, lambda body: self.forward(body, live))], live)
        )

    def recalling(self, steps: list[S.Stmt], live: set[Any]) -> list[S.Stmt]:
        loads = find(tuple(map(header, steps)), E.BufferLoad) + find(tuple(steps[:-1]), E.BufferLoad)
        recalled = self.memory.recalled
        mapping = {load: recalled[load] for load in loads if load in recalled and load.buffer not in live}
        return [substitute(step, mapping) for step in steps]

    def backward(self, body: S.Stmt, is_outermost: bool = False) -> S.Stmt:
        parts = S.statements(body)
        steps = S.seq(*(self.reverse(part) for part in reversed(parts)))
        if is_outermost:
            steps = S.seq(
                *(
                    with_sums_apart(_tidied(step, stored(step) - definitions(step)))
                    if S.bodies(step)
                    else step
                    for step in S.statements(steps)
                )
            )
        for symbol in (symbol for part in parts if (symbol := defined(part)) in self.adjoints):
            adjoint = self.adjoints[symbol]
            if symbol in self.seeds:
                steps = _seeded(steps, adjoint, *self.seeds[symbol])
            else:
                steps = S.seq(S.Allocate(adjoint), _zeroed(steps, adjoint))
        return steps

    def again(self, body: S.Stmt) -> S.Stmt:
        """The reverse of a loop's or a branch's body, after the locals that it needs."""
        return fresh_copy(S.seq(self.forward(body, definitions(body)), self.backward(body)))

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
        return self.recalled(result)

    def recalled(self, stmt: S.Stmt) -> S.Stmt:
        return substitute(
            stmt,
            {
                load: self.memory.recalled[load]
                for load in find(stmt, E.BufferLoad)
                if load in self.memory.recalled
            },
        )

    def reverse_store(self, store: S.BufferStore) -> S.Stmt:
        adjoint = self.adjoints[store.buffer]
        if (term := summand(store)) is not None:
            return propagate(term, adjoint[store.indices], self.adjoints)
        gradient = E.Var("grad", adjoint.dtype)
        clear = S.BufferStore(adjoint, ops.const(0, adjoint.dtype), store.indices)
        return S.seq(
            S.Bind(gradient, adjoint[store.indices]),
            clear if self.hides_earlier(store) else None,
            propagate(store.value, gradient, self.adjoints),
        )

    def hides_earlier(self, store: S.BufferStore) -> bool:
        """Whether it may replace a value, which must then get none of the gradient."""
        if (
            store in self.selecting and not store.indices
        ):  # `reverse_loop` clears it once, so the loop has no recurrence
            return False
        writes = self.memory.writes[store.buffer]
        own = next(write for write in writes if write.node is store)
        return any(write.node in self.active and self.memory.precedes(write, own) for write in writes)

    def reverse_loop(self, loop: S.For) -> S.Stmt:
        var = replace(loop.loop_var)
        index = loop.start + loop.stop - 1 - var if self.is_ordered(loop) else var
        steps: list[S.Stmt] = [
            replace(loop, loop_var=var, body=substitute(self.again(loop.body), {loop.loop_var: index}))
        ]
        for winner in (winner for winner, own in self.selections.searches.items() if own is loop.loop_var):
            if self.memory.is_rewritten_outside(winner, loop):
                raise cannot("a running maximum or minimum that is read between its steps", loop.span)
            if not winner.shape:
                chosen = stored(tuple(site for site in self.selections.tests if winner in stored(site)))
                clears = (filled(adjoint) for local, adjoint in self.adjoints.items() if local in chosen)
                steps.append(S.when(ops.ne(winner[()], 0), S.seq(*clears)))
        return S.seq(*steps)

    def is_ordered(self, loop: S.For) -> bool:
        """Whether gradients pass from one iteration to another, so that they must be taken last first."""
        inside = [a for a in self.memory.accesses if loop in a.context.loops and a.buffer in self.adjoints]
        return any(
            var is loop.loop_var and any(dependence.allows(held | {var: sign}) for sign in (1, -1))
            for write in inside
            if write.is_write
            for other in inside
            if other.buffer is write.buffer and not self.unordered.issuperset((write.node, other.node))
            for dependence, held, var in self.memory.levels(write, other)
        )


def _own_accesses(updates: Iterable[S.Stmt]) -> set[Node]:
    """The loads and stores of the buffers that each statement stores to."""
    return {item for stmt in updates for item in walk(stmt) if getattr(item, "buffer", None) in stored(stmt)}


def _adjoint_of(symbol: E.Var | Buffer) -> Buffer:
    is_array = isinstance(symbol, Buffer) and not symbol.is_scalar
    return Buffer(
        f"d{symbol.name}", getattr(symbol, "shape", ()), wide(symbol.dtype), "global" if is_array else SCALAR
    )
