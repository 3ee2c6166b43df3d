"""The default schedule for a CPU: general steps, from the outside of a kernel inwards.

The kernel is normalised. In each body, a run of regular nests goes to the block rules. Any other loop
is a scope. It may be tiled, reordered, split, shared among threads or made the lanes of vectors, as the
estimate of cycles decides, and its body is then scheduled in the same way, with outer values as parameters.
"""

import dataclasses
from collections.abc import Sequence

from primscript.backend.autoschedule import costs, notes, restructure
from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.lengths import confined, suppose_lengths
from primscript.backend.autoschedule.masks import Unmasked, unmasked
from primscript.backend.autoschedule.privatize import accumulators, in_lanes
from primscript.backend.autoschedule.recurrences import in_wavefront, staged
from primscript.backend.autoschedule.regular import as_regular, schedule_regular
from primscript.backend.autoschedule.row_tiles import in_row_tiles
from primscript.backend.autoschedule.scope import Scope
from primscript.backend.autoschedule.tables import with_tables
from primscript.backend.autoschedule.threads import is_better_alone, is_worth_threads, threaded
from primscript.backend.autoschedule.windows import with_shared_columns
from primscript.backend.targets import Record
from primscript.ir.analysis.contraction import unrounded_product
from primscript.ir.analysis.symbols import fresh_copy, loaded, stored, symbols
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, PrimFunc, S, find, replace, rewrite
from primscript.ir.passes.normalize import normalize, relies_on_guards, with_accumulator
from primscript.ir.passes.place_buffers import place_buffers
from primscript.ir.passes.propagate_locals import propagate_locals
from primscript.ir.passes.remove_continue import remove_continue
from primscript.ir.passes.resolve_views import resolve_views
from primscript.ir.passes.walker import map_branches
from primscript.ir.schedule.infer_blocks import without_blocks
from primscript.ir.schedule.single_writer import standard_nest

_MOST_LOOPS = 400  # each analysis of a loop reads all that is inside it
_DEEPEST = 12
_MOST_UNROLLED = 8  # iterations of a loop that stands under lanes


def schedule_cpu(func: PrimFunc, record: Record, choices: Choices) -> PrimFunc:
    if len(S.find_statements(func.body, S.For)) > _MOST_LOOPS and not S.find_statements(func.body, S.Block):
        notes.refused(func.body, f"the kernel runs as written: it has more than {_MOST_LOOPS} loops")
        return func
    plain = resolve_views(func) if S.find_statements(func.body, S.MatchBuffer) else func
    if (view := _aliased_view(plain.body)) is not None:
        reason = f"`{view.name}` is a second name for memory that is written"
        notes.refused(func.body, f"the kernel runs as written: {reason}")
        return func
    written = S.statements(plain.body)
    parts = [p if standard_nest(p) or _is_scheduled(p) else without_blocks(plain, p) for p in written]
    plain = plain.with_body(S.seq(*parts))
    if not S.find_statements(plain.body, S.Block):
        plain = place_buffers(propagate_locals(plain))  # so that scratch does not tie iterations together
    scope = Scope(Analyzer.of(func), record, choices, record.cpu.threads)
    scalars = {param for param in func.params if isinstance(param, E.Var)}
    counts = scalars.difference(find(tuple(func.buffers), E.Var))
    tests, body = confined(remove_continue(rewrite(plain.body, unrounded_product)), counts, scope.known)
    body = normalize(body, scope.known)
    suppose_lengths(body)
    return func.with_body(S.seq(tests, _body(_reusing(body, scope), scope)))


def _reusing(body: S.Stmt, scope: Scope) -> S.Stmt:
    """With work that several iterations would repeat done once, ahead of them."""

    def visit(stmt: S.Stmt) -> S.Stmt:
        if isinstance(stmt, S.Bind):
            scope.bind(stmt)
        if not isinstance(stmt, S.For):
            return stmt if isinstance(stmt, S.Block) else S.map_bodies(stmt, lambda arm: _reusing(arm, scope))
        if _is_scheduled(stmt) or scope.depth > _DEEPEST:
            return stmt
        if (turned := _with_windows_along_rows(stmt, scope)) is not None:
            return turned
        *tables, loop = S.statements(with_tables(stmt, scope) or stmt)
        assert isinstance(loop, S.For)
        shared = with_shared_columns(loop, scope)
        return S.seq(*tables, shared or replace(loop, body=_reusing(loop.body, scope.enter(loop))))

    return S.seq(*map(visit, S.statements(body)))


def _with_windows_along_rows(loop: S.For, scope: Scope) -> S.For | None:
    """A filter that is written column by column, as one that goes row by row and shares its columns."""
    if not (isinstance(loop.body, S.For) and S.find_statements(loop.body.body, S.For)):
        return None
    if (turned := restructure.along_rows(loop, scope)) is None or not isinstance(turned.body, S.For):
        return None
    if (shared := with_shared_columns(turned.body, scope.enter(turned))) is None:
        return None
    notes.chose(loop, f"loop `{loop.loop_var.name}` is moved inwards")
    return replace(turned, body=shared)


