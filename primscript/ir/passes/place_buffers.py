"""Move each intermediate buffer into the narrowest loop that holds its uses, and shrink it to fit.

B = T.alloc_buffer((128, 64))
for i in T.parallel(128):                for i in T.parallel(128):
    for j in range(64):             ->       B = T.alloc_buffer((1, 64))
        B[i, j] = ...                        for j in range(64):
    ...                                          B[0, j] = ...

A buffer enters a serial loop only if no value passes from one iteration to another. It always
enters a parallel or thread loop, where it is private by definition.
"""

from collections.abc import Sequence
from typing import Any

from primscript.ir.analysis.access import Access, footprint, hull
from primscript.ir.analysis.coverage import first_unwritten
from primscript.ir.analysis.dependence import carried, distinct
from primscript.ir.analysis.symbols import header, shares
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, ops, replace, rewrite, substitute, walk
from primscript.ir.core.intrinsics import is_volatile
from primscript.ir.passes.remove_blocks import ALIGNMENT_KEY
from primscript.ir.passes.walker import Walker

_LARGEST_FIXED = 1 << 16  # a greater bound on a varying size is most likely just the range of a dtype


def place_buffers(func: PrimFunc) -> PrimFunc:
    func = func.with_body(_with_named_shapes(func.body))
    if not S.find_statements(func.body, S.Allocate):
        return func
    return _Shrinker().run(_Sinker().run(func))


def _with_named_shapes(body: S.Stmt) -> S.Stmt:
    """A shape that reads memory is evaluated once, where it is declared, so that the buffer can move."""
    for stmt in S.walk_statements(body):
        if isinstance(stmt, S.Allocate | S.DeclBuffer):
            parts = (*stmt.buffer.shape, *stmt.buffer.strides, stmt.buffer.elem_offset)
            lets = {part: E.Var("extent", part.dtype) for part in parts if is_volatile(part)}
            if lets:
                fixed = substitute(stmt.buffer, lets)
                binds = [S.Bind(var, value, span=stmt.span) for value, var in lets.items()]
                mapping = {stmt: S.seq(*binds, replace(stmt, buffer=fixed)), stmt.buffer: fixed}
                return _with_named_shapes(substitute(body, mapping))
    return body


class _Pass(Walker):
    def __init__(self) -> None:
        self._used: dict[S.Stmt, frozenset[Buffer]] = {}
        self._footprints: dict[S.Stmt, dict[Buffer, list[Access]]] = {}
        self.loops: list[S.For] = []

    def used(self, stmt: S.Stmt) -> frozenset[Buffer]:
        if stmt not in self._used:
            self._used[stmt] = _own_buffers(stmt).union(*map(self.used, S.bodies(stmt)))
        return self._used[stmt]

    def users(self, parts: Sequence[S.Stmt]) -> dict[Buffer, list[int]]:
        found: dict[Buffer, list[int]] = {}
        for position, part in enumerate(parts):
            for buffer in self.used(part):
                found.setdefault(buffer, []).append(position)
        return found

    def accesses(self, stmt: S.Stmt, known: Analyzer, buffer: Buffer) -> list[Access]:
        if stmt not in self._footprints:
            self._footprints[stmt] = footprint(stmt, known).by_buffer
        return self._footprints[stmt].get(buffer, [])

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if isinstance(stmt, S.SeqStmt) and any(isinstance(part, S.Allocate) for part in stmt.seq):
            for part in stmt.seq:
                if isinstance(part, S.Bind):
                    known.bind(part.var, part.value)
            stmt = S.SeqStmt(tuple(self.sequence(list(stmt.seq), known)))
        if not isinstance(stmt, S.For):
            return super().statement(stmt, known)
        self.loops.append(stmt)
        result = super().statement(stmt, known)
        self.loops.pop()
        return result

    def sequence(self, parts: list[S.Stmt], known: Analyzer) -> list[S.Stmt]:
        raise NotImplementedError


def _own_buffers(stmt: S.Stmt) -> frozenset[Buffer]:
    """The buffers that a statement uses outside its bodies."""
    items: Any = (stmt, *walk(header(stmt)))
    return frozenset(item.buffer for item in items if item.plan.references)


