"""Making a tile of loops one block, and replacing that block by an intrinsic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from primscript.ir.analysis.regions import with_regions
from primscript.ir.analysis.symbols import fresh_copy, perfect_nest
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.region import sweep
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, find, ops, replace, substitute
from primscript.ir.core.buffer import BufferRegion, Range
from primscript.ir.core.errors import ScheduleError, suggest
from primscript.ir.core.expr import Var
from primscript.ir.core.node import Role, children
from primscript.ir.passes.lower_init import split_predicate, without_init
from primscript.ir.schedule.caching import Staged
from primscript.ir.schedule.factoring import separate_init
from primscript.ir.schedule.site import Kernel, Site, common_site, position


@dataclass(frozen=True)
class TensorIntrin:
    """A tile's computation, `desc`, and the code that replaces it, `impl`. They are trusted to agree."""

    desc: PrimFunc
    impl: PrimFunc
    _registered: ClassVar[dict[str, TensorIntrin]] = {}

    @staticmethod
    def register(name: str, desc: PrimFunc, impl: PrimFunc, override: bool = False) -> None:
        """Make the pair available to `Schedule.tensorize` under a name."""
        if name in TensorIntrin._registered and not override:
            hint = "pass override=True to replace it"
            raise ScheduleError(f"the intrinsic {name!r} is already registered; {hint}")
        kinds = [[(b.dtype, len(b.shape)) for b in func.buffers] for func in (desc, impl)]
        if kinds[0] != kinds[1] or len(impl.params) != len(impl.buffers):
            raise ScheduleError(f"the two functions of {name!r} must take the same buffers, and nothing else")
        TensorIntrin._registered[name] = TensorIntrin(desc, impl)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> TensorIntrin | None:
        registered = TensorIntrin._registered
        if name not in registered and not allow_missing:
            raise ScheduleError(f"no intrinsic {name!r} is registered{suggest(name, registered)}")
        return registered.get(name)


def blockize(loop: Site[S.For]) -> Staged:
    """Each axis becomes `outer * tile + inner`, with an outer block over the tiles."""
    loops = perfect_nest(loop.stmt)
    block = loops[-1].body
    if not isinstance(block, S.Block):
        raise ScheduleError(f"{loop} must hold just loops around one block")
    known, moving = loop.known.enter_all(loops), {header.loop_var for header in loops}
    outer, inner, values = [], [], {}
    for axis in block.axes:
        tile, own = _divide(axis, known, moving)
        outer.append(tile)
        inner += [] if own is None else [own]
        values[axis.var] = tile.var if own is None else tile.var * own.stop + own.var
        if own is not None and E.int_value(tile.stop) == 1:
            values[axis.var] = own.var
    ragged, others = split_predicate(block, moving)
    if not moving.issuperset(find(tuple(ragged), Var)):
        hint = "pad it first, as `pad_einsum` does"
        raise ScheduleError(f"the tiles of block `{block.name_hint}` are ragged; {hint}")
    tile_body = substitute(block.body, values)
    tile_block = replace(block, axes=tuple(inner), predicate=ops.all_of(*ragged), body=tile_body)
    body = S.nest(loops, with_regions(tile_block))
    if block.init is not None and any(axis.kind == "reduce" for axis in outer):
        start = separate_init(tile_block, loops, loop)
        body = S.seq(S.Init(start), S.nest(loops, with_regions(without_init(tile_block))))
    made = with_regions(S.Block(f"{block.name_hint}_o", tuple(outer), ops.all_of(*others), body))
    return loop.replace(made), made


