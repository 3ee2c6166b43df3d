"""Look-up, and the primitives that change loops."""

import pytest

from primscript import tir
from tests.support.outlines import (
    argmax,
    chain,
    check,
    diamond,
    every_size,
    kernel,
    loops,
    matmul,
    refused,
    uneven_sizes,
)


def nest(store, extents="6, 6", kinds="SS"):
    body = f"""
    for i, j in T.grid({extents}):
        with T.sblock("B"):
            vi, vj = T.axis.remap("{kinds}", [i, j])
            {store}
    """
    return kernel({"A": (8, 8), "B": (8, 8)}, body)


TRIANGLE = kernel(
    {"A": (8, 8)},
    """
    for i in range(2, 8):
        for j in range(i):
            with T.sblock("B"):
                vi, vj = T.axis.spatial(8, i), T.axis.spatial(8, j)
                A[vi, vj] = A[vi, vj] + 1
    """,
)


def test_look_up():
    sch = tir.Schedule(diamond(8))
    b, c, d = map(sch.get_block, "BCD")

    def names(blocks):
        return sorted(sch.get(block).name_hint for block in blocks)

    assert names(sch.get_consumers(b)) == ["C", "D"] and names(sch.get_producers(d)) == ["B", "C"]
    assert names(sch.get_child_blocks(sch.get_block("root"))) == ["B", "C", "D"]
    assert names(sch.get_child_blocks(sch.get_loops(c)[0])) == ["C"]
    assert [int(sch.get(loop).extent) for loop in sch.get_loops(d)] == [6, 8]
    refused(diamond(8), lambda sch: sch.get_block("E"), "`E`")


@every_size
@pytest.mark.parametrize(
    ("factors", "static"),
    [
        ([None, 4], "2 4"),
        ([2, None], "2 4"),
        ([2, None, 2], "2 2 2"),
        ([None, 1], "8 1"),
        ([None, 16], "1 16"),
    ],
)
def test_split(n, factors, static):
    check(
        matmul(n), lambda sch: sch.split(loops(sch, "C")[2], factors), f"8 4 {static} C" if n == 8 else None
    )


@uneven_sizes
def test_ragged_splits_of_splits_fused_again(n):
    def steps(sch):
        i, j, k = loops(sch, "C")
        i0, i1 = sch.split(i, [None, 3])
        i2, i3 = sch.split(i1, [None, 2])
        k0, k1 = sch.split(k, [None, 5])
        sch.reorder(i0, j, i2, k0, k1, i3)
        outer, _ = sch.split(sch.fuse(i0, j, i2), [None, 5])
        sch.fuse(k0, k1)
        sch.parallel(outer)
        sch.vectorize(i3)

    check(matmul(n), steps, "parallel:5 5 10 vectorized:2 C" if n != "n" else None)


@pytest.mark.parametrize("which", [0, 1])
def test_split_a_loop_that_starts_late_or_varies(which):
    check(TRIANGLE, lambda sch: sch.split(loops(sch, "B")[which], [None, 4]))


@pytest.mark.parametrize("factors", [[2, 3], [None, None], [None, 0], [None, -2], [], [None, 2.5]])
def test_split_by_wrong_factors(factors):
    refused(chain(8), lambda sch: sch.split(loops(sch, "B")[0], factors), "split")


