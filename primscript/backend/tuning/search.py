"""`tune`: climb from the default schedule to faster ones, a choice or two at a time."""

import concurrent.futures as futures
import math
import random
import time
from collections.abc import Iterator, Mapping
from typing import Any

from tqdm.auto import tqdm

from primscript.backend.autoschedule import records
from primscript.backend.autoschedule.choices import Choice
from primscript.backend.autoschedule.plan import autoschedule
from primscript.backend.driver.direct import forget
from primscript.backend.runtime.timing import duration
from primscript.backend.tuning.samples import check_names, sample_arguments
from primscript.backend.tuning.trial import Outcome, Task, run_trial
from primscript.ir.core.errors import ProgramError, TargetError, TypeMismatchError
from primscript.ir.core.module import as_module
from primscript.ir.core.target import Target

_MARGIN = 0.98  # a smaller gain than this is not told from noise
Executor = futures.Executor | None  # with none, trials run one at a time from this process


def tune(
    program: Any,
    target: Target | str = "llvm",
    *,
    seconds: float = 30,
    trials: int | None = None,
    values: Mapping[str, Any] | None = None,
    executor: Executor = None,
    workers: int = 4,
    seed: int = 0,
    progress: bool = True,
) -> Any:
    """Search for faster schedules, record them, and return the program as `autoschedule` now gives it.

    The kernels share `seconds`, and each tries at most `trials` candidates. `values` gives sizes,
    scalars or whole arrays by name; other arguments are random. An `executor` is given `workers`
    candidates at a time. Ctrl-C ends the search, and keeps what it has found.
    """
    module, chosen = as_module(program), Target(target)
    if executor is not None and not isinstance(executor, futures.Executor):
        hint = "; pass client.get_executor()" if hasattr(executor, "get_executor") else ""
        found = type(executor).__name__
        raise TypeMismatchError(f"expected a concurrent.futures.Executor, but found {found}{hint}")
    if not isinstance(values, Mapping | None) or not isinstance(seed, int):
        raise TypeMismatchError("`values` is a dict of sizes, scalars and arrays by name, and `seed` an int")
    if not (kernels := module.kernels()):
        raise ProgramError("there is no kernel to tune; a graph has them once its operators are legalized")
    check_names(values or {}, kernels.values())
    searches = [Search(Task.of(module, name, chosen, values or {}, seed)) for name in kernels]
    end = time.monotonic() + _budget(seconds)
    for done, search in enumerate(searches):
        share = max(end - time.monotonic(), 1e-3) / (len(searches) - done)
        search.run(share, trials, executor, workers, progress)
        forget(kernels[search.task.name])
        if search.interrupted:
            break
    return autoschedule(program, chosen)


def _budget(seconds: Any) -> float:
    if not isinstance(seconds, int | float) or not 0 < seconds < 1e8:
        raise ProgramError(f"the time for tuning must be a positive number of seconds, but it is {seconds!r}")
    return seconds


class Search:
    """The search for one kernel. Each improvement is recorded as soon as it is found."""

    def __init__(self, task: Task) -> None:
        sample_arguments(task.module, task.name, task.values)  # any mistake in the values shows at once
        self.task, self.func = task, task.module[task.name]
        self.random = random.Random(task.seed)
        self.outcomes: list[Outcome] = []
        self.best: Outcome | None = None
        self.interrupted = False
        self.tried: set[frozenset[tuple[str, Choice]]] = {frozenset()}
        self.recorded = records.lookup(self.func, task.target)

    @property
    def rejected(self) -> int:
        return sum(bool(outcome.problem) for outcome in self.outcomes)

    def run(
        self,
        seconds: float,
        trials: int | None = None,
        executor: Executor = None,
        workers: int = 1,
        progress: bool = False,
    ) -> None:
        if trials is not None and not (isinstance(trials, int) and trials > 0):
            raise ProgramError(f"the number of trials must be a whole number from 1, but it is {trials!r}")
        start = time.monotonic()
        layout, name = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}", self.task.name
        with tqdm(desc=name, total=_budget(seconds), bar_format=layout, disable=not progress) as bar:
            try:
                limit = math.inf if trials is None else trials
                for best in self._steps(start + seconds, limit, executor, max(workers, 1) if executor else 1):
                    bar.n = min(time.monotonic() - start, seconds)
                    gain = f"{duration(best.seconds)} ({1 / best.ratio:.2f}x)"
                    bar.set_postfix_str(f"{len(self.outcomes)} candidates, best {gain}")
            except KeyboardInterrupt:
                self.interrupted = True

    def _steps(self, end: float, trials: float, executor: Executor, workers: int) -> Iterator[Outcome]:
        """The best so far, each time that trials finish."""
        started = time.monotonic()
        best = self._begin(executor)
        # The default's trial included starting a process, so a candidate that takes far longer is lost.
        patience = math.ceil(10 + 3 * (time.monotonic() - started))
        running: set[futures.Future[Outcome]] = set()
        yield best
        try:
            while time.monotonic() < end:
                while len(running) < workers and len(self.tried) < trials and (choices := self._next(best)):
                    running.add(self._submit(executor, choices, best.ratio * _MARGIN, patience))
                if not running:
                    break
                done, running = futures.wait(running, max(end - time.monotonic(), 0), futures.FIRST_COMPLETED)
                for future in done:
                    best = self._take(future.result(), best)
                yield best
        finally:
            for future in running:
                future.cancel()

    def _submit(self, executor: Executor, *job: Any) -> futures.Future[Outcome]:
        if executor is not None:
            return executor.submit(run_trial, self.task, *job)
        finished: futures.Future[Outcome] = futures.Future()
        finished.set_result(run_trial(self.task, *job))
        return finished

    def _begin(self, executor: Executor) -> Outcome:
        default = self._submit(executor, {}, 0.0, 600).result()
        if problem := default.problem:
            raise TargetError(f"cannot tune `{self.task.name}`, whose default schedule failed: {problem}")
        self.outcomes.append(default)
        self.best = default
        return default

    def _take(self, outcome: Outcome, best: Outcome) -> Outcome:
        self.outcomes.append(outcome)
        if outcome.ratio < best.ratio * _MARGIN:
            best = self.best = outcome
        # An earlier search's record stands until it has been measured beside the others.
        settled = not self.recorded or any(tried.choices == self.recorded for tried in self.outcomes)
        if settled and best.choices != (self.recorded or {}):
            records.save(self.func, self.task.target, best.choices, best.seconds)
            self.recorded = best.choices
        return best

    def _next(self, best: Outcome) -> dict[str, Choice] | None:
        """Choices that have not been tried: the recorded ones, then ever further from the best."""
        for choices in self._neighbours(best):
            if (key := frozenset(choices.items())) not in self.tried:
                self.tried.add(key)
                return choices
        return None

    def _neighbours(self, best: Outcome) -> Iterator[dict[str, Choice]]:
        yield self.recorded or {}
        space = {name: choice for name, choice in best.space.items() if set(choice[1]) - {choice[0]}}
        for attempt in range(1000 if space else 0):
            changes = 1 + attempt // 50 + (self.random.random() < 0.3)
            names = self.random.sample(list(space), min(changes, len(space)))
            choices = best.choices | {name: self.random.choice(list(space[name][1])) for name in names}
            yield {name: v for name, v in choices.items() if name in space and v != space[name][0]}
