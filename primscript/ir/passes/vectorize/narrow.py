"""Keep small integers in 16 bits, so that a register holds twice as many lanes.

count: T.int32 = 0                          count: T.uint16 = 0
for d in range(3):                   ->     for d in range(3):
    count += T.int32(Image[j + d])              count = T.uint16(T.int32(count) + T.int32(Image[j + d]))

LLVM then narrows the arithmetic between the casts.
"""

from primscript.ir.analysis.symbols import stored
from primscript.ir.arith.ranges import Range, fits, value_range
from primscript.ir.core import E, Node, S, find, ops, replace, rewrite
from primscript.ir.core.dtype import DType, dtype_of
from primscript.ir.passes.vectorize.variance import locals_of

_MOST_ROUNDS = 128  # of inner loops, which are followed one round at a time


def narrow_locals(body: S.Stmt) -> S.Stmt:
    wide = [local for local in locals_of(body) if local.is_scalar and local.dtype in ("int32", "int64")]
    if find(body, E.Address) or all(load.dtype.bits > 16 for load in find(body, E.BufferLoad)):
        return body
    held: dict[object, Range] = dict.fromkeys(wide, (0, 0))
    _follow(body, held, _MOST_ROUNDS)
    narrow = {local: replace(local, dtype=kind) for local in wide if (kind := _narrow_dtype(held[local]))}

    def rule(item: Node) -> Node | None:
        if not isinstance(item, S.Allocate | S.BufferStore | E.BufferLoad) or item.buffer not in narrow:
            return None
        local = narrow[item.buffer]
        if isinstance(item, S.BufferStore):
            return replace(item, buffer=local, value=ops.cast(item.value, local.dtype))
        return replace(item, buffer=local) if isinstance(item, S.Stmt) else ops.cast(local[()], item.dtype)

    return rewrite(rewrite(body, rule), _narrow_arithmetic)


def _narrow_arithmetic(item: Node) -> Node | None:
    """`int32(a) * 77` as `int32(uint16(a) * 77)`, where the result fits."""
    if not isinstance(item, E.Add | E.Sub | E.Mul) or item.dtype not in ("int32", "int64"):
        return None
    operands = [part.value if isinstance(part, E.Cast) else part for part in (item.a, item.b)]
    is_small = (isinstance(x, E.IntImm) or (x.dtype.is_int and x.dtype.bits <= 16) for x in operands)
    if not all(is_small) or not find(item, E.BufferLoad) or not (kind := _narrow_dtype(value_range(item))):
        return None
    # These operations wrap alike in any width, so an operand itself need not fit.
    a, b = (ops.cast(operand, kind) for operand in operands)
    return E.Cast(item.dtype, type(item)(a, b))


def _narrow_dtype(values: Range) -> DType | None:
    return next((dtype_of(kind) for kind in ("uint16", "int16") if fits(values, kind)), None)


def _follow(stmt: S.Stmt, held: dict[object, Range], rounds: int) -> None:
    """Widen the range of each local to take in all that the statement may store in it."""
    if isinstance(stmt, S.Bind) and stmt.var.dtype.is_int:
        held[stmt.var] = value_range(stmt.value, held)
    elif isinstance(stmt, S.BufferStore) and stmt.buffer in held:
        ends = *value_range(stmt.value, held), *held[stmt.buffer]
        held[stmt.buffer] = min(ends), max(ends)
    count = E.int_value(stmt.extent) if isinstance(stmt, S.For) else None if isinstance(stmt, S.While) else 1
    if count is None or count > rounds:
        held |= {local: local.dtype.int_range for local in stored(stmt) if local in held}
        return
    for body in list(S.bodies(stmt)) * count:
        _follow(body, held, rounds // count)
