"""What TVM 0.10 to 0.27 accepted or printed, beside what it means in today's spelling."""

import numpy as np
import pytest

import primscript
from primscript.ir import assert_structural_equal
from primscript.script import from_source
from primscript.script import tir as T
from primscript.script.ir_builder.tir import foreign
from tests.support.scripts import arguments, parse, roundtrip, run

SIGNATURES = [
    ('A: T.Buffer[(8, 2), "int8"]', 'A: T.Buffer((8, 2), "int8")'),
    ('A: T.Buffer[8, "float32"]', "A: T.Buffer((8,))"),
    ("A: T.Buffer[(8, 2)]", "A: T.Buffer([8, 2], T.float32)"),
    ('A: T.Buffer[(), "bool"]', "A: T.Buffer[T.bool]"),
    ('A: T.Buffer(8, dtype="uint8")', 'A: T.Buffer(shape=(8,), dtype="uint8")'),
    ('A: T.Buffer(("n", "n * 2"))', 'A: T.Buffer((size, "size * T.int64(2)"))'),
    ('A: T.Buffer(("n", 2)), B: T.Buffer((n + 1,))', "A: T.Buffer((size, 2)), B: T.Buffer((size + 1,))"),
    (
        "A: T.Buffer((3, size), layout=T.TileLayout(T.S[(3, size):(size, T.int64(1))]))",
        "A: T.Buffer((3, size))",
    ),
    ('A: T.Buffer(6, layout=T.TileLayout(T.S[6:1]), type="auto")', "A: T.Buffer(6)"),
    ("A: T.Buffer[T.float32, int, int]", 'A: T.Buffer(("rows", "columns"))'),
    ('k: T.int32, A: T.Buffer(("k",))', "k: T.int32, A: T.Buffer((k,))"),
    ("A: \"T.Buffer((8,), 'int8')\"", 'A: T.Buffer((8,), "int8")'),
    (
        'p: T.Ptr[T.float32], q: T.Ptr[T.int8, "global"], r: T.handle("float32", "global")',
        "p: T.handle, q: T.handle, r: T.handle",
    ),
    ("a: T.f32, b: T.i64, c: T.boolean, d: int", "a: T.float32, b: T.int64, c: T.bool, d: T.int32"),
]


@pytest.mark.parametrize(("old", "new"), SIGNATURES)
def test_a_signature(old, new):
    program = parse("pass", old, before='size = TypeVar("size")\n')
    assert_structural_equal(program, parse("pass", new, before='size = TypeVar("size")\n'))
    roundtrip(program)
    roundtrip(program, "typed")


