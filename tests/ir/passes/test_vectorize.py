"""Control flow and accesses that differ between the lanes of a vectorized loop."""

import textwrap

import numpy as np
import pytest

import primscript
from primscript.ir.core.errors import BoundsError, KernelAssertionError
from primscript.ir.core.stmt import For, find_statements
from primscript.ir.passes.vectorize import has_vector_form
from tests.support.scripts import parse

PARAMS = 'A: T.Buffer(("n",), "int32"), G: T.Buffer(("n", 3), "int32"), B: T.Buffer(("m",), "int32")'
CONTROL = {
    "while": "x = A[i]\nc = 0\nwhile x > 1:\n    x = x // 2 if x % 2 == 0 else 3 * x + 1\n    c += 1\nA[i] = c",
    "break": "x = A[i]\nfor k in range(len(B)):\n    if B[k] > x: break\n    x -= B[k]\nA[i] = x",
    "continue": "if A[i] == 2: continue\nx = 1\nfor k in range(9):\n    if k == A[i]: continue\n    x += x + k\n    if x > 30 * A[i]: break\n    G[i, 1] = x",
    "loaded bounds": "for k in range(A[i], G[i, 0]): G[i, 2] += B[k]",
    "loaded stop": "for k in range(A[i]): G[i, 2] += B[k]",
    "window": "for k in range(i - 1, i + 2):\n    if 0 <= k < len(A): G[i, 0] += A[k]",
    "triangle": "for k in range(i + 1, len(A)):\n    if A[k] == A[i]: break\n    G[i, 0] += A[k]",
    "search": "lo = 0\nhi = 12\nwhile lo < hi:\n    mid = (lo + hi) // 2\n    if B[mid] < A[i]: lo = mid + 1\n    else: hi = mid\nA[i] = lo",
    "local array": 'S = T.alloc_buffer((3,), "int32")\nfor c in range(3): S[c] = 0\nfor k in range(5):\n    S[(A[i] + k * k) % 3] += k\n    if k < A[i]: S[1] += 2\nfor c in range(3): G[i, c] = S[c]',
    "uniform local": "k = 1\nwhile k < len(B):\n    A[i] += B[k]\n    k *= 2",
    "idle lanes": "if A[i] < 0: A[i] = B[len(A) + 99] + B[A[i]]\nif A[i] < 0:\n    while len(B) > 0: A[i] += 1",
}
ACCESSES = {
    "read fields": "A[i] = G[i, 0] + 3 * G[i, 1] + 9 * G[i, 2]",
    "write fields": "G[i, 2] = A[i]\nx = G[i, 0] + 1\nA[i] = x\nG[i, 0] = G[i, 1]\nG[i, 1] = x",
    "loop over fields": "for c in range(3): G[i, c] += A[i] * c",
    "read a written field": "G[i, 0] = A[i]\nG[i, 1] = G[i, 0] + 1\nG[i, 2] = G[i, 1] * 2",
    "some fields": "G[i, 0] = A[i]\nG[i, 2] = 1",
    "reversed": "A[len(A) - 1 - i] += G[i, 0]",
    "repeated": "G[i, 0] = A[i // 2] + A[(i + 1) // 4] + B[i % 4]",
    "gather": "if A[i] > 3: A[i] = B[A[i]] + B[T.min(T.int64(G[i, 0] - 5), 11) % 12]",
    "wide values": "A[i] = T.int32((T.int64(A[i] % 4) * 1500000000 + i) // 7 % 1000)",
}


def kernel(body, noalias=True):
    func = parse("for i in T.vectorized(len(A)):\n" + textwrap.indent(body, "    "), params=PARAMS)
    return func.with_attr("tir.noalias", noalias)


def arguments(n):
    rng = np.random.default_rng(n)
    return [rng.integers(0, 12, shape, "int32") for shape in (n, (n, 3), 12)]


def is_in_vectors(func):
    return "T.Ramp" in primscript.lower(func, checked=False).script()


def compare(func, sizes=(0, 1, 32, 45)):
    built = primscript.compile(func)
    for n in sizes:
        got, wanted = arguments(n), arguments(n)
        built(*got)
        primscript.interpret(func)(*wanted)
        for a, b in zip(got, wanted, strict=True):
            np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("name", CONTROL)
def test_lanes_may_part_ways(name):
    func = kernel(CONTROL[name])
    assert has_vector_form(find_statements(func.body, For)[0]) and is_in_vectors(func)
    compare(func)


@pytest.mark.parametrize("name", ACCESSES)
def test_lanes_may_lie_apart(name):
    func = kernel(ACCESSES[name])
    assert is_in_vectors(func)
    compare(func)
    primscript.interpret(primscript.lower(func))(*arguments(32))  # which refuses a vector that is too long


@pytest.mark.parametrize(("noalias", "merges"), [(True, True), (False, False)])
def test_fields_share_a_store_unless_a_load_between_them_might_see_it(noalias, merges):
    text = primscript.lower(kernel("for c in range(3): G[i, c] = A[i] + c", noalias)).script()
    assert ("T.Shuffle" in text) == merges


@pytest.mark.parametrize(
    "options", ["-mcpu=x86-64", "-mcpu=x86-64-v4", "-mtriple=aarch64-linux-gnu", "-mtriple=riscv64-linux-gnu"]
)
def test_masks_compile_for_other_processors(options):
    if "mcpu" in options:
        options += " -mtriple=x86_64-linux-gnu"
    assert primscript.compile(kernel(CONTROL["search"]), f"llvm {options}").get_source("asm")


def test_a_running_maximum_is_one_instruction():
    body = """
    for i in T.vectorized(8):
        low, high = F[0, i], F[0, i]
        for k in range(len(F)):
            high = F[k, i] if F[k, i] > high else high
            if F[k, i] < low: low = F[k, i]
        F[0, i] = high - low
    """
    func = parse(body, params='F: T.Buffer(("n", 8))')
    text = primscript.compile(func, "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell").get_source("asm")
    assert "vmaxps" in text and "vminps" in text and "blend" not in text


@pytest.mark.parametrize("body", ["B[A[i]] += 1", "print(A[i])", "T.atomic_add(B[0], A[i])"])
def test_the_query_knows_what_stays_scalar(body):
    func = kernel(body)
    assert not has_vector_form(find_statements(func.body, For)[0]) and not is_in_vectors(func)


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("G[i, 0] = B[A[i]]", BoundsError, "77"),
        ("assert A[i] < 12, 'too large'", KernelAssertionError, "too large"),
    ],
)
def test_only_an_active_lane_fails(line, error, words):
    built, (a, g, b) = primscript.compile(kernel(f"if A[i] != 99: {line}")), arguments(45)
    a[[0, 32]] = 99
    built(a, g, b)
    a[35] = 77
    with pytest.raises(error, match=words):
        built(a, g, b)