def _aliased_view(body: S.Stmt) -> Buffer | None:
    """A view through which some memory is reached by a second name, and written."""
    roots: dict[Buffer, object] = {}
    for declared in S.find_statements(body, S.DeclBuffer):
        source = declared.data.buffer if isinstance(declared.data, E.Address) else None
        roots[declared.buffer] = source and roots.get(source, source)
    plain = S.map_statements(body, lambda stmt: S.seq() if isinstance(stmt, S.DeclBuffer) else None)
    written, used = stored(plain), stored(plain) | loaded(plain)
    for view, root in roots.items():
        names = {other for other in used if root is None or roots.get(other, other) is root}
        if view in used and len(names) > 1 and not names.isdisjoint(written):
            return view
    return None


def _is_scheduled(stmt: S.Stmt) -> bool:
    """Whether the user has done more to it than mark a loop parallel."""
    loops = S.find_statements(stmt, S.For)
    return any(loop.kind not in (S.ForKind.SERIAL, S.ForKind.PARALLEL) or loop.annotations for loop in loops)


def _body(body: S.Stmt, scope: Scope) -> S.Stmt:
    parts = S.statements(body)
    done: list[S.Stmt] = []
    run: list[tuple[S.Stmt, S.Stmt]] = []  # as written, and as nests
    for at, stmt in enumerate(parts):
        if isinstance(stmt, S.Bind):
            scope.bind(stmt)
        stmt = _as_serial(stmt, scope)
        nests = stmt if isinstance(stmt, S.Bind | S.Allocate | S.BufferStore) else as_regular(stmt, scope)
        if nests is not None:
            run.append((stmt, nests))
        else:
            done += _run(run, parts[at:], scope), _statement(stmt, scope)
            run = []
    return S.seq(*done, _run(run, (), scope))


def _as_serial(stmt: S.Stmt, scope: Scope) -> S.Stmt:
    """The user's parallel loop as a plain one, if it is proved that threads will be found for it again."""
    if not isinstance(stmt, S.For) or stmt.kind != S.ForKind.PARALLEL or scope.is_tile or _is_scheduled(stmt):
        return stmt
    serial = replace(stmt, kind=S.ForKind.SERIAL)
    is_proved = scope.iterations(serial).are_independent and not scope.iterations(serial).footprint.effects
    return serial if is_proved and is_worth_threads(serial, scope) else stmt


def _run(run: Sequence[tuple[S.Stmt, S.Stmt]], later: Sequence[S.Stmt], scope: Scope) -> S.Stmt:
    """A run of regular statements. A buffer that is needed `later` is allocated outside it."""
    if not any(S.bodies(stmt) for stmt, _ in run):
        return S.seq(*(stmt for stmt, _ in run))
    needed = symbols(tuple(later))
    for at, (stmt, _) in enumerate(run):
        if isinstance(stmt, S.Allocate) and stmt.buffer in needed:
            rest = (*(part for part, _ in run[at + 1 :]), *later)
            return S.seq(_run(run[:at], rest, scope), stmt, _run(run[at + 1 :], later, scope))
    for at, (_, nests) in enumerate(run):
        rest = tuple(part for part, _ in run[at:])
        if (plain := unmasked(nests, stored(rest), scope)) is not None:
            return S.seq(_run(run[:at], (*rest, *later), scope), _versions(run[at:], plain, scope))
    return _scheduled(run, scope)


def _versions(run: Sequence[tuple[S.Stmt, S.Stmt]], plain: Unmasked, scope: Scope) -> S.Stmt:
    """A run that starts with a masked product: as a plain one if its test holds, and else as it is."""
    fast = _run([(run[0][0], plain.nests), *run[1:]], (), scope)
    if S.is_empty(plain.test):
        return fast
    mark = notes.mark()
    test, slow = _body(plain.test, scope), fresh_copy(_scheduled(run, scope))
    notes.retract(mark)
    notes.chose(run[0][0], "the product masks one operand, unless the other has an infinity or a NaN")
    return S.seq(test, S.when(plain.holds, fast, slow))


def _scheduled(run: Sequence[tuple[S.Stmt, S.Stmt]], scope: Scope) -> S.Stmt:
    written, nests = zip(*run, strict=True)
    scheduled = schedule_regular(written, nests, scope)
    parts = written if scheduled is None else S.statements(scheduled)
    return S.seq(*(part if S.find_statements(part, S.Block) else _statement(part, scope) for part in parts))


def _statement(stmt: S.Stmt, scope: Scope) -> S.Stmt:
    if isinstance(stmt, S.IfThenElse):
        return map_branches(stmt, scope, Scope.under, _body)
    if isinstance(stmt, S.While):
        return replace(stmt, body=_body(stmt.body, dataclasses.replace(scope, depth=scope.depth + 1)))
    if not isinstance(stmt, S.For):
        return stmt
    if _is_scheduled(stmt) or S.find_statements(stmt, S.Block) or scope.depth > _DEEPEST:
        notes.chose(stmt, f"loop `{stmt.loop_var.name}` is left as it is written")
        return stmt
    return _loop(stmt, scope)


