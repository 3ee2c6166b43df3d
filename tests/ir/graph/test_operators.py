"""Each operator's inference, kernel and print, against NumPy. The kernels are interpreted."""

import itertools
import math
import re

import numpy as np
import pytest

import primscript
from primscript import relax
from primscript.ir.graph.operators import OPERATORS
from primscript.script import relax as R
from tests.support.graphs import assert_round_trips, floats, graph, run

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("PRIMSCRIPT_INTERPRET", "1")


x, y, v, w = floats(3, 4), floats(3, 4, seed=1), floats(4), floats(4, 2)
i, j = (
    np.array([[7, -3, 0, 2]] * 3, "int32") + np.arange(3, dtype="int32")[:, None],
    np.array([2, 1, 3, 2], "int32"),
)
image, kernel, heads = floats(1, 4, 4, 4), floats(2, 4, 2, 2), floats(1, 3, 2, 2)
u = np.abs(x) / 4 + 0.1
INPUTS = {
    "x": x,
    "y": y,
    "u": u,
    "v": v,
    "w": w,
    "i": i,
    "j": j,
    "image": image,
    "kernel": kernel,
    "heads": heads,
}
erf = np.vectorize(math.erf, otypes=["float32"])


def softmax(a):
    return np.exp(a) / np.exp(a).sum(-1, keepdims=True)


def standard(a, axes):
    return (a - a.mean(axes, keepdims=True)) / np.sqrt(a.var(axes, keepdims=True) + 1e-5)


def windows(a, rank):
    return np.lib.stride_tricks.sliding_window_view(a, (2,) * rank, tuple(range(2, 2 + rank)))


def attend(q, k, scale=0.5**0.5, bias=0.0, visible=True):
    k = np.broadcast_to(k, (*k.shape[:2], *q.shape[2:]))
    weights = softmax(np.where(visible, np.einsum("bihc,bjhc->bhij", q, k) * scale + bias, -np.inf))
    return np.einsum("bhij,bjhc->bihc", weights, k).astype("float32")


def scattered(a, weights, stride=1, dilation=1):
    """A transposed convolution: each element adds its multiple of the weights to the result."""
    window = weights.shape[2:]
    shape = [(n - 1) * stride + (k - 1) * dilation + 1 for n, k in zip(a.shape[2:], window, strict=True)]
    result = np.zeros((len(a), weights.shape[1], *shape), "float32")
    for at, offset in itertools.product(np.ndindex(a.shape[2:]), np.ndindex(window)):
        place = np.multiply(at, stride) + np.multiply(offset, dilation)
        result[:, :, *place] += a[:, :, *at] @ weights[:, :, *offset]
    return result


def interpolated(a, positions):
    return np.apply_along_axis(lambda row: np.interp(positions, range(len(row)), row), -1, a).astype(a.dtype)