BODIES = {
    "block": (
        'for i in T.serial(0, 8):\n  with T.block():\n    v = T.axis.S(8, i)\n    T.reads([])\n    T.writes([A[v]])\n    T.block_attr({"k": T.int64(1)})\n    A[v] = 0.0',
        'for i in range(8):\n  with T.sblock("b"):\n    v = T.axis.spatial(8, i)\n    T.sblock_attr({"k": 1})\n    A[v] = 0',
    ),
    "root block": (
        'with T.block("root"):\n  T.reads()\n  T.writes()\n  B = T.sblock_alloc_buffer([4], dtype="int8")',
        'B = T.alloc_buffer(4, "int8")',
    ),
    "axis domains": (
        'with T.block("b"):\n  u = T.axis.R(T.Range(1, 4), 2)\n  v = T.axis.scan(4, n, "int32")\n  w = T.axis.opaque(4, u)',
        'with T.sblock("b"):\n  u = T.axis.reduce((1, 4), 2)\n  v = T.axis.scan((0, 4), n)\n  w = T.axis.opaque(4, 2)',
    ),
    "attributes": (
        'T.func_attr({"tirx.noalias": T.bool(True), "global_symbol": "main"})',
        'T.func_attr({"tir.noalias": True})',
    ),
    "allocate": (
        'p = T.allocate([8], "int8", "local")\nB = T.buffer_decl([8], dtype="int8", data=p, scope="local")\nB[0] = 1',
        'P = T.alloc_buffer((8,), "int8", scope="local")\nB = T.decl_buffer((8,), "int8", data=P.data, scope="local")\nB[0] = 1',
    ),
    "allocate as a frame": (
        'with T.allocate([8], "int8", "global") as p:\n  with T.decl_buffer(8, "int8", data=p) as B:\n    B[0] = 1',
        'p = T.allocate([8], "int8")\nB = T.Buffer((8,), "int8", data=p)\nB[0] = 1',
    ),
    "allocate_const": (
        'p = T.allocate_const([1, 2], "int32", [2])',
        'B = T.alloc_buffer((2,), "int32", values=[1, 2])',
    ),
    "realize": (
        'B = T.buffer_decl([4])\nT.realize(A[0:8], "")\nwith T.realize(B[0:4], "global"):\n  B[0] = 1',
        "B = T.alloc_buffer((4,))\nB[0] = 1",
    ),
    "preflattened": ('T.preflattened_buffer(A, [2, 4], dtype="float32", data=A.data)', "pass"),
    "inline": (
        '@T.inline\ndef put(i):\n  N[i] = x\nx = T.alloc_scalar("int32")\nx = n\nT.prefetch(N, [T.Range(0, 4)])\nput(1)',
        "x: T.int32\nx = n\nN[1] = x",
    ),
    "scalable slices": ("A[0 : T.vscale() * 4] = 0", "A[T.Ramp(0, 1, T.vscale() * 4)] = 0"),
    "scoped allocation": (
        "B = T.alloc_local((1,))\nC = T.alloc_shared((2,), 'uint32')",
        "B = T.alloc_buffer(1, scope='local')\nC = T.alloc_buffer(2, 'uint32', scope='shared')",
    ),
    "views": (
        'B = G.view(16)\nC = A.view("int8")',
        'B = T.decl_buffer(16, data=G.data)\nC = T.decl_buffer(32, "int8", data=A.data)',
    ),
    "byte offsets": (
        "B = T.decl_buffer(4, data=A.data, byte_offset=8, layout=None)",
        "B = T.decl_buffer(4, data=A.data, elem_offset=2)",
    ),
    "named strides": (
        'B = T.match_buffer(G[0:2, 0:2], (2, 2), strides=("s0", "s1"), offset_factor=1)\nN[0] = B.strides[0]',
        "s, t = T.int32(), T.int32()\nB = T.match_buffer(G[:2, :2], (2, 2), strides=[s, t], offset_factor=1)\nN[0] = s",
    ),
    "let statements": (
        'x = T.var("int32")\nwith T.let(x, N[0]):\n  with T.LetStmt(x + 1) as y:\n    z = T.int32()\n    with T.LetStmt(y * 2, var=z):\n      w: T.let = z + 3\n      N[1] = w',
        "x = N[0]\ny: T.let[T.int32] = x + 1\nz = T.Bind(y * 2)\nw: T.int32 = z + 3\nN[1] = w",
    ),
    "let expression": (
        'x = T.var("int32")\nN[0] = T.let(x, N[1], x * x)',
        "x = T.int32()\nN[0] = T.Let(x * x, where={x: N[1]})",
    ),
    "local_scalar": (
        'x = T.local_scalar("int32")\nx = n\nx += 1\nN[0] = x',
        "x: T.int32 = n\nx = x + 1\nN[0] = x",
    ),
    "dtype on intrinsics": (
        'A[0] = T.if_then_else(T.likely(n > 0, dtype="bool"), T.exp(A[1], dtype="float32"), T.max(A[2], 0, dtype="float32"), dtype="float32")',
        "A[0] = T.exp(A[1]) if T.likely(n > 0) else max(A[2], 0)",
    ),
    "casts": (
        'N[0] = T.cast(A[0], "int32") + A[1].astype("int32") + T.reinterpret(A[2], dtype="int32")',
        'N[0] = T.Cast("int32", A[0]) + T.int32(A[1]) + T.reinterpret("int32", A[2])',
    ),
    "constructors": (
        "N[0] = T.Select(T.Not(T.LT(n, 1)), T.Mul(T.Add(n, 1), T.FloorMod(n, 2)), T.LShift(T.BitwiseAnd(n, 3), T.BufferLoad(N, [1])))",
        "N[0] = T.Select(not n < 1, (n + 1) * (n % 2), (n & 3) << N[1])",
    ),
    "vectors": (
        'A[T.ramp(0, 1, 4)] = A.vload([4], "float32x4") + T.broadcast(T.float32(1), 4)\nA.vstore([4], T.vectorlow("float32x2", A[0:4]))',
        "A[0:4] = A[4:8] + 1\nA[4:6] = T.Shuffle([A[0:4]], [0, 1])",
    ),
    "masks": (
        'T.masked_store(A, T.masked_load("float32x4", A, T.Ramp(4, 1, 4), N[0:4] > 0), T.Ramp(0, 1, 4), N[4:8] > 0)',
        "A.vstore([T.Ramp(0, 1, 4)], A.vload([T.Ramp(4, 1, 4)], predicate=N[0:4] > 0), predicate=N[4:8] > 0)",
    ),
    "assertions": (
        'with T.Assert(n > 0, "ab"):\n  assert n > 1, ("ValueError", ["c", "d"])\nT.evaluate(T.assume(n > 2, dtype="bool"))',
        'assert n > 0, "ab"\nassert n > 1, "cd"\nT.assume(n > 2)',
    ),
    "jumps": (
        'while n > 0:\n  if n > 1:\n    T.break_loop()\n  T.evaluate(T.continue_loop())\nT.evaluate(T.ret(0, dtype="int32"))',
        "while n > 0:\n  if n > 1:\n    break\n  continue\nreturn 0",
    ),
    "loops": (
        "for i in T.serial(0, 8, step=2, unroll=True):\n  for j, k in T.grid((1, 2), range(3)):\n    A[i] = j",
        "for i in T.unroll(4):\n  for j in range(1, 3):\n    for k in range(3):\n      A[i * 2] = j",
    ),
    "threads": (
        'b = T.env_thread("blockIdx.x")\nt = T.var("int32")\nT.launch_thread(b, 2)\nT.attr(T.iter_var(t, None, "ThreadIndex", "threadIdx.x"), "thread_extent", 2)\nv = T.launch_thread("vthread.x", 2)\nA[b * 4 + t * 2 + v] = 0\nT.evaluate(T.tvm_storage_sync("shared", dtype="int32"))',
        'for b in T.thread_binding(2, "blockIdx.x"):\n  for t in T.thread_binding(0, 2, thread="threadIdx.x"):\n    with T.launch_thread("vthread.x", 2) as v:\n      A[b * 4 + t * 2 + v] = 0\n      T.tvm_storage_sync("shared")',
    ),
    "pragmas": (
        'i = T.int32()\nwith T.attr(i, "pragma_a", 1):\n  T.attr(T.iter_var(i, None, "DataPar", ""), "pragma_b", "x")\n  for i in range(8):\n    A[i] = 0',
        'with T.attr({"pragma_a": 1, "pragma_b": "x"}):\n  for i in range(8):\n    A[i] = 0',
    ),
    "external calls": (
        'T.evaluate(T.call_extern("f", T.tvm_access_ptr(T.type_annotation(dtype="float32"), A.data, 2, 6, 1, dtype="handle"), T.address_of(N[1], dtype="handle"), G.data, dtype="int32"))',
        'T.call_extern("int32", "f", A.access_ptr("r", offset=2), T.address_of(N[1]), G)',
    ),
    "llvm intrinsics": (
        'N[0] = T.call_llvm_pure_intrin(T.llvm_lookup_intrinsic_id("llvm.smax"), T.uint32(0), n, 1, dtype="int32")\nN[1] = T.call_llvm_pure_intrin("int32", "llvm.ctpop", T.uint32(1), n)',
        'N[0] = T.call_llvm_pure_intrin("int32", "llvm.smax", n, 1)\nN[1] = T.call_llvm_pure_intrin("int32", "llvm.ctpop", n)',
    ),
    "intrinsics by name": (
        'A[0] = T.call_intrin("float32", "tir.exp", A[1]) + T.Call("float32", "tirx.sin", [A[2]])',
        "A[0] = T.exp(A[1]) + T.sin(A[2])",
    ),
    "foreign dtypes": (
        'N[0] = T.tvm_struct_get(A.data, 0, 4, dtype="int32")\nT.evaluate(T.tvm_call_packed("f", n, dtype="int32"))',
        'N[0] = T.tvm_struct_get(A.data, 0, 4, "int32")\nT.call_packed("f", n)',
    ),
}


