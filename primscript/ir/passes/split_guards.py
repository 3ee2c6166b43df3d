"""Get guards, clamps and wraps out of the inner loops.

for j in range(8):                       for j in range(T.min(8, n - i * 8)):
    if i * 8 + j < n: ...           ->       ...

for j in T.vectorized(8):                if i * 8 + 7 < n:
    if i * 8 + j < n: ...           ->       for j in T.vectorized(8): ...
                                         else: (the loop as it was)

for j in T.vectorized(64):               B[0] = A[0]
    B[j] = A[T.max(j - 1, 0)]       ->   for j in T.vectorized(1, 64): B[j] = A[j - 1]
"""

from collections.abc import Collection

from primscript.ir.analysis.access import Footprint, footprint
from primscript.ir.analysis.symbols import header, jumps_out
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.analyzer import is_index
from primscript.ir.arith.poly import as_condition, sides
from primscript.ir.arith.region import sweep
from primscript.ir.core import E, Node, PrimFunc, S, find, ops, replace, rewrite, substitute, walk
from primscript.ir.core.dtype import INT64
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.intrinsics import has_effects, is_volatile
from primscript.ir.passes.interchange import is_computable
from primscript.ir.passes.interior import Interior
from primscript.ir.passes.simplify import Simplifier
from primscript.ir.passes.walker import Walker

_LANE_KINDS = (S.ForKind.VECTORIZED, S.ForKind.UNROLLED)
_MOST_LANES = 128
_MOST_VERSIONED_LANES = 1024  # a longer loop hardly notices the masks of its tail
_WIDEST_SCALAR_BORDER = 8
_MOST_VERSIONS = 3  # along one path; each may double the code


def split_guards(func: PrimFunc) -> PrimFunc:
    return _Versioner().run(_Partitioner().run(_Hoister(_MOST_VERSIONED_LANES).run(func)))


def split_guards_in_threads(func: PrimFunc) -> PrimFunc:
    """For a GPU: only in loops with no barrier or shuffle, which every thread must reach alike."""
    return _WithinThreads().run(func)


def _can_test(known: Analyzer, fact: Poly) -> bool:
    """Whether both sides of `as_condition(fact)` can be computed."""
    return is_computable(known, INT64, *sides(fact))


class _Hoister(Walker):
    """Moves a guard that is a loop's whole body outside the loop, or into its bounds."""

    def __init__(self, most_lanes: int) -> None:
        self.most_lanes = most_lanes  # a vectorized loop up to this long keeps a fixed count

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        loop = super().statement(stmt, known)
        if not isinstance(loop, S.For) or loop.thread or has_effects((loop.start, loop.stop)):
            return loop
        guard = _under_one_guard(loop.body, known.enter(loop))
        if not isinstance(guard, S.IfThenElse) or len(S.bodies(guard)) > 1:
            return loop
        inside, var = known.enter(loop), loop.loop_var
        outside: list[E.PrimExpr] = []
        kept: list[E.PrimExpr] = []
        for test in ops.conjuncts(guard.condition):
            facts, complete = inside.implied(test)
            steady = complete and not any(fact.volatile for fact in facts) and not has_effects(tuple(kept))
            step = facts[0].stride(var) if steady and len(facts) == 1 else None
            if steady and var not in find(test, E.Var):
                outside.append(test)
            elif steady and all(var not in fact.vars for fact in facts):
                outside += map(as_condition, facts)
            elif step and step.constant and (clipped := self.clipped(loop, known, facts[0], step.constant)):
                loop = clipped
            else:
                kept.append(test)
        return S.when(ops.all_of(*outside), replace(loop, body=S.when(ops.all_of(*kept), guard.then_case)))

    def clipped(self, loop: S.For, known: Analyzer, fact: Poly, step: int) -> S.For | None:
        """The loop over just the iterations where the fact holds, which grows by `step` with each."""
        start, stop = known.exact(loop.start), known.exact(loop.stop)
        limit = _turning_point(known, loop.loop_var, fact, step)
        dtype = next((t for t in (loop.loop_var.dtype, INT64) if is_computable(known, t, limit)), None)
        if dtype is None:
            return None
        if step < 0:
            stop = known.apply("min", stop, known.apply("max", limit, start))
        else:
            start = known.apply("max", start, known.apply("min", limit, stop))
        ends = [_pinned(known, end) if loop.kind in _LANE_KINDS else end for end in (start, stop)]
        # Lanes and unrolled copies need a fixed count, unless the loop is cut into many strips anyway.
        fixed = loop.kind not in _LANE_KINDS or (ends[1] - ends[0]).constant is not None
        if not fixed and not _has_many_strips(loop, self.most_lanes):
            return None
        return replace(loop, start=ends[0].to_expr(dtype), stop=ends[1].to_expr(dtype))