SAME_NAME = "abs acos asin asinh atan atanh ceil cos cosh exp floor isfinite isinf isnan log log10 log2 logical_not negative round sign sin sinh sqrt square tan tanh trunc"
CASES = {
    **{f"R.{name}(u)": getattr(np, name)(u) for name in SAME_NAME.split()},
    **{
        f"R.{name}(u, v)": getattr(np, name)(u, v)
        for name in [
            "add",
            "subtract",
            "multiply",
            "divide",
            "floor_divide",
            "power",
            "maximum",
            "minimum",
            "atan2",
            "equal",
            "not_equal",
            "less",
            "less_equal",
            "greater",
            "greater_equal",
        ]
    },
    **{
        f"R.{name}(i, j)": getattr(np, name)(i, j)
        for name in [
            "floor_divide",
            "left_shift",
            "right_shift",
            "bitwise_and",
            "bitwise_or",
            "bitwise_xor",
            "logical_and",
            "logical_or",
            "logical_xor",
        ]
    },
    **{
        f"R.{name}(x, axis=0, keepdims=True)": getattr(np, name)(x, 0, keepdims=True)
        for name in ["max", "min", "argmax", "argmin"]
    },
    **{f"R.{name}(x, axis=[0, -1])": getattr(x, name)() for name in ["sum", "prod", "mean", "std"]},
    "R.variance(x, 0)": x.var(0),
    "R.mean(i, 0)": np.trunc(i.mean(0)).astype("int32"),
    "R.argmax(x)": np.argmax(x),
    "R.sum(R.astype(R.ones([3000]), 'float16'))": np.float16(3000),
    "R.acosh(u + 1)": np.arccosh(u + 1),
    "R.erf(x)": erf(x),
    "R.rsqrt(u)": u**-0.5,
    "R.sigmoid(x)": 1 / (1 + np.exp(-x)),
    "R.bitwise_not(i)": ~i,
    "R.mod(i, j)": np.fmod(i, j),
    "R.floor_mod(i, j)": i % j,
    "R.divide(i, j)": np.trunc(i / j).astype("int32"),
    "R.log_add_exp(x, y)": np.logaddexp(x, y),
    "R.ewise_fma(x, v, y)": x * v + y,
    "1 - x * 2 / 3.0": 1 - x * 2 / 3,
    "x * n": x * 3,
    "(x > 0) + (y > 0)": (x > 0) + (y > 0),
    "i == 2": i == 2,
    "R.where(x > y, v, 0)": np.where(x > y, v, 0),
    "R.clip(x, -0.5, float('inf'))": x.clip(-0.5),
    "R.clip(R.astype(i, 'int8'), -1000, n)": i.clip(max=3).astype("int8"),
    "x @ w": x @ w,
    "R.matmul(x, v)": x @ v,
    "R.matmul(v, image)": v @ image,
    "R.matmul(v, v)": v @ v,
    "R.matmul(image, w, out_dtype='float64')": image.astype("float64") @ w,
    "R.linear(x, R.permute_dims(w), R.sum(w, 0))": x @ w + w.sum(0),
    "R.einsum((x, w), 'ij,jk->ki')": (x @ w).T,
    "R.cumsum(x, 0)": x.cumsum(0),
    "R.cumsum(i, dtype='int64', exclusive=True)": i.cumsum() - i.ravel(),
    "R.cumprod(x, -1)": x.cumprod(-1),
    "R.reshape(x, (2, -1))": x.reshape(2, -1),
    "R.reshape(x, (0, 2, 2))": x.reshape(3, 2, 2),
    "R.reshape(y, R.shape_of(R.permute_dims(x)))": y.reshape(4, 3),
    "R.flatten(x)": x.ravel(),
    "R.permute_dims(heads, [2, 0, 1, 3])": heads.transpose(2, 0, 1, 3),
    "R.expand_dims(x, [0, -1])": x[None, ..., None],
    "R.squeeze(image)": image[0],
    "R.broadcast_to(v, (n, 4))": np.broadcast_to(v, (3, 4)),
    "R.concat([x, y, x])": np.concatenate([x, y, x]),
    "R.concat((x, v), None)": np.concatenate([x, v], None),
    "R.stack((x, y), -1)": np.stack([x, y], -1),
    "R.split(x, [1, 3], axis=1)": tuple(np.split(x, [1, 3], 1)),
    "R.concat(R.split(x, 2, 1), 0)": np.concatenate(np.split(x, 2, 1)),
    "R.strided_slice(x, [0, 1], [1, -1], [100, 0], [1, -2])": x[1:100, -1:0:-2],
    "R.strided_slice(x, [0], [n - 1], [n])": x[-1:],
    "R.flip(x, 0)": x[::-1],
    "R.take(x, j, axis=1)": x[:, j],
    "R.take(x, i, mode='wrap')": np.take(x, i, mode="wrap"),
    "R.take(x, 2, axis=0)": x[2],
    "R.where(x > 0, 0.5, 0)": np.where(x > 0, 0.5, 0).astype("float32"),
    "R.gather_elements(x, i % 4, 1)": np.take_along_axis(x, i % 4, 1),
    "R.tril(x, 1)": np.tril(x, 1),
    "R.triu(x, n - 4)": np.triu(x, -1),
    "R.tile(x, [2, 1])": np.tile(x, [2, 1]),
    "R.repeat(x, 2, 0)": x.repeat(2, 0),
    "R.zeros((n, 2), 'int8')": np.zeros((3, 2), "int8"),
    "R.ones(R.shape([n * 2]))": np.ones(6, "float32"),
    "R.full((n,), 1.5)": np.full(3, 1.5, "float32"),
    "R.full((2,), n, 'int16')": np.full(2, 3, "int16"),
    "R.full_like(x, R.sum(v))": np.full_like(x, v.sum()),
    "R.zeros_like(x, 'bool')": np.zeros_like(x, bool),
    "R.ones_like(i)": np.ones_like(i),
    "R.arange(n, n * 3, 2)": np.arange(3, 9, 2),
    "R.arange(0.5, 2)": np.arange(0.5, 2, dtype="float32"),
    "R.eye(n, 4, 1)": np.eye(3, 4, 1, "float32"),
    "R.one_hot(j, 1.0, 0.0, 4)": np.eye(4, dtype="float32")[j],
    "R.one_hot(j, T.int8(5), T.int8(1), 4)": np.eye(4, dtype="int8")[j] * 4 + 1,
    "R.split(R.flatten(w), 3)": tuple(np.split(w.ravel(), [3, 6])),
    "R.where(x > 0, x, R.const('-inf', 'float32'))": np.where(x > 0, x, np.float32("-inf")),
    "R.outer(v, v + 1)": np.outer(v, v + 1),
    "R.gather_nd(image, R.reshape(j, (1, 2, 2)), 1)": image[:, j[::2], j[1::2]],
    "R.nn.prelu(x, v)": np.where(x > 0, x, x * v),
    "R.nn.prelu(x, R.const([0.5]))": np.maximum(x, x / 2),
    "R.nn.selu(x)": 1.050701 * np.where(x > 0, x, 1.673263 * np.expm1(x)),
    "R.nn.dropout(x)": (x, np.ones_like(x)),
    "R.nn.instance_norm(image, v, v, 1, [2, 3], center=False)": standard(image, (2, 3)) * v[:, None, None],
    **{
        f"R.nn.pad(x, [1, 2, 3, 0], '{mode}')": np.pad(x, [(1, 2), (3, 0)], theirs)
        for mode, theirs in [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
    },
    "R.nn.conv1d_transpose(R.sum(image, 2), R.reshape(kernel, (4, 4, 2)), 2, 1, 1, 3)": scattered(
        image.sum(2), kernel.reshape(4, 4, 2), 2, 3
    )[..., 1:],
    "R.nn.conv2d_transpose(image, R.reshape(kernel, (4, 2, 2, 2)), groups=2)": np.hstack(
        [scattered(image[:, part], kernel.reshape(4, 2, 2, 2)[part]) for part in ([0, 1], [2, 3])]
    ),
    "R.nn.conv3d_transpose(R.expand_dims(heads, 0), R.ones([1, 1, 2, 1, 2]))": scattered(
        heads[None], np.ones((1, 1, 2, 1, 2))
    ),
    "R.image.resize2d(image, (4, 8))": interpolated(image, np.arange(8) / 2 - 0.25),
    "R.image.resize2d(image, (4, 7), coordinate_transformation_mode='align_corners')": interpolated(
        image, np.arange(7) / 2
    ),
    "R.image.resize2d(image, 8, method='nearest_neighbor')": image.repeat(2, 2).repeat(2, 3),
    "R.image.resize2d(image, (4, 1), method='cubic')": image @ np.float32([[-3], [19], [19], [-3]]) / 32,
    "R.nn.relu(x)": np.maximum(x, 0),
    "R.nn.relu6(x * 9)": (x * 9).clip(0, 6),
    "R.nn.leakyrelu(x, 0.5)": np.maximum(x, x / 2),
    "R.nn.gelu(x)": x * (1 + erf(x / 2**0.5)) / 2,
    "R.nn.gelu_tanh(x)": x * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "R.nn.silu(x)": x / (1 + np.exp(-x)),
    "R.nn.softplus(x)": np.log1p(np.exp(x)),
    "R.nn.softmax(x, 0)": softmax(x.T).T,
    "R.nn.log_softmax(x)": np.log(softmax(x)),
    "R.nn.layer_norm(x, v, v, -1, center=False)": standard(x, -1) * v,
    "R.nn.rms_norm(x, v)": x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * v,
    "R.nn.group_norm(image, v, v, 2, 1, [2, 3], scale=False)": standard(image.reshape(2, -1), 1).reshape(
        image.shape
    )
    + v[:, None, None],
    "R.nn.batch_norm(x, v, v, v, v * v, 1, training=False)": (
        (x - v) / np.sqrt(v * v + 1e-5) * v + v,
        v,
        v * v,
    ),
    "R.nn.batch_norm(x, v, v, v, v, 1)[0]": standard(x, 0) * v + v,
    "R.nn.batch_flatten(heads)": heads.reshape(1, -1),
    "R.nn.pad(x, [1, 0, 0, 2], pad_value=7.0)": np.pad(x, [(1, 0), (0, 2)], constant_values=7),
    "R.nn.conv1d(R.sum(image, 2), R.sum(kernel, 2))": np.einsum(
        "ncxr,ocr->nox", windows(image.sum(2), 1), kernel.sum(2)
    ),
    "R.nn.conv2d(image, kernel, strides=2, out_layout='NHWC')": np.einsum(
        "ncyxrs,ocrs->nyxo", windows(image, 2), kernel
    )[:, ::2, ::2],
    "R.nn.conv3d(R.expand_dims(image, 0), R.ones([1, 1, 2, 2, 2]))": windows(image[None], 3).sum((5, 6, 7)),
    **{
        f"R.nn.{name}{rank}d(R.reshape(image, {shape}), {size})": expected
        for rank, shape in enumerate([(4, 4, 4), (1, 4, 4, 4), (1, 1, 4, 4, 4)], 1)
        for cells in [windows(image.reshape(shape), rank)]
        for name, size, expected in [
            ("max_pool", 2, cells.max(tuple(range(-rank, 0)))),
            ("avg_pool", 2, cells.mean(tuple(range(-rank, 0)))),
            ("adaptive_avg_pool", 1, image.reshape(shape).mean(tuple(range(-rank, 0)), keepdims=True)),
        ]
    },
    "R.nn.attention(heads, heads, heads, causal_mask='TopLeft', window_size=2)": attend(
        heads, heads, visible=np.tri(3) > np.tri(3, k=-2)
    ),
    "R.nn.attention(heads, *[R.sum(heads, 2, True)] * 2, scale=0.3)": attend(
        heads, heads.sum(2, keepdims=True), 0.3
    ),
    "R.nn.attention(heads, *[R.reshape(x, (1, 6, 1, 2))] * 2, causal_mask='BottomRight')": attend(
        heads, x.reshape(1, 6, 1, 2), visible=np.tri(3, 6, 3)
    ),
    "R.nn.attention_bias(heads, heads, heads, R.eye(3))": attend(heads, heads, bias=np.eye(3)),
}


def declared(name):
    array = INPUTS[name]
    shape = ("n", 4) if array.shape == (3, 4) else array.shape
    return f"{name}: R.Tensor({shape}, '{array.dtype}')"


@pytest.mark.parametrize("text", CASES)
def test_operator_matches_numpy(text):
    names = [name for name in INPUTS if name == "x" or re.search(rf"(?<![\w'])\b{name}\b(?!')", text)]
    function = graph(", ".join(map(declared, names)), f"return {text}")
    assert_round_trips(function)
    found, wanted = run(function, *map(INPUTS.get, names)), CASES[text]
    for got, want in zip(
        *((found, wanted) if isinstance(wanted, tuple) else ([found], [wanted])), strict=True
    ):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_every_operator_has_a_case():
    used = {name for text in CASES for name in re.findall(r"R\.([\w.]+)\(", text)}
    assert {name for name, op in OPERATORS.items() if op.lower} <= used


def tensor(*args, **options):
    return relax.Var("x", R.Tensor(*args, **options))


MATRIX, ANY_MATRIX, ANY_RANK = (
    tensor(("n", 4), "float32"),
    tensor(dtype="float32", ndim=2),
    tensor(dtype="float32"),
)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: R.concat((MATRIX, MATRIX)), 'R.Tensor((n * 2, 4), dtype="float32")'),
        (lambda: R.reshape(MATRIX, (-1, 2)), 'R.Tensor((n * 2, 2), dtype="float32")'),
        (lambda: R.sum(ANY_MATRIX, 0), 'R.Tensor(dtype="float32", ndim=1)'),
        (lambda: R.sum(ANY_RANK), 'R.Tensor((), dtype="float32")'),
        (lambda: R.reshape(ANY_RANK, (2, 3)), 'R.Tensor((2, 3), dtype="float32")'),
        (lambda: R.less(ANY_RANK, MATRIX), 'R.Tensor(dtype="bool")'),
        (lambda: R.exp(tensor((2, 3))), "R.Tensor((2, 3))"),
        (lambda: R.add(tensor((1,)), MATRIX), 'R.Tensor((n, 4), dtype="float32")'),
        (lambda: R.nn.conv2d(ANY_RANK, ANY_RANK), 'R.Tensor(dtype="float32", ndim=4)'),
        (lambda: R.split(tensor(), 2), "R.Tuple(R.Tensor(), R.Tensor())"),
    ],
)
def test_inference_keeps_what_is_known(make, expected):
    assert str(make().struct_info) == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: R.matmul(MATRIX, tensor((5, 2), "float32")), r"\(n, 4\).* and .*\(5, 2\)"),
        (lambda: R.add(MATRIX, tensor((3,), "float32")), r"\(n, 4\).* and .*\(3,\)"),
        (lambda: R.add(MATRIX, tensor(("n + 1", 4), "float32")), "do not fit"),
        (lambda: R.add(MATRIX, tensor((4,), "int32")), "float32 and int32 differ"),
        (lambda: tensor((4,), "int32") * 0.5, "not a whole number"),
        (lambda: R.exp(tensor((4,), "int32")), "takes floats"),
        (lambda: R.exp(R.shape([1])), "must be a tensor"),
        (lambda: R.exp(None), "expected a graph value"),
        (lambda: R.concat(MATRIX), "a tuple of tensors"),
        (lambda: R.sum(MATRIX, 2), "axis 2"),
        (lambda: R.sum(MATRIX, axes=1), r"takes \(x, axis, keepdims\)"),
        (lambda: R.reshape(tensor((6,), "int8"), (4, 2)), "cannot reshape"),
        (lambda: R.nn.softmax(MATRIX, "last"), "R.nn.softmax"),
        (lambda: R.nn.sofmax, "did you mean `softmax`"),
        (lambda: R.Tensor((-1,), "int8"), "negative"),
        (lambda: R.const([[1], [2, 3]]), "cannot make this constant"),
        (lambda: R.const("a"), "not a number"),
        (lambda: R.reshape(tensor((8,), "int8"), (3, 3)), r"from \(8,\) to \(3, 3\)"),
        (lambda: R.tile(MATRIX, R.shape_of(ANY_MATRIX)), "name them with R.match_cast"),
        (lambda: R.nn.pad(MATRIX, [0] * 4, "mirror"), "one of constant, reflect"),
        (lambda: R.image.resize2d(tensor((1, 1, 2, 2), "int8"), 4, method="area"), "one of nearest"),
        (lambda: MATRIX[0], "R.take"),
        (lambda: bool(MATRIX > 0), "cannot test"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(primscript.Error, match=message):
        make()
