"""Built graphs as they run: sizes, checks, control flow, Python functions and devices."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primscript
from primscript import relax, runtime
from primscript.script import from_source
from tests.support.graphs import arrays, floats, graph, machine, run

X = 'x: R.Tensor(("n", 4), "float32")'
x, w = floats(3, 4), floats(4, 4)


@pytest.fixture(scope="module")
def layers():
    return graph(f'{X}, w: R.Tensor((4, 4), "float32")', "return R.flatten(R.tanh(R.tanh(x @ w) @ w) @ w)")


@pytest.fixture(scope="module")
def main(layers):
    return machine(layers)["main"]


def expected(x):
    return (np.tanh(np.tanh(x @ w) @ w) @ w).ravel()


def assert_close(found, wanted):
    np.testing.assert_allclose(arrays(found), wanted, rtol=1e-4, atol=1e-4)


def test_one_build_serves_every_size_and_results_stay_valid(main):
    inputs = [floats(n, 4) for n in (3, 0, 70, 1, 70)] + [floats(4, 6).T]
    for found, given in zip([main(given, runtime.tensor(w)) for given in inputs], inputs, strict=True):
        assert_close(found, expected(given))


def test_threads_do_not_share_storage(main):
    inputs = [floats(3000, 4, seed=seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for found, given in zip(pool.map(lambda given: main(given, w), inputs), inputs, strict=True):
            assert_close(found, expected(given))


def test_a_built_graph_pickles_and_is_callable(layers):
    built = pickle.loads(pickle.dumps(relax.build(layers, "llvm")))
    assert_close(built(x, w), expected(x))
    assert "R.memory.alloc_storage" in built.inspect_source("graph")


@pytest.mark.parametrize(("target", "package"), [("c", "numpy"), ("opencl", "pyopencl"), ("vulkan", "wgpu")])
def test_other_targets(layers, target, package):
    pytest.importorskip(package)
    device = primscript.device(target)
    if not device.exist:
        pytest.skip(f"needs a device for {target}")
    vm = machine(relax.transform.BindParams("main", {"w": w})(layers), target)
    for given in (x, floats(40, 4), floats(0, 4)):
        result = vm["main"](runtime.tensor(given, device))
        assert result.device == device
        assert_close(result, expected(given))
    if target != "c":
        with pytest.raises(RuntimeError, match="cannot run on cpu"):
            relax.VirtualMachine(vm.module, primscript.cpu())


@pytest.mark.parametrize(
    ("args", "kind", "message"),
    [
        ((x,), TypeError, r"takes 2 arguments \(x, w\)"),
        (([1.0], w), TypeError, "`x` of `main` must be a tensor"),
        ((x, w.astype("float64")), TypeError, "`w` of `main` must hold float32, but holds float64"),
        ((x[0], w), ValueError, r"must have 2 dimensions, but has shape \(4,\)"),
        ((x, x), ValueError, r"shape of `w` of `main` must be \(4, 4\), but is \(3, 4\)"),
        (
            (x.T, w),
            ValueError,
            r"must be \(4, 4\), but is \(4, 3\); it is declared R.Tensor\(\(n, 4\).*n = 4",
        ),
    ],
)
def test_arguments_are_checked(main, args, kind, message):
    with pytest.raises(kind, match=message) as raised:
        main(*args)
    assert isinstance(raised.value, primscript.Error)


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("PRIMSCRIPT_INTERPRET", "1")


def test_match_cast_binds_new_sizes_and_checks_old_ones():
    function = graph(
        f"{X}, y: R.Object", "z = R.match_cast(y, R.Tensor(('m', n * 2), 'int8'))", "return R.shape_of(z), n"
    )
    assert run(function, x, np.zeros((5, 6), "int8")) == ((5, 6), 3)
    with pytest.raises(ValueError, match=r"(?s)must be \(5, 6\), but is \(5, 7\).*z = R.match_cast"):
        run(function, x, np.zeros((5, 7), "int8"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("return R.reshape(x, (5, -1))", r"cannot give the shape \(5, 2\)"),
        ("return R.zeros((n - 9,))", "cannot be negative"),
        ("return R.zeros((n << 60,))", "cannot allocate"),
        ("return x + y", r"`add_extents` must be \(3,\), but is \(4,\)"),
        ("return R.broadcast_to(y, (n, 4))", "`broadcast_to_extents` must be"),
        ("return R.nn.rms_norm(x, y, [0, 1])", "`rms_norm_extents` must be"),
        ("return R.take(x, R.const([3]), 0)", "out of bounds"),
        ("assert n > 5, 'too {few}'", "too {few}"),
        ("return R.call_packed('never registered')", "no function `never registered`"),
    ],
)
def test_what_only_a_run_can_tell(interpreted, line, message):
    function = graph(f'{X}, y: R.Tensor(("m", 4), "float32")', line, "return x", options="pure=False")
    with pytest.raises(primscript.Error, match=message):
        run(function, x, w)


def test_shapes_numbers_and_tuples_go_in_and_out(interpreted):
    params = 's: R.Shape(["n", 2]), k: T.int64, a: T.float32, t: R.Tuple(R.Tensor(("k",), "float32"), R.Prim("bool"))'
    main = machine(graph(params, "return R.ones(s) * a, R.shape([k + n]), t[1], a / 2"))["main"]
    ones, *rest = arrays(main([3, 2], 4, 0.5, [x[0], True]))
    assert (ones.tolist(), rest) == ([[0.5, 0.5]] * 3, [(7,), True, 0.25])
    with pytest.raises(ValueError, match=r"field 0 of `t` of `main` must be \(5,\)"):
        main([3, 2], 5, 0.5, [x[0], True])
    with pytest.raises(TypeError, match="`k` of `main` must be a number of dtype int64"):
        main([3, 2], 4.0, 0.5, [x[0], True])


def test_branches_recursion_and_functions_as_values(interpreted):
    module = from_source("""
        @I.ir_module
        class Module:
            @R.function
            def main(k: R.Tensor((), "int64")):
                return cls.apply(cls.fibonacci, k)

            @R.function(private=True)
            def apply(f: R.Callable([R.Tensor((), "int64")], R.Tensor((), "int64")), k: R.Tensor((), "int64")):
                return f(k)

            @R.function(private=True)
            def fibonacci(k: R.Tensor((), "int64")) -> R.Tensor((), "int64"):
                if k == 0:
                    a, b = k, k
                elif k == 1:
                    a, b = k, k - 1
                else:
                    a, b = cls.fibonacci(k - 1), cls.fibonacci(k - 2)
                return a + b
    """)
    vm = machine(module)
    assert [int(vm["main"](np.int64(k)).numpy()) for k in (0, 1, 7)] == [0, 1, 13]
    assert "fibonacci" not in vm
    with pytest.raises(primscript.Error, match="nest too deep"):
        vm["main"](np.int64(-1))


def test_python_functions(interpreted, capsys):
    seen = []
    primscript.register_func("test.log", lambda *values: seen.append(values), override=True)
    primscript.register_func("test.unique", lambda a: np.unique(a.numpy()), override=True)

    @primscript.register_func("test.negate", override=True)
    def negate(a, out):
        out.copyfrom(-a.numpy())

    function = graph(
        X,
        "y = R.call_dps_packed('test.negate', (x,), out_ty=R.Tensor((n, 4), 'float32'))",
        "R.call_packed('test.log', y * 2, 'text', n)",
        "z = R.call_pure_packed('test.unique', R.sign(y), sinfo_args=R.Tensor(ndim=1, dtype='float32'))",
        "R.print(z, format='signs {}')",
        "return z * 2",
        options="pure=False",
    )
    main = machine(function)["main"]
    assert main(x).numpy().tolist() == [-2, 2]
    main(-x)
    assert_close(seen[0][0], -2 * x)
    assert seen[0][1:] == ("text", 3)
    assert capsys.readouterr().out == "signs [-1.  1.]\n" * 2

    with pytest.raises(ValueError, match="already registered"):
        primscript.register_func("test.unique", print)
    primscript.register_func("test.unique", lambda a: a, override=True)
    with pytest.raises(ValueError, match=r"result of `test.unique` must have 1 dimensions"):
        main(x)


def test_stateful_calls(interpreted):
    vm = machine(graph(X, "return x + 1"))
    with pytest.raises(primscript.Error, match="call set_input first"):
        vm.invoke_stateful("main")
    vm.set_input("main", x)
    with pytest.raises(primscript.Error, match="call invoke_stateful first"):
        vm.get_outputs("main")
    vm.invoke_stateful("main")
    assert_close(vm.get_outputs("main"), x + 1)


def test_a_machine_refuses_a_missing_device_at_once():
    built = primscript.compile(graph(X, "return x + 1"), "rocm")
    with pytest.raises(primscript.Error, match="only emits HIP source"):
        relax.VirtualMachine(built, primscript.device("rocm"))
