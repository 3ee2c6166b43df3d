"""Schedules in the style of `te.create_schedule`, checked in the interpreter and compiled."""

import numpy as np
import pytest

import primscript as ps
from primscript import te, topi
from primscript.ir.te.legacy import AutoInlineInjective
from tests.support.outlines import outline
from tests.support.tensors import assert_same, blank_outputs, sample

thread = te.thread_axis


def check(s, args, arrays, want, target="llvm"):
    """The last argument comes out as `want`. Gives the scheduled kernel."""
    func = s.to_module(args)["main"]
    ps.ir.assert_structural_equal(func, ps.script.from_source(func.script()))
    (got,) = blank_outputs(args[-1:], args[:-1], arrays)
    ps.interpret(func)(*arrays, got)
    assert_same(got, want)
    if target == "opencl":
        pytest.importorskip("pyopencl")
    tensors = [ps.runtime.tensor(a, ps.device(target)) for a in (*arrays, np.full_like(got, 77))]
    ps.build(s, args, target, name="scheduled")["scheduled"](*tensors)
    assert_same(tensors[-1].numpy(), want)
    return func


def chain(n):
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] + 1, name="B")
    C = te.compute((n - 1,), lambda i: B[i] * B[i + 1], name="C")
    return te.create_schedule(C.op), A, B, C


X = sample(11)
CHAINED = (X[:-1] + 1) * (X[1:] + 1)


def test_loops():
    A = te.placeholder((6, 10), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, name="B")
    s = te.create_schedule(B.op)
    xo, yo, xi, yi = s[B].tile(*B.op.axis, 2, 4)
    fused = s[B].fuse(xo, yo)
    outer, _ = s[B].split(fused, nparts=2)
    s[B].parallel(outer)
    s[B].unroll(xi)
    s[B].vectorize(yi)
    s[B].pragma(outer, "auto_unroll_max_step", 16)
    func = check(s, [A, B], [sample(6, 10)], sample(6, 10) * 2)
    assert outline(func) == "parallel:2 5 unrolled:2 vectorized:4 B"
    assert func.body.annotations == {"pragma_auto_unroll_max_step": 16}


@pytest.mark.parametrize("n", [11, te.var("n")])
def test_a_split_sees_the_extent_after_compute_at(n):
    s, A, B, C = chain(n)
    s[B].split(B.op.axis[0], factor=2)
    outer, _ = s[C].split(C.op.axis[0], factor=3)
    s[B].compute_at(s[C], outer)
    assert outline(check(s, [A, C], [X], CHAINED)).endswith(" (2 2 B, 3 C)")


@pytest.mark.parametrize("inlined", [False, True])
def test_an_argument_is_written_whole_wherever_it_is_placed(inlined):
    A = te.placeholder((11,), name="A")
    B = A + 1
    C = te.compute((5,), lambda i: B[i * 2] * 3, name="C")
    s = te.create_schedule(C.op)
    s[B].compute_inline() if inlined else s[B].compute_at(s[C], C.op.axis[0])
    ps.build(s, [A, B, C])(X, b := np.zeros_like(X), c := np.zeros(5, "float32"))
    assert_same(b, X + 1)
    assert_same(c, (X[:10:2] + 1) * 3)


def test_the_last_placement_counts():
    s, A, B, C = chain(11)
    s[B].compute_at(s[C], C.op.axis[0])
    s[B].compute_inline()
    assert outline(check(s, [A, C], [X], CHAINED)) == "10 C"
    s[B].compute_root()
    assert outline(check(s, [A, C], [X], CHAINED)) == "(11 B, 10 C)"
    assert "sblock" not in ps.lower(s, [A, C], simple_mode=True).script()


