"""Check each call between kernels, and pass the sizes that the callee's shapes need.

def scale(A: T.Buffer((n,))): ...
Module.scale(X.data)                ->   Module.scale(X.data, 8)
"""

import graphlib

from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, IRModule, Node, PrimFunc, S, find, ops, replace, rewrite, substitute
from primscript.ir.core.dtype import INT64
from primscript.ir.core.errors import ProgramError, TypeMismatchError, UnknownNameError
from primscript.ir.passes.resolve_views import view_strides


def bind_calls(module: IRModule) -> IRModule:
    kernels = module.kernels()
    callees = {name: {call.callee for call in find(func.body, E.FuncCall)} for name, func in kernels.items()}
    try:
        graphlib.TopologicalSorter(callees).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise ProgramError(f"kernels cannot be recursive, but these are: {cycle}") from None
    return module.map_kernels(lambda func: _bind_in(func, kernels) if callees[func.name] else func)


def _bind_in(func: PrimFunc, kernels: dict[str, PrimFunc]) -> PrimFunc:
    views = {match.buffer: view_strides(match) for match in S.find_statements(func.body, S.MatchBuffer)}

    def bind(item: Node) -> Node | None:
        if not isinstance(item, E.FuncCall):
            return None
        if item.callee not in kernels:
            message = f"`{item.callee}` is not a kernel here; compile the whole module"
            raise UnknownNameError(message, item.span)
        return _bind(item, kernels[item.callee], views)

    return func.with_body(rewrite(func.body, bind))


def _bind(call: E.FuncCall, callee: PrimFunc, views: dict[Buffer, list[E.PrimExpr]]) -> E.PrimExpr:
    if len(call.args) != len(callee.params):
        if len(call.args) == len(callee.params) + len(callee.sizes):
            return call
        message = f"`{callee.name}` takes {len(callee.params)} arguments, not {len(call.args)}"
        raise TypeMismatchError(message, call.span)
    arguments = list(zip(callee.params, call.args, strict=True))
    values = {p: ops.cast(arg, p.dtype) for p, arg in arguments if isinstance(p, E.Var)}
    passed = {p: arg for p, arg in arguments if isinstance(p, Buffer)}
    equalities = []
    for param, pointer in passed.items():
        for own, given in _layouts(param, pointer, views, call):
            if isinstance(own, E.Var) and own not in values:
                values[own] = ops.cast(given, own.dtype)
            else:
                equalities.append((param, own, given))
    if missing := [size for size in callee.sizes if size not in values]:
        raise ProgramError(f"the call does not say what `{missing[0].name}` of `{callee.name}` is", call.span)
    args = [passed[p] if isinstance(p, Buffer) else values[p] for p in (*callee.params, *callee.sizes)]
    result: E.PrimExpr = replace(call, args=tuple(args))
    checks = [_equal(param, substitute(own, values), given, call) for param, own, given in equalities]
    checks += [_fits(substitute(param, values), pointer, call) for param, pointer in passed.items()]
    for check in checks:
        result = result if check is None else E.Let(E.Var("checked", INT64), check, result)
    return result


def _layouts(
    param: Buffer, pointer: E.PrimExpr, views: dict[Buffer, list[E.PrimExpr]], call: E.FuncCall
) -> list[tuple[E.PrimExpr, E.PrimExpr]]:
    """The parts of a parameter's layout, each with what the argument has there."""
    pairs: list[tuple[E.PrimExpr, E.PrimExpr]] = []
    if isinstance(param.elem_offset, E.Var):
        pairs.append((param.elem_offset, ops.index(0)))
    if not isinstance(pointer, E.Address):
        return pairs
    given = pointer.buffer
    if given.dtype != param.dtype:
        message = f"`{param.name}` is {param.dtype}, but `{given.name}` is {given.dtype}"
        raise TypeMismatchError(message, call.span)
    strides = views.get(given) or given.element_strides()
    if not _is_whole(pointer, param):
        dense = replace(given, strides=()).element_strides()
        return [*pairs, *zip(dense, strides, strict=True)]
    pairs += zip(param.shape, given.shape, strict=True)
    for own, stride, size in zip(param.strides or param.element_strides(), strides, given.shape, strict=True):
        if E.int_value(size) != 1 or isinstance(own, E.Var):
            pairs.append((own, stride))
    return pairs


def _is_whole(pointer: E.Address, param: Buffer) -> bool:
    return not pointer.indices and len(pointer.buffer.shape) == len(param.shape)


def _check(index: E.PrimExpr, extent: E.PrimExpr, message: str, call: E.FuncCall) -> E.PrimExpr | None:
    known = Analyzer()
    index, extent = (known.simplify(ops.cast(value, INT64)) for value in (index, extent))
    if isinstance(index, E.IntImm) and isinstance(extent, E.IntImm):
        if not 0 <= index.value < extent.value:
            raise TypeMismatchError(message, call.span)
        return None
    return E.Call(INT64, "check_index", (index, extent, E.StringImm(message)), call.span)


def _equal(param: Buffer, own: E.PrimExpr, given: E.PrimExpr, call: E.FuncCall) -> E.PrimExpr | None:
    message = f"the argument for `{param.name}` of `{call.callee}` has another shape, or other strides"
    return _check(own - given, ops.index(1), message, call)


def _fits(param: Buffer, pointer: E.PrimExpr, call: E.FuncCall) -> E.PrimExpr | None:
    """A pointer into a buffer must leave room for the whole parameter."""
    if not isinstance(pointer, E.Address) or _is_whole(pointer, param):
        return None
    message = f"out of bounds: `{param.name}` of `{call.callee}` reaches outside `{pointer.buffer.name}`"
    room = pointer.buffer.size - param.span + 1
    return _check(pointer.buffer.offset_of(pointer.indices), room, message, call)