@pytest.mark.parametrize(("old", "new"), BODIES.values(), ids=BODIES)
def test_a_body(old, new):
    program = parse(old)
    assert_structural_equal(program, parse(new))
    roundtrip(program)
    roundtrip(program, "typed")


# Each is printed just as it is written here.
FOREIGN = [
    'with T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0.0)]), "reduce_scope", 0):\n        T.tvm_thread_allreduce(T.uint32(1), A[0], T.bool(True), A[1], n)',
    'T.func_attr({"map": T.index_map(lambda i, j: [j, i // T.int64(4)], inverse_index_map=lambda i: i)})',
    'T.func_attr({"target": T.target({"kind": "cuda", "arch": "sm_80", "host": {"kind": "llvm"}})})',
    "A[0] = T.tvm_warp_shuffle_down(T.tvm_warp_activemask(), A[1], 16, 32, 32)",
    "A[0] = T.cuda.__shfl_down_sync(T.cuda.__activemask(), A[1], 16, 32)",
    'T.evaluate(T.ptx_mma("float16", "m16n8k16", "row", "col", A.data, 0, T.bool(False)))',
    "T.tvm_fill_fragment(A.data, 16, 16, 16, 0, T.float32(0.0))",
    "T.ptx_wait_group(0)",
    'N[0] = T.ptx_anything_new(n, dtype="int32")',
    "for i in T.vectorized(4 * T.vscale()):\n        A[i] = T.float32(0.0)",
    "A[T.Ramp(0, 1, T.vscale() * 4)] = T.Broadcast(T.float32(1.0), T.vscale() * 4)",
    'B = T.alloc_buffer((2, 4), "float32", align=64, axis_separators=[1])',
    'T.evaluate(T.call_intrin("int32", "call_llvm_intrin", "llvm.f", T.uint32(1), n))',
]


