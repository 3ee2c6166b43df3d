"""Taking the elements of a user's array, without losing what else it says."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from primscript.ir.core.errors import TypeMismatchError

Function = TypeVar("Function", bound=Callable[..., Any])
_OVERRIDES = ("__array_ufunc__", "__array_function__")


def is_torch_tensor(value: object) -> bool:
    """PyTorch is not imported for this: whoever holds a tensor already has."""
    return getattr(sys.modules.get("torch"), "Tensor", None) in type(value).__mro__


def untraced(function: Function) -> Function:
    """Tell `torch.compile`, if PyTorch is loaded, to run this function and all that it calls as they are."""
    frames: Any = sys.modules.get("torch._C._dynamo.eval_frame")
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def plain_array(array: NDArray[Any]) -> NDArray[Any]:
    """A view as an `ndarray`. A subclass is refused if it has a mask, or its own arithmetic as units do."""
    kind = type(array)
    if kind is np.ndarray:
        return array
    if "numpy.ma" in sys.modules and np.ma.is_masked(array):
        raise TypeMismatchError("its mask would be ignored; pass its `filled(value)` or its `data`")
    if any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _OVERRIDES):
        problem = f"{kind.__name__} has its own arithmetic, which would be ignored"
        raise TypeMismatchError(f"{problem}; pass `np.asarray` of it")
    return np.asarray(array)
