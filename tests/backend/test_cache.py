import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primscript as ps
from primscript import _store
from primscript.backend.autoschedule import records
from primscript.backend.driver import native
from primscript.backend.driver.request import Request
from primscript.backend.llvm import entry
from primscript.script import from_source
from primscript.script import tir as T

GATHER = "@T.prim_func\ndef f(A: T.Buffer((4,)), i: T.int32) -> T.float32:\n    return A[i]\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    entry.support_addresses()  # or the pool would be among the entries
    monkeypatch.setenv("PRIMSCRIPT_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("PRIMSCRIPT_CACHE_MB", raising=False)
    return tmp_path / "code"


@pytest.fixture
def compiles(monkeypatch):
    calls, real = [], native.emit
    monkeypatch.setattr(native, "emit", lambda *args: calls.append(args) or real(*args))
    return calls


def constant(helper):
    @T.prim_func
    def main() -> T.float32:
        return helper()

    return main


def test_an_equal_program_is_compiled_once_and_a_changed_one_again(compiles):
    for value in (1.0, 0.0, -0.0, 1.0, -0.0):
        assert repr(ps.compile(constant(lambda value=value: T.float32(value)))()) == repr(value)
    assert len(compiles) == 3


def test_a_gpu_kernel_and_a_graph_are_lowered_once(monkeypatch):
    kernel = "@T.prim_func\ndef f(A: T.Buffer((64,))):\n    for i in range(64):\n        A[i] += 1\n"
    graph = '@R.function\ndef main(x: R.Tensor((4,), "float32")):\n    return R.exp(x)\n'
    calls, real = [], Request.lowered
    monkeypatch.setattr(Request, "lowered", lambda request: calls.append(request) or real(request))
    for text, target in [(kernel, "cuda"), (graph, "llvm")] * 2:
        ps.compile(from_source(text), target)
    assert len(calls) == 2


def test_options_are_part_of_the_key(compiles):
    kernel = ps.script.from_source(GATHER)
    for options in [{}, {"checked": False}, {"target": "llvm -num-cores=77"}] * 2:
        ps.compile(kernel, **options)
    assert len(compiles) == 3


def test_messages_never_come_from_another_copy_of_the_program():
    for text, filename, words in [
        (GATHER, "one.py", "one.py:3:"),
        (GATHER, "two.py", "two.py:3:"),
        ("\n" + GATHER, "two.py", "two.py:4:"),
        (GATHER.replace("A", "Other"), "two.py", "`Other`"),
        (GATHER.replace("[i]", "[i]  # remark"), "two.py", "# remark"),
    ]:
        with pytest.raises(IndexError, match=words):
            ps.compile(ps.script.from_source(text, filename=filename))(np.ones(4, "float32"), 4)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b"??" + b[101:]])
def test_a_damaged_entry_is_rebuilt(folder, compiles, damage):
    kernel = constant(lambda: T.float32(2))
    ps.compile(kernel)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert ps.compile(kernel)() == ps.compile(kernel)() == 2 and len(compiles) == 2


def test_a_folder_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert _store.cached(["key"], lambda: 1) == 1


def test_the_size_is_bounded_and_what_is_used_stays(folder, monkeypatch):
    monkeypatch.setenv("PRIMSCRIPT_CACHE_MB", "1")
    _store.cached(["favourite"], lambda: "first")
    for number in range(60):
        for path in folder.iterdir():  # time passes
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
        assert _store.cached(["favourite"], lambda: "again") == "first"
        _store.cached([str(number)], lambda: bytes(50_000))
    assert 1 << 19 < sum(path.stat().st_size for path in folder.iterdir()) <= 1 << 20


def test_writers_of_one_entry_do_not_disturb_readers(folder):
    def race(number):
        for path in folder.glob("?" * 64 + ".entry") if number % 3 == 0 else ():
            path.unlink(missing_ok=True)
        return _store.cached(["key"], lambda: bytes(100_000))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(race, range(100))) == {bytes(100_000)}
    assert len(list(folder.iterdir())) <= 1


def test_any_change_to_the_compiler_changes_the_key(tmp_path, monkeypatch):
    (source := tmp_path / "package" / "backend" / "pool.ll").parent.mkdir(parents=True)
    monkeypatch.setattr(_store, "__file__", str(tmp_path / "package" / "_store.py"))
    source.write_text("old")
    os.utime(source, (1, 1))
    before = _store._compiler_key.__wrapped__()
    assert _store._compiler_key.__wrapped__() == before
    source.write_text("new")
    assert _store._compiler_key.__wrapped__() != before


def test_a_warm_start_loads_neither_the_scheduler_nor_the_lowering():
    script = f"""
import sys, numpy, primscript
print(primscript.script.from_source({GATHER!r})(numpy.arange(4, dtype="float32"), 2))
print(*(f"primscript.backend.{{part}}" in sys.modules for part in ("autoschedule.plan", "lower.pipeline", "llvm.codegen")))
"""
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs == ["2.0\nTrue True True\n", "2.0\nFalse False False\n"]


def test_a_tilde_in_a_setting_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PRIMSCRIPT_CACHE_DIR", "~/cache")
    assert records.path() == tmp_path / "cache" / "tuning.jsonl"
    monkeypatch.setenv("PRIMSCRIPT_RECORDS", "~/mine.jsonl")
    assert records.path() == tmp_path / "mine.jsonl"
