"""The same five exercises in the API of TVM 0.27: TVMScript, block schedules and Relax.

Run it with `python -m primscript.compat new_api.py`. It uses the CPU, and a GPU if there is one.
"""

import numpy as np
import tvm
import tvm.testing
from tvm import relax, s_tir, te
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

random = np.random.default_rng(0)


def sample(*shape):
    return random.standard_normal(shape, dtype=np.float32)


def spread(sch, loop, target, width=64):
    """Share a loop among cores, or among a GPU's blocks and threads."""
    outer, inner = sch.split(loop, [None, width])
    if target == "llvm":
        sch.parallel(outer)
    else:
        sch.bind(outer, "blockIdx.x")
        sch.bind(inner, "threadIdx.x")


def vector_add(target):
    @T.prim_func(s_tir=True)
    def add(A: T.Buffer((1000,)), B: T.Buffer((1000,)), C: T.Buffer((1000,))):
        for i in range(1000):
            with T.sblock("C"):
                vi = T.axis.spatial(1000, i)
                C[vi] = A[vi] + B[vi]

    sch = s_tir.Schedule(add)
    spread(sch, sch.get_loops(sch.get_sblock("C"))[0], target)

    a, b = sample(1000), sample(1000)
    return sch.mod, [a, b], a + b


def blocked_gemm(target, size=128, tile=16):
    @T.prim_func(s_tir=True)
    def gemm(A: T.Buffer((size, size)), B: T.Buffer((size, size)), C: T.Buffer((size, size))):
        for i, j, k in T.grid(size, size, size):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0.0
                C[vi, vj] += A[vi, vk] * B[vk, vj]

    sch = s_tir.Schedule(gemm)
    block = sch.get_sblock("C")
    copy = sch.cache_write(block, 0, "local")
    (i0, i1), (j0, j1), (k0, k1) = (sch.split(loop, [None, tile]) for loop in sch.get_loops(block))
    if target == "llvm":
        sch.reorder(i0, j0, k0, k1, i1, j1)
        sch.reverse_compute_at(copy, j0)
        sch.parallel(i0)
        sch.vectorize(j1)
    else:
        # A thread for each element. Those of a block fetch a tile of each operand together.
        sch.reorder(i0, j0, i1, j1, k0, k1)
        sch.reverse_compute_at(copy, j1)
        for loop, thread in {
            i0: "blockIdx.y",
            j0: "blockIdx.x",
            i1: "threadIdx.y",
            j1: "threadIdx.x",
        }.items():
            sch.bind(loop, thread)
        for operand in (0, 1):
            shared = sch.cache_read(block, operand, "shared")
            sch.compute_at(shared, k0)
            row, column = sch.get_loops(shared)[-2:]
            sch.bind(row, "threadIdx.y")
            sch.bind(column, "threadIdx.x")
    sch.decompose_reduction(block, k0)

    a, b = sample(size, size), sample(size, size)
    return sch.mod, [a, b], a @ b


def row_sum(target):
    A, k = te.placeholder((30, 96), name="A"), te.reduce_axis((0, 96), name="k")
    B = te.compute((30,), lambda i: te.sum(A[i, k], axis=k), name="B")
    sch = s_tir.Schedule(te.create_prim_func([A, B]))
    block = sch.get_sblock("B")
    partial = sch.rfactor(sch.split(sch.get_loops(block)[1], [None, 16])[1], factor_axis=0)
    row, lane = sch.get_loops(block)
    if target == "llvm":
        sch.parallel(row)
        sch.compute_at(partial, row)
    else:
        sch.bind(row, "blockIdx.x")
        sch.bind(lane, "threadIdx.x")
        sch.compute_at(partial, lane)
        sch.set_scope(partial, 0, "local")

    a = sample(30, 96)
    return sch.mod, [a], a.sum(axis=1)


def running_sum(target):
    @T.prim_func(s_tir=True)
    def scan(X: T.Buffer((10, 200)), Y: T.Buffer((10, 200))):
        for i in range(200):
            with T.sblock("column"):
                vi = T.axis.spatial(200, i)
                total = T.sblock_alloc_buffer((), scope="local")
                total[()] = 0.0
                for t in range(10):
                    total[()] += X[t, vi]
                    Y[t, vi] = total[()]

    sch = s_tir.Schedule(scan)
    spread(sch, sch.get_loops(sch.get_sblock("column"))[0], target)

    x = sample(10, 200)
    return sch.mod, [x], x.cumsum(axis=0)


@I.ir_module
class TwoLayers:
    @R.function
    def main(
        x: R.Tensor(("batch", 40), "float32"),
        w0: R.Tensor((40, 100), "float32"),
        b0: R.Tensor((100,), "float32"),
        w1: R.Tensor((100, 10), "float32"),
    ):
        with R.dataflow():
            hidden = R.nn.relu(R.add(R.matmul(x, w0), b0))
            y = R.matmul(hidden, w1)
            R.output(y)
        return y


def check(name, target, result, expected):
    tvm.testing.assert_allclose(result.numpy(), expected, rtol=1e-4, atol=1e-3)
    print(f"{name} on {target} matches NumPy")


if __name__ == "__main__":
    gpus = [kind for kind in ("cuda", "opencl") if tvm.device(kind).exist]
    for target in ["llvm", *gpus[:1]]:
        device = tvm.cpu() if target == "llvm" else tvm.device(target)
        for exercise in (vector_add, blocked_gemm, row_sum, running_sum):
            module, inputs, expected = exercise(target)
            arrays = [tvm.runtime.tensor(array, device) for array in (*inputs, np.zeros_like(expected))]
            tvm.compile(module, target)(*arrays)
            check(exercise.__name__, target, arrays[-1], expected)

        x, w0, b0, w1 = inputs = [sample(8, 40), sample(40, 100), sample(100), sample(100, 10)]
        machine = relax.VirtualMachine(tvm.compile(TwoLayers, target), device)
        y = machine["main"](*(tvm.runtime.tensor(array, device) for array in inputs))
        check("two_layers", target, y, np.maximum(x @ w0 + b0, 0) @ w1)
