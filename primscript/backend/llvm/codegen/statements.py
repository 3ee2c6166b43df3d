"""Statements, and the functions that hold them.

Every function returns a status, so a failure unwinds by returning and frees its memory on the way.
"""

from collections.abc import Sequence
from typing import NamedTuple

from primscript.backend.llvm.codegen.calls import CallWriter
from primscript.backend.llvm.codegen.expressions import Steps
from primscript.backend.llvm.codegen.memory import Place
from primscript.backend.llvm.codegen.writer import ModuleWriter, Value, constant, memory_type, value_type
from primscript.backend.lower.prefetch import PREFETCH
from primscript.backend.lower.streams import STREAM
from primscript.backend.runtime.failure import Failure
from primscript.ir.analysis.symbols import definitions, jumps_out
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, find, ops, replace, walk
from primscript.ir.core.dtype import HANDLE, INT64, DType
from primscript.ir.core.errors import AllocationError, KernelAssertionError
from primscript.ir.core.node import each
from primscript.ir.passes.insert_polls import Poll, insert_polls

STACK_BYTES = 64 << 10  # of arrays, for each function; the rest go on the heap
_INLINED_LINES = 60
_ERROR, _RESULT = Value("ptr", "%error"), Value("ptr", "%result")
_POLL = """\
declare i32 @ps_poll(ptr) nounwind memory(argmem: readwrite, inaccessiblemem: readwrite)
define internal {convention} i32 @ps.poll(ptr %error) cold noinline #0 {{
  %status = call i32 @ps_poll(ptr %error)
  ret i32 %status
}}"""


class _Loop(NamedTuple):
    next: str
    done: str
    heap: int  # how many allocations were live at its start


def emit_kernel(module: ModuleWriter, func: PrimFunc) -> None:
    """The kernel with its own parameters, and the symbol that unpacks them from slots."""
    symbol, params = module.symbols[func.name], [*func.params, *func.sizes]
    dtypes = [HANDLE if isinstance(param, Buffer) else param.dtype for param in params]
    kernel = StatementWriter(module, func.noalias and _pointers_are_separate(func))
    values = [kernel.fresh(value_type(dtype)) for dtype in dtypes]
    kernel.names.update(zip(params, values, strict=True))
    kernel.body(insert_polls(func.body, module.lowered))
    kernel.define(f"{symbol}.body", values, _RESULT)

    entry = StatementWriter(module, False)
    slots = [entry.slot_of(Value("ptr", "%args"), number) for number in range(len(params) + 1)]
    loaded = [entry.load(Place(slot, dtype, None)) for slot, dtype in zip(slots, dtypes, strict=False)]
    entry.do(f"ret {entry.call_own(f'{symbol}.body', *loaded, _ERROR, slots[-1])}")
    entry.finish(f"i32 @{symbol}(ptr %args, ptr %error)")


def _pointers_are_separate(func: PrimFunc) -> bool:
    """Whether each piece of memory is known by only one pointer value."""
    views = S.find_statements(func.body, S.DeclBuffer)
    unshifted = all(isinstance(view.data, E.Address) and not view.data.indices for view in views)
    return unshifted and not any(var.dtype == HANDLE for var in find(func, E.Var))


