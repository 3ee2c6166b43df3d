"""Lowered kernels as LLVM text. Writing text is several times faster than llvmlite's builder.

Each kernel gets a symbol `i32 (ptr args, ptr error)`. `args` has an 8-byte slot for each parameter,
then each size, then the result. It returns 0, or the number of a failure, counted from 1, whose two
values are then in `error[1]` and `error[2]`. The runtime supplies `ps_parallel`, `ps_alloc`, `ps_free`
and `ps_poll`, whose status is passed on.
"""

from primscript.backend.llvm.codegen.statements import emit_kernel
from primscript.backend.llvm.codegen.writer import ModuleWriter
from primscript.backend.targets.cpu import Machine
from primscript.ir.core.module import IRModule


def emit_module(lowered: IRModule, machine: Machine) -> ModuleWriter:
    writer = ModuleWriter(machine, lowered)
    for kernel in lowered.kernels().values():
        emit_kernel(writer, kernel)
    return writer
