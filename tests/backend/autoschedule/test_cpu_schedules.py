"""Default schedules for the CPU: right on every kind of kernel, and of the shape that makes them fast."""

import dataclasses
import re

import numpy as np
import pytest

import primscript
from benchmarks import kernels
from benchmarks.peers import with_numpy
from primscript.backend import targets
from primscript.backend.targets.cpu import machine_for
from primscript.ir.arith import Analyzer
from primscript.ir.core.expr import Mul
from primscript.ir.core.node import find
from primscript.ir.core.ops import size_symbol
from primscript.ir.core.stmt import Allocate, find_statements
from tests.support.programs import random_pipeline, random_statements
from tests.support.scripts import arguments, parse, roundtrip, run


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    """The rules, though not the pool, see the same machine wherever the tests run."""
    monkeypatch.setattr(
        targets,
        "machine_for",
        lambda target: dataclasses.replace(
            machine_for(target), threads=4, caches=(32 << 10, 512 << 10, 8 << 20)
        ),
    )


def check(name, sizes, symbolic=()):
    make = getattr(kernels, name)
    draw = np.random.default_rng(0)
    *inputs, out = (draw.standard_normal([int(n) for n in b.shape], "float32") for b in make(*sizes).buffers)
    wanted = with_numpy.prepare(name, [array.astype("f8") for array in inputs], np.empty(out.shape))()
    scheduled = primscript.autoschedule(
        make(*(size_symbol(f"n{at}") if at in symbolic else n for at, n in enumerate(sizes)))
    )
    primscript.compile(scheduled)(*inputs, out)
    np.testing.assert_allclose(out, wanted, atol=1e-4 * np.abs(wanted).max())
    return scheduled


@pytest.mark.parametrize(
    ("name", "sizes", "symbolic"),
    [
        ("matmul", (67, 45, 131), ()),
        ("matmul", (67, 45, 131), (0, 1, 2)),
        ("matmul_transposed", (200, 64, 10), ()),
        ("matmul_bias_gelu", (50, 32, 80), (0,)),
        ("batched_matmul", (5, 33, 49, 16), ()),
        ("matrix_vector", (301, 333), (1,)),
        ("conv2d", (8, 14, 15, 24), ()),
        ("depthwise_conv2d", (24, 23, 29), ()),
        ("softmax", (100, 137), (0, 1)),
        ("layer_norm", (97, 770), ()),
        ("row_sums", (3, 50021), ()),
        ("column_sums", (1003, 205), ()),
        ("gelu", (40009,), (0,)),
        ("blur", (131, 143), ()),
        ("transpose", (201, 177), ()),
        ("attention", (101, 24), ()),
    ],
)
def test_ragged_and_symbolic_sizes(name, sizes, symbolic):
    text = check(name, sizes, symbolic).script()
    assert "T.vectorized" in text and "T.parallel" in text


@pytest.mark.parametrize(
    ("name", "sizes", "staged"),
    [
        ("matmul", (16, 4096, 512), {"B"}),  # and not both, which would transpose the large one
        ("matmul", (600, 2048, 3), {"B"}),
        ("conv2d", (4, 8, 128, 16), set()),
    ],
)
def test_which_operands_are_copied(name, sizes, staged):
    assert set(re.findall(r"(\w)_staged", check(name, sizes).script())) == staged


def test_a_single_ragged_panel_is_still_whole_vectors():
    lowered = primscript.lower(check("matmul_transposed", (60, 300, 15)))
    widths = {product.dtype.lanes for product in find(lowered, Mul) if product.dtype.is_float}
    assert min(widths) >= 4 and len(widths) == 1


@pytest.mark.parametrize("depth", [1 << 16, 70001])
def test_a_very_long_sum_is_packed_in_chunks(depth):
    (lowered,) = primscript.lower(check("matmul", (20, depth, 40))).kernels().values()
    assert max(int(a.buffer.size) for a in find_statements(lowered.body, Allocate)) < depth


def test_small_kernels_stay_on_one_thread():
    assert "T.parallel" not in check("matmul", (12, 12, 16)).script()


