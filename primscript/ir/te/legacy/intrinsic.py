"""Legacy tensor intrinsics: a compute that describes a tile, and the statements that replace it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from primscript.ir.core import stmt as S
from primscript.ir.core.buffer import Buffer, make_buffer
from primscript.ir.core.errors import ScheduleError, TypeMismatchError
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import replace, substitute
from primscript.ir.passes.lower_init import without_init
from primscript.ir.te.operations import ComputeOp, as_statement, check_like
from primscript.ir.te.prim_func import KernelWriter
from primscript.ir.te.tensor import Tensor, as_list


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
