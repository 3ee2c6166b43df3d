"""Five classic exercises in the API of TVM 0.8 to 0.18: tensor expressions and `te.create_schedule`.

Run it with `python -m primscript.compat old_api.py`. It uses the CPU, and a GPU if there is one.
"""

import numpy as np
import tvm
import tvm.testing
from tvm import te, topi

random = np.random.default_rng(0)


def sample(*shape):
    return random.standard_normal(shape, dtype=np.float32)


def spread(stage, axis, target, width=64):
    """Share an axis among cores and vector lanes, or among a GPU's blocks and threads."""
    outer, inner = stage.split(axis, factor=width)
    if target == "llvm":
        stage.parallel(outer)
        stage.vectorize(inner)
    else:
        stage.bind(outer, te.thread_axis("blockIdx.x"))
        stage.bind(inner, te.thread_axis("threadIdx.x"))


def vector_add(target):
    n = te.var("n")
    A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
    C = te.compute((n,), lambda i: A[i] + B[i], name="C")
    s = te.create_schedule(C.op)
    spread(s[C], C.op.axis[0], target)

    a, b = sample(1000), sample(1000)
    return tvm.build(s, [A, B, C], target), [a, b], a + b


def blocked_gemm(target, size=128, tile=16):
    A, B = te.placeholder((size, size), name="A"), te.placeholder((size, size), name="B")
    k = te.reduce_axis((0, size), name="k")
    C = te.compute((size, size), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    total = s.cache_write(C, "local")
    tile_row, tile_column, row, column = s[C].tile(*C.op.axis, tile, tile)
    k_outer, k_inner = s[total].split(k, factor=tile)
    s[total].reorder(k_outer, k_inner, *s[total].op.axis)
    if target == "llvm":
        s[C].parallel(tile_row)
        s[total].compute_at(s[C], tile_column)
        s[total].vectorize(s[total].op.axis[1])
    else:
        # A thread for each element. Those of a block fetch a tile of each operand together.
        y, x = te.thread_axis("threadIdx.y"), te.thread_axis("threadIdx.x")
        s[C].bind(tile_row, te.thread_axis("blockIdx.y"))
        s[C].bind(tile_column, te.thread_axis("blockIdx.x"))
        s[C].bind(row, y)
        s[C].bind(column, x)
        s[total].compute_at(s[C], column)
        for operand in (A, B):
            shared = s.cache_read(operand, "shared", [total])
            s[shared].compute_at(s[total], k_outer)
            s[shared].bind(shared.op.axis[0], y)
            s[shared].bind(shared.op.axis[1], x)

    a, b = sample(size, size), sample(size, size)
    return tvm.build(s, [A, B, C], target), [a, b], a @ b


def row_sum(target):
    n, m = te.var("n"), te.var("m")
    A, k = te.placeholder((n, m), name="A"), te.reduce_axis((0, m), name="k")
    B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    partial = s.rfactor(B, s[B].split(k, factor=16)[1])
    row, lane = s[B].op.axis[0], s[B].op.reduce_axis[0]
    if target == "llvm":
        s[B].parallel(row)
        s[partial].compute_at(s[B], row)
    else:
        s[B].bind(row, te.thread_axis("blockIdx.x"))
        s[B].bind(lane, te.thread_axis("threadIdx.x"))
        s[partial].compute_at(s[B], lane)

    a = sample(30, 100)
    return tvm.build(s, [A, B], target), [a], a.sum(axis=1)


def running_sum(target):
    steps, n = te.var("steps"), te.var("n")
    X, state = te.placeholder((steps, n), name="X"), te.placeholder((steps, n), name="state")
    first = te.compute((1, n), lambda _, i: X[0, i], name="first")
    later = te.compute((steps, n), lambda t, i: state[t - 1, i] + X[t, i], name="later")
    Y = te.scan(first, later, state, inputs=[X])
    s = te.create_schedule(Y.op)
    for part in (first, later):
        spread(s[part], part.op.axis[1], target)

    x = sample(10, 200)
    return tvm.build(s, [X, Y], target), [x], x.cumsum(axis=0)


def two_layers(target):
    x, w0, b0, w1 = arrays = [sample(8, 40), sample(100, 40), sample(100), sample(10, 100)]
    X, W0, B0, W1 = inputs = [te.placeholder(array.shape) for array in arrays]
    Y = topi.nn.dense(topi.nn.relu(topi.nn.dense(X, W0, B0)), W1)
    s = te.create_schedule(Y.op)
    te.schedule.AutoInlineInjective(s)  # which leaves only the two products
    for stage in s.stages:
        if stage.op.reduce_axis:
            spread(stage, stage.fuse(*stage.op.axis), target, width=8)

    return tvm.build(s, [*inputs, Y], target), arrays, np.maximum(x @ w0.T + b0, 0) @ w1.T


if __name__ == "__main__":
    gpus = [kind for kind in ("cuda", "opencl") if tvm.device(kind).exist]
    for target in ["llvm", *gpus[:1]]:
        device = tvm.device(target, 0)
        for exercise in (vector_add, blocked_gemm, row_sum, running_sum, two_layers):
            built, inputs, expected = exercise(target)
            arrays = [tvm.nd.array(array, device) for array in (*inputs, np.zeros_like(expected))]
            built(*arrays)
            tvm.testing.assert_allclose(arrays[-1].numpy(), expected, rtol=1e-4, atol=1e-3)
            seconds = built.time_evaluator(built.entry_name, device, number=3)(*arrays).mean
            print(f"{exercise.__name__} on {target} matches NumPy, in {seconds * 1e6:.0f} us")
