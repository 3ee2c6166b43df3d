"""Statements as Python closures.

Each takes the threads that reach it, and gives those that go on. That is one thread, except in a
GPU block: its threads move through the statements together, as if each ended in a barrier.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np

from primscript.backend.interpreter import values
from primscript.backend.interpreter.debugger import Debugger
from primscript.backend.interpreter.expressions import CallKernel, Code, Translator
from primscript.backend.interpreter.layout import Layout
from primscript.backend.interpreter.memory import Ints, Memory, Pointer, View
from primscript.backend.interpreter.threads import Iteration, Thread, in_lockstep
from primscript.ir.analysis.access import matched_dimensions
from primscript.ir.core import Buffer, E, PrimFunc, S, find, ops
from primscript.ir.core.errors import AllocationError, KernelAssertionError, TypeMismatchError
from primscript.ir.core.span import Span

Threads = list[Thread]
Run = Callable[[Threads], Threads]

_ADDRESSABLE_BYTES = 1 << 47


def _together(threads: Threads) -> Threads:
    """Begin a step, in which what the threads do is not ordered."""
    if len(threads) > 1:
        step = object()
        for thread in threads:
            thread.step = step
    else:
        threads[0].step = None
    return threads


def each(action: Code) -> Run:
    def run(threads: Threads) -> Threads:
        for thread in _together(threads):
            action(thread)
        return threads

    return run


def _remaining(threads: Threads) -> Threads:
    return [thread for thread in threads if thread.jump is None]


def _after_iteration(threads: Threads) -> Threads:
    """The threads that go on to a loop's next iteration."""
    staying = [thread for thread in threads if thread.jump in (None, S.Continue)]
    for thread in threads:
        if thread.jump is not S.Return:
            thread.jump = None
    return staying


