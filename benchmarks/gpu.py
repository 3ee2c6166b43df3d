"""On an NVIDIA GPU: run the CUDA tests, then time plain loops beside PyTorch and Triton.

It needs `primscript[cuda,test]` and a CUDA build of PyTorch, which brings Triton.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import torch

import primscript
from benchmarks import kernels, timing
from benchmarks.cases import GPU, Case
from benchmarks.peers import with_torch
from benchmarks.problem import TOLERANCE

TESTS = [
    "tests/backend/devices/test_gpu.py",
    "tests/backend/source/test_gpu_dialects.py",
    "tests/backend/autoschedule/test_gpu_schedules.py",
]
# The least speed, as a multiple of PyTorch's. Triton runs these cases too.
GOALS = dict(zip(GPU, (1, 1, 1, 0.7), strict=False))


def device_seconds(call: Callable[[], object], calls: int = 20) -> float:
    """The best of five replays of a CUDA graph, which leaves out every contender's Python."""
    call()
    graph, start, end = torch.cuda.CUDAGraph(), *(torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    best = float("inf")
    for _ in range(5):
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        best = min(best, start.elapsed_time(end) * 1e-3 / calls)
    return best


def measure(case: Case) -> dict[str, float]:
    """The seconds that each contender takes, once its result has matched PyTorch's."""
    kernel, pytorch = getattr(kernels, case.kernel)(*case.sizes), getattr(with_torch, case.kernel)
    *inputs, out = (torch.randn(tuple(map(int, b.shape)), device="cuda") for b in kernel.buffers)
    wanted = pytorch(*inputs, torch.empty_like(out))
    contenders = {"primscript": kernel}
    if case in GOALS and importlib.util.find_spec("triton"):
        contenders["Triton"] = getattr(importlib.import_module("benchmarks.gpu_triton"), case.kernel)
    for name, function in contenders.items():
        function(*inputs, out.fill_(torch.nan))
        if not (out - wanted).abs().max() <= TOLERANCE * wanted.abs().max():
            raise SystemExit(f"{name} is wrong on {case.label}")
    contenders["PyTorch"] = pytorch
    return {name: device_seconds(lambda f=f: f(*inputs, out)) for name, f in contenders.items()}


def row(case: Case, seconds: dict[str, float]) -> list[str]:
    times = [timing.duration(seconds[n]) if n in seconds else "" for n in ("primscript", "PyTorch", "Triton")]
    goal = f"{GOALS[case]}x" if case in GOALS else ""
    return [case.label, *times, f"{seconds['PyTorch'] / seconds['primscript']:.2f}x", goal]


def call_costs() -> str:
    kernel, arrays = kernels.add(4), [torch.ones(4, device="cuda") for _ in range(3)]
    ours, theirs = (
        timing.duration(min(timeit.repeat(lambda f=f: f(*arrays), number=500, repeat=5)) / 500)
        for f in (kernel, with_torch.add)
    )
    return f"A call takes the host {ours}, and one of PyTorch's {theirs}."


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the results into docs/performance.md")
    options = parser.parse_args()
    os.environ.pop("PRIMSCRIPT_SIMULATE", None)
    device = primscript.device("cuda")
    if not (device.exist and torch.cuda.is_available()):
        sys.exit("This needs an NVIDIA GPU and a CUDA build of PyTorch; see `primscript devices cuda`.")
    command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "-k", "cuda", *TESTS]
    tests = subprocess.run(command, cwd=Path(__file__).parents[1])
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    results = {case: measure(case) for case in GPU}
    header = ["Kernel", "primscript", "PyTorch", "Triton", "Speed-up", "Goal"]
    table = timing.table(header, (row(case, seconds) for case, seconds in results.items()))
    text = f"{table}\n\n{call_costs()} {device.device_name}; PyTorch {torch.__version__}, with TF32 off."
    print(text)
    if options.write:
        timing.publish("gpu", text)
    missed = any(results[c]["PyTorch"] < goal * results[c]["primscript"] for c, goal in GOALS.items())
    return tests.returncode or int(missed)


if __name__ == "__main__":
    sys.exit(main())
