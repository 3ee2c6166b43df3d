"""Carry out a legacy schedule with the block primitives.

The calls cannot be replayed in order, because `compute_at` changes the extents that a stage's
splits see. So stages are inlined first, and then taken consumers first: attach, split, annotate.
Intrinsics come last, since they hide what a stage reads.
"""

from collections.abc import Mapping
from typing import Any

from primscript.ir.core import Buffer, Node, PrimFunc, ops, rewrite, substitute
from primscript.ir.core.errors import ProgramError, ScheduleError
from primscript.ir.core.expr import BufferLoad, PrimExpr, Var
from primscript.ir.schedule import Schedule, TensorIntrin
from primscript.ir.te.legacy.stage import Fuse, Split, Stage
from primscript.ir.te.operations import ComputeOp, ScanOp
from primscript.ir.te.prim_func import KernelWriter
from primscript.ir.te.tensor import IterVar, Operation, Tensor


def realize(
    stages: list[Stage], outputs: list[Operation], args: list[Tensor | Var], binds: Mapping[Tensor, Buffer]
) -> PrimFunc:
    """`stages` come producers first."""
    definitions = _inline(stages)
    scopes = {tensor: _scope(stage) for stage in stages for tensor in stage.op.outputs}
    whole = _whole_copies(stages, definitions)
    binds = {whole.get(id(tensor), tensor): buffer for tensor, buffer in binds.items()}
    writer = KernelWriter(lambda op: definitions.get(op, op), scopes, binds)
    func = writer.write([whole.get(id(arg), arg) for arg in args])
    for op in outputs:
        if {*op.outputs}.isdisjoint(writer.buffers):
            given = ", ".join(arg.name for arg in args)
            raise ProgramError(f"the output `{op.name}` is not among the arguments ({given})")
    realizer = _Realizer(Schedule(func), writer)
    for stage in reversed(stages):
        realizer.apply(stage)
    for stage in stages:
        realizer.tensorize(stage)
    scheduled: PrimFunc = realizer.sch.mod["main"]
    return scheduled


def _inline(stages: list[Stage]) -> dict[Operation, Operation]:
    """Each operation's definition, with the formulas of inlined tensors in place of their reads."""
    definitions: dict[Operation, Operation] = {}
    inlined: dict[Node, ComputeOp] = {}

    def expand(item: Node) -> PrimExpr | None:
        if not (isinstance(item, BufferLoad) and isinstance(item.buffer, Tensor) and item.buffer in inlined):
            return None
        source = inlined[item.buffer]
        values = {a.var: ops.cast(index, a.dtype) for a, index in zip(source.axis, item.indices, strict=True)}
        return substitute(source.body[item.buffer.value_index], values)

    for stage in stages:
        op = stage.op
        if isinstance(op, ComputeOp):
            op = op.redefined([rewrite(value, expand) for value in op.body])
            inlined |= dict.fromkeys(op.outputs if stage.is_inlined else (), op)
        definitions[stage.origin_op] = op
    return definitions


def _whole_copies(stages: list[Stage], definitions: dict[Operation, Operation]) -> dict[int, Tensor]:
    """What stands for an attached tensor as an argument, since its readers may not need all of it."""
    read = {tensor for op in definitions.values() for tensor in op.input_tensors}
    copies: dict[int, Tensor] = {}
    for stage in stages:
        op = definitions[stage.origin_op]
        if stage.attach and isinstance(op, ComputeOp) and not read.isdisjoint(op.outputs):
            whole = ComputeOp(op.name, op.axis, op.body)
            copies.update(zip(map(id, op.outputs), whole.outputs, strict=True))
    return copies


def _scope(stage: Stage) -> str:
    """The memory that the user chose, or else the nearest that the GPU loops around the stage allow."""
    around: list[str] = []
    seen, inner = {stage}, stage
    while inner.attach and not stage.scope:
        inner, axis = inner.attach
        if inner in seen:
            raise ScheduleError(f"compute_at: `{inner.op.name}` would be computed inside itself")
        seen.add(inner)
        outer = inner.leaf_iter_vars[: inner.position(axis, "compute_at") + 1]
        around += [inner.kinds.get(leaf.var, "").partition(".")[0] for leaf in outer]
    nearest = "local" if "threadIdx" in around else "shared" if "blockIdx" in around else "global"
    return stage.scope or nearest


