"""Turn accesses through a view into accesses of the buffer behind it.

V = T.match_buffer(A[i, 4:8], (4,))
V[j] = 0                               ->   A[i, 4 + j] = 0

A `T.decl_buffer` of another shape or dtype stays, for `flatten_buffers`.
"""

import collections
from typing import Any

from primscript.ir.analysis.access import matched_dimensions, matched_indices
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, find, ops, replace, rewrite, substitute, walk
from primscript.ir.core.buffer import BufferRegion, Range
from primscript.ir.core.dtype import INT64
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.functions import address_of
from primscript.ir.core.intrinsics import is_volatile


def resolve_views(func: PrimFunc) -> PrimFunc:
    if not any(isinstance(stmt, S.MatchBuffer | S.DeclBuffer) for stmt in S.walk_statements(func.body)):
        return func
    body = S.map_statements(func.body, _without_regions)
    return func.with_body(_merge_whole_views(_resolve(body, {*func.params, *func.sizes})))


def _without_regions(stmt: S.Stmt) -> S.Stmt | None:
    return replace(stmt, reads=(), writes=()) if isinstance(stmt, S.Block) else None


def _resolve(body: S.Stmt, bound: set[Any]) -> S.Stmt:
    done: list[S.Stmt] = []
    pending = collections.deque(S.statements(body))
    while pending:
        stmt = pending.popleft()
        if isinstance(stmt, S.MatchBuffer):
            pending = collections.deque(S.statements(_inline(stmt, S.seq(*pending), bound)))
            continue
        defined = [axis.var for axis in getattr(stmt, "axes", ())]
        bound.update(defined, (getattr(stmt, name) for name in ("var", "loop_var") if hasattr(stmt, name)))
        done.append(S.map_bodies(stmt, lambda inner: _resolve(inner, bound)))
    return S.seq(*done)


def view_strides(match: S.MatchBuffer) -> list[E.PrimExpr]:
    """How many of the source's elements each dimension of the view steps over."""
    strides = match.source.buffer.element_strides()
    return [strides[dimension] for dimension in matched_dimensions(match)]


def _inline(match: S.MatchBuffer, rest: S.Stmt, bound: set[Any]) -> S.Stmt:
    # The region's corner is evaluated where the view is declared.
    corners = address_of(match.source).indices
    lets = {corner: E.Var("corner", corner.dtype) for corner in corners if is_volatile(corner)}
    values = _view_variables(match, bound)
    fixed = replace(match, source=substitute(match.source, lets))

    def redirect(item: Any) -> Node | None:
        if not item.plan.references or item.buffer is not match.buffer:
            return None
        if isinstance(item, BufferRegion):
            return BufferRegion(fixed.source.buffer, _region(fixed, item))
        indices = item.indices or (ops.index(0),) * len(match.buffer.shape)
        return replace(item, buffer=fixed.source.buffer, indices=matched_indices(fixed, indices))  # type: ignore[no-any-return]

    binds = (S.Bind(var, value) for value, var in lets.items())
    return S.seq(*binds, *_region_checks(fixed, rest), rewrite(rest, redirect, values))


def _region_checks(match: S.MatchBuffer, rest: S.Stmt) -> list[S.Stmt]:
    """Whoever is given a view's pointer may touch all of it, so all of it must be in the source."""
    if not any(pointer.buffer is match.buffer for pointer in find(rest, E.Address)):
        return []
    _check_strides(match)
    source = match.source.buffer
    message = E.StringImm(f"index out of bounds: the region at {{index}} reaches outside `{source.name}`")
    checks: list[S.Stmt] = []
    for part, size in zip(match.source.ranges(), source.shape, strict=True):
        start, room = ops.cast(part.start, INT64), ops.cast(size, INT64) - part.extent + 1
        checks.append(S.Evaluate(E.Call(INT64, "check_index", (start, room, message), match.span)))
    return checks


def _check_strides(match: S.MatchBuffer) -> None:
    view = match.buffer
    for extent, declared, real in zip(view.shape, view.strides, view_strides(match), strict=False):
        is_fixed = E.int_value(extent) != 1 and E.int_value(declared) is not None
        if is_fixed and not Analyzer().equal(declared, real):
            problem = f"`{view.name}` is declared with a stride of {declared}"
            found = f"that of its region is `{Analyzer().simplify(real)}`"
            hint = "declare the stride as a new variable, or copy the region"
            raise ProgramError(f"{problem}, but {found}; {hint}", match.span)


def _view_variables(match: S.MatchBuffer, bound: set[Any]) -> dict[E.Var, E.PrimExpr]:
    """What the new variables in a view's shape, strides and offset stand for."""
    view, ranges = match.buffer, match.source.ranges()
    pairs = [
        *zip(view.shape, (ranges[dimension].extent for dimension in matched_dimensions(match)), strict=True),
        *zip(view.strides, view_strides(match), strict=False),
        (view.elem_offset, ops.index(0)),  # because the view's `data` points at its first element
    ]
    return {var: ops.cast(x, var.dtype) for var, x in pairs if isinstance(var, E.Var) and var not in bound}


def _region(match: S.MatchBuffer, inner: BufferRegion) -> tuple[E.PrimExpr | Range, ...]:
    starts = matched_indices(match, [part.start for part in inner.ranges()])
    lasts = matched_indices(match, [part.stop - 1 for part in inner.ranges()])
    ends = zip(starts, lasts, strict=True)
    return tuple(a if Analyzer().equal(a, b) else Range(*ops.unify(a, b + 1)) for a, b in ends)


def _merge_whole_views(body: S.Stmt) -> S.Stmt:
    """A view that is the only use of new memory becomes that memory."""
    uses = collections.Counter(item.buffer for item in walk(body) if item.plan.references)  # type: ignore[attr-defined]
    mapping: dict[Node, Node] = {}
    for sequence in S.find_statements(body, S.SeqStmt):
        fresh = {s.buffer: s for s in sequence.seq if isinstance(s, S.Allocate) and not s.values}
        for view in sequence.seq:
            if isinstance(view, S.DeclBuffer) and isinstance(view.data, E.Address) and not view.data.indices:
                source = view.data.buffer
                alone = source in fresh and uses[source] == 1 and not _escapes(body, view)
                if alone and _same_memory(view.buffer, source):
                    scoped = replace(view.buffer, storage_scope=source.storage_scope)
                    mapping[view] = replace(fresh[source], buffer=scoped)
                    mapping |= {fresh[source]: S.seq(), view.buffer: scoped}
    return substitute(body, mapping)


def _escapes(body: S.Stmt, view: S.DeclBuffer) -> bool:
    """Whether the pointer that a view is declared on is used anywhere else."""
    return any(item is view.data for item in walk(body, lambda item: item is not view))


def _same_memory(view: Buffer, source: Buffer) -> bool:
    dense = not view.strides and structural_equal(view.elem_offset, source.elem_offset)
    return dense and view.dtype == source.dtype and Analyzer().equal(view.size, source.size)
