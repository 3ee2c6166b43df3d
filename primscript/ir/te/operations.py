"""The four kinds of operation: `placeholder`, `compute`, `scan` and `extern`."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from primscript.ir.arith import Analyzer, simplify
from primscript.ir.core import Buffer, PrimFunc, S, find, ops, substitute
from primscript.ir.core.buffer import make_buffer
from primscript.ir.core.dtype import FLOAT32, FLOAT64, DType, dtype_of
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.expr import PrimExpr, Var
from primscript.ir.core.tracing import setting, tracing
from primscript.ir.te.reducers import Reduce
from primscript.ir.te.tensor import IterVar, Operation, Tensor, as_list, make_axis, tensor_list, tensors_read

_TAG = ContextVar("tag", default="")
Tensors = tuple[Tensor, ...]


class PlaceholderOp(Operation):
    """An input."""


class ComputeOp(Operation):
    """A formula for each element. `outputs` is given when this redefines existing tensors."""

    def __init__(
        self, name: str, axis: Sequence[IterVar], body: Sequence[PrimExpr], *notes: Any, outputs: Tensors = ()
    ) -> None:
        super().__init__(name, *notes)
        if isinstance(body[0], Reduce) and not body[0].axis:  # it has one term, and so is a plain formula
            body = body[0].combiner.combine(body[0].start(), body[0].terms())
        self.axis, self.body, self.outputs = tuple(axis), tuple(body), outputs
        self.reduction = body[0] if isinstance(body[0], Reduce) else None
        self.reduce_axis = () if self.reduction is None else self.reduction.axis
        if not outputs:
            self.give([(tuple(a.range.stop for a in axis), value.dtype) for value in body])

    def redefined(self, body: Sequence[PrimExpr]) -> ComputeOp:
        """Another formula for the same tensors."""
        return ComputeOp(self.name, self.axis, body, self.tag, self.attrs, outputs=self.outputs)

    @functools.cached_property
    def input_tensors(self) -> list[Tensor]:
        return tensors_read((self.body, tuple(a.range for a in self.reduce_axis)))


class ScanOp(Operation):
    """A recurrence over the first dimension."""

    def __init__(
        self, name: str, init: list[Tensor], update: list[Tensor], state: list[Tensor], *notes: Any
    ) -> None:
        super().__init__(name, *notes)
        self.init, self.update, self.state_placeholder = init, update, state
        self.input_tensors = [*init, *update]
        self.scan_axis = make_axis(f"{name}_t", (init[0].shape[0], state[0].shape[0]), "scan")
        self.give([(tensor.shape, tensor.dtype) for tensor in state])


class ExternOp(Operation):
    """Statements that read the `inputs` and write the outputs."""

    inputs: list[Tensor]
    body: S.Stmt


def _shape(shape: Any) -> tuple[PrimExpr, ...]:
    """A whole float is an extent too, since TVM's tutorials write `N / tile`."""
    extents = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else [shape]
    return ops.shape([int(e) if isinstance(e, float) and e.is_integer() else e for e in extents])


def _results(op: Operation) -> Any:
    return op.outputs[0] if len(op.outputs) == 1 else op.outputs


def placeholder(shape: Any, dtype: object = None, name: str = "placeholder") -> Tensor:
    """An input tensor, of float32 unless `dtype` says otherwise."""
    op = PlaceholderOp(name)
    op.give([(_shape(shape), dtype_of(dtype or "float32"))])
    return op.outputs[0]


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose elements are `fcompute(*indices)`. A tuple of values gives a tuple of tensors."""
    extents = _shape(shape)
    names = _index_names(name, fcompute, len(extents), varargs_names)
    axes = [make_axis(index, (0, extent)) for index, extent in zip(names, extents, strict=True)]
    body = _traced(fcompute, axes)
    _check_body(name, body)
    return _results(ComputeOp(name, axes, body, tag or _TAG.get(), S.make_attrs(attrs)))


def _traced(fcompute: Callable[..., Any], axes: list[IterVar], default: DType = FLOAT32) -> list[PrimExpr]:
    """The formula. A Python float that meets no float is a float64 if the formula reads or gives one."""
    uses = []

    def default_float() -> DType:
        uses.append(default)
        return default

    with tracing(default_float):
        values = as_list(fcompute(*(axis.var for axis in axes)))
        body = [value() if isinstance(value, Tensor) else ops.as_expr(value) for value in values]
    if FLOAT32 in uses and FLOAT64 in [v.dtype for v in body] + [t.dtype for t in tensors_read(tuple(body))]:
        return _traced(fcompute, axes, FLOAT64)
    return body


@contextlib.contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Give `op.tag` to the computes that are made inside a `with` or a decorated function."""
    with setting(_TAG, tag):
        yield


def _index_names(name: str, fcompute: Callable[..., Any], rank: int, rest: Sequence[str] | None) -> list[str]:
    if not callable(fcompute):
        raise TypeMismatchError(f"`{name}` needs a function of its indices, not {type(fcompute).__name__}")
    signature = inspect.signature(fcompute)
    try:
        signature.bind(*range(rank))
    except TypeError:
        takes = f"its function takes {signature}"
        raise TypeMismatchError(f"`{name}` has {rank} dimensions, but {takes}") from None
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [*(p.name for p in signature.parameters.values() if p.kind in positional), *(rest or ())]
    return [*names, *(f"i{at}" for at in range(rank - len(names)))][:rank]


