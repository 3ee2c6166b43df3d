import re
import sys

from primscript.backend.devices import opencl
from primscript.cli import main


def test_a_simulator_is_called_one(monkeypatch, capsys):
    monkeypatch.setenv("PRIMSCRIPT_SIMULATE", "1")
    assert main(["devices", "cpu", "metal"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split(maxsplit=1) == ["metal:0", "simulator, on the CPU"]


def test_a_missing_binding_gives_the_command_that_installs_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    monkeypatch.setattr(opencl, "open_device", opencl.open_device.__wrapped__)
    assert main(["devices", "opencl"]) == 1
    assert 'pip install "primscript[opencl]"' in capsys.readouterr().out


def test_the_cpu_is_described(capsys):
    assert main(["devices", "cpu"]) == 0
    assert re.fullmatch(r"cpu:0 +\w+, \d+ threads, \d+-bit vectors\n", capsys.readouterr().out)
