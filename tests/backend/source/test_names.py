import pytest

from primscript.backend.source.names import Names


@pytest.mark.parametrize(
    ("hint", "name"),
    [
        ("acc", "acc"),
        ("for", "for_"),
        ("NULL", "NULL_"),
        ("float4", "float4_"),
        ("size_t", "size_t_"),
        ("1x", "v_1x"),
        ("__asm__", "asm_"),
        ("ps_fail", "v_ps_fail"),
        ("A.shared", "A_shared"),
        ("größe", "groe"),
        ("x; abort()", "x_abort"),
        ("", "v"),
    ],
)
def test_a_hint_becomes_a_safe_identifier(hint, name):
    assert Names().fresh(hint) == name
    assert name.isascii() and name.isidentifier()


def test_names_differ_from_each_other_and_from_reserved_words():
    names = Names({"x_2"})
    assert [names.fresh(hint) for hint in ("x", "x_1", "x", "x")] == ["x", "x_1", "x_3", "x_4"]


def test_a_scope_frees_only_its_own_names():
    names = Names()
    names.fresh("i")
    for _ in range(2):
        with names.scope():
            assert [names.fresh("i"), names.fresh("j")] == ["i_1", "j"]
