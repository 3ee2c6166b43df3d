"""Which targets can run here, and the marks that skip a test when its own cannot."""

import os
from collections.abc import Collection, Sequence
from importlib.util import find_spec
from typing import Any

from primscript.backend.runtime.device import Device, device
from primscript.backend.targets import TARGETS
from primscript.ir.core.target import Target

_DEFAULT_TARGETS = ("llvm", "cuda", "opencl", "vulkan", "metal")
_PLAIN_MARKS = ("uses_gpu", "slow", "exclude_targets", "known_failing_targets")
MARKS = [*_PLAIN_MARKS, "requires_gpu", "requires_package", *(f"requires_{kind}" for kind in TARGETS)]


def kind_of(target: Any) -> str:
    """The kind of a target, even of one that is unknown here."""
    return target.split()[0] if isinstance(target, str) and target[:1].isalpha() else str(Target(target).kind)


def _listed() -> list[str]:
    return [name.strip() for name in os.environ.get("TVM_TEST_TARGETS", "").split(";") if name.strip()]


def device_enabled(target: Any) -> bool:
    """Whether the target's device or simulator is here, and `TVM_TEST_TARGETS`, if set, lists it."""
    kind = "llvm" if target == "cpu" else kind_of(target)
    return kind in TARGETS and kind in map(kind_of, _listed() or TARGETS) and device(kind).exist


def enabled_targets() -> list[tuple[str, Device]]:
    """Each target that tests run on and that is here, with its device."""
    return [(target, device(target)) for target in _listed() or _DEFAULT_TARGETS if device_enabled(target)]


def _skip_without(*targets: Any) -> Any:
    import pytest

    missing = not any(map(device_enabled, targets))
    return pytest.mark.skipif(missing, reason=f"no device for {' or '.join(map(kind_of, targets))}")


def target_parameters(
    targets: Sequence[Any], excluded: Collection[str] = (), failing: Collection[str] = ()
) -> list[Any]:
    """A pytest parameter for each target, or for each default one."""
    import pytest

    def parameter(target: Any) -> Any:
        marks = [_skip_without(target), pytest.mark.xfail(kind_of(target) in failing, reason="known to fail")]
        return pytest.param(target, marks=marks, id=str(target))

    return [parameter(t) for t in targets or _listed() or _DEFAULT_TARGETS if kind_of(t) not in excluded]


def parametrize_targets(*targets: Any) -> Any:
    """Run a test on these targets. Used bare, it means the default ones."""
    import pytest

    if len(targets) == 1 and callable(targets[0]):
        return parametrize_targets()(targets[0])
    return pytest.mark.parametrize("target", target_parameters(targets))


def mark(name: str) -> Any:
    """The decorator that has one of the names in `MARKS`."""
    import pytest

    if name in _PLAIN_MARKS:
        return getattr(pytest.mark, name.removeprefix("uses_"))
    needed = name.removeprefix("requires_")
    if needed == "package":
        return lambda *names: pytest.mark.skipif(
            not all(map(find_spec, names)), reason=f"needs {', '.join(names)}"
        )
    if needed == "gpu":
        return _skip_without(*(kind for kind, record in TARGETS.items() if record.is_gpu))
    return _skip_without(needed)