class Runner:
    """Turns one kernel's statements into closures."""

    def __init__(self, func: PrimFunc, call: CallKernel, checked: bool, debugger: Debugger | None) -> None:
        self.func, self.call_kernel, self.checked, self.debugger = func, call, checked, debugger
        self.layout = Layout(func)
        self.span: Span | None = func.span
        self.scope = [*func.params, *func.sizes][::-1]  # a later one hides an earlier one of its name
        self.starting: Code | None = None  # whether the enclosing block is at its start

    def _translator(self) -> Translator:
        return Translator(self.span, self.call_kernel)

    def code(self, *exprs: E.PrimExpr) -> Code:
        return self._translator().evaluating(exprs)

    def body(self, body: S.Stmt, *defined: E.Var) -> Run:
        outer = len(self.scope)
        self.scope += reversed(defined)
        parts = [self._located(stmt) for stmt in S.statements(body)]
        del self.scope[outer:]

        def run(threads: Threads) -> Threads:
            for part in parts:
                if not (threads := part(threads)):
                    break
            return threads

        return parts[0] if len(parts) == 1 else run

    def _located(self, stmt: S.Stmt) -> Run:
        outer, visible = self.span, len(self.scope)
        span = self.span = stmt.span or outer
        run = self._statement(stmt)
        self.span = outer
        if self.debugger is None or span is None:
            return run
        pause = each(self.debugger.before(stmt, span, self.func.name, self.scope[:visible]))
        return lambda threads: run(pause(threads))

    def _statement(self, stmt: S.Stmt) -> Run:
        match stmt:
            case S.BufferStore():
                return each(self._translator().storing(stmt))
            case S.Evaluate():
                return each(self.code(stmt.value))
            case S.AssertStmt():
                return self._assertion(stmt)
            case S.Return() | S.Break() | S.Continue():
                return self._jump(stmt)
            case S.For():
                return self._loop(stmt)
            case S.While():
                return self._while(stmt)
            case S.IfThenElse():
                tests = [(self.code(branch.condition), self.body(branch.body)) for branch in stmt.branches]
                return _choice(tests, self.body(S.seq(stmt.else_case)))
            case S.Block():
                return self._block(stmt)
            case S.Init():
                assert self.starting is not None
                return _choice([(self.starting, self.body(stmt.body))], lambda threads: threads)
            case S.AttrStmt():
                return self.body(stmt.body)
            case S.Bind():
                self.scope.append(stmt.var)
                return each(self._translator().binding({stmt.var: stmt.value}))
        assert isinstance(stmt, S.Allocate | S.DeclBuffer | S.MatchBuffer)
        self.scope.append(stmt.buffer)
        if isinstance(stmt, S.DeclBuffer):
            view, data = self.viewer(stmt.buffer), self.code(stmt.data)
            return each(lambda thread: thread.values.__setitem__(stmt.buffer, view(thread, data(thread))))
        return self._match(stmt) if isinstance(stmt, S.MatchBuffer) else self.allocation(stmt)

    def _assertion(self, stmt: S.AssertStmt) -> Run:
        holds, span = self.code(stmt.condition), self.span

        def check(thread: Thread) -> None:
            if not holds(thread):
                raise KernelAssertionError(stmt.message or "assertion failed", span)

        return each(check)

    def _jump(self, stmt: S.Return | S.Break | S.Continue) -> Run:
        result = self.code(stmt.value) if isinstance(stmt, S.Return) and stmt.value is not None else None

        def run(threads: Threads) -> Threads:
            for thread in threads:
                thread.jump, thread.result = type(stmt), result(thread) if result else None
            return []

        return run

    # Giving buffers their memory

    def _integers(self, exprs: Iterable[E.PrimExpr]) -> Callable[[Thread], list[int]]:
        parts = [self.code(expr) for expr in exprs]
        return lambda thread: [int(part(thread)) for part in parts]

    def viewer(self, buffer: Buffer) -> Callable[[Thread, Pointer], View]:
        """Lays the buffer over the memory at a pointer."""
        shape, strides = self._integers(buffer.shape), self._integers(buffer.strides)
        offset = self.code(buffer.elem_offset)

        def view(thread: Thread, data: Pointer) -> View:
            if not isinstance(data, Pointer):
                raise TypeMismatchError(f"`{buffer.name}` lies over a handle that is not an array")
            return View(buffer, data, shape(thread), strides(thread), int(offset(thread)))

        return view

    def allocation(self, stmt: S.Allocate) -> Run:
        buffer, dtype, span = stmt.buffer, stmt.buffer.dtype.numpy(), self.span
        view, empty = self.viewer(buffer), Pointer(Memory("", dtype, 0, {}, self.checked), 0)
        given = dict(enumerate(np.array(stmt.values or (), dtype)))

        def allocate(thread: Thread) -> None:
            laid = view(thread, empty)
            last = laid.element_at([extent - 1 for extent in laid.shape])
            count = (last + 1) * buffer.dtype.lanes if math.prod(laid.shape) else 0
            if min(laid.shape, default=0) < 0 or count * dtype.itemsize > _ADDRESSABLE_BYTES:
                raise AllocationError(f"cannot allocate `{buffer.name}` with shape {laid.shape}", span)
            data = Pointer(Memory(buffer.name, dtype, count, dict(given), self.checked), 0)
            thread.values[buffer] = View(buffer, data, laid.shape, laid.strides, laid.elem_offset)

        def allocate_once(threads: Threads) -> Threads:
            allocate(threads[0])
            for thread in threads:
                thread.values[buffer] = threads[0].values[buffer]
            return threads

        return allocate_once if stmt.values is None and self.layout.is_common(buffer) else each(allocate)

    def _match(self, stmt: S.MatchBuffer) -> Run:
        buffer, source, ranges = stmt.buffer, stmt.source.buffer, stmt.source.ranges()
        axes, shape = matched_dimensions(stmt), self._integers(buffer.shape)
        starts, stops = self._integers(r.start for r in ranges), self._integers(r.stop for r in ranges)
        new = [var for var in find(buffer, E.Var) if var not in self.scope]
        self.scope += reversed(new)

        def bind(thread: Thread) -> None:
            outer: View = thread.values[source]
            first, last = starts(thread), stops(thread)
            strides = [outer.strides[axis] for axis in axes]
            bind_layout(thread, buffer, new, [last[axis] - first[axis] for axis in axes], strides)
            data = Pointer(outer.memory, outer.base + outer.element_at(first) * outer.itemsize)
            thread.values[buffer] = View(buffer, data, shape(thread), strides, 0)

        return each(bind)

    # Blocks

    def _block(self, block: S.Block) -> Run:
        outer = self.starting
        self.starting = self.code(ops.all_of(*self.layout.starts(block)))
        names = [axis.var for axis in block.axes]
        body, enter = self.body(block.body, *names), each(self._translator().binding(block.bindings))
        if block in self.layout.across_threads:
            body = _in_turns(block, body)
        run: Run = lambda threads: body(enter(threads))  # noqa: E731
        if block.predicate is not None:
            tests = [(self.code(block.predicate), run)]
            if block.init is not None and (reduced := self.layout.reduction_loops(block)):
                start = self.layout.only_inits(block, next(iter(reduced)))
                assert isinstance(start, S.Block)
                init = self.body(start.body, *names)
                tests.append((self.starting, lambda threads: init(enter(threads))))
            run = _choice(tests, lambda threads: threads)
        self.starting = outer
        return run

    # Loops

    def _while(self, loop: S.While) -> Run:
        holds, body = self.code(loop.condition), self.body(loop.body)

        def run(threads: Threads) -> Threads:
            active = threads
            while active and (active := [thread for thread in _together(active) if holds(thread)]):
                body(active)
                active = _after_iteration(active)
            return _remaining(threads)

        return run

    def _loop(self, loop: S.For) -> Run:
        var, kind = loop.loop_var, values.counter(loop.loop_var.dtype)
        bounds, body = self.code(loop.start, loop.stop), self.body(loop.body, var)
        iterate = self._concurrent(loop, body) if loop.is_concurrent else _serial(var, body)
        inits = functools.cache(lambda: self.body(self.layout.only_inits(loop.body, var), var))

        def once(threads: Threads) -> Threads:
            for thread in threads:
                thread.values[var] = kind(first)
            if len(body(threads)) == len(threads):
                return threads
            _after_iteration(threads)
            return _remaining(threads)

        first = E.int_value(loop.start)
        if first is not None and E.int_value(loop.stop) == first + 1 and not loop.is_concurrent:
            return once  # schedules make many of these

        def run(threads: Threads) -> Threads:
            ranges = {thread: range(*bounds(thread)) for thread in _together(threads)}
            for thread, covered in ranges.items():
                if not covered:
                    thread.values[var] = kind(covered.start)
                    inits()([thread])
            iterate(ranges)
            return _remaining(threads)

        return run

    def _concurrent(self, loop: S.For, body: Run) -> Callable[[dict[Thread, range]], None]:
        var, kind = loop.loop_var, values.counter(loop.loop_var.dtype)
        private, tag = self.layout.private_buffers(loop), loop.thread

        def fork(parent: Thread, covered: range, run: object) -> Iterator[Thread]:
            # Inside a loop over the same GPU thread, each thread takes only its own share.
            first, step = parent.bound.get(tag, (0, 1))
            for index in range(first, len(covered), step):
                child = parent.fork(parent.values | {var: kind(covered[index])})
                if tag not in parent.bound:
                    child.path = (*parent.path, Iteration(run, loop, covered[index]))
                    child.bound = parent.bound | {tag: (index, len(covered))} if tag else parent.bound
                    for buffer in private:
                        if buffer in child.values:
                            child.values[buffer] = child.values[buffer].private_to((tag or var, index))
                yield child

        def iterate(ranges: dict[Thread, range]) -> None:
            run = object()
            forks = [fork(parent, covered, run) for parent, covered in ranges.items()]
            if in_lockstep(loop):
                if together := [child for children in forks for child in children]:
                    body(together)
                return
            while round_ := [child for children in forks if (child := next(children, None))]:
                body(round_)

        return iterate


