"""Mark the loads that should also prefetch, where the processor's own prefetcher would not.

for j in range(64): ...A[i * 512 + j]...   ->   with T.attr(A, "prefetch_ahead", 512): for j in range(64): ...

A softmax or a norm goes over each row several times. Only the first pass waits for memory, and during
the others memory is idle. So the second pass asks for the next row.

Packing an operand takes a short piece of each of many rows. The processor follows no pattern from one
page to the next, so such a loop asks for a piece some rows further down.
"""

import math
from collections import Counter
from collections.abc import Iterator

from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import Buffer, E, PrimFunc, S, find, replace
from primscript.ir.core.dtype import INT64

_FAR_BYTES = 1024  # between rows
_SHORT_PIECE = 16  # vectors
_ROWS_AHEAD = 6  # rows a power of two apart share a cache set, which has few more ways
PREFETCH = "prefetch_ahead"  # of the attribute, whose value counts elements


def prefetch_loads(func: PrimFunc) -> PrimFunc:
    parameters = set(parameter_views(func))

    def rule(rows: S.Stmt) -> S.Stmt | None:
        if not isinstance(rows, S.For) or rows.kind == S.ForKind.UNROLLED:
            return None
        if short := _short_pieces(rows, parameters):
            return replace(rows, body=_marked(rows.body, short))
        return replace(rows, body=S.seq(*_second_passes(rows, parameters)))

    return func.with_body(S.map_statements(func.body, rule))


def _marked(body: S.Stmt, ahead: dict[Buffer, Poly]) -> S.Stmt:
    for buffer, distance in ahead.items():
        body = S.AttrStmt(buffer, PREFETCH, S.attr_value(distance.to_expr(INT64)), body)
    return body


def parameter_views(func: PrimFunc) -> list[Buffer]:
    """The flat buffers through which a lowered kernel reaches its parameters."""
    views = [view for view in S.statements(func.body) if isinstance(view, S.DeclBuffer)]
    return [view.buffer for view in views if getattr(view.data, "buffer", None) in func.buffers]


def _second_passes(rows: S.For, parameters: set[Buffer]) -> Iterator[S.Stmt]:
    passes: Counter[Buffer] = Counter()
    for part in S.statements(rows.body):
        is_pass = isinstance(part, S.For) and len(S.find_statements(part, S.For)) == 1
        steps = _steps(part, rows.loop_var, parameters) if is_pass else {}
        passes.update(list(steps))
        yield _marked(part, {buffer: step for buffer, step in steps.items() if passes[buffer] == 2})


def _short_pieces(rows: S.For, parameters: set[Buffer]) -> dict[Buffer, Poly]:
    counts = (Analyzer().poly(loop.extent) for loop in S.find_statements(rows.body, S.For))
    if any(size is None or size > _SHORT_PIECE for size in map(Analyzer().greatest, counts)):
        return {}
    if any(call.op == "call_llvm_pure_intrin" for call in find(rows.body, E.Call)):
        return {}  # each step of a loop of dot products takes many vectors
    steps = _steps(rows.body, rows.loop_var, parameters)
    far = [b for b, step in steps.items() if (step.constant or math.inf) * b.dtype.itemsize >= _FAR_BYTES]
    return {buffer: steps[buffer] * _ROWS_AHEAD for buffer in far}


def _steps(body: S.Stmt, row: E.Var, parameters: set[Buffer]) -> dict[Buffer, Poly]:
    """The parameters that are loaded as whole vectors, with how far that moves from one row to the next."""
    found = {}
    for load in find(body, E.BufferLoad):
        index = load.indices[0] if load.buffer in parameters and load.predicate is None else None
        if isinstance(index, E.Ramp) and E.int_value(index.stride) == 1:
            step = Analyzer().poly(index.base).stride(row)
            if step is not None and step != 0 and not step.height and not step.volatile:
                found[load.buffer] = step
    return found
