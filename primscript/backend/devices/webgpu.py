"""WebGPU and Vulkan devices, through wgpu. GPUs come before software renderers."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from primscript.backend.devices.gpu import Bytes, Gpu, Launch, Launcher, binding, choose
from primscript.backend.runtime.launch import Kernel, Source
from primscript.backend.source.wgsl_library import BLOCK_OVERRIDES
from primscript.backend.targets.gpu import Limits
from primscript.ir.core.errors import TargetError

_FEATURES = {"shader-int64": (r"\b[iu]64\b|\dl[iu]\b", "int64"), "shader-f64": (r"\bf64\b|\dlf\b", "float64")}
# Some versions of lavapipe end every loop of a thread once it has made about 65,535 iterations in
# all. On lavapipe, each kernel therefore ends with a loop that shows whether loops still go round.
_WATCHDOG = """
@group(1) @binding(0) var<storage, read_write> ps_watch: array<u32, 2>;
fn ps_check_loops() {
  var rounds = 0u;
  while (rounds < ps_watch[1]) { rounds = rounds * 2u + 1u; }
  if (rounds < ps_watch[1]) { ps_watch[0] = 1u; }
}
"""
_WATCH = np.array([0, 2], np.uint32)


@functools.cache
def open_device(kind: str, index: int) -> WgpuDevice:
    wgpu = binding("wgpu", kind)
    backends = ("Vulkan",) if kind == "vulkan" else ("Vulkan", "Metal", "D3D12")
    with _no_display():
        adapters = wgpu.gpu.enumerate_adapters_sync()
    found = [each for each in adapters if each.info["backend_type"] in backends]
    ranks = {"DiscreteGPU": 0, "CPU": 2}
    found.sort(key=lambda each: ranks.get(each.info["adapter_type"], 1))
    advice = "install your GPU's Vulkan driver, or lavapipe to run on the CPU (Debian's mesa-vulkan-drivers)"
    return WgpuDevice(wgpu, choose(kind, index, found, advice), kind, index)


@contextlib.contextmanager
def _no_display() -> Iterator[None]:
    """Mesa looks for a Wayland display, and complains on stderr unless it is told where to look."""
    if "XDG_RUNTIME_DIR" in os.environ:
        yield
        return
    os.environ["XDG_RUNTIME_DIR"] = os.devnull
    try:
        yield
    finally:
        del os.environ["XDG_RUNTIME_DIR"]


class WgpuDevice(Gpu):
    def __init__(self, wgpu: Any, adapter: Any, kind: str, index: int) -> None:
        super().__init__(kind, index)
        self.errors = wgpu.GPUError, RuntimeError
        self.device_name = f"{adapter.info['device']} ({adapter.info['backend_type']})"
        self.features = [name for name in _FEATURES if name in adapter.features]
        with self.checked("start"):
            self.handle = adapter.request_device_sync(required_features=self.features)
        most = self.handle.limits
        largest = min(most["max-storage-buffer-binding-size"], most["max-buffer-size"])
        self.largest_buffer = min(largest, (1 << 31) - 4)
        self.limits = Limits(
            self.device_name,
            most["max-compute-invocations-per-workgroup"],
            tuple(most[f"max-compute-workgroup-size-{axis}"] for axis in "xyz"),
            (most["max-compute-workgroups-per-dimension"],) * 3,
            most["max-compute-workgroup-storage-size"],
        )
        self.watch = self.allocate(_WATCH.nbytes) if "llvmpipe" in self.device_name else None

    def allocate(self, nbytes: int) -> Any:
        with self.allocating(nbytes, self.largest_buffer):
            return self.handle.create_buffer(size=max(_words(nbytes), 8), usage="STORAGE|COPY_SRC|COPY_DST")

    def upload(self, memory: Any, data: Bytes) -> None:
        with self.checked("copy"):
            self.handle.queue.write_buffer(memory, 0, np.pad(data, (0, -data.size % 4)))

    def download(self, memory: Any, data: Bytes) -> None:
        with self.checked("copy"):
            words = self.handle.queue.read_buffer(memory, 0, _words(data.size))
            data[:] = np.frombuffer(words, np.uint8, data.size)

    def sync(self) -> None:
        self.download(self.allocate(4), np.empty(4, np.uint8))

    def load(self, source: Source) -> Launcher:
        for feature, (pattern, dtype) in _FEATURES.items():
            if feature not in self.features and re.search(pattern, source.text):
                raise TargetError(f"{self.device_name} has no {dtype}")
        text = _watched(source.text) if self.watch else source.text
        with self.checked("compile"):
            shader = self.handle.create_shader_module(code=text) if source.kernels else None
            pipelines = {each.symbol: _Pipelines(self, shader, each) for each in source.kernels.values()}

        def launch(run: Launch) -> None:
            with self.checked(f"launch `{run.kernel.symbol}`"):
                pipelines[run.kernel.symbol].launch(run)

        return launch


def _watched(text: str) -> str:
    return re.sub(r"^(@compute .*?)^}", r"\1  ps_check_loops();\n}", text, flags=re.M | re.S) + _WATCHDOG


def _words(nbytes: int) -> int:
    return nbytes + -nbytes % 4


class _Pipelines:
    """A kernel, compiled for each size of block that it is launched with."""

    def __init__(self, device: WgpuDevice, shader: Any, kernel: Kernel) -> None:
        self.device, self.shader, self.kernel = device, shader, kernel
        self.buffers = len(kernel.func.buffers)
        kinds = ["storage"] * self.buffers + ["uniform"] * (len(kernel.func.params) > self.buffers)
        # An automatic layout would drop the bindings that the kernel turns out not to use.
        self.layouts = [self.layout(kinds), *([self.layout(["storage"])] if device.watch else [])]
        self.made: dict[tuple[int, ...], Any] = {}
        if kernel.fixed_block:
            self.pipeline(kernel.fixed_block)

    def layout(self, kinds: Sequence[str]) -> Any:
        entries = [
            {"binding": at, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for at, kind in enumerate(kinds)
        ]
        return self.device.handle.create_bind_group_layout(entries=entries)

    def pipeline(self, block: tuple[int, ...]) -> Any:
        if block not in self.made:
            sizes = {} if self.kernel.fixed_block else dict(zip(BLOCK_OVERRIDES, block, strict=True))
            layout = self.device.handle.create_pipeline_layout(bind_group_layouts=self.layouts)
            compute = {"module": self.shader, "entry_point": self.kernel.symbol, "constants": sizes}
            self.made[block] = self.device.handle.create_compute_pipeline(layout=layout, compute=compute)
        return self.made[block]

    def launch(self, run: Launch) -> None:
        handle, watch = self.device.handle, self.device.watch
        buffers, scalars = list(run.args[: self.buffers]), b""
        for scalar in run.args[self.buffers :]:
            scalars += bytes(-len(scalars) % scalar.nbytes) + scalar.tobytes()
        if scalars:
            padded = scalars + bytes(-len(scalars) % 16)
            buffers.append(handle.create_buffer_with_data(data=padded, usage="UNIFORM"))
        if watch:
            self.device.upload(watch, _WATCH.view(np.uint8))
        encoder = handle.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(self.pipeline(run.block))
        for group, (layout, bound) in enumerate(zip(self.layouts, (buffers, [watch]), strict=False)):
            entries = [{"binding": at, "resource": {"buffer": buffer}} for at, buffer in enumerate(bound)]
            compute.set_bind_group(group, handle.create_bind_group(layout=layout, entries=entries))
        compute.dispatch_workgroups(*run.grid)
        compute.end()
        handle.queue.submit([encoder.finish()])
        if watch and handle.queue.read_buffer(watch)[0]:
            raise TargetError(
                "this version of lavapipe ended a thread's loops after about 65,535 iterations, so the "
                "result is wrong; use a newer Mesa, or give each thread less to do"
            )
