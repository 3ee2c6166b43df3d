"""The `I` namespace: modules. Type checkers and editors read `ir.pyi`."""

from primscript.script.ir_builder.tir.annotations import meta_var
from primscript.script.ir_builder.tir.spellings import Range
from primscript.script.parser.modules import (
    Module,
    dummy_global_info,
    ir_module,
    module_attrs,
    module_get_attr,
    module_global_infos,
    module_set_attr,
    vdevice,
)

__all__ = [
    "Module",
    "Range",
    "dummy_global_info",
    "ir_module",
    "meta_var",
    "module_attrs",
    "module_get_attr",
    "module_global_infos",
    "module_set_attr",
    "vdevice",
]
