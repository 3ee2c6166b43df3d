"""What the GPU passes decide. tests/backend/devices/test_gpu.py runs what they make."""

import pytest

import primscript
from primscript.ir.core import expr as E
from primscript.ir.core import stmt as S
from primscript.ir.core.node import find
from primscript.ir.passes.gpu.threads import SHUFFLE, is_barrier, thread_loops
from tests.support.gpu import features
from tests.support.scripts import parse

PARAMS = "A: T.Buffer((8, 32)), B: T.Buffer((8, 32))"
THREAD = 'T.thread_binding(32, "threadIdx.x")'


def kernels(program, target="cuda"):
    func = parse(program, PARAMS) if isinstance(program, str) else program
    return [kernel for kernel in primscript.lower(func, target).kernels().values() if kernel.private]


def outline(kernel):
    """The barriers and the stores to buffers, in order."""
    found = []
    for stmt in S.walk_statements(kernel.body):
        if is_barrier(stmt):
            found.append(f"<{stmt.value.args[0].value}>")
        elif isinstance(stmt, S.BufferStore) and stmt.indices:
            found.append(stmt.buffer.name.removesuffix("_flat"))
    return " ".join(found)


def has_barrier_under_a_branch(kernel):
    branches = S.find_statements(kernel.body, S.IfThenElse)
    return any(is_barrier(stmt) for branch in branches for stmt in S.walk_statements(branch))


def allocations(kernel):
    return {
        a.buffer.name: (a.buffer.storage_scope, int(a.buffer.size))
        for a in S.find_statements(kernel.body, S.Allocate)
    }


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (["S[t] = A[0, t]", "B[0, t] = S[t]"], "S B"),
        (["S[t] = A[0, t]", "B[0, t] = S[31 - t]"], "S <shared> B"),
        (["S[t] = A[0, t]", "T.tvm_storage_sync('shared')", "B[0, t] = S[0]"], "S <shared> B"),
        (["for k in range(8):", "    S[t] = A[k, t]", "    B[k, t] = S[0]"], "<shared> S <shared> B"),
        (["S[t] = A[0, t]", "for k in range(8):", "    B[k, t] = S[k]"], "S <shared> B"),
        (
            [
                "S[t] = A[0, t]",
                "for k in range(5):",
                "    if t < 16 >> k: S[t] += S[t + (16 >> k)]",
                "B[0, t] = S[0]",
            ],
            "S <shared> S <shared> B",
        ),
    ],
)
def test_barriers_go_only_where_threads_meet(lines, wanted):
    body = "".join(f"\n    {line}" for line in lines)
    (kernel,) = kernels(f'S = T.alloc_buffer((32,), scope="shared")\nfor t in {THREAD}:{body}')
    assert outline(kernel) == wanted


def test_no_barrier_is_left_under_a_branch():
    (kernel,) = kernels(features()["barrier_in_a_branch"])
    assert outline(kernel) == "S <shared> B"
    assert not has_barrier_under_a_branch(kernel)


def test_a_vector_loop_that_needs_a_barrier_is_not_copied_under_a_branch():
    (kernel,) = kernels(f"""
        S = T.alloc_buffer((40,), scope="shared")
        for t in {THREAD}:
            for k in T.vectorized(4):
                if t + k < 33:
                    S[t + k] = A[0, (t + k) % 32]
            B[0, t] = S[t]
    """)
    assert not has_barrier_under_a_branch(kernel)


def test_loops_over_one_thread_become_one_and_order_global_memory():
    (kernel,) = kernels(features()["unequal_loops"])
    assert [(loop.thread, int(loop.stop)) for loop in thread_loops(kernel.body)] == [
        ("blockIdx.x", 2),
        ("threadIdx.x", 24),
    ]
    assert outline(kernel) == "D <global> B <global> C"
    assert allocations(kernel) == {"D": ("shared.promoted", 24)}


def test_a_local_buffer_shrinks_to_what_one_thread_uses_across_loops():
    (kernel,) = kernels(f"""
        L = T.alloc_buffer((8, 32), scope="local")
        for b in T.thread_binding(8, "blockIdx.x"):
            for t in {THREAD}: L[b, t] = A[b, t]
            for t in {THREAD}: B[b, t] = L[b, t]
    """)
    assert (allocations(kernel), outline(kernel)) == ({"L": ("local", 1)}, "L B")


def test_a_local_buffer_that_one_thread_fills_for_others_is_shared():
    (kernel,) = kernels(f"""
        L = T.alloc_buffer((32,), scope="local")
        for b in T.thread_binding(8, "blockIdx.x"):
            for t in T.thread_binding(1, "threadIdx.x"):
                for k in range(32): L[k] = A[b, k]
            for t in {THREAD}: B[b, t] = L[t]
    """)
    assert allocations(kernel) == {"L": ("shared.promoted", 32)}


def test_threads_may_not_pass_values_in_a_loop_of_their_own_length():
    with pytest.raises(primscript.Error, match="go round it different numbers of times"):
        kernels(f"""
            S = T.alloc_buffer((32,), scope="shared")
            for t in {THREAD}:
                for k in range(t % 8):
                    S[t] = A[k, t]
                    B[k, t] = S[31 - t]
        """)


def test_virtual_threads_fill_a_shared_tile_once():
    (kernel,) = kernels(features()["virtual_threads"])
    repeated = [loop for loop in S.find_statements(kernel.body, S.For) if loop.kind is S.ForKind.UNROLLED]
    assert {store.buffer.name for loop in repeated for store in S.find_statements(loop, S.BufferStore)} == {
        "total",
        "B_flat",
    }


@pytest.mark.parametrize(
    ("target", "shuffles"), [("cuda", 5), ("rocm", 6), ("opencl", 0), ("metal -thread_warp_size=1", 0)]
)
def test_a_reduction_uses_shuffles_where_the_target_has_them(target, shuffles):
    (kernel,) = kernels(features()["row_sums"], target)
    assert sum(call.op == SHUFFLE for call in find(kernel.body, E.Call)) == shuffles


@pytest.mark.parametrize(
    ("read", "threads"), [("j", ["blockIdx.y", "blockIdx.x"]), ("31 - j", ["blockIdx.x"])]
)
def test_blocks_that_would_have_to_wait_for_each_other_run_in_turn(read, threads):
    (kernel,) = kernels(f"""
        for b in T.thread_binding(1, "blockIdx.x"):
            for k in range(7):
                for j in T.thread_binding(32, "blockIdx.y"):
                    A[k + 1, j] = A[k, {read}]
    """)
    assert [loop.thread for loop in thread_loops(kernel.body)] == threads


def test_a_barrier_that_threads_would_reach_unequally_often_is_refused():
    with pytest.raises(primscript.Error, match="go round it different numbers of times"):
        kernels(f"""
            for y in T.thread_binding(7, "threadIdx.y"):
                for k in range(y):
                    for t in {THREAD}: A[y, t] = B[y, 31 - t]
                    for t in {THREAD}: B[y, t] = A[y, 31 - t]
        """)


@pytest.mark.parametrize(("rows", "bits"), [(8, 32), (1 << 30, 64)])
def test_indices_are_narrow_only_where_they_fit(rows, bits):
    body = f'for b in T.thread_binding({rows}, "blockIdx.x"):\n    for t in {THREAD}: A[b, t] = 0'
    (kernel,) = kernels(parse(body, f"A: T.Buffer(({rows}, 32))"))
    assert S.find_statements(kernel.body, S.BufferStore)[0].indices[0].dtype.bits == bits
