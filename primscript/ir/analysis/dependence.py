"""Dependences and their directions: the one query behind reordering, threads, vectors, fission and fusion.

Two accesses are described by linear facts about two copies of the loop variables. A direction is ruled out
if it contradicts those, or if the element determines the loop's variable.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from primscript.ir.analysis.access import Access, footprint
from primscript.ir.analysis.aliasing import determined_loops, shared_loops
from primscript.ir.arith import Analyzer, Atom, Poly
from primscript.ir.arith.elimination import contradict
from primscript.ir.arith.poly import compound, leaf
from primscript.ir.core import Buffer, E, S, replace

Signs = Mapping[E.Var, int]  # for some loops, the sign of the second access's iteration less the first's
_MOST_PAIRS = 400
_MARK = Buffer("mark", ())  # a load of it tells where a statement's accesses begin


class Conflict(NamedTuple):
    """A write and another access, which may be that same write, that were not proved apart."""

    write: Access
    other: Access

    def describe(self) -> str:
        name = self.write.buffer.name
        verb = "writes" if self.other.is_write else "reads"
        first = f"{_place(self.write)} writes {_element(name, self.write)}"
        if self.other is self.write:
            return f"{first} in more than one iteration"
        return f"{first} and {_place(self.other)} {verb} {_element(name, self.other)}"


def _place(access: Access) -> str:
    block = access.context.block
    return f"block `{block.name_hint}`" if block else "one statement"


def _element(name: str, access: Access) -> str:
    return f"`{name}[{', '.join(map(repr, access.indices))}]`" if access.indices else f"`{name}`"


class Dependence:
    """When two accesses of one footprint may touch the same element. `known` holds outside it."""

    def __init__(self, known: Analyzer, first: Access, second: Access) -> None:
        self.known, self.first, self.second = known, first, second
        self.loops = [loop.loop_var for loop in shared_loops([first, second])]
        self.determined = determined_loops(known, [first, second])

    def allows(self, signs: Signs) -> bool:
        if self.determined is None or any(signs.get(var) for var in self.determined):
            return False
        facts = list(self._facts)
        for var, sign in (dict.fromkeys(self.determined, 0) | dict(signs)).items():
            distance = self._copies[var] - Poly.of(var)
            facts += [distance * sign - 1] if sign else [distance, -distance]
        return not contradict(facts)

    def is_carried_by(self, var: E.Var) -> bool:
        """Whether it joins two iterations of that loop, in one iteration of those outside."""
        outside = dict.fromkeys(self.loops[: self.loops.index(var)], 0)
        signs = (1,) if self.first is self.second else (1, -1)
        return any(self.allows(outside | {var: sign}) for sign in signs)

    def directions(self, loops: Sequence[E.Var]) -> list[tuple[int, ...]]:
        """Each direction vector over these loops that is not ruled out."""
        found: list[tuple[int, ...]] = [()]
        for _ in loops:
            longer = ((*vector, sign) for vector in found for sign in (-1, 0, 1))
            found = [vector for vector in longer if self.allows(dict(zip(loops, vector, strict=False)))]
        return found

    @functools.cached_property
    def _copies(self) -> dict[E.Var, Poly]:
        """The second access's own names for what varies."""
        return {var: Poly.of(E.Var(var.name, var.dtype)) for var in self.second.moving}

    @functools.cached_property
    def _facts(self) -> list[Poly]:
        def copied(poly: Poly) -> Poly:
            """With no simplifying, since what is known of a variable is not known of its copy."""
            return poly if poly.vars.isdisjoint(self._copies) else Analyzer().substitute(poly, self._copies)

        facts = [*_domain(self.first), *map(copied, _domain(self.second))]
        for ours, theirs in zip(self.first.polys or (), self.second.polys or (), strict=False):
            gap = ours - copied(theirs)
            facts += [] if ours.volatile or theirs.volatile else [gap, -gap]
        atoms = dict.fromkeys(a for fact in facts for poly in (fact, *fact.operands()) for a in poly.atoms)
        facts += [fact for atom in atoms for fact in _meaning(self.known, atom)]
        return facts + [fact for fact in self.known.facts if atoms.keys() >= set(fact.atoms)]


def _domain(access: Access) -> list[Poly]:
    """The bounds of its loops, and its guards."""
    facts = [guard for guard in access.context.guards if not guard.volatile]
    for var in sorted(access.moving, key=lambda var: var.serial):
        if (bounds := access.known.ranges.get(leaf(var))) is not None:
            facts += [Poly.of(var) - bounds[0], bounds[1] - Poly.of(var)]
    return facts


