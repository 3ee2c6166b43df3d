"""`layout=T.TileLayout(T.S[shape:strides])`, which TVM 0.27 prints on some ordinary buffers."""

from typing import Any

from primscript.ir.arith import simplify
from primscript.ir.core import E, ops


class S:
    """`T.S[shape:strides]` is that slice."""

    def __class_getitem__(cls, key: Any) -> Any:
        return key


class TileLayout:
    def __init__(self, spec: Any) -> None:
        self.spec = spec

    def is_row_major(self) -> bool:
        if not isinstance(self.spec, slice):
            return False
        shape, strides = ops.shape(self.spec.start), ops.shape(self.spec.stop)
        gaps = (stride - ops.product(shape[at + 1 :]) for at, stride in enumerate(strides))
        return len(shape) == len(strides) and all(E.int_value(simplify(gap)) == 0 for gap in gaps)
