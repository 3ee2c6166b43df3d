"""The stubs of `R` say what the implementation does, and TVM reads the "tvm" print of a graph."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

from primscript import script
from primscript.script import relax as R
from tests.support.graphs import floats, graph, run

HINTS = Path(script.__file__).parent / "hints"
GROUPS = {"tensors": R, "operators": R, "nn": R.nn, "image": R.image, "memory": R.memory}


def stubs(name):
    """Each public name of a stub, with its definitions and its docstring."""
    body = ast.parse((HINTS / f"{name}.pyi").read_text(encoding="utf-8")).body
    found, public = {}, None
    for item, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(item, ast.FunctionDef | ast.ClassDef):
            found.setdefault(item.name, ([], ast.get_docstring(item)))[0].append(item)
        elif isinstance(item, ast.AnnAssign) and item.value is None:  # it has a protocol's `__call__`
            found[item.target.id] = found[item.annotation.id][0][0].body, following.value.value
        elif isinstance(item, ast.Assign) and isinstance(item.value, ast.Name):
            found[item.targets[0].id] = found[item.value.id]
        elif isinstance(item, ast.Assign) and item.targets[0].id == "__all__":
            public = ast.literal_eval(item.value)
    return {name: found[name] for name in public or found if not name.startswith("_")}


def test_the_stubs_have_every_name():
    assert sorted([*stubs("tensors"), *stubs("operators"), "image", "memory", "nn"]) == R.__all__
    for group in ("nn", "image", "memory"):
        assert {*stubs(group), "_title"} == set(vars(GROUPS[group]))


@pytest.mark.parametrize("group", GROUPS)
def test_the_stubs_have_the_real_parameters_and_docstrings(group):
    for name, (definitions, doc) in stubs(group).items():
        real = getattr(GROUPS[group], name)
        assert doc and (inspect.isclass(real) or doc == inspect.getdoc(real)), name
        if inspect.isclass(real):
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
