"""Graph functions as text: what they mean, how they print, and what is refused."""

import subprocess
import sys
from typing import Literal as L

import numpy as np
import pytest

import primscript
from primscript import relax, topi
from primscript.ir import assert_structural_equal
from primscript.script import from_source
from primscript.script import ir as I
from primscript.script import relax as R
from primscript.script import tir as T
from tests.support.graphs import assert_round_trips, calls, graph

X = 'x: R.Tensor(("n", 4), "float32")'
C = 'c: R.Tensor((), "bool")'

EVERYTHING = '''from primscript.script import ir as I
from primscript.script import relax as R
from primscript.script import tir as T


@I.ir_module
class Module:
    # Above the function
    @R.function(pure=False)
    def main(x: R.Tensor(("n", 4), dtype="float32"), y: R.Tensor(ndim=1), k: T.int64, o: R.Object) -> R.Tuple(R.Tensor(dtype="float32", ndim=2), R.Shape(ndim=1)):
        """The docstring."""
        n = T.int64()
        m = T.int64()
        R.func_attr({"num_input": 1})
        # Above the block
        with R.dataflow():  # beside it
            z = R.match_cast(y, R.Tensor((m,), dtype="int32"))  # beside a binding
            # Above a binding
            a: R.Tensor((m, 4), dtype="float32") = R.take(x, z, axis=0)
            b: R.Tensor((m, 4), dtype="float32") = R.tril(a, k=k - 1)
            R.output(b)
        R.call_packed("log", b, R.str("text"), R.prim_value(n * 2), o)
        d = R.call_pure_packed("f", R.const([1.5, float("-inf")], "float16"), ty_args=R.Prim("bool"))
        # Above the if
        if d:
            e: R.Tensor((n, 4), dtype="float32") = Module.twice(x)
        else:
            # Above an alias
            e = b
        # Above the result
        return (e, R.shape([m]))

    @R.function(private=True)
    def twice(x: R.Tensor(("rows", 4), dtype="float32")) -> R.Tensor(("rows", 4), dtype="float32"):
        rows = T.int64()
        gv: R.Tensor((rows, 4), dtype="float32") = R.multiply(x, R.const(2.0, "float32"))
        return gv
'''


def test_a_printed_module_reads_back_as_the_same_text():
    module = from_source(EVERYTHING)
    assert module.script() == EVERYTHING
    assert_round_trips(module)


class M(T.Dim): ...


def test_the_typed_spelling_is_the_classic_one():
    @R.function
    def typed(x: R.Tensor[T.float32, M, L[4]]) -> tuple[R.Tensor[T.float32, M], R.Tensor[T.int64]]:
        return R.sum(x, 1), R.argmax(x)

    assert_structural_equal(typed, graph(X, "return R.sum(x, 1), R.argmax(x)"))
    assert "x: R.Tensor[T.float32, M, L[4]]" in typed.script("typed")


def test_members_call_later_ones_whose_results_are_inferred():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((3, 4), "float32")):
            cls = Module
            return cls.doubled(Module.doubled(R.emit_te(topi.exp, x)))

        @R.function
        def doubled(x: R.Tensor(("n", 4), "float32")):
            return R.concat((x, x))

    assert str(Module["main"].ret_struct_info) == 'R.Tensor((12, 4), dtype="float32")'
    assert calls(Module["main"]) == ["exp", "doubled", "doubled"]
    assert list(Module.kernels()) == ["exp"]
    assert_round_trips(Module)


@pytest.mark.parametrize(
    ("lines", "same"),
    [
        (
            ["a, b = R.split(x, 2, 1)", "return a"],
            ["t = R.split(x, 2, 1)", "a = t[0]", "b = t[1]", "return a"],
        ),
        (["for i in range(2):", "    x += i", "return x"], ["a = x + 0", "b = a + 1", "return b"]),
        (["if len('ab') == 2:", "    return x", "return -x"], ["return x"]),
        (["if c:", "    return x", "return -x"], ["if c:", "    r = x", "else:", "    r = -x", "return r"]),
        (["if c:", "    x = -x", "return x"], ["if c:", "    r = -x", "else:", "    r = x", "return r"]),
        (["shape = (n * 2, 2)", "return R.reshape(x, shape)"], ["return R.reshape(x, R.shape([n * 2, 2]))"]),
        (
            ["s = R.sum(x, 0)", "y: R.Tensor(('m',)) = s", "return y"],
            ["s = R.sum(x, 0)", "y = R.match_cast(s, R.Tensor(('m',)))", "return y"],
        ),
    ],
)
def test_python_means_what_it_means(lines, same):
    function = graph(f"{X}, {C}", *lines)
    assert_structural_equal(function, graph(f"{X}, {C}", *same))
    assert_round_trips(function)


