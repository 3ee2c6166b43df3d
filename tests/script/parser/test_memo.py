"""A kernel comes from disk only when nothing could have changed it."""

import os
import runpy
import subprocess
import sys

import pytest

import primscript as ps
from primscript.script import tir as T
from primscript.script.parser import kernel

FILE = """{future}
import math
from primscript.script import tir as T

class M(T.Dim): ...

def make(WIDTH):
    # Above.
    @T.prim_func
    def fill(A: T.Buffer((M, WIDTH)), x: T.float32):
        for i in range(M):  # Beside.
            A[i, 0] = x + {value}
    return fill

fill = make(globals().get("width", 4))
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Runs the file, and gives its kernel and whether that was parsed."""
    monkeypatch.setenv("PRIMSCRIPT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PRIMSCRIPT_CACHE_MB", raising=False)
    parsed, real = [], kernel.parse
    monkeypatch.setattr(kernel, "parse", lambda *args: parsed.append(1) or real(*args))

    def run(value, future="", **variables):
        (path := tmp_path / "fill.py").write_text(FILE.format(value=value, future=future))
        os.utime(path, (len(parsed), len(parsed)))  # so that `linecache` sees each change
        before = len(parsed)
        return runpy.run_path(str(path), variables)["fill"], len(parsed) > before

    return run


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_a_closed_kernel_is_parsed_once_for_each_set_of_constants(load, future):
    value = "max(K[0], 0) * math.pi * WIDTH"
    first, parsed = load(value, future, K=(2,), i=object())
    again, parsed_again = load(value, future, K=(2,), i=object())
    assert parsed and not parsed_again
    assert again.script() == first.script() and "# Beside." in again.script()
    assert again.sizes[0] is first.sizes[0] and again.body.span.line == first.body.span.line
    for change in ({"K": (3,)}, {"K": (2.0,)}, {"K": (2,), "width": 5}, {"K": (2,), "max": min}):
        assert load(value, future, **change)[1]
    assert load(value.replace("0)", "1)"), future, K=(2,))[1]


def test_an_annotations_own_constant_counts(load):
    assert [int(load("1", width=width)[0].params[0].shape[1]) for width in (4, 5, 4)] == [4, 5, 4]


def test_whatever_could_change_is_parsed_every_time(load, monkeypatch):
    state = [1]

    class Settings:
        value = property(lambda self: state[0])

    monkeypatch.setattr(math := sys.modules["math"], "mine", lambda: state[0], raising=False)
    variables = {
        "helper": math.mine,
        "state": state,
        "box": (state,),
        "settings": Settings(),
        "abs": math.mine,
    }
    for value in ("helper()", "state[0]", "box[0][0]", "settings.value", "abs()", "math.mine()", "T.mine()"):
        if value.startswith("T"):
            monkeypatch.setitem(vars(T), "mine", math.mine)
        for state[0] in (7, 8):
            assert f"{state[0]}.0" in load(value, **variables)[0].script()


def test_a_name_set_on_a_module_counts(load, monkeypatch):
    math = sys.modules["math"]
    for owner, value, settings in [
        (math, "math.mine", (7.0, 8.0)),
        (math, "math.mine(7.5)", (math.floor, math.ceil)),
        (T, "T.mine(7.0, 8.0)", (T.min, T.max)),
        (T, "T.pow(7.0, 8.0)", (T.min, T.max)),
    ]:
        with monkeypatch.context() as patch:
            scripts = set()
            for setting in settings:
                patch.setitem(vars(owner), value.partition(".")[2].partition("(")[0], setting)
                scripts.add(load(value)[0].script())
        assert len(scripts) == 2


def test_a_mistake_is_reported_every_time(load):
    load("K", K=1)
    for _ in range(2):
        with pytest.raises(ps.Error, match="`K` is not defined"):
            load("K")


def test_a_warm_start_does_not_import_libcst(load, tmp_path):
    (tmp_path / "fill.py").write_text(FILE.format(value=1, future=""))
    check = "import runpy, sys; runpy.run_path(sys.argv[1]); print('libcst' in sys.modules)"
    command = [sys.executable, "-c", check, tmp_path / "fill.py"]
    assert [subprocess.check_output(command, text=True) for _ in range(2)] == ["True\n", "False\n"]
