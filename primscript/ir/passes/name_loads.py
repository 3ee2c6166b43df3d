"""Give names to the loaded values that indices depend on, so that they can be reasoned about.

for j in range(Ends[i]):                  stop = Ends[i]
    B[i, j] = A[Rows[i], j]         ->    index = Rows[i]
                                          for j in range(stop): B[i, j] = A[index, j]

One test of `stop` and `index` ahead of the loop then does for every iteration.
"""

from primscript.ir.analysis.bounds import is_inside
from primscript.ir.analysis.symbols import definitions, symbols
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, PrimFunc, S, find, replace, substitute, walk
from primscript.ir.core.intrinsics import has_effects, is_volatile
from primscript.ir.passes.walker import Walker


def name_loads(func: PrimFunc) -> PrimFunc:
    return _Namer(func).run(func) if _index_loads(func.body) else func


def _index_loads(body: S.Stmt) -> list[E.BufferLoad]:
    """The integers that are loaded for an index, a loop's bound or a let."""
    parts: list[object] = []
    for item in walk(body):
        if isinstance(item, S.For | S.Bind):
            parts += [item.value] if isinstance(item, S.Bind) else [item.start, item.stop]
        elif item.plan.references:
            parts += getattr(item, "indices", ())
    return [load for load in find(tuple(parts), E.BufferLoad) if load.dtype.is_int and load.dtype.lanes == 1]


class _Namer(Walker):
    def __init__(self, func: PrimFunc) -> None:
        self.noalias, self.params = func.noalias, set(func.buffers)
        views = S.find_statements(func.body, S.DeclBuffer)
        self.viewed = {view.buffer for view in views} | {a.buffer for a in find(tuple(views), E.Address)}

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if not isinstance(stmt, S.For):
            return super().statement(stmt, known)
        lets: list[S.Stmt] = []
        for name in ("start", "stop"):
            if is_volatile(bound := getattr(stmt, name)):
                lets.append(S.Bind(var := E.Var(name, bound.dtype), bound, span=stmt.span))
                stmt = replace(stmt, **{name: var})
        invariant = {load: E.Var("index", load.dtype) for load in self.invariant_loads(stmt, known)}
        lets += [S.Bind(var, load, span=stmt.span) for load, var in invariant.items()]
        lets = [self.statement(let, known) for let in lets]
        return S.seq(*lets, super().statement(substitute(stmt, invariant), known))

    def invariant_loads(self, loop: S.For, known: Analyzer) -> list[E.BufferLoad]:
        """Those that give one value throughout the loop, and are safe to make ahead of it."""
        loads = _index_loads(loop.body)
        if not loads or has_effects(loop.body):
            return []
        inner = definitions(loop)
        written = {store.buffer for store in S.find_statements(loop, S.BufferStore)}
        return [
            load
            for load in loads
            if load.predicate is None
            and not any(map(is_volatile, load.indices))
            and inner.isdisjoint(symbols(load))
            and not any(self.may_overlap(load.buffer, other) for other in written)
            and is_inside(known, load)
        ]

    def may_overlap(self, a: Buffer, b: Buffer) -> bool:
        """Arguments of different dtypes are taken to be different arrays."""
        arguments = a in self.params and b in self.params and a.dtype == b.dtype and not self.noalias
        return a is b or arguments or a in self.viewed or b in self.viewed
