"""Apple's GPUs, through pyobjc. This file has never run on hardware."""

from __future__ import annotations

import functools
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from primscript.backend.devices.gpu import Bytes, Gpu, Launch, Launcher, binding, choose
from primscript.backend.runtime.launch import Kernel, Source
from primscript.backend.targets.gpu import Limits
from primscript.ir.core.errors import AllocationError, TargetError
from primscript.ir.passes.gpu.threads import SHUFFLE

_SIMULATE = "set PRIMSCRIPT_SIMULATE=1 to run on the simulator"
_MOST_IN_FLIGHT = 48  # a queue blocks at 64 command buffers


@functools.cache
def open_device(kind: str, index: int) -> MetalDevice:
    if sys.platform != "darwin":
        raise TargetError(f"Metal runs only on macOS; {_SIMULATE}")
    api = binding("Metal", "metal")
    return MetalDevice(api, choose(kind, index, list(api.MTLCopyAllDevices()), _SIMULATE), index)


def _made(action: str, result: Any, error: Any = None) -> Any:
    """Metal reports a failure as nil, and sometimes gives an error beside it."""
    if result is None:
        cause = f": {error.localizedDescription()}" if error else ""
        raise TargetError(f"Metal failed to {action}{cause}")
    return result


class MetalDevice(Gpu):
    def __init__(self, api: Any, handle: Any, index: int) -> None:
        super().__init__("metal", index)
        self.api, self.handle, self.device_name = api, handle, str(handle.name())
        self.queue = _made("make a command queue", handle.newCommandQueue())
        size = handle.maxThreadsPerThreadgroup()
        block, shared = (size.width, size.height, size.depth), handle.maxThreadgroupMemoryLength()
        self.limits = Limits(self.device_name, size.width, block, shared_bytes=shared)
        self.in_flight: list[Any] = []
        self.busy_seconds = 0.0
        self.lock = threading.Lock()

    def allocate(self, nbytes: int) -> Any:
        # Shared storage lets the CPU read and write the buffer in place.
        shared = self.api.MTLResourceStorageModeShared
        with self.allocating(nbytes, self.handle.maxBufferLength()):
            memory = self.handle.newBufferWithLength_options_(max(nbytes, 1), shared)
        if memory is None:
            raise AllocationError(f"cannot allocate {nbytes} bytes on {self}")
        return memory

    def bytes_of(self, memory: Any, count: int) -> Bytes:
        self.sync()
        return np.frombuffer(memory.contents().as_buffer(count), np.uint8, count)

    def upload(self, memory: Any, data: Bytes) -> None:
        self.bytes_of(memory, data.size)[:] = data

    def download(self, memory: Any, data: Bytes) -> None:
        data[:] = self.bytes_of(memory, data.size)

    def sync(self) -> None:
        with self.lock:
            while self.in_flight:
                commands = self.in_flight.pop(0)
                commands.waitUntilCompleted()
                if commands.status() != self.api.MTLCommandBufferStatusCompleted:
                    _made("run a kernel", None, commands.error())
                self.busy_seconds += commands.GPUEndTime() - commands.GPUStartTime()

    def elapsed(self, run: Callable[[], None]) -> float:
        self.sync()
        before = self.busy_seconds
        run()
        self.sync()
        return self.busy_seconds - before

    def load(self, source: Source) -> Launcher:
        options = self.api.MTLCompileOptions.new()
        options.setFastMathEnabled_(False)  # it is on by default, and assumes that there is no NaN
        compiled = self.handle.newLibraryWithSource_options_error_(source.text, options, None)
        library = _made("compile", *compiled)
        pipelines = {kernel.symbol: self.pipeline(library, kernel) for kernel in source.kernels.values()}
        return lambda run: self.launch(pipelines[run.kernel.symbol], run)

    def pipeline(self, library: Any, kernel: Kernel) -> Any:
        function = _made(f"find `{kernel.symbol}`", library.newFunctionWithName_(kernel.symbol))
        pipeline = _made("compile", *self.handle.newComputePipelineStateWithFunction_error_(function, None))
        if kernel.calls(SHUFFLE) and pipeline.threadExecutionWidth() < 32:
            hint = 'compile for "metal -thread_warp_size=1"'
            raise TargetError(f"{self.device_name} has narrow SIMD groups; {hint}")
        _check_threads(pipeline, kernel, kernel.fixed_block or ())
        return pipeline

    def launch(self, pipeline: Any, run: Launch) -> None:
        _check_threads(pipeline, run.kernel, run.block)
        if len(self.in_flight) >= _MOST_IN_FLIGHT:
            self.sync()
        # A script has no run loop to drain the command buffers, which keep their buffers alive.
        with binding("objc", "metal").autorelease_pool(), self.lock:
            commands = _made("make a command buffer", self.queue.commandBuffer())
            encoder = _made("make an encoder", commands.computeCommandEncoder())
            encoder.setComputePipelineState_(pipeline)
            for position, arg in enumerate(run.args):
                if isinstance(arg, np.generic):
                    encoder.setBytes_length_atIndex_(arg.tobytes(), arg.nbytes, position)
                else:
                    encoder.setBuffer_offset_atIndex_(arg, 0, position)
            for position, nbytes in enumerate(run.dynamic_bytes):
                encoder.setThreadgroupMemoryLength_atIndex_(nbytes, position)
            grid, block = self.api.MTLSize(*run.grid), self.api.MTLSize(*run.block)
            encoder.dispatchThreadgroups_threadsPerThreadgroup_(grid, block)
            encoder.endEncoding()
            commands.commit()
            self.in_flight.append(commands)


def _check_threads(pipeline: Any, kernel: Kernel, block: tuple[int, ...]) -> None:
    """A kernel that uses many registers may have fewer threads than the device allows."""
    if (count := math.prod(block)) > (most := pipeline.maxTotalThreadsPerThreadgroup()):
        raise TargetError(f"`{kernel.symbol}` needs {count} threads in a block, but Metal allows it {most}")
