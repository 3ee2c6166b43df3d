"""Whether an index is inside its buffer: always, never, or under a condition on the sizes."""

import ast
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from primscript.ir.analysis.access import Context
from primscript.ir.analysis.witness import Condition, Point, find_point, plain, unknowns_of
from primscript.ir.arith import Analyzer, Atom, Poly
from primscript.ir.arith.poly import as_condition
from primscript.ir.arith.region import merge_ragged_splits, sweep
from primscript.ir.core import Buffer, E, ops
from primscript.ir.core.dtype import INT64
from primscript.ir.core.errors import BoundsError
from primscript.ir.core.span import Span

_GUARDS_TRIED = 4
_CHOICES_FOLLOWED = 4
_LONGEST_ARRAY = 2**48
MOST_ELEMENTS = 2**62


class Limit(NamedTuple):
    """The claim `0 <= value < extent`. In `message`, `{index}` and `{extent}` stand for their values."""

    value: E.PrimExpr
    extent: E.PrimExpr
    message: str
    span: Span | None
    axis: int | None = None  # which index of the subscript at `span` it is


def axis_limit(buffer: Buffer, axis: int, index: E.PrimExpr, span: Span | None) -> Limit:
    nouns = {1: ("elements",), 2: ("rows", "columns")}.get(len(buffer.shape))
    size = f"{{extent}} {nouns[axis]}" if nouns else f"extent {{extent}} on axis {axis}"
    message = f"index out of bounds: `{buffer.name}` has {size}, but the index is {{index}}"
    return Limit(index, buffer.shape[axis], message, span, axis)


def may_overflow(known: Analyzer, buffer: Buffer) -> bool:
    """Whether the product of the extents might not fit in 64 bits."""
    ranges = [known.interval(known.exact(extent)) for extent in buffer.shape]
    sizes = (_LONGEST_ARRAY if math.isinf(high) else max(high, -low) for low, high in ranges)
    return len(ranges) > 1 and math.prod(sizes) >= MOST_ELEMENTS


def _ends(index: E.PrimExpr) -> list[E.PrimExpr] | None:
    """Scalars between which all the lanes lie."""
    if isinstance(index, E.Ramp):
        return [index.base, index.base + index.stride * (index.lanes - 1)]
    if isinstance(index, E.Broadcast):
        return [index.value]
    return [index] if index.dtype.lanes == 1 else None


def unproved(known: Analyzer, limit: Limit, choices: int = _CHOICES_FOLLOWED) -> list[Poly] | None:
    """The facts `p >= 0` that the limit needs and `known` lacks. None if there is no saying."""
    if choices and isinstance(index := limit.value, E.Select):
        cases = (
            unproved(known.assume(index.condition, holds), limit._replace(value=value), choices - 1)
            for value, holds in ((index.true_value, True), (index.false_value, False))
        )
        return [] if all(case == [] for case in cases) else None
    last = known.exact(limit.extent) - 1
    if (ends := _ends(limit.value)) is None or last.volatile:
        return None
    needed = (goal for index in map(known.poly, ends) for goal in (index, last - index))
    goals = [goal for goal in needed if not known.nonnegative(goal)]
    if goals and not known.nonnegative(last) and all(map(known.with_facts(last).nonnegative, goals)):
        return [last]  # an index that is clamped or wrapped only needs there to be an element
    return goals


def violation(entry: Analyzer, sizes: Collection[E.Var], at: Context, limit: Limit) -> BoundsError | None:
    """An error, if some iteration breaks the limit whatever the sizes and the data are."""
    unknowns = unknowns_of(at.known, at.loops) if at.certain else None
    if unknowns is None:
        return None
    extent, moving = at.known.exact(limit.extent), {unknown.var for unknown in unknowns}
    for index in map(at.known.exact, _ends(limit.value) or ()):
        for excess in (index - extent, -index - 1):
            worst = None if excess.volatile else sweep(at.known, excess, moving)
            if worst is None or not at.known.nonnegative(worst.high):
                continue
            point = find_point(entry, sizes, unknowns, list(map(Condition, (excess, *at.guards))))
            if point is not None:
                return _error(entry, limit, index, extent, point)
    return None


def _error(known: Analyzer, limit: Limit, index: Poly, extent: Poly, point: Point) -> BoundsError:
    span, message = limit.span, limit.message
    values = ", ".join(f"{var.name} = {plain(value)}" for var, value in point.items() if var in index.vars)
    if limit.axis is not None:
        written = _index_span(span, limit.axis) if span else None
        span = written or span
        if values:
            text = written.snippet if written else limit.value
            message = message.replace("the index is", f"`{text}` reaches")
    for key, poly in (("{index}", index), ("{extent}", extent)):
        message = message.replace(key, plain(known.substitute(poly, point)))
    if limit.axis is not None and (index.constant or 0) < 0:
        message += f"; an index does not count from the end, so write `{plain(extent + index)}` or use `len`"
    return BoundsError(message + (f" when {values}" if values else ""), span)


