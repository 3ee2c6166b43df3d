"""The mistakes that the interpreter reports, and stopping in pdb."""

import os
import subprocess
import sys

import numpy as np
import pytest

import primscript
from primscript.ir.core.errors import BoundsError, ProgramError, RaceError
from tests.support.scripts import arguments, parse, run


def test_an_index_out_of_bounds_even_if_the_element_exists():
    with pytest.raises(BoundsError) as caught:
        run(parse("A[0] = G[0, n]"))
    assert str(caught.value).splitlines() == [
        "<script>:3:12: index out of bounds: `G[0, 5]`, but `G` has shape (4, 4)",
        "    3 |     A[0] = G[0, n]",
        "      |            ^^^^^^^",
    ]


def test_a_view_that_reaches_past_its_memory():
    with pytest.raises(BoundsError, match=r"`V\[8\]` lies outside the 8 elements of `A`"):
        run(parse("V = T.decl_buffer((9,), data=A.data)\nV[8] = 0"))


def test_a_read_of_unwritten_memory():
    kernel = parse("B = T.alloc_buffer((2,))\nB[0] = 1\nA[0] = B[0] + B[1]")
    with pytest.raises(ProgramError, match=r":5:19: `B\[1\]` is read before anything is written"):
        run(kernel)
    given = arguments()
    primscript.interpret(kernel, checked=False)(*given)
    assert given[0][0] == 1


@pytest.mark.parametrize("kind", ["parallel", "vectorized"])
@pytest.mark.parametrize(
    ("statement", "clash"),
    [
        ("A[N[i] % 4] = i", r"i = 1 writes `A\[3\]`, which iteration i = 0 writes on line 4"),
        ("A[i] = A[(i + 1) % 8]", r"i = 1 writes `A\[1\]`, which iteration i = 0 reads"),
        ("A[i] = A[0]", r"i = 1 reads `A\[0\]`, which iteration i = 0 writes"),
        ("N[i] = T.atomic_add(N[7], 1)", r"i = 7 writes `N\[7\]`"),
    ],
)
def test_races(kind, statement, clash):
    with pytest.raises(RaceError, match=clash):
        run(parse(f"for i in T.{kind}(8):\n    {statement}"))


def test_a_race_of_the_outer_loop_is_seen_through_an_inner_one():
    with pytest.raises(RaceError, match="iteration i = 1"):
        run(parse("for i in T.parallel(2):\n    for j in T.parallel(4):\n        G[0, j] = i"))


def test_no_false_alarm_on_private_buffers_or_successive_loops():
    body = """
    Row = T.alloc_buffer((4,))
    Alias = T.decl_buffer((2, 2), data=Row.data)
    for step in range(2):
        for i in T.parallel(4):
            for j in T.vectorized(4):
                Row[j] = G[i, j]
            for j in T.vectorized(4):
                G[i, 3 - j] = Alias[j // 2, j % 2] + 1
    """
    assert (run(parse(body))[2] == arguments()[2] + 2).all()


def test_print(capsys):
    run(parse('for i in range(2):\n    print("at", i, A[i], N[i] > 0)'))
    assert capsys.readouterr().out == "at 0 0 True\nat 1 0.5 False\n"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_print_agrees_with_compiled_code(dtype, capfd):
    body = "for i in range(6): print(X[i], X[0:2], T.int8(-i), X[0:2] > 0)"
    kernel = parse(body, params=f'X: T.Buffer((6,), "{dtype}")')
    values = np.array([1, -1 / 3, 6e4, 1e-5, np.inf, np.nan]).astype(kernel.params[0].dtype.numpy())
    primscript.compile(kernel)(values)
    compiled = capfd.readouterr().out
    primscript.interpret(kernel)(values)
    assert capfd.readouterr().out == compiled and compiled.startswith("1 [1 -0.33")


SESSION = """\
import numpy as np
from primscript.script import tir as T

@T.prim_func
def double(A: T.Buffer((4,), "int32")):
    B = T.alloc_buffer((3,), "int32")
    for i in range(4):
        if i == 2:
            breakpoint()
        twice = A[i] * 2
        B[0] = twice
        A[i] = twice

a = np.arange(4, dtype="int32")
double(a)
print("result", a)
"""


def test_breakpoint_stops_in_the_users_file(tmp_path):
    file = tmp_path / "session.py"
    file.write_text(SESSION)
    commands = "p i, A\n!print(B)\nnext\nnext\np twice\nbreak 12\ncontinue\ncontinue\np i\ncontinue\n"
    settings = os.environ | {"PRIMSCRIPT_INTERPRET": "1", "PYTHONBREAKPOINT": ""}
    done = subprocess.run(
        [sys.executable, file], input=commands, env=settings, capture_output=True, text=True
    )
    wanted = (
        f"> {file}(9)double()\n-> breakpoint()",
        "(2, array([0, 2, 2, 3], dtype=int32))",
        "[2 -- --]",
        "-> B[0] = twice\n(Pdb) 4\n",
        f"> {file}(12)double()\n-> A[i] = twice\n(Pdb) 3\n",
        "result [0 2 4 6]",
    )
    assert all(text in done.stdout for text in wanted), done.stdout + done.stderr


def test_breakpoint_calls_another_debuggers_hook(monkeypatch):
    stops = []
    monkeypatch.setattr(
        sys,
        "breakpointhook",
        lambda: stops.append((sys._getframe(1).f_lineno, sys._getframe(1).f_locals["i"])),
    )
    run(parse("for i in range(2):\n    breakpoint()"))
    assert stops == [(4, 0), (4, 1)]
