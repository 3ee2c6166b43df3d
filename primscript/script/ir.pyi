"""The `I` namespace: modules."""

from typing import Any, Never, Protocol, TypeVar, overload

from primscript.ir.core.module import IRModule
from primscript.script.hints.buffers import Buffer
from primscript.script.hints.statements import Range as Range
from primscript.script.hints.statements import meta_var as meta_var
from primscript.script.hints.tensors import Array
from primscript.script.parser.modules import dummy_global_info as dummy_global_info
from primscript.script.parser.modules import module_attrs as module_attrs
from primscript.script.parser.modules import module_global_infos as module_global_infos
from primscript.script.parser.modules import module_set_attr as module_set_attr
from primscript.script.parser.modules import vdevice as vdevice

_M = TypeVar("_M", bound=Module)

class _ModuleType(type, IRModule):
    # Hides the one of `IRModule`, so that pyright reports a misspelt function.
    def __getattr__(cls, name: Never) -> Never: ...  # type: ignore[misc, override]

# Checkers take a function's first parameter for `self`, which must then accept the class.
class Module(Buffer[Any, *tuple[Any, ...]], Array, metaclass=_ModuleType):
    """A base class for `@I.ir_module` classes. It only informs type checkers."""

class _Decorator(Protocol):
    @overload
    def __call__(self, mod: type[_M], /) -> type[_M]: ...
    @overload
    def __call__(self, mod: type, /) -> IRModule: ...

@overload
def ir_module(mod: type[_M]) -> type[_M]:
    """Parse a class as a module. All its functions are declared before any body is parsed."""

@overload
def ir_module(mod: type) -> IRModule: ...
@overload
def ir_module(*, check_well_formed: bool = True, s_tir: bool = True) -> _Decorator: ...
def module_get_attr(attr_key: str) -> object:
    """An attribute of the module whose class body calls this, or None."""
