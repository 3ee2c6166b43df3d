import threading

import pytest

import primscript
from primscript.ir import assert_structural_equal
from primscript.script.ir_builder import IRBuilder
from primscript.script.ir_builder import ir as I
from primscript.script.ir_builder import tir as T
from tests.support.scripts import parse

EXPECTED = """
x: T.int32
x = 0
while x < 2:
    x += 1
for i, k in T.grid(4, 4):
    with T.sblock("sum"):
        vi, vk = T.axis.remap("SR", [i, k])
        with T.init():
            G[vi, 0] = 0
        if vk > x:
            G[vi, 0] += G[vi, vk]
        else:
            T.evaluate(0)
"""


def test_frames_build_what_the_parser_does():
    with IRBuilder() as builder, I.ir_module(), T.prim_func():
        T.func_name("sums")
        G = T.arg("G", T.Buffer((4, 4)))
        x = T.local_scalar("int32")
        T.buffer_store(x, 0, [])
        with T.While(x[()] < 2):
            T.buffer_store(x, x[()] + 1, [])
        with T.grid(4, 4) as (i, k), T.sblock("sum"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                T.buffer_store(G, 0, [vi, 0])
            with T.If(vk > x[()]):
                with T.Then():
                    T.buffer_store(G, G[vi, 0] + G[vi, vk], [vi, 0])
                with T.Else():
                    T.evaluate(0)
    assert_structural_equal(builder.get()["sums"], parse(EXPECTED, "G: T.Buffer((4, 4))"))


def test_regions_are_inferred():
    body = 'for i in range(4):\n  with T.sblock("b"):\n    v = T.axis.spatial(4, i)\n    for k in range(3):\n      A[v] = G[v, k + 1]'
    assert "T.reads(G[v, 1:4])\n            T.writes(A[v])" in parse(body).script()


def test_a_helper_may_use_the_builder_inside_a_kernel():
    helper = "def clear(B):\n    with T.serial(8) as i:\n        T.buffer_store(B, 0, [i])\n"
    assert_structural_equal(parse("clear(A)", before=helper), parse("for i in range(8):\n    A[i] = 0"))


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: T.Else().__enter__(), "directly inside"),
        (T.init, "directly inside"),
        (lambda: T.arg("x", 3), "a parameter is"),
        (lambda: T.launch_thread("threadidx.x", 4), "did you mean `threadIdx.x`"),
        (lambda: list(T.serial(4)), "cannot iterate"),
        (lambda: T.match_buffer(T.Buffer((4,))[0:4], (3,)), "does not match"),
    ],
)
def test_misuse(misuse, words):
    with pytest.raises(primscript.Error, match=words), IRBuilder(), T.prim_func():
        misuse()


def test_a_builder_belongs_to_its_thread():
    seen = []
    with IRBuilder():
        thread = threading.Thread(target=lambda: seen.append(IRBuilder.is_in_scope()))
        thread.start()
        thread.join()
    assert seen == [False]
    with pytest.raises(ValueError, match="belongs inside"):
        T.evaluate(0)
