"""Steps that reshape loops: split, fuse, reorder, skew, partition, and how iterations run."""

import functools
import itertools
import math
import random
from collections.abc import Mapping, Sequence

from primscript.ir.analysis.symbols import fresh_copy, jumps_out
from primscript.ir.analysis.verify import THREADS
from primscript.ir.arith import Analyzer
from primscript.ir.arith.region import with_ranges
from primscript.ir.core import E, S, find, limits, ops, replace, substitute
from primscript.ir.core.dtype import INT64
from primscript.ir.core.errors import ScheduleError, suggest
from primscript.ir.core.expr import PrimExpr, Var
from primscript.ir.passes.interchange import interchanged, skewed
from primscript.ir.passes.lower_init import loop_variables
from primscript.ir.schedule.legality import require_concurrent, require_reorderable, still_concurrent
from primscript.ir.schedule.site import Kernel, Site

Loops = tuple[Kernel, list[S.For]]
Values = Mapping[Var, PrimExpr]
_MOST_SKEW = 64


def _require_plain(site: Site[S.For]) -> None:
    loop = site.stmt
    if loop.thread:
        raise ScheduleError(f"{site} is bound to {loop.thread}; reshape loops before binding them")
    if jumps_out(loop.body):
        raise ScheduleError(f"{site} has a `break` or `continue`")
    if site.known.exact(loop.start).volatile or site.known.exact(loop.stop).volatile:
        raise ScheduleError(f"the bounds of {site} read memory; assign them to names before the loop")


def _count(site: Site[S.For]) -> PrimExpr:
    """How many times the loop runs."""
    return site.known.simplify(ops.maximum(site.stmt.extent, 0))


def rebound(stmt: S.Stmt, known: Analyzer, values: Values, guard: PrimExpr | None = None) -> S.Stmt:
    """A loop's body in terms of new loops, running only where `guard` holds."""
    if isinstance(stmt, S.Block):
        old = None if stmt.predicate is None else substitute(stmt.predicate, values)
        predicate = known.simplify(ops.all_of(*ops.conjuncts(guard), *ops.conjuncts(old)))
        known = known.assume(predicate)
        axes = [substitute(axis, values) for axis in stmt.axes]
        axes = [replace(axis, value=known.simplify(axis.value)) for axis in axes]
        inner = substitute(replace(stmt, axes=(), predicate=None), values)
        return replace(inner, axes=tuple(axes), predicate=predicate)
    if isinstance(stmt, S.For) and not find((stmt.start, stmt.stop), E.BufferLoad):
        start, stop = (substitute(bound, values) for bound in (stmt.start, stmt.stop))
        body = rebound(stmt.body, known.enter_range(stmt.loop_var, start, stop), values, guard)
        return replace(stmt, start=start, stop=stop, body=body)
    if isinstance(stmt, S.SeqStmt) and all(isinstance(part, S.For | S.Block) for part in stmt.seq):
        return S.map_bodies(stmt, lambda part: rebound(part, known, values, guard))
    return S.when(ops.all_of(*ops.conjuncts(guard)), substitute(stmt, values))


def _outer(site: Site[S.For]) -> Analyzer:
    return with_ranges(site.scope.inside, [loop.stmt for loop in site.loops])


def _require_room(site: Site[S.For], added: int) -> None:
    depth = max(sum(not isinstance(step.stmt, S.SeqStmt) for step in leaf.path) for leaf in site.below())
    if depth + added > limits.NESTING:
        raise ScheduleError(f"statements would nest more than {limits.NESTING} deep")


def split(site: Site[S.For], factors: Sequence[PrimExpr | None]) -> Loops:
    _require_plain(site)
    _require_room(site, len(factors))
    loop, known = site.stmt, _outer(site)
    # Every positive factor gives the same result, so one that only a call knows is kept positive.
    factors = [f if isinstance(f, E.IntImm | None) else known.simplify(ops.maximum(f, 1)) for f in factors]
    given = [factor for factor in factors if factor is not None]
    if len(factors) - len(given) > 1 or not factors:
        raise ScheduleError("give at least one factor, and None for at most one of them")
    if not all(known.positive(known.poly(factor)) for factor in given):
        raise ScheduleError(f"every factor must be positive, but they are {list(factors)}")
    count, tile = _count(site), known.simplify(ops.product(ops.cast(factor, INT64) for factor in given))
    fits = known.interval(known.poly(tile))[1] < 1 << 30 or not isinstance(tile, E.IntImm)
    dtype = loop.loop_var.dtype if fits else INT64
    rest = known.simplify(ops.ceildiv(ops.cast(count, dtype), ops.cast(tile, dtype)))
    if len(given) == len(factors) and not known.proves(tile >= count):
        raise ScheduleError(
            f"the factors multiply to {tile}, which may be less than the extent, {count}; make one None"
        )
    extents = [ops.cast(rest if factor is None else factor, dtype) for factor in factors]
    headers = [S.loop(Var(f"{loop.loop_var.name}_{n}", dtype), e, S.seq()) for n, e in enumerate(extents)]
    headers[0] = replace(headers[0], annotations=loop.annotations, comments=loop.comments)
    index = headers[0].loop_var.as_expr()
    for header in headers[1:]:
        index = index * header.stop + header.loop_var
    known = with_ranges(known, headers)
    guard = known.simplify(index < count)
    value = ops.cast(loop.start + index, loop.loop_var.dtype)
    return site.replace(S.nest(headers, rebound(loop.body, known, {loop.loop_var: value}, guard))), headers


