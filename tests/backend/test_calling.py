"""Results, keywords, defaults, variants and strides: on each way of running a kernel."""

import itertools
import pickle
import sys
from typing import TypeVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import primscript
from primscript import runtime
from primscript.ir import assert_structural_equal
from primscript.script import from_source
from primscript.script import ir as I
from primscript.script import relax as R
from primscript.script import tir as T
from tests.support import gpu

F = TypeVar("F", T.float32, np.float64)


class M(T.Dim): ...


class N(T.Dim): ...


@T.prim_func
def affine(X: T.Buffer[F, M, N], B: T.Buffer[F, N] | None = None, *, scale: F = 2.0) -> T.Buffer[F, M, N]:
    Y = T.alloc_buffer((M, N), F)
    for i, j in T.grid(M, N):
        Y[i, j] = X[i, j] * scale
        if B is not None:
            Y[i, j] += B[j]
    return Y


@T.prim_func
def steps(X: T.Buffer[np.float32, N], lag: T.int32 = 1) -> tuple[T.Buffer[T.float32, int], T.int32]:
    Y = T.alloc_buffer((N - lag,), "float32")
    rises = 0
    for i in range(N - lag):
        Y[i] = X[i + lag] - X[i]
        rises += Y[i] > 0
    return Y, rises


@T.prim_func
def composed(X: T.Buffer[T.float32, M, N]):
    if X[0, 0] < 0:
        return X[0], X[1, 1:], 0
    D, count = steps(affine(X, scale=3.0)[1])
    return affine(X, X[0])[1], D, count


@T.prim_func
def double(X: T.Buffer[T.float32, M, N]) -> T.Buffer[T.float32, M, N]:
    Y = T.alloc_buffer((M, N))
    Y[:] = 2 * X
    return Y


x = np.arange(12, dtype="float32").reshape(3, 4) ** 2
WAYS = {
    "direct": lambda kernel: kernel,
    "interpreted": primscript.interpret,
    "llvm": primscript.compile,
    "c": lambda kernel: primscript.compile(kernel, "c"),
    "pickled": lambda kernel: pickle.loads(pickle.dumps(kernel)),
    **{d: lambda kernel, d=d: from_source(kernel.script(d)) for d in ("classic", "typed")},
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_results_keywords_defaults_and_variants(way):
    run, differences = way(affine), way(steps)
    for _ in range(2):  # the second call is native
        assert type(run(x)) is np.ndarray and run(x.astype("float64")).dtype == "float64"
        assert_array_equal(run(x), 2 * x)
        assert_array_equal(run(scale=-1, B=x[1], X=x), x[1] - x)
        assert_array_equal(run(x, None), 2 * x)
        for given, wanted in (((), [1, 3, 5]), ((2,), [4, 8]), ((4,), [])):
            found, count = differences(x[0], *given)
            assert (found.tolist(), count, type(count)) == (wanted, len(wanted), int)
    assert [np.ravel(part).tolist() for part in way(composed)(x)] == [[32, 51, 76, 107], [27, 33, 39], [3]]
    assert [np.ravel(part).tolist() for part in way(composed)(x - 1)] == [[-1, 0, 3, 8], [24, 35, 48], [0]]


@T.prim_func
def noisy(X: T.Buffer[T.float32, M, N]):
    Y = T.alloc_buffer((M, N))
    for i, row in enumerate(X):
        Y[i] = [T.erfc(x / 99) + T.cbrt(x) + T.lgamma(x + 1) * T.random(i, j) for j, x in enumerate(row)]
    return Y, Y[0] * 2


@pytest.mark.parametrize("kind", gpu.RUNNABLE)
def test_results_and_gradients_are_on_the_arguments_device(kind, monkeypatch):
    device = gpu.open_gpu(kind, monkeypatch)
    for kernel, args in ((noisy, [x]), (primscript.grad(noisy), [x + 1, x, x[0]])):
        wanted = primscript.interpret(kernel)(*args)
        found = primscript.compile(kernel, kind)(*(runtime.tensor(arg, device) for arg in args))
        for result, value in zip(*((found, wanted) if kernel is noisy else ([found], [wanted])), strict=True):
            assert result.device == device
            assert_allclose(result.numpy(), value, 1e-4, 1e-4)


@pytest.mark.parametrize("kernel", [affine, steps, double])
@pytest.mark.parametrize("dialect", ["classic", "typed", "tvm"])
def test_they_print_and_parse_back(kernel, dialect):
    assert_structural_equal(from_source(kernel.script(dialect)), kernel)


def test_a_result_that_is_allocated_to_be_returned_is_not_copied():
    assert "alloc" not in primscript.lower(double).script("tvm")


def test_results_are_freed_and_are_the_callers_own():
    results = [steps(x[0])[0] for _ in range(3)] + [double(x) for _ in range(3)]
    assert {sys.getrefcount(result) for result in results} == {3} and results[-1].flags.owndata


def test_a_built_kernel_also_takes_its_results_and_a_library_keeps_them(tmp_path):
    built, out = primscript.compile(double), np.empty_like(x)
    assert built(x, out) is None and np.array_equal(out, 2 * x)
    assert type(built(runtime.tensor(x))) is runtime.Tensor
    primscript.compile(steps).export_library(tmp_path / "steps.so")
    assert runtime.load_module(tmp_path / "steps.so")(X=x[0])[1] == 3
    assert "int32_t lag, float* Y, int32_t* result" in (tmp_path / "steps.h").read_text()


def test_specialize_fixes_dtypes_and_options():
    wide = affine.specialize({F: "float64"})
    plain = wide.specialize({"B": None, "scale": 3, N: 4})
    assert [param.name for param in plain.params] == ["X", "Y"] and plain.name == "affine"
    assert_array_equal(plain(x.astype("float64")), 3 * x)
    with pytest.raises(TypeError, match="one of float32, float64, not int8"):
        affine.specialize({"F": np.int8})


def test_graphs_and_modules_call_kernels_that_return():
    @I.ir_module
    class Module:
        twice = double

        @T.prim_func
        def half(X: T.Buffer[T.float32, M, N], by: T.float32 = 0.5) -> T.Buffer[T.float32, M, N]:
            return X * by

        @T.prim_func
        def same(X: T.Buffer[T.float32, M, N]) -> T.Buffer[T.float32, M, N]:
            return Module.half(Module.twice(X))

        @R.function
        def main(a: R.Tensor(("m", 4), "float32")):
            m = T.int64()
            b = R.call_tir(Module.twice, (a,), R.Tensor((m, 4), "float32"))
            c = R.call_tir(Module.half, (R.add(b, b),), R.Tensor((m, 4), "float32"))
            return R.call_tir(Module.same, (c,), R.Tensor((m, 4), "float32"))

    assert_array_equal(np.asarray(primscript.compile(Module)["main"](x)), 2 * x)
    assert_structural_equal(from_source(Module.script()), Module)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: double(x, x), r"takes 1 arguments \(X\), but is given 2"),
        (lambda: steps(lag=1), "no `X`"),
        (lambda: steps(x[0], lags=1), "did you mean `lag`"),
        (lambda: steps(x[0], X=x[0]), "given `X` twice"),
        (lambda: steps(x[0], 9), "would have shape"),
        (lambda: steps(x[0], "1"), "expected a number"),
        (lambda: double([1.0]), "expected an array"),
        (lambda: double(x[0]), "expected shape"),
        (lambda: affine(x.astype("int32")), "expected float32 or float64, but found int32"),
        (lambda: affine(x, x[0].astype("float64")), "`B`: expected .*float32"),
    ],
)
def test_wrong_calls(call, message):
    double(x), steps(x[0])
    with pytest.raises(primscript.Error, match=message):
        call()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(X: B) -> B:\n    pass", "must end by returning"),
        ("(X: B) -> B:\n    return X, X", "returns buffer"),
        ("(X: B) -> T.Buffer((4,), 'int32'):\n    return X", "declared int32"),
        ("(X: B) -> T.Buffer((5,)):\n    return X", "must have shape"),
        ("(X: B) -> T.Buffer((4, 1)):\n    return X", "must have shape"),
        ("(X: B):\n    return X[: T.int32(X[0])]", "large enough, and a count"),
        ("(X: B):\n    if X[0] > 0:\n        return\n    return X", "returns nothing"),
        ("(X: B = 0):\n    pass", "only default is None"),
        ("(X: B | None):\n    X[0] = 1", "where X is None"),
    ],
)
def test_wrong_definitions(text, message):
    with pytest.raises(primscript.Error, match=message):
        from_source(f"@T.prim_func\ndef f{text}", {"B": T.Buffer((4,))})


