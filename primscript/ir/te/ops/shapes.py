"""What the operators share: axes, broadcasting, and arithmetic on extents that may be symbolic."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from primscript.ir.arith import Analyzer
from primscript.ir.core import find, ops
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import BoundsError, ProgramError, TypeMismatchError
from primscript.ir.core.expr import PrimExpr, Var, int_value
from primscript.ir.core.tracing import setting
from primscript.ir.te.operations import compute
from primscript.ir.te.tensor import Tensor, as_list

P = ParamSpec("P")
R = TypeVar("R")
Shape = tuple[PrimExpr, ...]
_unproved: ContextVar[list[tuple[PrimExpr, PrimExpr]] | None] = ContextVar("unproved", default=None)


def stage(name: str, shape: Iterable[Any], element: Callable[..., Any], index: str = "ax") -> Tensor:
    """A compute with one output, whose loops are `ax0`, `ax1`..."""
    extents = tuple(shape)
    loops = [f"{index}{at}" for at in range(len(extents))]
    made: Tensor = compute(extents, element, name, varargs_names=loops)
    return made


def tidy(extent: Any, sizes: Shape | None = None) -> PrimExpr:
    """An extent, simplified. The variables in `sizes`, by default all its own, are not negative."""
    value = ops.index(extent)
    return Analyzer(find(value if sizes is None else sizes, Var)).simplify(value)


def volume(extents: Iterable[Any]) -> PrimExpr:
    return tidy(functools.reduce(ops.mul, extents, ops.index(1)))


def axis_of(axis: Any, rank: int) -> int:
    """An axis counted from the front."""
    if not hasattr(axis, "__index__"):
        raise TypeMismatchError(f"an axis is an integer, not {axis!r}")
    if not -rank <= int(axis) < rank:
        raise BoundsError(f"axis {axis} is out of bounds for {rank} dimensions")
    return int(axis) % rank


def axes_of(axes: Any, rank: int) -> list[int]:
    """Distinct axes, in the order given. None is all of them."""
    given = range(rank) if axes is None else axes if isinstance(axes, Iterable) else [axes]
    found = [axis_of(axis, rank) for axis in given]
    if len(set(found)) != len(found):
        raise ProgramError(f"an axis is repeated in {axes}")
    return found


def each(value: Any, count: int, what: str) -> list[Any]:
    """A value for each of `count` dimensions, from that many or from one."""
    values = list(value) if isinstance(value, Iterable) else [value]
    if len(values) not in (1, count):
        raise TypeMismatchError(f"{what} needs 1 or {count} values, but has {len(values)}")
    return values * count if len(values) == 1 else values


def with_rank(tensor: Tensor, rank: int, user: str) -> Shape:
    if len(shape := tensor.shape) != rank:
        raise TypeMismatchError(f"{user} needs {rank} dimensions, but `{tensor.name}` has shape {shape}")
    return shape


def agreed(a: PrimExpr, b: PrimExpr, *owners: Any) -> PrimExpr:
    """An extent that two shapes must share.

    If only a call can tell, it is the greater, so that a mismatch fails a bounds check.
    """
    gap = int_value(tidy(a - b))
    if gap:
        shapes = " and ".join(str(getattr(owner, "shape", owner)) for owner in owners)
        raise TypeMismatchError(f"the shapes {shapes} do not fit together: {a} is not {b}")
    pairs = _unproved.get()
    if gap is None and pairs is not None and not any(structural_equal((a, b), pair) for pair in pairs):
        pairs.append((a, b))
    return a if gap == 0 else tidy(ops.maximum(a, b))


def divides(count: Any, extent: PrimExpr) -> bool:
    """False if the extent is no multiple of `count`. If only a call can tell, it checks as for `agreed`."""
    rest = tidy(extent % count)
    if int_value(rest) is None:
        agreed(rest, ops.index(0))
    return not int_value(rest)


def unproved_extents() -> contextlib.AbstractContextManager[list[tuple[PrimExpr, PrimExpr]]]:
    """Collect the pairs of extents that `agreed` cannot prove equal."""
    return setting(_unproved, [])


def checking_extents(operator: Callable[P, R]) -> Callable[P, R]:
    """For an operator that no bounds check protects: its kernel asserts what `agreed` cannot prove."""

    @functools.wraps(operator)
    def checked(*args: P.args, **options: P.kwargs) -> R:
        if _unproved.get() is not None:  # a graph, or the operator around this one, will check them
            return operator(*args, **options)
        with unproved_extents() as pairs:
            result = operator(*args, **options)
        for tensor in as_list(result):
            about = f"the shapes given to `{tensor.op.name}` do not fit together"
            tensor.op.assertions += [(ops.eq(a, b), f"{about}: {a} is not {b}") for a, b in pairs]
        return result

    return checked


def broadcast_shape(*shapes: Shape, owners: Sequence[Tensor] = ()) -> Shape:
    extents = []
    for at in range(-max(map(len, shapes)), 0):
        found = [shape[at] for shape in shapes if len(shape) >= -at]
        wide = [extent for extent in found if int_value(extent) != 1] or found
        extents.append(functools.reduce(lambda a, b: agreed(a, b, *(owners or shapes)), wide))
    return tuple(extents)


def broadcast_indices(shape: Shape, indices: Sequence[PrimExpr], whole: Shape) -> list[Any]:
    """The indices into `shape` for those into the shape `whole` that it is broadcast to."""
    skipped = len(whole) - len(shape)
    triples = zip(shape, indices[skipped:], whole[skipped:], strict=True)
    return [0 if int_value(own) == 1 and int_value(full) != 1 else index for own, index, full in triples]


def replaced(items: Sequence[Any], at: int, *new: Any) -> list[Any]:
    """The items, with any number of others in place of one."""
    return [*items[:at], *new, *items[at + 1 :]]


def get_const_tuple(shape: Iterable[Any]) -> tuple[Any, ...]:
    """A shape with its constant extents as Python integers."""
    return tuple(e if int_value(e) is None else int_value(e) for e in map(tidy, shape))


def get_const_int(extent: Any) -> int:
    """A constant extent as a Python integer."""
    value = int_value(tidy(extent))
    if value is None:
        raise ProgramError(f"`{extent}` is not a constant")
    return value
