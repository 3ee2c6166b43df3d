"""The default schedule for a GPU. It leaves alone what is already bound to threads.

Cheap elementwise blocks are inlined, and contractions are tiled. Each nest that is left takes the
first rule that fits it, and whatever no rule can spread runs in one thread.
"""

import math
from collections.abc import Iterator, Sequence

from primscript.backend.autoschedule import gpu_nests, notes
from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.gpu_nests import THREADS, WARP, Planner, arrange, fused, loops_of, spread
from primscript.backend.autoschedule.gpu_tiles import choose_axes, schedule_contraction, tile_transpose
from primscript.backend.autoschedule.nest import Nest
from primscript.backend.autoschedule.steps import attempt, kernel_of, succeeds
from primscript.backend.targets import Record
from primscript.ir.analysis.symbols import contains
from primscript.ir.core import E, PrimFunc, find
from primscript.ir.core.equality import structural_equal
from primscript.ir.passes.gpu.threads import is_thread_loop
from primscript.ir.passes.remove_continue import remove_continue
from primscript.ir.schedule import BlockRV, LoopRV, Schedule

_MOST_INLINED = 400  # nodes of an expression, times the places that it is copied to
_LONGEST_CHAIN = 8
_WORTH_VECTORS = 1 << 17
_ENOUGH_THREADS = 1 << 17  # to keep a large GPU's memory busy
_TURNS = 16  # elements for each thread: few enough to stay in registers from one pass to the next
_MOST_UNROLLED = 32
_FEW_RESULTS = 32
_POWERS = tuple(1 << n for n in range(11))


def schedule_gpu(func: PrimFunc, record: Record, choices: Choices) -> PrimFunc:
    assert record.limits is not None
    sch = Schedule(func.with_body(remove_continue(func.body)))
    most = min(record.limits.threads, record.limits.sure_threads)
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
        if nest and choose_axes(nest):
            succeeds(sch, schedule_contraction, planner, nest, about=nest.block, aim="tiles in shared memory")
    for block, later in _unbound(sch, scope):
        nest = planner.nest(block)
        if nest and not sch.get_loops(block):  # one statement, which is not worth a launch of its own
            continue
        if nest and nest.reduce and nest.may_regroup and succeeds(sch, _in_parts, planner, nest):
            nest = planner.nest(block)
        if not (nest and _schedule_nest(planner, nest, later)) and not _spread_any(sch, block):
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
    if nest is None or nest.axes("reduce") or len(nest.stores) != 1:
        return False
    places = 0
    for consumer in planner.sch.get_consumers(block):
        reader = planner.nest(consumer)
        # A contraction works out its operands as it fetches their tiles, and not in its inner loop.
        if reader is None or (choose_axes(reader) and not _only_permutes(nest)):
            return False
        loads = [load for load in reader.loads if load.buffer is nest.stores[0].buffer]
        if reader.points() * len(loads) > 2 * nest.points(nest.spatial) and not gpu_nests.is_cheap(nest):
            return False
        places += len(loads)
    if not 0 < len(find(nest.block.body, E.PrimExpr)) * places <= _MOST_INLINED:
        return False
    planner.sch.compute_inline(block)
    return True


def _only_permutes(nest: Nest) -> bool:
    value = getattr(nest.stores[0].node, "value", None)
    return isinstance(value, E.BufferLoad) and all(isinstance(at, E.Var | E.IntImm) for at in value.indices)


def _schedule_nest(planner: Planner, nest: Nest, later: Sequence[BlockRV]) -> bool:
    sch = nest.sch
    if not nest.axes("reduce"):
        return succeeds(sch, tile_transpose, nest) or succeeds(sch, _elementwise, planner, nest)
    if not nest.may_regroup:
        notes.refused(nest.block, "threads do not share the reduction: its result depends on its order")
        return succeeds(sch, _by_results, planner, nest)
    chain = _row_chain(planner, nest, later) if _runs_along_rows(nest) else []
    if any(succeeds(sch, _by_rows, planner, chain[:length]) for length in range(len(chain), 0, -1)):
        return True
    return any(succeeds(sch, rule, planner, nest) for rule in (_by_columns, _by_results))


def _row_chain(planner: Planner, first: Nest, later: Sequence[BlockRV]) -> list[Nest]:
    """The nests that follow a row reduction and could share its threads, as those of a softmax do."""
    chain = [first]
    for block in later[:_LONGEST_CHAIN]:
        nest = planner.nest(block)
        if nest is None or nest.points() > 4 * first.points():
            break
        if nest.axes("reduce") and not (nest.may_regroup and _runs_along_rows(nest)):
            break
        chain.append(nest)
        if nest.points(nest.spatial) != first.points(first.spatial):
            break
    return chain


def _elementwise(planner: Planner, nest: Nest) -> None:
    """In a large array each thread takes several elements, so that more loads are under way at once."""
    sch, store = nest.sch, nest.stores[0]
    axes = sorted(nest.axes("spatial"), key=set(nest.innermost(store)).__contains__)
    usual = gpu_nests.LANES if nest.points(axes) >= _WORTH_VECTORS else 1
    each = planner.pick(nest, "elements", usual, (1, gpu_nests.LANES))
    loop = fused(sch, arrange(nest, axes), nest.handle)
    notes.chose(nest.block, f"a thread computes {f'{each} elements' if each > 1 else 'each element'}")
    alike = all(structural_equal(load.indices, store.indices) for load in nest.loads)
    if each == 1:
        spread(sch, loop)
    elif alike or (axes and (nest.fixed_size(axes[-1]) or 1) % each == 0):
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
        band = loops[:1]
        while len(band) < len(loops) and sch.get(band[-1]).body is sch.get(loops[len(band)]):
            band.append(loops[len(band)])
        free = [loop for loop in band if _could_spread(sch.copy(), loop)]
        outermost = sch.get(band[0]) is sch.get(sch.get_loops(block)[0])
        if free and (outermost or _is_large(sch, free)) and succeeds(sch, _spread_band, sch, band, free):
            return True
        if any(_is_large(sch, [loop]) and succeeds(sch, spread, sch, loop) for loop in free):
            return True
        loops = loops[len(band) :]
    return False


