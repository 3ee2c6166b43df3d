import pytest

import primscript as ps
from primscript import testing, tir
from primscript.tir import stmt_functor

x, i = tir.Var("x", "int32"), tir.Var("i", "int32")
A = tir.decl_buffer((8,), "float32", "A")
LOOP = tir.For(i, 2, 4, tir.ForKind.SERIAL, tir.IfThenElse(i < x, tir.BufferStore(A, 1, [i + 1]), None))


def test_classes_build_and_recognise_nodes():
    total = tir.expr.Add(x, 0)
    assert isinstance(total, tir.Add) and isinstance(x + 1, tir.Add) and not isinstance(x * 2, tir.Add)
    assert total.a is x and tir.Cast("float32", x).dtype == "float32"
    assert (
        LOOP.script()
        .strip()
        .endswith("for i in range(2, 6):\n    if i < x:\n        A[i + 1] = T.float32(1.0)")
    )


def test_visits():
    before, after = [], []
    stmt_functor.pre_order_visit(LOOP, lambda n: before.append(n) or not isinstance(n, tir.IfThenElse))
    stmt_functor.post_order_visit(LOOP, after.append)
    assert before[0] is after[-1] is LOOP
    assert [sum(isinstance(n, tir.BufferStore) for n in seen) for seen in (before, after)] == [0, 1]


def test_rewrites():
    assert "if i < 3" in stmt_functor.substitute(LOOP, {x: 3}).script()
    flipped = stmt_functor.ir_transform(LOOP, None, lambda n: n.a - n.b, ["tir.Add"])
    assert "A[i - 1]" in flipped.script()
    cut = stmt_functor.ir_transform(LOOP, lambda n: tir.Evaluate(x), lambda n: 1 / 0, ["tir.IfThenElse"])
    assert isinstance(cut.body, tir.Evaluate)


def test_well_formedness():
    assert tir.analysis.verify_well_formed(tir.PrimFunc([A, x], LOOP))
    assert not tir.analysis.verify_well_formed(tir.PrimFunc([A], LOOP), assert_mode=False)


def test_expressions_are_compared_by_value():
    testing.assert_prim_expr_equal(x + i + 1, 1 + i + x)
    with pytest.raises(AssertionError):
        testing.assert_prim_expr_equal(x, i)


def test_an_unknown_name():
    with pytest.raises(ps.Error, match="did you mean `Schedule`"):
        _ = tir.Shedule
