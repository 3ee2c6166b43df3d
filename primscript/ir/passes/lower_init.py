"""Turn each reduction's `T.init()` into plain statements, ahead of its loops where that is safe.

for i, k in T.grid(4, n):                     for i in range(4):
    with T.sblock():                              B[i] = 0
        with T.init(): B[i] = 0          ->       for k in range(n):
        B[i] += A[i, k]                               B[i] += A[i, k]

So a reduction over nothing still writes its initial value.
"""

from collections.abc import Iterable, Sequence

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.coverage import covers
from primscript.ir.analysis.symbols import symbols
from primscript.ir.arith import Analyzer, Poly
from primscript.ir.arith.injective import Agreement, determined
from primscript.ir.core import E, PrimFunc, S, find, ops, replace, substitute
from primscript.ir.passes.walker import Walker


def lower_init(func: PrimFunc) -> PrimFunc:
    has_init = S.find_statements(func.body, S.Init)
    return _Lowering().run(func) if has_init else func


def paths_to_blocks(stmt: S.Stmt, above: tuple[S.For, ...] = ()) -> list[tuple[tuple[S.For, ...], S.Block]]:
    """The blocks that only loops separate from `stmt`, each with those loops."""
    if isinstance(stmt, S.Block):
        return [(above, stmt)]
    if isinstance(stmt, S.For):
        return paths_to_blocks(stmt.body, (*above, stmt))
    parts = stmt.seq if isinstance(stmt, S.SeqStmt) else ()
    return [path for part in parts for path in paths_to_blocks(part, above)]


def loop_variables(block: S.Block, reduce: bool) -> set[E.Var]:
    """The variables that the block's reduce axes, or its other ones, depend on."""
    return set(find(tuple(axis.value for axis in block.axes if (axis.kind == "reduce") == reduce), E.Var))


def split_predicate(block: S.Block, variables: Iterable[object]) -> tuple[list[E.PrimExpr], list[E.PrimExpr]]:
    """The tests of the block's predicate that use any of the variables, and the others."""
    chosen, tests = set(variables), ops.conjuncts(block.predicate)
    using = [test for test in tests if not chosen.isdisjoint(find(test, E.Var))]
    return using, [test for test in tests if chosen.isdisjoint(find(test, E.Var))]


def init_nest(block: S.Block, loops: Sequence[S.For], name: str, suffix: str = "") -> S.Stmt:
    """The block's init as a block of its own, under copies of those `loops` that it needs."""
    axes = [axis for axis in block.axes if axis.kind != "reduce"]
    spatial = loop_variables(block, reduce=False)
    kept = [loop for loop in loops if loop.loop_var in spatial]
    dropped = {loop.loop_var for loop in loops} - spatial
    guard = ops.all_of(*split_predicate(block, dropped)[1])
    made = S.Block(name, tuple(axes), guard, _init_alone(block), annotations=block.annotations)
    fresh: dict[E.Var, E.PrimExpr] = {axis.var: axis.start for axis in block.axes if axis.kind == "reduce"}
    fresh |= {axis.var: E.Var(axis.var.name, axis.var.dtype) for axis in axes}
    fresh |= {loop.loop_var: E.Var(loop.loop_var.name + suffix, loop.loop_var.dtype) for loop in kept}
    return substitute(S.nest([replace(loop, annotations={}) for loop in kept], made), fresh)


def _init_alone(block: S.Block) -> S.Stmt:
    """The init, after what it needs of the statements ahead of it. The others belong to each step."""
    parts = S.statements(block.body)
    kept = S.seq(block.init)
    for part in reversed(parts[: next(at for at, part in enumerate(parts) if isinstance(part, S.Init))]):
        used = symbols(kept)
        spare_let = isinstance(part, S.Bind) and part.var not in used
        spare_store = isinstance(part, S.BufferStore) and part.buffer not in used
        kept = kept if spare_let or spare_store else S.seq(part, kept)
    return kept


def why_init_must_stay(known: Analyzer, loops: Sequence[S.For], block: S.Block) -> str | None:
    """Why the block's init cannot run ahead of `loops`, outside which `known` holds."""
    spatial, reduce = loop_variables(block, reduce=False), loop_variables(block, reduce=True)
    variables = {loop.loop_var for loop in loops}
    for loop in loops:
        if E.int_value(loop.extent) == 1:
            continue
        if loop.loop_var in spatial & reduce:
            return f"loop `{loop.loop_var.name}` runs over both spatial and reduce axes"
        if loop.loop_var not in spatial | reduce:
            return f"loop `{loop.loop_var.name}` repeats the whole reduction"
        bounds = find((loop.start, loop.stop), E.Var)
        if loop.loop_var in spatial and not (variables - spatial).isdisjoint(bounds):
            return f"the bounds of loop `{loop.loop_var.name}` depend on the reduction"
    inside = known.enter_all(loops)
    first = {loop.loop_var: known.poly(loop.start) for loop in loops if loop.loop_var not in spatial}
    for axis in block.axes_of("reduce"):
        if inside.substitute(inside.poly(axis.value), first) != inside.poly(axis.start):
            return f"`{axis.var.name}` does not start inside these loops"
    if not visits_once(inside, block, variables):
        return "its loops visit some points more than once"
    return _why_guard_blocks(inside, block, first) or _why_data_blocks(known, loops[0], block)


