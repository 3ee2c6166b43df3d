"""What to compile for."""

from primscript.backend.targets.hexagon import hexagon
from primscript.ir.core.target import Target

__all__ = ["Target", "hexagon"]
