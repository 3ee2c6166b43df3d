"""Work out now what depends only on constants.

w = R.permute_dims(R.const([[1, 2]]))   ->   w = R.const([[1], [2]])
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from primscript.ir.core import E, PrimFunc, find, replace, upward, walk
from primscript.ir.core.errors import Error
from primscript.ir.core.intrinsics import has_effects
from primscript.ir.core.module import IRModule, as_module
from primscript.ir.graph import expr as G
from primscript.ir.graph.info import TupleStructInfo
from primscript.ir.graph.kernel_call import KernelCall
from primscript.ir.graph.kernels import Functions
from primscript.ir.graph.mutation import find_mutations
from primscript.ir.graph.passes.legalize import as_kernel_call
from primscript.ir.graph.passes.rewriting import map_blocks, map_graphs

_SMALL = 1024  # elements: so few cost nothing to store


def fold_constants(module: IRModule) -> IRModule:
    """Some results are still made as the graph runs.

    They are those that may be written in place, and those much larger than their operands, as of R.zeros.
    """
    mutations = find_mutations(as_module(module).functions, through_externs=True)
    written = {value for mutation in mutations.values() for value, _ in mutation.written}
    return map_graphs(
        module, lambda f, functions: map_blocks(f, functools.partial(_folded, {}, written, functions))
    )


def _folded(
    known: dict[G.Expr, G.Expr], written: set[G.Expr], functions: Functions, block: G.BindingBlock
) -> Iterator[G.Binding]:
    for binding in block.bindings:
        value = None
        if isinstance(binding, G.VarBinding) and written.isdisjoint(walk(binding.value)):
            # A call that fails, perhaps in a branch that never runs, is left to fail when it does.
            with contextlib.suppress(Error):
                value = _evaluated(binding.value, known, functions)
        if value is not None:
            known[binding.var] = value
        is_computed = value is not None and isinstance(binding.value, G.Call)
        yield replace(binding, value=value) if is_computed else binding


def _constant(value: G.Expr, known: dict[G.Expr, G.Expr]) -> G.Expr | None:
    if isinstance(value, G.Tuple):
        fields = [_constant(field, known) for field in value.fields]
        return None if any(field is None for field in fields) else G.as_value(fields)
    if isinstance(value, G.ShapeExpr | G.PrimValue):
        return None if find(value, E.Var) else value
    return value if isinstance(value, G.Constant | G.GlobalVar) else known.get(value)


def _evaluated(value: G.Expr, known: dict[G.Expr, G.Expr], functions: Functions) -> G.Expr | None:
    if isinstance(value, G.TupleGetItem):
        whole = _constant(value.tuple_value, known)
        return whole.fields[value.index] if isinstance(whole, G.Tuple) else None
    if not isinstance(value, G.Call):
        return _constant(value, known)
    is_operator = isinstance(value.op, G.Op) and value.op.lower is not None
    args = _constant(G.Tuple(value.args), known) if is_operator or G.is_call(value, "call_tir") else None
    if not isinstance(args, G.Tuple) or find((value.attrs, value.sinfo_args), E.Var):
        return None
    call, scratch = replace(value, args=args.fields), Functions({})
    if is_operator:
        return _run(KernelCall.of(as_kernel_call(call, scratch), scratch.by_name))
    return _run(KernelCall.of(call, functions.by_name))


def _run(call: KernelCall) -> G.Expr | None:
    shapes = [[int(extent) for extent in info.shape] for info in call.results]
    given = sum(arg.data.size for arg in call.inputs if isinstance(arg, G.Constant))
    made = sum(int(np.prod(shape, dtype=object)) for shape in shapes)
    if made > max(2 * given, _SMALL) or has_effects(call.kernel.body):
        return None
    outputs = [np.empty(shape, info.dtype.numpy()) for shape, info in zip(shapes, call.results, strict=True)]
    kernel: PrimFunc = replace(call.kernel, private=False)
    upward.run_once(kernel, *map(_plain, call.inputs), *outputs, *map(_plain, call.sizes))
    constants = [G.Constant(output) for output in outputs]
    return G.as_value(constants) if isinstance(call.info, TupleStructInfo) else constants[0]


def _plain(value: Any) -> Any:
    return value.data if isinstance(value, G.Constant) else value.value.value
