"""What a target's vectors can do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VectorUnit:
    bits: int = 128  # that a long loop handles at a time
    most_lanes: int = 64  # a loop up to this long becomes straight-line vectors
    masks: bool = False  # loads and stores can skip lanes
    widths: tuple[int, ...] = (2, 4, 8, 16, 32, 64, 128)  # the numbers of lanes that a vector may have
    chains: bool = False  # math functions become inline polynomials
    floats: bool = True
