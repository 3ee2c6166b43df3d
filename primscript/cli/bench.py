"""Time a file's kernels, and show their GFLOP/s and GB/s beside this machine's measured peaks."""

import argparse
from typing import Any

import numpy as np

import primscript
from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.device import CPU, Device
from primscript.backend.runtime.timing import duration, measure
from primscript.backend.targets.cpu import host
from primscript.backend.tuning.samples import on_device, sample_arguments
from primscript.backend.tuning.work import count_flops
from primscript.cli import options as shared

# Ten chains of multiply-adds hide the latency of two units, and leave registers to spare.
_ARITHMETIC = """
@T.prim_func
def arithmetic(A: T.Buffer((THREADS, 10, LANES)), steps: T.int32, x: T.float32):
    for thread in T.parallel(THREADS):
        sums = T.alloc_buffer((10, LANES), scope="local")
        for chain in T.unroll(10):
            sums[chain, 0:LANES] = A[thread, chain, 0:LANES]
        for _ in range(steps):
            for chain in T.unroll(10):
                sums[chain, 0:LANES] = sums[chain, 0:LANES] * x + x
        for chain in T.unroll(10):
            A[thread, chain, 0:LANES] = sums[chain, 0:LANES]
"""
# Reading is quicker than writing, and four streams keep more lines in flight than one.
_MEMORY = """
@T.prim_func
def memory(A: T.Buffer((THREADS, 4, STEPS, LANES)), B: T.Buffer((THREADS, LANES))):
    for thread in T.parallel(THREADS):
        total = B[thread, 0:LANES]
        for i in range(STEPS):
            front = A[thread, 0, i, 0:LANES] + A[thread, 1, i, 0:LANES]
            total += front + (A[thread, 2, i, 0:LANES] + A[thread, 3, i, 0:LANES])
        B[thread, 0:LANES] = total
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_file(parser)
    shared.add_values(parser)
    shared.add_target(parser)
    about = "do not autoschedule the kernels"
    parser.add_argument("--as-written", dest="autoschedule", action="store_false", help=about)


def run(options: argparse.Namespace) -> int:
    kernels = shared.select_kernels(options)
    values, device = shared.values_for(options, kernels), primscript.device(options.target)
    samples = [sample_arguments(module, name, values) for module, name in kernels]
    peaks = (peak_flops(), peak_bandwidth()) if device == CPU else (0.0, 0.0)
    rows = [["kernel", "time", "GFLOP/s", "of peak", "GB/s", "of peak"]]
    for (module, name), args in zip(kernels, samples, strict=True):
        built = primscript.compile(shared.scheduled(module, options), options.target)
        seconds = _best_time(built[name], on_device(args, device), device)
        flops = count_flops(module[name], Signature(module[name], module).bind(args))
        moved = sum(arg.nbytes for arg in args if isinstance(arg, np.ndarray))
        rates = (flops and flops / seconds, moved / seconds)
        rows.append([name, duration(seconds), *_cells(rates[0], peaks[0]), *_cells(rates[1], peaks[1])])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))
    if device == CPU:
        measured = f"{peaks[0] / 1e9:.1f} GFLOP/s in float32, {peaks[1] / 1e9:.1f} GB/s from memory"
        print(f"peaks on {host().threads} threads: {measured}")
    else:
        print(f"on {device.device_name}; peaks are measured only for the CPU")
    return 0


def _cells(rate: float | None, peak: float) -> list[str]:
    if not rate:
        return ["-", "-"]
    return [f"{rate / 1e9:.2f}", f"{rate / peak:.0%}" if peak else "-"]


def _best_time(function: Any, args: list[Any], device: Device = CPU) -> float:
    return measure(function, args, device, number=1, repeat=5, min_repeat_ms=20).min


def _compile(text: str, **constants: int) -> Any:
    constants |= {"THREADS": host().threads, "LANES": host().vector_bits // 32}
    return primscript.compile(primscript.script.from_source(text, constants))


def peak_flops() -> float:
    sums, steps = np.ones((host().threads, 10, host().vector_bits // 32), "float32"), 200_000
    return 2 * sums.size * steps / _best_time(_compile(_ARITHMETIC), [sums, steps, 0.5])


def peak_bandwidth() -> float:
    threads, lanes = host().threads, host().vector_bits // 32
    size = min(max(8 * host().caches[2], 128 << 20), 1 << 30)
    steps = size // (threads * 4 * lanes * 4) | 1  # odd, or the streams would share cache sets
    data, sums = np.ones((threads, 4, steps, lanes), "float32"), np.zeros((threads, lanes), "float32")
    return data.nbytes / _best_time(_compile(_MEMORY, STEPS=steps), [data, sums])
