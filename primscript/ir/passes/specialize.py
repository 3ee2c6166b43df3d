"""Fix some of a kernel's scalars, sizes or shapes.

def f(A: T.Buffer((n,)), k: T.int32): ...   with {n: 8, k: 2}   ->   def f(A: T.Buffer((8,))): ...
"""

from collections.abc import Mapping
from typing import Any

from primscript.ir.arith import simplify
from primscript.ir.core import Buffer, E, Node, PrimFunc, ops, replace, rewrite, substitute
from primscript.ir.core.calling import DEFAULTS
from primscript.ir.core.errors import ProgramError, TypeMismatchError, UnknownNameError


def specialize(func: PrimFunc, param_map: Mapping[Any, Any]) -> PrimFunc:
    values: dict[E.Var, E.PrimExpr] = {}
    pairs: list[tuple[E.PrimExpr, E.PrimExpr]] = []
    for key, value in param_map.items():
        symbol = _lookup(func, key)
        if isinstance(symbol, E.Var):
            pairs.append((symbol, ops.assignable(value, symbol.dtype, f"`{symbol.name}`")))
        else:
            pairs += _shape_pairs(symbol, value)
    for own, given in pairs:
        if isinstance(own, E.Var):
            values.setdefault(own, ops.cast(given, own.dtype))
    for own, given in pairs:
        fixed = substitute(own, values)
        if own.dtype.is_int and E.int_value(simplify(fixed - given)) != 0:
            raise ProgramError(f"cannot specialize `{own}` to {given}: it is {simplify(fixed)}")
    kept = replace(func, params=tuple(param for param in func.params if param not in values))
    names = {param.name for param in kept.params}
    defaults = {name: value for name, value in func.attrs.get(DEFAULTS, {}).items() if name in names}
    kept = kept.with_attr(DEFAULTS, defaults) if defaults else kept.without_attr(DEFAULTS)
    return rewrite(kept, refold, values)


def refold(item: Node) -> Node | None:
    """A rewrite rule that folds what a substitution has made constant."""
    if isinstance(item, E.Binary):
        return ops.fold(type(item), item.a, item.b)
    if isinstance(item, E.Select) and isinstance(item.condition, E.IntImm):
        return item.true_value if item.condition.value else item.false_value
    return ops.cast(item.value, item.dtype) if isinstance(item, E.Cast) else None


def _lookup(func: PrimFunc, key: Any) -> E.Var | Buffer:
    symbols = [*func.params, *func.sizes]
    name = key if isinstance(key, str) else getattr(key, "__name__", None)
    for symbol in symbols:
        if symbol is key or symbol.name == name:
            return symbol
    choices = ", ".join(symbol.name for symbol in symbols)
    raise UnknownNameError(f"`{func.name}` has no parameter or size {key!r}; it has {choices}")


def _shape_pairs(buffer: Buffer, value: Any) -> list[tuple[E.PrimExpr, E.PrimExpr]]:
    shape = ops.shape(getattr(value, "shape", value))
    if len(shape) != len(buffer.shape) or str(getattr(value, "dtype", buffer.dtype)) != buffer.dtype:
        declared = f"{buffer.ndim} dimensions of {buffer.dtype}"
        raise TypeMismatchError(f"`{buffer.name}` has {declared}, unlike {value!r}")
    pairs = list(zip(buffer.shape, shape, strict=True))
    if isinstance(value, Buffer):
        pairs += zip(buffer.strides, value.element_strides(), strict=False)
        pairs.append((buffer.elem_offset, value.elem_offset))
    return pairs
