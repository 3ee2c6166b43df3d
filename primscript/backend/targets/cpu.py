"""What a CPU offers: vectors, registers, caches and threads. On Linux, LLVM is not needed to ask."""

import functools
import math
import os
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from primscript import _settings
from primscript.backend.system.lock import critical_section
from primscript.ir.core.errors import TargetError, suggest
from primscript.ir.core.target import Target

LINE_BYTES = 64  # of a cache
NATIVE = "native"
MOST_THREADS = 1024

_V1 = frozenset({"sse", "sse2"})
_V2 = _V1 | {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"}
_AVX = _V2 | {"avx"}
_V3 = _AVX | {"avx2", "fma", "f16c", "bmi", "bmi2"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_ICELAKE = _V4 | {"avx512vnni", "avx512vbmi", "avx512vbmi2", "gfni"}
# LLVM aborts on an x86 processor that it does not know, and cannot be asked what one has.
_X86_CPUS = {
    name: features
    for names, features in {
        "x86-64 generic": _V1,
        "x86-64-v2 nehalem westmere corei7": _V2,
        "sandybridge corei7-avx": _AVX,
        "ivybridge core-avx-i": _AVX | {"f16c"},
        "x86-64-v3 haswell core-avx2 broadwell skylake": _V3,
        "znver1 znver2 znver3": _V3 | {"sse4a"},
        "alderlake raptorlake meteorlake": _V3 | {"avxvnni", "gfni"},
        "x86-64-v4 skylake-avx512": _V4,
        "cascadelake": _V4 | {"avx512vnni"},
        "cooperlake": _V4 | {"avx512vnni", "avx512bf16"},
        "icelake-client icelake-server tigerlake rocketlake": _ICELAKE,
        "znver4": _ICELAKE | {"avx512bf16", "sse4a"},
        "znver5": _ICELAKE | {"avx512bf16", "sse4a", "avxvnni"},
        "sapphirerapids emeraldrapids graniterapids": _ICELAKE | {"avx512bf16", "avx512fp16", "avxvnni"},
    }.items()
    for name in names.split()
}
# What a feature brings with it.
_IMPLIED = {"avx": _AVX, "fma": _AVX, "f16c": _AVX, "avx2": _AVX, "avx512": _AVX | {"avx2", "fma", "avx512f"}}
# Where Linux and LLVM spell a feature differently, but for underscores.
_LINUX_SPELLINGS = {
    "pni": "sse3",
    "sse4_1": "sse4.1",
    "sse4_2": "sse4.2",
    "bmi1": "bmi",
    "abm": "lzcnt",
    "asimd": "neon",
    "asimddp": "dotprod",
    "asimdhp": "fullfp16",
}
_USUAL_CACHES = (32 << 10, 512 << 10, 8 << 20)


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str  # LLVM's name, or NATIVE
    features: frozenset[str]
    caches: tuple[int, int, int]  # bytes of L1 data, L2 and L3
    threads: int
    attributes: str = ""  # the target's `-mattr`
    model: str = ""  # tells one NATIVE processor from another

    @property
    def arch(self) -> str:
        return _arch(self.triple)

    @property
    def vector_bits(self) -> int:
        return 512 if "avx512f" in self.features else 256 if "avx" in self.features else 128

    @property
    def vector_registers(self) -> int:
        return 16 if self.arch == "x86_64" and "avx512f" not in self.features else 32

    @property
    def identity(self) -> str:
        """The same in every process for one machine, and different for any other."""
        features = ",".join(sorted(self.features))
        return " ".join(map(str, (self.triple, self.cpu, self.model, features, self.caches, self.threads)))

    def why_not_here(self) -> str:
        """Why this process cannot run the machine's code; empty if it can."""
        here = host()
        if self.arch != here.arch or ("linux" in self.triple) != ("linux" in here.triple):
            return f"it was compiled for {self.triple}, and this machine is {here.triple}"
        missing = self.features - here.features
        if missing := missing and missing - _changed(frozenset(), ask_host()[1]):  # Linux has other names
            return f"it was compiled for a processor with {', '.join(sorted(missing))}, which this one lacks"
        return ""


def machine_for(target: Target | str = "llvm") -> Machine:
    """The host, or what `-mtriple`, `-mcpu`, `-mattr` and `-num-cores` describe."""
    options, here = Target(target).attrs, host()
    triple = str(options.get("mtriple", here.triple))
    cpu = str(options.get("mcpu", NATIVE if _arch(triple) == here.arch else "generic"))
    threads = options.get("num-cores", here.threads)
    if type(threads) is not int or not 1 <= threads <= MOST_THREADS:
        raise TargetError(f"-num-cores must be a number from 1 to {MOST_THREADS}, but it is {threads!r}")
    if cpu == NATIVE and _arch(triple) != here.arch:
        raise TargetError(f"-mcpu=native means this {here.arch} processor, but the triple is {triple}")
    attributes = str(options.get("mattr", ""))
    if cpu == NATIVE:
        features = _changed(here.features, attributes)
        return Machine(triple, cpu, features, here.caches, threads, attributes, here.model)
    features = _changed(_features_of(_arch(triple), cpu), attributes)
    return Machine(triple, cpu, features, _USUAL_CACHES, threads, attributes)


def _arch(triple: str) -> str:
    arch = triple.partition("-")[0].lower()
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(arch, arch)


def _features_of(arch: str, cpu: str) -> frozenset[str]:
    if arch == "aarch64":
        return frozenset({"neon"})
    if arch == "riscv64":
        return frozenset("mafdc")
    if arch != "x86_64":
        raise TargetError(f"the llvm target compiles for x86_64, aarch64 and riscv64, not for {arch!r}")
    if cpu not in _X86_CPUS:
        hint = suggest(cpu, _X86_CPUS) or f"; the choices are native, {', '.join(_X86_CPUS)}"
        raise TargetError(f"unknown x86 processor {cpu!r}{hint}")
    return _X86_CPUS[cpu]


def _changed(features: frozenset[str], attributes: str) -> frozenset[str]:
    for attribute in filter(None, attributes.split(",")):
        sign, name = attribute[0], attribute[1:]
        if sign == "+":
            features |= {name} | _implied(name)
        elif sign == "-" and name not in ("sse", "sse2", "64bit", "fp-armv8"):
            features = frozenset(kept for kept in features if kept != name and name not in _implied(kept))
        else:
            raise TargetError(f"-mattr takes optional features, as in +avx2,-fma, but has {attribute!r}")
    return features


def _implied(feature: str) -> frozenset[str]:
    return _IMPLIED.get("avx512" if feature.startswith("avx512") else feature, frozenset())


@functools.cache
def host() -> Machine:
    arch = _arch(platform.machine())
    triple = f"{arch}-apple-darwin" if sys.platform == "darwin" else f"{arch}-unknown-linux-gnu"
    model, features = _processor()
    return Machine(triple, NATIVE, features, _caches(), _threads(), model=model)


def _read(path: str | Path) -> str:
    try:
        with open(path) as file:
            return file.read(8192)  # the first processor is enough, and the whole list is slow
    except OSError:
        return ""


def _processor() -> tuple[str, frozenset[str]]:
    lines = (line.partition(":") for line in _read("/proc/cpuinfo").split("\n\n")[0].splitlines())
    info = {key.strip(): value.strip() for key, _, value in lines}
    if flags := info.get("flags", info.get("Features", "")).split():
        model = " ".join(info.get(key, "") for key in ("model name", "cpu family", "model", "CPU part"))
        return model.strip(), frozenset(_LINUX_SPELLINGS.get(f, f.replace("_", "")) for f in flags)
    model, features = ask_host()
    return model, _changed(frozenset({"neon"} if _arch(platform.machine()) == "aarch64" else ()), features)


def _caches() -> tuple[int, int, int]:
    sizes = dict(zip("123", _USUAL_CACHES, strict=True))
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size = _read(cache / "size").strip().removesuffix("K")
        if size.isdecimal() and int(size) and _read(cache / "type").strip() != "Instruction":
            sizes[_read(cache / "level").strip()] = int(size) << 10
    return sizes["1"], sizes["2"], sizes["3"]


def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container may see every core of its host, and be given the time of only a few.
    groups = re.findall(r"^\d+:(?:[^:]*\bcpu\b[^:]*)?:(/.*)", _read("/proc/self/cgroup"), re.MULTILINE)
    for group in {part for path in map(Path, [*groups, "/"]) for part in (path, *path.parents)}:
        version_1 = (_read(f"/sys/fs/cgroup/cpu{group}/cpu.cfs_{name}_us") for name in ("quota", "period"))
        limit = _read(f"/sys/fs/cgroup{group}/cpu.max").split() or " ".join(version_1).split()
        if len(limit) == 2 and limit[0].isdecimal():
            cores = min(cores, math.ceil(int(limit[0]) / int(limit[1])))
    return _settings.number("PRIMSCRIPT_NUM_THREADS", min(cores, MOST_THREADS), 1, MOST_THREADS)


@critical_section
def ask_host() -> tuple[str, str]:
    """This processor's name, and the features that it has, as `-mattr` lists them."""
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features()
    return llvm.get_host_cpu_name(), ",".join(f"+{name}" for name, has in features.items() if has)
