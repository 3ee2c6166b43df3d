"""Trying one candidate schedule: build it, check its result and time it, in a process of its own."""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from primscript.backend.autoschedule.choices import Choice, Choices
from primscript.backend.autoschedule.plan import plan
from primscript.backend.driver.compile import compile
from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.device import device
from primscript.backend.runtime.tensor import Tensor, as_array
from primscript.backend.runtime.timing import measure
from primscript.backend.system.isolation import Child, CrashError
from primscript.backend.tuning.samples import on_device, sample_arguments
from primscript.ir.core import E, IRModule, PrimFunc, find, replace
from primscript.ir.core.errors import Error
from primscript.ir.core.target import Target

Space = dict[str, tuple[Choice, Sequence[Choice]]]  # each choice's default and options
Planner = Callable[[PrimFunc, Target, dict[str, Choice]], tuple[PrimFunc, Space]]
# A schedule may reorder a sum, so floats agree only to within these, by their bytes.
_TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-9}
_IDLE_SECONDS = 5


def plan_with(func: PrimFunc, target: Target, values: dict[str, Choice]) -> tuple[PrimFunc, Space]:
    choices = Choices(values)
    return plan(func, target, choices), dict(choices.asked)


@dataclass(frozen=True)
class Task:
    """A kernel to tune. It pickles, and so can go to any executor."""

    module: IRModule = field(compare=False)
    name: str
    target: Target
    values: Mapping[str, Any] = field(compare=False)
    seed: int = 0
    planner: Planner = plan_with
    token: bytes = field(default_factory=lambda: os.urandom(16))  # the same in every copy

    @staticmethod
    def of(module: IRModule, name: str, target: Target, values: Mapping[str, Any], seed: int) -> Task:
        func = module[name]
        kernels = module.kernels() if find(func, E.FuncCall) else {}
        own = {symbol.name for symbol in (*func.params, *func.sizes)}
        plain = {key: as_array(value) for key, value in values.items() if key in own}
        given = {key: value.numpy() if isinstance(value, Tensor) else value for key, value in plain.items()}
        return Task(IRModule(kernels | {name: replace(func, private=False)}), name, target, given, abs(seed))


@dataclass(frozen=True)
class Outcome:
    choices: dict[str, Choice]
    seconds: float = math.inf
    ratio: float = math.inf  # to the default schedule's time, taken in turn with it on the same machine
    space: Space = field(default_factory=dict)
    problem: str = ""


class _Bench:
    """What all trials of a task share: its inputs, and the default schedule with its results."""

    def __init__(self, task: Task) -> None:
        self.task, self.device = task, device(task.target)
        self.inputs = sample_arguments(task.module, task.name, task.values, task.seed)
        copies = {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in task.values.items()}
        self.args = on_device(sample_arguments(task.module, task.name, copies), self.device)
        self.written = sorted(Signature(task.module[task.name], task.module).written)
        self.default, self.space = self.build({})
        self.expected = self.results(self.default)

    def build(self, choices: dict[str, Choice]) -> tuple[Callable[..., Any], Space]:
        task = self.task
        scheduled, space = task.planner(task.module[task.name], task.target, choices)
        module = IRModule(task.module.functions | {task.name: scheduled})
        return compile(module, task.target)[task.name], space

    def results(self, function: Callable[..., Any]) -> list[Any]:
        for arg, first in zip(self.args, self.inputs, strict=True):
            if isinstance(arg, Tensor):
                arg.copyfrom(first)
            elif isinstance(arg, np.ndarray):
                arg[...] = first
        returned = function(*self.args)
        return [np.array(returned or 0), *(np.array(self.args[at]) for at in self.written)]

    def compare(self, function: Callable[..., Any], rounds: int) -> tuple[float, float]:
        pair = (function, self.default)
        times = [[measure(f, self.args, self.device, 1, 1, 5).min for f in pair] for _ in range(rounds)]
        own, default = np.min(times, axis=0)
        return float(own), float(own / default)


_bench_for = functools.lru_cache(maxsize=1)(_Bench)


def _agree(got: Any, expected: Any) -> bool:
    if expected.dtype.kind in "biu":
        return bool(np.array_equal(got, expected))
    tolerance, wide = _TOLERANCES[expected.itemsize] if expected.ndim else 1e-3, expected.astype(np.float64)
    typical = np.median(finite) if (finite := np.abs(wide[np.isfinite(wide)])).size else 0
    return bool(np.allclose(got.astype(np.float64), wide, tolerance, tolerance * typical, equal_nan=True))


def _attempt(task: Task, choices: dict[str, Choice], to_beat: float) -> Outcome:
    bench = _bench_for(task)
    if not choices:
        return Outcome({}, measure(bench.default, bench.args, bench.device, 1, 3, 5).min, 1.0, bench.space)
    try:
        function, space = bench.build(choices)
        if not all(map(_agree, bench.results(function), bench.expected)):
            return Outcome(choices, problem="its result differs from the default schedule's")
    except Error as error:
        return Outcome(choices, problem=error.message)
    seconds, ratio = bench.compare(function, 2)
    if ratio < to_beat:  # the best of many noisy figures is mostly luck, so a winner must win twice
        seconds, ratio = max((seconds, ratio), bench.compare(function, 8), key=lambda pair: pair[1])
    return Outcome(choices, seconds, ratio, space)


_idle: dict[Child, threading.Timer] = {}
os.register_at_fork(after_in_child=_idle.clear)


def run_trial(task: Task, choices: dict[str, Choice], to_beat: float, seconds: int) -> Outcome:
    """What an executor runs. The process is kept a while for the next trial, as it is slow to start."""
    try:
        child, timer = _idle.popitem()
        timer.cancel()
    except KeyError:
        child = Child(PRIMSCRIPT_CACHE_MB="0", PRIMSCRIPT_INTERPRET="0")
    try:
        outcome = child.call(_attempt, task, choices, to_beat, seconds=seconds)
    except BaseException as error:
        child.close()
        if not isinstance(error, CrashError):
            raise
        return Outcome(choices, problem=error.message)
    timer = threading.Timer(_IDLE_SECONDS, _retire, [child])
    timer.daemon = True
    _idle[child] = timer
    timer.start()
    return outcome


def _retire(child: Child) -> None:
    if _idle.pop(child, None):
        child.close()
