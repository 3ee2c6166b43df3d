"""Each lowering pass: a script in, and a script out."""

import pytest

import primscript
from primscript.ir import assert_structural_equal
from primscript.ir.core.errors import LimitError
from primscript.ir.core.stmt import Allocate, find_statements
from primscript.ir.core.vectors import VectorUnit
from primscript.ir.passes.expand_arithmetic import expand_arithmetic
from primscript.ir.passes.fast_math import expand_math
from primscript.ir.passes.flatten_buffers import flatten_buffers
from primscript.ir.passes.lower_init import lower_init
from primscript.ir.passes.place_buffers import place_buffers
from primscript.ir.passes.remove_blocks import remove_blocks
from primscript.ir.passes.resolve_views import resolve_views
from primscript.ir.passes.simplify import simplify
from primscript.ir.passes.split_guards import split_guards
from primscript.ir.passes.unroll import unroll
from primscript.ir.passes.vectorize import vectorize
from tests.support.programs import random_program
from tests.support.scripts import parse, roundtrip


def check(passes, before, after):
    func = parse(before)
    for step in passes:
        func = step(func)
    assert_structural_equal(func, parse(after))


def masked(func):
    return vectorize(func, VectorUnit(128, masks=True))


def test_a_view_becomes_its_source():
    before = """
    for i in range(4):
        V = T.match_buffer(G[i, 2:4], (2,))
        V[1] = A[i]
    """
    check([resolve_views], before, "for i in range(4): G[i, 3] = A[i]")


REDUCTION = """
for {loops}:
    with T.sblock("A"):
        vi, vk = T.axis.remap("SR", [i, k])
        with T.init():
            A[vi] = 0.0
        A[vi] += G[vi, vk]
"""


def test_an_init_moves_ahead_of_the_reduction():
    after = """
    for i in range(4):
        A[i] = 0.0
        for k in range(4):
            A[i] += G[i, k]
    """
    check([lower_init, remove_blocks], REDUCTION.format(loops="i, k in T.grid(4, 4)"), after)


def test_an_init_takes_its_own_copy_of_inner_loops():
    after = """
    for i in range(4):
        A[i] = 0.0
    for k, i in T.grid(4, 4):
        A[i] += G[i, k]
    """
    check([lower_init, remove_blocks], REDUCTION.format(loops="k, i in T.grid(4, 4)"), after)


def test_a_buffer_sinks_and_shrinks():
    before = """
    B = T.alloc_buffer((4, 4))
    for i in range(4):
        for j in range(4):
            B[i, j] = A[i + j]
        for j in range(4):
            G[i, j] = B[i, 3 - j]
    """
    after = """
    for i in range(4):
        B = T.alloc_buffer((1, 4))
        for j in range(4):
            B[0, j] = A[i + j]
        for j in range(4):
            G[i, j] = B[0, 3 - j]
    """
    check([place_buffers, simplify], before, after)


@pytest.mark.parametrize(
    "body",
    [
        "for t in range(1, 8):\n    B[t] = A[t]\n    if t > 1: A[t] = B[t - 1]",
        "for t in range(8):\n    if t == 0: B[0] = 0.0\n    B[0] += A[t]\n    A[t] = B[0]",
        "for t in range(8):\n    if N[t] > 0: B[0] = A[t]\n    A[t] = B[0]",
    ],
)
def test_a_buffer_that_carries_values_stays_outside_its_loop(body):
    placed = place_buffers(parse(f"B = T.alloc_buffer((8,))\n{body}"))
    assert isinstance(placed.body.seq[0], Allocate)


def test_overlapping_tiles_each_get_a_copy():
    body = """
    B = T.alloc_buffer((8,))
    for i in T.parallel(3):
        for j in range(4):
            B[i * 2 + j] = A[i * 2 + j]
        G[i, 0] = B[i * 2] + B[i * 2 + 3]
    """
    placed = place_buffers(parse(body))
    assert [int(extent) for extent in find_statements(placed.body.body, Allocate)[0].buffer.shape] == [4]


def test_simplify_drops_what_is_settled_and_leaves_values():
    before = """
    for i, j in T.grid(1, 4):
        if j < 8:
            N[(i * 4 + j) % 4] = N[j] * 4 // 4
    """
    check([simplify], before, "for j in range(4): N[j] = N[j] * 4 // 4")


def test_a_guard_becomes_a_bound():
    before = "for i, j in T.grid(2, 5):\n    if i * 5 + j < 8: A[i * 5 + j] = 0.0"
    after = "for i in range(2):\n    for j in range(T.min(5, 8 - i * 5)): A[i * 5 + j] = 0.0"
    check([split_guards], before, after)


def test_the_last_tile_gets_a_shorter_vector():
    before = """
    for i in range(2):
        for j in T.vectorized(4):
            if i * 4 + j < 7:
                A[i * 4 + j] = 0.0
    """
    text = split_guards(parse(before)).script()
    assert "T.vectorized(4)" in text and "T.vectorized(3)" in text and "< 7" not in text


def test_the_unroll_pragma_counts_statements():
    before = 'for i in T.serial(4, annotations={"pragma_auto_unroll_max_step": 8}):\n    for j in range(4): G[i, j] = 0.0'
    check([unroll], before, "for i in range(4):\n    for j in T.unroll(4): G[i, j] = 0.0")


def test_too_much_unrolling_is_refused():
    with pytest.raises(LimitError, match="limit"):
        unroll(parse("for i in T.unroll(1000):\n    for j in T.unroll(1000): A[0] += 1.0"))


def test_a_short_loop_becomes_whole_vectors():
    after = "A[T.Ramp(0, 1, 4)] = T.Broadcast(1.0, 4)\nA[T.Ramp(4, 1, 2)] = T.Broadcast(1.0, 2)\nA[6] = 1.0"
    check([masked], "for i in T.vectorized(7): A[i] = 1.0", after)


def test_a_condition_becomes_a_mask_only_where_the_target_has_them():
    func = parse("for i in T.vectorized(8):\n    if N[i] > 0: A[i] = 1.0")
    assert "predicate=mask" in masked(func).script()
    assert "for i in range(8)" in vectorize(func, VectorUnit(128)).script()


def test_lanes_that_may_collide_stay_serial():
    assert "for i in range(8)" in masked(parse("for i in T.vectorized(8): A[N[i] % 8] += 1.0")).script()


@pytest.mark.parametrize("seed", range(12))
def test_every_pass_keeps_the_result_and_round_trips(seed):
    case = random_program(seed)
    func = case.func
    for step in (resolve_views, lower_init, remove_blocks, place_buffers, simplify, unroll, split_guards):
        roundtrip(func := step(func))
    for step in (flatten_buffers, masked, expand_math, expand_arithmetic):
        roundtrip(func := step(func))
    case.check(primscript.interpret(func, checked=False))


def test_the_one_ragged_tile_gets_a_fixed_size_though_later_ones_are_empty():
    before = """
    for a, b in T.grid(2, 2):
        for c in T.unroll(3):
            if a * 6 + b * 3 + c < 8: A[a * 6 + b * 3 + c] = 0
    """
    text = split_guards(parse(before)).script()
    assert "T.unroll(2)" in text and "+ c < 8" not in text


def test_a_view_whose_pointer_is_taken_must_have_the_strides_it_declares():
    body = 'V = T.match_buffer(G[0:2, 0:2], (2, 2), strides=[{}, 1])\nT.call_extern("int32", "f", V.data)'
    resolve_views(parse(body.format(4)))
    with pytest.raises(primscript.Error, match="a stride of 2, but that of its region is"):
        resolve_views(parse(body.format(2)))
