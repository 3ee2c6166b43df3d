"""`grad`, against finite differences of the kernel itself."""

import random
import textwrap

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import primscript
from primscript.ir import assert_structural_equal
from primscript.ir.core.intrinsics import INTRINSICS
from primscript.script import from_source

SHAPES = {"X": ("M", "N"), "Z": ("M", "N"), "W": ("N",), "V": ("N", "M"), "K": ("M",)}
SIZES = {"M": 4, "N": 5}


def kernel(body, shape="(M, N)", dtype="float64"):
    """It takes those of `SHAPES` that its body names. K holds indices below M, with repeats."""
    names = [name for name in SHAPES if f"{name}[" in body or name == "X"]
    params = [f"{n}: T.Buffer({SHAPES[n]}, {'int32' if n == 'K' else dtype!r})" for n in names]
    result = f'Y = T.alloc_buffer({shape}, "{dtype}")\n{textwrap.dedent(body)}\nreturn Y' if shape else body
    text = textwrap.indent(textwrap.dedent(result), "    ")
    return from_source(f"import math\n@T.prim_func\ndef f({', '.join(params)}):\n{text}")


def arguments(func, seed=0, sizes=SIZES):
    draw = np.random.default_rng(seed)
    return [
        draw.integers(0, 2, sizes["M"]).astype("int32")
        if param.name == "K"
        else draw.uniform(-1, 1, [sizes[n] for n in SHAPES[param.name]]).astype(param.dtype.numpy())
        for param in func.params
        if param.name in SHAPES
    ]


def check(func, run=primscript.interpret, seed=0, sizes=SIZES):
    """Along a random direction of each float argument."""
    args, draw, forward = arguments(func, seed, sizes), np.random.default_rng(seed + 1), run(func)
    weights = draw.normal(size=np.shape(forward(*args)))
    derived = primscript.grad(func)
    assert_structural_equal(from_source(derived.script()), derived)
    found = run(derived)(*args, weights if weights.ndim else float(weights))
    floats = [at for at, arg in enumerate(args) if arg.dtype.kind == "f"]
    for at, gradient in zip(floats, found if len(floats) > 1 else [found], strict=True):
        step = draw.normal(size=args[at].shape) * 1e-7
        up, down = (forward(*args[:at], args[at] + sign * step, *args[at + 1 :]) for sign in (1, -1))
        wanted = np.sum(weights * (up - down)) / 2e-7
        assert_allclose(np.sum(gradient * step) / 1e-7, wanted, 1e-5, 1e-5, err_msg=derived.script())


