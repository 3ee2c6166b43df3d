"""Whole-buffer steps of a gradient, placed where the elements are in the cache anyway."""

from collections.abc import Callable
from typing import Any

from primscript.ir.analysis.symbols import symbols
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, S, ops, replace, substitute, walk

Fixed = dict[int, E.Var]  # the index on some axes


def filled(buffer: Buffer, fixed: Fixed, value: Callable[[Any], Any] = lambda at: 0) -> S.Stmt:
    """Store into every element, or into those of one slice."""
    indices = {axis: E.Var(f"i{axis}", extent.dtype) for axis, extent in enumerate(buffer.shape)}
    loops = [S.loop(var, buffer.shape[axis], S.seq()) for axis, var in indices.items() if axis not in fixed]
    at = tuple((indices | fixed).values())
    return S.nest(loops, S.BufferStore(buffer, ops.cast(value(at), buffer.dtype), at))


def beside_uses(
    body: S.Stmt, buffer: Buffer, step: Callable[[Fixed], S.Stmt], ahead: bool, fixed: Fixed
) -> S.Stmt:
    """Put a step ahead of the buffer's first use, or after its last. It enters a loop that covers an axis."""
    parts = list(S.statements(body))
    at = ([at for at, part in enumerate(parts) if buffer in symbols(part)] or [0])[0 if ahead else -1]
    if parts and isinstance(loop := parts[at], S.For) and (axis := _covered_axis(loop, buffer)) is not None:
        inner = beside_uses(loop.body, buffer, step, ahead, fixed | {axis: loop.loop_var})
        parts[at] = replace(loop, body=inner)
    else:
        parts.insert(at + (not ahead), step(fixed))
    return S.seq(*parts)


def allocated_inside(body: S.Stmt, buffer: Buffer, fixed: Fixed) -> S.Stmt:
    """Declare the buffer in the innermost loop that has all its uses, slice by slice. This fills `fixed`."""
    loop, *others = [part for part in S.statements(body) if buffer in symbols(part)]
    if others or not isinstance(loop, S.For) or (axis := _covered_axis(loop, buffer)) is None:
        return S.seq(S.Allocate(buffer), body)
    fixed[axis] = loop.loop_var
    return substitute(body, {loop: replace(loop, body=allocated_inside(loop.body, buffer, fixed))})


def _covered_axis(loop: S.For, buffer: Buffer) -> int | None:
    accesses: list[Any] = [item for item in walk(loop) if getattr(item, "buffer", None) is buffer]
    for axis, extent in enumerate(buffer.shape):
        is_whole = E.int_value(loop.start) == 0 and Analyzer().equal(loop.stop, extent)
        if is_whole and accesses and all(access.indices[axis] is loop.loop_var for access in accesses):
            return axis
    return None
