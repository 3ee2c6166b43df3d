"""Writing a program: its parameters, sizes and loops, and the runs to try it on."""

import contextlib
import itertools
import math
import random
import re
import textwrap

from tests.support.oracle.program import Param, Program, Run

_SMALL = (0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 9, 13, 16, 17, 19, 32, 33, 37, 67)
_SMALL_WORK = 3000  # iterations, since the plain run takes about a microsecond for each
_LARGE_WORK = (45_000, 140_000)  # threads start near 120,000 operations


class Draft:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.float = self.pick("float32", "float32", "float64")
        self.number = self.pick(self.float, self.float, self.float, "int32", "int64")
        self.params, self.lines, self.helpers, self.depth = {}, [], [], 0
        self.limits, self.work = {}, ()
        self.returns, self.tolerance = None, 0
        self.strided = self.chance(0.08)

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def shuffled(self, items):
        return self.rng.sample(list(items), len(items))

    def sizes(self, *work, **limits):
        """Declare sizes whose product is the number of iterations, and the least and most of some."""
        self.work, self.limits = work, dict.fromkeys(work, (0, math.inf)) | limits

    def array(self, name, *shape, dtype=None, **options):
        if name not in self.params:
            strided = self.pick(0, len(shape) - 1, len(shape)) if self.strided else 0
            self.params[name] = Param(name, dtype or self.number, shape, strided=strided, **options)
        return name

    def output(self, name, *shape, dtype=None):
        return self.array(name, *shape, dtype=dtype, written=True)

    def scalar(self, name, dtype=None, **options):
        self.params.setdefault(name, Param(name, dtype or self.number, **options))
        return name

    def zero(self):
        return self.pick("0.0" if "float" in self.number else "0", f"T.{self.number}(0)")

    def add(self, text):
        self.lines += (
            textwrap.indent(textwrap.dedent(text).strip("\n"), "    " * self.depth).rstrip().split("\n")
        )

    def open(self, header):
        """Start a body, which lasts until the enclosing `scope` ends."""
        self.add(header)
        self.depth += 1

    @contextlib.contextmanager
    def scope(self, header=None):
        depth = self.depth
        if header:
            self.open(header)
        yield
        self.depth = depth

    def loop(self, index, *bounds, independent=False):
        """Open a loop, now and then downward, or parallel if its iterations are independent."""
        span = ", ".join(bounds)
        if independent and self.chance(0.15):
            self.open(f"for {index} in T.parallel({span}):")
        elif self.chance(0.07):
            start, stop = bounds if len(bounds) == 2 else ("0", *bounds)
            downward = self.pick(f"reversed(range({span}))", f"range({stop} - 1, {start} - 1, -1)")
            self.open(f"for {index} in {downward}:")
        else:
            self.open(f"for {index} in range({span}):")

    def guard(self, index, size, probability=0.15):
        """Now and then, skip some iterations of the loop that is open."""
        if not self.chance(probability):
            return
        if self.chance(0.7):
            condition = f"{self.array(f'keep_{index}', size, dtype='int32', between=(0, 2))}[{index}]"
            condition += self.pick("", " > 0", " == 1")
        else:
            condition = self.pick(f"{index} % 3 != 1", f"{index} >= 2", f"{index} < {size} - 1")
        if self.chance(0.5):
            self.open(f"if {condition}:")
        else:
            self.add(f"if not {condition}:\n    continue")

    def rows(self, index, size):
        """Open an outer loop whose iterations are independent."""
        self.loop(index, size, independent=True)
        self.guard(index, size)

    def span(self, outer, outer_size, size):
        """The bounds of an inner loop: mostly whole, or triangular, or loaded from an array."""
        if self.chance(0.65):
            return (size,)
        if self.chance(0.35):
            dtype = self.pick("int32", "int64")
            return (f"{self.array('Length', outer_size, dtype=dtype, between=(0, size))}[{outer}]",)
        upto = self.pick(outer, f"{outer} + 1")
        below = (upto if size == outer_size else f"min({upto}, {size})",)
        return self.pick(below, below, (outer, size), (f"{outer} + 1", size))

    def finish(self, family, symbolic_share):
        in_shapes = re.findall(r"\w+", " ".join(x for p in self.params.values() for x in p.shape or ()))
        symbolic = [name for name in self.limits if name in in_shapes and self.chance(0.85)]
        symbolic = symbolic if self.chance(symbolic_share) else []
        first = self._large_sizes() if self.chance(0.3 if symbolic else 0.07) else self._small_sizes()
        runs = [Run(first, self.rng.getrandbits(32), special=self.chance(0.15))]
        for turn in range(6 if symbolic else 2):
            sizes = self._small_sizes()
            sizes = first | {name: min(sizes[name], 3) if turn < 2 else sizes[name] for name in symbolic}
            if self._work(sizes) <= 4 * _SMALL_WORK:
                runs.append(Run(sizes, self.rng.getrandbits(32), special=turn % 2 == 1))
        if self.chance(0.25) and (alias := self._alias()):
            runs.append(Run(runs[-1].sizes, self.rng.getrandbits(32), alias=alias))
        return Program(
            family,
            tuple(self.params.values()),
            tuple(self.lines),
            tuple(runs),
            tuple(self.helpers),
            frozenset(symbolic),
            self.returns,
            self.tolerance,
        )

    def _work(self, sizes):
        return math.prod(max(sizes[name], 1) for name in self.work)

    def _small_sizes(self):
        while True:
            sizes = {
                name: self.pick(*(size for size in _SMALL if least <= size <= most))
                for name, (least, most) in self.limits.items()
            }
            if self._work(sizes) <= _SMALL_WORK:
                return sizes

    def _large_sizes(self):
        sizes, work = self._small_sizes(), self.rng.randint(*_LARGE_WORK)
        free = [name for name in self.work if self.limits[name][1] == math.inf]
        weights = [self.pick(0.02, 1, 1) for _ in free]
        while free and self._work(sizes) < work:
            (name,) = self.rng.choices(free, weights)
            sizes[name] += 1 + sizes[name] // 8
        if self.chance(0.3):  # whole vectors and tiles
            sizes |= {name: sizes[name] // 16 * 16 for name in free if sizes[name] > 16}
        return sizes

    def _alias(self):
        """Two arrays that may share memory. In a parallel loop that would be a race."""
        if self.tolerance or any("T.parallel" in line for line in self.lines):
            return None
        arrays = [param for param in self.params.values() if param.shape and param.takes_any_value]
        pairs = [
            (a.name, b.name) for a, b in itertools.permutations(arrays, 2) if a.written and a.dtype == b.dtype
        ]
        return (*self.pick(*pairs), self.pick(0, 0, 0, 1, -1, 2, -3)) if pairs else None
