"""What users stored with the first release still opens, and still works.

The files in first_release/ are never written again. A new version of a format gets a folder of its own.
"""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import primscript as ps
from primscript import relax, tir
from primscript.tir.schedule import Trace
from tests.support.native import needs_cc, output_of

STORED = Path(__file__).parent / "first_release"
X = np.arange(-24, 24, dtype="float32").reshape(3, 16)
W = np.arange(16 * 64, dtype="float32").reshape(16, 64) % 7


def read(name):
    return (STORED / name).read_text(encoding="utf-8")


def matmul():
    return ps.script.from_source(read("classic.script"))["matmul"]


@pytest.mark.parametrize("dialect", ["classic", "typed", "tvm"])
def test_a_printed_script(dialect):
    module = ps.script.from_source(read(f"{dialect}.script"))
    machine = relax.VirtualMachine(ps.compile(module), ps.cpu())
    np.testing.assert_array_equal(machine["main"](X, W).numpy(), np.maximum(X @ W + 1.5, 0))
    assert module["count"](np.arange(10, dtype="int32"), 2) == 3


@pytest.mark.parametrize("dialect", ["classic", "typed"])
def test_a_printed_script_is_a_python_file(dialect):
    layer = runpy.run_path(STORED / f"{dialect}.script")["Layer"]
    ps.ir.assert_structural_equal(layer["matmul"], matmul())


@pytest.mark.parametrize("dialect", ["classic", "typed", "tvm"])
def test_a_printed_generic_kernel_with_results(dialect):
    text = (STORED.with_name("results") / f"{dialect}.script").read_text(encoding="utf-8")
    kernel = ps.script.from_source(text)
    values, largest = kernel(X[2], scale=2)
    assert values.tolist() == (2 * X[2]).tolist() and largest == 46
    assert kernel(np.ones(2), np.ones(2))[0].tolist() == [2.5, 2.5]


@pytest.mark.parametrize("form", ["json", "python"])
def test_a_trace(form):
    sch = tir.Schedule(matmul())
    if form == "json":
        Trace.apply_json_to_schedule(read("trace.json"), sch)
    else:
        runpy.run_path(STORED / "trace.script")["apply_trace"](sch)
    rows, tiles, terms, lanes = map(sch.get, sch.get_loops(sch.get_block("C_update")))
    assert (rows.kind, lanes.kind) == (tir.ForKind.PARALLEL, tir.ForKind.VECTORIZED)
    assert int(tiles.extent) == 8 and terms.annotations["note"]["by"] == "hand"
    ps.compile(sch)(X, W, out := np.zeros((3, 64), "float32"))
    np.testing.assert_array_equal(out, X @ W)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"version": 1', '"version": 2', "version is 2"), ('"parallel"', '"paralel"', "step 10 .* damaged")],
)
def test_a_newer_or_damaged_trace_changes_nothing(old, new, message):
    sch = tir.Schedule(matmul())
    with pytest.raises(ps.Error, match=message):
        Trace.apply_json_to_schedule(read("trace.json").replace(old, new), sch)
    ps.ir.assert_structural_equal(sch.mod["main"], matmul())


@pytest.fixture
def records(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMSCRIPT_RECORDS", str(tmp_path / "tuning.jsonl"))
    return tmp_path / "tuning.jsonl"


def scheduled():
    """For the record's own target, which names a processor and so is the same on every machine."""
    return ps.autoschedule(matmul(), json.loads(read("tuning.jsonl"))["target"]).script()


@pytest.mark.filterwarnings("error")
def test_a_tuning_record_of_version_1(records):
    default = scheduled()
    records.write_text(read("tuning.jsonl"))  # which holds the rank of a tile
    assert scheduled() == default
    records.write_text(read("tuning.jsonl").replace('"C.tile": 1', '"C.unroll": 4'))
    assert scheduled() != default


def test_explain_says_when_a_record_of_version_1_is_not_used(records):
    records.write_text(read("tuning.jsonl"))
    assert "version 1" in ps.explain(matmul(), json.loads(read("tuning.jsonl"))["target"])


@pytest.mark.filterwarnings("error")
def test_a_tuning_record_of_version_2(records):
    default = scheduled()
    shutil.copy(STORED.with_name("tuning_2") / "tuning.jsonl", records)
    assert scheduled() != default


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"version": 1', '"version": 3', "line 1 has version 3"), ("}\n", "", "line 1 is damaged")],
)
def test_a_newer_or_damaged_record_is_reported_and_kept(old, new, message, records):
    default, text = scheduled(), read("tuning.jsonl").replace(old, new)
    records.write_text(text)
    with pytest.warns(UserWarning, match=message):
        assert scheduled() == default
    assert records.read_text() == text


def library(folder, source):
    output_of("cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "kernels.so", source=source)
    return folder / "kernels.so"


@needs_cc
@pytest.mark.parametrize("exported_on", ["x86_64", "aarch64"])
def test_a_library_loads(exported_on, tmp_path):
    loaded = ps.runtime.load_module(library(tmp_path, read("kernels.c").replace("x86_64", exported_on)))
    a, b, table = np.arange(4, dtype="float32"), np.zeros(4, "float32"), np.array([0.5, 1.5, 2.5])
    loaded["pairs"](a, 10, b[::2])
    assert b.tolist() == [10, 0, 50, 0] and loaded["lookup"](table, 2) == 2.5
    with pytest.raises(ValueError, match="extent 3"):
        loaded["pairs"](a[:3], 1, b[:1])
    with pytest.raises(ValueError, match="overlaps"):
        loaded["pairs"](a, 1, a[:2])
    with pytest.raises(IndexError, match=r"kernels\.py:13.* 3 elements, but the index is 7"):
        loaded["lookup"](table, 7)
    with pytest.raises(AssertionError, match="one is taken"):
        loaded["lookup"](table, 1)


@needs_cc
@pytest.mark.parametrize(
    ("old", "new", "message"), [("ABI 1:", "ABI 2:", "ABI 2.*upgrade"), ("IntImm", "Intimm", "damaged")]
)
def test_a_newer_or_damaged_library_is_refused(old, new, message, tmp_path):
    with pytest.raises(ps.Error, match=message):
        ps.runtime.load_module(library(tmp_path, read("kernels.c").replace(old, new)))


CALLER = """
#include "kernels.h"
int main(void) {
  float a[4] = {0, 1, 2, 3}, b[4] = {0};
  double table[3] = {0.5, 1.5, 2.5}, found = 0;
  ps_error error;
  int statuses = kernels_pairs(a, 10, b, 2, 2, NULL) + kernels_lookup(table, 2, 3, &found, NULL);
  int failed = kernels_lookup(table, 7, 3, &found, &error) != 0;
  printf("%d %g %g %g %d %d %d", statuses, b[0], b[2], found, failed, (int)error.index, (int)error.extent);
}
"""


@needs_cc
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_program_built_with_the_stored_header_calls_a_new_export(target, tmp_path):
    ps.compile(ps.script.from_source(read("kernels.script")), target).export_library(tmp_path / "kernels.o")
    shutil.copy(STORED / "kernels.h", tmp_path)
    inputs = ("-I", tmp_path, tmp_path / "kernels.o", "-xc", "-", "-lm", "-pthread")
    output_of("cc", *inputs, "-o", tmp_path / "main", source=CALLER)
    assert output_of(tmp_path / "main") == "0 10 50 2.5 1 7 3"
