"""The verdict on one program: its direct call against its text run as plain Python."""

import math
import os
import re
import traceback
import warnings
from typing import NamedTuple

import numpy as np

import primscript
from primscript.script import from_source
from tests.support.oracle.plain import run_plain
from tests.support.oracle.program import bind, inputs

AGREED, REFUSED, FAULT = "agreed", "refused", "fault"
INCONCLUSIVE = "inconclusive"  # the results differ, but rounding made them open to a fused or regrouped sum


class Verdict(NamedTuple):
    kind: str
    reason: str = ""  # the same for verdicts of one cause
    detail: str = ""


def parse(text):
    return from_source(text, {"np": np, "math": math})


def judge(program, parse=parse):
    """Compile the program once, and compare it on each of its runs."""
    verdict, kernel = Verdict(AGREED), None
    for run in program.runs:
        memory, arguments = inputs(program, run)
        try:
            expected = run_plain(program, run, memory, arguments)
        except Exception as error:
            return Verdict(FAULT, f"the plain run raised {type(error).__name__}", str(error))
        found = {name: block.copy() for name, block in memory.items()}
        try:
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always")
                warnings.simplefilter("ignore", ResourceWarning)  # about any object that is collected now
                kernel = parse(program.text) if kernel is None else kernel
                result = kernel(*bind(arguments, found))
        except Exception as error:
            return _raised(error)
        if warned:
            return Verdict(FAULT, f"warning: {_gist(warned[0].message)}", str(warned[0].message))
        if program.returns:
            found["result"] = np.array([result], program.returns)
        if difference := _difference(found, expected, program.tolerance):
            wide = None if program.tolerance else run_plain(program, run, memory, arguments, wide=True)
            if wide is None or not _difference(wide, expected, 0):
                return Verdict(FAULT, "wrong result", f"{difference}, in {run}")
            verdict = Verdict(INCONCLUSIVE, "rounding")
    return verdict


def _raised(error):
    if isinstance(error, primscript.Error) and error.span is not None:
        return Verdict(REFUSED, _gist(error.message), str(error))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    reason = f"{type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}"
    return Verdict(FAULT, reason, "".join(traceback.format_exception(error, limit=-4)))


def _gist(message):
    """A message without the names and numbers of one program."""
    return re.sub(r"`[^`]*`|-?\d+", "_", str(message).partition("\n")[0])[:90]


def _difference(found, expected, tolerance):
    """The first element that differs, in words. NaN equals NaN, and the sign of a zero is ignored."""
    for name, want in expected.items():
        got = found[name]
        same = (got == want) | ((got != got) & (want != want))
        if tolerance and want.dtype.kind == "f":
            with np.errstate(all="ignore"):
                same |= abs(got - want) <= absolute_tolerance(want, tolerance)
        if not same.all():
            at = same.argmin()
            return f"element {at} of the memory of {name} is {got[at]}, but Python gives {want[at]}"
    return None


def absolute_tolerance(expected, tolerance):
    return tolerance * float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
