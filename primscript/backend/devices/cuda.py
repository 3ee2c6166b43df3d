"""NVIDIA's GPUs, through the driver API of cuda-bindings.

It uses each device's primary context, as PyTorch and CuPy do, and the stream that is current in them.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from primscript import _store
from primscript.backend.devices.gpu import Bytes, Gpu, Launch, Launcher, binding, choose
from primscript.backend.devices.nvrtc import compile_cuda
from primscript.backend.runtime.launch import WIDE_BYTES, Kernel, Source
from primscript.backend.targets.gpu import Limits
from primscript.ir.core.errors import AllocationError, TargetError

_ADVICE = "install NVIDIA's driver, or set PRIMSCRIPT_SIMULATE=1 to run on the simulator"
_KEPT_BYTES = 1 << 30  # of temporaries, from one call to the next


@functools.cache
def open_device(kind: str, index: int) -> CudaDevice:
    api = binding("cuda.bindings.driver", "cuda")
    try:
        _call(api, "cuInit", 0)
    except RuntimeError as error:
        raise TargetError(f"CUDA did not start ({str(error).splitlines()[0]}); {_ADVICE}") from None
    choose(kind, index, range(_call(api, "cuDeviceGetCount")), _ADVICE)
    return CudaDevice(api, index)


def _call(api: Any, name: str, *args: Any) -> Any:
    """Every call of the driver goes through here, so that its status is checked."""
    status, *results = getattr(api, name)(*args)
    if status:
        kind = AllocationError if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY else TargetError
        raise kind(f"{name} failed with {status.name}")
    return results[0] if results else None


class Memory:
    """A device pointer. `owner` is the library's tensor, if the memory is not ours."""

    def __init__(self, address: int, nbytes: int, owner: object = None) -> None:
        self.address, self.nbytes, self.owner = address, nbytes, owner