PROGRAMS = {
    "map": "for i, j in T.grid(M, N):\n    Y[i, j] = X[i, j] * T.sigmoid(X[i, j]) / (2 + Z[i, j]) - W[j]",
    "slices": "Y[:] = X * X + 1\nY[1:] = X[:-1] * W[:]",
    "maximum and sum": """
        Y[:] = 0
        for i in range(M):
            for j in range(N):
                Y[i, 0] = max(Y[i, 0], X[i, j])
            Y[0, 0] += Z[i, 0]
            Y[M - 1, 0] += Z[i, 1] - 3
        """,
    "product": ("Y[:] = 0\nfor i, j, k in T.grid(M, M, N):\n    Y[i, j] += X[i, k] * V[k, j]", "(M, M)"),
    "blocks": (
        """
        for i, j, k in T.grid(M, M, N):
            with T.sblock("Y"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    Y[vi, vj] = 0
                Y[vi, vj] += X[vi, vk] * V[vk, vj]
        """,
        "(M, M)",
    ),
    "product and activation in place": (
        """
        for i, j in T.grid(M, M):
            Y[i, j] = W[j]
            for k in range(N):
                Y[i, j] += X[i, k] * V[k, j]
            Y[i, j] = T.tanh(Y[i, j])
        """,
        "(M, M)",
    ),
    "layer norm": """
        for i in T.parallel(M):
            mean = 0.0
            for j in range(N):
                mean += X[i, j]
            mean /= N
            var = 0.0
            for j in range(N):
                var += (X[i, j] - mean) ** 2
            var = T.sqrt(var / N + 1e-5)
            for j in range(N):
                Y[i, j] = (X[i, j] - mean) / var * W[j]
        """,
    "softmax in place": """
        for i in range(M):
            m = X[i, 0]
            for j in range(1, N):
                m = max(m, X[i, j])
            s = 0.0
            for j in range(N):
                Y[i, j] = T.exp(X[i, j] - m)
                s += Y[i, j]
            for j in range(N):
                Y[i, j] /= s
        """,
    "scratch row, shared locals": """
        row = T.alloc_buffer((N,), "float64")
        s = 0.0
        for i in range(M):
            for j in range(N):
                row[j] = T.sin(X[i, j])
            s = 0.0
            for j in range(N):
                s += row[j] * row[j]
            for j in range(N):
                Y[i, j] = row[j] * s
        for i in range(M):
            s = X[i, 0]
            s = s * s
            Y[i, 1] = s * Y[i, 1]
        """,
    "range of rows": (
        """
        for i in range(M):
            top, low = -math.inf, X[i, 0] * 2
            for j in range(N):
                x = X[i, j] * W[j]
                if x > top:
                    top = x
                low = x if x < low else low
            Y[i] = top * low
        """,
        "(M,)",
    ),
    "column maxima": (
        "Y[:] = X[0]\nfor i, j in T.grid(M, N):\n    Y[j] = T.max(X[i, j], Y[j], Z[i, j])",
        "(N,)",
    ),
    "pooling": (
        """
        for i, j in T.grid(M - 1, N - 1):
            Y[i, j] = -math.inf
            for a in range(2):
                for b in (0, 1):
                    Y[i, j] = max(Y[i, j], X[i + a, j + b])
            Y[i, j] = Y[i, j] * Y[i, j]
        """,
        "(M - 1, N - 1)",
    ),
    "value at the argmax": (
        """
        for i in range(M):
            best, value, at = -9.0, 0.0, 0
            for j in range(N):
                if X[i, j] > best:
                    best, value, at = X[i, j], Z[i, j], j
            Y[i] = best * value + W[at]
        """,
        "(M,)",
    ),
    "stencil": """
        for i, j in T.grid(M, N):
            left = X[i, j - 1] if j > 0 else 0.0
            Y[i, j] = left * X[max(i - 1, 0), j] + X[i, (j + 1) % N] * W[j]
        """,
    "branches": """
        for i, j in T.grid(M, N):
            Y[i, j] = 0
            if Z[i, j] > 0.5:
                continue
            if X[i, j] > 0.3:
                y = T.sqrt(X[i, j])
            elif X[i, j] < 0 and Z[i, j] < 0:
                y = X[i, j] * Z[i, j]
            else:
                y = 1.0
            Y[i, j] = y * y + (T.log(X[i, j]) if X[i, j] > 0 else abs(Z[i, j]))
        """,
    "clamp in place": "Y[:] = X * 2\nfor i, j in T.grid(M, N):\n    if Y[i, j] > 1:\n        Y[i, j] = W[j]",
    "gather": "for i, j in T.grid(M, N):\n    Y[i, j] = X[K[i], j] * X[i, j]",
    "scatter": "Y[:] = Z[:]\nfor i, j in T.grid(M, N):\n    Y[K[i], j] = X[i, j]",
    "scatter-add": "Y[:] = 0\nfor i in T.parallel(M):\n    for j in range(N):\n        T.atomic_add(Y[K[i], j], X[i, j])",
    "scatter-max": "Y[:] = -2\nfor i, j in T.grid(M, N):\n    Y[K[i], j] = max(Y[K[i], j], X[i, j])",
    "triangle": "Y[:] = 0\nfor i in range(M):\n    for k in range(K[i], i + 1):\n        Y[i] += X[k] * X[i]",
    "kept states": "Y[0] = X[0]\nfor t in range(1, M):\n    for j in range(N):\n        Y[t, j] = T.tanh(Y[t - 1, j] * W[j] + X[t, j])",
    "linear scan": "for i in range(M):\n    s = 0.0\n    for j in range(N):\n        s = 0.5 * s + X[i, j]\n        Y[i, j] = s",
    "helper": """
        def huber(x):
            if abs(x) < 0.5:
                return x * x
            return abs(x) - 0.25
        for i, j in T.grid(M, N):
            Y[i, j] = huber(X[i, j] - Z[i, j])
        """,
    "scalar result": (
        "s = 0.0\nfor i, j in T.grid(M, N):\n    s -= X[i, j] ** 3 * W[j]\nif s > 9:\n    return s\nreturn s * s",
        None,
    ),
    "search that has no gradient": """
        n = 0
        while n < N - 1 and W[n] < 0.5:
            n += 1
        for i, j in T.grid(M, N):
            Y[i, j] = X[i, n] * W[j]
        """,
}


