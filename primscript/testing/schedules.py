"""Assertions for tests of schedules."""

import json
from collections.abc import Sequence
from typing import Any

from primscript.ir.core import IRModule, PrimFunc, replace
from primscript.ir.core.equality import assert_structural_equal
from primscript.ir.core.errors import ProgramError
from primscript.ir.schedule import Schedule, Trace


def assert_structural_equal_ignore_global_symbol(
    func1: PrimFunc, func2: PrimFunc, map_free_vars: bool = False
) -> None:
    """`assert_structural_equal`, whatever the kernels are called and whether or not they are private."""
    assert_structural_equal(replace(func1, private=False), replace(func2, private=False), map_free_vars)


def verify_trace_roundtrip(
    sch: Schedule,
    mod: PrimFunc | IRModule,
    *,
    debug_mask: object = "all",
    text_format: str | Sequence[str] = ("python", "json"),
) -> Schedule:
    """Check that the trace, written out and applied to `mod` again, gives the same program and trace."""
    again = sch
    for form in [text_format] if isinstance(text_format, str) else text_format:
        again = Schedule(mod)
        if form == "json":
            Trace.apply_json_to_schedule(json.dumps(sch.trace.as_json()), again)
        elif form == "python":
            defined: dict[str, Any] = {}
            exec(str(sch.trace), defined)
            defined["apply_trace"](again)
        else:
            raise ProgramError(f'text_format is "python" or "json", not {form!r}')
        assert_structural_equal(again.mod, sch.mod)
        if again.trace.as_python() != sch.trace.as_python():
            raise AssertionError(f"the trace\n{sch.trace}\nis replayed as\n{again.trace}")
    return again
