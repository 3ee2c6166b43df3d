"""Shapes that an operator refuses as constants, it also refuses when only a call can tell."""

import numpy as np
import pytest

import primscript as ps
from primscript import topi
from primscript.script import from_source

ROW, IMAGE = [(2, 4), (4,), (4,)], [(1, 4, 2), (4,), (4,)]
CASES = {
    "R.nn.layer_norm(a, b, c, -1)": ROW,
    "R.nn.rms_norm(a, b)": ROW[:2],
    "R.nn.prelu(a, b)": ROW[:2],
    "R.nn.group_norm(a, b, c, 2, 1, [2])": IMAGE,
    "R.nn.instance_norm(a, b, c, 1, [2])": IMAGE,
    "R.nn.batch_norm(a, b, c, b, c, 1)": IMAGE,
    "R.nn.attention(a, b, c)": [(2, 2, 2, 2)] * 3,
    "R.nn.attention(a, b, b)": [(2, 2, 2, 2)] * 2,
    "R.nn.conv1d(a, b, groups=2)": [(1, 4, 3), (2, 2, 2)],
    "R.nn.conv1d_transpose(a, b, groups=2)": [(1, 2, 3), (2, 1, 2)],
    "R.linear(a, b, c)": [(2, 3), (3, 3), (3,)],
    "R.concat((a, b))": [(0, 3), (2, 3)],
    "R.argmax(a, 1)": [(2, 1)],
    "R.argmin(a)": [(1, 1)],
    "R.emit_te(topi.nn.layer_norm, a, b, c, [1])": ROW,
    "R.emit_te(topi.nn.rms_norm, a, b, [1])": ROW[:2],
    "R.emit_te(topi.nn.prelu, a, b)": ROW[:2],
    "R.emit_te(topi.nn.group_norm, a, b, c, 2, 1, [2])": IMAGE,
    "R.emit_te(topi.nn.instance_norm, a, b, c, 1, [2])": IMAGE,
    "R.emit_te(topi.nn.batch_norm, a, b, c, b, c)": IMAGE,
    "R.emit_te(topi.nn.conv, a, b, 1, 0, 1, 2, 'NCW')": [(1, 4, 3), (2, 2, 2)],
    "R.emit_te(topi.nn.depthwise_conv2d_nchw, a, b, 1, 0, 1)": [(1, 2, 3, 3), (2, 1, 2, 2)],
    "R.emit_te(topi.nn.dense, a, b, c)": [(2, 3), (3, 3), (3,)],
    "R.emit_te(topi.einsum, 'ij,j->i', a, b)": [(2, 3), (3,)],
    "R.emit_te(topi.concatenate, (a, b))": [(0, 3), (2, 3)],
    "R.emit_te(topi.stack, (a, b))": [(3,), (3,)],
    "R.emit_te(topi.argmax, a, 1, False, True)": [(2, 1)],
}


def function(call, shapes):
    params = ", ".join(
        f"{name}: R.Tensor({shape}, 'float32')" for name, shape in zip("abc", shapes, strict=False)
    )
    lines = ["@I.ir_module", "class M:", "  @R.function", f"  def main({params}):", f"    return {call}"]
    return from_source("\n".join(lines), {"topi": topi})


def neighbours(shapes):
    """The shapes, with one extent one more or one less."""
    for at, shape in enumerate(shapes):
        for axis, extent in enumerate(shape):
            for other in {extent + 1, max(extent - 1, 0)}:
                yield [*shapes[:at], (*shape[:axis], other, *shape[axis + 1 :]), *shapes[at + 1 :]]


def refuses(action, *args):
    try:
        action(*args)
    except ps.Error:
        return True
    return False


@pytest.mark.parametrize("call", CASES)
def test_symbolic_extents_are_checked(call, monkeypatch):
    monkeypatch.setenv("PRIMSCRIPT_INTERPRET", "1")
    shapes = CASES[call]
    built = ps.compile(
        function(call, [tuple(f"n{at}{axis}" for axis in range(len(s))) for at, s in enumerate(shapes)])
    )
    built(*(np.ones(shape, "float32") for shape in shapes))
    wrong = [other for other in neighbours(shapes) if refuses(function, call, other)]
    assert wrong
    assert [other for other in wrong if not refuses(built, *(np.ones(s, "float32") for s in other))] == []


def test_an_empty_axis_has_no_argmax():
    built = ps.compile(function("R.argmax(a, 1) + 1", [("m", "n")]))
    assert built(np.float32([[1, 5, 2]])).numpy().tolist() == [2]
    with pytest.raises(ps.Error, match="argmax of an empty axis"):
        built(np.ones((2, 0), "float32"))
