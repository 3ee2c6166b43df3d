"""Machines, foreign code, and what LLVM must not be allowed to abort on."""

import os
import platform

import numpy as np
import pytest

import primscript as ps
from primscript.backend.llvm import jit
from primscript.backend.targets import cpu
from primscript.backend.targets.cpu import ask_host, host, machine_for
from primscript.script import tir as T

X86, ARM = "llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu"
TRIPLE = "define i32 @triple(i32 %x) {\n  %y = mul i32 %x, 3\n  ret i32 %y\n}"


@T.prim_func
def add(A: T.Buffer((1024,)), B: T.Buffer((1024,))):
    T.func_attr({"tir.noalias": True})
    for i in range(1024):
        B[i] += A[i]


def calling(name, imported=""):
    @T.prim_func
    def main(x: T.int32) -> T.int32:
        T.func_attr({"pragma_import_llvm": imported})
        return T.call_extern("int32", name, x)

    return main


@pytest.mark.parametrize(
    ("target", "bits", "registers", "instruction"),
    [
        (f"{X86} -mcpu=x86-64", 128, 16, "\taddps"),
        (f"{X86} -mcpu=haswell", 256, 16, "ymm"),
        (f"{X86} -mcpu=haswell -mattr=-avx", 128, 16, "\taddps"),
        (f"{X86} -mcpu=x86-64 -mattr=+avx512vl", 512, 32, "zmm"),
        (ARM, 128, 32, ".4s"),
    ],
)
def test_plain_loops_get_the_machines_vectors(target, bits, registers, instruction):
    machine = machine_for(target)
    assert (machine.vector_bits, machine.vector_registers) == (bits, registers)
    assert instruction in ps.compile(add, target).inspect_source("asm")


def test_the_host_is_what_llvm_sees():
    seen = {name.removeprefix("+") for name in ask_host()[1].split(",")}
    for feature in ("avx", "avx2", "fma", "f16c", "avx512f", "avx512vnni", "sse4.1", "dotprod"):
        assert (feature in host().features) == (feature in seen)


@pytest.mark.parametrize(
    "options",
    ["-mcpu=skylak -mtriple=x86_64", "-mtriple=pdp11", "-mattr=avx2", "-mattr=-sse2", "-num-cores=0"],
)
def test_a_bad_target_is_an_error(options):
    with pytest.raises(ps.Error):
        ps.compile(add, f"llvm {options}")


def test_code_that_this_processor_cannot_run_is_not_run():
    foreign = ARM if platform.machine() == "x86_64" else X86
    for target in (foreign, "llvm -mattr=+xop"):
        with pytest.raises(ps.Error, match="cannot run here"):
            ps.compile(add, target)(np.ones(1024, "float32"), np.ones(1024, "float32"))


def test_each_feature_of_this_processor_is_accepted_under_llvms_name():
    assert machine_for(f"llvm -mattr={ask_host()[1]}").why_not_here() == ""


@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        ("0::/a/b", {"/a/cpu.max": "250000 100000", "/a/b/cpu.max": "max 100000"}, 3),
        (
            "5:cpuset:/x\n4:cpu,cpuacct:/j",
            {"/cpu/j/cpu.cfs_quota_us": "100\n", "/cpu/j/cpu.cfs_period_us": "50\n"},
            2,
        ),
        ("4:cpu:/hidden", {"/cpu/cpu.cfs_quota_us": "50\n", "/cpu/cpu.cfs_period_us": "50\n"}, 1),
        ("4:cpu:/", {"/cpu/cpu.cfs_quota_us": "-1\n", "/cpu/cpu.cfs_period_us": "50\n"}, 64),
    ],
)
def test_a_containers_quota_limits_the_threads(groups, files, threads, monkeypatch):
    texts = {"/proc/self/cgroup": groups} | {f"/sys/fs/cgroup{name}": text for name, text in files.items()}
    monkeypatch.delenv("PRIMSCRIPT_NUM_THREADS", raising=False)
    monkeypatch.setattr(cpu, "_read", lambda path: texts.get(os.path.normpath(path), ""))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cpu._threads() == threads


def test_imported_code_is_inlined():
    built = ps.compile(calling("triple", TRIPLE))
    assert built(5) == 15 and "@triple" not in built.inspect_source()


def test_the_process_supplies_external_functions():
    assert ps.compile(calling("abs"))(-4) == 4
    with pytest.raises(ps.Error, match="calls `no_such_function`, which nothing defines"):
        ps.compile(calling("no_such_function"))


@pytest.mark.parametrize(
    ("imported", "words"),
    [
        ("this is not LLVM", "imported text is not valid"),
        (TRIPLE.replace("%x, 3", "%y, 3"), "imported text is not valid"),
        (TRIPLE.replace("mul i32 %x, 3", "call i32 @absent()") + "\ndeclare i32 @absent()", "`absent`"),
        (TRIPLE.replace("mul i32 %x, 3", "call i32 @llvm.nvvm.read.ptx.sreg.tid.x()"), "LLVM cannot compile"),
    ],
)
def test_bad_imports_are_errors(imported, words):
    with pytest.raises(ps.Error, match=words):
        ps.compile(calling("triple", imported))


def test_conversions_that_need_a_helper_function():
    @T.prim_func
    def narrow(x: T.float64) -> T.float16:
        return T.float16(x)

    assert ps.compile(narrow)(0.1) == np.float16(0.1)


@pytest.mark.parametrize("level", jit.OptLevel)
def test_each_opt_level_gives_the_same_result(monkeypatch, level):
    monkeypatch.setenv("PRIMSCRIPT_CACHE_MB", "0")
    monkeypatch.setattr(jit, "_opt_level", lambda text: level)
    built, a, b = ps.compile(add), np.arange(1024, dtype="float32"), np.ones(1024, "float32")
    built(a, b)
    assert (b == a + 1).all() and (" x float>" in built.inspect_source()) == (level >= jit.OptLevel.SCHEDULED)
