"""Kernels at the edges of what lowering may assume, compiled and run."""

import numpy as np
import pytest

import primscript
from primscript.ir.core.dtype import INT32
from primscript.ir.core.errors import ScheduleError
from primscript.ir.core.expr import IfThenElseExpr, Max
from primscript.ir.core.node import find
from primscript.ir.core.vectors import VectorUnit
from primscript.ir.passes.flatten_buffers import flatten_buffers
from primscript.ir.passes.simplify import simplify
from primscript.ir.passes.vectorize import vectorize
from primscript.tir import Schedule
from tests.support.scripts import arguments, parse


def compiled(body, **options):
    return primscript.compile(parse(body, **options))


@pytest.mark.parametrize("size", [0, 1, 5])
def test_a_shrunk_buffer_may_be_empty(size):
    body = """
    B = T.alloc_buffer((len(A),))
    for i in range(1, len(A) - 1): B[i] = A[i - 1]
    for i in range(1, len(A) - 1): A[i] = B[i]
    """
    a = np.arange(size, dtype="float32")
    compiled(body, params='A: T.Buffer(("n",))')(a)
    assert a.tolist() == [0, 0, 1, 2, 4][:size]


@pytest.mark.parametrize("loop", ["range", "T.vectorized"])
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_a_guard_against_the_greatest_integer_holds(loop, dtype):
    body = f"for i in {loop}(8):\n    if i <= last: A[i] = 1.0"
    a = np.zeros(8, "float32")
    compiled(body, params=f"A: T.Buffer((8,)), last: T.{dtype}")(a, np.iinfo(dtype).max)
    assert a.all()


def test_an_index_that_was_widened_on_purpose_stays_wide():
    a, n, grid, _ = arguments()
    n[:] = 2**31 - 1 - np.arange(8)
    compiled("for i in range(4): G[0, i] = A[T.int32(T.int64(N[i]) * 1000 % 7)]")(a, n, grid, 0)
    assert grid[0].tolist() == [a[int(x) * 1000 % 7] for x in n[:4]]


def test_an_empty_vector_loop_whose_extent_wraps_does_nothing():
    a, n, grid, _ = arguments()
    compiled("for i in T.vectorized(5, n): A[i] = -1.0")(a, n, grid, -(2**31))
    assert a.min() == 0


def test_a_guarded_load_inside_an_index_stays_guarded():
    assert find(simplify(parse("A[0] = A[N[n] % 8] if 0 <= n < 8 else 0.0")), IfThenElseExpr)


def test_a_shared_expression_is_vectorized_once():
    before = "def step(x):\n    for _ in range(40): x = T.max(x, x - 1)\n    return x\n"
    lowered = vectorize(parse("for i in T.vectorized(8): N[i] = step(N[i])", before=before), VectorUnit())
    assert [choice.dtype for choice in find(lowered, Max)] == ["int32x8"] * 40


def test_a_buffer_whose_shape_is_loaded_is_private_to_a_parallel_loop():
    body = """
    B = T.alloc_buffer((N[0],))
    for i in T.parallel(4):
        B[2] = A[i]
        G[0, i] = B[2]
    """
    a, n, grid, _ = arguments()
    compiled(body)(a, n, grid, 0)
    assert grid[0].tolist() == a[:4].tolist()


def test_a_loop_that_starts_at_a_loaded_value_may_reach_other_iterations():
    body = """
    for i in range(2):
        with T.sblock("b"):
            v = T.axis.spatial(2, i)
            x = N[v] % 4
            for j in range(x, x + 2): A[v * 2 + j] += 1.0
    """
    sch = Schedule(parse(body))
    with pytest.raises(ScheduleError, match="depend on each other"):
        sch.parallel(sch.get_loops(sch.get_sblock("b"))[0])


def test_an_empty_reduction_does_not_run_the_lets_ahead_of_its_init():
    body = """
    for k in range(len(X)):
        with T.sblock("sum"):
            v = T.axis.reduce(len(X), k)
            x = X[v]
            with T.init(): S[0] = 7.0
            S[0] += x
    """
    total = np.zeros(1, "float32")
    compiled(body, params='X: T.Buffer(("n",)), S: T.Buffer((1,))')(np.zeros(0, "float32"), total)
    assert total[0] == 7


def test_a_product_of_a_size_wraps_before_it_is_divided():
    body = 'n = T.int32()\nX = T.match_buffer(x, (n,), "int32")\nfor i in range(n): X[i] = i * 400009 % 1000'
    x = np.zeros(6000, "int32")
    compiled(body, params="x: T.handle")(x)
    np.testing.assert_array_equal(x, np.arange(6000, dtype="int32") * 400009 % 1000)


def test_32_bit_addresses_leave_a_wide_index_wide():
    a, n, grid, _ = arguments()
    n[0] = 2**31 - 1
    flat = flatten_buffers(parse("G[0, 0] = A[T.int64(N[0]) * 1000 % 7]"), INT32)
    primscript.interpret(flat)(a, n, grid, 0)
    assert grid[0, 0] == a[(2**31 - 1) * 1000 % 7]


def test_an_expression_that_a_helper_reuses_many_times_over():
    before = """
    def root(x):
        guess = x
        for _ in range(30):
            guess = (guess + x / guess) * 0.5
        return guess
    """
    a = np.arange(1, 9, dtype="float32")
    primscript.compile(parse("for i in range(8): A[i] = root(A[i])", "A: T.Buffer(8)", before))(a)
    np.testing.assert_allclose(a, np.sqrt(np.arange(1, 9)), rtol=1e-6)


def test_a_product_over_a_range_that_ends_below_zero():
    body = "for i, j, k in T.grid(16, m - 2, 16): C[i, j] += A[i, k] * B[k, j]"
    c = np.ones((16, 1), "float32")
    params = 'A: T.Buffer((16, 16)), B: T.Buffer((16, "m")), C: T.Buffer((16, "m"))'
    parse(body, params)(np.ones((16, 16), "float32"), c.copy(), c)
    assert (c == 1).all()
