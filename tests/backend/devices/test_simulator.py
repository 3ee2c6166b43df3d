import numpy as np
import pytest

import primscript
from tests.support.gpu import run_on
from tests.support.scripts import parse

PARAMS = 'A: T.Buffer((32,), "int32"), K: T.Buffer((32,), "int32")'


def simulate(monkeypatch, statement, indices=0, kind="cuda"):
    monkeypatch.setenv("PRIMSCRIPT_SIMULATE", "1")
    device = primscript.device(kind)
    if not device.exist:
        pytest.skip(device.reason)
    built = primscript.compile(
        parse(f'for t in T.thread_binding(32, "threadIdx.x"):\n    {statement}', PARAMS), kind
    )
    return run_on(device, built, [np.zeros(32, "int32"), np.full(32, indices, "int32")])[1][0]


@pytest.mark.parametrize("kind", ["cuda", "metal"])
def test_it_exists_only_when_asked_for_and_says_what_it_is(kind, monkeypatch):
    monkeypatch.delenv("PRIMSCRIPT_SIMULATE", raising=False)
    assert "simulator" not in primscript.device(kind).device_name
    monkeypatch.setenv("PRIMSCRIPT_SIMULATE", "1")
    assert "simulator" in primscript.device(kind).device_name


@pytest.mark.parametrize("kind", ["cuda", "metal"])
def test_a_divergent_barrier_is_reported(kind, monkeypatch):
    message = r"divergent barrier .* \(0, 0, 0\) waits at line \d+ .* \(16, 0, 0\) has finished"
    with pytest.raises(primscript.Error, match=message):
        simulate(monkeypatch, 'if t < 16: T.tvm_storage_sync("shared")', kind=kind)


def test_a_race_is_reported(monkeypatch):
    with pytest.raises(primscript.Error, match="element 3 of `A` different when its threads run in reverse"):
        simulate(monkeypatch, "A[K[t]] = t", 3)


def test_a_store_past_the_end_is_an_error_and_not_a_crash(monkeypatch):
    with pytest.raises(IndexError, match="outside its buffers"):
        simulate(monkeypatch, "A[K[t]] = 1", 32)


def test_a_kernel_prints(monkeypatch, capsys):
    simulate(
        monkeypatch, 'if t == 5: print("100% of", t, T.float32(t) / 3, T.bfloat16(t), t > 0, T.ramp(t, 1, 2))'
    )
    assert capsys.readouterr().out == "100% of 5 1.666667 5 True [5 6]\n"
