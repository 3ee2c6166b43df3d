"""The only calls that go up the layers. Each name's module is loaded on first use."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

_HOMES = {
    # Methods and properties of nodes
    "print_script": "script.printer",
    "print_marked": "script.printer",
    "show": "script.printer.display",
    "html": "script.printer.display",
    "show_difference": "script.printer.display",
    "simplify": "ir.arith",
    "specialize": "ir.passes.specialize",
    "direct_caller": "backend.driver.direct",
    "record_of": "backend.targets",
    # `Schedule(verify=True)`, and folding the constants of a graph
    "interpret": "backend.interpreter",
    "run_once": "backend.driver.direct",
    # Methods of a built module
    "export_program": "backend.driver.export",
    "load_module": "backend.driver.export",
}


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _HOMES:
        raise AttributeError(name)
    function: Callable[..., Any] = getattr(import_module(f"primscript.{_HOMES[name]}"), name)
    return function
