"""Kernels at the edges of the CPU's steps, where a guard, an assertion or a huge bound decides what is safe."""

import numpy as np
import pytest

import primscript
from primscript.ir.core import stmt as S
from primscript.script import tir as T
from tests.support.scripts import parse

pytestmark = pytest.mark.filterwarnings("error")


def agree(kernel, *args):
    ours, written = ([np.copy(x) if isinstance(x, np.ndarray) else x for x in args] for _ in range(2))
    assert kernel(*ours) == primscript.compile(kernel)(*written)
    for a, b in zip(ours, written, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def test_a_length_is_not_loaded_ahead_of_the_assertion_that_guards_it():
    @T.prim_func
    def fill(L: T.Buffer((8,), "int32"), K: T.Buffer((1,), "int32"), Y: T.Buffer((100,))):
        k = K[0]
        assert 0 <= k < 8, "no such row"
        n = L[k]
        assert n <= 100, "too long"
        for j in range(n):
            Y[j] = 1

    lengths, y = np.arange(8, dtype="int32"), np.zeros(100, "float32")
    agree(fill, lengths, np.int32([5]), y)
    with pytest.raises(AssertionError, match="no such row"):
        fill(lengths, np.int32([1 << 30]), y)


def test_lengths_in_the_kernels_own_buffers():
    @T.prim_func
    def fill(M: T.Buffer((2, 2), "int32"), Y: T.Buffer((4, 100))):
        table = T.alloc_buffer((4,), "int32", values=[3, 50, 100, 7])
        view = T.decl_buffer((4,), "int32", data=M.data)
        for i in range(4):
            for j in range(table[i]):
                Y[i, j] = 1
            for j in range(view[i]):
                Y[i, j] += 2

    agree(fill, np.int32([[9, 0], [100, 31]]), np.zeros((4, 100), "float32"))


def test_the_arm_of_a_select_is_not_computed_ahead():
    @T.prim_func
    def decay(At: T.Buffer((3000,), "int32"), X: T.Buffer((300,)), Y: T.Buffer((3000,))):
        s = 0.0
        for i in range(3000):
            s = T.Select(At[i] < 300, 0.5 * s + T.exp(X[At[i]]) + T.sin(X[At[i]]), s)
            Y[i] = s

    agree(decay, np.arange(3000, dtype="int32") % 400, np.ones(300, "float32"), np.zeros(3000, "float32"))


def test_no_table_for_a_loop_that_ends_long_before_its_bound():
    @T.prim_func
    def waves(L: T.Buffer((1,), "int64"), Y: T.Buffer((20, 100))):
        for i in range(20):
            for j in range(L[0]):
                if j >= 100:
                    break
                Y[i, j] = T.cos(T.float32(j)) * i

    agree(waves, np.int64([1 << 40]), np.zeros((20, 100), "float32"))


def test_more_iterations_than_an_int32_holds():
    @T.prim_func
    def count(start: T.int32, stop: T.int32) -> T.int64:
        total = T.int64(0)
        for i in range(start, stop):
            total += T.int64(i & 1)
        return total

    assert count(-(2**30) - 8, 2**30 + 8) == 2**30 + 8


@T.prim_func
def owned_bins(K: T.Buffer((4000,), "uint8"), H: T.Buffer((256,), "int32")):
    for t in T.parallel(4):
        for k in range(4000):
            if T.int32(K[k]) % 4 == t:
                H[K[k]] += 1


@T.prim_func
def owned_columns(Owner: T.Buffer((256,), "int32"), X: T.Buffer((12, 256)), H: T.Buffer((256,))):
    for t in T.parallel(64):
        for j, k in T.grid(256, 12):
            if Owner[j] * (k + 1) == t * (k + 1):
                H[j] = H[j] * 0.5 + X[k, j]


@T.prim_func
def first_lap(X: T.Buffer((1999, 12, 16)), H: T.Buffer((1000, 16))):
    for t, j, k in T.grid(1999, 16, 12):
        if t < 1000:
            H[t % 1000, j] = H[t % 1000, j] * 0.5 + T.exp(X[t, k, j])


@pytest.mark.parametrize("kernel", [owned_bins, owned_columns, first_lap])
def test_a_thread_does_not_write_back_what_a_guard_kept_it_from(kernel):
    body = primscript.autoschedule(kernel, target="llvm -num-cores=4").body
    guarded = S.find_statements(S.seq(*S.find_statements(body, S.IfThenElse)), S.BufferStore)
    stores = [store for store in S.find_statements(body, S.BufferStore) if store.buffer is kernel.buffers[-1]]
    assert stores and set(stores) <= set(guarded)


@pytest.mark.parametrize("bits", [32, 64])
def test_a_count_near_the_end_of_its_dtype_is_not_taken_for_none(bits):
    func = parse("for i in range(n):\n    Y[i] = 1", f'n: T.int{bits}, Y: T.Buffer((100,), "uint8")')
    func(50, np.zeros(100, "u1"))  # so that the count is no constant from now on
    for n in (2 ** (bits - 1) - 1, 2 ** (bits - 1) - 2):
        with pytest.raises(IndexError, match="the index is 100"):
            func(n, np.zeros(100, "u1"))


def test_a_triangle_whose_last_rows_are_empty():
    body = "for i in range(64):\n    for k in range(i, 48):\n        for j in range(8):\n"
    params = "A: T.Buffer((64, 48)), B: T.Buffer((8, 48)), C: T.Buffer((64, 8))"
    kernel = parse(body + "            C[i, j] -= A[i, k] * B[j, k]", params)
    agree(kernel, *(np.ones(shape, "float32") for shape in [(64, 48), (8, 48), (64, 8)]))


def test_code_that_a_size_of_one_makes_dead_is_no_race():
    body = "for t, i, j in T.grid(steps, n, m):\n    if 1 <= i < n - 1 and j < m - 1:\n"
    sizes = "class n(T.Dim): ...\nclass m(T.Dim): ...\n"
    kernel = parse(
        body + "        A[i, j] = A[i - 1, j] - A[i, j + 1]", "A: T.Buffer((n, m)), steps: T.int32", sizes
    )
    for shape, steps in [((3, 3), 2), ((19, 33), 7), ((1, 37), 9)]:
        agree(kernel, np.ones(shape, "float32"), steps)


def test_a_step_that_the_call_fixes():
    params = 'X: T.Buffer((n,), "int64"), Y: T.Buffer((1,), "int64"), step: T.int64'
    kernel = parse("for i in range(0, n, step):\n    Y[0] += X[i]", params, "class n(T.Dim): ...\n")
    agree(kernel, np.int64([5]), np.int64([1]), 1)


def test_an_empty_range_with_a_step_is_not_out_of_bounds():
    kernel = parse("for i in range(1, 1, step):\n    Y[i] += 1", "Y: T.Buffer((1,)), step: T.uint8")
    agree(kernel, np.ones(1, "float32"), 3)


class n(T.Dim): ...


class p(T.Dim): ...


def test_a_loaded_length_is_not_tested_before_it_is_loaded():
    @T.prim_func
    def centred(
        A: T.Buffer((1, n, p)), B: T.Buffer((p, 32)), L: T.Buffer((n,), "int32"), C: T.Buffer((n, 32))
    ):
        for i, h, j in T.grid(n, T.int64(1), 32):
            total = 0.0
            for k in range(L[i]):
                total += (A[h, i, k] - 1) * (B[k, j] - 1)
            C[i, j] = total

    for rows, terms in [(17, 2), (3, 3), (7, 13)]:
        a, b, c = (np.full(shape, 3, "float32") for shape in [(1, rows, terms), (terms, 32), (rows, 32)])
        agree(centred, a, b, np.arange(rows, dtype="int32") % terms, c)