def _has_many_strips(loop: S.For, most_lanes: int) -> bool:
    return loop.kind == S.ForKind.VECTORIZED and not 0 < (E.int_value(loop.extent) or 0) <= most_lanes


def _turning_point(known: Analyzer, var: E.Var, fact: Poly, step: int) -> Poly:
    """The first value of `var` at which the fact starts to hold or, if `step` is negative, stops."""
    steps = known.div(fact - Poly.of(var) * step, Poly.of(abs(step)))
    return steps + 1 if step < 0 else -steps


class _Partitioner(Walker):
    """Gives the interior of a loop its own copy of the body, as Halide's loop partitioning does."""

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if not isinstance(stmt, S.For):
            return super().statement(stmt, known)
        rest = self.partitioned(stmt, known)
        if rest is not None:
            return _Unwrapper().statement(rest, known)
        return stmt if stmt.kind == S.ForKind.VECTORIZED else super().statement(stmt, known)

    def partitioned(self, loop: S.For, known: Analyzer) -> S.Stmt | None:
        bounds = loop.start, loop.stop
        if loop.kind == S.ForKind.UNROLLED or jumps_out(loop.body, S.Break) or is_volatile(bounds):
            return None
        interior, inside = Interior(loop, known), known.enter(loop)
        if interior.facts and (limits := _strongest(known, interior.limits())):
            usual = self.partitioned(loop, known.with_facts(*limits))
            return usual and S.when(_all_hold(limits), usual, _serial(loop, _LANE_KINDS))
        facts = [fact for fact in _strongest(inside, interior.facts) if _can_test(inside, fact)]
        kinds = {inner.kind for inner in S.find_statements(loop.body, S.For)}
        is_tiled = loop.kind != S.ForKind.VECTORIZED and not kinds.isdisjoint(_LANE_KINDS)
        if not facts or (is_tiled and not interior.straightens and not interior.starts_late):
            return None  # the guards of ragged tiles are left to `_Versioner`
        if loop.kind != S.ForKind.PARALLEL and S.ForKind.VECTORIZED not in kinds:
            return _in_three(loop, known, facts, interior.straightens)
        # Each iteration is a strip of vectors. Those at the border gather, which takes much code.
        within = inside.with_facts(*facts)
        fast = self.statement(Simplifier().statement(loop.body, within), within)
        slow = _serial(loop.body, (S.ForKind.UNROLLED,)) if interior.straightens else loop.body
        return replace(loop, body=S.when(_all_hold(facts), fast, slow))


class _Unwrapper(Walker):
    """Spares the division of a remainder that wraps at most once."""

    def expression(self, expr: E.PrimExpr, known: Analyzer) -> E.PrimExpr:
        def rule(item: Node) -> E.PrimExpr | None:
            if not isinstance(item, E.FloorMod) or not is_index(item) or is_volatile(item):
                return None
            a, b = item.a, item.b
            if not known.within(known.exact(a) + known.exact(b), known.exact(b) * 3):
                return None
            return ops.select(a < 0, a + b, ops.select(a >= b, a - b, a))

        return rewrite(expr, rule)


