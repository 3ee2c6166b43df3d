import numpy as np
import pytest

import primscript as ps
from primscript import te
from primscript.compat import ir_builder
from tests.support.tensors import assert_same, evaluate, sample


def test_control_flow_and_flat_indices():
    def halvings(ins, outs):
        ib = ir_builder.create()
        source, counts = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        with ib.for_range(0, 2 * n, kind="parallel") as i:
            left = ib.allocate("int32", 1, "left", scope="local")
            left[0] = first = ib.let("first", source[i])
            with ib.if_scope(first < 0):
                counts[i] = -1
            with ib.else_scope():
                counts[i // n, i % n] = 0
                with ib.while_loop(left[0] > 0):
                    left[0] //= 2
                    counts[i] += 1
        return ib.get()

    n = te.var("n")
    A = te.placeholder((2, n), "int32")
    got = evaluate([A], te.extern(A.shape, [A], halvings), np.array([[0, 1, 5], [-3, 8, 255]], "int32"))
    assert got.tolist() == [[0, 1, 3], [-1, 4, 8]]


def test_two_launches_of_one_thread_axis():
    pytest.importorskip("pyopencl")

    def launches(ins, outs):
        ib, thread = ir_builder.create(), te.thread_axis("threadIdx.x")
        source, out = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        with ib.new_scope():
            ib.scope_attr(thread, "thread_extent", 8)
            shared = ib.allocate("float32", 8, scope="shared")
            shared[thread] = source[thread]
            ib.emit(ps.tir.Call(None, "tir.tvm_storage_sync", ["shared"]))
            out[thread] = shared[7 - thread]
        with ib.new_scope():
            ib.scope_attr(thread, "thread_extent", 4)
            out[thread] *= 2
        return ib.get()

    A = te.placeholder((8,))
    built = ps.compile(te.create_prim_func([A, te.extern((8,), [A], launches)]), "opencl")
    a, b = (ps.runtime.tensor(sample(8), "opencl") for _ in "ab")
    built(a, b)
    assert_same(b.numpy(), sample(8)[::-1] * np.repeat([2, 1], 4))


def test_an_else_needs_its_if():
    with pytest.raises(ps.Error, match="directly after"):
        ir_builder.create().else_scope()
