"""How a dialect spells types, constants and operations on single values.

Each method takes and gives `Code`. The spellings here are C's, and a dialect overrides what differs.
"""

import math
import operator
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from primscript.backend.source.code import Code, Level, Writer, apply, infix, prefix
from primscript.backend.source.names import Names, identifiers
from primscript.ir.core.dtype import BOOL, FLOAT32, INT32, SCALARS, DType, dtype_of
from primscript.ir.core.errors import TargetError
from primscript.ir.core.span import Span

C_TYPES = {name: f"{name}_t" for name, (kind, _) in SCALARS.items() if kind in ("int", "uint")}
C_TYPES |= {"bfloat16": "uint16_t", "float32": "float", "float64": "double"}
C_TYPES |= {"bool": "bool", "handle": "void*", "void": "void"}
_SAME_IN_C = """exp exp2 expm1 log log2 log10 log1p sqrt erf sin cos tan asin acos atan sinh cosh tanh asinh
    acosh atanh pow atan2 hypot fmod copysign nextafter floor ceil trunc"""
C_FUNCTIONS = {**{name: name for name in _SAME_IN_C.split()}, "abs": "fabs", "round": "rint"}
BITWISE = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_EXACT = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_C_SUFFIXES = {"uint32": "u", "int64": "LL", "uint64": "ULL", "float32": "f"}


def without(functions: Mapping[str, str], *names: str) -> dict[str, str]:
    return {name: spelling for name, spelling in functions.items() if name not in names}


def unsigned_of(dtype: DType) -> DType:
    """The type in which arithmetic wraps. C would compute a narrower one as a signed `int`."""
    return dtype_of(f"uint{max(dtype.bits, 32)}")


