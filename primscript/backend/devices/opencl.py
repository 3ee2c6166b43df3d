"""OpenCL devices, through pyopencl. GPUs come before other devices."""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

from primscript.backend.devices.gpu import Bytes, Gpu, Launch, Launcher, binding, choose
from primscript.backend.runtime.launch import Source
from primscript.backend.targets.gpu import Limits
from primscript.ir.core.errors import TargetError
from primscript.ir.passes.gpu.threads import BARRIER


@functools.cache
def open_device(kind: str, index: int) -> OpenClDevice:
    cl = binding("pyopencl", "opencl")
    found = []
    with contextlib.suppress(cl.Error):  # having no platform is an error to the loader
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += platform.get_devices()
    found.sort(key=lambda each: not each.type & cl.device_type.GPU)
    advice = "install your GPU's OpenCL driver, or PoCL to run on the CPU (Debian's pocl-opencl-icd)"
    return OpenClDevice(cl, choose(kind, index, found, advice), index)


class OpenClDevice(Gpu):
    def __init__(self, cl: Any, handle: Any, index: int) -> None:
        super().__init__("opencl", index)
        self.cl, self.handle = cl, handle
        self.errors, self.out_of_memory = (cl.Error,), cl.MemoryError
        self.device_name = f"{handle.name.strip()} ({handle.platform.name.strip()})"
        threads, block = handle.max_work_group_size, tuple(handle.max_work_item_sizes[:3])
        self.limits = Limits(self.device_name, threads, block, shared_bytes=handle.local_mem_size)
        # Setting a kernel's arguments and enqueueing it are two steps.
        self.lock = threading.Lock()
        with self.checked("start"):
            self.context = cl.Context([handle])
            profiled = cl.command_queue_properties.PROFILING_ENABLE
            self.queue = cl.CommandQueue(self.context, properties=profiled)

    def allocate(self, nbytes: int) -> Any:
        with self.allocating(nbytes, self.handle.max_mem_alloc_size):
            return self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, max(nbytes, 1))

    def upload(self, memory: Any, data: Bytes) -> None:
        with self.checked("copy"):
            self.cl.enqueue_copy(self.queue, memory, data)

    def download(self, memory: Any, data: Bytes) -> None:
        with self.checked("copy"):
            self.cl.enqueue_copy(self.queue, data, memory)

    def sync(self) -> None:
        with self.checked("run a kernel"):
            self.queue.finish()

    def elapsed(self, run: Callable[[], None]) -> float:
        with self.checked("time a kernel"):
            start = self.cl.enqueue_marker(self.queue)
            run()
            end = self.cl.enqueue_marker(self.queue)
            end.wait()
            return float(end.profile.end - start.profile.end) * 1e-9

    def _options(self, source: Source) -> list[str]:
        options = ["-cl-std=CL1.2", "-w"]
        if self.handle.single_fp_config & self.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        # Once LLVM has threaded branches around barriers, PoCL 3 gives wrong results or aborts.
        is_pocl = self.handle.platform.name == "Portable Computing Language"
        if is_pocl and any(kernel.calls(BARRIER) for kernel in source.kernels.values()):
            options.append("-cl-opt-disable")
        return options

    def load(self, source: Source) -> Launcher:
        if "cl_khr_fp64" in source.text and "cl_khr_fp64" not in self.handle.extensions:
            raise TargetError(f"{self.device_name} has no float64")
        if not source.kernels:
            return lambda run: None
        with self.checked("compile"), warnings.catch_warnings():
            warnings.simplefilter("ignore", self.cl.CompilerWarning)
            program = self.cl.Program(self.context, source.text).build(self._options(source))
            kernels = {each.symbol: self.cl.Kernel(program, each.symbol) for each in source.kernels.values()}

        def launch(run: Launch) -> None:
            kernel = kernels[run.kernel.symbol]
            size = tuple(blocks * threads for blocks, threads in zip(run.grid, run.block, strict=True))
            with self.lock, self.checked(f"launch `{run.kernel.symbol}`"):
                for position, arg in enumerate((*run.args, *map(self.cl.LocalMemory, run.dynamic_bytes))):
                    kernel.set_arg(position, arg)
                self.cl.enqueue_nd_range_kernel(self.queue, kernel, size, run.block)

        return launch
