"""What is to be compiled, and its way through scheduling and lowering."""

import functools
import warnings
from dataclasses import dataclass

from primscript.backend.targets import Record, describe
from primscript.ir.core.errors import AutoscheduleWarning, Error
from primscript.ir.core.module import IRModule
from primscript.ir.core.target import Target


@dataclass(frozen=True)
class Request:
    program: IRModule
    target: Target
    checked: bool = True
    scheduled: bool = False  # or else as written; a GPU's loops with no threads are scheduled anyway

    @functools.cached_property
    def record(self) -> Record:
        return describe(self.target)

    def __reduce__(self) -> tuple[object, ...]:
        return Request, (self.program, self.target, self.checked, self.scheduled)

    def lowered(self) -> IRModule:
        # Imported here, so that a warm start loads none of the compiler.
        from primscript.backend.driver.scheduling import prepared, scheduled
        from primscript.backend.lower.checks import is_proved_safe
        from primscript.backend.lower.pipeline import lower_module

        written = prepared(self.program, self.record)
        if not (self.scheduled or self.record.is_gpu):
            return lower_module(written, self.record, self.checked)
        module = scheduled(written, self.target)
        try:
            proved = not self.record.is_gpu and is_proved_safe(written)
            return lower_module(module, self.record, self.checked, proved)
        except Exception as error:
            failure = error
        # A mistake of the user's is raised again here, in the names that they wrote.
        lowered = lower_module(written, self.record, self.checked)
        if isinstance(failure, Error) and self.record.is_gpu:
            raise failure  # one thread would be no way to run it
        warnings.warn(AutoscheduleWarning.about(", ".join(written), failure), stacklevel=1)
        return lowered
