"""The graph namespaces load on first use, so that kernels alone do not pay for them."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from primscript.ir.core.errors import UnknownAttributeError


def relax_on_first_use(package: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for a package that has a `relax` submodule."""

    def load(name: str) -> ModuleType:
        if name != "relax":
            raise UnknownAttributeError(f"`{package}` has no `{name}`")
        return import_module(f"{package}.relax")

    return load
