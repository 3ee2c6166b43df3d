"""Decorated kernels wherever Python runs."""

import doctest
import importlib
import textwrap
import zipfile

import pytest

import primscript
from primscript.ir import assert_structural_equal
from primscript.script import from_source
from primscript.script import ir as I
from primscript.script import tir as T
from tests.support.scripts import load

IMPORT = "from primscript.script import tir as T\n"
FUTURE = "from __future__ import annotations\n"
KERNEL = """\
@T.prim_func
def fill(A: T.Buffer((4,), "int32")):
    # größer als null
    for größe in range(4):
        A[größe] = größe + 1
"""
SAVED = {
    "crlf": (IMPORT + KERNEL).replace("\n", "\r\n").encode(),
    "cr": (IMPORT + KERNEL).replace("\n", "\r").encode(),
    "bom": (IMPORT + KERNEL).encode("utf-8-sig"),
    "tabs": (IMPORT + KERNEL).replace("    ", "\t").encode(),
    "latin1": ("# coding: latin-1\n" + IMPORT + KERNEL).encode("latin-1"),
    "no last newline": (IMPORT + KERNEL).rstrip().encode(),
    "form feed": (IMPORT + "\f\n" + KERNEL).encode(),
    "nested": (IMPORT + "if True:\n" + textwrap.indent(KERNEL, "\t")).encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_file_however_it_is_saved(data, tmp_path):
    (tmp_path / "saved.py").write_bytes(data)
    assert load(tmp_path / "saved.py").fill.script() == from_source(KERNEL).script()


@pytest.mark.parametrize("form", ["crlf", "bom", "tabs", "form feed"])
def test_a_zip(form, tmp_path, monkeypatch):
    name = f"zipped_{form.replace(' ', '_')}"
    with zipfile.ZipFile(tmp_path / "kernels.zip", "w") as archive:
        archive.writestr(f"{name}.py", SAVED[form])
    monkeypatch.syspath_prepend(tmp_path / "kernels.zip")
    assert_structural_equal(importlib.import_module(name).fill, from_source(KERNEL))


def test_a_doctest():
    text = ">>> " + KERNEL.rstrip().replace("\n", "\n... ") + "\n>>> fill.params[0].dtype\n'int32'\n"
    test = doctest.DocTestParser().get_doctest(text, {"T": T}, "example", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 2)


def test_exec_points_to_from_source():
    with pytest.raises(primscript.Error, match="from_source"):
        exec(IMPORT + KERNEL, {})


def test_a_notebook(tmp_path, monkeypatch):
    manager = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipykernel")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    kernel, client = manager.start_new_kernel(kernel_name="python3")
    shown = []
    try:
        for cell in ("%precision 3\n" + IMPORT + KERNEL, "fill", "fill.show()"):
            reply = client.execute_interactive(cell, output_hook=shown.append, timeout=60)
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    outputs = [message["content"]["data"] for message in shown if "data" in message["content"]]
    assert len(outputs) == 2
    for output in outputs:
        assert "größe + 1" in output["text/plain"]
        assert '<span style="color' in output["text/html"]


def test_closures_are_taken_when_the_kernel_is_defined():
    def make(size, dtype):
        step = size * 2

        @I.ir_module
        class Module:
            @T.prim_func
            def main(A: T.Buffer((size,), dtype)):
                A[0] = step

        return Module

    for size in (1, 2):
        assert f'T.Buffer(({size},), "int32")):\n        A[0] = {size * 2}' in make(size, "int32").script()


def test_kernels_in_a_class_that_is_no_module():
    @pytest.mark.skip
    class Holder:
        @T.prim_func
        def kernel(A: T.Buffer((1,))):
            A[0] = 1

    assert Holder.kernel.name == "kernel"


POSTPONED = """
n = 99

def apply(function, n=55):
    return T.prim_func(function)

def direct(n):
    @T.prim_func
    def kernel(A: T.Buffer((n,))):
        pass
    return kernel

def through_helper(n):
    @apply
    def kernel(A: T.Buffer((n,))):
        pass
    return kernel

def used_in_body(n):
    def inner():
        @T.prim_func
        def kernel(A: T.Buffer((n,))):
            A[n - 1] = 0
        return kernel
    return inner

def forgotten(n):
    def inner():
        @T.prim_func
        def kernel(A: T.Buffer((n,))):
            pass
        return kernel
    return inner

def returned(n):
    def kernel(A: T.Buffer((n,))):
        pass
    return kernel

def really_global():
    @T.prim_func
    def kernel(A: T.Buffer((n,)), B: T.Buffer(A.shape)):
        pass
    return kernel
"""


def test_postponed_annotations_never_take_a_global_for_an_enclosing_variable(tmp_path):
    (tmp_path / "postponed.py").write_text(FUTURE + IMPORT + POSTPONED)
    module = load(tmp_path / "postponed.py")
    for kernel in (module.direct(3), module.through_helper(3), module.used_in_body(3)()):
        assert kernel.params[0].shape[0].value == 3
    assert module.really_global().params[1].shape[0].value == 99
    for attempt in (module.forgotten(3), lambda: module.apply(module.returned(3))):
        with pytest.raises(NameError, match="`n` belongs to an enclosing function"):
            attempt()


FACTORY = """
def make():
    @T.prim_func
    def kernel(A: T.Buffer((4,), "int32")):
        A[0] = 1
    return kernel
"""
EDITS = [("= 1", "= 2"), ("= 1", "= 1.0"), ("(4,)", "(5,)"), ("def make", "\ndef make"), ("= 1", "=")]


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edit_on_disk_does_not_change_a_running_program(old, new, tmp_path):
    text, path = FUTURE + IMPORT + FACTORY, tmp_path / "factory.py"
    path.write_text(text)
    used, unused = load(path), load(path)
    first = used.make()
    path.write_text(text.replace(old, new) + "# so that `linecache` sees the change\n")
    assert_structural_equal(used.make(), first)
    with pytest.raises(primscript.Error, match="has changed since Python loaded `kernel`"):
        unused.make()
    path.write_text(text + "def other(): ...\n")
    assert_structural_equal(unused.make(), first)
