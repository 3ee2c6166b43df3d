"""The `T` namespace: the kernel language. It is the builder's, with decorators for parsing.

Type checkers and editors read `tir.pyi`.
"""

from primscript.script.ir_builder import tir as _builder
from primscript.script.parser.entry import macro, prim_func

_PARSING = {"prim_func": prim_func, "macro": macro, "inline": macro}
_MEMBERS = {name: getattr(_builder, name) for name in _builder.__all__} | _PARSING
globals().update(_MEMBERS)

__all__ = sorted(_MEMBERS)
__getattr__ = _builder.__getattr__