@pytest.mark.parametrize("M", [7, te.var("m")])
def test_packed_gemm_with_a_write_cache(M):
    N, K, bn = 8, 6, 4
    A, B = te.placeholder((M, K), name="A"), te.placeholder((K, N), name="B")
    k = te.reduce_axis((0, K), "k")
    packed = te.compute((N / bn, K, bn), lambda big, r, little: B[r, big * bn + little], name="packed")
    C = te.compute(
        (M, N), lambda m, n: te.sum(A[m, k] * packed[n // bn, k, te.indexmod(n, bn)], axis=k), name="C"
    )
    s = te.create_schedule(C.op)
    CC = s.cache_write(C, "global")
    mo, no, mi, ni = s[C].tile(C.op.axis[0], C.op.axis[1], bn, bn)
    s[CC].compute_at(s[C], no)
    mc, nc = s[CC].op.axis
    ko, ki = s[CC].split(s[CC].op.reduce_axis[0], factor=4)
    s[CC].reorder(ko, mc, ki, nc)
    s[CC].vectorize(nc)
    s[CC].unroll(ki)
    s[C].parallel(mo)
    big, _, little = s[packed].op.axis
    s[packed].vectorize(little)
    s[packed].parallel(big)
    a, b = sample(M if isinstance(M, int) else 9, K), sample(K, N)
    func = check(s, [A, B, C], [a, b], a @ b)
    assert outline(func).endswith("2 (2 4 unrolled:4 vectorized:4 C.global, 4 4 C))")


def row_sum(start=0):
    n, m = te.var("n"), te.var("m")
    A, k = te.placeholder((n, m), name="A"), te.reduce_axis((start, m), "k")
    B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="B")
    return te.create_schedule(B.op), A, B


@pytest.mark.parametrize("which", [0, 1])
def test_rfactor(which):
    s, A, B = row_sum(start=1)
    BF = s.rfactor(B, s[B].split(B.op.reduce_axis[0], factor=4)[which], factor_axis=which)
    s[BF].parallel(s[BF].op.axis[which])
    check(s, [A, B], [sample(3, 11)], sample(3, 11)[:, 1:].sum(1))


def test_partial_results_of_one_term_can_be_inlined():
    s, A, B = row_sum()
    s[s.rfactor(B, B.op.reduce_axis[0])].compute_inline()
    check(s, [A, B], [sample(3, 11)], sample(3, 11).sum(1))


def test_rfactor_of_fused_axes_and_several_values():
    A = te.placeholder((3, 5), name="A")
    B = topi.argmax(A)
    s, (pair,) = te.create_schedule(B.op), B.op.input_tensors
    s.rfactor(pair, s[pair].split(s[pair].fuse(*pair.op.reduce_axis), nparts=4)[0])
    check(s, [A, B], [sample(3, 5)], sample(3, 5).argmax())


def test_a_reduction_across_threads():
    s, A, B = row_sum()
    _, ki = s[B].split(B.op.reduce_axis[0], factor=4)
    BF = s.rfactor(B, ki)
    xo, xi = s[B].split(s[B].op.axis[0], factor=2)
    s[B].bind(xo, thread("blockIdx.x"))
    s[B].bind(xi, thread("threadIdx.y"))
    s[B].bind(s[B].op.reduce_axis[0], tx := thread("threadIdx.x"))
    s[BF].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].set_store_predicate(tx.var.equal(0))
    check(s, [A, B], [sample(5, 11)], sample(5, 11).sum(1), "opencl")


@pytest.mark.parametrize("target", ["llvm", "opencl"])
def test_a_scan_of_two_stages(target):
    m, n = te.var("m"), te.var("n")
    A, state = te.placeholder((m, n), name="A"), te.placeholder((m, n))
    init = te.compute((1, n), lambda _, i: A[0, i], "init")
    half = te.compute((m, n), lambda t, i: state[t - 1, i] / 2, "half")
    update = te.compute((m, n), lambda t, i: half[t, i] * 2 + A[t, i], "update")
    result = te.scan(init, update, state, inputs=[A])
    s = te.create_schedule(result.op)
    for part in (init, update):
        outer, inner = s[part].split(part.op.axis[1], factor=4)
        if target == "llvm":
            s[part].parallel(outer)
        else:
            s[part].bind(outer, thread("blockIdx.x"))
            s[part].bind(inner, thread((0, 4), "threadIdx.x"))
    s[half].compute_at(s[update], outer if target == "llvm" else inner)
    check(s, [A, result], [sample(4, 10)], sample(4, 10).cumsum(0), target)
    s[half].compute_at(s[update], update.op.axis[0])
    check(s, [A, result], [sample(4, 10)], sample(4, 10).cumsum(0), target)
    s[update].parallel(update.op.axis[0])
    with pytest.raises(ps.tir.ScheduleError, match="time of a scan"):
        s.to_module([A, result])


def test_convolution_in_shared_memory_with_virtual_threads():
    size, channels, filters, batch, threads, step = 2, 2, 8, 8, 2, 2
    A, W = (
        te.placeholder((size, size, channels, batch), name="A"),
        te.placeholder((2, 2, channels, filters), name="W"),
    )
    padded = topi.nn.pad(A, (1, 1, 0, 0), (0, 0, 0, 0))
    ry, rx, rc = (te.reduce_axis((0, n), name) for n, name in ((2, "ry"), (2, "rx"), (channels, "rc")))
    B = te.compute(
        (size, size, filters, batch),
        lambda y, x, f, n: te.sum(padded[y + ry, x + rx, rc, n] * W[ry, rx, rc, f], axis=[ry, rx, rc]),
        name="B",
    )
    s = te.create_schedule(B.op)
    s[padded].compute_inline()
    shared = [s.cache_read(tensor, "shared", [B]) for tensor in (padded, W)]
    local = [s.cache_read(tensor, "local", [B]) for tensor in shared]
    BL = s.cache_write(B, "local")
    thread_x, thread_y = thread((0, threads), "threadIdx.x"), thread((0, threads), "threadIdx.y")

    y, x, f, n = s[B].op.axis
    bz = s[B].fuse(y, x)
    (by, f), (bx, n) = s[B].split(f, factor=8), s[B].split(n, factor=8)
    (vy, f), (vx, n) = s[B].split(f, nparts=2), s[B].split(n, nparts=2)
    (ty, f), (tx, n) = s[B].split(f, nparts=threads), s[B].split(n, nparts=threads)
    s[B].reorder(bz, by, bx, vy, vx, ty, tx, f, n)
    for axis, tag in (
        (bz, "blockIdx.z"),
        (by, "blockIdx.y"),
        (bx, "blockIdx.x"),
        (vy, "vthread"),
        (vx, "vthread"),
    ):
        s[B].bind(axis, thread(tag))
    s[B].bind(ty, thread_y)
    s[B].bind(tx, thread_x)

    s[BL].compute_at(s[B], tx)
    _, _, f, n = s[BL].op.axis
    rco, rci = s[BL].split(rc, factor=step)
    s[BL].reorder(rco, ry, rx, rci, f, n)
    for near, far in zip(local, shared, strict=True):
        s[far].compute_at(s[BL], rx)
        s[near].compute_at(s[BL], rci)
        y, x, c, n = s[far].op.axis
        (ty, c), (tx, n) = s[far].split(c, nparts=threads), s[far].split(n, nparts=threads)
        _, n = s[far].split(n, factor=4)
        s[far].reorder(ty, tx, y, x, c, n)
        s[far].bind(ty, thread_y)
        s[far].bind(tx, thread_x)
        s[far].vectorize(n)
    s[shared[0]].storage_align(s[shared[0]].op.axis[2], 8, 4)

    a, w = sample(size, size, channels, batch), sample(2, 2, channels, filters)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(a, [(1, 0), (1, 0), (0, 0), (0, 0)]), (2, 2), (0, 1)
    )
    check(s, [A, W, B], [a, w], np.einsum("yxcnij,ijcf->yxfn", windows, w), "opencl")


