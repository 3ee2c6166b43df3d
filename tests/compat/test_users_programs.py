"""Right programs in the spellings of TVM's users, and the wrong ones that lie next to them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primscript
from primscript import relax, te, tir
from primscript.compat.passes import PassContext, prim_func_pass
from primscript.contrib import clang
from primscript.script import from_source
from primscript.script import ir as I
from primscript.script import relax as R
from primscript.script import tir as T
from tests.support import gpu
from tests.support.native import needs_clang

SCATTER = """
@T.prim_func
def f(start: T.int32, P: T.Buffer((8,), "int32"), Y: T.Buffer((64, 4), "int32")):
    for b, loop in T.grid(2, 8):
        with T.sblock("store"):
            vb, i = T.axis.remap("SS", [b, loop])
            row: T.int32 = {}
            column: T.int32 = {}
            Y[row, column] = i + 1
"""


def scatter(row, column):
    schedule = tir.Schedule(from_source(SCATTER.format(row, column)))
    schedule.parallel(schedule.get_loops(schedule.get_block("store"))[1])
    return schedule.mod["main"]


@pytest.mark.parametrize(
    "indices",
    [
        ("P[vb] + (start + i) // 3", "(start + i) % 3"),
        ("P[0] * 4 + i", "vb"),
        ("(P[vb] + i) // 4", "(P[vb] + i) % 4"),
    ],
)
def test_a_loop_may_be_parallel_past_a_loaded_offset(indices):
    args = [1, np.arange(8, dtype="int32") * 9, np.zeros((64, 4), "int32")]
    wanted = gpu.interpreted(primscript.interpret(from_source(SCATTER.format(*indices))), args)
    gpu.assert_same(gpu.interpreted(primscript.compile(scatter(*indices)), args), wanted)


@pytest.mark.parametrize(
    "indices",
    [
        ("P[i] + i", "0"),
        ("Y[0, 0] + i", "0"),
        ("P[0] * i", "0"),
        ("P[P[i]] + i", "0"),
        ("(start + i) // 4", "i % 3"),
    ],
)
def test_an_offset_that_may_vary_still_depends(indices):
    with pytest.raises(tir.ScheduleError, match="cannot run at once"):
        scatter(*indices)


@pytest.mark.parametrize("terms", [8, 12])
@pytest.mark.parametrize("copies", [True, False])
def test_only_a_copy_may_sit_under_a_reduce_loop(copies, terms):
    A, k = te.placeholder((8, terms), "int32"), te.reduce_axis((0, terms))
    S = te.compute((8,), lambda i: te.sum(A[i, k], axis=k), name="S")
    D = te.compute((8,), lambda i: S[i] if copies else A[S[i] % 8, 0], name="D")
    schedule = tir.Schedule(te.create_prim_func([A, D]))
    (i0, i1), (k0, k1) = (schedule.split(n, [None, 4]) for n in schedule.get_loops(schedule.get_block("S")))
    schedule.reorder(k0, i0, i1, k1)
    if not copies:
        with pytest.raises(tir.ScheduleError, match="goes on"):
            schedule.reverse_compute_at(schedule.get_block("D"), i0)
        return
    schedule.reverse_compute_at(schedule.get_block("D"), i0)
    a, out = np.arange(8 * terms, dtype="int32").reshape(8, terms), np.empty(8, "int32")
    primscript.compile(schedule)(a, out)
    assert_array_equal(out, a.sum(1))


@T.prim_func
def normalised(X: T.Buffer((2, 3, 12)), Y: T.Buffer((2, 3, 12))):
    kept = T.alloc_buffer((2,), scope="local")
    for b in T.thread_binding(2, thread="blockIdx.x"):
        for y in T.thread_binding(3, thread="threadIdx.y"):
            for t in T.thread_binding(12, thread="threadIdx.x"):
                both = T.comm_reducer(lambda a, m, b, n: (a + b, T.max(m, n)), [T.float32(0), T.float32(-9)])
                with T.attr(both, "reduce_scope", 0):
                    T.tvm_thread_allreduce(T.uint32(2), X[b, y, t], X[b, y, t], t != 5, kept[0], kept[1], t)
            for u in T.thread_binding(12, thread="threadIdx.x"):
                Y[b, y, u] = kept[0] + kept[1] * u


@pytest.mark.parametrize("kind", ["interpreter", *gpu.RUNNABLE])
def test_an_allreduce_into_locals_that_outlast_their_loop(kind, monkeypatch):
    x, y = gpu.inputs_for(normalised)
    if kind == "interpreter":
        primscript.interpret(normalised)(x, y)
    else:
        y = gpu.run_on(gpu.open_gpu(kind, monkeypatch), primscript.compile(normalised, kind), [x, y])[1][1]
    terms = np.delete(x, 5, 2)
    assert_array_equal(y, terms.sum(2, keepdims=True) + terms.max(2, keepdims=True) * np.arange(12))


def test_branches_may_be_made_before_their_if_is_entered():
    def store_sign(X):
        test, yes, no = T.If(X[0] > 0), T.Then(), T.Else()
        with test:
            for arm, value in ((yes, 1), (no, -1)):
                with arm:
                    T.buffer_store(X, value, [0])

    kernel = from_source('@T.prim_func\ndef f(X: T.Buffer((1,), "int32")):\n    store_sign(X)', locals())
    for value in (-4, 4):
        kernel(x := np.int32([value]))
        assert x[0] == value // 4


def test_a_packed_call_finds_a_kernel_of_its_module():
    @I.ir_module
    class Model:
        @T.prim_func
        def thrice(X: T.Buffer((3,)), Y: T.Buffer((3,))):
            Y[:] = X * 3

        @R.function
        def main(x: R.Tensor((3,), "float32")):
            return R.call_dps_packed("thrice", (x,), R.Tensor((3,), "float32"))

    assert primscript.compile(Model)["main"](np.float32([1, 2, 3])).numpy().tolist() == [3, 6, 9]


def test_a_variable_that_was_emitted_as_an_output_can_be_returned():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((2,), "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            builder.emit_output(twice := builder.emit(x + x))
        builder.emit_func_output(twice * x)
    assert primscript.compile(builder.get())["main"](np.float32([1, 2])).numpy().tolist() == [2, 8]


def test_lowering_runs_the_passes_of_its_context_and_allocates_a_missing_output():
    A, seen = te.placeholder((4,), name="A"), []
    B = te.compute((4,), lambda i: A[i] + 1, name="B")
    schedule = te.create_schedule(B.op)

    def scaling(factor):
        @prim_func_pass(opt_level=0)
        def scale(func, module, context):
            seen.append(factor)
            change = lambda store: tir.BufferStore(store.buffer, store.value * factor, store.indices)  # noqa: E731
            return func.with_body(tir.stmt_functor.ir_transform(func.body, None, change, ["tir.BufferStore"]))

        return scale

    with PassContext(config={"tir.add_lower_pass": [(2, scaling(3)), (1, scaling(5))]}):
        primscript.build(schedule, [A, B])(np.zeros(4, "float32"), b := np.zeros(4, "float32"))
    lowered = primscript.lower(schedule, [A])["main"]
    assert seen == [5, 3] and b.tolist() == [15] * 4
    assert len(lowered.params) == 1 and "B = T.alloc_buffer" in lowered.script()


def test_a_cuda_target_has_default_limits_that_are_not_part_of_its_name():
    target = primscript.target.Target("cuda")
    assert (target.attrs["thread_warp_size"], target.max_num_threads, str(target)) == (32, 1024, "cuda")


@needs_clang
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_imported_code_may_say_extern_c(target):
    code = 'extern "C" float halve(float x) { return x / 2; }'

    @T.prim_func
    def kernel(x: T.float32) -> T.float32:
        T.func_attr({"pragma_import_c": code})
        return T.call_extern("float32", "halve", x)

    assert primscript.compile(kernel, target)(3.0) == 1.5 and "@halve(" in clang.create_llvm(code)