@pytest.mark.parametrize("dtype", ["bool", "uint64", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (300, 400)])
def test_constants_keep_every_bit(dtype, shape):
    kind = relax.const(0, dtype).data.dtype
    raw = np.random.default_rng(0).integers(
        0, 2 if dtype == "bool" else 256, (*shape, kind.itemsize), "uint8"
    )
    constant = relax.const(raw.view(kind).reshape(shape))
    function = relax.Function([], constant, constant.struct_info)
    assert from_source(function.script()).body.body.data.tobytes() == raw.tobytes()
    assert_structural_equal(function, from_source(function.script()))


def test_numbers_and_nested_tuples_can_be_printed():
    assert_round_trips(graph(f"{X}, k: T.int32", "t = (x, (x, n))", "return t[1][1], (), x * k, k + 1"))


def test_any_name_can_be_printed():
    size, other = primscript.tir.Var("R", "int64"), primscript.tir.Var("R", "int64")
    x = relax.Var("float", R.Tensor((size, other), "float32"))
    bb = relax.BlockBuilder()
    with bb.function('odd "name"', [x]):
        odd = bb.emit_func_output(bb.emit(R.clip(x, 0, float("inf")), "class"))
    with bb.function("main", [x]):
        bb.emit_func_output(bb.emit(odd(x), "Module"))
    assert_round_trips(bb.get())


@pytest.mark.parametrize(
    ("lines", "line", "message"),
    [
        (["y = x", "return R.matmul(x, R.ones([5, 2]))"], 4, r"\(n, 4\).* and .*\(5, 2\)"),
        (["y: R.Tensor((2, 5), 'float32') = x", "return y"], 3, r"expected R.Tensor\(\(2, 5\).*\(n, 4\)"),
        (["y = R.match_cast(x, R.Shape())", "return y"], 3, "expected R.Shape"),
        (["with R.dataflow():", "    y = -x", "return y"], 5, "pass it to R.output"),
        (["with R.dataflow():", "    y = -x", "z = y", "return x"], 5, "pass it to R.output"),
        (["with R.dataflow():", "    return x"], 4, "after the dataflow block"),
        (["with R.dataflow():", "    if c:", "        x = -x", "return x"], 4, "cannot hold an `if`"),
        (["R.call_packed('f', x)", "return x"], 3, "pure=False"),
        (["m = T.int64()", "y = R.zeros((m,))", "return y"], 4, "size `m` has no value"),
        (["if c:", "    y = x", "return y"], 5, "only one branch"),
        (["if x:", "    x = -x", "return x"], 3, "no dimensions"),
        (["if c:", "    x = -x", "else:", "    return x", "return x"], 3, "the other must too"),
        (["x[0] = 1"], 3, "only to names"),
        (["while c:", "    pass"], 3, "While"),
        (["y = x"], 3, "must end with a `return`"),
        (["return R.exp(xx)"], 3, "did you mean `x`"),
        (["return R.mathmul(x, x)"], 3, "did you mean `matmul`"),
        (["return R.call_tir(x, (x,), R.Tensor((1,), 'int8'))"], 3, "takes a kernel"),
        (["return R.call_dps_packed('f', x, R.Tensor(ndim=1))"], 3, "needs a shape and a dtype"),
    ],
)
def test_mistakes_show_their_line(lines, line, message):
    with pytest.raises(primscript.Error, match=message) as raised:
        graph(f"{X}, {C}", *lines)
    assert raised.value.span.position[0] == line


def test_signatures_are_checked():
    with pytest.raises(TypeError, match=r"must return R.Tensor\(\(n, 5\)"):
        from_source(f'@R.function\ndef f({X}) -> R.Tensor(("n", 5), "float32"):\n    return x')
    with pytest.raises(NameError, match="size `n` has no value"):
        graph('x: R.Tensor(("n * 2",), "int8")', "return x")
    with pytest.raises(TypeError, match=r"argument 1 of `twice` must be R.Tensor\(\(m, 4\)"):
        from_source(EVERYTHING.replace("twice(x)", "twice(z)"))


def test_a_long_expression_needs_no_recursion():
    assert len(graph("x: R.Tensor((), 'int32')", f"return {' + '.join(['x'] * 1100)}").body.bindings) == 1099


def test_kernels_alone_do_not_load_graphs():
    code = "import sys, primscript.script as s; s.from_source('@T.prim_func\\ndef f(): pass').script(); print(sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "primscript.script.tir" in loaded and "primscript.ir.graph" not in loaded


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("x if n > 2 else -x", "an `if` statement"),
        ("R.zeros(x.shape)", "write x.struct_info.shape"),
        ("R.shape_of(x)[0]", "struct_info.values"),
    ],
)
def test_habits_from_numpy_get_advice(text, advice):
    with pytest.raises(primscript.Error, match=advice):
        graph('x: R.Tensor(("n",), "float32")', f"return {text}")


def test_calling_a_graph_function_says_how_to_run_it():
    with pytest.raises(primscript.Error, match=r"primscript\.compile"):
        graph("", "return ()")()
