"""The random choices that a search makes. A recorded decision repeats one."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

from primscript.ir.core import stmt as S
from primscript.ir.core.errors import ScheduleError
from primscript.ir.core.expr import int_value
from primscript.ir.passes.lower_init import loop_variables
from primscript.ir.schedule.dataflow import Dataflow
from primscript.ir.schedule.site import Site


def perfect_tile(
    draw: random.Random, loop: Site[S.For], count: int, innermost: int, decision: Sequence[int] | None
) -> list[int]:
    """Factors whose product is the loop's extent. For a symbolic one the first is -1, "the rest"."""
    extent = int_value(loop.stmt.extent)
    if count < 1 or (decision is not None and len(decision) != count):
        raise ScheduleError(
            f"a decision has one factor for each of the {count} loops, and there is at least one"
        )
    if not extent:
        return [-1] + [1] * (count - 1)
    factors: list[int] = []
    for position in reversed(range(1, count)):
        if decision is not None:
            wanted = decision[position]
            factor = wanted if wanted > 0 and extent % wanted == 0 else extent
        else:
            small = [d for d in range(1, math.isqrt(extent) + 1) if extent % d == 0]
            divisors = sorted({*small, *(extent // d for d in small)})
            factor = draw.choice([d for d in divisors if factors or innermost < 0 or d <= max(innermost, 1)])
        factors.insert(0, factor)
        extent //= factor
    return [extent, *factors]


def compute_locations(block: Site[S.Block]) -> list[Site[S.For]]:
    """The loops around all of a block's consumers, down to the first that reduces."""
    consumers = Dataflow(block.scope).consumers(block)
    if not consumers:
        return []
    first = consumers[0].stmt
    reducing = loop_variables(first, reduce=True) if isinstance(first, S.Block) else set()
    loops = [loop for loop in consumers[0].loops if all(other.is_under(loop) for other in consumers)]
    stop = next((at for at, loop in enumerate(loops) if loop.stmt.loop_var in reducing), len(loops))
    return loops[: stop + 1]
