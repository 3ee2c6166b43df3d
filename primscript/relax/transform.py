"""Graph passes. Each call gives a function from module to module."""

from primscript.ir.graph.passes.named import (
    AnnotateTIROpPattern,
    BindParams,
    DeadCodeElimination,
    FoldConstant,
    FuseOps,
    FuseTIR,
    LegalizeOps,
    Sequential,
    StaticPlanBlockMemory,
)

__all__ = [
    "AnnotateTIROpPattern",
    "BindParams",
    "DeadCodeElimination",
    "FoldConstant",
    "FuseOps",
    "FuseTIR",
    "LegalizeOps",
    "Sequential",
    "StaticPlanBlockMemory",
]
