"""The frame that builds a module."""

from collections.abc import Mapping
from typing import Any

from primscript.ir.core.errors import ProgramError
from primscript.ir.core.module import BaseFunc, IRModule
from primscript.script.ir_builder.base import Frame, IRBuilder, enclosing

__all__ = ["ir_module", "module_attrs"]


class ModuleFrame(Frame):
    def __init__(self) -> None:
        self.functions: dict[str, BaseFunc] = {}
        self.attrs: dict[str, Any] = {}

    def finish(self) -> None:
        self.builder.result = IRModule(self.functions, self.attrs)


def deliver(builder: IRBuilder, function: BaseFunc) -> None:
    """Hand a finished function to the open module, or else to the builder."""
    module = builder.innermost(ModuleFrame)
    if module is None:
        builder.result = function
    elif module.functions.setdefault(function.name, function) is not function:
        raise ProgramError(f"the module already has a function `{function.name}`")


def ir_module() -> ModuleFrame:
    """Open a module, which takes the functions that are built inside it."""
    return ModuleFrame()


def module_attrs(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the open module."""
    enclosing(ModuleFrame, "module_attrs belongs inside a module").attrs.update(attrs)
