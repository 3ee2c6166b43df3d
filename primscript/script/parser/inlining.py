"""A call of one kernel from another that shares no module with it. The callee's body takes its place."""

from typing import Any

from primscript.ir.analysis.symbols import fresh_copy
from primscript.ir.core import Buffer, E, PrimFunc, S, calling, find, ops, replace, rewrite
from primscript.ir.core.buffer import SCALAR, BufferRegion, Range
from primscript.ir.core.errors import ScriptError, TypeMismatchError
from primscript.ir.core.generic import GenericKernel, arguments_of, variant_for
from primscript.ir.passes.exits import with_result_parameter, without_returns
from primscript.ir.passes.specialize import refold
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir import statements
from primscript.script.ir_builder.tir.frames import append, emit
from primscript.script.ir_builder.tir.loops import known_here
from primscript.script.parser import arrays


def inline_kernel(callee: PrimFunc | GenericKernel, args: list[Any], options: dict[str, Any]) -> Any:
    args, options = list(map(_as_buffer, args)), {name: _as_buffer(arg) for name, arg in options.items()}
    if isinstance(callee, GenericKernel):
        given = arguments_of(callee, args, options)
        callee, args, options = variant_for(callee, given), [arg for arg in given if arg is not None], {}
    names = [param.name for param in calling.inputs_of(callee)]
    defaults = callee.attrs.get(calling.DEFAULTS, {})
    values = _bind(callee, calling.bind_arguments(callee.name, names, defaults, args, options))
    callee = with_result_parameter(callee)
    results, kinds = [], callee.attrs.get(calling.RESULTS, "none")
    for param, kind in zip(calling.results_of(callee), calling.result_kinds(kinds), strict=True):
        scope = SCALAR if kind == "scalar" else "global"
        values[param] = own = replace(rewrite(param, refold, values), storage_scope=scope)
        emit(S.Allocate, own)
        results.append(own[()] if kind == "scalar" else own)
    for stmt in S.statements(without_returns(fresh_copy(rewrite(callee.body, refold, values)))):
        append(IRBuilder.current(), stmt)
    return calling.returned(kinds, results) if results else None


def _as_buffer(value: Any) -> Any:
    if isinstance(value, arrays.Computed):
        return arrays.stored(value, "argument")
    if not isinstance(value, BufferRegion):
        return value
    part = arrays.pinned(value)
    if any(isinstance(each, Range) and each.step != 1 for each in part.region):
        raise ScriptError("a kernel takes no slice with a step; copy it to a buffer, or use a function")
    view = Buffer(f"{part.buffer.name}_part", arrays.sizes_of(part), part.buffer.dtype)
    emit(S.MatchBuffer, BufferRegion(part.buffer, part.region), view)
    return view


def _bind(callee: PrimFunc, args: list[Any]) -> dict[Any, Any]:
    """What each parameter and size of the callee stands for."""
    values: dict[Any, Any] = {}
    passed = []
    for param, arg in zip(callee.params, args, strict=False):
        what = f"`{param.name}` of `{callee.name}`"
        if isinstance(param, E.Var):
            value = ops.assignable(arg.data if isinstance(arg, Buffer) else arg, param.dtype, what)
            is_simple = isinstance(value, E.Var | E.IntImm | E.FloatImm | E.Address)
            values[param] = value if is_simple else statements.bind(value, var=replace(param))
        elif not isinstance(arg, Buffer) or arg.dtype != param.dtype:
            found = f"a buffer of {arg.dtype}" if isinstance(arg, Buffer) else f"`{arg}`"
            raise TypeMismatchError(f"{what} takes a buffer of {param.dtype}, but is given {found}")
        else:
            values[param] = arg
            passed.append((param, arg, what))
    pairs: list[tuple[E.PrimExpr, E.PrimExpr]] = []
    for param, arg, _ in passed:
        pairs += zip((*param.shape, *param.strides), (*arg.shape, *arg.element_strides()), strict=False)
    for own, given in sorted(pairs, key=lambda pair: len(find(pair[0], E.PrimExpr))):
        if len(unknown := [var for var in find(own, E.Var) if var not in values]) == 1:
            values[unknown[0]] = _solved(own, unknown[0], given, values)
    for param, arg, what in passed:
        arrays.require_shape(arg.shape, [rewrite(n, refold, values) for n in param.shape], what)
    return values


def _solved(extent: E.PrimExpr, size: E.Var, given: E.PrimExpr, values: dict[Any, Any]) -> E.PrimExpr:
    """The size at which a linear extent is `given`."""
    base, following = (rewrite(extent, refold, values | {size: ops.const(n, size.dtype)}) for n in (0, 1))
    return known_here().simplify(ops.cast((given - base) // (following - base), size.dtype))
