"""Graph functions: their IR, the BlockBuilder, passes and the virtual machine."""

from typing import TYPE_CHECKING

from primscript.backend.driver.relax_build import build as build
from primscript.backend.graph.machine import VirtualMachine as VirtualMachine
from primscript.ir.graph.builder import BlockBuilder as BlockBuilder
from primscript.ir.graph.calls import call_dps_packed as call_dps_packed
from primscript.ir.graph.calls import call_pure_packed as call_pure_packed
from primscript.ir.graph.calls import call_tir as call_tir
from primscript.ir.graph.expr import BindingBlock as BindingBlock
from primscript.ir.graph.expr import Call as Call
from primscript.ir.graph.expr import Constant as Constant
from primscript.ir.graph.expr import DataflowBlock as DataflowBlock
from primscript.ir.graph.expr import DataflowVar as DataflowVar
from primscript.ir.graph.expr import Expr as Expr
from primscript.ir.graph.expr import ExternFunc as ExternFunc
from primscript.ir.graph.expr import Function as Function
from primscript.ir.graph.expr import GlobalVar as GlobalVar
from primscript.ir.graph.expr import If as If
from primscript.ir.graph.expr import MatchCast as MatchCast
from primscript.ir.graph.expr import PrimValue as PrimValue
from primscript.ir.graph.expr import SeqExpr as SeqExpr
from primscript.ir.graph.expr import ShapeExpr as ShapeExpr
from primscript.ir.graph.expr import StringImm as StringImm
from primscript.ir.graph.expr import Tuple as Tuple
from primscript.ir.graph.expr import TupleGetItem as TupleGetItem
from primscript.ir.graph.expr import Var as Var
from primscript.ir.graph.expr import VarBinding as VarBinding
from primscript.ir.graph.expr import const as const
from primscript.ir.graph.info import FuncStructInfo as FuncStructInfo
from primscript.ir.graph.info import ObjectStructInfo as ObjectStructInfo
from primscript.ir.graph.info import PrimStructInfo as PrimStructInfo
from primscript.ir.graph.info import ShapeStructInfo as ShapeStructInfo
from primscript.ir.graph.info import StructInfo as StructInfo
from primscript.ir.graph.info import TensorStructInfo as TensorStructInfo
from primscript.ir.graph.info import TupleStructInfo as TupleStructInfo
from primscript.relax import analysis as analysis
from primscript.relax import op as op
from primscript.relax import transform as transform
from primscript.relax.transform import get_pipeline as get_pipeline

# The newer names
AnyType = ObjectType = ObjectStructInfo
FuncType = FuncStructInfo
ShapeType = ShapeStructInfo
TensorType = TensorStructInfo
TupleType = TupleStructInfo
prim_value = PrimValue

if not TYPE_CHECKING:  # checkers take `X as X` to export X
    __all__ = [name for name in dir() if not name.startswith("_") and name != "TYPE_CHECKING"]
