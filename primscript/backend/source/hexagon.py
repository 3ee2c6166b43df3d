"""C for the Hexagon DSP, which has no libc and no OpenMP. Vectors of 128 bytes become HVX."""

import re
from typing import ClassVar, NamedTuple

from primscript.backend.source.c import FAILED, CEmitter, Exit
from primscript.backend.source.code import Code, apply, infix
from primscript.backend.source.scalars import C_FUNCTIONS
from primscript.ir.analysis.symbols import definitions
from primscript.ir.core import Buffer, E, S, walk
from primscript.ir.core.dtype import INT32, INT64

_RUNTIME = """
// The program that this is linked into defines these, and the math functions.
void ps_parallel(void (*task)(void* closure, int64_t begin, int64_t end), void* closure, int64_t count);
void* ps_alloc(int64_t bytes) __attribute__((malloc, assume_aligned(128)));
void ps_free(void* memory);
int printf(const char* format, ...);
int fflush(void* stream);
"""
_COMPARISONS = {"==": "eq", "!=": "eq", "<": "gt", ">": "gt", "<=": "ge", ">=": "ge"}
_ALLOCATE = """
static void* ps_allocate(int64_t count, int64_t itemsize) {
  return count < 0 || count > INT32_MAX ? 0 : ps_alloc(count * itemsize);
}
"""


class _Captured(NamedTuple):
    type: str
    value: str
    use: str = "{}"  # how the task takes it out of its closure