def test_an_empty_fuse_gives_a_scalar_a_loop_to_bind():
    A = te.placeholder((11,), name="A")
    B = topi.sum(A)
    s = te.create_schedule(B.op)
    s[B].bind(s[B].fuse(*B.op.axis), thread("blockIdx.x"))
    s[B].bind(s[B].split(B.op.reduce_axis[0], factor=4)[1], thread("threadIdx.x"))
    check(s, [A, B], [X], X.sum(), "opencl")


def test_inlining_all_that_can_be():
    A = te.placeholder((11,), name="A")
    B = topi.cumsum(topi.exp(A + 1), 0) * 2 + topi.sum(A - 1)
    s = te.create_schedule(B.op)
    AutoInlineInjective(s)
    assert {own.op.name for own in s.stages if own.is_inlined} == {"T_add", "T_multiply", "T_subtract"}
    check(s, [A, B], [X], np.exp(X + 1).cumsum() * 2 + (X - 1).sum())


def test_an_argument_can_be_bound_to_strides():
    s, A, _, C = chain(11)
    binds = {A: ps.tir.decl_buffer(A.shape, A.dtype, "A", strides=[te.var("step")])}
    ps.compile(s.to_module([A, C], binds=binds))(X.repeat(2)[::2], got := np.empty(10, "float32"))
    assert_same(got, CHAINED)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda s, A, B, C: s.to_module([C]), "input `A`"),
        (lambda s, A, B, C: s.to_module([A, B]), "output `C`"),
        (lambda s, A, B, C: s[A + 1], "not in this schedule"),
        (lambda s, A, B, C: s[C].split(B.op.axis[0], 2), "not a loop of `C`"),
        (lambda s, A, B, C: [s[C].split(C.op.axis[0], 2) for _ in "ab"], "i.outer, i.inner"),
        (lambda s, A, B, C: s[C].split(C.op.axis[0], 0), "by 0"),
        (lambda s, A, B, C: s[C].split(C.op.axis[0], 2, 2), "either"),
        (lambda s, A, B, C: (s[C].unroll(C.op.axis[0]), s[C].split(C.op.axis[0], 2)), "do that last"),
        (lambda s, A, B, C: s[C].bind(C.op.axis[0], "threadIdx.x"), "te.thread_axis"),
        (lambda s, A, B, C: s[A].compute_inline(), "te.compute"),
        (lambda s, A, B, C: s[C].compute_at(s[B], B.op.axis[0]), "not a reader"),
        (lambda s, A, B, C: (s[C].compute_at(s[B], B.op.axis[0]), s[B].compute_at(s[C], C.op.axis[0])), "inside itself"),
        (lambda s, A, B, C: s.cache_read(A, "local", [C]), "`C` reads B"),
        (lambda s, A, B, C: (s[C].split(C.op.axis[0], 2), s.cache_write(C, "local")), "before"),
        (lambda s, A, B, C: s.rfactor(C, C.op.axis[0]), "not a reduce axis"),
        (lambda s, A, B, C: s[C].set_store_predicate(C.op.axis[0] < 3), "drop results"),
        (lambda s, A, B, C: s[C].vectorise, "did you mean `vectorize`"),
    ],
)  # fmt: skip
def test_mistakes_are_named(mistake, words):
    s, A, B, C = chain(11)
    with pytest.raises(ps.Error, match=words):
        mistake(s, A, B, C)
        s.to_module([A, C])


def test_a_parallel_reduce_axis_is_refused():
    s, A, B = row_sum()
    s[B].parallel(B.op.reduce_axis[0])
    with pytest.raises(ps.tir.ScheduleError, match="parallel"):
        ps.build(s, [A, B], "llvm")
