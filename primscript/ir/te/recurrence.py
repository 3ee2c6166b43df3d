"""What a scan computes at each step: the operations that depend on its state, and which row of each."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from primscript.ir.arith import Analyzer
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.expr import BufferLoad, PrimExpr, Var
from primscript.ir.core.node import find, substitute
from primscript.ir.te.operations import ComputeOp, ScanOp
from primscript.ir.te.tensor import IterVar, Operation, Tensor, producers_first


def steps_of(scan: ScanOp, current: Callable[[Operation], Operation]) -> list[Operation]:
    """The operations between a scan's states and its updates, producers first."""
    changing: set[Tensor] = set(scan.state_placeholder)
    steps = []
    for op in producers_first((tensor.op for tensor in scan.input_tensors), current):
        if not changing.isdisjoint(op.input_tensors):
            changing.update(op.outputs)
            steps.append(op)
    if early := [tensor.name for tensor in scan.init if tensor in changing]:
        raise ProgramError(f"`{early[0]}` starts the scan `{scan.name}`, so it cannot read the state")
    return steps


def time_bindings(
    scan: ScanOp, steps: Sequence[Operation], copies: Sequence[Operation], time: Var
) -> dict[ComputeOp, dict[IterVar, PrimExpr]]:
    """For each step, the axis that stands for time and its value. The readers of a step decide both."""
    bindings: dict[ComputeOp, dict[IterVar, PrimExpr]] = {}
    reads: dict[Buffer, list[tuple[PrimExpr, ...]]] = {}
    for op in reversed(steps):
        if not isinstance(op, ComputeOp):
            raise ProgramError(
                f"only a te.compute can read the state of `{scan.name}`, and `{op.name}` is none"
            )
        wanted = [indices for tensor in op.outputs for indices in reads.get(tensor, ())]
        if op in copies or any(tensor in op.outputs for tensor in scan.update):
            _check_order(op.name, wanted, time, 0)
            bindings[op] = {op.axis[0]: time}
        else:
            bindings[op] = _row(op, wanted, time)
        values = {axis.var: value.astype(axis.dtype) for axis, value in bindings[op].items()}
        for load in find(op.body, BufferLoad):
            reads.setdefault(load.buffer, []).append(tuple(substitute(i, values) for i in load.indices))
    for state in scan.state_placeholder:
        _check_order(state.name, reads.get(state, []), time, -1)
    return dict(reversed(bindings.items()))


def _offset(index: PrimExpr, time: Var) -> int | None:
    known = Analyzer([time])
    return (known.poly(index) - known.poly(time)).constant


def _check_order(name: str, reads: list[tuple[PrimExpr, ...]], time: Var, latest: int) -> None:
    for indices in reads:
        if (offset := _offset(indices[0], time)) is not None and offset > latest:
            raise ProgramError(
                f"step `{time}` of the scan reads row `{indices[0]}` of `{name}` before it is computed"
            )


def _row(op: ComputeOp, reads: list[tuple[PrimExpr, ...]], time: Var) -> dict[IterVar, PrimExpr]:
    for dimension, axis in enumerate(op.axis):
        offsets = {_offset(indices[dimension], time) for indices in reads}
        if len(offsets) == 1 and None not in offsets:
            return {axis: reads[0][dimension]}
    raise ProgramError(
        f"`{op.name}` depends on a scan's state, so each step must read one row of it, as in {op.name}[t, i]"
    )