@pytest.mark.parametrize("text", FOREIGN)
def test_what_only_other_targets_understand_is_kept(text):
    assert text in roundtrip(parse(text.replace("\n    ", "\n")))


@pytest.mark.parametrize("name", sorted(foreign.RESULTS))
def test_every_foreign_intrinsic_round_trips(name):
    assert f"T.{name}(" in roundtrip(parse(f'T.evaluate(T.{name}(n, n, dtype="int64"))'))


@pytest.mark.parametrize("call", ["T.vscale()", "T.tvm_warp_shuffle(0, n, 0, 32, 32)"])
def test_compiling_a_foreign_intrinsic_names_it(call):
    with pytest.raises(primscript.Error, match=call[2:].partition("(")[0]):
        primscript.compile(parse(f"N[0] = {call}"), "llvm")(*arguments())


@pytest.mark.parametrize("shift", [-3, 0, 2])
def test_q_multiply_shift(shift):
    given = arguments()[1]
    got = run(
        parse(f"for i in range(8):\n  N[i] = T.q_multiply_shift(N[i] * 1000, 1518500250, 31, {shift})")
    )[1]
    np.testing.assert_array_equal(got, np.floor(given * 1000 * 1518500250.0 * 2.0 ** (shift - 31) + 0.5))


def test_a_whole_file_from_tvm_0_10():
    module = from_source("""
    import tvm
    from tvm import te, tirx
    from tvm.script.parser import tirx as TT

    @tvm.script.ir_module
    class Module:
        I.module_attrs({"a": 1})
        I.module_set_attr("b", I.module_get_attr("a") + 1)
        I.module_global_infos({"vdevice": [I.vdevice("llvm", 0, "global")]})

        @TT.prim_func
        def main(a: T.handle, b: T.handle) -> None:
            # function attr dict
            T.func_attr({"global_symbol": "main", "tir.noalias": True})
            n, stride = T.var("int32"), T.int32(is_size_var=True)
            A = T.match_buffer(a, [n, 2], dtype="float32", strides=[stride, 1], buffer_type="auto")
            B = T.match_buffer(b, [n], elem_offset=0, align=64, offset_factor=1)
            # body
            # with T.block("root")
            for i0, i1 in T.grid(n, 2):
                with T.block("B"):
                    i, k = T.axis.remap("SR", [i0, i1])
                    with T.init():
                        B[i] = T.min_value("float32")
                    B[i] = T.max(B[i], A[i, k])
    """)
    roundtrip(module)
    assert module.attrs == {"a": 1, "b": 2}
    result = np.zeros(4, "float32")
    primscript.interpret(module)(arguments()[2][:, :2], result)
    assert result.tolist() == [1, 5, 9, 13]


def test_a_misspelt_name_is_not_taken_for_a_foreign_one():
    assert not hasattr(T, "vscal")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('A[0] = T.load("float32", A.data, 1)', "index a buffer"),
        ("p = T.allocate([8], 'int8')\np[0] = 1", "`p` is a pointer"),
        ("A[0] = A.data[1]", "`A.data` is a pointer"),
        ("T.device_entry()", "use T.thread_binding"),
        ("B = T.alloc_buffer((2, 3), layout=T.TileLayout(T.S[(2, 3):(1, 2)]))", "row-major"),
        ("B = T.alloc_buffer(2, scop='local')", "no option `scop`; did you mean `scope`"),
        ("A[0] = T.float8_e4m3fn(1)", "float8_e4m3fn"),
    ],
)
def test_what_we_lack_is_named(text, message):
    with pytest.raises(primscript.Error, match=message):
        parse(text)
