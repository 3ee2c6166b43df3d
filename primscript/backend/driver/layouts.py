"""Direct calls on arrays that are not contiguous.

The CPU runs a kernel that is declared with their strides, and walks a reversed axis backwards. A kernel
that takes the address of such an array, and any kernel on another device, is given a contiguous copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primscript.backend.runtime.arguments import Signature
from primscript.ir.core import expr as E
from primscript.ir.core.arrays import is_torch_tensor
from primscript.ir.core.buffer import Buffer, BufferRegion
from primscript.ir.core.calling import RESULTS
from primscript.ir.core.dtype import INT64
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import Node, replace, rewrite, substitute, walk
from primscript.ir.core.stmt import MatchBuffer

Layouts = tuple[tuple[int, tuple[int, ...]], ...]  # the position of each such array, and its reversed axes


def scattered(signature: Signature, args: Sequence[Any]) -> list[int]:
    """The positions of the arrays that are declared contiguous, and are not."""
    pairs = enumerate(zip(signature.params, args, strict=False))
    return [at for at, (param, arg) in pairs if _is_dense(param) and not _is_contiguous(arg)]


def _is_dense(param: object) -> bool:
    return isinstance(param, Buffer) and not param.strides


def _is_contiguous(array: Any) -> bool:
    if is_torch_tensor(array):
        return bool(array.is_sparse or array.is_contiguous())
    return bool(getattr(getattr(array, "flags", None), "c_contiguous", True))


class StridedCalls:
    """Runs one kernel on NumPy arrays of any strides."""

    def __init__(self, kernel: PrimFunc, signature: Signature) -> None:
        self.kernel, self.signature = kernel.without_attr(RESULTS), signature
        self.callers: dict[Layouts, Callable[..., Any]] = {}
        pointers = (item for item in walk(kernel.body) if isinstance(item, E.Address | MatchBuffer))
        self.addressed = {
            item.buffer if isinstance(item, E.Address) else item.source.buffer for item in pointers
        }

    def __call__(self, args: Sequence[Any], positions: list[int], on_dense: Callable[..., Any]) -> Any:
        if not all(self.can_stride(at, args[at]) for at in positions):
            self.signature.assuming_apart().check_apart(args, positions)
            return with_copies(on_dense, self.signature, args, positions)
        layouts = tuple((at, _reversed_axes(args[at])) for at in positions)
        if layouts not in self.callers:
            self.callers[layouts] = _with_layouts(self.kernel, layouts)
        views = list(args)
        for at, axes in layouts:
            views[at] = np.flip(views[at], axes) if axes else views[at]
        return self.callers[layouts](*views)

    def can_stride(self, position: int, array: Any) -> bool:
        param: Any = self.kernel.params[position]
        fits = isinstance(array, np.ndarray) and array.ndim == len(param.shape) and param.dtype.lanes == 1
        return fits and param not in self.addressed and not any(n % array.itemsize for n in array.strides)


def _reversed_axes(array: Any) -> tuple[int, ...]:
    return tuple(axis for axis, stride in enumerate(array.strides) if stride < 0)


def _with_layouts(kernel: PrimFunc, layouts: Layouts) -> PrimFunc:
    buffers: dict[Any, Buffer] = {}
    flips: dict[Buffer, tuple[int, ...]] = {}
    for at, axes in layouts:
        old: Any = kernel.params[at]
        strides = tuple(E.Var(f"{old.name}_stride{axis}", INT64) for axis in range(len(old.shape)))
        buffers[old] = replace(old, strides=strides)
        flips[buffers[old]] = axes

    def flipped(item: Any) -> Node | None:
        if not item.plan.references or isinstance(item, BufferRegion) or not flips.get(item.buffer):
            return None
        indices = list(item.indices)
        for axis in flips[item.buffer]:
            indices[axis] = item.buffer.shape[axis] - 1 - indices[axis]
        return replace(item, indices=tuple(indices))  # type: ignore[no-any-return]

    return rewrite(substitute(kernel, buffers), flipped)


def with_copies(
    run: Callable[..., Any], signature: Signature, args: Sequence[Any], positions: list[int]
) -> Any:
    copies = list(args)
    for at in positions:
        copies[at] = args[at].contiguous() if is_torch_tensor(args[at]) else args[at].copy()
    result = run(*copies)
    for at in signature.written.intersection(positions):
        args[at][...] = copies[at]
    return result
