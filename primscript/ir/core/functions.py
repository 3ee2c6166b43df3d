"""The expression functions that `T`, `tir` and `te` share, under TVM's names."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from primscript.ir.core import expr as E
from primscript.ir.core import intrinsics, ops
from primscript.ir.core.buffer import Buffer, BufferRegion, Range
from primscript.ir.core.dtype import INT32, INT64, dtype_of
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.expr import PrimExpr

Function = Callable[..., Any]


def _described(name: str, build: Function, parameters: str, doc: str) -> Function:
    """`build`, with a signature and a docstring. Old scripts give any call a `dtype=` for its result."""
    signature = inspect.signature(eval(f"lambda {parameters}: None"))
    adds_dtype = "dtype" not in signature.parameters
    count = len(signature.parameters)

    def function(*args: Any, **options: Any) -> Any:
        dtype = options.pop("dtype", None) if adds_dtype else None
        if options or len(args) != count:
            try:
                args = signature.bind(*args, **options).args
            except TypeError as error:
                raise TypeMismatchError(f"`{name}` takes ({parameters}): {error}") from None
        return build(*args) if dtype is None else ops.cast(build(*args), dtype)

    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__signature__ = f"{doc}.", signature  # type: ignore[attr-defined]
    return function


def _table(rows: Mapping[str, tuple[Function, str, str]]) -> dict[str, Function]:
    return {name: _described(name, *row) for name, row in rows.items()}


def _intrinsic(name: str) -> tuple[Function, str, str]:
    row = intrinsics.INTRINSICS[name]
    parameters = "seed, counter" if row.takes == "counter" else ", ".join("xyz"[: row.arity])
    return functools.partial(intrinsics.call, name), parameters, row.summary


def _constructor(kind: type[E.Binary]) -> tuple[Function, str, str]:
    convert = ops.truth if kind in (E.And, E.Or) else lambda value: value
    meaning = f"`a {kind.symbol} b`" if kind.symbol else f"The {kind.__name__} of a and b"
    doc = f"{meaning}, with no constant folded"
    return lambda a, b: kind(*ops.unify(convert(a), convert(b))), "a, b", doc


def _chain(combine: Callable[[Any, Any], PrimExpr]) -> Function:
    return lambda *values: functools.reduce(combine, values)


def _clip(x: Any, low: Any, high: Any) -> PrimExpr:
    value = ops.as_expr(x) if low is None else ops.maximum(x, low)
    return value if high is None else ops.minimum(value, high)


def _cast_node(dtype: object, value: Any) -> PrimExpr:
    source = ops.as_expr(value)
    return E.Cast(ops.cast(source, dtype).dtype, source)


def _vector(build: Function, name: str) -> Function:
    """A vector whose length is known only at run time stays a call, which no target compiles."""

    def function(*args: Any) -> PrimExpr:
        *values, lanes = args
        if (count := E.int_value(ops.index(lanes))) is not None:
            result: PrimExpr = build(*values, count)
            return result
        operands = tuple(map(ops.as_expr, args))
        return E.Call(operands[0].dtype, name, operands)

    return function


def _let(expr: Any, where: Mapping[E.Var, Any]) -> PrimExpr:
    body = ops.as_expr(expr)
    for var, value in reversed(list(where.items())):
        body = E.Let(var, ops.assignable(value, var.dtype, f"`{var.name}`"), body)
    return body


def _shuffle(vectors: Sequence[Any], indices: Sequence[Any]) -> PrimExpr:
    values, chosen = tuple(map(ops.as_expr, vectors)), tuple(map(int, indices))
    lanes = sum(value.dtype.lanes for value in values)
    if len({value.dtype.scalar for value in values}) != 1 or not chosen:
        raise TypeMismatchError("T.Shuffle needs vectors of one element type, and at least one index")
    if not all(0 <= lane < lanes for lane in chosen):
        raise ProgramError(f"T.Shuffle has {lanes} lanes to choose from, but is asked for {list(chosen)}")
    return E.Shuffle(values, chosen)


def _half(vector: Any, which: int) -> PrimExpr:
    half = ops.as_expr(vector).dtype.lanes // 2
    return _shuffle([vector], range(which * half, (which + 1) * half))


def _joined(a: Any, b: Any) -> PrimExpr:
    return _shuffle([a, b], range(ops.as_expr(a).dtype.lanes + ops.as_expr(b).dtype.lanes))


def _fixed_point_product(x: Any, y: Any, left: Any, right: Any, q: Any) -> PrimExpr:
    x, y, left, right, q = (ops.cast(ops.index(value), INT64) for value in (x, y, left, right, q))
    shift = right + q
    return ops.cast(((x << left) * y + (ops.const(1, INT64) << (shift - 1))) >> shift, INT32)


def address_of(element: Any) -> E.Address:
    """A pointer to an element, or to the first element of a region or a buffer."""
    if isinstance(element, E.Address):
        return element
    if isinstance(element, E.BufferLoad):
        return E.Address(element.buffer, element.indices, element.span)
    if isinstance(element, BufferRegion):
        corner = tuple(part.start if isinstance(part, Range) else part for part in element.region)
        return E.Address(element.buffer, corner)
    if isinstance(element, Buffer):
        return element.data
    raise TypeMismatchError(f"only an element of a buffer has an address, not `{element!r}`")


def argument(value: Any) -> PrimExpr:
    """What is passed to an external function: a buffer goes as a pointer."""
    return address_of(value) if isinstance(value, Buffer) else ops.as_expr(value)


def _atomic(op: str) -> Callable[[Any, Any], PrimExpr]:
    def function(element: Any, value: Any) -> PrimExpr:
        target = address_of(element)
        buffer = target.buffer
        indices = target.indices or (ops.index(0),) * len(buffer.shape)
        if buffer.access_dtype(indices).lanes > 1 or buffer.dtype.bits < 32:
            raise TypeMismatchError(f"T.atomic_{op} takes one element of 32 or 64 bits, not {buffer.dtype}")
        operand = ops.assignable(value, buffer.dtype, f"`{buffer.name}`")
        return E.Atomic(op, buffer, indices, operand, target.span)

    return function


def call_intrin(dtype: object, func_name: str, *args: Any) -> PrimExpr:
    """A call of any intrinsic by name, a target's own included."""
    name = func_name.removeprefix("tirx.").removeprefix("tir.")
    if name in intrinsics.INTRINSICS:
        return ops.cast(intrinsics.call(name, *args), dtype)
    if name == "atomic_add":
        return _atomic("add")(*args)
    if name == "if_then_else":
        return ops.cast(ops.if_then_else(*args), dtype)
    return E.Call(dtype_of(dtype), name, tuple(map(argument, args)))


