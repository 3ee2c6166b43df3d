"""What a legacy schedule has asked for one operation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from primscript.ir.core import Buffer, PrimFunc, S, find, ops, replace, substitute
from primscript.ir.core.buffer import make_buffer
from primscript.ir.core.errors import ScheduleError, TypeMismatchError, UnknownAttributeError, suggest
from primscript.ir.core.expr import PrimExpr, Var, int_value
from primscript.ir.passes.lower_init import without_init
from primscript.ir.te.operations import ComputeOp, ScanOp, as_statement, check_like
from primscript.ir.te.prim_func import KernelWriter
from primscript.ir.te.tensor import IterVar, Operation, Tensor, as_list


class Split(NamedTuple):
    parent: Var
    outer: Var
    inner: Var
    factors: tuple[PrimExpr | None, PrimExpr | None]


class Fuse(NamedTuple):
    outer: Var
    inner: Var
    fused: Var


class Reorder(NamedTuple):
    order: tuple[Var, ...]


class Stage:
    """The loops of one operation, and where they stand. `schedule[tensor]` gives it."""

    def __init__(self, op: Operation) -> None:
        self.origin_op = op
        self.scope = ""
        self.is_inlined = False
        self.attach: tuple[Stage, IterVar] | None = None
        self.alignments: list[tuple[int, int, int]] = []
        self.restart(op)

    def restart(self, op: Operation) -> None:
        """Take a new definition, with its loops as they come."""
        self.op = op
        self.leaf_iter_vars = [op.scan_axis] if isinstance(op, ScanOp) else [*op.axis, *op.reduce_axis]
        self.steps: list[Split | Fuse | Reorder] = []
        self.unit_axes: list[Var] = []
        self.intrinsic: tuple[IterVar, TensorIntrin] | None = None
        self.kinds: dict[Var, str] = {}  # a primitive such as "unroll", or a thread's tag
        self.pragmas: dict[Var, dict[str, Any]] = {}

    def position(self, axis: IterVar, step: str) -> int:
        """Where an axis is among the loops."""
        for at, leaf in enumerate(self.leaf_iter_vars):
            if leaf.var is getattr(axis, "var", None):
                return at
        loops = ", ".join(leaf.var.name for leaf in self.leaf_iter_vars) or "none"
        name = axis.var.name if isinstance(axis, IterVar) else repr(axis)
        raise ScheduleError(
            f"{step}: `{name}` is not a loop of `{self.op.name}`, whose loops are now {loops}. "
            "An axis is used up by a split or a fuse, and each stage has its own"
        )

    def _leaf(self, axis: IterVar, step: str) -> IterVar:
        """The axis, which a split or a fuse is about to replace."""
        leaf = self.leaf_iter_vars[self.position(axis, step)]
        if leaf.var in self.kinds or leaf.var in self.pragmas:
            raise ScheduleError(f"{step}: `{leaf.var.name}` is annotated or bound already; do that last")
        return leaf

    def split(self, parent: IterVar, factor: Any = None, nparts: Any = None) -> tuple[IterVar, IterVar]:
        """An outer and an inner axis. The inner one has `factor` iterations, or the outer one `nparts`."""
        if (factor is None) == (nparts is None):
            raise ScheduleError("split: give either `factor` or `nparts`")
        leaf, size = self._leaf(parent, "split"), ops.index(nparts if factor is None else factor)
        if (count := int_value(size)) is not None and count < 1:
            raise ScheduleError(f"split: `{leaf.var.name}` cannot be split by {count}")
        outer, inner = (_derived(leaf, f"{leaf.var.name}.{part}") for part in ("outer", "inner"))
        at = self.position(leaf, "split")
        self.leaf_iter_vars[at : at + 1] = outer, inner
        factors = (size, None) if factor is None else (None, size)
        self.steps.append(Split(leaf.var, outer.var, inner.var, factors))
        return outer, inner

    def fuse(self, *args: IterVar) -> IterVar:
        """One axis in place of neighbouring ones. With none, a new outermost axis that runs once."""
        if not args:
            self.leaf_iter_vars.insert(0, unit := IterVar(Var("singleton"), None))
            self.unit_axes.append(unit.var)
            return unit
        leaves = [self._leaf(axis, "fuse") for axis in args]
        places = sorted(self.position(leaf, "fuse") for leaf in leaves)
        if places != list(range(places[0], places[0] + len(places))):
            names = [leaf.var.name for leaf in leaves]
            hint = "reorder them first"
            raise ScheduleError(f"fuse: {names} are not neighbouring loops of `{self.op.name}`; {hint}")
        if len({leaf.kind for leaf in leaves}) > 1:
            raise ScheduleError(f"fuse: a reduce axis of `{self.op.name}` cannot be fused with a spatial one")
        fused = functools.reduce(self._fuse_pair, [self.leaf_iter_vars[at] for at in places])
        self.leaf_iter_vars[places[0] : places[-1] + 1] = [fused]
        return fused

    def _fuse_pair(self, outer: IterVar, inner: IterVar) -> IterVar:
        fused = _derived(outer, f"{outer.var.name}.{inner.var.name}.fused")
        self.steps.append(Fuse(outer.var, inner.var, fused.var))
        return fused

    def reorder(self, *args: IterVar) -> None:
        """Put these axes in this order, in the places that they hold between them."""
        places = [self.position(axis, "reorder") for axis in args]
        if len(set(places)) < len(places):
            raise ScheduleError(f"reorder: an axis of `{self.op.name}` is given twice")
        leaves = [self.leaf_iter_vars[at] for at in places]
        for at, leaf in zip(sorted(places), leaves, strict=True):
            self.leaf_iter_vars[at] = leaf
        self.steps.append(Reorder(tuple(leaf.var for leaf in leaves)))

    def tile(self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any) -> tuple[IterVar, ...]:
        """Split two axes, and give the new ones in their new order: both outer, then both inner."""
        x_outer, x_inner = self.split(x_parent, x_factor)
        y_outer, y_inner = self.split(y_parent, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def _mark(self, axis: IterVar, step: str, kind: str = "") -> None:
        self.position(axis, step)
        self.kinds[axis.var] = kind or step

    def parallel(self, var: IterVar) -> None:
        """Share an axis among the CPU's threads."""
        self._mark(var, "parallel")

    def vectorize(self, var: IterVar) -> None:
        """Run an axis in the lanes of a vector."""
        self._mark(var, "vectorize")

    def unroll(self, var: IterVar) -> None:
        """Write out each iteration of an axis."""
        self._mark(var, "unroll")

    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Run an axis on the GPU index that `te.thread_axis` gave."""
        if not getattr(thread_ivar, "thread_tag", ""):
            wanted = 'te.thread_axis("threadIdx.x") or its like'
            raise ScheduleError(f"bind: expected {wanted}, not {thread_ivar!r}")
        self._mark(ivar, "bind", thread_ivar.thread_tag)

    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """Annotate an axis, as with "auto_unroll_max_step" or "import_llvm"."""
        if pragma_type in ("unroll", "vectorize"):
            return self._mark(var, pragma_type)
        self.position(var, "pragma")
        value = 1 if pragma_value is None else pragma_value
        self.pragmas.setdefault(var.var, {})[f"pragma_{pragma_type}"] = value

    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin) -> None:
        """Replace the loops from this axis inwards by what `te.decl_tensor_intrin` gave."""
        if not isinstance(tensor_intrin, TensorIntrin):
            raise ScheduleError(f"tensorize: expected a te.decl_tensor_intrin, not {tensor_intrin!r}")
        self.intrinsic = self._leaf(var, "tensorize"), tensor_intrin

    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Compute, inside a loop of another stage, only what each iteration of it needs."""
        if not isinstance(parent, Stage) or parent is self:
            raise ScheduleError(f"compute_at: `{self.op.name}` needs another stage, such as schedule[C]")
        parent.position(scope, "compute_at")
        self.attach, self.is_inlined = (parent, scope), False

    def compute_inline(self) -> None:
        """Put the formula where the tensor is read, and keep no buffer."""
        if self.op.reduce_axis or not isinstance(self.op, ComputeOp):
            raise ScheduleError(f"compute_inline: `{self.op.name}` must be a te.compute with no reduction")
        self.attach, self.is_inlined = None, True

    def compute_root(self) -> None:
        """Compute the whole tensor before its readers, as at first."""
        self.attach, self.is_inlined = None, False

    def set_scope(self, scope: str) -> None:
        """Keep the tensor in "global", "shared" or "local" memory."""
        self.scope = scope

    def storage_align(self, axis: IterVar, factor: int, offset: int) -> None:
        """Make the stride of one of the tensor's dimensions `offset` more than a multiple of `factor`."""
        dimensions = [at for at, own in enumerate(self.op.axis) if own.var is getattr(axis, "var", None)]
        if not dimensions:
            raise ScheduleError(f"storage_align: {axis!r} is not in `{self.op.name}.op.axis`")
        self.alignments.append((dimensions[0], factor, offset))

    def set_store_predicate(self, predicate: Any) -> None:
        """Accept a choice of the thread that stores a reduction. Lowering makes that choice itself."""
        axes = {axis.var for axis in (*self.op.axis, *self.op.reduce_axis, *self.leaf_iter_vars)}
        used = find(ops.truth(predicate), Var)
        if not used or not axes.isdisjoint(used):
            raise ScheduleError(
                f"set_store_predicate: `{predicate}` must test only thread axes, or it would drop results"
            )

    def double_buffer(self) -> None:
        """Accept a hint to overlap loads with computing. It has no effect."""

    def prefetch(self, tensor: Any, var: IterVar, offset: Any) -> None:
        """Accept a hint to fetch ahead along an axis. It has no effect."""
        self.position(var, "prefetch")

    def __getattr__(self, name: str) -> Any:
        raise UnknownAttributeError(f"a stage has no `{name}`{suggest(name, dir(self))}")

    def __repr__(self) -> str:
        return f"Stage({self.op.name!r}, loops={[leaf.var.name for leaf in self.leaf_iter_vars]})"


