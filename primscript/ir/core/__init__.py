"""The nodes that programs are made of, and the operations on every node. Most passes use these names."""

from primscript.ir.core import expr as E
from primscript.ir.core import ops
from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import SCALAR, Buffer, BufferRegion, Range
from primscript.ir.core.module import IRModule, PrimFunc
from primscript.ir.core.node import Node, find, replace, rewrite, substitute, walk

__all__ = ["E", "IRModule", "PrimFunc", "S", "ops"]
__all__ += ["SCALAR", "Buffer", "BufferRegion", "Range"]
__all__ += ["Node", "find", "replace", "rewrite", "substitute", "walk"]