def _loop(loop: S.For, scope: Scope) -> S.Stmt:
    if _must_stay(loop, scope):
        return loop
    if not scope.is_tile and (tiles := in_row_tiles(loop, scope)) is not None:
        return _inside(tiles, dataclasses.replace(scope, is_tile=True))
    if loop.kind == S.ForKind.PARALLEL:
        return _inside(loop, scope)
    joined = S.map_statements(loop, restructure.collapsed)
    assert isinstance(joined, S.For)
    loop = restructure.best_order(replace(joined, body=restructure.written_out(joined.body)), scope)
    if isinstance(loop.body, S.For) and (pieces := restructure.split_at_pivot(loop.body, scope.enter(loop))):
        loop = replace(loop, body=pieces)  # first, so that the estimate sees its vectors
    found, name = scope.iterations(loop), loop.loop_var.name
    is_ordered = accumulators(found) is None
    for split in (restructure.distributed, restructure.split_at_pivot):
        if is_ordered and (pieces := split(loop, scope)):
            return _body(pieces, scope)
    if is_worth_threads(loop, scope) and not _has_better_inside(loop, scope):
        if (tasks := threaded(loop, scope)) is not None:
            parts = S.statements(tasks)
            return S.seq(*(_inside(p, scope) if isinstance(p, S.For) and p.kind else p for p in parts))
        if is_ordered:
            notes.refused(loop, f"loop `{name}` stays serial: {found.why_ordered()}")
    if costs.plan(loop, scope).vectorizes:
        return _vectorized(loop, scope)
    if not S.find_statements(loop.body, S.For) and (stages := staged(loop, scope)):
        return stages
    if (wavefront := in_wavefront(loop, scope)) is not None:
        return wavefront
    if notes.is_listening() and not S.find_statements(loop.body, S.For):
        no_gain = "it is too short, or its elements are too far apart, for vectors to pay"
        reason = costs.why_scalar(loop, scope) or no_gain
        notes.refused(loop, f"loop `{name}` stays scalar: {reason}")
    if is_better_alone(loop, scope):
        notes.refused(loop, f"the steps of loop `{name}` run on one thread: each is too short to share")
        scope = dataclasses.replace(scope, threads=1)
    return _inside(loop, scope)


def _inside(loop: S.For, scope: Scope) -> S.Stmt:
    return loop if _must_stay(loop, scope) else replace(loop, body=_body(loop.body, scope.enter(loop)))


def _must_stay(loop: S.For, scope: Scope) -> bool:
    """The steps inside a loop take it that no other thread writes the elements that they name."""
    return loop.kind == S.ForKind.PARALLEL and relies_on_guards(loop, scope.known)


def _has_better_inside(loop: S.For, scope: Scope) -> bool:
    """Whether the loop is too short to keep the threads evenly busy, and the one inside it can."""
    trips, inner = scope.trips(loop), loop.body
    if trips >= 4 * scope.threads or (trips % scope.threads == 0 and E.int_value(loop.extent) is not None):
        return False
    inside = scope.enter(loop)
    long = (p for p in S.statements(inner) if isinstance(p, S.For) and is_worth_threads(p, inside))
    return any(accumulators(inside.iterations(part)) is not None for part in long)


def _with_accumulators(stmt: S.Stmt, known: Analyzer) -> S.Stmt:
    """With its inner loops' sums in locals. LLVM cannot keep a masked store in a register."""
    inside = known.enter(stmt) if isinstance(stmt, S.For) else known
    stmt = S.map_bodies(stmt, lambda body: _with_accumulators(body, inside))
    return with_accumulator(stmt, known, always=True) if isinstance(stmt, S.For) else stmt


def _vectorized(loop: S.For, scope: Scope) -> S.Stmt:
    def unrolled(inner: S.Stmt) -> S.Stmt | None:
        if not isinstance(inner, S.For) or (E.int_value(inner.extent) or _MOST_UNROLLED + 1) > _MOST_UNROLLED:
            return None
        is_straight = not any(map(S.bodies, S.statements(inner.body)))
        return replace(inner, kind=S.ForKind.UNROLLED) if is_straight else None

    every, lanes = accumulators(scope.iterations(loop)), costs.lanes(loop, scope)
    private = ", each lane with its own accumulators" * bool(every)
    notes.chose(loop, f"loop `{loop.loop_var.name}` runs in vectors{private}")
    if not every:
        body = S.map_statements(_with_accumulators(loop.body, scope.known.enter(loop)), unrolled)
        return replace(loop, kind=S.ForKind.VECTORIZED, body=body)
    # Several registers of partial results hide the latency of each, if the loop is long enough to fill them.
    chains = next((n for n in (4, 2) if n * len(every) <= 4 and scope.trips(loop) >= 8 * n * lanes), 1)
    return in_lanes(loop, every, lanes * chains, scope.known)