def views(base):
    yield from (base[:6, :8], base[:8, :6].T, np.asfortranarray(base[:6, :8]), base[::2, ::2][:6, :8])
    yield from (base[:6, :8][::-1], base[:8, :6].T[::-1, ::-1], np.broadcast_to(base[0, :8], (6, 8)))


def test_a_direct_call_takes_any_strides():
    @T.prim_func
    def gram(A: T.Buffer[T.float32, M, N], B: T.Buffer[T.float32, M, N], C: T.Buffer[T.float32, M, M]):
        for i, j in T.grid(M, M):
            C[i, j] = 0
            for k in range(N):
                C[i, j] += A[i, k] * B[j, k]

    base = np.random.default_rng(0).random((16, 16), "float32")
    for a, b in zip(views(base), itertools.islice(itertools.cycle(views(base)), 3, None), strict=False):
        whole = np.zeros((12, 6), "float32")
        gram(a, b, whole[::-2].T)
        assert_allclose(whole[::-2].T, a @ b.T, 1e-5)
        assert not whole[::2].any()


def test_views_that_overlap_run_as_written_and_pointers_get_copies():
    @T.prim_func
    def copy(A: T.Buffer[T.float32, N], B: T.Buffer[T.float32, N]):
        B[:] = A

    @T.prim_func
    def flat(A: T.Buffer[T.float32, M, N], B: T.Buffer[T.float32, M, N]):
        for i in range(M * N):
            B.view(-1)[i] = A.view(-1)[i]

    row, out = np.arange(4, dtype="float32"), np.zeros((3, 4), "float32")
    copy(row[::-1], row)
    assert row.tolist() == [3, 2, 2, 3]
    flat(x.T, out.T)
    assert_array_equal(out, x)
    with pytest.raises(primscript.Error, match="overlaps"):
        flat(out[::-1], out)
