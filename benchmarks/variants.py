"""A kernel with one change, made ready: its arrays, and the result of its loops as written."""

import dataclasses
import functools
import itertools
import random
from collections.abc import Callable

import numpy as np

import primscript
from benchmarks.cases import LOOPS, RESPELLED, Case
from benchmarks.draft import Draft
from benchmarks.problem import Problem
from benchmarks.respellings import CHANGES


@dataclasses.dataclass(eq=False)
class Variant:
    case: Case
    change: Callable[[Draft], None]
    seed: int = 0

    @property
    def label(self) -> str:
        return f"{self.case.kernel}/{self.change.__name__}"

    @functools.cached_property
    def draft(self) -> Draft | None:
        """The changed kernel, or None if the change does not apply."""
        draft = Draft(self.case, f"{self.seed} {self.label}")
        unchanged = draft.source
        self.change(draft)
        return draft if draft.source != unchanged or draft.case != self.case or draft.alias else None


def candidates(seed: int) -> list[Variant]:
    """Each kernel of both suites with each change, whether or not it applies."""
    return [Variant(case, change, seed) for case in (*RESPELLED, *LOOPS) for change in CHANGES]


def sample(population: list[Variant], count: int, seed: int) -> list[Variant]:
    """Some variants at random, shared as equally as they can be among the changes."""
    by_change = {}
    for variant in random.Random(seed).sample(population, len(population)):
        by_change.setdefault(variant.change, []).append(variant)
    by_turns = itertools.chain.from_iterable(itertools.zip_longest(*by_change.values()))
    chosen = set(itertools.islice(filter(None, by_turns), count))
    return [variant for variant in population if variant in chosen]


class VariantProblem(Problem):
    def __init__(self, variant: Variant):
        draft = variant.draft
        super().__init__(draft.case, draft.maker(), draft.fills)
        self.label, self.tolerance = variant.label, draft.tolerance or self.tolerance
        self.start = self.out.copy()
        if draft.alias:
            self.inputs[draft.inputs.index(draft.alias)] = self.out
        self.direct, self.as_written = self.ours(self.kernel), self.ours(primscript.compile(self.kernel))
        self.expected = self.result(self.as_written)

    def reset(self):
        """Restore the output, which a variant may read, or write only in part."""
        np.copyto(self.out, self.start)
