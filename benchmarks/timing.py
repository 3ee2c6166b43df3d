"""What the benchmarks share: equal threads, interleaved timing, and tables for the docs."""

import os
import platform
import re
import time
import timeit
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
# The process is idle once it has used under a twentieth of a core for 30 ms.
IDLE_SECONDS, IDLE_SHARE = 0.03, 0.05
LONGEST_WAIT = 5.0


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def use_threads(count: int | None = None) -> int:
    """Give each library the same threads, by default one a core. Call this before importing them."""
    count = count or available_cores()
    for library in ("PRIMSCRIPT", "OMP", "MKL", "OPENBLAS", "NUMBA", "TVM"):
        os.environ[f"{library}_NUM_THREADS"] = str(count)
    # These would hold NumPy's BLAS to the kernels of an older processor.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    return count


def wait_until_idle() -> None:
    """Return once no thread of this process is running.

    TVM's and OpenBLAS's workers spin for over 100 ms after a call, which would halve the next contender.
    """
    for _ in range(round(LONGEST_WAIT / IDLE_SECONDS)):
        before = time.process_time()
        time.sleep(IDLE_SECONDS)
        if time.process_time() - before < IDLE_SECONDS * IDLE_SHARE:
            return
    raise SystemExit(
        f"A thread is still spinning after {LONGEST_WAIT:g} s. Is OMP_WAIT_POLICY set to ACTIVE?"
    )


def once(call: Callable[[], object]) -> float:
    """The seconds of one call, with no other thread in its way."""
    wait_until_idle()
    return timeit.timeit(call, number=1)


class _ResettingTimer(timeit.Timer):
    """Runs its setup, off the clock, before every call."""

    def timeit(self, number: int = 1) -> float:
        return sum(timeit.Timer.timeit(self, 1) for _ in range(number))


def compare(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 5,
    turn: float = 0.05,
    reset: Callable[[], object] | None = None,
) -> dict[str, float]:
    """The seconds that a call of each contender takes: the mean in its best round.

    In a round, each runs for about `turn` seconds, so that a slow spell of the machine falls on all
    alike. A turn starts only when the last contender's threads have stopped spinning.
    `reset` restores what a call in place has overwritten.
    """
    timers = {
        name: _ResettingTimer(call, reset) if reset else timeit.Timer(call)
        for name, call in contenders.items()
    }
    counts = {name: _calls_in(timer, turn) for name, timer in timers.items()}
    best = dict.fromkeys(timers, float("inf"))
    for _ in range(rounds):
        for name, timer in timers.items():
            wait_until_idle()
            if counts[name] > 1:
                timer.timeit(1)  # wakes its threads and fills the caches
            best[name] = min(best[name], timer.timeit(counts[name]) / counts[name])
    return best


def _calls_in(timer: timeit.Timer, seconds: float) -> int:
    timer.timeit(1)  # a first call may compile
    count = 1
    while (taken := timer.timeit(count)) < seconds / 5:
        count *= 4
    return max(1, round(count * seconds / taken))


def duration(seconds: float) -> str:
    """A time to three digits, such as "1.25 ms"."""
    for unit, size in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table that also lines up in a terminal."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
    return "\n".join(
        "| " + " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) + " |"
        for first, *rest in lines
    )


def machine() -> str:
    """The processor, system and Python that a figure was measured on."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{processor}, {available_cores()} cores, {platform.system()}, Python {platform.python_version()}"


def publish(name: str, text: str, page: Path = DOCS / "performance.md") -> None:
    """Put `text` between the page's comments `<!-- name -->` and `<!-- /name -->`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    if end not in rest:
        raise SystemExit(f"{page} has no {start} followed by {end}")
    page.write_text(f"{before}{start}\n{text}\n{rest[rest.index(end) :]}", encoding="utf-8")
