"""What the functions of Python and NumPy mean when they are given a value that is known only at run time."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from primscript.ir.core import E, ops
from primscript.ir.core.errors import COMPLEX_ADVICE, TypeMismatchError
from primscript.ir.core.functions import FUNCTIONS
from primscript.ir.core.operators import Operand
from primscript.ir.core.tracing import call_as_user, default_float
from primscript.script.ir_builder.tir import loops, statements
from primscript.script.ir_builder.tir.annotations import SCALAR_TYPES, ScalarType
from primscript.script.parser import arrays
from primscript.script.parser.comparisons import has_operand


def _whole(rounding: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def function(value: Any) -> Any:
        dtype = ops.as_expr(value).dtype
        # A float64 holds whole numbers that an int32 does not.
        return value if dtype.is_int else ops.cast(rounding(value), "int64" if dtype.bits == 64 else "int32")

    return function


def _int(value: Any) -> Any:
    """Python's integers do not wrap, so this widens."""
    dtype = ops.as_expr(value).dtype
    if dtype.is_float:
        return _whole(lambda value: value)(value)
    return value if dtype.bits == 64 else ops.cast(value, "int64" if dtype.bits == 32 else "int32")


def _float(value: Any) -> Any:
    return ops.cast(value, ops.promote(ops.as_expr(value).dtype, default_float()))


def _round(number: Any, ndigits: int | None = None) -> Any:
    if ndigits is None:
        return _whole(FUNCTIONS["round"])(number)
    raise TypeMismatchError("`round` takes no digits in a kernel; for two, write T.round(x * 100) / 100")


def _log(x: Any, base: Any = None) -> Any:
    log = FUNCTIONS["log"]
    if base is None:
        return log(x)
    return log(x) / (log(base) if isinstance(base, Operand) else math.log(base))


def _over_all(combine: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        values = list(args[0]) if len(args) == 1 else args
        return combine(*values) if len(values) > 1 else values[0]

    return function


_RUNTIME_VERSIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): FUNCTIONS[name] for name in FUNCTIONS if callable(getattr(math, name, None))},
    **{getattr(math, name): _whole(FUNCTIONS[name]) for name in ("floor", "ceil", "trunc")},
    math.log: _log,
    round: _round,
    int: _int,
    float: _float,
    bool: ops.truth,
    min: _over_all(FUNCTIONS["min"]),
    max: _over_all(FUNCTIONS["max"]),
    all: lambda values: ops.all_of(*values),
    any: lambda values: ops.any_of(*values),
    divmod: lambda a, b: (a // b, a % b),
    pow: ops.power,
    range: loops.serial,
    **{getattr(np, f): FUNCTIONS[f] for f in FUNCTIONS if isinstance(getattr(np, f, 0), np.ufunc)},
    **{getattr(np, f"arc{name}"): FUNCTIONS[f"a{name}"] for name in ("sin", "cos", "tan", "tan2")},
    **{getattr(np, name): SCALAR_TYPES[name] for name in SCALAR_TYPES.keys() & vars(np).keys() - {"void"}},
    np.minimum: ops.minimum,
    np.maximum: ops.maximum,
    np.clip: FUNCTIONS["clip"],
}
_KNOWN_KINDS = (type, type(len), type(np.clip), np.ufunc, FunctionType, ScalarType)
_EFFECTS: dict[Any, Callable[..., Any]] = {print: statements.print, breakpoint: statements.breakpoint}


ALLOCATION_ADVICE = "write `Y = T.alloc_buffer(shape, dtype)`, and then `Y[:] = 0`"
_ALLOCATORS = {np.zeros, np.ones, np.empty, np.full, np.zeros_like, np.ones_like, np.empty_like, np.full_like}
_ELEMENTWISE = {*FUNCTIONS.values(), *_RUNTIME_VERSIONS, *SCALAR_TYPES.values(), abs} - {all, any, range}
_ELEMENTWISE -= {function for name, function in FUNCTIONS.items() if re.match("address|atomic|call_", name)}


