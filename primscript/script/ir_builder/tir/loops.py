"""Loops, and the launch of GPU threads."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

from primscript.ir.analysis.verify import THREADS
from primscript.ir.arith import Analyzer
from primscript.ir.core import S, find, limits, ops, replace, substitute
from primscript.ir.core.dtype import INT32, INT64, UINT64, DType, dtype_of
from primscript.ir.core.errors import LimitError, ProgramError, TypeMismatchError, suggest
from primscript.ir.core.expr import IntImm, PrimExpr, Var, int_value
from primscript.ir.core.intrinsics import is_volatile
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir.frames import BodyFrame, Notes
from primscript.script.ir_builder.tir.function import FunctionFrame
from primscript.script.ir_builder.tir.statements import Assert, BranchFrame, snapshot

LOOP_CALLS = ("serial", "parallel", "vectorized", "unroll", "thread_binding")  # by `ForKind`
_NOTHING = S.SeqStmt()
_MOST = INT64.int_range[1]


class LoopFrame(BodyFrame):
    """A nest of loops. `indices` are what the program sees: with a step, not the loop's variable."""

    def __init__(self, headers: list[S.For], indices: list[PrimExpr]) -> None:
        super().__init__()
        self.headers, self.indices = headers, indices
        self.alias: Var | None = None

    def entered(self) -> Any:
        return self.indices[0] if len(self.indices) == 1 else self.indices

    def __iter__(self) -> Iterator[PrimExpr]:
        raise TypeMismatchError(
            "this loop runs in the kernel, so Python cannot iterate over it; "
            "put it directly in a `for` statement of a kernel or a macro"
        )

    def build(self, body: S.Stmt) -> S.Stmt:
        if self.alias is not None:
            body = substitute(body, {self.alias: ops.cast(self.headers[0].loop_var, self.alias.dtype)})
        return S.nest(self.headers, body)

    def reversed(self) -> LoopFrame:
        if len(self.headers) != 1:
            raise ProgramError("only one loop can be reversed at a time")
        (header,) = self.headers
        start, stop = snapshot(header.start, "start"), snapshot(header.stop, "stop")
        index = substitute(self.indices[0], {header.loop_var: start + stop - 1 - header.loop_var})
        return LoopFrame([replace(header, start=start, stop=stop)], [index])


def _loop(
    kind: S.ForKind,
    start: Any,
    stop: Any,
    notes: Notes,
    step: Any = None,
    dtype: object = None,
    thread: str = "",
) -> LoopFrame:
    start, stop = (0, start) if stop is None else (start, stop)
    first, last = _bounds(start, stop)
    stride = ops.index(1 if step is None else step)
    if int_value(stride) != 1 and ops.index(start).dtype == UINT64 and int_value(last) == -1:
        first = ops.index(start)  # down to zero, so every index is a uint64
    elif int_value(stride) != 1 and first.dtype == INT64:
        for bound in (bound for bound in map(ops.index, (start, stop)) if bound.dtype == UINT64):
            Assert(bound <= _MOST, "a uint64 bound of this range is too large to go with a signed one")
    if first.dtype.lanes > 1:
        raise ProgramError(f"a loop's bounds are scalars, not {first.dtype}")
    if int_value(stride) == 0:
        raise ProgramError("a loop's step cannot be zero")
    if int_value(stride) == 1:
        var = Var("", dtype_of(dtype or (first.dtype if first.dtype.bits >= 32 else INT32)))
        index = ops.index(var)
    else:
        var, index, last = _counted(first, last, stride, dtype)
        first = ops.index(0)
    return LoopFrame([S.For(var, first, last, _NOTHING, kind, thread, S.make_attrs(notes))], [index])


def _bounds(start: Any, stop: Any) -> tuple[PrimExpr, PrimExpr]:
    """Both in one dtype, in which a negative bound stays negative."""
    bounds = ops.index(start), ops.index(stop)
    if all(end.dtype.kind == "uint" or (isinstance(end, IntImm) and end.value >= 0) for end in bounds):
        return ops.unify(*bounds)
    common = ops.common_dtype(bounds[0].dtype, bounds[1].dtype)
    # No loop lives to count so far, so a uint64 bound may be cut down to an int64.
    narrowed = (ops.minimum(bound, _MOST) if bound.dtype == UINT64 else bound for bound in bounds)
    first, last = (ops.cast(bound, INT64 if common == UINT64 else common) for bound in narrowed)
    return first, last


def _counted(first: PrimExpr, last: PrimExpr, stride: PrimExpr, dtype: Any) -> tuple[Var, PrimExpr, PrimExpr]:
    """A loop with a step, as one that counts from zero: its variable, its index, and how often it runs."""
    first, stride = snapshot(first, "start"), snapshot(stride, "step")
    known = known_here()
    start, stop, step = map(known.exact, (first, last, stride))

    def fits(kind: DType) -> bool:
        """Whether the usual formula for the count cannot overflow."""
        ends = (start, stop, stop - start + step, start - stop - step, stop - start, start - stop)
        return all(known.fits(end, kind) for end in ends)

    is_narrow = all(value.dtype.bits < 32 or value.dtype == INT32 for value in (first, stride))
    var = Var("", dtype_of(dtype or (INT32 if is_narrow and fits(INT32) else INT64)))
    a, b, s = (ops.cast(value, var.dtype) for value in (first, last, stride))
    if (int_value(s) or 0) < 0:
        index, count = a - var * -s, ops.ceildiv(a - b, -s)
    else:
        index, count = a + var * s, ops.ceildiv(b - a, s)
    if fits(INT64):
        return var, index, count
    count = _wide_count(first, last, stride if stride.dtype == UINT64 else s)
    return var, ops.cast(index, first.dtype) if first.dtype == UINT64 else index, count


