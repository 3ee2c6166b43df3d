"""Printing expressions, with the fewest parentheses."""

import math
from collections.abc import Generator, Iterable
from keyword import iskeyword
from typing import Any, NamedTuple

from primscript.ir.core import Buffer, BufferRegion, E, Node, Range, ops
from primscript.ir.core.dtype import INT32, DType
from primscript.ir.core.intrinsics import INFIX, INTRINSICS, SPECIAL
from primscript.ir.core.lambdas import IndexMapNote, Lambda, ReducerNote
from primscript.ir.core.node import descend, each
from primscript.ir.core.target import Target
from primscript.script.ir_builder.tir import foreign
from primscript.script.printer.page import Page, identifier, quote

_LEVELS = ("or", "and", "not", "< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %", "~", "atom")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
ATOM = _PRECEDENCE["atom"]
_BINARY_CALLS = {E.Min: "min", E.Max: "max", E.Div: "truncdiv", E.Mod: "truncmod"}
_SCALABLE = ("Ramp", "Broadcast")  # calls, when their lanes are not a constant
_STATEMENT_CALLS = ("print", "breakpoint", "assume", "tvm_storage_sync")
# Python reads at most 200 nested brackets and a few thousand operators, so deeper parts get a name.
_MOST_BRACKETS = 24
_MOST_DEPTH = 400
# So do long ones, or shared parts could make the text grow exponentially.
_MOST_TEXT = 20_000


class Code(NamedTuple):
    text: str
    precedence: int = ATOM
    brackets: int = 0
    depth: int = 0


Steps = Generator[Any, Code, Code]


def bracketed(template: str, parts: Iterable[Code], separator: str = ", ") -> Code:
    """Parts between brackets, such as a call's arguments. `template` has `{}` where they go."""
    items = list(parts)
    before, _, after = template.rpartition("{}")
    brackets = max((item.brackets for item in items), default=0)
    depth = max((item.depth for item in items), default=0)
    return Code(before + separator.join(item.text for item in items) + after, ATOM, brackets + 1, depth + 1)


def _bound(code: Code, least: int) -> Code:
    return code if code.precedence >= least else bracketed("({})", [code])


def _is_call_by_name(call: E.Call) -> bool:
    """Whether `T.call_extern` or its kin reads back as this call."""
    name, first, *_ = (*call.args, None, None)
    looks_like_count = "llvm" in call.op and isinstance(first, E.IntImm) and first.dtype == "uint32"
    is_named = call.op in SPECIAL and call.op.startswith("call_") and isinstance(name, E.StringImm)
    return is_named and not looks_like_count


def float_text(value: float, dtype: DType) -> str:
    """The shortest digits that give the same value of `dtype`."""
    if not math.isfinite(value):
        return f'"{value}"'
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    # TVM refuses a literal above the largest value, even one that rounds to it.
    return repr(next(x for x in candidates if dtype.round(x) == value and abs(x) <= dtype.largest_float))


