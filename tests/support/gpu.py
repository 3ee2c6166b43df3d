"""Running kernels on each kind of GPU, and GPU programs that between them use every feature.

`cuda` and `metal` run on the hardware where there is some, and else on the simulator.
"""

import functools

import numpy as np
import pytest

import primscript
from primscript.script import from_source

RUNNABLE = ["opencl", "vulkan", "cuda", "metal"]


def open_gpu(kind, monkeypatch):
    if kind in ("cuda", "metal") and not primscript.device(kind).exist:
        monkeypatch.setenv("PRIMSCRIPT_SIMULATE", "1")
    device = primscript.device(kind)
    if not device.exist:
        pytest.skip(device.reason)
    return device


def inputs_for(func, sizes=None, seed=0):
    """Small whole numbers, which every order of summation adds up alike, for each parameter."""
    rng, values = np.random.default_rng(seed), []
    for param in func.params:
        if hasattr(param, "shape"):
            shape = [sizes[e.name] if hasattr(e, "name") else int(e) for e in param.shape]
            values.append(np.array(rng.integers(-4, 5, shape)).astype(param.dtype.numpy()))
        else:
            values.append(sizes[param.name])
    return values


def run_on(device, function, values):
    """The call's result, and the arrays after it."""
    args = [primscript.runtime.tensor(v, device) if isinstance(v, np.ndarray) else v for v in values]
    result = function(*args)
    return result, [arg.numpy() for arg in args if hasattr(arg, "numpy")]


def assert_same(found, wanted, tolerance=1e-5):
    assert found[0] == wanted[0]
    for position, (got, want) in enumerate(zip(found[1], wanted[1], strict=True)):
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, f"array {position}")
        else:
            np.testing.assert_allclose(
                got.astype("f8"), want.astype("f8"), tolerance, tolerance, err_msg=f"array {position}"
            )


def interpreted(function, values):
    copies = [value.copy() if isinstance(value, np.ndarray) else value for value in values]
    return function(*copies), [value for value in copies if isinstance(value, np.ndarray)]