def _divide(axis: S.Axis, known: Analyzer, moving: set[Var]) -> tuple[S.Axis, S.Axis | None]:
    dtype = axis.var.dtype
    inside, outside = known.poly(axis.value).partition(moving)
    if inside == 0:
        return replace(axis, var=Var(f"{axis.var.name}_o", dtype), value=outside.to_expr(dtype)), None
    span = sweep(known, inside, moving)
    tiles, rest = outside.divide(span.size) if span else (outside, outside)
    is_whole = rest == 0 and inside.vars <= moving and E.int_value(axis.start) == 0
    if span is None or span.low != 0 or not is_whole:
        raise ScheduleError(f"`{axis.var.name} = {axis.value}` does not divide into whole tiles")
    size = span.size.to_expr(dtype)
    is_single = known.equal(axis.stop, size)
    count = ops.const(1, dtype) if is_single else known.simplify(ops.ceildiv(axis.stop, size))
    outer = replace(axis, var=Var(f"{axis.var.name}_o", dtype), stop=count, value=tiles.to_expr(dtype))
    return outer, replace(axis, var=Var(f"{axis.var.name}_i", dtype), stop=size, value=inside.to_expr(dtype))


def block_over(name: str, loops: Sequence[S.For], kinds: Sequence[str], body: S.Stmt) -> S.Block:
    """The body in a block that has an axis for each of the loops."""
    axes = tuple(map(S.axis_over, loops, kinds))
    return with_regions(S.Block(name, axes, None, substitute(body, {axis.value: axis.var for axis in axes})))


def group(blocks: Sequence[Site[S.Block]]) -> Staged:
    """One block around the neighbouring statements that hold the blocks."""
    if not blocks or any(block.parent is None for block in blocks):
        raise ScheduleError("give at least one block, and not the root")
    holder = common_site(list(blocks))
    places = [position(holder, block) for block in blocks]
    parts = [part.stmt for part in holder.parts]
    inside = parts[min(places) : max(places) + 1]
    if not all(isinstance(part, S.For | S.Block) for part in inside):
        raise ScheduleError("something other than loops and blocks stands between the blocks")
    used = set(find(tuple(inside), Var))
    loops = [site.stmt for site in blocks[0].loops if holder.is_under(site) and site.stmt.loop_var in used]
    name = "_".join(["outer", *(block.stmt.name_hint for block in blocks)]) + "_"
    made = block_over(name, loops, ["opaque"] * len(loops), S.seq(*inside))
    return holder.children[0].replace(S.seq(*parts[: min(places)], made, *parts[max(places) + 1 :])), made


def tensorize(block: Site[S.Block], name: str) -> Kernel:
    intrinsic = TensorIntrin.get(name)
    assert intrinsic is not None
    stmt = block.stmt
    whole = bool(S.find_statements(intrinsic.desc.body, S.Init)) or stmt.init is None
    matcher = _Matcher(block.inside, f"{block} does not match {name!r}")
    matcher.statements(stmt.body if whole else stmt.update, intrinsic.desc.body)
    impl = fresh_copy(intrinsic.impl.body)
    fresh: dict[Node, Node] = {var: Var(var.name, var.dtype) for var in intrinsic.impl.sizes}
    views = []
    for described, param in zip(intrinsic.desc.buffers, intrinsic.impl.buffers, strict=True):
        view = fresh[param] = replace(substitute(param, fresh))
        views.append(S.MatchBuffer(matcher.region(described), view))
    body = S.seq(None if whole else S.Init(S.seq(stmt.init)), *views, substitute(impl, fresh))
    imports = {key: value for key, value in intrinsic.impl.attrs.items() if key.startswith("pragma_import")}
    return block.replace(replace(with_regions(stmt), body=body, annotations=stmt.annotations | imports))


def _flat(body: S.Stmt) -> Iterator[S.Stmt]:
    """The statements with blocks and loops that run once taken away."""
    for stmt in S.statements(body):
        if isinstance(stmt, S.Block) and stmt.predicate is None:
            yield from _flat(substitute(stmt.body, stmt.bindings))
        elif isinstance(stmt, S.For) and E.int_value(stmt.extent) == 1:
            yield from _flat(substitute(stmt.body, {stmt.loop_var: stmt.start}))
        else:
            yield stmt


