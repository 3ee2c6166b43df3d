"""Plain loops keep their meaning when a direct call turns them into blocks and schedules them."""

import numpy as np
import pytest

import primscript
from primscript.ir.core.stmt import Allocate, find_statements
from tests.support.scripts import arguments, parse, run


def block(axis, *lines):
    body = "".join(f"        {line}\n" for line in (f"v = T.axis.{axis}, i)", *lines))
    return f'for i in range(7):\n    with T.sblock("b"):\n{body}'


def chain(step):
    return "for i in range(8):\n    x = A[i] / 8\n" + f"    x = {step}\n" * 30 + "    A[i] = x"


KERNELS = {
    "return between an init and its sum": """
        for i in range(4): A[i] = 0.0
        if n == 5: return
        for i, k in T.grid(4, 4): A[i] += G[i, k]
    """,
    "empty loop whose extent wraps": "for i in range(n, N[4] - 2147483643): A[i] += 1.0",
    "empty unsigned loop": "for i in range(T.uint32(n), T.uint32(2)): A[i] += 1.0",
    "accumulator that guards its loads": """
        same = n == 9
        for i in range(n + 4): same = same and A[i] > 0
        N[0] = same
    """,
    "histogram over a reduce axis": block("reduce(7", "A[N[v] % 8] += 1.0"),
    "block that reads its own store": block("spatial(7", "A[v] = 3.0", "A[v] = A[v] * 2")
    + "for i in range(7): A[i] += 1.0",
    "sum over a spatial axis": "A[7] = 0.0\n" + block("spatial(7", "A[7] += T.float32(N[v])"),
    "scan over a spatial axis": block("spatial(7", "A[v + 1] += A[v]") + "for i in range(7): A[i + 1] *= 2",
    "let that is inlined twice": """
        B = T.alloc_buffer((8,))
        x = T.float32()
        for i in range(8): B[i] = T.Let(x * 2, where={x: T.float32(N[i])})
        for i in range(7): A[i] = B[i] + B[i + 1]
    """,
    "chain of lets": chain("x * x - x / 2"),
    "chain of choices": chain("x / 2 if x > 1 else x + 1"),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_direct_call_agrees_with_the_interpreter(name):
    kernel, given = parse(KERNELS[name]), arguments()
    kernel(*given)
    for found, wanted in zip(given, run(kernel), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-12)


def test_a_value_for_each_pair_of_bodies_is_not_stored_for_all_of_them():
    body = """
    for i in range(1000):
        for j in range(1000):
            d = T.sqrt(T.abs(X[i] - X[j]))
            P[i] += d
            Q[i] += d * d
    """
    kernel = parse(body, params=", ".join(f"{name}: T.Buffer((1000,))" for name in "XPQ"))
    (lowered,) = primscript.lower(primscript.autoschedule(kernel)).kernels().values()
    assert max(int(part.buffer.size) for part in find_statements(lowered.body, Allocate)) <= 1000


def test_a_sum_of_no_terms_does_not_touch_its_place():
    kernel = parse(
        "for i in range(A.shape[0]): B[0] += A[i]", params='A: T.Buffer(("n",)), B: T.Buffer(("m",))'
    )
    kernel(np.zeros(0, "float32"), np.zeros(0, "float32"))
    kernel(np.ones(100, "float32"), total := np.ones(1, "float32"))
    assert total[0] == 101
    with pytest.raises(IndexError):
        kernel(np.ones(1, "float32"), np.zeros(0, "float32"))
