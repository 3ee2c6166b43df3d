"""Skip each access of a launch whose index is out of bounds, and have the host raise for it.

    B[I[t]] = 0    ->    index = I[t]
                         if 0 <= index < 8: B[index] = 0
                         else: T.atomic_max(stray[()], 1)

An access that is proved to be in bounds is left alone. This runs once the barriers are placed, since
a guard makes threads differ.
"""

from typing import Any

from primscript.ir.analysis.access import Footprint
from primscript.ir.analysis.bounds import axis_limit, unproved
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, ops, replace
from primscript.ir.core.dtype import INT32, INT64
from primscript.ir.core.intrinsics import is_volatile
from primscript.ir.core.node import map_children, post_order
from primscript.ir.passes.gpu.threads import Host, map_launches

_Access = E.BufferLoad | E.Atomic | S.BufferStore


def guard_indices(func: PrimFunc) -> PrimFunc:
    return map_launches(func, _guard_launch)


def _guard_launch(root: S.For, host: Host) -> S.Stmt:
    doubtful = _doubtful_axes(host.footprint(root))
    if not doubtful:
        return root
    stray, seen = Buffer("stray", (), INT32), E.Var("stray")
    raises: list[S.Stmt] = []
    done: dict[int, Any] = {}
    for item in post_order(root):
        done[id(item)] = new = map_children(item, lambda part: done[id(part)])
        if isinstance(new, _Access) and item in doubtful:
            code = ops.const(len(raises) + 1)
            done[id(item)] = _guarded(new, sorted(doubtful[item]), E.Atomic("max", stray, (), code))
            raises.append(_raise_if(ops.eq(seen, code), new))
    return S.seq(S.Allocate(stray, values=(0,)), done[id(root)], S.Bind(seen, stray[()]), *raises)


def _doubtful_axes(found: Footprint) -> dict[Node, set[int]]:
    doubtful: dict[Node, set[int]] = {}
    for access in found.accesses:
        if isinstance(node := access.node, _Access):
            for axis, index in enumerate(node.indices):
                if unproved(access.context.known, axis_limit(node.buffer, axis, index, None)) != []:
                    doubtful.setdefault(node, set()).add(axis)
    return doubtful


def _guarded(access: _Access, axes: list[int], report: E.PrimExpr) -> Node:
    lets = {i: E.Var("index", i.dtype) for i in access.indices if i.dtype.lanes == 1 and is_volatile(i)}
    access = replace(access, indices=tuple(lets.get(index, index) for index in access.indices))
    inside = ops.all_of(*(_is_inside(access, axis) for axis in axes))
    if isinstance(access, S.BufferStore):
        return S.seq(*map(S.Bind, lets.values(), lets), S.when(inside, access, S.Evaluate(report)))
    result = ops.if_then_else(inside, access, E.Let(E.Var("old"), report, ops.const(0, access.dtype)))
    for index, var in reversed(lets.items()):
        result = E.Let(var, index, result)
    return result


def _is_inside(access: _Access, axis: int) -> E.PrimExpr:
    index = ops.cast(access.indices[axis], INT64)
    inside = ops.logical_and(index >= 0, index < ops.cast(access.buffer.shape[axis], INT64))
    if (mask := getattr(access, "predicate", None)) is not None:
        inside = ops.logical_or(ops.logical_not(mask), inside)
    lanes = inside.dtype.lanes
    return inside if lanes == 1 else ops.all_of(*(E.Shuffle((inside,), (lane,)) for lane in range(lanes)))


def _raise_if(condition: E.PrimExpr, access: _Access) -> S.Stmt:
    message = f"index out of bounds in `{access.buffer.name}`; `primscript.interpret` gives the index"
    failing = (ops.const(0), ops.const(0), E.StringImm(message))
    return S.when(condition, S.Evaluate(E.Call(INT32, "check_index", failing, access.span)))
