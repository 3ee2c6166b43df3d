"""Text to IR and back: the `T`, `I` and `R` namespaces, `from_source` and the IR builder."""

from typing import TYPE_CHECKING

from primscript.script import ir, ir_builder, tir
from primscript.script.lazy import relax_on_first_use as _relax_on_first_use
from primscript.script.parser.modules import ir_module
from primscript.script.running import from_source

__all__ = ["from_source", "ir", "ir_builder", "ir_module", "relax", "tir", "tirx"]

tirx = tir

if TYPE_CHECKING:
    from primscript.script import relax
else:
    __getattr__ = _relax_on_first_use(__name__)
