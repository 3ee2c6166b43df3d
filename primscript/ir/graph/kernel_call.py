"""Matching the arguments of an `R.call_tir` with the parameters of its kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from primscript.ir.core import Buffer, E, PrimFunc, S, find, ops, replace, rewrite
from primscript.ir.core.calling import DEFAULTS, RESULTS, inputs_of
from primscript.ir.core.dtype import INT64
from primscript.ir.core.errors import ProgramError, TypeMismatchError, UnknownKeyError, suggest
from primscript.ir.core.module import BaseFunc
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I
from primscript.ir.graph.compare import Fit, fits
from primscript.ir.passes.specialize import refold


@dataclass
class KernelCall:
    """An `R.call_tir`, taken apart and checked against its kernel."""

    kernel: PrimFunc
    inputs: tuple[G.Expr, ...]
    info: I.StructInfo
    results: list[I.TensorStructInfo]
    sizes: list[G.PrimValue]
    # The value of each of the kernel's sizes and scalars, if the arguments are proved to fit.
    sizes_found: dict[E.Var, E.PrimExpr] | None

    @staticmethod
    def of(call: Any, functions: Mapping[str, BaseFunc]) -> KernelCall:
        callee, inputs, *more = call.args
        name, info = callee.name_hint, call.struct_info
        if not isinstance(kernel := functions.get(name), PrimFunc):
            raise UnknownKeyError(f"the module has no kernel `{name}`{suggest(name, functions)}")
        results: list[Any] = I.leaves(info)
        sizes = [G.PrimValue(size) for shape in more for size in shape.values]
        defaults, left = kernel.attrs.get(DEFAULTS, {}), inputs_of(kernel)[len(inputs) :]
        if RESULTS in kernel.attrs and all(param.name in defaults for param in left):
            omitted = (G.PrimValue(ops.const(defaults[param.name], param.dtype)) for param in left)
            inputs = replace(inputs, fields=(*inputs.fields, *omitted))
        given = [*(arg.struct_info for arg in inputs.fields), *results, *(size.struct_info for size in sizes)]
        found = _match(kernel, given)
        stored = {store.buffer for store in S.find_statements(kernel.body, S.BufferStore)}
        if written := [param.name for param in kernel.params[: len(inputs)] if param in stored]:
            fault = f"`{kernel.name}` writes to `{written[0]}`"
            raise ProgramError(f"R.call_tir must leave its inputs alone, but {fault}")
        return KernelCall(kernel, inputs.fields, info, results, sizes, found)


def _match(kernel: PrimFunc, given: list[I.StructInfo]) -> dict[E.Var, E.PrimExpr] | None:
    if len(given) != len(kernel.params):
        names = ", ".join(param.name for param in kernel.params)
        takes = f"`{kernel.name}` takes {len(kernel.params)} arguments ({names})"
        raise TypeMismatchError(f"{takes}, but with its results it is given {len(given)}")
    pairs = list(zip(kernel.params, given, strict=True))
    values: dict[E.Var, E.PrimExpr] = {}
    for param, info in pairs:
        for own, value in zip(getattr(param, "shape", [param]), I.extents_of(info) or (), strict=False):
            if isinstance(own, E.Var) and own.dtype.is_number and own.dtype.is_float >= value.dtype.is_float:
                values.setdefault(own, value)
    narrowed = {var: ops.cast(value, var.dtype) for var, value in values.items()}
    is_proved = all(var in values for var in find(kernel.params, E.Var))
    for param, info in pairs:
        if isinstance(param, Buffer) and param.dtype.lanes == 1:
            is_known = all(var in values for var in find(param.shape, E.Var))
            shape = [_widened(extent, values) for extent in param.shape] if is_known else None
            wanted = I.TensorStructInfo(shape, param.dtype, ndim=len(param.shape))
            if (fit := fits(info, wanted)) is Fit.NEVER:
                raise TypeMismatchError(f"`{param.name}` of `{kernel.name}` must be {wanted}, but is {info}")
            is_proved = is_proved and fit is Fit.ALWAYS
    return narrowed if is_proved else None


def _widened(extent: E.PrimExpr, values: dict[E.Var, E.PrimExpr]) -> E.PrimExpr:
    """A kernel's extent, of any integer type, in terms of the graph's sizes."""
    narrow = {var: ops.cast(values[var], var.dtype) for var in find(extent, E.Var)}
    return ops.cast(values[extent] if isinstance(extent, E.Var) else rewrite(extent, refold, narrow), INT64)
