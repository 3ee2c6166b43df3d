"""Each operator of `topi.nn` against PyTorch."""

import numpy as np
import pytest

import primscript as ps
from primscript import te, topi
from primscript.ir.core.stmt import Block, find_statements
from tests.support.tensors import check_operator, placeholders, sample

torch = pytest.importorskip("torch")
F, nn = torch.nn.functional, topi.nn
IMAGE, FILTER, ROWS = sample(1, 4, 6, 5), sample(2, 4, 3, 2), sample(2, 3, 5)
C4 = [sample(4, seed=seed) for seed in range(3)] + [abs(sample(4, seed=4))]


def nhwc(x):
    return x.permute(0, 2, 3, 1)


CASES = {
    "relu": (nn.relu, F.relu, ROWS),
    "leaky_relu": (lambda x: nn.leaky_relu(x, 0.1), lambda x: F.leaky_relu(x, 0.1), ROWS),
    "prelu": (nn.prelu, F.prelu, IMAGE, C4[0]),
    "softplus": (nn.softplus, F.softplus, ROWS * 20),
    "silu": (nn.silu, F.silu, ROWS),
    "gelu": (nn.gelu, F.gelu, ROWS),
    "gelu_tanh": (nn.gelu_tanh, lambda x: F.gelu(x, approximate="tanh"), ROWS),
    "softmax": (lambda x: nn.softmax(x, 1), lambda x: x.softmax(1), ROWS * 100),
    "half softmax": (nn.softmax, lambda x: x.float().softmax(-1), ROWS.astype("float16")),
    "log_softmax": (nn.log_softmax, lambda x: x.log_softmax(-1), ROWS * 100),
    "layer_norm": (lambda x, g, b: nn.layer_norm(x, g, b, [1, 2]), lambda x, g, b: F.layer_norm(x, (3, 5), g, b), ROWS, ROWS[0], ROWS[1]),
    "rms_norm": (lambda x, w: nn.rms_norm(x, w, -1), lambda x, w: F.rms_norm(x, (5,), w, 1e-5), ROWS, ROWS[0, 0]),
    "group_norm": (lambda x, g, b: nn.group_norm(x, g, b, 2, 1, [2, 3]), lambda x, g, b: F.group_norm(x, 2, g, b), IMAGE, *C4[:2]),
    "instance_norm": (lambda x, g, b: nn.instance_norm(x, g, b, 1, [2, 3]), lambda x, g, b: F.instance_norm(x, weight=g, bias=b), IMAGE, *C4[:2]),
    "batch_norm": (lambda *a: nn.batch_norm(*a)[0], lambda x, g, b, m, v: F.batch_norm(x, m, v, g, b), IMAGE, *C4),
    "training batch_norm": (lambda *a: nn.batch_norm(*a, training=True)[0], lambda x, g, b, m, v: F.batch_norm(x, None, None, g, b, True), IMAGE, *C4),
    "flatten": (nn.flatten, lambda x: x.flatten(1), ROWS),
    "pad": (lambda x: nn.pad(x, [0, 1, 2], [1, 0, 2], 7), lambda x: F.pad(x, (2, 2, 1, 0, 0, 1), value=7), ROWS),
    "dense": (nn.dense, F.linear, ROWS[0], sample(4, 5), C4[0]),
    "int8 dense": (lambda a, b: nn.dense(a, b, out_dtype="int32"), lambda a, b: a.int() @ b.int().T, sample(2, 3, dtype="int8") * 9, sample(4, 3, dtype="int8") * 9),
    "batch_matmul": (nn.batch_matmul, lambda a, b: a @ b.mT, ROWS, sample(1, 4, 5)),
    "conv1d": (lambda x, w: nn.conv1d(x, w, 2, "SAME"), lambda x, w: F.conv1d(x, w, None, 2, 1), ROWS, sample(4, 3, 3)),
    "conv2d": (lambda x, w: nn.conv2d_nchw(x, w, (2, 1), [1, 0], (1, 2)), lambda x, w: F.conv2d(x, w, None, (2, 1), (1, 0), (1, 2)), IMAGE, FILTER),
    "uneven padding": (lambda x, w: nn.conv2d(x, w, 3, (0, 1, 2, 0), 1), lambda x, w: F.conv2d(F.pad(x, (1, 0, 0, 2)), w, None, 3), IMAGE, FILTER),
    "conv2d_nhwc": (lambda x, w: nn.conv2d_nhwc(x, w, 2, 0, 1), lambda x, w: nhwc(F.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), None, 2)), sample(1, 5, 4, 3), sample(2, 2, 3, 6)),
    "groups": (lambda x, w: nn.group_conv2d_nchw(x, w, 2, 0, 1, 2), lambda x, w: F.conv2d(x, w, None, 2, groups=2), IMAGE, sample(6, 2, 3, 3)),
    "depthwise": (lambda x, w: nn.depthwise_conv2d_nchw(x, w, 2, 1, 1), lambda x, w: F.conv2d(x, w.reshape(8, 1, 3, 3), None, 2, 1, groups=4), IMAGE, sample(4, 2, 3, 3)),
    "transposed": (lambda x, w: nn.conv2d_transpose_nchw(x, w, (2, 1), 1, None, (1, 0)), lambda x, w: F.conv_transpose2d(x, w, None, (2, 1), 1, (1, 0)), sample(1, 2, 3, 4), sample(2, 3, 3, 2)),
    "max pool": (lambda x: nn.pool2d(x, 3, 2, 1, 1, "max"), lambda x: F.max_pool2d(x, 3, 2, 1), IMAGE - 9),
    "dilated pool": (lambda x: nn.pool1d(x, [2], [2], [3], [1, 1], "max", True), lambda x: F.max_pool1d(x, 2, 2, 1, 3, True), ROWS),
    "pool nhwc": (lambda x: nn.pool2d(x, 2, 2, 1, 0, "avg", layout="NHWC"), lambda x: nhwc(F.avg_pool2d(x.permute(0, 3, 1, 2), 2)), IMAGE),
    "adaptive average": (lambda x: nn.adaptive_pool(x, (4, 3), "avg"), lambda x: F.adaptive_avg_pool2d(x, (4, 3)), IMAGE),
    "adaptive max": (lambda x: nn.adaptive_pool(x, (3, 7), "max"), lambda x: F.adaptive_max_pool2d(x, (3, 7)), IMAGE),
    "global pool": (lambda x: nn.global_pool(x, "avg"), lambda x: x.mean((2, 3), keepdim=True), IMAGE),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_against_torch(name):
    operator, reference, *arrays = CASES[name]
    check_operator(operator, reference(*map(torch.tensor, arrays)).numpy(), *arrays)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("include", [False, True])