class _Realizer:
    def __init__(self, sch: Schedule, writer: KernelWriter) -> None:
        self.sch, self.writer = sch, writer
        self.loops: dict[Stage, dict[Var, Any]] = {}

    def block(self, stage: Stage) -> Any:
        """None for a stage that the kernel has no block for."""
        name = self.writer.blocks.get(self.writer.current(stage.origin_op))
        return None if name is None else self.sch.get_block(name)

    def loop(self, stage: Stage, axis: Var) -> Any:
        if axis not in self.loops.get(stage, {}):
            raise ScheduleError(
                f"`{stage.op.name}` has no loop over `{axis.name}` to schedule: it is the time of a scan, "
                "or the stage is inlined, unused, or not a reader of what is computed there"
            )
        return self.loops[stage][axis]

    def is_time(self, stage: Stage, axis: IterVar) -> bool:
        """Whether it is a scan's time, in whose loop the steps stand already."""
        if isinstance(stage.op, ScanOp):
            return True
        stage.position(axis, "compute_at")
        return stage in self.loops and axis.var not in self.loops[stage]

    def apply(self, stage: Stage) -> None:
        block = self.block(stage)
        if isinstance(stage.op, ScanOp) and (stage.steps or stage.kinds or stage.attach):
            raise ScheduleError(f"the steps of the scan `{stage.op.name}` run in order; schedule its update")
        # An inlined stage has a block only if it is an argument, or if a scan or an extern needs it.
        if block is None:
            return
        axes = self.writer.looped.get(self.writer.current(stage.origin_op), [])
        if stage.attach and not self.is_time(*stage.attach):
            parent, axis = stage.attach
            self.sch.compute_at(block, self.loop(parent, axis.var), preserve_unit_loops=True)
            axes = [*stage.op.axis, *stage.op.reduce_axis]
        loops = self.sch.get_loops(block)
        loops = loops[len(loops) - len(axes) :]
        self.loops[stage] = {axis.var: loop for axis, loop in zip(axes, loops, strict=True)}
        outermost = loops[0] if loops else block
        for unit in stage.unit_axes:
            outermost = self.loops[stage][unit] = self.sch.add_unit_loop(outermost)
        self.transform(stage)
        self.annotate(stage)
        for dimension, factor, offset in stage.alignments:
            self.sch.storage_align(block, 0, dimension, factor, offset)

    def transform(self, stage: Stage) -> None:
        loops = self.loops[stage]
        for step in stage.steps:
            if isinstance(step, Split):
                parent = self.loop(stage, step.parent)
                loops[step.outer], loops[step.inner] = self.sch.split(parent, list(step.factors))
            elif isinstance(step, Fuse):
                loops[step.fused] = self.sch.fuse(self.loop(stage, step.outer), self.loop(stage, step.inner))
            else:
                self.sch.reorder(*(loops[axis] for axis in step.order if axis in loops))

    def annotate(self, stage: Stage) -> None:
        virtual = iter("xyz")
        for leaf in stage.leaf_iter_vars:
            kind = stage.kinds.get(leaf.var)
            if kind in ("parallel", "vectorize", "unroll"):
                getattr(self.sch, kind)(self.loop(stage, leaf.var))
            elif kind:
                # Each "vthread" is a thread of its own, where the block API has three by name.
                tag = f"vthread.{next(virtual, 'w')}" if kind == "vthread" else kind
                self.sch.bind(self.loop(stage, leaf.var), tag)
            for key, value in stage.pragmas.get(leaf.var, {}).items():
                self.sch.annotate(self.loop(stage, leaf.var), key, value)

    def tensorize(self, stage: Stage) -> None:
        if stage.intrinsic is None:
            return
        axis, intrinsic = stage.intrinsic
        at = stage.position(axis, "tensorize")
        outside, inside = stage.leaf_iter_vars[:at], stage.leaf_iter_vars[at:]
        described, code = intrinsic.kernels(partial=any(leaf.kind == "reduce" for leaf in outside))
        for leaf in inside:  # these loops go, but the code that they import is still needed
            code = code.with_attrs(stage.pragmas.get(leaf.var, {}))
        TensorIntrin.register(name := f"te.{intrinsic.name}", described, code, override=True)
        self.sch.tensorize(self.loop(stage, axis.var), name)
