"""A target is one record."""

import numpy as np
import pytest

import primscript
from benchmarks import kernels
from primscript.backend import targets
from primscript.backend.source.opencl import OpenClEmitter
from primscript.backend.targets.gpu import Limits
from tests.support.gpu import open_gpu, run_on
from tests.support.scripts import parse


class ToyEmitter(OpenClEmitter):
    preamble = "// For the toy GPU.\n" + OpenClEmitter.preamble


def add_toy(monkeypatch, **more):
    record = targets.gpu_record("toy", 99, ToyEmitter, "toy", Limits(threads=256), **more)
    monkeypatch.setitem(targets.TARGETS, "toy", record)


def test_a_new_gpu_needs_only_a_record_and_an_emitter(monkeypatch):
    device = open_gpu("opencl", monkeypatch)
    add_toy(monkeypatch, device="opencl", open_device="devices.opencl:open_device")
    built = primscript.compile(kernels.matmul(40, 24, 56), "toy")
    assert built.inspect_source("toy").count("For the toy GPU") == 1 and "barrier" in built.inspect_source()
    a, b = (
        np.random.default_rng(0).integers(-3, 4, shape).astype("float32") for shape in ((40, 24), (24, 56))
    )
    np.testing.assert_array_equal(run_on(device, built, [a, b, np.zeros((40, 56), "float32")])[1][2], a @ b)


def test_its_limits_apply_and_it_needs_no_device(monkeypatch):
    add_toy(monkeypatch, open_device=None)
    assert primscript.target.Target("toy").is_gpu and not primscript.device("toy").exist
    with pytest.raises(primscript.Error, match="512 threads in a block, but the toy target allows 256"):
        primscript.compile(
            parse('for t in T.thread_binding(512, "threadIdx.x"): A[t] = 0', "A: T.Buffer(512)"), "toy"
        )


def test_prefetches_and_streaming_stores_show_in_the_lowered_script():
    target = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
    lowered = primscript.lower(primscript.autoschedule(kernels.softmax(8192, 1024), target), target=target)
    assert '"prefetch_ahead"' in lowered.script() and '"streaming_store"' in lowered.script()
    primscript.ir.assert_structural_equal(primscript.script.from_source(lowered.script()), lowered)