def _wide_count(first: PrimExpr, last: PrimExpr, step: PrimExpr) -> PrimExpr:
    """How many steps a range has whose span may need all 64 bits."""

    def upward(low: PrimExpr, high: PrimExpr, size: PrimExpr) -> PrimExpr:
        span = ops.cast(high, UINT64) - ops.cast(low, UINT64)
        steps = ops.cast((span - 1) // ops.cast(size, UINT64) + 1, INT64)
        return ops.select(ops.all_of(low < high, ops.ne(size, 0)), steps, 0)

    last = snapshot(last, "stop")
    if step.dtype == UINT64 or (int_value(step) or 0) > 0:
        return upward(first, last, step)
    if isinstance(step, IntImm):
        return upward(last, first, -step)
    return ops.select(step > 0, upward(first, last, step), upward(last, first, -step))


def known_here() -> Analyzer:
    """What the kernel's sizes, and the loops, branches and lets that are open, say about integers."""
    known = Analyzer()
    for frame in IRBuilder.current().frames if IRBuilder.is_in_scope() else ():
        if isinstance(frame, FunctionFrame):
            known = Analyzer(find(tuple(param for param in frame.params if param.plan.children), Var))
        if isinstance(frame, BranchFrame) and not is_volatile(frame.condition):
            known = known.assume(frame.condition)
        for header in getattr(frame, "headers", ()):
            known = known.enter_range(header.loop_var, header.start, header.stop)
        for axis in getattr(frame, "axes", ()):
            known.bind(axis.var, axis.value)
        for stmt in getattr(frame, "statements", ()):
            if isinstance(stmt, S.Bind):
                known.bind(stmt.var, stmt.value)
    return known


def _loop_maker(kind: S.ForKind, doc: str) -> Callable[..., LoopFrame]:
    def make(
        start: Any,
        stop: Any = None,
        step: Any = None,
        *,
        annotations: Notes = None,
        unroll: bool | None = None,
        dtype: object = None,
    ) -> LoopFrame:
        return _loop(S.ForKind.UNROLLED if unroll is True else kind, start, stop, annotations, step, dtype)

    make.__name__ = make.__qualname__ = LOOP_CALLS[kind]
    make.__doc__ = doc
    return make


serial = _loop_maker(S.ForKind.SERIAL, "A loop whose iterations run in order, like `range`.")
parallel = _loop_maker(S.ForKind.PARALLEL, "A loop whose iterations are shared among threads.")
vectorized = _loop_maker(S.ForKind.VECTORIZED, "A loop whose iterations are the lanes of vectors.")
unroll = _loop_maker(S.ForKind.UNROLLED, "A loop whose body is repeated in the generated code.")


def thread_name(thread: object) -> str:
    if thread not in (*THREADS, "vthread"):
        hint = suggest(str(thread), THREADS) or f"; the threads are {', '.join(THREADS)}"
        raise ProgramError(f"unknown thread {thread!r}{hint}")
    return str(thread)


def thread_binding(
    start: Any, stop: Any = None, thread: str | None = None, *, annotations: Notes = None
) -> LoopFrame:
    """A loop whose iterations are GPU threads or blocks, such as `thread="threadIdx.x"`."""
    if isinstance(stop, str):
        stop, thread = None, stop
    return _loop(S.ForKind.THREAD_BINDING, start, stop, annotations, thread=thread_name(thread))


def grid(*extents: Any, dtype: object = None) -> LoopFrame:
    """Nested loops, outermost first. Each is an extent, a pair (start, extent) or a loop."""
    if not extents:
        raise ProgramError("T.grid needs at least one extent")
    if len(extents) > limits.NESTING:
        raise LimitError(f"statements nest more than {limits.NESTING} deep")
    parts = [_grid_part(extent, dtype) for extent in extents]
    return LoopFrame([h for part in parts for h in part.headers], [i for part in parts for i in part.indices])


def _grid_part(given: Any, dtype: object) -> LoopFrame:
    if isinstance(given, LoopFrame):
        return given
    if isinstance(given, range):
        return serial(given.start, given.stop, given.step, dtype=dtype)
    if not isinstance(given, tuple | list):
        return serial(given, dtype=dtype)
    if len(given) != 2:
        raise ProgramError("T.grid takes each extent as an argument; write T.grid(*shape)")
    return serial(given[0], given[0] + given[1], dtype=dtype)


_thread_names: weakref.WeakKeyDictionary[IRBuilder, dict[Var, str]] = weakref.WeakKeyDictionary()


def env_thread(thread_tag: str, dtype: object = "int32") -> Var:
    """A GPU thread's index, to be given an extent by `launch_thread`."""
    var = Var("", dtype_of(dtype))
    _thread_names.setdefault(IRBuilder.current(), {})[var] = thread_name(thread_tag)
    return var


def launch_thread(thread: Var | str, extent: Any) -> LoopFrame:
    """Run the body, or the rest of the enclosing one, once for each index of a GPU thread."""
    if isinstance(thread, str):
        return thread_binding(extent, thread=thread)
    name = _thread_names.get(IRBuilder.current(), {}).get(thread)
    if name is None:
        raise ProgramError("T.launch_thread takes a thread's name, or a variable from T.env_thread")
    return launch_as(thread, name, extent)


def launch_as(var: object, thread: str, extent: Any) -> LoopFrame:
    """Launch a thread whose index the body knows as `var`."""
    frame = thread_binding(extent, thread=thread)
    if isinstance(var, Var):
        IRBuilder.name(var.name, frame.headers[0].loop_var)
        frame.alias = var
    return frame
