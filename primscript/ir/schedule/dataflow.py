"""Which statements of a block's scope read and write which buffers, and in what order."""

import functools
from collections.abc import Collection
from typing import NamedTuple

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.aliasing import determined_loops
from primscript.ir.analysis.coverage import first_unwritten
from primscript.ir.analysis.dependence import pairs
from primscript.ir.analysis.symbols import defined, symbols
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.invert import invert
from primscript.ir.arith.region import Extent, extent_of, with_ranges
from primscript.ir.core import Buffer, BufferRegion, E, Node, S, find
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import ScheduleError
from primscript.ir.passes.lower_init import loop_variables
from primscript.ir.schedule.site import Site, only_loops


class Uses(NamedTuple):
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]

    @property
    def inputs(self) -> list[Buffer]:
        """Those that it only reads."""
        return [buffer for buffer in self.reads if buffer not in self.writes]


@functools.lru_cache(maxsize=1024)
def uses(stmt: S.Stmt) -> Uses:
    """The buffers that a statement touches. For a compound one other than a block, in its header."""
    if S.bodies(stmt) and not isinstance(stmt, S.Block):
        stmt = S.map_bodies(stmt, lambda _: S.seq())
    if isinstance(stmt, S.Block) and not find((stmt.axes, stmt.predicate), E.BufferLoad):
        return _body_uses(stmt.body, stmt.reads, stmt.writes)
    found = footprint(stmt, Analyzer())
    return Uses(tuple(found.reads), tuple(found.writes))


@functools.lru_cache(maxsize=1024)
def _body_uses(body: S.Stmt, reads: tuple[BufferRegion, ...], writes: tuple[BufferRegion, ...]) -> Uses:
    """Steps on loops make a new block around the same body, which need not be read again."""
    found = footprint(S.Block("", (), None, body, reads, writes), Analyzer())
    return Uses(tuple(found.reads), tuple(found.writes))


def is_axis_of(axis: S.Axis | None, loop: S.For) -> bool:
    """Whether the axis is the loop's variable, over the same range."""
    if axis is None or axis.value is not loop.loop_var:
        return False
    return structural_equal((axis.start, axis.stop), (loop.start, loop.stop))


class Dataflow:
    """The statements of one scope, with each child block taken whole."""

    def __init__(self, scope: Site[S.Block]) -> None:
        self.scope = scope
        _, *self.order = scope.below(lambda stmt: not isinstance(stmt, S.Block))
        self.stages = [site for site in self.order if not isinstance(site.stmt, S.SeqStmt | S.Allocate)]
        views = [site.stmt for site in self.order if isinstance(site.stmt, S.MatchBuffer | S.DeclBuffer)]
        self.aliased = symbols((*scope.views, *views))

    def readers(self, buffer: Buffer) -> list[Site[S.Stmt]]:
        return self._users(buffer, False)

    def writers(self, buffer: Buffer) -> list[Site[S.Stmt]]:
        return self._users(buffer, True)

    def _users(self, buffer: Buffer, writing: bool) -> list[Site[S.Stmt]]:
        if buffer in self.aliased:
            raise ScheduleError(
                f"`{buffer.name}` is also reached through a view, so its uses cannot be told apart"
            )
        return [site for site in self.stages if buffer in uses(site.stmt)[writing]]

    def allocation(self, buffer: Buffer) -> Site[S.Stmt] | None:
        """Where the buffer is made, if it is an intermediate of this scope."""
        made = (site for site in self.order if isinstance(site.stmt, S.Allocate))
        return next((site for site in made if defined(site.stmt) is buffer), None)

    def is_before(self, a: Site[S.Stmt], b: Site[S.Stmt]) -> bool:
        return self.order.index(a) < self.order.index(b)

    def between(self, first: Site[S.Stmt], last: Site[S.Stmt]) -> list[Site[S.Stmt]]:
        """The stages from the start of one statement to the end of another."""
        start = self.order.index(first)
        stop = max(at for at, site in enumerate(self.order) if site.is_under(last))
        return [site for site in self.order[start : stop + 1] if site in self.stages]

    def producers(self, block: Site[S.Block]) -> list[Site[S.Stmt]]:
        found = {writer for buffer in uses(block.stmt).reads for writer in self.writers(buffer)}
        return [site for site in self.stages if site in found and self.is_before(site, block)]

    def consumers(self, block: Site[S.Block]) -> list[Site[S.Stmt]]:
        found = {reader for buffer in uses(block.stmt).writes for reader in self.readers(buffer)}
        return [site for site in self.stages if site in found and self.is_before(block, site)]

    def is_invariant(self, buffer: Buffer, reader: Site[S.Stmt]) -> bool:
        """Whether each element that `reader` can see has one value only, however often it is written."""
        pending, seen = [(buffer, reader)], set()
        while pending:
            buffer, reader = pending.pop()
            writers = self.writers(buffer)
            if (buffer, reader) in seen or not writers:
                continue
            seen.add((buffer, reader))
            last = writers[-1].stmt
            if not (isinstance(last, S.Block) and len(writers) == 1 and self.is_before(writers[0], reader)):
                return False
            reducing = loop_variables(last, reduce=True)
            if why_impure(writers[0]) or any(loop.stmt.loop_var in reducing for loop in reader.loops):  # type: ignore[arg-type]
                return False
            pending += [(source, writers[0]) for source in uses(last).inputs]
        return True