def test_what_an_average_counts(ceil_mode, include):
    x = IMAGE[:, :1].copy()
    want = F.avg_pool2d(torch.tensor(x), (3, 2), 2, 1, ceil_mode, include).numpy()
    check_operator(lambda a: nn.pool2d(a, (3, 2), 2, 1, 1, "avg", ceil_mode, "NCHW", include), want, x)


def test_layer_norm_of_data_far_from_zero():
    x = np.array([[4096, 4097, 4098, 4099]], "float32")
    check_operator(lambda a: nn.layer_norm(a, None, None, -1), (x - x.mean()) / x.std(), x)


def test_blocks_and_loops_have_the_names_that_schedules_use():
    image, weights = placeholders([IMAGE, FILTER])
    func = te.create_prim_func([image, weights, nn.softmax(nn.conv2d_nchw(image, weights, 1, 1, 1))])
    softmax = [f"T_softmax_{part}" for part in ("maxelem", "exp", "expsum", "norm")]
    assert [block.name_hint for block in find_statements(func.body, Block)] == [
        "pad_temp",
        "conv2d_nchw",
        *softmax,
    ]
    assert "for nn, ff, yy, xx, rc, ry, rx in T.grid(1, 2, 6, 6, 4, 3, 2):" in func.script()


@pytest.mark.parametrize(
    ("operator", "words"),
    [
        (lambda x, w: nn.group_conv2d_nchw(x, w, 1, 0, 1, 2), "4 is not 8"),
        (lambda x, w: nn.conv2d_nchw(x, w, 0, 0, 1), "at least 1"),
        (lambda x, w: nn.conv2d_nchw(x, w, 1, 0, 4), "does not fit"),
        (lambda x, w: nn.conv2d(x, w, 1, "FULL", 1), "SAME"),
        (lambda x, w: nn.conv2d(x, w, 1, 0, 1, "NCHX"), "layout"),
        (lambda x, w: nn.pool2d(x, 2, 2, 1, 0, "median"), "pool_type"),
        (lambda x, w: nn.layer_norm(x, w, w, -1), "needs 1 dimensions"),
    ],
)
def test_mistakes_are_named(operator, words):
    with pytest.raises(ps.Error, match=words):
        operator(*placeholders([IMAGE, FILTER]))


@pytest.mark.parametrize(
    "operator",
    [
        lambda x, w: nn.prelu(x, w),
        lambda x, w: nn.layer_norm(x, w, None, [1]),
        lambda x, w: nn.rms_norm(x, w, [1]),
        lambda x, w: nn.group_norm(x, None, w, 2, 1, []),
        lambda x, w: nn.batch_norm(x, w, w, w, w)[0],
        lambda x, w: topi.broadcast_to(w, x.shape),
        lambda x, w: topi.broadcast_to(topi.reshape(w, [x.shape[1]]), x.shape),
    ],
)
def test_a_symbolic_weight_that_is_too_long_is_not_cut(operator):
    x, w = te.placeholder((2, te.var("n"))), te.placeholder((te.var("m"),))
    kernel, out = ps.interpret(te.create_prim_func([x, w, operator(x, w)])), sample(2, 4)
    kernel(sample(2, 4), abs(sample(4)), out)
    with pytest.raises(ps.Error, match="do not fit together"):
        kernel(sample(2, 4), abs(sample(6)), out)
