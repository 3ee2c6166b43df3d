"""Direction vectors, interchange and skewing, against running every iteration."""

import itertools
import random

import numpy as np
import pytest

import primscript
from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.dependence import Dependence
from primscript.ir.arith import Analyzer
from primscript.ir.core.errors import ScheduleError
from primscript.ir.core.stmt import For, find_statements
from primscript.tir import Schedule
from tests.support.scripts import parse

PARAMS = 'G: T.Buffer((99, 99), "int32"), X: T.Buffer(("n",))'
RANGES = {
    "i": ["n", "1, n", "4"],
    "j": ["n", "i", "i, n", "i + 1, n", "i + 1", "max(i - 1, 0), min(i + 2, n)", "2 * i, 9"],
    "k": ["2", "j", "i, j + 1", "j, n"],
}
INDICES = [
    "{a}",
    "{a} + 1",
    "{a} + 2",
    "{a} + {b}",
    "{a} - {b} + 9",
    "2 * {a}",
    "2 * {a} + 1",
    "{a} // 2",
    "{a} % 3",
    "{a} * n + {b}",
    "min({a}, 2)",
    "3",
]


def random_nest(draw):
    names = "ijk"[: draw.choice((2, 2, 3))]

    def place():
        return ", ".join(
            draw.choice(INDICES).format(a=draw.choice(names), b=draw.choice(names)) for _ in range(2)
        )

    return {name: draw.choice(RANGES[name]) for name in names}, place(), place()


def text(loops, written, read):
    heads = [
        f"{'    ' * depth}for {name} in range({bounds}):"
        for depth, (name, bounds) in enumerate(loops.items())
    ]
    margin = "    " * len(loops)
    return "\n".join(
        [*heads, f'{margin}with T.sblock("b"):', f"{margin}    G[{written}] = G[{read}] * 3 + 1"]
    )


def directions(loops, written, read, n):
    points = [{"n": n}]
    for name, bounds in loops.items():
        points = [point | {name: value} for point in points for value in eval(f"range({bounds})", {}, point)]
    stores, loads = ([(eval(place, {}, point), point) for point in points] for place in (written, read))
    meetings = ((a, b) for (x, a), (y, b) in itertools.product(stores, loads) if x == y)
    return {tuple(int(np.sign(b[name] - a[name])) for name in loops) for a, b in meetings}


def found_directions(loops, written, read):
    func = parse(text(loops, written, read), PARAMS)
    known = Analyzer.of(func)
    load, store = footprint(func.body, known).accesses
    return set(
        Dependence(known, store, load).directions([h.loop_var for h in find_statements(func.body, For)])
    )


def test_no_real_direction_is_missed_and_few_are_invented():
    draw, exact = random.Random(0), 0
    for _ in range(200):
        nest = random_nest(draw)
        real, found = set().union(*(directions(*nest, n) for n in (1, 2, 5, 7))), found_directions(*nest)
        assert real <= found, nest
        exact += real == found
    assert exact > 100


def result(program, n):
    grid = np.arange(99 * 99, dtype="int32").reshape(99, 99)
    primscript.interpret(program)(grid, np.zeros(n, "float32"))
    return grid


def test_reordered_and_skewed_nests_give_the_same_result():
    draw, accepted = random.Random(1), 0
    for _ in range(150):
        nest = random_nest(draw)
        sch = Schedule(func := parse(text(*nest), PARAMS))
        loops = sch.get_loops(sch.get_sblock("b"))
        if draw.random() < 0.3:
            sch.skew(loops[0], loops[1], draw.choice((-1, 1, 2)))
        try:
            sch.reorder(*draw.choice(list(itertools.permutations(loops))[1:]))
        except ScheduleError:
            continue
        accepted += 1
        for n in (0, 1, 6):
            assert (result(sch.mod["main"], n) == result(func, n)).all(), nest
    assert accepted > 30


def test_a_triangle_is_interchanged():
    sch = Schedule(parse(text({"i": "n", "j": "i, n"}, "i, j", "j, i"), PARAMS))
    sch.reorder(*reversed(sch.get_loops(sch.get_sblock("b"))))
    assert "range(j + T.int64(1))" in sch.mod.script()


def test_skewing_makes_a_wavefront_parallel():
    func = parse(text({"i": "1, n", "j": "1, n"}, "i, j", "i - 1, j] + G[i, j - 1"), PARAMS)
    sch = Schedule(func)
    i, j = sch.get_loops(sch.get_sblock("b"))
    with pytest.raises(ScheduleError, match="depend on each other"):
        sch.parallel(i)
    sch.skew(i, j)
    sch.reorder(j, i)
    sch.parallel(i)
    assert (result(sch.mod["main"], 9) == result(func, 9)).all()
