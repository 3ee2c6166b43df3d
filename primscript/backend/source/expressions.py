"""From an expression of the IR to `Code`, and the lines that must run before it.

Whatever is long, is used twice or has an effect is first put into a temporary. So no line grows
with the size of the expression, and effects happen in the order written.
"""

import collections
import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from primscript.backend.runtime.printing import FLOAT_FORMATS
from primscript.backend.source.code import Code, Level, apply, infix, prefix, string_literal
from primscript.backend.source.lanes import Lane, lane_of
from primscript.backend.source.scalars import ScalarEmitter, unsigned_of
from primscript.ir.core import Buffer, E, walk
from primscript.ir.core.dtype import BOOL, FLOAT32, HANDLE, VOID
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.intrinsics import INTRINSICS, is_effect
from primscript.ir.core.node import children, descend, each

Result = TypeVar("Result")
# A method that yields each expression whose `Code` it needs; see `descend`.
Steps = Generator[E.PrimExpr, Code, Result]

_LONGEST = 100
_LONGEST_REPEATED = 20


class Arm(NamedTuple):
    """One way through an `if`: the lines that its condition needs, the condition, and its body."""

    before: list[str]
    condition: Code
    body: list[str]


class ExpressionEmitter(ScalarEmitter):
    lazy_select: ClassVar[bool] = True  # whether `select` evaluates only the value that it takes
    # The mark and the type with which `printf` takes 64 bits. None where there is no `printf`.
    printf_integer: ClassVar[tuple[str, str] | None] = ("ll", "long long")

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[E.PrimExpr, Code] = {}  # what each variable is called
        self.buffers: dict[Buffer, str] = {}
        self.vector_lanes: dict[E.PrimExpr, list[E.PrimExpr]] = {}  # for vectors held as separate values
        self._done: dict[E.PrimExpr, Code] = {}
        self._uses: collections.Counter[object] = collections.Counter()
        self._addresses: set[E.PrimExpr] = set()
        self._ordered = False  # whether the statement has effects, which could change what it loads

    # What a dialect may override

    def element(self, buffer: Buffer, index: Code | None) -> str:
        """The place of an element. A scalar local has no index."""
        return self.buffers[buffer] if index is None else f"{self.buffers[buffer]}[{index}]"

    def read(self, buffer: Buffer, index: Code | None) -> Code:
        return Code(self.element(buffer, index), buffer.dtype)

    def address(self, buffer: Buffer, index: Code | None) -> Code:
        """A pointer to an element, or with no index to the first."""
        if not buffer.is_scalar and (index is None or index.known == (0, 0)):
            return Code(self.buffers[buffer], HANDLE)
        return Code(f"&{self.element(buffer, index)}", HANDLE, Level.UNARY)

    def atomic(self, op: str, buffer: Buffer, index: Code | None, value: Code) -> Code:
        """Code that does an "add", "min" or "max" and gives the old element. It is used once."""
        raise self.refuse(f"`T.atomic_{op}` on {buffer.dtype}")

    def check_index(self, call: E.Call, index: Code, extent: Code) -> Code:
        """Write what happens when `index` is not below `extent`, and give the index to use."""
        raise self.refuse("checks of indices at run time")

    def extern_call(self, symbol: str, call: E.Call, args: list[Code]) -> Code:
        return apply(symbol, args, call.dtype)

    def kernel_call(self, call: E.FuncCall, args: list[Code]) -> Code:
        raise self.refuse(f"calls from one kernel to another, such as `{call.callee}`")

    def special_call(self, call: E.Call, args: list[Code]) -> Code | None:
        """Any other call: `tvm_storage_sync`, or a target's own. None means it is written."""
        if call.op in ("assume", "breakpoint"):
            return None
        name = f" `{call.args[0].value}`" if call.args and isinstance(call.args[0], E.StringImm) else ""
        raise self.refuse(f"LLVM intrinsics, such as{name}" if "llvm" in call.op else f"`T.{call.op}`")

    def vector(self, item: E.PrimExpr) -> Steps[Code]:
        """A vector as one value. A dialect with no vector types takes vectors a lane at a time."""
        raise self.refuse(f"values of type {item.dtype} outside loads and stores")

    # Evaluating

    def evaluate(self, *exprs: E.PrimExpr, index: E.PrimExpr | None = None) -> list[Code]:
        """The code of expressions that one statement uses, and last of an `index` that it stores at."""
        roots = exprs if index is None else (*exprs, index)
        self.begin(roots, index)
        return [descend(self._step, root) for root in roots]

    def expr(self, expr: E.PrimExpr) -> Code:
        return self.evaluate(expr)[0]

    def begin(self, roots: Sequence[E.PrimExpr | None], index: E.PrimExpr | None = None) -> None:
        """Start on the expressions of another statement."""
        self._done, self._uses, self._addresses, self._ordered = {}, collections.Counter(), set(), False
        self.include(roots, index)

    def include(self, roots: Sequence[E.PrimExpr | None], index: E.PrimExpr | None = None) -> None:
        """Note what is shared among some expressions, and which of their parts are addresses."""
        items = [item for item in walk(tuple(roots)) if isinstance(item, E.PrimExpr)]
        self._uses.update([*roots, *(part for item in items for part in children(item))])
        self._ordered |= any(is_effect(item) and getattr(item, "op", "") != "check_index" for item in items)
        indices = [item.indices for item in items if isinstance(item, E.BufferLoad | E.Address | E.Atomic)]
        sums = walk((index, *indices), lambda item: isinstance(item, E.Add | E.Sub | E.Mul | E.Ramp))
        self._addresses.update(item for item in sums if isinstance(item, E.PrimExpr))

    def run(self, steps: Steps[Result]) -> Result:
        """Carry out steps from outside any other."""
        first: Any = steps
        return cast(Result, descend(lambda item: first if item is None else self._step(item), None))

    def stand_in(self, code: Code) -> E.Var:
        """A variable that is spelled as `code`, so that IR can be built around it."""
        var = E.Var("", code.dtype)
        self.values[var] = code
        return var

    def _step(self, item: E.PrimExpr) -> Steps[Code]:
        if known := self.values.get(item) or self._done.get(item):
            return known
        code = yield from (self.vector(item) if item.dtype.lanes > 1 else self.scalar(item))
        longest = _LONGEST_REPEATED if self._uses[item] > 1 else _LONGEST
        is_long = len(code.text) > longest and code.dtype != HANDLE
        if isinstance(item, E.BufferLoad) and (is_long or self._ordered):
            code = self.define("t", code)
        elif is_long:
            code = self.named(code)
        self._done[item] = code
        return code

    def scalar(self, item: E.PrimExpr) -> Steps[Code]:
        match item:
            case E.IntImm():
                return self.integer(item.value, item.dtype)
            case E.FloatImm():
                return self.real(item.value, item.dtype)
            case E.StringImm():
                return Code(string_literal(item.value), HANDLE)
            case E.Var():
                raise ProgramError(f"`{item.name}` is used where it is not defined", self.span)
            case E.Cast():
                return self.cast((yield item.value), item.dtype)
            case E.Not():
                return prefix("!", (yield item.a))
            case E.And() | E.Or():
                return (yield from self._short_circuit(item))
            case E.Binary():
                return self._binary(item, (yield item.a), (yield item.b))
            case E.IfThenElseExpr():
                return (yield from self.conditional(item))
            case E.Select():
                return self.select((yield item.condition), (yield item.true_value), (yield item.false_value))
            case E.Let():
                yield from self.bind(item.var, item.value)
                return (yield item.body)
            case E.BufferLoad() if item.predicate is not None:
                plain, zero = E.BufferLoad(item.buffer, item.indices), self.stand_in(self.zero(item.dtype))
                return (yield E.IfThenElseExpr(item.predicate, plain, zero))
            case E.BufferLoad() | E.Address() | E.Atomic():
                return (yield from self._access(item))
            case E.FuncCall():
                return self.kernel_call(item, (yield from each(item.args)))
            case E.Call() if item.op != "reinterpret" or item.args[0].dtype.lanes == 1:
                return (yield from self.call(item))
        return (yield from self.from_vectors(item))

    def from_vectors(self, item: E.PrimExpr) -> Steps[Code]:
        """A scalar that is taken out of vectors, by a `Shuffle` or a `reinterpret`."""
        return (yield self.lane(item, 0))

    def lane(self, vector: E.PrimExpr, lane: Lane) -> E.PrimExpr:
        result = lane_of(vector, lane, self.ready_lane)
        self.include([result])
        return result

    def lanes(self, vector: E.PrimExpr) -> Steps[list[E.PrimExpr]]:
        yield from ()
        return [self.lane(vector, lane) for lane in range(vector.dtype.lanes)]

    def ready_lane(self, vector: E.PrimExpr, lane: Lane) -> E.PrimExpr | None:
        lanes = self.vector_lanes.get(vector)
        return lanes[lane] if lanes and isinstance(lane, int) else None

    def bind(self, var: E.Var, value: E.PrimExpr) -> Steps[None]:
        if var.dtype.lanes == 1:
            code = yield value
            # A name is not enough: it may be a local that is assigned to later.
            self.values[var] = self.define(var.name or "t", code)
            return
        lanes = yield from each((yield from self.lanes(value)))
        self.vector_lanes[var] = [self.stand_in(self.define(var.name or "t", code)) for code in lanes]

    def _binary(self, item: E.Binary, a: Code, b: Code) -> Code:
        if isinstance(item, E.Compare):
            return self.compare(item.symbol, a, b)
        if isinstance(item, E.Min | E.Max):
            return self.extreme(type(item).__name__.lower(), a, b)
        if isinstance(item, E.Div | E.Mod):
            return self.divide("/" if isinstance(item, E.Div) else "%", a, b)
        assert isinstance(item, E.Add | E.Sub | E.Mul), f"lowering left a {type(item).__name__}"
        # An address is within its buffer, so it cannot overflow.
        return self.arithmetic(item.symbol, a, b, exact=item in self._addresses)

    def _access(self, item: E.BufferLoad | E.Address | E.Atomic) -> Steps[Code]:
        index = (yield item.indices[0]) if item.indices else None
        if isinstance(item, E.Atomic):
            return self.named(self.atomic(item.op, item.buffer, index, (yield item.value)), "old")
        return (self.read if isinstance(item, E.BufferLoad) else self.address)(item.buffer, index)

    def call(self, item: E.Call) -> Steps[Code]:
        if item.op == "check_index":
            index, extent = yield from each(item.args[:2])
            return self.check_index(item, self.named(index, "index"), extent)
        if item.op == "print":
            yield from self._print(item.args)
            return Code("", VOID)
        args = yield from each(item.args)
        if item.op in INTRINSICS:
            return self.intrinsic(item.op, args)
        if item.op == "reinterpret":
            return self.reinterpret(args[0], item.dtype)
        if item.op in ("call_extern", "call_pure_extern"):
            result: Code | None = self.extern_call(extern_symbol(item), item, args[1:])
        else:
            result = self.special_call(item, args)
        if result is not None and item.dtype != VOID:
            return self.named(result) if is_effect(item) else result
        if result is not None:
            self.line(f"{result};")
        return Code("", VOID)

    # Printing

    def _print(self, args: Sequence[E.PrimExpr]) -> Steps[None]:
        forms, values = [], []
        for arg in args:
            lanes = [arg] if arg.dtype.lanes == 1 else (yield from self.lanes(arg))
            parts = [self.printed(code) for code in (yield from each(lanes))]
            form = " ".join(mark for mark, _ in parts)
            forms.append(form if len(parts) == 1 else f"[{form}]")
            values += [value for _, value in parts]
        self.printf(" ".join(forms) + "\n", values)

    def printed(self, value: Code) -> tuple[str, str]:
        """A conversion of `printf`, and the argument for it."""
        if self.printf_integer is None:
            raise self.refuse("`print`")
        dtype, (mark, long) = value.dtype, self.printf_integer
        if not dtype.is_number:
            return "%s" if value.text.startswith('"') else "%p", value.text
        if dtype.is_bool:
            return "%s", f'{value.within(Level.OR)} ? "True" : "False"'
        if dtype.is_int:
            letter, kind = ("d", long) if dtype.kind == "int" else ("u", f"unsigned {long}")
            return f"%{mark}{letter}", f"({kind}){value.within(Level.UNARY)}"
        if dtype == "bfloat16":  # which is held as its bits
            bits = self.convert(value, unsigned_of(dtype))
            value = self.pun(infix(bits, "<<", self.integer(16, bits.dtype)), FLOAT32)
        return FLOAT_FORMATS[dtype.bits], (value if dtype.bits == 64 else self.cast(value, FLOAT32)).text

    def printf(self, form: str, values: list[str]) -> None:
        self.line(f"{apply('printf', [string_literal(form), *values], VOID)};")

    # Conditions

    @contextlib.contextmanager
    def branch(self) -> Iterator[list[str]]:
        """Collect lines that may not run. What they compute is forgotten afterwards."""
        done = self._done
        size = len(done)
        with self.aside() as lines:
            yield lines
        while len(done) > size:
            done.popitem()

    def _lazily(self, item: E.PrimExpr) -> Steps[tuple[list[str], Code]]:
        with self.branch() as lines:
            code = yield item
        return lines, code

    def _short_circuit(self, item: E.And | E.Or) -> Steps[Code]:
        a = yield item.a
        lines, b = yield from self._lazily(item.b)
        if not lines:
            return infix(a, "&&" if isinstance(item, E.And) else "||", b)
        result = self.variable("holds", BOOL, a)
        with self.braces(f"if ({result if isinstance(item, E.And) else prefix('!', result)})"):
            self.line(*lines, f"{result} = {b};")
        return result

    def conditional(self, item: E.IfThenElseExpr) -> Steps[Code]:
        """A whole chain at once, since compilers limit how deep braces nest."""
        chain = [item]
        while isinstance(rest := chain[-1].false_value, E.IfThenElseExpr) and rest.condition.dtype == BOOL:
            chain.append(rest)
        tests: list[tuple[list[str], Code]] = [([], (yield item.condition))]
        values = []
        for link in chain:
            if link is not item:
                tests.append((yield from self._lazily(link.condition)))
            values.append((yield from self._lazily(link.true_value)))
        values.append((yield from self._lazily(rest)))
        plain = len(chain) <= 3 and not any(lines for lines, _ in (*tests, *values))
        if plain and self.lazy_select and item.dtype.lanes == 1:
            result = values[-1][1]
            for (_, test), (_, value) in zip(reversed(tests), reversed(values[:-1]), strict=True):
                result = self.select(test, value, result)
            return result
        result = self.variable("chosen", item.dtype)
        *bodies, last = [[*lines, self.assignment(result, value)] for lines, value in values]
        self.choose([Arm(*test, body) for test, body in zip(tests, bodies, strict=True)], last)
        return result

    def assignment(self, variable: Code, value: Code) -> str:
        return f"{variable} = {value};"

    def choose(self, arms: list[Arm], otherwise: list[str]) -> None:
        """Write an `if` with its `else if`s and its `else`."""
        self.line(*arms[0].before)
        if any(arm.before for arm in arms[1:]) or len(arms) > 32:
            self._choose_by_flag(arms, otherwise)
            return
        for arm in arms:
            self.line(f"{'' if arm is arms[0] else '} else '}if ({arm.condition}) {{")
            self.indented(arm.body)
        if otherwise:
            self.line("} else {")
            self.indented(otherwise)
        self.line("}")

    def _choose_by_flag(self, arms: list[Arm], otherwise: list[str]) -> None:
        flag = self.variable("undecided", BOOL, self.integer(1, BOOL))
        for arm in arms:
            with self.braces(f"if ({flag})"):
                self.line(*(() if arm is arms[0] else arm.before))
                with self.braces(f"if ({arm.condition})"):
                    self.line(f"{flag} = false;", *arm.body)
        if otherwise:
            with self.braces(f"if ({flag})"):
                self.line(*otherwise)


def extern_symbol(call: E.Call) -> str:
    """The function that a `call_extern` names."""
    name = call.args[0].value if call.args and isinstance(call.args[0], E.StringImm) else ""
    if not (name.isascii() and name.isidentifier()):
        raise ProgramError(f"{name!r} is not the name of a C function", call.span)
    return name
