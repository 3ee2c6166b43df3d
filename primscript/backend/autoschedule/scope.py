"""A place among a kernel's plain loops: what is known there, and how many threads are still free."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from primscript.backend.autoschedule import sizes
from primscript.backend.autoschedule.choices import Choices
from primscript.backend.targets import Record
from primscript.ir.analysis.access import Access, Footprint, footprint
from primscript.ir.analysis.dependence import Conflict, Dependence, carried, pairs
from primscript.ir.analysis.symbols import jumps_out
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import Buffer, E, S, find
from primscript.ir.schedule.dataflow import is_harmless

_DATA_SIZE = 48  # what a count that comes from data, such as a segment's length, is taken to be


@dataclass(frozen=True)
class Scope:
    known: Analyzer
    record: Record
    choices: Choices
    threads: int
    depth: int = 0  # how many loops are around it
    is_tile: bool = False  # its rows are a tile already
    loaded: set[E.Var] = field(default_factory=set, compare=False)  # lets whose values come from data

    def enter(self, loop: S.For) -> Scope:
        sizes.suppose(loop.loop_var, self.typical(loop.start) + self.trips(loop) // 2)
        threads = 1 if loop.kind == S.ForKind.PARALLEL else self.threads
        return replace(self, known=self.known.enter(loop), depth=self.depth + 1, threads=threads)

    def under(self, condition: E.PrimExpr, holds: bool = True) -> Scope:
        return replace(self, known=self.known.assume(condition, holds))

    def bind(self, let: S.Bind) -> None:
        self.known.bind(let.var, let.value)
        if let.var.dtype.is_int and let.var.dtype.lanes == 1:
            is_opaque = let.var in self.known.poly(let.var).vars
            self.loaded.update([let.var] if is_opaque and not sizes.is_supposed(Poly.of(let.var)) else [])
            guess = _DATA_SIZE * (let.var.name != "start")
            sizes.suppose(let.var, guess if is_opaque else self.typical(let.value))

    def typical(self, value: E.PrimExpr) -> int:
        return sizes.estimate(self.known.poly(value))

    def trips(self, loop: S.For) -> int:
        """About how often the loop runs."""
        count = self.known.poly(loop.stop) - self.known.poly(loop.start)
        typical = sizes.estimate(count)
        return typical if typical > 0 else 0 if count.constant is not None else _DATA_SIZE

    def iterations(self, loop: S.For) -> Iterations:
        return _iterations(loop, self.known)


class Iterations:
    """How the iterations of a loop depend on each other."""

    def __init__(self, loop: S.For, known: Analyzer) -> None:
        self.loop, self.known = loop, known
        self.footprint: Footprint = footprint(loop, known)

    @functools.cached_property
    def obstacle(self) -> str:
        """What fixes their order whatever they read and write, if anything."""
        if jumps_out(self.loop.body, S.Break) or S.find_statements(self.loop, S.Return):
            return "it can end early"
        if not all(map(is_harmless, self.footprint.effects)):
            return "it prints"
        return "it has atomic operations" if find(self.loop, E.Atomic) else ""

    @functools.cached_property
    def conflicts(self) -> dict[Buffer, Conflict]:
        """For each buffer through which one may affect another, a pair of accesses that does it."""
        groups = self.footprint.by_buffer
        found = {buffer: carried(self.known, self.loop, groups[buffer]) for buffer in self.footprint.writes}
        return {buffer: conflict for buffer, conflict in found.items() if conflict is not None}

    @property
    def are_independent(self) -> bool:
        return not (self.obstacle or self.conflicts)

    def dependences(self, but: Collection[Buffer] = ()) -> Iterator[Dependence]:
        """One for each pair of accesses that may meet, in any of its loops, except at the buffers `but`."""
        groups = (self.footprint.by_buffer[buffer] for buffer in self.footprint.writes if buffer not in but)
        return (Dependence(self.known, *pair) for group in groups for pair in pairs(group))

    def why_ordered(self) -> str:
        """In the user's words."""
        if self.obstacle:
            return self.obstacle
        write, other = next(iter(self.conflicts.values()))
        if write.buffer.is_scalar:
            return f"it carries `{write.buffer.name}` from one iteration to the next"
        if write.polys is None or any(x.volatile or not x.vars.isdisjoint(write.locals) for x in write.polys):
            return f"two iterations may reach the same `{_text(write)}`; if they never do, write T.parallel"
        if other.is_write:
            return f"several iterations write `{_text(write)}`"
        return f"it reads `{_text(other)}`, which another iteration writes as `{_text(write)}`"


_iterations = functools.lru_cache(maxsize=256)(Iterations)


def _text(access: Access) -> str:
    span = getattr(access.node, "span", None)
    if span is not None and span.part is not None:
        return str(span.snippet)
    return f"{access.buffer.name}[{', '.join(map(str, access.indices or ()))}]"
