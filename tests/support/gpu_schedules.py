"""Random hand-written GPU schedules: tiles, virtual threads, cooperative fetches and shared reductions."""

import contextlib
import random

from primscript import tir
from primscript.ir.core.errors import ScheduleError
from primscript.ir.core.expr import int_value
from primscript.ir.core.stmt import Block, find_statements


class _Scheduler:
    def __init__(self, func, seed):
        self.rng, self.sch = random.Random(seed), tir.Schedule(func)

    def run(self):
        """Consumers go first, so that a producer may move into their loops."""
        names = [block.name_hint for block in find_statements(self.sch.mod["main"].body, Block)]
        for name in reversed([name for name in names if name != "root"]):
            block = self.sch.get_sblock(name)
            ways = [self.tile, self.tile, *[self.attach] * 3 * bool(self.sch.get_consumers(block))]
            ways += [self.reduce] * 2 * (self.sch.get(block).init is not None)
            with contextlib.suppress(ScheduleError):
                self.rng.choice(ways)(block)
        return self.sch

    def maybe(self, chance, step, *args):
        if self.rng.random() < chance:
            with contextlib.suppress(ScheduleError):
                return step(*args)
        return None

    def axes(self, block):
        """The block's own spatial loops, and its reduction's."""
        kinds = [axis.kind for axis in self.sch.get(block).axes]
        loops = list(zip(kinds, self.sch.get_loops(block)[-len(kinds) :], strict=False))
        spatial = [loop for kind, loop in loops if kind == "spatial"] or [self.sch.add_unit_loop(block)]
        return spatial, [loop for kind, loop in loops if kind == "reduce"]

    def size(self):
        return self.rng.choice((1, 2, 2, 3, 4, 4, 8))

    def tile(self, block):
        sch, (spatial, reduced) = self.sch, self.axes(block)
        spatial = [sch.fuse(*spatial[:-1]), spatial[-1]] if len(spatial) > 1 else spatial
        splits = [
            sch.split(loop, [None, self.rng.choice((1, 2)), self.size(), self.size()]) for loop in spatial
        ]
        grid, virtual, threads, inner = zip(*splits, strict=True)
        outer, steps = sch.split(sch.fuse(*reduced), [None, self.size()]) if reduced else (None, None)
        sch.reorder(*grid, *virtual, *threads, *filter(None, (outer, steps)), *inner)
        if copy := self.maybe(0.5, sch.cache_write, block, 0, self.rng.choice(("local", "local", "shared"))):
            self.maybe(1, sch.reverse_compute_at, copy, self.rng.choice((threads[-1], threads[-1], grid[-1])))
        for name, loops in (("blockIdx", grid), ("vthread", virtual), ("threadIdx", threads)):
            for loop, axis in zip(reversed(loops), "xy", strict=False):
                sch.bind(loop, f"{name}.{axis}")
        for index in range(len(sch.get(block).reads)):
            self.maybe(0.5, self.fetch, block, index, outer or self.rng.choice((grid[-1], threads[-1])))
        self.maybe(0.4, self.rng.choice((sch.vectorize, sch.unroll)), inner[-1])
        self.maybe(0.5 * bool(reduced), sch.decompose_reduction, block, outer)

    def fetch(self, block, index, loop):
        scope = self.rng.choice(("shared", "shared", "shared.dyn", "local"))
        copy = self.sch.cache_read(block, index, scope)
        self.sch.compute_at(copy, loop, preserve_unit_loops=True)
        self.maybe(0.2, self.sch.storage_align, copy, 0, 0, 4, 1)
        if scope != "local":
            self.share(copy)

    def share(self, block):
        """Spread a block that stands inside another's loops over the threads."""
        sch, (spatial, reduced) = self.sch, self.axes(block)
        around = {sch.get(loop).thread: int_value(sch.get(loop).extent) for loop in sch.get_loops(block)}
        y, x = (around.get(f"threadIdx.{axis}") or self.size() for axis in "yx")
        if reduced and self.rng.random() < 0.6:
            sch.bind(sch.split(sch.fuse(*reduced), [None, x])[1], "threadIdx.x")
            return
        _, rows, columns, lanes = sch.split(sch.fuse(*spatial), [None, y, x, self.rng.choice((1, 2, 4))])
        self.maybe(0.8, sch.bind, rows, "threadIdx.y")
        sch.bind(columns, "threadIdx.x")
        self.maybe(0.7, sch.vectorize, lanes)

    def attach(self, block):
        consumer = self.sch.get_consumers(block)[0]
        loops = self.sch.get_loops(consumer) or [self.sch.add_unit_loop(consumer)]
        self.sch.compute_at(block, self.rng.choice(loops), preserve_unit_loops=True)
        scope = self.rng.choice(("shared", "shared", "local", "global"))
        self.maybe(1, self.sch.set_scope, block, 0, scope)
        self.maybe(0.8 * (scope != "local"), self.share, block)

    def reduce(self, block):
        sch, (spatial, reduced) = self.sch, self.axes(block)
        grid, rows = sch.split(sch.fuse(*spatial), [None, self.size()])
        steps, lanes = sch.split(sch.fuse(*reduced), [None, self.rng.choice((2, 3, 5, 8, 12, 32, 64))])
        self.maybe(0.5, sch.reorder, lanes, steps)
        self.maybe(0.3, sch.reorder, lanes, rows)
        sch.bind(grid, "blockIdx.x")
        across, along = self.rng.choice(("yx", "yx", "xy"))
        self.maybe(0.7, sch.bind, rows, f"threadIdx.{across}")
        sch.bind(lanes, f"threadIdx.{along}")
        self.maybe(0.3, self.fetch, block, 0, self.rng.choice((grid, steps)))


def random_gpu_schedule(func, seed):
    return _Scheduler(func, seed).run()