def test_split_by_a_size_that_may_be_zero():
    check(matmul("n"), lambda sch: sch.split(loops(sch, "C")[0], [None, sch.get_size("n") // 2]))


def test_constant_factors_cannot_cover_an_unknown_size():
    refused(chain("n"), lambda sch: sch.split(loops(sch, "B")[0], [4, 4]), "split")


def test_a_stale_handle_names_the_step_that_used_it_up():
    def steps(sch):
        i, j = loops(sch, "B")
        sch.fuse(i, j)
        sch.unroll(i)

    refused(chain(8), steps, "fuse")


@every_size
def test_fuse_everything(n):
    check(matmul(n), lambda sch: sch.fuse(*loops(sch, "C")), "256 C" if n == 8 else None)


def test_an_empty_reduction_keeps_its_init():
    refused(argmax("n"), lambda sch: sch.fuse(*loops(sch, "A_red_temp")), "may be empty")
    check(argmax(7), lambda sch: sch.fuse(*loops(sch, "A_red_temp")), "(21 A_red_temp, 3 A_red)")


def test_fuse_needs_a_rectangle_of_neighbours():
    refused(matmul(8), lambda sch: sch.fuse(*loops(sch, "C")[::2]), "fuse")
    refused(chain(8), lambda sch: sch.fuse(loops(sch, "B")[0], loops(sch, "C")[1]), "fuse")
    refused(TRIANGLE, lambda sch: sch.fuse(*loops(sch, "B")), "fuse")


@uneven_sizes
def test_reorder(n):
    check(matmul(n), lambda sch: sch.reorder(*loops(sch, "C")[::-2]), f"{n} 4 {n} C")
    check(matmul(n), lambda sch: sch.reorder(*loops(sch, "C")[1::-1]), f"4 {n} {n} C")


@pytest.mark.parametrize(
    "store",
    [
        "A[vi + 1, vj] = A[vi, vj + 1]",
        "A[vi, vj] = A[vj, vi] + 1 + A[vi + 1, 0]",
        "B[0, vi + vj // 3] = A[vi, vj]",
        "B[0, 0] = B[0, 0] * 2 + A[vi, vj]",
    ],
)
def test_reorder_across_a_dependence(store):
    refused(nest(store), lambda sch: sch.reorder(*loops(sch, "B")[::-1]), "depend")


@pytest.mark.parametrize(
    "store", ["A[vi + 1, vj] = A[vi, vj] * 2", "A[vi + 1, vj + 1] = A[vi, vj] * 2", "B[vi, 0] = A[vi, vj]"]
)
def test_reorder_that_keeps_a_dependence(store):
    check(nest(store), lambda sch: sch.reorder(*loops(sch, "B")[::-1]))


def test_calling_an_axis_reduce_does_not_make_it_one():
    def steps(sch):
        sch.reorder(*sch.split(loops(sch, "B")[1], [2, 3])[::-1])

    refused(nest("B[vi, 0] = B[vi, 0] * 2 + A[vi, vj]", kinds="SR"), steps, "depend")


def test_reorder_needs_one_nest():
    refused(chain(8), lambda sch: sch.reorder(loops(sch, "C")[1], loops(sch, "B")[0]), "reorder")
    refused(chain(8), lambda sch: sch.reorder(*[loops(sch, "B")[0]] * 2), "reorder")


def test_add_unit_loop():
    def steps(sch):
        sch.add_unit_loop(sch.get_sblock("B"))
        sch.parallel(sch.add_unit_loop(loops(sch, "C")[0]))

    check(chain(8), steps, "(8 6 1 B, parallel:1 8 6 C)")


def test_loop_partition():
    def steps(sch):
        _, middle, _ = sch.loop_partition(loops(sch, "B")[0], [2, 4, None])
        sch.unroll(middle)

    assert check(chain(7), steps).mod.script().count("T.unroll(2, 6)") == 1
    refused(chain(7), lambda sch: sch.loop_partition(loops(sch, "B")[0], [5, 5]), "loop_partition")


@uneven_sizes
def test_kinds_of_loop(n):
    def steps(sch):
        (i, j), (x, y) = loops(sch, "B"), loops(sch, "C")
        sch.parallel(i)
        sch.vectorize(j)
        sch.bind(x, "blockIdx.x")
        sch.unroll(y)

    check(chain(n), steps, f"(parallel:{n} vectorized:6 B, blockIdx.x:{n} unrolled:6 C)")


@pytest.mark.parametrize("step", ["parallel", "vectorize"])
def test_iterations_that_depend_on_each_other_cannot_run_at_once(step):
    shifted = nest("A[vi + 1, vj] = A[vi, vj] * 2")
    check(shifted, lambda sch: getattr(sch, step)(loops(sch, "B")[1]))
    refused(shifted, lambda sch: getattr(sch, step)(loops(sch, "B")[0]), r"`A\[vi \+ 1, vj\]`")
    refused(matmul(8), lambda sch: getattr(sch, step)(loops(sch, "C")[2]), "rfactor")


def test_a_parallel_loop_cannot_be_moved_into_a_race():
    def steps(sch):
        i, j = loops(sch, "B")
        sch.parallel(j)
        sch.reorder(j, i)

    refused(nest("A[vi + 1, vj + 1] = A[vi, vj] * 2"), steps, "reorder")


def test_bind():
    check(matmul(8), lambda sch: sch.bind(loops(sch, "C")[2], "threadIdx.x"))
    refused(matmul(8), lambda sch: sch.bind(loops(sch, "C")[2], "blockIdx.x"), "bind")
    refused(matmul(8), lambda sch: sch.bind(loops(sch, "C")[0], "threadIdx.w"), "unknown thread")
