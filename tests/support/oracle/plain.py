"""Run a kernel's text as plain Python on NumPy arrays and scalars. Nothing here imports primscript.

Where the language deliberately differs from Python, a name in the namespace has the documented meaning.
The generator avoids the differences that lie in operators, such as the dtype of `int8 + index`.
"""

import __future__

import functools
import itertools
import math
from types import SimpleNamespace

import numpy as np

from tests.support.oracle.program import bind

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_FLOATS = {"float16": np.float16, "float32": np.float32, "float64": np.float64}
_WIDER = {"float16": np.float64, "float32": np.float64, "float64": np.longdouble}
_FUNCTIONS = ("abs", "ceil", "cos", "exp", "floor", "isnan", "log", "log1p", "sin", "sqrt", "tanh", "trunc")


def run_plain(program, run, memory, arguments, wide=False):
    """The memory after the call, with the returned value under "result".

    With `wide`, floats have more precision and unset memory holds another value. A result that
    changes then is one that the language does not fix.
    """
    floats = _WIDER if wide else _FLOATS
    T = _language(floats, unset=77 if wide else 55)
    memory = {name: block.astype(floats.get(block.dtype.name, block.dtype)) for name, block in memory.items()}
    args = [
        getattr(T, param.dtype)(arg) if param.shape is None else arg
        for param, arg in zip(program.params, bind(arguments, memory), strict=True)
    ]
    names = {"T": T, "np": np, "math": math, "min": T.min, "max": T.max, "int": _int}
    exec(compile(program.text, "<plain>", "exec", __future__.annotations.compiler_flag), names)
    names.update(run.sizes)
    with np.errstate(all="ignore"):
        result = names["kernel"](*args)
        if program.returns:
            memory["result"] = np.array([getattr(T, program.returns)(result)])
    return memory


def _language(floats, unset):
    return SimpleNamespace(
        Dim=object,
        prim_func=lambda function: function,
        macro=lambda function: function,
        parallel=range,
        serial=range,
        grid=lambda *extents: itertools.product(*map(range, extents)),
        alloc_buffer=lambda shape, dtype: np.full(shape, unset, floats.get(dtype, dtype)),
        if_then_else=lambda condition, a, b: a if condition else b,
        min=functools.partial(_extreme, min),
        max=functools.partial(_extreme, max),
        **floats,
        **{dtype: _integer_cast(dtype) for dtype in INTEGERS},
        **{name: getattr(np, name) for name in _FUNCTIONS},
    )


def _extreme(choose, *values):
    """NaN on either side gives NaN."""
    for value in values:
        if value != value:
            return value
    return choose(values)


def _int(value):
    return 0 if value != value else int(value)


def _integer_cast(dtype):
    """An integer wraps. A float truncates and saturates, and NaN becomes 0."""
    scalar, least, most = np.dtype(dtype).type, np.iinfo(dtype).min, np.iinfo(dtype).max

    def cast(value):
        if isinstance(value, float | np.floating):
            return scalar(_int(_extreme(min, _extreme(max, float(value), least), most)))
        return scalar((int(value) - least) % (most - least + 1) + least)

    return cast