def program(name):
    found = PROGRAMS[name]
    return kernel(found) if isinstance(found, str) else kernel(*found)


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_match_finite_differences(name):
    check(program(name))
    check(program(name), lambda func: func, sizes={"M": 33, "N": 40})


@pytest.mark.parametrize(
    "name", [name for name, row in INTRINSICS.items() if row.takes in ("float", "number", "rounding")]
)
def test_each_intrinsic_has_its_derivative(name):
    positive = name in ("log", "log2", "log10", "sqrt", "rsqrt", "acosh", "pow")
    operands = ["X[i, j] + 2.5" if positive else "X[i, j]", "Z[i, j]", "W[j]"][: INTRINSICS[name].arity]
    check(kernel(f"for i, j in T.grid(M, N):\n    Y[i, j] = T.{name}({', '.join(operands)})"))


def random_program(draw):
    def value(depth, leaves):
        if depth == 0:
            return draw.choice(leaves)
        a, b, c = (value(draw.randrange(depth), leaves) for _ in range(3))
        forms = [f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"T.sin({a})", f"max({a}, {b} + 0.01)"]
        return draw.choice([*forms, f"({a} if {b} > 0.1 else {c})", f"{a} / (2 + T.cos({b}))"])

    def statement(leaves):
        target = draw.choice(["Y[i, j]", "H[i, j]", "s", "Y[i, N - 1 - j]", "H[K[i], j]"])
        update = draw.choice(["{0} = {1}", "{0} += {1}", "{0} += {1}", "{0} = max({0}, {1} + 0.02)"])
        line = update.format(
            target, value(2, [leaf for leaf in leaves if leaf != target or draw.random() < 0.3])
        )
        return f"if {value(1, leaves)} > 0.05: {line}" if draw.random() < 0.2 else line

    lines = ["H = T.alloc_buffer((M, N), 'float64')", "H[:] = Z[:] * 0.5", "Y[:] = 0.25"]
    for _ in range(draw.randint(1, 2)):
        lines += ["for i in range(M):", "    s = X[i, 0] * 0.75"]
        for _ in range(draw.randint(1, 3)):
            leaves = [
                "X[i, j]",
                "W[j]",
                "X[K[i], j]",
                *draw.sample(["s", "H[i, j]", "Y[i, j]", "H[i, 0]"], 1),
            ]
            lines += [f"    for j in {draw.choice(['range(N)', 'reversed(range(N))', 'range(i, N)'])}:"]
            lines += [f"        {statement(leaves)}" for _ in range(draw.randint(1, 2))]
        lines += ["    Y[i, 0] += s"]
    return kernel("\n".join([*lines, "Y[:] += H"]))


def test_random_programs_are_right_or_refused():
    refused = 0
    for seed in range(40):
        try:
            check(random_program(random.Random(seed)), seed=seed)
        except primscript.Error as error:
            assert "cannot differentiate" in error.message and error.span
            refused += 1
    assert 0 < refused < 30


