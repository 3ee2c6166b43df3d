"""Parameters and fixtures that are declared once, for all the tests of a module or a class."""

import copy
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from primscript.compat.importer import is_installed
from primscript.ir.core.errors import TypeMismatchError


def _fixture(source: str, pick: Callable[[Any], Any], **options: Any) -> Any:
    """A fixture whose value is picked from that of the fixture called `source`."""
    import pytest

    # In a class it is bound, and pytest then passes `self` first.
    def value(*self: Any, **given: Any) -> Any:
        return pick(given[source])

    wanted = inspect.Parameter(source, inspect.Parameter.KEYWORD_ONLY)
    value.__signature__ = inspect.Signature([inspect.Parameter("self", wanted.VAR_POSITIONAL), wanted])  # type: ignore[attr-defined]
    return pytest.fixture(**options)(value)


def parameter(
    *values: Any, ids: Sequence[str] | None = None, by_dict: Mapping[str, Any] | None = None
) -> Any:
    """A fixture that takes each value in turn. `by_dict` gives the values under their ids."""
    if by_dict is not None:
        if values or ids:
            raise TypeMismatchError("give a parameter either `by_dict`, or values and `ids`")
        values, ids = tuple(by_dict.values()), list(by_dict)
    return _fixture("request", lambda request: request.param, params=values, ids=ids)


def parameters(*value_sets: Sequence[Any], ids: Sequence[str] | None = None) -> list[Any]:
    """Fixtures that vary together: `m, n = parameters((1, 2), (3, 4))` makes two cases, not four."""
    if len({len(values) for values in value_sets}) != 1:
        raise TypeMismatchError("each set of parameters needs the same number of values")
    # pytest finds a fixture by its name, so the one that chooses the case goes in the caller's scope.
    scope = sys._getframe(1).f_locals
    case = f"_parameters_{len(scope)}"
    scope[case] = parameter(*value_sets, ids=ids or ["-".join(map(str, values)) for values in value_sets])
    return [_fixture(case, operator.itemgetter(at)) for at in range(len(value_sets[0]))]


def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    """A pytest fixture. If cached, it runs once for each set of arguments, and each test gets a copy."""
    import pytest

    if func is None:
        return functools.partial(fixture, cache_return_value=cache_return_value)
    return pytest.fixture(_cached(func) if cache_return_value else func)


def _cached(func: Callable[..., Any]) -> Callable[..., Any]:
    results: dict[tuple[int, ...], tuple[Any, Any]] = {}

    @functools.wraps(func)
    def lookup(*self: Any, **given: Any) -> Any:
        key = tuple(map(id, given.values()))
        if key not in results:
            results[key] = func(*self, **given), given  # which keeps those ids in use
        return copy.deepcopy(results[key][0])

    return lookup


def main() -> NoReturn:
    """Run the calling file's tests."""
    import pytest

    plugin = ["-p", "primscript.compat"] if is_installed() else []
    quiet = ["-W", "ignore::pytest.PytestAssertRewriteWarning"]  # the plugin is imported already
    sys.exit(pytest.main([*plugin, *quiet, sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))
