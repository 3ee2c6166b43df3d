"""Replace each operator with a call of a kernel. Equal kernels are shared.

y = R.exp(x)   ->   y = R.call_tir(cls.exp, (x,), R.Tensor((n,), "float32"))

Extents that must agree, and cannot be proved to, get an R.match_cast before the call.
"""

from collections.abc import Collection, Iterator
from typing import Any

from primscript.ir.core import E, IRModule, find, ops, replace
from primscript.ir.core.errors import ProgramError, reported_at
from primscript.ir.graph import expr as G
from primscript.ir.graph.info import PrimStructInfo
from primscript.ir.graph.kernels import Functions, call_te
from primscript.ir.graph.operators.define import completed, is_complete, operand_kinds
from primscript.ir.graph.passes.rewriting import map_blocks, map_graphs
from primscript.ir.te.ops.shapes import unproved_extents


def legalize_ops(module: IRModule, skip_ops: Collection[str] = ()) -> IRModule:
    """The operators named in `skip_ops` stay, but their operands' unknown extents get sizes too."""

    def legalize(function: G.Function, functions: Functions) -> G.Function:
        return map_blocks(function, lambda block: _legalized(block, functions, skip_ops))

    return map_graphs(module, legalize)


def _legalized(block: G.BindingBlock, functions: Functions, skipped: Collection[str]) -> Iterator[G.Binding]:
    kind = G.DataflowVar if isinstance(block, G.DataflowBlock) else G.Var
    for binding in block.bindings:
        call = binding.value
        if not (isinstance(call, G.Call) and isinstance(call.op, G.Op) and call.op.lower):
            yield binding
            continue
        with reported_at(binding.span):
            args = []
            for arg in call.args:
                if not is_complete(arg.struct_info):
                    yield (cast := _with_sizes(arg, kind, call.op, binding))
                    arg = cast.var
                args.append(arg)
            sized = replace(call, args=tuple(args))
            if call.op.name not in skipped:
                with unproved_extents() as pairs:
                    sized = as_kernel_call(sized, functions)
                if pairs:
                    wanted, found = (G.ShapeExpr(side) for side in zip(*pairs, strict=True))
                    var = kind(f"{call.op.make.__name__}_extents", wanted.struct_info)
                    yield G.MatchCast(var, found, wanted.struct_info, span=binding.span)
            yield replace(binding, value=sized)


def _with_sizes(arg: G.Expr, kind: type[G.Var], op: G.Op, user: G.Binding) -> G.MatchCast:
    info = completed(arg.struct_info)
    if not is_complete(info):
        raise ProgramError(
            f"R.{op.name} needs the rank and the dtype of its operands to make a kernel, but one is {info}; "
            "describe it with R.match_cast first"
        )
    return G.MatchCast(kind(f"{getattr(arg, 'name', 'value')}_sized", info), arg, info, span=user.span)


def as_kernel_call(call: G.Call, functions: Functions) -> G.Call:
    """The call of a kernel that does what an operator's call does."""
    op = call.op
    assert isinstance(op, G.Op) and op.lower
    lower = op.lower
    args: list[Any] = list(call.args)
    # Beside a number of another dtype, a constant must stay the tensor that decides the result's.
    if not any(isinstance(arg.struct_info, PrimStructInfo) for arg in args):
        args = list(map(_inlined, args, operand_kinds(op)))
    name = op.name.rpartition(".")[2]
    return call_te(functions, name, lambda *operands: lower(call, list(operands)), args, find(call, E.Var))


def _inlined(arg: G.Expr, kind: str) -> Any:
    if kind == "Element" and isinstance(arg, G.Constant) and not arg.data.ndim:
        return ops.const(arg.data.item(), arg.data.dtype)
    return arg