class LlvmName(str):
    """What `T.llvm_lookup_intrinsic_id` gives. In old scripts a count of arguments follows it."""


def _named_call(op: str, doc: str) -> Function:
    def function(*args: Any, dtype: object = None) -> PrimExpr:
        given = args if dtype is None else (dtype, *args)
        if len(given) < 2 or not isinstance(given[1], str):
            example = f'T.{op}("float32", "f", x)'
            raise TypeMismatchError(f"T.{op} takes a dtype, a name and the arguments: {example}")
        kind, name, *rest = given
        if "llvm" in op and len(rest) > 1 and isinstance(count := rest[0], E.IntImm):
            is_count = isinstance(name, LlvmName) or count.value == len(rest) - 1
            rest = rest[1:] if is_count and count.dtype == "uint32" else rest
        return call_intrin(kind, op, str(name), *rest)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"{doc}. Give its result's dtype, its name and its arguments."
    return function


def _reinterpret(*args: Any, dtype: object = None) -> PrimExpr:
    """The bits of a value, read as another dtype of the same size: `T.reinterpret("int32", x)`."""
    return intrinsics.reinterpret(*args) if dtype is None else intrinsics.reinterpret(dtype, *args)


_NODES = (E.Add, E.Sub, E.Mul, E.Div, E.Mod, E.FloorDiv, E.FloorMod, E.Min, E.Max, E.And, E.Or)
_RAMP = _vector(ops.ramp, "Ramp"), "base, stride, lanes", "The vector `base, base + stride, ...`"
_BROADCAST = _vector(ops.broadcast, "Broadcast"), "value, lanes", "A vector with the value in every lane"

_NAMED_CALLS = {
    "call_extern": "Call a C function",
    "call_pure_extern": "Call a C function that has no effect",
    "call_llvm_intrin": "Call an LLVM intrinsic",
    "call_llvm_pure_intrin": "Call an LLVM intrinsic that has no effect",
}

# What `T` calls by a node's name. `tir` has the classes themselves.
CONSTRUCTORS = _table(
    {
        **{kind.__name__: _constructor(kind) for kind in (*_NODES, E.EQ, E.NE, E.LT, E.LE, E.GT, E.GE)},
        "Not": (lambda a: E.Not(ops.truth(a)), "a", "`not a`, with no constant folded"),
        "Cast": (_cast_node, "dtype, value", "The value converted to `dtype`, with no constant folded"),
        "Select": (ops.select, "condition, true_value, false_value", "One of two values, lane by lane"),
        "Ramp": _RAMP,
        "Broadcast": _BROADCAST,
        "Shuffle": (_shuffle, "vectors, indices", "The chosen lanes of the vectors, laid end to end"),
        "Let": (_let, "expr, where", "`expr`, in which each variable of `where` stands for its value"),
        "IntImm": (E.IntImm, "dtype, value", "An integer constant"),
        "FloatImm": (E.FloatImm, "dtype, value", "A float constant"),
        "StringImm": (E.StringImm, "value", "A string constant"),
    }
)

