"""The stubs of `R` say what the implementation does, and TVM reads the "tvm" print of a graph."""

import ast
import inspect
import re

import numpy as np
import pytest

from primscript.script import relax as R
from tests.support.graphs import floats, graph, run
from tests.support.stubs import declared

GROUPS = {"": R, "nn": R.nn, "image": R.image, "memory": R.memory}


def stubs(group):
    if group:
        return declared("primscript.script.hints.operators", f"_{group.title()}")
    return declared(R.__name__)


def test_the_stubs_have_every_name():
    assert sorted(stubs("")) == R.__all__
    for group in ("nn", "image", "memory"):
        assert {*stubs(group), "_title"} == set(vars(GROUPS[group]))


@pytest.mark.parametrize("group", GROUPS)
def test_the_stubs_have_the_real_parameters_and_docstrings(group):
    for name, (definitions, doc) in stubs(group).items():
        real = getattr(GROUPS[group], name)
        assert doc and (not definitions or doc == inspect.getdoc(real)), name
        if not definitions:
            continue
        params, seen = inspect.signature(real).parameters, set()
        for definition in definitions:
            assert ast.unparse(definition.returns) not in ("Any", "_Any"), name
            given = definition.args
            seen.update(arg.arg for arg in ast.walk(given) if isinstance(arg, ast.arg))
            positional = [arg.arg for arg in given.args if arg.arg != "self"]
            assert positional == list(params)[: len(positional)], name
            for key, default in zip(reversed(positional), reversed(given.defaults), strict=False):
                if ast.literal_eval(default) is ...:  # the 1d, 2d and 3d forms share a definition
                    assert key.endswith("layout") and re.search("(conv|pool)[123]d", name), name
                else:
                    assert ast.literal_eval(default) == params[key].default, name
        assert seen - {"self"} == set(params), name


def test_tvm_computes_the_same_from_the_tvm_print(monkeypatch):
    tvm = pytest.importorskip("tvm")
    monkeypatch.setenv("PRIMSCRIPT_INTERPRET", "1")
    function = graph(
        'x: R.Tensor(("n", 4), "float32"), c: R.Tensor((), "bool")',
        "with R.dataflow():",
        "    a = R.nn.softmax(x @ R.const(np.arange(80.0).reshape(4, 20) / 99, 'float32'))",
        "    b = R.reshape(a, (n * 2, 10)) + R.ones([10])",
        "    R.output(b)",
        "if c:",
        "    b = R.clip(b, 0, 1.05)",
        "return b",
    )
    x, module = floats(3, 4), tvm.script.from_source(function.script("tvm"))
    built = tvm.compile(tvm.IRModule({"main": module}), "llvm")
    theirs = tvm.relax.VirtualMachine(built, tvm.cpu())["main"](*map(tvm.runtime.tensor, (x, np.array(True))))
    np.testing.assert_allclose(run(function, x, np.array(True)), theirs.numpy(), rtol=1e-5)
