"""Resizing images."""

from collections.abc import Sequence

from primscript.script.hints.scalars import DType, Index
from primscript.script.hints.tensors import AnyTensor, Extents

__all__ = ["resize2d"]

def resize2d(
    data: AnyTensor,
    size: Extents | Index,
    roi: Sequence[float] | None = None,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: DType | None = None,
) -> AnyTensor:
    """With the height and width `size`, by "nearest_neighbor", "linear" or "cubic" interpolation."""
