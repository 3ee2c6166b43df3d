"""A guard against schedules that need far more memory than the kernel as written.

`infer_blocks` turns a local into an array with an element for each iteration, and fusing normally
shrinks it again. Where nothing fuses, as in a sum over all pairs of points, it would be quadratic.
"""

from __future__ import annotations

from collections.abc import Iterable

from primscript.backend.autoschedule.sizes import estimate
from primscript.ir.arith import Analyzer
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.expr import int_value
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.stmt import Allocate, find_statements
from primscript.ir.passes.lower_blocks import lower_blocks
from primscript.ir.passes.place_buffers import place_buffers

_GROWTH = 8  # times the kernel's own buffers
_HARMLESS_BYTES = 16 << 20


def takes_too_much_memory(written: PrimFunc, scheduled: PrimFunc) -> bool:
    allowed = _GROWTH * sum(map(_bytes, (*written.buffers, *_allocated(written))))

    def too_large(func: PrimFunc) -> bool:
        # A symbolic size is only estimated, so there is no size at which it is surely harmless.
        return any(
            _bytes(b) > max(allowed, _HARMLESS_BYTES * bool(int_value(b.size))) for b in _allocated(func)
        )

    return too_large(scheduled) and too_large(place_buffers(lower_blocks(scheduled)))


def _allocated(func: PrimFunc) -> Iterable[Buffer]:
    return (stmt.buffer for stmt in find_statements(func.body, Allocate))


def _bytes(buffer: Buffer) -> int:
    return estimate(Analyzer().poly(buffer.size)) * buffer.dtype.itemsize
