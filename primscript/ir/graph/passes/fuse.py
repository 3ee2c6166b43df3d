"""Join neighbouring kernel calls into one kernel, whose schedule can then keep values in registers.

a = call_tir(matmul, (x, w)); b = call_tir(add, (a, c))   ->   b = call_tir(fused_matmul_add, (x, w, c))

A group has one result, and at most one call that reduces. That call takes the elementwise calls
after it first, and then whatever is left before it.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from primscript.ir.analysis.symbols import fresh_copy
from primscript.ir.core import Buffer, E, IRModule, PrimFunc, S, find, replace, rewrite, walk
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import reported_at
from primscript.ir.core.intrinsics import has_effects as calls_out
from primscript.ir.graph import expr as G
from primscript.ir.graph.calls import call_tir
from primscript.ir.graph.info import TensorStructInfo
from primscript.ir.graph.kernel_call import KernelCall
from primscript.ir.graph.kernels import Functions, with_scalars
from primscript.ir.graph.passes.dead_code import remove_uncalled
from primscript.ir.graph.passes.rewriting import map_blocks, map_graphs
from primscript.ir.graph.verify import has_effects, uses
from primscript.ir.passes.specialize import refold
from primscript.ir.te.prim_func import block_namer

_MOST_CALLS = 24
_MOST_INPUTS = 6  # WebGPU promises only eight buffers for a kernel
_PLAIN = (S.SeqStmt, S.For, S.Block, S.Init, S.BufferStore, S.Bind, S.Allocate)
Readers = dict[G.Var, set[G.Var | None]]  # of each variable; None stands for a sequence's result


def fuse_ops(module: IRModule) -> IRModule:
    """Only kernels of plain, unscheduled blocks are fused, so legalize the operators first."""

    def fuse(function: G.Function, functions: Functions) -> G.Function:
        readers: Readers = collections.defaultdict(set)
        for part in walk(function.body):
            if isinstance(part, G.SeqExpr | G.Binding):
                value = part.body if isinstance(part, G.SeqExpr) else part.value
                for var in uses(value.cond if isinstance(value, G.If) else value):
                    readers[var].add(getattr(part, "var", None))
        return map_blocks(function, lambda block: _fused(block, readers, functions))

    return remove_uncalled(map_graphs(module, fuse))


@dataclass(eq=False)
class _Step:
    binding: G.Binding
    call: KernelCall
    position: int
    reduces: bool
    # Whether each element of its result goes only to the same element of its group's.
    aligned: bool = True
    group: list[_Step] = field(default_factory=list)  # its result comes from the first


def _fused(block: G.BindingBlock, readers: Readers, functions: Functions) -> Iterator[G.Binding]:
    # A fused call runs where its last part stood, so it must not pass a side effect.
    for _, run in itertools.groupby(block.bindings, lambda binding: has_effects(binding.value)):
        bindings = list(run)
        steps = {b.var: step for at, b in enumerate(bindings) if (step := _step(b, at, functions))}
        _group(steps, readers)
        for binding in bindings:
            step = steps.get(binding.var)
            if step is None or len(step.group) == 1:
                yield binding
            elif step is step.group[0]:
                parts = sorted(step.group, key=lambda part: part.position)
                yield replace(binding, value=_joined(parts, functions))


def _step(binding: G.Binding, position: int, functions: Functions) -> _Step | None:
    if not G.is_call(binding.value, "call_tir"):
        return None
    with reported_at(binding.span):
        call = KernelCall.of(binding.value, functions.by_name)
    if not isinstance(call.info, TensorStructInfo) or call.sizes_found is None or not _is_plain(call.kernel):
        return None
    axes = (axis for block in S.find_statements(call.kernel.body, S.Block) for axis in block.axes)
    step = _Step(binding, call, position, any(axis.kind != "spatial" for axis in axes))
    step.group.append(step)
    return step


def _is_plain(kernel: PrimFunc) -> bool:
    stmts = list(S.walk_statements(kernel.body))
    blocks = [stmt for stmt in stmts if isinstance(stmt, S.Block)]
    stores = sum(len(S.find_statements(block, S.BufferStore)) for block in blocks)
    return (
        all(isinstance(stmt, _PLAIN) for stmt in stmts)
        and not any(s.kind != S.ForKind.SERIAL or s.annotations for s in stmts if isinstance(s, S.For))
        and not any(S.find_statements(block.body, S.For) for block in blocks)
        and stores == sum(isinstance(stmt, S.BufferStore) for stmt in stmts)
        and not any(b.strides or E.int_value(b.elem_offset) != 0 or b.dtype.lanes > 1 for b in kernel.buffers)
        and kernel.attrs.keys() <= {"global_symbol", "op_pattern", "tir.noalias"}
        and not calls_out(kernel.body)
    )


def _group(steps: dict[G.Var, _Step], readers: Readers) -> None:
    for into_reductions, step in itertools.product((False, True), reversed(steps.values())):
        var = step.binding.var
        users = [steps[reader] for reader in readers[var] if reader is not None and reader in steps]
        if not users or len(users) < len(readers[var]) or step is not step.group[0]:
            continue
        group = users[0].group
        if any(user.group is not group or (user.reduces and not into_reductions) for user in users):
            continue
        aligned = all(user.aligned and _reads_in_place(user, var) for user in users)
        reductions = [part for part in (*group, *step.group) if part.reduces]
        if len(reductions) > 1 or (any(part.reduces for part in step.group) and not aligned):
            continue
        if len(group) + len(step.group) <= _MOST_CALLS and len(_inputs(group + step.group)) <= _MOST_INPUTS:
            step.aligned = aligned
            for part in step.group:
                part.group = group
                group.append(part)


def _reads_in_place(step: _Step, var: G.Var) -> bool:
    """Whether the call reads each element of `var` just for the same element of its result."""
    shape = getattr(var.struct_info, "shape", None)
    if step.reduces or not structural_equal(shape, step.call.results[0].shape):
        return False
    params = zip(step.call.kernel.params, step.call.inputs, strict=False)
    buffers = {param for param, arg in params if arg is var}
    stores = S.find_statements(step.call.kernel.body, S.BufferStore)
    reads = ((x, store) for store in stores for x in find(store, E.BufferLoad) if x.buffer in buffers)
    return all(structural_equal(load.indices, store.indices) for load, store in reads)


def _inputs(steps: list[_Step]) -> list[G.Expr]:
    made = {step.binding.var for step in steps}
    args = dict.fromkeys(arg for step in steps for arg in step.call.inputs)
    return [arg for arg in args if arg not in made and isinstance(arg.struct_info, TensorStructInfo)]


def _joined(steps: list[_Step], functions: Functions) -> G.Call:
    def buffer(name: str, info: object) -> Buffer:
        assert isinstance(info, TensorStructInfo)
        return Buffer(name, tuple(info.shape), info.dtype)

    inputs = _inputs(steps)
    buffers = {arg: buffer(getattr(arg, "name", "constant"), arg.struct_info) for arg in inputs}
    made = [buffer(step.binding.var.name, step.call.info) for step in steps]
    buffers.update(zip((step.binding.var for step in steps), made, strict=True))
    namer = block_namer()
    stmts = [stmt for step in steps for stmt in S.statements(_instance(step, buffers, namer))]
    stmts.sort(key=lambda stmt: not isinstance(stmt, S.Allocate))
    body = S.seq(*map(S.Allocate, made[:-1]), *stmts)
    params = (*(buffers[arg] for arg in inputs), made[-1])
    kernel = PrimFunc(params, body, attrs={"tir.noalias": True}, private=True)
    kernel, scalars = with_scalars(kernel, len(inputs))
    names = [step.call.kernel.name.rstrip("0123456789") for step in steps]
    name = "_".join(["fused", *names[:4], *["etc"] * (len(names) > 4)])
    return call_tir(functions.add(kernel, name), [*inputs, *scalars], steps[-1].call.info)


def _instance(step: _Step, buffers: dict[G.Expr, Buffer], namer: Callable[[str], str]) -> S.Stmt:
    """The kernel's body on the group's buffers, with loops, blocks and buffers of its own."""
    call = step.call
    pairs = zip(call.kernel.params, (*call.inputs, step.binding.var), strict=False)
    mapping = {param: buffers[arg] for param, arg in pairs if isinstance(param, Buffer)}
    return fresh_copy(rewrite(call.kernel.body, refold, {**mapping, **(call.sizes_found or {})}), namer)
