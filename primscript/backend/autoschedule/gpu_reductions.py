"""GPU schedules for reductions: a team of threads for each row or column, or a thread for each result."""

from __future__ import annotations

from collections.abc import Sequence

from primscript.backend.autoschedule.gpu_nests import (
    NOMINAL,
    THREADS,
    UNROLL,
    WARP,
    Nest,
    bind_all,
    fused,
    keep_in_registers,
    loops_of,
    spread,
    threads_for,
    volume,
)
from primscript.backend.autoschedule.steps import succeeds
from primscript.ir.core import expr as E
from primscript.ir.schedule import LoopRV, Schedule

_ENOUGH_THREADS = 1 << 17  # to keep a large GPU's memory busy
_TURNS = 16  # elements for each thread: few enough to stay in registers from one pass to the next
_MOST_UNROLLED = 32
_FEW_RESULTS = 32
_POWERS = tuple(1 << n for n in range(11))


def runs_along_rows(nest: Nest) -> bool:
    """Whether a long reduction walks through neighbouring elements of its largest input."""
    if not nest.inputs or volume(nest.reduce) < WARP:
        return False
    largest = max(nest.inputs, key=lambda load: volume(nest.dims_in(load.indices)))
    return volume(nest.spatial) < 8 or any(dim in nest.reduce for dim in nest.innermost(largest))


def in_parts(nest: Nest) -> bool:
    """Cut a long reduction with too few results into parts, and leave its block to combine them."""
    results, length = volume(nest.spatial), volume(nest.reduce)
    if results <= _FEW_RESULTS and any(dim.extent is None for dim in nest.reduce):
        length *= NOMINAL
    team = nest.planner.most_threads if runs_along_rows(nest) else THREADS // WARP
    wanted = min(_ENOUGH_THREADS // max(results * team, 1), length // (team * 8))
    if wanted < 4:
        return False
    parts = nest.pick("parts", 1 << wanted.bit_length(), _POWERS)
    if parts == 1:
        return False
    nest.order(nest.dims)
    sch = nest.sch
    part, _ = sch.split(fused(sch, loops_of(nest.reduce), nest.block), [parts, None])
    sch.reorder(part, *loops_of(nest.spatial))
    sch.rfactor(part, 0)
    return True


def _share(sch: Schedule, loops: Sequence[LoopRV], threads: int, thread: str = "threadIdx.x") -> None:
    """Deal the iterations of some nested loops round a team. Unrolling lets each load many at once."""
    loop = fused(sch, loops, loops[0])
    is_short = (E.int_value(sch.get(loop).extent) or 1 << 30) <= threads * _MOST_UNROLLED
    *turns, team = sch.split(loop, [None, threads] if is_short else [None, 8, threads])
    sch.reorder(team, *turns)
    sch.bind(team, thread)
    sch.annotate(turns[-1], UNROLL, 4 * _MOST_UNROLLED)


def _team_for_row(nest: Nest) -> int:
    """A warp needs no barrier, so a team is larger only if rows are long or few."""
    rows, length, most = volume(nest.spatial), volume(nest.reduce), nest.planner.most_threads
    wanted = max(length // _TURNS, min(length // 4, _ENOUGH_THREADS // max(rows, 1)))
    return nest.pick("team", threads_for(wanted, most), (n for n in _POWERS if WARP <= n <= most))


def by_rows(chain: Sequence[Nest]) -> bool:
    """A team for each row. The nests before the last reduce that row, or work on its results alone."""
    *earlier, last = chain
    sch, rows, team = last.sch, volume(chain[0].spatial), _team_for_row(chain[0])
    count = next((n for n in range(len(last.spatial) + 1) if volume(last.spatial[:n]) == rows), None)
    if count is None or any(volume(nest.spatial) != rows for nest in earlier):
        return False
    if last.reduce:
        count = len(last.spatial)
    last.order(last.dims)
    inner = loops_of(last.dims[count:])
    row = fused(sch, loops_of(last.dims[:count]), inner[0] if inner else last.block)
    if team == WARP:  # blocks of one warp would leave half of the GPU's threads unused
        blocks, row = sch.split(row, [None, 4])
        bind_all(sch, {"blockIdx.x": blocks, "threadIdx.y": row})
    else:
        sch.bind(row, "blockIdx.x")
    depth = len(sch.get_loops(last.block)) - len(inner)
    if inner:
        _share(sch, inner, team)
    for nest in reversed(earlier):
        sch.compute_at(nest.block, row)
        for position in range(len({store.buffer for store in nest.stores})):
            sch.set_scope(nest.block, position, "local")
        own = sch.get_loops(nest.block)[depth:]
        if len(own) != sum(dim.extent != 1 for dim in nest.reduce):
            return False  # the row would need more than one of its results
        if own:
            _share(sch, own, team)
    return True


def by_columns(nest: Nest) -> bool:
    """Neighbouring threads take neighbouring results, and several share each one."""
    sch, results, length = nest.sch, volume(nest.spatial), volume(nest.reduce)
    if results >= _ENOUGH_THREADS or length < WARP:
        return False
    nest.order(nest.dims)
    blocks, columns = sch.split(fused(sch, loops_of(nest.spatial), nest.reduce[0].loop), [None, WARP])
    bind_all(sch, {"blockIdx.x": blocks, "threadIdx.x": columns})
    succeeds(sch, _accumulate, nest, columns)
    teams = [n for n in _POWERS[1:] if n * WARP <= nest.planner.most_threads]
    _share(sch, loops_of(nest.reduce), nest.pick("team", THREADS // WARP, teams), "threadIdx.y")
    return True


def by_results(nest: Nest) -> None:
    """A thread for each result, or for a few of one column, which share loads if their windows overlap."""
    sch, outer = nest.sch, loops_of(nest.spatial)
    nest.order(nest.dims)
    is_window = any(len(nest.dims_in(index)) > 1 for load in nest.inputs for index in load.indices)
    if is_window and len(outer) > 1 and volume(nest.spatial) >= 4 * _ENOUGH_THREADS:
        outer[-2], rows = sch.split(outer[-2], [None, nest.pick("rows", 4, (1, 2, 8))])
        sch.reorder(outer[-1], rows)
    thread = spread(sch, fused(sch, outer, nest.reduce[0].loop))
    succeeds(sch, _accumulate, nest, thread)
    sch.annotate(thread, UNROLL, 256)


def _accumulate(nest: Nest, thread: LoopRV) -> bool:
    if len(nest.stores) != 1 or nest.stmt.init is None:
        return False
    keep_in_registers(nest, thread)
    return len(nest.sch.get_child_blocks(thread)) == 2