class _Matcher:
    """Walks a tile and its description in step, and notes where each described buffer lies."""

    def __init__(self, known: Analyzer, failure: str) -> None:
        self.known, self.failure = known, failure
        self.variables: dict[Var, Var] = {}  # the description's, and the tile's for each
        self.corners: dict[Buffer, tuple[Buffer, list[Poly]]] = {}

    def differ(self, ours: object, theirs: object) -> ScheduleError:
        first, second = (repr(part).split("\n")[0] for part in (ours, theirs))
        return ScheduleError(f"{self.failure}: it has `{first}` where the description has `{second}`")

    def statements(self, ours: S.Stmt, theirs: S.Stmt) -> None:
        first, second = list(_flat(ours)), list(_flat(theirs))
        if len(first) != len(second):
            raise self.differ(ours, theirs)
        for a, b in zip(first, second, strict=True):
            if isinstance(a, S.For) and isinstance(b, S.For):
                if not (self.known.equal(a.start, b.start) and self.known.equal(a.stop, b.stop)):
                    raise self.differ(a, b)
                self.variables[b.loop_var], self.known = a.loop_var, self.known.enter(a)
                self.statements(a.body, b.body)
            elif isinstance(a, S.Init) and isinstance(b, S.Init):
                self.statements(a.body, b.body)
            else:
                self.nodes(a, b)

    def nodes(self, ours: Node, theirs: Node) -> None:
        stack: list[tuple[Any, Any]] = [(ours, theirs)]
        while stack:
            a, b = stack.pop()
            data = [name for name, role in a.plan.roles if role is Role.DATA and not isinstance(a, Var)]
            if type(a) is not type(b) or any(getattr(a, name) != getattr(b, name) for name in data):
                raise self.differ(a, b)
            if isinstance(a, Var) and self.variables.get(b) is not a:
                raise self.differ(a, b)
            if isinstance(a, S.Bind):
                self.variables[b.var] = a.var
            if isinstance(a, E.BufferLoad | S.BufferStore):
                self.access(a, b)
                stack += [(a.value, b.value)] if isinstance(a, S.BufferStore) else []
            elif len(children(a)) != len(children(b)):
                raise self.differ(a, b)
            else:
                stack += zip(children(a), children(b), strict=True)

    def access(self, ours: Any, theirs: Any) -> None:
        extra = len(ours.indices) - len(theirs.indices)
        renamed = {var: Poly.of(own) for var, own in self.variables.items()}
        described = (self.known.substitute(self.known.poly(index), renamed) for index in theirs.indices)
        offsets = [Poly.of(0)] * extra + list(described)
        corner = [self.known.poly(at) - offset for at, offset in zip(ours.indices, offsets, strict=False)]
        fixed = all(part.vars.isdisjoint(self.variables.values()) and not part.volatile for part in corner)
        same = self.corners.setdefault(theirs.buffer, (ours.buffer, corner)) == (ours.buffer, corner)
        kinds = [(item.buffer.dtype, item.buffer.storage_scope) for item in (ours, theirs)]
        if extra < 0 or not fixed or not same or kinds[0] != kinds[1]:
            raise self.differ(*(E.BufferLoad(item.buffer, item.indices) for item in (ours, theirs)))

    def region(self, described: Buffer) -> BufferRegion:
        if described not in self.corners:
            raise ScheduleError(f"{self.failure}: the description never uses `{described.name}`")
        buffer, corner = self.corners[described]
        starts = [part.to_expr(size.dtype) for part, size in zip(corner, buffer.shape, strict=True)]
        extra = len(starts) - len(described.shape)
        sized = zip(starts[extra:], described.shape, strict=True)
        spans = (Range(*ops.unify(start, start + size)) for start, size in sized)
        return BufferRegion(buffer, (*starts[:extra], *spans))
