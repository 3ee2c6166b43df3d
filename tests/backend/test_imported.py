import os

import numpy as np
import pytest

import primscript
from primscript.contrib import clang, utils
from tests.support.native import SOURCE_TARGETS, call, kernel, needs_clang, run

everywhere = pytest.mark.parametrize("target", [pytest.param("llvm", marks=needs_clang), *SOURCE_TARGETS])
CODE = """
#define B 2
float step(float x) { return B * x + 1; }
void fill(float* out, int count) { while (count--) out[count] = 7; }
"""


def importing(pragma, code, statement):
    body = f"for i in T.serial(4, annotations={{{pragma!r}: {code!r}}}):\n    {statement}"
    return kernel(body, B=np.zeros(8, "float32"))


@everywhere
def test_imported_c_is_called(target):
    calls = 'B[i] = T.call_pure_extern("float32", "step", B[i]); T.call_extern("void", "fill", T.address_of(B[5]), 2)'
    b = np.arange(8, dtype="float32")
    call(primscript.compile(importing("pragma_import_c", CODE, calls), target), target, b)
    assert b.tolist() == [1, 3, 5, 7, 4, 7, 7, 7]


@everywhere
def test_the_math_library_can_be_called(target):
    body = 'A[0] = T.call_extern("float64", "hypot", A[0], A[1])'
    assert run(target, body, A=np.array([3.0, 4.0]))[0] == 5


@everywhere
def test_a_missing_symbol_and_broken_c_are_reported(target):
    with pytest.raises(primscript.Error, match="no_such_function"):
        run(target, 'A[0] = T.call_extern("float64", "no_such_function")', A=np.zeros(1))
    with pytest.raises(primscript.Error, match=r"mystery.*undeclared|undeclared.*mystery"):
        primscript.compile(
            importing("pragma_import_c", "int f(void) { return mystery; }", "B[i] = 0"), target
        )
    with pytest.raises(primscript.Error, match="takes source text"):
        primscript.compile(importing("pragma_import_c", 5, "B[i] = 0"), target)


@pytest.mark.parametrize("target", SOURCE_TARGETS)
def test_a_symbol_must_be_a_c_name(target):
    with pytest.raises(primscript.Error, match="not the name of a C function"):
        run(target, 'A[0] = T.call_extern("float64", "f(); g")', A=np.zeros(1))


@pytest.mark.parametrize("target", ["c", "hexagon", "cuda"])
def test_imported_llvm_is_not_mistaken_for_the_c_librarys_function(target):
    text = "define float @cbrtf(float %x) {\n  ret float 7.0\n}"
    func = importing("pragma_import_llvm", text, 'B[i] = T.call_extern("float32", "cbrtf", B[i])')
    with pytest.raises(primscript.Error, match="`cbrtf` comes from `pragma_import_llvm`"):
        primscript.compile(func, target)


@needs_clang
def test_imported_llvm_is_inlined():
    with utils.tempdir() as folder:
        (folder / "code.c").write_text(CODE)
        text = clang.create_llvm(folder.relpath("code.c"), output=folder.relpath("code.ll"))
        assert (folder / "code.ll").read_text() == text
    assert not os.path.exists(folder.temp_dir)
    built = primscript.compile(
        importing("pragma_import_llvm", text, 'B[i] = T.call_extern("float32", "step", B[i])')
    )
    b = np.ones(8, "float32")
    built(b)
    assert b.tolist() == [3] * 4 + [1] * 4
    assert "@step" not in built.inspect_source("ll")


@needs_clang
def test_create_llvm_gives_the_compilers_message():
    with pytest.raises(primscript.Error, match="expected ';'"):
        clang.create_llvm(["int f(void) { return 1 }"])
    with pytest.raises(TypeError, match="found int"):
        clang.create_llvm([3])
