import pickle
import types

import numpy as np
import pytest

import primscript as ps
from primscript.backend.driver.versions import Versions
from primscript.backend.runtime.arguments import Signature
from primscript.script import tir as T


def increment():
    @T.prim_func
    def increment(a: T.handle, b: T.handle):
        n = T.int32()
        A = T.match_buffer(a, (n,), "int32")
        B = T.match_buffer(b, (n,), "int32")
        for i in range(n):
            B[i] = A[i] + 1

    return increment


def test_a_kernel_is_compiled_once_and_then_entered_natively():
    kernel = increment()
    for n in (100_000, 3, 0):
        a, b = np.arange(n, dtype="int32"), np.zeros(n, "int32")
        kernel(a, b)
        np.testing.assert_array_equal(b, a + 1)
    assert isinstance(kernel.caller, types.BuiltinFunctionType)
    with pytest.raises(TypeError, match="`A`: expected dtype int32"):
        kernel(a.astype("float32"), b)
    pickle.loads(pickle.dumps(kernel))(ps.runtime.tensor(np.ones(2, "int32")), b := np.zeros(2, "int32"))
    assert b.tolist() == [2, 2]


def test_a_size_is_a_constant_until_it_changes():
    class n(T.Dim): ...

    @T.prim_func
    def double(A: T.Buffer((n, 2), "int32")):
        for i, j in T.grid(n, 2):
            A[i, j] *= 2

    versions = Versions(double, Signature(double), ps.target.Target("llvm"))
    arrays = [np.ones((size, 2), "int32") for size in (1000, 1000, 1001, 1002)]
    chosen = [versions.describe(versions.choose([array])) for array in arrays]
    assert chosen == ["for n = 1000"] * 2 + ["for n from 65 to 2048"] * 2
    for array in arrays:
        double(array)
        assert (array == 2).all()


def test_overlapping_arrays_get_the_loops_as_written():
    kernel = increment()
    for _ in range(2):  # the second goes through the native entry point
        memory = np.zeros(100_000, "int32")
        kernel(memory[:-1], memory[1:])
        np.testing.assert_array_equal(memory, np.arange(100_000))
    with pytest.raises(ValueError, match="overlaps `A`"):
        kernel.with_attr("tir.noalias", True)(memory[:-1], memory[1:])


def test_the_arrays_choose_the_device(monkeypatch):
    pytest.importorskip("pyopencl")
    device = ps.device("opencl")
    if not device.exist:
        pytest.skip("no OpenCL device")
    kernel, host = increment(), np.zeros(3, "int32")
    a, b = (ps.runtime.tensor(host, device) for _ in range(2))
    kernel(host.copy(), host)
    kernel(a, b)
    assert host.tolist() == b.numpy().tolist() == [1, 1, 1]
    with pytest.raises(TypeError, match="`B`: it is on cpu:0"):
        kernel(a, host)
    kernel(a, a)
    assert a.numpy().tolist() == [1, 1, 1]
    monkeypatch.setenv("PRIMSCRIPT_INTERPRET", "1")
    increment()(b, a)
    assert a.numpy().tolist() == [2, 2, 2]
