"""What a schedule hands out to name blocks, loops and sampled numbers."""

from dataclasses import dataclass

from primscript.ir.core.expr import Var


@dataclass(frozen=True, eq=False)
class Handle:
    function: str
    key: object  # a loop's variable, or a block's token
    name: str

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class BlockRV(Handle):
    """A block. It stays valid until a step removes the block."""


class LoopRV(Handle):
    """A loop. It stays valid until a step such as `split` replaces the loop."""


# What `sample_compute_location` gives for "where it is" and "inlined".
ROOT, INLINE = "root", "inline"
# A sampled number is a variable, so that it can be used in arithmetic.
ExprRV = Var
