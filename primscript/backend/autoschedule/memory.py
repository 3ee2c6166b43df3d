"""The bound on scratch memory.

Taking a nest apart turns a local into an array with an element for each iteration, and fusing normally
shrinks it again. Where nothing fuses, as in a sum over all pairs of points, it would be quadratic.
"""

from primscript.backend.autoschedule.sizes import estimate
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, PrimFunc
from primscript.ir.passes.lower_blocks import lower_blocks
from primscript.ir.passes.place_buffers import place_buffers
from primscript.ir.passes.vectorize.variance import locals_of

_GROWTH = 2  # times the buffers that the nests name; a padded copy of an operand fits
_HARMLESS_BYTES = 1 << 20  # of a fixed size; a symbolic one is only estimated


def scratch_excess(written: PrimFunc, scheduled: PrimFunc) -> Buffer | None:
    """A buffer of the schedule's that is past the bound, once it is placed in its loops."""
    # Operands are packed in the dtype of their sum, so a narrow one counts as four bytes an element.
    named = (*written.buffers, *locals_of(written.body))
    allowed = _GROWTH * sum(_bytes(buffer) * max(4 // buffer.dtype.itemsize, 1) for buffer in named)

    def excess(func: PrimFunc) -> Buffer | None:
        large = (buffer for buffer in locals_of(func.body) if _bytes(buffer) > allowed)
        return next((b for b in large if _bytes(b) > _HARMLESS_BYTES or not E.int_value(b.size)), None)

    return excess(scheduled) and excess(place_buffers(lower_blocks(scheduled)))


def _bytes(buffer: Buffer) -> int:
    return estimate(Analyzer().poly(buffer.size)) * buffer.dtype.itemsize