class StatementWriter(CallWriter):
    """Each method that is named after a kind of statement emits that kind."""

    def __init__(self, module: ModuleWriter, noalias: bool) -> None:
        super().__init__(module)
        self.noalias = noalias
        self.heap: list[Value] = []
        self.loops: list[_Loop] = []
        self.stack: dict[Buffer, Value] = {}
        self.stack_bytes = 0
        self.has_streamed = False

    def define(self, symbol: str, params: Sequence[Value], *more: Value) -> None:
        self.fence()
        self.do("ret i32 0")
        declared = [f"ptr noalias {p.name}" if p.type == "ptr" and self.noalias else str(p) for p in params]
        listed = ", ".join([*declared, *map(str, (_ERROR, *more))])
        # Inlining it into the function that unpacks its arguments would only optimise it all again.
        attributes = "noinline" if len(self.lines) > _INLINED_LINES else ""
        self.finish(f"internal i32 @{symbol}({listed})", attributes)

    def fence(self) -> None:
        """Streamed stores are not ordered with others, so they must land before anyone is told."""
        if self.has_streamed:
            self.call("void", "llvm.x86.sse.sfence")

    def call_own(self, symbol: str, *args: Value) -> Value:
        return self.emit("i32", f"call i32 @{symbol}({', '.join(map(str, args))})")

    def slot_of(self, slots: Value, number: int) -> Value:
        return self.pointer(slots, INT64, Value("i64", str(number)))

    # Leaving early

    def release(self, kept: int) -> None:
        for pointer in reversed(self.heap[kept:]):
            self.call("void", "ps_free", pointer)

    def leave(self, status: Value, following: str) -> None:
        self.release(0)
        self.fence()
        self.do(f"ret {status}")
        self.start(following)

    def leave_if_failed(self, status: Value) -> None:
        failed, fine = self.label("failed"), self.label("fine")
        self.branch(self.emit("i1", f"icmp ne {status}, 0"), failed, fine)
        self.leave(status, fine)

    def fail_unless(self, test: Value, failure: Failure, *values: Value) -> None:
        self.module.failures.append(failure)
        number = len(self.module.failures)
        failed, first, report, fine = (self.label(hint) for hint in ("failed", "first", "report", "fine"))
        likely = self.call("i1", "llvm.expect.i1", test, Value("i1", "true"))
        self.branch(self.emit("i1", f"xor {likely}, true"), failed, fine)
        # Of several threads that fail, only the first leaves its values.
        swap = self.emit("{ i64, i1 }", f"cmpxchg {_ERROR}, i64 0, i64 {number} seq_cst seq_cst")
        self.branch(self.emit("i1", f"extractvalue {swap}, 1"), first, report)
        for position, value in enumerate(values, 1):
            self.do(f"store {value}, {self.slot_of(_ERROR, position)}")
        self.jump(report)
        self.leave(Value("i32", str(number)), fine)

    def AssertStmt(self, stmt: S.AssertStmt) -> None:
        failure = Failure(KernelAssertionError, stmt.message or "the assertion failed", stmt.span)
        self.fail_unless(self.value(stmt.condition), failure)

    def Poll(self, stmt: Poll) -> None:
        # System V saves no float across a call, so a loop's running total would be kept on the stack.
        convention = "win64cc" if self.module.machine.arch == "x86_64" else "ccc"
        self.module.declared.setdefault("@ps.poll", _POLL.format(convention=convention))
        self.leave_if_failed(self.emit("i32", f"call {convention} i32 @ps.poll({_ERROR})"))

    def Return(self, stmt: S.Return) -> None:
        if stmt.value is not None:
            self.store(Place(_RESULT, stmt.value.dtype, None), self.value(stmt.value))
        self.leave(Value("i32", "0"), self.label("unreached"))

    def Break(self, stmt: S.Break | S.Continue) -> None:
        loop = self.loops[-1]
        self.release(loop.heap)
        self.jump(loop.done if isinstance(stmt, S.Break) else loop.next, self.label("unreached"))

    Continue = Break

    def FuncCall(self, expr: E.FuncCall) -> Steps:
        args = yield from each(expr.args)
        result = self.slot("i64" if expr.dtype == "void" else memory_type(expr.dtype))
        self.leave_if_failed(self.call_own(f"{self.module.symbols[expr.callee]}.body", *args, _ERROR, result))
        return result if expr.dtype == "void" else self.load(Place(result, expr.dtype, None))

    # Simple statements

    def body(self, body: S.Stmt) -> None:
        kept = len(self.heap)
        for stmt in S.statements(body):
            getattr(self, type(stmt).__name__)(stmt)
        self.release(kept)
        del self.heap[kept:]

    def Evaluate(self, stmt: S.Evaluate) -> None:
        self.value(stmt.value)

    def Bind(self, stmt: S.Bind) -> None:
        self.names[stmt.var] = self.value(stmt.value)

    def DeclBuffer(self, stmt: S.DeclBuffer) -> None:
        self.names[stmt.buffer] = self.value(stmt.data)

    def BufferStore(self, stmt: S.BufferStore) -> None:
        if stmt.predicate is not None and stmt.value.dtype.lanes == 1:
            self.body(S.when(stmt.predicate, replace(stmt, predicate=None)))
        else:
            value = self.value(stmt.value)
            self.store(self.run(self.place(stmt, stmt.value.dtype)), value)

    def AttrStmt(self, stmt: S.AttrStmt) -> None:
        store, outer = stmt.body, self.prefetches
        if stmt.attr_key == STREAM and isinstance(store, S.BufferStore) and store.value.dtype.lanes > 1:
            value, (alignment, wanted) = self.value(store.value), stmt.value
            place = self.run(self.place(store, store.value.dtype))
            self.stream(place, value, alignment, self.value(ops.as_expr(wanted)))
            self.has_streamed = True
            return
        if stmt.attr_key == PREFETCH:
            self.prefetches = outer | {stmt.subject: ops.cast(stmt.value, INT64)}
        self.body(stmt.body)
        self.prefetches = outer

    def Allocate(self, stmt: S.Allocate) -> None:
        buffer = stmt.buffer
        count = E.int_value(buffer.size)
        if buffer not in self.stack and count is not None:
            size = count * buffer.dtype.itemsize
            if buffer.is_scalar:
                self.stack[buffer] = self.slot(memory_type(buffer.dtype))
            elif self.stack_bytes + size <= STACK_BYTES:
                self.stack_bytes += size
                self.stack[buffer] = self.slot(f"[{count} x {memory_type(buffer.dtype)}]", 64)
        self.names[buffer] = self.stack.get(buffer) or self.allocate(buffer, stmt)
        if stmt.values:
            self.fill(self.names[buffer], stmt.values, buffer.dtype)

    def allocate(self, buffer: Buffer, stmt: S.Stmt) -> Value:
        count, itemsize = self.value(buffer.size), buffer.dtype.itemsize
        message = f"cannot allocate {{index}} elements for `{buffer.name}`"
        failure = Failure(AllocationError, message, stmt.span)
        # As an unsigned number, a negative count is too large.
        fits = self.emit("i1", f"icmp ule {count}, {INT64.int_range[1] // itemsize}")
        self.fail_unless(fits, failure, count)
        wanted = self.emit("i64", f"mul {count}, {itemsize}")
        self.module.declared.setdefault('@"ps_alloc"', "declare noalias align 64 ptr @ps_alloc(i64)")
        pointer = self.call("ptr", "ps_alloc", self.call("i64", "llvm.umax.i64", wanted, Value("i64", "1")))
        self.fail_unless(self.emit("i1", f"icmp ne {pointer}, null"), failure, count)
        self.heap.append(pointer)
        return pointer

    def fill(self, pointer: Value, values: Sequence[float], dtype: DType) -> None:
        kind = memory_type(dtype)
        items = ", ".join(f"{kind} {constant(value, dtype).name}" for value in values)
        source = self.module.add_constant(Value(f"[{len(values)} x {kind}]", f"[{items}]"), 64)
        size = Value("i64", str(len(values) * dtype.itemsize))
        self.call("void", "llvm.memcpy.p0.p0.i64", pointer, source, size, Value("i1", "false"))

    # Compound statements

    def IfThenElse(self, stmt: S.IfThenElse) -> None:
        done = self.label("endif")
        for branch in stmt.branches:
            otherwise = self.label("else")
            self.branch(self.value(branch.condition), self.label("then"), otherwise)
            self.body(branch.body)
            self.jump(done, otherwise)
        self.body(S.seq(stmt.else_case))
        self.jump(done)

    def iteration(self, body: S.Stmt, following: str, done: str) -> None:
        self.loops.append(_Loop(following, done, len(self.heap)))
        self.body(body)
        self.loops.pop()

    def While(self, stmt: S.While) -> None:
        test, done = self.label("while"), self.label("done")
        self.jump(test)
        self.branch(self.value(stmt.condition), self.label("body"), done)
        self.iteration(stmt.body, test, done)
        self.jump(test, done)

    def For(self, loop: S.For) -> None:
        start = self.value(loop.start)
        if loop.kind == S.ForKind.UNROLLED and (extent := E.int_value(loop.extent)) is not None:
            self.unrolled(loop, start, extent)
        elif loop.kind == S.ForKind.PARALLEL:
            self.parallel(loop, start, self.value(loop.stop))
        else:
            self.counted(loop, start, self.value(loop.stop))

    def unrolled(self, loop: S.For, start: Value, extent: int) -> None:
        done, jumps = self.label("done"), jumps_out(loop.body)
        for step in range(extent):
            following = self.label("next")
            self.names[loop.loop_var] = self.emit(start.type, f"add {start}, {step}")
            self.iteration(loop.body, following, done)
            if jumps:
                self.jump(following)
        if jumps:
            self.jump(done)

    def counted(self, loop: S.For, start: Value, stop: Value) -> None:
        less, no_wrap = ("slt", "nsw") if loop.loop_var.dtype.kind == "int" else ("ult", "nuw")
        body, following, done = self.label("for"), self.label("next"), self.label("done")
        before, stepped = self.block, self.fresh(start.type)
        self.branch(self.emit("i1", f"icmp {less} {start}, {stop.name}"), body, done)
        incoming = f"[{start.name}, %{before}], [{stepped.name}, %{following}]"
        index = self.names[loop.loop_var] = self.emit(start.type, f"phi {start.type} {incoming}")
        self.iteration(loop.body, following, done)
        self.jump(following)
        self.do(f"{stepped.name} = add {no_wrap} {index}, 1")
        self.branch(self.emit("i1", f"icmp eq {stepped}, {stop.name}"), done, body)

    def parallel(self, loop: S.For, start: Value, stop: Value) -> None:
        """Outline the body, and hand the pool a closure with the values that it uses."""
        used: list[Node] = [getattr(item, "buffer", item) for item in walk(loop.body)]
        own = definitions(loop)  # an earlier copy of the loop may have left names for these
        free = {item: self.names[item] for item in used if item in self.names and item not in own}
        captured = [_ERROR, start, *dict.fromkeys(free.values())]
        layout = f"{{ {', '.join(value.type for value in captured)} }}"
        closure = self.slot(layout, 64)
        for number, value in enumerate(captured):
            self.do(f"store {value}, {self.field(closure, layout, number)}, align 1")
        task = _emit_task(self, loop, free, captured, layout)
        first, last = (self.convert(bound, loop.loop_var.dtype, INT64) for bound in (start, stop))
        count = self.emit("i64", f"sub {last}, {first.name}")  # the pool ignores one below 1
        self.call("void", "ps_parallel", Value("ptr", f"@{task}"), closure, count)
        status = self.emit("i64", f"load atomic i64, {_ERROR} monotonic, align 8")
        self.leave_if_failed(self.emit("i32", f"trunc {status} to i32"))

    def field(self, closure: Value, layout: str, number: int) -> Value:
        return self.emit("ptr", f"getelementptr {layout}, {closure}, i32 0, i32 {number}")


