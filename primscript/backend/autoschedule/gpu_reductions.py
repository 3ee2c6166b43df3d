"""GPU schedules for reductions: a team of threads for each row or column, or a thread for each result."""

from __future__ import annotations

from collections.abc import Sequence

from primscript.backend.autoschedule import notes
from primscript.backend.autoschedule.gpu_nests import (
    NOMINAL,
    THREADS,
    UNROLL,
    WARP,
    Planner,
    arrange,
    bind_all,
    fused,
    keep_in_registers,
    loops_of,
    spread,
    threads_for,
)
from primscript.backend.autoschedule.nest import Nest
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
    if not nest.loads or nest.points(nest.reduce) < WARP:
        return False
    largest = max(nest.loads, key=lambda load: nest.points(nest.axes_in(load.indices)))
    return nest.points(nest.spatial) < 8 or not set(nest.reduce).isdisjoint(nest.innermost(largest))


def in_parts(planner: Planner, nest: Nest) -> bool:
    """Cut a long reduction with too few results into parts, and leave its block to combine them."""
    results, length = nest.points(nest.spatial), nest.points(nest.reduce)
    if results <= _FEW_RESULTS and None in map(nest.fixed_size, nest.reduce):
        length *= NOMINAL
    team = planner.most_threads if runs_along_rows(nest) else THREADS // WARP
    wanted = min(_ENOUGH_THREADS // max(results * team, 1), length // (team * 8))
    if wanted < 4:
        return False
    parts = planner.pick(nest, "parts", 1 << wanted.bit_length(), _POWERS)
    if parts == 1:
        return False
    arrange(nest)
    sch = nest.sch
    part, _ = sch.split(fused(sch, loops_of(nest, nest.axes("reduce")), nest.handle), [parts, None])
    sch.reorder(part, *loops_of(nest, nest.axes("spatial")))
    sch.rfactor(part, 0)
    notes.chose(nest.block, f"the reduction is cut into {parts} parts, which a second launch combines")
    return True


def _share(sch: Schedule, loops: Sequence[LoopRV], threads: int, thread: str = "threadIdx.x") -> None:
    """Deal the iterations of some nested loops round a team. Unrolling lets each load many at once."""
    loop = fused(sch, loops, loops[0])
    is_short = (E.int_value(sch.get(loop).extent) or 1 << 30) <= threads * _MOST_UNROLLED
    *turns, team = sch.split(loop, [None, threads] if is_short else [None, 8, threads])
    sch.reorder(team, *turns)
    sch.bind(team, thread)
    sch.annotate(turns[-1], UNROLL, 4 * _MOST_UNROLLED)


def _team_for_row(planner: Planner, nest: Nest) -> int:
    """A warp needs no barrier, so a team is larger only if rows are long or few."""
    rows, length, most = nest.points(nest.spatial), nest.points(nest.reduce), planner.most_threads
    wanted = max(length // _TURNS, min(length // 4, _ENOUGH_THREADS // max(rows, 1)))
    return planner.pick(nest, "team", threads_for(wanted, most), (n for n in _POWERS if WARP <= n <= most))


def by_rows(planner: Planner, chain: Sequence[Nest]) -> bool:
    """A team for each row. The nests before the last reduce that row, or work on its results alone."""
    *earlier, last = chain
    first, spatial = chain[0], last.axes("spatial")
    sch, rows, team = last.sch, first.points(first.spatial), _team_for_row(planner, first)
    count = next((n for n in range(len(spatial) + 1) if last.points(spatial[:n]) == rows), None)
    if count is None or any(nest.points(nest.spatial) != rows for nest in earlier):
        return False
    if last.axes("reduce"):
        count = len(spatial)
    loops = arrange(last)
    inner = loops[count:]
    row = fused(sch, loops[:count], inner[0] if inner else last.handle)
    if team == WARP:  # blocks of one warp would leave half of the GPU's threads unused
        blocks, row = sch.split(row, [None, 4])
        bind_all(sch, {"blockIdx.x": blocks, "threadIdx.y": row})
    else:
        sch.bind(row, "blockIdx.x")
    depth = len(sch.get_loops(last.handle)) - len(inner)
    if inner:
        _share(sch, inner, team)
    for nest in reversed(earlier):
        sch.compute_at(nest.handle, row)
        for position in range(len({store.buffer for store in nest.stores})):
            sch.set_scope(nest.handle, position, "local")
        own = sch.get_loops(nest.handle)[depth:]
        if len(own) != len(nest.reduce):
            return False  # the row would need more than one of its results
        if own:
            _share(sch, own, team)
    together = f"; {len(chain)} nests run in one launch" if earlier else ""
    notes.chose(
        first.block, f"{team} threads share each reduction over {first.label(*first.reduce)}{together}"
    )
    return True


def by_columns(planner: Planner, nest: Nest) -> bool:
    """Neighbouring threads take neighbouring results, and several share each one."""
    sch, results, length = nest.sch, nest.points(nest.spatial), nest.points(nest.reduce)
    if results >= _ENOUGH_THREADS or length < WARP:
        return False
    arrange(nest)
    spatial, reduced = loops_of(nest, nest.axes("spatial")), loops_of(nest, nest.axes("reduce"))
    blocks, columns = sch.split(fused(sch, spatial, reduced[0]), [None, WARP])
    bind_all(sch, {"blockIdx.x": blocks, "threadIdx.x": columns})
    succeeds(sch, _accumulate, nest, columns)
    teams = [n for n in _POWERS[1:] if n * WARP <= planner.most_threads]
    team = planner.pick(nest, "team", THREADS // WARP, teams)
    _share(sch, reduced, team, "threadIdx.y")
    notes.chose(nest.block, f"{team} threads share each reduction over {nest.label(*nest.reduce)}")
    return True


def by_results(planner: Planner, nest: Nest) -> None:
    """A thread for each result, or for a few of one column, which share loads if their windows overlap."""
    sch, outer = nest.sch, loops_of(nest, nest.axes("spatial"))
    arrange(nest)
    is_window = any(len(nest.axes_in(index)) > 1 for load in nest.loads for index in load.indices or ())
    if is_window and len(outer) > 1 and nest.points(nest.spatial) >= 4 * _ENOUGH_THREADS:
        outer[-2], rows = sch.split(outer[-2], [None, planner.pick(nest, "rows", 4, (1, 2, 8))])
        sch.reorder(outer[-1], rows)
    thread = spread(sch, fused(sch, outer, nest.own_loops[nest.axes("reduce")[0]]))
    succeeds(sch, _accumulate, nest, thread)
    sch.annotate(thread, UNROLL, 256)
    notes.chose(nest.block, "a thread computes each result")


def _accumulate(nest: Nest, thread: LoopRV) -> bool:
    if len(nest.stores) != 1 or nest.block.init is None:
        return False
    keep_in_registers(nest, thread)
    return len(nest.sch.get_child_blocks(thread)) == 2
