"""Running a kernel before and after a step, for `Schedule(..., verify=True)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from primscript.ir.analysis.access import footprint
from primscript.ir.arith import Analyzer
from primscript.ir.core import upward
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import Error, ScheduleError
from primscript.ir.core.expr import Var
from primscript.ir.core.module import IRModule, PrimFunc

_SIZES = (13, 7, 11, 5, 9)  # odd, so that every split is ragged
_TOLERANCE = {16: 5e-2, 32: 1e-3, 64: 1e-9}


def require_same_results(before: IRModule, after: IRModule, name: str) -> None:
    old, new = before[name], after[name]
    if not structural_equal(old.params, new.params, map_free_vars=True):
        return  # a parameter has a new layout, so the two take different arrays
    wanted = _run(before, name)
    try:
        got = _run(after, name)
    except Error as error:
        raise ScheduleError(f"the interpreter now fails: {error}") from error
    written = footprint(old.body, Analyzer.of(old)).writes
    for param, want, have in zip(old.params, wanted, got, strict=True):
        if isinstance(param, Buffer) and param in written:
            close = have == want
            if param.dtype.is_float:
                limit = _TOLERANCE[param.dtype.bits]
                close = np.isclose(have.astype(float), want.astype(float), limit, limit, equal_nan=True)
            if not close.all():
                at = tuple(map(int, np.argwhere(~close)[0]))
                raise ScheduleError(
                    f"it changes a result: `{param.name}{list(at)}` was {want[at]} and is now {have[at]}"
                )


def _run(module: IRModule, name: str) -> list[Any]:
    arguments = _arguments(module[name])
    upward.interpret(module)[name](*arguments)
    return arguments


def _arguments(func: PrimFunc) -> list[Any]:
    integers = [var for var in (*func.params, *func.sizes) if isinstance(var, Var) and var.dtype.is_int]
    values = {var: _SIZES[n % len(_SIZES)] for n, var in enumerate(integers)}
    buffers, draw = iter(func.specialize(values).buffers), np.random.default_rng(0)
    arguments: list[Any] = []
    for param in func.params:
        if isinstance(param, Var):
            arguments.append(values.get(param, 1))
        else:
            shape = [int(extent) for extent in next(buffers).shape]  # type: ignore[call-overload]
            # Integers stay small, since they may be indices.
            numbers = draw.uniform(0.1, 1, shape) if param.dtype.is_float else draw.integers(0, 2, shape)
            arguments.append(np.array(numbers).astype(param.dtype.numpy()))
    return arguments
