"""What one launch may ask of each kind of GPU, and the target's options that change it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from primscript.ir.core.errors import TargetError
from primscript.ir.core.target import Target

_KIB = 1024
_INT_MAX = (1 << 31) - 1
Extents = Sequence[int]  # along x, y and z


@dataclass(frozen=True)
class Limits:
    owner: str = ""  # whose limits they are, for messages
    threads: int = 1024  # in one block
    block: Extents = (1024, 1024, 64)
    grid: Extents = (_INT_MAX, _INT_MAX, _INT_MAX)
    shared_bytes: int = 32 * _KIB  # of a size that the source states
    launch_bytes: int = 0  # with those that the launch sizes; 0 if it cannot
    warp_size: int = 1  # 1 where there are no shuffles
    sure_threads: int = 256  # some drivers allow a kernel fewer than their device's limit
    fixed_static: bool = False  # no option can raise `shared_bytes`

    def check(self, kernel: str, grid: Extents, block: Extents, static: int, dynamic: int) -> None:
        """Refuse a launch of these extents and these bytes of shared memory."""
        indices = [f"indices of {name}.{axis}" for name in ("threadIdx", "blockIdx") for axis in "xyz"]
        asked = [
            (math.prod(block), self.threads, "threads in a block"),
            *zip((*block, *grid), (*self.block, *self.grid), indices, strict=True),
            (static, self.shared_bytes, "bytes of shared memory"),
            (static + dynamic, max(self.shared_bytes, self.launch_bytes), "bytes of shared memory"),
        ]
        for amount, most, what in asked:
            if amount > most:
                raise TargetError(f"`{kernel}` needs {amount} {what}, but {self.owner} allows {most}")


# Every NVIDIA GPU since sm_80 lets a block have 99 KiB; the device is asked again at the launch.
CUDA = Limits(
    grid=(_INT_MAX, 65535, 65535),
    shared_bytes=48 * _KIB,
    launch_bytes=99 * _KIB,
    warp_size=32,
    sure_threads=1024,
    fixed_static=True,
)
ROCM = Limits(
    block=(1024, 1024, 1024), shared_bytes=64 * _KIB, launch_bytes=64 * _KIB, warp_size=64, sure_threads=1024
)
METAL = Limits(block=(1024, 1024, 1024), launch_bytes=32 * _KIB, warp_size=32)
OPENCL = Limits(shared_bytes=48 * _KIB, launch_bytes=48 * _KIB)
WGSL = Limits(grid=(65535, 65535, 65535))


def with_options(limits: Limits, target: Target) -> Limits:
    limits = replace(limits, owner=f"the {target.kind} target")
    if str(target.attrs.get("mcpu", "")).startswith("gfx1"):  # RDNA's wavefronts are half as wide
        limits = replace(limits, warp_size=32)
    threads = _option(target, "max_num_threads", _option(target, "max_threads_per_block", limits.threads))
    if threads > limits.threads:
        limits = replace(limits, block=(threads, threads, threads))
    if shared := _option(target, "max_shared_memory_per_block", 0):
        static = min(shared, limits.shared_bytes) if limits.fixed_static else shared
        limits = replace(limits, shared_bytes=static, launch_bytes=limits.launch_bytes and shared)
    warp_size = min(_option(target, "thread_warp_size", limits.warp_size), limits.warp_size)
    if warp_size & warp_size - 1:
        raise TargetError(f"`thread_warp_size` must be a power of two, but it is {warp_size}")
    return replace(limits, threads=threads, warp_size=warp_size)


def _option(target: Target, name: str, default: int) -> int:
    value = (given := target.export()).get(name, default)
    if type(value) is not int or (name in given and value < 1):
        raise TargetError(f"the target's `{name}` must be a positive whole number, but it is {value!r}")
    return value
