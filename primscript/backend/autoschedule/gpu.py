"""The default schedule for a GPU. It leaves alone what is already bound to threads.

Cheap elementwise blocks are inlined, and contractions are tiled. Each nest that is left takes the
first rule that fits it, and whatever no rule can spread runs in one thread.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from primscript.backend.autoschedule import gpu_reductions as reductions
from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.gpu_nests import (
    LANES,
    THREADS,
    WARP,
    Nest,
    Planner,
    fused,
    loops_of,
    spread,
    volume,
)
from primscript.backend.autoschedule.gpu_tiles import (
    find_contraction,
    split_depth,
    tile_contraction,
    tile_transpose,
)
from primscript.backend.autoschedule.steps import attempt, kernel_of, succeeds
from primscript.backend.targets import Record
from primscript.ir.analysis.symbols import contains
from primscript.ir.core import expr as E
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import find
from primscript.ir.passes.gpu.threads import is_thread_loop
from primscript.ir.schedule import BlockRV, LoopRV, Schedule

_MOST_INLINED = 400  # nodes of an expression, times the places that it is copied to
_LONGEST_CHAIN = 8
_WORTH_VECTORS = 1 << 17


def schedule_gpu(func: PrimFunc, record: Record, choices: Choices) -> PrimFunc:
    assert record.limits is not None
    sch, most = Schedule(func), min(record.limits.threads, record.limits.sure_threads)
    with attempt(sch):
        sch.infer_blocks(serial=True)
    _schedule_scope(Planner(sch, choices, max(most, THREADS)), sch.get_sblock("root"))
    return kernel_of(sch)


def _schedule_scope(planner: Planner, scope: BlockRV) -> None:
    sch = planner.sch
    for block in sch.get_child_blocks(scope):
        succeeds(sch, _inline, planner, block)
    for block, _ in _unbound(sch, scope):
        nest = planner.nest(block)
        found = find_contraction(nest) if nest else None
        if found and not succeeds(sch, split_depth, found):
            succeeds(sch, tile_contraction, found)
    for block, later in _unbound(sch, scope):
        nest = planner.nest(block)
        if nest and nest.reduce and succeeds(sch, reductions.in_parts, nest):
            nest = planner.nest(block)
        if not (nest and _schedule_nest(nest, later)) and not _spread_any(sch, block):
            _schedule_scope(planner, block)


def _unbound(sch: Schedule, scope: BlockRV) -> Iterator[tuple[BlockRV, list[BlockRV]]]:
    """Each block that no thread runs, with those after it. The caller may add, move or remove blocks."""
    seen: set[object] = set()
    while pending := [block for block in sch.get_child_blocks(scope) if sch.get(block).token not in seen]:
        block, *later = pending
        seen.add(sch.get(block).token)
        if not any(sch.get(loop).thread for loop in sch.get_loops(block)):
            yield block, later


def _inline(planner: Planner, block: BlockRV) -> bool:
    nest = planner.nest(block)
    if nest is None or nest.reduce or len(nest.stores) != 1:
        return False
    places = 0
    for consumer in planner.sch.get_consumers(block):
        reader = planner.nest(consumer)
        # A contraction works out its operands as it fetches their tiles, and not in its inner loop.
        if reader is None or (find_contraction(reader) and not nest.only_permutes):
            return False
        loads = [load for load in reader.inputs if load.buffer is nest.stores[0].buffer]
        if volume(reader.dims) * len(loads) > 2 * volume(nest.spatial) and not nest.is_cheap:
            return False
        places += len(loads)
    if not 0 < len(find(nest.stmt.body, E.PrimExpr)) * places <= _MOST_INLINED:
        return False
    planner.sch.compute_inline(block)
    return True


def _schedule_nest(nest: Nest, later: Sequence[BlockRV]) -> bool:
    sch = nest.sch
    if not nest.reduce:
        return succeeds(sch, tile_transpose, nest) or succeeds(sch, _elementwise, nest)
    if reductions.runs_along_rows(nest):
        chain = _row_chain(nest, later)
        if any(succeeds(sch, reductions.by_rows, chain[:length]) for length in range(len(chain), 0, -1)):
            return True
    return succeeds(sch, reductions.by_columns, nest) or succeeds(sch, reductions.by_results, nest)


def _row_chain(first: Nest, later: Sequence[BlockRV]) -> list[Nest]:
    """The nests that follow a row reduction and could share its threads, as those of a softmax do."""
    chain = [first]
    for block in later[:_LONGEST_CHAIN]:
        nest = first.planner.nest(block)
        if nest is None or (nest.reduce and not reductions.runs_along_rows(nest)):
            break
        if volume(nest.dims) > 4 * volume(first.dims):
            break
        chain.append(nest)
        if volume(nest.spatial) != volume(first.spatial):
            break
    return chain


def _elementwise(nest: Nest) -> None:
    """In a large array each thread takes several elements, so that more loads are under way at once."""
    sch, store = nest.sch, nest.stores[0]
    stored = nest.innermost(store)
    dims = sorted(nest.spatial, key=lambda dim: dim in stored)
    nest.order(dims)
    each = nest.pick("elements", LANES if volume(dims) >= _WORTH_VECTORS else 1, (1, LANES))
    loop = fused(sch, loops_of(dims), nest.block)
    alike = all(structural_equal(load.indices, store.indices) for load in nest.inputs)
    if each == 1:
        spread(sch, loop)
    elif alike or (dims and (dims[-1].extent or 1) % each == 0):
        outer, lanes = sch.split(loop, [None, each])
        spread(sch, outer)
        sch.vectorize(lanes)
    else:
        blocks, turns, threads = sch.split(loop, [None, each, THREADS])
        sch.reorder(threads, turns)
        sch.bind(blocks, "blockIdx.x")
        sch.bind(threads, "threadIdx.x")
        sch.unroll(turns)


def _spread_any(sch: Schedule, block: BlockRV) -> bool:
    """Bind the outermost loops around a block that can run at once. The host runs those outside them."""
    loops = [loop for loop in sch.get_loops(block) if not contains(sch.get(loop), is_thread_loop)]
    while loops:
        pairs = itertools.takewhile(
            lambda pair: sch.get(pair[0]).body is sch.get(pair[1]), itertools.pairwise(loops)
        )
        band = [loops[0], *(inner for _, inner in pairs)]
        free = [loop for loop in band if _could_spread(sch.copy(), loop)]
        outermost = sch.get(band[0]) is sch.get(sch.get_loops(block)[0])
        if free and (outermost or _is_large(sch, free)) and succeeds(sch, _spread_band, sch, band, free):
            return True
        if any(_is_large(sch, [loop]) and succeeds(sch, spread, sch, loop) for loop in free):
            return True
        loops = loops[len(band) :]
    return False


def _could_spread(trial: Schedule, loop: LoopRV) -> bool:
    return succeeds(trial, trial.bind, loop, "blockIdx.x")


def _is_large(sch: Schedule, loops: Sequence[LoopRV]) -> bool:
    """Whether they are worth a launch for each iteration of the loops outside."""
    return math.prod(E.int_value(sch.get(loop).extent) or 2 * WARP for loop in loops) >= 2 * WARP


def _spread_band(sch: Schedule, band: Sequence[LoopRV], free: Sequence[LoopRV]) -> None:
    if list(band[: len(free)]) != list(free):
        sch.reorder(*free, *(loop for loop in band if loop not in free))
    spread(sch, fused(sch, free, free[0]))
