"""From tensors to a kernel: a nest of loops around a block for each operation.

B = compute((n,), lambda i: A[i] + 1, "B")   ->   for i in range(n):
                                                      with T.sblock("B"):
                                                          v_i = T.axis.spatial(n, i)
                                                          B[v_i] = A[v_i] + 1
"""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from primscript.ir.analysis.regions import with_regions
from primscript.ir.analysis.symbols import fresh_copy
from primscript.ir.analysis.verify import verify_well_formed
from primscript.ir.arith import Analyzer, simplify
from primscript.ir.core import Buffer, Node, PrimFunc, S, find, ops, replace, rewrite, substitute
from primscript.ir.core.dtype import DType, dtype_of
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.expr import BufferLoad, PrimExpr, Var
from primscript.ir.core.node import children
from primscript.ir.te.operations import ComputeOp, ExternOp, ScanOp, check_like, compute
from primscript.ir.te.tensor import IterVar, Operation, Tensor, as_defined, producers_first

Copies = list[ComputeOp]  # of the parts of a scan, into its output


def create_prim_func(ops: Sequence[Tensor | Var], index_dtype_override: str | None = None) -> PrimFunc:
    """The kernel whose parameters are these tensors and scalars. Other tensors are its own buffers."""
    index_dtype = dtype_of(index_dtype_override) if index_dtype_override else None
    return KernelWriter(index_dtype=index_dtype).write(ops)


def block_namer() -> Callable[[str], str]:
    """A function that keeps the names of one kernel's blocks distinct: `B`, `B_1`, `B_2`..."""
    taken, counts = {"root"}, collections.Counter[str]()

    def unique(name: str) -> str:
        chosen = name
        while chosen in taken:
            counts[name] += 1
            chosen = f"{name}_{counts[name]}"
        taken.add(chosen)
        return chosen

    return unique


