"""Each operator of `topi` against NumPy."""

import numpy as np
import pytest

import primscript as ps
from primscript import te, topi
from tests.support.tensors import check_operator, evaluate, placeholders, sample

X, Y, M = sample(2, 3, 4), sample(3, 1, seed=1), sample(4, 5)
I, J = sample(3, 4, dtype="int32"), sample(4, dtype="int32", seed=2) | 1
NANS = np.array([[1, np.nan, 3, np.nan], [-np.inf] * 4, [2, 7, 7, 0]], "float32")
PICKS = np.array([[2, 0], [1, 1]], "int32")
WILD = np.array([-1, 7, 2], "int64")
SAME_NAME = (
    "add subtract multiply divide maximum minimum less less_equal greater greater_equal equal not_equal"
)


@pytest.mark.parametrize("name", SAME_NAME.split())
def test_broadcast_arithmetic(name):
    check_operator(getattr(topi, name), getattr(np, name)(X, Y), X, Y)


@pytest.mark.parametrize(
    "name",
    [
        "abs",
        "exp",
        "log",
        "log2",
        "log10",
        "sqrt",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "atanh",
        "floor",
        "ceil",
        "trunc",
        "round",
        "negative",
        "sign",
        "isnan",
        "isinf",
        "isfinite",
        "logical_not",
    ],
)
def test_unary(name):
    x = np.array([0, 0.5, -0.25, 2.5, np.nan, np.inf], "float32")
    numpy_name = f"arc{name[1:]}" if name[0] == "a" and name != "abs" else name
    with np.errstate(all="ignore"):
        check_operator(getattr(topi, name), getattr(np, numpy_name)(x), x)


