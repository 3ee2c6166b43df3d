"""Assertions on arrays, expressions and transformed programs."""

import inspect
from typing import Any

import numpy as np

from primscript.ir.arith import simplify
from primscript.ir.core import ops
from primscript.ir.core.equality import assert_structural_equal
from primscript.ir.core.expr import int_value
from primscript.ir.core.module import BaseFunc, IRModule


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """NumPy's `assert_allclose`, except that the shapes must be equal. It takes device tensors too."""
    got, want = (np.asarray(x.numpy() if hasattr(x, "numpy") else x) for x in (actual, desired))
    if got.shape != want.shape:
        raise AssertionError(f"the shape is {got.shape}, but should be {want.shape}")
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, verbose=verbose)


def assert_prim_expr_equal(lhs: Any, rhs: Any) -> None:
    """Fail unless two integer expressions are provably equal."""
    if int_value(simplify(ops.sub(lhs, rhs))) != 0:
        raise AssertionError(f"cannot show that `{lhs}` equals `{rhs}`")


class CompareBeforeAfter:
    """A test that `transform` turns `before` into `expected`, or raises it if that is an error class.

    A program is a kernel, a module, an undecorated function or class in script, or a method or a
    fixture that returns one. `transform` takes and gives a module; a method or fixture may return it.
    """

    def __init_subclass__(cls) -> None:
        import pytest

        # A fixture's own parameters count only if the test names it.
        parts = ("before", "expected", "transform")
        fixtures = [name for name in parts if _is_fixture(inspect.getattr_static(cls, name, None))]

        @pytest.mark.usefixtures(*fixtures, "request")
        def test_compare(self: CompareBeforeAfter, request: Any) -> None:
            transform = self._member("transform", request)
            before, expected = self._program("before", request), self._program("expected", request)
            if isinstance(expected, type):
                with pytest.raises(expected):
                    transform(before)
            else:
                assert_structural_equal(transform(before), expected)

        cls.test_compare = test_compare  # type: ignore[attr-defined]

    def _member(self, name: str, request: Any) -> Any:
        value = inspect.getattr_static(self, name)
        if _is_fixture(value):
            return request.getfixturevalue(name)
        if inspect.isfunction(value) and list(inspect.signature(value).parameters) == ["self"]:
            return value(self)
        return getattr(type(self), name)

    def _program(self, name: str, request: Any) -> Any:
        from primscript.script import ir, tir

        value = self._member(name, request)
        if inspect.isfunction(value):
            value = tir.prim_func(value)
        elif isinstance(value, type) and not issubclass(value, Exception):
            members = {key: member for key, member in vars(value).items() if not key.startswith("__")}
            if all(map(inspect.isfunction, members.values())):
                return IRModule({key: tir.prim_func(member) for key, member in members.items()})
            value = ir.ir_module(value)
        return IRModule({"main": value}) if isinstance(value, BaseFunc) else value


def _is_fixture(value: object) -> bool:
    markers = "_fixture_function_marker", "_pytestfixturefunction"
    return not isinstance(value, BaseFunc | IRModule) and any(hasattr(value, name) for name in markers)
