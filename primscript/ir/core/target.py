"""The description of what to compile for. What each target can do is known to `backend`."""

from __future__ import annotations

import difflib
import json
import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from primscript.ir.core import upward
from primscript.ir.core.errors import TargetError

_OPTIONS = {"mattr", "mcpu", "mtriple", "thread_warp_size"}
_OPTIONS |= {"max_num_threads", "max_shared_memory_per_block", "max_threads_per_block"}
_VENDORS = {"nvidia": "cuda", "apple": "metal"}  # of tags such as "nvidia/geforce-rtx-3090"
_DEFAULTS = {"cuda": {"max_num_threads": 1024, "thread_warp_size": 32}}
_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class TargetKind(str):
    @property
    def name(self) -> str:
        return str(self)


class Target:
    """A kind and its options, from "llvm -mcpu=skylake" or {"kind": "llvm", "mcpu": "skylake"}."""

    def __init__(self, target: str | Mapping[str, Any] | Target = "llvm", host: Any = None) -> None:
        options = _options(target)
        kind = str(options.pop("kind", ""))
        upward.record_of(kind)  # which refuses an unknown one
        for name in options.keys() - _OPTIONS:
            # TVM has many options that mean nothing here, so only a near miss is taken for a mistake.
            for meant in difflib.get_close_matches(str(name), _OPTIONS, 1, 0.85):
                raise TargetError(f"unknown target option `{name}`; did you mean `{meant}`?")
        own_host = options.pop("host", None)
        self.kind = TargetKind(kind)
        self.host: Target | None = Target(host or own_host) if host or own_host else None
        self._given = dict(sorted(options.items()))
        self.attrs: dict[str, Any] = _DEFAULTS.get(kind, {}) | self._given

    @property
    def is_gpu(self) -> bool:
        return bool(upward.record_of(self.kind).is_gpu)

    def __enter__(self) -> Target:
        """Inside the `with`, this is the target of calls that name none."""
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with`."""
        if not (_entered.get() or allow_none):
            raise TargetError('this call needs a target; put it under `with Target("cuda"):`')
        return next(reversed(_entered.get()), None)

    @staticmethod
    def from_device(device: Any) -> Target:
        kind = getattr(device, "kind", device)
        return Target("llvm" if kind == "cpu" else kind)

    def with_host(self, host: Any = None) -> Target:
        return Target(self, host)

    @property
    def max_num_threads(self) -> int:
        """A size of block that is safe to ask for."""
        return int(self.attrs.get("max_num_threads", 256))

    def export(self) -> dict[str, Any]:
        """The dict that makes an equal target."""
        host = {"host": self.host.export()} if self.host else {}
        return {"kind": str(self.kind), **self._given, **host}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self.export() == other.export()

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        options = (f"-{key}={shlex.quote(str(value))}" for key, value in self._given.items())
        return " ".join([self.kind, *options])

    def __repr__(self) -> str:
        return f"Target({self.export()!r})"


def _options(target: object) -> dict[str, Any]:
    if isinstance(target, Target):
        return target.export()
    if isinstance(target, Mapping):
        return {k: ",".join(map(str, v)) if isinstance(v, list | tuple) else v for k, v in target.items()}
    if not isinstance(target, str):
        raise TargetError(f'expected a target such as "llvm", but found {type(target).__name__}')
    try:
        if target.lstrip().startswith("{"):
            return _options(json.loads(target))
        kind, *flags = shlex.split(target) or [""]
    except ValueError as error:
        raise TargetError(f"cannot read the target {target!r}: {error}") from None
    options: dict[str, Any] = {"kind": _VENDORS.get(kind.partition("/")[0], kind)}
    for flag in flags:
        key, given, value = flag.lstrip("-").partition("=")
        options[key] = int(value) if value.isdecimal() else value if given else True
    return options
