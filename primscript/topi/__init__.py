"""Ready-made tensor operators, written as tensor expressions."""

from typing import TYPE_CHECKING

from primscript.ir.te import ops
from primscript.ir.te.ops import *  # noqa: F403
from primscript.topi import utils

if TYPE_CHECKING:  # checkers cannot read the tables that these names come from
    from primscript.ir.te.ops.elementwise import *  # noqa: F403

__all__ = ["utils"]
__all__ += ops.__all__
