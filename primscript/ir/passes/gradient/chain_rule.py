"""The chain rule within one expression."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

from primscript.ir.analysis.symbols import loaded
from primscript.ir.core import Buffer, E, Node, S, find, ops, rewrite, substitute
from primscript.ir.core.dtype import FLOAT32, DType
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.expr import PrimExpr
from primscript.ir.core.intrinsics import INTRINSICS, call
from primscript.ir.core.node import children, post_order
from primscript.ir.passes.gradient.forward import cannot


def _extreme(ahead: PrimExpr, g: PrimExpr, a: PrimExpr, b: PrimExpr) -> tuple[PrimExpr, ...]:
    """A tie shares the gradient, except with a constant: as in PyTorch, relu has the slope 0 at 0."""
    tie = 0.0 if E.FloatImm in (type(a), type(b)) else g * 0.5
    is_tied = ops.eq(a, b)
    return tuple(ops.select(is_tied, tie, ops.select(ahead, *shares)) for shares in ((g, 0.0), (0.0, g)))


# From the result's gradient, the result and the operands: each operand's gradient.
_RULES: dict[object, Callable[..., tuple[Any, ...]]] = {
    E.Cast: lambda g, r, a: (g,),
    E.Add: lambda g, r, a, b: (g, g),
    E.Sub: lambda g, r, a, b: (g, -g),
    E.Mul: lambda g, r, a, b: (g * b, g * a),
    E.Div: lambda g, r, a, b: (g / b, -(g / b) * r),
    E.FloorDiv: lambda g, r, a, b: (None, None),
    E.FloorMod: lambda g, r, a, b: (g, -g * (a // b)),
    E.Mod: lambda g, r, a, b: (g, -g * call("trunc", a / b)),
    E.Max: lambda g, r, a, b: _extreme(a > b, g, a, b),
    E.Min: lambda g, r, a, b: _extreme(a < b, g, a, b),
}


def wide(dtype: DType) -> DType:
    """Gradients of 16-bit floats are computed and summed in float32."""
    return ops.promote(dtype, FLOAT32)


def is_active(expr: Any, adjoints: Mapping[Any, Any]) -> bool:
    """Whether it changes with something that has an adjoint."""
    return expr in _active_parts(expr, adjoints)


def _active_parts(expr: PrimExpr, adjoints: Mapping[Any, Any]) -> set[Node]:
    found: set[Node] = set()
    for item in post_order(expr, lambda item: not isinstance(item, E.BufferLoad)):
        if isinstance(item, E.BufferLoad | E.Var):
            found.update([item] * (getattr(item, "buffer", item) in adjoints))
        elif not found.isdisjoint(children(item)):
            if isinstance(item, E.Call) and item.op not in INTRINSICS:
                raise cannot(f"`{item.op}`, which has no derivative", item.span)
            found.update([item] * item.dtype.is_float)  # type: ignore[attr-defined]
    return found


def added(adjoint: Buffer, indices: tuple[PrimExpr, ...], value: PrimExpr) -> S.BufferStore:
    return S.BufferStore(adjoint, E.Add(adjoint[indices], ops.cast(value, adjoint.dtype)), indices)


def summand(store: S.BufferStore) -> PrimExpr | None:
    """x, if the store is `B[i] = B[i] + x` in any spelling."""
    own = [load for load in find(store.value, E.BufferLoad) if load.buffer is store.buffer]
    if len(own) != 1 or not structural_equal(own[0].indices, store.indices):
        return None
    term: Any = store.value
    while isinstance(term, E.Add | E.Sub | E.Cast) and term.dtype.is_float:
        inner, *others = (part for part in children(term) if store.buffer in loaded(part))
        if others or (isinstance(term, E.Sub) and inner is term.b):
            return None
        term = inner
    return substitute(store.value, {term: ops.const(0, term.dtype)}) if term is own[0] else None


def propagate(expr: PrimExpr, gradient: PrimExpr, adjoints: Mapping[Any, Buffer]) -> S.Stmt:
    """Statements that add the expression's gradient to the adjoints of what it reads."""
    active, steps = _active_parts(expr, adjoints), list[S.Stmt]()

    def let(name: str, value: PrimExpr) -> PrimExpr:
        if not value.plan.children or (isinstance(value, E.BufferLoad) and not value.indices):
            return value
        steps.append(S.Bind(var := E.Var(name, value.dtype), value))
        return var

    # The arms of a choice are evaluated only if they are chosen, and so are their gradients.
    opened = {item for item in active if not isinstance(item, E.Select | E.BufferLoad)}
    order: list[Any] = post_order(expr, opened.__contains__)
    uses = collections.Counter(part for item in order for part in children(item))
    values: dict[Node, PrimExpr] = {}

    def named(item: Any) -> Any:
        return rewrite(item, mapping=values, enter=lambda part: not isinstance(part, E.BufferLoad))

    for item in order:
        if isinstance(item, E.Call | E.Div | E.Select) or uses[item] > 1:
            values[item] = let(getattr(item, "op", "value"), named(item))
    gradients = {expr: gradient}
    for item in (item for item in reversed(order) if item in gradients and item in active):
        g = ops.cast(gradients[item], wide(item.dtype))
        if isinstance(item, E.BufferLoad | E.Var):
            steps.append(added(adjoints[getattr(item, "buffer", item)], getattr(item, "indices", ()), g))
            continue
        if isinstance(item, E.Select | E.Min | E.Max) or len(active.intersection(children(item))) > 1:
            g = let("grad", g)
        if isinstance(item, E.Select):
            arms = (propagate(arm, g, adjoints) for arm in (item.true_value, item.false_value))
            steps.append(S.when(item.condition, *arms))
            continue
        result, *operands = (ops.cast(named(part), g.dtype) for part in (item, *children(item)))
        for part, share in zip(children(item), _shares(item, g, result, operands), strict=True):
            if share is not None:
                gradients[part] = gradients[part] + share if part in gradients else share  # type: ignore[index]
    return S.seq(*steps)


def _shares(item: PrimExpr, g: PrimExpr, result: PrimExpr, operands: list[PrimExpr]) -> tuple[Any, ...]:
    if not isinstance(item, E.Call):
        return _RULES[type(item)](g, result, *operands)
    derivative = INTRINSICS[item.op].derivative
    if derivative is None:  # a step function
        return (None,) * len(operands)
    slopes = derivative(result, *operands)
    slopes = slopes if isinstance(slopes, tuple) else (slopes,)
    return tuple(None if slope is None else g * slope for slope in slopes)
