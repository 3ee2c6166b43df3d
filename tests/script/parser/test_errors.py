"""Each mistake is refused with its builtin class, a reason, and carets under the cause."""

import pytest

import primscript
from primscript.script import from_source
from tests.support.scripts import parse, source

BEFORE = """
import math

@T.prim_func
def other(A: T.Buffer((8,))):
    A[0] = 1

@T.macro
def forever(B):
    forever(B)

def square(x):
    return x * x

"""

# The body, the class, words of the message, and the marked text.
MISTAKES = [
    ("A[0] = T.expp(A[1])", AttributeError, "did you mean `exp`", "T.expp"),
    ("total = 1\nN[0] = totl", NameError, "did you mean `total`", "totl"),
    ("A[0] = math.sqr(2)", AttributeError, "did you mean `sqrt`", "math.sqr"),
    (
        'B = T.alloc_buffer((2,), "flaot32")',
        TypeError,
        "did you mean `float32`",
        'T.alloc_buffer((2,), "flaot32")',
    ),
    ("A[0] = T.exp(1, 2)", TypeError, "`exp` takes (x)", "T.exp(1, 2)"),
    ("A[0] = 1 + A[0.5]", TypeError, "expected an integer", "A[0.5]"),
    ("A[0] = G[0]", IndexError, "an index for each dimension", "A[0] = G[0]"),
    ("B = (A, N)\nif n > 0:\n    B = (N, A)", ValueError, "cannot be changed", "B = (N, A)"),
    ("A[0] = A[0, 1]", IndexError, "has 1 dimensions", "A[0, 1]"),
    ("N[0] = n / 2", TypeError, "use `//`", "n / 2"),
    ("N[0] = A[1]", TypeError, "T.int32(...)", "N[0] = A[1]"),
    ("x = N[0]\nfor i in range(2):\n    x = A[i]", TypeError, "T.int32(...)", "x = A[i]"),
    ("A[0] = 2 * A", TypeError, "whole array", "A[0] = 2 * A"),
    ("A[0] = math.gamma(A[1])", TypeError, "only known when the kernel runs", "math.gamma(A[1])"),
    ("N[0] = sum(list(range(n)))", TypeError, "`for` statement", "list(range(n))"),
    ('print(f"n is {n}")', ValueError, "cannot be in a string", 'f"n is {n}"'),
    ("N[0] == 1", ValueError, "never used", "N[0] == 1"),
    ("T.tvm_storage_sync", ValueError, "never called", "T.tvm_storage_sync"),
    ("N[0] = (x := 1)", ValueError, "no meaning", "(x := 1)"),
    ("import os", ValueError, "cannot contain", "import os"),
    ("for i in range(2):\n    x = N[i]\nN[0] = x", NameError, "loop that has ended", "x"),
    ("if n > 0:\n    x = 1\nN[0] = x", NameError, "branch that has ended", "x"),
    ("N[0] = math\nmath = 1", NameError, "before it is assigned", "math"),
    ("B = A\nif n > 0:\n    B = N", ValueError, "can only swap", "if n > 0:"),
    (
        "xs = []\nfor i in range(n):\n    xs.append(1)",
        ValueError,
        "cannot change inside a loop",
        "xs.append(1)",
    ),
    ("for i, j in T.grid(G.shape):\n    pass", ValueError, "T.grid(*shape)", "for i, j in T.grid(G.shape):"),
    ("for i, j in T.grid(2, 2):\n    break", ValueError, "ambiguous", "break"),
    ("for i in T.parallel(2):\n    break", ValueError, "run at once", "break"),
    ("for i in range(0, 4, 0):\n    pass", ValueError, "cannot be zero", "for i in range(0, 4, 0):"),
    ("for i in range(2):\n    pass\nelse:\n    pass", ValueError, "no `else`", "for i in range(2):"),
    (
        "N[0] = square(T.atomic_add(N[1], 1))",
        ValueError,
        "more than once",
        "N[0] = square(T.atomic_add(N[1], 1))",
    ),
    ("forever(N, 1)", TypeError, "macro `forever`", "forever(N, 1)"),
    ("T.reads(A[0])", ValueError, "directly inside", "T.reads(A[0])"),
    ("A[0] = T.where(n > 0, 1, 2)", TypeError, "T.if_then_else", "T.where(n > 0, 1, 2)"),
    ("m = T.int32()\nassert m > 0", NameError, "has no value", "assert m > 0"),
    ('assert len(A) == 4, "four"', ValueError, "four", 'assert len(A) == 4, "four"'),
    ("N[0] = 2**40", TypeError, "does not fit", "N[0] = 2**40"),
]


@pytest.mark.parametrize(("body", "kind", "words", "marked"), MISTAKES, ids=[row[0] for row in MISTAKES])
def test_a_mistake_is_explained_and_marked(body, kind, words, marked):
    with pytest.raises(kind) as caught:
        parse(body, before=BEFORE)
    assert isinstance(caught.value, primscript.Error)
    assert words in caught.value.message
    *_, shown, carets = str(caught.value).splitlines()
    assert shown[carets.index("^") : len(carets)] == marked


def test_the_whole_message():
    with pytest.raises(NameError) as caught:
        from_source(source("größe = 1\nN[größe] = größe + nn"), filename="kernels.py")
    assert str(caught.value) == (
        "kernels.py:4:24: `nn` is not defined; did you mean `n`?\n"
        "    4 |     N[größe] = größe + nn\n"
        "      |                        ^^"
    )


def test_the_line_within_a_long_statement():
    with pytest.raises(NameError, match=r"<script>:5:9: "):
        parse("N[0] = (\n    N[1] +\n    missing\n)")


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ("A", "needs a type"),
        ("A: 3", "expected a type"),
        ("n: T.int32 = 1.5", "holds int32"),
        ("*A: T.handle", "names each of its parameters"),
    ],
)
def test_a_wrong_parameter(params, words):
    with pytest.raises(primscript.Error, match=words):
        parse("pass", params)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "defines no"),
        ("def f(:\n", "<script>:1:"),
        ("x = 1\0", "null"),
        ("x = 1\ny = x / 0\n", "<script>:2:1: ZeroDivisionError"),
        (b"x", "text"),
        (source("N[0] = " + "(" * 20000 + "1" + ")" * 20000), "parenthes"),
        (source("N[0] = " + " + ".join(["n"] * 20000)), "limit"),
        (source("N[0] = " + " and ".join(["n"] * 20000)), "limit"),
        (source("N[0] = " + " < ".join(["n"] * 20000)), "limit"),
        (source("print(" + '"a" ' * 20000 + ")"), "limit"),
        (source("forever(A)", before=BEFORE), "recursion"),
        (source("for i in itertools.count():\n    N[0] = 1", before="import itertools\n"), "more than"),
    ],
    ids=range(12),
)
def test_text_that_is_no_program(text, words):
    with pytest.raises(primscript.Error, match=words):
        from_source(text)