def _meaning(known: Analyzer, atom: Atom) -> list[Poly]:
    """Linear facts about an atom."""
    value = Poly.of(atom)
    if atom.op in ("min", "max"):
        return [(side - value) * (1 if atom.op == "min" else -1) for side in (atom.a, atom.b)]
    if atom.height and (atom.b.constant or 0) > 0:
        remainder = atom.a - Poly.of(compound("div", atom.a, atom.b)) * atom.b
        same = [value - remainder, remainder - value] if atom.op == "mod" else []
        return [remainder, atom.b - 1 - remainder, *same]
    if atom in known.ranges:
        return [value - known.ranges[atom][0], known.ranges[atom][1] - value]
    low = known.atom_interval(atom)[0]
    return [value - int(low)] if low >= 0 else []


def distinct(accesses: Sequence[Access]) -> list[Access]:
    """One access of each kind. A write stands for the reads that look the same."""
    kinds: dict[object, Access] = {}
    for access in sorted(accesses, key=lambda access: not access.is_write):
        indices = None if access.polys is None else tuple(access.polys)
        key = access.buffer, indices, access.context.loops, access.context.guards
        kinds.setdefault((key, isinstance(access.node, E.Atomic) and access.node.op), access)
    return list(kinds.values())


def pairs(accesses: Sequence[Access]) -> Iterator[Conflict]:
    """Each write, with each access that it must be ordered against."""
    kinds = distinct(accesses)
    for position, write in enumerate(kinds):
        for other in kinds[position:] if write.is_write else ():
            if not (isinstance(write.node, E.Atomic) and getattr(other.node, "op", None) == write.node.op):
                yield Conflict(write, other)


def carried(known: Analyzer, loop: S.For, accesses: Sequence[Access]) -> Conflict | None:
    """Two accesses to one buffer that different iterations of `loop` may make to the same element.

    The accesses come from the footprint of `loop`, outside which `known` holds.
    """
    kinds = distinct(accesses)
    if len(kinds) > 2 and loop.loop_var in (determined_loops(known, kinds) or ()):
        return None
    for count, conflict in enumerate(pairs(kinds)):
        if count > _MOST_PAIRS or Dependence(known, *conflict).is_carried_by(loop.loop_var):
            return conflict
    return None


def reverses(dependence: Dependence, old: Sequence[E.Var], new: Sequence[E.Var]) -> bool:
    """Whether nesting the outermost loops in a new order could swap the two accesses."""
    free = [var for var in old if var not in (dependence.determined or ())]
    order = [free.index(var) for var in new if var in free]
    if dependence.determined is None or order == sorted(order):
        return False
    # A vector is reversed if its first entry that is not zero has another sign in the new order.
    for first, second in itertools.combinations(range(len(free)), 2):
        ahead = {*range(first), *order[: order.index(second)]}
        if first not in ahead:
            zeros = {free[at]: 0 for at in ahead}
            if any(dependence.allows(zeros | {free[first]: sign, free[second]: -sign}) for sign in (1, -1)):
                return True
    return False


def runs_backward(known: Analyzer, loop: S.For, earlier: Sequence[Access], later: Sequence[Access]) -> bool:
    """Whether a `later` statement of the loop's body may touch an element before an `earlier` one does.

    If so, the two cannot be given a loop each, and two such loops cannot be fused.
    """
    every = itertools.product(distinct(earlier), distinct(later))
    conflicts = [(a, b) for a, b in every if a.buffer is b.buffer and (a.is_write or b.is_write)]
    backward = (Dependence(known, *pair).allows({loop.loop_var: -1}) for pair in conflicts)
    return len(conflicts) > _MOST_PAIRS or any(backward)


def accesses_by_part(known: Analyzer, loop: S.For, parts: Sequence[S.Stmt]) -> list[list[Access]]:
    """The accesses of each statement, if together they were the loop's body, without those to its locals."""
    marks = [S.Evaluate(E.BufferLoad(_MARK, ())) for _ in parts]
    body = S.seq(*itertools.chain.from_iterable(zip(marks, parts, strict=True)))
    found = footprint(replace(loop, body=body), known)
    groups: list[list[Access]] = []
    for access in found.accesses:
        if access.buffer is _MARK:
            groups.append([])
        elif groups and access.buffer not in found.allocated:
            groups[-1].append(access)
    return groups