SIZES = {"n": 37, "m": 5, "steps": 3, "scale": 2, "flag": True}
_FEATURES = """
@I.ir_module
class Module:
    @T.prim_func
    def barriers_in_a_loop(A: T.Buffer((3, 32), "float32"), B: T.Buffer((32,), "float32")):
        S = T.alloc_buffer((32,), "float32", scope="shared")
        for t in T.thread_binding(32, "threadIdx.x"):
            total = T.float32(0)
            for k in range(3):
                S[t] = A[k, t]
                total += S[31 - t] * (k + 1)
            B[t] = total

    @T.prim_func
    def barrier_in_a_branch(A: T.Buffer((32,), "float32"), B: T.Buffer((32,), "float32")):
        S = T.alloc_buffer((32,), "float32", scope="shared")
        for t in T.thread_binding(32, "threadIdx.x"):
            if t >= 20:
                continue
            S[t] = A[t]
            mirrored = S[19 - t]
            B[t] = mirrored

    @T.prim_func
    def branches_in_turn(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
        S = T.alloc_buffer((8,), "int32", scope="shared")
        for t in T.thread_binding(8, "threadIdx.x"):
            S[t] = 0
            if t < 4:
                S[t] = A[t] + 5
            elif S[7 - t] > 5:
                B[t] = 100
            else:
                B[t] = S[7 - t]

    @T.prim_func
    def taking_turns(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
        Pivot = T.alloc_buffer((1,), "int32", scope="shared")
        for t in T.thread_binding(8, "threadIdx.x"):
            for k in range(8):
                if t == k:
                    Pivot[0] = A[t] + B[t]
                B[t] -= Pivot[0]

    @T.prim_func
    def unequal_loops(A: T.Buffer((2, 24), "int32"), B: T.Buffer((2, 8), "int32"), C: T.Buffer((2,), "int32")):
        D = T.alloc_buffer((2, 24), "int32")
        for b in T.thread_binding(2, "blockIdx.x"):
            for t in T.thread_binding(24, "threadIdx.x"):
                D[b, t] = A[b, t] * 2
            for t in T.thread_binding(2, 10, "threadIdx.x"):
                B[b, t - 2] = D[b, t * 2] + D[b, 23 - t]
            C[b] += B[b, 7]

    @T.prim_func
    def idle_threads_reach_barriers(A: T.Buffer((2, 24), "int32"), B: T.Buffer((2,), "int32")):
        S = T.alloc_buffer((24,), "int32", scope="shared")
        for b in T.thread_binding(2, "blockIdx.x"):
            for t in T.thread_binding(24, "threadIdx.x"):
                S[t] = A[b, t]
            for t in T.thread_binding(8, "threadIdx.x"):
                gap = 8
                while gap > 0:
                    for again in range(A[b, 0] % 2 + 1):
                        if t < gap:
                            S[t] += S[t + gap]
                    gap //= 2
            B[b] = S[0]

    @T.prim_func
    def jumps_between_barriers(A: T.Buffer((6, 8), "int32"), B: T.Buffer((2, 8), "int32"), steps: T.int32):
        S = T.alloc_buffer((8,), "int32", scope="shared")
        for b in T.thread_binding(1, "blockIdx.x"):
            for t in T.thread_binding(5, "threadIdx.x"):  # these leave together, with the idle threads
                for k in range(6):
                    S[t] = A[k, t]
                    B[0, t] += S[4 - t]
                    if k == steps:
                        break
            for t in T.thread_binding(8, "threadIdx.x"):  # each leaves at a time of its own
                for k in range(6):
                    S[t] = A[k, t]
                    if S[7 - t] > 2:
                        break
                    if S[t ^ 1] < 0:
                        continue
                    B[1, t] += S[(t + 3) % 8]

    @T.prim_func
    def warp_memory(A: T.Buffer((2, 32), "float32"), B: T.Buffer((2, 32), "float32")):
        W = T.alloc_buffer((2, 32), "float32", scope="warp")
        for y in T.thread_binding(2, "threadIdx.y"):
            for t in T.thread_binding(32, "threadIdx.x"):
                W[y, t] = A[y, t]
                B[y, t] = W[y, (t + 1) % 32]

    @T.prim_func
    def virtual_threads(A: T.Buffer((4, 16), "float32"), B: T.Buffer((3, 16), "float32")):
        S = T.alloc_buffer((4, 16), "float32", scope="shared")
        for v in T.thread_binding(3, "vthread.x"):
            for t in T.thread_binding(16, "threadIdx.x"):
                total = B[v, t]
                for k in range(4):
                    for u in T.thread_binding(16, "threadIdx.x"):
                        S[k, u] = A[k, u]
                    total += S[k, (t + v) % 16]
                B[v, t] = total

    @T.prim_func
    def row_sums(A: T.Buffer((3, 100), "float32"), B: T.Buffer((3,), "float32")):
        for y in T.thread_binding(4, "threadIdx.y"):
            for k in range(2):
                for x in T.thread_binding(64, "threadIdx.x"):
                    with T.sblock("B"):
                        i = T.axis.spatial(3, y)
                        j = T.axis.reduce(100, k * 64 + x)
                        T.where(y < 3 and k * 64 + x < 100)
                        with T.init():
                            B[i] = T.float32(7)
                        B[i] = B[i] + A[i, j]

    @T.prim_func
    def argmax(A: T.Buffer((21,), "float32"), K: T.Buffer((), "int32"), V: T.Buffer((), "float32")):
        for x in T.thread_binding(21, "threadIdx.x"):
            with T.sblock("best"):
                j = T.axis.reduce(21, x)
                with T.init():
                    K[()] = -1
                    V[()] = T.min_value("float32")
                k: T.let[T.int32] = T.Select(V[()] > A[j] or V[()] == A[j] and K[()] < j, K[()], j)
                v: T.let[T.float32] = T.Select(V[()] > A[j], V[()], A[j])
                K[()] = k
                V[()] = v

    @T.prim_func
    def launches_in_a_loop(A: T.Buffer(("m", "n"), "float32"), steps: T.int32):
        m, n = A.shape
        D = T.alloc_buffer((n,), "float32")
        for step in range(steps):
            for b in T.thread_binding(T.ceildiv(n, 16), "blockIdx.x"):
                for t in T.thread_binding(16, "threadIdx.x"):
                    if b * 16 + t < n:
                        D[b * 16 + t] = A[step, b * 16 + t]
            for t in T.thread_binding(n, "threadIdx.x"):
                A[step + 1, t] += D[n - 1 - t]

    @T.prim_func
    def symbolic_memory(A: T.Buffer(("m", "n"), "int32"), B: T.Buffer(("m", "n"), "int32")):
        m, n = A.shape
        for b in T.thread_binding(m, "blockIdx.y"):
            S = T.alloc_buffer((n,), "int32", scope="shared.dyn")
            for t in T.thread_binding(n, "threadIdx.x"):
                L = T.alloc_buffer((n,), "int32", scope="local")
                S[t] = A[b, t]
                for k in range(n):
                    L[k] = S[k] * t
                B[b, t] = L[(A[b, t] + 4) % n]

    @T.prim_func
    def atomics(A: T.Buffer((64,), "int32"), H: T.Buffer((9,), "int32"), F: T.Buffer((3,), "float32")):
        S = T.alloc_buffer((9,), "int32", scope="shared")
        for b in T.thread_binding(2, "blockIdx.x"):
            for t in T.thread_binding(9, "threadIdx.x"):
                S[t] = 0
            for t in T.thread_binding(32, "threadIdx.x"):
                T.atomic_add(S[A[b * 32 + t] + 4], 1)
                T.atomic_add(F[0], T.float32(A[b * 32 + t]))
                T.atomic_max(F[1], T.float32(t))
                T.atomic_min(F[2], T.float32(-t))
            for t in T.thread_binding(9, "threadIdx.x"):
                T.atomic_add(H[t], S[t])

    @T.prim_func
    def narrow_types(
        A: T.Buffer((12,), "int8"), H: T.Buffer((12,), "float16"), G: T.Buffer((12,), "bfloat16"),
        U: T.Buffer((11,), "uint16"), P: T.Buffer((11,), "bool"), scale: T.int8, flag: T.bool,
    ):
        for t in T.thread_binding(3, "threadIdx.x"):
            for lane in T.vectorized(4):
                A[t * 4 + lane] = A[t * 4 + lane] * T.int8(50) // scale
                H[t * 4 + lane] = H[t * 4 + lane] / T.float16(3) + T.float16(1e-7)
                G[t * 4 + lane] = G[t * 4 + lane] / T.bfloat16(3)
        for t in T.thread_binding(11, "threadIdx.x"):
            U[t] = U[t] * U[t] - T.uint16(9)
            P[t] = (P[t] and flag) != (A[t] > 0)
        A[11] = -7

    @T.prim_func
    def views_of_vectors(A: T.Buffer((32,), "float32"), B: T.Buffer((32,), "int32")):
        Quads = T.decl_buffer((8,), "float32x4", data=A.data)
        Bits = T.decl_buffer((16,), "float32", data=B.data, elem_offset=16)
        for t in T.thread_binding(8, "threadIdx.x"):
            L = T.alloc_buffer((1,), "float32x4", scope="local")
            L[0] = Quads[t]
            Quads[t] = L[0] * L[0]
            Bits[t] = A[t * 4]

    @T.prim_func(private=True)
    def clip(x: T.float32, R: T.Buffer((2,), "float32")) -> T.float32:
        for i in range(2):
            if x > R[i]:
                return R[i]
        return x

    @T.prim_func
    def calls_and_results(A: T.Buffer((8,), "float32"), R: T.Buffer((2,), "float32")) -> T.int32:
        for i in T.parallel(8):
            A[i] = Module.clip(A[i], R)
        for i in range(8):
            if A[i] < -2:
                return i
        return -1

    @T.prim_func
    def host_reads_memory(A: T.Buffer((8,), "int32"), N: T.Buffer((1,), "int32")):
        while N[0] < 7:
            for t in T.thread_binding(N[0] + 1, "threadIdx.x"):
                A[t] += 1
            N[0] += 2
"""


@functools.cache
def features():
    return from_source(_FEATURES)


@functools.cache
def built_features(kind):
    return primscript.compile(features(), kind)


FEATURES = [
    line.split()[1].partition("(")[0] for line in _FEATURES.splitlines() if line.startswith("    def ")
]
FEATURES.remove("clip")