@pytest.mark.parametrize(
    ("body", "line", "reason"),
    [
        (
            "h = 0.0\nfor j in range(N):\n    h = T.tanh(h * W[j] + X[0, j])\nY[:] = h",
            "h = T.tanh",
            "recurrence",
        ),
        ("p = 1.0\nfor j in range(N):\n    p *= X[0, j]\nY[:] = p", "p *=", "recurrence"),
        (
            "m = 0.0\nfor i in range(M):\n    for j in range(N):\n        m = max(m, X[i, j])\n    Y[i] = m",
            "for j",
            "running",
        ),
        ("s = X[0, 0]\nwhile s < 9:\n    s += 1 + abs(s)\nY[:] = s", "while s", "ends on a test"),
        ('Y[:] = T.call_pure_extern("float64", "j0", X[0, 0])', "j0", "no derivative"),
        ("Y[:] = 0\nY[0, 0:2] = X[0, 0:2]", "0:2", "vectors"),
    ],
)
def test_what_it_cannot_do_is_refused_at_its_line(body, line, reason):
    with pytest.raises(primscript.Error, match=reason) as caught:
        primscript.grad(kernel(body))
    assert line in caught.value.span.text


@pytest.mark.parametrize(
    "rest", ["\n        best = Z[0, j]", "\n        w = Z[0, j]\n    best = min(best, 0.1)"]
)
def test_a_search_that_does_more_than_select_is_right_or_refused(rest):
    search = "best = w = -9.0\nfor j in range(N):\n    if X[0, j] > best:\n        best = X[0, j]"
    try:
        check(kernel(f"{search}{rest}\nY[:] = w + best"))
    except primscript.Error as error:
        assert "cannot differentiate" in error.message


def test_outputs_that_are_parameters_take_the_place_of_results():
    func = kernel("for i, j in T.grid(M, N):\n    Z[i, j] = Z[i, j] * X[i, j]", None)
    x, z = arguments(func)
    kept = z.copy()
    dx, dz = primscript.grad(func, wrt=["X", "Z"])(x, z, np.full_like(x, 2))
    assert_allclose((dx, dz, z), (2 * kept, 2 * x, kept))


def test_scalars_options_and_dtype_variables():
    func = from_source("""
    F = TypeVar("F", T.float32, T.float64)
    @T.prim_func
    def f(X: T.Buffer[F, "n"], a: F, B: T.Buffer[F, "n"] | None = None):
        Y = T.alloc_buffer(X.shape, F)
        Y[:] = a * X
        if B is not None:
            Y[:] += B
        return Y, sum(Y), len(X)
    """)
    derived, x = primscript.grad(func, wrt=["X", "a", "B"]), np.float32([1, 2])
    dx, da, db = derived(x, 3.0, None, x, 10.0)
    assert (dx.tolist(), da, db) == ([33, 36], 35, None)
    assert derived(x, 3.0, x, x, 10.0)[2].tolist() == [11, 12]


def test_sixteen_bit_gradients_are_summed_in_float32():
    func = kernel("for i, j in T.grid(M, N):\n    Y[i, j] = X[i, j] * W[j]", dtype="bfloat16")
    x = np.ones((1024, 8), ml_dtypes.bfloat16)
    assert primscript.grad(func, "W")(x, x[0], x).tolist() == [1024] * 8


def test_calls_in_a_module_and_second_derivatives():
    module = from_source("""
    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def cube(x: T.float64) -> T.float64:
            return x * x * x
        @T.prim_func
        def main(X: T.Buffer((2,), "float64")) -> T.float64:
            return Module.cube(X[0]) + Module.cube(X[1])
    """)
    first, x = primscript.grad(module), np.float64([1, 2])
    assert first(x, 1.0).tolist() == [3, 12]
    assert primscript.grad(first, "X")(x, 1.0, np.ones(2)).tolist() == [6, 12]


@pytest.mark.parametrize(("wrt", "message"), [("Q", "no parameter `Q`"), ("K", "only floats"), ([], "needs")])
def test_a_wrong_wrt(wrt, message):
    with pytest.raises(primscript.Error, match=message):
        primscript.grad(program("gather"), wrt)
