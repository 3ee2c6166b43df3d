"""Trying schedule steps, any of which may be refused."""

import contextlib
from collections.abc import Callable, Iterator

from primscript.backend.autoschedule import notes
from primscript.ir.core import PrimFunc
from primscript.ir.core.errors import ScheduleError
from primscript.ir.schedule import Schedule


class Unsuitable(ScheduleError):
    """A rule does not fit, which needs no explaining."""


@contextlib.contextmanager
def attempt(sch: Schedule, subject: object = None, aim: str = "") -> Iterator[None]:
    """Take the steps inside, or if one is refused, none of them.

    With an `aim`, such as "a register tile", a refusal is noted at the line of `subject`.
    """
    before, mark = sch.copy(), notes.mark()
    try:
        yield
    except ScheduleError as error:
        vars(sch).update(vars(before))
        notes.retract(mark)
        if aim and not isinstance(error, Unsuitable):
            notes.refused(subject, f"no {aim}: {notes.in_user_names(error.message)}")


def succeeds(
    sch: Schedule, rule: Callable[..., object], *args: object, about: object = None, aim: str = ""
) -> bool:
    """Apply `rule(*args)`, unless it gives False or one of its steps is refused."""
    with attempt(sch, about, aim):
        if rule(*args) is False:
            raise Unsuitable("the rule does not fit")
        return True
    return False


def kernel_of(sch: Schedule) -> PrimFunc:
    (kernel,) = sch.mod.kernels().values()
    return kernel