FUNCTIONS = _table(
    {
        **{name: _intrinsic(name) for name in intrinsics.INTRINSICS},
        "fabs": _intrinsic("abs"),
        "power": _intrinsic("pow"),
        "min": (_chain(ops.minimum), "a, b, *more", "The least value, or NaN if any is NaN"),
        "max": (_chain(ops.maximum), "a, b, *more", "The greatest value, or NaN if any is NaN"),
        "clip": (_clip, "x, low, high", "x, but no less than `low` and no more than `high`"),
        "sign": (intrinsics.sign, "x", "-1, 0 or 1 in the dtype of x, or NaN"),
        "div": (ops.truncdiv, "a, b", "a / b, with integers rounded towards zero"),
        "truncdiv": (ops.truncdiv, "a, b", "a / b, rounded towards zero"),
        "truncmod": (ops.truncmod, "a, b", "The remainder of `truncdiv`, with the sign of a"),
        "floordiv": (ops.floordiv, "a, b", "a // b"),
        "floormod": (ops.floormod, "a, b", "a % b, with the sign of b"),
        "indexdiv": (ops.floordiv, "a, b", "a // b"),
        "indexmod": (ops.floormod, "a, b", "a % b, with the sign of b"),
        "ceildiv": (ops.ceildiv, "a, b", "a / b, rounded up"),
        "all": (ops.all_of, "*conditions", "Whether every condition holds"),
        "any": (ops.any_of, "*conditions", "Whether some condition holds"),
        "if_then_else": (ops.if_then_else, "cond, t, f", "`t if cond else f`. Only one of them is evaluated"),
        "cast": (ops.cast, "value, dtype", "The value converted to `dtype`"),
        "const": (ops.const, "value, dtype=None", "A constant of `dtype`"),
        "ramp": _RAMP,
        "broadcast": _BROADCAST,
        "vectorlow": (lambda _, vec: _half(vec, 0), "dtype, vec", "The first half of a vector's lanes"),
        "vectorhigh": (lambda _, vec: _half(vec, 1), "dtype, vec", "The second half of a vector's lanes"),
        "vectorcombine": (lambda _, a, b: _joined(a, b), "dtype, vec1, vec2", "Two vectors, end to end"),
        "min_value": (ops.min_value, "dtype", "The least finite value of a dtype"),
        "max_value": (ops.max_value, "dtype", "The greatest finite value of a dtype"),
        "infinity": (functools.partial(ops.const, math.inf), "dtype", "Positive infinity"),
        "q_multiply_shift": (
            lambda x, y, q, s: _fixed_point_product(x, y, ops.maximum(s, 0), ops.maximum(-s, 0), q),
            "x, y, q, s",
            "x * y * 2 ** (s - q) as an int32, with halves rounded up",
        ),
        "q_multiply_shift_per_axis": (
            lambda x, y, ls, rs, q, left, _: _fixed_point_product(x, y, ops.select(left, ls, 0), rs, q),
            "x, y, ls, rs, q, is_lshift_required, is_rshift_required",
            "x * y * 2 ** (ls - rs - q) as an int32, with halves rounded up",
        ),
        "address_of": (address_of, "element", "A pointer to an element, or to the start of a region"),
        "atomic_add": (_atomic("add"), "element, value", "Add to an element at once, and give the old one"),
        "atomic_min": (_atomic("min"), "element, value", "Lower an element at once, and give the old one"),
        "atomic_max": (_atomic("max"), "element, value", "Raise an element at once, and give the old one"),
        "llvm_lookup_intrinsic_id": (LlvmName, "name", "An LLVM intrinsic, for `call_llvm_intrin`"),
    }
)
FUNCTIONS |= {op: _named_call(op, doc) for op, doc in _NAMED_CALLS.items()}
FUNCTIONS |= {"call_intrin": call_intrin, "reinterpret": _reinterpret}


class InExtents:
    """What `T` means in an extent that is given as a string, such as "n * T.int64(2)"."""

    def __getattr__(self, name: str) -> Function:
        known = FUNCTIONS.get(name) or CONSTRUCTORS.get(name)
        return known or functools.partial(ops.cast, dtype=dtype_of(name))
