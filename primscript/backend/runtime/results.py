"""Calling a kernel as a Python function: with keywords and defaults, and allocating its results."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.pytorch import prefer_huge_pages
from primscript.backend.runtime.shapes import evaluate, solve
from primscript.backend.runtime.tensor import Tensor, as_array, device_of, empty
from primscript.ir.core import Buffer, E
from primscript.ir.core.arrays import is_torch_tensor, untraced
from primscript.ir.core.calling import Results, bind_arguments, result_kinds, returned
from primscript.ir.core.errors import ProgramError

Run = Callable[..., Any]


def as_function(run: Run, signature: Signature, takes_results: bool = True, home: Run | None = None) -> Run:
    """`run` takes every parameter by position. With `takes_results`, a caller may pass those too.

    `home` gives the device of the results of a call that has no array.
    """
    inputs, results = signature.inputs, signature.results
    names = [param.name for param in inputs.params]
    whole = len(signature.params) if takes_results or not results else None
    arrays = [at for at, param in enumerate(inputs.params) if isinstance(param, Buffer)]

    def call(*args: Any, **keywords: Any) -> Any:
        if len(args) == whole and not keywords:
            return run(*args)
        if keywords or len(args) != len(names):
            args = tuple(bind_arguments(signature.name, names, signature.defaults, args, keywords))
        if not results:
            return run(*args)
        first = args[arrays[0]] if arrays else home and empty((), device=home())
        outputs = allocate_results(signature, args, first)
        if is_torch_tensor(first):
            prefer_huge_pages(outputs)
        run(*args, *outputs)
        return packed(results, [_in_library(output, first) for output in outputs])

    return untraced(call)


def allocate_results(signature: Signature, args: Sequence[Any], like: Any) -> list[Any]:
    """Unset arrays on the device of `like`. Its sizes may be PyTorch's symbolic ones."""
    try:
        shapes = _result_shapes(signature, args)
    except (AttributeError, LookupError, TypeError, ValueError):
        signature.inputs.bind(args, device_of(args))  # which says what is wrong
        raise
    made = []
    for buffer, shape in zip(signature.params[len(args) :], shapes, strict=True):
        if any(extent < 0 for extent in shape):
            signature.inputs.bind(args, device_of(args))
            raise ProgramError(f"the result `{buffer.name}` of `{signature.name}` would have shape {shape}")
        if is_torch_tensor(like):
            made.append(like.new_empty(shape, dtype=getattr(sys.modules["torch"], buffer.dtype)))
        elif like is None or isinstance(like, np.ndarray):
            made.append(np.empty(shape, buffer.dtype.numpy()))
        else:
            made.append(empty(shape, buffer.dtype, device_of([like])))
    return made


def _result_shapes(signature: Signature, args: Sequence[Any]) -> list[list[Any]]:
    inputs = signature.inputs
    known = {param: arg for param, arg in zip(inputs.params, args, strict=True) if isinstance(param, E.Var)}
    for var, equation in inputs.solutions.items():
        if not equation.is_stride:
            array = args[equation.position]
            shape = array.shape if hasattr(array, "shape") else as_array(array).shape
            known[var] = solve(var, equation.expr, shape[equation.axis], known)
    buffers: Any = signature.params[len(args) :]
    return [[evaluate(extent, known) for extent in buffer.shape] for buffer in buffers]


def _in_library(result: Any, like: Any) -> Any:
    """A result as an array of the library that `like` is from, such as CuPy or JAX."""
    if not isinstance(result, Tensor) or isinstance(like, Tensor):
        return result
    package = sys.modules.get(type(like).__module__.partition(".")[0])
    library: Any = like.__array_namespace__() if hasattr(like, "__array_namespace__") else package
    return library.from_dlpack(result) if hasattr(library, "from_dlpack") else result


def packed(results: Results, arrays: Sequence[Any]) -> Any:
    """What a call returns, from the arrays that it has filled."""
    if results == "buffer":
        return arrays[0]
    values = list(arrays)
    for at, kind in enumerate(result_kinds(results)):
        if kind == "scalar":
            values[at] = (values[at].numpy() if isinstance(values[at], Tensor) else values[at]).item()
    return returned(results, values)