def _in_three(loop: S.For, known: Analyzer, facts: list[Poly], straightens: bool) -> S.Stmt | None:
    """The loop as a border, an interior in which the facts hold, and a border."""
    start, stop = known.exact(loop.start), known.exact(loop.stop)
    first, end, used = start, stop, []
    for fact in facts:
        if (stride := fact.stride(loop.loop_var)) and (step := stride.constant):
            limit = _turning_point(known, loop.loop_var, fact, step)
            first = known.apply("max", first, limit) if step > 0 else first
            end = known.apply("min", end, limit) if step < 0 else end
            used.append(fact)
    if not used or not is_computable(known, INT64, first, end):
        return None
    border = _serial(loop, _LANE_KINDS)
    # Where the only gain is to drop masks, a short loop or a wide border would lose more.
    if loop.kind == S.ForKind.VECTORIZED and not straightens:
        if not _has_many_strips(loop, _MOST_LANES):
            return None
        if not all(known.nonnegative(_WIDEST_SCALAR_BORDER - width) for width in (first - start, stop - end)):
            border = loop
            if len(used) == 1:
                beyond = known.enter(loop).with_facts(-used[0] - 1)
                border = replace(loop, body=Simplifier().statement(loop.body, beyond))
            elif first == start or end == stop:
                return None
    body = Simplifier().statement(loop.body, known.enter(loop).with_facts(*used))
    if loop.kind == S.ForKind.SERIAL and any(call.op == "check_index" for call in find(body, E.Call)):
        return None  # most likely the copy that names a bad index, which seldom runs
    first = known.apply("min", first, stop)
    a, b = (cut.to_expr(INT64) for cut in (first, known.apply("max", end, first)))
    before, after = (None if first == start else replace(border, stop=a)), replace(border, start=b)
    parts = before, replace(loop, start=a, stop=b, body=body), None if end == stop else after
    return Simplifier().statement(S.seq(*parts), known)


def _strongest(known: Analyzer, facts: list[Poly]) -> list[Poly]:
    """Of the facts that differ by a constant, the strongest, unless it is known already."""
    least = {fact - fact.offset: fact for fact in sorted(facts, key=lambda fact: -fact.offset)}
    return [fact for fact in least.values() if not known.nonnegative(fact)]


def _all_hold(facts: list[Poly]) -> E.PrimExpr:
    return ops.all_of(*map(as_condition, facts))


def _serial(body: S.Stmt, kinds: Collection[S.ForKind]) -> S.Stmt:
    """With its loops of those kinds made serial, which is less code."""

    def rule(stmt: S.Stmt) -> S.Stmt:
        is_chosen = isinstance(stmt, S.For) and stmt.kind in kinds
        return replace(stmt, kind=S.ForKind.SERIAL) if is_chosen else stmt

    return S.map_statements(body, rule)


def _under_one_guard(body: S.Stmt, known: Analyzer) -> S.Stmt:
    """Statements that all stand under the same test of indices, under a single `if`."""
    tests, parts = [], []
    for part in S.statements(body):
        if isinstance(part, S.IfThenElse) and len(S.bodies(part)) == 1:
            tests.append(part.condition)
            part = part.then_case
        elif not isinstance(part, S.Allocate):
            return body
        parts.append(part)
    if len(tests) < 2 or not all(structural_equal(test, tests[0]) for test in tests):
        return body
    facts, complete = known.implied(tests[0])
    return S.when(tests[0], S.seq(*parts)) if complete and not any(fact.volatile for fact in facts) else body


def _pinned(known: Analyzer, poly: Poly) -> Poly:
    """The constant that `poly` must be here, if there is one."""
    most = known.greatest(poly)
    return Poly.of(most) if most is not None and known.nonnegative(poly - most) else poly


