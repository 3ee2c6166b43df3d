"""Kernels on PyTorch's tensors, and as its operators."""

import subprocess
import sys
from typing import TypeVar

import pytest

import primscript
from primscript.script import tir as T

torch = pytest.importorskip("torch")
from primscript.torch import custom_op  # noqa: E402

F = TypeVar("F", torch.bfloat16, T.float32, T.float64)


class M(T.Dim): ...


class N(T.Dim): ...


@T.prim_func
def norm(X: T.Buffer[F, M, N], W: T.Buffer[F, N] | None = None, eps: T.float64 = 1e-5) -> T.Buffer[F, M, N]:
    Y = T.alloc_buffer((M, N), F)
    for i in range(M):
        total = 0.0
        for x in X[i]:
            total += x * x
        Y[i] = X[i] * T.rsqrt(total / N + eps)
        if W is not None:
            Y[i] *= W
    return Y


@T.prim_func
def picked(X: T.Buffer[T.float64, M, N], K: T.Buffer[T.int64, M], skip: T.int64):
    total, last = 0.0, 0
    for i in range(M):
        total += X[i, K[i]] ** 2
        last = K[i]
    return total, X[:, skip:] * 2, last


@T.prim_func
def bump(X: T.Buffer[T.float32, N], by: T.float32 = 1.0):
    X[:] += by


@T.prim_func
def square(X: T.Buffer[T.float32, N]) -> T.Buffer[T.float32, N]:
    return X * X


def leaves(*shapes, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def expected(x, w=None):
    return torch.nn.functional.rms_norm(x, x.shape[1:], w, 1e-5)


def test_tensors_in_give_tensors_out():
    for _ in range(2):
        x = torch.rand(5, 3).T
        torch.testing.assert_close(norm(x), expected(x))
        assert (
            norm(x.bfloat16()).dtype == torch.bfloat16
            and norm(x.numpy(), x[0]).__class__.__name__ == "ndarray"
        )


def test_a_bare_kernel_takes_a_parameter_only_with_gradients_off():
    weight = torch.nn.Parameter(torch.ones(4))
    for _ in range(2):
        version = weight._version
        with torch.no_grad():
            bump(weight)
        with torch.inference_mode():
            square(weight)
        assert weight._version > version
        with pytest.raises(TypeError, match="custom_op"):
            square(weight)
    assert weight.tolist() == [3] * 4


def test_a_view_of_freed_storage_is_refused_after_native_calls():
    whole = torch.ones(64)
    view = whole[8:12]
    bump(view), bump(view)
    whole.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="no memory"):
        bump(view)


def test_operators_pass_pytorchs_checks():
    (x, w), k = leaves((3, 5), (5,)), torch.tensor([0, 4, 4])
    for op, args in ((norm, (x, w)), (norm, (x,)), (norm, (x.T, None, 0.5)), (picked, (x, k, 2))):
        torch.library.opcheck(custom_op(op), args)
        assert torch.autograd.gradcheck(custom_op(op), args)
    assert torch.autograd.gradgradcheck(custom_op(picked), (x, k, 1))
    torch.testing.assert_close(custom_op(norm)(x, W=w), expected(x, w))


def test_mutation_comes_from_the_body():
    op, x = custom_op(bump), torch.zeros(3)
    torch.library.opcheck(op, (x, 2.0))
    op(x)
    assert x.tolist() == [1] * 3 and "Tensor(a0!) X" in str(op._schema)
    with pytest.raises(TypeError, match="return the result"):
        op(torch.zeros(3, requires_grad=True) + 1)


def test_compile_with_dynamic_shapes_and_export():
    op, graphs = custom_op(norm), []

    class Model(torch.nn.Module):
        def forward(self, x, w):
            return op(x + 1, w).sum(1)

    def backend(graph, examples):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    compiled = torch.compile(Model(), fullgraph=True, dynamic=True, backend=backend)
    for rows, columns in ((3, 5), (7, 9)):
        args = leaves((rows, columns), (columns,))
        wanted = torch.autograd.grad(expected(args[0] + 1, args[1]).sum(), args)
        torch.testing.assert_close(torch.autograd.grad(compiled(*args).sum(), args), wanted)
    exported = torch.export.export(Model(), tuple(args), dynamic_shapes=({0: torch.export.Dim("rows")}, None))
    x = torch.rand(20, 9, dtype=torch.float64)
    torch.testing.assert_close(exported.module()(x, args[1]), Model()(x, args[1]))
    assert len(graphs) == 1


def test_autocast_converts_to_a_variant():
    x, w = leaves((4, 4), (4,), dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        results = custom_op(norm)(x @ x), custom_op(norm)(x @ x, w), custom_op(square)((x @ x)[0])
    assert [result.dtype for result in results] == [torch.bfloat16, torch.float32, torch.float32]
    sum(result.sum() for result in results).backward()
    assert x.grad.dtype == torch.float32


def test_a_backward_of_ones_own():
    @T.prim_func
    def through(X: T.Buffer[T.float32, N], G: T.Buffer[T.float32, N]):
        return G

    (x,) = leaves((3,), dtype=torch.float32)
    for backward, wanted in ((through, 1), (lambda x, g: 5 * g, 5)):
        assert torch.autograd.grad(custom_op(square, backward)(x).sum(), x)[0].tolist() == [wanted] * 3


@pytest.mark.parametrize(
    "kernel", [square.with_attr("new", 1), norm.with_attr("new", 1), primscript.compile(square)]
)
def test_a_bare_kernel_is_one_graph_break(kernel):
    torch._dynamo.reset()
    counters, shape = (
        torch._dynamo.utils.counters,
        (4,) if kernel is not norm and "norm" not in repr(kernel) else (1, 4),
    )
    counters.clear()
    compiled = torch.compile(lambda x: kernel(x - 1) + 1, backend="eager")
    for _ in range(2):
        assert compiled(torch.full(shape, 2.0)).round().flatten().tolist() == [2] * 4
    assert sum(counters["graph_break"].values()) == 1 and counters["frames"]["total"] < 8


def test_primscript_does_not_import_pytorch():
    text = "import sys, primscript; from primscript import *; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", text], text=True) == "False\n"


def test_forward_mode_is_refused_and_not_zero():
    @T.prim_func
    def square(X: T.Buffer((3,))):
        return X * X

    with pytest.raises(TypeError, match="forward-mode"):
        torch.func.jvp(custom_op(square), (torch.ones(3),), (torch.ones(3),))