def _emit_task(
    outer: StatementWriter, loop: S.For, free: dict[Node, Value], captured: list[Value], layout: str
) -> str:
    symbol, dtype = f"task.{next(outer.module.numbers)}", loop.loop_var.dtype
    inner = StatementWriter(outer.module, outer.noalias)
    params = {value: inner.fresh(value.type) for value in captured[2:]}
    inner.names.update({item: params[value] for item, value in free.items()})
    begin, end = inner.fresh(value_type(dtype)), inner.fresh(value_type(dtype))
    chunk = replace(loop, start=E.Var("begin", dtype), stop=E.Var("end", dtype), kind=S.ForKind.SERIAL)
    inner.names.update({chunk.start: begin, chunk.stop: end})
    inner.body(insert_polls(chunk, outer.module.lowered))
    inner.define(f"{symbol}.body", [*params.values(), begin, end])

    task = StatementWriter(outer.module, False)
    fields = (task.field(Value("ptr", "%closure"), layout, number) for number in range(len(captured)))
    error, start, *values = (
        task.emit(v.type, f"load {v.type}, {at}, align 1") for v, at in zip(captured, fields, strict=True)
    )
    bounds = [task.convert(Value("i64", name), INT64, dtype) for name in ("%begin", "%end")]
    bounds = [task.emit(bound.type, f"add {start}, {bound.name}") for bound in bounds]
    task.call_own(f"{symbol}.body", *values, *bounds, error)
    task.do("ret void")
    task.finish(f"internal void @{symbol}(ptr %closure, i64 %begin, i64 %end)")
    return symbol
