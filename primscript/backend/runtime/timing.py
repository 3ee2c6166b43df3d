"""Timing a function that runs on a device."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

from primscript.backend.runtime.device import Device
from primscript.backend.runtime.tensor import as_array
from primscript.ir.core.errors import ProgramError


def _statistic(function: Callable[[Sequence[float]], float]) -> cached_property[float]:
    return cached_property(lambda self: function(self.results))


@dataclass(frozen=True)
class BenchmarkResult:
    """Seconds for one call, averaged within each repeat."""

    results: tuple[float, ...]

    mean = _statistic(statistics.fmean)
    median = _statistic(statistics.median)
    std = _statistic(statistics.pstdev)
    min = _statistic(min)
    max = _statistic(max)

    def __str__(self) -> str:
        names = ("mean", "median", "min", "max", "std")
        return ", ".join(f"{name} {duration(getattr(self, name))}" for name in names)


def duration(seconds: float) -> str:
    """As in "1.25 ms"."""
    for unit, scale in (("s", 1), ("ms", 1e3), ("us", 1e6)):
        if seconds * scale >= 0.9995:
            return f"{seconds * scale:.4g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def measure(
    function: Callable[..., Any],
    args: Sequence[Any],
    device: Device,
    number: int = 10,
    repeat: int = 1,
    min_repeat_ms: float = 0,
) -> BenchmarkResult:
    """Call once to warm up, then time `repeat` runs of `number` calls, or of enough to last."""
    if not all(isinstance(count, Integral) and count >= 1 for count in (number, repeat)):
        given = f"{number} and {repeat}"
        raise ProgramError(f"`number` and `repeat` must be at least 1 and whole, but are {given}")
    if not (isinstance(min_repeat_ms, Real) and math.isfinite(min_repeat_ms)):
        raise ProgramError(f"`min_repeat_ms` must be a finite number, but is {min_repeat_ms!r}")

    arrays = list(map(as_array, args))  # only the first call pays for another library's tensors

    def run() -> None:
        for _ in range(number):
            function(*arrays)

    function(*args)
    device.sync()
    results: list[float] = []
    while len(results) < repeat:
        seconds = max(device.elapsed(run), 1e-9)
        if seconds * 1e3 >= min_repeat_ms:
            results.append(seconds / number)
        else:
            number = math.ceil(number * min(1.2 * min_repeat_ms / (seconds * 1e3), 100))
    return BenchmarkResult(tuple(results))