class CudaDevice(Gpu):
    def __init__(self, api: Any, index: int) -> None:
        super().__init__("cuda", index)
        self.api, self.call = api, functools.partial(_call, api)
        self.handle = self.call("cuDeviceGet", index)
        self.context = self.call("cuDevicePrimaryCtxRetain", self.handle)
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.arch = f"sm_{major}{minor}"
        name = self.call("cuDeviceGetName", 256, self.handle).partition(b"\0")[0].decode().strip()
        self.device_name = f"{name} ({self.arch})"
        self.has_pools = bool(self.attribute("MEMORY_POOLS_SUPPORTED"))
        self.limits = Limits(
            self.device_name,
            self.attribute("MAX_THREADS_PER_BLOCK"),
            tuple(self.attribute(f"MAX_BLOCK_DIM_{axis}") for axis in "XYZ"),
            tuple(self.attribute(f"MAX_GRID_DIM_{axis}") for axis in "XYZ"),
            self.attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
            self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )

    def attribute(self, name: str) -> int:
        key = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.call("cuDeviceGetAttribute", key, self.handle))

    def run(self, name: str, *args: Any) -> Any:
        """Call the driver on this device, and leave the calling thread's own device as it was."""
        self.call("cuCtxPushCurrent", self.context)
        try:
            return self.call(name, *args)
        finally:
            self.call("cuCtxPopCurrent")

    @functools.cached_property
    def pool(self) -> Any:
        """Ours and not the device's default, which gives its memory back each time that anyone waits."""
        api, wanted = self.api, self.api.CUmemPoolProps()
        wanted.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wanted.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        wanted.location.id = self.index
        pool = self.run("cuMemPoolCreate", wanted)
        key = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self.run("cuMemPoolSetAttribute", pool, key, api.cuuint64_t(_KEPT_BYTES))
        return pool

    def stream(self) -> Any:
        """The caller's stream: the one that PyTorch or CuPy has made current, or else the default."""
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        stream = torch.cuda.current_stream(self.index) if torch and torch.cuda.is_initialized() else None
        handle = 0 if stream is None else stream.cuda_stream
        return self.api.CUstream(handle or (cupy.cuda.get_current_stream(self.index).ptr if cupy else 0))

    def free_with(self, owner: object, name: str, *args: Any) -> None:
        # At exit the driver frees everything, and may already be shutting down.
        weakref.finalize(owner, self.run, name, *args).atexit = False

    def allocate(self, nbytes: int) -> Memory:
        memory = Memory(int(self.run("cuMemAlloc", _size(nbytes))), nbytes)
        self.free_with(memory, "cuMemFree", memory.address)
        return memory

    def temporary(self, nbytes: int) -> Memory:
        """Allocated and freed in the stream's order, so that the call need not wait for its kernels."""
        if not self.has_pools:
            return self.allocate(nbytes)
        stream = self.stream()
        memory = Memory(int(self.run("cuMemAllocFromPoolAsync", _size(nbytes), self.pool, stream)), nbytes)
        self.free_with(memory, "cuMemFreeAsync", memory.address, stream)
        return memory

    def address(self, memory: Memory) -> int:
        return memory.address

    def adopt(self, address: int, nbytes: int, owner: object) -> Memory:
        return Memory(address, nbytes, owner)

    def upload(self, memory: Memory, data: Bytes) -> None:
        stream = self.stream()
        self.run("cuMemcpyHtoDAsync", memory.address, data.ctypes.data, data.size, stream)
        self.run("cuStreamSynchronize", stream)

    def download(self, memory: Memory, data: Bytes) -> None:
        self.sync()
        self.run("cuMemcpyDtoH", data.ctypes.data, memory.address, data.size)

    def sync(self) -> None:
        self.run("cuCtxSynchronize")

    def elapsed(self, run: Callable[[], None]) -> float:
        with contextlib.ExitStack() as stack:
            start, end = (self.run("cuEventCreate", 0) for _ in range(2))
            for event in (start, end):
                stack.callback(self.run, "cuEventDestroy", event)
            self.run("cuEventRecord", start, self.stream())
            run()
            self.run("cuEventRecord", end, self.stream())
            self.run("cuEventSynchronize", end)
            return float(self.run("cuEventElapsedTime", start, end)) * 1e-3

    def load(self, source: Source) -> Launcher:
        key = ["cubin", self.arch, source.text]
        cubin = _store.cached(key, lambda: compile_cuda(source.text, self.arch).cubin)
        module = self.run("cuModuleLoadData", np.frombuffer(cubin, np.uint8).ctypes.data)

        def launch(run: Launch) -> None:
            self.launch(functions[run.kernel.symbol], run)

        weakref.finalize(launch, self.unload, module).atexit = False
        functions = {kernel.symbol: self.function(module, kernel) for kernel in source.kernels.values()}
        return launch

    def function(self, module: Any, kernel: Kernel) -> Any:
        function = self.run("cuModuleGetFunction", module, kernel.symbol.encode())
        if kernel.dynamic_bytes and self.limits:  # more than 48 KiB must be asked for
            keys = self.api.CUfunction_attribute
            used = self.run("cuFuncGetAttribute", keys.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
            key = keys.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self.run("cuFuncSetAttribute", function, key, self.limits.launch_bytes - used)
        return function

    def unload(self, module: Any) -> None:
        self.sync()  # its kernels may still be running
        self.run("cuModuleUnload", module)

    def launch(self, function: Any, run: Launch) -> None:
        stream, args = self.stream(), run.args
        # A slice of another library's tensor may start anywhere, but wide loads need alignment.
        if any(type(arg) is Memory and arg.address % WIDE_BYTES for arg in args):
            self.launch_on_copies(function, run, stream)
        else:
            self.enqueue(function, run, stream)

    def launch_on_copies(self, function: Any, run: Launch, stream: Any) -> None:
        kernel = run.kernel
        given = dict(zip(kernel.func.params, run.args, strict=True))
        copies = {b: self.temporary(given[b].nbytes) for b in kernel.aligned if given[b].address % WIDE_BYTES}
        for buffer, copy in copies.items():
            self.run("cuMemcpyDtoDAsync", copy.address, given[buffer].address, copy.nbytes, stream)
        self.enqueue(function, run._replace(args=list((given | copies).values())), stream)
        for buffer in kernel.written & copies.keys():
            copy = copies[buffer]
            self.run("cuMemcpyDtoDAsync", given[buffer].address, copy.address, copy.nbytes, stream)

    def enqueue(self, function: Any, run: Launch, stream: Any) -> None:
        slots = array("Q", [arg.address if type(arg) is Memory else _word(arg) for arg in run.args])
        start = slots.buffer_info()[0]
        pointers = array("Q", range(start, start + 8 * len(slots), 8))
        shared, table = sum(run.dynamic_bytes), pointers.buffer_info()[0]
        self.run("cuLaunchKernel", function, *run.grid, *run.block, shared, stream, table, 0)


def _word(scalar: np.generic) -> int:
    return int.from_bytes(scalar.tobytes(), "little")


def _size(nbytes: int) -> int:
    """The driver refuses 0 bytes, and the binding more than 64 bits."""
    return min(max(nbytes, 1), 1 << 62)
