"""Graphs whose kernels write to their arguments."""

import numpy as np
import pytest

import primscript as ps
from primscript.script import from_source
from tests.support.graphs import arrays

KERNELS = """
@I.ir_module
class M:
    @T.prim_func
    def add(X: T.Buffer((4,)), C: T.Buffer((4,))):
        for j in range(4):
            C[j] += X[j]

    @T.prim_func
    def swap(X: T.Buffer((2, 64)), Y: T.Buffer((2, 64))):
        for s, d in T.grid(2, 32):
            low = X[s, d]
            high = X[s, d + 32]
            Y[s, d] = high
            Y[s, d + 32] = low

    @R.function(pure=False, private=True)
    def add_to_second(x: R.Tensor((4,), "float32"), pair: R.Tuple(R.Tensor((4,), "float32"), R.Tensor((4,), "float32"))):
        M.add(x, pair[1])
        return x

    @R.function
    def fresh():
        return R.zeros((4,), "float32")
"""
VECTOR, MATRIX = 'R.Tensor((4,), "float32")', 'R.Tensor((2, 64), "float32")'


def build(params, *lines, target="llvm", more=""):
    body = "".join(f"        {line}\n" for line in lines)
    text = f"{KERNELS}{more}\n    @R.function(pure=False)\n    def main({params}):\n{body}"
    return ps.compile(from_source(text), target)


@pytest.mark.parametrize(
    "lines",
    [
        ["c = R.zeros((4,), 'float32')", "M.add(x, c)"],
        ["c = R.const([0.0, 0.0, 0.0, 0.0])", "M.add(x, c)"],
        ["c = R.zeros((2, 2), 'float32')", "M.add(x, R.flatten(c))"],
        ["c, d = R.split(R.zeros((8,), 'float32'), 2)", "M.add(x, c)"],
        ["c = R.zeros((4,), 'float32')", "M.add_to_second(x, (x, c))"],
        ["c = M.fresh()", "M.add(x, c)"],
        ["c = R.zeros((4,), 'float32')", "R.call_packed('test.add', x, c)"],
        [
            "c = R.zeros((4,), 'float32')",
            "if R.sum(x) > 0:",
            "    d = c",
            "else:",
            "    d = x",
            "M.add(x, d)",
        ],
    ],
)
def test_what_is_written_starts_afresh_in_each_call(lines, monkeypatch):
    monkeypatch.setenv("PRIMSCRIPT_INTERPRET", "1")
    ps.register_func("test.add", lambda x, c: c.copyfrom(x.numpy() + c.numpy()), override=True)
    main = build(f"x: {VECTOR}", *lines, "return R.flatten(c * 2)")["main"]
    for _ in range(2):
        assert main(np.ones(4, "float32")).numpy().tolist() == [2] * 4


def test_a_write_is_not_passed_by_fusion_or_by_reuse_of_memory():
    lines = ["a = x + 1", "before = a * 2", "M.add(x, a)", "after = a * 3", "return R.exp(before) + after, a"]
    total, a = arrays(build(f"x: {VECTOR}", *lines)["main"](np.ones(4, "float32")))
    np.testing.assert_allclose(total, np.exp(4) + 9, rtol=1e-6)
    assert a.tolist() == [3] * 4


SWAP_ITSELF = """
    @T.prim_func
    def swap_itself(X: T.Buffer((2, 64))):
        M.swap(X.data, X.data)
"""


@pytest.mark.parametrize(
    ("call", "target", "more"),
    [
        ("M.swap(p, q)", "llvm", ""),
        ("M.swap(p, R.reshape(R.flatten(p), (2, 64)))", "c", ""),
        ("M.swap_itself(p)", "llvm", SWAP_ITSELF),
    ],
)
def test_one_tensor_as_two_arguments(call, target, more):
    built = build(f"p: {MATRIX}, q: {MATRIX}", call, "return p", target=target, more=more)
    start = np.arange(128, dtype="float32").reshape(2, 64)
    for function in (built["main"], built["swap"]):
        function(given := start.copy(), given)
        np.testing.assert_array_equal(given, np.roll(start, 32, 1))


def test_only_the_arguments_that_are_written_count_as_outputs():
    main = build(f"x: {VECTOR}, pair: R.Tuple({VECTOR}, {VECTOR})", "return M.add_to_second(x, pair)")["main"]
    gapped, out = np.ones(8, "float32")[::2], np.ones(4, "float32")
    main(gapped, (gapped, out))
    assert out.tolist() == [2] * 4
    with pytest.raises(ps.Error, match="field 1 of `pair` of `main` is written in place"):
        main(out, (out, gapped))
    torch = pytest.importorskip("torch")
    x, first, second = (torch.ones(4) for _ in range(3))
    main(x, (first, second))
    assert (x._version, first._version, second._version > 0, second.tolist()) == (0, 0, True, [2] * 4)