def _check_body(name: str, body: list[PrimExpr]) -> None:
    if not body or not all(value.dtype.is_number for value in body):
        raise TypeMismatchError(f"the function of `{name}` must give a number, or a tuple of numbers")
    if not find(tuple(body), Reduce):
        return
    first = body[0]
    if not isinstance(first, Reduce) or find((first.source, first.init, first.condition), Reduce):
        hint = "give it a te.compute of its own, and read that"
        raise ProgramError(f"a reduction must be the whole body of `{name}`; {hint}")
    if not structural_equal(tuple(body), first.parts()):
        raise ProgramError(f"the outputs of `{name}` must be all the results of one reduction, in order")


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """A state whose first rows are `init`, and whose later rows `update` makes from earlier ones.

    Each may be a list, for several states. `inputs` is a hint that nothing needs.
    """
    parts = (init, update, state_placeholder)
    first, later, states = (tensor_list(part, "the parts of a scan") for part in parts)
    if not 0 < len(first) == len(later) == len(states) == len(set(states)):
        raise ProgramError(f"`{name}` needs one init, one update and one placeholder for each state")
    for start, step, state in zip(first, later, states, strict=True):
        if not isinstance(state.op, PlaceholderOp) or not (state.ndim and start.ndim):
            raise ProgramError(
                f"the state `{state.name}` must be a placeholder whose first dimension is time"
            )
        check_like(step, (states[0].shape[0], *state.shape[1:]), state)
        check_like(start, (first[0].shape[0], *state.shape[1:]), state)
        check_like(state, step.shape, state)
    return _results(ScanOp(name, first, later, states, tag, S.make_attrs(attrs)))


def check_like(tensor: Tensor, shape: tuple[PrimExpr, ...], model: Buffer) -> None:
    same = len(shape) == tensor.ndim and all(map(Analyzer().equal, tensor.shape, shape))
    if not same or tensor.dtype != model.dtype:
        found = f"`{tensor.name}` is {tensor.dtype} of shape {tensor.shape}"
        raise TypeMismatchError(f"{found}, but `{model.name}` needs {model.dtype} of shape {shape}")


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Buffer], list[Buffer]], Any],
    name: str = "extern",
    dtype: object = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Tensors written by the statement or call `fcompute(input_buffers, output_buffers)`."""
    op = ExternOp(name, tag, S.make_attrs(attrs))
    op.input_tensors = op.inputs = tensor_list(inputs, f"the inputs of `{name}`")
    ins = as_list(in_buffers or [make_buffer(t.shape, t.dtype, t.name) for t in op.inputs])
    outs = as_list(out_buffers or _output_buffers(name, shape, dtype, op.inputs))
    if len(ins) != len(op.inputs):
        raise TypeMismatchError(f"`{name}` has {len(op.inputs)} inputs, but {len(ins)} buffers for them")
    sizes = _sizes(ins, op.inputs)
    op.give([(tuple(simplify(substitute(e, sizes)) for e in out.shape), out.dtype) for out in outs])
    pairs = dict(zip((*ins, *outs), (*op.inputs, *op.outputs), strict=True))
    for buffer, tensor in pairs.items():
        check_like(tensor, tuple(substitute(extent, sizes) for extent in buffer.shape), buffer)
    op.body = substitute(as_statement(fcompute(ins, outs)), {**sizes, **pairs})
    if unlisted := [t.name for t in tensors_read(op.body) if t not in pairs.values()]:
        raise ProgramError(f"`{name}` uses `{unlisted[0]}`, which is not among its inputs")
    return _results(op)


def as_statement(code: Any) -> S.Stmt:
    return code if isinstance(code, S.Stmt) else S.Evaluate(ops.as_expr(code))


def _sizes(buffers: list[Buffer], tensors: list[Tensor]) -> dict[Var, PrimExpr]:
    """The values that the tensors give to the variables in their buffers' layouts."""
    values: dict[Var, PrimExpr] = {}
    for buffer, tensor in zip(buffers, tensors, strict=True):
        pairs = [
            *zip(buffer.shape, tensor.shape, strict=False),
            *zip(buffer.strides, tensor.element_strides(), strict=False),
            (buffer.elem_offset, tensor.elem_offset),
        ]
        values = {own: ops.cast(given, own.dtype) for own, given in pairs if isinstance(own, Var)} | values
    return values


def _output_buffers(name: str, shape: Any, dtype: object, inputs: list[Tensor]) -> list[Buffer]:
    several = isinstance(shape, list | tuple) and shape and isinstance(shape[0], list | tuple)
    shapes = shape if several else [shape]
    dtypes = list({t.dtype for t in inputs}) if dtype is None else as_list(dtype)
    if len(dtypes) not in ((1,) if dtype is None else (1, len(shapes))):
        raise TypeMismatchError(f"`{name}` needs a `dtype`: one, or one for each output")
    return [make_buffer(extents, dtypes[at % len(dtypes)], name) for at, extents in enumerate(shapes)]


def extern_primfunc(input_tensors: Sequence[Tensor], primfunc: PrimFunc, **options: Any) -> Any:
    """The tensors that a kernel writes. It takes `input_tensors` first, and its other buffers are outputs."""
    count = len(input_tensors)
    if len(primfunc.buffers) <= count:
        raise TypeMismatchError(f"`{primfunc.name}` has no buffer left for an output after {count} inputs")
    buffers = {"in_buffers": primfunc.buffers[:count], "out_buffers": primfunc.buffers[count:]}
    options = {"name": primfunc.name, **buffers, **options}
    return extern(None, input_tensors, lambda *_: primfunc.body, **options)