class _Sinker(_Pass):
    """Moves allocations one statement deeper at a time, as the walk goes down."""

    def sequence(self, parts: list[S.Stmt], known: Analyzer) -> list[S.Stmt]:
        users = self.users(parts)
        entering: dict[int, list[S.Allocate]] = {}
        for position, part in enumerate(parts):
            if isinstance(part, S.Allocate):
                where = users.get(part.buffer, [])
                movable = len(where) == 1 and part.values is None
                if not where:
                    parts[position] = S.seq()
                elif movable and self.enters(part.buffer, parts[where[0]], known):
                    entering.setdefault(where[0], []).append(part)
                    parts[position] = S.seq()
        return [self.insert(part, entering[at]) if at in entering else part for at, part in enumerate(parts)]

    def insert(self, holder: S.Stmt, allocations: list[S.Allocate]) -> S.Stmt:
        def extend(body: S.Stmt) -> S.Stmt:
            return S.seq(*(allocate for allocate in allocations if allocate.buffer in self.used(body)), body)

        return S.map_bodies(holder, extend)

    def only_body(self, buffer: Buffer, holder: S.Stmt) -> S.Stmt | None:
        using = [body for body in S.bodies(holder) if buffer in self.used(body)]
        return using[0] if len(using) == 1 and buffer not in _own_buffers(holder) else None

    def enters(self, buffer: Buffer, holder: S.Stmt, known: Analyzer) -> bool:
        body = self.only_body(buffer, holder)
        if body is None or (isinstance(holder, S.For) and shares(holder, buffer)):
            return body is not None
        parallel = isinstance(holder, S.For) and holder.kind in (S.ForKind.PARALLEL, S.ForKind.THREAD_BINDING)
        if (parallel and not buffer.is_scalar) or self.must_be_private(buffer, holder, known):
            return True
        if buffer.is_scalar or not isinstance(holder, S.For):
            return not buffer.is_scalar and not isinstance(holder, S.While)
        if holder.is_concurrent:
            return False
        runs_once = E.int_value(holder.extent) == 1
        if runs_once or first_unwritten(self.accesses(body, known.enter(holder), buffer)) is None:
            return True
        alone = not any(shares(loop, buffer) for loop in self.loops)
        return alone and carried(known, holder, self.accesses(holder, known, buffer)) is None

    def must_be_private(self, buffer: Buffer, holder: S.Stmt | None, known: Analyzer) -> bool:
        """Whether all uses are in a loop, here or further in, whose iterations would race on one copy."""
        while holder is not None and (body := self.only_body(buffer, holder)) is not None:
            if isinstance(holder, S.For):
                racing = holder.is_concurrent and not shares(holder, buffer)
                if racing and carried(known, holder, self.accesses(holder, known, buffer)):
                    return True
                known = known.enter(holder)
            holder = body
        return False


class _Shrinker(_Pass):
    def sequence(self, parts: list[S.Stmt], known: Analyzer) -> list[S.Stmt]:
        users = self.users(parts)
        lets = [part.var for part in parts if isinstance(part, S.Bind)]
        escaped = {getattr(part.data, "buffer", None) for part in parts if isinstance(part, S.DeclBuffer)}
        layouts: dict[Buffer, tuple[Buffer, list[Poly]]] = {}
        for part in parts:
            if isinstance(part, S.Allocate) and part.values is None and part.buffer not in escaped:
                buffer = part.buffer
                using = users.get(buffer, []) if buffer.shape and not buffer.strides else []
                accesses = [a for at in using for a in self.accesses(parts[at], known, buffer)]
                if accesses and all(a.polys is not None for a in accesses):
                    threads = [loop.loop_var for loop in self.loops if shares(loop, buffer)]
                    layouts[buffer] = _fitted(part, distinct(accesses), known, [*threads, *lets])
        for at, part in enumerate(parts):
            if isinstance(part, S.Allocate) or not self.used(part).isdisjoint(layouts):
                parts[at] = _relocated(part, layouts)
        return parts


def _fitted(
    allocate: S.Allocate, accesses: list[Access], known: Analyzer, moving: list[E.Var]
) -> tuple[Buffer, list[Poly]]:
    """The smaller buffer, and the index in the old one of its first element."""
    buffer, box = allocate.buffer, hull(known, (access.box(moving) for access in accesses))
    shape, origin = [], []
    for dimension, (span, old) in enumerate(zip(box, buffer.shape, strict=True)):
        full, most = known.poly(old), known.greatest(span.size)
        if most is not None and most > _LARGEST_FIXED and not known.nonnegative(full - most):
            most = None
        size = span.size if most is None else Poly.of(most)
        smaller = not known.nonnegative(size - full) and (most is not None or known.nonnegative(full - size))
        # An index that may be out of bounds is left for the checks to see.
        if smaller and all(a.known.within((a.polys or [])[dimension], full) for a in accesses):
            shape.append(known.apply("max", size, Poly.of(0)).to_expr(old.dtype))  # its loops may be empty
            origin.append(span.low)
        else:
            shape.append(old)
            origin.append(Poly.of(0))
    strides = _aligned_strides(shape, allocate.annotations.get(ALIGNMENT_KEY, ()))
    return replace(buffer, shape=tuple(shape), strides=strides), origin


def _aligned_strides(shape: list[E.PrimExpr], alignments: Sequence[Sequence[int]]) -> tuple[E.PrimExpr, ...]:
    """Strides padded so that each `(axis, factor, offset)` has `stride % factor == offset`."""
    strides: list[E.PrimExpr] = []
    stride = ops.index(1)
    for dimension in reversed(range(len(shape) if alignments else 0)):
        for axis, factor, offset in alignments:
            stride = stride + (offset - stride) % factor if axis == dimension else stride
        strides.insert(0, stride)
        stride = stride * shape[dimension]
    return tuple(strides)


def _relocated(stmt: S.Stmt, layouts: dict[Buffer, tuple[Buffer, list[Poly]]]) -> S.Stmt:
    def move(item: Any) -> Node | None:
        if not (item.plan.references or isinstance(item, S.Allocate)) or item.buffer not in layouts:
            return None
        buffer, origin = layouts[item.buffer]
        if isinstance(item, S.Allocate):
            return S.without_annotations(replace(item, buffer=buffer), ALIGNMENT_KEY)
        moved: Node = replace(item, buffer=buffer, indices=tuple(map(_shifted, item.indices, origin)))
        return moved

    return rewrite(stmt, move)


def _shifted(index: E.PrimExpr, origin: Poly) -> E.PrimExpr:
    if isinstance(index, E.Ramp):
        return ops.ramp(_shifted(index.base, origin), index.stride, index.lanes)
    return index if origin == 0 else index - origin.to_expr(ops.promote(index.dtype, ops.index(0).dtype))
