"""What a kernel's text leaves open, such as dtypes. When a later line settles one, it is parsed again.

count = 0                      count: T.int64 = 0
for i in range(100_000):  ->   for i in range(100_000):
    count += i * i                 count += T.int64(i) * T.int64(i)
Out64[0] = count               Out64[0] = count
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, Node, S, find, ops, substitute, walk
from primscript.ir.core.dtype import FLOAT32, INT32, INT64, DType
from primscript.ir.core.node import children, post_order

_RING = (E.Add, E.Sub, E.Mul)


@dataclass
class Widths:
    dtypes: dict[int, DType] = field(default_factory=dict)  # of locals, in the order that they are made
    least_float: DType = FLOAT32
    slices_are_views: bool = False  # even those of constant length, which are otherwise vectors
    swaps: dict[object, list[str]] = field(default_factory=dict)  # the buffers' names that a statement swaps
    # Of the current parse:
    swapped: list[Any] = field(default_factory=list)
    changed: bool = False
    count: int = 0
    counters: dict[Buffer, int] = field(default_factory=dict)  # int32 locals that start from a Python int
    written_casts: set[Node] = field(default_factory=set)  # by `T.Cast`, which means just what it says

    def restart(self) -> Widths:
        return Widths(self.dtypes, self.least_float, self.slices_are_views, self.swaps)

    def widen(self, key: int, dtype: DType) -> None:
        self.dtypes[key] = ops.promote(dtype, self.dtypes.get(key, dtype))
        self.changed = True

    def keep_python_integers(self, body: list[S.Stmt]) -> list[S.Stmt]:
        """What Python would hold in an unbounded integer must not wrap on its way into 64 bits."""
        root = S.SeqStmt(tuple(body))
        casts = [cast for cast in find(root, E.Cast) if cast.dtype.bits == 64 and cast.value.dtype == INT32]
        if not casts:
            return body
        for counter in self.counters.keys() & _sources(root, [cast.value for cast in casts]):
            self.widen(self.counters[counter], INT64)
        known, indices = Analyzer(), set()
        for loop in S.find_statements(root, S.For):
            indices.add(loop.loop_var)
            known = known.enter_range(loop.loop_var, loop.start, loop.stop)
        wrapping = [c for c in casts if c not in self.written_casts and _may_wrap(known, c.value, indices)]
        wide = {cast: ops.cast(_in_int64(cast.value), cast.dtype) for cast in wrapping}
        return list(substitute(root, wide).seq)


def _is_int32_arithmetic(item: Any) -> bool:
    return item.dtype == INT32 and not isinstance(item, E.BufferLoad | E.Cast)


def _sources(root: S.Stmt, values: list[E.PrimExpr]) -> set[object]:
    """The lets and locals from which int32 arithmetic leads to the values."""
    given: dict[object, list[E.PrimExpr]] = {}
    for stmt in S.walk_statements(root):
        if isinstance(stmt, S.Bind):
            given[stmt.var] = [stmt.value]
        elif isinstance(stmt, S.BufferStore) and stmt.buffer.is_scalar:
            given.setdefault(stmt.buffer, []).append(stmt.value)
    found: set[object] = set()
    while values:
        for item in walk(values.pop(), _is_int32_arithmetic):
            if (symbol := getattr(item, "buffer", item)) in given and symbol not in found:
                found.add(symbol)
                values += given[symbol]
    return found


def _may_wrap(known: Analyzer, value: E.PrimExpr, indices: set[E.Var]) -> bool:
    """Whether it is a product of loop indices and constants that could leave int32."""
    parts = list(walk(value, lambda item: isinstance(item, _RING)))
    if not all(isinstance(part, (*_RING, E.IntImm)) or part in indices for part in parts):
        return False
    low, high = known.interval(known.poly(value))
    return any(isinstance(part, E.Mul) for part in parts) and max(-low, high) > INT32.int_range[1]


def _in_int64(value: E.PrimExpr) -> E.PrimExpr:
    wide: dict[Node, E.PrimExpr] = {}
    for item in post_order(value):
        parts = [wide[child] for child in children(item)]
        wide[item] = type(item)(*parts) if isinstance(item, _RING) else ops.cast(item, INT64)
    return wide[value]
