"""PyTorch learns of a kernel's writes, and never traces past a kernel."""

import numpy as np
import pytest

import primscript as ps
from primscript.script import relax as R
from primscript.script import tir as T

torch = pytest.importorskip("torch")


@T.prim_func
def double(X: T.Buffer(("n",)), Y: T.Buffer(("n",))):
    for i in range(len(X)):
        Y[i] = 2 * X[i]


def doubled(x):
    y = torch.empty_like(x)
    double(x, y)
    return y


def loaded(folder):
    ps.compile(double).export_library(folder / "double.so")
    return ps.runtime.load_module(folder / "double.so")


@pytest.mark.parametrize(
    "make",
    [
        lambda _: double,
        lambda _: ps.compile(double),
        lambda _: ps.compile(double).time_evaluator(number=1),
        lambda _: ps.interpret(double),
        loaded,
    ],
)
def test_only_what_is_written_gets_a_new_version(make, tmp_path):
    call, x, whole = make(tmp_path), torch.ones(4), torch.ones(8)
    for _ in range(2):
        weight = torch.ones(4, requires_grad=True)
        reads_x, reads_y = (weight * x).sum(), (weight * whole[:4]).sum()
        call(x, whole[:4])
        reads_x.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            reads_y.backward()


def test_modes_that_record_nothing_are_accepted():
    from torch.utils.flop_counter import FlopCounterMode

    for mode in (torch.inference_mode(), FlopCounterMode(display=False), torch.device("cpu")):
        with mode:
            assert doubled(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.filterwarnings("ignore")
def test_tracing_is_refused():
    from torch.fx.experimental.proxy_tensor import make_fx

    def with_tangent(x):
        with torch.autograd.forward_ad.dual_level():
            doubled(torch.autograd.forward_ad.make_dual(x, x))

    def faked(x):
        with torch._subclasses.FakeTensorMode() as mode:
            doubled(mode.from_tensor(x))

    for trace, words in [
        (make_fx(doubled), "tracing"),
        (make_fx(doubled, pre_dispatch=True), "tracing"),
        (make_fx(doubled, tracing_mode="symbolic"), "tracing"),
        (lambda x: torch.jit.trace(doubled, x), "tracing"),
        (torch.func.functionalize(lambda x: doubled(x[1:])), "no memory"),
        (lambda x: torch.vmap(doubled)(x[None]), "no memory"),
        (faked, "FakeTensor"),
        (with_tangent, "gradient"),
    ]:
        with pytest.raises(ps.Error, match=f"`X`: .*{words}"):
            trace(torch.ones(4))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int64", "bool"])
def test_a_tensor_as_a_constant(dtype):
    made = R.const(torch.tensor([[0, 1], [1, 1]]).to(getattr(torch, dtype)).T)
    assert (made.data.dtype.name, made.data.tolist()) == (dtype, [[0, 1], [1, 1]])


def test_a_parameter_is_a_constant_and_a_tensor_with_no_elements_is_not():
    np.testing.assert_array_equal(R.const(torch.nn.Parameter(torch.ones(2))).data, [1, 1])
    with pytest.raises(ps.Error, match="cannot make a constant"):
        R.const(torch.ones(2, device="meta"))
