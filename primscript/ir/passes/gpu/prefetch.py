"""Load the next tile into registers while the present one is used, in a loop that asks for it.

                                                    ahead[0] = A[0, tx]
for k in T.serial(8, annotations={"prefetch": 1}):  for k in range(8):
    barrier                                             barrier
    S[tx] = A[k, tx]                           ->       S[tx] = ahead[0]
    barrier                                             barrier
    acc += S[31 - tx]                                   if k + 1 < 8: ahead[0] = A[k + 1, tx]
                                                        acc += S[31 - tx]
"""

from typing import Any, NamedTuple

from primscript.ir.analysis.symbols import (
    contains,
    definitions,
    header,
    is_shared,
    jumps_out,
    loaded,
    stored,
    symbols,
)
from primscript.ir.core import Buffer, E, PrimFunc, S, find, replace, substitute
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.passes.gpu.threads import is_barrier

PREFETCH = "prefetch"


class _Copy(NamedTuple):
    """A nest that fills shared memory, as two: one that loads into `registers`, and one that stores."""

    registers: Buffer
    load: S.Stmt
    store: S.Stmt


def prefetch_tiles(kernel: PrimFunc) -> PrimFunc:
    # With no `noalias`, a store to one parameter may change another.
    read_only = set(kernel.buffers) - stored(kernel) if kernel.noalias else set()

    def rule(loop: Any) -> S.Stmt | None:
        is_asked = isinstance(loop, S.For) and loop.annotations.get(PREFETCH)
        return _prefetched(loop, read_only) if is_asked else None

    return kernel.with_body(S.map_statements(kernel.body, rule))


def _prefetched(loop: S.For, read_only: set[Buffer]) -> S.Stmt | None:
    parts = S.statements(loop.body)
    last = max((at for at, part in enumerate(parts) if is_barrier(part)), default=0)
    copies = {part: copy for part in parts[:last] if (copy := _as_copy(part, loop, read_only))}
    if not copies or jumps_out(loop.body) or find(header(loop), E.BufferLoad):
        return None

    def loads(index: E.PrimExpr) -> S.Stmt:
        all_loads = S.seq(*(copy.load for copy in copies.values()))
        return S.when(index < loop.stop, substitute(all_loads, {loop.loop_var: index}))

    stores = (copies[part].store if part in copies else part for part in parts[: last + 1])
    body = S.seq(*stores, loads(loop.loop_var + 1), *parts[last + 1 :])
    registers = (S.Allocate(copy.registers) for copy in copies.values())
    return S.seq(*registers, loads(loop.start), replace(loop, body=body, annotations={}))


def _as_copy(nest: S.Stmt, loop: S.For, read_only: set[Buffer]) -> _Copy | None:
    inside, loops = list(S.walk_statements(nest)), S.find_statements(nest, S.For)
    store = inside[-1]
    if not isinstance(store, S.BufferStore) or not is_shared(store.buffer) or store.value.dtype.lanes > 1:
        return None
    if contains(nest, lambda part: part is not store and not _holds_one(part)) or has_effects(nest):
        return None
    made_in_turn = definitions(loop.body) - definitions(nest) - {store.buffer}
    if not loaded(nest) <= read_only or not made_in_turn.isdisjoint(symbols(nest)):
        return None
    shape, slot = tuple(h.extent for h in loops), tuple(h.loop_var - h.start for h in loops)
    registers = Buffer(f"{store.buffer.name}_ahead", shape, store.value.dtype, "local")
    load, kept = S.BufferStore(registers, store.value, slot), replace(store, value=registers[slot])
    return _Copy(registers, substitute(nest, {store: load}), substitute(nest, {store: kept}))


def _holds_one(stmt: S.Stmt) -> bool:
    """Whether it is a guard, or a loop that leaves no index into the registers to run time."""
    if isinstance(stmt, S.For):
        return stmt.kind != S.ForKind.SERIAL and E.int_value(stmt.extent) is not None
    return isinstance(stmt, S.IfThenElse) and len(S.bodies(stmt)) == 1