@dataclass
class KernelWriter:
    """`current`, `scopes` and `binds` carry what a legacy schedule has changed."""

    current: Callable[[Operation], Operation] = as_defined
    scopes: Mapping[Tensor, str] = field(default_factory=dict)
    binds: Mapping[Tensor, Buffer] = field(default_factory=dict)
    index_dtype: DType | None = None

    def __post_init__(self) -> None:
        self.buffers: dict[Tensor, Buffer] = {}
        self.allocations: list[S.Stmt] = []
        self.block_name = block_namer()
        # What a legacy schedule needs in order to find its stages.
        self.blocks: dict[Operation, str] = {}
        self.looped: dict[Operation, list[IterVar]] = {}

    def write(self, args: Sequence[Tensor | Var]) -> PrimFunc:
        params = self.parameters(args)
        roots = [arg.op for arg in args if isinstance(arg, Tensor)]
        order = producers_first(roots, self.current)
        scans = {op: _steps_of(op, self.current) for op in order if isinstance(op, ScanOp)}
        copies = {op: self.share_state(op) for op in scans}
        repeated = {op for steps in scans.values() for op in steps}
        body: list[S.Stmt] = []
        for op in order:
            if isinstance(op, ScanOp):
                body += self.scan(op, scans[op], *copies[op])
            elif op not in repeated:
                body += self.statements(op, args)
        # Assertions about extents that only a call can check
        checks = [S.AssertStmt(*assertion) for op in producers_first(roots) for assertion in op.assertions]
        func = PrimFunc(params, S.seq(*checks, *self.allocations, *body), attrs={"tir.noalias": True})
        verify_well_formed(func)
        return func

    def parameters(self, args: Sequence[Tensor | Var]) -> tuple[Var | Buffer, ...]:
        if not isinstance(args, list | tuple):
            raise TypeMismatchError(f"expected a list of tensors, but found {type(args).__name__}")
        for at, arg in enumerate(args):
            if not isinstance(arg, Tensor | Var):
                found = type(arg).__name__
                raise TypeMismatchError(f"argument {at} must be a tensor or a te.var, not {found}")
            if any(arg is earlier for earlier in args[:at]):
                raise ProgramError(f"`{arg.name}` is among the arguments twice")
        for tensor in (arg for arg in args if isinstance(arg, Tensor)):
            buffer = self.buffers[tensor] = self.binds.get(tensor, self.new_buffer(tensor, "global"))
            if tensor in self.binds:
                check_like(tensor, buffer.shape, buffer)
        return tuple(self.buffers[arg] if isinstance(arg, Tensor) else arg for arg in args)

    def new_buffer(self, tensor: Tensor, scope: str) -> Buffer:
        return Buffer(tensor.name, tuple(map(self.index, tensor.shape)), tensor.dtype, scope)

    def buffer(self, tensor: Tensor) -> Buffer:
        if tensor not in self.buffers:
            self.buffers[tensor] = self.new_buffer(tensor, self.scopes.get(tensor, "global"))
            self.allocations.append(S.Allocate(self.buffers[tensor]))
        return self.buffers[tensor]

    def index(self, value: PrimExpr) -> PrimExpr:
        return ops.cast(value, self.index_dtype) if self.index_dtype else value

    def statements(self, op: Operation, args: Sequence[Tensor | Var]) -> Iterator[S.Stmt]:
        if isinstance(op, ComputeOp):
            yield self.compute(op, {})
        elif isinstance(op, ExternOp):
            yield self.extern(op)
        elif op.outputs[0] not in self.buffers:
            given = ", ".join(arg.name for arg in args)
            raise ProgramError(f"the input `{op.name}` is needed, but is not among the arguments ({given})")

    def convert(self, root: Any, values: Mapping[Var, PrimExpr], op: Operation) -> Any:
        """An expression or statement of `op`, in terms of buffers."""
        buffers = {tensor: self.buffer(tensor) for tensor in (*op.input_tensors, *op.outputs)}
        return rewrite(root, self.retype if self.index_dtype else None, {**values, **buffers})

    def retype(self, item: Node) -> Node | None:
        if not isinstance(item, BufferLoad) or any(index.dtype.lanes > 1 for index in item.indices):
            return None
        sizes = Analyzer(find(item.indices, Var))
        return replace(item, indices=tuple(sizes.simplify(self.index(index)) for index in item.indices))

    def compute(self, op: ComputeOp, fixed: Mapping[IterVar, PrimExpr], time: S.For | None = None) -> S.Stmt:
        """The loops and block of a compute. The axes in `fixed` follow `time`, with no loop of their own."""
        outside: dict[Var, PrimExpr] = {}
        loops, axes = [], []
        for axis in (*op.axis, *op.reduce_axis):
            start, stop = (self.index(self.convert(end, outside, op)) for end in children(axis.range))
            if time is not None and axis in fixed:
                value = fixed[axis]
                ends = time.start, time.stop
                start, stop = (simplify(substitute(value, {time.loop_var: end})) for end in ends)
            else:
                value = Var(axis.var.name, stop.dtype)
                loops.append(S.For(value, start, stop, S.seq()))
            outside[axis.var] = ops.cast(value, axis.dtype)
            axes.append(S.Axis(Var(f"v_{axis.var.name}", stop.dtype), axis.kind, start, stop, value))
        inside = {old: ops.cast(new.var, old.dtype) for old, new in zip(outside, axes, strict=True)}
        body = self.compute_body(op, tuple(axis.var for axis in axes[: len(op.axis)]), inside)
        self.looped[op] = [axis for axis in (*op.axis, *op.reduce_axis) if axis not in fixed]
        if len(op.outputs) == 1 or op.reduction is not None or self.current is not as_defined:
            return S.nest(loops, self.block(op, op.name, axes, body))
        # Independent outputs get a block each, except in a legacy schedule, whose stage moves as one.
        stores = zip(op.outputs, S.statements(body), strict=True)
        return S.nest(loops, S.seq(*(fresh_copy(self.block(op, out.name, axes, s)) for out, s in stores)))

    def block(self, op: Operation, name: str, axes: Sequence[S.Axis], body: S.Stmt) -> S.Block:
        self.blocks[op] = self.block_name(name)
        return with_regions(S.Block(self.blocks[op], tuple(axes), None, body, annotations=op.attrs))

    def compute_body(self, op: ComputeOp, at: tuple[PrimExpr, ...], inside: dict[Var, PrimExpr]) -> S.Stmt:
        outputs = [self.buffer(tensor) for tensor in op.outputs]

        def convert(values: Sequence[PrimExpr]) -> list[PrimExpr]:
            return [self.convert(value, inside, op) for value in values]

        def store(values: Sequence[PrimExpr]) -> S.Stmt:
            return S.seq(*(S.BufferStore(out, value, at) for out, value in zip(outputs, values, strict=True)))

        if op.reduction is None:
            return store(convert(op.body))
        first, terms = convert(op.reduction.start()), convert(op.reduction.terms())
        places = [BufferLoad(out, at) for out in outputs]
        combined = convert(op.reduction.combiner.combine(places, terms))
        return S.seq(S.Init(store(first)), S.store_all(places, combined))

    def extern(self, op: ExternOp) -> S.Stmt:
        body = fresh_copy(self.convert(op.body, {}, op), self.block_name)
        return body if S.find_statements(body, S.Block) else self.block(op, op.name, (), body)

    def share_state(self, op: ScanOp) -> tuple[Copies, Copies]:
        """Put a scan's init and update in its output's buffer. Those that have their own are copied there."""
        copies: tuple[Copies, Copies] = ([], [])
        for output, state, *parts in zip(op.outputs, op.state_placeholder, op.init, op.update, strict=True):
            if state in self.buffers:
                raise ProgramError(f"`{state.name}` is the state of `{op.name}`, and can be nothing else")
            self.buffers[state] = self.buffer(output)
            for part, made in zip(parts, copies, strict=True):
                alone = isinstance(part.op, ComputeOp) and part not in self.buffers
                # An update that ignores the state would be computed whole, over the first rows too.
                is_update = made is copies[1]
                if not alone or (is_update and self.current(part.op) not in _steps_of(op, self.current)):
                    part = compute(part.shape, part, f"{part.name}_copy")
                    made.append(part.op)
                self.buffers[part] = self.buffer(output)
        return copies

    def scan(self, op: ScanOp, steps: list[Operation], inits: Copies, updates: Copies) -> Iterator[S.Stmt]:
        yield from (self.compute(init, {}) for init in inits)
        start, stop = self.index(op.scan_axis.range.start), self.index(op.scan_axis.range.stop)
        time = S.For(Var(op.scan_axis.var.name, stop.dtype), start, stop, S.seq())
        bindings = _time_bindings(op, [*steps, *updates], updates, time.loop_var)
        yield S.nest([time], S.seq(*(self.compute(step, fixed, time) for step, fixed in bindings.items())))


# What a scan computes at each step: the operations that depend on its state, and which row of each


def _steps_of(scan: ScanOp, current: Callable[[Operation], Operation]) -> list[Operation]:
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


def _time_bindings(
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
