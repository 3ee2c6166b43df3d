"""What a GPU emitter hands to a device's driver."""

from dataclasses import dataclass
from typing import NamedTuple

from primscript.ir.core import Buffer, E, PrimFunc, find

WIDE_BYTES = 16  # of the widest load, and so the alignment that it needs


@dataclass(frozen=True)
class Kernel:
    """All that a driver must know to launch a function of the source."""

    func: PrimFunc
    symbol: str
    grid: tuple[E.PrimExpr, ...]
    block: tuple[E.PrimExpr, ...]
    static_bytes: int  # of shared memory
    dynamic_bytes: tuple[E.PrimExpr, ...]  # of each shared array that the launch sizes
    written: frozenset[Buffer]
    aligned: frozenset[Buffer] = frozenset()  # the parameters that must start at a multiple of `WIDE_BYTES`

    @property
    def fixed_block(self) -> tuple[int, ...] | None:
        sizes = tuple(extent.value for extent in self.block if isinstance(extent, E.IntImm))
        return sizes if len(sizes) == len(self.block) else None

    def calls(self, op: str) -> bool:
        return any(call.op == op for call in find(self.func.body, E.Call))


class Source(NamedTuple):
    text: str
    kernels: dict[str, Kernel]
