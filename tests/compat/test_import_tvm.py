"""`import tvm` changes the whole process, so these tests run in others."""

import os
import subprocess
import sys

from primscript.compat.aliases import ALIASES

SCRIPT = """
import sys
import numpy as np
import pytest
import primscript
import tvm
import tvm.script.ir_builder.base
from tvm import te, topi
from tvm.script import tirx as T
from tvm.tirx.expr import Add
from primscript.compat.aliases import ALIASES
from beside import FACTOR

assert sys.argv[1:] == ["--flag"] and __name__ == "__main__"
assert T is primscript.script.tir and te.compute is primscript.te.compute and Add is primscript.tir.Add
assert tvm.s_tir.stmt.For is primscript.tir.For and topi.nn.relu is primscript.topi.nn.relu
for name in ALIASES:
    eval(f"tvm.{name}")
assert tvm.tirx.For is tvm.s_tir.For is primscript.tir.For and tvm.ir.module.IRModule is primscript.IRModule
assert tvm.script.tirx is tvm.script.s_tir is tvm.script.parser.tir is tvm.script.parser.tirx is T
assert tvm.script.parser.ir is primscript.script.ir and tvm.script.parser.relax is primscript.script.relax
assert tvm.script.ir_builder.tirx.grid is tvm.script.ir_builder.s_tir.grid is T.grid
print(len(ALIASES), "aliases")

for use in ("tvm.relay", "import tvm.autotvm", "from tvm import rpc", "from tvm.topi import sort", "tvm.te.hybrid"):
    with pytest.raises(primscript.Error, match="is not in primscript"):
        exec(use)
assert not hasattr(tvm, "relay") and "tvm_ffi" not in sys.modules
with pytest.raises(ValueError, match="instrument"), tvm.transform.PassContext(instruments=[print]):
    pass

@T.prim_func
def scale(A: T.Buffer((2,), "int32")):
    for i in range(2):
        A[i] = A[i] * FACTOR

a = tvm.nd.array(np.array([1, 2], "int32"), tvm.cpu(0))
with tvm.transform.PassContext(opt_level=3):
    tvm.build(scale, target="llvm")(a)
print(a.numpy())
"""

TESTS = """
import pytest
import tvm
import tvm.testing
from tvm.script import tir as T

size = tvm.testing.parameter(1, 2)
mode = tvm.testing.parameter(by_dict={"fast": 0, "slow": 1})
rows, columns = tvm.testing.parameters((1, 2), (3, 4))
runs = []

@tvm.testing.fixture(cache_return_value=True)
def data(size):
    runs.append(size)
    return [size]

def test_cached(data, size, mode):
    assert data.pop() == size and runs.count(size) == 1

def test_together(rows, columns):
    assert columns == rows + 1

@tvm.testing.uses_gpu
def test_every_target(target, dev):
    assert dev == tvm.cpu()

@tvm.testing.parametrize_targets("llvm", "nvptx")
def test_chosen(target, dev):
    assert target == "llvm"

@tvm.testing.exclude_targets("llvm")
@tvm.testing.known_failing_targets("c")
def test_marked(target):
    assert target != "c"

@tvm.testing.requires_cuda
def test_not_listed():
    raise AssertionError

@tvm.testing.requires_llvm
def test_shapes_must_match():
    with pytest.raises(AssertionError, match="shape"):
        tvm.testing.assert_allclose([1, 1], 1)

class TestOwnTarget:
    target = tvm.testing.parameter("llvm -opt-level=0")
    low, high = tvm.testing.parameters((1, 2))

    def test_own(self, target, dev, low, high):
        assert "opt-level" in target and low < high

class TestSame(tvm.testing.CompareBeforeAfter):
    def transform(self):
        return lambda mod: mod

    def before(A: T.Buffer((1,), "int32")):
        A[0] = 1

    @tvm.testing.fixture
    def expected(self, size):
        @T.prim_func
        def func(B: T.Buffer((1,), "int32")):
            B[0] = size
        return func

class TestRaises(TestSame):
    transform = staticmethod(lambda mod: mod["other"])
    expected = KeyError

if __name__ == "__main__":
    tvm.testing.main()
"""


def run(folder, *arguments):
    environment = os.environ | {"TVM_TEST_TARGETS": "llvm;c", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    return done.stdout + done.stderr


def test_a_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "beside.py").write_text("FACTOR = 3")
    output = run(tmp_path.parent, "-m", "primscript.compat", str(tmp_path / "script.py"), "--flag")
    assert output == f"{len(ALIASES)} aliases\n[3 6]\n"


PASSES = """
import numpy as np
import pytest
import tvm
from tvm import dlight, te, topi

with te.tag_scope("mine"):
    A = te.placeholder((4,))
    B = A + 1
assert (B.op.tag, (A + 1).op.tag) == ("mine", "")
module = tvm.IRModule({"main": te.create_prim_func([A, B])})

@tvm.tir.transform.prim_func_pass(opt_level=0)
def subtract(func, mod, ctx):
    flip = lambda add: add.a - add.b
    return func.with_body(tvm.tir.stmt_functor.ir_transform(func.body, None, flip, ["tir.Add"]))

@tvm.ir.transform.module_pass(opt_level=0, name="Copy")
class Copy:
    def __init__(self, name):
        self.name = name

    def transform_module(self, mod, ctx):
        mod[self.name] = mod["main"]
        return mod

changed, out = tvm.transform.Sequential([subtract, Copy("other")])(module), np.empty(4, "float32")
tvm.build(changed)["other"](np.zeros(4, "float32"), out)
print(out, list(module))

default = dlight.ApplyDefaultSchedule(dlight.gpu.Matmul(), dlight.gpu.Fallback())
with tvm.target.cuda():
    assert "threadIdx.x" in default(module).script()
    assert "threadIdx.x" in tvm.lower(topi.cuda.schedule_injective(B), [A, B], target="cuda").script()
with pytest.raises(tvm.TVMError, match="needs a target"):
    default(module)
"""


def test_passes_and_default_schedules(tmp_path):
    (tmp_path / "script.py").write_text(PASSES)
    assert run(tmp_path, "-m", "primscript.compat", "script.py") == "[-1. -1. -1. -1.] ['main']\n"


def test_the_plugin(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    for how in (["pytest", "-p", "primscript.compat"], ["primscript.compat", "test_it.py"]):
        output = run(tmp_path, "-m", *how, "-q", "--strict-markers")
        assert "FAILED test_it.py::TestSame::test_compare[2]" in output, output
        assert "1 failed, 13 passed, 2 skipped, 1 xfailed in" in output, output


def test_only_when_asked_and_never_over_another_tvm(tmp_path):
    (tmp_path / "tvm.py").write_text("REAL = True")
    code = "import primscript.compat, tvm; print(tvm.REAL); primscript.compat.install()"
    output = run(tmp_path, "-c", code)
    assert output.startswith("True\n") and "call install() before `import tvm`" in output
