"""Blocks: their axes, regions, predicate and attributes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from primscript.ir.analysis.regions import with_regions
from primscript.ir.core import E, S, ops, replace, substitute, walk
from primscript.ir.core.buffer import BufferRegion, Range, region_of
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.script.ir_builder.base import IRBuilder, enclosing
from primscript.script.ir_builder.tir.frames import BodyFrame, SimpleFrame
from primscript.script.ir_builder.tir.loops import LoopFrame
from primscript.script.ir_builder.tir.statements import condition_of


class BlockFrame(BodyFrame):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.axes: list[S.Axis] = []
        self.predicate: E.PrimExpr | None = None
        self.regions: dict[str, tuple[BufferRegion, ...]] = {}
        self.attrs: dict[str, Any] = {}

    def outside(self, value: E.PrimExpr) -> E.PrimExpr:
        """An axis's value or the predicate, in terms of what is in scope outside the block."""
        value = self.without_lets(value)
        # An axis is rarely written in terms of another, so look before rebuilding.
        if self.axes and not {own.var for own in self.axes}.isdisjoint(walk(value)):
            value = substitute(value, {own.var: own.value for own in self.axes})
        return value

    def build(self, body: S.Stmt) -> S.Stmt:
        attrs = S.make_attrs(self.attrs)
        block = S.Block(self.name, tuple(self.axes), self.predicate, body, annotations=attrs)
        return replace(block if len(self.regions) == 2 else with_regions(block), **self.regions)


def _open_block(call: str) -> BlockFrame:
    return enclosing(BlockFrame, f"{call} must stand directly inside `with T.sblock(...):`", directly=True)


def sblock(name: str = "", no_realize: bool = False) -> BlockFrame:
    """Open a block, the unit that schedules move and transform."""
    if not isinstance(name, str):
        raise TypeMismatchError(f"a block's name is a string, not {name!r}")
    return BlockFrame(name)


def init() -> SimpleFrame:
    """Open the statements that start a reduction."""
    if any(isinstance(stmt, S.Init) for stmt in _open_block("T.init()").statements):
        raise ProgramError("the block already has a T.init()")
    return SimpleFrame(S.Init)


def where(predicate: Any, *values: Any) -> None:
    """Run the block only where the predicate holds."""
    if values:
        raise TypeMismatchError("T.where guards a block; to choose between values use T.if_then_else")
    frame = _open_block("T.where")
    test = frame.outside(condition_of(predicate))
    frame.predicate = test if frame.predicate is None else ops.logical_and(frame.predicate, test)


def _declare_regions(field: str, parts: Sequence[Any]) -> None:
    frame = _open_block(f"T.{field}")
    flat = [item for part in parts for item in (part if isinstance(part, list | tuple) else [part])]
    frame.regions[field] = (*frame.regions.get(field, ()), *map(region_of, flat))


def reads(*buffer_slices: Any) -> None:
    """Say what the block reads. It is worked out when left out."""
    _declare_regions("reads", buffer_slices)


def writes(*buffer_slices: Any) -> None:
    """Say what the block writes. It is worked out when left out."""
    _declare_regions("writes", buffer_slices)


def sblock_attr(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the block."""
    _open_block("T.sblock_attr").attrs.update(S.make_attrs(attrs))


def _axis_maker(kind: str) -> Callable[..., E.Var]:
    def make(dom: Any, binding: Any, dtype: object = None) -> E.Var:
        frame = _open_block(f"T.axis.{kind}")
        if isinstance(dom, Range):
            dom = dom.start, dom.stop
        bounds = dom if isinstance(dom, tuple | list) else (0, dom)
        start, stop = ops.unify(*map(ops.index, bounds))
        stop, value = ops.unify(stop, frame.outside(ops.index(binding)))
        frame.axes.append(S.Axis(E.Var("", value.dtype), kind, start, stop, value))
        return frame.axes[-1].var

    make.__name__ = make.__qualname__ = kind
    make.__doc__ = f"A {kind} axis of the block, with extent `dom` and the value `binding`."
    return make


class axis:
    """Declare a block's variables."""

    spatial = S = staticmethod(_axis_maker("spatial"))
    reduce = R = staticmethod(_axis_maker("reduce"))
    scan = staticmethod(_axis_maker("scan"))
    opaque = staticmethod(_axis_maker("opaque"))

    @staticmethod
    def remap(kinds: str, bindings: Sequence[Any], dtype: object = None) -> Any:
        """An axis for each loop variable, over that loop's range: "S" is spatial and "R" reduce."""
        if len(kinds) != len(bindings) or set(kinds) - set("SR"):
            wanted = f'one "S" or "R" for each of {len(bindings)} variables'
            raise ProgramError(f"expected {wanted}, not {kinds!r}")
        made = [getattr(axis, kind)(_range_of(var), var) for kind, var in zip(kinds, bindings, strict=True)]
        return made[0] if len(made) == 1 else made


def _range_of(var: object) -> tuple[E.PrimExpr, E.PrimExpr]:
    """The range of an enclosing loop's or block's variable."""
    for frame in reversed(IRBuilder.current().frames):
        ranges: dict[object, S.For | S.Axis] = {}
        if isinstance(frame, LoopFrame):
            ranges = {frame.alias: frame.headers[0], **{loop.loop_var: loop for loop in frame.headers}}
        elif isinstance(frame, BlockFrame):
            ranges = {own.var: own for own in frame.axes}
        if isinstance(var, E.Var) and var in ranges:
            return ranges[var].start, ranges[var].stop
    raise ProgramError(f"T.axis.remap takes loop variables; use T.axis.spatial(extent, {var!r})")
