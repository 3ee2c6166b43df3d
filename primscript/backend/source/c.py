"""Portable C11. A kernel is a function that returns 0, or the number of its failure.

Each public kernel also has an entry that takes its arguments in slots, as those of `llvm` do.
"""

import graphlib
import itertools
import re
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from primscript.backend.runtime.failure import Failure
from primscript.backend.source import c_helpers
from primscript.backend.source.code import Code, Level, apply, infix, prefix, string_literal
from primscript.backend.source.scalars import C_TYPES
from primscript.backend.source.vectors import VectorEmitter
from primscript.ir.analysis.writes import written_params
from primscript.ir.core import Buffer, E, IRModule, PrimFunc, S, find
from primscript.ir.core.dtype import BOOL, HANDLE, INT32, INT64, VOID, DType
from primscript.ir.core.errors import AllocationError, BoundsError, KernelAssertionError

STACK_BYTES = 64 << 10  # of arrays, in one function
FAILED = "__atomic_load_n(error, __ATOMIC_RELAXED)"


class Exit(NamedTuple):
    """Where code goes when it fails, and how many of the allocations outlive the jump."""

    jump: str
    kept: int


class CEmitter(VectorEmitter):
    types: ClassVar = {**C_TYPES, "float16": "uint16_t"}
    reserved = VectorEmitter.reserved | {"error", "result", "status", "free", "printf", "fflush", "memcpy"}
    includes: tuple[str, ...] = ("math.h", "stdbool.h", "stdint.h", "stdio.h", "stdlib.h")
    alignment = 64
    allocator = c_helpers.ALLOCATE  # the definition of `ps_allocate`
    release = "free"

    def __init__(self) -> None:
        super().__init__()
        self.failures: list[Failure] = []
        self.kernels: dict[str, str] = {}  # what each is called in C
        self.outlined: list[str] = []  # functions that must stand before the kernel being written
        self.heap: list[str] = []  # the allocations that are live
        self.stack_bytes = 0
        self.exit = Exit("return (int32_t)error[0];", 0)
        self._externs: dict[tuple[str, ...], str] = {}
        self.serials = itertools.count(1)
        self._outside_loop = 0  # how many allocations were live where the innermost loop began

    def module(self, program: IRModule, lowered: IRModule, symbols: Mapping[str, str]) -> str:
        """The source of the kernels that `symbols` exports, and of those that they call."""
        self.lowered = lowered
        callees, wanted = {}, list(symbols)
        for name in wanted:
            if name not in callees:
                callees[name] = [call.callee for call in find(lowered[name].body, E.FuncCall)]
                wanted += callees[name]
        order = graphlib.TopologicalSorter(callees).static_order()
        kernels = {name: self.prepare(lowered[name]) for name in order}
        self.names.reserve(symbols.values())
        for name, func in kernels.items():
            self.kernels[name] = self.names.fresh(f"{name}_kernel")
            with self.aside() as lines:
                self._kernel(self.kernels[name], func, written_params(program[name], program))
            self.line(*self.outlined, *lines)
            self.outlined = []
        for name, symbol in symbols.items():
            self._entry(symbol, self.kernels[name], kernels[name])
        self.imported = {re.sub(r'extern "C"(?!\s*\{)', "", text): None for text in self.imported}
        return self.source("\n".join(f"#include <{name}>" for name in self.includes), c_helpers.WARNINGS)

    def _kernel(self, name: str, func: PrimFunc, written: frozenset[int]) -> None:
        with self.names.scope():
            params = []
            for position, param in enumerate(func.params):
                if isinstance(param, Buffer):
                    kind = "const " * (position not in written) + self.pointer_type(param)
                    params.append(f"{kind}{' restrict' * func.noalias} {self.parameter(param)}")
                else:
                    params.append(f"{self.type_name(param.dtype)} {self.parameter(param)}")
            params += [f"{self.type_name(size.dtype)} {self.parameter(size, True)}" for size in func.sizes]
            params += [f"{self.type_name(func.ret_type)}* result"] * (func.ret_type != VOID)
            with self.braces(f"static int32_t {name}({', '.join([*params, 'int64_t* error'])})"):
                self.body(func.body)
                if not _ends_in_jump(func.body):
                    self.line("return 0;")
        self.line("")

    def _entry(self, symbol: str, kernel: str, func: PrimFunc) -> None:
        self.helper("ps_slot", c_helpers.SLOT)
        kinds = [HANDLE if isinstance(p, Buffer) else p.dtype for p in (*func.params, *func.sizes)]
        if wide := [kind for kind in (*kinds, func.ret_type) if kind.lanes > 1]:
            raise self.refuse(f"way to pass a {wide[0]} to or from a public kernel")
        args = [f"args[{at}].{c_helpers.slot_member(kind)}" for at, kind in enumerate(kinds)]
        if func.ret_type != VOID:
            args.append(f"&args[{len(args)}].{c_helpers.slot_member(func.ret_type)}")
        with self.braces(f"PS_EXPORT int32_t {symbol}(ps_slot* args, int64_t* error)"):
            self.line(f"return {apply(kernel, [*args, 'error'], INT32)};")
        self.line("")

    # Failing

    def leave(self, kept: int, jump: str) -> None:
        self._release(kept)
        self.line(jump)

    def _release(self, kept: int) -> None:
        self.line(*(f"{self.release}({name});" for name in reversed(self.heap[kept:])))

    def fail_if(self, condition: Code, failure: Failure, index: object = 0, extent: object = 0) -> None:
        if failure not in self.failures:
            self.failures.append(failure)
        number = self.failures.index(failure) + 1
        report = f"{self.helper('ps_fail', c_helpers.FAIL)}(error, {number}, {index}, {extent});"
        self.pass_failure(condition, report)

    def pass_failure(self, condition: object, *first: str) -> None:
        """Go on failing, if a check, a call or a parallel loop has."""
        with self.braces(f"if ({condition})"):
            self.line(*first)
            self.leave(self.exit.kept, self.exit.jump)

    def check_index(self, call: E.Call, index: Code, extent: Code) -> Code:
        message, wide, size = call.args[2], self.cast(index, INT64), self.cast(extent, INT64)
        assert isinstance(message, E.StringImm)
        outside = infix(self.compare("<", wide, self.zero(INT64)), "||", self.compare(">=", wide, size))
        self.fail_if(outside, Failure(BoundsError, message.value, call.span), wide, size)
        return index._replace(known=(0, max(min(index.bounds[1], extent.bounds[1] - 1), 0)))

    def assertion(self, stmt: S.AssertStmt) -> None:
        failure = Failure(KernelAssertionError, stmt.message or "the assertion failed", stmt.span)
        self.fail_if(prefix("!", self.expr(stmt.condition)), failure)

    # Memory

    def body(self, body: S.Stmt) -> None:
        live, used = len(self.heap), self.stack_bytes
        super().body(body)
        if not _ends_in_jump(body):
            self._release(live)
        self.heap, self.stack_bytes = self.heap[:live], used

    def allocate(self, stmt: S.Allocate) -> None:
        buffer, count = stmt.buffer, E.int_value(stmt.buffer.size)
        kind, itemsize = self.element_type(buffer.dtype), buffer.dtype.itemsize
        if count is not None and self.stack_bytes + count * itemsize <= STACK_BYTES:
            self.stack_bytes += count * itemsize
            aligned = f"_Alignas({self.alignment}) " * (count * itemsize >= self.alignment)
            self.line(f"{aligned}{self.array(buffer, self.parameter(buffer))}{self.initializer(stmt)};")
            return
        size, name = self.named(self.expr(buffer.size), "count"), self.parameter(buffer)
        self.line(f"{kind}* {name} = {self.helper('ps_allocate', self.allocator)}({size}, {itemsize});")
        message = f"cannot allocate {{index}} elements for `{buffer.name}`"
        self.fail_if(Code(f"!{name}", BOOL), Failure(AllocationError, message, stmt.span), size)
        self.heap.append(name)
        if stmt.values:
            values = self.names.fresh(f"{name}_values")
            self.line(f"static const {kind} {values}[]{self.initializer(stmt)};")
            self.line(f"__builtin_memcpy({name}, {values}, sizeof {values});")

    def view(self, buffer: Buffer, data: E.PrimExpr) -> None:
        kind, pointer = f"ps_any_{buffer.dtype}", self.expr(data)
        self.helper(kind, f"typedef {self.element_type(buffer.dtype)} {kind} __attribute__((may_alias));")
        self.line(f"{kind}* {self.parameter(buffer)} = {pointer};")

    def address(self, buffer: Buffer, index: Code | None) -> Code:
        return self.convert(super().address(buffer, index), HANDLE)

    def atomic(self, op: str, buffer: Buffer, index: Code | None, value: Code) -> Code:
        name = f"ps_atomic_{op}_{value.dtype}"
        self.helper(name, c_helpers.atomic(name, op, self.type_name(value.dtype), value.dtype.is_float))
        return apply(name, [self.address(buffer, index), value], value.dtype)

    # float16 is kept as its bits, which every compiler can do

    def real(self, value: float, dtype: DType) -> Code:
        return self.bits_of(value, dtype) if dtype == "float16" else super().real(value, dtype)

    def convert(self, value: Code, dtype: DType) -> Code:
        if "float16" not in (value.dtype, dtype):
            return super().convert(value, dtype)
        self.helper("ps_half", c_helpers.HALF)
        return apply("ps_to_half" if dtype == "float16" else "ps_from_half", [value], dtype)

    def pun(self, value: Code, dtype: DType) -> Code:
        if value.dtype.bits == 16:
            return super().convert(value, dtype)
        if HANDLE in (value.dtype, dtype) and not (value.dtype.is_float or dtype.is_float):
            return super().convert(Code(f"(uintptr_t){value.within(Level.UNARY)}", INT64), dtype)
        return super().pun(value, dtype)

    # Control

    def unused(self, value: Code) -> None:
        self.line(f"(void){value.within(Level.UNARY)};")

    def loop_pragma(self, loop: S.For) -> str:
        extent = E.int_value(loop.extent) if loop.kind == S.ForKind.UNROLLED else None
        return f"#pragma GCC unroll {extent}" if (extent or 0) > 1 else ""

    def single(self, stmt: S.Stmt) -> None:
        outer = self._outside_loop
        if isinstance(stmt, S.For | S.While):
            self._outside_loop = len(self.heap)
        super().single(stmt)
        self._outside_loop = outer

    def loop(self, loop: S.For) -> None:
        if loop.kind == S.ForKind.PARALLEL:
            self.parallel(loop)
        else:
            super().loop(loop)

    def parallel(self, loop: S.For) -> None:
        if self.work_sharing(loop, "#pragma omp parallel for"):
            self.pass_failure(FAILED)

    def work_sharing(self, loop: S.For, pragma: str, *epilogue: str) -> bool:
        """Write an OpenMP loop whose iterations all end with `epilogue`. Gives whether one can fail."""
        # Nothing may jump out of an OpenMP loop, so an iteration that fails jumps to its own end.
        label, outer = f"ps_end_{next(self.serials)}", self.exit
        self.exit = Exit(f"goto {label};", len(self.heap))
        with self.counting(loop) as header:
            self.line(pragma)
            with self.block(header):
                self.body(loop.body)
                if can_fail := any(line.strip() == self.exit.jump for line in self.lines):
                    self.line(f"{label}:;")
                self.line(*epilogue)
        self.exit = outer
        return can_fail

    def jump(self, stmt: S.Break | S.Continue | S.Return) -> None:
        if not isinstance(stmt, S.Return):
            self.leave(self._outside_loop, "break;" if isinstance(stmt, S.Break) else "continue;")
            return
        if stmt.value is not None:
            self.line(self.assignment(Code("*result", stmt.value.dtype), self.expr(stmt.value)))
        self.leave(0, "return 0;")

    # Calls

    def kernel_call(self, call: E.FuncCall, args: list[Code]) -> Code:
        result, outputs = Code("", VOID), []
        if call.dtype != VOID:
            result = self.variable("value", call.dtype, self.zero(call.dtype))
            outputs.append(f"&{result}")
        self.pass_failure(apply(self.kernels[call.callee], [*args, *outputs, "error"], INT32))
        return result

    def extern_call(self, symbol: str, call: E.Call, args: list[Code]) -> Code:
        if self.imports(symbol):
            value = apply(symbol, args, call.dtype)
            return value if call.dtype == VOID else super().convert(value, call.dtype)
        # Under a name of ours, so that no header's declaration of the same symbol can conflict.
        kind, params = self.type_name(call.dtype), ", ".join(self.type_name(arg.dtype) for arg in args)
        fresh = f"ps_extern{len(self._externs) or ''}_{symbol}"
        name = self._externs.setdefault((symbol, kind, params), fresh)
        self.helper("PS_SYMBOL", c_helpers.SYMBOL)
        self.helper(name, f"extern {kind} {name}({params or 'void'}) PS_SYMBOL({string_literal(symbol)});")
        return apply(name, args, call.dtype)

    def printf(self, form: str, values: list[str]) -> None:
        super().printf(form, values)
        self.line("fflush(0);")


def _ends_in_jump(body: S.Stmt) -> bool:
    return any(isinstance(stmt, S.Break | S.Continue | S.Return) for stmt in S.statements(body)[-1:])