class HexagonEmitter(CEmitter):
    target = "hexagon"
    functions: ClassVar = {name: f"__builtin_{spelling}" for name, spelling in C_FUNCTIONS.items()}
    reserved = CEmitter.reserved | {"closure", "captured", "begin", "end"}
    includes = ("stdbool.h", "stdint.h")
    infinity, nan = "__builtin_inff()", '__builtin_nanf("")'
    alignment = 128
    allocator = _ALLOCATE
    release = "ps_free"

    def __init__(self, qfloat: bool) -> None:
        super().__init__()
        self.qfloat = qfloat
        self.helper("runtime", _RUNTIME)
        self._aligned: set[Buffer] = set()

    def compare(self, symbol: str, a: Code, b: Code) -> Code:
        """Floats go to the instruction itself: LLVM's Hexagon back end mistakes what NaN compares as."""
        if not a.dtype.is_float:
            return super().compare(symbol, a, b)
        operands = (b, a) if symbol[0] == "<" else (a, b)
        name = f"__builtin_HEXAGON_F2_{'s' if a.dtype.bits == 32 else 'd'}fcmp{_COMPARISONS[symbol]}"
        return infix(apply(name, operands, INT32), "==" if symbol == "!=" else "!=", self.zero(INT32))

    def operation(self, item: E.PrimExpr, args: list[Code]) -> Code | None:
        """What HVX has no instruction for goes through `lane_place`: LLVM must not take it apart."""
        dtypes = [item.dtype, *(arg.dtype for arg in args)]
        foreign = any(dtype.bits == 64 or (dtype.is_float and not self.qfloat) for dtype in dtypes)
        divides = isinstance(item, E.Div | E.Mod) and not _is_constant(item.b)
        return None if foreign or divides else super().operation(item, args)

    def lane_place(self, vector: Code, lane: Code) -> str:
        """Through memory: LLVM reads the wrong lanes of a vector that fills several registers."""
        if vector.dtype.itemsize <= 8:
            return super().lane_place(vector, lane)
        kind = "int8_t" if vector.dtype.is_bool else self.type_name(vector.dtype.scalar)
        return f"((volatile {kind}*)&{vector})[{lane}]"

    def special_call(self, call: E.Call, args: list[Code]) -> Code | None:
        """`llvm.hexagon.V6.vaddh.128B` is clang's `__builtin_HEXAGON_V6_vaddh_128B`."""
        name = call.args[0].value if "llvm" in call.op and isinstance(call.args[0], E.StringImm) else ""
        if not re.fullmatch(r"llvm\.hexagon(\.\w+)+", name, re.ASCII):
            return super().special_call(call, args)
        result = apply("__builtin_HEXAGON_" + "_".join(name.split(".")[2:]), args[1:], call.dtype)
        return self.convert(result, call.dtype)

    def allocate(self, stmt: S.Allocate) -> None:
        super().allocate(stmt)
        size = E.int_value(stmt.buffer.size)
        if size is None or size * stmt.buffer.dtype.itemsize >= self.alignment:
            self._aligned.add(stmt.buffer)

    def parallel(self, loop: S.For) -> None:
        """The loop becomes a function that runs some of its iterations, on a thread of the pool."""
        start, stop = self.evaluate(loop.start, loop.stop)
        task, captured = f"ps_task_{next(self.serials)}", self._captured(loop)
        if not isinstance(loop.start, E.IntImm):
            start = self.define("start", start)
            captured[start.text] = _Captured(self.type_name(start.dtype), start.text)
        members = [f"  {it.type} {name};" for name, it in captured.items()]
        with self.aside() as lines:
            self.line(f"struct {task} {{", *members, "};", "")
            with self.block(f"static void {task}(void* closure, int64_t begin, int64_t end)"):
                self.line(f"struct {task}* captured = closure;")
                for name, it in captured.items():
                    self.line(f"{it.type} {name} = {it.use.format(f'captured->{name}')};")
                self._task_body(loop, start, stop)
        self.outlined += [*lines, ""]
        closure = f"&(struct {task}){{{', '.join(it.value for it in captured.values())}}}"
        count = stop if start.known == (0, 0) else infix(self.cast(stop, INT64), "-", start)
        self.line(f"ps_parallel({task}, {closure}, {count});")
        if any(line.strip() == "return;" for line in lines):
            self.pass_failure(FAILED)

    def _task_body(self, loop: S.For, start: Code, stop: Code) -> None:
        """The iterations from `begin` to `end`. Mutable locals from outside are reached by pointers."""
        known = start.bounds[0], max(stop.bounds[1], start.bounds[0])
        ends = [Code(name, INT64) for name in ("begin", "end")]
        shifted = ends if start.known == (0, 0) else [infix(end, "+", start) for end in ends]
        first, last = (self.stand_in(self.cast(end, start.dtype)._replace(known=known)) for end in shifted)
        outer = self.exit, self.stack_bytes, self.buffers
        self.exit, self.stack_bytes = Exit("return;", len(self.heap)), 0
        pointed = {b: f"(*{name.strip('(*)')})" for b, name in self.buffers.items() if b.is_scalar}
        self.buffers = self.buffers | pointed
        self.loop(S.For(loop.loop_var, first, last, loop.body))
        self.exit, self.stack_bytes, self.buffers = outer

    def _captured(self, loop: S.For) -> dict[str, _Captured]:
        """What the body takes from outside, by name."""
        own, found = definitions(loop), {"error": _Captured("int64_t*", "error")}
        for item in walk(loop.body):
            buffer = getattr(item, "buffer", None)
            if isinstance(item, E.Var) and item not in own:
                name = self.values[item].text
                found[name] = _Captured(self.type_name(self.values[item].dtype), name)
            elif buffer is not None and buffer not in own:
                name, kind = self.buffers[buffer], f"{self.type_name(buffer.dtype)}*"
                use = f"__builtin_assume_aligned({{}}, {self.alignment})" if buffer in self._aligned else "{}"
                pointer = f"&{name}" if buffer.is_scalar else f"({kind}){name}"
                found[name.strip("(*)")] = _Captured(kind, pointer, use)
        return found


def _is_constant(vector: E.PrimExpr) -> bool:
    return isinstance(vector, E.Broadcast) and isinstance(vector.value, E.IntImm)
