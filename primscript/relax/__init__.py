"""Graph functions: their IR, the BlockBuilder, passes and the virtual machine."""

from primscript.backend.driver.relax_build import build
from primscript.backend.graph.machine import VirtualMachine
from primscript.ir.graph.builder import BlockBuilder
from primscript.ir.graph.calls import call_dps_packed, call_pure_packed, call_tir
from primscript.ir.graph.expr import (
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    Expr,
    ExternFunc,
    Function,
    GlobalVar,
    If,
    MatchCast,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StringImm,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    const,
)
from primscript.ir.graph.info import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from primscript.relax import analysis, op, transform
from primscript.relax.transform import get_pipeline

# The newer names
AnyType = ObjectType = ObjectStructInfo
FuncType = FuncStructInfo
ShapeType = ShapeStructInfo
TensorType = TensorStructInfo
TupleType = TupleStructInfo
prim_value = PrimValue

__all__ = [
    "AnyType",
    "BindingBlock",
    "BlockBuilder",
    "Call",
    "Constant",
    "DataflowBlock",
    "DataflowVar",
    "Expr",
    "ExternFunc",
    "FuncStructInfo",
    "FuncType",
    "Function",
    "GlobalVar",
    "If",
    "MatchCast",
    "ObjectStructInfo",
    "ObjectType",
    "PrimStructInfo",
    "PrimValue",
    "SeqExpr",
    "ShapeExpr",
    "ShapeStructInfo",
    "ShapeType",
    "StringImm",
    "StructInfo",
    "TensorStructInfo",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "TupleStructInfo",
    "TupleType",
    "Var",
    "VarBinding",
    "VirtualMachine",
    "analysis",
    "build",
    "call_dps_packed",
    "call_pure_packed",
    "call_tir",
    "const",
    "get_pipeline",
    "op",
    "prim_value",
    "transform",
]
