"""The CUDA driver code, against a stand-in for the driver whose memory is the host's.

The stand-in first hands each call to the real binding, which checks the types of its arguments.
"""

import collections
import ctypes
import gc
import sys
import types

import numpy as np
import pytest

import primscript
from primscript.backend.devices.cuda import CudaDevice
from primscript.backend.runtime.tensor import Tensor
from tests.support.scripts import parse

real = pytest.importorskip("cuda.bindings.driver")


class Driver:
    def __init__(self):
        self.calls, self.live, self.failing, self.depth, self.launched = [], {}, {}, 0, []

    def __getattr__(self, name):
        function = getattr(real, name)
        if not name.startswith("cu") or name.endswith("_t"):
            return function

        def call(*args):
            if not primscript.device("cuda").exist:
                with pytest.raises(RuntimeError, match="driver"):  # and not TypeError
                    function(*args)
            assert self.depth or name.startswith(("cuDevice", "cuCtxPush")), f"{name} needs a context"
            self.calls.append((name, args))
            return self.failing.get(name, real.CUresult.CUDA_SUCCESS), self.answer(name, *args)

        return call

    def answer(self, name, *args):
        self.depth += (name == "cuCtxPushCurrent") - (name == "cuCtxPopCurrent")
        if name.startswith("cuMemAlloc") and name not in self.failing:
            memory = primscript.cpu().allocate(args[0])
            self.live[memory.ctypes.data] = memory
            return real.CUdeviceptr(memory.ctypes.data)
        if name.startswith("cuMemFree"):
            del self.live[args[0]]
        elif name.startswith("cuMemcpy"):
            ctypes.memmove(*args[:3])
        elif name == "cuLaunchKernel":
            pointers = (ctypes.POINTER(ctypes.c_int64) * 2).from_address(args[9])
            self.launched.append((args[1:7], int(args[8]), [pointer[0] for pointer in pointers]))
        elif name == "cuDeviceGetAttribute":
            return {"MAJOR": 8, "MINOR": 0}.get(args[0].name.rpartition("_")[2], 1 << 17)
        handles = {
            "cuDeviceGet": real.CUdevice,
            "cuDevicePrimaryCtxRetain": real.CUcontext,
            "cuModuleLoadData": real.CUmodule,
        }
        handles |= {
            "cuModuleGetFunction": real.CUfunction,
            "cuEventCreate": real.CUevent,
            "cuMemPoolCreate": real.CUmemoryPool,
        }
        return (
            handles[name](1)
            if name in handles
            else {"cuDeviceGetName": b"Stand-in\0\0", "cuEventElapsedTime": 3.0}.get(name, 0)
        )

    def count(self, name):
        return collections.Counter(called for called, _ in self.calls)[name]


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.delenv("PRIMSCRIPT_SIMULATE", raising=False)
    return CudaDevice(Driver(), 0)


def test_memory_is_copied_and_is_freed_with_its_owner(gpu):
    tensor = primscript.runtime.tensor(np.arange(5), gpu)
    assert (tensor.numpy().tolist(), len(gpu.api.live)) == ([0, 1, 2, 3, 4], 1)
    del tensor
    assert (gpu.api.live, gpu.api.depth, gpu.device_name) == ({}, 0, "Stand-in (sm_80)")


def test_a_failed_call_is_named(gpu):
    gpu.api.failing = {
        "cuMemAlloc": real.CUresult.CUDA_ERROR_OUT_OF_MEMORY,
        "cuCtxSynchronize": real.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS,
    }
    with pytest.raises(MemoryError, match="cuMemAlloc failed"):
        gpu.allocate(8)
    with pytest.raises(primscript.Error, match="cuCtxSynchronize failed with CUDA_ERROR_ILLEGAL_ADDRESS"):
        gpu.sync()
    assert gpu.api.depth == 0


WIDE = """
S = T.alloc_buffer((256,), scope="shared.dyn")
for t in T.thread_binding(64, "threadIdx.x"):
    S[t] = n
    for lane in T.vectorized(4):
        A[t * 4 + lane] = S[63 - t]
"""


def test_a_launch_uses_the_callers_stream_and_memory(gpu, monkeypatch):
    streams = types.SimpleNamespace(
        is_initialized=lambda: True, current_stream=lambda _: types.SimpleNamespace(cuda_stream=77)
    )
    built = primscript.compile(parse(WIDE, "A: T.Buffer((256,)), n: T.int64"), "cuda")
    monkeypatch.setitem(
        sys.modules,
        "torch",
        types.SimpleNamespace(cuda=streams, Tensor=None, nn=types.SimpleNamespace(Parameter=None)),
    )
    theirs = primscript.cpu().allocate(1040)
    start = theirs.ctypes.data
    aligned, shifted = (
        Tensor(gpu.adopt(start + skip, 1024, theirs), (256,), built.program["main"].params[0].dtype, gpu)
        for skip in (0, 4)
    )

    built(aligned, -5)
    assert gpu.api.launched == [((1, 1, 1, 64, 1, 1), 77, [start, -5])]
    assert gpu.api.count("cuMemcpyDtoDAsync") == 0

    assert built.time_evaluator(dev=gpu, number=1)(shifted, 0).mean == 3e-3
    assert gpu.api.launched[-1][2][0] % 16 == 0
    assert (gpu.api.count("cuMemcpyDtoDAsync"), gpu.api.live) == (4, {})

    del built
    gc.collect()
    assert gpu.api.count("cuModuleUnload") == 1
