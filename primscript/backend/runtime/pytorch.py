"""What PyTorch must be told or asked when a kernel uses a tensor's memory directly."""

import ctypes
import functools
import mmap
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

from primscript.backend.runtime import dlpack
from primscript.backend.targets import devices
from primscript.ir.core.dtype import dtype_of
from primscript.ir.core.errors import ProgramError, TypeMismatchError

_NO_MEMORY = "it has no memory of its own, like a fake, functional, batched or freed tensor"
_FRESH_BYTES = 4 << 20  # from which NumPy asks for huge pages
_USE_AN_OPERATOR = "make it an operator with primscript.torch.custom_op"
# For entry.ll: DLPack's function that describes a tensor, and the two classes that it is used for.
EXCHANGE = (ctypes.c_size_t * 3)()


def admit(args: Sequence[Any], written: Iterable[int]) -> bool:
    """Whether the tensors among the arguments are plain memory. If so, their versions are bumped."""
    torch = sys.modules.get("torch")
    if torch is None or not (plain := _plain_classes(torch)):
        return True
    if torch.autograd.forward_ad._current_level >= 0 or _is_tracing(torch):
        return False
    for arg in args:
        if type(arg) in plain and (
            arg.is_neg()
            or (arg.requires_grad and torch.is_grad_enabled())
            or (arg.storage_offset() and not _has_memory(arg))
        ):
            return False
    torch._C._increment_version([args[at] for at in written if type(args[at]) in plain])
    return True


def _has_memory(view: Any) -> bool:
    try:
        return bool(view.untyped_storage().data_ptr())
    except RuntimeError:
        return False


@functools.cache
def _plain_classes(torch: Any) -> tuple[type, ...]:
    classes = torch.Tensor, torch.nn.Parameter
    EXCHANGE[:] = [dlpack.describer(torch.Tensor), *map(id, classes)]
    return classes if EXCHANGE[0] else ()


def prefer_huge_pages(results: Sequence[Any]) -> None:
    """As NumPy does. The first write to each small page of new memory costs more than most kernels do."""
    for result in results:
        if result.nbytes >= _FRESH_BYTES and result.is_cpu and sys.platform == "linux":
            start = ctypes.c_void_p(result.data_ptr() & -mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(start, ctypes.c_size_t(result.nbytes), mmap.MADV_HUGEPAGE)


def layout_of(value: Any, written: bool) -> tuple[Any, ...] | None:
    """What `region` takes, or None where only DLPack can tell. With `written`, a kernel is about to write.

    A tensor's `__dlpack__` takes microseconds, and its `numpy()` would stop it from ever being resized.
    """
    torch = sys.modules["torch"]
    _check_meaning(torch, value)
    try:
        layout = value.data_ptr(), value.storage_offset(), value.shape, value.stride(), value.dtype
    except RuntimeError:
        if value.layout == torch.strided:
            raise TypeMismatchError(_NO_MEMORY) from None
        return None
    if written:  # so that autograd notices if it had saved the old elements
        torch.autograd.graph.increment_version(value)
    if value.is_cpu:
        return layout, "cpu", 0
    return (layout, "cuda", value.get_device()) if value.is_cuda and not torch.version.hip else None


def region(layout: tuple[Any, ...], kind: str, index: int) -> dlpack.Region:
    """A tensor's memory, which this does not keep alive."""
    address, offset, shape, strides, dtype = layout
    if address == offset * dtype.itemsize and 0 not in shape:  # its storage is at address 0
        raise TypeMismatchError(_NO_MEMORY)
    element = dtype_of(dtype)
    device = devices()[kind].dlpack, index
    return dlpack.Region(address, tuple(shape), strides, element, device, False, None)


def _check_meaning(torch: Any, value: Any) -> None:
    """Refuse a tensor that is more than its memory."""
    if _is_tracing(torch):
        raise ProgramError(f"PyTorch is tracing, and would leave the kernel out; {_USE_AN_OPERATOR}")
    if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeMismatchError(f"{type(value).__name__} has its own operators, which a kernel would bypass")
    forward = torch.autograd.forward_ad
    is_dual = forward._current_level >= 0 and forward.unpack_dual(value)[1] is not None
    if is_dual or (value.requires_grad and torch.is_grad_enabled()):
        raise TypeMismatchError(
            f"it carries a gradient, which a kernel would drop; {_USE_AN_OPERATOR}, or pass its `detach()`"
        )
    if value.is_neg():
        raise ProgramError("this tensor is a negated view of its memory; pass its `resolve_neg()`")


def _is_tracing(torch: Any) -> bool:
    """Whether `jit.trace`, `make_fx` or `export` is recording. Modes that only observe are harmless."""
    native = torch._C
    if native._is_tracing():
        return True
    if not (native._len_torch_dispatch_stack() or native._len_torch_function_stack()):
        return False
    return import_module("torch.fx.experimental.proxy_tensor").get_proxy_mode() is not None
