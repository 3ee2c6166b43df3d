"""A simulator of `cuda` and `metal` devices, which runs their source unchanged on the CPU.

The source is compiled as C++ against the headers here. Each launch runs in a process of its own,
so a stray access cannot harm Python, and runs twice, with its threads in opposite orders.
"""

from __future__ import annotations

import functools
import mmap
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from primscript import _store
from primscript.backend.devices.gpu import Bytes, Gpu, Launch, Launcher, choose
from primscript.backend.runtime.device import CPU
from primscript.backend.runtime.launch import WIDE_BYTES, Kernel, Source
from primscript.backend.source.cuda import CudaEmitter
from primscript.backend.system.toolchain import cxx_compiler, make_file, stamp
from primscript.ir.core import E, find
from primscript.ir.core.errors import BoundsError, RaceError, TargetError
from primscript.ir.passes.gpu.threads import BARRIER, SHUFFLE

HEADERS = Path(__file__).parent
_FLAGS = "-std=c++17 -O1 -w -fno-strict-aliasing -fsigned-char"


@functools.cache
def open_device(kind: str, index: int) -> Simulator:
    choose(kind, index, ["the simulator"], "")
    return Simulator(kind, cxx_compiler())


class Simulator(Gpu):
    device_name = "simulator, on the CPU"

    def __init__(self, kind: str, compiler: list[str]) -> None:
        super().__init__(kind)
        self.compiler = compiler

    def allocate(self, nbytes: int) -> Any:
        return CPU.allocate(nbytes)

    def upload(self, memory: Any, data: Bytes) -> None:
        memory[: data.size] = data

    def download(self, memory: Any, data: Bytes) -> None:
        data[:] = memory[: data.size]

    def load(self, source: Source) -> Launcher:
        calls = map(self._call, source.kernels.values())
        entries = "".join(f"  [](auto args) {{ {call}; }},\n" for call in calls)
        text = f"{source.text}ps::Entry ps::entries[] = {{\n{entries}  nullptr}};\n"
        program = _store.cached([self.kind, *stamp(self.compiler), text], lambda: self._compile(text))
        folder = tempfile.TemporaryDirectory(prefix="primscript-simulator-")
        Path(folder.name, "kernels").write_bytes(program)
        Path(folder.name, "kernels").chmod(0o700)
        numbers = {kernel.symbol: number for number, kernel in enumerate(source.kernels.values())}
        return lambda run: _launch(Path(folder.name) / "kernels", numbers[run.kernel.symbol], run)

    def _compile(self, text: str) -> bytes:
        files = {"cuda_fp16.h": b"", "metal_stdlib": b"", "kernels.cpp": text.encode()}
        includes = ["-I", Path(), "-include", HEADERS / f"{self.kind}.hpp"]
        command = [*self.compiler, *_FLAGS.split(), *includes, Path("kernels.cpp")]
        return make_file(command, f"compile the {self.kind} source for the simulator", files)

    def _call(self, kernel: Kernel) -> str:
        args = [f"ps::Pointer{{args[{at}]}}" for at in range(len(kernel.func.params))]
        for at, param in enumerate(kernel.func.params):
            if isinstance(param, E.Var):
                args[at] = f"*({CudaEmitter.types[param.dtype]}*)args[{at}]"
        if self.kind == "metal":
            args += [f"ps::Pointer{{args[{len(args) + at}]}}" for at in range(len(kernel.dynamic_bytes))]
            args += ["ps::block", "ps::lane"]
        return f"{kernel.symbol}({', '.join(args)})"


def _launch(program: Path, number: int, run: Launch) -> None:
    kernel = run.kernel
    arrays = [np.atleast_1d(arg).view(np.uint8) if isinstance(arg, np.generic) else arg for arg in run.args]
    arrays += [np.full(nbytes, 0xFF, np.uint8) for nbytes in run.dynamic_bytes]
    image, places = _lay_out(arrays)
    waits = kernel.calls(BARRIER) or kernel.calls(SHUFFLE)
    ends = [end for place in places for end in (place.start, place.stop)]
    numbers = [number, int(waits), *run.grid, *run.block, *ends]
    forward = _execute(program, kernel, image, [0, *numbers])
    # Atomics and prints may rightly depend on the order.
    compare = run.block != (1, 1, 1) and not find(kernel.func.body, E.Atomic) and not kernel.calls("print")
    backward = _execute(program, kernel, image, [1, *numbers]) if compare else forward
    for buffer, array, place in zip(kernel.func.buffers, arrays, places, strict=False):
        if buffer in kernel.written:
            if (differs := np.flatnonzero(forward[place] != backward[place])).size:
                element = differs[0] // buffer.dtype.itemsize
                raise RaceError(
                    f"in the simulator, `{kernel.symbol}` leaves element {element} of `{buffer.name}` "
                    "different when its threads run in reverse, so they race"
                )
            array[:] = forward[place]


def _lay_out(arrays: list[Bytes]) -> tuple[Bytes, list[slice]]:
    """All the arrays in one. Each ends just before a page that the simulator makes inaccessible."""
    places: dict[int, slice] = {}
    end = mmap.PAGESIZE
    for array in arrays:
        if id(array) not in places:
            padded = array.size + -array.size % WIDE_BYTES
            end += padded + -padded % mmap.PAGESIZE
            places[id(array)] = slice(end - padded, end - padded + array.size)
            end += mmap.PAGESIZE
    image = np.zeros(end, np.uint8)
    for array in arrays:
        image[places[id(array)]] = array
    return image, [places[id(array)] for array in arrays]


def _execute(program: Path, kernel: Kernel, image: Bytes, numbers: list[int]) -> Bytes:
    with tempfile.NamedTemporaryFile(dir=program.parent) as file:
        image.tofile(file.name)
        command = [str(program), file.name, *map(str, numbers)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        sys.stdout.write(done.stdout)
        if -done.returncode in (signal.SIGSEGV, signal.SIGBUS):
            raise BoundsError(f"in the simulator, `{kernel.symbol}` reached outside its buffers")
        if done.returncode:
            reason = done.stderr.strip() or done.returncode
            raise TargetError(f"in the simulator, `{kernel.symbol}` failed: {reason}")
        return np.fromfile(file.name, np.uint8)
