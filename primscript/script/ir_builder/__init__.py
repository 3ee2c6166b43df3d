"""Build IR from Python with nested `with` frames. The parser drives these same frames."""

from typing import TYPE_CHECKING

from primscript.script.ir_builder import ir, tir
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.lazy import relax_on_first_use as _relax_on_first_use

__all__ = ["IRBuilder", "ir", "relax", "tir"]

if TYPE_CHECKING:
    from primscript.script.ir_builder import relax
else:
    __getattr__ = _relax_on_first_use(__name__)
