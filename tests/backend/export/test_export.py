import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import primscript
from primscript.backend.export import manifest
from primscript.backend.targets.cpu import host
from primscript.cli import main
from primscript.runtime import load_module
from tests.support.native import call, kernel, needs, needs_cc, needs_hexagon, output_of

pytestmark = needs_cc
EXAMPLE = Path(__file__).parents[3] / "examples" / "export"
PRINTED = r"y\[999\] = 1999\nkernels.py:14: index out of bounds: .*1000.*\n"
STRICT = ("-std=c11", "-Wall", "-Wextra", "-Werror")
GATHER = """
T.func_attr({"tir.noalias": True})
for i in T.parallel(B.shape[0]):
    B[i] = T.sqrt(A[i * 2 + shift])
"""


def gather(target):
    buffers = {"A": 'T.Buffer(("n * 2",), "float32")', "B": 'T.Buffer(("n",), "float32")'}
    return primscript.compile(kernel(GATHER, **buffers, shift="T.int32"), target)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "libgather.so"
    gather("llvm").export_library(path)
    return path


def build_example(output, target):
    assert main(["build", str(EXAMPLE / "kernels.py"), "-o", str(output), "-t", target]) == 0


@pytest.mark.parametrize(
    ("target", "name"), [("llvm", "g.so"), ("c", "g.so"), pytest.param("hexagon", "g.o", marks=needs_hexagon)]
)
def test_a_library_loads_back_with_its_checks(target, name, tmp_path):
    gather(target).export_library(tmp_path / name)
    loaded = pickle.loads(pickle.dumps(load_module(tmp_path / name)))
    a, b = np.arange(6, dtype="float32") ** 2, np.zeros(3, "float32")
    call(loaded, target, a, b, 1)
    assert b.tolist() == [1, 3, 5]
    with pytest.raises(IndexError, match=r"A\[i \* 2 \+ shift\]"):
        call(loaded, target, a, b, 2)
    with pytest.raises(ValueError, match=r"n \* "):
        call(loaded, target, a[:5], b, 0)
    with pytest.raises(primscript.Error, match="copy that file"):
        loaded.export_library(tmp_path / name)


def test_a_path_that_is_exported_again_gives_the_new_code(tmp_path):
    a, loaded = np.zeros(1), []
    for value in (1, 2):
        primscript.compile(kernel(f"A[0] = A[0] * 10 + {value}", A=a)).export_library(tmp_path / "k.so")
        loaded.append(load_module(tmp_path / "k.so"))
    for module in loaded:
        module(a)
    assert a[0] == 12


@pytest.mark.parametrize(
    ("target", "name"), [("llvm", "kernels.o"), ("llvm", "kernels.so"), ("c", "kernels.c")]
)
def test_the_example_program_runs(target, name, tmp_path):
    build_example(tmp_path / name, target)
    sources = EXAMPLE / "main.c", tmp_path / name
    output_of("cc", *STRICT, "-I", tmp_path, *sources, "-lm", "-pthread", "-o", tmp_path / "main")
    assert re.fullmatch(PRINTED, output_of(tmp_path / "main"))


@needs("g++")
def test_two_objects_link_into_one_cpp_program(tmp_path):
    for name, value in (("one", 1), ("two", 2)):
        func = kernel(f"for i in T.parallel(2): this[i] += {value}", this=np.zeros(2))
        primscript.compile(func).export_library(tmp_path / f"{name}.o")
    source = '#include "one.h"\n#include "two.h"\nint main() { double a[2] = {}; one_main(a, 0); two_main(a, 0); return a[1] != 3; }'
    objects = tmp_path / "one.o", tmp_path / "two.o"
    output_of(
        "g++", *STRICT[1:], "-I", tmp_path, *objects, "-xc++", "-", "-o", tmp_path / "main", source=source
    )
    output_of(tmp_path / "main")


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_an_aarch64_library_runs_under_qemu(tmp_path):
    build_example(tmp_path / "kernels.so", "llvm -mtriple=aarch64-linux-gnu")
    sources = EXAMPLE / "main.c", tmp_path / "kernels.so"
    output_of("aarch64-linux-gnu-gcc", "-I", tmp_path, *sources, "-o", tmp_path / "main")
    assert re.fullmatch(PRINTED, output_of("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", tmp_path / "main"))
    if host().arch != "aarch64":
        with pytest.raises(primscript.Error, match="compiled for aarch64"):
            load_module(tmp_path / "kernels.so")