class ExpressionPrinter:
    """Each method prints the node of its name. It yields the nodes in it, and is sent their code."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.owner: object = None  # the statement being printed

    def __call__(self, item: Any) -> str:
        """An expression, a region, or an attribute's value. This may write lines of its own first."""
        return descend(self._step, item).text

    def _step(self, item: Any) -> Steps:
        if isinstance(item, E.PrimExpr) and not item.is_symbol and self.page.knows(item):
            return Code(self.page.name(item, "part"))
        kinds = type(item).__mro__ if isinstance(item, Node) else ()
        method = next((m for kind in kinds if (m := getattr(self, kind.__name__, None))), self.plain)
        steps = method(item)
        code: Code = steps if isinstance(steps, Code) else (yield from steps)
        is_large = code.brackets > _MOST_BRACKETS or code.depth > _MOST_DEPTH or len(code.text) > _MOST_TEXT
        if is_large and isinstance(item, E.PrimExpr) and code.depth:
            name = self.page.define(item, "part")
            self.page.write(f"{name} = T.meta_var({code.text})")
            code = Code(name)
        if self.page.marked and isinstance(item, Node):
            code = code._replace(text=self.page.mark(item, self.owner, code.text))
        return code

    def joined(self, template: str, *items: Any) -> Steps:
        return bracketed(template, (yield from each(items)))

    def infix(self, symbol: str, a: E.PrimExpr, b: E.PrimExpr) -> Steps:
        level = _PRECEDENCE[symbol]
        left = _bound((yield a), level + (level == _PRECEDENCE["<"]))
        right = _bound((yield b), level + 1)
        sizes = max(left.brackets, right.brackets), max(left.depth, right.depth) + 1
        return Code(f"{left.text} {symbol} {right.text}", level, *sizes)

    def prefix(self, symbol: str, operand: E.PrimExpr) -> Steps:
        level = _PRECEDENCE[symbol.strip()]
        code = _bound((yield operand), level)
        return Code(symbol + code.text, level, code.brackets, code.depth + 1)

    def plain(self, item: Any) -> Code | Steps:
        """What an attribute may hold."""
        if isinstance(item, tuple):
            return item if isinstance(item, Code) else self.joined("[{}]", *item)
        if isinstance(item, dict):
            entries = ", ".join(f"{self.key(key)}: {self(value)}" for key, value in item.items())
            return Code(f"{{{entries}}}")
        if isinstance(item, DType):
            return Code(self.dtype(item))
        if isinstance(item, Target):
            return Code(f"T.target({self(item.export())})")
        if isinstance(item, float) and not math.isfinite(item):
            return Code(f'T.float64("{item}")')
        if isinstance(item, Node):
            return Code(f"<{type(item).__name__}>")
        return Code(quote(item) if isinstance(item, str) else repr(item))

    def key(self, name: str) -> str:
        """The name of an attribute."""
        return quote(name)

    def dtype(self, dtype: DType) -> str:
        """A dtype as an argument."""
        return quote(dtype)

    def Lambda(self, item: Lambda) -> Code:
        with self.page.scope():
            params = ", ".join(self.page.define(var, var.name) for var in item.params)
            results = self(item.results[0] if len(item.results) == 1 else item.results)
            return Code(f"lambda {params}: {results}")

    def IndexMapNote(self, item: IndexMapNote) -> Code:
        options = [f"inverse_index_map={self(item.inverse)}"] if item.inverse else []
        options += [f'index_dtype="{var.dtype}"' for var in item.mapping.params[:1] if var.dtype != "int64"]
        return Code(f"T.index_map({', '.join([self(item.mapping), *options])})")

    def ReducerNote(self, item: ReducerNote) -> Steps:
        return self.joined("T.comm_reducer({})", item.combiner, item.identity)

    # Leaves

    def Var(self, item: E.Var | Buffer) -> Code:
        return Code(self.page.name(item, item.name))

    Buffer = Var

    def IntImm(self, item: E.IntImm) -> Code:
        if item.dtype == INT32:
            return Code(str(item.value), ATOM if item.value >= 0 else _PRECEDENCE["~"])
        return Code(f"T.{item.dtype}({bool(item.value) if item.dtype.is_bool else item.value})")

    def FloatImm(self, item: E.FloatImm) -> Code:
        return Code(f"T.{item.dtype}({float_text(item.value, item.dtype)})")

    def StringImm(self, item: E.StringImm) -> Code:
        return Code(quote(item.value))

    # Operations

    def constructor(self, item: E.PrimExpr) -> Steps:
        """A node that is spelled as a call of its class."""
        fields = (getattr(item, name) for name in item.plan.arguments)
        return self.joined(f"T.{type(item).__name__}({{}})", *fields)

    Cast = Ramp = Broadcast = Shuffle = Select = constructor

    def Binary(self, item: E.Binary) -> Steps:
        kind = type(item)
        promotes = item.a.dtype.is_bool and not isinstance(item, E.Compare | E.And | E.Or | E.Min | E.Max)
        if promotes or ops.fold(kind, item.a, item.b) is not None:
            return self.constructor(item)
        if kind in _BINARY_CALLS and not (kind is E.Div and item.dtype.is_float):
            return self.joined(f"T.{_BINARY_CALLS[kind]}({{}})", item.a, item.b)
        return self.infix(item.symbol, item.a, item.b)

    def Not(self, item: E.Not) -> Steps:
        return self.constructor(item) if isinstance(item.a, E.IntImm) else self.prefix("not ", item.a)

    def IfThenElseExpr(self, item: E.IfThenElseExpr) -> Steps:
        return self.joined("T.if_then_else({})", item.condition, item.true_value, item.false_value)

    def Let(self, item: E.Let) -> Steps:
        if not self.page.knows(item.var):
            self.page.write(f"{self.page.define(item.var, item.var.name)} = T.{item.var.dtype}()")
        value = bracketed(f"where={{{self(item.var)}: {{}}}}", [(yield item.value)])
        return bracketed("T.Let({})", [(yield item.body), value])

    def Call(self, item: E.Call) -> Steps:
        op, args = item.op, item.args
        if op in INFIX and not all(isinstance(arg, E.IntImm) for arg in args):
            return self.infix(INFIX[op], *args)
        if op in INTRINSICS or op in _SCALABLE or (op in _STATEMENT_CALLS and item.dtype == "void"):
            return self.joined(f"T.{op}({{}})", *args)
        if op == "reinterpret" or _is_call_by_name(item):
            return self.joined(f"T.{op}({{}})", item.dtype, *args)
        rule = foreign.result_rule(op)
        if rule is None or not all(part.isidentifier() and not iskeyword(part) for part in op.split(".")):
            return self.joined("T.call_intrin({})", item.dtype, op, *args)
        if rule in (foreign.FIRST, foreign.LAST):
            given = (str(item.dtype), *args) if rule == foreign.FIRST else (*args, str(item.dtype))
            return self.joined(f"T.{op}({{}})", *given)
        is_implied = foreign.implied_dtype(op, args) == item.dtype
        return self.joined(f"T.{op}({{}})", *args, *([] if is_implied else [Code(f'dtype="{item.dtype}"')]))

    def FuncCall(self, item: E.FuncCall) -> Steps:
        module, name = self.page.module, item.callee
        # A lowered call passes the callee's sizes too, which its signature would refuse.
        callee = None if module is None else module.kernels().get(name)
        if callee is None or len(callee.params) != len(item.args) or callee.ret_type != item.dtype:
            return self.joined(f'T.call_tir({{}}, dtype="{item.dtype}")', name, *item.args)
        member = f".{name}" if identifier(name) == name else f"[{quote(name)}]"
        return self.joined(f"{self.page.module_name}{member}({{}})", *item.args)

    # Memory

    def element(self, buffer: Any, indices: Any) -> Steps:
        name = (yield buffer).text
        if buffer.is_scalar:
            return Code(name)
        return (yield from self.joined(f"{name}[{{}}]", *indices)) if indices else Code(f"{name}[()]")

    def BufferLoad(self, item: E.BufferLoad) -> Steps:
        if item.predicate is None:
            return (yield from self.element(item.buffer, item.indices))
        predicate = bracketed("predicate={}", [(yield item.predicate)])
        return bracketed(f"{self(item.buffer)}.vload({{}})", [(yield item.indices), predicate])

    def BufferRegion(self, item: BufferRegion) -> Steps:
        return self.element(item.buffer, item.region)

    def Range(self, item: Range) -> Steps:
        bounds = [(yield item.start), (yield item.stop)]
        return bracketed("{}" if item.step == 1 else f"{{}}:{item.step}", bounds, ":")

    def Address(self, item: E.Address) -> Steps:
        if not item.indices and not item.buffer.is_scalar:
            return Code(f"{self(item.buffer)}.data")
        return bracketed("T.address_of({})", [(yield from self.element(item.buffer, item.indices))])

    def Atomic(self, item: E.Atomic) -> Steps:
        place = yield from self.element(item.buffer, item.indices)
        return bracketed(f"T.atomic_{item.op}({{}})", [place, (yield item.value)])
