"""How two struct infos relate, and what a call of a function gives."""

import enum
from collections.abc import Collection, Sequence

from primscript.ir.arith import simplify
from primscript.ir.core import E, find, replace, rewrite
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.graph import info as I
from primscript.ir.graph.info import StructInfo
from primscript.ir.passes.specialize import refold


class Fit(enum.IntEnum):
    NEVER = 0
    MAYBE = 1  # only a check at run time can tell
    ALWAYS = 2


def same_extent(a: E.PrimExpr, b: E.PrimExpr) -> Fit:
    if isinstance(a, E.IntImm) and isinstance(b, E.IntImm):
        return Fit.ALWAYS if a.value == b.value else Fit.NEVER
    if a is b or structural_equal(a, b):
        return Fit.ALWAYS
    if not a.dtype.is_int:
        return Fit.MAYBE
    gap = E.int_value(simplify(a - b))
    return Fit.MAYBE if gap is None else Fit.NEVER if gap else Fit.ALWAYS


def _same_fact(found: StructInfo, wanted: StructInfo, name: str, unknown: object) -> Fit:
    own, needed = getattr(found, name, unknown), getattr(wanted, name, unknown)
    return Fit.ALWAYS if needed in (unknown, own) else Fit.MAYBE if own == unknown else Fit.NEVER


def fits(found: StructInfo, wanted: StructInfo) -> Fit:
    """Whether a value that `found` describes is one that `wanted` describes."""
    if found is wanted or isinstance(wanted, I.ObjectStructInfo):
        return Fit.ALWAYS
    if type(found) is not type(wanted):
        return Fit.MAYBE if isinstance(found, I.ObjectStructInfo) else Fit.NEVER
    if isinstance(found, I.TupleStructInfo) and isinstance(wanted, I.TupleStructInfo):
        same_length = len(found.fields) == len(wanted.fields)
        return min(map(fits, found.fields, wanted.fields), default=Fit.ALWAYS) if same_length else Fit.NEVER
    if isinstance(found, I.FuncStructInfo) and isinstance(wanted, I.FuncStructInfo):
        return _function_fits(found, wanted)
    facts = [_same_fact(found, wanted, "dtype", ""), _same_fact(found, wanted, "ndim", -1)]
    if (extents := I.extents_of(wanted)) is not None:
        own = I.extents_of(found)
        facts += [Fit.MAYBE] if own is None else map(same_extent, own, extents)
    return min(facts)


def _function_fits(found: I.FuncStructInfo, wanted: I.FuncStructInfo) -> Fit:
    if wanted.purity and not found.purity:
        return Fit.NEVER
    if found.params is None or wanted.params is None:
        return fits(erase(found.ret, ()), wanted.ret)
    try:
        return fits(result_of_call(found, wanted.params, "it"), wanted.ret)
    except TypeMismatchError:
        return Fit.NEVER


def join(a: StructInfo, b: StructInfo) -> StructInfo:
    """The most that is known of a value that either describes."""
    if fits(b, a) is Fit.ALWAYS:
        return a
    if fits(a, b) is Fit.ALWAYS:
        return b
    match a, b:
        case I.TupleStructInfo(), I.TupleStructInfo() if len(a.fields) == len(b.fields):
            return I.TupleStructInfo(tuple(map(join, a.fields, b.fields)))
        case I.TensorStructInfo(), I.TensorStructInfo():
            shape = join(I.ShapeStructInfo(a.shape, a.ndim), I.ShapeStructInfo(b.shape, b.ndim))
            assert isinstance(shape, I.ShapeStructInfo)
            return I.TensorStructInfo(shape.values, a.dtype if a.dtype == b.dtype else "", ndim=shape.ndim)
        case I.ShapeStructInfo(), I.ShapeStructInfo():
            return I.ShapeStructInfo(None, a.ndim if a.ndim == b.ndim else -1)
        case I.PrimStructInfo(), I.PrimStructInfo() if a.dtype == b.dtype:
            return I.PrimStructInfo(a.dtype)
    return I.OBJECT


def erase(info: StructInfo, known: Collection[E.Var]) -> StructInfo:
    """Forget each shape or value that needs a size which is not in `known`."""
    if isinstance(info, I.TupleStructInfo):
        return I.TupleStructInfo(tuple(erase(field, known) for field in info.fields))
    if all(var in known for var in find(I.extents_of(info), E.Var)):
        return info
    field = {I.TensorStructInfo: "shape", I.ShapeStructInfo: "values", I.PrimStructInfo: "value"}[type(info)]
    return replace(info, **{field: None})


def find_sizes(wanted: Sequence[StructInfo], found: Sequence[StructInfo]) -> dict[E.Var, E.PrimExpr]:
    """The value in `found` of each size that stands alone in `wanted`."""
    values: dict[E.Var, E.PrimExpr] = {}
    for pattern, given in zip(wanted, found, strict=True):
        for a, b in zip(I.leaves(pattern), I.leaves(given), strict=False):
            for own, value in zip(I.extents_of(a) or (), I.extents_of(b) or (), strict=False):
                if isinstance(own, E.Var) and own.dtype.is_int == value.dtype.is_int:
                    values.setdefault(own, value)
    return values


def with_sizes(info: StructInfo, values: dict[E.Var, E.PrimExpr]) -> StructInfo:
    """`info` with its sizes replaced by `values`. What needs any other size is forgotten."""
    return rewrite(erase(info, values), refold, values)


def result_of_call(function: I.FuncStructInfo, args: Sequence[StructInfo], name: str) -> StructInfo:
    if function.params is None:
        return function.ret
    if len(args) != len(function.params):
        raise TypeMismatchError(f"{name} takes {len(function.params)} arguments, but is given {len(args)}")
    values = find_sizes(function.params, args)
    for position, (param, arg) in enumerate(zip(function.params, args, strict=True), 1):
        if fits(arg, wanted := with_sizes(param, values)) is Fit.NEVER:
            raise TypeMismatchError(f"argument {position} of {name} must be {wanted}, but is {arg}")
    return with_sizes(function.ret, values)
