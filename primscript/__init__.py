"""A tensor compiler for kernels written as Python. Everything loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from primscript import compat, contrib, ir, relax, runtime, script, target, te, testing, tir, topi
    from primscript.backend.autoschedule.plan import autoschedule
    from primscript.backend.driver.compile import build, compile, lower
    from primscript.backend.driver.explain import explain
    from primscript.backend.interpreter import interpret
    from primscript.backend.runtime.device import cpu, device
    from primscript.backend.runtime.registry import register_func
    from primscript.backend.tuning.search import tune
    from primscript.ir.core.errors import Error
    from primscript.ir.core.module import IRModule
    from primscript.ir.passes.gradient import grad

__all__ = [
    "Error",
    "IRModule",
    "autoschedule",
    "build",
    "compat",
    "compile",
    "contrib",
    "cpu",
    "device",
    "explain",
    "grad",
    "interpret",
    "ir",
    "lower",
    "register_func",
    "relax",
    "runtime",
    "script",
    "target",
    "te",
    "testing",
    "tir",
    "topi",
    "tune",
]

# Where each name that is not a submodule is defined.
_HOMES = {
    "Error": "ir.core.errors",
    "IRModule": "ir.core.module",
    "autoschedule": "backend.autoschedule.plan",
    "build": "backend.driver.compile",
    "compile": "backend.driver.compile",
    "cpu": "backend.runtime.device",
    "device": "backend.runtime.device",
    "explain": "backend.driver.explain",
    "grad": "ir.passes.gradient",
    "interpret": "backend.interpreter",
    "lower": "backend.driver.compile",
    "register_func": "backend.runtime.registry",
    "tune": "backend.tuning.search",
}

if not TYPE_CHECKING:  # so that checkers still catch a misspelt name

    def __getattr__(name):
        if name in _HOMES:
            value = globals()[name] = getattr(import_module(f"primscript.{_HOMES[name]}"), name)
            return value
        if name in __all__:
            return import_module(f"primscript.{name}")
        from primscript.ir.core.errors import UnknownAttributeError, suggest

        raise UnknownAttributeError(f"primscript has no `{name}`{suggest(name, __all__)}")

    def __dir__():
        return __all__
