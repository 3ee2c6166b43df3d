import gc
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import primscript
from primscript.backend.devices.hexagon.arena import Arena
from primscript.backend.system import toolchain
from primscript.contrib.hexagon import Session
from primscript.ir.core.intrinsics import INTRINSICS
from primscript.runtime import tensor
from primscript.target import Target, hexagon
from tests.support.native import assert_interprets_alike, kernel, needs_hexagon, run

pytestmark = needs_hexagon

PROGRAM = """
@I.ir_module
class Module:
    @T.prim_func
    def add(a: T.handle, by: T.int16):
        n = T.int32()
        A = T.match_buffer(a, (n,), "int16")
        for i in T.parallel(n):
            A[i] += by

    @T.prim_func
    def wide(A: T.Buffer((1024,), "int16"), by: T.int16):
        for i in T.vectorized(1024):
            A[i] += by

    @T.prim_func
    def crash():
        T.call_extern("handle", "memset", T.reinterpret("handle", T.uint64(8)), 0, 4)

    @T.prim_func
    def hang(A: T.Buffer((1,), "int32")):
        while T.atomic_add(A[0], 1) != -5:
            A[0] = 1
"""


@pytest.fixture(scope="module")
def built():
    dsp = hexagon("v68")
    return primscript.compile(primscript.script.from_source(PROGRAM), Target(dsp, host=dsp))


@pytest.fixture
def session():
    with Session() as opened:
        yield opened


def emulators(parent):
    """The processes of a parent that have not ended."""
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, _, rest = status.read_text().rpartition(") ")
        except OSError:
            continue
        if "qemu" in name and rest.split()[1] == str(parent):
            found.append(int(status.parent.name))
    return found


def test_modules_load_many_times_and_share_tensors(session, built):
    a = tensor(np.arange(7, dtype="int16"), session.device)
    other = primscript.compile(kernel("A[0] = 50", A=a.numpy()), hexagon("v66"))
    first, second, again = map(session.load_module, (built, other, built))
    first["add"](a, 1)
    second(a)
    again["add"](a, 2)
    built["add"](a, 4)
    pickle.loads(pickle.dumps(first))["add"](a, 8)
    assert a.numpy().tolist() == [64, 16, 17, 18, 19, 20, 21]


def test_counts_repeat_and_cover_all_threads(session, built):
    a, module = tensor(np.zeros(1024, "int16"), session.device), session.load_module(built)
    scalar, vector = (module.counter(name)(a, 1) for name in ("add", "wide"))
    assert scalar == module.counter("add")(a, 1)
    assert scalar.instructions >= scalar.packets >= 1024 and scalar.vector_instructions == 0
    assert vector.vector_instructions >= 16 and vector.packets * 5 < scalar.packets
    timed = module.time_evaluator("wide", session.device, number=2)(a, 0)
    assert timed.packets == vector.packets and timed.mean > 0


