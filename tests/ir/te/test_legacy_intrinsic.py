"""`tensorize` in a legacy schedule. Each part of the intrinsic adds a mark, which shows where it ran."""

import numpy as np
import pytest

import primscript as ps
from primscript import te, tir
from primscript.compat import ir_builder
from primscript.contrib import clang
from tests.support.tensors import assert_same, sample

ROWS, DEPTH = 4, 3
LEFT, RIGHT = sample(2, 6), sample(8, 6)
BODY, RESET, UPDATE = 100, 20, 3


def matvec(depth):
    x, w = te.placeholder((depth,), name="x"), te.placeholder((ROWS, depth), name="w")
    k = te.reduce_axis((0, depth), "k")
    return w, te.compute((ROWS,), lambda i: te.sum(x[k] * w[i, k], axis=k), name="y")


def marked(depth, *marks):
    def part(mark, ins, outs):
        ib = ir_builder.create()
        x, w, y = map(ib.buffer_ptr, (*ins, *outs))
        with ib.for_range(0, ROWS) as i:
            y[i] = y[i] + mark if mark == UPDATE else mark
            with ib.for_range(0, 0 if mark == RESET else depth, "k") as k:
                y[i] += x[k] * w[i, k]
        return ib.get()

    w, y = matvec(depth)
    binds = {w: tir.decl_buffer(w.shape, w.dtype, "w", strides=[te.var("step"), 1], offset_factor=1)}
    return te.decl_tensor_intrin(y.op, lambda *io: [m and part(m, *io) for m in marks], binds=binds)


def product(intrinsic, depth, imported=None, rows=ROWS):
    A, B = te.placeholder(LEFT.shape, name="A"), te.placeholder(RIGHT.shape, name="B")
    k = te.reduce_axis((0, 6), "k")
    staged = te.compute(A.shape, lambda i, j: A[i, j], name="staged")
    C = te.compute((2, 8), lambda i, j: te.sum(staged[i, k] * B[j, k], axis=k), name="C")
    s = te.create_schedule(C.op)
    jo, ji = s[C].split(C.op.axis[1], rows)
    if depth < 6:
        s[C].reorder(jo, s[C].split(k, depth)[0], ji)
    s[C].tensorize(ji, intrinsic)
    if imported:
        s[C].pragma(ji, "import_llvm", imported)
    s[C].parallel(C.op.axis[0])
    s[staged].compute_at(s[C], C.op.axis[0])
    ps.build(s, [A, B, C], "llvm")(LEFT, RIGHT, got := np.full((2, 8), 77, "float32"))
    return got


@pytest.mark.parametrize(
    ("depth", "marks", "added"),
    [
        (6, [BODY], BODY),
        (6, [BODY, RESET, UPDATE], BODY),
        (6, [None, RESET, UPDATE], RESET + UPDATE),
        (DEPTH, [BODY, RESET, UPDATE], RESET + 2 * UPDATE),
        (DEPTH, [BODY, None, UPDATE], 2 * UPDATE),
    ],
)
def test_each_part_runs_where_it_should(depth, marks, added):
    assert_same(product(marked(depth, *marks), depth), LEFT @ RIGHT.T + added)


SOURCE = """int add_matvec(float *y, float *x, float *w, int step) {
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 3; k++) y[i] += x[k] * w[i * step + k];
  return 0;
}"""


def in_c(strides):
    def call(ins, outs):
        pointers = (outs[0].access_ptr("w"), ins[0].access_ptr("r"), ins[1].access_ptr("r"))
        update = tir.call_extern("int32", "add_matvec", *pointers, strides[0] if strides else DEPTH)
        return update, None, update

    w, y = matvec(DEPTH)
    return te.decl_tensor_intrin(y.op, call, binds={w: tir.decl_buffer(w.shape, strides=strides)})


@pytest.mark.skipif(not clang.find_clang(required=False), reason="needs clang")
def test_imported_code_is_given_the_tile_and_its_strides():
    imported = clang.create_llvm(SOURCE)
    assert_same(product(in_c([te.var("step"), 1]), DEPTH, imported), LEFT @ RIGHT.T)
    with pytest.raises(ps.Error, match="stride"):
        product(in_c(None), DEPTH, imported)


def test_mistakes_are_named():
    with pytest.raises(ps.Error, match="body, reset, update"):
        product(marked(DEPTH, BODY), DEPTH)
    with pytest.raises(ps.Error, match="does not match"):
        product(marked(6, BODY), 6, rows=2)
    with pytest.raises(ps.Error, match="must give a statement"):
        marked(6, None, RESET, None)
