"""What the GPU languages share: kernels, thread indices, address spaces, atomics and wide accesses."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

from primscript.backend.runtime.launch import WIDE_BYTES, Kernel, Source
from primscript.backend.source.code import Code, apply, infix
from primscript.backend.source.emitter import Emitter
from primscript.backend.source.expressions import Steps
from primscript.backend.source.lanes import vector_locals_as_arrays
from primscript.backend.source.scalars import unsigned_of
from primscript.ir.analysis.symbols import is_shared
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, find, ops, walk
from primscript.ir.core.dtype import DType, dtype_of
from primscript.ir.core.intrinsics import has_effects, is_effect
from primscript.ir.passes.gpu.merge import DYNAMIC
from primscript.ir.passes.gpu.threads import BARRIER, BLOCKS, SHUFFLE, THREADS, thread_loops

UINT32 = dtype_of("uint32")


class GpuEmitter(Emitter):
    preamble: ClassVar[str] = ""
    restrict: ClassVar[str] = "restrict"
    spaces: ClassVar[dict[str, str]] = {}  # the qualifier of a pointer to "global", "shared" or "private"
    vector_types: ClassVar[dict[str, str]] = {}  # the `float` of `float4`, for dtypes with wide accesses
    vector_literal: ClassVar[str] = "{kind}{{{lanes}}}"
    lane_dtypes: ClassVar[dict[str, DType]] = {}  # for the dtypes that a vector type holds as their bits
    least_shared_itemsize: ClassVar[int] = 1
    # The indices of a block and of a thread, along an `axis` such as "x", which has a `number` too.
    thread_indices: ClassVar[tuple[str, str]] = ("blockIdx.{axis}", "threadIdx.{axis}")
    barriers: ClassVar[dict[str, str]]  # the lines that order "shared" memory, and "global" memory too
    shuffle_xor: ClassVar[str] = ""  # of a value and a mask
    # The dtypes that the language's own atomics take. Floats only add: their min and max mistreat NaN.
    atomic_dtypes: ClassVar[frozenset[str]] = frozenset({"int32", "uint32"})
    atomic_bits: ClassVar[int] = 64  # of the widest compare-and-swap

    def __init__(self) -> None:
        super().__init__()
        self.roots: dict[Buffer, Buffer] = {}  # for each view, the buffer that owns the memory
        self.shifted: set[Buffer] = set()  # the views that do not start where their memory does
        self.spaces_of: dict[Buffer, str] = {}
        self.written: set[Buffer] = set()
        self.aligned: set[Buffer] = set()

    # What a dialect must or may override

    def open_kernel(self, symbol: str, params: list[str], block: tuple[int, ...] | None) -> str:
        """The function's header. `block` is its number of threads, if that is fixed."""
        raise NotImplementedError

    def declare_param(self, param: E.Var | Buffer, name: str, position: int, noalias: bool) -> str:
        if isinstance(param, E.Var):
            return f"{self.type_name(param.dtype)} {name}"
        return f"{self.pointer_type(param)}{f' {self.restrict}' * noalias} {name}"

    def declare_shared(self, buffer: Buffer, name: str, params: list[str]) -> None:
        """Declare an array of the block, in the function's first lines or among its `params`."""
        raise NotImplementedError

    def is_dynamic(self, buffer: Buffer) -> bool:
        return buffer.storage_scope == DYNAMIC

    def count_bits(self, name: str, value: Code) -> Code:
        return apply(name, [value], value.dtype)

    def shuffle(self, value: Code, mask: Code) -> Code:
        if not self.shuffle_xor:
            raise self.refuse("shuffles")
        return Code(self.shuffle_xor.format(value, mask), value.dtype)

    def native_atomic(self, op: str, buffer: Buffer, index: Code | None, value: Code) -> Code:
        return apply(f"atomic_{op}", [self.address(buffer, index), value], value.dtype)

    def swap_function(self, dtype: DType) -> str:
        """The compare-and-swap that gives what it found. A language with none overrides `try_swap`."""
        return "atomicCAS"

    def try_swap(self, buffer: Buffer, index: Code | None, seen: Code, new: Code) -> None:
        """Write `new` and `break` if the element's bits are `seen`, and else put them in `seen`."""
        pointer = self.pointer_as(self.type_name(seen.dtype), buffer, index)
        found = self.define("found", apply(self.swap_function(seen.dtype), [pointer, seen, new], seen.dtype))
        self.line(f"if ({found} == {seen}) break;", f"{seen} = {found};")

    # Kernels

    def emit(self, kernels: Iterable[PrimFunc]) -> Source:
        described = {func.name: self.kernel(self.prepare(vector_locals_as_arrays(func))) for func in kernels}
        return Source(self.source(self.preamble), described)

    def kernel(self, func: PrimFunc) -> Kernel:
        self.span = func.span
        self._find_memory(func)
        extents = {loop.thread: loop.stop for loop in thread_loops(func.body)}
        shared = [a.buffer for a in S.find_statements(func.body, S.Allocate) if is_shared(a.buffer)]
        static = [buffer for buffer in shared if not self.is_dynamic(buffer)]
        grid, block = (tuple(extents.get(name, ops.const(1)) for name in axes) for axes in (BLOCKS, THREADS))
        least = self.least_shared_itemsize
        static_bytes = sum((E.int_value(b.size) or 0) * max(b.dtype.itemsize, least) for b in static)
        dynamic_bytes = tuple(_padded_bytes(buffer) for buffer in shared if self.is_dynamic(buffer))
        written = frozenset(self.written.intersection(func.buffers))
        kernel = Kernel(func, self.names.fresh(func.name), grid, block, static_bytes, dynamic_bytes, written)
        self.function(func, kernel, shared)
        return replace(kernel, aligned=frozenset(self.aligned.intersection(func.buffers)))

    def function(self, func: PrimFunc, kernel: Kernel, shared: list[Buffer]) -> None:
        with self.names.scope():
            params = self.declare_params(func)
            with self.aside() as arrays:
                for buffer in shared:
                    self.declare_shared(buffer, self.parameter(buffer), params)
            with self.braces(self.open_kernel(kernel.symbol, params, kernel.fixed_block)):
                self.line(*arrays)
                self.body(func.body)
        self.line("")

    def declare_params(self, func: PrimFunc) -> list[str]:
        sizes: set[object] = {extent for buffer in func.buffers for extent in buffer.shape}
        named = ((param, self.parameter(param, param in sizes)) for param in func.params)
        return [self.declare_param(param, name, at, func.noalias) for at, (param, name) in enumerate(named)]

    def _find_memory(self, func: PrimFunc) -> None:
        self.spaces_of = dict.fromkeys(func.buffers, "global")
        self.written, self.aligned, declared = set(), set(), set()
        for item in walk(func.body):
            if isinstance(item, S.Allocate):
                self.spaces_of[item.buffer] = "shared" if is_shared(item.buffer) else "private"
            elif isinstance(item, S.DeclBuffer):
                if not isinstance(item.data, E.Address):
                    raise self.refuse(f"views of a bare pointer, such as `{item.buffer.name}`")
                declared.add(item.data)
                self.roots[item.buffer] = self.root(item.data.buffer)
                if item.data.indices or item.data.buffer in self.shifted:
                    self.shifted.add(item.buffer)
            elif isinstance(item, S.BufferStore | E.Atomic | E.Address) and item not in declared:
                self.written.add(self.root(item.buffer))

    def root(self, buffer: Buffer) -> Buffer:
        return self.roots.get(buffer, buffer)

    def space(self, buffer: Buffer) -> str:
        return self.spaces_of[self.root(buffer)]

    def pointer_type(self, buffer: Buffer, element: str = "") -> str:
        space = self.space(buffer)
        constant = "const " * (space == "global" and self.root(buffer) not in self.written)
        return f"{self.spaces.get(space, '')}{constant}{element or self.element_type(buffer.dtype)}*"

    def pointer_as(self, element: str, buffer: Buffer, index: Code | None) -> str:
        return f"({self.pointer_type(buffer, element)}){self.address(buffer, index)}"

    # Statements

    def allocate(self, stmt: S.Allocate) -> None:
        if not is_shared(stmt.buffer):
            super().allocate(stmt)

    def loop(self, loop: S.For) -> None:
        if not loop.thread:
            super().loop(loop)
            return
        if (var := loop.loop_var) in find(loop.body, E.Var):
            last = (E.int_value(loop.stop) or (1 << 31 if loop.thread in BLOCKS else 1 << 12)) - 1
            form, axis = self.thread_indices[loop.thread in THREADS], loop.thread[-1]
            index = Code(form.format(axis=axis, number="xyz".index(axis)), UINT32, known=(0, max(last, 0)))
            self.values[var] = self.define(var.name, self.cast(index, var.dtype))
        self.body(loop.body)

    def special_call(self, call: E.Call, args: list[Code]) -> Code | None:
        if call.op == BARRIER:
            self.line(*self.barriers["global" if args[0].text == '"global"' else "shared"].splitlines())
            return None
        return self.shuffle(*args) if call.op == SHUFFLE else super().special_call(call, args)

    def atomic(self, op: str, buffer: Buffer, index: Code | None, value: Code) -> Code:
        value, index = self.named(value), index and self.named(index, "index")
        if self.space(buffer) == "private":
            old = self.define("old", self.read(buffer, index))
            self.write(buffer, index, self._combined(op, old, value))
            return old
        if value.dtype.bits > self.atomic_bits:
            raise self.refuse(f"`T.atomic_{op}` on {value.dtype}")
        if value.dtype in self.atomic_dtypes and (op == "add" or not value.dtype.is_float):
            return self.native_atomic(op, buffer, index, value)
        seen = self.variable("seen", unsigned_of(value.dtype), self.zero(unsigned_of(value.dtype)))
        with self.block("while (true)"):
            new = self._combined(op, self.define("old", self.reinterpret(seen, value.dtype)), value)
            self.try_swap(buffer, index, seen, self.reinterpret(new, seen.dtype))
        return self.reinterpret(seen, value.dtype)

    def _combined(self, op: str, old: Code, value: Code) -> Code:
        if op == "add":
            return self.arithmetic("+", old, value)
        wins = self.compare("<" if op == "min" else ">", value, old)
        if value.dtype.is_float:
            wins = infix(wins, "||", self.compare("!=", value, value))
        return self.select(wins, value, old)

    # Vectors are taken a lane at a time, but for wide loads and stores

    def _wide_pieces(self, access: E.BufferLoad | S.BufferStore) -> Steps[list[tuple[str, int, Code]]]:
        """The vector type, lanes and index of each wide access, if the elements are aligned neighbours."""
        buffer, (index,) = access.buffer, access.indices
        if access.predicate is not None or not isinstance(index, E.Ramp) or E.int_value(index.stride) != 1:
            return []
        start, lanes = (yield index.base), min(index.lanes, WIDE_BYTES // buffer.dtype.itemsize, 4)
        usable = buffer.dtype in self.vector_types and lanes in (2, 4) and index.lanes % lanes == 0
        if not usable or self.space(buffer) == "private" or buffer in self.shifted:
            return []
        if Analyzer().poly(index.base).content % lanes:
            return []
        self.aligned.add(self.root(buffer))
        steps = (self.integer(first, start.dtype) for first in range(lanes, index.lanes, lanes))
        places = [start, *(self.arithmetic("+", start, step, exact=True) for step in steps)]
        return [(f"{self.vector_types[buffer.dtype]}{lanes}", lanes, place) for place in places]

    def lanes(self, vector: E.PrimExpr) -> Steps[list[E.PrimExpr]]:
        """The wide loads that certainly happen are made first."""
        certain = () if has_effects(vector) else walk(vector, _is_strict)
        loads = [load for load in certain if isinstance(load, E.BufferLoad) and load.dtype.lanes > 1]
        for load in loads:
            for kind, count, index in (yield from self._wide_pieces(load)):
                name, dtype = self.names.fresh("v"), load.buffer.dtype
                self.line(f"{kind} {name} = {self.read_wide(kind, load.buffer, index)};")
                parts = (
                    Code(f"{name}.{lane}", self.lane_dtypes.get(dtype, dtype)) for lane in "xyzw"[:count]
                )
                values = (part if part.dtype == dtype else self.pun(part, dtype) for part in parts)
                self.vector_lanes.setdefault(load, []).extend(map(self.stand_in, values))
        lanes = yield from super().lanes(vector)
        for load in loads:
            self.vector_lanes.pop(load, None)
        return lanes

    def store_lanes(self, stmt: S.BufferStore) -> Steps[None]:
        """Every lane is computed before any is stored, since a store could change a later load."""
        lanes, bits = range(stmt.value.dtype.lanes), self.lane_dtypes.get(stmt.buffer.dtype)
        values = yield from self._evaluated((yield from self.lanes(stmt.value)))
        if pieces := (yield from self._wide_pieces(stmt)):
            values = [self.pun(value, bits) if bits else value for value in values]
            for at, (kind, count, index) in enumerate(pieces):
                self.write_wide(kind, stmt.buffer, index, values[at * count :][:count])
            return
        indices = yield from self._evaluated([self.lane(stmt.indices[0], lane) for lane in lanes], True)
        tests = [] if stmt.predicate is None else [self.lane(stmt.predicate, lane) for lane in lanes]
        masks = yield from self._evaluated(tests)
        for lane in lanes:
            with self.braces(f"if ({masks[lane]})") if masks else contextlib.nullcontext():
                self.write(stmt.buffer, indices[lane], values[lane])

    def _evaluated(self, exprs: list[E.PrimExpr], are_indices: bool = False) -> Steps[list[Code]]:
        """Their codes, with any loads made now, so that no later store changes them."""
        codes = []
        for expr in exprs:
            if are_indices:
                self.include([], expr)
            code = yield expr
            codes.append(self.define("t", code) if find(expr, E.BufferLoad) else code)
        return codes

    def read_wide(self, kind: str, buffer: Buffer, index: Code) -> str:
        return f"*{self.pointer_as(kind, buffer, index)}"

    def write_wide(self, kind: str, buffer: Buffer, index: Code, lanes: list[Code]) -> None:
        vector = self.vector_literal.format(kind=kind, lanes=", ".join(map(str, lanes)))
        self.line(f"{self.read_wide(kind, buffer, index)} = {vector};")


def _padded_bytes(buffer: Buffer) -> E.PrimExpr:
    exact = ops.maximum(buffer.size, 1) * buffer.dtype.itemsize
    return ops.truncdiv(exact + (WIDE_BYTES - 1), WIDE_BYTES) * WIDE_BYTES


def _is_strict(item: Node) -> bool:
    return not (isinstance(item, E.IfThenElseExpr | E.And | E.Or | E.Let) or is_effect(item))