@needs("clang-19", "ld.lld-19", "qemu-riscv64")
def test_a_riscv_object_runs_under_qemu(tmp_path):
    func = kernel("for i in range(3): A[i] = A[i] * A[i] + 0.5", A=np.zeros(3))
    built = primscript.compile(func, "llvm -mtriple=riscv64-linux-gnu")
    for name in ("k.o", "k.so"):
        built.export_library(tmp_path / name)
    source = """#include "k.h"
    void _start(void) {
      static double a[3] = {1, 2, 3};
      long status = k_main(a, 0) || a[2] != 9.5;
      __asm__ volatile("mv a0, %0; li a7, 93; ecall" :: "r"(status));
    }"""
    flags = [
        "--target=riscv64-linux-gnu",
        "-O1",
        "-ffreestanding",
        "-nostdlib",
        "-static",
        "-fuse-ld=lld",
        "-mno-relax",
    ]
    output_of(
        "clang-19",
        *flags,
        "-I",
        tmp_path,
        tmp_path / "k.o",
        "-xc",
        "-",
        "-o",
        tmp_path / "main",
        source=source,
    )
    output_of("qemu-riscv64", tmp_path / "main")


def refusal(tmp_path, data):
    (tmp_path / "bad.so").write_bytes(data)
    with pytest.raises(primscript.Error) as raised:
        load_module(tmp_path / "bad.so")
    return str(raised.value)


def test_foreign_truncated_and_damaged_files_are_refused(library, tmp_path):
    data = library.read_bytes()
    assert "not a library" in refusal(tmp_path, b"hello")
    assert "not written by primscript" in refusal(
        tmp_path, Path(np._core._multiarray_umath.__file__).read_bytes()
    )
    for size in (5, 64, len(data) // 2, len(data) - 1):
        assert "truncated" in refusal(tmp_path, data[:size])
    assert "has ABI 7" in refusal(tmp_path, data.replace(b"ABI %d:" % manifest.ABI_VERSION, b"ABI 7:"))
    assert "damaged" in refusal(tmp_path, data.replace(b'["Buffer"', b'["Bugger"'))
    with pytest.raises(primscript.Error, match="no such file"):
        load_module(tmp_path / "missing.so")


@pytest.mark.skipif(host().arch != "x86_64", reason="names an x86 feature")
def test_a_library_for_a_richer_processor_is_refused(tmp_path):
    gather("llvm -mcpu=x86-64 -mattr=+xop,+avx512f").export_library(tmp_path / "k.so")
    with pytest.raises(primscript.Error, match=r"a processor with .*(xop|avx512f)"):
        load_module(tmp_path / "k.so")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("k.zip", {}, r"ends in one of \.so"),
        ("no/k.o", {}, "cannot write"),
        ("k.so", {"options": "-O2 -g"}, "a list"),
        ("k.o", {"prefix": "a-b"}, "'a_b'"),
    ],
)
def test_a_wrong_destination_is_reported(name, options, message, tmp_path):
    with pytest.raises(primscript.Error, match=message):
        gather("llvm").export_library(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_a_header_of_the_users_own_is_kept(tmp_path):
    (tmp_path / "k.h").write_text("int mine;")
    with pytest.raises(primscript.Error, match="did not write"):
        gather("llvm").export_library(tmp_path / "k.o")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["int mine;"]
