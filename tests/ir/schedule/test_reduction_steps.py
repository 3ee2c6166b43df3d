"""`decompose_reduction` and `rfactor`."""

import pytest

from primscript import te
from tests.support.outlines import (
    argmax,
    chain,
    check,
    every_size,
    kernel,
    loops,
    matmul,
    program,
    refused,
    uneven_sizes,
)


def reduction(init, update):
    body = f"""
    for i, k in T.grid(3, 8):
        with T.sblock("C"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                C[vi] = {init}
            C[vi] = {update}
    """
    return kernel({"A": (3, 8), "C": (3,)}, body)


def factored(name, which=1, factor_axis=0):
    return lambda sch: sch.rfactor(sch.split(loops(sch, name)[-1], [None, 4])[which], factor_axis)


@uneven_sizes
def test_decompose_reduction(n):
    def at(depth):
        return lambda sch: sch.decompose_reduction(sch.get_sblock("C"), loops(sch, "C")[depth])

    check(matmul(n), at(0), f"({n} 4 C_init, {n} 4 {n} C_update)")
    check(matmul(n), at(2), f"{n} 4 (C_init, {n} C_update)")


@uneven_sizes
def test_the_init_of_ragged_tiles_can_be_scheduled(n):
    def steps(sch):
        i, j, k = loops(sch, "C")
        (i0, i1), (k0, k1) = sch.split(i, [None, 3]), sch.split(k, [None, 3])
        sch.reorder(i0, k0, i1, k1, j)
        sch.vectorize(sch.fuse(*sch.get_loops(sch.decompose_reduction(sch.get_sblock("C"), k0))[1:]))
        sch.parallel(i0)
        sch.reorder(k1, k0)
        sch.vectorize(j)

    check(
        matmul(n),
        steps,
        "parallel:3 (vectorized:12 C_init, 3 3 3 vectorized:4 C_update)" if n != "n" else None,
    )


def test_an_init_cannot_stand_inside_its_reduction():
    def steps(sch):
        sch.decompose_reduction(sch.get_sblock("C"), sch.split(loops(sch, "C")[2], [2, 4])[1])

    refused(matmul(8), steps, "decompose_reduction")
    refused(chain(8), lambda sch: sch.decompose_reduction(sch.get_sblock("B"), loops(sch, "B")[0]), "`B`")


@every_size
@pytest.mark.parametrize(("which", "factor_axis"), [(0, 0), (1, 1), (1, -1)])
def test_rfactor(n, which, factor_axis):
    expected = f"(8 4 2 4 C_rf, 8 4 {(2, 4)[which]} C)"
    check(matmul(n), factored("C", which, factor_axis), expected if n == 8 else None)


@uneven_sizes
def test_partial_results_run_at_once(n):
    def steps(sch):
        *outer, k0, k1 = sch.get_loops(factored("C")(sch))
        sch.vectorize(k1)
        sch.compute_at(sch.get_sblock("C_rf"), loops(sch, "C")[1])

    check(matmul(n), steps)


@uneven_sizes
@pytest.mark.parametrize("which", [0, 1])
def test_rfactor_of_argmax(n, which):
    check(argmax(n), factored("A_red_temp", which))


@pytest.mark.parametrize(
    ("init", "update"),
    [
        ("5", "C[vi] + A[vi, vk]"),
        ("2", "A[vi, vk] if A[vi, vk] > C[vi] else C[vi]"),
        ("0", "T.max(C[vi], A[vi, vk])"),
        ("A[vi, 0]", "T.min(A[vi, vk], C[vi])"),
    ],
)
def test_rfactor_counts_the_initial_value_once(init, update):
    check(reduction(init, update), factored("C"))


@pytest.mark.parametrize("update", ["A[vi, vk] * C[vi]", "T.max(C[vi] + A[vi, vk], 0)"])
def test_rfactor_needs_a_proof(update):
    refused(reduction("1", update), factored("C"), "proved associative")


def test_rfactor_of_fused_reduce_axes():
    def define(n):
        A, r, k = te.placeholder((n, 3), name="A"), te.reduce_axis((0, n), "r"), te.reduce_axis((0, 3), "k")
        return [A, te.compute((), lambda: te.sum(A[r, k], [r, k]), "C")]

    check(program(define)(7), lambda sch: (sch.fuse(*loops(sch, "C")), factored("C")(sch)))


@pytest.mark.parametrize(
    "update", ["C[vi] * 2 + A[vi, vk]", "A[vi, vk] - C[vi]", "C[vi] + C[vi] * A[vi, vk]", "A[vi, vk]"]
)
def test_rfactor_needs_a_reduction(update):
    refused(reduction(1, update), factored("C"), "rfactor")


def test_rfactor_needs_a_reduce_loop_and_a_place_for_it():
    refused(matmul(8), lambda sch: sch.rfactor(loops(sch, "C")[0], 0), "rfactor")
    refused(matmul(8), lambda sch: sch.rfactor(loops(sch, "C")[2], 3), "rfactor")
