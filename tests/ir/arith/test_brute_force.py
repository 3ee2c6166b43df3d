"""Every answer of the integer analysis must hold at every point of a small loop nest."""

import math
import os
import random

from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.injective import Agreement, determined
from primscript.ir.arith.invert import invert
from primscript.ir.arith.region import Extent, sweep
from primscript.ir.core.expr import Var
from primscript.ir.core.stmt import loop, seq
from tests.support.indices import Nest, exact_value, value_of

SEEDS = range(int(os.environ.get("PRIMSCRIPT_ARITH_SEEDS", 80)))


def test_simplify_keeps_every_value():
    changed = 0
    for seed in SEEDS:
        nest = Nest(seed)
        for expr in (nest.index(1), nest.index(2), nest.index(3), nest.condition(2)):
            simple = nest.known.simplify(expr)
            assert simple.dtype == expr.dtype
            for point in nest.points:
                assert value_of(simple, point) == value_of(expr, point), (
                    f"{expr} -> {simple} for {nest} at {point}"
                )
            changed += repr(simple) != repr(expr)
    assert changed > 2 * len(SEEDS)


def test_nothing_false_is_proved_and_most_tight_bounds_are():
    proved = 0
    for seed in SEEDS:
        nest = Nest(seed)
        poly = nest.known.exact(nest.index(seed % 3)) - nest.known.exact(nest.n) * nest.rng.choice(
            (0, 0, 1, 2)
        )
        for goal in (poly, -poly) if nest.points else ():
            least = min(exact_value(goal, point) for point in nest.points)
            assert not nest.known.nonnegative(goal - least - 1), f"{goal} can be {least} for {nest}"
            assert nest.known.interval(goal)[0] <= least, f"{goal} can be {least} for {nest}"
            proved += nest.known.nonnegative(goal - least)
    assert proved > 0.7 * len(SEEDS)


def test_sweep_holds_every_value():
    bounded = 0
    for seed in SEEDS:
        nest = Nest(seed)
        poly = nest.known.exact(nest.index(seed % 3))
        moving = nest.variables[nest.rng.randrange(len(nest.variables)) :]
        if (extent := sweep(nest.known, poly, moving)) is not None:
            assert extent.low.vars.isdisjoint(moving) and extent.high.vars.isdisjoint(moving)
            for point in nest.points:
                low, value, high = (exact_value(part, point) for part in (extent.low, poly, extent.high))
                assert low <= value <= high, f"{poly} is not within {extent} for {nest} at {point}"
            bounded += 1
    assert bounded > 0.8 * len(SEEDS)


def test_iterations_that_reach_one_element_agree_on_what_is_determined():
    found = 0
    for seed in SEEDS:
        nest = Nest(seed)
        fused, size = nest.affine(), nest.rng.choice((2, 3, 4, nest.n))
        indices = nest.rng.choice(
            ([fused // size, fused % size], [fused], [nest.index(1), nest.index(seed % 3)])
        )
        polys = [nest.known.exact(index) for index in indices]
        agreed = list(determined(nest.known, map(Agreement, polys), nest.variables))
        first = {}
        for point in nest.points:
            other = first.setdefault((point[nest.n], *(value_of(index, point) for index in indices)), point)
            assert all(other[var] == point[var] for var in agreed), f"{indices} for {nest}: {other}, {point}"
        found += len(agreed)
    assert found > 0.5 * len(SEEDS)


def test_loops_that_are_fused_and_split_again_can_be_solved_for():
    solved = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        shape = [rng.choice((2, 3, 4, 6, 8, 9, 12, 66)) for _ in range(rng.randint(2, 4))]
        inner = [rng.choice((2, 3, 4, 6, 12, 16)) for _ in range(rng.randint(1, 3))]
        factors = [-(-math.prod(shape) // math.prod(inner)), *inner]
        loops, point = (
            [Var(f"{name}{n}") for n in range(len(of))] for name, of in (("f", factors), ("i", shape))
        )
        known = Analyzer().enter_all(
            loop(v, n, seq()) for v, n in zip(loops + point, factors + shape, strict=True)
        )
        fused = sum(var * math.prod(factors[n + 1 :]) for n, var in enumerate(loops))
        steps = [fused // math.prod(shape[n + 1 :]) for n in range(len(shape))]
        indices = [
            known.poly(step % size if n else step)
            for n, (step, size) in enumerate(zip(steps, shape, strict=True))
        ]
        ranges = {var: Extent(Poly.of(0), Poly.of(n - 1)) for var, n in zip(loops, factors, strict=True)}
        solved += invert(known, indices, list(map(Poly.of, point)), ranges) is not None
    assert solved > 0.99 * len(SEEDS)