def test_a_crash_or_a_hang_raises_and_the_session_goes_on(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = emulators(os.getpid())
    with Session() as session:
        module, a = session.load_module(built), tensor(np.ones(3, "int16"), session.device)
        with pytest.raises(primscript.Error, match=r"crashed \(Segmentation fault\)"):
            module["crash"]()
        session.timeout = 0.2
        with pytest.raises(primscript.Error, match=r"no answer in 0\.2 s"):
            module["hang"](tensor(np.zeros(1, "int32"), session.device))
        session.timeout = 60
        module["add"](a, 2)
        assert len(emulators(os.getpid())) == len(before) + 1
    assert a.numpy().tolist() == [3, 3, 3]
    assert emulators(os.getpid()) == before and not os.listdir(tmp_path)
    with pytest.raises(primscript.Error, match="closed"):
        module["add"](a, 2)


def test_a_dropped_session_ends_its_emulator(built):
    before = emulators(os.getpid())
    Session().load_module(built)
    gc.collect()
    assert emulators(os.getpid()) == before


def test_an_exported_object_links_into_a_shared_one(built, tmp_path):
    built.export_library(tmp_path / "dsp.o")
    subprocess.run([*toolchain.lld(), "-shared", tmp_path / "dsp.o", "-o", tmp_path / "dsp.so"], check=True)


def test_the_emulator_ends_when_python_is_killed(built, tmp_path):
    built.export_library(tmp_path / "dsp.o")
    script = """if True:
        import os, sys, threading, time, numpy, primscript
        flag = primscript.runtime.tensor(numpy.zeros(1, "int32"), "hexagon")
        threading.Thread(target=primscript.runtime.load_module(sys.argv[1])["hang"], args=[flag]).start()
        while not flag.numpy()[0]: time.sleep(0.01)
        print(flush=True)
        sys.stdin.read()
    """
    command = [sys.executable, "-c", script, tmp_path / "dsp.o"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        python.stdout.readline()
        found = emulators(python.pid)
        python.kill()
    (emulator,) = found
    for _ in range(3000):
        if not Path(f"/proc/{emulator}/exe").exists():  # a zombie has none
            return
        time.sleep(0.01)
    os.kill(emulator, signal.SIGKILL)
    pytest.fail("the emulator outlived Python")


def test_arguments_must_be_in_the_session(session, built):
    module = session.load_module(built)
    for wrong in (np.zeros(4, "int16"), tensor(np.zeros(4, "int16"), "hexagon")):
        with pytest.raises(TypeError, match=f"the kernel runs on {session.device}"):
            module["add"](wrong, 1)
    with pytest.raises(TypeError, match="is given one for llvm"):
        session.load_module(primscript.compile(kernel("A[0] = 1", A=np.zeros(1))))
    with pytest.raises(MemoryError, match="Hexagon simulator"):
        primscript.runtime.empty((1 << 31,), "int8", session.device)


def test_memory_is_reused_once_it_is_dropped():
    arena = Arena(1000, 400, 100)
    blocks = [arena.take(size) for size in (1, 100, 101)]
    assert [block.address for block in blocks] == [1000, 1100, 1200]
    del blocks[:2]
    assert arena.take(200).address == 1000
    with pytest.raises(MemoryError):
        arena.take(201)


def test_versions_and_float_vectors():
    with pytest.raises(primscript.Error, match="v66, v67"):
        hexagon("v5")
    with pytest.raises(primscript.Error, match="v68 or later"):
        hexagon("v66", use_qfloat=True)
    a = np.ones(32, "float32")
    func = kernel("for i in T.vectorized(32): A[i] *= A[i]", A=a)
    assert "qf32" not in primscript.compile(func, hexagon("v73")).inspect_source("asm")
    floats = primscript.compile(func, hexagon("v73", use_qfloat=True))
    assert "qf32" in floats.inspect_source("asm")
    with pytest.raises(primscript.Error, match="cannot run float HVX"):
        floats(tensor(a, "hexagon"))


FUNCTIONS = [name for name, intrinsic in INTRINSICS.items() if intrinsic.takes in ("float", "rounding")]
EXACT = {"sqrt", "fmod", "floor", "ceil", "trunc", "round", "nearbyint", "nextafter", "copysign"}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 2e-15)])
def test_every_math_function(dtype, tolerance):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    special = [
        0,
        -0.0,
        1,
        -1,
        2,
        -3,
        0.5,
        2.5,
        np.inf,
        -np.inf,
        np.nan,
        limits.max,
        limits.smallest_subnormal,
    ]
    spread = rng.normal(size=(2, 300)) * 10.0 ** rng.choice([-20, -3, -1, 0, 0, 0, 1, 2, 7, 30], (2, 300))
    x, y = np.concatenate([np.reshape(np.meshgrid(special, special), (2, -1)), spread], 1).astype(dtype)
    names = [name for name in FUNCTIONS if name not in ("fma", "ldexp")]
    calls = [f"T.{name}({', '.join(['X[i]', 'Y[i]'][: INTRINSICS[name].arity])})" for name in names]
    body = "".join(f"\n    Out[{at}, i] = {text}" for at, text in enumerate([*calls, "X[i] / Y[i]"]))
    *out, quotient = run(
        "hexagon", f"for i in range({x.size}):{body}", X=x, Y=y, Out=np.zeros((len(names) + 1, x.size), dtype)
    )
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(quotient, x / y)
        for name, got in zip(names, out, strict=True):
            args = [x, y][: INTRINSICS[name].arity]
            wanted = INTRINSICS[name].meaning(*(args if name in EXACT else np.float64(args))).astype(dtype)
            slack = 0 if name in EXACT else 1
            floor = 4 * limits.eps if name == "lgamma" else slack * limits.tiny  # Python's is no closer
            np.testing.assert_allclose(got, wanted, slack * tolerance, floor, err_msg=name)


def test_vectors_wider_than_a_register():
    a = np.random.default_rng(0).integers(-(2**31), 2**31, 64, "int32")
    body = """
    for i in T.vectorized(64):
        Out[0, i] = A[i] * A[i] >> 9
        Out[1, i] = T.int16(A[i]) * T.int16(A[63 - i]) >> 5
        Out[2, i] = T.int64(A[i]) * T.int64(A[i]) >> 20
    """
    assert_interprets_alike("hexagon", body, A=a, Out=np.zeros((3, 64), "int32"))
