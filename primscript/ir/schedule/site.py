"""A place in a kernel: a statement, and the way down to it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from primscript.ir.analysis.access import Footprint, footprint
from primscript.ir.arith import Analyzer
from primscript.ir.arith.region import with_ranges
from primscript.ir.core import PrimFunc, S

T = TypeVar("T", bound=S.Stmt, covariant=True)
U = TypeVar("U", bound=S.Stmt)


@dataclass(frozen=True)
class Kernel:
    """A kernel under a schedule. Its body is a block, so that "root" can be named."""

    header: PrimFunc
    root: S.Block

    @staticmethod
    def of(func: PrimFunc) -> Kernel:
        body = func.body
        if isinstance(body, S.Block) and body.name_hint == "root" and not body.axes:
            return Kernel(func, body)
        return Kernel(func, S.Block("root", (), None, body))

    @functools.cached_property
    def func(self) -> PrimFunc:
        return self.header.with_body(self.root)

    @functools.cached_property
    def top(self) -> Site[S.Block]:
        return Site(self, self.root, None)

    @functools.cached_property
    def sites(self) -> dict[object, Site[S.Stmt]]:
        """Each loop by its variable, and each block by its token."""
        return {key_of(s.stmt): s for s in self.top.below() if isinstance(s.stmt, S.For | S.Block)}

    def loop(self, loop: S.For) -> Site[S.For]:
        """Where a loop is now, after a rewrite."""
        return self.sites[loop.loop_var]  # type: ignore[return-value]

    def block(self, block: S.Block) -> Site[S.Block]:
        return self.sites[block.token]  # type: ignore[return-value]


def key_of(stmt: S.Stmt) -> object:
    assert isinstance(stmt, S.For | S.Block)
    return stmt.loop_var if isinstance(stmt, S.For) else stmt.token


class Site(Generic[T]):
    def __init__(self, kernel: Kernel, stmt: T, parent: Site[S.Stmt] | None) -> None:
        self.kernel, self.stmt, self.parent = kernel, stmt, parent

    @functools.cached_property
    def children(self) -> list[Site[S.Stmt]]:
        return [Site(self.kernel, body, self) for body in S.bodies(self.stmt)]

    def below(self, enter: Callable[[S.Stmt], bool] = lambda stmt: True) -> Iterator[Site[S.Stmt]]:
        """This site and those under it, in the order written."""
        stack: list[Site[S.Stmt]] = [self]
        while stack:
            site = stack.pop()
            yield site
            if site is self or enter(site.stmt):
                stack += reversed(site.children)

    @functools.cached_property
    def path(self) -> tuple[Site[S.Stmt], ...]:
        """From the root down to this site."""
        return (*self.parent.path, self) if self.parent else (self,)

    def above(self, kind: type[U]) -> list[Site[U]]:
        return [site for site in self.path[:-1] if isinstance(site.stmt, kind)]  # type: ignore[misc]

    def is_under(self, other: Site[S.Stmt]) -> bool:
        return other in self.path

    @property
    def scope(self) -> Site[S.Block]:
        """The nearest block around this one."""
        return (self.above(S.Block) or [self.kernel.top])[-1]

    @property
    def loops(self) -> list[Site[S.For]]:
        """The loops between the scope and here, outermost first."""
        return [loop for loop in self.above(S.For) if loop.is_under(self.scope)]

    @property
    def blocks(self) -> list[Site[S.Block]]:
        """The outermost blocks under this site."""
        found = self.below(lambda stmt: not isinstance(stmt, S.Block))
        return [site for site in found if site is not self and isinstance(site.stmt, S.Block)]  # type: ignore[misc]

    @property
    def parts(self) -> list[Site[S.Stmt]]:
        """The statements of a loop's or a block's body."""
        (body,) = self.children
        return body.children if isinstance(body.stmt, S.SeqStmt) else [body]

    def __str__(self) -> str:
        """What an error calls it."""
        stmt = self.stmt
        if isinstance(stmt, S.For):
            return f"loop `{stmt.loop_var.name}`"
        return f"block `{stmt.name_hint}`" if isinstance(stmt, S.Block) else "a statement outside any block"

    @functools.cached_property
    def known(self) -> Analyzer:
        """What holds just outside the statement."""
        return self.parent.inside if self.parent else Analyzer.of(self.kernel.header)

    @functools.cached_property
    def inside(self) -> Analyzer:
        """What holds in its body. A block's axes stay variables, so that inner blocks refer to them."""
        if isinstance(self.stmt, S.For):
            return self.known.enter(self.stmt)
        known = self.known
        if isinstance(self.stmt, S.Block):
            outer = known.assume(self.stmt.predicate)
            for axis in self.stmt.axes:
                if outer.within(outer.poly(axis.value - axis.start), outer.poly(axis.extent)):
                    known = known.enter_range(axis.var, axis.start, axis.stop)
        return known

    @functools.cached_property
    def views(self) -> list[S.MatchBuffer | S.DeclBuffer]:
        """The views that are in scope."""
        parts = (part for site in self.above(S.SeqStmt) for part in site.stmt.seq)
        return [part for part in parts if isinstance(part, S.MatchBuffer | S.DeclBuffer)]

    @functools.cached_property
    def footprint(self) -> Footprint:
        return footprint(self.stmt, self.known, self.views)

    @property
    def axes_footprint(self: Site[S.Block]) -> Footprint:
        """The accesses of a block's body, in terms of its axes."""
        return footprint(self.stmt.body, with_ranges(self.scope.inside, self.stmt.axes), self.views)

    def replace(self, new: S.Stmt) -> Kernel:
        """The kernel with another statement here. Loops that are left empty go."""
        return edit(self.kernel, {self: new})


def edit(kernel: Kernel, changes: dict[Site[S.Stmt], S.Stmt]) -> Kernel:
    """The kernel with several statements replaced, none of them inside another."""
    touched = {step for site in changes for step in site.path}

    def rebuilt(site: Site[S.Stmt]) -> S.Stmt:
        if site in changes or site not in touched:
            return changes.get(site, site.stmt)
        bodies = iter([rebuilt(child) for child in site.children])
        stmt = S.map_bodies(site.stmt, lambda _: next(bodies))
        return S.seq() if isinstance(stmt, S.For) and S.is_empty(stmt.body) else stmt

    root = rebuilt(kernel.top)
    assert isinstance(root, S.Block)
    return Kernel(kernel.header, root)


def common_site(sites: list[Site[S.Stmt]]) -> Site[S.Stmt]:
    """The innermost loop or block that is around all the sites."""
    shared = [step for step in sites[0].path[:-1] if all(site.is_under(step) for site in sites)]
    return [step for step in shared if isinstance(step.stmt, S.For | S.Block)][-1]


def only_loops(steps: Sequence[Site[S.Stmt]]) -> bool:
    """Whether a stretch of a path has no `if`, `while` or block."""
    return all(isinstance(step.stmt, S.For | S.SeqStmt | S.AttrStmt) for step in steps)


def position(holder: Site[S.Stmt], site: Site[S.Stmt]) -> int:
    """Which statement of a loop's or a block's body the site is in."""
    return next(at for at, part in enumerate(holder.parts) if site.is_under(part))


def insert(holder: Site[S.Stmt], at: int, new: S.Stmt) -> Kernel:
    parts = [part.stmt for part in holder.parts]
    return holder.children[0].replace(S.seq(*parts[:at], new, *parts[at:]))