def _could_spread(trial: Schedule, loop: LoopRV) -> bool:
    return succeeds(trial, trial.bind, loop, "blockIdx.x", about=trial.get(loop), aim="threads")


def _is_large(sch: Schedule, loops: Sequence[LoopRV]) -> bool:
    """Whether they are worth a launch for each iteration of the loops outside."""
    return math.prod(E.int_value(sch.get(loop).extent) or 2 * WARP for loop in loops) >= 2 * WARP


def _spread_band(sch: Schedule, band: Sequence[LoopRV], free: Sequence[LoopRV]) -> None:
    if list(band[: len(free)]) != list(free):
        sch.reorder(*free, *(loop for loop in band if loop not in free))
    names = " and ".join(f"`{notes.in_user_names(sch.get(loop).loop_var.name)}`" for loop in free)
    notes.chose(sch.get(free[0]), f"a thread runs each iteration of {names}")
    spread(sch, fused(sch, free, free[0]))


# Reductions: a team of threads for each row or column, or a thread for each result


def _runs_along_rows(nest: Nest) -> bool:
    """Whether a long reduction walks through neighbouring elements of its largest input."""
    if not nest.loads or nest.points(nest.reduce) < WARP:
        return False
    largest = max(nest.loads, key=lambda load: nest.points(nest.axes_in(load.indices)))
    return nest.points(nest.spatial) < 8 or not set(nest.reduce).isdisjoint(nest.innermost(largest))


def _in_parts(planner: Planner, nest: Nest) -> bool:
    """Cut a long reduction with too few results into parts, and leave its block to combine them."""
    results, length = nest.points(nest.spatial), nest.points(nest.reduce)
    if results <= _FEW_RESULTS and None in map(nest.fixed_size, nest.reduce):
        length *= gpu_nests.NOMINAL
    team = planner.most_threads if _runs_along_rows(nest) else THREADS // WARP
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
    sch.annotate(turns[-1], gpu_nests.UNROLL, 4 * _MOST_UNROLLED)


def _team_for_row(planner: Planner, nest: Nest) -> int:
    """A warp needs no barrier, so a team is larger only if rows are long or few."""
    rows, length, most = nest.points(nest.spatial), nest.points(nest.reduce), planner.most_threads
    wanted = max(length // _TURNS, min(length // 4, _ENOUGH_THREADS // max(rows, 1)))
    teams = (n for n in _POWERS if WARP <= n <= most)
    return planner.pick(nest, "team", gpu_nests.threads_for(wanted, most), teams)


def _by_rows(planner: Planner, chain: Sequence[Nest]) -> bool:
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
        gpu_nests.bind_all(sch, {"blockIdx.x": blocks, "threadIdx.y": row})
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
    over = first.label(*first.reduce)
    notes.chose(first.block, f"{team} threads share each reduction over {over}{together}")
    return True


def _by_columns(planner: Planner, nest: Nest) -> bool:
    """Neighbouring threads take neighbouring results, and several share each one."""
    sch, results, length = nest.sch, nest.points(nest.spatial), nest.points(nest.reduce)
    if results >= _ENOUGH_THREADS or length < WARP:
        return False
    arrange(nest)
    spatial, reduced = loops_of(nest, nest.axes("spatial")), loops_of(nest, nest.axes("reduce"))
    blocks, columns = sch.split(fused(sch, spatial, reduced[0]), [None, WARP])
    gpu_nests.bind_all(sch, {"blockIdx.x": blocks, "threadIdx.x": columns})
    succeeds(sch, _accumulate, nest, columns)
    teams = [n for n in _POWERS[1:] if n * WARP <= planner.most_threads]
    team = planner.pick(nest, "team", THREADS // WARP, teams)
    _share(sch, reduced, team, "threadIdx.y")
    notes.chose(nest.block, f"{team} threads share each reduction over {nest.label(*nest.reduce)}")
    return True


def _by_results(planner: Planner, nest: Nest) -> None:
    """A thread for each result, or for a few of one column, which share loads if their windows overlap."""
    sch, outer = nest.sch, loops_of(nest, nest.axes("spatial"))
    arrange(nest)
    is_window = any(len(nest.axes_in(index)) > 1 for load in nest.loads for index in load.indices or ())
    if is_window and len(outer) > 1 and nest.points(nest.spatial) >= 4 * _ENOUGH_THREADS:
        outer[-2], rows = sch.split(outer[-2], [None, planner.pick(nest, "rows", 4, (1, 2, 8))])
        sch.reorder(outer[-1], rows)
    thread = spread(sch, fused(sch, outer, nest.own_loops[nest.axes("reduce")[0]]))
    succeeds(sch, _accumulate, nest, thread)
    sch.annotate(thread, gpu_nests.UNROLL, 256)
    notes.chose(nest.block, "a thread computes each result")


def _accumulate(nest: Nest, thread: LoopRV) -> bool:
    if len(nest.stores) != 1 or nest.block.init is None:
        return False
    gpu_nests.keep_in_registers(nest, thread)
    return len(nest.sch.get_child_blocks(thread)) == 2
