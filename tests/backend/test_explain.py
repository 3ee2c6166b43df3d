"""`explain` speaks in the user's names and lines, of every target and of the version that a call gets."""

import numpy as np
import pytest

import primscript
from primscript.cli import main
from primscript.script import from_source
from tests.support.scripts import load, parse

KERNELS = """\
from primscript.script import tir as T
class N(T.Dim): ...
@T.prim_func
def smooth(X: T.Buffer((N,)), Carry: T.Buffer((N,)), At: T.Buffer((N,), "int32")):
    for n in range(1, N):
        Carry[n] = Carry[n - 1] * 0.5 + X[n]
    for n in range(N):
        Carry[At[n]] = X[n]
@T.prim_func
def double(X: T.Buffer((N,)), Y: T.Buffer((N,))):
    for n in range(N):
        Y[n] = X[n] * 2
"""
GRAPH = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((64, 64), "float32")):
        return R.matmul(x, x)
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    return tmp_path / "kernels.py"


def test_a_refusal_gives_the_line_the_cause_and_the_remedy(path):
    report = primscript.explain(load(path).smooth)
    assert "kernels.py:5: loop `n` stays serial: it reads `Carry[n - 1]`" in report
    assert "kernels.py:7: one thread; no vectors; bounds of `Carry[At[n]]` checked at each access" in report
    assert "if they never do, write T.parallel" in report


def test_a_gpu_has_launches_and_the_same_names(path):
    assert "reads `Carry[n - 1]`" in primscript.explain(load(path).smooth, "cuda")
    assert "blocks of 256 threads" in primscript.explain(load(path).double, "cuda")


def test_hexagon_names_the_axis_of_its_vectors():
    func = parse("for i in range(4096):\n    X[i] += 1", 'X: T.Buffer(4096, "int16")')
    assert "vectors along `i`" in primscript.explain(func, "hexagon")


def test_arguments_choose_the_version(path):
    double, x = load(path).double, np.ones(1000, "f4")
    for args, words in [
        ((x, x.copy()), "for N = 1000\n"),
        ((x, x), "`X` and `Y` the same array"),
        ((x[1:], x[:-1]), "overlap in part"),
        ((x[:3], x[3:6]), "the call is tiny"),
    ]:
        assert words in primscript.explain(double, args=args)


def test_a_graph_is_explained_by_its_kernels():
    assert "register tile" in primscript.explain(from_source(GRAPH))


def test_the_command(path, capsys):
    assert main(["explain", str(path), "--set", "N=5000"]) == 0
    assert "`double` on llvm, for N = 5000" in capsys.readouterr().out


def test_an_export_says_when_its_loops_are_unscheduled(path):
    double = load(path).double
    with pytest.warns(UserWarning, match="`double` are exported unscheduled"):
        primscript.compile(double).export_library(path.with_name("plain.so"))
