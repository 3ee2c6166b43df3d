"""Helpers for testing kernels, under the names of `tvm.testing`. Most of them need pytest."""

from typing import Any

from primscript.ir.core.errors import UnknownAttributeError, suggest
from primscript.testing.comparing import CompareBeforeAfter, assert_allclose, assert_prim_expr_equal
from primscript.testing.fixtures import fixture, main, parameter, parameters
from primscript.testing.targets import MARKS, device_enabled, enabled_targets, mark, parametrize_targets

__all__ = [
    "CompareBeforeAfter",
    "assert_allclose",
    "assert_prim_expr_equal",
    "device_enabled",
    "enabled_targets",
    "fixture",
    "main",
    "parameter",
    "parameters",
    "parametrize_targets",
]
__all__ += MARKS


def __getattr__(name: str) -> Any:
    """Marks are made when they are used, since deciding on one can open a device."""
    if name not in MARKS:
        raise UnknownAttributeError(f"`testing` has no `{name}`{suggest(name, __all__)}")
    return mark(name)
