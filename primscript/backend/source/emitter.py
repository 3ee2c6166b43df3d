"""From the statements of a lowered kernel to lines of source.

`vectors.py` has the subclass for languages with vector arithmetic. `gpu.py` takes vectors a lane at a time.
"""

import contextlib
import re
from collections.abc import Iterator

from primscript.backend.source.code import Code, Level
from primscript.backend.source.expressions import Arm, ExpressionEmitter, Steps, extern_symbol
from primscript.backend.source.names import identifiers
from primscript.ir.core import Buffer, E, PrimFunc, S, find
from primscript.ir.core.dtype import FLOAT32, FLOAT64, DType
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import TargetError
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.node import each
from primscript.ir.passes.fast_math import expand_missing

# No machine addresses more bytes, so a size plus a little cannot overflow an int64.
_LARGEST_SIZE = 1 << 57


class Emitter(ExpressionEmitter):
    unroll_pragma = "#pragma unroll"

    def __init__(self) -> None:
        super().__init__()
        self.imported: dict[str, None] = {}  # the texts of `pragma_import_c`

    # What a dialect calls

    def prepare(self, func: PrimFunc) -> PrimFunc:
        """The kernel in the form to write. Call it before any of the kernel's names is chosen."""
        self.imported.update(dict.fromkeys(func.attrs.get("pragma_import_c", ())))
        self.names.reserve(identifiers(" ".join(self.imported)))
        calls = [call for call in find(func.body, E.Call) if call.op in ("call_extern", "call_pure_extern")]
        self.names.reserve(map(extern_symbol, calls))
        for call in calls:
            self._refuse_imported_llvm(call, func)
        return expand_missing(func, self.has_function)

    def _refuse_imported_llvm(self, call: E.Call, func: PrimFunc) -> None:
        """The call would otherwise go to any library's function of the same name."""
        symbol, texts = extern_symbol(call), func.attrs.get("pragma_import_llvm", ())
        defined = any(re.search(rf'^\s*define [^@]*@"?{symbol}"?\(', text, re.MULTILINE) for text in texts)
        if defined and not self.imports(symbol):
            only = f"`{symbol}` comes from `pragma_import_llvm`, which only the llvm target can link"
            raise TargetError(f"{only}; for {self.target}, give its source as `pragma_import_c`", call.span)

    def imports(self, symbol: str) -> bool:
        """Whether the imported C declares this function."""
        return any(re.search(rf"\b{symbol}\s*\(", text) for text in self.imported)

    def parameter(self, param: E.Var | Buffer, is_size: bool = False) -> str:
        """Name a variable or a buffer that the dialect declares itself."""
        name = self.names.fresh(param.name)
        if isinstance(param, Buffer):
            self.buffers[param] = name
        else:
            known = (0, min(param.dtype.int_range[1], _LARGEST_SIZE)) if is_size else None
            self.values[param] = Code(name, param.dtype, known=known)
        return name

    def source(self, *preamble: str) -> str:
        """The preamble, the helpers that were used, any imported C, and all that was written."""
        parts = [*preamble, *self.helpers.values(), *self.imported, "\n".join(self.lines)]
        return "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n"

    @contextlib.contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        """Braces whose names are free again afterwards."""
        with self.braces(header), self.names.scope():
            yield

    # What a dialect may override

    def write(self, buffer: Buffer, index: Code | None, value: Code) -> None:
        self.line(f"{self.element(buffer, index)} = {value};")

    def is_plain(self, buffer: Buffer) -> bool:
        """Whether the `element` of a buffer of floats can be read and assigned to as it is."""
        return True

    def store_lanes(self, stmt: S.BufferStore) -> Steps[None]:
        raise NotImplementedError

    def element_type(self, dtype: DType) -> str:
        """The type of an element in memory."""
        return self.type_name(dtype.scalar)

    def pointer_type(self, buffer: Buffer) -> str:
        return f"{self.element_type(buffer.dtype)}*"

    def allocate(self, stmt: S.Allocate) -> None:
        """Declare an array. `flatten_buffers` has left it one dimension."""
        if E.int_value(stmt.buffer.size) is None:
            raise self.refuse(f"arrays of a size that is not constant here, such as `{stmt.buffer.name}`")
        self.line(f"{self.array(stmt.buffer, self.parameter(stmt.buffer))}{self.initializer(stmt)};")

    def array(self, buffer: Buffer, name: str) -> str:
        """The declarator of an array of constant size. C has no empty ones."""
        return f"{self.element_type(buffer.dtype)} {name}[{max(E.int_value(buffer.size) or 0, 1)}]"

    def initializer(self, stmt: S.Allocate) -> str:
        return f" = {{{self.constants(stmt)}}}" if stmt.values else ""

    def constants(self, stmt: S.Allocate) -> str:
        dtype, values = stmt.buffer.dtype, stmt.values or ()
        codes = [self.real(v, dtype) if dtype.is_float else self.integer(int(v), dtype) for v in values]
        return ", ".join(map(str, codes))

    def alias(self, buffer: Buffer, data: E.Address) -> None:
        """Declare a buffer that starts where another of its dtype does."""
        self.buffers[buffer] = self.buffers[data.buffer]

    def view(self, buffer: Buffer, data: E.PrimExpr) -> None:
        """Declare a buffer over other memory, at an offset or of another dtype."""
        pointer, kind = self.expr(data), self.pointer_type(buffer)
        self.line(f"{kind} {self.parameter(buffer)} = ({kind}){pointer.within(Level.UNARY)};")

    def loop_header(self, var: Code, start: Code, stop: Code) -> str:
        return f"for ({self.type_name(var.dtype)} {var} = {start}; {self.compare('<', var, stop)}; ++{var})"

    def loop_pragma(self, loop: S.For) -> str:
        return self.unroll_pragma if loop.kind == S.ForKind.UNROLLED else ""

    def loop(self, loop: S.For) -> None:
        """Any loop, as a serial one."""
        with self.counting(loop) as header:
            if pragma := self.loop_pragma(loop):
                self.line(pragma)
            with self.block(header):
                self.body(loop.body)

    def while_loop(self, loop: S.While) -> None:
        with self.names.scope():
            with self.aside() as before:
                condition = self.expr(loop.condition)
            with self.braces(f"while ({'true' if before else condition})"):
                if before:
                    self.line(*before, f"if (!{condition.within(Level.ATOM)}) {{ break; }}")
                self.body(loop.body)

    def jump(self, stmt: S.Break | S.Continue | S.Return) -> None:
        self.line(f"{type(stmt).__name__.lower()};")

    def assertion(self, stmt: S.AssertStmt) -> None:
        raise self.refuse("`assert` at run time")

    def body(self, body: S.Stmt) -> None:
        """Statements that end a scope of the IR."""
        for stmt in S.statements(body):
            self.span = stmt.span or self.span
            self.single(stmt)

    def unused(self, value: Code) -> None:
        """Keep the compiler from warning that a name is never read."""

    # Statements

    def single(self, stmt: S.Stmt) -> None:
        match stmt:
            case S.BufferStore():
                self.store(stmt)
            case S.Bind():
                self.begin([stmt.value])
                self.run(self.bind(stmt.var, stmt.value))
            case S.Allocate() if stmt.buffer.is_scalar:
                dtype = stmt.buffer.dtype
                self.buffers[stmt.buffer] = self.variable(stmt.buffer.name, dtype, self.zero(dtype)).text
            case S.Allocate():
                self.allocate(stmt)
            case S.DeclBuffer(buffer=new, data=E.Address(buffer=old, indices=()) as data) if (
                old.dtype.scalar == new.dtype and not old.is_scalar
            ):
                self.alias(new, data)
            case S.DeclBuffer():
                self.view(stmt.buffer, stmt.data)
            case S.Evaluate():
                self.discard(stmt.value)
            case S.For():
                self.loop(stmt)
            case S.While():
                self.while_loop(stmt)
            case S.IfThenElse():
                self._if(stmt)
            case S.AssertStmt():
                self.assertion(stmt)
            case S.AttrStmt():
                self.body(stmt.body)
            case S.Break() | S.Continue() | S.Return():
                self.jump(stmt)
            case _:
                raise AssertionError(f"lowering left a {type(stmt).__name__}")

    @contextlib.contextmanager
    def counting(self, loop: S.For) -> Iterator[str]:
        """Evaluate a loop's range and name its variable. Gives the loop's header."""
        start, stop = self.evaluate(loop.start, loop.stop)
        if find(loop.stop, E.BufferLoad) or len(stop.text) > 24:
            stop = self.define("stop", stop)
        with self.names.scope():
            known = start.bounds[0], max(stop.bounds[1] - 1, start.bounds[0])
            var = Code(self.names.fresh(loop.loop_var.name), loop.loop_var.dtype, known=known)
            self.values[loop.loop_var] = var
            yield self.loop_header(var, start, stop)

    def discard(self, value: E.PrimExpr) -> None:
        """Evaluate for the effects alone."""
        if has_effects(value):
            self.begin([value])
            lanes = value.dtype.lanes
            parts = [value] if lanes == 1 else [self.lane(value, lane) for lane in range(lanes)]
            for code in self.run(each(parts)):
                if code.text:
                    self.unused(code)

    def _if(self, stmt: S.IfThenElse) -> None:
        arms = []
        for branch in stmt.branches:
            with self.aside() as before:
                condition = self.expr(branch.condition)
            arms.append(Arm(before, condition, self._apart(branch.body)))
        self.choose(arms, self._apart(S.seq(stmt.else_case)))

    def _apart(self, body: S.Stmt) -> list[str]:
        with self.aside() as lines, self.names.scope():
            self.body(body)
        return lines

    def store(self, stmt: S.BufferStore) -> None:
        index = stmt.indices[0] if stmt.indices else None
        if stmt.value.dtype.lanes > 1:
            self.begin([stmt.value, index, stmt.predicate], index)
            self.run(self.store_lanes(stmt))
        elif stmt.predicate is not None:
            self.body(S.when(stmt.predicate, S.BufferStore(stmt.buffer, stmt.value, stmt.indices)))
        elif (addend := _addend(stmt)) is not None and self.is_plain(stmt.buffer):
            value, *place = self.evaluate(addend, index=index)
            self.line(f"{self.element(stmt.buffer, place[0] if place else None)} += {value};")
        else:
            value, *place = self.evaluate(stmt.value, index=index)
            self.write(stmt.buffer, place[0] if place else None, value)


def _addend(store: S.BufferStore) -> E.PrimExpr | None:
    """The `x` of `A[i] = A[i] + x`, for the types whose `+=` means what ours does."""
    match store.value:
        case E.Add(a=E.BufferLoad(buffer=store.buffer, predicate=None) as old, b=addend):
            plain = old.dtype in (FLOAT32, FLOAT64) and not has_effects(store)
            return addend if plain and structural_equal(old.indices, store.indices) else None
    return None