@pytest.mark.parametrize(
    ("name", "sizes", "most"),
    [
        ("matmul_bias_gelu", (512, 256, 512), 256 * 512),
        ("softmax", (512, 512), 600),
        ("layer_norm", (512, 512), 100),
    ],
)
def test_intermediates_take_little_memory(name, sizes, most):
    (lowered,) = primscript.lower(primscript.autoschedule(getattr(kernels, name)(*sizes))).kernels().values()
    assert sum({int(a.buffer.size) for a in find_statements(lowered.body, Allocate)}) <= most


def test_the_result_prints():
    roundtrip(primscript.autoschedule(kernels.matmul_bias_gelu(50, 40, 70)))


@pytest.mark.parametrize(
    ("target", "multiply_add", "stack"),
    [
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", r"vfmadd\w+ps.*ymm", "%rsp"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", r"vfmadd\w+ps.*zmm", "%rsp"),
        ("llvm -mtriple=aarch64-linux-gnu", r"fmla\s+v\d+\.4s", r"\[sp"),
    ],
)
def test_the_inner_loop_is_multiply_adds_on_registers(target, multiply_add, stack):
    scheduled = primscript.autoschedule(kernels.matmul(96, 256, 192), target)
    pieces = re.split(r"^\.LBB.*$", primscript.compile(scheduled, target).inspect_source("asm"), flags=re.M)
    inner = max(pieces, key=lambda piece: len(re.findall(multiply_add, piece)))
    inner = re.split(r"\n\s+(?:jne|b\.ne|cbnz)\s", inner)[0]
    assert len(re.findall(multiply_add, inner)) >= 12 and not re.search(stack, inner)


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(1, 8): A[i] += A[i - 1]",
        "for i in range(8): A[N[i] % 8] += 1.0",
        "for i in range(8): A[0] = A[0] * 0.5 + N[i]",
        "for i, j in T.grid(4, 4): G[i, j] = G[j, i] + 1",
        "for i in range(4):\n    for j in range(i): G[i, j] += G[j, j]",
        "for i in range(4):\n    old = A[i]\n    A[i] = A[i + 4]\n    A[i + 4] = old",
        "for i in range(4): A[i] = 1.0\nfor i in range(2): A[i] = A[i] + G[i, i]",
        "for i, k in T.grid(4, 4): A[i] += G[i, k]\nfor i in range(4): A[i] = A[i] * 2",
        "best, at = G[0, 0] * 0, 0\nfor i in range(8):\n    if N[i] % 3 > best: best, at = T.float32(N[i] % 3), i\nN[0] = at",
    ],
)
def test_order_that_matters_is_kept(body):
    func, got = parse(body), arguments()
    primscript.compile(primscript.autoschedule(func))(*got)
    for have, want in zip(got, run(func), strict=True):
        np.testing.assert_array_equal(have, want)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed):
    for case in (random_pipeline(seed), random_pipeline(seed + 100, blocks=False), random_statements(seed)):
        case.check(primscript.compile(primscript.autoschedule(case.func)))


def test_a_sum_over_all_pairs_takes_no_quadratic_memory():
    body = """
    for i, j in T.grid(n, n):
        distance = 0.0
        for k in range(3):
            distance += (X[i, k] - X[j, k]) ** 2
        S[0] += T.sqrt(distance)
    """
    lowered = primscript.lower(primscript.autoschedule(parse(body, 'X: T.Buffer(("n", 3)), S: T.Buffer(1)')))
    sizes = [a.buffer.size for a in find_statements(lowered["main"].body, Allocate)]
    assert sizes and all(Analyzer.of(lowered["main"]).proves(size < 1000) for size in sizes)


def test_a_histogram_declared_as_a_reduction():
    body = """
    for i in range(500):
        with T.sblock("count"):
            v = T.axis.reduce(500, i)
            H[X[v]] += 1
    """
    x, counts = np.arange(500, dtype="int32") % 7, np.zeros(7, "int32")
    parse(body, 'X: T.Buffer(500, "int32"), H: T.Buffer(7, "int32")')(x, counts)
    assert counts.tolist() == np.bincount(x).tolist()