class ScalarEmitter(Writer):
    target: ClassVar[str] = "c"  # for messages
    types: ClassVar[Mapping[str, str]] = C_TYPES  # a dtype that is missing is refused
    functions: ClassVar[Mapping[str, str]] = C_FUNCTIONS  # on floats; `fast_math` gives the rest
    float32_suffix: ClassVar[str] = "f"  # as in `expf`
    literal_suffixes: ClassVar[Mapping[str, str]] = _C_SUFFIXES
    infinity: ClassVar[str] = "INFINITY"  # as a float32
    nan: ClassVar[str] = "NAN"
    reserved: ClassVar[frozenset[str]] = frozenset()  # other words that the dialect's output uses

    def __init__(self) -> None:
        super().__init__()
        called = [name + suffix for name in self.functions.values() for suffix in ("", self.float32_suffix)]
        self.names = Names({*self.reserved, *identifiers(" ".join([*called, *self.types.values()]))})
        self.helpers: dict[str, str] = {}  # what must stand before the functions, by name and in order
        self.span: Span | None = None  # of the statement being written

    def refuse(self, what: str) -> TargetError:
        return TargetError(f"the {self.target} target has no {what}", self.span)

    def helper(self, name: str, definition: str) -> str:
        """Define something once, before the functions, and give its name."""
        self.helpers.setdefault(name, definition.strip("\n"))
        return name

    # Types and variables

    def type_name(self, dtype: DType) -> str:
        if dtype not in self.types:
            raise self.refuse(dtype)
        return self.types[dtype]

    def declaration(self, name: str, dtype: DType, value: Code | None, mutable: bool) -> str:
        """The line that declares a local. A mutable one may have no value yet."""
        return f"{self.type_name(dtype)} {name}{'' if value is None else f' = {value}'};"

    def define(self, hint: str, value: Code) -> Code:
        """Evaluate the value now, into a new constant."""
        name = self.names.fresh(hint)
        self.line(self.declaration(name, value.dtype, value, mutable=False))
        return Code(name, value.dtype, known=value.known)

    def named(self, value: Code, hint: str = "t") -> Code:
        """The value in a form that may be repeated."""
        return value if value.is_simple else self.define(hint, value)

    def variable(self, hint: str, dtype: DType, value: Code | None = None) -> Code:
        name = self.names.fresh(hint)
        self.line(self.declaration(name, dtype, value, mutable=True))
        return Code(name, dtype)

    # Constants

    def integer(self, value: int, dtype: DType) -> Code:
        if dtype.is_bool:
            return Code("true" if value else "false", dtype)
        suffix = self.literal_suffixes.get(dtype, "")
        if dtype.bits >= 32 and value == dtype.int_range[0] < 0:  # it has no positive form to negate
            return Code(f"({value + 1}{suffix} - 1)", dtype, known=(value, value))
        return Code(f"{value}{suffix}", dtype, Level(value < 0), (value, value))

    def real(self, value: float, dtype: DType) -> Code:
        self.type_name(dtype)  # which refuses a type that the language would silently narrow
        if dtype == "bfloat16":
            return self.bits_of(value, dtype)
        if dtype == "float16":
            return self.cast(self.real(value, FLOAT32), dtype)
        if not math.isfinite(value):
            single = Code(self.nan if math.isnan(value) else self.infinity, FLOAT32)
            return self.cast(prefix("-", single) if value < 0 else single, dtype)
        digits = str(np.float32(value)) if dtype == FLOAT32 else repr(value)
        return Code(digits + self.literal_suffixes.get(dtype, ""), dtype, Level(digits[0] == "-"))

    def bits_of(self, value: float, dtype: DType) -> Code:
        """A 16-bit float that is held as an integer."""
        return Code(f"0x{int(np.array(value, dtype.numpy()).view('uint16')):04x}", dtype)

    def zero(self, dtype: DType) -> Code:
        if not dtype.is_number:
            return Code("0", dtype)
        return self.real(0.0, dtype) if dtype.is_float else self.integer(0, dtype)

    # Conversions

    def convert(self, value: Code, dtype: DType) -> Code:
        """The language's own cast. float16 is cast only to and from float32."""
        return Code(f"({self.type_name(dtype)}){value.within(Level.UNARY)}", dtype, Level.UNARY)

    def cast(self, value: Code, dtype: DType) -> Code:
        if value.dtype == dtype:
            return value
        if dtype.is_bool:
            return self.compare("!=", value, self.zero(value.dtype))
        if dtype.is_int and value.known and value.known[0] == value.known[1]:
            return self.integer(dtype.wrap(value.known[0]), dtype)
        fits = dtype.is_int and not value.dtype.is_float and all(map(dtype.holds, value.bounds))
        return self.convert(value, dtype)._replace(known=value.bounds if fits else None)

    def reinterpret(self, value: Code, dtype: DType) -> Code:
        """The same bits as another type of the same size."""
        source, result = self.type_name(value.dtype), self.type_name(dtype)
        if source == result:
            return Code(value.text, dtype, value.level)
        return self.cast(value, dtype) if value.dtype.is_int and dtype.is_int else self.pun(value, dtype)

    def pun(self, value: Code, dtype: DType) -> Code:
        """`reinterpret`, where one of the types is a float."""
        union = f"union {{ {self.type_name(value.dtype)} from; {self.type_name(dtype)} to; }}"
        return Code(f"(({union}){{{value}}}).to", dtype)

    # Operations

    def arithmetic(self, symbol: str, a: Code, b: Code, exact: bool = False) -> Code:
        """`+`, `-` or `*`. Integers wrap, unless the result is `exact` or is seen to fit."""
        dtype = a.dtype
        if not dtype.is_int:
            return prefix("-", a) if (symbol, b.text.rstrip("f")) == ("*", "-1.0") else _infix(a, symbol, b)
        corners = [_EXACT[symbol](x, y) for x in a.bounds for y in b.bounds]
        if all(map(dtype.holds, corners)):
            return _infix(a, symbol, b)._replace(known=(min(corners), max(corners)))
        if dtype == unsigned_of(dtype) or (exact and dtype.bits >= 32):
            return _infix(a, symbol, b)
        return self.wrapping(symbol, a, b)

    def wrapping(self, symbol: str, a: Code, b: Code) -> Code:
        """`+`, `-`, `*` or `<<` where the result may not fit. Signed overflow is undefined in C."""
        wide = unsigned_of(a.dtype)
        if a.dtype.bits < 32 and symbol != "<<" and (a.dtype, symbol) != ("uint16", "*"):
            return self.convert(infix(a, symbol, b, INT32), a.dtype)
        left = a.unsigned or self.cast(a, wide)
        right = b if symbol == "<<" or _is_small(b) else b.unsigned or self.cast(b, wide)
        result = _infix(left, symbol, right)
        return self.cast(result, a.dtype)._replace(unsigned=result)

    def divide(self, symbol: str, a: Code, b: Code) -> Code:
        """`/` or `%`, rounding towards zero. Lowering has made an integer's divisor safe."""
        if a.dtype.is_float:
            return infix(a, symbol, b) if symbol == "/" else self.math("fmod", [a, b])
        (low, high), (least, most) = a.bounds, b.bounds
        if least <= 0:
            return self.narrowed(_infix(a, symbol, b))
        if symbol == "/":
            known = min(-(-low // least), 0), max(high // least, 0)
        else:
            known = (0 if low >= 0 else 1 - most), most - 1
        return _infix(a, symbol, b)._replace(known=known)

    def narrowed(self, value: Code) -> Code:
        """A result that C computed as an `int`, cut to its own type."""
        return self.convert(value, value.dtype) if value.dtype.bits < 32 else value

    def compare(self, symbol: str, a: Code, b: Code) -> Code:
        return _infix(a, symbol, b)

    def select(self, condition: Code, a: Code, b: Code) -> Code:
        """One of two values, both of which may be evaluated."""
        text = f"{condition.within(Level.OR)} ? {a.within(Level.OR)} : {b.within(Level.OR)}"
        known = (min(*a.bounds, *b.bounds), max(*a.bounds, *b.bounds)) if a.dtype.is_int else None
        return Code(text, a.dtype, Level.LOOSE, known)

    def extreme(self, name: str, a: Code, b: Code) -> Code:
        """The "min" or the "max". Lowering has dealt with NaN."""
        a, b = self.named(a), self.named(b)
        chosen = self.select(self.compare("<" if name == "min" else ">", a, b), a, b)
        pick = min if name == "min" else max
        (low, high), (least, most) = a.bounds, b.bounds
        return chosen._replace(known=(pick(low, least), pick(high, most)) if a.dtype.is_int else None)

    def intrinsic(self, name: str, args: list[Code]) -> Code:
        """A call of one of `INTRINSICS`."""
        a, dtype = args[0], args[0].dtype
        if dtype.is_float:
            result = self.math(name, args)
            return result._replace(dtype=BOOL) if name.startswith("is") else result
        if name in BITWISE:
            return self.bitwise(BITWISE[name], a, args[1])
        if name == "bitwise_not":
            return prefix("!", a) if dtype.is_bool else self.narrowed(prefix("~", a))
        if name in ("shift_left", "shift_right"):
            return self.shift("<<" if name == "shift_left" else ">>", a, args[1])
        if name == "abs":
            a, zero = self.named(a), self.zero(dtype)
            return self.select(self.compare("<", a, zero), self.arithmetic("-", zero, a), a)
        bits = self.cast(self.cast(a, dtype_of(f"uint{dtype.bits}")), unsigned_of(dtype))
        count = self.count_bits(name, bits)
        if name == "clz" and dtype.bits < 32:
            count = infix(count, "-", Code(str(32 - dtype.bits), count.dtype))
        return self.cast(count, dtype)

    def bitwise(self, symbol: str, a: Code, b: Code) -> Code:
        if a.dtype.is_bool:
            return infix(a, {"&": "&&", "|": "||", "^": "!="}[symbol], b)
        limits = [high for low, high in (a.bounds, b.bounds) if low >= 0 and symbol == "&"]
        return _infix(a, symbol, b)._replace(known=(0, min(limits)) if limits else None)

    def shift(self, symbol: str, a: Code, count: Code) -> Code:
        """`<<` or `>>`. Lowering has brought the count into range."""
        if symbol == "<<":
            return self.wrapping(symbol, a, count)
        (low, high), least = a.bounds, min(max(count.bounds[0], 0), 64)
        return _infix(a, symbol, count)._replace(known=(min(low >> least, 0), max(high >> least, 0)))

    def count_bits(self, name: str, value: Code) -> Code:
        """The "popcount" or the "clz" of a uint32 or uint64, which may be 0."""
        value = self.named(value)
        count = apply(f"__builtin_{name}{'ll' * (value.dtype.bits == 64)}", [value], INT32)
        if name == "popcount":
            return count
        return self.select(self.cast(value, BOOL), count, self.integer(value.dtype.bits, INT32))

    def has_function(self, name: str, dtype: DType) -> bool:
        return name in self.functions

    def math(self, name: str, args: list[Code]) -> Code:
        """An intrinsic on float32 or float64."""
        dtype = args[0].dtype
        if not self.has_function(name, dtype):
            raise self.refuse(f"`T.{name}` on {dtype}")
        return apply(self.functions[name] + self.float32_suffix * (dtype == FLOAT32), args, dtype)


def _is_small(value: Code) -> bool:
    """Whether it is a constant that needs no suffix beside an operand of its type."""
    if value.known is None or not value.text[0].isdigit():
        return False
    return value.known[0] == value.known[1] and INT32.holds(value.known[0]) and value.level is Level.ATOM


def _infix(a: Code, symbol: str, b: Code) -> Code:
    plain = _is_small(b) and not a.text.lstrip("-")[0].isdigit()
    return infix(a, symbol, b._replace(text=str(b.bounds[0])) if plain else b)
