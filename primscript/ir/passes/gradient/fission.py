"""Give each product and each scatter of a gradient a perfect nest, which is what schedules are best at.

for i, j in T.grid(M, N):              for i, j in T.grid(M, N):
    g = dC[i, j] * slope(...)              saved[i, j] = dC[i, j] * slope(...)
    for k in range(K):           ->    for i, j, k in T.grid(M, N, K): dA[i, k] += saved[i, j] * B[k, j]
        dA[i, k] += g * B[k, j]        for i, j, k in T.grid(M, N, K): dB[k, j] += saved[i, j] * A[i, k]
        dB[k, j] += g * A[i, k]
"""

from typing import Any

from primscript.ir.analysis.symbols import definitions, fresh_copy, header, loaded, stored, symbols
from primscript.ir.core import Buffer, E, S, find, ops, replace, substitute
from primscript.ir.core.equality import structural_equal
from primscript.ir.passes.gather import flattened
from primscript.ir.passes.gradient.chain_rule import summand
from primscript.ir.passes.gradient.tidy import tidied, without_dead_code


def with_sums_apart(stmt: S.Stmt) -> S.Stmt:
    whole = tidied(stmt, stored(stmt) - definitions(stmt)) if S.bodies(stmt) else stmt
    if not isinstance(whole, S.For):
        return whole
    splitter = _Splitter(whole)
    rest = splitter.loop(whole, [])
    return S.seq(*map(S.Allocate, splitter.saved.values()), rest, *splitter.nests)


class _Splitter:
    def __init__(self, whole: S.For) -> None:
        self.own, self.written = definitions(whole), stored(whole)
        self.stores, self.loads = S.find_statements(whole, S.BufferStore), find(whole, E.BufferLoad)
        # These are only added to, so their terms may come in any order.
        self.totals = self.written - self.own - loaded(tuple(map(_terms, S.walk_statements(whole))))
        self.totals -= {store.buffer for store in self.stores if summand(store) is None}
        self.saved: dict[Any, Buffer] = {}
        self.nests: list[S.Stmt] = []

    def loop(self, loop: S.For, outer: list[S.For]) -> S.Stmt:
        is_fixed = (self.own | self.written).isdisjoint(symbols(loop.stop))
        if not (is_fixed and isinstance(loop.start, E.IntImm) and loop.start.value >= 0):
            return loop
        around, parts = [*outer, loop], []
        for part in S.statements(loop.body):
            for store in S.find_statements(part, S.BufferStore):
                if store.buffer in self.totals and (steps := self.taken_out(part, store, around)) is not None:
                    parts += steps
                    part = substitute(part, {store: S.seq()})
            parts.append(self.loop(part, around) if isinstance(part, S.For) else part)
        return replace(loop, body=S.seq(*parts))

    def taken_out(self, part: S.Stmt, store: S.BufferStore, around: list[S.For]) -> list[S.Stmt] | None:
        """Add a nest for the store, and give the statements that save the lets which it reads."""
        others = (other for other in self.stores if other.buffer in self.totals and other is not store)
        nest = flattened(without_dead_code(substitute(part, dict.fromkeys(others, S.seq())), {store.buffer}))
        if nest is None or not self.pays(nest.store, {loop.loop_var for loop in (*around, *nest.loops)}):
            return None
        piece, at = nest.statement(), tuple(loop.loop_var for loop in around)
        outer = self.own - definitions(piece) - set(at)
        lets: list[Any] = [symbol for symbol in symbols(piece) if symbol in outer]
        is_small = any(set(at) <= symbols(load).keys() for load in self.loads)  # no larger than some array
        if not self.written.isdisjoint(loaded(piece) - {store.buffer}) or (lets and not is_small):
            return None
        steps: list[S.Stmt] = []
        for let in (let for let in lets if let not in self.saved):
            self.saved[let] = Buffer(let.name, tuple(ops.maximum(loop.stop, 0) for loop in around), let.dtype)
            steps.append(S.BufferStore(self.saved[let], let, at, span=store.span))
        piece = substitute(piece, {let: self.saved[let][at] for let in lets})
        self.nests.append(fresh_copy(S.nest(around, piece)))
        return steps

    def pays(self, store: S.BufferStore, loops: set[E.Var]) -> bool:
        """For a product, each of whose operands is reused, and for a store whose iterations overlap."""
        is_reused = not any(loops <= symbols(load).keys() for load in find(store, E.BufferLoad))
        is_window = any(len(loops & symbols(index).keys()) > 1 for index in store.indices)
        shifted = (other for other in self.stores if other.buffer is store.buffer and other.indices)
        is_product = len(loops) > 2 and is_reused
        return is_product or is_window or any(_is_shift(store.indices, other.indices) for other in shifted)


def _terms(stmt: Any) -> Any:
    """What a statement reads, apart from the sum that it adds to."""
    term = summand(stmt) if isinstance(stmt, S.BufferStore) else None
    return header(stmt) if term is None else (term, stmt.indices)


def _is_shift(a: tuple[E.PrimExpr, ...], b: tuple[E.PrimExpr, ...]) -> bool:
    return symbols(a).keys() == symbols(b).keys() and not structural_equal(a, b)
