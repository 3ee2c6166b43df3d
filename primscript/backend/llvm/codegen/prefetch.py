"""Which loads should also fetch ahead, where the processor would not think to.

A softmax or a norm goes over each row several times. Only the first pass waits for memory, and during
the others memory is idle. So the second pass asks for the next row.

Packing an operand takes a short piece of each of many rows. The processor follows no pattern from one
page to the next, so such a loop asks for a piece some rows further down.
"""

from __future__ import annotations

import math

from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import expr as E
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.dtype import INT64
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import find

_FAR_BYTES = 1024  # between rows
_SHORT_PIECE = 16  # vectors
_ROWS_AHEAD = 6  # rows a power of two apart share a cache set, which has few more ways
Prefetches = dict[E.BufferLoad, E.PrimExpr]


def prefetched_loads(func: PrimFunc) -> Prefetches:
    """Each such load of a lowered kernel, with how many elements ahead to fetch."""
    parameters = set(parameter_views(func))
    found: Prefetches = {}
    for rows in S.find_statements(func.body, S.For):
        if rows.kind != S.ForKind.UNROLLED:
            found |= _second_passes(rows, parameters) | _short_pieces(rows, parameters)
    return found


def parameter_views(func: PrimFunc) -> list[Buffer]:
    """The flat buffers through which a lowered kernel reaches its parameters."""
    views = [view for view in S.statements(func.body) if isinstance(view, S.DeclBuffer)]
    return [view.buffer for view in views if getattr(view.data, "buffer", None) in func.buffers]


def _second_passes(rows: S.For, parameters: set[Buffer]) -> Prefetches:
    found: Prefetches = {}
    passes: dict[Buffer, int] = {}
    for part in S.statements(rows.body):
        is_pass = isinstance(part, S.For) and len(S.find_statements(part, S.For)) == 1
        steps = _steps(part, rows.loop_var, parameters) if is_pass else {}
        for buffer in {load.buffer for load in steps}:
            passes[buffer] = passes.get(buffer, 0) + 1
        found |= {load: step.to_expr(INT64) for load, step in steps.items() if passes[load.buffer] == 2}
    return found


def _short_pieces(rows: S.For, parameters: set[Buffer]) -> Prefetches:
    sizes = (
        Analyzer().greatest(Analyzer().poly(loop.extent)) for loop in S.find_statements(rows.body, S.For)
    )
    if any(size is None or size > _SHORT_PIECE for size in sizes):
        return {}
    return {
        load: (step * _ROWS_AHEAD).to_expr(INT64)
        for load, step in _steps(rows.body, rows.loop_var, parameters).items()
        if (step.constant or math.inf) * load.buffer.dtype.itemsize >= _FAR_BYTES
    }


def _steps(body: S.Stmt, row: E.Var, parameters: set[Buffer]) -> dict[E.BufferLoad, Poly]:
    """The whole-vector loads of parameters, with how far each moves from one row to the next."""
    found = {}
    for load in find(body, E.BufferLoad):
        index = load.indices[0] if load.buffer in parameters and load.predicate is None else None
        if isinstance(index, E.Ramp) and E.int_value(index.stride) == 1:
            step = Analyzer().poly(index.base).stride(row)
            if step is not None and step != 0 and not step.height and not step.volatile:
                found[load] = step
    return found
