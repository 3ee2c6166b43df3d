"""Every kind of GPU that can run here must do what the interpreter does."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import primscript
from primscript.ir.core.intrinsics import INTRINSICS
from primscript.script import from_source
from tests.support import accuracy
from tests.support.gpu import (
    FEATURES,
    RUNNABLE,
    SIZES,
    assert_same,
    built_features,
    features,
    inputs_for,
    interpreted,
    open_gpu,
    run_on,
)
from tests.support.scripts import parse


@pytest.fixture(params=RUNNABLE)
def device(request, monkeypatch):
    return open_gpu(request.param, monkeypatch)


@pytest.mark.parametrize("name", FEATURES)
def test_feature(device, name):
    values = inputs_for(features()[name], SIZES)
    wanted = interpreted(primscript.interpret(features())[name], values)
    assert_same(run_on(device, built_features(device.kind)[name], values), wanted, 0)


def test_empty_arrays_launch_nothing(device):
    values = inputs_for(features()["symbolic_memory"], {"m": 0, "n": 0})
    _, arrays = run_on(device, built_features(device.kind)["symbolic_memory"], values)
    assert [array.shape for array in arrays] == [(0, 0), (0, 0)]


def test_a_symbolic_launch_is_checked_when_it_is_called(device):
    values = inputs_for(features()["launches_in_a_loop"], {"m": 2, "n": 5000, "steps": 1})
    with pytest.raises(primscript.Error, match="5000 threads in a block"):
        run_on(device, built_features(device.kind)["launches_in_a_loop"], values)


def test_arrays_must_be_on_the_device(device):
    with pytest.raises(TypeError, match=f"it is on cpu:0, but the kernel runs on {device.kind}:0"):
        built_features(device.kind)["row_sums"](*inputs_for(features()["row_sums"]))


def test_time_evaluator_runs_the_kernel_as_often_as_asked(device):
    args = [
        primscript.runtime.tensor(np.zeros(n, kind), device) for n, kind in ((64, "i4"), (9, "i4"), (3, "f4"))
    ]
    result = built_features(device.kind).time_evaluator("atomics", device, number=2, repeat=2)(*args)
    assert len(result.results) == 2
    assert args[1].numpy()[4] == 64 * 5  # one more call warms up


def test_math_and_failed_assertions(device):
    names = [name for name, entry in INTRINSICS.items() if entry.takes in ("float", "rounding", "test")]
    calls = [f"T.{name}({', '.join(['X[t]', 'Y[t]', 'X[t]'][: INTRINSICS[name].arity])})" for name in names]
    calls += ["T.max(X[t], Y[t])", "T.min(Y[t], X[t])", "T.int8(X[t] * 100)", "X[t] // Y[t]", "X[t] != Y[t]"]
    stores = "".join(f"\n    Z[{row}, t] = T.float32({call})" for row, call in enumerate(calls))
    func = parse(
        f'for t in T.thread_binding(10, "threadIdx.x"):\n    assert Y[t] != 0, "Y must not be 0"{stores}',
        f"X: T.Buffer((10,)), Y: T.Buffer((10,)), Z: T.Buffer(({len(calls)}, 10))",
    )
    x = np.array([-2.5, -0.9, -1e-4, 0, 1e-3, 0.3, 0.5, 1.5, 7, math.nan], "float32")
    values = [
        x,
        np.array([3, 2, -1, 2, 0.5, -0.25, 4, 1, 2, 1], "float32"),
        np.zeros((len(calls), 10), "float32"),
    ]
    built = primscript.compile(func, device.kind)
    found, wanted = run_on(device, built, values)[1][2], interpreted(primscript.interpret(func), values)[1][2]
    for call, got, want in zip(calls, found, wanted, strict=True):
        # WGSL leaves it to the driver what its own functions give where the answer is NaN.
        defined = ~np.isnan(want) | (device.kind != "vulkan") | call.startswith(("T.max", "T.min"))
        np.testing.assert_allclose(got[defined], want[defined], 2e-5, 2e-5, err_msg=call)
    values[1][4] = 0
    with pytest.raises(AssertionError, match="Y must not be 0"):
        run_on(device, built, values)


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "pow", "erf", "atan2"])
def test_vulkan_has_formulas_for_float64(name, monkeypatch):
    device = open_gpu("vulkan", monkeypatch)
    x, y = np.random.default_rng(0).uniform(0, 5, (2, 256))
    built = primscript.compile(accuracy.kernel(accuracy.call_text(name), "float64", "range(n)"), "vulkan")
    found = run_on(device, built, [x, y, np.zeros_like(x)])[1][2]
    assert accuracy.worst_error(found, accuracy.exact(name, x, y)) < 16  # the driver may reassociate


@pytest.mark.parametrize(
    "statement",
    [
        "B[t] = A[N[t]]",
        "B[N[t]] = A[t]",
        "T.atomic_add(B[N[t]], 1)",
        "B[t] = A[T.min(t + N[t] * n, 1 << 30)]",
        "L = T.alloc_buffer((8,), scope='local')\n    for k in range(8): L[k] = A[k]\n    B[t] = L[N[t]]",
        "B[T.ramp(t * 2, 1, 2)] = A[T.ramp(N[t], 1, 2)]",
    ],
)
def test_opencl_raises_for_a_bad_index_that_only_shows_at_run_time(statement, monkeypatch):
    device = open_gpu("opencl", monkeypatch)
    params = 'A: T.Buffer((8,)), B: T.Buffer((8,)), N: T.Buffer((4,), "int32"), n: T.int32'
    func = parse(f'for t in T.thread_binding(4, "threadIdx.x"):\n    {statement}', params)
    built, values = primscript.compile(func, "opencl"), inputs_for(func, {"n": 1})
    for bad in (8, -5, 1 << 29):
        values[2] = np.array([0, bad, 1, 2], "int32")
        with pytest.raises(IndexError, match=r"index out of bounds in `[ABL]`"):
            run_on(device, built, values)
    values[2][1] = 6
    assert_same(run_on(device, built, values), interpreted(primscript.interpret(func), values))
    assert "stray" not in primscript.compile(func, "opencl", checked=False).inspect_source()


def test_looking_for_vulkan_devices_is_quiet_and_leaves_the_environment(monkeypatch):
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    script = "import os, primscript; primscript.device('vulkan'); assert 'XDG_RUNTIME_DIR' not in os.environ"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, "XDG" in done.stderr) == (0, False)


def test_widened_integers_and_functions_of_constants(device):
    body = """
    for t in T.thread_binding(8, "threadIdx.x"):
        L[0, t] = T.max(T.int64(N[t]), 2)
        L[1, t] = T.int64(T.uint64(N[t]) >> 8) + T.int64(T.uint32(N[t])) + T.popcount(T.int64(-7))
        A[0, t] = T.Select(N[t] > 0, T.log(T.float32(0)), T.exp(T.float32(100)))
        A[1, t] = T.fmod(A[1, t], T.infinity("float32"))
    """
    func = parse(body, 'N: T.Buffer((8,), "int32"), L: T.Buffer((2, 8), "int64"), A: T.Buffer((2, 8))')
    values = inputs_for(func)
    found = run_on(device, primscript.compile(func, device.kind), values)
    assert_same(found, interpreted(primscript.interpret(func), values))


def test_a_block_is_not_inlined_above_the_allocation_of_its_result(monkeypatch):
    func = parse("for i in range(8):\n    for k in range(5): A[i] += 2\n    A[i] = i", "A: T.Buffer((8,))")
    device = open_gpu("vulkan", monkeypatch)
    (found,) = run_on(device, primscript.compile(func, "vulkan"), [np.ones(8, "float32")])[1]
    assert found.tolist() == list(range(8))


def test_a_module_pickles(monkeypatch):
    device = open_gpu("opencl", monkeypatch)
    built = pickle.loads(pickle.dumps(primscript.compile(parse("A[0] = 3", "A: T.Buffer((1,))"), "opencl")))
    assert run_on(device, built, [np.zeros(1, "float32")])[1][0] == 3


def test_wgsl_runs_more_blocks_than_one_dimension_holds(monkeypatch):
    device = open_gpu("webgpu", monkeypatch)
    func = parse(
        'for b in T.thread_binding(70000, "blockIdx.x"):\n    A[b] += b', 'A: T.Buffer((70000,), "int32")'
    )
    (found,) = run_on(device, primscript.compile(func, "webgpu"), [np.ones(70000, "int32")])[1]
    np.testing.assert_array_equal(found, np.arange(70000) + 1)


def test_a_long_loop_is_right_or_is_an_error_on_vulkan(monkeypatch):
    device = open_gpu("vulkan", monkeypatch)
    func = parse("while A[0] < 70000:\n    A[0] += 1", 'A: T.Buffer((1,), "int32")')
    try:
        assert run_on(device, primscript.compile(func, "vulkan"), [np.zeros(1, "int32")])[1][0] == 70000
    except primscript.Error as error:
        assert "lavapipe ended a thread's loops" in str(error)


@pytest.mark.parametrize(
    ("target", "body", "message"),
    [
        (
            "cuda",
            'for t in T.thread_binding(2048, "threadIdx.x"): A[t] = 0',
            "2048 threads in a block, but the cuda target allows 1024",
        ),
        (
            "opencl -max_num_threads=64",
            'for t in T.thread_binding(128, "threadIdx.x"): A[t] = 0',
            "128 threads in a block",
        ),
        ("cuda", 'for t in T.thread_binding(128, "threadIdx.z"): A[t] = 0', "128 indices of threadIdx.z"),
        ("cuda", 'for b in T.thread_binding(70000, "blockIdx.y"): A[b] = 0', "70000 indices of blockIdx.y"),
        (
            "metal",
            'S = T.alloc_buffer((9000,), scope="shared")\nfor t in T.thread_binding(9, "threadIdx.x"):\n    S[t] = 0\n    A[t] = S[T.int32(A[t])]',
            "36000 bytes of shared memory",
        ),
        ("metal", "A[0] = T.float32(T.exp(T.float64(A[1])))", "the metal target has no float64"),
        ("webgpu", "A[0] = T.float32(T.int64(A[1]) * 3)", "the webgpu target has no int64"),
        ("vulkan", "A[0] = T.float32(T.sin(T.float64(A[1])))", "has no `T.sin` on float64"),
        ("cuda -max_num_threads=many", "A[0] = 0", "must be a positive whole number"),
    ],
)
def test_what_a_target_lacks_is_refused_by_name(target, body, message):
    with pytest.raises(primscript.Error, match=message):
        primscript.compile(parse(body, "A: T.Buffer((70000,))"), target)


def test_rocm_gives_source_but_does_not_run():
    built = primscript.compile(from_source("@T.prim_func\ndef main(A: T.Buffer((1,))): A[0] = 1"), "rocm")
    assert "__global__" in built.inspect_source("hip")
    with pytest.raises(primscript.Error, match="only emits HIP source"):
        built(np.zeros(1, "float32"))


def test_repeated_calls_are_checked_and_take_their_own_arguments(device):
    func = parse(
        "for i in range(n): B[i] = A[i] * s", 'A: T.Buffer(("n",)), B: T.Buffer(("n",)), s: T.float32'
    )
    built = primscript.compile(func.with_attr("tir.noalias", True), device.kind)
    for size, fill, scale in [(4, 1, 2.0), (4, 3, 2.0), (4, 3, 5.0), (9, 1, 5.0), (4, 7, 2.0)]:
        found = run_on(device, built, [np.full(size, fill, "f4"), np.zeros(size, "f4"), scale])[1][1]
        assert found.tolist() == [fill * scale] * size
    same = primscript.runtime.tensor(np.ones(4, "f4"), device)
    with pytest.raises(primscript.Error, match="overlaps"):
        built(same, same, 2.0)


@pytest.mark.parametrize("kind", ["opencl", "cuda"])
def test_dynamic_shared_memory_whose_size_divides(kind, monkeypatch):
    body = """
    for b in T.thread_binding(1, "blockIdx.x"):
        R = T.alloc_buffer((n // 2,), scope="shared.dyn")
        S = T.alloc_buffer((n // 2,), scope="shared.dyn")
        for t in T.thread_binding(n // 2, "threadIdx.x"):
            R[t], S[t] = A[t], A[t + n // 2]
        for t in T.thread_binding(n // 2, "threadIdx.x"):
            A[t] = R[n // 2 - 1 - t] + S[n // 2 - 1 - t]
    """
    device = open_gpu(kind, monkeypatch)
    built = primscript.compile(parse(body, 'A: T.Buffer(("n",))'), kind)
    assert run_on(device, built, [np.arange(7, dtype="f4")])[1][0].tolist() == [7, 5, 3, 3, 4, 5, 6]