def _derived(model: IterVar, name: str) -> IterVar:
    return IterVar(Var(name, model.dtype), None, model.kind)


# Tensor intrinsics: a compute that describes a tile, and the statements that replace it


@dataclass(frozen=True, eq=False)
class TensorIntrin:
    """`body` computes a whole tile. `reset` and `update` share a reduction that is longer than one."""

    name: str
    op: ComputeOp
    buffers: dict[Tensor, Buffer]
    body: S.Stmt | None
    reset: S.Stmt | None = None
    update: S.Stmt | None = None

    def kernels(self, partial: bool) -> tuple[PrimFunc, PrimFunc]:
        """The description and the implementation of a tile, which is `partial` if it adds to others."""
        if not partial:
            code = self.body or S.seq(self.reset, self.update)
        elif self.update is None:
            raise ScheduleError(
                f"tensorize: a reduce axis is outside the tile, so `{self.name}` needs (body, reset, update)"
            )
        else:
            code = S.seq(self.reset and S.Init(self.reset), self.update)
        # Dense strides are spelt out, so that a tile which lacks them is refused.
        views = {b: replace(b, strides=b.strides or b.element_strides()) for b in self.buffers.values()}
        described = self._description(with_init=not partial or self.reset is not None)
        return described, PrimFunc(tuple(views.values()), substitute(code, views))

    def _description(self, with_init: bool) -> PrimFunc:
        """The compute as `blockize` leaves a tile: with a reduction's init in a nest of its own."""
        kernel = KernelWriter(binds=self.buffers).write(list(self.buffers))
        block, loops = S.find_statements(kernel.body, S.Block)[0], S.find_statements(kernel.body, S.For)
        if block.init is None:
            return kernel
        start = S.Init(S.nest(loops[: len(self.op.axis)], substitute(block.init, block.bindings)))
        return kernel.with_body(S.seq(start if with_init else None, S.nest(loops, without_init(block))))


def decl_tensor_intrin(
    op: ComputeOp,
    fcompute: Callable[[list[Buffer], list[Buffer]], Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, Buffer] | None = None,
    *,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    """Code for `tensorize`, which is trusted to compute `op`.

    `fcompute(input_buffers, output_buffers)` gives a statement or a call, or `(body, reset, update)`.
    """
    if not isinstance(op, ComputeOp):
        raise TypeMismatchError(f"an intrinsic is described by the `op` of a te.compute, not by {op!r}")
    buffers = {}
    for tensor in (*op.input_tensors, *op.outputs):
        default = make_buffer(tensor.shape, tensor.dtype, tensor.name, **default_buffer_params or {})
        buffers[tensor] = (binds or {}).get(tensor, default)
        check_like(tensor, buffers[tensor].shape, buffers[tensor])
    given = fcompute([buffers[tensor] for tensor in op.input_tensors], [buffers[out] for out in op.outputs])
    parts = [None if part is None else as_statement(part) for part in as_list(given)]
    if len(parts) not in (1, 3) or (parts[0] is None and None in parts[1:]) or parts == [None]:
        raise TypeMismatchError(f"the function of `{name}` must give a statement, or (body, reset, update)")
    return TensorIntrin(name, op, buffers, *parts)
