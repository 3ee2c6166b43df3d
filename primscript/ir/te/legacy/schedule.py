"""The legacy schedule, and its three steps that rewrite the graph of tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from primscript.ir.core import Buffer, E, IRModule, Range, find, ops, substitute
from primscript.ir.core.errors import ScheduleError, TypeMismatchError, UnknownAttributeError, suggest
from primscript.ir.te.legacy.stage import Fuse, Split, Stage
from primscript.ir.te.operations import ComputeOp
from primscript.ir.te.ops.shapes import axis_of, stage, tidy
from primscript.ir.te.reducers import Reduce
from primscript.ir.te.tensor import IterVar, Operation, Tensor, as_list, make_axis, producers_first


def create_schedule(ops: Any) -> Schedule:
    """A schedule for an operation or a list of them, and for all that they read."""
    return Schedule([_origin(item) for item in as_list(ops)])


def AutoInlineInjective(sch: Schedule) -> None:
    """Inline each compute that has no reduction, is no output, and is read only by computes."""
    others = (own.op for own in sch.stages if not isinstance(own.op, ComputeOp))
    kept = {sch[tensor] for op in others for tensor in op.input_tensors}
    for own in set(sch.stages) - kept - {sch[op] for op in sch.outputs}:
        if isinstance(own.op, ComputeOp) and not (own.op.reduce_axis or own.steps or own.kinds or own.attach):
            own.compute_inline()


def _origin(item: Any) -> Operation:
    """The operation that a tensor was first defined by, whatever has redefined it since."""
    if not isinstance(item, Tensor | Operation):
        raise TypeMismatchError(f"expected a tensor or its `op`, but found {type(item).__name__}")
    return item.op if isinstance(item, Tensor) else item.outputs[0].op


class Schedule:
    """A stage for each operation. `build` and `lower` take it, with the list of arguments."""

    def __init__(self, outputs: list[Operation]) -> None:
        self.outputs = outputs
        self.stage_map = {op: Stage(op) for op in producers_first(outputs)}

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        op = _origin(key)
        if op not in self.stage_map:
            raise ScheduleError(f"`{op.name}` is not in this schedule, whose outputs do not depend on it")
        return self.stage_map[op]

    @property
    def stages(self) -> list[Stage]:
        """Producers first."""
        return [self[op] for op in producers_first(self.outputs, lambda op: self[op].op)]

    def normalize(self) -> Schedule:
        """The schedule itself: it is always ready to lower."""
        return self

    def to_module(
        self, args: Sequence[Tensor | E.Var], name: str = "main", binds: Mapping[Tensor, Buffer] | None = None
    ) -> IRModule:
        """The scheduled kernel, with its blocks. A step that could change a result is refused here.

        `binds` gives arguments the strides and alignment of a `tir.decl_buffer`.
        """
        from primscript.ir.te.legacy.realize import realize  # which loads the block primitives

        return IRModule({name: realize(self.stages, self.outputs, as_list(args), binds or {})})

    def _add(self, op: Operation, scope: str) -> None:
        self.stage_map[op] = Stage(op)
        self.stage_map[op].scope = scope

    def _computed(self, item: Any, step: str) -> tuple[Stage, ComputeOp]:
        found = self[as_list(item)[0]]
        if not isinstance(found.op, ComputeOp):
            raise ScheduleError(f"{step}: `{found.op.name}` is not a te.compute")
        return found, found.op

    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """A copy of the tensor in `scope`, which the `readers` then read in its place."""
        chosen = [self._computed(reader, "cache_read") for reader in as_list(readers)]
        for _, op in chosen:
            if not any(tensor is source for source in op.input_tensors):
                sources = ", ".join(source.name for source in op.input_tensors)
                raise ScheduleError(f"cache_read: `{op.name}` reads {sources}, and not {tensor!r}")
        cache = stage(f"{tensor.name}.{scope}", tensor.shape, tensor)
        for reader, op in chosen:
            reader.op = op.redefined([substitute(value, {tensor: cache}) for value in op.body])
        self._add(cache.op, scope)
        return cache

    def cache_write(self, tensor: Any, scope: str) -> Any:
        """A tensor in `scope` that takes over the formula. The old stage only copies it."""
        owner, op = self._computed(tensor, "cache_write")
        if owner.steps or owner.kinds or owner.pragmas or owner.intrinsic:
            raise ScheduleError(f"cache_write: call it before you change the loops of `{op.name}`")
        cache = ComputeOp(f"{op.name}.{scope}", list(map(replace, op.axis)), op.body, op.tag, op.attrs)
        owner.restart(op.redefined([output(*op.axis) for output in cache.outputs]))
        self._add(cache, scope)
        return _like(tensor, cache)

    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        """A tensor of partial results, with a reduce axis as its dimension `factor_axis`.

        The old stage reduces those, and its loops start afresh.
        """
        owner, op = self._computed(tensor, "rfactor")
        leaf = owner.leaf_iter_vars[owner.position(axis, "rfactor")]
        if op.reduction is None or leaf.kind != "reduce":
            raise ScheduleError(f"rfactor: `{leaf.var.name}` is not a reduce axis of `{op.name}`")
        bounds = set(find(tuple(k.range for k in op.reduce_axis), E.Var))
        if any(own.var in bounds for own in (*op.axis, *op.reduce_axis)):
            raise ScheduleError(f"rfactor: the range of a reduce axis of `{op.name}` depends on another axis")
        at = axis_of(factor_axis, len(op.axis) + 1)
        leaves, values, guards = _unwind(owner)
        factored = leaves.pop(leaf.var)
        where = [substitute(op.reduction.condition, values)] if op.reduction.condition is not None else []
        terms = tuple(substitute(term, values) for term in op.reduction.source)
        condition = ops.all_of(*guards, *where) if guards or where else None
        body = Reduce(op.reduction.combiner, terms, (), tuple(leaves.values()), condition, 0)
        axes = [*op.axis[:at], replace(factored, kind="spatial"), *op.axis[at:]]
        partial = ComputeOp(f"{op.name}.rf", axes, body.parts())
        k = make_axis(f"{leaf.var.name}.v", factored.range, "reduce")
        parts = tuple(output(*op.axis[:at], k, *op.axis[at:]) for output in partial.outputs)
        total = Reduce(op.reduction.combiner, parts, op.reduction.init, (k,), None, 0)
        owner.restart(op.redefined(total.parts()))
        self._add(partial, "")
        return _like(tensor, partial)

    def __getattr__(self, name: str) -> Any:
        raise UnknownAttributeError(f"a TE schedule has no `{name}`{suggest(name, dir(self))}")


def _like(asked: Any, op: Operation) -> Any:
    return op.outputs[0] if len(op.outputs) == 1 and isinstance(asked, Tensor) else list(op.outputs)


def _unwind(owner: Stage) -> tuple[dict[E.Var, IterVar], dict[E.Var, E.PrimExpr], list[E.PrimExpr]]:
    """The reduce loops with their ranges, the original axes in terms of them, and their guards."""
    extents = {axis.var: axis.range.extent for axis in owner.op.reduce_axis}
    steps: list[Split | Fuse] = []
    for step in owner.steps:
        if isinstance(step, Split) and step.parent in extents:
            size = next(factor for factor in step.factors if factor is not None)
            other = tidy(ops.ceildiv(extents[step.parent], size))
            extents[step.outer], extents[step.inner] = (other if f is None else f for f in step.factors)
            steps.append(step)
        elif isinstance(step, Fuse) and step.outer in extents:
            extents[step.fused] = extents[step.outer] * extents[step.inner]
            steps.append(step)
    loops = [leaf for leaf in owner.leaf_iter_vars if leaf.kind == "reduce"]
    values: dict[E.Var, E.PrimExpr] = {leaf.var: leaf.var for leaf in loops}
    guards = []
    for step in reversed(steps):
        if isinstance(step, Fuse):
            fused, width = values[step.fused], extents[step.inner]
            values[step.outer], values[step.inner] = fused // width, fused % width
            continue
        values[step.parent] = values[step.outer] * extents[step.inner] + values[step.inner]
        if E.int_value(tidy(extents[step.outer] * extents[step.inner] - extents[step.parent])) != 0:
            guards.append(values[step.parent] < extents[step.parent])
    ranges = {k.var: Range(ops.const(0, k.dtype), ops.cast(extents[k.var], k.dtype)) for k in loops}
    first = {k.var: ops.cast(k.range.start + values[k.var], k.dtype) for k in owner.op.reduce_axis}
    return {leaf.var: replace(leaf, dom=ranges[leaf.var]) for leaf in loops}, first, guards
