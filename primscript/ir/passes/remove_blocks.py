"""Replace each block by its body, with the axes' values in place of their variables.

with T.sblock():
    vi = T.axis.spatial(10, i * 4 + j)
    T.where(i * 4 + j < 10)               ->   if i * 4 + j < 10:
    A[vi] = 0                                      A[i * 4 + j] = 0
"""

from typing import Any

from primscript.ir.core import Buffer, PrimFunc, S, ops, substitute
from primscript.ir.core.intrinsics import is_volatile

ALIGNMENT_KEY = "buffer_dim_align"


def remove_blocks(func: PrimFunc) -> PrimFunc:
    """`storage_align` moves to the allocation. Imported code, which is gathered earlier, is dropped."""
    alignments: dict[Buffer, tuple[Any, ...]] = {}
    for block in S.find_statements(func.body, S.Block):
        for index, *alignment in block.annotations.get(ALIGNMENT_KEY, ()):
            written = block.writes[index] if block.writes else S.find_statements(block, S.BufferStore)[0]
            buffer = written.buffer
            alignments[buffer] = (*alignments.get(buffer, ()), tuple(alignment))

    def lower(stmt: S.Stmt) -> S.Stmt | None:
        if isinstance(stmt, S.Allocate) and stmt.buffer in alignments:
            return S.with_annotations(stmt, {ALIGNMENT_KEY: alignments[stmt.buffer]})
        if isinstance(stmt, S.AttrStmt) and stmt.attr_key in S.IMPORT_KEYS:
            return stmt.body
        if isinstance(stmt, S.For) and not stmt.annotations.keys().isdisjoint(S.IMPORT_KEYS):
            return S.without_annotations(stmt, *S.IMPORT_KEYS)
        return _body_of(stmt) if isinstance(stmt, S.Block) else None

    return func.with_body(S.map_statements(func.body, lower))


def _body_of(block: S.Block) -> S.Stmt:
    values, lets = block.bindings, []
    for axis in block.axes:
        if is_volatile(axis.value):
            lets.append(S.Bind(axis.var, values.pop(axis.var)))
    body = S.seq(*lets, substitute(block.body, values))
    for key, value in block.annotations.items():
        if key.startswith("pragma_") and key not in S.IMPORT_KEYS:
            body = S.AttrStmt(0, key, value, body)
    return S.when(ops.const(True) if block.predicate is None else block.predicate, body)
