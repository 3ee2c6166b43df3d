"""Kernels with no thread binding get one, and still give the right result."""

import numpy as np
import pytest

import primscript
from benchmarks import kernels
from benchmarks.peers import with_numpy
from primscript import te, topi
from primscript.backend.autoschedule.choices import Choices
from primscript.backend.autoschedule.plan import plan
from primscript.backend.devices import nvrtc
from primscript.ir.core import stmt as S
from primscript.ir.passes.gpu.threads import thread_loops
from tests.support.gpu import assert_same, inputs_for, open_gpu, run_on
from tests.support.scripts import parse

N = te.var("n", "int64")


def dense_relu(rows, columns, depth):
    a, b, k = (
        te.placeholder((rows, depth), name="A"),
        te.placeholder((columns, depth), name="B"),
        te.reduce_axis((0, depth)),
    )
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[j, k], axis=k), name="C")
    return te.create_prim_func([a, b, te.compute(c.shape, lambda i, j: te.max(c[i, j], 0.0), name="D")])


def unary(operator, *shape):
    a = te.placeholder(shape, name="A")
    return te.create_prim_func([a, operator(a)])


def loops(body):
    return parse(body, "A: T.Buffer((70, 80)), B: T.Buffer((70, 80))")


# Each kernel, what it computes, the threads of each launch, and whether it uses shared memory.
CASES = {
    "contraction": (lambda: dense_relu(N, 40, 21), lambda a, b: np.maximum(a @ b.T, 0), [160], True),
    "softmax": (
        lambda: unary(topi.nn.softmax, 3, 200),
        lambda a: np.exp(a) / np.exp(a).sum(1, keepdims=True),
        [64],
        True,
    ),
    "column sums": (lambda: unary(lambda a: topi.sum(a, 0), 70, 50), lambda a: a.sum(0), [256], True),
    "short sums": (lambda: unary(lambda a: topi.sum(a, 1), 40, 3), lambda a: a.sum(1), [64], False),
    "one long sum": (lambda: unary(topi.sum, N, 2000), np.sum, [128, 256], True),
    "transpose": (lambda: unary(topi.transpose, 33, 70), np.transpose, [256], True),
    "elementwise chain": (
        lambda: unary(lambda a: topi.exp(topi.negative(a)), 64, 512),
        lambda a: np.exp(-a),
        [256],
        False,
    ),
    "scan of columns": (
        lambda: loops(
            "for i, j in T.grid(70, 80):\n    B[i, j] = A[i, j] + T.if_then_else(i > 0, B[i - 1, j], 0)"
        ),
        lambda a: a.cumsum(0),
        [128],
        False,
    ),
    "nothing to spread": (
        lambda: loops("s = T.float32(0)\nfor i, j in T.grid(70, 80):\n    s += A[i, j]\n    B[i, j] = s"),
        lambda a: a.cumsum().reshape(a.shape),
        [1],
        False,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_default_schedule(name, monkeypatch):
    make, reference, threads, shares = CASES[name]
    device, func = open_gpu("opencl", monkeypatch), make()
    built = primscript.compile(func, "opencl")
    kernels = built.code.source.kernels.values()
    assert [np.prod(kernel.fixed_block) for kernel in kernels] == threads
    assert any(kernel.static_bytes for kernel in kernels) == shares
    values = inputs_for(func, {"n": 70})
    assert_same(run_on(device, built, values), (None, [*values[:-1], np.array(reference(*values[:-1]))]))


def test_a_large_contraction_keeps_its_results_in_registers():
    pytest.importorskip("cuda.bindings.nvrtc")
    source = primscript.compile(dense_relu(2048, 2048, 2048), "cuda").inspect_source()
    assert "float C_local[64]" in source
    assert (
        "0 bytes stack frame, 0 bytes spill stores"
        in nvrtc.compile_cuda(source, "sm_80", "--ptxas-options=-v").log
    )


def test_one_array_may_be_both_input_and_output(monkeypatch):
    device = open_gpu("opencl", monkeypatch)
    built = primscript.compile(loops("for i, j in T.grid(69, 80):\n    B[i + 1, j] = A[i, j] + 1"), "opencl")
    both = primscript.runtime.tensor(np.zeros((70, 80), "float32"), device)
    built(both, both)
    np.testing.assert_array_equal(both.numpy()[:, 5], np.arange(70))


def test_what_is_bound_is_left_alone():
    func = loops("""
        for i in T.thread_binding(70, "threadIdx.y"):
            for j in range(80): B[i, j] = A[i, j]
        for i, j in T.grid(70, 80): A[i, j] = 0
    """)
    scheduled = primscript.autoschedule(func, "cuda")
    assert [loop.thread for loop in thread_loops(scheduled.body)] == [
        "threadIdx.y",
        "blockIdx.x",
        "threadIdx.x",
    ]
    assert int(S.find_statements(scheduled.body, S.For)[1].extent) == 80


@pytest.mark.parametrize(
    ("name", "sizes", "launches", "mark"),
    [
        ("softmax", (70, 37), 1, "__shfl_xor_sync"),
        ("layer_norm", (3, 1100), 1, "__syncthreads"),
        ("matmul", (70, 50, 68), 1, "_ahead"),
        ("matmul_bias_gelu", (20, 512, 24), 2, "_rf"),
        ("conv2d", (8, 6, 56, 16), 1, "_ahead"),
        ("column_sums", (5003, 21), 2, "_rf"),
        ("blur", (20, 30), 1, "total_local"),
        ("gelu", (1 << 17 | 3,), 1, "float4"),
    ],
)
def test_plain_loops_on_cuda(name, sizes, launches, mark, monkeypatch):
    device, func = open_gpu("cuda", monkeypatch), getattr(kernels, name)(*sizes)
    built = primscript.compile(func, "cuda")
    assert len(built.code.source.kernels) == launches and mark in built.inspect_source()
    *inputs, out = values = inputs_for(func)
    wanted = with_numpy.prepare(name, [array.astype("f8") for array in inputs], np.empty(out.shape))()
    assert_same(run_on(device, built, values), (None, [*inputs, wanted]), 1e-4)


def test_every_tuning_choice_gives_the_same_result(monkeypatch):
    device, func, asked = open_gpu("opencl", monkeypatch), kernels.matmul(40, 64, 72), Choices()
    plan(func, "opencl", asked)
    a, b, c = inputs_for(func)
    for pick in (min, max):
        choices = Choices({name: pick(options) for name, (_, options) in asked.asked.items()})
        built = primscript.compile(plan(func, "opencl", choices), "opencl")
        assert_same(run_on(device, built, [a, b, c]), (None, [a, b, a @ b]))