def _length(array: Any) -> Any:
    if not (sizes := arrays.sizes_of(array)):
        raise TypeMismatchError("an array with no dimensions has no length")
    return sizes[0].value if isinstance(sizes[0], E.IntImm) else sizes[0]


ARRAY_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "shape": arrays.sizes_of,
    "ndim": lambda view: len(arrays.shape_of(view)),
    "size": lambda view: ops.product(arrays.sizes_of(view)),
    "dtype": lambda view: view.buffer.dtype,
}
_ON_ARRAYS: dict[Any, Callable[..., Any]] = {
    len: _length,
    zip: arrays.zipped,
    enumerate: arrays.enumerated,
    reversed: arrays.backwards,
    **dict.fromkeys((sum, np.sum), lambda array, start=0: arrays.reduced(ops.add, array, start)),
    any: lambda array: arrays.reduced(ops.logical_or, array, ops.truth(False)),
    all: lambda array: arrays.reduced(ops.logical_and, array, ops.truth(True)),
    **dict.fromkeys((min, np.min), functools.partial(arrays.reduced, ops.minimum)),
    **dict.fromkeys((max, np.max), functools.partial(arrays.reduced, ops.maximum)),
}


def listed(array: Any, count: int) -> list[Any]:
    """The items of an array, as in `x, y = points[i]`. It has `count`, unless its length is a constant."""
    items = arrays.items(array)
    count = length if isinstance(length := _length(items), int) else count
    arrays.require_shape(items.shape, [ops.index(count)], "this array")
    return [items.at(ops.index(at)) for at in range(count)]


def elementwise(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function of numbers, or with an array among the arguments map it over that."""
    return arrays.mapped(function, args) if any(map(arrays.is_elementwise, args)) else function(*args)


def call(function: Any, args: list[Any], options: dict[str, Any]) -> Any:
    """Call a function, or its counterpart for values of the kernel."""
    if not isinstance(function, _KNOWN_KINDS):
        return function(*args, **options)
    if getattr(function, "__name__", "") == "prange":  # Numba's
        return loops.serial(*args)
    if function in _ALLOCATORS and has_operand([*args, *(getattr(arg, "shape", 0) for arg in args)]):
        raise TypeMismatchError(f"NumPy cannot make an array while the kernel runs; {ALLOCATION_ADVICE}")
    has_range = function in (zip, enumerate) and any(isinstance(arg, loops.LoopFrame) for arg in args)
    has_array = has_range or any(map(arrays.is_array, args))
    if has_array and function in _ON_ARRAYS and (len(args) == 1 or function not in (min, max)):
        return _ON_ARRAYS[function](*args, **options)
    if has_array and function in _ELEMENTWISE:
        return elementwise(lambda *values: _on_numbers(function, values, options), *args)
    if isinstance(function, FunctionType | ScalarType):
        return function(*args, **options)
    return _on_numbers(function, args, options)


def _on_numbers(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    given = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    operands = [value for value in given if isinstance(value, Operand)]
    # A constant of the IR counts as well as a Python number does.
    is_countable = function is range and all(isinstance(value, E.IntImm) for value in operands)
    if operands and function in _RUNTIME_VERSIONS and not is_countable:
        version = _RUNTIME_VERSIONS[function]
    else:
        version = _EFFECTS.get(function, function)
    try:
        # A dict of variables is made for `T.Let`, and hides nothing.
        return dict(*args, **options) if function is dict else call_as_user(version, *args, **options)
    except TypeError as error:
        if not operands or isinstance(error, TypeMismatchError):
            raise
        is_complex = function is complex or getattr(function, "__module__", "") == "cmath"
        advice = COMPLEX_ADVICE if is_complex else "use the functions of T, or a loop"
        raise TypeMismatchError(
            f"`{function.__name__}` cannot be called like this with `{operands[0]}`, which is only known "
            f"when the kernel runs; {advice}"
        ) from error