class _Versioner(Walker):
    """Gives full tiles a copy of the code with no guards, as far out as the test can be made."""

    def __init__(self) -> None:
        self.settled: list[set[Poly]] = []

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if not isinstance(stmt, S.For):
            return _merged(super().statement(stmt, known))
        if not any(loop.kind in _LANE_KINDS for loop in S.find_statements(stmt, S.For)):
            return stmt
        if not any(isinstance(item, E.Compare) for item in walk(stmt)):
            return stmt
        return self.versions(stmt, known) or super().statement(stmt, known)

    def versions(self, body: S.Stmt, known: Analyzer) -> S.Stmt | None:
        if len(self.settled) >= _MOST_VERSIONS:
            return None
        found = footprint(body, known)
        guards, needed = self.full_tile(found, known)
        if not needed:
            return None
        full = known.with_facts(*needed)
        self.settled.append(guards)
        fast = self.statement(Simplifier().statement(body, full), full)
        # With fixed sizes only the last tile is ragged, and knowing that it is the last fixes its size.
        # If later tiles are wholly outside, that takes a second test.
        entered = _first_lane(body, found, known, guards)
        last = known.with_facts(-needed[0] - 1, *entered) if len(needed) == 1 else known
        pinned = {var: _pinned(last, Poly.of(var)).constant for var in needed[0].vars}
        body = substitute(body, {var: ops.const(n, var.dtype) for var, n in pinned.items() if n is not None})
        slow = S.when(_all_hold(entered), self.statement(_Hoister(_MOST_LANES).statement(body, last), last))
        self.settled.pop()
        return S.when(_all_hold(needed), fast, slow)

    def full_tile(self, body: Footprint, known: Analyzer) -> tuple[set[Poly], list[Poly]]:
        """The guards that a test made here could settle, and the facts that it must establish."""
        found: dict[Poly, Poly] = {}
        for access in body.accesses:
            lanes = {loop.loop_var for loop in access.context.loops if loop.kind in _LANE_KINDS}
            for guard in access.context.guards:
                if guard in found or any(guard in earlier for earlier in self.settled):
                    continue
                is_data = any(atom.op == "opaque" and not lanes.isdisjoint(atom.vars) for atom in guard.atoms)
                if lanes.isdisjoint(guard.vars) or not guard.vars & access.moving <= lanes or is_data:
                    continue
                span = sweep(known.enter_all(access.context.loops), guard, access.moving)
                if span is None or not span.low.vars.isdisjoint(access.locals):
                    continue
                if not known.positive(-span.low) and _can_test(known, span.low):
                    found[guard] = span.low
        # Of a guard and its opposite take the first. The other branch goes on to the second.
        usable: dict[Poly, Poly] = {}
        for guard, least in found.items():
            possible = not known.with_facts(*usable.values()).positive(-least) and -guard - 1 not in usable
            if possible and not _spares_a_loop(body, guard):
                usable[guard] = least
        return set(usable), list(dict.fromkeys(usable.values()))


def _spares_a_loop(body: Footprint, guard: Poly) -> bool:
    """Whether some real loop has nothing to do with the guard, and so would be copied in vain."""
    loops = {a: {h for h in a.context.loops if h.kind not in _LANE_KINDS} for a in body.accesses}
    touched = {loop for access, own in loops.items() if guard in access.context.guards for loop in own}
    return not all(map(touched.issuperset, loops.values()))


def _merged(body: S.Stmt) -> S.Stmt:
    """Neighbours that make the same tests share them, so that a tile stays in its registers throughout."""
    done: list[S.Stmt] = []
    for stmt in S.statements(body):
        last = done[-1] if done else None
        if isinstance(stmt, S.IfThenElse) and isinstance(last, S.IfThenElse) and _test_alike(last, stmt):
            pairs = zip(last.branches, stmt.branches, strict=True)
            branches = tuple(replace(a, body=S.seq(a.body, b.body)) for a, b in pairs)
            done[-1] = S.IfThenElse(branches, S.seq(last.else_case, stmt.else_case))
        else:
            done.append(stmt)
    return S.seq(*done) if len(done) < len(S.statements(body)) else body


def _test_alike(a: S.IfThenElse, b: S.IfThenElse) -> bool:
    return not any(map(is_volatile, header(a))) and structural_equal(header(a), header(b))


def _first_lane(body: S.Stmt, found: Footprint, known: Analyzer, guards: set[Poly]) -> list[Poly]:
    """A fact without which the body does nothing at all, if there is one."""
    if len(guards) != 1 or found.effects or S.find_statements(body, S.AssertStmt):
        return []
    (guard,) = guards
    if not all(guard in access.context.guards for access in found.accesses):
        return []
    span, *others = {sweep(known.enter_all(a.context.loops), guard, a.moving) for a in found.accesses}
    if span is None or others or not span.high.vars.isdisjoint(found.accesses[0].locals):
        return []
    return [span.high] if _can_test(known, span.high) and not known.nonnegative(span.high) else []


class _WithinThreads(Walker):
    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        kinds = {loop.kind for loop in S.find_statements(stmt, S.For)} if isinstance(stmt, S.For) else set()
        # In a nest that is wholly unrolled, most threads of a warp would take the ragged version too.
        if kinds <= {S.ForKind.UNROLLED} or S.ForKind.THREAD_BINDING in kinds or has_effects(stmt):
            return super().statement(stmt, known)
        return _Versioner().statement(_Hoister(_MOST_LANES).statement(stmt, known), known)