def perfect_tile(
    draw: random.Random, loop: Site[S.For], count: int, innermost: int, decision: Sequence[int] | None
) -> list[int]:
    """Random factors whose product is the loop's extent. For a symbolic one the first is -1, "the rest"."""
    extent = E.int_value(loop.stmt.extent)
    if count < 1 or (decision is not None and len(decision) != count):
        raise ScheduleError(
            f"a decision has one factor for each of the {count} loops, and there is at least one"
        )
    if not extent:
        return [-1] + [1] * (count - 1)
    factors: list[int] = []
    for position in reversed(range(1, count)):
        if decision is not None:
            wanted = decision[position]
            factor = wanted if wanted > 0 and extent % wanted == 0 else extent
        else:
            small = [d for d in range(1, math.isqrt(extent) + 1) if extent % d == 0]
            divisors = sorted({*small, *(extent // d for d in small)})
            factor = draw.choice([d for d in divisors if factors or innermost < 0 or d <= max(innermost, 1)])
        factors.insert(0, factor)
        extent //= factor
    return [extent, *factors]


def _require_nested(sites: Sequence[Site[S.For]]) -> None:
    for outer, inner in itertools.pairwise(sites):
        if outer.stmt.body is not inner.stmt:
            raise ScheduleError(f"{inner} is not the whole body of {outer}")


def _require_independent_bounds(loops: Sequence[S.For], of: Sequence[S.For]) -> None:
    for loop, var in itertools.product(loops, (other.loop_var for other in of)):
        if var in set(find((loop.start, loop.stop), Var)):
            raise ScheduleError(f"the bounds of loop `{loop.loop_var.name}` depend on `{var.name}`")


def _require_inits_kept(known: Analyzer, loops: Sequence[S.For]) -> None:
    """An empty reduce loop would take with it the spatial iterations, in which `T.init()` must run."""
    for block in S.find_statements(loops[-1], S.Block):
        spatial = loop_variables(block, reduce=False)
        kept = [loop for loop in loops if loop.loop_var in spatial]
        for loop in loops if kept and block.init is not None else ():
            if loop not in kept and not with_ranges(known, kept).positive(known.poly(loop.extent)):
                raise ScheduleError(
                    f"loop `{loop.loop_var.name}` may be empty, and fused with a spatial loop it would "
                    f"skip the init of `{block.name_hint}`; call `decompose_reduction` first"
                )


def fuse(sites: Sequence[Site[S.For]]) -> Loops:
    if not sites:
        raise ScheduleError("give at least one loop")
    _require_nested(sites)
    loops = [site.stmt for site in sites]
    _require_independent_bounds(loops, loops)
    for site in sites:
        _require_plain(site)
    known = _outer(sites[0])
    _require_inits_kept(known, loops)
    counts = [known.simplify(ops.maximum(loop.extent, 0)) for loop in loops]
    total = ops.product(ops.cast(count, INT64) for count in counts)
    dtype = functools.reduce(ops.promote, (loop.loop_var.dtype for loop in loops))
    dtype = dtype if (E.int_value(total) or 0) < 1 << 30 else INT64
    var = Var("_".join(loop.loop_var.name for loop in loops) + "_fused", dtype)
    header = S.loop(var, known.simplify(ops.cast(total, dtype)), S.seq())
    notes = {key: value for loop in reversed(loops) for key, value in loop.annotations.items()}
    header = replace(header, annotations=S.make_attrs(notes), comments=loops[0].comments)
    header = replace(header, kind=loops[0].kind) if len(loops) == 1 else header
    known = with_ranges(known, [header])
    values, left = {}, var.as_expr()
    for loop, count in reversed(list(zip(loops, counts, strict=True))):
        digit = left if loop is loops[0] and len(loops) == 1 else known.simplify(left % count)
        values[loop.loop_var] = ops.cast(loop.start + digit, loop.loop_var.dtype)
        left = left // count
    return sites[0].replace(S.nest([header], rebound(loops[-1].body, known, values))), [header]


def reorder(sites: Sequence[Site[S.For]]) -> Kernel:
    if len(set(sites)) < len(sites):
        raise ScheduleError("a loop is named twice")
    ordered = sorted(sites, key=lambda site: len(site.path))
    if not all(ordered[-1].is_under(site) for site in ordered):
        raise ScheduleError("the loops are not in one nest")
    band = [site for site in (*ordered[-1].above(S.For), ordered[-1]) if site.is_under(ordered[0])]
    wanted = iter(sites)
    order = [next(wanted) if site in sites else site for site in band]
    moved = [at for at, site in enumerate(band) if order[at] is not site]
    if not moved:
        return sites[0].kernel
    band, loops = band[moved[0] : moved[-1] + 1], [site.stmt for site in order[moved[0] : moved[-1] + 1]]
    _require_nested(band)
    for site in band:
        if jumps_out(site.stmt.body) or find((site.stmt.start, site.stmt.stop), E.BufferLoad):
            raise ScheduleError(f"{site} exits early, or its bounds read memory")
    require_reorderable(band, loops)
    headers = interchanged(band[0].known, [site.stmt for site in band], loops)
    # An init runs at the first iteration of its reduce loops, which new bounds would move.
    if headers is None or (headers != loops and S.find_statements(band[0].stmt, S.Init)):
        for at, loop in enumerate(loops):
            _require_independent_bounds([loop], loops[at:])
        headers = loops
    return still_concurrent(band[0].replace(S.nest(headers, band[-1].stmt.body)), band)


def skew(outer: Site[S.For], inner: Site[S.For], factor: int) -> Kernel:
    if inner is outer or not inner.is_under(outer):
        raise ScheduleError(f"{inner} is not inside {outer}")
    _require_plain(inner)
    if type(factor) is not int or not 0 < abs(factor) <= _MOST_SKEW or S.find_statements(inner.stmt, S.Init):
        raise ScheduleError(
            f"give a factor from -{_MOST_SKEW} to {_MOST_SKEW} but not 0, and loops with no T.init()"
        )
    loop, known = skewed(outer.stmt, inner.stmt, factor), inner.known
    if not all(known.fits(known.poly(end), loop.loop_var.dtype) for end in (loop.start, loop.stop)):
        raise ScheduleError(f"the bounds of {inner} could overflow")
    return inner.replace(loop)


def add_unit_loop(site: Site[S.Stmt]) -> Loops:
    if site.parent is None:
        raise ScheduleError("nothing can go around the root block")
    loop = S.loop(Var("u"), 1, site.stmt)
    return site.replace(loop), [loop]


def partition(site: Site[S.For], factors: Sequence[PrimExpr | None]) -> Loops:
    _require_plain(site)
    loop, known = site.stmt, _outer(site)
    given = [factor for factor in factors if factor is not None]
    if len(factors) - len(given) > 1 or not all(known.proves(factor >= 0) for factor in given):
        raise ScheduleError("give factors that are not negative, and None for at most one of them")
    rest = known.simplify(functools.reduce(ops.sub, given, _count(site)))
    if not known.proves(rest >= 0):
        raise ScheduleError(f"the factors may add up to more than the extent, {loop.extent}")
    sizes = [rest if factor is None else factor for factor in factors]
    sizes += [rest] * (len(given) == len(factors) and E.int_value(rest) != 0)
    parts, start = [], loop.start
    for number, size in enumerate(sizes):
        name, stop = loop.loop_var.name, known.simplify(start + size)
        part = fresh_copy(replace(loop, start=start, stop=stop), lambda block: f"{block}_{name}{number}")  # noqa: B023
        parts.append(substitute(part, {part.loop_var: Var(f"{name}{number}", loop.loop_var.dtype)}))
        start = stop
    return site.replace(S.seq(*parts)), parts


def run_as(site: Site[S.For], kind: S.ForKind, thread: str = "") -> Kernel:
    if kind == S.ForKind.THREAD_BINDING and thread not in (*THREADS, "vthread"):
        raise ScheduleError(f"unknown thread {thread!r}{suggest(thread, THREADS)}")
    if kind != S.ForKind.UNROLLED:
        require_concurrent(site, thread)
    return site.replace(replace(site.stmt, kind=kind, thread=thread))