def why_impure(site: Site[S.Block], in_place: bool = False) -> str | None:
    """Why the block is not a function of its spatial axes, safe to run again or elsewhere.

    With `in_place` a point may also read its own elements, so it is safe to move but not to repeat.
    """
    block = site.stmt
    if any(axis.kind not in ("spatial", "reduce") for axis in block.axes):
        return "it has a scan or opaque axis"
    if not only_loops(site.path[len(site.scope.path) : -1]):
        return "it stands under an `if` or a `while`"
    visible = {*S.find_statements(block, S.Bind), *S.statements(site.scope.stmt.body)}
    local = {loop.stmt.loop_var for loop in site.loops}
    local |= {let.var for let in S.find_statements(site.scope.stmt, S.Bind) if let not in visible}
    for var in find((block.body, *(axis.stop for axis in block.axes)), E.Var):
        if var in local:
            return f"it uses `{var.name}` directly, and not through an axis"
    known = site.scope.inside
    points = [S.For(axis.var, axis.start, axis.stop, S.seq()) for axis in block.axes]
    found = footprint(S.nest(points, block.body), known, site.views)
    if any(not is_harmless(effect) for effect in found.effects):
        return "it prints or exits early"
    spatial = {axis.var for axis in block.axes if axis.kind == "spatial"}
    if block.init is None and len(spatial) < len(block.axes):
        return "it is a reduction with no T.init()"
    for buffer in found.writes:
        group = found.by_buffer[buffer]
        if not in_place and first_unwritten(group):
            return f"it reads the old value of `{buffer.name}`"
        for conflict in pairs(group):
            recovered = determined_loops(known, conflict)
            if recovered is not None and not spatial <= recovered:
                return f"its points depend on each other: {conflict.describe()}"
    return None


def is_harmless(effect: Node) -> bool:
    """External functions are taken to touch nothing but the pointers that they are given."""
    return not isinstance(effect, S.Stmt) and getattr(effect, "op", "") not in ("print", "breakpoint")


def require_pure(site: Site[S.Block], in_place: bool = False) -> None:
    if reason := why_impure(site, in_place):
        raise ScheduleError(f"{site} cannot be computed elsewhere: {reason}")


def covers_axes(site: Site[S.Block], axes: Collection[S.Axis]) -> bool:
    """Whether the loops bring the block to every value of these axes, for any value that the others get."""
    block, used = site.stmt, set(find(tuple(axis.value for axis in axes), E.Var))
    every = len(axes) == len(block.axes)
    moving = [loop.stmt for loop in site.loops if every or loop.stmt.loop_var in used]
    known = site.scope.inside if every else site.known
    unknown = {loop.loop_var: extent_of(known, loop) for loop in moving}
    fresh = {var: E.Var(var.name, var.dtype) for var in unknown}
    rename = functools.partial(known.substitute, values={var: Poly.of(new) for var, new in fresh.items()})
    facts, complete = site.known.implied(block.predicate) if block.predicate is not None else ([], True)
    values = [rename(site.known.assume(block.predicate).poly(axis.value)) for axis in axes]
    spans = {fresh[var]: Extent(*map(rename, span)) for var, span in unknown.items()}
    known = with_ranges(known, block.axes)
    solved = invert(known, values, [Poly.of(axis.var) for axis in axes], spans)
    if solved is None or (not complete and (every or not used.isdisjoint(find(block.predicate, E.Var)))):
        return False
    needed = [rename(fact) for fact in facts if every or not used.isdisjoint(fact.vars)]
    for var, span in spans.items():
        needed += [Poly.of(var) - span.low, span.high - Poly.of(var)]
    return all(known.nonnegative(known.substitute(fact, solved)) for fact in needed)