def visits_once(known: Analyzer, block: S.Block, loops: set[E.Var]) -> bool:
    """Whether the loops, inside which `known` holds, never bring the block to one point twice."""
    known = known.assume(block.predicate)
    return loops <= determined(known, [Agreement(known.poly(axis.value)) for axis in block.axes], loops)


def _why_guard_blocks(known: Analyzer, block: S.Block, first: dict[E.Var, Poly]) -> str | None:
    for test in split_predicate(block, first)[0]:
        facts, complete = known.implied(test)
        nonempty = known.with_facts(*(known.poly(axis.extent) - 1 for axis in block.axes_of("reduce")))
        if not complete or not all(nonempty.nonnegative(known.substitute(fact, first)) for fact in facts):
            return f"`{test}` may skip the reduction's first step"
    return None


def _why_data_blocks(known: Analyzer, loop: S.For, block: S.Block) -> str | None:
    found = footprint(loop, known)
    own = {id(stmt) for stmt in S.walk_statements(block)}
    for access in found.accesses:
        if access.context.init_of is not block:
            continue
        group = found.by_buffer.get(access.buffer)
        if group is None:
            return f"`{access.buffer.name}` exists only inside the loop"
        others = [a for a in group if access.is_write or a.is_write]
        strangers = [a for a in others if id(a.context.block) not in own]
        later = group[group.index(access) + 1 :]
        if any(a.is_write or not (a in later and covers(access, a)) for a in strangers):
            return f"another block under the loop also uses `{access.buffer.name}`"
        if any(a.context.block is block is access.context.block and a.polys != access.polys for a in others):
            return f"it uses several elements of `{access.buffer.name}`"
    bound = {stmt.var for stmt in S.find_statements(loop, S.Bind) if id(stmt) not in own}
    if found.effects or not bound.isdisjoint(find((block.init, block.predicate, block.axes), E.Var)):
        return "the loop holds a let, an external call or an early exit"
    return None


def without_init(block: S.Block) -> S.Block:
    return replace(block, body=block.update)


class _Lowering(Walker):
    def __init__(self) -> None:
        self.seen: set[object] = set()

    def statement(self, stmt: S.Stmt, known: Analyzer) -> S.Stmt:
        if isinstance(stmt, S.Block) and stmt.init is not None:
            at_start = ops.all_of(*(ops.eq(axis.var, axis.start) for axis in stmt.axes_of("reduce")))
            parts = S.statements(stmt.body)
            guarded = (S.when(at_start, part.body) if isinstance(part, S.Init) else part for part in parts)
            stmt = replace(stmt, body=S.seq(*guarded))
        ahead = []
        for loops, block in paths_to_blocks(stmt) if isinstance(stmt, S.For) else ():
            reduces = block.init is not None and loops[0].loop_var in loop_variables(block, reduce=True)
            if reduces and block.token not in self.seen:
                self.seen.add(block.token)
                ahead.append(self.hoist(known, loops, block))
        for _, old in ahead:
            stmt = stmt if old is None else substitute(stmt, {old: without_init(old)})
        return S.seq(*(self.statement(init, known) for init, _ in ahead), super().statement(stmt, known))

    def hoist(self, known: Analyzer, loops: Sequence[S.For], block: S.Block) -> tuple[S.Stmt, S.Block | None]:
        """What to run ahead of the loops, and the block if that replaces its init."""
        nest = init_nest(block, loops, block.name_hint)
        if why_init_must_stay(known, loops, block) is None:
            return nest, block
        inner = {stmt.var for stmt in S.find_statements(loops[0], S.Bind)} | {loop.loop_var for loop in loops}
        extents = [axis.extent for axis in block.axes if axis.kind == "reduce"]
        if not inner.isdisjoint(find(tuple(extents), E.Var)) or S.find_statements(loops[0], S.Allocate):
            return S.seq(), None
        return S.when(known.simplify(ops.any_of(*(extent <= 0 for extent in extents))), nest), None
