"""Hand a run of regular nests to the block rules, as a kernel whose parameters are what is outside."""

import math
from collections.abc import Sequence

from primscript.backend.autoschedule import notes
from primscript.backend.autoschedule.blocks import schedule_blocks
from primscript.backend.autoschedule.memory import scratch_excess
from primscript.backend.autoschedule.restructure import SHORT
from primscript.backend.autoschedule.scope import Scope
from primscript.backend.autoschedule.steps import attempt, kernel_of
from primscript.backend.autoschedule.strides import stride
from primscript.backend.autoschedule.tiling import Tiler
from primscript.ir.analysis.contraction import contraction_of
from primscript.ir.analysis.symbols import definitions, loaded, perfect_nest, symbols
from primscript.ir.arith.analyzer import INHERITED
from primscript.ir.core import Buffer, E, PrimFunc, S
from primscript.ir.schedule import Schedule
from primscript.ir.schedule.infer_blocks import as_nests, without_blocks
from primscript.ir.schedule.single_writer import standard_nest

_WINDOW = 64  # terms of a stencil


def as_regular(stmt: S.Stmt, scope: Scope) -> S.Stmt | None:
    """The statement as perfect nests of one block each, if it comes apart so and is the better for it."""
    if standard_nest(stmt):
        return stmt
    if not isinstance(stmt, S.For):
        return None
    is_innermost = not S.find_statements(stmt.body, S.For)
    if is_innermost and scope.depth:
        return None
    nests = as_nests(stmt, scope.known)
    blocks = [] if nests is None else S.find_statements(nests, S.Block)
    sums = [block.axes_of("reduce") for block in blocks]
    if is_innermost:
        return nests if len(blocks) == 1 and not sums[0] else None
    terms = [math.prod(E.int_value(axis.stop) or SHORT + 1 for axis in axes) for axes in sums if axes]
    if any(map(_has_channels_last, blocks)) and not any(map(contraction_of, blocks)):
        return None
    if terms and (max(terms) <= SHORT or _is_better_whole(stmt, blocks, scope)):
        return None
    # Statements that share an innermost loop share its loads, and its locals stay in registers.
    band = perfect_nest(stmt)
    return None if len(blocks) > 1 and not terms and not S.find_statements(band[-1].body, S.For) else nests


def _has_channels_last(block: S.Block) -> bool:
    """Whether it writes records of a few fields, such as RGB, which the general steps keep together."""
    fields = {axis.var for axis in block.axes if 1 < (E.int_value(axis.stop) or 0) <= SHORT}
    stores = S.find_statements(block.body, S.BufferStore)
    return any(len(store.indices) > 1 and store.indices[-1] in fields for store in stores)


def _is_better_whole(loop: S.For, blocks: Sequence[S.Block], scope: Scope) -> bool:
    """Whether the general steps suit its sums better than the block rules, which take them one by one."""
    sums = [block for block in blocks if block.axes_of("reduce")]
    if any(map(contraction_of, sums)):
        return False
    inner = [each for each in S.find_statements(loop, S.For) if not S.find_statements(each.body, S.For)]
    shares_loads = any(len(_accumulators(each)) > 1 for each in inner)
    accesses = scope.iterations(loop).footprint.accesses
    windows = [[E.int_value(axis.stop) for axis in block.axes_of("reduce")] for block in sums]
    if all(math.prod(size or _WINDOW + 1 for size in window) <= _WINDOW for window in windows):
        atoms = (atom for access in accesses for index in access.polys or () for atom in index.atoms)
        has_border = any(atom.height and atom.op != "div" for atom in atoms)
        is_narrow = all(access.buffer.dtype.bits < 32 for access in accesses if not access.buffer.is_scalar)
        return shares_loads or has_border or is_narrow
    steps = (stride(access, each.loop_var) for access in accesses for each in inner)
    return shares_loads and all(abs(step) <= 1 for step in steps)


def _accumulators(loop: S.For) -> set[Buffer]:
    stores = S.find_statements(loop.body, S.BufferStore)
    return {store.buffer for store in stores if store.buffer in loaded(store.value)}


def schedule_regular(written: Sequence[S.Stmt], nests: Sequence[S.Stmt], scope: Scope) -> S.Stmt | None:
    """None if it would take too much scratch memory. What is allocated here must be dead after it."""
    body, mark = S.seq(*nests), notes.mark()
    own = definitions(body)
    outer = tuple(symbol for symbol in symbols(body) if isinstance(symbol, Buffer) and symbol not in own)
    func = PrimFunc(outer, body, attrs={"tir.noalias": True, INHERITED: scope.known})
    sch = Schedule(func)
    with attempt(sch):
        sch.infer_blocks()
    with attempt(sch, body, "schedule for this nest"):
        schedule_blocks(Tiler(sch, scope.record.cpu, scope.choices, scope.threads, scope.record.instructions))
    if excess := scratch_excess(func.with_body(S.seq(*written)), kernel_of(sch)):
        notes.retract(mark)
        why = f"taken apart, `{excess.name}` would be a large array"
        notes.refused(S.seq(*written), f"the nest is kept whole: {why}")
        return None
    parts = S.statements(kernel_of(sch).body)
    return S.seq(*(without_blocks(func, part) if _is_untouched(part) else part for part in parts))


def _is_untouched(stmt: S.Stmt) -> bool:
    """Such a nest goes back to plain loops, for the general steps to try."""
    return isinstance(stmt, S.For) and not any(loop.kind for loop in S.find_statements(stmt, S.For))
