"""What a call accepts and refuses, through the native entry point and the checker behind it."""

import ctypes
import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest

import primscript as ps
from primscript.backend.runtime.arguments import Signature
from primscript.script import ir as I
from primscript.script import tir as T


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


@T.prim_func
def scale(a: T.handle, factor: T.int32, b: T.handle):
    T.func_attr({"tir.noalias": True})
    n = T.int32()
    A = T.match_buffer(a, (n, 4))
    B = T.match_buffer(b, (n, 4))
    for i, j in T.grid(n, 4):
        B[i, j] = A[i, j] * factor


@T.prim_func
def strided(a: T.handle, b: T.handle):
    T.func_attr({"tir.noalias": True})
    m, n, s, t, u, offset = T.int32(), T.int32(), T.int32(), T.int32(), T.int32(), T.int32()
    A = T.match_buffer(a, (m, n), "int32", strides=(s, t), elem_offset=offset)
    B = T.match_buffer(b, (m, n), "int32", strides=(u, 1))
    for i, j in T.grid(m, n):
        B[i, j] = A[i, j] + 1


@T.prim_func
def computed(a: T.handle, b: T.handle, c: T.handle) -> T.int32:
    m, n = T.int32(), T.int32()
    A = T.match_buffer(a, (n * 2 + 1,))
    B = T.match_buffer(b, (m + n, (n + 3) // 4))
    C = T.match_buffer(c, (T.max(m, 2), n % 3))
    return m * 100 + n


@pytest.fixture(scope="module")
def built():
    return ps.compile(ps.IRModule({"scale": scale, "strided": strided, "computed": computed}))


def natively(built, name):
    """A function that says "refused" where the native entry point leaves the call to Python."""
    return built.kernels[name].entry(lambda *args: "refused")


UNALIGNED = np.frombuffer(bytearray(33), "float32", 8, 1).reshape(2, 4)


@pytest.mark.parametrize(
    ("a", "factor", "error", "words"),
    [
        (ones(2, 4, dtype="float64"), 2, TypeError, "`A`: expected dtype float32, but found float64"),
        (ones(2, 4, dtype="int32"), 2, TypeError, "`A`: expected dtype float32"),
        (ones(2, 4, dtype=">f4"), 2, TypeError, "`A`: expected dtype float32"),
        (ones(8), 2, ValueError, r"`A`: expected shape \[n, 4\], but found \[8\]"),
        (ones(2, 5), 2, ValueError, "`A`: .* extent 5 on axis 1, but expected 4"),
        (ones(3, 4), 2, ValueError, r"`B`: .* expected `n`, where n = 3 \(from `A`\)"),
        (ones(4, 2).T, 2, ValueError, "`A`: expected a contiguous array"),
        (UNALIGNED, 2, ValueError, "`A`: .* not aligned"),
        ([[1.0] * 4] * 2, 2, TypeError, "`A`: expected an array, but found list"),
        (None, 2, TypeError, "`A`: expected an array"),
        (ones(2, 4), 2**31, ValueError, "`factor`: 2147483648 is out of range for int32"),
        (ones(2, 4), -(2**64), ValueError, "`factor`: .* out of range for int32"),
        pytest.param(ones(2, 4), 10**5000, ValueError, "`factor`: .* out of range", id="huge"),
        (ones(2, 4), 2.0, TypeError, "`factor`: expected a number of dtype int32, but found float"),
        (ones(2, 4), ones(1), TypeError, "`factor`: expected a number"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_written(built, a, factor, error, words):
    out = np.zeros((2, 4), "float32")
    with pytest.raises(error, match=words) as caught:
        built["scale"](a, factor, out)
    assert isinstance(caught.value, ps.Error) and not out.any()


def test_the_count_and_keywords(built):
    with pytest.raises(TypeError, match=r"takes 3 arguments \(A, factor, B\), but is given 1"):
        built["scale"](ones(2, 4))
    with pytest.raises(ps.Error, match="given `B` twice"):
        built["scale"](ones(2, 4), 2, ones(2, 4), B=ones(2, 4))


def test_only_outputs_must_be_writable(built):
    out = ones(2, 4)
    built["scale"](read_only(ones(2, 4)), 3, out)
    assert (out == 3).all()
    with pytest.raises(ValueError, match="`B`: it is read-only"):
        built["scale"](out, 3, read_only(ones(2, 4)))


def test_usual_arguments_need_no_python(built):
    call, out = natively(built, "scale"), ones(2, 4)
    for a in (ones(2, 4), pickle.loads(pickle.dumps(ones(2, 4))), ps.runtime.tensor(ones(2, 4))):
        assert call(a, 5, out) is None and (out == 5).all()
    assert call(ones(0, 4), True, ones(0, 4)) is None


def test_other_forms_of_arrays_and_numbers(built):
    class Subclass(np.ndarray):
        pass

    for factor in (np.int64(7), np.array(7), np.uint8(7)):
        out = ones(2, 4).view(Subclass)
        built["scale"](ones(2, 4), factor, out)
        assert (out == 7).all()


def test_overlap_is_refused_down_to_one_element(built):
    memory = ones(16)
    first, second, across = (memory[at : at + 8].reshape(2, 4) for at in (0, 8, 7))
    for a, b in ((first, across), (across, first), (first, first)):
        with pytest.raises(ValueError, match="`B`: it overlaps `A`"):
            built["scale"](a, 2, b)
    assert natively(built, "scale")(first, 2, second) is None
    assert natively(built, "scale")(second, 2, first) is None


def test_strides_are_bound_from_the_array(built):
    base = np.arange(120, dtype="int32").reshape(10, 12)
    for a in (base[::2, 1::3], base.T, base[:1], base[:, 3:4], base[:0], np.broadcast_to(base[0], (3, 12))):
        wide = np.zeros((a.shape[0], a.shape[1] + 2), "int32")
        built["strided"](a, wide[:, 1:-1])
        np.testing.assert_array_equal(wide, np.pad(a + 1, ((0, 0), (1, 1))))
    assert natively(built, "strided")(base.T, np.zeros((12, 10), "int32")) is None


def test_interleaved_views_do_not_overlap(built):
    both = np.zeros((3, 8), "int32")
    built["strided"](both[:, :4], both[:, 4:])
    assert both.tolist() == [[0] * 4 + [1] * 4] * 3


def test_strides_that_cannot_work(built):
    square = ones(4, 4, dtype="int32")
    with pytest.raises(ValueError, match=r"`B`: .* stride 4 on axis 1, but expected 1"):
        built["strided"](square, square.copy().T)
    with pytest.raises(ValueError, match=r"`A`: .* not negative"):
        built["strided"](square[::-1], square.copy())
    with pytest.raises(ValueError, match=r"`B`: .* elements overlap"):
        built["strided"](square, np.lib.stride_tricks.as_strided(square.copy(), (4, 4), (0, 4)))


def test_a_size_must_fit_its_dtype(built):
    with pytest.raises(ValueError, match=r"m = 2147483648 .* out of range for int32"):
        built["strided"](ones(2**31, 0, dtype="int32"), ones(2**31, 0, dtype="int32"))


def test_sizes_are_solved_from_expressions(built):
    wanted = {
        (2 * n + 1, m + n, (n + 3) // 4, max(m, 2), n % 3): m * 100 + n for m in range(9) for n in range(9)
    }
    accepted = 0
    for key in itertools.product(range(6), range(5), range(3), range(1, 4), range(3)):
        args = ones(key[0]), ones(*key[1:3]), ones(*key[3:])
        if key in wanted:
            accepted += built["computed"](*args) == wanted[key]
        else:
            with pytest.raises(ps.Error):
                built["computed"](*args)
    assert accepted == 11


def test_the_native_entry_solves_sizes_too():
    @T.prim_func
    def main(k: T.int64, a: T.handle, b: T.handle) -> T.int64:
        n = T.int64()
        A = T.match_buffer(a, (n * k - 1,))
        B = T.match_buffer(b, (T.min(n, 9) // 2, k))
        return n

    call = natively(ps.compile(main), "main")
    assert call(3, ones(14), ones(2, 3)) == 5
    for k, length, rows in ((3, 15, 2), (3, 14, 3), (0, 14, 2), (2**62, 14, 2), (-3, 14, 2)):
        assert call(k, ones(length), ones(rows, 3)) == "refused"


def test_a_size_that_no_shape_gives():
    @T.prim_func
    def main(a: T.handle):
        n = T.int32()
        A = T.match_buffer(a, (n * n,))

    with pytest.raises(ValueError, match="`n` cannot be found"):
        ps.compile(main)(ones(4))


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("bool", [True, False], [2, -1]),
        ("int8", [-128, 127], [128, -129]),
        ("uint16", [0, 65535], [-1, 65536]),
        ("int64", [-(2**63), 2**63 - 1], [2**63]),
        ("uint64", [0, 2**64 - 1], [-1, 2**64]),
        ("float16", [0.5, -3, np.inf], [1e6]),
        ("bfloat16", [0.5, ml_dtypes.bfloat16(3)], [1e39]),
        ("float32", [0.5, -3, -np.inf, np.nan, 2**70], [1e39]),
        ("float64", [1e300, 7, np.float32(0.25)], [10**400]),
    ],
)
def test_scalars_go_in_and_come_back(dtype, good, bad):
    same = ps.compile(ps.script.from_source(f"@T.prim_func\ndef f(x: T.{dtype}) -> T.{dtype}:\n    return x"))
    for value in good:
        assert same(value) == value or (np.isnan(value) and np.isnan(same(value)))
    for value in bad:
        with pytest.raises(ValueError, match=f"out of range for {dtype}"):
            same(value)


def test_vector_elements_are_a_last_axis_and_a_handle_is_a_pointer():
    @T.prim_func
    def main(A: T.Buffer((2,), "float32x4"), pointer: T.handle):
        B = T.decl_buffer((4,), data=pointer)
        B[0:4] = A[1]

    call, a = ps.compile(main), np.arange(8, dtype="float32").reshape(2, 4)
    for wrap in (lambda array: array, lambda array: ctypes.c_void_p(array.ctypes.data)):
        call(a, wrap(out := ones(4)))
        assert out.tolist() == [4, 5, 6, 7]
    with pytest.raises(ValueError, match=r"expected shape \[2, 4\]"):
        call(ones(2, 3), out)


def test_what_a_callee_only_reads_is_not_written():
    @I.ir_module
    class Pair:
        @T.prim_func(private=True)
        def copy(A: T.Buffer((1,)), B: T.Buffer((1,))):
            B[0] = A[0]

        @T.prim_func
        def main(A: T.Buffer((1,)), B: T.Buffer((1,)), C: T.Buffer((1,)), D: T.Buffer((1,))):
            Pair.copy(A.data, B.data)
            Pair.copy(B.data, C.data)
            T.evaluate(T.call_extern("int32", "anything", D.data))

    assert Signature(Pair["main"], Pair).written == {1, 2, 3}


def test_an_output_is_refused_exactly_if_its_elements_overlap():
    @T.prim_func
    def main(A: T.Buffer(("l", "m", "n"), "int8", strides=("s", "t", "u"))):
        A[0, 0, 0] = 1

    built, memory = ps.compile(main), np.zeros(64, "int8")
    native = natively(built, "main")
    for shape in [(2, 2, 2), (3, 1, 2), (1, 3, 3)]:
        for strides in itertools.product(range(7), repeat=3):
            view = np.lib.stride_tricks.as_strided(memory, shape, strides)
            if len({np.dot(at, strides) for at in np.ndindex(shape)}) == view.size:
                built(view)
                continue
            assert native(view) == "refused"
            with pytest.raises(ps.Error, match="elements overlap"):
                built(view)
    whole = np.zeros((3, 5, 7), "int8")
    for view in (whole, whole.T, whole[:, ::2, ::3], whole[:, :1, :1], whole.transpose(1, 2, 0)):
        assert native(view) is None


def test_a_subclass_that_means_more_than_its_elements(built):
    class Metres(np.ndarray):
        def __array_ufunc__(self, *args, **options):
            return NotImplemented

    masked = np.ma.masked_array(ones(2, 4), np.eye(2, 4))
    for array, words in ((masked, "mask"), (ones(2, 4).view(Metres), "Metres")):
        for use in (ps.runtime.tensor, ps.runtime.from_dlpack, ps.relax.const):
            with pytest.raises(ps.Error, match=words):
                use(array)
        with pytest.raises(ps.Error, match=f"`A`: .*{words}"):
            built["scale"](array, 2, ones(2, 4))
    with pytest.raises(ps.Error, match=r"`factor`: .*mask"):
        built["scale"](ones(2, 4), np.ma.masked_array(2, True), ones(2, 4))
    built["scale"](np.ma.masked_array(ones(2, 4)), 2, out := ones(2, 4))
    assert (out == 2).all()
