"""Let results that are not needed at the same time share memory.

a = R.call_tir(cls.f, (x,), ...)   ->   storage = R.memory.alloc_storage(n * 4)
                                        a = R.memory.alloc_tensor(storage, R.shape([n]), "float32")
                                        cls.f(x, a)

A result that is returned, or given to anything but a kernel, keeps memory of its own.
"""

import collections
import math
from collections.abc import Iterator
from dataclasses import dataclass

from primscript.ir.arith import Analyzer, Poly
from primscript.ir.core import E, IRModule, find, ops, replace, substitute
from primscript.ir.core.errors import reported_at
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I
from primscript.ir.graph.calls import alloc_storage, alloc_tensor
from primscript.ir.graph.kernel_call import KernelCall
from primscript.ir.graph.kernels import Functions
from primscript.ir.graph.operators.layout import VIEWS
from primscript.ir.graph.passes.rewriting import map_branches, map_graphs
from primscript.ir.graph.verify import uses


@dataclass(eq=False)
class _Storage:
    """Its size is `unit * bytes`, and it serves only tensors whose symbolic extents multiply to `unit`."""

    var: G.Var
    unit: E.PrimExpr
    key: Poly
    bytes: int = 0


def plan_memory(module: IRModule) -> IRModule:
    """The kernels are then called for their effects, so run every other pass first."""

    def plan(function: G.Function, functions: Functions) -> G.Function:
        body = _planned(function.body, functions)
        if not any(G.is_call(call, "memory.alloc_storage") for call in find(body, G.Call)):
            return function
        planned = replace(function, body=body)
        return planned.with_attr("relax.force_pure", True) if function.is_pure else planned

    return map_graphs(module, plan)


def _last_uses(bindings: list[G.Binding], result: G.Expr) -> dict[G.Var, float]:
    """For each result of a kernel, the last binding that may read it under any name."""
    sources: dict[G.Var, set[G.Var]] = collections.defaultdict(set)
    last: dict[G.Var, float] = {}
    for position, binding in enumerate([*bindings, None]):
        value = result if binding is None else binding.value
        read = {source for var in uses(value) for source in sources[var]}
        is_kernel = G.is_call(value, "call_tir")
        is_alias = not isinstance(value, G.Call | G.If) or any(G.is_call(value, name) for name in VIEWS)
        keeps = binding is None or not (is_kernel or is_alias or G.is_call(value, "shape_of"))
        for source in read:
            last[source] = math.inf if keeps else max(last[source], position)
        if binding is not None and is_kernel:
            sources[binding.var], last[binding.var] = {binding.var}, position
        elif binding is not None and is_alias:
            sources[binding.var] = read
    return last


def _assigned(bindings: list[G.Binding], result: G.Expr) -> dict[G.Var, list[_Storage]]:
    last = _last_uses(bindings, result)
    free: list[_Storage] = []
    released: dict[float, list[_Storage]] = collections.defaultdict(list)
    homes = {}
    for position, binding in enumerate(bindings):
        if last.get(binding.var, math.inf) < math.inf:
            homes[binding.var] = [_take(free, info) for info in I.leaves(binding.value.struct_info)]
            released[last[binding.var]] += homes[binding.var]
        free += released.pop(position, ())
    return homes


def _take(free: list[_Storage], info: I.StructInfo) -> _Storage:
    """The smallest free storage that is large enough, or else the largest, which grows."""
    assert isinstance(info, I.TensorStructInfo)
    size = info.dtype.itemsize * math.prod(e.value for e in info.shape if isinstance(e, E.IntImm))
    unit = ops.product(extent for extent in info.shape if not isinstance(extent, E.IntImm))
    key = Analyzer().poly(unit)
    suitable = [storage for storage in free if storage.key == key]
    if not suitable:
        return _Storage(G.Var("storage"), unit, key, size)
    chosen = min(suitable, key=lambda storage: (storage.bytes < size, abs(storage.bytes - size)))
    chosen.bytes = max(chosen.bytes, size)
    free.remove(chosen)
    return chosen


def _planned(sequence: G.SeqExpr, functions: Functions) -> G.SeqExpr:
    bindings = [map_branches(b, lambda branch: _planned(branch, functions)) for b in sequence.bindings]
    homes = _assigned(bindings, sequence.body)
    allocated: set[_Storage] = set()
    parts: list[G.Binding] = []
    for binding in bindings:
        home = homes.get(binding.var)
        parts += [binding] if home is None else _in_place(binding, home, allocated, functions)
    exposed = {b.var: G.Var(b.var.name, b.var.struct_info) for b in parts if isinstance(b.var, G.DataflowVar)}
    return substitute(replace(sequence, blocks=(G.BindingBlock(tuple(parts)),)), exposed)


def _in_place(
    binding: G.Binding, storages: list[_Storage], allocated: set[_Storage], functions: Functions
) -> Iterator[G.Binding]:
    with reported_at(binding.span):
        call = KernelCall.of(binding.value, functions.by_name)
    is_single = not isinstance(call.info, I.TupleStructInfo)
    outputs = [binding.var if is_single else G.Var(binding.var.name, info) for info in call.results]
    for storage, output, info in zip(storages, outputs, call.results, strict=True):
        if storage not in allocated:
            allocated.add(storage)
            yield G.VarBinding(storage.var, alloc_storage(storage.unit * storage.bytes), span=binding.span)
        yield G.VarBinding(output, alloc_tensor(storage.var, info.shape, info.dtype), span=binding.span)
    run = G.Call(G.GlobalVar(call.kernel.name), (*call.inputs, *outputs, *call.sizes))
    yield G.VarBinding(G.Var("_", I.NOTHING), run, span=binding.span, comments=binding.comments)
    if not is_single:
        yield G.VarBinding(binding.var, G.as_value(outputs), span=binding.span)
