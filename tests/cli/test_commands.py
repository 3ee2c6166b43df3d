"""print, emit, run, tune and bench."""

import subprocess
import sys

import numpy as np
import pytest

import primscript as ps
from primscript.cli import COMMANDS, main

FILE = """
from neighbour_of_kernels import STEP
from primscript.script import ir as I, tir as T

@I.ir_module
class Shapes:
    @T.prim_func
    def total(A: T.Buffer((3,), "int32", strides=(2,))) -> T.int32:
        return A[0] + A[1] + A[2]

@T.prim_func
def shift(a: T.handle, by: T.float32, b: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n * 2,))
    B = T.match_buffer(b, (n,))
    for i in range(n):
        B[i] = A[i * STEP] + by  # every other one

if __name__ == "__main__":
    raise SystemExit("not to be run")
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernels.py").write_text(FILE)
    (tmp_path / "neighbour_of_kernels.py").write_text("STEP = 2")
    (tmp_path / "wrong.py").write_text(FILE.replace("+ by", "+ bye"))
    (tmp_path / "empty.py").write_text("")
    (tmp_path / "exits.py").write_text("raise SystemExit")
    np.save("a.npy", np.arange(6, dtype="float32"))
    np.save("objects.npy", np.array([None]), allow_pickle=True)

    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()[bool(status)]

    return run


def test_print(cli):
    everything = cli("print kernels.py")
    assert "class Shapes" in everything and "# every other one" in everything
    assert ps.script.from_source(everything).name == "shift"
    assert ps.script.from_source(cli("print kernels.py -n Shapes.total -d tvm")).name == "total"


def test_emit(cli):
    assert "fadd" in cli("emit kernels.py -n shift")
    assert ".globl" in cli("emit kernels.py -n shift -f asm --unchecked")
    assert ps.script.from_source(cli("emit kernels.py -n shift -f tir -a"))["shift"]


@pytest.mark.parametrize("line", ["a.npy", "A=a.npy -i", "a.npy -a"])
def test_run_on_files(cli, line):
    assert cli(f"run kernels.py {line} -s by=0.5 -o out.npz") == "B: float32[3]\n[0.5 2.5 4.5]\n"
    assert np.load("out.npz")["B"].tolist() == [0.5, 2.5, 4.5]


@pytest.mark.parametrize("given", ["lr=0.1/a.npy", "A=lr=0.1/a.npy", "B=1/a.npy", "A=~/a.npy"])
def test_a_path_may_hold_an_equals_sign_or_a_tilde(cli, given, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in ("lr=0.1", "B=1"):
        (tmp_path / folder).mkdir()
        np.save(f"{folder}/a.npy", np.load("a.npy"))
    assert "[1. 3. 5.]" in cli(f"run kernels.py {given} -s by=1")


def test_files_may_follow_options(cli):
    assert "[1. 3. 5.]" in cli("run kernels.py -n shift -s by=1 a.npy")


def test_run_on_random_inputs(cli):
    runs = [cli(f"run kernels.py -s n=4 -s by=1 --seed {seed}") for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]
    assert cli("run kernels.py -n total -o out.npz") == f"returned {np.load('out.npz')['A'].sum()}\n"


def test_the_suffix_chooses_c_source(cli, tmp_path):
    cli("build kernels.py -o out.c")
    assert "ps1_out_shift" in (tmp_path / "out.c").read_text()


def test_bench(cli):
    header, row, peaks = cli("bench kernels.py -n shift -s n=1000 -s by=1").splitlines()
    assert "GFLOP/s" in header and "GB/s" in peaks
    assert row.startswith("shift") and row.count("%") == 2


def test_tune(cli):
    assert "shift: " in cli("tune kernels.py -n shift -s n=1000 -s by=1 --trials 2")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("print absent.py", "No such file"),
        ("print a.npy", "not Python text"),
        ("print empty.py", "defines no"),
        ("print exits.py", "exits when it is run"),
        ("run kernels.py a.npy -s by=1 -o a.npy", "writes a .npz"),
        ("tune kernels.py -n total --trials 0", "number of trials"),
        ("print wrong.py", "wrong.py:17:30: "),
        ("print kernels.py -n shfit", "did you mean `shift`?"),
        ("emit kernels.py -t lvm", "unknown target"),
        ("emit kernels.py -f wav", "no source format"),
        ("run kernels.py", "needs a value for by, n"),
        ("run kernels.py -s by=1 -s n=1 -s m=1", "is called `m`"),
        ("run kernels.py -s by=1 -s n=-1", "cannot be -1"),
        ("run kernels.py a.npy a.npy -s by=1", "where n = 6 (from `B`)"),
        ("run kernels.py a.npy a.npy a.npy", "given more files"),
        ("run kernels.py C=a.npy", "no buffer `C`"),
        ("run kernels.py objects.npy", "not a .npy file of numbers"),
        ("run kernels.py kernels.py", "not a .npy file of numbers"),
    ],
)
def test_a_mistake_is_a_message(cli, line, words):
    assert words in cli(line, status=1)


def test_help_lists_every_command():
    text = subprocess.check_output([sys.executable, "-m", "primscript", "--help"], text=True)
    assert all(f"\n    {command} " in text for command in COMMANDS)