CASES = {
    "operators": (lambda a, b: -(2 - a * b) / 3 + 1, -(2 - X * Y) / 3 + 1, X, Y),
    "floor_divide": (topi.floor_divide, I // J, I, J),
    "floor_mod": (topi.floor_mod, I % J, I, J),
    "mod": (topi.mod, np.fmod(I, J), I, J),
    "integer divide": (topi.divide, np.trunc(I / J), I, J),
    "integer power": (lambda a, b: topi.power(a, topi.abs(b)), I ** abs(J), I, J),
    "float power": (lambda a: topi.power(2, a), 2**X, X),
    "logical_xor": (topi.logical_xor, np.logical_xor(I, J), I, J),
    "bits": (lambda a, b: topi.bitwise_xor(topi.left_shift(a, 2), b), (I << 2) ^ J, I, J),
    "log_add_exp": (lambda a: topi.log_add_exp(a, a), NANS + np.log(2), NANS),
    "where": (lambda a, b: topi.where(topi.greater(a, 0), a, b), np.where(X > 0, X, Y), X, Y),
    "clip": (lambda a: topi.clip(a, -2.0, 3), I.clip(-2, 3), I),
    "cast": (lambda a: (a * 9).astype("int8"), (X * 9).astype("int8"), X),
    "reinterpret": (lambda a: topi.reinterpret(a, "int32"), X.view("int32"), X),
    "elemwise_sum": (lambda a: topi.elemwise_sum([a, a, a]), 3 * X, X),
    "sum of all": (topi.sum, X.sum(), X),
    "sum of nothing": (lambda a: topi.sum(a, 1), np.zeros(2), sample(2, 0)),
    "sum over no axis": (lambda a: topi.sum(a, []), X, X),
    "count": (lambda a: topi.sum(topi.greater(a, 0), -1), (X > 0).sum(-1), X),
    "prod": (lambda a: topi.prod(a, (2, 0), True), X.prod((0, 2), keepdims=True), X),
    "max": (lambda a: topi.max(a, 1), NANS.max(1), NANS),
    "min": (lambda a: topi.min(a, 0), I.min(0), I),
    "all": (lambda a: topi.all(a, 1), I.all(1), I),
    "any": (lambda a: topi.any(topi.greater(a, 4), 0), (I > 4).any(0), I),
    "argmax": (lambda a: topi.argmax(a, 1), NANS.argmax(1), NANS),
    "argmin": (lambda a: topi.argmin(a, 1, True), NANS.argmin(1, keepdims=True), NANS),
    "last argmax": (lambda a: topi.argmax(a, 1, select_last_index=True), [3, 3, 2], NANS),
    "argmax of all": (topi.argmax, X.argmax(), X),
    "cumsum": (lambda a: topi.cumsum(a, 1), X.cumsum(1), X),
    "flat cumsum": (topi.cumsum, I.cumsum(), I),
    "exclusive cumsum": (lambda a: topi.cumsum(a, -1, "int64", True), I.cumsum(-1) - I, I),
    "cumprod": (lambda a: topi.cumprod(a, 0), I.cumprod(0), I),
    "reshape": (lambda a: topi.reshape(a, (a.shape[2], -1)), X.reshape(4, 6), X),
    "reshape to one": (lambda a: topi.reshape(a, ()), 5, np.array([[5]], "int32")),
    "transpose": (lambda a: topi.transpose(a, (2, 0, 1)), X.transpose(2, 0, 1), X),
    "reversed dimensions": (topi.transpose, X.T, X),
    "expand_dims": (lambda a: topi.expand_dims(a, -1, 2), X[..., None, None], X),
    "squeeze": (topi.squeeze, Y[:, 0], Y),
    "broadcast_to": (lambda a: topi.broadcast_to(a, (2, a.shape[0], 5)), np.broadcast_to(Y, (2, 3, 5)), Y),
    "concatenate": (lambda a, b: topi.concatenate([b, a, b], 1), np.hstack([Y, X[0], Y]), X[0], Y),
    "stack": (lambda a: topi.stack([a, -a, a * 2], 1), np.stack([I, -I, I * 2], 1), I),
    "split evenly": (lambda a: topi.split(a, 2, 2), np.split(X, 2, 2), X),
    "split at": (lambda a: topi.split(a, [1, 3], -1), np.split(X, [1, 3], -1), X),
    "slice by size": (lambda a: topi.strided_slice(a, [1, -3], [2, -1], slice_mode="size"), M[1:3, -3:], M),
    "slice to a size": (lambda a: topi.strided_slice(a, [1], [a.shape[0]], axes=[1]), M[:, 1:4], M),
    "flip": (lambda a: topi.flip(a, 1), X[:, ::-1], X),
    "take": (lambda a, b: topi.take(a, b, 1), X.take(PICKS, 1), X, PICKS),
    "take one": (lambda a: topi.take(a, 2, 1), X[:, 2], X),
    "flat take": (topi.take, X.take(PICKS), X, PICKS),
    "batched take": (
        lambda a, b: topi.take(a, b, 1, 1),
        [x[p] for x, p in zip(X, PICKS, strict=True)],
        X,
        PICKS,
    ),
    "wrapped take": (lambda a, b: topi.take(a, b, 0, mode="wrap"), M.take(WILD, 0, mode="wrap"), M, WILD),
    "clipped take": (lambda a, b: topi.take(a, b, 0, mode="clip"), M.take(WILD, 0, mode="clip"), M, WILD),
    "take or NaN": (lambda a, b: topi.take(a, b, mode="nan"), [np.nan, np.nan, M[0, 2]], M[0], WILD),
    "gather": (lambda a, b: topi.gather(a, 1, b), np.take_along_axis(M[:2], PICKS, 1), M[:2], PICKS),
    "tile": (lambda a: topi.tile(a, (2, 1, 3)), np.tile(I, (2, 1, 3)), I),
    "repeat": (lambda a: topi.repeat(a, 2, 0), I.repeat(2, 0), I),
    "tril": (lambda a: topi.trilu(a, 1, False), np.tril(X, 1), X),
    "triu": (lambda a: topi.trilu(a, -1, True), np.triu(I > 0, -1), I > 0),
    "full": (lambda a: topi.full(a.shape, "int8", 3), np.full((3, 4), 3), I),
    "full_like": (lambda a: topi.full_like(a, -np.inf), np.full_like(Y, -np.inf), Y),
    "arange": (lambda a: topi.arange(a.shape[1], dtype="int64"), np.arange(4), I),
    "arange down": (lambda a: topi.arange(2, 0.4, -0.5), np.arange(2, 0.4, -0.5), I),
    "eye": (lambda a: topi.eye(*a.shape, 1), np.eye(3, 4, 1), I),
    "one_hot": (lambda a: topi.one_hot(a, 1, 0, 3, -1, "float32"), np.eye(3)[PICKS], PICKS),
    "matmul": (topi.matmul, X @ M, X, M),
    "transposed matmul": (lambda a, b: topi.matmul(a, b, True, True), M.T @ X[0].T, M, X[0]),
    "matrix by vector": (topi.matmul, I @ J, I, J),
    "vector by matrices": (topi.matmul, X[0, :, 0] @ X, X[0, :, 0].copy(), X),
    "dot": (topi.matmul, J @ J, J, J),
    "einsum": (lambda a, b: topi.einsum("...j,jk->k...", a, b), np.einsum("...j,jk->k...", X, M), X, M),
    "implicit einsum": (lambda a, b: topi.einsum("zj,ja", a, b), np.einsum("zj,ja", X[0], M), X[0], M),
    "trace": (lambda a: topi.einsum("ii", a), PICKS.trace(), PICKS),
}


@pytest.mark.parametrize("name", CASES)
def test_against_numpy(name):
    check_operator(*CASES[name])


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_are_pythons(step):
    x = np.arange(5, dtype="int32")
    bounds = [(0, 5), (1, -1), (-9, 9), (4, 1), (-1, -9), (9, 0), (2, 2**63 - 1), (3, -(2**63))]
    check_operator(
        lambda a: [topi.strided_slice(a, [b], [e], [step], assume_inbound=False) for b, e in bounds],
        [x[b:e:step] for b, e in bounds],
        x,
    )


def test_bounds_of_clip_do_not_wrap():
    x = np.array([0, 44, 200, 255], "uint8")
    check_operator(lambda a: topi.clip(a, -1, 300), x, x)
    check_operator(topi.clip, [0, 44, 100, 100], x, np.full(4, -1, "int32"), np.array([256, 256, 100, 100]))


def test_a_negative_power_of_an_integer_is_rounded_towards_zero():
    bases, exponents = np.array([3, 1, -1, -1, -2], "int32"), np.array([-1, -5, -3, -2, 3], "int32")
    check_operator(topi.power, [0, 1, -1, 1, -8], bases, exponents)


def test_sizes_that_differ_in_a_call_are_an_error():
    a, b = te.placeholder((te.var("n"),)), te.placeholder((te.var("m"),))
    with pytest.raises(IndexError):
        evaluate([a, b], a + b, sample(3), sample(5))


@pytest.mark.parametrize(
    ("operator", "words"),
    [
        (topi.add, r"\(2, 3, 4\) and \(4, 5\)"),
        (lambda a, b: topi.matmul(b, a), r"\(4, 5\) and \(2, 3, 4\)"),
        (lambda a, b: topi.concatenate([a, b]), "one rank"),
        (lambda a, b: topi.reshape(a, (5, -1)), "cannot reshape"),
        (lambda a, b: topi.sum(a, 3), "axis 3"),
        (lambda a, b: topi.transpose(a, (0, 0, 1)), "repeated"),
        (lambda a, b: topi.squeeze(a, 0), "cannot squeeze"),
        (lambda a, b: topi.split(a, 2, 1), "equal parts"),
        (lambda a, b: topi.broadcast_to(b, (4, 6)), "5 is not 6"),
        (lambda a, b: topi.strided_slice(a, [0], [1], [0]), "step"),
        (lambda a, b: topi.einsum("ij,jk->ik", a, b), "does not describe"),
        (lambda a, b: topi.take(a, b), "integer"),
    ],
)
def test_mistakes_are_named(operator, words):
    with pytest.raises(ps.Error, match=words):
        operator(*placeholders([X, M]))