def bind_layout(thread: Thread, buffer: Buffer, new: Collection[E.Var], shape: Ints, strides: Ints) -> None:
    """Give values to the `new` variables that stand alone in the buffer's shape, strides or offset."""
    pairs = (*zip(buffer.shape, shape, strict=False), *zip(buffer.strides, strides, strict=False))
    for expr, value in (*pairs, (buffer.elem_offset, 0)):
        if isinstance(expr, E.Var) and expr in new:
            thread.values[expr] = values.constant(value, expr.dtype)


def _serial(var: E.Var, body: Run) -> Callable[[dict[Thread, range]], None]:
    kind = values.counter(var.dtype)

    def iterate(ranges: dict[Thread, range]) -> None:
        active, count = list(ranges), 0
        if len(active) == 1:  # the usual case, and worth its own loop
            scope = active[0].values
            for scope[var] in map(kind, ranges[active[0]]):
                if not body(active) and not _after_iteration(active):
                    break
            return
        while active := [thread for thread in active if count < len(ranges[thread])]:
            for thread in active:
                thread.values[var] = kind(ranges[thread][count])
            if len(body(active)) < len(active):
                active = _after_iteration(active)
            count += 1

    return iterate


def _choice(tests: list[tuple[Code, Run]], otherwise: Run) -> Run:
    def run(threads: Threads) -> Threads:
        waiting = threads
        for holds, body in tests:
            taken: Threads = []
            skipped: Threads = []
            for thread in _together(waiting):
                (taken if holds(thread) else skipped).append(thread)
            if taken:
                body(taken)
            if not (waiting := skipped):
                break
        else:
            otherwise(waiting)
        return _remaining(threads)

    return run


def _in_turns(block: S.Block, body: Run) -> Run:
    """A reduction across threads. Each term counts once, however many threads hold it."""
    targets = [store.buffer for store in S.find_statements(block.body, S.BufferStore)]

    def run(threads: Threads) -> Threads:
        terms: dict[Any, Thread] = {}
        for thread in threads:
            memories = [thread.values[buffer].memory for buffer in targets if buffer in thread.values]
            terms.setdefault((*(thread.values[axis.var] for axis in block.axes), *memories), thread)
        for thread in terms.values():
            body([thread])
        return _remaining(threads)

    return run
