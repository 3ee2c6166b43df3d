"""The nodes that programs are made of, and the operations on every node. Most passes use these names."""

from primscript.ir.core import expr as E
from primscript.ir.core import ops
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.module import IRModule, PrimFunc
from primscript.ir.core.node import Node, find, replace, rewrite, substitute, walk

__all__ = [
    "Buffer",
    "E",
    "IRModule",
    "Node",
    "PrimFunc",
    "S",
    "find",
    "ops",
    "replace",
    "rewrite",
    "substitute",
    "walk",
]
