"""The import hook behind `import tvm`."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from primscript._tvm_names import own_module
from primscript.compat.aliases import ALIASES
from primscript.ir.core.errors import Error, UnknownAttributeError, suggest

# The parser knows these by identity, so they are never wrapped.
_NAMESPACES = ("primscript.script.tir", "primscript.script.ir", "primscript.script.relax")
_ABSENT: Any = object()


class MissingModuleError(Error, ModuleNotFoundError):
    """A part of TVM that primscript lacks, or a clash with the real package."""


def install() -> None:
    """Make `tvm` and its submodules resolve to primscript, even if Apache TVM is installed."""
    if not is_installed():
        if "tvm" in sys.modules:
            raise MissingModuleError("another `tvm` is imported already; call install() before `import tvm`")
        sys.meta_path.insert(0, _FINDER)


def is_installed() -> bool:
    return _FINDER in sys.meta_path


def _member(owner: Any, name: str) -> Any:
    """An attribute, or a submodule that is not imported yet."""
    found = getattr(owner, name, _ABSENT)
    if found is _ABSENT and hasattr(owner, "__path__") and name.isidentifier():
        path = f"{owner.__name__}.{name}"
        return import_module(path) if find_spec(path) else _ABSENT
    return found


def _follow(path: str) -> Any:
    found = import_module("primscript")
    for name in filter(None, path.split(".")):
        found = _member(found, name)
    return found


def _resolve(path: str) -> Any:
    """What `tvm.<path>` stands for."""
    found = _follow("")
    names = own_module(f"tvm.{path}".rstrip(".")).split(".")[1:]
    for at, name in enumerate(names):
        # A row is found by TVM's spelling of its module or by ours, so `nd` has the rows of `runtime`.
        own = f"{getattr(found, '__name__', '')}.{name}".removeprefix("primscript.")
        row = ALIASES.get(".".join(names[: at + 1]), ALIASES.get(own))
        found = _member(found, name) if row is None else _follow(row) if isinstance(row, str) else row
    return found


def _lack(path: str) -> str:
    parent, _, name = path.rpartition(".")
    hint = suggest(name, getattr(_resolve(parent), "__all__", ()))
    return f"`tvm.{path}` is not in primscript, which is standing in for TVM (see docs/tvm.md){hint}"


class _Alias(ModuleType):
    """A module of TVM's. Its attributes are looked up in primscript when they are asked for."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__all__", "__version__"):
            raise AttributeError(name)
        path = f"{self.__name__}.{name}".removeprefix("tvm.")
        found = _resolve(path)
        if found is _ABSENT:
            raise UnknownAttributeError(_lack(path))
        return import_module(f"tvm.{path}") if isinstance(found, ModuleType) else found

    def __dir__(self) -> list[str]:
        return dir(_resolve(self.__name__.partition(".")[2]))


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, rest = fullname.partition(".")
        if package != "tvm":
            return None
        if not isinstance(_resolve(rest), ModuleType):
            # Returning None would let the next finder supply the real TVM's module.
            raise MissingModuleError(_lack(rest))
        return ModuleSpec(fullname, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        real = _resolve(module.__name__.partition(".")[2])
        module.__doc__ = real.__doc__
        if real.__name__ in _NAMESPACES:
            sys.modules[module.__name__] = real


_FINDER = _Finder()
