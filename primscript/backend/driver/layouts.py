"""Direct calls on arrays that are not contiguous.

The CPU runs a kernel whose indices follow the array's own order in memory, with its strides. A kernel
that takes the address of such an array, and any kernel on another device, is given a contiguous copy.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.results import Run
from primscript.ir.core import Buffer, BufferRegion, E, PrimFunc, S, replace, rewrite, walk
from primscript.ir.core.arrays import is_torch_tensor
from primscript.ir.core.calling import RESULTS
from primscript.ir.core.dtype import INT64


class Layout(NamedTuple):
    """How an argument becomes a view whose strides are positive and fall from axis to axis."""

    position: int
    flips: tuple[int, ...]
    order: tuple[int, ...]
    is_dense: bool


def scattered(signature: Signature, args: Sequence[Any]) -> list[int]:
    """The positions of the arrays that are declared contiguous, and are not."""
    buffers = ((at, param) for at, param in enumerate(signature.params) if isinstance(param, Buffer))
    return [at for at, buffer in buffers if not buffer.strides and not _is_contiguous(args[at])]


def _is_contiguous(array: Any) -> bool:
    if is_torch_tensor(array):
        return bool(array.is_sparse or array.is_contiguous())
    return bool(getattr(getattr(array, "flags", None), "c_contiguous", True))


class StridedCalls:
    """Runs one kernel on NumPy arrays of any strides."""

    def __init__(self, kernel: PrimFunc, signature: Signature) -> None:
        from primscript.ir.passes.resolve_views import resolve_views  # which contiguous calls do not need

        self.kernel, self.signature = resolve_views(kernel.without_attr(RESULTS)), signature
        self.callers: dict[tuple[Layout, ...], Run] = {}
        self.addressed = {item.buffer for item in walk(self.kernel.body) if _needs_order(item)}  # type: ignore[attr-defined]

    def __call__(self, args: Sequence[Any], positions: list[int], on_dense: Run) -> Any:
        if not all(self.can_stride(at, args[at]) for at in positions):
            self.signature.assuming_apart().check_apart(args, positions)
            return with_copies(on_dense, self.signature, args, positions)
        views, layouts = list(args), []
        for at in positions:
            array = args[at]
            flips = tuple(axis for axis, stride in enumerate(array.strides) if stride < 0)
            order = tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis] or np.inf)))
            views[at] = (np.flip(array, flips) if flips else array).transpose(order)
            layouts.append(Layout(at, flips, order, views[at].flags.c_contiguous))
        if (key := tuple(layouts)) not in self.callers:
            self.callers[key] = functools.reduce(_with_layout, layouts, self.kernel)
        return self.callers[key](*views)

    def can_stride(self, position: int, array: Any) -> bool:
        param: Any = self.kernel.params[position]
        fits = isinstance(array, np.ndarray) and array.ndim == len(param.shape) and param.dtype.lanes == 1
        return fits and param not in self.addressed and not any(n % array.itemsize for n in array.strides)


def _needs_order(item: Any) -> bool:
    """Whether it is a pointer or a vector access."""
    is_access = isinstance(item, E.BufferLoad | S.BufferStore)
    return isinstance(item, E.Address) or (is_access and any(index.dtype.lanes > 1 for index in item.indices))


def _with_layout(kernel: PrimFunc, layout: Layout) -> PrimFunc:
    old: Any = kernel.params[layout.position]
    strides = tuple(E.Var(f"{old.name}_stride{axis}", INT64) for axis in layout.order if not layout.is_dense)
    new = replace(old, shape=tuple(old.shape[axis] for axis in layout.order), strides=strides)

    def moved(item: Any) -> Any:
        if isinstance(item, S.Block):
            return replace(item, reads=(), writes=())
        if getattr(item, "buffer", None) is not new or isinstance(item, BufferRegion):
            return None
        at = [old.shape[axis] - 1 - i if axis in layout.flips else i for axis, i in enumerate(item.indices)]
        return replace(item, indices=tuple(at[axis] for axis in layout.order))

    return rewrite(kernel, moved, {old: new})


def with_copies(run: Run, signature: Signature, args: Sequence[Any], positions: list[int]) -> Any:
    copies = list(args)
    for at in positions:
        copies[at] = args[at].contiguous() if is_torch_tensor(args[at]) else args[at].copy()
    result = run(*copies)
    for at in signature.written.intersection(positions):
        args[at][...] = copies[at]
    return result
