"""`@I.ir_module`: a class's functions, and what its body can say besides them."""

import functools
import inspect
import sys
from collections.abc import Mapping
from typing import Any

from primscript.ir.core import PrimFunc
from primscript.ir.core.errors import ProgramError, TypeMismatchError, UnknownAttributeError, suggest
from primscript.ir.core.generic import VARIANTS, GenericKernel
from primscript.ir.core.module import BaseFunc, IRModule
from primscript.script.ir_builder.tir.function import KernelSignature
from primscript.script.parser.entry import Definition


class Members:
    """What a module's own name, and `cls`, mean inside its functions."""

    def __init__(self, owner: type) -> None:
        self._owner = owner
        self._declared: dict[str, Any] = {}
        self._added: dict[str, BaseFunc] = {}  # kernels that a graph function makes, as with R.emit_te

    def __getitem__(self, name: str) -> Any:
        if name in self._declared:
            return self._declared[name]
        if hasattr(self._owner, name):
            return getattr(self._owner, name)
        raise UnknownAttributeError(f"the module has no function `{name}`{suggest(name, self._declared)}")

    __getattr__ = __getitem__


def own_names(members: Members | None) -> dict[str, Members]:
    return {} if members is None else {members._owner.__name__: members, "cls": members}


def ir_module(mod: type | None = None, check_well_formed: bool = True, *, s_tir: bool = True) -> Any:
    """Parse a class as a module. All its functions are declared before any body is parsed."""
    if mod is None:
        return functools.partial(ir_module, check_well_formed=check_well_formed)
    if not isinstance(mod, type):
        raise TypeMismatchError(f"@I.ir_module goes on a class, not on {mod!r}")
    entries = {key: v.__func__ if isinstance(v, staticmethod) else v for key, v in vars(mod).items()}
    waiting = {d.name: d for d in entries.values() if isinstance(d, Definition) and d.parser != "macro"}
    members = Members(mod)
    members._declared = {k: KernelSignature.of(k, v) for k, v in entries.items() if isinstance(v, PrimFunc)}
    for name, definition in waiting.items():
        definition.options["check"] = definition.options.get("check", True) and check_well_formed
        members._declared[name] = definition.declare(members)
    functions: dict[str, BaseFunc] = {}
    for key, value in entries.items():
        if isinstance(value, Definition) and value.name in waiting:
            functions[value.name] = value.parse(members)
        elif isinstance(value, BaseFunc):
            functions[key] = value
    doc = inspect.cleandoc(mod.__doc__) if mod.__doc__ else None
    attrs = vars(mod).get("__module_attrs__", {})
    kind = GenericKernel if VARIANTS in attrs else IRModule
    return kind(members._added | functions, attrs, name=mod.__name__, doc=doc)


class Module:
    """A base class for `@I.ir_module` classes. It only informs type checkers."""


def _attrs_of_caller() -> dict[str, Any]:
    attrs: dict[str, Any] = sys._getframe(2).f_locals.setdefault("__module_attrs__", {})
    return attrs


def module_attrs(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the module whose class body calls this."""
    _attrs_of_caller().update(attrs)


def module_set_attr(attr_key: str, attr_value: Any, allow_override: bool = False) -> None:
    """Set one attribute of the module whose class body calls this."""
    attrs = _attrs_of_caller()
    if attr_key in attrs and not allow_override:
        raise ProgramError(f"the module already has the attribute {attr_key!r}; pass allow_override=True")
    attrs[attr_key] = attr_value


def module_get_attr(attr_key: str) -> Any:
    """An attribute of the module whose class body calls this, or None."""
    return _attrs_of_caller().get(attr_key)


def module_global_infos(global_infos: Mapping[str, Any]) -> None:
    """Does nothing: a module runs on the one device that it is compiled for."""


def vdevice(target: object = None, vdevice_id: int = 0, memory_scope: str = "global") -> None:
    """Names a device for `module_global_infos`, which ignores it."""


def dummy_global_info() -> None:
    """An empty entry for `module_global_infos`."""
