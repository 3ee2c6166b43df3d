"""A quick way in for PyTorch's CPU tensors, whose `__dlpack__` takes several microseconds.

Not `Tensor.numpy()`, which would leave the tensor unable to be resized for the rest of its life.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from numpy.typing import NDArray

from primscript.backend.runtime.device import CPU
from primscript.backend.runtime.dlpack import Region
from primscript.ir.core.dtype import dtype_of
from primscript.ir.core.errors import Error


def borrow(value: Any) -> NDArray[Any] | None:
    """A plain CPU tensor as an array that does not keep it alive, or None for any other value."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return None
    if value.requires_grad or not value.is_cpu or value.is_neg():
        return None
    try:
        return _array_at(value.data_ptr(), value.shape, value.stride(), value.dtype)
    except (Error, RuntimeError):  # a layout or a dtype that DLPack will refuse in better words
        return None


@functools.lru_cache(maxsize=1024)
def _array_at(address: int, shape: Any, strides: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """The key is all that the array holds, so an entry is right for whichever tensor asks."""
    kind, place = dtype_of(str(dtype).removeprefix("torch.")), (CPU.dlpack_device_type(), 0)
    return Region(address, tuple(shape), strides, kind, place, False, None).as_array()
