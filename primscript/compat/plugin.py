"""The pytest plugin: `import tvm`, and the fixtures and marks that TVM's tests count on."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import pytest

from primscript.backend.runtime.device import Device, device
from primscript.compat import install
from primscript.testing.targets import kind_of, target_parameters

install()

_MARKS = {
    "gpu": "runs on a GPU, or can",
    "slow": "takes long",
    "exclude_targets": "is not run on these targets",
    "known_failing_targets": "is expected to fail on these targets",
}


def pytest_configure(config: pytest.Config) -> None:
    for name, meaning in _MARKS.items():
        config.addinivalue_line("markers", f"{name}: the test {meaning}")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run a test that takes `target` on every target, unless something else gives it one."""
    names = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize") if mark.args]
    given = {n.strip() for group in names for n in (group.split(",") if isinstance(group, str) else group)}
    if "target" not in metafunc.fixturenames or "target" in given or metafunc._arg2fixturedefs.get("target"):
        return
    excluded, failing = (
        {kind_of(target) for mark in metafunc.definition.iter_markers(name) for target in mark.args}
        for name in ("exclude_targets", "known_failing_targets")
    )
    metafunc.parametrize("target", target_parameters((), excluded, failing))


@pytest.fixture
def dev(target: Any) -> Device:
    """The device of the test's `target`."""
    return device(target)


@pytest.fixture
def hexagon_session() -> Iterator[Any]:
    """A session with the Hexagon simulator."""
    with import_module("primscript.contrib.hexagon.session").Session() as session:
        yield session