def _index_span(span: Span, axis: int) -> Span | None:
    """One index of the subscript at `span`, as the user wrote it."""
    text = span.snippet
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return None
    if not isinstance(tree, ast.Subscript) or "\n" in text:
        return None
    parts = tree.slice.elts if isinstance(tree.slice, ast.Tuple) else [tree.slice]
    if axis >= len(parts):
        return None
    from_index = text.encode()[parts[axis].col_offset :].decode()
    return span.narrow_again(from_index).narrow_again(ast.get_source_segment(text, parts[axis]) or "")


class Hoisted(NamedTuple):
    """A condition that can be tested outside the loop at `depth`, and settles a limit inside it."""

    depth: int
    condition: E.PrimExpr


def hoist(at: Context, goals: list[Poly], depths: Mapping[E.Var | Buffer, int]) -> Hoisted | None:
    """The outermost place at which a test can establish all the goals."""
    if any(goal.volatile for goal in goals):
        return None
    loops = [loop.loop_var for loop in at.loops]
    lets = {var for goal in goals for var in goal.vars}.difference(loops)
    for depth in range(max((depths.get(var, len(loops)) for var in lets), default=0), len(loops)):
        tests = []
        for goal in goals:
            bounds = _lower_bounds(at, goal, set(loops[depth:]))
            outside = (low for low in bounds if all(depths.get(v, depth + 1) <= depth for v in low.vars))
            options = [_holds(at.known, low) for low in outside]
            tests += [ops.any_of(*options)] if options else []
        if len(tests) == len(goals):
            return Hoisted(depth, ops.all_of(*tests))
    return None


def _lower_bounds(at: Context, goal: Poly, moving: set[E.Var]) -> list[Poly]:
    """Each is at most `goal` wherever the guards hold, and is not known to be negative."""
    merged = merge_ragged_splits(at.known, [goal], moving, at.guards)
    related = [guard for guard in reversed(at.guards) if not (guard.vars & goal.vars).isdisjoint(moving)]
    spans = [sweep(merged.known, merged.indices[0], merged.moving)]
    spans += [sweep(at.known, goal - guard, moving) for guard in related[:_GUARDS_TRIED]]
    return [low for low in dict.fromkeys(span.low for span in spans if span) if not at.known.positive(-low)]


def _holds(known: Analyzer, fact: Poly) -> E.PrimExpr:
    """`fact >= 0`, in a test that fails where its own arithmetic would overflow."""
    rooms: dict[Atom, int] = {}
    for monomial, coefficient in fact:
        weight, degree, leaves = _growth(Poly({monomial: coefficient}))
        room = int((2**62 / weight / len(fact.terms)) ** (1 / max(degree, 1)))
        for atom in leaves:
            low, high = known.atom_interval(atom)
            if max(-low, _LONGEST_ARRAY if math.isinf(high) else high) > room:
                rooms[atom] = min(room, rooms.get(atom, room))
    tests = []
    for atom, room in rooms.items():
        value = ops.cast(atom.expr, INT64)
        tests += [value <= room, value >= (-room if atom.expr.dtype.kind == "int" else 0)]
    return ops.all_of(*tests, as_condition(fact))


def _growth(poly: Poly) -> tuple[int, int, list[Atom]]:
    """Its leaves, and a weight and degree such that no part exceeds `weight * largest_leaf ** degree`."""
    total, highest, leaves = 0, 0, []
    for monomial, coefficient in poly:
        weight, degree = abs(coefficient), 0
        for atom in monomial:
            parts = [_growth(atom.a), _growth(atom.b)] if atom.height else [(1, 1, [atom])]
            weight *= max(part[0] for part in parts)
            degree += max(part[1] for part in parts)
            leaves += [leaf for part in parts for leaf in part[2]]
        total, highest = total + weight, max(highest, degree)
    return total, highest, leaves


def is_inside(known: Analyzer, load: E.BufferLoad) -> bool:
    """Whether a load is in bounds whatever conditions are around it."""
    for index, size in zip(load.indices, load.buffer.shape, strict=True):
        ends = _ends(index)
        if ends is None or not all(known.within(known.poly(end), known.poly(size)) for end in ends):
            return False
    return True
